"""Find the entries at which an array can be nonzero, from the operations that compute it.

Multiplying or dividing a structural zero is taken to give zero, even by an infinite or NaN operand.
"""

import itertools
from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np
from jax import lax
from jax.core import ShapedArray
from jax.extend import core

from jaxlearn.compiler.jaxpr_ir import Operation, Params, Program, Value
from jaxlearn.compiler.ranges import Bounds, infer_bounds
from jaxlearn.compiler.scalar_rules import ELEMENTWISE_PRIMITIVES
from jaxlearn.core.types import AnyArray

type Window = tuple[Value | None, ...]
"""A part of an array. For each axis, the scalar index of its one position, or `None` for the whole axis."""

ZERO_PRESERVING_PRIMITIVES = frozenset({"convert_element_type", "copy", "div", "neg", "stop_gradient"})
SCATTER_PRIMITIVES = frozenset({"scatter", "scatter-add", "scatter-sub"})


class Scatter(NamedTuple):
    """A scatter of one window, such as `operand.at[i, j].add(update)`. `update_axes` are the window's whole axes."""

    operand: Value
    window: Window
    update: Value
    update_axes: tuple[int, ...]


class DataflowGraph(Program):
    """A `Program` with common subexpressions merged, so that equal indices are one `Value`.

    Attributes:
        producers: The operation that computes each value, except inputs and constants.
        bounds: The range of each integer scalar for which one is known.
    """

    def __init__(self, closed_jaxpr: core.ClosedJaxpr) -> None:
        self.producers: dict[Value, Operation] = {}
        self.bounds: dict[Value, Bounds] = {}
        self._results: dict[Hashable, list[Value]] = {}
        self._peaks: dict[Value, set[Value] | None] = {}
        self._supports: dict[Value, list[Window] | None] = {}
        super().__init__(closed_jaxpr)
        for value in self.producers:  # In topological order, so that the recursion is shallow.
            self.find_support(value)

    @property
    def operations(self) -> list[Operation]:
        """All operations in topological order, including dead ones."""
        return self._operations

    def get_operands(self, value: Value, *primitive_names: str) -> list[Value]:
        """The inputs of the operation that computes `value` if it is one of these primitives, and otherwise `[]`."""
        operation = self.producers.get(value)
        return operation.inputs if operation is not None and operation.primitive.name in primitive_names else []

    def is_in_range(self, index: Value, size: int) -> bool:
        """Whether `0 <= index < size` is known."""
        return index in self.bounds and 0 <= self.bounds[index][0] <= self.bounds[index][1] < size

    def find_scalar(self, value: Value) -> Value | None:
        """The scalar that every entry of `value` equals, if `value` is a broadcast of one."""
        if not value.aval.shape:
            return value
        operands = self.get_operands(value, "broadcast_in_dim", "reshape")
        return self.find_scalar(operands[0]) if operands else None

    def find_index_source(self, index: Value) -> Value:
        """`index` before any integer conversions that keep its value."""
        operands = self.get_operands(index, "convert_element_type")
        if operands and operands[0] in self.bounds and index in self.bounds:
            return self.find_index_source(operands[0])
        return index

    def match_one_hot(self, value: Value) -> Window | None:
        """For `arange(n) == index` along an axis, the window in which it is true."""
        for positions, indices in itertools.permutations(self.get_operands(value, "eq"), 2):
            axis = self._find_iota_axis(positions)
            index = self.find_scalar(indices)
            if axis is not None and index is not None and index.aval.dtype.kind in "iu":
                return tuple(index if other_axis == axis else None for other_axis in range(value.aval.ndim))
        return None

    def match_slice(self, value: Value) -> tuple[Value, Window] | None:
        """For a `dynamic_slice` that takes one position or all of each axis, its operand and window."""
        if not (operands := self.get_operands(value, "dynamic_slice")):
            return None
        table, *starts = operands
        sizes = list(zip(value.aval.shape, table.aval.shape))
        if any(size not in (1, full_size) for size, full_size in sizes):
            return None
        return table, tuple(None if size == full_size else start for start, (size, full_size) in zip(starts, sizes))

    def match_scatter(self, value: Value) -> Scatter | None:
        """The parts of a scatter of one window, which is dropped if it is out of bounds."""
        if not (operands := self.get_operands(value, *SCATTER_PRIMITIVES)):
            return None
        operand, indices, update = operands
        operation = self.producers[value]
        params = operation.params
        numbers = params["dimension_numbers"]
        starts = list(map(self.find_scalar, self.get_operands(indices, "concatenate") or [indices]))
        update_axes = tuple(axis for axis in range(operand.aval.ndim) if axis not in numbers.inserted_window_dims)
        if (
            indices.aval.shape != (len(starts),)
            or None in starts
            or sorted(numbers.scatter_dims_to_operand_dims) != sorted(numbers.inserted_window_dims)
            or update.aval.shape != tuple(operand.aval.shape[axis] for axis in update_axes)
            or params["mode"] == lax.GatherScatterMode.CLIP
            or (operation.primitive.name == "scatter" and params["update_jaxpr"] is not None)
        ):
            return None
        window = place_on_axes(starts, numbers.scatter_dims_to_operand_dims, operand.aval.ndim)
        return Scatter(operand, window, update, update_axes)

    def find_peaks(self, value: Value) -> set[Value] | None:
        """The positions at which the vector `value` may differ from a constant: none, one `argmax`, or else `None`."""
        if value not in self._peaks:
            peaks = self._derive_peaks(value)
            self._peaks[value] = None if peaks is None or len(peaks) > 1 else peaks
        return self._peaks[value]

    def _derive_peaks(self, value: Value) -> set[Value] | None:
        if self.find_scalar(value) is not None:
            return set()
        if value.aval.ndim != 1:
            return None
        scatter = self.match_scatter(value)
        if window := scatter.window if scatter else self.match_one_hot(value):
            index = window[0] and self.find_index_source(window[0])
            if not (
                index and self.get_operands(index, "argmax", "argmin") and self.is_in_range(index, value.aval.size)
            ):
                return None
            parts = [{index}, self.find_peaks(scatter.operand) if scatter else set()]
        else:
            parts = list(map(self.find_peaks, self.get_operands(value, *ELEMENTWISE_PRIMITIVES)))
        return None if not parts or None in parts else {index for part in parts for index in part or ()}

    def find_support(self, value: Value) -> list[Window] | None:
        """Windows outside of which `value` is zero, or `None` if none are known. They may overlap."""
        if value not in self._supports:
            self._supports[value] = self._derive_support(value)
        return self._supports[value]

    def _derive_support(self, value: Value) -> list[Window] | None:
        if value in self.constants:
            return None if value.is_traced or np.any(self.constants[value]) else []
        if (window := self.match_one_hot(value)) is not None:
            return [window]
        if (scatter := self.match_scatter(value)) is not None:
            return self._find_scatter_support(value, scatter)
        if value not in self.producers:
            return None
        operation = self.producers[value]
        name = operation.primitive.name
        operands = operation.inputs
        if name in ZERO_PRESERVING_PRIMITIVES:
            return self.find_support(operands[0])
        if name == "broadcast_in_dim":
            axes = operation.params["broadcast_dimensions"]
            return _expand_support(self.find_support(operands[0]), axes, value.aval.ndim)
        if name == "sub" and (scatter := self.match_scatter(operands[0])) and scatter.operand is operands[1]:
            return [_drop_unit_axes(scatter.window, value)]
        if name in ("add", "sub", "or"):
            return _unite_supports(*map(self.find_support, operands))
        if name in ("mul", "and"):
            return _intersect_supports(*map(self.find_support, operands))
        if name == "select_n" and operands[0].aval.dtype == bool and len(operands) == 3:
            predicate, if_false, if_true = map(self.find_support, operands)
            return _unite_supports(if_false, _intersect_supports(predicate, if_true))
        return None

    def _find_scatter_support(self, value: Value, scatter: Scatter) -> list[Window] | None:
        support: list[Window] | None = [_drop_unit_axes(scatter.window, value)]
        if self.producers[value].primitive.name != "scatter" or self.find_support(scatter.operand) == []:
            update_support = _expand_support(self.find_support(scatter.update), scatter.update_axes, value.aval.ndim)
            support = _intersect_supports(support, update_support)
        return _unite_supports(self.find_support(scatter.operand), support)

    def _find_iota_axis(self, value: Value) -> int | None:
        """The axis, longer than 1, whose positions `value` holds."""
        if value in self.constants:
            is_range = not value.is_traced and np.array_equal(self.constants[value], np.arange(value.aval.size))
            return 0 if is_range and value.aval.size > 1 else None
        if (operation := self.producers.get(value)) is None:
            return None
        name = operation.primitive.name
        if name == "iota":
            axis = operation.params["dimension"]
            return axis if value.aval.shape[axis] > 1 else None
        if name not in ("convert_element_type", "broadcast_in_dim") or value.aval.dtype.itemsize < 4:
            return None
        axis = self._find_iota_axis(operation.inputs[0])
        return (
            operation.params["broadcast_dimensions"][axis] if axis is not None and name == "broadcast_in_dim" else axis
        )

    def _add_constant(self, aval: ShapedArray, array: AnyArray) -> Value:
        value = super()._add_constant(aval, array)
        if value.is_traced or aval.shape:
            return value
        if aval.dtype.kind in "iu":
            self.bounds[value] = (int(self.constants[value]),) * 2
        return self._results.setdefault((aval.dtype, self.constants[value].tobytes()), [value])[0]

    def _add_operation(
        self, primitive: core.Primitive, params: Params, inputs: list[Value], output_avals: list[ShapedArray]
    ) -> list[Value]:
        if primitive.name == "select_n" and self._is_false(inputs[0]):  # Indexing adds this, to wrap a negative index.
            return [inputs[1]]
        key = (primitive, *params.items(), *inputs)
        if key not in self._results:
            outputs = self._results[key] = super()._add_operation(primitive, params, inputs, output_avals)
            self.producers |= dict.fromkeys(outputs, self._operations[-1])
            output_bounds = infer_bounds(self._operations[-1], list(map(self.bounds.get, inputs)))
            self.bounds |= {value: bounds for value, bounds in zip(outputs, output_bounds) if bounds}
        return self._results[key]

    def _is_false(self, predicate: Value) -> bool:
        if not (operands := self.get_operands(predicate, "lt")):
            return False
        left, right = map(self.bounds.get, operands)
        return left is not None and right is not None and left[0] >= right[1]


def place_on_axes(starts: Sequence[Value | None], axes: Sequence[int], axis_count: int) -> Window:
    """The window with `starts[i]` on axis `axes[i]`, and the whole of each other axis."""
    return tuple(map(dict(zip(axes, starts)).get, range(axis_count)))


def _drop_unit_axes(window: Window, value: Value) -> Window:
    """A broadcast can lengthen an axis of length 1, so a support never restricts one."""
    return tuple(start if size > 1 else None for start, size in zip(window, value.aval.shape))


def _expand_support(support: list[Window] | None, axes: Sequence[int], axis_count: int) -> list[Window] | None:
    return None if support is None else [place_on_axes(window, axes, axis_count) for window in support]


def _unite_supports(left: list[Window] | None, right: list[Window] | None) -> list[Window] | None:
    return None if left is None or right is None else list(dict.fromkeys(left + right))


def _intersect_supports(left: list[Window] | None, right: list[Window] | None) -> list[Window] | None:
    if left is None or right is None:
        return right if left is None else left
    pairs = itertools.product(left, right)
    return list(dict.fromkeys(tuple(start or other for start, other in zip(*pair)) for pair in pairs))
