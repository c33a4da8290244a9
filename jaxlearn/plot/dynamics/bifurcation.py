"""Bifurcation diagrams over one or two parameters."""

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
from jaxtyping import Bool, Float
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap
from matplotlib.patches import Patch

from jaxlearn.core.domains import REAL
from jaxlearn.core.errors import InputError, make_unknown_name_error
from jaxlearn.io.datasets import decode_provenance
from jaxlearn.plot.coordinates import compute_cell_edges, find_nearest_index, resolve_index, set_axis_scales
from jaxlearn.plot.dynamics.markers import note_incomplete_search, relabel_stable_entry
from jaxlearn.plot.labels import escape_text, format_probability_label, format_title
from jaxlearn.plot.style import COLOURS, LegendEntries, add_legend_below, resolve_axes

if TYPE_CHECKING:
    import xarray as xr

BRANCH_STYLES: dict[str, dict[str, Any]] = {
    "SRE": {"color": COLOURS[4], "linewidth": 5, "markersize": 14, "solid_capstyle": "butt"},
    "stable": {"color": "black", "linewidth": 1.6, "zorder": 3},
    "unstable": {"color": COLOURS[0], "linewidth": 1.2, "linestyle": "--"},
    "neutral": {"color": COLOURS[2], "linewidth": 1.6, "linestyle": ":"},
}
MAX_LINK_DISTANCE = 0.15
"""Rest points at adjacent grid points are joined only if no probability differs by more than this."""

type Branch = list[tuple[int, int]]
"""The (grid index, equilibrium index) of each rest point on a branch, at consecutive grid points."""


