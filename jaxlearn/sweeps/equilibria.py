"""`sweep(method="equilibria")`: the rest points at each grid point, for bifurcation diagrams."""

import math

import numpy as np

from jaxlearn.core.errors import InputError
from jaxlearn.equilibrium.autonomous_model import make_autonomous
from jaxlearn.equilibrium.equilibria import DEFAULT_START_COUNT, find_grid_equilibria
from jaxlearn.equilibrium.planar import is_planar
from jaxlearn.models.grid import Grid
from jaxlearn.models.labels import stack_players, strip_labels
from jaxlearn.models.model import Model
from jaxlearn.sweeps.shards import ShardResult, Variable

POINTS_PER_SHARD = 256
STARTS_PER_SHARD = 2**13
"""The root search propagates roots between adjacent grid points, so a finer grid needs fewer starts at each point."""
MIN_STARTS_PER_POINT = 64

MAX_PLANAR_EQUILIBRIA = 9
"""The bound for a model with two degrees of freedom: four corners, four edges and the interior."""
MAX_DEGENERATE_EQUILIBRIA = 16
"""If a player's actions tie, there are also the Nash segments on lines of rest points, and their endpoints."""
MAX_EQUILIBRIA = 256
FLAG_NAMES = ("sre", "sce", "unstable", "nash", "isolated")


def evaluate_points(model: Model, grid: Grid, points: range, times: np.ndarray, threads: int | None) -> ShardResult:
    """Each point's `count` equilibria along the axis `equilibrium`, padded with NaN and false.

    `growth` is the largest real part of an equilibrium's eigenvalues, and `complete` whether the search is exhaustive.
    """
    game = model.game
    point_values = grid.get_point_values(points.start, len(points))
    match = strip_labels(make_autonomous(model), point_values)
    start_count = min(max(STARTS_PER_SHARD // len(points), MIN_STARTS_PER_POINT), DEFAULT_START_COUNT)
    strides = [math.prod(grid.shape[axis + 1 :]) for axis in range(len(grid.shape))]
    capacity = _compute_capacity(match, grid)

    policy = np.full((len(points), capacity, game.n_players, max(game.shape)), np.nan)
    growth = np.full((len(points), capacity), np.nan)
    flags = {name: np.zeros((len(points), capacity), bool) for name in FLAG_NAMES}
    counts = np.zeros(len(points), int)
    results = find_grid_equilibria(match, point_values, start_count, 0, strides, threads)
    for row, (equilibria, _) in enumerate(results):
        if len(equilibria) > capacity:
            raise InputError(
                f"{grid.format_point_prefix(points[row])}There are {len(equilibria):,} rest points; a sweep of this "
                f"model holds {capacity}. Call equilibria at each point."
            )
        counts[row] = len(equilibria)
        for column, equilibrium in enumerate(equilibria):
            policy[row, column] = stack_players(equilibrium.policy)
            growth[row, column] = equilibrium.growth
            for name, values in flags.items():
                values[row, column] = getattr(equilibrium, name)
    variables = {
        "policy": Variable(("equilibrium", "player", "action"), policy),
        "growth": Variable(("equilibrium",), growth),
        **{name: Variable(("equilibrium",), values) for name, values in flags.items()},
        "count": Variable((), counts),
        "complete": Variable((), np.array([result.is_complete for result in results])),
    }
    return ShardResult(variables, {"equilibrium": np.arange(capacity)})


def _compute_capacity(match: Model, grid: Grid) -> int:
    """The length of the axis `equilibrium`, which is the same in every shard."""
    game = match.game
    if not is_planar(match):
        return min(2 ** sum(game.shape) + 16, max(MAX_EQUILIBRIA, 2 * math.prod(game.shape)))
    has_tie = any(
        np.isclose(*np.moveaxis(np.asarray(table), player, 0)).any() for player, table in enumerate(game.payoffs)
    )
    return MAX_DEGENERATE_EQUILIBRIA if grid.varies_game or has_tie else MAX_PLANAR_EQUILIBRIA
