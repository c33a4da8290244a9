"""`sweep(method="simulate")`: statistics over simulated runs at each grid point."""

import math
from collections.abc import Iterable, Iterator
from typing import Any

import jax
import numpy as np

from jaxlearn.core.errors import InputError, validate_integer
from jaxlearn.core.types import PyTree
from jaxlearn.models.grid import Grid
from jaxlearn.models.labels import get_outcome_labels, stack_players
from jaxlearn.models.model import Model
from jaxlearn.runtime.batch import Chunk
from jaxlearn.runtime.batch_planning import MAX_POINTS_PER_THREAD, round_down_to_power_of_two
from jaxlearn.runtime.batching import Segments, map_batch
from jaxlearn.runtime.engines import gains_from_gpu
from jaxlearn.runtime.precision import PrecisionOption
from jaxlearn.runtime.reductions import Moments, Summary, SummaryReducer
from jaxlearn.runtime.resources import require_memory
from jaxlearn.simulation.greedy_play import LimitCycleRecorder, require_deterministic_play
from jaxlearn.simulation.job import MAX_RUNS, Job
from jaxlearn.simulation.recorders import MeanPayoffsRecorder, OutcomeFrequenciesRecorder, PolicyRecorder, Recorder
from jaxlearn.simulation.stopping import STOP_RECORD, Stable
from jaxlearn.sweeps.passage import FirstPassage, describe_passage, make_passage_recorder
from jaxlearn.sweeps.shards import (
    FallbackCallback,
    ProgressCallback,
    Shard,
    ShardPlan,
    ShardResult,
    SweepMethod,
    Variable,
)

STATISTICS = ("histogram", "outcomes", "payoffs", "limit_cycle")
CYCLE_VARIABLE_NAMES = ("cycle_length", "cycle_payoff", "symmetric", "profit_gain", "nash", "one_shot_optimal")
"""The names in a result of the fields of `CycleSummary`, in order."""
ESTIMATE_NAMES = ("mean", "std", "sem")
STORED_MOMENT_NAMES = ("count", "mean", "squares")
"""The names in a store of the fields of `Moments`, in order."""
MAX_BINS = 10_000
MAX_OUTCOMES = 4096

# An element is a (grid point, run) pair. A shard's steps are summed over its elements.
TARGET_SHARD_COUNT = 256
MIN_SHARD_STEPS = 2**27
MAX_SHARD_STEPS = 2**36
"""About a minute of one core for the simplest models. It bounds the work that a worker loses if it is killed."""
MAX_SHARD_BYTES = 2**24
MIN_SHARD_POINTS = 4
"""The points of a shard share the cost of generating each run's random bits."""
MIN_SHARD_RUNS = 64
MIN_GPU_SHARD_ELEMENTS = 2**22
"""Enough elements to fill a GPU, however long the runs are."""
MIN_GPU_SHARD_STEPS = 2**34


