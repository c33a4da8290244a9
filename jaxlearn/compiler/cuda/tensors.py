"""Array values of a kernel: scalars in registers, a buffer in memory, or an expression that is fused into its users."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from jaxlearn.compiler.cuda.c_syntax import ArraySpec, Index, Offset, Shape, flatten_index
from jaxlearn.compiler.cuda.writer import MAX_REGISTER_SIZE, SourceWriter

MAX_SELECT_COUNT = 4
"""A dynamic index chooses among this many registers by selects; beyond it, a copy in memory is faster."""

type ElementFunction = Callable[[Index], str]


@dataclass(eq=False)
class Buffer:
    """A flat C array. `is_scattered` says that it is written at indices that differ between threads."""

    name: str
    size: int
    dtype: np.dtype
    is_scattered: bool = False


@dataclass(eq=False)
class Tensor:
    """An immutable array value.

    Attributes:
        scalars: For a small array, the C expression of each element, in an object array.
        buffer: The memory that holds the elements in row-major order, if any.
        compute_element: For a fused array, the function that emits the computation of an element.
        parents: The tensors that `compute_element` reads.
        is_elementwise: Whether an element reads only the same row-major offset of parents of its size.
        cost: The approximate number of instructions that `compute_element` emits.
        depth: The length of the longest chain of fused arrays that ends in this one.
    """

    writer: SourceWriter
    shape: Shape
    dtype: np.dtype
    scalars: np.ndarray | None = None
    buffer: Buffer | None = None
    compute_element: ElementFunction | None = None
    parents: Sequence["Tensor"] = ()
    is_elementwise: bool = False
    cost: int = 0
    depth: int = 0

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def read_element(self, index: Sequence[Offset] = ()) -> str:
        """A C expression for the element at `index`, which is within bounds."""
        assert len(index) == len(self.shape) or not self.shape, f"index {index} does not match shape {self.shape}"
        index = tuple(0 if size == 1 else offset for offset, size in zip(index, self.shape))
        candidate_count = math.prod(size for offset, size in zip(index, self.shape) if isinstance(offset, str))
        if self.scalars is not None and (self.buffer is None or candidate_count <= MAX_SELECT_COUNT):
            return self._select_scalar(self.scalars[...], index)
        if (self, index) not in self.writer.memo:
            if self.buffer is not None:
                element = f"{self.buffer.name}[{flatten_index(index, self.shape)}]"
                self.writer.memo[self, index] = self.writer.declare_variable(self.dtype, element)
            else:
                assert self.compute_element is not None
                self.writer.memo[self, index] = self.compute_element(index)
        return self.writer.memo[self, index]

    def depends_on(self, buffer: Buffer, *, ignore_elementwise: bool = False) -> bool:
        """Whether reading an element reads `buffer`; with `ignore_elementwise`, at another offset than its own."""
        if self.buffer is not None:
            return self.buffer is buffer and not ignore_elementwise
        return any(
            parent.depends_on(
                buffer, ignore_elementwise=ignore_elementwise and self.is_elementwise and parent.size == self.size
            )
            for parent in self.parents
        )

    def write_to(self, buffer: Buffer) -> None:
        for index in self.writer.iterate_indices(self.shape):
            self.writer.emit_line(f"{buffer.name}[{flatten_index(index, self.shape)}] = {self.read_element(index)};")

    def move_to(self, buffer: Buffer) -> None:
        """Store the elements in `buffer`, and read them from there afterwards."""
        self.write_to(buffer)
        self.buffer = buffer
        self.compute_element = None
        self.parents = ()
        self.cost = self.depth = 0

    def _select_scalar(self, scalars: np.ndarray, index: Index) -> str:
        if not index:
            return scalars.item()
        if not isinstance(index[0], str):
            return self._select_scalar(scalars[index[0], ...], index[1:])
        selected = self._select_scalar(scalars[0, ...], index[1:])
        for position in range(1, len(scalars)):
            candidate = self._select_scalar(scalars[position, ...], index[1:])
            selected = self.writer.define_value(self.dtype, f"{index[0]} == {position} ? {candidate} : {selected}")
        return selected


def fits_registers(shape: Shape) -> bool:
    return math.prod(shape) <= MAX_REGISTER_SIZE


def create_tensor(
    writer: SourceWriter,
    aval: ArraySpec,
    compute_element: ElementFunction,
    parents: Sequence[Tensor] = (),
    *,
    is_elementwise: bool = False,
    cost: int = 0,
) -> Tensor:
    """A tensor with the shape and dtype of `aval`: computed here if it fits in registers, and otherwise fused."""
    shape = tuple(aval.shape)
    if not fits_registers(shape):
        total_cost = cost + sum(parent.cost for parent in parents)
        depth = 1 + max((parent.depth for parent in parents), default=0)
        return Tensor(
            writer, shape, aval.dtype, None, None, compute_element, parents, is_elementwise, total_cost, depth
        )
    scalars = np.empty(shape, object)
    for index in np.ndindex(shape):
        scalars[index] = compute_element(index)
    return Tensor(writer, shape, aval.dtype, scalars)


def load_tensor(writer: SourceWriter, aval: ArraySpec, buffer: Buffer) -> Tensor:
    """The current contents of `buffer`. A small tensor is loaded into registers here."""
    tensor = Tensor(writer, tuple(aval.shape), aval.dtype, buffer=buffer)
    return create_tensor(writer, aval, tensor.read_element) if fits_registers(tensor.shape) else tensor
