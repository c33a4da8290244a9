"""`sweep`, which validates its arguments, plans shards, computes or loads them, and assembles a dataset."""

import os
from collections.abc import Generator, Iterable, Mapping, Sequence
from concurrent.futures import Executor
from contextlib import closing
from functools import partial
from typing import TYPE_CHECKING, Literal

import numpy as np

from jaxlearn.core.errors import InputError, make_unknown_name_error, validate_names
from jaxlearn.core.progress import Progress
from jaxlearn.core.times import MAX_ROUNDS, get_recorded_rounds
from jaxlearn.models.grid import Grid
from jaxlearn.models.model import Model, require_model
from jaxlearn.runtime.batching import warn_of_fallback
from jaxlearn.runtime.precision import PrecisionOption
from jaxlearn.runtime.resources import get_default_device, resolve_thread_count
from jaxlearn.runtime.worker_devices import is_default_device_gpu
from jaxlearn.simulation.stopping import Stable
from jaxlearn.sweeps.arguments import validate_method_arguments, validate_seed_axes
from jaxlearn.sweeps.dataset import assemble_dataset
from jaxlearn.sweeps.deterministic import DETERMINISTIC_METHOD_NAMES, DeterministicMethod
from jaxlearn.sweeps.executors import WorkerPool, compute_on_workers, connect_workers
from jaxlearn.sweeps.grid_validation import validate_grid_corners
from jaxlearn.sweeps.monte_carlo import STATISTICS, MonteCarloMethod
from jaxlearn.sweeps.passage import FirstPassage
from jaxlearn.sweeps.shards import ProgressCallback, Shard, ShardPlan, ShardResult, SweepMethod
from jaxlearn.sweeps.store import Store, find_legacy_precision

if TYPE_CHECKING:
    import xarray as xr

MAX_DETERMINISTIC_ROUNDS = 2**53
"""Float64 represents every integer up to this one."""


