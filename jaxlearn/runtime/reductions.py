"""Statistics over runs. A device reduces each chunk of runs, and the host merges the chunks."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.typing import ArrayLike
from jaxtyping import Array, Bool, Int, Shaped

from jaxlearn.core.types import AnyArray, PyTree

TILES_PER_PARTIAL_SUM = 16
"""LLVM unrolls a sum of this many terms, and so vectorizes it along the lanes. It divides any larger tile count."""

type _Columns = Shaped[Array, "tiles saves columns lanes"]


class Moments(NamedTuple):
    """Moments of the values that are not NaN. Sweep stores record the field names.

    Attributes:
        count: The number of runs with a value.
        mean: Their mean.
        squares: The sum of their squared deviations from `mean`.
    """

    count: AnyArray  # type: ignore[assignment]
    mean: AnyArray
    squares: AnyArray

    def merge_with(self, other: "Moments") -> "Moments":
        """The moments of both sets of runs, by the pairwise update of Chan, Golub and LeVeque (1979)."""
        count = self.count + other.count
        delta = other.mean - self.mean
        weight = other.count / np.maximum(count, 1)
        squares = self.squares + other.squares + delta * delta * weight * self.count
        return Moments(count, self.mean + delta * weight, squares)

    def compute_estimates(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The mean, the sample standard deviation and the standard error of the mean. NaN where `count` is too low."""
        std = np.sqrt(self.squares / np.where(self.count > 1, self.count - 1, np.nan))
        return np.where(self.count > 0, self.mean, np.nan), std, std / np.sqrt(np.maximum(self.count, 1))


class Summary(NamedTuple):
    """The statistics of a set of runs. Its columns are the arrays of a record, flattened in pytree order.

    Attributes:
        moments: Arrays of shape (..., saves, columns).
        histogram: Counts of shape (..., saves, binned columns, bins), or `None` if not requested.
    """

    moments: Moments
    histogram: AnyArray | None

    def merge_with(self, other: "Summary") -> "Summary":
        histogram = None if self.histogram is None or other.histogram is None else self.histogram + other.histogram
        return Summary(self.moments.merge_with(other.moments), histogram)


@dataclass(frozen=True)
class SummaryReducer:
    """Reduces records to a `Summary` with XLA. kernels/summaries.py does the same with generated kernels.

    Attributes:
        bin_count: The number of equal histogram bins on [0, 1], or `None` for no histogram.
        binned_name: The name of the record that the histogram counts.
    """

    bin_count: int | None
    binned_name: str = "policy"

    def __call__(self, records: dict[str, PyTree], is_real: Bool[Array, "tiles lanes"]) -> Summary:
        """Reduce one point's `records`, of shape (tiles, saves, ..., lanes). `is_real` is false for padding runs."""
        mask = is_real[:, None, None, :]
        leaf_moments = [_compute_moments(_flatten_columns(leaf), mask) for leaf in jax.tree.leaves(records)]
        moments = jax.tree.map(lambda *arrays: jnp.concatenate(arrays, -1), *leaf_moments)
        if self.bin_count is None:
            return Summary(moments, None)
        return Summary(moments, _compute_histogram(_flatten_columns(records[self.binned_name]), mask, self.bin_count))


def get_bin_indices(values: jax.Array, bin_count: ArrayLike) -> jax.Array:
    """The index of each value among `bin_count` equal bins on [0, 1]. The last bin includes 1."""
    bin_indices = (values * jnp.asarray(bin_count, values.dtype)).astype(np.int32)
    return jnp.clip(bin_indices, 0, bin_count - 1)


def get_origin(first_value: jax.Array) -> jax.Array:
    """The shift of the shifted-data variance algorithm. Using the first run's value avoids cancellation."""
    return jnp.nan_to_num(first_value.astype(np.float64))


def compute_moment_terms(values: jax.Array, origin: jax.Array, mask: jax.Array | bool = True) -> list[jax.Array]:
    """Each value's contribution to the count, to the sum of deviations from `origin`, and to their sum of squares."""
    is_included = mask & ~jnp.isnan(values)
    deviations = jnp.where(is_included, values.astype(np.float64) - origin, 0)
    return [is_included.astype(np.float64), deviations, deviations * deviations]


def finish_moments(origin: AnyArray, count: AnyArray, deviation_sum: AnyArray, square_sum: AnyArray) -> Moments:
    """The moments, from the three sums of `compute_moment_terms`."""
    mean_deviation = deviation_sum / count.clip(min=1)
    return Moments(count, origin + mean_deviation, (square_sum - deviation_sum * mean_deviation).clip(min=0))


def _flatten_columns(records: PyTree) -> _Columns:
    """Flatten and concatenate arrays of shape (tiles, saves, ..., lanes)."""
    leaves = jax.tree.leaves(records)
    dtype = np.result_type(*(leaf.dtype for leaf in leaves))
    return jnp.concatenate([leaf.reshape(*leaf.shape[:2], -1, leaf.shape[-1]).astype(dtype) for leaf in leaves], 2)


def _compute_moments(values: _Columns, mask: jax.Array) -> Moments:
    """The moments over tiles and lanes, in one pass."""
    origin = get_origin(values[0, ..., 0])
    block_size = min(len(values), TILES_PER_PARTIAL_SUM)
    terms = compute_moment_terms(values, origin[None, ..., None], mask)
    blocks = [term.reshape(-1, block_size, *term.shape[1:]) for term in terms]
    return finish_moments(origin, *_sum_jointly(_sum_jointly(blocks, (1,)), (0, 3)))


def _compute_histogram(values: _Columns, mask: jax.Array, bin_count: int) -> Int[Array, "saves columns bins"]:
    _, save_count, column_count, _ = values.shape
    row_count = save_count * column_count
    row_starts = bin_count * jnp.arange(row_count, dtype=np.int32).reshape(1, save_count, column_count, 1)
    counts = jnp.zeros(row_count * bin_count, np.int64)
    weights = jnp.broadcast_to(mask, values.shape).astype(np.int64)
    counts = counts.at[row_starts + get_bin_indices(values, bin_count)].add(weights, mode="promise_in_bounds")
    return counts.reshape(save_count, column_count, bin_count)


def _sum_jointly(arrays: Sequence[jax.Array], axes: tuple[int, ...]) -> list[jax.Array]:
    """Sum all `arrays` in one variadic reduction, which XLA fuses with the computation of their elements."""
    zeros = [np.float64(0)] * len(arrays)
    return lax.reduce(list(arrays), zeros, lambda left, right: list(map(jnp.add, left, right)), axes)
