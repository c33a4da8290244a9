"""Logit (softmax) choice, which `QLearning`, `EWA` and `FictitiousPlay` share."""

import jax.numpy as jnp
from jax import lax

from jaxlearn.core.types import ActionVector

MIN_START_PROBABILITY = 1e-30
"""Replaces an initial probability of 0, whose logarithm is not finite. It is below the resolution of a random draw."""


def compute_softmax_terms(logits: ActionVector) -> tuple[ActionVector, ActionVector]:
    """The pair `(shifted, exp(shifted))`, where `shifted = logits - max(logits)`."""
    if logits.size != 2:
        shifted = logits - lax.stop_gradient(logits.max())
        return shifted, jnp.exp(shifted)
    # With two actions one exponential is exp(0), so only the other is computed.
    difference = logits[0] - logits[1]
    is_max = jnp.stack([difference >= 0, difference < 0])
    shifted_min = jnp.where(difference >= 0, -difference, difference)
    return jnp.where(is_max, 0, shifted_min), jnp.where(is_max, 1, jnp.exp(shifted_min))


def compute_softmax(logits: ActionVector) -> ActionVector:
    """`jax.nn.softmax` with one division in total, and with one exponential for two actions."""
    _, weights = compute_softmax_terms(logits)
    return weights * (1 / weights.sum())


def compute_initial_logits(start: ActionVector) -> ActionVector:
    """The logits with mean 0 whose softmax is `start`. A uniform `start` gives exact zeros."""
    logs = jnp.log(jnp.maximum(start, MIN_START_PROBABILITY))
    log_ratios = logs - logs[0]
    return log_ratios - log_ratios.mean()


def compute_initial_attractions(start: ActionVector, beta: float) -> ActionVector:
    """The attractions `A` with mean 0 for which `softmax(beta * A)` is `start`, if `beta` is positive."""
    return compute_initial_logits(start) / jnp.where(beta > 0, beta, 1)
