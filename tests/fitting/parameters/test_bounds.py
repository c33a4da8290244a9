import pytest

import jaxlearn as jl
from jaxlearn import rules


@pytest.mark.slow
def test_search_limits_exclude_values_that_rule_check_rejects(small_data):
    assert jl.fit(rules.Cross(rate=0.9), small_data).provenance["bounds"]["rate"] == pytest.approx([0, 0.25])
