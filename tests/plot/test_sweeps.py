import numpy as np
import pytest

import jaxlearn as jl
from jaxlearn.plot.style import create_figure
from tests.examples import make_dilemma


@pytest.fixture(scope="module")
def result():
    return jl.sweep(make_dilemma(), {"rate": [0.8, 0.05, 0.2], "aspiration": [0.5, 2], "game.reward": [3, 3.5]}, 20, 32)


@pytest.mark.slow
def test_heat_map_has_sorted_first_parameter_on_x_axis(result, ax):
    jl.plot.heat_map(result, player=1, action="D", where={"game.reward": 3.4}, ax=ax)
    expected = result["mean"].sel({"player": 1, "action": "D", "round": 20, "game.reward": 3.5}).sortby("rate")
    np.testing.assert_array_equal(ax.collections[0].get_array(), expected.T)
    assert (ax.get_xlabel(), ax.get_xscale(), ax.get_yscale()) == ("rate", "log", "linear")


def test_curves_draws_one_line_per_value_of_shorter_axis(result, ax):
    jl.plot.curves(result, where={"game.reward": 3}, ax=ax)
    assert [text.get_text() for text in ax.get_legend().get_texts()] == ["aspiration = 0.5", "aspiration = 2"]
    np.testing.assert_array_equal(ax.lines[1].get_ydata(), result["mean"].values[[1, 2, 0], 1, 0, 0, 0, 0])


def test_heat_map_with_three_varying_axes_raises_input_error(result, ax):
    with pytest.raises(ValueError, match="Fix all but two"):
        jl.plot.heat_map(result, ax=ax)


@pytest.mark.parametrize(("width", "expected_limits"), [(0.2, (0.1, 0.3)), (0.8, (0, 1)), (1e-4, (0, 1))])
def test_heat_map_rescales_colors_only_for_moderate_probability_range(width, expected_limits, result, ax):
    scaled = result.sel({"game.reward": [3]})
    mean = scaled["mean"].isel(player=0, action=0, drop=True)
    scaled["mean"] = 0.1 + width * (scaled["mean"] - mean.min()) / (mean.max() - mean.min())
    assert jl.plot.heat_map(scaled, ax=ax).collections[0].get_clim() == pytest.approx(expected_limits)


def test_wrong_result_or_axes_type_raises_input_error(result, ax):
    with pytest.raises(jl.InputError, match="result of simulate"):
        jl.plot.paths(result, ax=ax)
    with pytest.raises(jl.InputError, match="result of sweep"):
        jl.plot.heat_map(make_dilemma(), ax=ax)
    with pytest.raises(jl.InputError, match="one matplotlib Axes"):
        jl.plot.curves(result, where={"game.reward": 3}, ax=create_figure().subplots(2))


def test_heat_map_of_times_is_logarithmic_with_infinity_in_gray(ax):
    long_run_sweep = jl.sweep(make_dilemma(), {"rate": [0.125, 0.5], "aspiration": [2, 3.5]}, method="long_run")
    mesh = jl.plot.heat_map(long_run_sweep, "lock_in_time", ax=ax).collections[0]
    assert mesh.norm(np.sqrt(160.7789 * 1.842683e7)) == pytest.approx(0.5)
    assert (mesh.to_rgba(mesh.get_array())[1, :, :3] == 0.75).all() and "infinite" in mesh.colorbar.ax.get_ylabel()


@pytest.mark.parametrize(
    ("variable", "options"),
    [("frequency", {"player": 1}), ("frequency", {"action": "D"}), ("mean", {"outcome": "D,D"})],
)
def test_selection_on_missing_axis_raises_input_error(variable, options, result, ax):
    with_frequency = result.assign(frequency=result["mean"].sum(["player", "action"]).expand_dims(outcome=["C,C"]))
    for plot_function in (jl.plot.heat_map, jl.plot.curves):
        with pytest.raises(jl.InputError, match="has no effect"):
            plot_function(with_frequency, variable, where={"game.reward": 3}, ax=ax, **options)


def test_where_selects_nearest_value_and_rejects_nan_or_list(result, ax):
    assert "game.reward 3.5" in jl.plot.heat_map(result, where={"game.reward": np.inf}, ax=ax).get_title()
    for value in (np.nan, [3, 3.5]):
        with pytest.raises(jl.InputError, match="must be one number"):
            jl.plot.heat_map(result, where={"game.reward": value}, ax=ax)
