"""`simulate`, which returns the trajectory of every run."""

from collections.abc import Iterable, Sequence

import jax
import numpy as np

from jaxlearn.core.errors import InputError, validate_integer, validate_names
from jaxlearn.core.progress import Progress
from jaxlearn.core.times import get_recorded_rounds
from jaxlearn.core.types import PyTree
from jaxlearn.models.grid import Grid
from jaxlearn.models.model import Model, require_model
from jaxlearn.models.paths import Paths
from jaxlearn.models.validation.rule_outputs import compute_initial_state, explain_tracing_errors
from jaxlearn.runtime.batch import Chunk, count_bytes
from jaxlearn.runtime.batching import Segments, map_batch
from jaxlearn.runtime.precision import PrecisionOption
from jaxlearn.runtime.resources import require_memory
from jaxlearn.simulation.job import MAX_RUNS, Job
from jaxlearn.simulation.recorders import (
    AgentPoliciesRecorder,
    EnvironmentStateRecorder,
    LastActionsRecorder,
    LastPayoffsRecorder,
    PolicyRecorder,
    Recorder,
    StateRecorder,
)
from jaxlearn.simulation.resuming import Deviation, make_checkpoints, require_recorded_state
from jaxlearn.simulation.stopping import STOP_RECORD, Stable

DEFAULT_RUN_COUNT = 1000
MAX_DEFAULT_STATE_SIZE = 1024
"""If a run's recorded tables have more entries than this, the default of `at` is the first and the last round."""

OPTIONAL_RECORDERS: dict[str, Recorder] = {
    "actions": LastActionsRecorder(),
    "payoffs": LastPayoffsRecorder(),
    "state": StateRecorder(),
    "agents": AgentPoliciesRecorder(),
}


def simulate(
    model: Model,
    rounds: int | float = 1000,
    runs: int | float | None = None,
    seed: int = 0,
    *,
    at: Sequence[int] | np.ndarray | None = None,
    every: int | float | None = None,
    record: str | Iterable[str] = (),
    until: Stable | None = None,
    resume: Paths | None = None,
    deviation: Deviation | None = None,
    precision: PrecisionOption = "auto",
    threads: int | None = None,
    progress: bool | None = None,
) -> Paths:
    """Play `runs` independent runs of `rounds` rounds, and record each player's policy.

    Run `i` depends on the model, the seed, the precision and `i` alone.

    Args:
        model: The model, such as `Match(game, rule)`.
        rounds: The length of a run, or with `until` its limit. Round 0 is the start.
        runs: The number of runs; by default 1,000, or those of `resume`.
        seed: An integer from 0 to 2**64 - 1.
        at: The rounds to record, in increasing order. By default about 100, evenly spaced. With `until`, or
            with recorded tables of over 1,024 entries, the default is the first and the last.
        every: Record round 0, each multiple of this, and the last round.
        record: What else to record: any of `"actions"`, `"payoffs"`, `"state"` and a population's `"agents"`.
        until: A condition, `Stable(n)`, on which each run stops. Its later records repeat its last state.
        resume: Runs with `record="state"`, to continue from their last states with fresh draws.
        deviation: With `resume`, the action that some players must play in round 1, such as `{0: "best_response"}`.
            An action can also be a label, an index, or an array with an index for each run.
        precision: `"single"` or `"double"`. By default, the one that the job needs.
        threads: The number of threads; by default one for each core.
        progress: Whether to show a progress bar; by default for long jobs in a terminal or notebook.

    Example:
        >>> import jaxlearn as jl
        >>> model = jl.Match(jl.games.prisoners_dilemma(), jl.rules.BushMosteller(rate=0.5, aspiration=2))
        >>> simulate(model, rounds=50, runs=200, every=10).policy[0].shape
        (200, 6, 2)
    """
    model = require_model(model, supports_environment=True)
    times = get_recorded_rounds(rounds, at, every)
    run_count = _validate_run_count(runs, resume, deviation)
    recorded_names = validate_names("record", record, OPTIONAL_RECORDERS)
    recorders = {"policy": PolicyRecorder()} | {name: OPTIONAL_RECORDERS[name] for name in recorded_names}
    records_tables = "state" in recorders and model.environment is not None
    if records_tables:
        recorders["environment_state"] = EnvironmentStateRecorder()
    if at is None and every is None and (until is not None or (records_tables and _has_large_tables(model))):
        times = np.unique(times[[0, -1]])
    if model.steps_per_round > 1 and recorders.keys() & {"actions", "payoffs"}:
        raise InputError(
            "record cannot include actions or payoffs with matching='everyone', where a round has several games. "
            "Use sweep with statistics='outcomes' or 'payoffs'."
        )

    def require_output_memory(bytes_per_record: int) -> None:
        require_memory(
            run_count * len(times) * bytes_per_record,
            f"Recording {run_count:,} runs at {len(times):,} rounds",
            "Record fewer rounds (at, every) or fewer runs, or use sweep, whose statistics take any number of runs.",
        )

    require_output_memory(4 * sum(model.game.shape))  # A lower bound that needs no tracing: the float32 policies.
    checkpoints = None
    if resume is not None:
        checkpoints = make_checkpoints(model, resume, deviation, int(rounds))
        if precision == "auto" and resume.precision == "double":
            precision = "double"
    job = Job.from_arguments(
        model, Grid(), recorders, int(rounds), times, run_count, seed, precision, until=until, checkpoints=checkpoints
    )
    record_shapes = job.batch.loop.shapes.record
    require_output_memory(count_bytes(record_shapes))
    # The run axis is last in memory, so that tiles are copied as blocks and NumPy sums over runs pairwise.
    outputs = jax.tree.map(lambda leaf: np.empty((len(times), *leaf.shape, run_count), leaf.dtype), record_shapes)

    def store_chunk(chunk: Chunk, segments: Segments) -> None:
        run_slice = slice(chunk.runs.start, chunk.runs.stop)
        for time_slice, records in segments:
            for output, tiles in zip(jax.tree.leaves(outputs), jax.tree.leaves(records)):
                _copy_tiles(output[time_slice, ..., run_slice], tiles[0])
            for player, policy in enumerate(outputs["policy"]):
                is_invalid = np.isnan(policy[time_slice, 0, run_slice]).any(1)
                if is_invalid.any():
                    raise job.make_invalid_policy_error(0, player, time_slice.start + is_invalid.argmax())

    with Progress("Simulating", run_count, progress) as bar:
        results = map_batch(job.batch, job.select_placement(), store_chunk, threads=threads, on_progress=bar.advance)
        engine = [result.engine for result in results][-1]  # After a fallback, the last engine has redone every run.
    fields: dict[str, PyTree] = jax.tree.map(lambda array: np.moveaxis(array, -1, 0), outputs)
    for name in fields.keys() & {"state", "agents"}:  # These are recorded by population, and returned by player.
        fields[name] = tuple(fields[name][population] for population in model.population_indices)
    settings: dict[str, object] = {}
    if until is not None:
        _mark_stopped_runs(fields, times)
        settings["until"] = repr(until)
    if resume is not None:
        fields["start_round"] = resume.count_played_rounds()
        settings["resume"] = resume.provenance
    if deviation:
        settings["deviation"] = {str(int(player)): np.asarray(action).tolist() for player, action in deviation.items()}
    return Paths(
        model=model,
        rounds=times,
        seed=job.seed,
        precision=job.precision.name,
        engine=engine,
        settings=settings,
        **fields,
    )


