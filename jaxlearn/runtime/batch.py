"""The input of the batching primitive: a loop written for one element, and the batch to map it over."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import jax
import numpy as np

from jaxlearn.core.types import AnyArray, PyTree
from jaxlearn.runtime.precision import Precision
from jaxlearn.runtime.reductions import SummaryReducer

STEP_INDEX = jax.ShapeDtypeStruct((), np.uint32)


class Element(Protocol):
    """One run at one point, as pure JAX functions. They may contain loops of their own, and know of no device."""

    def start(self) -> PyTree:
        """The carry before the first step."""

    def step(self, carry: PyTree, words: Sequence[Sequence[jax.Array]], step_index: jax.Array, /) -> PyTree:
        """The carry after step `step_index`, counted from 1. `words[d]` are the random words of draw `d`."""

    def record(self, carry: PyTree, step_index: jax.Array, /) -> PyTree:
        """The output after `step_index` steps."""


class RandomStartElement(Element, Protocol):
    """An element whose first carry differs between runs."""

    def sample_start(self, carry: PyTree, words: Sequence[Sequence[jax.Array]], /) -> PyTree:
        """The carry before the first step, from the result of `start` and the random words of step 0."""


class Checkpoint(NamedTuple):
    """A run that has taken `step_count` steps in an earlier batch. Its draws continue from there."""

    step_count: AnyArray
    inputs: PyTree


class InterruptibleElement(Element, Protocol):
    """The element of a loop whose shapes have a `checkpoint` or `can_stop`."""

    def resume(self, checkpoint: Checkpoint, /) -> PyTree:
        """The carry before the first step of this batch, in place of `start`."""

    def get_stop_step(self, carry: PyTree, /) -> jax.Array:
        """The run stops when it has taken this many steps. A step may raise the value, and never lowers it."""


class LoopShapes(NamedTuple):
    """The shapes and dtypes of one element's pytrees, and the facts that planning needs.

    Attributes:
        shared: The inputs of all elements.
        point: The inputs that differ between points.
        carry: The state between steps.
        record: The output at a save step.
        draw_count: The random draws in a step.
        vector_size: If not `None`, vectors of this size are better kept whole than split into scalars on a CPU.
        has_large_state: Whether the state has an array that is too large to split into scalars.
        has_sparse_updates: Whether a step touches only a few entries of that array.
        has_slow_operations: Whether a step has operations of long latency, such as exponentials.
        has_random_start: Whether the elements are `RandomStartElement`s.
        can_stop: Whether a run can stop before the last save step. Its carry then stays as it is.
        checkpoint: If not `None`, the input from which each run resumes.
    """

    shared: PyTree
    point: dict[str, PyTree]
    carry: PyTree
    record: PyTree
    draw_count: int
    vector_size: int | None = None
    has_large_state: bool = False
    has_sparse_updates: bool = False
    has_slow_operations: bool = False
    has_random_start: bool = False
    can_stop: bool = False
    checkpoint: Checkpoint | None = None


class Loop(Protocol):
    """A family of elements without its numbers. Equal loops share their compilations."""

    def __hash__(self) -> int: ...

    @property
    def precision(self) -> Precision: ...

    @property
    def shapes(self) -> LoopShapes: ...

    def bind(self, shared: PyTree, point: dict[str, PyTree], /) -> Element:
        """The element with these inputs."""


@dataclass(frozen=True)
class Batch:
    """`run_count` runs of `loop` at each of `point_count` points. Runs with equal indices share their draws.

    Attributes:
        shared: The inputs of all elements.
        get_point_values: For a first point and a count, the points' inputs. Past the end, the last point repeats.
        save_steps: The step counts at which to record, in increasing order.
        reducer: If not `None`, records are reduced over the runs on the device.
        point_bytes: The size of the arrays that an element derives from its point.
        checkpoints: For a loop that resumes, each run's checkpoint, as arrays that lead with the runs.
        min_step_count: For a loop that can stop, the fewest steps of a run. It only guides the size of chunks.
    """

    loop: Loop
    shared: PyTree
    get_point_values: Callable[[int, int], dict[str, np.ndarray]]
    point_count: int
    run_count: int
    save_steps: np.ndarray
    seed: int
    reducer: SummaryReducer | None = None
    point_bytes: int = 0
    checkpoints: Checkpoint | None = None
    min_step_count: int | None = None

    def get_checkpoints(self, first_run: int, run_count: int) -> Checkpoint | None:
        """The checkpoints of `run_count` runs. Past the end, the last run repeats."""
        return jax.tree.map(
            lambda array: array[np.minimum(first_run + np.arange(run_count), self.run_count - 1)], self.checkpoints
        )


class Span(Protocol):
    """Some of a batch's points and runs."""

    @property
    def points(self) -> range: ...

    @property
    def runs(self) -> range: ...


class Chunk(NamedTuple):
    """The elements that one device call advances, and the span that they are part of."""

    points: range
    runs: range
    span: Any = None

    @property
    def ends_span(self) -> bool:
        return (self.points.stop, self.runs.stop) == (self.span.points.stop, self.span.runs.stop)


class ChunkState(Protocol):
    """A chunk's carries on a device. If its loop can stop, it also has `stopped_count`, as of the last `advance`."""

    @property
    def max_step_count(self) -> int:
        """The most steps for the next call of `advance`, so that it returns promptly."""

    @property
    def max_save_count(self) -> int:
        """The most save steps in a call of `advance`."""

    def advance(self, begin: int, end: int, save_steps: np.ndarray) -> PyTree:
        """Take the carries from step `begin` to `end`, and return the output as NumPy arrays.

        Records have shape (points, tiles, saves, ..., lanes), and are valid only until the next call. Summaries have
        shape (points, saves, ...). Each named axis may be padded at its end.
        """


def count_bytes(shapes: PyTree) -> int:
    return sum(leaf.size * leaf.dtype.itemsize for leaf in jax.tree.leaves(shapes))
