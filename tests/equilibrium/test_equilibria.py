import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose

import jaxlearn as jl
from jaxlearn.equilibrium.linearization import DriftEvaluator
from jaxlearn.equilibrium.search import search_roots
from jaxlearn.models.labels import strip_labels
from jaxlearn.rules import BushMosteller
from tests.examples import Optimist, make_dilemma, make_random_game
from tests.ode.closed_forms import (
    SCE,
    build_example_1,
    build_example_4,
    compute_stimuli,
    compute_two_by_two_drift,
    get_first_probabilities,
)


class CrossWithoutDomain(jl.Rule):
    """Cross learning that does not declare its state's domain."""

    def init(self, seat):
        return seat.start

    def policy(self, p, seat):
        return p

    def increment(self, p, obs, seat):
        return 0.1 * obs.payoff * (obs.chosen - p)


def get_coordinates(points):
    return np.array([get_first_probabilities(point.policy) for point in points])


@pytest.mark.slow
def test_equilibria_in_dilemma_match_reference():
    points = sce, sre = jl.equilibria(make_dilemma(rate=0.25))
    assert points.complete and (sce.marks, sre.marks) == (["SCE"], ["SRE"])
    assert (sce.kind, sce.place, sre.kind, sre.place) == ("sink", "interior", "saddle", "corner")
    assert_allclose(get_coordinates(points), [[SCE, SCE], [1, 1]], atol=1e-14)
    assert_allclose(4 * sce.eigenvalues, [-0.7320508076, -1.0980762114])
    assert_allclose(4 * sre.eigenvalues, [1.5, -0.5])


def test_equilibria_in_other_games_match_reference():
    sce = jl.equilibria(make_dilemma(1, 1.5))[0]
    assert_allclose(
        [*get_first_probabilities(sce.policy), *sce.eigenvalues], [0.3090169944] * 2 + [-0.3708203932, -0.6180339887]
    )
    for aspiration, eigenvalues in ((0.5, [-1 / 7, -3 / 7]), (2, [0.5, -1.5])):
        stag = jl.equilibria(jl.Match(jl.games.stag_hunt(), BushMosteller(1, aspiration)))[-1]
        assert_allclose(stag.eigenvalues, eigenvalues)
        assert (stag.sre, stag.nash, stag.sce) == (True, True, aspiration == 0.5)
    (spiral,) = jl.equilibria(jl.Match(jl.games.borgers_sarin_3(), BushMosteller(0.5)))
    assert spiral.kind == "spiral sink" and spiral.nash
    assert_allclose(spiral.eigenvalues, [-0.5 + 0.5j, -0.5 - 0.5j])


@pytest.mark.slow
def test_equilibria_with_tremble_distinguish_state_from_policy():
    (point,) = jl.equilibria(jl.Match(jl.games.prisoners_dilemma(), jl.rules.Tremble(BushMosteller(0.5, 2), 0.05)))
    assert_allclose(get_first_probabilities(point.state), 0.3615283417)
    assert_allclose(get_first_probabilities(point.policy), 0.05 + 0.9 * 0.3615283417)


@pytest.mark.slow
def test_equilibria_against_fixed_player_match_reference():
    game = jl.games.borgers_sarin_2()
    nature = jl.rules.Fixed([0.7, 0.3])
    (matching,) = points = jl.equilibria(jl.Match(game, [BushMosteller(), nature]))
    assert points.complete and matching.sce and not matching.nash
    assert_allclose(matching.policy[0], [0.7, 0.3])
    assert [point.marks for point in jl.equilibria(jl.Match(game, [BushMosteller(aspiration=-1), nature]))] == [
        ["SRE"],
        ["SRE", "SCE", "Nash"],
    ]
    (moving,) = points = jl.equilibria(jl.Match(game, [BushMosteller(0.5, 0, 1, habituation=0.1), nature]))
    assert not points.complete and "search" in str(points)
    assert_allclose([moving.policy[0][0], moving.state[0].aspiration], [0.6782142381, 0.0712856952], atol=1e-10)