def _validate_run_count(runs: object, resume: object, deviation: object) -> int:
    if resume is None:
        if deviation is not None:
            raise InputError("deviation applies to the first round of resumed runs, so it needs resume.")
        return validate_integer("runs", DEFAULT_RUN_COUNT if runs is None else runs, 1, MAX_RUNS)
    run_count = require_recorded_state("resume", resume).runs
    if runs is not None and validate_integer("runs", runs, 1, MAX_RUNS) != run_count:
        raise InputError(f"runs={runs} differs from the {run_count:,} runs in resume. Leave it out.")
    return run_count


def _has_large_tables(model: Model) -> bool:
    with explain_tracing_errors():
        shapes = jax.eval_shape(lambda: compute_initial_state(model.cast()))
    return sum(leaf.size for leaf in jax.tree.leaves(shapes)) > MAX_DEFAULT_STATE_SIZE


def _mark_stopped_runs(fields: dict[str, PyTree], times: np.ndarray) -> None:
    """Keep each run's last `stop_round`, and clear the actions and payoffs of the rounds that it did not play."""
    fields[STOP_RECORD] = stop_rounds = fields[STOP_RECORD][:, -1].copy()
    for name, missing_value in (("actions", -1), ("payoffs", np.nan)):
        for array in fields.get(name, ()):
            array[times > stop_rounds[:, None]] = missing_value


def _copy_tiles(output: np.ndarray, tiles: np.ndarray) -> None:
    """Fill `output`, of shape (times, ..., runs), from `tiles`, of padded shape (tiles, times, ..., lanes)."""
    source = np.moveaxis(tiles[:, : len(output)], 0, -2)
    lane_count = source.shape[-1]
    full_tile_count, remainder = divmod(output.shape[-1], lane_count)
    boundary = full_tile_count * lane_count
    tiled_view = output[..., :boundary].reshape(*output.shape[:-1], full_tile_count, lane_count)
    tiled_view[...] = source[..., :full_tile_count, :]
    if remainder:
        output[..., boundary:] = source[..., full_tile_count, :remainder]
