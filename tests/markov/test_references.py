"""Values from closed forms, from collocation in 400-bit arithmetic, and from a dense solve."""

import math

import numpy as np
import pytest
from numpy.polynomial.chebyshev import chebvander

import jaxlearn as jl
from jaxlearn.markov.repetition import compute_log_repeat_probability
from jaxlearn.rules import BushMosteller, Cross, Fixed, Tremble
from tests.examples import make_dilemma

DILEMMA = jl.games.prisoners_dilemma()
LOCK_IN_TIMES = {
    2: 160.7789012,
    4: 9178.507899,
    8: 1.842682781e7,
    16: 5.205426565e13,
    32: 2.908421049e26,
    64: 6.38171531e51,
    128: 2.165706833e102,
}
OFF_DIAGONAL = [[0.5, 0.5], [0.5 + 1e-12, 0.5 - 1e-12]]


def assert_within_error(value, error, reference, tolerance=1e-6):
    """The references have ten digits."""
    assert abs(value - reference) <= error + 5e-10 * reference
    assert error <= tolerance * reference


@pytest.mark.parametrize("inverse_rate", LOCK_IN_TIMES)
def test_lock_in_time_of_symmetric_dilemma_matches_reference(inverse_rate):
    result = jl.long_run(make_dilemma(1 / inverse_rate))
    assert result.absorption == {("C", "C"): 1} and len(result.nodes) == 1 and result.resolved and not result.ergodic
    assert_within_error(result.lock_in_time, result.error.lock_in_time, LOCK_IN_TIMES[inverse_rate])
    assert result.log_lock_in_time == pytest.approx(math.log(LOCK_IN_TIMES[inverse_rate]), abs=1e-6)
    assert result.stationary_mean is None and result.mean[1].tolist() == [1, 0]


@pytest.mark.slow
@pytest.mark.parametrize("inverse_rate", [2, 8, 16, 32])
def test_lock_in_time_on_2d_mesh_matches_1d_reference(inverse_rate):
    result = jl.long_run(make_dilemma(1 / inverse_rate, start=OFF_DIAGONAL))
    assert len(result.nodes) == 2
    assert_within_error(result.lock_in_time, result.error.lock_in_time, LOCK_IN_TIMES[inverse_rate], 1e-4)


def test_lock_in_time_with_one_players_actions_swapped_matches_reference():
    result = jl.long_run(jl.Match(jl.Game([table[:, ::-1] for table in DILEMMA.payoffs]), BushMosteller(1 / 64, 2)))
    assert result.absorption == {("0", "1"): 1}
    assert result.lock_in_time == pytest.approx(LOCK_IN_TIMES[64], rel=1e-6)


@pytest.mark.slow
def test_lock_in_time_above_float_range_is_reported_as_logarithm():
    logs = [jl.long_run(make_dilemma(1 / inverse_rate)).log_lock_in_time for inverse_rate in (64, 128, 256)]
    result = jl.long_run(make_dilemma(1 / 512))
    # The logarithm is a / rate + b log(rate) + c + o(1), so second differences double with 1 / rate.
    first, second = np.diff([*logs, result.log_lock_in_time], 2)
    assert second == pytest.approx(2 * first, abs=0.02)
    assert math.isnan(result.lock_in_time) and "932.35" in str(result)


@pytest.mark.parametrize(
    ("model", "time"),
    [
        (make_dilemma(0.25, 0.5), 92.48516016),
        (make_dilemma(0.5, 1.5), 253.1511781),
        (jl.Match(DILEMMA, [BushMosteller(0.5, 2), BushMosteller(0.25, 2)], [[0.9, 0.1], [0.2, 0.8]]), 1678.387654),
        (jl.Match(jl.games.borgers_sarin_1(), Cross(0.5), [[0.8, 0.2], None]), 15.04248948),
    ],
)
def test_lock_in_time_of_asymmetric_models_matches_reference(model, time):
    result = jl.long_run(model)
    assert_within_error(result.lock_in_time, result.error.lock_in_time, time)


