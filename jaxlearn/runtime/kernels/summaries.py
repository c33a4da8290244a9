"""Reduce records over their runs on the device, with kernels that do not depend on the model or on any size.

A record array is a matrix with a row for each (save, column, point) and the runs along the rows. A thread folds
every `partition_count`-th entry of one row, so loads coalesce and the order of a sum depends on the run count alone.
"""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxlearn.compiler.cuda.memory import increment_counter, load_strided, store_strided
from jaxlearn.core.types import PyTree
from jaxlearn.runtime.kernels.device import KernelDevice, Stream
from jaxlearn.runtime.kernels.launch import ADDRESS, COUNT, BoundKernel
from jaxlearn.runtime.reductions import (
    Summary,
    SummaryReducer,
    compute_moment_terms,
    finish_moments,
    get_bin_indices,
    get_origin,
)

FAN_IN = 128
"""The entries that one thread folds."""
PARTIAL_SUM = jax.ShapeDtypeStruct((4,), np.float64)
"""The origin, and the sums of the three moment terms."""
PARTIAL_SUM_BYTES = 32
COUNTER_BYTES = 8


class _FoldArguments[Scalar](NamedTuple):
    """One launch. `source` and `target` are addresses, and only `_CountBins` reads `bin_count`."""

    source: Scalar
    target: Scalar
    row_length: Scalar
    partition_count: Scalar
    bin_count: Scalar


class _Partition(NamedTuple):
    """One thread's entries of `row`: `entry_count` of them, `stride` apart, from `row_start + first_entry`."""

    thread_index: jax.Array
    row: jax.Array
    row_start: jax.Array
    first_entry: jax.Array
    stride: jax.Array
    entry_count: jax.Array

    def fold_entries(self, combine: Callable[[jax.Array, jax.Array], jax.Array], initial: jax.Array) -> jax.Array:
        """Apply `total = combine(total, offset)` for the offset of each entry, in order."""

        def add_entry(index: jax.Array, total: jax.Array) -> jax.Array:
            return combine(total, self.row_start + (self.first_entry + index * self.stride))

        return lax.fori_loop(np.uint32(0), self.entry_count, add_entry, initial)


@dataclass(frozen=True)
class _Fold:
    """A thread function that folds one partition of one row."""

    def get_input_shapes(self) -> tuple[PyTree, PyTree, PyTree]:
        return (), _FoldArguments(ADDRESS, ADDRESS, COUNT, COUNT, COUNT), ()

    def __call__(
        self, constants: PyTree, arguments: _FoldArguments[jax.Array], thread_index: jax.Array, state: PyTree
    ) -> tuple[PyTree, PyTree]:
        row = lax.div(thread_index, arguments.partition_count).astype(np.int64)
        first_entry = lax.rem(thread_index, arguments.partition_count)
        entry_count = lax.div(arguments.row_length - first_entry - 1, arguments.partition_count) + 1
        row_start = row * arguments.row_length
        partition = _Partition(
            thread_index.astype(np.int64), row, row_start, first_entry, arguments.partition_count, entry_count
        )
        return (), self.reduce_partition(arguments, partition)

    def reduce_partition(self, arguments: _FoldArguments[jax.Array], partition: _Partition) -> jax.Array:
        """Write the result of `partition`, and return the address that was written to."""
        raise NotImplementedError


@dataclass(frozen=True)
class _SumValues(_Fold):
    """The first level of the reduction tree, from values of `dtype` to a `PARTIAL_SUM` for each partition."""

    dtype: np.dtype

    def reduce_partition(self, arguments: _FoldArguments[jax.Array], partition: _Partition) -> jax.Array:
        load_entry = functools.partial(load_strided, arguments.source, aval=jax.ShapeDtypeStruct((), self.dtype))
        origin = get_origin(load_entry(partition.row_start))
        sums = partition.fold_entries(
            lambda total, offset: total + jnp.stack(compute_moment_terms(load_entry(offset), origin)), jnp.zeros(3)
        )
        return store_strided(arguments.target, partition.thread_index * PARTIAL_SUM.size, jnp.append(origin, sums))


@dataclass(frozen=True)
class _SumPartialSums(_Fold):
    """A later level. All partial sums of a row have the same origin."""

    def reduce_partition(self, arguments: _FoldArguments[jax.Array], partition: _Partition) -> jax.Array:
        def load_entry(offset: jax.Array) -> jax.Array:
            return load_strided(arguments.source, offset * PARTIAL_SUM.size, PARTIAL_SUM)

        sums = partition.fold_entries(lambda total, offset: total + load_entry(offset)[1:], jnp.zeros(3))
        return store_strided(
            arguments.target,
            partition.thread_index * PARTIAL_SUM.size,
            jnp.append(load_entry(partition.row_start)[0], sums),
        )


