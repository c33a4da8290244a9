"""What a generated kernel needs from the device that runs it."""

from collections.abc import Hashable, Sequence
from contextlib import AbstractContextManager
from typing import Protocol

import jax
import numpy as np


class KernelError(RuntimeError):
    """Generating, compiling, launching or verifying a kernel failed.

    Attributes:
        fallback_devices: Where XLA must run, if the failure has left the kernel's own device unusable.
    """

    def __init__(self, message: str, fallback_devices: Sequence[jax.Device] = ()) -> None:
        super().__init__(message)
        self.fallback_devices = list(fallback_devices)


class Stream[Function](Protocol):
    """An ordered queue of device work, for one host thread. Its memory is freed when it closes."""

    def allocate_memory(self, byte_count: int) -> int:
        """The address of uninitialized memory."""

    def clear_memory(self, address: int, byte_count: int) -> None:
        """Set the first `byte_count` bytes of an allocation to 0."""

    def copy_to_device(self, address: int, array: np.ndarray) -> None:
        """Copy a contiguous array to the device."""

    def launch_kernel(self, function: Function, parameters: np.ndarray, thread_count: int) -> None:
        """Run `thread_count` threads of `function`, each with the struct `parameters`."""

    def copy_to_host(self, regions: Sequence[tuple[int, int]]) -> list[np.ndarray]:
        """Wait for all work, and return the bytes of each (address, byte count). They are valid until the next call."""


class KernelDevice[Function](Hashable, Protocol):
    """A device that compiles and runs kernels. `Function` is its handle of a loaded kernel.

    Attributes:
        memory_budget: The bytes that one chunk may take. It depends on the device model, not on its free memory.
        threads_per_chunk: The kernel threads that fill the device.
    """

    memory_budget: int
    threads_per_chunk: int

    def load_function(self, source: str) -> Function:
        """Compile a kernel, or read it from the disk cache, and load it."""

    def open_stream(self) -> AbstractContextManager[Stream[Function]]: ...


def upload_array(stream: Stream, array: np.ndarray) -> int:
    """The address of a copy of `array` on the device."""
    address = stream.allocate_memory(array.nbytes)
    stream.copy_to_device(address, np.ascontiguousarray(array))
    return address
