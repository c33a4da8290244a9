"""Phase portraits."""

import math
from typing import cast

import numpy as np
from jaxtyping import Float
from matplotlib.axes import Axes

from jaxlearn.core.domains import Interval
from jaxlearn.core.errors import InputError, validate_integer
from jaxlearn.core.game import Game
from jaxlearn.core.parameters import replace_fields
from jaxlearn.equilibrium.autonomous_model import make_autonomous
from jaxlearn.equilibrium.equilibria import DEFAULT_START_COUNT, RestPoints, find_grid_equilibria
from jaxlearn.equilibrium.game_argument import SquareMatrix, build_one_population, is_matrix, resolve_game
from jaxlearn.equilibrium.result import Equilibrium
from jaxlearn.models.labels import strip_labels
from jaxlearn.models.model import Model
from jaxlearn.models.paths import Paths
from jaxlearn.models.provenance import describe_rule
from jaxlearn.ode.flow import Flow
from jaxlearn.ode.initial_state import solve_from_policies
from jaxlearn.ode.moments import drift
from jaxlearn.ode.system import build_system
from jaxlearn.plot.dynamics.markers import draw_rest_points, note_incomplete_search, relabel_stable_entry
from jaxlearn.plot.dynamics.projections import (
    PlanarProjection,
    Projection,
    Starts,
    View,
    list_learners,
    select_projection,
)
from jaxlearn.plot.style import COLOURS, LegendEntries, add_legend_below, resolve_axes
from jaxlearn.rules import Fixed

DEFAULT_SAMPLE_COUNT = 3
FIELD_COLOR = "0.62"
FIELD_GRID_SIZE = 61
ORBIT_GRID_SIZE = 7
RANDOM_ORBIT_COUNT = 24
ORBIT_TIME_FRACTIONS = np.linspace(0, 1, 4096) ** 3
"""The save times as fractions of the horizon. They are dense because a rule such as Q-learning can stay near a vertex
for a long time and then cross the figure quickly."""
HORIZON_TIME_CONSTANTS = 10
"""Orbits are integrated for this many time constants of the slowest stable rest point, within `HORIZON_LIMITS`."""
HORIZON_LIMITS = (100, 3000)
"""The bounds on the horizon, in multiples of the time to cross the figure at the mean initial speed."""
# Arc lengths, in units of the figure's width.
MIN_SEGMENT_LENGTH = 0.004
MAX_ORBIT_LENGTH = 3.0
MIN_ORBIT_LENGTH_FOR_ARROW = 0.02
MAX_ARROW_OFFSET = 0.15


