"""Basins of attraction of the ODE's stable rest points."""

import jax
import numpy as np
from jaxtyping import Int
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap, to_rgb
from matplotlib.patches import Patch

from jaxlearn.core.errors import validate_integer
from jaxlearn.equilibrium.autonomous_model import make_autonomous
from jaxlearn.equilibrium.equilibria import equilibria as find_equilibria
from jaxlearn.equilibrium.result import Equilibrium
from jaxlearn.models.model import Model
from jaxlearn.models.provenance import describe_rule
from jaxlearn.ode.initial_state import solve_from_policies
from jaxlearn.ode.moments import drift
from jaxlearn.plot.dynamics.markers import draw_rest_points, note_incomplete_search, relabel_stable_entry
from jaxlearn.plot.dynamics.projections import Starts, View, select_planar_projection
from jaxlearn.plot.labels import escape_text
from jaxlearn.plot.style import LegendEntries, add_legend_below, get_color, resolve_axes

CONVERGENCE_TOLERANCE = 0.01
"""An orbit has reached a rest point once every probability is within this distance of it."""
HORIZONS = (30, 300, 3000)
"""The integration times to try in turn, in units of the time constant of the fastest mode at a stable rest point."""
NO_ATTRACTOR = -1
NO_ATTRACTOR_COLOR = (0.92, 0.92, 0.92)
BASIN_COLOR_WEIGHT = 0.55
"""The weight of a basin's palette color in its mixture with white."""


def basins(
    model: Model, *, view: View = None, resolution: int = 128, round: int | None = None, ax: Axes | None = None
) -> Axes:
    """Color each start by the stable rest point that its orbit converges to, and gray if there is none.

    These are the basins of the ODE. Stochastic learners can cross between them, and may finally lock in elsewhere.

    Args:
        model: A `Match`, or a well-mixed `Population`.
        view: The start probabilities to vary, as in `portrait`. Other players keep the model's start, and a player's
            other actions share the remaining probability equally.
        resolution: The number of starts along each axis.
        round: The round whose payoffs to use, if the game's payoffs change; by default the final payoffs.
        ax: The Axes to draw on; by default a new figure's.

    Returns:
        The Axes.
    """
    model = make_autonomous(model, round)
    resolution = validate_integer("resolution", resolution, 2, 2048)
    projection = select_planar_projection(model, view)
    rest_points = find_equilibria(model)
    attractors = [point for point in rest_points if point.sce]
    lattice = projection.create_centered_lattice(resolution)
    if attractors:
        starts, _ = projection.compute_starts(lattice.points)
        attractor_indices = _find_attractor_indices(model, starts, attractors)
    else:
        attractor_indices = np.full(len(lattice.points), NO_ATTRACTOR)

    reached_indices, image = np.unique(attractor_indices, return_inverse=True)
    colors = [_get_basin_color(index) for index in reached_indices]
    ax = resolve_axes(ax)
    image = image.reshape(len(lattice.y), len(lattice.x))
    mesh = ax.pcolormesh(lattice.x, lattice.y, image, cmap=ListedColormap(colors), vmin=-0.5, vmax=len(colors) - 0.5)
    mesh.set(clip_path=projection.create_clip_path(ax), rasterized=True)
    basin_entries: LegendEntries = {}
    for index, color in zip(reached_indices, colors):
        label = "does not settle" if index == NO_ATTRACTOR else f"to {_format_rest_point(model, attractors[index])}"
        basin_entries[label] = Patch(color=color)
    projection.draw_frame(ax)
    marker_entries = draw_rest_points(ax, projection, rest_points) if projection.is_complete else {}
    marker_entries = relabel_stable_entry(marker_entries, map(describe_rule, model.rules))
    add_legend_below(ax, basin_entries | marker_entries, max_column_count=4 if marker_entries else 2)
    note_incomplete_search(ax, rest_points.complete)
    return ax


def _find_attractor_indices(model: Model, starts: Starts, attractors: list[Equilibrium]) -> Int[np.ndarray, " points"]:
    """For each start, find the index in `attractors` of its orbit's limit, or `NO_ATTRACTOR`."""
    targets = np.array([np.concatenate(point.policy) for point in attractors])
    # The time scale is set by the smallest nonzero spectral radius of an attractor, or else by the largest drift.
    rate = min(filter(None, (np.abs(point.eigenvalues).max() for point in attractors)), default=0)
    if not rate:
        rate = max(np.abs(leaf).max(initial=0) for leaf in jax.tree.leaves(drift(model, starts=starts))) or 1
    attractor_indices = np.full(max(len(start) for start in starts if start is not None), NO_ATTRACTOR)
    for horizon in HORIZONS:
        pending = np.flatnonzero(attractor_indices == NO_ATTRACTOR)
        if not len(pending):
            break
        pending_starts = [None if start is None else start[pending] for start in starts]
        final_policies = np.concatenate(solve_from_policies(model, pending_starts, np.array([horizon / rate])), 2)
        distances = np.abs(final_policies - targets).max(2)
        has_converged = distances.min(1) < CONVERGENCE_TOLERANCE
        attractor_indices[pending] = np.where(has_converged, distances.argmin(1), NO_ATTRACTOR)
    return attractor_indices


def _get_basin_color(attractor_index: int) -> tuple[float, float, float]:
    if attractor_index == NO_ATTRACTOR:
        return NO_ATTRACTOR_COLOR
    return tuple(1 - BASIN_COLOR_WEIGHT * (1 - np.array(to_rgb(get_color(attractor_index)))))


def _format_rest_point(model: Model, point: Equilibrium) -> str:
    """Format a pure policy as its action, and a mixed policy as its probabilities without the last."""
    parts = [
        escape_text(actions[policy.argmax()])
        if policy.max() == 1
        else "/".join(f"{value:.2f}" for value in policy[:-1])
        for actions, policy in zip(model.game.actions, point.policy)
    ]
    return f"({', '.join(parts)})"
