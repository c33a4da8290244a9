"""Populations, and payoffs that are random or that change."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.integrate import solve_ivp

import jaxlearn as jl
from tests.examples import make_dilemma
from tests.ode.closed_forms import make_starts

GAME, RULE = jl.games.prisoners_dilemma(), jl.rules.BushMosteller(0.1, 2)
ARMS = {1: (0.8, 0.2), 11: (0.1, 0.9), 26: (0.6, 0.3)}
REVERSAL = jl.Match(
    jl.games.changing(jl.games.bernoulli_bandit(ARMS[1]), {n: [ARMS[n]] for n in (11, 26)}), jl.rules.Cross(0.2)
)


def solve_reversal_with_scipy(rate):
    """The first arm's probability and its variance after each of 40 rounds."""

    def vector_field(_, z, u, v):
        p, variance = z
        drift = rate * (u - v) * p * (1 - p)
        square = rate**2 * p * (1 - p) * (u * (1 - p) + v * p)
        return [drift, 2 * rate * (u - v) * (1 - 2 * p) * variance + square - drift**2]

    path = [[0.5, 0]]
    for round in range(1, 41):
        arms = ARMS[max(n for n in ARMS if n <= round)]
        path.append(solve_ivp(vector_field, (0, 1), path[-1], "DOP853", args=arms, rtol=1e-12, atol=1e-14).y[:, -1])
    return np.array(path)


@pytest.mark.slow
def test_solve_changing_payoffs_matches_scipy():
    expected = solve_reversal_with_scipy(0.2)
    for times in (range(41), [40], [10], [3, 25]):
        flow = jl.solve(REVERSAL, times[-1], at=list(times), band=True)
        assert_allclose(flow.policy[0][0, :, 0], expected[times, 0], atol=1e-9)
        assert_allclose(flow.std[0][0, :, 0] ** 2, expected[times, 1], atol=1e-9)
    swept = jl.sweep(REVERSAL, {"rate": [0.2, 0.1]}, rounds=40, method="ode")
    ends = np.array([expected[-1], solve_reversal_with_scipy(0.1)[-1]])
    assert_allclose(np.c_[swept["mean"][:, 0, 0, 0], swept["std"][:, 0, 0, 0] ** 2], ends, atol=1e-9)
    assert_allclose([jl.drift(REVERSAL, round=n)[0][0] for n in (10, 11, 26)], [0.03, -0.04, 0.015])


@pytest.mark.slow
def test_solve_failure_persists_in_later_phases():
    flow = jl.solve(REVERSAL, 40, at=[0, 25, 40], band=True, max_steps=2)
    assert np.isnan(flow.policy[0][0, 1:]).all() and "max_steps" in flow.failures[0]


@pytest.mark.slow
def test_solve_jvp_through_changing_payoffs_matches_closed_form():
    with jax.enable_x64(True):
        path, derivative = jax.jvp(
            lambda rate: jl.solve(REVERSAL.replace(rate=rate), 20, at=[5, 20]).policy[0][0, :, 0], (0.2,), (1.0,)
        )
    expected = solve_reversal_with_scipy(0.2)[[5, 20], 0]
    assert_allclose(path, expected, atol=1e-9)
    assert_allclose(derivative, expected * (1 - expected) * [5 * 0.6, 10 * 0.6 - 10 * 0.8], atol=1e-8)


@pytest.mark.slow
def test_ode_sweep_of_large_population_has_mean_and_no_band():
    population = jl.Population(GAME, RULE, size=100, start=make_starts(0.9, 0.9))
    swept = jl.sweep(population, {"rate": [0.5]}, rounds=2500, method="ode")
    assert_allclose(
        swept["mean"][0, 0, 0], jl.solve(make_dilemma(start=make_starts(0.9, 0.9)), 50).policy[0][0, -1], atol=1e-9
    )
    assert swept["std"].isnull().all()


@pytest.mark.slow
@pytest.mark.parametrize(("matching", "games"), [("pair", 50), ("everyone", 100)])
def test_solve_identical_agents_match_rescaled_orbit_of_match(matching, games):
    population = jl.Population(
        GAME, jl.rules.BushMosteller(0.01, 2), size=4, start=make_starts(0.9, 0.9), matching=matching
    )
    expected = jl.solve(make_dilemma(0.01, start=make_starts(0.9, 0.9)), games).policy[0][0, -1]
    assert_allclose(jl.solve(population, 100).policy[0][0, -1], expected, atol=1e-9)


@pytest.mark.slow
def test_drift_includes_payoff_noise():
    noisy = jl.Match(jl.games.with_noise(GAME, 1.0), RULE)
    points = jl.equilibria(noisy, tries=32)
    assert not points.complete and not any(point.sre for point in points)
    assert_allclose(np.concatenate(jl.drift(noisy, points[0].state)), 0, atol=1e-12)
    for analysis in (jl.verdict, jl.forces, jl.lock_in_probability):
        with pytest.raises(jl.InputError, match=r"certain|random"):
            analysis(noisy)


@pytest.mark.slow
def test_drift_with_four_noisy_players_matches_mean_payoff():
    rule = jl.rules.BushMosteller(0.1, 0, scale=10, habituation=0.5)
    model = jl.Match(jl.games.with_noise(jl.games.public_goods(4), 0.5), rule)
    assert_allclose(jl.drift(model)[3].aspiration, 0.5 * model.game.payoffs[3].mean())


@pytest.mark.slow
def test_covariance_treats_players_noise_as_independent():
    game = jl.games.with_noise(jl.Game(np.zeros((2, 1, 1))), 2.0)
    spread = jl.covariance(jl.Match(game, jl.rules.BushMosteller(habituation=0.5)))
    assert_allclose(spread[1::2, 1::2], np.eye(2), atol=1e-6)


@pytest.mark.parametrize(("round", "gain"), [(1, 0.6), (10, 0.6), (11, -0.8), (None, 0.3)])
def test_equilibria_of_a_phase_use_its_payoffs(round, gain):
    points = jl.equilibria(REVERSAL, round=round, tries=8)
    assert_allclose([point.growth for point in points], [0.2 * gain, -0.2 * gain])
    assert [point.nash for point in points] == [gain < 0, gain > 0] and f"round {round or 26}" in str(points)


@pytest.mark.slow
def test_equilibria_of_one_population_include_stable_mixture():
    population = jl.Population(jl.games.chicken(), jl.rules.Cross(0.1), size=10)
    points = jl.equilibria(population, tries=16)
    assert [(point.policy[1][0], point.stable) for point in points] == [
        (0, False),
        (pytest.approx(0.5), True),
        (1, False),
    ]
    # An agent plays in a fifth of the rounds, and its share of C follows 0.1 p (1 - p) (1 - 2 p) when it does.
    assert_allclose([point.growth for point in points], [0.02, -0.01, 0.02])


def test_unsupported_model_raises_input_error():
    with pytest.raises(jl.InputError, match="do not change"):
        jl.replicator(REVERSAL.game)
    with pytest.raises(jl.InputError, match="well-mixed"):
        jl.equilibria(jl.Population(GAME, RULE, agents={"rate": [0.1, 0.2]}))
    with pytest.raises(jl.InputError, match=r"swept over game\.1\.round"):
        jl.sweep(REVERSAL, {"game.1.round": [3, 5]}, method="ode")
    with pytest.raises(jl.InputError, match="one group"):
        jl.covariance(jl.Population(GAME, RULE, size=4, matching="everyone"))
    for analysis in (jl.lock_in_probability, jl.forces):
        with pytest.raises(jl.InputError, match="Match"):
            analysis(jl.Population(GAME, RULE, size=4))
