"""Map a plain function of one element over many elements, through `map_batch`."""

import functools
import threading
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import jax
import numpy as np

from jaxlearn.core.types import PyTree
from jaxlearn.runtime.batch import Batch, Chunk, LoopShapes
from jaxlearn.runtime.batch_planning import get_device_profile, plan_function_tiles
from jaxlearn.runtime.batching import Segments, map_batch
from jaxlearn.runtime.compilation import build_once
from jaxlearn.runtime.engines import Placement
from jaxlearn.runtime.fingerprint import SeatShape
from jaxlearn.runtime.precision import DOUBLE, Precision
from jaxlearn.runtime.resources import get_default_device
from jaxlearn.runtime.static_tree import StaticTree
from jaxlearn.runtime.tile_engine import TileFunction, TileRunner

_SINGLE_SAVE_STEP = np.ones(1, np.int64)


class _FunctionElement(NamedTuple):
    """An `Element` with no carry, whose record is the function's output."""

    compute_output: Callable[[], PyTree]

    def start(self) -> PyTree:
        return ()

    def step(self, carry: PyTree, words: Sequence[Sequence[jax.Array]], step_index: jax.Array) -> PyTree:
        return carry

    def record(self, carry: PyTree, step_index: jax.Array) -> PyTree:
        return self.compute_output()


@dataclass(frozen=True)
class _FunctionLoop:
    """`function(*constants, element)` as a `Loop` of one step. A point is an element, with its leaves by position."""

    function: Callable[..., PyTree]
    constants: StaticTree
    element: StaticTree
    precision: Precision = DOUBLE

    @property
    def shapes(self) -> LoopShapes:
        return build_once(_trace_shapes, self)

    def bind(self, shared: list[jax.Array], point: dict[str, jax.Array]) -> _FunctionElement:
        element = self.element.join_leaves([point[str(index)] for index in range(len(point))])
        return _FunctionElement(functools.partial(self.function, *self.constants.join_leaves(shared), element))


def _trace_shapes(loop: _FunctionLoop) -> LoopShapes:
    shared = loop.constants.dynamic_shapes
    point = {str(index): shape for index, shape in enumerate(loop.element.dynamic_shapes)}
    with jax.enable_x64(True):
        record = jax.eval_shape(lambda *inputs: loop.bind(*inputs).compute_output(), shared, point)
    return LoopShapes(shared, point, (), record, draw_count=0)


