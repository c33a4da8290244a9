import itertools
import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose

import jaxlearn as jl
from tests.equilibrium.references import PARTLY_NASH_GAME, compute_regret, enumerate_extreme_pairs, get_vectors


@pytest.mark.parametrize("level_count", [2, 3, 1000])
def test_find_nash_in_random_games_matches_brute_force(level_count):
    generator = np.random.default_rng(level_count)
    for _ in range(25):
        payoffs = generator.integers(level_count, size=(2, *generator.integers(1, 5, 2)))
        points = jl.find_nash(jl.Game(payoffs))
        assert points.complete and get_vectors(points) == enumerate_extreme_pairs(*payoffs, is_nash=True)
        for polytopes in points.subsets:
            mixtures = [generator.dirichlet(np.ones(len(vertices))) @ vertices for vertices in polytopes]
            assert compute_regret(payoffs, mixtures) < 1e-12


@pytest.mark.parametrize(("scale", "offset"), [(0.1, 0), (1 / 3, 5), (np.pi, 0), (1e-12, 0), (1e20, 0), (0.01, 1000)])
def test_find_nash_with_rounded_payoffs_keeps_ties(scale, offset):
    payoffs = np.random.default_rng(3).integers(4, size=(2, 5, 5))
    expected = jl.find_nash(jl.Game(payoffs))
    assert expected.subsets and get_vectors(jl.find_nash(jl.Game(payoffs * scale + offset))) == get_vectors(expected)


def test_find_nash_with_tiny_payoff_difference_keeps_it():
    assert [point.isolated for point in jl.find_nash(jl.Game.symmetric([[1e-20, 0], [0, 1]]))] == [True] * 3


def test_find_nash_in_degenerate_game_lists_segment():
    points = pickle.loads(pickle.dumps(jl.find_nash(PARTLY_NASH_GAME)))
    assert get_vectors(points) == {(0, 1, 0, 1), (0, 1, 0.2, 0.8)}
    assert [(point.component, point.isolated) for point in points] == [(0, False)] * 2
    ((first, second),) = points.subsets
    assert first.tolist() == [[0, 1]] and sorted(second[:, 0]) == [0, 0.2] and "continuum" in str(points)


@pytest.mark.slow
def test_find_nash_in_twelve_action_coordination_game_finds_every_support():
    points = jl.find_nash(jl.Game([np.eye(12)] * 2))
    assert points.complete and len(points) == 2**12 - 1 and all(point.isolated for point in points)


def test_find_nash_with_matrix_lists_symmetric_equilibria():
    (point,) = points = jl.find_nash([[0, 3], [1, 2]])
    assert_allclose([*point.policy[0], *point.payoffs], [0.5, 0.5, 1.5, 1.5])
    assert "All symmetric" in str(points) and len(jl.find_nash(jl.Game.symmetric([[0, 3], [1, 2]]))) == 3


@pytest.mark.parametrize("is_degenerate", [False, True])
def test_find_nash_beyond_size_limit_gives_equilibrium_and_is_incomplete(is_degenerate):
    generator = np.random.default_rng(0)
    table = generator.integers(2, size=(40, 40)) if is_degenerate else generator.normal(size=(40, 40))
    for game, payoffs in (
        (jl.Game([table, -table]), [table, -table]),
        (table - table.T, [table - table.T, table.T - table]),
    ):
        (point,) = points = jl.find_nash(game)
        assert compute_regret(payoffs, point.policy) < 1e-10 and point.isolated is None
        assert not points.complete and "may be missing" in str(points) and not points.to_pandas()["complete"].any()


def test_find_nash_with_three_players_lists_every_pure_equilibrium():
    payoffs = np.random.default_rng(0).integers(3, size=(3, 3, 4, 3))
    profiles = itertools.product(*map(np.eye, payoffs.shape[1:]))
    expected = {tuple(np.concatenate(profile)) for profile in profiles if compute_regret(payoffs, profile) == 0}
    points = jl.find_nash(jl.Game(payoffs))
    assert len(expected) > 1 and get_vectors(points) == expected and not points.complete


def test_find_nash_after_removing_dominated_actions_is_complete():
    pennies = np.array([[1, -1], [-1, 1]])
    payoffs = np.zeros((3, 2, 30, 2))
    payoffs[0] = pennies[:, None]
    payoffs[1] = np.arange(30)[:, None]
    payoffs[2] = -pennies[:, None]
    (point,) = points = jl.find_nash(jl.Game(payoffs))
    assert points.complete and point.policy[1][-1] == 1 and point.policy[2].tolist() == [0.5, 0.5]
    decision = jl.find_nash(jl.Game([[1, 3, 3]]))
    assert decision.complete and get_vectors(decision) == {(0, 1, 0), (0, 0, 1)} and len(decision.subsets) == 1


def test_find_nash_in_changing_game_uses_payoffs_of_round():
    game = jl.games.changing(jl.games.prisoners_dilemma(), {10: jl.games.stag_hunt()})
    assert [len(jl.find_nash(game, round=round)) for round in (1, 10, None)] == [1, 3, 3]


@pytest.mark.parametrize(
    ("game", "cause"),
    [
        (jl.Match(jl.games.chicken(), jl.rules.Cross()), "must be a Game"),
        ([[1, 2, 3], [4, 5, 6]], "square matrix"),
        (jl.Game(np.zeros((2, 300, 300))), "90,000 pure equilibria"),
    ],
)
def test_find_nash_with_invalid_game_raises(game, cause):
    with pytest.raises(jl.InputError, match=cause):
        jl.find_nash(game)
