import numpy as np
import pytest

import jaxlearn as jl
from jaxlearn import rules
from tests.fitting.datasets import Q_LEARNING


@pytest.mark.slow
def test_bootstrap_errors_match_asymptotic_errors(large_data, small_data):
    result = jl.fit(Q_LEARNING, large_data.select(subject=range(60)))
    columns = ["rate_se", "beta_se", "rate_lower", "rate_upper"]
    np.testing.assert_allclose(result.bootstrap(300).table[columns], result.table[columns], rtol=0.15)
    by_subject = jl.fit(rules.QLearning(beta=1), small_data, "rate", "subject")
    intervals = by_subject.bootstrap(100).table
    assert intervals["rate"].between(intervals["rate_lower"], intervals["rate_upper"]).all()
    assert (intervals["rate_se"] / by_subject.table["rate_se"]).median() == pytest.approx(1.1, abs=0.35)
