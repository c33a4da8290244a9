"""Thresholds and an encoding for state that decays geometrically, and so would underflow in a long run."""

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike

from jaxlearn.core.types import Scalar

UNDERFLOW_MARGIN = 2.0**60
"""A sum this many times the smallest normal float still resolves ratios of its terms down to 1e-18."""

ENCODING_MARGIN = 2.0**72
"""Keeps the increment of an encoded value a normal float for 2**32 rounds at any decay rate."""


def get_underflow_threshold(dtype: DTypeLike) -> np.floating:
    """The smallest sum of weights whose ratios `dtype` resolves more finely than a random draw does."""
    return jnp.finfo(dtype).tiny * UNDERFLOW_MARGIN


def get_encoding_threshold(dtype: DTypeLike) -> np.floating:
    """The threshold `t` of the encoding.

    A value `v` of at least `t` is stored as itself, and a smaller one as `t / (1 + depth)`, where `depth` grows with
    `log(t / v)`. The encoding is monotonic, differs from `v` by less than `t`, and is 0 only for `v = 0`.
    """
    return jnp.finfo(dtype).tiny * ENCODING_MARGIN


def compute_encoded_decay(encoded: jax.Array, rate: Scalar) -> jax.Array:
    """The increment that multiplies values by `1 - rate`, for a `rate` that is the same in every round.

    `depth` is the base `1 - rate` logarithm of `v / t`, interpolated linearly between integers. So a round adds 1 to
    it, and needs no transcendental function.
    """
    threshold = get_encoding_threshold(encoded.dtype)
    is_encoded = (encoded > 0) & (encoded * (1 - rate) < threshold) & (rate > 0) & (rate < 1)
    # The unselected branches get valid arguments, so that their derivatives are finite.
    ratio = jnp.where(is_encoded, encoded, threshold) * (1 / threshold)
    entry_depth = (1 - ratio * (1 - rate)) * (1 / jnp.where(rate > 0, rate, 1))
    new_ratio = jnp.minimum(ratio, 1) / (1 + jnp.where(ratio < 1, ratio, entry_depth))
    return jnp.where(is_encoded, threshold * new_ratio - encoded, -rate * encoded)


def decode_decayed_logarithm(encoded: jax.Array, rate: Scalar) -> jax.Array:
    """The natural logarithm of the positive values that `compute_encoded_decay` has encoded."""
    threshold = get_encoding_threshold(encoded.dtype)
    depth = threshold / jnp.minimum(encoded, threshold) - 1
    round_count = jnp.floor(depth)
    remainder = jnp.maximum(encoded, threshold) * (1 - (depth - round_count) * rate)
    return jnp.log(remainder) + jnp.where(round_count > 0, round_count * compute_log_retention(rate), 0)


def encode_increment(encoded: jax.Array, increment: jax.Array, log_factor: jax.Array) -> jax.Array:
    """Correct an `increment` that multiplies values by `exp(log_factor)`, wherever they are or become encoded.

    Here `depth` is `log(t / v)`. Entries whose `log_factor` is not finite keep their `increment`.
    """
    threshold = get_encoding_threshold(encoded.dtype)
    is_encoded = (encoded > 0) & (jnp.minimum(encoded, encoded + increment) < threshold) & jnp.isfinite(log_factor)
    # The unselected branches get valid arguments, so that their derivatives are finite.
    ratio = jnp.where(is_encoded, encoded, threshold) * (1 / threshold)
    depth = jnp.where(ratio < 1, 1 / ratio - 1, -jnp.log(ratio)) - jnp.where(is_encoded, log_factor, 0)
    new_ratio = jnp.where(depth > 0, 1 / (1 + jnp.maximum(depth, 0)), jnp.exp(-jnp.minimum(depth, 0)))
    return jnp.where(is_encoded, threshold * new_ratio - encoded, increment)


def compute_log_retention(step: Scalar) -> jax.Array:
    """`log(1 - step)`, which is -inf with a derivative of 0 for a `step` of 1 or more."""
    return jnp.where(step < 1, jnp.log1p(-jnp.where(step < 1, step, 0)), -jnp.inf)
