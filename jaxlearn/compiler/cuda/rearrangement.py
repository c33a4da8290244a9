"""Lowering rules for primitives that rearrange elements by indices known at compile time."""

from collections.abc import Callable

import numpy as np

from jaxlearn.compiler.cuda.c_syntax import (
    Index,
    add_offsets,
    flatten_index,
    format_literal,
    get_c_type,
    scale_offset,
    unflatten_index,
)
from jaxlearn.compiler.cuda.context import Context
from jaxlearn.compiler.cuda.tensors import Tensor, fits_registers, load_tensor


def _lower_broadcast(context: Context, operand: Tensor) -> Tensor:
    axes = context.params["broadcast_dimensions"]
    return context.create_result(lambda index: operand.read_element([index[axis] for axis in axes]), operand)


def _lower_reshape(context: Context, operand: Tensor) -> Tensor:
    shape = tuple(context.aval.shape)
    if operand.buffer is not None and operand.scalars is None:
        return load_tensor(context.writer, context.aval, operand.buffer)
    changes_only_unit_axes = [size for size in shape if size != 1] == [size for size in operand.shape if size != 1]

    def compute_element(index: Index) -> str:
        if not changes_only_unit_axes:
            flat_offset = context.writer.define_offset(flatten_index(index, shape))
            return operand.read_element(unflatten_index(flat_offset, operand.shape))
        offsets = (offset for offset, size in zip(index, shape) if size != 1)
        return operand.read_element([0 if size == 1 else next(offsets) for size in operand.shape])

    return context.create_result(compute_element, operand, is_elementwise=True)


def _lower_transpose(context: Context, operand: Tensor) -> Tensor:
    inverse = np.argsort(context.params["permutation"])
    return context.create_result(lambda index: operand.read_element([index[axis] for axis in inverse]), operand)


def _lower_reverse(context: Context, operand: Tensor) -> Tensor:
    def compute_element(index: Index) -> str:
        offsets = list(index)
        for axis in context.params["dimensions"]:
            offsets[axis] = add_offsets(operand.shape[axis] - 1, scale_offset(index[axis], -1))
        return operand.read_element(offsets)

    return context.create_result(compute_element, operand)


def _lower_slice(context: Context, operand: Tensor) -> Tensor:
    starts = context.params["start_indices"]
    strides = context.params["strides"] or [1] * len(starts)
    return context.create_result(
        lambda index: operand.read_element([*map(add_offsets, starts, map(scale_offset, index, strides))]), operand
    )


def _lower_iota(context: Context) -> Tensor:
    c_type = get_c_type(context.aval.dtype)
    return context.create_result(lambda index: f"(({c_type}){index[context.params['dimension']]})")


def _lower_empty(context: Context) -> Tensor:
    return context.create_result(lambda index: format_literal(0, context.aval.dtype))


def _lower_concatenate(context: Context, *parts: Tensor) -> Tensor:
    axis = context.params["dimension"]
    shape = tuple(context.aval.shape)
    if fits_registers(shape):
        scalars = np.concatenate([np.asarray(part.scalars) for part in parts], axis)
        return context.create_result(Tensor(context.writer, shape, context.aval.dtype, scalars).read_element)
    buffer = context.frame.allocate_buffer(context.aval)
    start = 0
    for part in parts:
        for index in context.writer.iterate_indices(part.shape):
            target = (*index[:axis], add_offsets(start, index[axis]), *index[axis + 1 :])
            context.writer.emit_line(f"{buffer.name}[{flatten_index(target, shape)}] = {part.read_element(index)};")
        start += part.shape[axis]
    return load_tensor(context.writer, context.aval, buffer)


def _lower_pad(context: Context, operand: Tensor, padding: Tensor) -> Tensor:
    def compute_element(index: Index) -> str:
        if not operand.size:
            return padding.read_element()
        conditions = []
        offsets = []
        for offset, size, (low, _, interior) in zip(index, operand.shape, context.params["padding_config"]):
            shifted = f"({add_offsets(offset, -low)})"
            is_inside = f"({shifted} >= 0 && {shifted} % {interior + 1} == 0 && {shifted} / {interior + 1} < {size})"
            conditions.append(is_inside)
            offsets.append(context.writer.define_offset(f"{is_inside} ? {shifted} / {interior + 1} : 0"))
        selection = f"{' && '.join([*conditions, 'true'])} ? {operand.read_element(offsets)} : {padding.read_element()}"
        return context.writer.define_value(operand.dtype, selection)

    return context.create_result(compute_element, operand, cost=1)


RULES: dict[str, Callable[..., Tensor]] = {
    "broadcast_in_dim": _lower_broadcast,
    "reshape": _lower_reshape,
    "squeeze": _lower_reshape,
    "transpose": _lower_transpose,
    "rev": _lower_reverse,
    "slice": _lower_slice,
    "iota": _lower_iota,
    "empty": _lower_empty,
    "concatenate": _lower_concatenate,
    "pad": _lower_pad,
}
