"""Simulated policies after 1e3 to 1e6 rounds, against the same actions replayed in log space or exact arithmetic."""

from fractions import Fraction

import numpy as np
import pytest

import jaxlearn as jl
from jaxlearn import rules
from jaxlearn.models.grid import Grid
from jaxlearn.models.labels import strip_labels
from jaxlearn.runtime.precision import choose_precision
from tests.rules import log_space

GAMES = {
    "pennies": jl.Game([[[0.2, 0.8], [0.8, 0.2]], [[0.8, 0.2], [0.2, 0.8]]]),
    "zero": jl.Game(np.zeros((2, 2, 2))),
    "weak dominance": jl.Game([[[0.7, 0.7], [0.7, 0.1]]] * 2),
    "negative": jl.Game.symmetric([[-3, -0.1], [-4, -1.3]]),
}
REFERENCES = {
    rules.Cross: log_space.iterate_cross,
    rules.BushMosteller: log_space.iterate_bush_mosteller,
    rules.ErevRoth: log_space.iterate_erev_roth,
    rules.Arthur: log_space.iterate_arthur,
    rules.QLearning: log_space.iterate_q_learning,
    rules.EWA: log_space.iterate_ewa,
    rules.FictitiousPlay: log_space.iterate_logit_fictitious_play,
}


def simulate_history(model, rounds, runs=4, **options):
    return jl.simulate(model, rounds, runs, every=1, record="actions", **options)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("rule_class", "parameters", "game_names"),
    [
        (rules.Cross, {"rate": 0.2}, ["pennies", "zero"]),
        (rules.BushMosteller, {"rate": 0.9, "aspiration": 0.5}, ["zero", "negative"]),
        (rules.BushMosteller, {"rate": 0.01, "aspiration": 1.5, "habituation": 0.6}, ["zero", "weak dominance"]),
        (rules.ErevRoth, {"forgetting": 0.2}, list(GAMES)),
        (rules.ErevRoth, {"forgetting": 0.99999}, ["pennies"]),
        (rules.ErevRoth, {"forgetting": 0.9, "experimentation": 0.2}, ["pennies", "zero"]),
        (rules.Arthur, {"strength": 1000, "growth": 1}, ["pennies", "negative"]),
        (rules.QLearning, {"rate": 0.01, "beta": 1e4}, ["negative"]),
        (rules.EWA, {"phi": 1, "delta": 1, "rho": 0, "beta": 1}, ["pennies"]),
        (rules.FictitiousPlay, {"beta": 1e4, "rate": 0.001}, ["pennies"]),
    ],
)
def test_policy_after_long_run_matches_log_space_replay(rule_class, parameters, game_names):
    for game in map(GAMES.get, game_names):
        paths = simulate_history(jl.Match(game, rule_class(**parameters)), 3000)
        actions = (player_actions[:, 1:] for player_actions in paths.actions)
        expected = log_space.replay_logs(REFERENCES[rule_class], game.payoffs[0], *actions, **parameters)
        np.testing.assert_allclose(paths.policy[0], np.exp(expected), atol=2e-5)


@pytest.mark.slow
def test_erev_roth_with_forgetting_has_expected_payoff_spread():
    model = jl.Match(jl.games.matching_pennies(), rules.ErevRoth(forgetting=0.2))
    result = jl.sweep(model, rounds=10_000, at=[1000, 10_000], runs=4000, statistics="payoffs")
    np.testing.assert_allclose(result["payoff_std"].sel(player=0), [0.78, 0.90], atol=0.015)


@pytest.mark.slow
def test_erev_roth_without_reinforcement_keeps_start():
    model = jl.Match(jl.Game([[-2, -2, -2]]), rules.ErevRoth(forgetting=0.2), [[0.7, 0.299999, 1e-6]])
    paths = jl.simulate(model, 1e6, 1, at=[1e6])
    np.testing.assert_allclose(paths.policy[0][0, 0], model.start[0], rtol=1e-5)


@pytest.mark.slow
def test_bush_mosteller_with_converged_aspiration_keeps_policy():
    game = jl.games.against_nature([[0.7, 0.1], [0.7, 0.1]])
    model = jl.Match(game, [rules.BushMosteller(0.1, 0.71, habituation=0.01), rules.Fixed([1, 0])], [[0.9, 0.1], None])
    policy = jl.simulate(model, 1e6, 2, at=[1e4, 1e6]).policy[0]
    np.testing.assert_allclose(policy[:, 1], policy[:, 0], atol=1e-6)


@pytest.mark.slow
def test_logit_fictitious_play_with_small_steps_matches_exact_counts():
    game = jl.games.against_nature([[1, 0], [0, 1]])
    model = jl.Match(game, [rules.FictitiousPlay(beta=10), rules.Fixed([0.55, 0.45])])
    paths = simulate_history(model, 2e5, 1)
    count_differences = np.cumsum(1 - 2 * paths.actions[1][0, 1:].astype(int))
    expected = 1 / (1 + np.exp(-10 * count_differences / np.arange(2, 2e5 + 2)))
    np.testing.assert_allclose(paths.policy[0][0, 1:, 0], expected, atol=1e-6)


