"""The memory of a kernel: each thread's workspace, and the constants that all threads share."""

import math

import numpy as np

from jaxlearn.compiler.cuda.c_syntax import ArraySpec, LoweringError, format_literal, get_c_type
from jaxlearn.compiler.cuda.tensors import Buffer, Tensor, create_tensor, fits_registers
from jaxlearn.compiler.cuda.writer import SourceWriter

WARP_SIZE = 32
ALIGNMENT_BYTES = 8
MAX_BUFFER_SIZE = 2**31 - 1


def align_size(byte_count: int) -> int:
    return -(-byte_count // ALIGNMENT_BYTES) * ALIGNMENT_BYTES


class Storage:
    """Allocates buffers.

    Attributes:
        workspace_bytes: The size of one thread's workspace.
        constant_bytes: The size of the constant memory.
        literals: The offset in constant memory and the value of each large array known at compile time.
    """

    def __init__(self, writer: SourceWriter) -> None:
        self.workspace_bytes = 0
        self.constant_bytes = 0
        self.literals: list[tuple[int, np.ndarray]] = []
        self._writer = writer
        self._workspace_offsets: dict[Buffer, int] = {}
        self._constant_offsets: dict[Buffer, int] = {}

    def allocate_workspace(self, aval: ArraySpec) -> Buffer:
        buffer = self._create_buffer(aval)
        self._workspace_offsets[buffer] = self.workspace_bytes
        self.workspace_bytes += align_size(buffer.size * buffer.dtype.itemsize)
        return buffer

    def allocate_constant(self, aval: ArraySpec) -> tuple[Buffer, int]:
        """A buffer in constant memory, and its offset in bytes."""
        buffer = self._create_buffer(aval)
        self._constant_offsets[buffer] = self.constant_bytes
        self.constant_bytes += align_size(buffer.size * buffer.dtype.itemsize)
        return buffer, self._constant_offsets[buffer]

    def create_literal(self, array: np.ndarray) -> Tensor:
        if fits_registers(array.shape):
            return create_tensor(self._writer, array, lambda index: format_literal(array[index], array.dtype))  # type: ignore[index]
        buffer, offset = self.allocate_constant(array)
        self.literals.append((offset, array))
        return Tensor(self._writer, array.shape, array.dtype, buffer=buffer)

    def format_declarations(self) -> list[str]:
        """The C declaration of each buffer, in terms of the kernel's `constants`, `workspace` and `lane`."""
        lines = []
        for buffer, offset in self._constant_offsets.items():
            c_type = get_c_type(buffer.dtype)
            lines.append(
                f"Constant<{c_type}, {buffer.size}> {buffer.name}{{(const {c_type} *)(constants + {offset})}};"
            )
        for buffer, offset in self._workspace_offsets.items():
            slot_type = f"Slot<{get_c_type(buffer.dtype)}, {buffer.size}, {1 if buffer.is_scattered else WARP_SIZE}>"
            lines.append(f"{slot_type} {buffer.name}(workspace + {offset * WARP_SIZE}, lane);")
        return lines

    def _create_buffer(self, aval: ArraySpec) -> Buffer:
        size = math.prod(aval.shape)
        if size > MAX_BUFFER_SIZE:
            raise LoweringError(f"an array has {size:,} elements; a kernel's limit is {MAX_BUFFER_SIZE:,}")
        return Buffer(self._writer.create_name("b"), size, aval.dtype)
