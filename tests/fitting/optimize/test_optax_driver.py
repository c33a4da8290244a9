import optax
import pytest

import jaxlearn as jl
from jaxlearn import rules
from tests.fitting.datasets import Q_LEARNING


@pytest.mark.slow
def test_optax_optimizer_reaches_default_optimum_without_recompiling(small_data, pooled_fit, compilations):
    options = {"optimizer": optax.lbfgs(), "tries": 2, "steps": 40}
    result = jl.fit(Q_LEARNING, small_data, **options)
    compilations.clear()
    assert (
        jl.fit(rules.QLearning(initial=2), small_data, **options).parameters != result.parameters and not compilations
    )
    assert (
        result.log_likelihood == pytest.approx(pooled_fit.log_likelihood, abs=1e-4) and result.table["converged"].item()
    )
    assert not jl.fit(Q_LEARNING, small_data, optimizer=optax.sgd(0.0), tries=2, steps=3).table["converged"].item()
