"""`sweep(method="long_run")`: the long-run behavior at each grid point."""

import itertools
import math
from typing import Any

import numpy as np

from jaxlearn.core.game import Game
from jaxlearn.markov.result import LongRun, LongRunStatistics
from jaxlearn.markov.solve import solve_long_runs
from jaxlearn.models.grid import Grid
from jaxlearn.models.labels import get_outcome_labels
from jaxlearn.models.model import Model
from jaxlearn.sweeps.shards import ShardResult, Variable

POINTS_PER_SHARD = 128

VARIABLE_AXES = {
    "mean": ("round", "player", "action"),
    "std": ("round", "player", "action"),
    "absorption": ("outcome",),
    "trap_edge": ("player", "action"),
    "lock_in_time": (),
    "log_lock_in_time": (),
    "settling_time": (),
}
AXIS_SIZES = {"round": 1, "player": 2, "action": 2, "outcome": 4}


def evaluate_points(model: Model, grid: Grid, points: range, times: np.ndarray, threads: int | None) -> ShardResult:
    """The estimates of `long_run` and their errors, labeled as round infinity. `times` and `threads` are unused.

    Where `ok` is false, some of them are NaN: the mesh did not resolve them, or `long_run` rejects that point.
    """
    results = solve_long_runs([grid.assign_point(model, point) for point in points])
    variables = {
        name + suffix: Variable(axes, np.full((len(points), *(AXIS_SIZES[axis] for axis in axes)), math.nan))
        for suffix in ("", "_error")
        for name, axes in VARIABLE_AXES.items()
    }
    is_resolved = np.zeros(len(points), bool)
    for row, result in enumerate(results):
        if not isinstance(result, LongRun):
            continue
        is_resolved[row] = result.resolved
        for suffix, estimates in (("", result), ("_error", result.error)):
            for name, value in _get_variable_values(estimates, model.game).items():
                variables[name + suffix].values[row] = value
    variables["ok"] = Variable((), is_resolved)
    return ShardResult(variables, {"round": np.array([math.inf]), "outcome": get_outcome_labels(model.game)})


def _get_variable_values(estimates: LongRunStatistics, game: Game) -> dict[str, Any]:
    """The array-like value of each variable in `VARIABLE_AXES`. `None` becomes NaN when assigned to an array."""
    return {name: getattr(estimates, name, None) for name in VARIABLE_AXES} | {
        "absorption": [estimates.absorption.get(outcome, 0) for outcome in itertools.product(*game.actions)],
        "trap_edge": [
            [estimates.trap_edges.get((player, action), 0) for action in game.actions[player]] for player in (0, 1)
        ],
    }
