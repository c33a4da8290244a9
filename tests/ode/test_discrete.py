"""The discrete expected map, against NumPy loops and closed forms."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit

import jaxlearn as jl
from tests.examples import make_dilemma, make_random_game
from tests.ode.closed_forms import make_starts

pytestmark = pytest.mark.slow


def iterate_cross(payoffs, rates, x, y, round_count):
    for _ in range(round_count):
        fitness = payoffs[0] @ y, x @ payoffs[1]
        x, y = (p + rate * p * (f - p @ f) for p, f, rate in zip((x, y), fitness, rates))
    return x


def test_discrete_form_with_many_starts_and_times_matches_numpy():
    game = make_random_game(0, (3, 4))
    starts = np.random.default_rng(0).dirichlet(np.ones(3), 3)
    flow = jl.solve(jl.Match(game, jl.rules.Cross(0.2)), 150, every=1, starts=[starts, None], form="discrete")
    rounds = [0, 1, 128, 150]
    expected = [[iterate_cross(game.payoffs, (0.2, 0.2), x, np.full(4, 0.25), n) for n in rounds] for x in starts]
    assert_allclose(flow.policy[0][:, rounds], expected, rtol=1e-11)
    assert flow.method == "discrete"


def test_discrete_form_recovers_from_underflow_after_payoffs_change():
    game = jl.games.changing(jl.Game([[0, 1]]), {3001: [[1, 0]]})
    flow = jl.solve(jl.Match(game, jl.rules.Cross(0.5)), 9000, every=1, form="discrete")
    log_odds = [0.0]
    for round_index in range(1, 9001):
        p = expit(log_odds[-1])
        factors = (1 - 0.5 * (1 - p), 1 + 0.5 * p) if round_index <= 3000 else (1 + 0.5 * (1 - p), 1 - 0.5 * p)
        log_odds.append(log_odds[-1] + np.log(factors[0] / factors[1]))
    assert min(log_odds) < -2000
    assert_allclose(flow.policy[0][0, :, 0], expit(log_odds), rtol=1e-7, atol=1e-300)


def test_discrete_form_keeps_ratios_of_underflowed_probabilities():
    game = jl.games.changing(jl.Game([[0, 0, 1]]), {3001: [[0, 0, -1]]})
    model = jl.Match(game, jl.rules.BushMosteller(0.5), [[0.1, 0.4, 0.5]])
    assert_allclose(jl.solve(model, 3001, at=[3001], form="discrete").policy[0][0, 0], [0.1, 0.4, 0.5])


@pytest.mark.parametrize("rule", [jl.rules.Cross(0.1), jl.rules.EWA(beta=3)])
def test_discrete_form_keeps_identical_players_identical(rule):
    payoffs = np.random.default_rng(0).uniform(3, 4, (18, 18)) * (1 - np.eye(18))
    flow = jl.solve(jl.Match(jl.Game.symmetric(payoffs), rule), 5000, at=[5000], form="discrete")
    assert_array_equal(*flow.policy)


def test_discrete_band_of_martingale_grows_linearly_until_it_is_impossible():
    model = jl.Match(jl.Game([[1, 1]]), jl.rules.Cross(0.1), [[0.3, 0.7]])
    flow = jl.solve(model, 5, every=1, band=True, form="discrete")
    assert_allclose(flow.std[0][0, :, 0] ** 2, 0.01 * 0.21 * np.arange(6), atol=1e-15)
    flow = jl.solve(model.replace(rate=0.6), 5, every=1, band=True, form="discrete")
    assert flow.ok.all() and np.isnan(flow.std[0][0, :, 0]).tolist() == [False] * 3 + [True] * 3


def test_discrete_form_gradient_at_symmetric_state_matches_finite_differences():
    model = jl.Match(jl.games.chicken(), jl.rules.Cross(0.1))

    def compute_probability(rate):
        return jl.solve(model.replace({"0.rate": rate}), 20, at=[0, 7, 20], form="discrete").policy[0][0, 1:, 0].sum()

    def compute_expected(rate):
        uniform = np.full(2, 0.5)
        return sum(iterate_cross(model.game.payoffs, (rate, 0.1), uniform, uniform, n)[0] for n in (7, 20))

    with jax.enable_x64(True):
        value, gradient = jax.jit(jax.value_and_grad(compute_probability))(0.1)
    assert_allclose(value, compute_expected(0.1))
    assert_allclose(gradient, (compute_expected(0.1 + 1e-6) - compute_expected(0.1 - 1e-6)) / 2e-6, atol=1e-7)


def test_discrete_form_reports_round_of_failure_for_that_orbit_alone():
    class Singular(jl.rules.Cross):
        def increment(self, p, obs, seat):
            return jnp.array([0.1, -0.1]) + 0 * jnp.log(0.75 - p[0])

    flow = jl.solve(jl.Match(jl.Game([[0, 1]]), Singular()), 4, every=1, starts=make_starts([0, 0.6]), form="discrete")
    assert flow.failures == {1: "met a drift that is not finite at round 3"}
    assert_allclose(flow.policy[0][..., 0], [[0, 0.1, 0.2, 0.3, 0.4], [0.6, 0.7, 0.8, np.nan, np.nan]], atol=1e-15)


@pytest.mark.parametrize("arguments", [{"form": "map"}, {"form": "discrete", "tolerance": 1e-6}])
def test_solve_invalid_form_argument_raises_input_error(arguments):
    with pytest.raises(jl.InputError, match=list(arguments)[-1]):
        jl.solve(make_dilemma(), **arguments)


def test_discrete_form_without_state_keeps_start():
    flow = jl.solve(jl.Match(jl.games.chicken(), jl.rules.Fixed(), make_starts(0.2, 0.5)), 3, at=[3], form="discrete")
    assert_allclose(flow.policy[0], [[[0.2, 0.8]]])
