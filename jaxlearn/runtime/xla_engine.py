"""The XLA engine for loops: SIMD tiles on a CPU, and plain `vmap` on any other device."""

import functools
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import NamedTuple, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxlearn.compiler.scalarize import ScalarizedFunction, split_into_rows, stack_rows
from jaxlearn.core.types import AnyArray, PyTree
from jaxlearn.runtime import prng
from jaxlearn.runtime.batch import (
    STEP_INDEX,
    Batch,
    Checkpoint,
    Chunk,
    InterruptibleElement,
    Loop,
    RandomStartElement,
    count_bytes,
)
from jaxlearn.runtime.batch_planning import (
    ChunkShape,
    DeviceProfile,
    WorkloadSize,
    get_device_profile,
    plan_loop_chunks,
)
from jaxlearn.runtime.compilation import compile_executable
from jaxlearn.runtime.engines import Placement
from jaxlearn.runtime.loops import LoopBody
from jaxlearn.runtime.reductions import SummaryReducer
from jaxlearn.runtime.stopping import StoppableTile


class CallArguments(NamedTuple):
    """One call advances its runs from step `begin` through `save_steps`, and records at each."""

    first_run: int | jax.Array
    run_count: int | jax.Array
    point_count: int | jax.Array
    begin: int | jax.Array
    save_steps: AnyArray

    def to_array(self) -> np.ndarray:
        """One array is quicker to transfer than five."""
        return np.concatenate([np.array(self[:-1]), self.save_steps]).astype(np.uint32)

    @classmethod
    def from_array(cls, array: jax.Array) -> "CallArguments":
        return cls(array[0], array[1], array[2], array[3], array[4:])


class _CallResult(NamedTuple):
    """The new carry, the records or their summary, and for a loop that can stop, each tile's count of stopped runs."""

    carry: PyTree
    output: PyTree
    stopped_counts: jax.Array | None


