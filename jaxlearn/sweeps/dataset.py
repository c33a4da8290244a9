"""Assemble the results of a sweep's shards into an xarray dataset."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxlearn.core.errors import InputError
from jaxlearn.models.grid import Grid
from jaxlearn.models.labels import get_game_coordinates
from jaxlearn.models.provenance import Provenance, build_provenance, to_netcdf_attributes
from jaxlearn.runtime.resources import require_memory
from jaxlearn.sweeps.shards import Shard, ShardPlan, ShardResult, SweepMethod, Variable

if TYPE_CHECKING:
    import xarray as xr


def build_sweep_provenance(method: SweepMethod) -> Provenance:
    return build_provenance(method.model, method.grid.columns, **method.settings, swept=list(method.grid.axes))


def assemble_dataset(
    method: SweepMethod, plan: ShardPlan, shard_results: Iterable[tuple[Shard, ShardResult]]
) -> "xr.Dataset":
    """The dataset, from the result of every shard of `plan` in order. It holds only one shard's result at a time."""
    output: ShardResult | None = None
    merged = ShardResult({}, {})
    engines = set()
    for shard, result in shard_results:
        engines.add(result.engine)
        merged = method.merge_results(merged, result) if shard.runs.start else result
        if shard.runs.stop == plan.run_count:
            finalized = method.finalize_result(merged, shard.points)
            output = output or _allocate_output(method.grid, finalized)
            for name, variable in finalized.variables.items():
                output.variables[name].values[shard.points.start : shard.points.stop] = variable.values
    assert output is not None
    return _build_dataset(method, output).assign_attrs(engine=", ".join(sorted(engines)))


def _allocate_output(grid: Grid, template: ShardResult) -> ShardResult:
    """Uninitialized variables like those of `template`, for every point of `grid`."""
    reserved_names = {"label", "round", "player", "action", *template.variables, *template.coordinates}
    for name in grid.axes:
        if name in reserved_names:
            raise InputError(f"The result already uses the name {name!r}. Sweep it by player, as '0.{name}'.")
    byte_count = grid.size * sum(variable.values[:1].nbytes for variable in template.variables.values())
    require_memory(
        byte_count, f"The result for {grid.size:,} points", "Ask for fewer rounds (at, every) or a coarser grid."
    )
    variables = {
        name: Variable(axes, np.empty((grid.size, *values.shape[1:]), values.dtype))
        for name, (axes, values) in template.variables.items()
    }
    return ShardResult(variables, template.coordinates)


def _build_dataset(method: SweepMethod, output: ShardResult) -> "xr.Dataset":
    import xarray as xr

    grid = method.grid
    data_variables = {
        name: ((*grid.axes, *axes), values.reshape(grid.shape + values.shape[1:]))
        for name, (axes, values) in output.variables.items()
    }
    coordinates: dict[str, Any] = {}
    for name, values in grid.axes.items():
        if values.ndim == 1:
            coordinates[name] = values
        else:  # A vector cannot label an axis, so its index does, and each component is a further coordinate.
            coordinates[name] = np.arange(len(values))
            coordinates |= {f"{name}.{index}": (name, component) for index, component in enumerate(values.T)}
    if any("round" in variable.axes for variable in output.variables.values()):
        coordinates["round"] = method.times
    coordinates |= get_game_coordinates(method.model.game) | output.coordinates
    return xr.Dataset(data_variables, coordinates, to_netcdf_attributes(build_sweep_provenance(method)))
