"""Keep entries of the state equal that a symmetry of the model keeps equal.

Identical players, or interchangeable actions, stay identical in exact arithmetic. Their drifts are summed in different
orders, though, and an unstable symmetric state amplifies the rounding difference. So each entry is assigned the first
entry that agrees with it, and takes that entry's drift for as long as the two agree to within rounding.
"""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float, Int

MAX_PAIRWISE_ENTRIES = 64
"""Up to this many entries, comparing all pairs is faster than sorting."""
TIE_ULPS = {"float32": 8, "float64": 512}
"""Values that differ by at most this many units in the last place of their scale differ only by rounding. In float32
a wider margin would exceed the solver's tolerance."""

type Entries = Float[Array, "entries ..."]
type Representatives = Int[Array, "entries ..."]


def find_representatives(state: Entries, signatures: Sequence[Entries], scale: Entries) -> Representatives:
    """For each entry, the index of an entry with an equal `state`, and equal `signatures` to within rounding.

    A signature is a quantity that the symmetry preserves, such as the drift. `scale` is the size of its terms.
    """
    tolerance = _get_tolerance(scale)
    indices = lax.broadcasted_iota(np.int32, state.shape, 0)
    if len(state) <= MAX_PAIRWISE_ENTRIES:
        is_tied = state[:, None] == state[None]
        for signature in signatures:
            is_tied &= jnp.abs(signature[:, None] - signature[None]) <= tolerance[None]
        return jnp.where(is_tied, indices[:, None], indices[None]).min(0)
    # One key, since a rounding difference in a first signature would separate entries that a second one ties.
    key = sum(signature * np.pi**power for power, signature in enumerate(signatures))
    state, key, tolerance, order = lax.sort((state, jnp.asarray(key), tolerance, indices), 0, num_keys=2)
    continues_group = (state == jnp.roll(state, 1, 0)) & (jnp.abs(key - jnp.roll(key, 1, 0)) <= tolerance)
    group_starts = lax.cummax(jnp.where(continues_group, 0, indices), 0)
    return jnp.take_along_axis(jnp.take_along_axis(order, group_starts, 0), jnp.argsort(order, 0), 0)


def equalize_ties(values: Entries, representatives: Representatives, scale: Entries) -> Entries:
    """`values`, with each entry replaced by its representative's if they differ only by rounding at `scale`."""
    candidates = jnp.take_along_axis(values, representatives, 0, mode="promise_in_bounds", wrap_negative_indices=False)
    is_tied = jnp.abs(candidates - values) <= _get_tolerance(scale)
    return jnp.where(is_tied, candidates, values)


def has_ties(representatives: Representatives) -> jax.Array:
    """Whether each orbit has an entry that another entry represents."""
    return (representatives != lax.broadcasted_iota(np.int32, representatives.shape, 0)).any(0)


def _get_tolerance(scale: Entries) -> Entries:
    return TIE_ULPS[scale.dtype.name] * jnp.finfo(scale.dtype).eps * scale