@dataclass(frozen=True)
class ChunkFunction:
    """The compiled call that advances a chunk: `vmap` over runs and points, `scan` over the save steps."""

    loop: Loop
    reducer: SummaryReducer | None
    shape: ChunkShape
    profile: DeviceProfile

    def get_argument_shapes(self) -> tuple[PyTree, ...]:
        shape = self.shape
        shapes = self.loop.shapes

        def add_axes(sizes: tuple[int, ...], tree: PyTree) -> PyTree:
            return jax.tree.map(lambda leaf: jax.ShapeDtypeStruct(sizes + leaf.shape, leaf.dtype), tree)

        return (
            shapes.shared,
            prng.get_schedule_shape(shapes.draw_count, self.loop.precision.word_count),
            add_axes((shape.group_count, shape.group_size), shapes.point),
            add_axes((shape.tile_count, shape.lane_count), shapes.checkpoint),
            CallArguments(0, 0, 0, 0, np.zeros(shape.save_count)).to_array(),
            add_axes((shape.group_count, shape.group_size, shape.tile_count, shape.lane_count), shapes.carry),
        )

    def __call__(
        self,
        shared: PyTree,
        key_schedules: jax.Array,
        points: PyTree,
        checkpoints: Checkpoint | None,
        packed_arguments: jax.Array,
        carry: PyTree,
    ) -> _CallResult:
        """The result, `points` and `carry` lead with (groups, points), and `checkpoints` with (tiles, lanes)."""
        arguments = CallArguments.from_array(packed_arguments)
        group_size = self.shape.group_size

        def advance_group(inputs: tuple[jax.Array, PyTree, PyTree]) -> _CallResult:
            first_point, points, carry = inputs
            # A group of padding takes no steps.
            run_count = jnp.where(first_point < arguments.point_count, arguments.run_count, 0)

            def advance_point(point: PyTree, carry: PyTree) -> _CallResult:
                element = cast(InterruptibleElement, self.loop.bind(shared, point))
                point_arguments = arguments._replace(run_count=run_count)
                return self._advance_point(element, key_schedules, checkpoints, point_arguments, carry)

            return _map_in_lockstep(advance_point, group_size)(points, carry)

        first_points = jnp.arange(self.shape.group_count, dtype=np.uint32) * group_size
        return _map_sequentially(advance_group, (first_points, points, carry))

    def _advance_point(
        self,
        element: InterruptibleElement,
        key_schedules: jax.Array,
        checkpoints: Checkpoint | None,
        arguments: CallArguments,
        carry: PyTree,
    ) -> _CallResult:
        """Advance one point's tiles in turn. Inside a tile the carry is held as rows: one array for each scalar."""
        shapes = self.loop.shapes
        lane_count = self.shape.lane_count
        is_cpu = self.profile.is_cpu
        # The limit ignores the chunk's shape, so that a run's sums are rounded alike in every job.
        max_size = self.profile.max_scalarized_size
        if shapes.vector_size is not None:
            max_size = min(max_size, shapes.vector_size - 1)
        # One run gains nothing from fusion barriers, but without them XLA copies a large state in every step.
        use_barriers = is_cpu and (lane_count * self.shape.group_size > 1 or shapes.has_large_state)
        lane_axis = -1 if is_cpu else 0
        scalarize = functools.partial(
            ScalarizedFunction, max_scalar_count=max_size, fuse=use_barriers, runs_last=is_cpu
        )
        word_shapes = [[STEP_INDEX] * self.loop.precision.word_count] * (2 * len(key_schedules))
        step = scalarize(element.step, shapes.carry, word_shapes, STEP_INDEX)
        record = scalarize(element.record, shapes.carry, STEP_INDEX)
        # An axis of None marks a row that no draw affects, so that the lanes share one value. A single run has no
        # lane axis at all, so that XLA indexes its arrays directly.
        row_axes = None
        step_tile: Callable[..., PyTree] = step
        if lane_count > 1:
            # Runs that stop or resume differ in their step counts, so they share no row.
            shares_rows = not shapes.can_stop and checkpoints is None
            row_axes = step.infer_carry_axes(slice(len(jax.tree.leaves(shapes.carry)) if shares_rows else 0, -1))
            step_tile = jax.vmap(step, (row_axes, 0, None), row_axes, axis_size=lane_count)
        record_tile = jax.vmap(record, (lane_axis, None), -1, axis_size=lane_count)
        initial_carry = element.start()
        get_stop_step = scalarize(element.get_stop_step, shapes.carry) if shapes.can_stop else None
        run_loop = self.profile.select_loop(self.shape)

        def select_first_lane(row: jax.Array) -> jax.Array:
            return lax.index_in_dim(row, 0, lane_axis, keepdims=False)

        def broadcast_to_lanes(value: jax.Array) -> jax.Array:
            return jnp.moveaxis(lax.broadcast(value, (lane_count,)), 0, lane_axis)

        def advance_tile(inputs: tuple[jax.Array, Checkpoint | None, PyTree]) -> _CallResult:
            run_offsets, checkpoints, carry = inputs
            runs = arguments.first_run + run_offsets
            save_steps = jnp.where(run_offsets[0] < arguments.run_count, arguments.save_steps, arguments.begin)
            run_indices, step_offsets = jax.tree.map(
                lambda row: row[0] if lane_count == 1 else row, (runs, checkpoints and checkpoints.step_count)
            )

            def draw_words(step_index: jax.Array) -> PyTree:
                counter = step_index if step_offsets is None else step_index + step_offsets
                return prng.draw_words(key_schedules, run_indices, counter)

            advance_rows: Callable[..., PyTree] = functools.partial(run_loop, LoopBody(draw_words, step_tile))
            stoppable = None
            if get_stop_step is not None:
                stoppable = StoppableTile(advance_rows, get_stop_step, run_offsets < arguments.run_count, lane_axis)
                advance_rows = stoppable.advance_until_stopped

            def advance_to_save(state: tuple[PyTree, PyTree], end: jax.Array) -> tuple[PyTree, PyTree]:
                begin, rows = state
                rows = _map_shared_rows(select_first_lane, row_axes, rows)
                rows = advance_rows(begin, end, rows)
                rows = _map_shared_rows(broadcast_to_lanes, row_axes, rows)
                return (end, rows), stack_rows(shapes.record, record_tile(rows, end), lane_count)

            is_first_call = arguments.begin == 0
            start_carry = jax.tree.map(lambda leaf: leaf[None], initial_carry)
            if checkpoints is not None:
                start_carry = jax.vmap(element.resume)(checkpoints)
            elif shapes.has_random_start:
                sample_start = functools.partial(cast(RandomStartElement, element).sample_start, initial_carry)
                start_carry = jax.vmap(sample_start)(prng.draw_words(key_schedules, runs, jnp.uint32(0)))
            carry = jax.tree.map(lambda new, old: jnp.where(is_first_call, new, old), start_carry, carry)
            rows = _move_axis(split_into_rows(carry, max_size, 0), 0, lane_axis)
            (_, rows), records = lax.scan(advance_to_save, (arguments.begin, rows), save_steps)
            carry = stack_rows(shapes.carry, _move_axis(rows, lane_axis, 0), lane_count, axis=0)
            return _CallResult(carry, records, stoppable and stoppable.count_stopped(save_steps[-1], rows))

        run_offsets = jnp.arange(self.shape.runs_per_chunk, dtype=np.uint32).reshape(-1, lane_count)
        result = _map_sequentially(advance_tile, (run_offsets, checkpoints, carry))
        if self.reducer is None:
            return result
        return result._replace(output=self.reducer(result.output, run_offsets < arguments.run_count))