class BatchedFunction:
    """`function(*constants, element)` in float64, mapped over the leading axis of a pytree of NumPy arrays.

    It compiles once for each `function` and structure of arguments, and can be called from any thread.

    Args:
        function: A hashable, pure function for one element.
        constants: The arguments that all elements share. Floats and arrays are traced; other leaves are static.
        example: Elements as in a call. Only the dtypes and the shapes after the leading axis count.
        element_count: The number of elements in a call, if it is known. A small count gets a smaller compiled shape.
        output_bytes: The size of an element's output, if it can be large enough to limit a call.
        working_bytes: The size of the arrays that an element's innermost loop reads.
        max_lane_count: The most elements that run in lockstep. 1 suits a function that does not vectorize.
        tile_function: A faster equivalent of `vmap(function)` with the elements on the last axis of inputs and outputs.
        seat_shapes: The shapes for which to fingerprint a rule in `constants` that is outside a model.
        prefer_fast_compile: Whether to lower the optimization level of the machine code.
        is_element_slow: Whether even one tile is worth a thread. Otherwise only full chunks get one.
        placement: The engine and the devices; by default XLA on JAX's default device.
    """

    def __init__(
        self,
        function: Callable[..., PyTree],
        constants: tuple[PyTree, ...],
        example: PyTree,
        *,
        element_count: int | None = None,
        output_bytes: int = 0,
        working_bytes: int = 0,
        max_lane_count: int | None = None,
        tile_function: Callable[..., PyTree] | None = None,
        seat_shapes: Iterable[SeatShape] = (),
        prefer_fast_compile: bool = False,
        is_element_slow: bool = False,
        placement: Placement | None = None,
    ) -> None:
        constant_tree, self._shared = StaticTree.split_leaves(constants, seat_shapes)
        element_tree, _ = StaticTree.split_leaves(
            jax.tree.map(lambda array: np.empty(array.shape[1:], array.dtype), example)
        )
        self._loop = _FunctionLoop(function, constant_tree, element_tree)
        self._placement = placement or Placement("xla", [get_default_device()])
        self._plan_tiles = functools.partial(
            plan_function_tiles,
            element_count=element_count,
            output_bytes=output_bytes,
            working_bytes=working_bytes,
            max_lane_count=max_lane_count,
        )
        self._define_function = functools.partial(TileFunction, function, tile_function, constant_tree, element_tree)
        self._prefer_fast_compile = prefer_fast_compile
        self._is_element_slow = is_element_slow
        self._runners: dict[jax.Device, TileRunner] = {}

    def __call__(
        self,
        elements: PyTree,
        *,
        element_count: int | None = None,
        threads: int | None = None,
        on_progress: Callable[[float], None] = lambda count: None,
    ) -> PyTree:
        """The outputs, as writable NumPy arrays that lead with the elements. They need not be contiguous.

        There must be at least one element. `element_count` is needed only if `elements` has no arrays.
        """
        arrays = jax.tree.leaves(elements)
        count = len(arrays[0]) if element_count is None else element_count

        def get_point_values(first: int, length: int) -> dict[str, np.ndarray]:
            return {str(index): _slice_padded(array, first, length) for index, array in enumerate(arrays)}

        batch = Batch(self._loop, self._shared, get_point_values, count, 1, _SINGLE_SAVE_STEP, seed=0)
        create_runner = functools.partial(self._create_runner, threads)
        if self._placement.engine == "xla":
            runner = create_runner(batch, self._placement)
            if count <= runner.points_per_chunk:  # An optimizer makes many such calls, so their latency matters.
                rows = runner.compute_outputs(range(count), self._placement.devices[0])
                on_progress(count)
                return jax.tree.map(lambda leaf: leaf[:count].copy("K"), rows)
        collector = _OutputCollector(count)
        for _ in map_batch(
            batch, self._placement, collector, threads=threads, on_progress=on_progress, create_xla_runner=create_runner
        ):
            pass
        return collector.outputs

    @property
    def lane_count(self) -> int:
        """The number of consecutive elements that `tile_function` may receive together, on any engine."""
        return self._get_runner(self._placement).lane_count

    def compile_executable(self) -> None:
        """Compile now rather than in the first call, on the XLA engine."""
        self._get_runner(self._placement).load_function(self._placement.devices[0])

    def _create_runner(self, threads: int | None, batch: Batch, placement: Placement, *_: object) -> TileRunner:
        return self._get_runner(placement).bind_batch(batch, threads)

    def _get_runner(self, placement: Placement) -> TileRunner:
        device = placement.devices[0]
        if device not in self._runners:
            profile = get_device_profile(device)
            function = self._define_function(self._plan_tiles(profile), profile.is_cpu)
            self._runners[device] = TileRunner(
                function, self._shared, placement, self._prefer_fast_compile, self._is_element_slow
            )
        return self._runners[device]


class _OutputCollector:
    """Copies each chunk's record into `outputs`, on the thread that computed it."""

    def __init__(self, element_count: int) -> None:
        self.outputs: PyTree = None
        self._element_count = element_count
        self._lock = threading.Lock()

    def __call__(self, chunk: Chunk, segments: Segments) -> None:
        ((_, record),) = segments
        rows = jax.tree.map(lambda leaf: leaf[:, 0, 0, ..., 0], record)
        with self._lock:
            if self.outputs is None:
                self.outputs = jax.tree.map(self._allocate_output, rows)
        for output, leaf in zip(jax.tree.leaves(self.outputs), jax.tree.leaves(rows)):
            output[chunk.points.start : chunk.points.stop] = leaf

    def _allocate_output(self, rows: np.ndarray) -> np.ndarray:
        """The output has the engine's memory order, so that copying transposes nothing."""
        return np.empty_like(rows, shape=(self._element_count, *rows.shape[1:]))


def _slice_padded(array: np.ndarray, first: int, length: int) -> np.ndarray:
    """`array[first : first + length]`, with the last row repeated past the end."""
    rows = array[first : first + length]
    if len(rows) == length:
        return rows
    padded = np.empty_like(rows, shape=(length, *rows.shape[1:]))
    padded[: len(rows)] = rows
    padded[len(rows) :] = rows[-1]
    return padded
