import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import jaxlearn as jl
from tests.examples import Optimist, make_dilemma, make_random_game
from tests.ode.closed_forms import SCE, build_example_4, get_first_probabilities, make_starts


class Weighted(jl.Rule):
    """Divides by the chosen probability, which is 0/0 on a branch that cannot happen."""

    def init(self, seat):
        return seat.start

    def policy(self, p, seat):
        return p

    def increment(self, p, obs, seat):
        return 0.01 * obs.payoff * (obs.chosen - p) / (obs.chosen * p).sum()


@pytest.mark.slow
def test_drift_of_dilemma_matches_polynomial():
    x, y = np.random.default_rng(0).random((2, 70))
    expected = [a**2 * b - a**2 / 2 + a * b / 2 - a - b / 2 + 1 / 2 for a, b in ((x, y), (y, x))]
    assert_allclose(
        get_first_probabilities(jl.drift(make_dilemma(0.25), starts=make_starts(x, y))).T,
        0.25 * np.array(expected),
        atol=1e-15,
    )


@pytest.mark.slow
def test_moments_of_dilemma_match_reference():
    assert jl.drift(make_dilemma())[0][0] == 0.4375 - 0.5
    assert jl.covariance(make_dilemma())[0, 0] == 0.03515625
    assert_allclose(jl.covariance(make_dilemma(start=make_starts(SCE, SCE)))[::2, ::2] / 0.25, 0.1160254038, atol=1e-10)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("redistribution", "variances"),
    [("proportional", [0.0234, 0.026821875, 0.023671875]), ("random", [0.0279, 0.03136875, 0.02371875])],
)
def test_moments_of_example_4_match_reference(redistribution, variances):
    player, nature = jl.drift(build_example_4(redistribution))
    assert_allclose(player, [0.04, 0.0975, -0.1375], atol=1e-15)
    assert nature.size == 0
    assert_allclose(np.diag(jl.covariance(build_example_4(redistribution))), variances, atol=1e-15)


def test_drift_at_pure_start_redistributes_uniformly():
    assert_allclose(jl.drift(build_example_4(start=[0, 0, 1]))[0], [0.15, 0.15, -0.3])


@pytest.mark.slow
def test_drift_of_user_rule_at_state_matches_numpy():
    game, q = make_random_game(0, (3, 2)), [[0.2, 0.9, 0.4], [0.5, 0.1]]
    p = [np.exp(3 * np.array(array)) / np.exp(3 * np.array(array)).sum() for array in q]
    surprise = game.payoffs[0] - np.array(q[0])[:, None]
    actual = jl.drift(jl.Match(game, Optimist()), q)
    assert_allclose(actual[0], p[0] * (np.where(surprise > 0, 0.3, 0.1) * surprise @ p[1]))
    assert actual[1].shape == (2,)


def test_drift_ignores_branches_of_probability_zero():
    assert_allclose(
        get_first_probabilities(jl.drift(jl.Match(jl.games.chicken(), Weighted(), make_starts(1, 0.5)))), [0, -0.005]
    )


def test_drift_at_tiny_rate_keeps_relative_accuracy():
    assert_allclose(jl.drift(make_dilemma(1e-9))[0][0], -1.25e-10, rtol=1e-14)


def test_drift_over_several_branch_batches_matches_numpy():
    game = make_random_game(1, (40, 30))
    expected = game.payoffs[0].mean(1) - game.payoffs[0].mean()
    assert_allclose(jl.drift(jl.Match(game, jl.rules.Cross(1)))[0], expected / 40, atol=1e-15)


@pytest.mark.slow
def test_drift_above_branch_limit_needs_samples():
    model = jl.Match(make_random_game(2, (600, 500)), jl.rules.Cross())
    with pytest.raises(jl.InputError, match=r"300,000 branches.*Monte Carlo.*samples="):
        jl.drift(model)
    assert jl.drift(model, samples=10)[0].shape == (600,)
    estimate = jl.drift(build_example_4("random"), samples=50_000)[0]
    assert 0 < np.abs(estimate - [0.04, 0.0975, -0.1375]).max() < 4 * np.sqrt(0.032 / 50_000)


@pytest.mark.slow
def test_drift_composes_with_transformations():
    derivative = jax.jit(jax.vmap(jax.grad(lambda rate: jl.drift(make_dilemma(rate))[0][0])))(jnp.array([0.1, 0.5]))
    assert_allclose(derivative, -0.125)
    assert jax.grad(lambda rate: jl.drift(make_dilemma(rate))[0][0])(0.5) == -0.125
    assert jax.jit(lambda: jl.drift(make_dilemma())[0][0])() == -0.0625


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"state": [[0.5, 0.5]]}, "each player's state"),
        ({"state": [[0.7, 0.7], [0.5, 0.5]]}, "sum to 1"),
        ({"starts": [np.eye(2), np.eye(3)]}, r"starts\[1\] must have shape \(runs, 2\)"),
        ({"starts": make_starts([0, 1], [0, 0.5, 1])}, "same number of runs"),
        ({"starts": np.eye(3)}, "each of 2 players"),
        ({"samples": 0}, "samples"),
    ],
)
def test_drift_invalid_argument_raises_input_error(arguments, cause):
    with pytest.raises(jl.InputError, match=cause):
        jl.drift(make_dilemma(), **arguments)
