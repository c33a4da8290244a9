"""Run generated source on the CPU, built by the C++ compiler. This is how kernels are tested without a GPU."""

import ctypes
import functools
import os
import platform
import shlex
import subprocess
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from jaxlearn.compiler.cuda.kernel import KERNEL_NAME
from jaxlearn.runtime.kernels.device import KernelError
from jaxlearn.runtime.kernels.disk_cache import compile_with_disk_cache

COMPILER_OPTIONS = ("-std=c++17", "-O1", "-w", "-fno-math-errno", "-shared", "-fPIC")
UNINITIALIZED_BYTE = 0xFF
"""Fresh memory reads as NaN or -1, so that a missing write is visible in the results."""


def get_compiler_command() -> tuple[str, ...]:
    """The compiler and its options, with CXX and CXXFLAGS as in make."""
    return (*shlex.split(os.environ.get("CXX") or "c++"), *COMPILER_OPTIONS, *shlex.split(os.getenv("CXXFLAGS", "")))


class HostDevice:
    """A `KernelDevice` that runs the threads of a kernel one after another, on the calling thread."""

    memory_budget = 2**23
    threads_per_chunk = 2**12

    def __init__(self, command: tuple[str, ...]) -> None:
        self._command = command

    def load_function(self, source: str) -> Callable[[ctypes.c_void_p], object]:
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as directory:
            library_path = Path(directory) / "kernel.so"

            def compile_library() -> bytes:
                self._run_compiler("-x", "c++", "-", "-o", str(library_path), source=source)
                return library_path.read_bytes()

            key_parts = (source, *self._command, self._compiler_version, platform.machine())
            library_path.write_bytes(compile_with_disk_cache(key_parts, compile_library))
            try:
                return getattr(ctypes.CDLL(str(library_path)), KERNEL_NAME)
            except OSError as error:
                raise KernelError(f"the compiled kernel cannot be loaded: {error}") from error

    @contextmanager
    def open_stream(self) -> Iterator["_HostStream"]:
        yield _HostStream()

    @functools.cached_property
    def _compiler_version(self) -> str:
        return self._run_compiler("--version")

    def _run_compiler(self, *arguments: str, source: str = "") -> str:
        try:
            process = subprocess.run([*self._command, *arguments], input=source, capture_output=True, text=True)
        except OSError as error:
            raise KernelError(f"the C++ compiler {self._command[0]!r} cannot be run: {error.strerror}") from error
        if process.returncode:
            raise KernelError(f"{self._command[0]} exited with status {process.returncode}: {process.stderr[:1000]}")
        return process.stdout


class _HostStream:
    def __init__(self) -> None:
        self._allocations: dict[int, np.ndarray] = {}

    def allocate_memory(self, byte_count: int) -> int:
        memory = np.full(max(byte_count, 1), UNINITIALIZED_BYTE, np.uint8)
        self._allocations[memory.ctypes.data] = memory
        return memory.ctypes.data

    def clear_memory(self, address: int, byte_count: int) -> None:
        self._allocations[address][:byte_count] = 0

    def copy_to_device(self, address: int, array: np.ndarray) -> None:
        self._allocations[address][: array.nbytes] = array.ravel().view(np.uint8)

    def launch_kernel(
        self, function: Callable[[ctypes.c_void_p], object], parameters: np.ndarray, thread_count: int
    ) -> None:
        function(ctypes.c_void_p(parameters.ctypes.data))

    def copy_to_host(self, regions: Sequence[tuple[int, int]]) -> list[np.ndarray]:
        return [self._allocations[address][:byte_count] for address, byte_count in regions]
