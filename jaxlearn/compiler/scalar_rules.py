"""The scalarizer's rules for small arrays, which are held as NumPy object arrays of separate JAX scalars.

NumPy rearranges such an array at trace time, so reshapes, slices and broadcasts emit no operations.
"""

import functools
import itertools
import math
from collections.abc import Callable, Iterable, Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.core import ShapedArray
from jax.typing import ArrayLike

from jaxlearn.compiler.jaxpr_ir import Operation, Params
from jaxlearn.core.types import AnyArray

type ScalarArray = np.ndarray
"""An array of dtype `object` whose elements are JAX or NumPy scalars."""
type Combiner = Callable[[jax.Array, jax.Array], jax.Array]

ELEMENTWISE_PRIMITIVES = frozenset(
    """abs acos acosh add add_any and asin asinh atan atan2 atanh cbrt ceil clamp convert_element_type copy cos cosh
    digamma div eq erf erf_inv erfc exp exp2 expm1 floor ge gt integer_pow is_finite le lgamma log log1p logistic lt
    max min mul ne neg nextafter not or pow rem round rsqrt select_n shift_left shift_right_arithmetic
    shift_right_logical sign sin sinh sqrt square stop_gradient sub tan tanh xor""".split()  # noqa: SIM905
)
# By the suffix of the primitive's name, as in reduce_sum, cumprod and scatter-add.
COMBINERS: dict[str, Combiner] = {
    "sum": lax.add,
    "add": lax.add,
    "prod": lax.mul,
    "mul": lax.mul,
    "max": lax.max,
    "min": lax.min,
    "and": lax.bitwise_and,
    "or": lax.bitwise_or,
}


def pack_scalars(shape: Sequence[int], scalars: Iterable[ArrayLike]) -> ScalarArray:
    """An object array of `scalars` in row-major order. `np.array` would try to convert the tracers."""
    packed = np.empty(math.prod(shape), object)
    for index, scalar in enumerate(scalars):
        packed[index] = scalar
    return packed.reshape(shape)


def split_array(array: AnyArray) -> ScalarArray:
    if isinstance(array, np.ndarray | np.generic):
        return pack_scalars(array.shape, array.ravel())
    if not array.ndim:
        return pack_scalars((), [array])
    flat = array.ravel()
    return pack_scalars(array.shape, (lax.index_in_dim(flat, index, keepdims=False) for index in range(flat.size)))


def stack_scalars(scalars: ScalarArray, dtype: np.dtype) -> AnyArray:
    """The inverse of `split_array`."""
    if not scalars.size:
        return np.zeros(scalars.shape, dtype)
    return scalars.item() if not scalars.ndim else jnp.stack(list(scalars.flat)).reshape(scalars.shape)


def clamp_starts(starts: Iterable[jax.Array], shape: Sequence[int], window_shape: Sequence[int]) -> list[jax.Array]:
    """Clamp the start of a window on each axis so that the window lies within `shape`, as XLA does."""
    return [
        lax.clamp(start.dtype.type(0), start, start.dtype.type(size - window_size))
        for start, size, window_size in zip(starts, shape, window_shape)
    ]


def apply_rule(operation: Operation, operands: Sequence[ScalarArray]) -> list[ScalarArray] | None:
    """The results of `operation`, or `None` if no scalar rule applies."""
    name = operation.primitive.name
    params = operation.params
    aval = operation.outputs[0].aval
    if name == "convert_element_type" and operation.inputs[0].aval.dtype == bool and aval.dtype.kind == "f":
        # A select is one masked move, and the conversion is three instructions.
        selects = (lax.select(scalar, aval.dtype.type(1), aval.dtype.type(0)) for scalar in operands[0].flat)
        return [pack_scalars(aval.shape, selects)]
    if name in ELEMENTWISE_PRIMITIVES or (name == "bitcast_convert_type" and aval.shape == operands[0].shape):
        return [_apply_elementwise(operation, operands)]
    if name == "split":
        return np.split(operands[0], np.cumsum(params["sizes"])[:-1], params["axis"])
    if name == "unstack":
        return [_wrap_scalar(part) for part in np.moveaxis(operands[0], params["axis"], 0)]
    if name in SCALAR_RULES and all(operand.size for operand in operands):
        result = SCALAR_RULES[name](aval, params, *operands)
        return None if result is None else [_wrap_scalar(result)]
    return None


def _wrap_scalar(result: ScalarArray | jax.Array) -> ScalarArray:
    """NumPy indexing returns the element itself in place of an array of shape ()."""
    return result if isinstance(result, np.ndarray) and result.dtype == object else pack_scalars((), [result])