@pytest.mark.parametrize(("rate", "probability"), [(0.5, 0.1037558613), (0.25, 0.02040935735), (1 / 16, 4.492230e-7)])
def test_absorption_in_dilemma_matches_reference(rate, probability):
    result = jl.long_run(make_dilemma(rate, 0.5))
    assert result.absorption == pytest.approx({("C", "C"): probability, ("D", "D"): 1 - probability}, rel=3e-7)
    assert result.std[0][0] == pytest.approx(math.sqrt(probability * (1 - probability)), rel=1e-6)


def test_lock_in_time_with_trap_edge_is_infinite():
    result = jl.long_run(jl.Match(jl.Game([[[1, 1], [1, -1]], [[-1, -1], [1, -1]]]), BushMosteller(0.5)))
    assert_within_error(result.absorption["1", "0"], result.error.absorption["1", "0"], 0.1836242061)
    assert result.trap_edges == pytest.approx({(0, "0"): 1 - 0.1836242061})
    assert result.lock_in_time == result.log_lock_in_time == math.inf > result.settling_time
    # On the edge both replies give the same negative stimulus, so player 1's mean is 1/2.
    assert result.mean[1][0] == pytest.approx(0.1836242061 + (1 - 0.1836242061) / 2)


def test_stationary_moments_match_reference():
    result = jl.long_run(jl.Match(DILEMMA, Tremble(BushMosteller(0.25, 2), 0.01)))
    assert_within_error(result.stationary_mean[0][0], result.error.stationary_mean[0][0], 0.3894445968)
    assert result.stationary_covariance == pytest.approx(np.full((2, 2), 0.0207517200), rel=1e-7)
    assert result.mean[0][0] == pytest.approx(0.01 + 0.98 * 0.3894445968)
    assert result.std[0][0] == pytest.approx(0.98 * math.sqrt(0.0207517200))
    assert result.ergodic and not result.absorption and result.lock_in_time == math.inf
    assert jl.long_run(make_dilemma(0.5, 3.5)).stationary_mean[1] == pytest.approx([0.4527972997, 0.5472027003])
    result = jl.long_run(jl.Match(jl.games.borgers_sarin_3(), BushMosteller(0.5, 0, 1)))
    assert_within_error(result.stationary_covariance[1, 1], result.error.stationary_covariance[1, 1], 1 / 28)


@pytest.mark.parametrize("rate", [1, 0.5, 0.01])
def test_stationary_moments_against_fixed_player_match_closed_form(rate):
    result = jl.long_run(jl.Match(jl.games.borgers_sarin_2(), [BushMosteller(rate, 0, 1), Fixed([0.7, 0.3])]))
    assert np.array(result.stationary_mean) == pytest.approx(np.array([[0.7, 0.3]] * 2))
    assert result.stationary_covariance == pytest.approx(np.diag([rate / 2 * 0.21 / (2 - rate / 2), 0]))


@pytest.mark.parametrize("step", [1, 0.5, 0.02, 1e-3])
def test_log_repeat_probability_matches_explicit_product(step):
    gaps = np.array([0, 1e-20, 0.1, 0.999])
    expected = np.log1p(-np.outer(gaps, (1 - step) ** np.arange(50_000))).sum(1)
    assert compute_log_repeat_probability(1 - gaps, gaps, step) == pytest.approx(expected, rel=1e-12, abs=0)


def test_absorption_of_martingale_equals_initial_probabilities():
    result = jl.long_run(jl.Match(jl.Game(np.ones((2, 2, 2))), [Cross(0.02), Cross(0.3)], [[0.9, 0.1], [0.3, 0.7]]))
    assert list(result.absorption.values()) == pytest.approx([0.27, 0.63, 0.03, 0.07], rel=1e-6)


