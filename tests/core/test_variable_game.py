"""Noisy and changing payoffs, against NumPy loops that use the same draws."""

import numpy as np
import pytest
from scipy import stats

import jaxlearn as jl
from jaxlearn import games
from jaxlearn.rules import BushMosteller, Cross, Fixed
from tests import reference
from tests.reference import assert_mean

RUN_COUNT = 500


def generate_draws(round_number, draw_count):
    return [reference.generate_uniforms(0, RUN_COUNT, round_number, draw_index) for draw_index in range(draw_count)]


@pytest.mark.slow
def test_bernoulli_bandit_with_reversal_matches_numpy_loop():
    initial_arms = np.array([0.8, 0.1, 0.5])
    reversed_arms = np.array([0.1, 0.9, 0.5])
    game = games.changing(games.bernoulli_bandit(initial_arms), {11: games.bernoulli_bandit(reversed_arms)})
    policy = np.full((RUN_COUNT, 3), 1 / 3)
    for round_number in range(1, 31):
        action_draw, payoff_draw = generate_draws(round_number, 2)
        action = reference.invert_cdf(policy, action_draw)
        arms = initial_arms if round_number < 11 else reversed_arms
        policy = reference.update_policy(policy, action, 0.2 * (payoff_draw >= 1 - arms[action]))
    paths = jl.simulate(jl.Match(game, Cross(0.2)), 30, RUN_COUNT)
    np.testing.assert_allclose(paths.policy[0][:, -1], policy, atol=2e-6)


@pytest.mark.slow
@pytest.mark.parametrize("precision", ["single", "double"])
def test_game_with_gaussian_noise_matches_numpy_loop(precision):
    game = games.with_noise(games.prisoners_dilemma(), 0.5)
    policies = [np.full((RUN_COUNT, 2), 0.5)] * 2
    for round_number in range(1, 21):
        draws = generate_draws(round_number, 4)
        actions = tuple(map(reference.invert_cdf, policies, draws[:2]))
        payoffs = [table[actions] + 0.5 * stats.norm.ppf(draw) for table, draw in zip(game.payoffs, draws[2:])]
        policies = [
            reference.update_policy(policy, action, 0.3 * (payoff - 2) / (2 + 6 * 0.5))
            for policy, action, payoff in zip(policies, actions, payoffs)
        ]
    paths = jl.simulate(jl.Match(game, BushMosteller(0.3, 2)), 20, RUN_COUNT, record="payoffs", precision=precision)
    np.testing.assert_allclose([history[:, -1] for history in paths.policy], policies, atol=5e-6)
    np.testing.assert_allclose([history[:, -1] for history in paths.payoffs], payoffs, atol=5e-5)


@pytest.mark.slow
def test_sweep_over_arms_noise_and_change_round_gives_expected_payoffs():
    model = jl.Match(games.changing(games.gaussian_bandit([1, 0]), {6: [[3, 3]]}), Fixed([1, 0]))
    grid = {"game.arm0": [1, -1], "game.noise": [0, 2], "game.1.round": [3, 11]}
    result = jl.sweep(model, grid, 10, 40_000, statistics="payoffs").squeeze()
    np.testing.assert_allclose(result["payoff"][:, 0], [[2.6, 1], [2.2, -1]], atol=1e-6)
    np.testing.assert_allclose(result["payoff_std"][:, 1], 2 / np.sqrt(10), rtol=0.02)


@pytest.mark.slow
def test_population_with_many_groups_changes_payoffs_at_specified_round():
    game = games.changing(jl.Game(np.zeros((2, 2, 2))), {4: np.ones((2, 2, 2))})
    result = jl.sweep(
        jl.Population(game, Fixed(), 6, matching="everyone"), rounds=4, runs=1, every=1, statistics="payoffs"
    )
    np.testing.assert_allclose(result["payoff"][1:, 0], [0, 0, 0, 0.25])


@pytest.mark.slow
def test_bush_mosteller_against_nature_converges_to_probability_matching():
    game = games.against_nature([[1, -1], [-1, 1]], ("left", "right"))
    assert_mean(
        jl.simulate(jl.Match(game, [BushMosteller(), Fixed([0.7, 0.3])]), 200, 20_000).policy[0][:, -1], [0.7, 0.3]
    )


@pytest.mark.parametrize(
    ("construct", "message"),
    [
        (lambda: games.bernoulli_bandit([0.5, 1.5]), "probability of winning 1, but one is 1.5"),
        (lambda: games.gaussian_bandit(noise=-1), "noise must be"),
        (lambda: games.gaussian_bandit([]), "a number for each arm"),
        (lambda: games.with_noise(games.bernoulli_bandit(), 1), "already has noise"),
        (lambda: games.changing(games.chicken(), {1: games.stag_hunt()}), "between 2 and"),
        (lambda: games.changing(games.chicken(), {5: games.rock_paper_scissors()}), r"shape \(3, 3\)"),
        (lambda: games.changing(games.bernoulli_bandit(), {5: games.gaussian_bandit()}), "only the mean"),
        (lambda: games.changing(games.chicken(), {5: jl.Game.symmetric(np.eye(2), ("D", "C"))}), "orders its actions"),
        (lambda: jl.Match(games.gaussian_bandit(), Cross()), "a payoff is -6"),
        (lambda: jl.Match(games.changing(games.chicken(), {5: games.chicken(50)}), Cross()), "payoff 50"),
        (lambda: jl.sweep(jl.Match(games.bernoulli_bandit(), Cross()), {"game.arm0": [0, 2]}), "At game.arm0=2"),
    ],
)
def test_variable_game_with_invalid_input_raises_error_naming_cause(construct, message):
    with pytest.raises(ValueError, match=message):
        construct()