def _apply_elementwise(operation: Operation, operands: Sequence[ScalarArray]) -> ScalarArray:
    """Broadcast operands repeat their scalars, so each distinct combination of scalars is evaluated once."""
    shape = operation.outputs[0].aval.shape
    results: dict[tuple[int, ...], jax.Array] = {}

    def compute_element(*scalars: jax.Array) -> jax.Array:
        key = tuple(map(id, scalars))
        if key not in results:
            results[key] = operation.bind_primitive(*scalars)[0]
        return results[key]

    return pack_scalars(shape, map(compute_element, *(np.broadcast_to(operand, shape).flat for operand in operands)))


def _get_rows(operand: ScalarArray, axes: Sequence[int]) -> list[list[jax.Array]]:
    """For each index on the other axes, the scalars along `axes`."""
    transposed = np.moveaxis(operand, axes, range(-len(axes), 0))
    return [list(row) for row in transposed.reshape(-1, math.prod(operand.shape[axis] for axis in axes))]


def _apply_broadcast(aval: ShapedArray, params: Params, operand: ScalarArray) -> ScalarArray:
    sizes = dict(zip(params["broadcast_dimensions"], operand.shape))
    return np.broadcast_to(operand.reshape([sizes.get(axis, 1) for axis in range(aval.ndim)]), aval.shape)


def _apply_reshape(aval: ShapedArray, params: Params, operand: ScalarArray) -> ScalarArray:
    permutation = params.get("dimensions")
    return (operand if permutation is None else operand.transpose(permutation)).reshape(aval.shape)


def _apply_slice(aval: ShapedArray, params: Params, operand: ScalarArray) -> ScalarArray:
    strides = params["strides"] or [1] * operand.ndim
    return operand[tuple(map(slice, params["start_indices"], params["limit_indices"], strides))]


def _apply_iota(aval: ShapedArray, params: Params) -> ScalarArray:
    return split_array(np.indices(aval.shape)[params["dimension"]].astype(aval.dtype))


def _apply_reduce(combine: Combiner, aval: ShapedArray, params: Params, operand: ScalarArray) -> ScalarArray:
    return pack_scalars(aval.shape, (functools.reduce(combine, row) for row in _get_rows(operand, params["axes"])))


def _apply_cumulative(combine: Combiner, aval: ShapedArray, params: Params, operand: ScalarArray) -> ScalarArray:
    axis = params["axis"]
    step = -1 if params["reverse"] else 1
    rows = [list(itertools.accumulate(row[::step], combine))[::step] for row in _get_rows(operand, [axis])]
    return np.moveaxis(pack_scalars(np.moveaxis(operand, axis, -1).shape, itertools.chain(*rows)), -1, axis)


def _apply_arg_extremum(compare: Combiner, aval: ShapedArray, params: Params, operand: ScalarArray) -> ScalarArray:
    """As in NumPy, the index of the first NaN, or else of the first extreme element."""

    def find_index(row: list[jax.Array]) -> jax.Array:
        best = row[0]
        best_index = aval.dtype.type(0)
        for index, scalar in enumerate(row[1:], 1):
            is_better = compare(scalar, best) | (lax.ne(scalar, scalar) & lax.eq(best, best))
            best = lax.select(is_better, scalar, best)
            best_index = lax.select(is_better, aval.dtype.type(index), best_index)
        return best_index

    return pack_scalars(aval.shape, map(find_index, _get_rows(operand, params["axes"])))


def _apply_dot(aval: ShapedArray, params: Params, left: ScalarArray, right: ScalarArray) -> ScalarArray | None:
    (left_axes, right_axes), (batch_axes, _) = params["dimension_numbers"]
    if batch_axes:
        return None

    def multiply_scalars(x: jax.Array, y: jax.Array) -> jax.Array:
        return lax.mul(lax.convert_element_type(x, aval.dtype), lax.convert_element_type(y, aval.dtype))

    row_pairs = itertools.product(_get_rows(left, left_axes), _get_rows(right, right_axes))
    return pack_scalars(aval.shape, (functools.reduce(lax.add, map(multiply_scalars, *rows)) for rows in row_pairs))


def _select_by_index(index: jax.Array, candidates: Sequence[jax.Array]) -> jax.Array:
    """`candidates[index]`, with `index` clamped. For a few candidates, selects are faster than a gather."""
    selected = candidates[0]
    for position, candidate in enumerate(candidates[1:], 1):
        selected = lax.select(lax.ge(index, np.array(position, index.dtype)), candidate, selected)
    return selected


