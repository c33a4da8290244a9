"""`sweep(method="ode")`: the solution of the ODE and its Gaussian band at each grid point."""

import numpy as np

from jaxlearn.models.averaging import average_environment
from jaxlearn.models.grid import Grid
from jaxlearn.models.labels import stack_players, strip_labels
from jaxlearn.models.model import Model
from jaxlearn.ode.discrete import Form, iterate_orbits
from jaxlearn.ode.solve import MAX_STEPS, TOLERANCE, supports_band
from jaxlearn.ode.system import build_system
from jaxlearn.sweeps.shards import ShardResult, Variable

POINTS_PER_SHARD = 4096


def evaluate_points(
    model: Model, grid: Grid, points: range, times: np.ndarray, threads: int | None, form: Form = "continuous"
) -> ShardResult:
    """`mean` is the orbit and `std` its band, or NaN if the model has none. Where `ok` is false the solver failed."""
    from jaxlearn.ode.options import validate_solver_options
    from jaxlearn.ode.piecewise import solve_phases

    model = strip_labels(average_environment(model), grid.columns)
    system = build_system(model, supports_band(model))
    point_values = grid.get_point_values(points.start, len(points))
    if form == "discrete":
        records, _ = iterate_orbits(system, model, {**point_values}, times, threads, progress=False)
    else:
        records, _ = solve_phases(
            system,
            model,
            {**point_values},
            times,
            validate_solver_options(TOLERANCE, MAX_STEPS),
            threads,
            progress=False,
        )
    fields = system.unpack_records(records)
    mean = stack_players(fields["policy"])
    std = stack_players(fields["std"]) if system.has_band else np.full_like(mean, np.nan)
    axes = ("round", "player", "action")
    is_solved = ~np.isnan(records[:, -1, 0])
    return ShardResult({"mean": Variable(axes, mean), "std": Variable(axes, std), "ok": Variable((), is_solved)}, {})
