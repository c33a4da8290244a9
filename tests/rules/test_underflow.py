"""Probabilities far below 1e-308, in likelihoods and after a change of payoffs, against log-space references."""

import jax
import numpy as np
import pandas as pd
import pytest
import scipy.optimize

import jaxlearn as jl
from jaxlearn import rules
from tests.rules import log_space

TABLE = np.array([[1.0, 0.0], [0.9, 0.0], [0.8, 0.0]])

# (action, opponent's action, repetitions): each action is replayed after a long gap, with or without rewards.
STREAKS = [(2, 0, 3), (1, 0, 900), (0, 0, 1200), (0, 1, 3), (2, 1, 1), (1, 1, 1500), (1, 0, 2), (0, 1, 1), (2, 0, 5)]


def build_history(action_count, streaks=STREAKS):
    actions, opponent_actions, repetitions = np.transpose(streaks)
    return np.repeat(actions % action_count, repetitions), np.repeat(opponent_actions, repetitions)


def read_history(table, actions, opponent_actions):
    frame = pd.DataFrame({"action": actions, "opponent_action": opponent_actions}).assign(subject=1)
    return jl.read_choices(frame.assign(round=frame.index + 1), game=jl.games.against_nature(table))


def compute_reference_likelihood(reference, table, actions, opponent_actions, **parameters):
    logs = log_space.replay_logs(reference, table, actions[None], opponent_actions[None], **parameters)
    return logs[0, np.arange(len(actions)), actions].sum()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("rule_class", "reference", "parameters", "action_count"),
    [
        (rules.Cross, log_space.iterate_cross, {"rate": 0.7}, 3),
        (rules.Arthur, log_space.iterate_arthur, {"strength": 0.5, "growth": 0}, 2),
        (rules.ErevRoth, log_space.iterate_erev_roth, {"forgetting": 0.6}, 3),
        (rules.BushMosteller, log_space.iterate_bush_mosteller, {"rate": 0.9, "aspiration": 0.3}, 2),
        (rules.BushMosteller, log_space.iterate_bush_mosteller, {"rate": 0.9, "aspiration": 0.3}, 3),
    ],
)
def test_likelihood_after_long_streak_matches_log_space_reference(rule_class, reference, parameters, action_count):
    table = TABLE[:action_count]
    history = build_history(action_count)
    expected = compute_reference_likelihood(reference, table, *history, **parameters)
    data = read_history(table, *history)
    assert expected < -750
    assert jl.log_likelihood(rule_class(**parameters), data) == pytest.approx(expected, rel=1e-10)


@pytest.mark.slow
@pytest.mark.parametrize("rule", [rules.Cross(0.7), rules.QLearning(0.5, 2000)], ids=repr)
def test_likelihood_with_zero_tremble_is_unchanged(rule):
    data = read_history(TABLE, *build_history(3))
    expected = jl.log_likelihood(rule, data)
    assert -np.inf < expected < -750
    assert jl.log_likelihood(rules.Tremble(rule, 0), data) == pytest.approx(expected, rel=1e-10)


@pytest.mark.slow
def test_likelihood_with_rate_near_one_matches_log_space_reference():
    history = build_history(3, [(0, 0, 100), (1, 0, 1)])
    expected = compute_reference_likelihood(log_space.iterate_cross, TABLE, *history, rate=0.9999)
    assert jl.log_likelihood(rules.Cross(0.9999), read_history(TABLE, *history)) == pytest.approx(expected, rel=1e-10)


def test_likelihood_of_impossible_choice_is_zero():
    assert jl.log_likelihood(rules.Cross(1), read_history(TABLE, [0, 1], [0, 0])) == -np.inf


@pytest.mark.slow
def test_gradient_at_bound_with_underflowed_probability_matches_finite_difference():
    history = build_history(3, [(0, 0, 2000), (0, 1, 200)])
    data = read_history(TABLE, *history)
    gradient = jax.grad(lambda value: jl.log_likelihood(rules.ErevRoth(1, 0.6, value), data).sum())(0.0)
    values = [
        compute_reference_likelihood(
            log_space.iterate_erev_roth, TABLE, *history, forgetting=0.6, experimentation=value
        )
        for value in (0, 1e-9)
    ]
    assert gradient == pytest.approx((values[1] - values[0]) / 1e-9, rel=1e-5)


@pytest.mark.slow
def test_fit_with_underflow_at_optimum_finds_optimum():
    table = TABLE[:2]
    history = build_history(2, [(0, 0, 1500), (1, 0, 1), (1, 1, 6000)])
    fit = jl.fit(rules.Cross(), read_history(table, *history))

    def compute_loss(rate):
        streak = np.log1p(-0.5 * (1 - rate) ** np.arange(1500)).sum()
        log_switch = np.log(0.5) + 1500 * np.log1p(-rate)
        return -(streak + log_switch + 6000 * np.log(0.9 * rate))

    expected = scipy.optimize.minimize_scalar(compute_loss, bounds=(0.5, 0.99), options={"xatol": 1e-9})
    assert 1500 * np.log1p(-expected.x) < -750
    assert fit.parameters["rate"] == pytest.approx(expected.x, abs=1e-3)
    assert fit.log_likelihood == pytest.approx(-compute_loss(fit.parameters["rate"]), rel=1e-9)


@pytest.mark.slow
def test_bush_mosteller_after_payoff_change_recovers_underflowed_probability():
    change_round = 8000
    rounds = 12_000
    before = np.array([[1, -0.2]] * 3)
    after = np.array([[-0.9, -0.9], [-0.9, -0.9], [1, 1]])
    game = jl.games.changing(jl.games.against_nature(before), {change_round + 1: jl.games.against_nature(after)})
    model = jl.Match(game, [rules.BushMosteller(0.6), rules.Fixed()])
    paths = jl.simulate(model, rounds, 16, every=1, record="actions")
    columns = paths.actions[1][:, 1:] + 2 * (np.arange(rounds) >= change_round)
    expected = log_space.replay_logs(
        log_space.iterate_bush_mosteller, np.c_[before, after], paths.actions[0][:, 1:], columns, rate=0.6, aspiration=0
    )
    assert expected[:, change_round, 2].min() < -750 and (expected[:, -1, 2] > -1e-9).all()
    np.testing.assert_allclose(paths.policy[0], np.exp(expected), atol=1e-6)
