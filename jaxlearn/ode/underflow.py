"""Extend the exponent range of an iterated state, so that an entry that decays geometrically can recover.

An entry is `stored * exp(-offset)`. The drift is evaluated at `stored`, which is negligible wherever `offset > 0`, and
the step multiplies the entry by the same factor as `stored`. In the normal range `offset` is 0 and nothing is rounded.
"""

import math
from typing import NamedTuple

import equinox.internal as eqxi
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxlearn.ode.state_vector import StateVector, StateVectorizer, flatten_state

# Each threshold is the smallest normal float to this power. In float64 they are about 1e-51, 1e-103, 1e-154 and 1e-205.
SMALL_POWER = 1 / 6
"""A scaled entry that exceeds this after one step has gained a term that is not proportional to it."""
STATE_FLOOR_POWER = 2 / 6
"""All small entries are scaled together to keep the largest at this size, which preserves their ratios."""
VECTOR_FLOOR_POWER = 3 / 6
"""Likewise for the small entries of one vector, such as a player's policy, if they decay faster than the others."""
ENTRY_FLOOR_POWER = 4 / 6
MIN_JUMP_FACTOR = 1e4
"""An entry that grows by more in one step is not growing geometrically."""


class ScaledVector(NamedTuple):
    """The vector `stored * exp(-offsets)`."""

    stored: StateVector
    offsets: StateVector

    def to_vector(self) -> StateVector:
        return self.stored * jnp.exp(-self.offsets)

    def get_keys(self) -> StateVector:
        """Numbers that are equal for equal entries. That of a scaled entry is its logarithm."""
        return jnp.where(self.offsets > 0, self.compute_logarithm(), self.stored)

    def compute_logarithm(self) -> StateVector:
        """That of each positive entry, and 0 for the others."""
        return jnp.log(jnp.where(self.stored > 0, self.stored, 1)) - self.offsets


def rescale_vector(vectorizer: StateVectorizer, previous: ScaledVector, stepped: StateVector) -> ScaledVector:
    """The vector after a step that took `previous.stored` to `stepped`."""
    threshold = np.finfo(stepped.dtype).tiny ** STATE_FLOOR_POWER
    is_needed = eqxi.unvmap_any(((previous.offsets > 0) | ((stepped > 0) & (stepped < threshold))).any())
    unscaled = ScaledVector(stepped, previous.offsets)
    return lax.cond(is_needed, lambda: _rescale_entries(vectorizer, previous, stepped), lambda: unscaled)


def _rescale_entries(vectorizer: StateVectorizer, previous: ScaledVector, stepped: StateVector) -> ScaledVector:
    def compute_vector_maxima(entries: StateVector) -> StateVector:
        """For each entry, the maximum along the last axis of its leaf."""
        leaves = map(jnp.atleast_1d, jax.tree.leaves(vectorizer.unflatten_state(entries)))
        return flatten_state([jnp.broadcast_to(x.max(-1, keepdims=True, initial=-jnp.inf), x.shape) for x in leaves])

    log_tiny = float(np.log(np.finfo(stepped.dtype).tiny))
    offsets = previous.offsets
    is_small = (stepped > 0) & (stepped < math.exp(SMALL_POWER * log_tiny))
    # An additive term has its true size, and so cancels that offset in all entries of its vector that share it.
    is_additive = (offsets > 0) & (stepped > 0) & ~is_small
    has_jumped = stepped > MIN_JUMP_FACTOR * previous.stored
    released_offsets = -compute_vector_maxima(jnp.where(is_additive, -offsets, -jnp.inf))
    released_offsets = jnp.where(jnp.isfinite(released_offsets) & has_jumped, released_offsets, 0)
    offsets = jnp.where(is_small, jnp.maximum(offsets - released_offsets, 0), 0)

    logs = ScaledVector(stepped, offsets).compute_logarithm()
    small_logs = jnp.where(is_small, logs, -jnp.inf)
    shifts = jnp.maximum(
        STATE_FLOOR_POWER * log_tiny - small_logs.max(initial=-jnp.inf),
        VECTOR_FLOOR_POWER * log_tiny - compute_vector_maxima(small_logs),
    )
    new_offsets = jnp.where(is_small, jnp.maximum(shifts, ENTRY_FLOOR_POWER * log_tiny - logs).clip(0), 0)
    is_scaled = offsets + new_offsets > 0
    return ScaledVector(
        jnp.where(is_scaled, jnp.exp(jnp.where(is_scaled, logs + new_offsets, 0)), stepped), new_offsets
    )
