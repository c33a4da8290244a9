"""Run generated kernels on an NVIDIA GPU, through the driver API and in the primary context that JAX also uses."""

import ctypes
import itertools
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np
from cuda.bindings import driver

from jaxlearn.compiler.cuda.kernel import KERNEL_NAME
from jaxlearn.compiler.cuda.storage import WARP_SIZE, align_size
from jaxlearn.runtime.batch_planning import DEVICE_MEMORY_DIVISOR, round_down_to_power_of_two, round_up_to_power_of_two
from jaxlearn.runtime.engines import get_host_device
from jaxlearn.runtime.kernels.device import KernelError
from jaxlearn.runtime.kernels.nvrtc import get_cubin

MAX_BLOCK_SIZE = 128
MIN_STAGING_BYTES = 2**16
NON_STICKY_STATUSES = ("CUDA_SUCCESS", "CUDA_ERROR_INVALID_CONTEXT", "CUDA_ERROR_NOT_INITIALIZED")


def call_driver(function: Callable[..., tuple], *arguments: object) -> Any:
    """The result of a driver function, if it has one."""
    try:
        status, *results = function(*arguments)
    except RuntimeError as error:  # The bindings load the library on first use.
        raise KernelError(f"the CUDA driver cannot be loaded: {str(error).splitlines()[0]}") from error
    if status == driver.CUresult.CUDA_SUCCESS:
        return results[0] if results else None
    # After a fault in a kernel, every later call in the context fails, JAX's too.
    is_context_usable = driver.cuCtxSynchronize()[0].name in NON_STICKY_STATUSES
    raise KernelError(f"{function.__name__} returned {status.name}", [] if is_context_usable else [get_host_device()])


@contextmanager
def activate_context(context: driver.CUcontext) -> Iterator[None]:
    """Make `context` current, and then restore the one from which other libraries infer their current GPU."""
    call_driver(driver.cuCtxPushCurrent, context)
    try:
        yield
    finally:
        driver.cuCtxPopCurrent()


