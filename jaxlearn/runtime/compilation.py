"""The in-memory cache of XLA executables, generated kernels and traced shapes."""

import functools
import threading
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass
from typing import Protocol

import equinox as eqx
import jax
import numpy as np

from jaxlearn.core.arrays import is_traced
from jaxlearn.core.types import PyTree
from jaxlearn.runtime.batch_planning import get_device_profile
from jaxlearn.runtime.fingerprint import Fingerprint, SeatShape, compute_fingerprint
from jaxlearn.runtime.resources import get_default_device
from jaxlearn.runtime.static_tree import StaticTree

MAX_CACHE_ENTRIES = 256

type CompilerOptions = tuple[tuple[str, object], ...]
"""XLA's compiler options, in addition to those of the device's profile."""

FAST_COMPILE_OPTIONS: CompilerOptions = (("xla_backend_optimization_level", 1),)
"""For long straight-line code on a CPU, which compiles a third sooner and runs as fast."""
UNOPTIMIZED_OPTIONS: CompilerOptions = (("xla_backend_optimization_level", 0),)
"""For functions that run too briefly to repay optimization."""


class Compilable(Protocol):
    """A hashable function that knows its arguments' shapes. Equal ones share a compilation."""

    def __hash__(self) -> int: ...

    def get_argument_shapes(self) -> tuple[PyTree, ...]: ...

    @property
    def __call__(self) -> Callable[..., PyTree]: ...


class _CacheEntry[Result]:
    """Builds its value on first use. Threads that need the same entry wait for one build, and others proceed."""

    def __init__(self, build: Callable[..., Result], *arguments: Hashable) -> None:
        self._build = functools.partial(build, *arguments)
        self._lock = threading.Lock()
        self._value: Result | None = None

    def get_value(self) -> Result:
        with self._lock:
            if self._value is None:
                self._value = self._build()
            return self._value


_get_entry = functools.lru_cache(MAX_CACHE_ENTRIES)(_CacheEntry)
_CACHE_LOCK = threading.Lock()


def build_once[Result](build: Callable[..., Result], *arguments: Hashable) -> Result:
    """`build(*arguments)`, from the cache if an equal call has succeeded before."""
    with _CACHE_LOCK:
        entry = _get_entry(build, *arguments)
    return entry.get_value()


def clear_compilation_cache() -> None:
    _get_entry.cache_clear()


def trace_function(function: Compilable) -> jax.stages.Traced:
    """`function` traced with float64 enabled, ready to lower."""

    def run_kernel(*arguments: PyTree) -> PyTree:
        return function(*arguments)

    # GPUs would otherwise multiply a rule's float32 matrices to three digits.
    with jax.enable_x64(True), jax.default_matmul_precision("highest"):
        return jax.jit(run_kernel).trace(*function.get_argument_shapes())


def compile_executable(
    function: Compilable, device: jax.Device, options: CompilerOptions = ()
) -> Callable[..., PyTree]:
    """`function` compiled for `device`, once. Call the result with float64 enabled."""
    return build_once(_compile_with_xla, function, device, options)


def _compile_with_xla(function: Compilable, device: jax.Device, options: CompilerOptions) -> Callable[..., PyTree]:
    with jax.enable_x64(True), jax.default_device(device):
        return trace_function(function).lower().compile(dict(get_device_profile(device).compiler_options + options))


@dataclass(frozen=True)
class _FlatFunction:
    """`function` of the pytrees in `arguments`, as a function of their dynamic leaves."""

    function: Callable[..., PyTree]
    arguments: StaticTree

    def get_argument_shapes(self) -> tuple[PyTree, ...]:
        return (self.arguments.dynamic_shapes,)

    def __call__(self, dynamic_leaves: list[jax.Array]) -> PyTree:
        return self.function(*self.arguments.join_leaves(dynamic_leaves))


def compile_function(
    function: Callable[..., PyTree],
    constants: tuple[PyTree, ...],
    *examples: PyTree,
    device: jax.Device | None = None,
    options: CompilerOptions = (),
    seat_shapes: Iterable[SeatShape] = (),
) -> Callable[..., PyTree]:
    """`function(*constants, *arrays)` in float64, as a function of arrays like `examples`, to call from any thread.

    It compiles once for each `function` and structure of arguments, whatever their floats and arrays, and returns
    read-only NumPy arrays. `seat_shapes` is as in `compute_fingerprint`.
    """
    static_tree, dynamic_leaves = StaticTree.split_leaves((*constants, *examples), seat_shapes)
    executable = compile_executable(_FlatFunction(function, static_tree), device or get_default_device(), options)
    constant_leaves = dynamic_leaves[: len(dynamic_leaves) - len(jax.tree.leaves(examples))]

    def run_executable(*arrays: PyTree) -> PyTree:
        with jax.enable_x64(True):
            return jax.tree.map(np.asarray, executable([*constant_leaves, *jax.tree.leaves(arrays)]))

    return run_executable


def call_compiled(function: Callable[..., PyTree], *arguments: PyTree, seat_shapes: Iterable[SeatShape] = ()) -> PyTree:
    """`function(*arguments)`: in float64 and as writable NumPy arrays, or inside the caller's trace if there is one."""
    if is_traced(arguments):
        return _call_in_trace(function, compute_fingerprint(arguments, seat_shapes), *arguments)
    return jax.tree.map(np.array, compile_function(function, arguments, seat_shapes=seat_shapes)())


@eqx.filter_jit
def _call_in_trace(function: Callable[..., PyTree], fingerprint: Fingerprint, *arguments: PyTree) -> PyTree:
    """`fingerprint` is a static argument, and so part of the key of JAX's trace cache."""
    return function(*arguments)
