"""Lowering rules for reads and writes at indices computed at run time.

As in XLA, a window's start is clamped so that the window fits. In fill-or-drop mode, a gather gives the fill value
for a window that does not fit, and a scatter skips it.
"""

import functools
from collections.abc import Callable, Sequence

from jax import lax

from jaxlearn.compiler.cuda.c_syntax import (
    INDEX_DTYPE,
    Index,
    LoweringError,
    Offset,
    Shape,
    add_offsets,
    format_literal,
)
from jaxlearn.compiler.cuda.context import Context, MutableArray
from jaxlearn.compiler.cuda.elementwise import emit_arithmetic
from jaxlearn.compiler.cuda.tensors import Tensor
from jaxlearn.compiler.cuda.writer import SourceWriter


def _clamp_start(writer: SourceWriter, start: str, last_start: int) -> Offset:
    if last_start == 0:
        return 0
    return writer.define_value(INDEX_DTYPE, f"{start} <= 0 ? 0 : {start} >= {last_start} ? {last_start} : (int){start}")


def _clamp_window(writer: SourceWriter, starts: Sequence[Tensor], shape: Shape, window_shape: Shape) -> list[Offset]:
    return [
        _clamp_start(writer, start.read_element(), size - window_size)
        for start, size, window_size in zip(starts, shape, window_shape)
    ]


def _lower_dynamic_slice(context: Context, operand: Tensor, *starts: Tensor) -> Tensor:
    corner = _clamp_window(context.writer, starts, operand.shape, context.aval.shape)
    return context.create_result(lambda index: operand.read_element([*map(add_offsets, corner, index)]), operand)


def _lower_dynamic_update_slice(context: Context, operand: Tensor, update: Tensor, *starts: Tensor) -> Tensor:
    corner = _clamp_window(context.writer, starts, operand.shape, update.shape)
    target = MutableArray(context, operand, [update], update.shape)
    for index in context.writer.iterate_indices(update.shape):
        target.write_element(tuple(map(add_offsets, corner, index)), update.read_element(index))
    return target.to_tensor()


class _WindowMap:
    """Maps an index into a gather's result, or a scatter's updates, to an index into the operand.

    Args:
        dimension_numbers: The primitive's parameter, whose fields gather and scatter list in the same order.
        operand_shape: The shape of the operand.
        windows_shape: The shape of the result or the updates.
        indices: The starts of the windows, with the operand's axes last.
    """

    def __init__(
        self, dimension_numbers: Sequence[Sequence[int]], operand_shape: Shape, windows_shape: Shape, indices: Tensor
    ) -> None:
        window_axes, collapsed_axes, self._start_axes, operand_batch_axes, indices_batch_axes = dimension_numbers
        sliced_axes = [axis for axis in range(len(operand_shape)) if axis not in (*collapsed_axes, *operand_batch_axes)]
        self._window_axes = dict(zip(sliced_axes, window_axes))
        self._batch_axes = dict(zip(operand_batch_axes, indices_batch_axes))
        self._operand_shape = operand_shape
        self._windows_shape = windows_shape
        self._indices = indices

    def map_index(self, index: Index) -> tuple[Index, list[str]]:
        """The clamped index into the operand, and the conditions under which no clamping was needed."""
        batch_index = [offset for axis, offset in enumerate(index) if axis not in self._window_axes.values()]
        offsets: list[Offset] = [0] * len(self._operand_shape)
        for axis, window_axis in self._window_axes.items():
            offsets[axis] = index[window_axis]
        for axis, indices_axis in self._batch_axes.items():
            offsets[axis] = batch_index[indices_axis]
        conditions = []
        for position, axis in enumerate(self._start_axes):
            window_size = self._windows_shape[self._window_axes[axis]] if axis in self._window_axes else 1
            last_start = self._operand_shape[axis] - window_size
            start = self._indices.read_element([*batch_index, position])
            conditions.append(f"{start} >= 0 && {start} <= {last_start}")
            offsets[axis] = add_offsets(offsets[axis], _clamp_start(self._indices.writer, start, last_start))
        return tuple(offsets), conditions


def _lower_gather(context: Context, operand: Tensor, indices: Tensor) -> Tensor:
    windows = _WindowMap(context.params["dimension_numbers"], operand.shape, context.aval.shape, indices)

    def compute_element(index: Index) -> str:
        source_index, conditions = windows.map_index(index)
        value = operand.read_element(source_index)
        if context.params["mode"] != lax.GatherScatterMode.FILL_OR_DROP or not conditions:
            return value
        fill_value = format_literal(context.params["fill_value"], operand.dtype)
        return context.writer.define_value(operand.dtype, f"{' && '.join(conditions)} ? {value} : {fill_value}")

    return context.create_result(compute_element, operand, indices, cost=4)


def _lower_scatter(combiner: str | None, context: Context, operand: Tensor, indices: Tensor, updates: Tensor) -> Tensor:
    if combiner is None and context.params["update_jaxpr"] is not None:
        raise LoweringError("no lowering rule for primitive scatter with a function, as in x.at[i].apply")
    windows = _WindowMap(context.params["dimension_numbers"], operand.shape, updates.shape, indices)
    target = MutableArray(context, operand, [indices, updates], updates.shape)
    for index in context.writer.iterate_indices(updates.shape):
        target_index, conditions = windows.map_index(index)
        value = updates.read_element(index)
        if combiner is not None:
            value = emit_arithmetic(context.writer, combiner, operand.dtype, target.read_element(target_index), value)
        target.write_element(
            target_index, value, () if context.params["mode"] == lax.GatherScatterMode.CLIP else conditions
        )
    return target.to_tensor()


RULES: dict[str, Callable[..., Tensor]] = {
    "dynamic_slice": _lower_dynamic_slice,
    "dynamic_update_slice": _lower_dynamic_update_slice,
    "gather": _lower_gather,
    "scatter": functools.partial(_lower_scatter, None),
    **{f"scatter-{name}": functools.partial(_lower_scatter, name) for name in ("add", "sub", "mul", "min", "max")},
}