@dataclass(frozen=True)
class _CountBins(_Fold):
    """Adds each value of `dtype` to the histogram of its row."""

    dtype: np.dtype

    def reduce_partition(self, arguments: _FoldArguments[jax.Array], partition: _Partition) -> jax.Array:
        def count_entry(counters: jax.Array, offset: jax.Array) -> jax.Array:
            value = load_strided(arguments.source, offset, jax.ShapeDtypeStruct((), self.dtype))
            bin_count = arguments.bin_count.astype(np.int32)
            return increment_counter(counters, partition.row * bin_count + get_bin_indices(value, bin_count))

        return partition.fold_entries(count_entry, arguments.target)


def _count_partitions(row_length: int) -> int:
    return math.ceil(row_length / FAN_IN)


def count_summary_bytes(reducer: SummaryReducer, record: PyTree) -> int:
    """The size of one point's summary at one save step, as it is read from the device."""
    column_count = sum(leaf.size for leaf in jax.tree.leaves(record))
    binned_count = sum(leaf.size for leaf in jax.tree.leaves(record[reducer.binned_name]))
    return column_count * PARTIAL_SUM_BYTES + binned_count * (reducer.bin_count or 0) * COUNTER_BYTES


class RecordSummarizer:
    """Reduces a chunk's records, which have the shapes of `record` between the axes (saves) and (points, runs)."""

    def __init__(
        self, reducer: SummaryReducer, record: PyTree, shape: tuple[int, int, int], device: KernelDevice, stream: Stream
    ) -> None:
        max_save_count, self._point_count, self._run_count = shape
        self._bin_count = reducer.bin_count or 0
        self._stream = stream
        self._get_launcher = functools.cache(lambda program: BoundKernel(program).prepare_launches(device, stream))
        self._leaves = jax.tree.leaves(record)
        self._partition_counts = [_count_partitions(self._run_count)]
        while self._partition_counts[-1] > 1:
            self._partition_counts.append(_count_partitions(self._partition_counts[-1]))
        row_counts = [max_save_count * leaf.size * self._point_count for leaf in self._leaves]
        # The stream runs the leaves one after another, so they share all but the last level.
        self._levels = [
            stream.allocate_memory(max(row_counts) * n * PARTIAL_SUM_BYTES) for n in self._partition_counts[:-1]
        ]
        self._sums = [stream.allocate_memory(row_count * PARTIAL_SUM_BYTES) for row_count in row_counts]
        self._counters = {
            position: stream.allocate_memory(row_counts[position] * reducer.bin_count * COUNTER_BYTES)
            for position, (path, _) in enumerate(jax.tree.leaves_with_path(record))
            if reducer.bin_count and path[0].key == reducer.binned_name
        }

    def summarize_records(self, record_addresses: list[int], save_count: int) -> Summary:
        """The summary of the first `save_count` saves, with arrays of shape (points, saves, ...)."""
        row_counts = [save_count * leaf.size * self._point_count for leaf in self._leaves]
        regions = []
        for leaf, source, sums, row_count in zip(self._leaves, record_addresses, self._sums, row_counts):
            program: _Fold = _SumValues(leaf.dtype)
            row_length = self._run_count
            for target, partition_count in zip([*self._levels, sums], self._partition_counts):
                arguments = _FoldArguments(source, target, row_length, partition_count, bin_count=0)
                self._get_launcher(program)(row_count * partition_count, arguments)
                program = _SumPartialSums()
                source = target
                row_length = partition_count
            regions.append((sums, row_count * PARTIAL_SUM_BYTES))
        for position, counters in self._counters.items():
            regions.append((counters, row_counts[position] * self._bin_count * COUNTER_BYTES))
            self._stream.clear_memory(*regions[-1])
            partition_count = self._partition_counts[0]
            arguments = _FoldArguments(
                record_addresses[position], counters, self._run_count, partition_count, self._bin_count
            )
            self._get_launcher(_CountBins(self._leaves[position].dtype))(
                row_counts[position] * partition_count, arguments
            )

        def join_columns(buffers: list[np.ndarray], dtype: type, entry_size: int) -> np.ndarray:
            arrays: list[np.ndarray] = [
                buffer.view(dtype).reshape(save_count, -1, self._point_count, entry_size) for buffer in buffers
            ]
            return np.concatenate([np.moveaxis(array, 2, 0) for array in arrays], 2)

        buffers = self._stream.copy_to_host(regions)
        totals = join_columns(buffers[: len(self._leaves)], np.float64, PARTIAL_SUM.size)
        histogram = join_columns(buffers[len(self._leaves) :], np.int64, self._bin_count) if self._bin_count else None
        return Summary(finish_moments(*np.moveaxis(totals, -1, 0)), histogram)