def _apply_dynamic_slice(aval: ShapedArray, params: Params, operand: ScalarArray, *starts: ScalarArray) -> ScalarArray:
    for axis, (start, size) in enumerate(zip(starts, aval.shape)):
        start_count = operand.shape[axis] - size + 1
        scalars = (
            _select_by_index(start.item(), row[offset : offset + start_count])
            for row in _get_rows(operand, [axis])
            for offset in range(size)
        )
        operand = np.moveaxis(pack_scalars((*np.delete(operand.shape, axis), size), scalars), -1, axis)
    return operand


def _apply_dynamic_update_slice(
    aval: ShapedArray, params: Params, operand: ScalarArray, update: ScalarArray, *starts: ScalarArray
) -> ScalarArray:
    """For each possible corner of the window, select the update if that corner equals `starts`."""
    result = operand.copy()
    start_counts = np.subtract(operand.shape, update.shape) + 1
    clamped_starts = clamp_starts((start.item() for start in starts), operand.shape, update.shape)
    for corner in np.ndindex(*start_counts):
        matches = [
            lax.eq(start, start.dtype.type(candidate))
            for start, candidate, start_count in zip(clamped_starts, corner, start_counts)
            if start_count > 1
        ]
        is_target = functools.reduce(lax.bitwise_and, matches) if matches else np.True_
        for offset in np.ndindex(update.shape):
            index = tuple(np.add(corner, offset, dtype=int))
            result[index] = lax.select(is_target, update[offset], result[index])
    return result


def _apply_scatter(
    combine: Combiner,
    aval: ShapedArray,
    params: Params,
    operand: ScalarArray,
    indices: ScalarArray,
    update: ScalarArray,
) -> ScalarArray | None:
    """Only an update of one element is supported. An index that is out of bounds updates nothing."""
    axes = params["dimension_numbers"].scatter_dims_to_operand_dims
    if update.ndim or len(axes) != operand.ndim or params["mode"] == lax.GatherScatterMode.CLIP:
        return None

    def compute_element(position: tuple[int, ...]) -> jax.Array:
        matches = (lax.eq(index, np.array(position[axis], index.dtype)) for index, axis in zip(indices.flat, axes))
        is_target = functools.reduce(lax.bitwise_and, matches)
        return lax.select(is_target, combine(operand[position], update.item()), operand[position])

    return pack_scalars(operand.shape, map(compute_element, np.ndindex(operand.shape)))


def _apply_scatter_set(aval: ShapedArray, params: Params, *operands: ScalarArray) -> ScalarArray | None:
    if params["update_jaxpr"] is not None:  # x.at[i].apply(function)
        return None
    return _apply_scatter(lambda old, new: new, aval, params, *operands)


# `rule(aval, params, *operands)` returns the one result, whose shape and dtype are `aval`, or `None` to decline.
SCALAR_RULES: dict[str, Callable[..., ScalarArray | None]] = {
    "broadcast_in_dim": _apply_broadcast,
    "reshape": _apply_reshape,
    "slice": _apply_slice,
    "iota": _apply_iota,
    "dot_general": _apply_dot,
    "dynamic_slice": _apply_dynamic_slice,
    "dynamic_update_slice": _apply_dynamic_update_slice,
    "squeeze": lambda aval, params, operand: operand.reshape(aval.shape),
    "transpose": lambda aval, params, operand: operand.transpose(params["permutation"]),
    "rev": lambda aval, params, operand: np.flip(operand, params["dimensions"]),
    "concatenate": lambda aval, params, *operands: np.concatenate(operands, params["dimension"]),
    "stack": lambda aval, params, *operands: np.stack(operands, params["axis"]),
    "argmax": functools.partial(_apply_arg_extremum, lax.gt),
    "argmin": functools.partial(_apply_arg_extremum, lax.lt),
    "scatter": _apply_scatter_set,
    **{f"reduce_{name}": functools.partial(_apply_reduce, combine) for name, combine in COMBINERS.items()},
    **{f"cum{name}": functools.partial(_apply_cumulative, combine) for name, combine in COMBINERS.items()},
    **{f"scatter-{name}": functools.partial(_apply_scatter, combine) for name, combine in COMBINERS.items()},
}
SCALARIZABLE_PRIMITIVES = {*ELEMENTWISE_PRIMITIVES, *SCALAR_RULES, "bitcast_convert_type", "split", "unstack"}
