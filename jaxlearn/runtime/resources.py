"""The cores, host memory and devices that this process may use."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path

import jax

from jaxlearn.core.errors import InputError, validate_integer

MAX_THREAD_COUNT = 4096
ACCELERATOR_THREAD_COUNT = 2
"""One thread prepares a call while the other's call runs."""
MEMORY_CHECK_THRESHOLD_BYTES = 2**26
"""Free memory is not queried for a smaller allocation."""

# The memory limit of a container or cluster job, under cgroup v2 and v1.
MEMORY_LIMIT_FILES = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")

_ASSIGNED_DEVICES: ContextVar[list[jax.Device] | None] = ContextVar("assigned_devices", default=None)


def get_core_count() -> int:
    """The number of cores in this process's affinity mask."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def get_free_memory() -> int:
    """The available host memory in bytes, capped by any cgroup limit."""
    import psutil

    limits = [path.read_text().strip() for path in map(Path, MEMORY_LIMIT_FILES) if os.access(path, os.R_OK)]
    return min([psutil.virtual_memory().available, *(int(limit) for limit in limits if limit.isdigit())])


def require_memory(byte_count: float, description: str, remedy: str) -> None:
    """Raise an `InputError` that starts with `description` if `byte_count` is over half of the free memory."""
    if byte_count > MEMORY_CHECK_THRESHOLD_BYTES and byte_count > (free_bytes := get_free_memory()) / 2:
        raise InputError(
            f"{description} needs {byte_count / 2**30:,.1f} GiB, over half of the {free_bytes / 2**30:,.1f} GiB of "
            f"free memory. {remedy}"
        )


def resolve_thread_count(threads: int | None, device: jax.Device) -> int:
    """The validated `threads` argument of a public function, or the default for `device` if it is `None`."""
    if threads is None:
        return get_core_count() if device.platform == "cpu" else ACCELERATOR_THREAD_COUNT
    return validate_integer("threads", threads, 1, MAX_THREAD_COUNT)


def get_devices() -> list[jax.Device]:
    """The device of `jax.default_device`, or those of `use_devices`, or all local devices of the default backend."""
    device_or_backend = jax.config.jax_default_device  # type: ignore[attr-defined]
    if isinstance(device_or_backend, jax.Device):
        return [device_or_backend]
    return _ASSIGNED_DEVICES.get() or jax.local_devices(backend=device_or_backend)


def get_default_device() -> jax.Device:
    return get_devices()[0]


@contextmanager
def use_devices(assigned_devices: list[jax.Device]) -> Iterator[None]:
    """Restrict this thread's jobs to `assigned_devices`."""
    token = _ASSIGNED_DEVICES.set(assigned_devices)
    try:
        yield
    finally:
        _ASSIGNED_DEVICES.reset(token)
