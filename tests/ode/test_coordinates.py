"""Entries far below the smallest float, against closed forms."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.integrate import solve_ivp
from scipy.special import softmax

import jaxlearn as jl
from tests.ode.closed_forms import make_starts


def make_reversal(round_count, rule=None):
    """The second action is better for `round_count` rounds, and then the first is, by as much."""
    first, second = jl.Game.symmetric([[0, 0], [1, 1]]), jl.Game.symmetric([[1, 1], [0, 0]])
    return jl.Match(jl.games.changing(first, {round_count + 1: second}), rule or jl.rules.Cross(0.1))


@pytest.mark.slow
@pytest.mark.parametrize("round_count", [300, 8000, 10**7])
def test_solve_payoff_reversal_returns_to_start(round_count):
    flow = jl.solve(make_reversal(round_count), 2 * round_count, at=[round_count, 2 * round_count])
    expected = [1 / (1 + np.exp(min(0.1 * round_count, 700))), 0.5]
    assert_allclose(flow.policy[0][0, :, 0], expected, rtol=1e-6, atol=1e-300)


@pytest.mark.slow
def test_solve_many_starts_through_reversal_return_to_their_starts():
    first = np.linspace(0.05, 0.95, 300)
    flow = jl.solve(make_reversal(8000), 16000, at=[16000], starts=make_starts(first, 0.3))
    assert_allclose(flow.policy[0][:, 0, 0], first, rtol=1e-6)


@pytest.mark.slow
def test_solve_gradient_through_deep_reversal_matches_closed_form():
    def solve_final_probability(rate):
        return jl.solve(make_reversal(8000).replace(rate=rate), 16010, at=[16010]).policy[0][0, 0, 0]

    with jax.enable_x64(True):
        value, derivative = jax.value_and_grad(solve_final_probability)(0.1)
    expected = 1 / (1 + np.exp(-1))
    assert_allclose([value, derivative], [expected, 10 * expected * (1 - expected)], rtol=1e-6)


@pytest.mark.slow
def test_solve_heteroclinic_cycle_matches_log_space_scipy():
    payoffs = np.array([[0.6, 0, 1], [1, 0.6, 0], [0, 1, 0.6]])
    start = [0.5, 0.3, 0.2]
    flow = jl.solve(jl.Match(jl.Game.symmetric(payoffs), jl.rules.Cross(0.5), [start, start]), 30_000)

    def compute_field(_, logs):
        earnings = payoffs @ softmax(logs)
        return 0.5 * (earnings - softmax(logs) @ earnings)

    logs = solve_ivp(compute_field, (0, 30_000), np.log(start), "DOP853", flow.rounds, rtol=1e-13, atol=1e-12).y.T
    assert logs.min() < -800
    assert len(set(flow.policy[0][0, 45:].argmax(1))) == 3
    assert_allclose(flow.policy[0][0], softmax(logs, 1), atol=1e-3)


@pytest.mark.slow
def test_solve_erev_roth_with_forgetting_recovers_at_the_log_space_time():
    model = make_reversal(8000, jl.rules.ErevRoth(forgetting=0.1))
    flow = jl.solve(model, 8400, every=10)

    def compute_field(_, logs, payoffs):
        return payoffs / np.exp(logs).sum() - 0.1

    options = {"method": "LSODA", "rtol": 1e-11, "atol": 1e-11}
    logs = solve_ivp(compute_field, (0, 8000), np.log([0.5, 0.5]), args=(np.array([0, 1]),), **options).y[:, -1]
    logs = solve_ivp(
        compute_field, (0, 400), logs, args=(np.array([1, 0]),), t_eval=flow.rounds[800:] - 8000, **options
    )
    assert_allclose(flow.policy[0][0, 800:], softmax(logs.y.T, 1), atol=1e-5)


@pytest.mark.slow
def test_solve_deep_probability_that_is_fed_after_a_change_follows_the_inflow():
    # Only the second action satisfies at first. Afterwards it disappoints, and the first gives no stimulus.
    game = jl.games.changing(jl.Game([[0, 1]]), {20_001: [[0, -1]]})
    flow = jl.solve(jl.Match(game, jl.rules.BushMosteller(0.1, 0, scale=1)), 20_010, at=[20_010])
    assert_allclose(flow.policy[0][0, 0, 1], 1 / (1 + 0.1 * 10), rtol=1e-7)


@pytest.mark.slow
@pytest.mark.parametrize("round_count", [300, 3000])
def test_ode_sweep_keeps_the_mean_where_the_band_is_invalid(round_count):
    result = jl.sweep(
        make_reversal(round_count), {"rate": [0.1]}, 2 * round_count, at=[20, 2 * round_count], method="ode"
    )
    assert result["ok"].all()
    assert_allclose(result["mean"][0, -1], 0.5, rtol=1e-6)
    assert (result["std"][0, 0] < 0.5).all() and result["std"][0, -1].isnull().all()


@pytest.mark.slow
def test_solve_derivative_in_a_tremble_of_zero_survives_underflow():
    def solve_probabilities(epsilon):
        model = jl.Match(jl.Game.symmetric([[1, 1], [0.5, 0.5]]), jl.rules.Tremble(jl.rules.Cross(0.1), epsilon))
        return jl.solve(model, 20_000, at=[1000, 10_000, 20_000]).policy[0][0, :, 1]

    with jax.enable_x64(True):
        values, derivatives = jax.jvp(solve_probabilities, (0.0,), (1.0,))
    # To first order the intention rests at epsilon, and the tremble adds another epsilon.
    assert_allclose(derivatives, 2, rtol=1e-6)
    assert_allclose(values, [np.exp(-50), np.exp(-500), 0], rtol=1e-5, atol=1e-280)