class MonteCarloMethod(SweepMethod):
    """Simulates runs, and reduces them to moments. The arguments are those of `sweep`, with `statistics` validated.

    A shard's result holds the mergeable `Summary` of its runs. `finalize_result` converts it to estimates.
    """

    def __init__(
        self,
        model: Model,
        grid: Grid,
        round_count: int,
        times: np.ndarray,
        runs: object,
        seed: int,
        statistics: list[str],
        bins: object,
        passage: FirstPassage | None,
        precision: PrecisionOption,
        until: Stable | None = None,
    ) -> None:
        self.model = model
        self.grid = grid
        self.times = times
        run_count = validate_integer("runs", runs, 1, MAX_RUNS)
        bin_count = validate_integer("bins", bins, 1, MAX_BINS) if "histogram" in statistics else None
        recorders = _make_recorders(model, statistics, passage)

        game = model.game
        values_per_round = game.n_players * max(game.shape) * (len(ESTIMATE_NAMES) + (bin_count or 0))
        if "outcomes" in statistics:
            values_per_round += len(ESTIMATE_NAMES) * math.prod(game.shape)
        if "limit_cycle" in statistics:
            values_per_round += len(ESTIMATE_NAMES) * (len(CYCLE_VARIABLE_NAMES) + game.n_players)
        self._bytes_per_point = 8 * len(times) * values_per_round
        require_memory(
            grid.size * self._bytes_per_point,
            f"The result for {grid.size:,} points at {len(times):,} rounds",
            "Ask for fewer rounds (at, every), a coarser grid or fewer statistics.",
        )
        self._job = Job.from_arguments(
            model, grid, recorders, round_count, times, run_count, seed, precision, SummaryReducer(bin_count), until
        )
        self.settings = {
            "seed": self._job.seed,
            "runs": run_count,
            "rounds": times[-1].item(),
            "precision": self._job.precision.name,
            "method": "simulate",
            "statistics": statistics,
            "bins": bin_count,
        }
        if passage is not None:
            self.settings["passage"] = describe_passage(passage, game)
        if until is not None:
            self.settings["until"] = repr(until)

    def plan_shards(self, has_gpus: bool) -> ShardPlan:
        """About `TARGET_SHARD_COUNT` shards. Their sides are powers of two, so that any engine's tiles divide them."""
        point_count = self.grid.size
        run_count = self._job.run_count
        steps_per_run = max(int(self.times[-1]) * self.model.steps_per_round, 1)
        total_steps = point_count * run_count * steps_per_run
        steps_per_shard = min(max(total_steps // TARGET_SHARD_COUNT, MIN_SHARD_STEPS), MAX_SHARD_STEPS)
        elements_per_shard = steps_per_shard // steps_per_run
        min_points = MIN_SHARD_POINTS
        if has_gpus and gains_from_gpu(point_count * run_count, steps_per_run):
            elements_per_shard = max(elements_per_shard, MIN_GPU_SHARD_ELEMENTS, MIN_GPU_SHARD_STEPS // steps_per_run)
            min_points = MAX_POINTS_PER_THREAD
        runs_per_shard = round_down_to_power_of_two(elements_per_shard // min(point_count, min_points))
        runs_per_shard = min(max(runs_per_shard, MIN_SHARD_RUNS), run_count)
        max_points = MAX_SHARD_BYTES // self._bytes_per_point
        points_per_shard = min(max(elements_per_shard // runs_per_shard, min_points), max_points)
        return ShardPlan(point_count, run_count, round_down_to_power_of_two(points_per_shard), runs_per_shard)

    def compute_shards(
        self,
        plan: ShardPlan,
        shards: Iterable[Shard],
        threads: int | None,
        on_progress: ProgressCallback,
        on_fallback: FallbackCallback,
    ) -> Iterator[tuple[Shard, ShardResult]]:
        """A shard's chunks are merged in a fixed order, so the result does not depend on the threads or devices."""
        chunk_results = map_batch(
            self._job.batch,
            self._job.select_placement(),
            _concatenate_segments,
            spans=shards,
            max_span_shape=plan.max_shard_shape,
            threads=threads,
            on_progress=on_progress,
            on_fallback=on_fallback,
        )
        summaries: list[Summary] = []  # One for each range of points in the current shard.
        for chunk, summary, engine in chunk_results:
            shard = chunk.span
            if (chunk.points.start, chunk.runs.start) == (shard.points.start, shard.runs.start):
                summaries.clear()  # A new shard, or the same one again after a fallback.
            if chunk.runs.start == shard.runs.start:
                summaries.append(summary)
            else:
                summaries[-1] = summaries[-1].merge_with(summary)
            if chunk.ends_span:
                result = _to_shard_result(jax.tree.map(lambda *arrays: np.concatenate(arrays), *summaries))
                yield shard, result._replace(engine=engine)

    def merge_results(self, earlier: ShardResult, later: ShardResult) -> ShardResult:
        return _to_shard_result(_to_summary(earlier).merge_with(_to_summary(later)))

    def finalize_result(self, result: ShardResult, points: range) -> ShardResult:
        job = self._job
        game = self.model.game
        summary = _to_summary(result)
        moments = _unflatten_moments(job.batch.loop.shapes.record, summary.moments)
        for player, policy_moments in enumerate(moments["policy"]):
            is_invalid = policy_moments.count[..., 0] < job.run_count  # The count excludes runs whose policy is NaN.
            if is_invalid.any():
                row, time_index = np.argwhere(is_invalid)[0]
                raise job.make_invalid_policy_error(points[row], player, time_index)

        player_estimates = [policy_moments.compute_estimates() for policy_moments in moments["policy"]]
        variables = {
            name: Variable(("round", "player", "action"), stack_players(arrays))
            for name, arrays in zip(ESTIMATE_NAMES, zip(*player_estimates))
        }
        coordinates: dict[str, Any] = {}
        if summary.histogram is not None:
            bin_count = summary.histogram.shape[-1]
            # `stack_players` needs the actions last, so the bins lead meanwhile.
            player_counts = np.split(np.moveaxis(np.asarray(summary.histogram), -1, 0), np.cumsum(game.shape)[:-1], -1)
            counts = np.moveaxis(stack_players(player_counts, fill_value=0), 0, -1)
            variables["histogram"] = Variable(("round", "player", "action", "bin"), counts)
            coordinates["bin"] = (np.arange(bin_count) + 0.5) / bin_count
        if "payoffs" in moments:
            variables |= _make_estimate_variables("payoff", ("player",), moments["payoffs"])
        if "outcomes" in moments:
            variables |= _make_estimate_variables("frequency", ("outcome",), moments["outcomes"])
            coordinates["outcome"] = get_outcome_labels(game)
        if "passage" in moments:
            variables |= _make_passage_variables(moments["passage"], job.run_count, self.times)
        if STOP_RECORD in moments:
            variables |= _make_stop_variables(moments[STOP_RECORD], job.run_count)
        for name, cycle_moments in zip(CYCLE_VARIABLE_NAMES, moments.get("limit_cycle", ())):
            if cycle_moments is not None:
                variables |= _make_estimate_variables(name, ("player",) * (name == "cycle_payoff"), cycle_moments)
        return ShardResult(variables, coordinates)


def _make_recorders(model: Model, statistics: list[str], passage: FirstPassage | None) -> dict[str, Recorder]:
    """The recorders by name. The sorted names determine the column order in stored shards, so they must not change."""
    recorders: dict[str, Recorder] = {"policy": PolicyRecorder()}
    if "payoffs" in statistics:
        recorders["payoffs"] = MeanPayoffsRecorder()
    if "outcomes" in statistics:
        outcome_count = math.prod(model.game.shape)
        if outcome_count > MAX_OUTCOMES:
            raise InputError(
                f"This game has {outcome_count:,} outcomes; statistics='outcomes' is limited to {MAX_OUTCOMES:,}."
            )
        recorders["outcomes"] = OutcomeFrequenciesRecorder()
    if "limit_cycle" in statistics:
        require_deterministic_play(model)
        recorders["limit_cycle"] = LimitCycleRecorder()
    if passage is not None:
        recorders["passage"] = make_passage_recorder(passage, model)
    return recorders


def _concatenate_segments(chunk: Chunk, segments: Segments) -> Summary:
    """A chunk's summary at all recorded rounds, without the padding of each segment's time axis."""

    def remove_padding(time_slice: slice, summary: Summary) -> Summary:
        return jax.tree.map(lambda array: array[:, : time_slice.stop - time_slice.start], summary)

    summaries = [remove_padding(time_slice, summary) for time_slice, summary in segments]
    return jax.tree.map(lambda *arrays: np.concatenate(arrays, 1), *summaries)


def _to_shard_result(summary: Summary) -> ShardResult:
    variables = {
        name: Variable(("round", "column"), np.asarray(array))
        for name, array in zip(STORED_MOMENT_NAMES, summary.moments)
    }
    if summary.histogram is not None:
        variables["histogram"] = Variable(("round", "policy_column", "bin"), np.asarray(summary.histogram))
    return ShardResult(variables, {})


def _to_summary(result: ShardResult) -> Summary:
    arrays = {name: variable.values for name, variable in result.variables.items()}
    return Summary(Moments(*(arrays[name] for name in STORED_MOMENT_NAMES)), arrays.get("histogram"))


def _unflatten_moments(record_shapes: PyTree, moments: Moments) -> PyTree:
    """Split moments over (points, rounds, columns) into a `Moments` for each leaf of a record, in its pytree."""
    leaves, treedef = jax.tree.flatten(record_shapes)
    stops = np.cumsum([leaf.size for leaf in leaves])
    leaf_moments = [
        Moments(*(array[..., stop - leaf.size : stop].reshape(*array.shape[:2], *leaf.shape) for array in moments))
        for leaf, stop in zip(leaves, stops)
    ]
    return jax.tree.unflatten(treedef, leaf_moments)


def _make_estimate_variables(name: str, axes: tuple[str, ...], moments: Moments) -> dict[str, Variable]:
    """The mean, standard deviation and standard error, as `name`, `name_std` and `name_sem`."""
    suffixes = ("", "_std", "_sem")
    return {
        name + suffix: Variable(("round", *axes), array) for suffix, array in zip(suffixes, moments.compute_estimates())
    }


def _make_stop_variables(moments: Moments, run_count: int) -> dict[str, Variable]:
    """The fraction of runs that have stopped, and the estimates of the stop round. As for a passage, these are NaN
    while any run is censored.
    """
    uncensored_moments = moments._replace(count=np.where(moments.count < run_count, 0, moments.count))
    stopped = Variable(("round",), np.asarray(moments.count / run_count))
    return _make_estimate_variables("stop_round", (), uncensored_moments) | {"stopped": stopped}


def _make_passage_variables(moments: Moments, run_count: int, times: np.ndarray) -> dict[str, Variable]:
    """The estimates of the first-passage time, from the `moments` of the runs that have passed by each of `times`.

    While any run is censored, their mean is biased low, so `passage` is NaN. `passage_at_least` is the restricted mean
    `E[min(passage time, t)]`.
    """
    censored_fraction = (run_count - moments.count) / run_count
    uncensored_moments = moments._replace(count=np.where(censored_fraction > 0, 0, moments.count))
    restricted_mean = (1 - censored_fraction) * moments.mean + censored_fraction * times
    return _make_estimate_variables("passage", (), uncensored_moments) | {
        "passage_at_least": Variable(("round",), np.asarray(restricted_mean)),
        "censored": Variable(("round",), np.asarray(censored_fraction)),
    }
