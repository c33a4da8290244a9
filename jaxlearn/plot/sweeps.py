"""Figures of a sweep's statistics over its parameters."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.colors import LogNorm, Normalize

from jaxlearn.core.domains import to_float_array
from jaxlearn.core.errors import InputError, make_unknown_name_error, truncate_repr, validate_integer
from jaxlearn.io.datasets import decode_provenance
from jaxlearn.plot.coordinates import compute_cell_edges, find_nearest_index, resolve_index, set_axis_scales
from jaxlearn.plot.labels import escape_text, format_player_label, format_title
from jaxlearn.plot.style import (
    MAX_VECTOR_POINTS,
    NORMAL_QUANTILE_95,
    LegendEntries,
    add_legend,
    get_color,
    get_line_style,
    resolve_axes,
)

if TYPE_CHECKING:
    import xarray as xr

PROBABILITY_VARIABLES = ("mean", "frequency", "censored", "absorption", "trap_edge")
TIME_VARIABLES = ("passage", "passage_at_least", "lock_in_time", "settling_time")
VARIABLE_LABELS = {
    "mean": "mean probability",
    "std": "standard deviation of the probability",
    "sem": "standard error of the probability",
    "payoff": "mean payoff",
    "frequency": "frequency",
    "passage": "mean first-passage round",
    "passage_at_least": "lower bound on the mean first-passage round",
    "absorption": "absorption probability",
    "trap_edge": "probability of a trap edge",
    "lock_in_time": "expected lock-in time, in rounds",
    "log_lock_in_time": "natural log of the expected lock-in time",
    "settling_time": "expected settling time, in rounds",
    "censored": "share of runs yet to pass",
}
# The color scale of a probability is [0, 1], unless the range of its values lies between these two widths. A narrower
# range is effectively constant, and a wider one has enough contrast already.
MIN_RESCALED_RANGE = 0.01
MAX_RESCALED_RANGE = 0.5
MIN_LOG_TIME_RATIO = 100
"""Times get a logarithmic scale if the largest exceeds this multiple of the smallest."""
MAX_CURVE_COUNT = 7


class _Selection(NamedTuple):
    """One variable of a sweep, reduced to at most two dimensions."""

    statistic: "xr.DataArray"
    standard_errors: "xr.DataArray | None"
    label: str
    title: str


def heat_map(
    result: "xr.Dataset",
    variable: str = "mean",
    *,
    player: int = 0,
    action: str | int = 0,
    outcome: str | int = 0,
    where: Mapping[str, float] | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Map a statistic at the last round over two parameters, the first on the x axis and the second on the y axis.

    Args:
        result: The result of `sweep`.
        variable: The name of a variable in `result`.
        player: The player's index, if the variable has a player axis.
        action: The action's label or index, if the variable has an action axis.
        outcome: The outcome's label, such as `"C,C"`, or index, if the variable has an outcome axis.
        where: A fixed value for each further parameter or for `"round"`. The nearest grid value is used.
        ax: The Axes to draw on; by default a new figure's.
    """
    statistic, _, label, title = _select_statistic(result, variable, player, action, outcome, where)
    if statistic.ndim != 2:
        raise InputError("A heat map needs two parameters with several values each. For one, use plot.curves.")
    ax = resolve_axes(ax)
    x_name, y_name = statistic.dims
    edges = [compute_cell_edges(statistic[name].values) for name in (x_name, y_name)]
    values = statistic.values.T.astype(float)
    norm = _select_color_norm(variable, values)
    # Only infinite values may exceed the top of the scale, where the colormap is gray.
    is_infinite = np.isposinf(values)
    scale_top = norm.vmax or 0
    image = np.where(is_infinite, 2 * abs(scale_top) + 1, np.minimum(values, scale_top))
    colormap = colormaps["viridis"].with_extremes(over="0.75")
    mesh = ax.pcolormesh(*edges, image, norm=norm, cmap=colormap, rasterized=True)
    if is_infinite.any():
        label += " (grey: infinite)"
    ax.figure.colorbar(mesh, ax=ax, label=label, extend="max" if is_infinite.any() else "neither")
    ax.set(xlabel=escape_text(x_name), ylabel=escape_text(y_name), title=title)
    set_axis_scales(ax, x=statistic[x_name].values, y=statistic[y_name].values)
    return ax


