"""Inverse transform sampling from the random words of prng.py, accurate for a rare action at any index."""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.typing import DTypeLike
from jaxtyping import Array, Float, Int

from jaxlearn.compiler.array_rules import REDUCTION_BLOCK_SIZE
from jaxlearn.compiler.scalarize import insert_fusion_barrier
from jaxlearn.core.distributions import NORMAL_LIMIT, BinomialShare, Distribution, Normal, Uniform
from jaxlearn.core.types import Scalar
from jaxlearn.runtime.binomial import sample_binomial_share


def sample_distribution(distribution: Distribution | jax.Array, words: Sequence[jax.Array]) -> jax.Array:
    """Sample a `Distribution`, or an index from a vector of probabilities, from one or two uint32 `words`."""
    if not isinstance(distribution, Distribution):
        return sample_categorical(distribution, words)
    if isinstance(distribution, Normal):
        from jax.scipy import special

        # A uniform on (-0.5, 0.5) maps both tails near 0, where floats are dense.
        uniform = _convert_to_uniform([lax.bitcast_convert_type(words[0], np.int32), *words[1:]], float)
        return jnp.sign(uniform) * jnp.maximum(special.ndtri(jnp.abs(uniform)), -NORMAL_LIMIT)
    with jax.enable_x64(True):
        uniform = _convert_to_uniform(words, np.float64)
        if isinstance(distribution, BinomialShare):
            return sample_binomial_share(distribution, uniform)
        assert isinstance(distribution, Uniform)
        return _convert_to_int32(jnp.floor(uniform * (distribution.size - distribution.excluded)))


def sample_categorical(probabilities: Float[Array, " actions"], words: Sequence[jax.Array]) -> Int[Array, ""]:
    """Sample an index from one or two uint32 `words`. An index of probability 0 is never returned."""
    if probabilities.size == 2:
        # A signed word maps the uniform's upper half to (-0.5, 0), so both ends lie near 0, where floats are dense.
        signed_word = lax.bitcast_convert_type(words[0], np.int32)
        threshold = jnp.where(signed_word >= 0, probabilities[0], -probabilities[1])
        return (_convert_to_uniform([signed_word, *words[1:]], probabilities.dtype) >= threshold).astype(np.int32)

    # A float32 cumulative sum would round away a rare action that follows a common one.
    with jax.enable_x64(True):
        if probabilities.size > REDUCTION_BLOCK_SIZE:
            return _search_blocks(probabilities, lambda total: _convert_to_uniform(words, np.float64) * total).bin_index
        *thresholds, total = itertools.accumulate(_split_to_float64(probabilities))
        target = _convert_to_uniform(words, np.float64) * total
        return sum(((target >= threshold).astype(np.int32) for threshold in thresholds), jnp.int32(0))


def sample_peaked(size: int, index: jax.Array, peak: Scalar, base: Scalar, words: Sequence[jax.Array]) -> jax.Array:
    """`sample_categorical` in constant time, for `size` probabilities that all equal `base` except `peak` at `index`.

    With `t` the uniform draw, the bin is `floor(t / base)` before the peak and `floor((t - peak) / base) + 1` after it.
    The minima and maxima are taken in floating point, because those of integers compile to unpredictable branches.
    """
    with jax.enable_x64(True):
        position, peak, base = (jnp.asarray(value).astype(np.float64) for value in (index, peak, base))
        base = jnp.abs(base)  # Rounding can give -0.0 or a tiny negative value, whose inverse has the wrong sign.
        target = _convert_to_uniform(words, np.float64) * (peak + (size - 1) * base)
        inverse_base = 1 / base
        before = jnp.floor(target * inverse_base)
        before = lax.select(before < position, before, position)
        after = jnp.floor((target - peak) * inverse_base) + 1
        after = lax.select(after > position, after, position)
        after = lax.select(after < size - 1, after, np.float64(size - 1))
        return _convert_to_int32(before + (after - position))


class _SearchResult(NamedTuple):
    """For consecutive bins whose widths are the weights: the bin that contains a target, and its offset in that bin."""

    bin_index: jax.Array
    offset: jax.Array


def _search_blocks(weights: jax.Array, get_target: Callable[[jax.Array], jax.Array]) -> _SearchResult:
    """Locate `get_target(weights.sum())` by searching the sums of blocks of weights, and then the one block."""
    if weights.size <= REDUCTION_BLOCK_SIZE:
        return _search_linearly(weights, get_target(weights.sum()))
    block_size = min(math.isqrt(weights.size), REDUCTION_BLOCK_SIZE)
    block_count = weights.size // block_size
    blocks = weights[: block_count * block_size].reshape(block_count, block_size)
    tail = weights[block_count * block_size :]
    block_sums = blocks.astype(np.float64).sum(1)
    tail_sum = tail.astype(np.float64).sum()
    target = get_target(block_sums.sum() + tail_sum)
    block_index, offset = _search_blocks(block_sums, lambda _: target)
    is_in_tail = (tail_sum > 0) & (target >= block_sums.sum())
    block_index = jnp.where(is_in_tail, block_count, block_index)
    offset = jnp.where(is_in_tail, target - block_sums.sum(), offset)
    block_index, offset = insert_fusion_barrier((block_index, offset))
    # A masked sum selects the block. It vectorizes along the runs, and a gather does not.
    block = jnp.where(lax.broadcasted_iota(np.int32, blocks.shape, 0) == block_index, blocks, 0).sum(0)
    masked_tail = jnp.where(block_index == block_count, tail, 0)
    block += jnp.concatenate([masked_tail, jnp.zeros(block_size - tail.size, tail.dtype)])
    index_in_block, offset = _search_linearly(block, offset)
    return _SearchResult(block_index * block_size + index_in_block, offset)


def _search_linearly(weights: jax.Array, target: jax.Array) -> _SearchResult:
    """The last bin of positive weight that starts at or before `target`, so rounding never selects a weight of 0."""
    result = _SearchResult(jnp.int32(0), target)
    offset = target
    for index, (previous_weight, weight) in enumerate(itertools.pairwise(_split_to_float64(weights)), 1):
        offset = offset - previous_weight
        is_match = (weight > 0) & (offset >= 0)
        result = _SearchResult(jnp.where(is_match, index, result.bin_index), jnp.where(is_match, offset, result.offset))
    return result


def _split_to_float64(weights: jax.Array) -> list[jax.Array]:
    return [lax.index_in_dim(weights, index, keepdims=False).astype(np.float64) for index in range(weights.size)]


def _convert_to_int32(integer: Float[Array, ""]) -> jax.Array:
    """Adding 2**52 moves a non-negative integer into the low mantissa bits, with no range checks."""
    return lax.bitcast_convert_type(integer + 2.0**52, np.int64).astype(np.int32)


def _convert_to_uniform(words: Sequence[jax.Array], dtype: DTypeLike) -> jax.Array:
    """The midpoint of the interval that the first 32 or 52 bits select. It is never 0, and in float64 never 1."""
    if len(words) == 1:
        return words[0].astype(dtype) * 2.0**-32 + 2.0**-33
    return words[0].astype(dtype) * 2.0**-32 + ((words[1] >> np.uint32(12)).astype(dtype) * 2.0**-52 + 2.0**-53)
