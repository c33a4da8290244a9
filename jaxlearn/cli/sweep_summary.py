"""Present a sweep's result as text, as JSON or as a figure."""

import functools
import math
from collections.abc import Callable
from typing import TYPE_CHECKING

import numpy as np

import jaxlearn as jl
from jaxlearn.core.display import Table, format_cell, get_evenly_spaced_indices
from jaxlearn.io.datasets import decode_provenance
from jaxlearn.models.provenance import format_model_lines

if TYPE_CHECKING:
    import xarray as xr

MAX_MATRIX_ROWS = 12
MAX_TABLE_ROWS = 24
MAX_COLUMNS = 9
MAX_CURVE_COUNT = 3
PLAYER_AXES = ("player", "action")
PRINTED_VARIABLES = (
    "mean",
    "std",
    "sem",
    "payoff",
    "passage",
    "passage_at_least",
    "censored",
    "stopped",
    "stop_round",
    "cycle_length",
    "cycle_payoff",
    "profit_gain",
    "one_shot_optimal",
    "lock_in_time",
    "lyapunov",
    "count",
    "complete",
    "ok",
)


def build_json_report(result: "xr.Dataset") -> dict[str, object]:
    return {
        "coordinates": {name: axis.values for name, axis in result.coords.items()},
        "dimensions": {name: variable.dims for name, variable in result.data_vars.items()},
        **{str(name): variable.values for name, variable in result.data_vars.items()},
        "provenance": decode_provenance(result),
    }


def select_plot_function(result: "xr.Dataset") -> Callable[..., object]:
    """Select a bifurcation diagram for rest points, curves if there would be few, and otherwise a heat map."""
    if "equilibrium" in result.dims:
        return jl.plot.bifurcation
    variable = _select_main_variable(result)
    axis_lengths = [size for name, size in result[variable].sizes.items() if size > 1 and name not in PLAYER_AXES]
    has_many_curves = len(axis_lengths) > 2 or (len(axis_lengths) == 2 and min(axis_lengths) > MAX_CURVE_COUNT)
    return functools.partial(jl.plot.heat_map if has_many_curves else jl.plot.curves, variable=variable)


def _select_main_variable(result: "xr.Dataset") -> str:
    return next(name for name in ("lyapunov", "profit_gain", "cycle_payoff", "mean") if name in result.data_vars)


def print_summary(result: "xr.Dataset") -> None:
    """Print the model, and a subsample of the statistics of the first player's first action."""
    provenance = decode_provenance(result)
    print(*format_model_lines(provenance), sep="\n")
    axis_descriptions = [f"{name} ({result.sizes[name]:,} values)" for name in provenance["swept"]]
    print(f"Varying {', '.join(axis_descriptions) or 'nothing'}.")
    if provenance["method"] == "simulate":
        print(f"{provenance['runs']:,} runs a point, seed {provenance['seed']}, {provenance['precision']} precision.")
    axes = [name for name in provenance["swept"] if result.sizes[name] > 1]
    selection = result.isel(player=0, action=0).squeeze([name for name in provenance["swept"] if name not in axes])
    quantity = f"probability of {selection['label'].item()} for player {provenance['game']['players'][0]}"
    if "equilibrium" in result.dims:
        quantity = "number of rest points"
    elif "lyapunov" in result.data_vars:
        quantity = f"largest Lyapunov exponent per round, {provenance.get('form', 'continuous')} form"
    elif axes or result.sizes["round"] == 1:
        selection = selection.isel(round=-1)
        last_round = selection["round"].item()
        quantity += " in the long run" if np.isinf(last_round) else f" after {last_round:,} rounds"
    else:
        axes = ["round"]
    print()
    if len(axes) == 2 and set(selection.data_vars) <= {"mean", "std", "sem", "lyapunov", "ok"}:
        _print_matrix(selection[_select_main_variable(result)], quantity)
    else:
        _print_table(selection, axes, quantity)


def _format_coordinates(values: np.ndarray) -> list[str]:
    """Format an axis's values as table cells, with more digits if distinct values would otherwise print the same."""
    texts = list(map(format_cell, values))
    for digit_count in range(5, 18) if values.dtype.kind == "f" else ():
        if len(set(texts)) >= len(np.unique(values)):
            break
        texts = [f"{value:.{digit_count}g}" for value in values]
    return texts


def _print_matrix(means: "xr.DataArray", quantity: str) -> None:
    """Print the means over two parameters, one along the rows and one along the columns."""
    row_axis, column_axis = means.dims
    subsample = means[
        get_evenly_spaced_indices(means.shape[0], MAX_MATRIX_ROWS),
        get_evenly_spaced_indices(means.shape[1], MAX_COLUMNS),
    ]
    prefix, number_format = ("Mean", ".3f") if means.name == "mean" else ("The", ".3g")
    print(f"{prefix} {quantity}, at {subsample.size:,} of {means.size:,} points:")
    row_labels = _format_coordinates(subsample[row_axis].values)
    rows = ([label, *(format(mean, number_format) for mean in row)] for label, row in zip(row_labels, subsample.values))
    print(Table([f"{row_axis} \\ {column_axis}", *_format_coordinates(subsample[column_axis].values)], rows))


def _print_table(selection: "xr.Dataset", axes: list[str], quantity: str) -> None:
    """Print one row per grid point, and one column per axis and statistic."""
    statistics = {
        name: selection[name]
        for name in PRINTED_VARIABLES
        if name in selection and "equilibrium" not in selection[name].dims
    }
    for name in {"frequency", "absorption"}.intersection(selection.data_vars):
        outcomes = selection["outcome"].values[:MAX_COLUMNS]
        statistics |= {str(outcome): selection[name].isel(outcome=index) for index, outcome in enumerate(outcomes)}
    shape = [selection.sizes[name] for name in axes]
    row_count = math.prod(shape)
    row_indices = get_evenly_spaced_indices(row_count, MAX_TABLE_ROWS)
    print(f"The {quantity}, in {len(row_indices):,} of {row_count:,} rows:")
    axis_columns = [
        _format_coordinates(selection[name].values[indices])
        for name, indices in zip(axes, np.unravel_index(row_indices, shape or [1]))
    ]
    statistic_columns = [np.broadcast_to(array.values, shape).ravel()[row_indices] for array in statistics.values()]
    print(Table([*axes, *statistics], zip(*axis_columns, *statistic_columns)))
