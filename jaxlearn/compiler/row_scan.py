"""A scan over a range of rows of a table, where the elements of a batch share the table and have their own ranges."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.custom_batching import sequential_vmap

from jaxlearn.compiler.scalarize import MAX_SCALAR_COUNT, ScalarizedFunction, insert_fusion_barrier
from jaxlearn.compiler.tile_context import LANE_AXIS, Tile, get_current_tile
from jaxlearn.core.types import AnyArray, PyTree

WINDOW_SIZE = 104
"""The rows that a lane copies from the table at a time. With a power of two, the lanes' copies collide in the cache."""

MIN_PADDED_ROW_COUNT = 2**18
MAX_PADDING_ROW_COUNT = 2**22

type RowStep[Carry] = Callable[[Carry, PyTree, AnyArray, PyTree], tuple[Carry, PyTree]]
"""`step(carry, row, is_in_range, x)` returns `(carry, y)`, as in `lax.scan`."""


def pad_table[Table](table: Table) -> Table:
    """Append zero rows to NumPy arrays, so that no window overruns them and tables of similar size have one shape."""
    row_count = len(jax.tree.leaves(table)[0]) + WINDOW_SIZE
    multiple = min(max(MIN_PADDED_ROW_COUNT, 1 << (row_count - 1).bit_length()), MAX_PADDING_ROW_COUNT)
    padding = WINDOW_SIZE + -row_count % multiple
    return jax.tree.map(lambda column: np.pad(column, [(0, padding)] + [(0, 0)] * (column.ndim - 1)), table)


def scan_rows[Carry](
    step: RowStep[Carry],
    init: Carry,
    table: PyTree,
    first: AnyArray,
    length: AnyArray,
    *,
    max_length: int | None = None,
    xs: PyTree = None,
) -> tuple[Carry, PyTree]:
    """Scan `step` over `table[first : first + length]`, and return the final carry and the stacked outputs.

    The elements of a batch run in lockstep, so `step` may also be called with arbitrary rows past the range. It gets
    `is_in_range=False` for those, and must then leave the result unchanged.

    Args:
        step: The loop body.
        init: The initial carry.
        table: A pytree of arrays with the rows on axis 0. Without `max_length`, it must come from `pad_table`.
        first: The int32 index of the first row.
        length: The int32 number of rows.
        max_length: A static bound on `length`, which makes this a `lax.scan` of that many steps. Without it, the loop
            is much faster in a `BatchedFunction`, but has no `xs`, no stacked outputs and no reverse-mode derivative.
        xs: Further inputs, with `max_length` entries on axis 0.
    """

    def step_at_offset(carry: Carry, inputs: tuple[AnyArray, PyTree]) -> tuple[Carry, PyTree]:
        offset, x = inputs
        row = jax.tree.map(lambda column: jnp.asarray(column).at[first + offset].get(mode="clip"), table)
        return step(carry, row, offset < length, x)

    if max_length is not None:
        return lax.scan(step_at_offset, init, (np.arange(max_length, dtype=np.int32), xs))
    if (tile := get_current_tile()) is not None:
        return _scan_in_tile(step, init, table, first, length, tile), None
    final = lax.fori_loop(np.int32(0), length, lambda offset, carry: step_at_offset(carry, (offset, None))[0], init)
    return final, None


def _scan_in_tile[Carry](
    step: RowStep[Carry], init: Carry, table: PyTree, first: AnyArray, length: AnyArray, tile: Tile
) -> Carry:
    """`scan_rows` for one lane of `tile`, in a form that XLA's CPU back end compiles to one vectorized function."""
    # With a trip count for each lane, `vmap` would add a select on the whole carry to every step.
    trip_count = lax.pmax(length, LANE_AXIS)

    def fused_step(carry: Carry, row: PyTree, is_in_range: jax.Array) -> Carry:
        return insert_fusion_barrier(step(carry, row, is_in_range, None)[0])

    example_row = jax.tree.map(lambda column: jax.ShapeDtypeStruct(column.shape[1:], column.dtype), table)
    scalar_step = ScalarizedFunction(fused_step, init, example_row, np.True_, fuse=tile.is_cpu)
    # `vmap` turns a slice into a gather, which stops XLA from compiling the loops as one function: ten times slower.
    fetch_window = sequential_vmap(_fetch_window) if tile.is_cpu else _fetch_window

    def scan_window(window_index: jax.Array, carry: PyTree) -> PyTree:
        window_offset = window_index * WINDOW_SIZE
        window = fetch_window(table, first + window_offset)

        def scan_row(index: jax.Array, carry: PyTree) -> PyTree:
            row = jax.tree.map(
                lambda column: lax.dynamic_index_in_dim(column, index, 0, False, allow_negative_indices=False), window
            )
            return scalar_step(carry, _split_into_scalars(row), window_offset + index < length)

        return lax.fori_loop(np.int32(0), jnp.minimum(trip_count - window_offset, WINDOW_SIZE), scan_row, carry)

    window_count = (trip_count + WINDOW_SIZE - 1) // WINDOW_SIZE
    carry = lax.fori_loop(np.int32(0), window_count, scan_window, _split_into_scalars(init))
    return jax.tree.map(_join_scalars, scalar_step.output_shapes, carry)


def _fetch_window(table: PyTree, first: AnyArray) -> PyTree:
    return jax.tree.map(
        lambda column: lax.dynamic_slice_in_dim(column, first, WINDOW_SIZE, allow_negative_indices=False), table
    )


def _split_into_scalars(tree: PyTree) -> PyTree:
    """Replace each small array with the list of its scalars, which is the form that `Scalarised` takes."""

    def split_array(array: jax.Array) -> jax.Array | list[jax.Array]:
        flat = jnp.ravel(array)
        if flat.size > MAX_SCALAR_COUNT:
            return array
        return [lax.index_in_dim(flat, index, keepdims=False) for index in range(flat.size)]

    return jax.tree.map(split_array, tree)


def _join_scalars(shape: jax.ShapeDtypeStruct, scalars: jax.Array | list[jax.Array]) -> jax.Array:
    if not isinstance(scalars, list):
        return scalars
    return jnp.asarray(scalars if shape.shape else scalars[0], shape.dtype).reshape(shape.shape)
