"""Choose the engine and the devices for a batch."""

import os
from contextlib import AbstractContextManager
from typing import Literal, NamedTuple, get_args

import jax

from jaxlearn.core.errors import InputError, make_unknown_name_error
from jaxlearn.runtime.resources import get_devices, resolve_thread_count

ENGINE_VARIABLE = "JAXLEARN_ENGINE"
EngineChoice = Literal["auto", "xla", "cuda", "host"]

MIN_GPU_ELEMENT_COUNT = 256
"""A GPU thread is over ten times slower than a CPU core, so fewer elements than this finish sooner on the CPU."""
MIN_GPU_STEP_COUNT = 2**20
"""The CPU finishes fewer steps than this, over all elements, in about the time of a call's fixed cost."""


class Placement(NamedTuple):
    """Where a batch runs. If a generated kernel fails and `may_fall_back`, XLA runs it on the same devices."""

    engine: str
    devices: list[jax.Device]
    may_fall_back: bool = False

    @property
    def is_gpu(self) -> bool:
        return self.devices[0].platform != "cpu"

    def count_threads(self, threads: int | None) -> int:
        """The host threads for XLA calls: the caller's `threads`, or by default enough for every device."""
        return resolve_thread_count(threads, self.devices[0]) * (
            len(self.devices) if self.is_gpu and not threads else 1
        )


def get_engine_choice() -> EngineChoice:
    """The value of JAXLEARN_ENGINE."""
    choice = os.environ.get(ENGINE_VARIABLE) or "auto"
    if choice not in get_args(EngineChoice):
        raise make_unknown_name_error(ENGINE_VARIABLE, choice, get_args(EngineChoice))
    return choice  # type: ignore[return-value]


def select_placement(choice: EngineChoice, element_count: int, step_count: int) -> Placement:
    """The engine and devices for `element_count` elements of `step_count` steps, among JAX's default devices."""
    available = get_devices()
    if choice == "host":
        return Placement("host", [get_host_device()])
    if choice == "cuda" and not is_cuda_device(available[0]):
        raise InputError(
            f"{ENGINE_VARIABLE}=cuda needs an NVIDIA GPU, but JAX's default device is {available[0].device_kind!r}. "
            f"Install jaxlearn's cuda extra on a machine with one, or unset {ENGINE_VARIABLE}."
        )
    if choice != "auto":
        return Placement(choice, available)
    is_device_chosen = jax.config.jax_default_device is not None  # type: ignore[attr-defined]
    if available[0].platform != "cpu" and not (is_device_chosen or gains_from_gpu(element_count, step_count)):
        available = [get_host_device()]
    return Placement("cuda", available, True) if is_cuda_device(available[0]) else Placement("xla", available)


def gains_from_gpu(element_count: int, step_count: int) -> bool:
    return element_count >= MIN_GPU_ELEMENT_COUNT and element_count * step_count >= MIN_GPU_STEP_COUNT


def is_cuda_device(device: jax.Device) -> bool:
    return device.platform == "gpu" and "cuda" in device.client.platform_version.lower()


def get_host_device() -> jax.Device:
    """The CPU, or the default device where JAX_PLATFORMS excludes the CPU."""
    platforms = jax.config.jax_platforms  # type: ignore[attr-defined]
    return jax.local_devices(backend="cpu")[0] if not platforms or "cpu" in platforms.split(",") else get_devices()[0]


def use_host_device() -> AbstractContextManager[None]:
    """A context for small JAX computations, which on a GPU would compile slowly and reserve most of its memory."""
    return jax.default_device(get_host_device())
