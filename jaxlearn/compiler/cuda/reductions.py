"""Lowering rules for reductions and matrix products."""

import functools
import math
from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import ArrayLike

from jaxlearn.compiler.cuda.c_syntax import Index, Shape, format_literal
from jaxlearn.compiler.cuda.context import Context
from jaxlearn.compiler.cuda.elementwise import emit_arithmetic, format_conversion, get_template
from jaxlearn.compiler.cuda.tensors import ElementFunction, Tensor

MAX_FLOAT32_TERMS = 256
"""Longer sums accumulate in float64: a sequential sum loses digits that XLA's tree reduction keeps."""


def get_identity(combiner: str, dtype: np.dtype) -> ArrayLike:
    """The value that leaves the other operand of `combiner` unchanged."""
    if combiner in ("add", "or", "xor", "mul"):
        return int(combiner == "mul")
    if combiner == "and":
        return ~np.zeros((), dtype)
    if dtype.kind == "f":
        return -np.inf if combiner == "max" else np.inf
    if dtype.kind == "b":
        return combiner == "min"
    return np.iinfo(dtype).min if combiner == "max" else np.iinfo(dtype).max


def _emit_fold(context: Context, combiner: str, shape: Shape, compute_term: ElementFunction) -> str:
    writer = context.writer
    dtype = context.aval.dtype
    term_count = math.prod(shape)
    is_long_sum = combiner == "add" and dtype.kind == "f" and term_count > MAX_FLOAT32_TERMS
    total_dtype = np.dtype(np.float64) if is_long_sum else dtype
    # Adding -0.0 is an identity that the compiler may remove, and adding 0.0 is not.
    identity = -0.0 if combiner == "add" and dtype.kind == "f" and term_count else get_identity(combiner, dtype)
    total = writer.declare_variable(total_dtype, format_literal(identity, total_dtype))
    for index in writer.iterate_indices(shape):
        writer.emit_line(f"{total} = {get_template(combiner, total_dtype).format(total, compute_term(index))};")
    return writer.declare_variable(dtype, total)


def _merge_indices(rank: int, axes: Sequence[int], inner_index: Index, outer_index: Index) -> Index:
    """The index with `inner_index` along `axes`, and `outer_index` along the other axes in order."""
    inner = dict(zip(axes, inner_index))
    outer = iter(outer_index)
    return tuple(inner[axis] if axis in inner else next(outer) for axis in range(rank))


def _lower_reduce(combiner: str, context: Context, operand: Tensor) -> Tensor:
    axes = context.params["axes"]
    reduced_shape = tuple(operand.shape[axis] for axis in axes)

    def compute_element(index: Index) -> str:
        return _emit_fold(
            context,
            combiner,
            reduced_shape,
            lambda inner: operand.read_element(_merge_indices(len(operand.shape), axes, inner, index)),
        )

    return context.compute_result(compute_element)


def _lower_arg_extremum(combiner: str, context: Context, operand: Tensor) -> Tensor:
    """As in NumPy, the index of the first NaN, or else of the first extreme element."""
    writer = context.writer
    axes = context.params["axes"]
    operator = ">" if combiner == "max" else "<"

    def compute_element(index: Index) -> str:
        best = writer.declare_variable(
            operand.dtype, format_literal(get_identity(combiner, operand.dtype), operand.dtype)
        )
        position = writer.declare_variable(context.aval.dtype, "0")
        for inner in writer.iterate_indices((operand.shape[axes[0]],)):
            value = operand.read_element(_merge_indices(len(operand.shape), axes, inner, index))
            is_better = f"{value} {operator} {best} || ({value} != {value} && {best} == {best})"
            writer.emit_line(f"if ({is_better}) {best} = {value}, {position} = {inner[0]};")
        return position

    return context.compute_result(compute_element)


def _lower_dot(context: Context, left: Tensor, right: Tensor) -> Tensor:
    (left_axes, right_axes), (left_batch_axes, right_batch_axes) = context.params["dimension_numbers"]
    dtype = context.aval.dtype
    multiply, add = ("and", "or") if dtype.kind == "b" else ("mul", "add")
    batch_rank = len(left_batch_axes)
    left_end = len(left.shape) - len(left_axes)

    def read_factor(operand: Tensor, axes: Sequence[int], inner_index: Index, free_index: Index) -> str:
        value = operand.read_element(_merge_indices(len(operand.shape), axes, inner_index, free_index))
        return context.writer.define_value(dtype, format_conversion(value, operand.dtype, dtype))

    def compute_element(index: Index) -> str:
        def compute_term(summed_index: Index) -> str:
            inner_index = (*index[:batch_rank], *summed_index)
            first = read_factor(left, (*left_batch_axes, *left_axes), inner_index, index[batch_rank:left_end])
            second = read_factor(right, (*right_batch_axes, *right_axes), inner_index, index[left_end:])
            return emit_arithmetic(context.writer, multiply, dtype, first, second)

        return _emit_fold(context, add, tuple(left.shape[axis] for axis in left_axes), compute_term)

    return context.compute_result(compute_element)


COMBINERS = {"sum": "add", "prod": "mul", "max": "max", "min": "min", "and": "and", "or": "or", "xor": "xor"}
RULES: dict[str, Callable[..., Tensor]] = {
    **{f"reduce_{name}": functools.partial(_lower_reduce, combiner) for name, combiner in COMBINERS.items()},
    **{f"arg{name}": functools.partial(_lower_arg_extremum, name) for name in ("max", "min")},
    "dot_general": _lower_dot,
}