class _LoadedChunkFunction(NamedTuple):
    """The executable on one device, with the arguments that are the same for all chunks."""

    executable: Callable[..., PyTree]
    shared: PyTree
    key_schedules: AnyArray
    zero_carry: PyTree


class XlaRunner:
    """A batch whose spans have at most `span_shape` points and runs, planned for XLA."""

    def __init__(self, batch: Batch, placement: Placement, span_shape: tuple[int, int]) -> None:
        shapes = batch.loop.shapes
        profile = get_device_profile(placement.devices[0])
        workload = WorkloadSize(
            *span_shape,
            np.diff(batch.save_steps, prepend=0),
            np.dtype(batch.loop.precision.dtype).itemsize,
            count_bytes(shapes.record),
            count_bytes(shapes.carry),
            batch.point_bytes,
            shapes.has_sparse_updates,
            shapes.has_slow_operations,
            batch.min_step_count,
        )
        shape = plan_loop_chunks(profile, workload)
        self.points_per_chunk = shape.points_per_chunk
        self.runs_per_chunk = shape.runs_per_chunk
        self._batch = batch
        self._placement = placement
        self._function = ChunkFunction(batch.loop, batch.reducer, shape, profile)
        self._loaded: dict[jax.Device, _LoadedChunkFunction] = {}
        self._locks = {device: threading.Lock() for device in placement.devices}

    def get_thread_count(self, threads: int | None) -> int:
        return self._placement.count_threads(threads)

    @contextmanager
    def open_chunk(self, chunk: Chunk, device: jax.Device) -> Iterator["_XlaChunkState"]:
        shape = self._function.shape
        points = {
            name: array.reshape(shape.group_count, shape.group_size, *array.shape[1:])
            for name, array in self._batch.get_point_values(chunk.points.start, shape.points_per_chunk).items()
        }
        checkpoints = jax.tree.map(
            lambda array: array.reshape(shape.tile_count, shape.lane_count, *array.shape[1:]),
            self._batch.get_checkpoints(chunk.runs.start, shape.runs_per_chunk),
        )
        loaded = self._load_function(device)
        executable = functools.partial(loaded.executable, loaded.shared, loaded.key_schedules, points, checkpoints)
        yield _XlaChunkState(self._function, executable, chunk, loaded.zero_carry)

    def _load_function(self, device: jax.Device) -> _LoadedChunkFunction:
        """Loading on first use means that an idle device costs nothing."""
        batch = self._batch
        with self._locks[device], jax.enable_x64(True):
            if device not in self._loaded:
                key_schedules = prng.derive_key_schedules(
                    batch.seed, batch.loop.shapes.draw_count, batch.loop.precision.word_count
                )
                # The first call ignores the carry's values.
                carry_shapes = self._function.get_argument_shapes()[-1]
                zero_carry = jax.tree.map(lambda leaf: np.zeros(leaf.shape, leaf.dtype), carry_shapes)
                constants = (batch.shared, key_schedules, zero_carry)
                # Transferring the constants once pays only if there are several chunks.
                if batch.point_count > self.points_per_chunk or batch.run_count > self.runs_per_chunk:
                    constants = jax.device_put(constants, device)
                self._loaded[device] = _LoadedChunkFunction(compile_executable(self._function, device), *constants)
        return self._loaded[device]


