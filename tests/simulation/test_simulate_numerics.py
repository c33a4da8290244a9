"""Inputs on which plain float32 code gives wrong results, all with default settings."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.integrate import solve_ivp

import jaxlearn as jl
from jaxlearn.rules import BushMosteller, Cross, Fixed
from tests.examples import Optimist, make_dilemma, make_random_game
from tests.reference import assert_mean


@pytest.mark.slow
@pytest.mark.parametrize(("gap", "order"), [(2e-6, 1), (2e-6, -1), (9e-7, 1)])
def test_cross_near_a_pure_profile_escapes_with_the_exact_probability(gap, order):
    game = jl.Game(np.full((2, 2, 2), 0.5) + np.eye(2) * 0.3)
    model = jl.Match(game, Cross(1e-3), [[1 - gap, gap][::order]] * 2)
    # One play of the rare action raises its probability to 5e-4.
    escape = jl.FirstPassage([[1, 0][::order][0], None], 1e-4)
    result = jl.sweep(model, rounds=1e5, runs=12_000, passage=escape)
    expected = 12_000 * (1 - np.prod(1 - gap * (1 - 8e-4) ** np.arange(100_000)))
    assert result.attrs["precision"] == ("single" if gap >= 1e-6 else "double")
    assert abs(12_000 * (1 - result["censored"].item()) - expected) < 3 * np.sqrt(expected)


@pytest.mark.slow
def test_bush_mosteller_at_an_unstable_corner_is_not_absorbed():
    """A policy that prints as 1 is not locked in while the other action's stimulus is negative."""
    model = jl.Match(jl.games.borgers_sarin_2(), [BushMosteller(0.9, 0, 0.5), Fixed([0.99, 0.01])])
    assert_mean(jl.simulate(model, 3000, 20_000, at=[3000]).policy[0][:, 0, 0], 0.99)


@pytest.mark.slow
@pytest.mark.parametrize("order", [(0, 1), (1, 0), (0, 1, 2), (2, 0, 1), (1, 2, 0)])
def test_cross_within_1e_12_of_a_corner_is_invariant_to_action_order(order):
    order = list(order)
    start = np.array([1 - 1e-12, 1e-12] if len(order) == 2 else [1 - 3e-12, 1e-12, 2e-12])
    model = jl.Match(jl.Game([np.array([0.5, 0.2, 0.9])[order]]), Cross(0.1), [start[order]])
    final = jl.simulate(model, 100, 500, at=[100]).policy[0][:, 0, np.argsort(order)]
    np.testing.assert_allclose(final[:, 1:], np.tile(start[1:] * 0.95**100, (500, 1)), rtol=1e-12)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(4))
def test_simulate_with_permuted_actions_has_the_same_distribution(seed):
    game = make_random_game(seed, (3, 2))
    rows = [2, 0, 1]
    columns = [1, 0]
    start = [np.array([0.2, 0.3, 0.5]), np.array([0.9, 0.1])]
    relabelled = jl.Game([table[rows][:, columns] for table in game.payoffs])
    rule = BushMosteller(0.4, 0.5)
    first = jl.simulate(jl.Match(game, rule, start), 30, 50_000, 0, at=[30]).policy[0][:, 0, rows]
    other = jl.Match(relabelled, rule, [start[0][rows], start[1][columns]])
    second = jl.simulate(other, 30, 50_000, 1, at=[30]).policy[0][:, 0]
    assert_mean(first - second, 0)
    assert_mean(first**2 - second**2, 0)


class HardcodedRateCross(jl.Rule):
    """Cross learning with a rate that is a constant in the code, not a parameter."""

    def init(self, seat):
        return seat.start

    def policy(self, p, seat):
        return p

    def increment(self, p, obs, seat):
        return 1e-6 * obs.payoff * (obs.chosen - p)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("rule", "rate", "rounds"), [(Cross(1e-6), 1e-6, 1e6), (Cross(1e-7), 1e-7, 1e6), (HardcodedRateCross(), 1e-6, 1e4)]
)
def test_simulate_with_tiny_rates_follows_the_ode(rule, rate, rounds):
    def compute_replicator_field(time, z):
        return 0.6 * z * (1 - z) * [1 - 2 * z[1], 2 * z[0] - 1]

    exact = solve_ivp(compute_replicator_field, (0, rate * rounds), np.array([0.8, 0.5]), rtol=1e-12, atol=1e-14).y[
        :, -1
    ]
    paths = jl.simulate(jl.Match(jl.games.borgers_sarin_1(), rule, [[0.8, 0.2], None]), rounds, 64, at=[rounds])
    assert paths.precision == "double"
    assert_mean(np.stack([policy[:, 0, 0] for policy in paths.policy], 1), exact)