@pytest.mark.slow
def test_corner_with_three_actions_has_expected_eigenvalues():
    (corner,) = (point for point in jl.equilibria(build_example_4()) if point.place == "corner")
    assert corner.policy[0].tolist() == [0, 1, 0] and corner.marks == ["SRE", "SCE", "Nash"]
    # Each other action gains its expected reward, and loses the middle one's 0.4.
    assert_allclose(corner.eigenvalues, [0.3 - 0.4, 0.1 - 0.4])


@pytest.mark.slow
def test_center_has_undecided_stability():
    center = jl.equilibria(build_example_1())[2]
    assert (center.kind, center.stable, center.marks) == ("centre", None, ["Nash"])
    assert_allclose(2 * np.pi / center.eigenvalues[0].imag, 20.9439510239)


def test_lines_and_regions_are_not_isolated():
    points = jl.equilibria(jl.Match(jl.Game.symmetric([[1, -1], [-1, 1]]), BushMosteller()))
    assert [(p.kind, p.stable, p.isolated, p.sre) for p in points] == [("line", None, False, sre) for sre in (1, 0, 1)]
    assert_allclose(*points[1].extent)
    assert "line of rest points" in str(points)
    assert {point.kind for point in jl.equilibria(jl.Match(jl.Game(np.zeros((2, 2, 2))), BushMosteller()))} == {
        "region"
    }


@pytest.mark.slow
def test_stability_with_zero_eigenvalue_follows_nearby_orbits():
    defection, cooperation = jl.equilibria(make_dilemma(aspiration=1))
    assert (defection.kind, defection.marks) == ("degenerate", ["SCE", "Nash"])
    assert (cooperation.kind, cooperation.stable) == ("degenerate", False)
    absorbing = jl.equilibria(make_dilemma(aspiration=3))[-1]
    assert (absorbing.place, absorbing.sre, absorbing.stable) == ("corner", False, False)


@pytest.mark.slow
@pytest.mark.parametrize("epsilon", [0, 0.02])
def test_planar_solver_on_random_games_matches_search(epsilon):
    for seed in range(25):
        game = make_random_game(seed, (2, 2), -0.4, 1)
        model = jl.Match(game, jl.rules.Tremble(BushMosteller(), epsilon) if epsilon else BushMosteller())
        exact = np.array([get_first_probabilities(point.state) for point in jl.equilibria(model)])
        searched = np.array(
            [root.vector[::2] for root in search_roots(DriftEvaluator(strip_labels(model)), 96, seed)[0]]
        )
        assert_allclose(compute_two_by_two_drift(compute_stimuli(game.payoffs, 0), *exact.T, epsilon), 0, atol=1e-13)
        assert len(exact) == len(searched) and np.abs(exact[:, None] - searched).max(2).min(1).max() < 1e-8


@pytest.mark.slow
def test_planar_solver_with_tied_payoffs_finds_every_lattice_root():
    """Every zero of the drift on a lattice of twelfths is listed or lies on a listed line, and nothing else is."""
    rng = np.random.default_rng(0)
    lattice = np.array(list(itertools.product(np.arange(13) / 12, repeat=2)))
    for payoffs in rng.integers(-1, 3, (100, 2, 2, 2)):
        points = jl.equilibria(jl.Match(jl.Game(payoffs), BushMosteller()))
        listed = np.vstack(
            [get_first_probabilities(point.policy if point.extent is None else point.extent) for point in points]
        )
        assert_allclose(compute_two_by_two_drift(payoffs, *listed.T), 0, atol=1e-12)
        for zero in lattice[np.abs(compute_two_by_two_drift(payoffs, *lattice.T)).max(0) < 1e-14]:
            assert np.abs(listed - zero).max(1).min() < (1e-12 if all(p.isolated for p in points) else 0.026)


@pytest.mark.slow
def test_search_with_replicator_drift_finds_roots_on_every_face():
    points = jl.equilibria(jl.Match(jl.Game([np.eye(3, 2) + 0.5] * 2), CrossWithoutDomain()))
    assert [point.place for point in points if point.isolated].count("corner") == 2
    stable = [np.concatenate(point.policy).tolist() for point in points if point.sce]
    assert stable == [[0, 1, 0, 0, 1], [1, 0, 0, 1, 0]]
    assert all(point.sre for point in points if point.place == "corner")
    assert any(point.kind == "line" and point.policy[0][2] == 1 for point in points)
    (mixed,) = (point for point in points if point.isolated and point.place == "face")
    assert_allclose(np.concatenate(mixed.policy), [0.5, 0.5, 0, 0.5, 0.5], atol=1e-12)