class CudaDevice:
    """A `KernelDevice` for the GPU whose CUDA device number is `ordinal`."""

    threads_per_chunk = 2**20

    def __init__(self, ordinal: int) -> None:
        call_driver(driver.cuInit, 0)
        device = call_driver(driver.cuDeviceGet, ordinal)
        self.context = call_driver(driver.cuDevicePrimaryCtxRetain, device)

        def get_attribute(name: str) -> int:
            attribute = getattr(driver.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}")
            return call_driver(driver.cuDeviceGetAttribute, attribute, device)

        self.architecture = f"sm_{get_attribute('COMPUTE_CAPABILITY_MAJOR')}{get_attribute('COMPUTE_CAPABILITY_MINOR')}"
        self.multiprocessor_count = get_attribute("MULTIPROCESSOR_COUNT")
        # Several chunks in flight must fit beside the three quarters of the memory that JAX may reserve.
        total_bytes = call_driver(driver.cuDeviceTotalMem, device)
        self.memory_budget = round_down_to_power_of_two(total_bytes // DEVICE_MEMORY_DIVISOR)
        with activate_context(self.context):
            self.memory_pool = _create_memory_pool(ordinal, self.memory_budget)
        self._idle_streams: list[_CudaStream] = []

    def load_function(self, source: str) -> "_CudaFunction":
        return _CudaFunction(self.context, get_cubin(source, self.architecture))

    @contextmanager
    def open_stream(self) -> Iterator["_CudaStream"]:
        """Streams are reused, because their page-locked staging memory is slow to allocate."""
        with activate_context(self.context):
            try:
                stream = self._idle_streams.pop()
            except IndexError:
                stream = _CudaStream(self)
            try:
                yield stream
            finally:
                stream.free_allocations()
                self._idle_streams.append(stream)


def _create_memory_pool(ordinal: int, retained_bytes: int) -> driver.CUmemoryPool:
    properties = driver.CUmemPoolProps()
    properties.allocType = driver.CUmemAllocationType.CU_MEM_ALLOCATION_TYPE_PINNED
    properties.location.type = driver.CUmemLocationType.CU_MEM_LOCATION_TYPE_DEVICE
    properties.location.id = ordinal
    pool = call_driver(driver.cuMemPoolCreate, properties)
    threshold = driver.CUmemPool_attribute.CU_MEMPOOL_ATTR_RELEASE_THRESHOLD
    call_driver(driver.cuMemPoolSetAttribute, pool, threshold, driver.cuuint64_t(retained_bytes))
    return pool


class _CudaFunction:
    """A loaded kernel, which is unloaded when it leaves the compilation cache."""

    def __init__(self, context: driver.CUcontext, cubin: bytes) -> None:
        with activate_context(context):
            module = call_driver(driver.cuModuleLoadData, cubin)
            self.handle = call_driver(driver.cuModuleGetFunction, module, KERNEL_NAME.encode())
        _release_with(self, context, driver.cuModuleUnload, module)


def _release_with(owner: object, context: driver.CUcontext, release: Callable[..., object], resource: object) -> None:
    """Call `release(resource)` in `context` once `owner` is garbage collected, on whichever thread that happens."""

    def release_resource() -> None:
        with suppress(KernelError), activate_context(context):
            release(resource)

    weakref.finalize(owner, release_resource).atexit = False


class _CudaStream:
    def __init__(self, device: CudaDevice) -> None:
        self._device = device
        self._handle = call_driver(driver.cuStreamCreate, driver.CUstream_flags.CU_STREAM_NON_BLOCKING.value)
        self._allocations: list[driver.CUdeviceptr] = []
        self._staging = np.empty(0, np.uint8)

    def allocate_memory(self, byte_count: int) -> int:
        pool = self._device.memory_pool
        self._allocations.append(call_driver(driver.cuMemAllocFromPoolAsync, max(byte_count, 1), pool, self._handle))
        return int(self._allocations[-1])

    def free_allocations(self) -> None:
        """This ignores errors, so that it does not hide the one that ended the work."""
        while self._allocations:
            driver.cuMemFreeAsync(self._allocations.pop(), self._handle)
        driver.cuStreamSynchronize(self._handle)

    def clear_memory(self, address: int, byte_count: int) -> None:
        call_driver(driver.cuMemsetD8Async, address, 0, byte_count, self._handle)

    def copy_to_device(self, address: int, array: np.ndarray) -> None:
        # The driver stages pageable memory before it returns, so `array` need not outlive the call.
        if array.nbytes:
            call_driver(driver.cuMemcpyHtoDAsync, address, array.ctypes.data, array.nbytes, self._handle)

    def launch_kernel(self, function: _CudaFunction, parameters: np.ndarray, thread_count: int) -> None:
        # With few threads, blocks of one warp spread them over all multiprocessors.
        saturates_device = thread_count >= 4 * MAX_BLOCK_SIZE * self._device.multiprocessor_count
        block_size = MAX_BLOCK_SIZE if saturates_device else WARP_SIZE
        dimensions = (-(-thread_count // block_size), 1, 1, block_size, 1, 1)
        pointers = np.array([parameters.ctypes.data], np.uint64)
        call_driver(driver.cuLaunchKernel, function.handle, *dimensions, 0, self._handle, pointers.ctypes.data, 0)

    def copy_to_host(self, regions: Sequence[tuple[int, int]]) -> list[np.ndarray]:
        *offsets, total_bytes = itertools.accumulate((align_size(size) for _, size in regions), initial=0)
        if total_bytes > len(self._staging):
            self._grow_staging(max(round_up_to_power_of_two(total_bytes), MIN_STAGING_BYTES))
        arrays = [self._staging[offset : offset + size] for offset, (_, size) in zip(offsets, regions)]
        for array, (address, size) in zip(arrays, regions):
            if size:
                call_driver(driver.cuMemcpyDtoHAsync, array.ctypes.data, address, size, self._handle)
        call_driver(driver.cuStreamSynchronize, self._handle)
        return arrays

    def _grow_staging(self, byte_count: int) -> None:
        address = int(call_driver(driver.cuMemAllocHost, byte_count))
        memory = (ctypes.c_uint8 * byte_count).from_address(address)
        _release_with(memory, self._device.context, driver.cuMemFreeHost, address)
        self._staging = np.frombuffer(memory, np.uint8)