@pytest.mark.slow
def test_bush_mosteller_after_underflow_keeps_ratios_of_unused_actions():
    """After 0.1**n underflows, a negative stimulus must still raise the other actions in their ratio of 1 to 3."""
    game = jl.Game([[[1, -1]] * 3, np.zeros((3, 2))])
    model = jl.Match(game, [BushMosteller(0.9), Fixed([0.9995, 0.0005])], [[1 - 4e-6, 1e-6, 3e-6], None])
    for precision in ("single", "double"):
        paths = jl.simulate(model, 2000, 64, every=1, record="payoffs", precision=precision)
        punished = paths.payoffs[0][:, 1:] < 0
        runs = np.flatnonzero(punished.argmax(1) > 400)
        after = paths.policy[0][runs, punished.argmax(1)[runs] + 1]
        assert len(runs) > 10
        np.testing.assert_allclose(after, np.tile([0.1, 0.225, 0.675], (len(runs), 1)), rtol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize(
    "probabilities",
    [[0, 1], [1, 0], [0, 0.5, 0.5], [0.3, 0, 0.7], [0.1, 0.9, 0], [0] * 7 + [0.5, 0.5] + [0] * 14, [0] * 21 + [1, 0]],
)
def test_simulate_with_zero_probability_action_never_draws_it(probabilities):
    model = jl.Match(jl.Game([np.ones(len(probabilities))]), Fixed(probabilities))
    frequencies = jl.sweep(model, rounds=1000, runs=10_000, statistics="outcomes")["frequency"].values[0]
    assert not frequencies[np.equal(probabilities, 0)].any()
    np.testing.assert_allclose(frequencies, probabilities, atol=1e-3)


@pytest.mark.slow
def test_bush_mosteller_with_payoffs_equal_to_aspiration_keeps_its_policy():
    start = [[0.2, 0.3, 0.5], [0.25, 0.75]]
    paths = jl.simulate(jl.Match(jl.Game(np.full((2, 3, 2), 2.0)), BushMosteller(0.5, 2), start), 50, 10)
    for policy, expected in zip(paths.policy, start):
        np.testing.assert_allclose(policy, np.broadcast_to(expected, policy.shape), atol=1e-15)


@pytest.mark.slow
def test_logit_rule_with_large_close_payoffs_uses_double_precision_and_is_finite():
    model = jl.Match(jl.Game([[1000.0, 1000.001]]), Optimist(gain=1, loss=1, beta=100))
    paths = jl.simulate(model, 20, 100)
    assert paths.precision == "double"
    assert np.isfinite(paths.policy[0]).all()


@pytest.mark.slow
def test_bush_mosteller_with_shifted_payoffs_and_aspiration_is_unchanged():
    shifted = jl.Match(jl.Game(np.array(make_dilemma().game.payoffs) + 1e8), BushMosteller(0.5, 2 + 1e8))
    np.testing.assert_allclose(*(jl.simulate(m, 20, 100).policy[0] for m in (make_dilemma(), shifted)), atol=1e-6)


class Counter(jl.Rule):
    def init(self, seat):
        return 1

    def policy(self, total, seat):
        return seat.start

    def increment(self, total, obs, seat):
        return 0.1


@pytest.mark.slow
@pytest.mark.parametrize(
    ("model", "rounds", "expected"),
    [
        (make_dilemma(1 / 128), 10**6, "single"),
        (make_dilemma(0.5, 3 + 4e-16), 10**5, "single"),
        (make_dilemma(0.5, 3 - 1e-6), 1000, "single"),
        (make_dilemma(0.5, 3 - 1e-6), 10**5, "double"),
        (make_dilemma(5e-5), 10, "double"),
        (make_dilemma(), 10**7, "double"),
        (make_dilemma(start=[[1e-9, 1 - 1e-9], None]), 10, "double"),
        (jl.Match(make_dilemma().game, jl.rules.Tremble(BushMosteller(), 1e-9)), 10, "double"),
        (jl.Match(make_dilemma().game, Optimist()), 10**5, "single"),
        (jl.Match(make_dilemma().game, Counter()), 10**5, "double"),
    ],
)
def test_automatic_precision_for_each_model_is_the_lowest_sufficient(model, rounds, expected):
    assert jl.simulate(model, rounds, 1, at=[0]).precision == expected


def test_integer_state_with_float_increments_is_not_truncated():
    paths = jl.simulate(jl.Match(make_dilemma().game, Counter()), 10**5, 1, at=[10**5], record="state")
    assert paths.state[0].item() == pytest.approx(10_001, rel=1e-10)


@pytest.mark.slow
@pytest.mark.parametrize("x64", [False, True])
def test_simulate_under_either_x64_setting_ignores_and_preserves_it(x64):
    with jax.enable_x64(x64):
        paths = jl.simulate(make_dilemma(), 10, 100)
        assert jnp.zeros(1).dtype == (np.float64 if x64 else np.float32)
    np.testing.assert_array_equal(paths.policy, jl.simulate(make_dilemma(), 10, 100).policy)
