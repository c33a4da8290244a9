"""Contract sums of products of arrays with labelled axes, by variable elimination.

An axis is eliminated by multiplying only the factors that have it, and summing that product over the axis. Axes are
eliminated greedily, the one with the smallest product first.
"""

import functools
import math
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxlearn.core.types import AnyArray

BATCH_AXIS = 1000
"""The label of the batch axis. Axes are stored in the order of their labels, so it is the last."""
MAX_UNROLLED_LENGTH = 16
"""Up to this length, adding slices in one fused loop is faster than a matrix product or a reduction."""
MAX_UNROLLED_SCALAR_LENGTH = 2
"""The same limit for a sum to one scalar per batch element, which XLA would recompute in each consumer."""
MAX_REDUCED_SCALAR_LENGTH = 5
"""XLA does not vectorize a longer reduction to one scalar per batch element, so a matrix product replaces it."""
MAX_DENSE_COMPLEMENT_LENGTH = 32
"""Up to this length, one matrix product is faster than the reductions of `_sum_other_entries`."""
DOMINANT_FRACTION = 0.75

type AxisSizes = dict[int, int]
"""The size of each axis, by label."""


class Factor(NamedTuple):
    """An array that has only the axes along which it varies.

    Attributes:
        array: The elements.
        axes: The label of each axis of `array`, in increasing order.
        is_identity: Whether `array` is known to be an identity matrix.
        is_complement: Whether `array` is known to be 1 minus an identity matrix.
        untransposed: The array of which `array` is a transposition, with the label of each of its axes, or `None`.
    """

    array: AnyArray
    axes: tuple[int, ...]
    is_identity: bool = False
    is_complement: bool = False
    untransposed: tuple[AnyArray, tuple[int, ...]] | None = None

    @property
    def axis_sizes(self) -> AxisSizes:
        return dict(zip(self.axes, np.shape(self.array)))

    @property
    def is_zero(self) -> bool:
        """Whether every element is known at compile time to be 0."""
        return isinstance(self.array, np.ndarray) and not self.array.any()

    @property
    def is_one(self) -> bool:
        """Whether this is the scalar constant 1."""
        return isinstance(self.array, np.ndarray) and not self.axes and bool(self.array == 1)

    def broadcast_to(self, sizes: AxisSizes) -> jax.Array:
        """The array with all the axes of `sizes`, which must include `axes`."""
        axes = sorted(sizes)
        return lax.broadcast_in_dim(self.array, [sizes[axis] for axis in axes], [*map(axes.index, self.axes)])

    def relabel_axes(self, labels: Mapping[int, int]) -> "Factor":
        """Replace each label that is a key of `labels`, and transpose the array to keep the labels sorted."""
        axes = [labels.get(axis, axis) for axis in self.axes]
        array = self.array if axes == sorted(axes) else jnp.transpose(self.array, np.argsort(axes).tolist())
        source, source_axes = self.untransposed or (self.array, self.axes)
        untransposed = source, tuple(labels.get(axis, axis) for axis in source_axes)
        return self._replace(array=array, axes=tuple(sorted(axes)), untransposed=untransposed)


type SumOfProducts = list[list[Factor]]
"""A list of terms, each the product of a list of factors. The empty list is 0."""


def merge_axis_sizes(factors: Iterable[Factor]) -> AxisSizes:
    """The axes of any of `factors`, sorted by label."""
    return dict(sorted(item for factor in factors for item in factor.axis_sizes.items()))


class _PartialSum(NamedTuple):
    """A cache entry. Its key has the `id`s of the arrays of `factors`, which stay unique while it references them."""

    result: Factor
    factors: list[Factor]


class Contractor:
    """Contracts sums of products, and caches the partial sums that terms have in common."""

    def __init__(self) -> None:
        self._partial_sums: dict[Hashable, _PartialSum] = {}

    def contract_terms(self, terms: SumOfProducts, summed_axes: AxisSizes) -> Factor:
        """The sum of `terms`, summed over `summed_axes`."""
        # A term with a large factor has the fewest good elimination orders. It goes first, and others reuse its sums.
        ordered_terms = sorted(terms, key=lambda term: -max(len({*factor.axes} - {BATCH_AXIS}) for factor in term))
        contracted_terms = (self._contract_product(term, summed_axes) for term in ordered_terms)
        return functools.reduce(functools.partial(_combine_factors, lax.add), contracted_terms)

    def _contract_product(self, term: Sequence[Factor], summed_axes: AxisSizes) -> Factor:
        factors = list(term)
        term_axes = merge_axis_sizes(term)
        # A sum over an axis that no factor has is a multiplication by its size.
        multiplicity = math.prod(size for axis, size in summed_axes.items() if axis not in term_axes)
        if multiplicity != 1:
            factors.append(Factor(np.array(multiplicity, term[0].array.dtype), ()))
        while groups := _group_by_axis(factors, summed_axes):
            axis = min(groups, key=lambda candidate: self._estimate_cost(groups[candidate], candidate))
            key = _make_cache_key(groups[axis], axis)
            if key not in self._partial_sums:
                self._partial_sums[key] = _PartialSum(_eliminate_axis(groups[axis], axis), groups[axis])
            factors = [factor for factor in factors if axis not in factor.axes] + [self._partial_sums[key].result]
        return _multiply_factors(factors)

    def _estimate_cost(self, factors: list[Factor], axis: int) -> int:
        is_cached = _make_cache_key(factors, axis) in self._partial_sums
        return 0 if is_cached else math.prod(merge_axis_sizes(factors).values())


