import numpy as np
import pytest
from numpy.testing import assert_allclose

import jaxlearn as jl
from jaxlearn.models.provenance import describe_rule
from jaxlearn.ode.initial_state import solve_from_policies
from jaxlearn.plot.dynamics.markers import relabel_stable_entry
from jaxlearn.plot.style import create_figure
from tests.examples import Optimist, make_dilemma
from tests.ode.closed_forms import SCE, build_example_4, get_first_probabilities, make_starts


@pytest.fixture(scope="module")
def runs():
    return jl.simulate(make_dilemma(1 / 64), 200, 256)


def get_legend_labels(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


def get_stable_marker_positions(ax):
    markers = (line for line in ax.lines if line.get_marker() == "o")
    return [line.get_xydata()[0] for line in markers if line.get_markerfacecolor() == "black"]


@pytest.mark.slow
def test_portrait_of_dilemma_marks_sce_and_streamlines_approach_it(ax, runs):
    assert jl.plot.portrait(runs.model, runs, density=0.3, ax=ax) is ax
    assert (
        get_legend_labels(ax) == ["SCE", "unstable", "SRE", "runs"] and ax.get_xlabel() == "player 0: probability of C"
    )
    assert_allclose(get_stable_marker_positions(ax), [[SCE, SCE]])
    segments = np.vstack([line[:2] for line in ax.collections[0].get_segments()]).reshape(-1, 2, 2)
    distances = np.linalg.norm(segments - SCE, axis=2)
    assert (distances[:, 1] <= distances[:, 0] + 1e-3).all()


@pytest.mark.slow
def test_portrait_with_three_actions_draws_labeled_simplex(ax):
    jl.plot.portrait(build_example_4(), density=0.3, ax=ax)
    assert [text.get_text() for text in ax.texts] == ["T", "C", "B"]
    assert_allclose(get_stable_marker_positions(ax), [[1, 0]])


@pytest.mark.parametrize(("win", "center_stability"), [(2, "stable"), (1, "neutral"), (0.5, "unstable")])
def test_portrait_of_symmetric_game_marks_single_population_stability(ax, win, center_stability):
    jl.plot.portrait(jl.games.rock_paper_scissors(win), density=0, ax=ax)
    assert set(get_legend_labels(ax)) == {center_stability, "unstable", "Nash"}


@pytest.mark.slow
def test_portrait_with_hidden_state_draws_orbits_from_requested_starts(ax):
    model = jl.Match(jl.games.stag_hunt(), Optimist())
    assert_allclose(
        get_first_probabilities(solve_from_policies(model, make_starts([0.1, 0.9], 0.3), np.zeros(1)))[:, 0],
        [[0.1, 0.3], [0.9, 0.3]],
    )
    jl.plot.portrait(model, equilibria=False, ax=ax)
    assert len(ax.lines) == 49


@pytest.mark.slow
def test_portrait_of_three_by_two_game_draws_prism_or_requested_view(ax):
    game = jl.Game([[[1, 1], [0, 0], [2, 2]], [[0, 1]] * 3], [("T", "M", "B"), ("L", "R")])
    model = jl.Match(game, jl.rules.Cross())
    jl.plot.portrait(model, density=0.1, ax=ax)
    corners = {text.get_text(): text.xy for text in ax.texts if text.get_text()}
    assert len(corners) == len(set(map(tuple, corners.values()))) == 6
    assert_allclose(get_stable_marker_positions(ax), [corners["B, R"]])
    assert_allclose([line.get_xydata()[-1] for line in ax.lines[:3]], [corners["B, R"]] * 3, atol=5e-3)
    for view, expected_position in (([(0, "B"), (1, "L")], [1, 0]), (0, [0.5, np.sqrt(3) / 2])):
        assert_allclose(
            get_stable_marker_positions(jl.plot.portrait(model, view=view, density=0, ax=create_figure().subplots())),
            [expected_position],
        )


@pytest.mark.slow
def test_bifurcation_draws_branches_over_one_parameter_and_regions_over_two(ax):
    grid = {"aspiration": [0.4, 0.6, 2, 2.2, 2.4, 3.5], "rate": [0.1, 0.5]}
    result = jl.sweep(make_dilemma(), grid, method="equilibria")
    jl.plot.bifurcation(result, where={"rate": 0.5}, ax=ax)
    stable = [line.get_xydata() for line in ax.lines if line.get_color() == "black"]
    assert [branch[:, 0].tolist() for branch in stable] == [[0.4, 0.6], [2, 2.2, 2.4, 3.5]]
    assert_allclose(stable[1][0, 1], SCE)
    regions = jl.plot.bifurcation(result, ax=create_figure().subplots())
    names = np.array(get_legend_labels(regions))[regions.collections[0].get_array()]
    assert names[:, 2:].tolist() == [["1 stable of 2"] * 3 + ["1 stable of 1"]] * 2


def test_portrait_with_dollar_signs_in_labels_renders(ax):
    game = jl.Game.symmetric([[1, -1], [-1, 1]], ["$x_1", "$\\bad$"], name="$^$")
    jl.plot.portrait(jl.Match(game, jl.rules.BushMosteller()), density=0, ax=ax).figure.draw_without_rendering()
    assert "line of rest points" in get_legend_labels(ax)


@pytest.mark.slow
def test_basins_labels_each_start_by_its_attractor(ax):
    jl.plot.basins(jl.Match(jl.Game.symmetric(np.eye(2) + 1, ["A", "B"]), jl.rules.Cross()), resolution=9, ax=ax)
    diagonal_offset = np.indices((9, 9)).sum(0) - 8
    names = np.array(get_legend_labels(ax))[ax.collections[0].get_array()]
    assert set(names[diagonal_offset < 0]) == {"to (B, B)"} and set(names[diagonal_offset > 0]) == {"to (A, A)"}
    jl.plot.basins(jl.Match(jl.games.borgers_sarin_1(), jl.rules.Cross()), resolution=9, ax=ax)
    assert get_legend_labels(ax)[0] == "does not settle"


@pytest.mark.slow
def test_paths_with_ode_draws_orbit_and_calibrated_gaussian_band(ax, runs):
    jl.plot.paths(runs, player=0, ode=True, ax=ax)
    assert get_legend_labels(ax)[-2:] == ["ODE", "Gaussian 80% band"]
    mean, orbit, lower, upper = (line.get_ydata() for line in ax.lines)
    assert_allclose(mean, orbit, atol=0.01)
    values = runs.policy[0][:, -1, 0]
    assert ((lower[-1] < values) & (values < upper[-1])).mean() == pytest.approx(0.8, abs=0.08)


@pytest.mark.slow
def test_paths_of_flow_draws_every_orbit(ax):
    jl.plot.paths(jl.solve(make_dilemma(), 10, starts=make_starts([0.1, 0.9], 0.5)), player=0, ax=ax)
    assert [line.get_ydata()[0] for line in ax.lines] == pytest.approx([0.1, 0.9])


def test_histogram_with_ode_sums_to_one_and_matches_gaussian(ax, runs):
    jl.plot.histogram(runs, ode=True, ax=ax)
    fractions = ax.patches[0].get_data().values
    assert fractions.sum() == 1 and ax.lines[0].get_ydata().max() == pytest.approx(fractions.max(), rel=0.25)


def test_invalid_view_round_or_result_raises_input_error(ax, runs):
    for view, message in ((0, "three actions, not 2"), ([(0, "C")], "two pairs"), ([(0, "C"), (1, "E")], "action 'E'")):
        with pytest.raises(jl.InputError, match=message):
            jl.plot.portrait(runs.model, view=view, ax=ax)
    with pytest.raises(jl.InputError, match="the nearest is"):
        jl.plot.histogram(runs, 3, ax=ax)
    with pytest.raises(jl.InputError, match="method="):
        jl.plot.bifurcation(runs, ax=ax)


@pytest.mark.parametrize("plot_function", [jl.plot.portrait, jl.plot.basins])
@pytest.mark.parametrize(
    "model", [jl.Game([[[1]], [[2]]]), jl.Match(jl.games.rock_paper_scissors(), jl.rules.Fixed())], ids=["1x1", "fixed"]
)
def test_model_without_learners_raises_input_error(ax, plot_function, model):
    with pytest.raises(jl.InputError, match=r"no motion to draw: every player .* has one action or follows Fixed"):
        plot_function(model, ax=ax)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"view": [(0, "C"), (0, "C")]}, "does not span a plane"),
        ({"view": [(1, "C"), (1, "D")]}, "does not span a plane"),
        ({"samples": 5}, "selects from runs"),
    ],
)
def test_portrait_with_ineffective_arguments_raises_input_error(ax, options, message):
    with pytest.raises(jl.InputError, match=message):
        jl.plot.portrait(jl.games.chicken(), ax=ax, **options)


