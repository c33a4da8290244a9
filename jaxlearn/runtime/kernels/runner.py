"""Plan a batch for a generated kernel, and advance its chunks in launches of bounded duration."""

import functools
import math
import threading
import time
import weakref
from collections.abc import Iterator
from contextlib import contextmanager

import jax
import numpy as np

from jaxlearn.compiler.cuda.kernel import GeneratedKernel
from jaxlearn.core.types import PyTree
from jaxlearn.runtime import prng
from jaxlearn.runtime.batch import STEP_INDEX, Batch, Chunk, Loop, count_bytes
from jaxlearn.runtime.batch_planning import MAX_POINTS_PER_THREAD, round_down_to_power_of_two
from jaxlearn.runtime.engines import Placement
from jaxlearn.runtime.kernels.device import KernelDevice, KernelError, Stream, upload_array
from jaxlearn.runtime.kernels.host_device import HostDevice, get_compiler_command
from jaxlearn.runtime.kernels.launch import BoundKernel
from jaxlearn.runtime.kernels.loop_program import LoopArguments, LoopProgram
from jaxlearn.runtime.kernels.self_test import run_self_test
from jaxlearn.runtime.kernels.summaries import RecordSummarizer, count_summary_bytes
from jaxlearn.runtime.resources import resolve_thread_count

MAX_THREAD_CARRY_BYTES = 256
"""The carries of a thread's points must stay in registers."""
RUN_CHUNK_DIVISOR = 4
"""A point's runs are split into chunks smaller than a device, so that copies overlap kernels and GPUs share a point."""
STREAMS_PER_GPU = 4
MAX_TRANSFER_BYTES = 2**25
LAUNCH_SECONDS = 0.2
"""The longest that a launch should take, so that progress and Ctrl-C are prompt."""
MAX_STEP_GROWTH = 64
"""The largest ratio of a launch's step count to that of the previous launch."""

_DEVICE_LOCK = threading.Lock()