@pytest.mark.parametrize("rate", [1e-5, 1e-7, 1e-9])
def test_error_estimate_with_tiny_steps_covers_rounding(rate):
    result = jl.long_run(jl.Match(jl.Game(np.ones((2, 2, 2))), [Cross(rate), Fixed([1, 0])], [[0.85, 0.15], None]))
    assert abs(result.absorption["0", "0"] - 0.85) <= result.error.absorption["0", "0"] < 1e-5
    result = jl.long_run(jl.Match(jl.games.borgers_sarin_2(), [BushMosteller(rate, 0, 1), Fixed([0.7, 0.3])]))
    assert abs(result.stationary_mean[0][0] - 0.7) <= result.error.stationary_mean[0][0]
    assert (
        abs(result.stationary_covariance[0, 0] - 0.21 * rate / (4 - rate)) <= result.error.stationary_covariance[0, 0]
    )


def test_histogram_of_fractal_distribution_matches_enumeration():
    # With epsilon = 0.5 both players act uniformly at random. Player 0's state is then a random fraction whose digits
    # in base 4 are 0 or 3, and player 1's is one whose digits in base 5 are 0 or 4.
    rules = [Tremble(Cross(rate), 0.5) for rate in (0.75, 0.8)]
    histogram = jl.long_run(jl.Match(jl.Game(np.ones((2, 2, 2))), rules)).histogram(49)
    for marginal, base in zip(histogram.marginals, (4, 5)):
        points = np.array(list(np.ndindex(*[2] * 14))) @ ((base - 1) / base ** np.arange(1.0, 15))
        exact = np.histogram(points, histogram.edges)[0] / len(points)
        assert np.abs(marginal - exact).max() <= 2 * histogram.error < 0.01


def solve_dense(stimuli, rates, start, degree=26):
    """The time and each SRE's probability, by collocation with one global polynomial."""
    nodes = (1 - np.cos(np.linspace(0, np.pi, degree + 1))) / 2
    to_coefficients = np.linalg.inv(chebvander(2 * nodes - 1, degree))
    operator = np.eye(len(nodes) ** 2)
    cost = np.ones(len(nodes) ** 2)
    corners = []
    for outcome in np.ndindex(2, 2):
        factors = []
        repeat_probabilities = []
        for step, action in zip(rates * stimuli[:, *outcome], outcome):
            probability = 1 - nodes if action else nodes
            images = nodes + abs(step) * (((step > 0) != action) - nodes)
            factors.append(probability[:, None] * chebvander(2 * images - 1, degree) @ to_coefficients)
            repeat_probabilities.append(np.prod(1 - np.outer(1 - probability, (1 - abs(step)) ** np.arange(1000)), 1))
        operator -= np.kron(*factors)
        if (stimuli[:, *outcome] > 0).all():
            cost -= np.kron(*repeat_probabilities)
            corners.append(np.ravel_multi_index([degree * (1 - action) for action in outcome], (degree + 1,) * 2))
    operator[corners] = np.eye(len(cost))[corners]
    cost[corners] = 0
    values = np.linalg.solve(operator, np.column_stack([cost, np.eye(len(cost))[:, corners]]))
    return np.kron(*(chebvander(2 * state - 1, degree) @ to_coefficients for state in start))[0] @ values


@pytest.mark.slow
def test_error_estimate_on_random_games_covers_difference_from_dense_solve():
    rng = np.random.default_rng(6)
    checked_count = 0
    while checked_count < 20:
        stimuli = rng.uniform(0.4, 1, (2, 2, 2)) * rng.choice([-1, 1], (2, 2, 2), p=[0.35, 0.65])
        rates = rng.uniform(0.3, 0.9, 2)
        start = rng.uniform(size=2)
        model = jl.Match(jl.Game(stimuli), [BushMosteller(rate, 0, 1) for rate in rates], [[x, 1 - x] for x in start])
        if jl.verdict(model).fate == "sre":
            result = jl.long_run(model, tolerance=1e-3 if checked_count % 2 else 1e-6)
            checked_count = checked_count + 1
            values = np.array([result.lock_in_time, *result.absorption.values()])
            errors = np.array([result.error.lock_in_time, *result.error.absorption.values()])
            assert (np.abs(values - solve_dense(stimuli, rates, start)) <= errors + 1e-10 * values).all()
