import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import jaxlearn as jl


def test_random_ensemble_has_normal_payoffs_with_requested_correlation():
    first, second = jl.games.RandomEnsemble(200, -0.5, seed=3).payoffs
    next_seed = jl.games.RandomEnsemble(200, -0.5, seed=4).payoffs[0]
    assert min(stats.kstest(table.ravel(), "norm").pvalue for table in (first, second)) > 0.01
    others = [second, next_seed, np.roll(first, 1, 0), np.roll(first, 1, 1), np.roll(first.T, 1, 0)]
    correlations = [np.corrcoef(first.ravel(), other.ravel())[0, 1] for other in others]
    assert_allclose(correlations, [-0.5, 0, 0, 0, 0], atol=4 / 200)


def test_random_ensemble_with_traced_parameters_equals_constructor():
    model = jl.Match(jl.games.RandomEnsemble(3), jl.rules.EWA())
    compute_payoffs = jax.jit(lambda values: model.replace(values).game.payoffs)
    actual = compute_payoffs({"game.seed": 2.0**24 - 1, "game.correlation": 0.3})
    assert_allclose(actual, jl.games.RandomEnsemble(3, 0.3, 2**24 - 1).payoffs, atol=1e-5)


@pytest.mark.parametrize("arguments", [{"seed": 0.5}, {"seed": -1}, {"correlation": 1.1}, {"action_count": 0}])
def test_random_ensemble_invalid_argument_raises_input_error(arguments):
    with pytest.raises(jl.InputError, match=next(iter(arguments))):
        jl.games.RandomEnsemble(**arguments)


@pytest.mark.parametrize("grid", [{"game.seed": [0, 0.5, 1]}, {"game.correlation": [0, 2]}])
def test_sweep_over_invalid_ensemble_parameter_raises_input_error(grid):
    with pytest.raises(jl.InputError, match=next(iter(grid))):
        jl.sweep(jl.Match(jl.games.RandomEnsemble(3), jl.rules.EWA()), grid)
