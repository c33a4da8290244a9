"""The scalarizer's rules for arrays that are too large to split, which vectorize along the runs on a CPU.

`vmap` makes the runs the leading axis, and XLA then emits scalar code for a sum over actions. Each rule here
transposes the run axis to the end and back. XLA cancels adjacent transposes, so a chain of operations keeps it last.
"""

import functools
from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.core import ShapedArray
from jax.custom_batching import custom_vmap

from jaxlearn.compiler.jaxpr_ir import Operation, Params
from jaxlearn.compiler.scalar_rules import COMBINERS, ELEMENTWISE_PRIMITIVES, Combiner
from jaxlearn.core.types import AnyArray, PyTree

REDUCTION_BLOCK_SIZE = 16
"""The longest reduction that LLVM unrolls, and so can vectorize along the runs."""

# These need no transposes, and are bound unchanged.
LAYOUT_PRIMITIVES = frozenset({"broadcast_in_dim", "iota", "slice", "squeeze"})


def has_rule(operation: Operation) -> bool:
    name = operation.primitive.name
    if name in ARRAY_RULES:
        return not operation.params.get("dimensions")  # A reshape with `dimensions` also transposes.
    return name in ELEMENTWISE_PRIMITIVES or name in LAYOUT_PRIMITIVES


def apply_rule(operation: Operation, operands: Sequence[AnyArray]) -> jax.Array:
    """The single result of an operation for which `has_rule` is true."""
    name = operation.primitive.name
    aval = operation.outputs[0].aval
    if name in ELEMENTWISE_PRIMITIVES:
        operands = [
            jnp.broadcast_to(jnp.asarray(operand, value.aval.dtype), aval.shape)
            for operand, value in zip(operands, operation.inputs)
        ]
        return _batch_along_last_axis(lambda *arrays: operation.bind_primitive(*arrays)[0])(*operands)
    if name in ARRAY_RULES:
        return _batch_along_last_axis(functools.partial(ARRAY_RULES[name], aval, operation.params))(*operands)
    return operation.bind_primitive(*operands)[0]


def split_result(array: jax.Array) -> list[jax.Array]:
    """The scalars of a small result of `apply_rule`. Under `vmap`, each is a contiguous row."""
    return _batch_along_last_axis(lambda batch: list(batch.reshape(array.size, -1)))(array)


def _batch_along_last_axis(function: Callable[..., PyTree]) -> Callable[..., PyTree]:
    """A function for one run whose batching rule is `function`, which has the runs on the last axis of all arrays."""

    @custom_vmap
    def apply_to_run(*arrays: jax.Array) -> PyTree:
        return jax.tree.map(lambda result: result[..., 0], function(*(array[..., None] for array in arrays)))

    @apply_to_run.def_vmap
    def apply_to_batch(run_count: int, in_batched: list[bool], *arrays: jax.Array) -> tuple[PyTree, PyTree]:
        batches = (x if is_batched else lax.broadcast(x, (run_count,)) for x, is_batched in zip(arrays, in_batched))
        results = function(*(jnp.moveaxis(batch, 0, -1) for batch in batches))
        out_batched = jax.tree.map(lambda _: True, results)
        return jax.tree.map(lambda result: jnp.moveaxis(result, -1, 0), results), out_batched

    return apply_to_run


def _reduce_axes(combine: Combiner, aval: ShapedArray, params: Params, array: jax.Array) -> jax.Array:
    for axis in sorted(params["axes"], reverse=True):
        array = _reduce_in_blocks(combine, jnp.moveaxis(array, axis, 0))
    return array


def _reduce_in_blocks(combine: Combiner, array: jax.Array) -> jax.Array:
    """Reduce the first axis by a tree whose fan-in is `REDUCTION_BLOCK_SIZE`."""
    if len(array) <= REDUCTION_BLOCK_SIZE:
        return _reduce_unrolled(combine, array, 0)
    tail_start = len(array) // REDUCTION_BLOCK_SIZE * REDUCTION_BLOCK_SIZE
    blocks = array[:tail_start].reshape(-1, REDUCTION_BLOCK_SIZE, *array.shape[1:])
    total = _reduce_in_blocks(combine, _reduce_unrolled(combine, blocks, 1))
    return total if tail_start == len(array) else combine(total, _reduce_unrolled(combine, array[tail_start:], 0))


def _reduce_unrolled(combine: Combiner, array: jax.Array, axis: int) -> jax.Array:
    """Reduce a short axis. XLA would call a library, which fuses nothing, for a reduction with one operand.

    So a second operand, which LLVM removes, marks the values that are not the reduction's initial value.
    """

    def combine_valid(left: Sequence[jax.Array], right: Sequence[jax.Array]) -> tuple[jax.Array, jax.Array]:
        left_value, is_left_valid = left
        right_value, is_right_valid = right
        valid_value = lax.select(is_right_valid, right_value, left_value)
        value = lax.select(is_left_valid & is_right_valid, combine(left_value, right_value), valid_value)
        return value, is_left_valid | is_right_valid

    initial_values = (np.zeros((), array.dtype), np.False_)
    return lax.reduce((array, jnp.ones(array.shape, bool)), initial_values, combine_valid, (axis,))[0]


def _find_arg_extremum(combine: Combiner, aval: ShapedArray, params: Params, array: jax.Array) -> jax.Array:
    """As in NumPy, the index of the first NaN, or else of the first extreme element."""
    array = jnp.moveaxis(array, params["axes"][0], 0)
    is_extreme = (array == _reduce_in_blocks(combine, array)[None]) | (array != array)
    indices = lax.broadcasted_iota(np.int32, array.shape, 0)
    return _reduce_in_blocks(lax.min, jnp.where(is_extreme, indices, np.int32(len(array)))).astype(aval.dtype)


# `rule(aval, params, array)`, where `aval` describes the result for one run and `array` has a trailing run axis.
ARRAY_RULES: dict[str, Callable[..., jax.Array]] = {
    "reshape": lambda aval, params, array: array.reshape(*aval.shape, array.shape[-1]),
    "argmax": functools.partial(_find_arg_extremum, lax.max),
    "argmin": functools.partial(_find_arg_extremum, lax.min),
    **{f"reduce_{name}": functools.partial(_reduce_axes, combine) for name, combine in COMBINERS.items()},
}
