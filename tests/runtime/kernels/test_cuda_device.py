"""The CUDA device against a mock of the driver, which checks each call and runs the host build of each kernel."""

import ctypes
import threading

import jax
import numpy as np
import pytest
import xarray as xr

import jaxlearn as jl
from jaxlearn.runtime.engines import Placement, get_host_device
from jaxlearn.runtime.kernels import runner
from jaxlearn.runtime.kernels.host_device import HostDevice, get_compiler_command
from jaxlearn.simulation import job
from tests.examples import make_dilemma

cuda_device = pytest.importorskip("jaxlearn.runtime.kernels.cuda_device")
BINDINGS = cuda_device.driver
THREAD_COUNT_OFFSET = 16
pytestmark = pytest.mark.parametrize("kernel_engine", ["host"], indirect=True)


class MockDriver:
    """A function with no handler succeeds. `failures` maps a function's name to the status that it returns instead."""

    def __init__(self):
        self.allocations = {}
        self.host_allocations = []
        self.failures = {}
        self.thread_state = threading.local()

    def __getattr__(self, name):
        if not (name.startswith("cu") and name[2].isupper()):
            return getattr(BINDINGS, name)

        def call_function(*arguments):
            assert hasattr(BINDINGS, name)
            depth = getattr(self.thread_state, "context_depth", 0)
            assert depth > 0 or name.startswith(("cuInit", "cuDevice", "cuCtx")), f"{name} has no current context"
            self.thread_state.context_depth = depth + (name == "cuCtxPushCurrent") - (name == "cuCtxPopCurrent")
            if name in self.failures:
                return getattr(BINDINGS.CUresult, self.failures[name]), None
            return BINDINGS.CUresult.CUDA_SUCCESS, self.get_handlers().get(name, lambda *_: None)(*arguments)

        call_function.__name__ = name
        return call_function

    def get_handlers(self):
        return {
            "cuDeviceGetAttribute": lambda attribute, device: 9,
            "cuDeviceTotalMem": lambda device: 2**28,
            "cuModuleLoadData": HostDevice(get_compiler_command()).load_function,
            "cuModuleGetFunction": lambda module, name: module,
            "cuMemAllocFromPoolAsync": self.allocate_device,
            "cuMemAllocHost": self.allocate_host,
            "cuMemFreeAsync": lambda address, stream: self.allocations.pop(address),
            "cuMemsetD8Async": lambda address, value, size, stream: self.get_memory(address, size).fill(value),
            "cuMemcpyHtoDAsync": lambda target, source, size, stream: self.copy_memory(target, source, size, target),
            "cuMemcpyDtoHAsync": lambda target, source, size, stream: self.copy_memory(target, source, size, source),
            "cuLaunchKernel": self.launch_kernel,
        }

    def allocate_device(self, size, pool, stream):
        assert size > 0
        memory = np.full(size, 0xFF, np.uint8)
        self.allocations[memory.ctypes.data] = memory
        return memory.ctypes.data

    def allocate_host(self, size):
        self.host_allocations.append(np.zeros(size, np.uint8))
        return self.host_allocations[-1].ctypes.data

    def get_memory(self, address, size):
        assert size <= len(self.allocations[address])
        return self.allocations[address][:size]

    def copy_memory(self, target, source, size, device_address):
        ctypes.memmove(target, source, len(self.get_memory(device_address, size)))

    def launch_kernel(self, function, block_count, _y, _z, block_size, _by, _bz, shared_bytes, stream, pointers, extra):
        parameters = ctypes.c_void_p.from_address(pointers)
        thread_count = ctypes.c_uint32.from_address(parameters.value + THREAD_COUNT_OFFSET).value
        assert 0 <= block_count * block_size - thread_count < block_size
        assert block_size % 32 == 0
        function(parameters)


@pytest.fixture
def driver(kernel_engine, monkeypatch):
    mock = MockDriver()
    monkeypatch.setattr(cuda_device, "driver", mock)
    monkeypatch.setattr(cuda_device, "get_cubin", lambda source, architecture: source)
    monkeypatch.setattr(job, "select_placement", lambda *_: Placement("cuda", [get_host_device()], True))
    runner._open_tested_device.cache_clear()
    yield mock
    runner._open_tested_device.cache_clear()


def run_jobs():
    paths = jl.simulate(make_dilemma(), 40, 5000, precision="double")
    return paths, jl.sweep(
        make_dilemma(), {"rate": [0.1, 0.5, 0.9]}, 40, 300, statistics="histogram", precision="double"
    )


@pytest.mark.slow
def test_jobs_match_xla_and_free_their_memory(driver, monkeypatch):
    paths, result = run_jobs()
    assert (paths.engine, result.attrs["engine"], driver.allocations) == ("cuda", "cuda", {})
    assert driver.thread_state.context_depth == 0
    monkeypatch.setattr(job, "select_placement", lambda *_: Placement("xla", jax.local_devices(backend="cpu")))
    expected_paths, expected_result = run_jobs()
    np.testing.assert_allclose(paths.policy, expected_paths.policy, atol=1e-13)
    xr.testing.assert_allclose(result, expected_result, rtol=1e-11)


@pytest.mark.parametrize(
    ("function", "status"),
    [
        ("cuInit", "CUDA_ERROR_NO_DEVICE"),
        ("cuModuleLoadData", "CUDA_ERROR_INVALID_IMAGE"),
        ("cuMemAllocFromPoolAsync", "CUDA_ERROR_OUT_OF_MEMORY"),
        ("cuStreamSynchronize", "CUDA_ERROR_ILLEGAL_ADDRESS"),
    ],
)
def test_driver_error_falls_back_with_its_name(driver, function, status):
    driver.failures[function] = status
    with pytest.warns(RuntimeWarning, match=f"{function} returned {status}") as caught:
        paths = jl.simulate(make_dilemma(), 40, 5000, precision="double")
    assert (len(caught), paths.engine, driver.allocations) == (1, "xla", {})


def test_sticky_driver_error_falls_back_to_the_cpu(driver):
    driver.failures = dict.fromkeys(["cuStreamSynchronize", "cuCtxSynchronize"], "CUDA_ERROR_ILLEGAL_ADDRESS")
    with pytest.raises(cuda_device.KernelError) as caught:
        runner.open_device("cuda", get_host_device())
    assert caught.value.fallback_devices == [get_host_device()]
