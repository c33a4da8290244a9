"""Evaluate a few entries of an array without computing the rest of it."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxlearn.compiler.jaxpr_ir import Operation, Value
from jaxlearn.compiler.scalar_rules import ELEMENTWISE_PRIMITIVES
from jaxlearn.compiler.sparsity import DataflowGraph, Scatter, Window, place_on_axes
from jaxlearn.core.types import AnyArray

SCATTER_COMBINERS = {"scatter": lambda old, new: new, "scatter-add": lax.add, "scatter-sub": lax.sub}


class PeakedVector(NamedTuple):
    """A vector whose entries all equal `base`, except for `peak` at `position`."""

    position: AnyArray
    peak: AnyArray
    base: AnyArray


class WindowReader:
    """Reads parts of the values of `graph`, by moving the read through the operations that compute them.

    Attributes:
        arrays: The array of each value evaluated so far. Those that nothing reads are dead code.
        stored_values: The values to read from their arrays, and not through their operations.
    """

    def __init__(self, graph: DataflowGraph, arrays: dict[Value, AnyArray]) -> None:
        self.arrays = arrays
        self.stored_values: set[Value] = set()
        self._graph = graph
        self._windows: dict[tuple[Value, Window], AnyArray] = {}

    def get_starts(self, window: Window, shape: tuple[int, ...]) -> list[jax.Array]:
        """The uint32 first position of `window` on each axis of `shape`, clamped as in `dynamic_slice`."""

        def get_start(index: Value | None, size: int) -> jax.Array:
            start = 0 if index is None else self.arrays[index]
            is_in_range = index is None or self._graph.is_in_range(index, size)
            return jnp.asarray(start if is_in_range else jnp.clip(start, 0, size - 1)).astype(np.uint32)

        return list(map(get_start, window, shape))

    def read_window(self, value: Value, window: Window) -> AnyArray:
        """`value` in `window`, with length 1 on each indexed axis. An axis of length 1 is broadcast, so is kept."""
        window = tuple(start if size > 1 else None for start, size in zip(window, value.aval.shape))
        if not any(window):
            return self.arrays[value]
        if (value, window) not in self._windows:
            self._windows[value, window] = self._evaluate_window(value, window)
        return self._windows[value, window]

    def read_peaked_vector(self, value: Value) -> PeakedVector | None:
        """The vector `value` as a `PeakedVector`, if it is a function of scalars and of one `argmax`, one-hot."""
        for index in self._graph.find_peaks(value) or []:
            return PeakedVector(
                self.arrays[index], *(self._evaluate_level(value, is_peak) for is_peak in (True, False))
            )
        return None

    def _evaluate_window(self, value: Value, window: Window) -> AnyArray:
        graph = self._graph
        shape = tuple(size if start is None else 1 for start, size in zip(window, value.aval.shape))
        starts = self.get_starts(window, value.aval.shape)
        operation = graph.producers.get(value)
        is_hoisted = value.is_traced and not value.is_varying and graph.find_scalar(value) is None
        if operation is not None and value not in self.stored_values and not is_hoisted:
            name = operation.primitive.name
            params = operation.params
            if self._is_own_window(value, window):
                return np.ones(shape, bool)
            if name in ELEMENTWISE_PRIMITIVES:
                return operation.bind_primitive(*(self.read_window(operand, window) for operand in operation.inputs))[0]
            if name == "iota":
                offset = starts[params["dimension"]].astype(value.aval.dtype)
                return lax.broadcasted_iota(value.aval.dtype, shape, params["dimension"]) + offset
            if name == "broadcast_in_dim":
                axes = params["broadcast_dimensions"]
                part = self.read_window(operation.inputs[0], tuple(window[axis] for axis in axes))
                return lax.broadcast_in_dim(part, shape, axes)
            if name == "squeeze":
                operand = operation.inputs[0]
                axes = [axis for axis in range(operand.aval.ndim) if axis not in params["dimensions"]]
                return self.read_window(operand, place_on_axes(window, axes, operand.aval.ndim)).reshape(shape)
            if source := graph.match_slice(value):
                table, outer_window = source
                return self.read_window(table, tuple(outer or inner for outer, inner in zip(outer_window, window)))
            scatter = graph.match_scatter(value)
            if scatter and all(size == 1 for index, size in zip(scatter.window, shape) if index is not None):
                return self._evaluate_scatter(operation, scatter, window, starts)
        return lax.dynamic_slice(self.arrays[value], starts, shape, allow_negative_indices=False)

    def _is_own_window(self, value: Value, window: Window) -> bool:
        """Whether `value` is one-hot, and true in all of `window`."""
        axes = list(zip(self._graph.match_one_hot(value) or (), window, value.aval.shape))
        return any(index and index is start and self._graph.is_in_range(index, size) for index, start, size in axes)

    def _evaluate_scatter(
        self, operation: Operation, scatter: Scatter, window: Window, starts: list[jax.Array]
    ) -> jax.Array:
        old = self.read_window(scatter.operand, window)
        update = self.read_window(scatter.update, tuple(window[axis] for axis in scatter.update_axes))
        matches = [
            self.arrays[index] == start
            for index, window_index, start, size in zip(scatter.window, window, starts, scatter.operand.aval.shape)
            if index is not None and not (index is window_index and self._graph.is_in_range(index, size))
        ]
        new = SCATTER_COMBINERS[operation.primitive.name](old, jnp.reshape(update, old.shape))
        return jnp.where(functools.reduce(jnp.logical_and, matches), new, old) if matches else new

    def _evaluate_level(self, value: Value, is_peak: bool) -> AnyArray:
        """The entry of the peaked vector `value` at its peak, or at any other position."""
        graph = self._graph
        if (scalar := graph.find_scalar(value)) is not None:
            return self.arrays[scalar]
        if graph.match_one_hot(value):
            return np.array(is_peak)
        operation = graph.producers[value]
        if scatter := graph.match_scatter(value):
            level = self._evaluate_level(scatter.operand, is_peak)
            return SCATTER_COMBINERS[operation.primitive.name](level, self.arrays[scatter.update]) if is_peak else level
        return operation.bind_primitive(*(self._evaluate_level(operand, is_peak) for operand in operation.inputs))[0]
