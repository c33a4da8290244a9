"""Make the cost of a loop's step independent of the size of the tables in its carry.

Four rewrites apply to the step's jaxpr. Each keeps its results, so a rule is written with plain `jax.numpy`:

1. `table + increment` writes only the windows in which sparsity.py finds that the increment can be nonzero.
2. A window of an elementwise function of a table is computed from that window of the table.
3. The `argmax` and `max` of a row are read from a `RowCache`, which each write keeps up to date.
4. A draw from a `PeakedVector` of probabilities, such as an epsilon-greedy policy, takes constant time.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.core import ShapedArray
from jax.extend import core

from jaxlearn.compiler.jaxpr_ir import Operation, Value, interpret_operations
from jaxlearn.compiler.row_cache import RowCache, read_entry, scan_table_row, update_row
from jaxlearn.compiler.sparsity import DataflowGraph, Window
from jaxlearn.compiler.windows import WindowReader
from jaxlearn.core.types import AnyArray, PyTree

MAX_WINDOW_COUNT = 8
"""An increment with more windows is added as a whole."""
MIN_CACHED_ROW_SIZE = 4

CATEGORICAL = core.Primitive("categorical")
"""`CATEGORICAL.bind(probabilities, *words)` stands for a draw of an index, until `TableStep` replaces it."""
CATEGORICAL.def_abstract_eval(lambda *_: ShapedArray((), np.int32))


class Samplers(NamedTuple):
    """`sample_dense(probabilities, words)` and `sample_peaked(size, index, peak, base, words)` each draw an index."""

    sample_dense: Callable[..., jax.Array]
    sample_peaked: Callable[..., jax.Array]


class TableUpdate(NamedTuple):
    """A step computes `new` from the table `old` in its carry. They differ only in `windows`."""

    old: Value
    new: Value
    windows: list[Window]


class TableStep:
    """The function `step(carry, *arguments) -> carry`, traced and analyzed.

    Args:
        min_table_size: The fewest entries of a leaf of the carry that is a table.

    Attributes:
        updates: The sparse update of each table that has one, by its index among the carry's leaves.
        cached_leaves: The indices of the tables that have a `RowCache`.
    """

    def __init__(self, step: Callable[..., PyTree], min_table_size: int, carry: PyTree, *arguments: PyTree) -> None:
        self._graph = DataflowGraph(jax.make_jaxpr(step)(carry, *arguments))
        self.updates = {
            leaf_index: update
            for leaf_index, (old, output) in enumerate(zip(self._graph.inputs, self._graph.outputs))
            if old.aval.size >= min_table_size and (update := self._match_update(old, output))
        }
        maximized_tables = {
            row[0] for operation in self._graph.loop_operations if (row := _match_row(self._graph, operation, "argmax"))
        }
        self.cached_leaves = tuple(
            leaf_index
            for leaf_index, (old, new, windows) in self.updates.items()
            if not maximized_tables.isdisjoint((old, new)) and all(_is_in_one_row(old, window) for window in windows)
        )

    def __call__(
        self, samplers: Samplers, caches: dict[int, RowCache], carry: PyTree, *arguments: PyTree
    ) -> tuple[PyTree, dict[int, RowCache]]:
        """The next carry and the next `caches`, which has an entry for each of `cached_leaves`."""
        graph = self._graph
        arrays = graph.constants | dict(zip(graph.inputs, jax.tree.leaves((carry, arguments))))
        rules = _TableRules(graph, WindowReader(graph, arrays), samplers, list(self.updates.values()))
        rules.caches |= {self.updates[leaf_index].old: cache for leaf_index, cache in caches.items()}
        rules.run_program()
        next_carry = jax.tree.unflatten(jax.tree.structure(carry), [arrays[value] for value in graph.outputs])
        return next_carry, {leaf_index: rules.caches[self.updates[leaf_index].new] for leaf_index in caches}

    def _match_update(self, old: Value, new: Value) -> TableUpdate | None:
        while operands := self._graph.get_operands(new, "optimization_barrier"):
            new = operands[self._graph.producers[new].outputs.index(new)]
        operands = self._graph.get_operands(new, "add")
        windows = self._graph.find_support(operands[1]) if operands and operands[0] is old else None
        return None if windows is None or len(windows) > MAX_WINDOW_COUNT else TableUpdate(old, new, windows)


class _TableRules:
    """The interpreter's rules for one call of a `TableStep`. `caches` is keyed by a table, old or updated."""

    def __init__(
        self, graph: DataflowGraph, reader: WindowReader, samplers: Samplers, updates: Sequence[TableUpdate]
    ) -> None:
        self.caches: dict[Value, RowCache] = {}
        self._graph = graph
        self._reader = reader
        self._samplers = samplers
        self._updates = {update.new: update for update in updates}
        self._positions: dict[tuple[Value, Window], jax.Array] = {}
        reader.stored_values |= self._updates.keys()

    def run_program(self) -> None:
        rules: dict[str, Callable[..., Sequence[AnyArray] | None]] = {
            "add": self._apply_add,
            "argmax": self._apply_argmax,
            "reduce_max": self._apply_max,
            "div": self._apply_division,
            "rem": self._apply_division,
            "dynamic_slice": self._apply_dynamic_slice,
            CATEGORICAL.name: self._apply_categorical,
        }
        interpret_operations(self._graph.operations, self._reader.arrays, Operation.bind_primitive, rules)

    def _apply_dynamic_slice(self, operation: Operation, *_: AnyArray) -> list[AnyArray] | None:
        source = self._graph.match_slice(operation.outputs[0])
        return [self._reader.read_window(*source)] if source and source[0].is_varying else None

    def _apply_division(self, operation: Operation, dividend: AnyArray, divisor: AnyArray) -> list[AnyArray] | None:
        """Divide an index by a constant with a multiplication, since XLA's CPU loops use the division instruction."""
        if operation.outputs[0] not in self._graph.bounds or not self._graph.is_in_range(operation.inputs[0], 2**31):
            return None
        constant, _ = self._graph.bounds[operation.inputs[1]]
        shift = 31 + (constant - 1).bit_length()
        product = jnp.asarray(dividend).astype(np.uint64) * np.uint64(-(-(2**shift) // constant))
        quotient = (product >> np.uint64(shift)).astype(dividend.dtype)
        return [quotient if operation.primitive.name == "div" else dividend - quotient * divisor]

    def _apply_categorical(self, operation: Operation, probabilities: jax.Array, *words: jax.Array) -> list[jax.Array]:
        vector = self._reader.read_peaked_vector(operation.inputs[0]) if probabilities.size > 2 else None
        if vector is None:
            return [self._samplers.sample_dense(jnp.asarray(probabilities), words)]
        index = vector.position
        return [self._samplers.sample_peaked(probabilities.size, index, vector.peak, vector.base, words)]

    def _apply_argmax(self, operation: Operation, _: AnyArray) -> list[AnyArray] | None:
        dtype = operation.outputs[0].aval.dtype
        if (row := _match_row(self._graph, operation, "argmax")) and row[0] in self.caches:
            return [self._read_position(*row).astype(dtype)]
        vector = self._reader.read_peaked_vector(operation.inputs[0])
        if vector is None:
            return None
        index = vector.position.astype(dtype)
        first_base_index = ((vector.peak < vector.base) & (index == 0)).astype(dtype)
        return [jnp.where(vector.peak > vector.base, index, first_base_index)]

    def _apply_max(self, operation: Operation, _: AnyArray) -> list[AnyArray] | None:
        if not (row := _match_row(self._graph, operation, "reduce_max")) or row[0] not in self.caches:
            return None
        table, window = row
        *row_starts, _ = self._reader.get_starts(window, table.aval.shape)
        return [read_entry(self._reader.arrays[table], [*row_starts, self._read_position(table, window)])]

    def _apply_add(self, operation: Operation, table: jax.Array, increment: AnyArray) -> list[AnyArray] | None:
        if (update := self._updates.get(operation.outputs[0])) is None:
            return None
        reader = self._reader
        parts = [
            lax.add(*(reader.read_window(operand, window) for operand in operation.inputs)) for window in update.windows
        ]
        for window, part in zip(update.windows, parts):
            table = lax.dynamic_update_slice(
                table, part, reader.get_starts(window, table.shape), allow_negative_indices=False
            )
        if update.old in self.caches:
            self._update_cache(update, table, parts)
        return [table]

    def _update_cache(self, update: TableUpdate, table: jax.Array, parts: Sequence[jax.Array]) -> None:
        cache = self.caches[update.old]
        for window, part in zip(update.windows, parts):
            row_window = (*window[:-1], None)
            *row_starts, position = self._reader.get_starts(window, table.shape)
            if window[-1] is None or len(parts) > 1:
                entry = scan_table_row(table, row_starts)
            else:
                entry = cache.read_row(row_starts, table.shape)._replace(
                    positions=self._read_position(update.old, row_window)
                )
                entry = update_row(entry, table, row_starts, position, part.reshape(()))
            cache = cache.write_row(row_starts, table.shape, entry)
            self._positions[update.new, row_window] = entry.positions
        self.caches[update.new] = cache

    def _read_position(self, table: Value, row_window: Window) -> jax.Array:
        if (table, row_window) not in self._positions:
            *row_starts, _ = self._reader.get_starts(row_window, table.aval.shape)
            self._positions[table, row_window] = self.caches[table].read_row(row_starts, table.aval.shape).positions
        return self._positions[table, row_window]


def _match_row(graph: DataflowGraph, operation: Operation, primitive_name: str) -> tuple[Value, Window] | None:
    """If `operation` is the reduction `primitive_name` of a whole row of floats, its table and the row's window."""
    if operation.primitive.name != primitive_name or operation.outputs[0].aval.shape:
        return None
    row = operation.inputs[0]
    while operands := graph.get_operands(row, "squeeze"):
        row = operands[0]
    if row.aval.dtype.kind != "f" or row.aval.size < MIN_CACHED_ROW_SIZE or not (source := graph.match_slice(row)):
        return None
    table, window = source
    return source if window[-1] is None and _is_in_one_row(table, window) else None


def _is_in_one_row(table: Value, window: Window) -> bool:
    return all(start is not None or size == 1 for start, size in zip(window[:-1], table.aval.shape))
