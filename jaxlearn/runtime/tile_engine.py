"""The XLA engine for plain functions: a call takes a few tiles in turn, and maps the function over each with `vmap`."""

import copy
import functools
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import NamedTuple, Self

import jax
import jax.extend
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxlearn.compiler.tile_context import LANE_AXIS, Tile, trace_tile
from jaxlearn.core.types import AnyArray, PyTree
from jaxlearn.runtime.batch import Batch, Chunk
from jaxlearn.runtime.batch_planning import TileShape
from jaxlearn.runtime.compilation import FAST_COMPILE_OPTIONS, compile_executable
from jaxlearn.runtime.engines import Placement
from jaxlearn.runtime.static_tree import StaticTree

MIN_CPU_TRANSFER_BYTES = 2**14


@dataclass(frozen=True)
class TileFunction:
    """The compiled call for a chunk. See `BatchedFunction` for `function` and `tile_function`."""

    function: Callable[..., PyTree]
    tile_function: Callable[..., PyTree] | None
    constants: StaticTree
    element: StaticTree
    shape: TileShape
    is_cpu: bool

    @property
    def element_axis(self) -> int:
        """With the elements last, each scalar of a tile is one contiguous row, which the CPU vectorizes."""
        return -1 if self.tile_function is not None or (self.is_cpu and self.shape.lane_count > 1) else 0

    def get_argument_shapes(self) -> tuple[PyTree, ...]:
        size = self.shape.element_count
        elements = [
            jax.ShapeDtypeStruct((*leaf.shape, size) if self.element_axis else (size, *leaf.shape), leaf.dtype)
            for leaf in self.element.dynamic_shapes
        ]
        return self.constants.dynamic_shapes, elements, jax.ShapeDtypeStruct((), np.int32)

    def __call__(self, shared: list[jax.Array], elements: list[jax.Array], tile_count: jax.Array) -> PyTree:
        """The outputs of the first `tile_count` tiles, followed by zeros."""
        lane_count = self.shape.lane_count
        axis = self.element_axis
        map_tile = functools.partial(self._map_tile, self.constants.join_leaves(shared))
        if self.shape.tile_count == 1:
            return map_tile(elements)

        def slice_tile(index: jax.Array | int) -> list[jax.Array]:
            first = index * lane_count
            return [
                lax.dynamic_slice_in_dim(array, first, lane_count, axis % array.ndim, allow_negative_indices=False)
                for array in elements
            ]

        # The outputs' shapes are needed before the loop, and tracing twice is slow.
        jaxpr, output_shapes = jax.make_jaxpr(map_tile, return_shape=True)(slice_tile(0))

        def run_tile(index: jax.Array, outputs: list[jax.Array]) -> list[jax.Array]:
            first = index * lane_count
            return [
                lax.dynamic_update_slice_in_dim(output, tile, first, axis % tile.ndim, allow_negative_indices=False)
                for output, tile in zip(outputs, jax.extend.core.jaxpr_as_fun(jaxpr)(*slice_tile(index)))
            ]

        def allocate_output(tile: jax.ShapeDtypeStruct) -> jax.Array:
            shape = list(tile.shape)
            shape[axis] = self.shape.element_count
            return jnp.zeros(shape, tile.dtype)

        tiles, treedef = jax.tree.flatten(output_shapes)
        outputs = lax.fori_loop(np.int32(0), tile_count, run_tile, [allocate_output(tile) for tile in tiles])
        return jax.tree.unflatten(treedef, outputs)

    def _map_tile(self, constants: tuple[PyTree, ...], leaves: list[jax.Array]) -> PyTree:
        lane_count = self.shape.lane_count
        if lane_count == 1 and self.tile_function is None:
            output = self.function(*constants, self.element.join_leaves([leaf[0] for leaf in leaves]))
            return jax.tree.map(lambda leaf: jnp.asarray(leaf)[None], output)
        elements = self.element.join_leaves(leaves)
        with trace_tile(Tile(lane_count, self.is_cpu)):
            if self.tile_function is not None:
                return self.tile_function(*constants, elements)
            function = functools.partial(self.function, *constants)
            return jax.vmap(function, self.element_axis, self.element_axis, LANE_AXIS, lane_count)(elements)