def _group_by_axis(factors: list[Factor], axes: Iterable[int]) -> dict[int, list[Factor]]:
    """For each of `axes` that occurs in `factors`, the factors that have it."""
    return {axis: group for axis in axes if (group := [factor for factor in factors if axis in factor.axes])}


def _make_cache_key(factors: list[Factor], axis: int) -> Hashable:
    return axis, *sorted((id(factor.array), factor.axes) for factor in factors)


def _eliminate_axis(factors: list[Factor], axis: int) -> Factor:
    """The sum over `axis` of the product of `factors`, which all have that axis."""
    for index, factor in enumerate(factors):
        if factor.is_identity and (other_factors := factors[:index] + factors[index + 1 :]):
            (other_axis,) = set(factor.axes) - {axis}
            if other_axis not in merge_axis_sizes(other_factors):  # sum_i I[i, j] * x[i] = x[j]
                return _multiply_factors(other_factors).relabel_axes({axis: other_axis})

    unbatched = [factor for factor in factors if BATCH_AXIS not in factor.axes]
    batched = [factor for factor in factors if BATCH_AXIS in factor.axes]
    operands = [_multiply_factors(group) for group in (unbatched, batched) if group]
    result_sizes = merge_axis_sizes(operands)
    length = result_sizes.pop(axis)
    if len(operands) == 2 and length > MAX_UNROLLED_LENGTH:
        left, right = operands
        if len(left.axes) > 1 and set(left.axes) & set(right.axes) == {axis}:
            if left.is_complement and length > MAX_DENSE_COMPLEMENT_LENGTH:
                sums = Factor(_sum_other_entries(right.array, right.axes.index(axis)), right.axes)
                return sums.relabel_axes({axis: sum(left.axes) - axis})
            # Products with transpositions of one table are then the same operation, which XLA computes once.
            table, table_axes = left.untransposed or (left.array, left.axes)
            array = jnp.tensordot(table, right.array, [[table_axes.index(axis)], [right.axes.index(axis)]])
            unsorted_axes = tuple(label for label in table_axes + right.axes if label != axis)
            return Factor(array, unsorted_axes).relabel_axes({})
    if batched and length <= (MAX_UNROLLED_LENGTH if len(result_sizes) > 1 else MAX_UNROLLED_SCALAR_LENGTH):
        slices = (
            _multiply_factors([_slice_factor(operand, axis, index) for operand in operands]).array
            for index in range(length)
        )
        return Factor(functools.reduce(lax.add, slices), tuple(result_sizes))
    product = _multiply_factors(operands)
    if product.axes == (axis, BATCH_AXIS) and length > MAX_REDUCED_SCALAR_LENGTH and product.array.dtype.kind == "f":
        return Factor(jnp.ones(length, product.array.dtype) @ product.array, (BATCH_AXIS,))
    return Factor(jnp.sum(product.array, product.axes.index(axis)), tuple(result_sizes))


def _sum_other_entries(array: AnyArray, axis: int) -> jax.Array:
    """For each entry, the sum of the others along `axis`. A dominant entry is not subtracted, which would cancel."""
    magnitudes = jnp.abs(lax.stop_gradient(array))
    is_dominant = magnitudes > DOMINANT_FRACTION * magnitudes.sum(axis, keepdims=True)
    minor_sum = jnp.where(is_dominant, 0, array).sum(axis, keepdims=True)
    return jnp.where(is_dominant, minor_sum, array.sum(axis, keepdims=True) - array)


def _multiply_factors(factors: Sequence[Factor]) -> Factor:
    """Unbatched factors are multiplied first, so that their product is computed once for the batch."""
    ordered_factors = sorted(factors, key=lambda factor: (BATCH_AXIS in factor.axes, len(factor.axes)))
    return functools.reduce(functools.partial(_combine_factors, lax.mul), ordered_factors)


def _slice_factor(factor: Factor, axis: int, index: int) -> Factor:
    array = lax.index_in_dim(factor.array, index, factor.axes.index(axis), keepdims=False)
    return Factor(array, tuple(label for label in factor.axes if label != axis))


def _combine_factors(combine: Callable[[jax.Array, jax.Array], jax.Array], left: Factor, right: Factor) -> Factor:
    sizes = merge_axis_sizes([left, right])
    return Factor(combine(left.broadcast_to(sizes), right.broadcast_to(sizes)), tuple(sizes))
