import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxlearn.compiler.row_scan import WINDOW_SIZE, pad_table, scan_rows
from jaxlearn.compiler.tile_context import LANE_AXIS, Tile, trace_tile

LENGTHS = np.array([0, 1, WINDOW_SIZE, WINDOW_SIZE + 1, 3 * WINDOW_SIZE - 1, 5], np.int32)
FIRSTS = np.array([7, 0, 3, 100, 50, 395], np.int32)
TABLE = {"wide": np.arange(400 * 40, dtype=np.int32).reshape(400, 40), "scalar": np.arange(400, dtype=np.int32)}


def add_row(totals, row, is_in_range, _):
    return jax.tree.map(lambda total, entry: total + jnp.where(is_in_range, entry, 0), totals, row), row["scalar"]


def sum_ranges(max_length=None):
    table = jax.tree.map(jnp.asarray, pad_table(TABLE))
    init = jax.tree.map(lambda column: jnp.zeros_like(column[0]), table)

    def sum_range(first, length):
        return scan_rows(add_row, init, table, first, length, max_length=max_length)

    return jax.jit(jax.vmap(sum_range, axis_name=LANE_AXIS))(FIRSTS, LENGTHS)


def assert_sums_match_numpy(totals):
    for name, column in TABLE.items():
        expected = [column[first : first + length].sum(0) for first, length in zip(FIRSTS, LENGTHS)]
        np.testing.assert_array_equal(totals[name], expected)


@pytest.mark.parametrize("is_cpu", [True, False])
def test_scan_rows_in_tile_visits_each_row_of_range_once(is_cpu):
    with trace_tile(Tile(len(LENGTHS), is_cpu)):
        assert_sums_match_numpy(sum_ranges()[0])


def test_scan_rows_outside_tile_visits_each_row_of_range_once():
    assert_sums_match_numpy(sum_ranges()[0])


def test_scan_rows_with_max_length_stacks_outputs():
    totals, outputs = sum_ranges(int(LENGTHS.max()))
    assert_sums_match_numpy(totals)
    np.testing.assert_array_equal(outputs[3, : LENGTHS[3]], TABLE["scalar"][FIRSTS[3] : FIRSTS[3] + LENGTHS[3]])
