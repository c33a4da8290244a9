"""What a lowering rule sees of its operation, and when an array may be updated in place."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from jaxlearn.compiler.cuda.c_syntax import ArraySpec, Index, Shape, flatten_index
from jaxlearn.compiler.cuda.storage import Storage
from jaxlearn.compiler.cuda.tensors import Buffer, ElementFunction, Tensor, create_tensor, fits_registers, load_tensor
from jaxlearn.compiler.cuda.writer import SourceWriter
from jaxlearn.compiler.jaxpr_ir import Params


class Frame:
    """The buffers that one region may overwrite: those that it allocated, and the carry if it is a loop's body."""

    def __init__(self, writer: SourceWriter, storage: Storage, owned_buffers: Iterable[Buffer] = ()) -> None:
        self.writer = writer
        self.storage = storage
        self._owned_buffers = set(owned_buffers)

    def allocate_buffer(self, aval: ArraySpec) -> Buffer:
        buffer = self.storage.allocate_workspace(aval)
        self._owned_buffers.add(buffer)
        return buffer

    def materialize_tensor(self, tensor: Tensor) -> None:
        """Store `tensor` in a new buffer."""
        tensor.move_to(self.allocate_buffer(tensor))

    def detach_readers(self, buffer: Buffer, tensors: Iterable[Tensor]) -> None:
        """Copy each of `tensors` that reads `buffer`, so that `buffer` may be overwritten."""
        for tensor in tensors:
            if tensor.depends_on(buffer):
                self.materialize_tensor(tensor)

    def acquire_buffer(self, tensor: Tensor, live_tensors: Iterable[Tensor]) -> Buffer:
        """A buffer with the elements of `tensor` that may be overwritten without changing any of `live_tensors`."""
        if (buffer := tensor.buffer) in self._owned_buffers:
            assert buffer is not None
            self.detach_readers(buffer, live_tensors)
            return buffer
        buffer = self.allocate_buffer(tensor)
        tensor.write_to(buffer)
        return buffer


@dataclass
class Context:
    """The operation that a lowering rule is applied to.

    Attributes:
        frame: The enclosing region's buffers.
        params: The primitive's parameters.
        aval: The shape and dtype of the result.
        get_live_tensors: Returns the tensors that later operations of the region read.
    """

    frame: Frame
    params: Params
    aval: ArraySpec
    get_live_tensors: Callable[[], list[Tensor]]

    @property
    def writer(self) -> SourceWriter:
        return self.frame.writer

    def create_result(
        self, compute_element: ElementFunction, *parents: Tensor, is_elementwise: bool = False, cost: int = 0
    ) -> Tensor:
        """A result that is fused into its consumers if it is large. See `Tensor` for the arguments."""
        return create_tensor(self.writer, self.aval, compute_element, parents, is_elementwise=is_elementwise, cost=cost)

    def compute_result(self, compute_element: ElementFunction) -> Tensor:
        """A result that is computed here, once, even if it is large."""
        result = self.create_result(compute_element)
        if result.scalars is None:
            self.frame.materialize_tensor(result)
        return result


class MutableArray:
    """An array that a rule updates element by element, in place where `initial` has no later use.

    Args:
        context: The operation.
        initial: The elements before the updates.
        operands: The tensors that the rule reads while it updates.
        update_shape: The shape over which the rule iterates. Registers cannot be updated inside a C loop.
    """

    def __init__(self, context: Context, initial: Tensor, operands: Sequence[Tensor], update_shape: Shape) -> None:
        self._context = context
        self._initial = initial
        self.buffer: Buffer | None = None
        if fits_registers(initial.shape) and fits_registers(update_shape):
            self._registers = create_tensor(context.writer, initial, initial.read_element)
        else:
            self.buffer = context.frame.acquire_buffer(initial, [*context.get_live_tensors(), *operands])
            self.buffer.is_scattered = True

    def read_element(self, index: Index) -> str:
        if self.buffer is None:
            return self._registers.read_element(index)
        return self._context.writer.declare_variable(self._initial.dtype, self._format_element(index))

    def write_element(self, index: Index, value: str, conditions: Sequence[str] = ()) -> None:
        """Set the element at `index`, which is within bounds, if all `conditions` hold."""
        writer = self._context.writer
        if self.buffer is not None:
            guard = f"if ({' && '.join(conditions)}) " if conditions else ""
            writer.emit_line(f"{guard}{self._format_element(index)} = {value};")
            return
        scalars = self._registers.scalars
        assert scalars is not None
        for position in np.ndindex(scalars.shape):
            if all(isinstance(offset, str) or offset == i for offset, i in zip(index, position)):
                matches = [f"{offset} == {i}" for offset, i in zip(index, position) if isinstance(offset, str)]
                is_target = " && ".join([*conditions, *matches, "true"])
                scalars[position] = writer.define_value(
                    self._initial.dtype, f"{is_target} ? {value} : {scalars[position]}"
                )

    def to_tensor(self) -> Tensor:
        """The array after all updates."""
        if self.buffer is None:
            return self._registers
        return load_tensor(self._context.writer, self._initial, self.buffer)

    def _format_element(self, index: Index) -> str:
        assert self.buffer is not None
        return f"{self.buffer.name}[{flatten_index(index, self._initial.shape)}]"
