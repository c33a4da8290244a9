"""Zero stimuli, against an independent event-driven simulator that samples each waiting time in one draw."""

import itertools
import math

import numpy as np
import pytest

import jaxlearn as jl
from jaxlearn.rules import BushMosteller, Cross, Fixed, Tremble
from tests.examples import make_dilemma

RUNS = 4000
ZERO = np.zeros((2, 2))


def build_match(steps, start=None):
    return jl.Match(jl.Game(np.reshape(steps, (2, 2, 2))), BushMosteller(1, 0, 1), start)


def simulate_event_driven(steps, event_count, max_rounds=1e15):
    """From uniform starts: the final probabilities of the first actions, and the round of the last outcome change."""
    steps = np.reshape(steps, (2, 2, 2))
    rng = np.random.default_rng(0)
    runs = np.arange(RUNS)
    log_policies = np.full((2, RUNS, 2), math.log(0.5))
    current_round = np.zeros(RUNS)
    last_change = np.zeros(RUNS)
    last_outcome = -1

    def repeat_outcome(actions, counts):
        nonlocal current_round, last_change, last_outcome
        outcome = 2 * actions[0] + actions[1]
        last_change = np.where((counts > 0) & (outcome != last_outcome), current_round, last_change)
        last_outcome = np.where(counts > 0, outcome, last_outcome)
        current_round = current_round + counts
        for log_policy, action, step in zip(log_policies, actions, steps[:, *actions]):
            shrinking_action = np.where(step > 0, 1 - action, action)
            log_factor = counts * np.log1p(-np.abs(step))
            transfer = -np.expm1(log_factor) * np.exp(log_policy[runs, shrinking_action])
            growing_probability = np.exp(log_policy[runs, 1 - shrinking_action]) + transfer
            log_policy[runs, 1 - shrinking_action] = np.log(growing_probability + 1e-300)
            log_policy[runs, shrinking_action] += log_factor

    for _ in range(event_count):
        modal_actions = log_policies.argmax(-1)
        gaps = np.exp(log_policies.min(-1))
        stimuli = steps[:, *modal_actions]
        deviation_probability = gaps.sum(0) - gaps.prod(0) + 1e-300
        # The time to the next deviation is geometric if each gap is constant, or negligible beside the other.
        is_waiting = ((stimuli == 0) | ((stimuli > 0) & (gaps < 1e-9 * gaps[::-1]))).all(0)
        waiting_time = np.floor(np.log(rng.random(RUNS)) / np.log1p(-deviation_probability))
        repeat_outcome(modal_actions, is_waiting * np.minimum(waiting_time, max_rounds - current_round))
        draw = rng.random(RUNS) * np.where(is_waiting, deviation_probability, 1)
        deviates = np.array([draw < gaps[0], (gaps[0] * (1 - gaps[1]) < draw) & (draw < deviation_probability)])
        repeat_outcome(modal_actions ^ deviates, 1.0 * (current_round < max_rounds))
    return np.exp(log_policies[..., 0]), last_change


DILEMMA = np.array(jl.games.prisoners_dilemma().payoffs)
FINITE_TIME_STEPS = {
    "chicken": np.array(jl.games.chicken().payoffs) / 8,
    "battle of the sexes": np.array(jl.games.battle_of_the_sexes().payoffs) / 6,
    "one waiting player": [0.35, 0.41, 0.48, 0.54, 0.29, 0.12, 0.49, 0],
    "deviation widens the opponent's gap": [0, 0.1, 0.5, -0.3, 0.4, 0.6, -0.5, 0.3],
    "zero stimulus against both replies": [0, 0, 0.26, 0, 0.3, -0.4, 0.69, 0.46],
}
INFINITE_TIME_CASES = {
    "the dilemma at aspiration 0": (DILEMMA / 8, "Every run locks in"),
    "the dilemma at aspiration 1": ((DILEMMA - 1) / 6, "tend to (1, 1) never lock in"),
    "deviation probability cancels the growth": ([0.38, 0, -0.43, 0, 0.64, 0.66, -0.39, -0.41], "Every run locks in"),
}


def assert_moments_match(result, policies):
    for mean, std, final in zip(result.mean, result.std, policies):
        assert abs(final.mean() - mean[0]) < 4 * std[0] / math.sqrt(RUNS) + 1e-3
        assert final.std() == pytest.approx(std[0], abs=0.025)


@pytest.mark.slow
@pytest.mark.parametrize("name", FINITE_TIME_STEPS)
def test_long_run_with_finite_waiting_time_matches_simulation(name):
    result = jl.long_run(build_match(FINITE_TIME_STEPS[name]))
    policies, times = simulate_event_driven(FINITE_TIME_STEPS[name], 120)
    assert result.resolved and not result.reason and result.error.lock_in_time < 1e-4 * result.lock_in_time
    assert abs(times.mean() - result.lock_in_time) < 4 * times.std() / math.sqrt(RUNS)
    assert_moments_match(result, policies)