@pytest.mark.slow
def test_search_with_custom_rule_finds_logit_equilibria():
    game = jl.games.stag_hunt()
    points = jl.equilibria(jl.Match(game, Optimist(0.2, 0.2, 10)))
    assert [point.sce for point in points] == [True, False, True]
    for point in points:
        weights = np.exp(10 * game.payoffs[0] @ point.policy[1])
        assert_allclose(point.policy[0], weights / weights.sum())


def test_equilibria_of_game_are_replicator_rest_points():
    points = jl.equilibria(jl.games.stag_hunt())
    table = points.to_pandas()
    assert table["0: C"][table["nash"]].tolist() == [0, 0.5, 1] and not table["sre"].any()
    assert_allclose(table["growth"], [-1, 1, 0.5, 1, -1])
    assert "replicator" in str(points) and "<table" in points._repr_html_()


@pytest.mark.slow
def test_search_with_new_parameter_values_does_not_recompile(compilations):
    def analyze_model(beta, count):
        model = jl.Match(jl.games.stag_hunt(), Optimist(0.2, 0.2, beta))
        jl.equilibria(model, tries=10 * count)
        return jl.sweep(model, {"beta": np.linspace(0.5, beta, count)}, method="equilibria")

    analyze_model(10, 2)
    compilations.clear()
    assert analyze_model(5, 3)["count"].values.tolist() == [1, 3, 3] and not compilations


@pytest.mark.slow
def test_search_with_decaying_step_size_finds_no_root():
    points = jl.equilibria(jl.Match(jl.games.chicken(), jl.rules.FictitiousPlay()), tries=32)
    assert not points and "constant rate" in str(points)


def test_search_with_adjacent_grid_points_finds_all_roots():
    """Eight starts miss some of the stag hunt's logit equilibria, unless adjacent grid points share their roots."""
    model = jl.Match(jl.games.stag_hunt(), Optimist(0.2, 0.2))
    betas = np.linspace(3, 4, 12)
    evaluator = DriftEvaluator(strip_labels(model), {"0.beta": betas, "1.beta": betas})
    assert min(map(len, search_roots(evaluator, 8, 0))) < 3
    for beta, roots in zip(betas, search_roots(evaluator, 8, 0, [1])):
        value_differences = np.array([root.vector[0] - root.vector[1] for root in roots])
        assert len(value_differences) == 3
        assert_allclose(value_differences, np.tanh(beta * value_differences / 2), atol=1e-10)


@pytest.mark.parametrize(
    ("model", "cause"),
    [
        (jl.Match(make_random_game(0, (30, 30)), jl.rules.Cross()), "limited to 40"),
        (jl.Match(jl.games.chicken(), jl.rules.Fixed()), "No player"),
    ],
)
def test_equilibria_with_invalid_model_raises(model, cause):
    with pytest.raises(jl.InputError, match=cause):
        jl.equilibria(model)


@pytest.mark.slow
def test_search_with_one_try_finds_every_corner():
    points = jl.equilibria(make_random_game(0, (3, 3, 3)), tries=1)
    assert not points.complete and sum(point.place == "corner" for point in points) == 27


@pytest.mark.slow
def test_search_with_six_players_finds_every_corner():
    payoffs = np.random.default_rng(0).random((6, *[3] * 6))
    payoffs[:, *[2] * 6] = 2
    corners = [point for point in jl.equilibria(jl.Game(payoffs), tries=4) if point.place == "corner"]
    assert len(corners) == 729 and corners[0].sce and corners[0].nash


@pytest.mark.slow
def test_search_at_pitchfork_lists_triple_root_once():
    model = jl.Match(jl.Game.symmetric([[2, 0], [0, 2]]), jl.rules.QLearning(rate=0.2, beta=1))
    (point,) = jl.equilibria(model)
    assert_allclose(point.policy, 0.5, atol=1e-5)
    assert (point.kind, point.stable) == ("degenerate", True)
    assert [len(jl.equilibria(model.replace(beta=beta))) for beta in (1 - 1e-5, 1 + 1e-5, 1.001)] == [1, 3, 3]