class _XlaChunkState:
    def __init__(self, function: ChunkFunction, executable: Callable[..., PyTree], chunk: Chunk, carry: PyTree) -> None:
        self.max_step_count = function.profile.compute_max_step_count(function.shape)
        self.max_save_count = function.shape.save_count
        self.stopped_count = 0
        self._executable = executable
        self._chunk = chunk
        self._carry = carry
        self._save_axis = 2 if function.reducer is None else 1
        self._final_output: PyTree = None

    def advance(self, begin: int, end: int, save_steps: np.ndarray) -> PyTree:
        if self._final_output is not None:  # The last call's last record was made after every run had stopped.
            return jax.tree.map(lambda x: x.take([-1] * len(save_steps), self._save_axis), self._final_output)
        chunk = self._chunk
        padded_steps = np.full(self.max_save_count, end)
        padded_steps[: len(save_steps)] = save_steps
        arguments = CallArguments(chunk.runs.start, len(chunk.runs), len(chunk.points), begin, padded_steps)
        with jax.enable_x64(True):
            self._carry, output, stopped_counts = self._executable(arguments.to_array(), self._carry)
        jax.block_until_ready(output)
        if stopped_counts is not None:
            self.stopped_count = int(np.asarray(stopped_counts).sum())
        has_finished = self.stopped_count == len(chunk.points) * len(chunk.runs)
        if not (len(save_steps) or has_finished):
            return None
        output = jax.tree.map(lambda x: np.asarray(x).reshape(x.shape[0] * x.shape[1], *x.shape[2:]), output)
        if has_finished:
            self._final_output = output
        return output


def _map_shared_rows(function: Callable[[jax.Array], jax.Array], axes: PyTree, rows: PyTree) -> PyTree:
    """`rows`, with `function` applied to the leaves whose entry in `axes` is `None`."""
    return jax.tree.map(
        lambda axis, subtree: jax.tree.map(function, subtree) if axis is None else subtree,
        axes,
        rows,
        is_leaf=lambda axis: axis is None,
    )


def _move_axis(tree: PyTree, source: int, destination: int) -> PyTree:
    return jax.tree.map(lambda leaf: jnp.moveaxis(leaf, source, destination), tree)


def _map_single_row(function: Callable[..., PyTree], *trees: PyTree) -> PyTree:
    """`function` over a leading axis of length 1, with no loop or batch to compile."""
    output = function(*jax.tree.map(lambda leaf: leaf[0], trees))
    return jax.tree.map(lambda leaf: jnp.asarray(leaf)[None], output)


def _map_sequentially(function: Callable[..., PyTree], inputs: tuple[PyTree, ...]) -> PyTree:
    return _map_single_row(function, inputs) if len(inputs[0]) == 1 else lax.map(function, inputs)


def _map_in_lockstep(function: Callable[..., PyTree], length: int) -> Callable[..., PyTree]:
    return functools.partial(_map_single_row, function) if length == 1 else jax.vmap(function, axis_size=length)