def portrait(
    model: Model | Game | SquareMatrix,
    runs: Paths | None = None,
    *,
    view: View = None,
    samples: int = DEFAULT_SAMPLE_COUNT,
    equilibria: bool = True,
    density: float = 1.0,
    round: int | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw the phase portrait of the expected motion, with its rest points and any runs.

    Two dimensions are drawn as a square or a simplex, and three as a prism, cube or tetrahedron. More are projected.
    If a point of the figure determines the state, the figure shows streamlines, and otherwise orbits, which may cross.

    Args:
        model: A model, as for `equilibria`. A `Game` gives its replicator dynamics, with one population if the game is
            symmetric and has over two actions. A square matrix gives one population.
        runs: The result of `simulate`, `solve` or `replicator`, to draw over the vector field.
        view: The projection: a player with three actions, for that player's simplex, or two (player, action) pairs, as
            in `[(0, "C"), (1, "D")]`. Players and actions are names or indices.
        samples: The number of `runs` to draw. A cross marks each start.
        equilibria: Whether to mark the rest points.
        density: The relative density of streamlines or orbits; 0 for none.
        round: The round whose payoffs to use, if the game's payoffs change; by default the final payoffs.
        ax: The Axes to draw on; by default a new figure's.

    Returns:
        The Axes.
    """
    game = resolve_game(model, round) if is_matrix(model) or isinstance(model, Game) else None
    if game is None:
        model = make_autonomous(cast(Model, model), round)
    else:
        model = build_one_population(game) if is_matrix(model) or min(game.shape) > 2 else make_autonomous(game)
    projection = select_projection(model, view)
    if runs is not None and (not isinstance(runs, Paths) or runs.model.game.shape != model.game.shape):
        raise InputError(f"runs must be the result of simulate or solve in a game of shape {model.game.shape}.")
    samples = validate_integer("samples", samples, 0, 10_000)
    density = Interval(0, 10).validate_value("density", density)
    if runs is None and samples not in (0, DEFAULT_SAMPLE_COUNT):
        raise InputError(f"samples={samples} selects from runs, which is None. Pass the result of simulate as runs.")
    rest_points, is_complete = RestPoints([], is_complete=True)
    if equilibria:
        payoffs = None if game is None else game.payoffs
        ((rest_points, is_complete),) = find_grid_equilibria(
            strip_labels(model), {}, DEFAULT_START_COUNT, payoffs=payoffs
        )

    ax = resolve_axes(ax)
    if density and isinstance(projection, PlanarProjection) and projection.is_complete and _is_state_the_policy(model):
        _draw_streamlines(ax, projection, density)
    elif density:
        _draw_orbits(ax, projection, _select_orbit_starts(projection, density), rest_points)
    entries = draw_rest_points(ax, projection, rest_points)
    if game is None:  # SCE describes learners, not the replicator dynamics.
        entries = relabel_stable_entry(entries, map(describe_rule, model.rules))
    if runs is not None and samples:
        entries |= _draw_runs(ax, projection, runs, samples)
    projection.draw_frame(ax)
    add_legend_below(ax, entries)
    note_incomplete_search(ax, is_complete)
    return ax


def _is_state_the_policy(model: Model) -> bool:
    """Whether the ODE's state consists of the learners' policies only, so that they determine the drift."""
    probability_count = sum(model.game.shape[player] for player in list_learners(model))
    state_space = build_system(strip_labels(model)).vectorizer
    return bool(state_space.size == probability_count and state_space.in_simplex.all())


def _compute_velocities(
    projection: PlanarProjection, starts: Starts, point_count: int
) -> Float[np.ndarray, "points 2"]:
    """Compute the drift of the played policies at `starts`, in figure coordinates."""
    model = projection.model
    # A Fixed player on an axis takes each value along it: without `probabilities`, Fixed plays its start.
    rules = tuple(
        Fixed() if type(rule) is Fixed and player in projection.players else rule
        for player, rule in enumerate(model.rules)
    )
    state_drifts = drift(replace_fields(model, rules=rules), starts=starts)
    policy_drifts = [
        projection.compute_tremble_factor(player) * change if change.size else np.zeros((point_count, action_count))
        for player, (change, action_count) in enumerate(zip(state_drifts, model.game.shape))
    ]
    return projection.project_policies(policy_drifts)


def _draw_streamlines(ax: Axes, projection: PlanarProjection, density: float) -> None:
    x, y, points = projection.create_lattice(np.linspace(0, 1, FIELD_GRID_SIZE))
    starts, is_feasible = projection.compute_starts(points)
    velocities = np.where(is_feasible[:, None], _compute_velocities(projection, starts, len(points)), np.nan)
    if (max_speed := np.nanmax(np.abs(velocities), initial=0)) > 0:
        u, v = (velocities / max_speed).T.reshape(2, len(y), len(x))
        ax.streamplot(x, y, u, v, density=density, color=FIELD_COLOR, linewidth=0.7, arrowsize=0.8, zorder=1)


def _select_orbit_starts(projection: Projection, density: float) -> Starts:
    """Select a lattice of starts if the projection is complete, and otherwise uniform samples with a fixed seed."""
    if isinstance(projection, PlanarProjection) and projection.is_complete:
        lattice = projection.create_centered_lattice(math.ceil(ORBIT_GRID_SIZE * density))
        starts, is_feasible = projection.compute_starts(lattice.points)
        return [None if start is None else start[is_feasible] for start in starts]
    rng = np.random.default_rng(0)
    orbit_count = math.ceil(RANDOM_ORBIT_COUNT * density)
    learners = list_learners(projection.model)
    return [
        rng.dirichlet(np.ones(action_count), orbit_count) if player in learners else None
        for player, action_count in enumerate(projection.model.game.shape)
    ]


def _draw_orbits(ax: Axes, projection: Projection, starts: Starts, rest_points: list[Equilibrium]) -> None:
    # The initial speed is the change over one round. These times have the shape of the later ones, to compile once.
    first_round = np.concatenate(solve_from_policies(projection.model, starts, np.ceil(ORBIT_TIME_FRACTIONS)), 2)
    speeds = np.abs(first_round[:, -1] - first_round[:, 0]).max(1)
    if not (speeds > 0).any():
        return
    settling_time = max(
        (-HORIZON_TIME_CONSTANTS / point.growth for point in rest_points if point.growth < 0), default=0
    )
    horizon = np.clip(settling_time, *np.divide(HORIZON_LIMITS, speeds[speeds > 0].mean()))
    for orbit in projection.project_policies(
        solve_from_policies(projection.model, starts, horizon * ORBIT_TIME_FRACTIONS)
    ):
        _draw_orbit(ax, orbit)


def _draw_orbit(ax: Axes, orbit: Float[np.ndarray, "times 2"]) -> None:
    """Draw `orbit`, subsampled by arc length and truncated, with an arrowhead near its start."""
    arc_lengths = np.r_[0, np.linalg.norm(np.diff(orbit, axis=0), axis=1).cumsum()]
    is_drawn = (np.diff(arc_lengths // MIN_SEGMENT_LENGTH, prepend=-1) > 0) & (arc_lengths <= MAX_ORBIT_LENGTH)
    orbit = orbit[is_drawn]
    arc_lengths = arc_lengths[is_drawn]
    ax.plot(*orbit.T, color=FIELD_COLOR, linewidth=0.7, zorder=1)
    if arc_lengths[-1] > MIN_ORBIT_LENGTH_FOR_ARROW:
        index = np.searchsorted(arc_lengths, min(arc_lengths[-1] / 2, MAX_ARROW_OFFSET))
        arrow = {"arrowstyle": "-|>", "color": FIELD_COLOR, "linewidth": 0, "shrinkA": 0, "shrinkB": 0}
        ax.annotate("", orbit[index], orbit[index - 1], arrowprops=arrow | {"mutation_scale": 9}, zorder=1)


def _draw_runs(ax: Axes, projection: Projection, runs: Paths, sample_count: int) -> LegendEntries:
    is_flow = isinstance(runs, Flow)
    for run in projection.project_policies([policy[:sample_count] for policy in runs.policy]):
        (line,) = ax.plot(*run.T, color=COLOURS[0], linewidth=1.4 if is_flow else 0.8, alpha=0.9, zorder=3)
        ax.plot(*run[0], "x", color=COLOURS[0], markersize=5, clip_on=False, zorder=3)
    label = "orbit" if is_flow else "run"
    return {f"{label}s" if min(sample_count, runs.runs) > 1 else label: line}
