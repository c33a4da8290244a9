"""Primitives that are lowered by rewriting them, in JAX, as primitives that have lowering rules."""

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.extend import core

from jaxlearn.compiler.cuda.c_syntax import LoweringError
from jaxlearn.compiler.cuda.writer import MAX_REGISTER_SIZE
from jaxlearn.compiler.equinox_primitives import SELF_LOWERING_PRIMITIVES
from jaxlearn.compiler.jaxpr_ir import Params

MAX_SORT_LENGTH = 1024
"""Sorting by rank takes quadratic time."""

type Decomposition = Callable[..., jax.Array | list[jax.Array]]


def _decompose_scan(
    *operands: jax.Array, jaxpr: core.ClosedJaxpr, length: int, reverse: bool, ft_in: Any, **_: object
) -> list[jax.Array]:
    """A while loop. `ft_in`, a private JAX type, groups the operands into constants, carry and scanned arrays."""
    constants, initial_carry, sequences = map(list, ft_in.update(operands).unpack())
    outputs = [jnp.zeros((length, *aval.shape), aval.dtype) for aval in jaxpr.out_avals[len(initial_carry) :]]

    def run_iteration(
        iteration: jax.Array, state: tuple[list[jax.Array], list[jax.Array]]
    ) -> tuple[list[jax.Array], list[jax.Array]]:
        carry, outputs = state
        position = length - 1 - iteration if reverse else iteration
        inputs = [lax.dynamic_index_in_dim(x, position, 0, False, allow_negative_indices=False) for x in sequences]
        results = core.jaxpr_as_fun(jaxpr)(*constants, *carry, *inputs)
        return results[: len(carry)], [
            lax.dynamic_update_index_in_dim(output, row, position, 0, allow_negative_indices=False)
            for output, row in zip(outputs, results[len(carry) :])
        ]

    if not length:
        return [*initial_carry, *outputs]
    # A traced bound makes fori_loop a while loop, not another scan.
    carry, outputs = lax.fori_loop(
        np.int32(0), lax.add(np.int32(length), np.int32(0)), run_iteration, (initial_carry, outputs)
    )
    return [*carry, *outputs]


def _decompose_batched_while(
    *operands: jax.Array,
    cond_jaxpr: core.ClosedJaxpr,
    cond_nconsts: int,
    body_jaxpr: core.ClosedJaxpr,
    body_nconsts: int,
) -> list[jax.Array]:
    """`vmap` gives a loop an array of predicates, over the carry's leading axes. Finished rows keep their values."""
    body_end = cond_nconsts + body_nconsts

    def evaluate_predicates(carry: list[jax.Array]) -> jax.Array:
        return core.jaxpr_as_fun(cond_jaxpr)(*operands[:cond_nconsts], *carry)[0]

    def run_iteration(carry: list[jax.Array]) -> list[jax.Array]:
        is_running = evaluate_predicates(carry)
        results = core.jaxpr_as_fun(body_jaxpr)(*operands[cond_nconsts:body_end], *carry)
        return [
            lax.select(lax.broadcast_in_dim(is_running, old.shape, range(is_running.ndim)), new, old)
            for new, old in zip(results, carry)
        ]

    return lax.while_loop(lambda carry: evaluate_predicates(carry).any(), run_iteration, list(operands[body_end:]))


def _decompose_cumulative(combine: Callable, operand: jax.Array, *, axis: int, reverse: bool) -> jax.Array:
    if not operand.size:
        return operand
    rows = jnp.moveaxis(jnp.flip(operand, axis) if reverse else operand, axis, 0)
    if len(rows) <= MAX_REGISTER_SIZE:
        totals = jnp.stack(list(itertools.accumulate(rows, combine)))
    else:
        later_totals = lax.scan(lambda total, row: (combine(total, row),) * 2, rows[0], rows[1:])[1]
        totals = jnp.concatenate([rows[:1], later_totals])
    totals = jnp.moveaxis(totals, 0, axis)
    return jnp.flip(totals, axis) if reverse else totals