def test_bifurcation_and_histogram_with_ineffective_arguments_raise_input_error(ax, runs):
    result = jl.sweep(runs.model, {"aspiration": [0.5, 2], "rate": [0.1, 0.2]}, method="equilibria")
    with pytest.raises(jl.InputError, match="aspiration and rate both vary"):
        jl.plot.bifurcation(result, action="D", ax=ax)
    with pytest.raises(jl.InputError, match="must be a finite number"):
        jl.plot.bifurcation(result, where={"rate": np.nan}, ax=ax)
    with pytest.raises(jl.InputError, match="result of simulate"):
        jl.plot.histogram(result, ax=ax)


@pytest.mark.parametrize(
    ("opponent", "expected"),
    [
        (jl.rules.Fixed(), "SCE"),
        (jl.rules.Tremble(jl.rules.Cross()), "SCE"),
        (jl.rules.BushMosteller(habituation=0.1), "stable"),
        (jl.rules.Tremble(jl.rules.Fixed()), "stable"),
        (jl.rules.QLearning(), "stable"),
    ],
)
def test_stable_entry_is_labeled_sce_only_for_linear_or_fixed_rules(opponent, expected):
    descriptions = map(describe_rule, [jl.rules.BushMosteller(), opponent])
    assert list(relabel_stable_entry({"stable": ()}, descriptions)) == [expected]


def test_bifurcation_with_huge_where_value_selects_largest_grid_value(ax):
    result = jl.sweep(make_dilemma(), {"aspiration": [0.5, 2], "rate": [0.1, 0.2]}, method="equilibria")
    assert jl.plot.bifurcation(result, where={"rate": 1e20}, ax=ax).get_title().endswith("rate 0.2")


def test_portrait_of_matrix_marks_unstable_corner_and_nash_segment(ax):
    jl.plot.portrait([[6, 0, 6], [9, 2, 3], [6, 1, 6]], density=0, ax=ax)
    (corner,) = (line for line in ax.lines if line.get_xydata().tolist() == [[0, 0]])
    assert corner.get_markerfacecolor() == "white" and "Nash set" in get_legend_labels(ax)
    assert not ax.get_legend().get_title().get_text()


@pytest.mark.slow
def test_portrait_with_searched_rest_points_says_that_some_may_be_missing(ax):
    jl.plot.portrait(jl.Match(jl.games.stag_hunt(), Optimist()), density=0, ax=ax)
    assert "may miss" in ax.get_legend().get_title().get_text()