def select_points_per_thread(loop: Loop, point_count: int) -> int:
    """The result does not depend on the run count, so that changing the run count causes no compilation."""
    if not loop.shapes.draw_count or loop.shapes.can_stop:  # Points share only random words, while all of them run.
        return 1
    limit = min(MAX_POINTS_PER_THREAD, point_count, MAX_THREAD_CARRY_BYTES // max(count_bytes(loop.shapes.carry), 1))
    return round_down_to_power_of_two(limit)


def open_device(engine: str, device: jax.Device) -> KernelDevice:
    """The engine's handle of `device`, which has passed the known-answer test."""
    with _DEVICE_LOCK:
        return _open_tested_device(get_compiler_command() if engine == "host" else device.local_hardware_id)


@functools.cache
def _open_tested_device(identifier: tuple[str, ...] | int) -> KernelDevice:
    """`identifier` is the host engine's compiler command, or a CUDA device number."""
    if isinstance(identifier, tuple):
        device: KernelDevice = HostDevice(identifier)
    else:
        try:
            from jaxlearn.runtime.kernels.cuda_device import CudaDevice
        except ImportError as error:
            raise KernelError(f"{error}. Install jaxlearn's cuda extra.") from error
        device = CudaDevice(identifier)
    run_self_test(device)
    return device


class LaunchTimer:
    """Estimates how many steps of a kernel fit in `LAUNCH_SECONDS`. The length of a launch changes no result."""

    def __init__(self) -> None:
        self.step_count = 1
        self._min_seconds = math.inf

    def record_launch(self, step_count: int, seconds: float) -> None:
        # Where a launch's fixed cost alone exceeds the target, fewer steps would only repeat that cost.
        self._min_seconds = min(self._min_seconds, seconds)
        target_seconds = max(LAUNCH_SECONDS, 2 * self._min_seconds)
        estimate = round(step_count * min(target_seconds / max(seconds, 1e-9), MAX_STEP_GROWTH))
        # A launch that ends early at a save step underestimates, so it can only raise the step count.
        self.step_count = max(estimate, 1 if seconds > target_seconds else self.step_count)


# A kernel's timers are released with it, when it leaves the compilation cache.
_LAUNCH_TIMERS: weakref.WeakKeyDictionary[GeneratedKernel, dict[tuple[KernelDevice, int], LaunchTimer]] = (
    weakref.WeakKeyDictionary()
)


def _get_launch_timer(kernel: GeneratedKernel, device: KernelDevice, thread_count: int) -> LaunchTimer:
    """Launches of a kernel share a timer if their thread counts have the same bit length."""
    timers = _LAUNCH_TIMERS.setdefault(kernel, {})
    return timers.setdefault((device, thread_count.bit_length()), LaunchTimer())


class KernelRunner:
    """A batch whose spans have at most `span_shape` points and runs, planned for a generated kernel.

    Sums over runs depend on `runs_per_chunk`, so it depends only on the batch and the device model.
    """

    def __init__(self, batch: Batch, placement: Placement, span_shape: tuple[int, int]) -> None:
        loop = batch.loop
        shapes = loop.shapes
        point_count, run_count = span_shape
        device = open_device(placement.engine, placement.devices[0])
        self.batch = batch
        self.program = LoopProgram(loop, select_points_per_thread(loop, batch.point_count))
        schedules = prng.derive_key_schedules(batch.seed, shapes.draw_count, loop.precision.word_count)
        self.kernel = BoundKernel(self.program, (batch.shared, schedules))
        self._placement = placement

        group_size = self.program.points_per_thread
        thread_bytes = self.kernel.workspace_bytes + group_size * count_bytes(shapes.record)
        thread_bytes += count_bytes(shapes.checkpoint)
        max_thread_count = max(min(device.threads_per_chunk, device.memory_budget // max(thread_bytes, 1)), 1)
        max_run_count = min(max_thread_count, device.threads_per_chunk // RUN_CHUNK_DIVISOR)
        run_chunk_count = math.ceil(run_count / max_run_count)
        if batch.reducer is None:
            transfer_chunk_count = math.ceil(self.count_transfer_bytes(run_count) / MAX_TRANSFER_BYTES)
            run_chunk_count = max(run_chunk_count, transfer_chunk_count, len(placement.devices))
        self.runs_per_chunk = math.ceil(run_count / run_chunk_count)
        group_count = min(
            max_thread_count // self.runs_per_chunk,
            MAX_TRANSFER_BYTES // (group_size * self.count_transfer_bytes(self.runs_per_chunk)),
            math.ceil(point_count / (group_size * len(placement.devices))),
        )
        self.points_per_chunk = group_size * max(group_count, 1)

    def count_transfer_bytes(self, run_count: int) -> int:
        """The bytes that the host reads for one point at one save step."""
        reducer = self.batch.reducer
        record = self.batch.loop.shapes.record
        return run_count * count_bytes(record) if reducer is None else count_summary_bytes(reducer, record)

    def get_thread_count(self, threads: int | None) -> int:
        devices = self._placement.devices
        if self._placement.engine == "host":
            return resolve_thread_count(threads, devices[0])
        return (
            max(resolve_thread_count(threads, devices[0]), len(devices)) if threads else STREAMS_PER_GPU * len(devices)
        )

    @contextmanager
    def open_chunk(self, chunk: Chunk, device: jax.Device) -> Iterator["_KernelChunkState"]:
        kernel_device = open_device(self._placement.engine, device)
        with kernel_device.open_stream() as stream:
            yield _KernelChunkState(self, chunk, kernel_device, stream)


class _KernelChunkState:
    """The `ChunkState` of a generated kernel: the carries are in its workspace, and the records in device memory."""

    def __init__(self, runner: KernelRunner, chunk: Chunk, device: KernelDevice, stream: Stream) -> None:
        batch = runner.batch
        record = batch.loop.shapes.record
        group_count = math.ceil(len(chunk.points) / runner.program.points_per_thread)
        point_count = group_count * runner.program.points_per_thread
        run_count = len(chunk.runs)
        element_count = point_count * run_count
        save_capacity = min(
            device.memory_budget // 2 // (element_count * count_bytes(record)),
            MAX_TRANSFER_BYTES // (point_count * runner.count_transfer_bytes(run_count)),
            len(batch.save_steps),
        )
        self.max_save_count = max(save_capacity, 1)
        self._stream = stream
        self._record = record
        self._thread_count = group_count * run_count
        self.stopped_count = 0
        can_stop = batch.loop.shapes.can_stop
        # Launches get faster as runs stop, so their times do not predict those of another chunk.
        self._timer = (
            LaunchTimer() if can_stop else _get_launch_timer(runner.kernel.generated, device, self._thread_count)
        )
        self._launch = runner.kernel.prepare_launches(device, stream, self._thread_count)
        point_values = batch.get_point_values(chunk.points.start, point_count)
        self._arguments = LoopArguments(
            first_run=chunk.runs.start,
            run_count=run_count,
            point_count=point_count,
            begin=0,
            stop_count=0,
            save_count=0,
            stops=stream.allocate_memory((self.max_save_count + 1) * STEP_INDEX.dtype.itemsize),
            points={
                name: upload_array(stream, np.asarray(point_values[name], aval.dtype))
                for name, aval in batch.loop.shapes.point.items()
            },
            records=[
                stream.allocate_memory(self.max_save_count * element_count * count_bytes(leaf))
                for leaf in jax.tree.leaves(record)
            ],
            checkpoints=jax.tree.map(
                functools.partial(upload_array, stream), batch.get_checkpoints(chunk.runs.start, run_count)
            ),
            stop_steps=stream.allocate_memory(element_count * STEP_INDEX.dtype.itemsize) if can_stop else None,
        )
        self._summarizer = None
        if batch.reducer is not None:
            shape = (self.max_save_count, point_count, run_count)
            self._summarizer = RecordSummarizer(batch.reducer, record, shape, device, stream)

    @property
    def max_step_count(self) -> int:
        return self._timer.step_count

    def advance(self, begin: int, end: int, save_steps: np.ndarray) -> PyTree:
        start_time = time.perf_counter()
        stops = np.append(save_steps, end).astype(STEP_INDEX.dtype)
        self._stream.copy_to_device(self._arguments.stops, stops)
        arguments = self._arguments._replace(begin=begin, stop_count=len(stops), save_count=len(save_steps))
        self._launch(self._thread_count, arguments)
        self._stream.copy_to_host([])  # Wait for the launch, to time it.
        self._timer.record_launch(end - begin, time.perf_counter() - start_time)
        if arguments.stop_steps is not None:
            region = (arguments.stop_steps, self._thread_count * STEP_INDEX.dtype.itemsize)
            (stop_steps,) = self._stream.copy_to_host([region])
            self.stopped_count = int((stop_steps.view(STEP_INDEX.dtype) <= end).sum())
        if not len(save_steps):
            return None
        if self._summarizer is not None:
            return self._summarizer.summarize_records(arguments.records, len(save_steps))
        return self._read_records(len(save_steps))

    def _read_records(self, save_count: int) -> PyTree:
        leaves, treedef = jax.tree.flatten(self._record)
        batch_shape = (self._arguments.point_count, self._arguments.run_count)
        sizes = [save_count * math.prod(batch_shape) * count_bytes(leaf) for leaf in leaves]
        buffers = self._stream.copy_to_host(list(zip(self._arguments.records, sizes)))
        arrays = [
            buffer.view(leaf.dtype).reshape(save_count, *leaf.shape, *batch_shape)
            for buffer, leaf in zip(buffers, leaves)
        ]
        return jax.tree.unflatten(treedef, [np.moveaxis(array, -2, 0)[:, None] for array in arrays])
