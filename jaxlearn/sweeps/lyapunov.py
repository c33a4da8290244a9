"""`sweep(method="lyapunov")`: the largest Lyapunov exponent at each grid point."""

import numpy as np

from jaxlearn.core.errors import validate_integer
from jaxlearn.models.averaging import average_environment
from jaxlearn.models.grid import Grid
from jaxlearn.models.labels import strip_labels
from jaxlearn.models.model import Model
from jaxlearn.ode.discrete import Form
from jaxlearn.ode.lyapunov import estimate_exponents
from jaxlearn.ode.solve import MAX_ROUNDS
from jaxlearn.sweeps.shards import ShardResult, Variable

POINTS_PER_SHARD = 256


def evaluate_points(
    model: Model, grid: Grid, points: range, times: np.ndarray, threads: int | None, form: Form = "continuous"
) -> ShardResult:
    """`lyapunov` is the result of `compute_lyapunov` for `times[-1]` rounds. Where `ok` is false it is NaN."""
    round_count = validate_integer("rounds", times[-1].item(), 1, MAX_ROUNDS)
    values = grid.get_point_values(points.start, len(points))
    exponents = estimate_exponents(
        strip_labels(average_environment(model), grid.columns), {**values}, round_count, None, form, threads, False
    )
    return ShardResult({"lyapunov": Variable((), exponents), "ok": Variable((), ~np.isnan(exponents))}, {})