@pytest.mark.slow
def test_best_response_with_decayed_belief_excludes_weakly_dominated_action():
    model = jl.Match(jl.Game.symmetric([[1, 1], [1, 0]]), rules.FictitiousPlay(rate=0.2))
    assert (jl.simulate(model, 1e6, 1, at=[1e3, 1e6]).policy[0] == [1, 0]).all()


@pytest.mark.slow
@pytest.mark.parametrize(("rounds", "runs", "payoff_unit"), [(16_000, 16, 1), (100_000, 4, 1), (100_000, 4, 0.7)])
def test_best_response_in_rock_paper_scissors_matches_integer_arithmetic(rounds, runs, payoff_unit):
    game = jl.games.rock_paper_scissors(payoff_unit + 0.5, 0.5, 0.5 - payoff_unit)
    paths = simulate_history(jl.Match(game, rules.FictitiousPlay()), rounds, runs)
    counts = np.cumsum(paths.actions[1][..., None] == np.arange(3), 1)
    gains = counts[..., [2, 0, 1]] - counts[..., [1, 2, 0]]
    assert ((paths.policy[0] > 0) == (gains == gains.max(-1, keepdims=True))).all()


@pytest.mark.slow
@pytest.mark.parametrize("rate", [Fraction(7, 8), Fraction(1)])
def test_best_response_with_underflowing_beliefs_matches_exact_arithmetic(rate):
    """Nature plays each state for 400 rounds in turn. All actions tie in the last state, and many in the others."""
    action_count = 5
    for seed in range(2):
        table = np.random.default_rng(seed).integers(0, 3, (action_count, 4)) * [1, 1, 1, 0]
        phases = [jl.Game([table, np.tile(np.arange(4) == state, (action_count, 1))]) for state in range(4)]
        game = jl.games.changing(phases[0], {400 * state: phases[state] for state in (1, 2, 3)})
        learner = rules.FictitiousPlay(None if rate is None else float(rate))
        paths = simulate_history(jl.Match(game, [learner, rules.FictitiousPlay()]), 1700, 1)
        expected = log_space.replay_best_responses(table.tolist(), paths.actions[1][0, 1:], rate)
        np.testing.assert_allclose(paths.policy[0][0], expected, atol=1e-6)


@pytest.mark.slow
def test_best_response_with_payoffs_one_ulp_apart_is_tied():
    model = jl.Match(jl.Game([[0.1 + 0.2, 0.3, 0]]), rules.FictitiousPlay())
    assert (jl.simulate(model, 10, 1).policy[0] == [0.5, 0.5, 0]).all()


@pytest.mark.slow
def test_fictitious_play_with_defaults_has_only_counts_in_state_and_drift():
    model = jl.Match(jl.games.prisoners_dilemma(), rules.FictitiousPlay())
    state = jl.simulate(model, 9, 2, at=[0, 9], record="state").state[0]
    assert state.counts.tolist() == [[[0, 0], [0, 9]]] * 2
    # A drift has the state's type, so beliefs that were derived from its counts would not be the drift of the beliefs.
    drift = jl.drift(model)[0]
    assert drift.counts.tolist() == [0, 1] and not hasattr(drift, "beliefs")


@pytest.mark.slow
def test_stimulus_sampling_after_long_run_has_integer_counts():
    model = jl.Match(jl.Game([[0.9, 0.5, 0.7]]), rules.Tremble(rules.StimulusSampling(0.1, 30), 0.05))
    counts = 30 * jl.simulate(model, 1e5, 2, record="state").state[0]
    np.testing.assert_allclose(counts, counts.round(), atol=1e-3)


def choose_precision_name(rule, axes):
    model = jl.Match(jl.games.prisoners_dilemma(), rule)
    grid = Grid.from_axes(model, axes)
    return choose_precision("auto", strip_labels(model, grid.columns), grid, 10_000).name


@pytest.mark.parametrize(
    "rule",
    [
        rules.BushMosteller(habituation=0.1),
        rules.QLearning(),
        rules.EWA(),
        rules.ErevRoth(forgetting=0.2),
        rules.FictitiousPlay(),
        rules.FictitiousPlay(beta=3),
    ],
    ids=repr,
)
def test_precision_with_typical_parameters_is_single(rule):
    assert choose_precision_name(rule, {}) == "single"


@pytest.mark.slow
def test_precision_with_large_swept_beta_in_wrapped_rule_is_double():
    assert choose_precision_name(rules.Tremble(rules.QLearning(0.01)), {"beta": [1, 1e4]}) == "double"