def bifurcation(
    result: "xr.Dataset",
    *,
    player: int | str = 0,
    action: str | int = 0,
    where: Mapping[str, float] | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Plot the branches of rest points over one parameter, or map the number of stable rest points over two.

    Args:
        result: The result of `sweep(..., method="equilibria")`.
        player: Over one parameter, the name or index of the player whose probability the branches show.
        action: Over one parameter, the label or index of that player's action.
        where: A fixed value for each further parameter. The nearest grid value is used.
        ax: The Axes to draw on; by default a new figure's.

    Returns:
        The Axes.
    """
    if "equilibrium" not in getattr(result, "dims", ()):
        raise InputError('A bifurcation diagram needs the result of sweep(..., method="equilibria").')
    provenance = decode_provenance(result)
    game = provenance["game"]
    parameter_names = [str(name) for name in result["count"].dims]
    where = where or {}
    if unknown_names := [name for name in where if name not in parameter_names]:
        raise make_unknown_name_error("axis", unknown_names[0], parameter_names)
    varying_names = [name for name in parameter_names if result.sizes[name] > 1 and name not in where]
    if len(varying_names) not in (1, 2):
        raise InputError(
            f"A bifurcation diagram needs one or two varying parameters, not {len(varying_names)}. "
            "where= fixes a parameter's value."
        )
    if len(varying_names) == 2 and (player, action) != (0, 0):
        raise InputError(
            f"player and action select the branches over one parameter, but {' and '.join(varying_names)} both vary. "
            "Fix one with where=, or omit player and action."
        )
    fixed_values = {name: REAL.validate_value(f"where[{name!r}]", value) for name, value in where.items()}
    fixed_indices = {
        name: find_nearest_index(result[name].values, fixed_values.get(name, 0))
        for name in parameter_names
        if name not in varying_names
    }
    result = result.isel(fixed_indices).sortby(varying_names)
    x_values = result[varying_names[0]].values

    ax = resolve_axes(ax)
    if len(varying_names) == 1:
        player = resolve_index("player", player, game["players"])
        action = resolve_index("action", action, game["actions"][player])
        entries = _draw_branches(ax, result, x_values, player, action)
        add_legend_below(ax, relabel_stable_entry(entries, provenance["rules"]))
        y_label = format_probability_label(game["players"], player, game["actions"][player][action])
        ax.set(ylabel=y_label, ylim=(-0.04, 1.04))
    else:
        add_legend_below(ax, _draw_regions(ax, result, varying_names), max_column_count=3)
        ax.set(ylabel=escape_text(varying_names[1]))
        set_axis_scales(ax, y=result[varying_names[1]].values)
    note_incomplete_search(ax, bool(result["complete"].all()))
    title = format_title(game["name"], *(f"{escape_text(name)} {result[name].item():,.4g}" for name in fixed_indices))
    ax.set(xlabel=escape_text(varying_names[0]), title=title)
    set_axis_scales(ax, x=x_values)
    return ax


def _draw_branches(ax: Axes, result: "xr.Dataset", x_values: np.ndarray, player: int, action: int) -> LegendEntries:
    policies = result["policy"].values  # Shape (grid points, equilibria, players, actions), padded with NaN.
    is_present = np.isfinite(policies[:, :, 0, 0])
    flat_policies = np.nan_to_num(policies).reshape(*is_present.shape, -1)
    is_stable = result["sce"].values
    is_unstable = result["unstable"].values
    masks = {
        "SRE": result["sre"].values,
        "stable": is_stable,
        "unstable": is_unstable,
        "neutral": ~(is_stable | is_unstable),
    }
    entries: LegendEntries = {}
    for label, mask in masks.items():
        for branch in _link_branches(flat_policies, mask & is_present):
            grid_indices, equilibrium_indices = np.transpose(branch)
            y_values = policies[grid_indices, equilibrium_indices, player, action]
            marker = "." if len(branch) == 1 else ""
            (line,) = ax.plot(x_values[grid_indices], y_values, marker=marker, **BRANCH_STYLES[label])
            if label not in entries or len(branch) > 1:  # The legend shows a line in preference to a single point.
                entries[label] = line
    return entries


def _link_branches(
    policies: Float[np.ndarray, "grid equilibria probabilities"], mask: Bool[np.ndarray, "grid equilibria"]
) -> Iterator[Branch]:
    """Link the rest points in `mask` into branches, by mutual nearest neighbors at adjacent grid points."""
    open_branches: dict[int, Branch] = {}  # By the equilibrium index of their end at the previous grid point.
    for grid_index, row in enumerate(mask):
        previous = list(open_branches)
        current = np.flatnonzero(row).tolist()
        distances = np.abs(policies[grid_index - 1, previous][:, None] - policies[grid_index, current]).max(2)
        next_branches = {index: [(grid_index, index)] for index in current}
        for source, equilibrium_index in enumerate(previous if current else ()):
            target = distances[source].argmin()
            if distances[:, target].argmin() == source and distances[source, target] <= MAX_LINK_DISTANCE:
                next_branches[current[target]] = open_branches.pop(equilibrium_index) + next_branches[current[target]]
        yield from open_branches.values()  # These have no continuation.
        open_branches = next_branches
    yield from open_branches.values()


def _draw_regions(ax: Axes, result: "xr.Dataset", parameter_names: list[str]) -> LegendEntries:
    """Color each grid cell by its pair (number of stable rest points, number of rest points)."""
    counts = np.stack([result["sce"].sum("equilibrium").values.T, result["count"].values.T], -1)
    count_pairs, image = np.unique(counts.reshape(-1, 2), axis=0, return_inverse=True)
    color_count = len(count_pairs)
    colors = colormaps["YlGnBu"](np.linspace(0.1, min(0.25 * color_count, 0.95), color_count))
    edges = (compute_cell_edges(result[name].values) for name in parameter_names)
    image = image.reshape(counts.shape[:2])
    ax.pcolormesh(*edges, image, rasterized=True, cmap=ListedColormap(colors), vmin=-0.5, vmax=color_count - 0.5)
    return {
        f"{stable_count} stable of {total_count}" if total_count else "no rest point": Patch(color=color)
        for (stable_count, total_count), color in zip(count_pairs, colors)
    }