def _decompose_sort(*operands: jax.Array, dimension: int, num_keys: int, **_: object) -> list[jax.Array]:
    """A stable sort: an element's rank is the number of elements that precede it. NaN sorts last."""
    arrays = [jnp.moveaxis(operand, dimension, -1) for operand in operands]
    shape = arrays[0].shape
    if shape[-1] > MAX_SORT_LENGTH:
        raise LoweringError(f"no lowering rule for primitive sort on more than {MAX_SORT_LENGTH:,} elements")
    pair_shape = (*shape, shape[-1])
    precedes = lax.broadcasted_iota(np.int32, pair_shape, len(shape)) < lax.broadcasted_iota(
        np.int32, pair_shape, len(shape) - 1
    )
    for key in reversed(arrays[:num_keys]):
        element = key[..., :, None]
        other = key[..., None, :]
        is_less = (other < element) | ((element != element) & (other == other))
        is_equal = (other == element) | ((element != element) & (other != other))
        precedes = is_less | (is_equal & precedes)
    ranks = precedes.sum(-1, dtype=np.int32)
    return [
        jnp.moveaxis(jnp.put_along_axis(jnp.zeros_like(array), ranks, array, -1, inplace=False), -1, dimension)
        for array in arrays
    ]


def _decompose_top_k(operand: jax.Array, *, k: int, axis: int, **_: object) -> list[jax.Array]:
    key = operand
    if operand.dtype.kind == "f":  # XLA uses the IEEE 754 total order.
        bits = lax.bitcast_convert_type(operand, f"i{operand.dtype.itemsize}")
        key = jnp.where(bits < 0, bits ^ np.iinfo(bits.dtype).max, bits)
    positions = lax.broadcasted_iota(np.int32, operand.shape, axis)
    _, *results = lax.sort((~key, operand, positions), axis)  # type: ignore[assignment]
    return [lax.slice_in_dim(result, 0, k, axis=axis) for result in results]


def _decompose_split(operand: jax.Array, *, sizes: tuple[int, ...], axis: int) -> list[jax.Array]:
    bounds = itertools.pairwise(itertools.accumulate(map(int, sizes), initial=0))
    return [lax.slice_in_dim(operand, start, stop, axis=axis) for start, stop in bounds]


def _decompose_stack(*parts: jax.Array, axis: int) -> jax.Array:
    return lax.concatenate([lax.expand_dims(part, [axis]) for part in parts], axis)


def _decompose_unstack(operand: jax.Array, *, axis: int) -> list[jax.Array]:
    return [lax.index_in_dim(operand, position, axis, keepdims=False) for position in range(operand.shape[axis])]


def _decompose_tile(operand: jax.Array, *, reps: tuple[int, ...]) -> jax.Array:
    interleaved_shape = [size for pair in zip(reps, operand.shape) for size in pair]
    repeated = lax.broadcast_in_dim(operand, interleaved_shape, range(1, 2 * operand.ndim, 2))
    return repeated.reshape(np.multiply(reps, operand.shape))


def _decompose_transposing_reshape(
    operand: jax.Array, *, new_sizes: Sequence[int], dimensions: Sequence[int], **_: object
) -> jax.Array:
    return operand.transpose(dimensions).reshape(new_sizes)


CUMULATIVE_COMBINERS: dict[str, Callable] = {
    "sum": lax.add,
    "prod": lax.mul,
    "max": lax.max,
    "min": lax.min,
    "logsumexp": jnp.logaddexp,
}
DECOMPOSITIONS: dict[str, Decomposition] = {
    "scan": _decompose_scan,
    "sort": _decompose_sort,
    "top_k": _decompose_top_k,
    "split": _decompose_split,
    "stack": _decompose_stack,
    "unstack": _decompose_unstack,
    "tile": _decompose_tile,
    **{f"cum{name}": functools.partial(_decompose_cumulative, op) for name, op in CUMULATIVE_COMBINERS.items()},
}


def find_decomposition(primitive: core.Primitive, params: Params) -> Decomposition | None:
    """A function of the operands that computes this operation by other primitives, if one is needed and known."""
    if primitive.name == "call_hi_primitive":  # JAX defines these primitives by their expansions.
        return functools.partial(primitive.to_lojax, **params)
    if primitive.name in SELF_LOWERING_PRIMITIVES:
        return functools.partial(primitive.impl, **params)
    if primitive.name == "while" and params["cond_jaxpr"].out_avals[0].shape:
        return functools.partial(_decompose_batched_while, **params)
    if primitive.name == "reshape" and params["dimensions"] is not None:
        return functools.partial(_decompose_transposing_reshape, **params)
    return functools.partial(DECOMPOSITIONS[primitive.name], **params) if primitive.name in DECOMPOSITIONS else None