class _LoadedFunction(NamedTuple):
    executable: Callable[..., PyTree]
    shared: Sequence[AnyArray]
    use_count: int


class TileRunner:
    """A `Runner` for the batches of one `TileFunction` with the constants `shared`."""

    runs_per_chunk = 1
    points_per_chunk: int
    _batch: Batch

    def __init__(
        self,
        function: TileFunction,
        shared: list[np.ndarray],
        placement: Placement,
        prefer_fast_compile: bool,
        is_element_slow: bool,
    ) -> None:
        self._function = function
        self._shared = shared
        self._placement = placement
        self._is_element_slow = is_element_slow
        self._options = FAST_COMPILE_OPTIONS if prefer_fast_compile and function.is_cpu else ()
        self._loaded: dict[jax.Device, _LoadedFunction] = {}

    def bind_batch(self, batch: Batch, threads: int | None) -> Self:
        """A runner for `batch` that shares this one's executables."""
        shape = self._function.shape
        runner = copy.copy(self)
        runner._batch = batch
        runner.points_per_chunk = shape.element_count
        if self._is_element_slow:
            tiles_per_thread = math.ceil(batch.point_count / (shape.lane_count * self.get_thread_count(threads)))
            runner.points_per_chunk = shape.lane_count * min(shape.tile_count, tiles_per_thread)
        return runner

    def get_thread_count(self, threads: int | None) -> int:
        return self._placement.count_threads(threads)

    @contextmanager
    def open_chunk(self, chunk: Chunk, device: jax.Device) -> Iterator["_TileChunkState"]:
        yield _TileChunkState(functools.partial(self.compute_outputs, chunk.points, device))

    def compute_outputs(self, indices: range, device: jax.Device) -> PyTree:
        """The outputs of one chunk's elements and of its padding, as read-only arrays that lead with the elements."""
        shape = self._function.shape
        is_lanes_last = self._function.element_axis != 0
        elements = [
            np.ascontiguousarray(array.transpose(*range(1, array.ndim), 0) if is_lanes_last else array)
            for array in self._batch.get_point_values(indices.start, shape.element_count).values()
        ]
        executable, shared, _ = self.load_function(device)
        with jax.enable_x64(True):
            outputs = executable(shared, elements, np.int32(math.ceil(len(indices) / shape.lane_count)))
        if not is_lanes_last:
            return jax.tree.map(np.asarray, outputs)
        return jax.tree.map(lambda leaf: np.asarray(leaf).transpose(-1, *range(leaf.ndim - 1)), outputs)

    def load_function(self, device: jax.Device) -> _LoadedFunction:
        """The constants move to the device at the second call, since that pays only if there are several."""
        loaded = self._loaded.get(device)
        if loaded is None:
            loaded = _LoadedFunction(compile_executable(self._function, device, self._options), self._shared, 0)
        elif loaded.use_count == 1:
            # On a CPU a small NumPy argument is about as quick to pass as a JAX array.
            min_bytes = MIN_CPU_TRANSFER_BYTES if self._function.is_cpu else 0
            with jax.enable_x64(True):
                shared = [jax.device_put(leaf, device) if leaf.nbytes >= min_bytes else leaf for leaf in self._shared]
            loaded = loaded._replace(shared=shared)
        self._loaded[device] = _LoadedFunction(loaded.executable, loaded.shared, loaded.use_count + 1)
        return loaded


class _TileChunkState(NamedTuple):
    compute_outputs: Callable[[], PyTree]
    max_step_count: int = 1
    max_save_count: int = 1

    def advance(self, begin: int, end: int, save_steps: np.ndarray) -> PyTree:
        return jax.tree.map(lambda array: array[:, None, None, ..., None], self.compute_outputs())
