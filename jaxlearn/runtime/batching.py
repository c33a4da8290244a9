"""The batching primitive: map a loop for one element over points and runs, on any engine."""

import itertools
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager
from pathlib import Path
from typing import NamedTuple, Protocol

import jax

from jaxlearn.core.errors import InputError
from jaxlearn.core.types import PyTree
from jaxlearn.runtime.batch import Batch, Chunk, ChunkState, Span
from jaxlearn.runtime.engines import ENGINE_VARIABLE, Placement
from jaxlearn.runtime.kernels.device import KernelError
from jaxlearn.runtime.threads import CancellationCheck, map_in_threads
from jaxlearn.runtime.xla_engine import XlaRunner

type Segments = Iterator[tuple[slice, PyTree]]
"""A chunk's output, a few save steps at a time: their positions, and arrays as from `ChunkState.advance`."""


class Runner(Protocol):
    """A batch, planned for one engine."""

    points_per_chunk: int
    runs_per_chunk: int

    def get_thread_count(self, threads: int | None) -> int:
        """The host threads that work on chunks, given the caller's `threads`."""

    def open_chunk(self, chunk: Chunk, device: jax.Device) -> AbstractContextManager[ChunkState]: ...


class ChunkResult[Result](NamedTuple):
    chunk: Chunk
    value: Result
    engine: str


def warn_of_fallback(cause: str) -> None:
    warnings.warn(
        f"This job runs on XLA, which is much slower on a GPU, because its generated kernel failed: {cause}",
        RuntimeWarning,
        skip_file_prefixes=(str(Path(__file__).parents[1]),),
    )


def map_batch[Result](
    batch: Batch,
    placement: Placement,
    collect: Callable[[Chunk, Segments], Result],
    *,
    spans: Iterable[Span] | None = None,
    max_span_shape: tuple[int, int] | None = None,
    threads: int | None = None,
    on_progress: Callable[[float], None] = lambda count: None,
    on_fallback: Callable[[str], None] = warn_of_fallback,
    create_xla_runner: Callable[[Batch, Placement, tuple[int, int]], Runner] = XlaRunner,
) -> Iterator[ChunkResult[Result]]:
    """Run the batch in chunks, and yield each chunk's result in order.

    Args:
        batch: The loop and its inputs.
        placement: The engine and the devices.
        collect: Consumes a chunk's output on a worker thread, and returns its result.
        spans: The parts of the batch to run; by default all of it.
        max_span_shape: The largest numbers of points and runs in a span.
        threads: The number of host threads.
        on_progress: Called with each further count of completed elements, which may be fractional.
        on_fallback: Called with the cause if a generated kernel fails and XLA takes over. The unfinished span then
            starts again from its first chunk.
        create_xla_runner: Plans the batch for XLA. `BatchedFunction` replaces the default, which is for loops.
    """
    spans = [Chunk(range(batch.point_count), range(batch.run_count))] if spans is None else spans
    span_shape = max_span_shape or (batch.point_count, batch.run_count)

    def run_chunks(runner: Runner, spans: Iterable[Span], engine: str) -> Iterator[ChunkResult[Result]]:
        def run_chunk(task: tuple[Chunk, jax.Device], check_cancellation: CancellationCheck) -> ChunkResult[Result]:
            chunk, device = task
            with runner.open_chunk(chunk, device) as state:
                segments = _iterate_segments(batch, chunk, state, check_cancellation, on_progress)
                return ChunkResult(chunk, collect(chunk, segments), engine)

        tasks = zip(_split_spans(spans, runner), itertools.cycle(placement.devices))
        return map_in_threads(run_chunk, tasks, runner.get_thread_count(threads))

    if placement.engine != "xla":
        from jaxlearn.runtime.kernels.runner import KernelRunner

        started_spans, spans = itertools.tee(spans)
        try:
            for result in run_chunks(KernelRunner(batch, placement, span_shape), started_spans, placement.engine):
                if result.chunk.ends_span:
                    next(spans)
                yield result
            return
        except KernelError as error:
            if not placement.may_fall_back:
                raise InputError(f"{ENGINE_VARIABLE}={placement.engine} cannot run this job: {error}") from error
            on_fallback(str(error))
            placement = Placement("xla", error.fallback_devices or placement.devices)
    yield from run_chunks(create_xla_runner(batch, placement, span_shape), spans, "xla")


def _split_spans(spans: Iterable[Span], runner: Runner) -> Iterator[Chunk]:
    for span in spans:
        for point in range(0, len(span.points), runner.points_per_chunk):
            points = span.points[point : point + runner.points_per_chunk]
            for run in range(0, len(span.runs), runner.runs_per_chunk):
                yield Chunk(points, span.runs[run : run + runner.runs_per_chunk], span)


def _iterate_segments(
    batch: Batch,
    chunk: Chunk,
    state: ChunkState,
    check_cancellation: CancellationCheck,
    on_progress: Callable[[float], None],
) -> Segments:
    save_steps = batch.save_steps
    begin = 0
    saved_count = 0
    element_count = len(chunk.points) * len(chunk.runs)
    running_count = element_count
    completed_count = 0.0
    while saved_count < len(save_steps):
        check_cancellation()
        pending_steps = save_steps[saved_count : saved_count + state.max_save_count]
        end = int(pending_steps[-1])
        if running_count:  # Once all runs have stopped, a call takes no steps.
            end = min(end, begin + state.max_step_count)
        due_steps = pending_steps[pending_steps <= end]
        output = state.advance(begin, end, due_steps)
        running_count = element_count - getattr(state, "stopped_count", 0)
        previous_count = completed_count
        completed_count = element_count - running_count * (1 - end / max(save_steps[-1], 1))
        on_progress(completed_count - previous_count)
        if len(due_steps):
            unpadded_output = jax.tree.map(lambda array: array[: len(chunk.points)], output)
            yield slice(saved_count, saved_count + len(due_steps)), unpadded_output
        begin = end
        saved_count += len(due_steps)
