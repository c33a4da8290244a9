import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import linprog

import jaxlearn as jl
from tests.equilibrium.references import PARTLY_NASH_GAME, compute_regret, enumerate_extreme_pairs, get_vectors


@pytest.mark.slow
@pytest.mark.parametrize("level_count", [2, 4, 1000])
def test_rest_points_of_random_games_match_brute_force(level_count):
    generator = np.random.default_rng(level_count)
    for payoffs in generator.integers(level_count, size=(8, 2, 3, 4)):
        points = jl.equilibria(jl.Game(payoffs * 0.1 + 1000))
        extreme_points = [point for point in points if point.extent is None]
        assert points.complete and get_vectors(extreme_points) == enumerate_extreme_pairs(*payoffs, is_nash=False)
        for point in points:
            assert point.nash == (compute_regret(payoffs, point.policy) < 1e-10)
            if point.extent is not None:
                x, y = point.extent
                for policies, values in ((x, y @ payoffs[0].T), (y, x @ payoffs[1])):
                    assert_allclose(policies * (values - (policies * values).sum(1, keepdims=True)), 0, atol=1e-12)
                assert point.nash == all(compute_regret(payoffs, pair) < 1e-10 for pair in zip(x, y))


@pytest.mark.slow
def test_rest_points_of_zero_sum_games_include_linear_program_solution():
    for table in np.random.default_rng(0).normal(size=(5, 8, 8)):
        (point,) = (point for point in jl.equilibria(jl.Game([table, -table])) if point.nash)
        for policy, payoffs in zip(point.policy, (table, -table.T)):
            weights = linprog(np.ones(8), -(payoffs.T + 10), -np.ones(8)).x
            assert_allclose(policy, weights / weights.sum(), atol=1e-9)


@pytest.mark.slow
def test_rest_points_of_diagonal_game_include_one_equilibrium_for_each_support():
    points = jl.equilibria(jl.Game([np.diag(np.arange(1, 7)), np.diag(np.arange(6, 0, -1))]))
    assert points.complete and sum(point.nash for point in points) == 63


@pytest.mark.slow
@pytest.mark.parametrize(
    "model",
    [PARTLY_NASH_GAME, *(jl.Match(PARTLY_NASH_GAME, jl.rules.BushMosteller(aspiration=level)) for level in (-2, 0))],
    ids=["replicator", "satisfied", "dissatisfied"],
)
def test_line_of_rest_points_lists_its_nash_segment(model):
    points = [point for point in jl.equilibria(model) if point.nash]
    assert_allclose([point.policy[1][0] for point in points], [0, 0.1, 0.2])
    assert_allclose(points[1].extent[1][[0, -1], 0], [0, 0.2])


@pytest.mark.slow
def test_rest_points_of_matrix_are_those_of_one_population():
    points = jl.equilibria([[0, 3], [1, 2]])
    assert points.complete and "one-population" in str(points)
    assert [(point.policy[0][0], point.stable) for point in points] == [(0, False), (0.5, True), (1, False)]
    assert_allclose([point.growth for point in points], [1, -0.5, 1])


@pytest.mark.slow
def test_rest_points_of_random_matrices_are_symmetric_rest_points():
    for table in np.random.default_rng(0).integers(4, size=(10, 3, 3)):
        pairs = enumerate_extreme_pairs(table, table.T, is_nash=False)
        points = [point for point in jl.equilibria(table) if point.extent is None]
        assert get_vectors(points) == {pair for pair in pairs if pair[:3] == pair[3:]}


def test_point_on_line_with_positive_eigenvalue_is_unstable():
    corner = jl.equilibria([[6, 0, 6], [9, 2, 3], [6, 1, 6]])[-1]
    assert (corner.policy[0][0], corner.isolated, corner.stable) == (1, False, False)
    assert_allclose(corner.eigenvalues, [3, 0])


@pytest.mark.slow
def test_cross_learner_against_fixed_player_has_line_between_tied_actions():
    game = jl.Game([[[0.7, 0], [0, 0.3], [1, 1]], np.zeros((3, 2))])
    points = jl.equilibria(jl.Match(game, [jl.rules.Cross(), jl.rules.Fixed([0.3, 0.7])]))
    assert points.complete and [point.kind for point in points] == ["sink", "line", "line", "line"]


def test_cross_learner_with_rate_zero_is_at_rest_everywhere():
    points = jl.equilibria(jl.Match(jl.games.prisoners_dilemma(), [jl.rules.Cross(0), jl.rules.Cross(0.1)]))
    assert points.complete and sum(point.extent is not None for point in points) == 2
    assert get_vectors(point for point in points if point.nash) == {(0, 1, 0, 1)}


@pytest.mark.slow
def test_search_beyond_size_limit_is_incomplete_and_includes_nash_equilibria(monkeypatch):
    monkeypatch.setattr("jaxlearn.equilibrium.replicator_roots.MAX_SQUARE_SIZE", 2)
    table = np.random.default_rng(1).normal(size=(8, 8))
    game = jl.Game([table, -table])
    points = jl.equilibria(game, tries=1)
    assert not points.complete and not points.to_pandas()["complete"].any()
    assert get_vectors(point for point in points if point.nash) == get_vectors(jl.find_nash(game))