@pytest.mark.slow
@pytest.mark.parametrize("name", INFINITE_TIME_CASES)
def test_long_run_with_infinite_waiting_time_gives_reason_and_matches_simulation(name):
    steps, reason = INFINITE_TIME_CASES[name]
    result = jl.long_run(build_match(steps))
    policies, times = simulate_event_driven(steps, 300)
    assert result.resolved
    assert result.lock_in_time == math.inf
    assert reason in result.reason
    assert result.reason in str(result)
    assert_moments_match(result, policies)
    # If the mean is infinite, each decade adds at least as much to the truncated mean as the last, up to noise.
    first, second = np.diff([np.minimum(times, 10.0**power).mean() for power in (2, 3, 4)])
    assert second > 0.7 * first > 1


@pytest.mark.slow
def test_lock_in_time_near_critical_step_diverges():
    def compute_time(step):
        return jl.long_run(build_match([0.35, 0.41, 0.48, 0.54, 0.29, step, 0.49, 0])).lock_in_time

    finite = 0.1
    infinite = 0.4
    for _ in range(10):
        middle = (finite + infinite) / 2
        finite, infinite = (middle, infinite) if compute_time(middle) < math.inf else (finite, middle)
    assert compute_time(finite) > 10 * compute_time(0.1) and compute_time(infinite) == math.inf


@pytest.mark.slow
def test_long_run_with_frozen_edge_reports_trap_edge():
    steps = [0, 0.47, 0, 0.37, 0.33, 0.34, 0.62, 0.44]
    result = jl.long_run(build_match(steps))
    assert result.resolved
    assert list(result.trap_edges) == [(1, "0")]
    assert result.settling_time < result.lock_in_time == math.inf
    assert_moments_match(result, simulate_event_driven(steps, 150)[0])


def test_long_run_with_zero_stimulus_safe_action_matches_closed_form():
    def solve_against(probability):
        return jl.long_run(
            jl.Match(jl.Game([[[0, 0], [1, -1]], ZERO]), [BushMosteller(0.5), Fixed([probability, 1 - probability])])
        )

    # Each risky round halves the gap unless it is rewarded, so the mean wait is finite if most are rewarded.
    assert solve_against(0.49).absorption == {}
    assert solve_against(0.49).trap_edges == {(0, "0"): 1}
    assert solve_against(0.49).settling_time == math.inf
    # If a payoff resets the gap to 1, the mean gap is the reciprocal of the mean wait, a geometric series.
    game = jl.Game([[[0, 0], [1, -0.5]], ZERO])
    for probability in (0.51, 0.9):
        result = jl.long_run(jl.Match(game, [BushMosteller(1 - 1e-12), Fixed([probability, 1 - probability])]))
        assert result.stationary_mean[0][1] == pytest.approx((1 - 2 * (1 - probability)) / probability, rel=1e-6)


def test_long_run_with_heteroclinic_cycle_has_no_stationary_distribution():
    result = jl.long_run(jl.Match(jl.games.matching_pennies(win=1, loss=0), Cross()))
    assert (
        not (result.absorption or result.ergodic)
        and result.lock_in_time == math.inf
        and "no stationary law" in str(result)
    )


@pytest.mark.parametrize("name", ["prisoners_dilemma", "chicken", "stag_hunt", "battle_of_the_sexes"])
def test_long_run_with_aspiration_equal_to_each_payoff_is_resolved(name):
    game = getattr(jl.games, name)()
    for rule in [Cross(), *(BushMosteller(0.3, aspiration) for aspiration in np.unique(game.payoffs))]:
        assert jl.long_run(jl.Match(game, rule), tolerance=1e-3).resolved


@pytest.mark.slow
def test_lock_in_time_under_relabeling_is_invariant():
    steps = np.reshape(FINITE_TIME_STEPS["deviation widens the opponent's gap"], (2, 2, 2))
    times = [
        jl.long_run(build_match(array[:, ::rows, ::columns])).lock_in_time
        for array in (steps, steps[::-1].swapaxes(1, 2))
        for rows, columns in itertools.product((1, -1), repeat=2)
    ]
    assert times == pytest.approx([times[0]] * 8, rel=1e-6)


@pytest.mark.slow
def test_long_run_with_one_tremble_and_zero_payoff_matches_simulation():
    model = jl.Match(make_dilemma().game, [Tremble(Cross(0.2), 0.1), Cross(0.2)])
    final = [array[:, 0, 0] for array in jl.simulate(model, 2000, RUNS, at=[2000]).policy]
    assert_moments_match(jl.long_run(model), final)


@pytest.mark.parametrize("order", [1, -1])
def test_settling_time_with_zero_payoff_action_matches_series(order):
    game = jl.Game([[[1, 1], [0, 0]], ZERO] if order == 1 else [ZERO, [[1, 0], [1, 0]]])
    model = jl.Match(game, [Cross(0.2), Fixed([0.3, 0.7])][::order], [[0.01, 0.99], None][::order])
    # Before the nth rewarded round come (1 - p) / p unrewarded ones on average. It counts too if any follows it.
    reward_probabilities = 1 - 0.99 * 0.8 ** np.arange(400)
    deviates_later = 1 - np.cumprod(reward_probabilities[::-1])[::-1][1:]
    assert jl.long_run(model).settling_time == pytest.approx(
        (1 / reward_probabilities - 1).sum() + deviates_later.sum(), rel=1e-6
    )
