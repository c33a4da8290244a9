"""The linear update that `Cross`, `Arthur` and `BushMosteller` share."""

import jax
import jax.numpy as jnp

from jaxlearn.core.types import ActionVector

STEP_TOLERANCE = 1e-12
"""Validation accepts step sizes up to `1 + STEP_TOLERANCE`, since rounding can put a step size of 1 just above it."""


def compute_linear_increment(target: ActionVector, probabilities: ActionVector, step: jax.Array) -> ActionVector:
    """`min(step, 1) * (target - probabilities)`.

    A probability `p` with a target of 0 changes by `-step * p`, so it keeps its relative accuracy however small it is.
    """
    return jnp.where(step > 1, 1, step) * (target - probabilities)
