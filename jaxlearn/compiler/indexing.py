"""Read and update a small window of a large array, at indices that differ between runs."""

import functools
import math
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxlearn.compiler.scalar_rules import ScalarArray, clamp_starts
from jaxlearn.core.types import AnyArray


def gather_window(table: AnyArray, starts: Sequence[AnyArray], window_shape: Sequence[int]) -> list[jax.Array]:
    """The scalars of `lax.dynamic_slice(table, starts, window_shape)`, each by one gather from the flat table."""
    flat_table = jnp.ravel(table)
    indices = _compute_flat_indices(table.shape, starts, window_shape)
    return [flat_table.at[index].get(mode="promise_in_bounds", wrap_negative_indices=False) for index in indices]


def _compute_flat_indices(
    shape: Sequence[int], starts: Sequence[AnyArray], window_shape: Sequence[int]
) -> list[jax.Array]:
    """The row-major index of each element of a window, which is clamped to lie within `shape`."""
    strides = [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
    dtype = np.uint32 if starts[0].dtype == np.uint32 else np.int32  # Clamping an unsigned index takes half the work.
    axis_offsets = [
        lax.clamp(dtype(0), lax.convert_element_type(start, dtype), dtype(length - size)) * dtype(stride)
        for start, length, size, stride in zip(starts, shape, window_shape, strides)
    ]
    first_index = functools.reduce(lax.add, axis_offsets)
    return [first_index + dtype(np.dot(offset, strides)) for offset in np.ndindex(*window_shape)]


def update_window(table: AnyArray, starts: Sequence[jax.Array], update: ScalarArray) -> AnyArray:
    """`lax.dynamic_update_slice`, one scalar at a time, so that `update` is not assembled in memory."""
    corner = clamp_starts(starts, table.shape, update.shape)
    for offset in np.ndindex(update.shape):
        index = [start + start.dtype.type(step) for start, step in zip(corner, offset)]
        element = lax.broadcast(update[offset], [1] * table.ndim)
        table = lax.dynamic_update_slice(table, element, index, allow_negative_indices=False)
    return table


def add_dependency(index: jax.Array, table: AnyArray) -> jax.Array:
    """The same `index`, with a data dependency on `table` that XLA cannot remove.

    XLA's CPU runtime gives independent updates of large arrays a thread each, which makes a loop 50 times slower.
    """
    is_nonzero = (table[(0,) * table.ndim] != 0).astype(index.dtype)
    return lax.min(index, index.dtype.type(np.iinfo(index.dtype).max) - is_nonzero)