def sweep(
    model: Model,
    grid: Mapping[str, object] | None = None,
    rounds: int | float = 1000,
    runs: int | float = 1000,
    seed: int = 0,
    *,
    at: Sequence[int] | np.ndarray | None = None,
    every: int | float | None = None,
    method: Literal["simulate", "ode", "equilibria", "long_run", "lyapunov"] = "simulate",
    form: Literal["continuous", "discrete"] = "continuous",
    statistics: str | Iterable[str] = (),
    bins: int = 20,
    passage: FirstPassage | Sequence[str | int | None] | None = None,
    until: Stable | None = None,
    precision: PrecisionOption = "auto",
    out: str | os.PathLike | None = None,
    executor: Executor | None = None,
    threads: int | None = None,
    progress: bool | None = None,
) -> "xr.Dataset":
    """Simulate `runs` runs at every combination of the grid's values, in memory that does not grow with `runs`.

    Every point uses the same random draws, those of `simulate` with this seed.

    Args:
        model: The model whose parameters vary.
        grid: Values for each parameter: `"rate"` is every player's, `"0.rate"` one player's, `"game.reward"` the
            game's, and `"0.start"` a start. With no grid, the result is for the unmodified model.
        rounds: The length of a run, or with `until` its limit.
        runs: The number of runs at each point.
        seed: An integer from 0 to 2**64 - 1.
        at: The rounds to record, in increasing order; by default the last.
        every: Record round 0, each multiple of this, and the last round.
        method: Instead of simulating, call `solve` (`"ode"`), `equilibria`, `long_run` or `compute_lyapunov`
            (`"lyapunov"`) at each point.
        form: As in `solve`, for the methods `"ode"` and `"lyapunov"`.
        statistics: What else to compute: any of `"histogram"`, `"outcomes"`, `"payoffs"` and `"limit_cycle"`.
        bins: The histogram's number of equal bins over [0, 1].
        passage: A `FirstPassage` whose time to estimate, or only its actions, such as `("C", "C")`.
        until: A condition, `Stable(n)`, on which each run stops. Later statistics use its last values.
        precision: `"single"` or `"double"`. By default, the one that the grid's most demanding point needs.
        out: A directory that stores completed work, and at the end `result.nc`. The same call resumes from it.
        executor: A `concurrent.futures` executor, or a Dask client, to do the work.
        threads: The number of threads; by default one for each core, or one for each of an executor's tasks.
        progress: Whether to show a progress bar; by default for long jobs in a terminal or notebook.

    Returns:
        `mean`, `std` and `sem` of the policy over (*grid, round, player, action), and the requested statistics.

    Example:
        >>> import jaxlearn as jl
        >>> model = jl.Match(jl.games.prisoners_dilemma(), jl.rules.BushMosteller())
        >>> sweep(model, {"rate": [0.1, 0.5], "aspiration": [0.5, 2, 3.5]}, rounds=50, runs=64)["mean"].shape
        (2, 3, 1, 2, 2)
    """
    model = require_model(model, supports_environment=method != "long_run")
    parameter_grid = Grid.from_axes(model, {} if grid is None else grid)
    validate_grid_corners(model, parameter_grid)
    validate_seed_axes(model, parameter_grid)
    if method != "simulate" and method not in DETERMINISTIC_METHOD_NAMES:
        raise make_unknown_name_error("method", method, ["simulate", *DETERMINISTIC_METHOD_NAMES])
    statistics = validate_names("statistics", statistics, STATISTICS)
    validate_method_arguments(
        method,
        statistics,
        rounds=rounds,
        at=at,
        every=every,
        runs=runs,
        seed=seed,
        bins=bins,
        precision=precision,
        until=until,
        form=form,
    )
    at = [rounds] if at is None and every is None else at  # type: ignore[list-item]
    times = get_recorded_rounds(rounds, at, every, MAX_ROUNDS if method == "simulate" else MAX_DETERMINISTIC_ROUNDS)
    resolve_thread_count(threads, get_default_device())  # Validates `threads` before a store or a worker is touched.

    sweep_method: SweepMethod
    if method == "simulate":
        passage = passage if passage is None or isinstance(passage, FirstPassage) else FirstPassage(passage)
        make_method = partial(
            MonteCarloMethod,
            model,
            parameter_grid,
            int(rounds),
            times,
            runs,
            seed,
            statistics,
            bins,
            passage,
            until=until,
        )
        sweep_method = make_method(precision)
        if out is not None and precision == "auto" and (stored_precision := find_legacy_precision(out, sweep_method)):
            sweep_method = make_method(stored_precision)
    elif passage is not None or statistics:
        raise InputError(f"statistics and passage describe simulated runs, so they do not go with method={method!r}.")
    else:
        sweep_method = DeterministicMethod(method, model, parameter_grid, times, form)

    pool = None if executor is None else connect_workers(executor)
    plan = sweep_method.plan_shards(is_default_device_gpu() if pool is None else pool.has_gpus)
    store = None if out is None else Store(out, sweep_method, plan, threads)
    if store is not None:
        plan = store.plan  # An existing store keeps the plan with which it was created.
    with (
        Progress("Sweeping", plan.point_count * plan.run_count, progress) as bar,
        closing(_load_or_compute_shards(sweep_method, plan, store, pool, threads, bar.advance)) as shard_results,
    ):
        dataset = assemble_dataset(sweep_method, plan, shard_results)
    if store is not None:
        store.save_dataset(dataset)
    return dataset


def _load_or_compute_shards(
    method: SweepMethod,
    plan: ShardPlan,
    store: Store | None,
    pool: WorkerPool | None,
    threads: int | None,
    on_progress: ProgressCallback,
) -> Generator[tuple[Shard, ShardResult]]:
    """Yield every shard of `plan` with its result, in order: read from `store`, or else computed and written to it."""
    stored_shards = set() if store is None else set(filter(store.has_shard, plan))
    on_progress(sum(shard.size for shard in stored_shards))
    missing_shards = (shard for shard in plan if shard not in stored_shards)

    def handle_result(shard: Shard, result: ShardResult) -> None:
        if store is not None:
            store.write_shard(shard, result)
        if pool is not None:  # Workers report no progress within a shard.
            on_progress(shard.size)

    def compute_locally() -> Generator[tuple[Shard, ShardResult]]:
        for shard, result in method.compute_shards(plan, missing_shards, threads, on_progress, warn_of_fallback):
            handle_result(shard, result)
            yield shard, result

    if pool is None:
        computed_results = compute_locally()
    else:
        computed_results = compute_on_workers(
            pool, method, plan, missing_shards, threads, handle_result, warn_of_fallback
        )
    with closing(computed_results):
        for shard in plan:
            if store is None or shard not in stored_shards:
                yield next(computed_results)
            elif (result := store.read_shard(shard)) is not None:
                yield shard, result
            else:
                raise store.make_changed_shard_error(shard)
