"""Find the devices of the processes that compute a sweep, and assign them to an executor's tasks."""

import os
import platform
import uuid
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import NamedTuple

import jax

from jaxlearn.core.errors import InputError
from jaxlearn.runtime.resources import get_default_device, get_devices, use_devices

# A forked child inherits this token, whereas any other process generates a new one.
_PARENT_PROCESS_TOKEN = uuid.uuid4()


class ProcessId(NamedTuple):
    """Identifies a process across hosts. A forked child has the `token` of its parent and a different `pid`."""

    token: uuid.UUID
    pid: int


class WorkerDevices(NamedTuple):
    """A worker process, and names for its devices that are the same in every process of its host."""

    process: ProcessId
    host: str
    is_gpu: bool
    device_names: tuple[str, ...]


def get_process_id() -> ProcessId:
    return ProcessId(_PARENT_PROCESS_TOKEN, os.getpid())


def is_default_device_gpu() -> bool:
    """Whether this thread's default device is an accelerator."""
    return get_default_device().platform != "cpu"


def get_task_thread_count(threads: int | None) -> int | None:
    """The `threads` for an executor's task. The default on a CPU is 1, because the executor runs tasks in parallel."""
    return threads or (None if is_default_device_gpu() else 1)


def describe_hardware() -> dict[str, str]:
    """The CPU architecture and the device model, which can affect rounding. A store's manifest has these keys."""
    return {"machine": platform.machine(), "device": jax.devices()[0].device_kind}


@dataclass(frozen=True)
class TaskContext:
    """The caller's choice of device, which a task must apply itself because JAX keeps it per thread.

    Attributes:
        default_platform: The platform of the caller's `jax.default_device`, if set.
        default_device_id: The id of that device, if it is a single one. It is valid in the caller's process only.
        assignments: For each known worker process, the indices of its devices among those visible to it.
    """

    caller: ProcessId
    default_platform: str | None
    default_device_id: int | None
    assignments: dict[ProcessId, list[int]] = field(default_factory=dict)

    @classmethod
    def from_current_thread(cls) -> "TaskContext":
        device_or_platform = jax.config.jax_default_device  # type: ignore[attr-defined]
        if isinstance(device_or_platform, jax.Device):
            return cls(get_process_id(), device_or_platform.platform, device_or_platform.id)
        return cls(get_process_id(), device_or_platform, None)

    @contextmanager
    def restrict_devices(self, task_index: int = 0) -> Iterator[None]:
        """Restrict this thread to its worker's devices. Their order rotates with `task_index`, to balance the load."""
        process = get_process_id()
        if process.token == self.caller.token and process.pid != self.caller.pid:
            raise InputError(
                "JAX cannot run in a forked process. Make the pool with "
                'ProcessPoolExecutor(mp_context=multiprocessing.get_context("spawn")).'
            )
        with jax.default_device(self.default_platform):
            available = get_devices()
            if process == self.caller and self.default_device_id is not None:
                available = [device for device in available if device.id == self.default_device_id]
            elif process in self.assignments:
                available = [available[index] for index in self.assignments[process]]
            offset = task_index % len(available)
            with use_devices(available[offset:] + available[:offset]):
                yield


def describe_worker(context: TaskContext) -> WorkerDevices:
    """This process's devices. GPUs are named as in CUDA_VISIBLE_DEVICES, whose order may differ between workers."""
    with context.restrict_devices():
        available = get_devices()
    is_gpu = available[0].platform != "cpu"
    visible_names = os.environ.get("CUDA_VISIBLE_DEVICES", "").split(",")
    has_names = is_gpu and len(visible_names) >= len(available) and all(visible_names)
    names = visible_names[: len(available)] if has_names else [str(device.id) for device in available]
    return WorkerDevices(get_process_id(), platform.node(), is_gpu, tuple(names))


def assign_devices(workers: Iterable[WorkerDevices]) -> dict[ProcessId, list[int]]:
    """Divide each set of devices among the processes that see it, so that no device is idle and few are shared.

    Returns `TaskContext.assignments`.
    """
    groups: dict[tuple[str, ...], list[WorkerDevices]] = defaultdict(list)
    for worker in dict.fromkeys(workers):
        groups[(worker.host, *sorted(worker.device_names))].append(worker)
    return {
        worker.process: [worker.device_names.index(name) for name in names[rank % len(names) :: len(group)]]
        for (_, *names), group in groups.items()
        for rank, worker in enumerate(group)
    }
