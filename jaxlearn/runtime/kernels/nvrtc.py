"""Compile CUDA source with NVRTC. This needs no GPU."""

from collections.abc import Callable
from typing import Any

from cuda.bindings import nvrtc

from jaxlearn.runtime.kernels.device import KernelError
from jaxlearn.runtime.kernels.disk_cache import compile_with_disk_cache

# Division, square roots and subnormal numbers keep NVRTC's defaults, which follow IEEE 754.
COMPILER_OPTIONS = ("--std=c++17", "--disable-warnings")


def compile_cubin(source: str, architecture: str) -> bytes:
    """The machine code of `source` for an `architecture` such as "sm_90"."""
    options = [option.encode() for option in (*COMPILER_OPTIONS, f"--gpu-architecture={architecture}")]
    (program,) = _call_nvrtc(nvrtc.nvrtcCreateProgram, source.encode(), b"kernel.cu", 0, [], [])
    try:
        (status,) = nvrtc.nvrtcCompileProgram(program, len(options), options)
        if status != nvrtc.nvrtcResult.NVRTC_SUCCESS:
            log = bytearray(*_call_nvrtc(nvrtc.nvrtcGetProgramLogSize, program))
            _call_nvrtc(nvrtc.nvrtcGetProgramLog, program, log)
            raise KernelError(f"NVRTC returned {status.name}: {log[:-1][:1000].decode(errors='replace').strip()}")
        cubin = bytearray(*_call_nvrtc(nvrtc.nvrtcGetCUBINSize, program))
        _call_nvrtc(nvrtc.nvrtcGetCUBIN, program, cubin)
        return bytes(cubin)
    finally:
        nvrtc.nvrtcDestroyProgram(program)


def get_cubin(source: str, architecture: str) -> bytes:
    """`compile_cubin`, through the disk cache."""
    key_parts = (source, architecture, *COMPILER_OPTIONS, str(_call_nvrtc(nvrtc.nvrtcVersion)))
    return compile_with_disk_cache(key_parts, lambda: compile_cubin(source, architecture))


def _call_nvrtc(function: Callable[..., tuple], *arguments: object) -> list[Any]:
    """The results of an NVRTC function, without its status."""
    try:
        status, *results = function(*arguments)
    except RuntimeError as error:  # The bindings load the library on first use.
        raise KernelError(f"NVRTC cannot be loaded: {str(error).splitlines()[0]}") from error
    if status != nvrtc.nvrtcResult.NVRTC_SUCCESS:
        raise KernelError(f"{function.__name__} returned {status.name}")
    return results