def curves(
    result: "xr.Dataset",
    variable: str = "mean",
    *,
    player: int = 0,
    action: str | int = 0,
    outcome: str | int = 0,
    where: Mapping[str, float] | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Plot a statistic and its 95% confidence band against the longest axis, with one curve per value of a second.

    The arguments are those of `heat_map`.
    """
    statistic, standard_errors, label, title = _select_statistic(result, variable, player, action, outcome, where)
    if not statistic.ndim:
        raise InputError("There is nothing to plot against: result has one grid point at one round.")
    x_name, *legend_axes = sorted(statistic.dims, key=lambda name: -statistic.sizes[name])  # At most one legend axis.
    curve_count = statistic.sizes[legend_axes[0]] if legend_axes else 1
    if curve_count > MAX_CURVE_COUNT:
        raise InputError(
            f"{legend_axes[0]} has over {MAX_CURVE_COUNT} values. Use plot.heat_map, or fix its value with where."
        )
    ax = resolve_axes(ax)
    x_values = statistic[x_name].values
    entries: LegendEntries = {}
    for index in range(curve_count):
        indexer = dict.fromkeys(legend_axes, index)
        curve = statistic.isel(indexer)
        style: dict[str, Any] = {"color": get_color(index), "rasterized": statistic.size > MAX_VECTOR_POINTS}
        marker = "." if len(curve) < 30 else ""
        (line,) = ax.plot(x_values, curve, linestyle=get_line_style(index), marker=marker, **style)
        if standard_errors is not None:
            margin = NORMAL_QUANTILE_95 * standard_errors.isel(indexer)
            ax.fill_between(x_values, curve - margin, curve + margin, alpha=0.2, linewidth=0, **style)
        entries |= {f"{escape_text(name)} = {curve[name].item():g}": line for name in legend_axes}
    if entries:
        add_legend(ax, entries)
    ax.set(xlabel=escape_text(x_name), ylabel=label, title=title)
    set_axis_scales(ax, x=x_values)
    ax.set_yscale("log" if _needs_log_scale(variable, statistic.values) else "linear")
    return ax


def _select_color_norm(variable: str, values: np.ndarray) -> Normalize:
    finite_values = values[np.isfinite(values)]
    if not finite_values.size:
        return Normalize(0, 1)
    minimum = finite_values.min()
    maximum = finite_values.max()
    if variable in PROBABILITY_VARIABLES and not MIN_RESCALED_RANGE < maximum - minimum < MAX_RESCALED_RANGE:
        return Normalize(0, 1)
    return LogNorm(minimum, maximum) if _needs_log_scale(variable, values) else Normalize(minimum, maximum)


def _needs_log_scale(variable: str, values: np.ndarray) -> bool:
    finite_values = values[np.isfinite(values)]
    if variable not in TIME_VARIABLES or not finite_values.size:
        return False
    return finite_values.max() > MIN_LOG_TIME_RATIO * finite_values.min() > 0


def _select_statistic(
    result: "xr.Dataset",
    variable: str,
    player: int,
    action: str | int,
    outcome: str | int,
    where: Mapping[str, float] | None,
) -> _Selection:
    """Index `variable` by the arguments of `heat_map`, and sort the one or two axes that remain."""
    if not hasattr(result, "data_vars"):
        raise InputError(f"result must be the result of sweep, not a {type(result).__name__}.")
    drawable_variables = [str(name) for name, array in result.data_vars.items() if "bin" not in array.dims]
    if variable not in drawable_variables:
        raise make_unknown_name_error("variable", variable, drawable_variables)
    indices, label = _index_categorical_axes(result, variable, player, action, outcome)

    numeric_axes = [str(name) for name in result[variable].dims if name not in indices]
    for name, value in (where or {}).items():
        if name not in numeric_axes:
            raise make_unknown_name_error("axis", name, numeric_axes)
        indices[name] = find_nearest_index(result[name].values, _validate_where_value(name, value))
    varying_axes = [name for name in numeric_axes if name not in indices and result.sizes[name] > 1]
    if len(varying_axes) > 2 and "round" in varying_axes:
        varying_axes.remove("round")
    if len(varying_axes) > 2:
        raise InputError(
            f"{', '.join(varying_axes)} all vary. Fix all but two, as in where={{{varying_axes[-1]!r}: ...}}."
        )
    fixed_axes = [name for name in numeric_axes if name not in varying_axes]
    result = result.isel(dict.fromkeys(fixed_axes, -1) | indices).sortby(varying_axes)
    if variable == "passage" and result[variable].isnull().all():
        raise InputError(
            'Some runs have yet to pass at every point. Increase rounds, or plot "passage_at_least" or "censored".'
        )
    fixed_values = [f"{escape_text(name)} {result[name].item():,.6g}" for name in fixed_axes]
    title = format_title(decode_provenance(result)["game"]["name"], *fixed_values)
    standard_errors = result.get("sem" if variable == "mean" else f"{variable}_sem")
    return _Selection(result[variable], standard_errors, label, title)


def _index_categorical_axes(
    result: "xr.Dataset", variable: str, player: int, action: str | int, outcome: str | int
) -> tuple[dict[str, int], str]:
    """Return the index on each of the player, action and outcome axes that `variable` has, and its axis label."""
    game = decode_provenance(result)["game"]
    dimensions = result[variable].dims
    player = validate_integer("player", player, 0, len(game["players"]) - 1)
    for axis, selector in (("player", player), ("action", action), ("outcome", outcome)):
        if selector != 0 and axis not in dimensions:
            raise InputError(
                f"{axis}={selector!r} has no effect, because the variable {variable!r} has no {axis} axis."
            )
    label = VARIABLE_LABELS.get(variable, escape_text(variable))
    indices = {}
    for axis, selector, coordinates in (
        ("action", action, game["actions"][player]),
        ("outcome", outcome, result.get("outcome")),
    ):
        if axis in dimensions:
            labels = np.asarray(coordinates).tolist()
            indices[axis] = resolve_index(axis, selector, labels)
            label += f" of {escape_text(labels[indices[axis]])}"
    if "player" in dimensions:
        indices["player"] = player
        label += f", {format_player_label(game['players'], player)}"
    return indices, label


def _validate_where_value(name: str, value: object) -> float:
    """Accept any one number but NaN. Infinity selects the last grid value."""
    number = to_float_array(f"where[{name!r}]", value)
    if number.size != 1 or np.isnan(number):
        raise InputError(f"where[{name!r}] must be one number, not {truncate_repr(value)}.")
    return number.item()
