"""The `argmax` of each row of a table, kept up to date under writes of single entries. Indices are uint32."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float, UInt32

from jaxlearn.compiler.scalarize import MAX_SCALAR_COUNT
from jaxlearn.core.types import AnyArray

MAX_UNROLLED_ROW_SIZE = 32


class RowCache(NamedTuple):
    """For one row, or for each row in row-major order: its `argmax`, and an upper bound on its other entries.

    A write leaves the `argmax` unchanged if that entry still exceeds the bound. Otherwise the row is scanned.
    """

    positions: UInt32[Array, " *rows"]
    bounds: Float[Array, " *rows"]

    def read_row(self, row_starts: Sequence[jax.Array], table_shape: Sequence[int]) -> "RowCache":
        starts = [_compute_row_index(row_starts, table_shape)]
        return jax.tree.map(lambda column: read_entry(column, starts), self)

    def write_row(self, row_starts: Sequence[jax.Array], table_shape: Sequence[int], row: "RowCache") -> "RowCache":
        starts = [_compute_row_index(row_starts, table_shape)]
        return jax.tree.map(lambda column, entry: lax.dynamic_update_slice(column, entry[None], starts), self, row)


def build_row_cache(table: jax.Array) -> RowCache:
    """The cache of `table`. It is padded beyond the size that the scalarizer splits, to keep its reads indexed."""
    cache = jax.vmap(_reduce_row)(table.reshape(-1, table.shape[-1]))
    return jax.tree.map(lambda column: jnp.pad(column, (0, max(MAX_SCALAR_COUNT + 1 - column.size, 0))), cache)


def update_row(
    row: RowCache, table: jax.Array, row_starts: Sequence[jax.Array], position: jax.Array, written: jax.Array
) -> RowCache:
    """The cache of a row of `table`, given its cache `row` from before `written` was stored at `position`."""
    # The limit is -inf at the argmax and inf elsewhere. A select on integers would be a branch that a CPU mispredicts.
    distance = (position.astype(np.int32) - row.positions.astype(np.int32)).astype(written.dtype)
    limit = (jnp.abs(distance) - 0.5) * np.inf
    bound = _select_max(row.bounds, lax.select(limit < written, limit, written))
    best = read_entry(table, [*row_starts, row.positions])

    def scan_row(row: RowCache, table: jax.Array, row_starts: Sequence[jax.Array], written: jax.Array) -> RowCache:
        # The scan ignores NaN, so this keeps the argmax on the first. An added increment cannot remove it.
        scanned = _scan_numbers(table, row_starts)
        first_nan = jnp.where(jnp.isnan(best), row.positions, position)
        first_nan = jnp.where(jnp.isnan(written), jnp.minimum(first_nan, position), first_nan)
        return RowCache(jnp.where(jnp.isnan(best) | jnp.isnan(written), first_nan, scanned.positions), scanned.bounds)

    return lax.cond(best > bound, lambda row, *_: row, scan_row, row._replace(bounds=bound), table, row_starts, written)


def scan_table_row(table: jax.Array, row_starts: Sequence[jax.Array]) -> RowCache:
    return _reduce_row(_read_row(table, row_starts))


def read_entry(array: AnyArray, starts: Sequence[jax.Array]) -> jax.Array:
    return lax.dynamic_slice(array, starts, [1] * array.ndim).reshape(())


def _compute_row_index(row_starts: Sequence[jax.Array], shape: Sequence[int]) -> jax.Array:
    return sum((start * math.prod(shape[axis + 1 : -1]) for axis, start in enumerate(row_starts)), jnp.uint32(0))


def _read_row(table: jax.Array, row_starts: Sequence[jax.Array]) -> jax.Array:
    return lax.dynamic_slice(table, [*row_starts, jnp.uint32(0)], [1] * len(row_starts) + [table.shape[-1]]).ravel()


def _reduce_row(row: jax.Array) -> RowCache:
    position = lax.argmax(row, 0, np.uint32)
    others = jnp.where(jnp.arange(row.size, dtype=np.uint32) == position, -np.inf, row)
    # XLA would split a long `max` into stages, and then not compile the time loop as one function.
    return RowCache(position, read_entry(others, [lax.argmax(others, 0, np.uint32)]))


class _TopTwo(NamedTuple):
    """The two greatest entries of a range, and the first's position. It is a float, so its select is no branch."""

    first: jax.Array
    second: jax.Array | None
    position: jax.Array


def _scan_numbers(table: jax.Array, row_starts: Sequence[jax.Array]) -> RowCache:
    """`scan_table_row` for a row without NaN, in scalar operations: a tournament, or a loop for a long row."""
    size = table.shape[-1]

    def read_candidate(position: int | jax.Array) -> _TopTwo:
        entry = read_entry(table, [*row_starts, jnp.uint32(position)])
        return _TopTwo(entry, None, jnp.asarray(position).astype(table.dtype))

    def find_top_two(positions: range) -> _TopTwo:
        if len(positions) == 1:
            return read_candidate(positions[0])
        middle = len(positions) // 2
        return _merge_top_two(find_top_two(positions[:middle]), find_top_two(positions[middle:]))

    def add_candidate(position: jax.Array, top_two: _TopTwo) -> _TopTwo:
        return _merge_top_two(top_two, read_candidate(position))

    if size <= MAX_UNROLLED_ROW_SIZE:
        _, second, position = find_top_two(range(size))
    else:
        _, second, position = lax.fori_loop(np.uint32(2), np.uint32(size), add_candidate, find_top_two(range(2)))
    assert second is not None
    return RowCache(position.astype(np.uint32), second)


def _merge_top_two(left: _TopTwo, right: _TopTwo) -> _TopTwo:
    second = lax.select(left.first < right.first, left.first, right.first)
    for other in (left.second, right.second):
        second = second if other is None else _select_max(second, other)
    position = lax.select(right.first > left.first, right.position, left.position)
    return _TopTwo(_select_max(left.first, right.first), second, position)


def _select_max(left: jax.Array, right: jax.Array) -> jax.Array:
    """The maximum in one instruction. If either is NaN, it is `right`."""
    return lax.select(left > right, left, right)
