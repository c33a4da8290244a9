"""Sample a binomial distribution from one uniform variate, in time proportional to its standard deviation."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxlearn.core.distributions import BinomialShare

MIN_TAIL_PROBABILITY = 1e-18
"""The search stops below this probability. Rounding can leave the probabilities' sum short of the uniform variate."""


class _SearchState(NamedTuple):
    """The search has covered the outcomes that are less than `distance` from the mode.

    Attributes:
        upper_probability: The probability of the largest outcome so far.
        lower_probability: The probability of the smallest outcome so far.
        remainder: The uniform variate minus the probabilities of all outcomes so far.
        outcome: The outcome at which `remainder` became negative, or the mode until then.
    """

    distance: jax.Array
    upper_probability: jax.Array
    lower_probability: jax.Array
    remainder: jax.Array
    outcome: jax.Array


def sample_binomial_share(distribution: BinomialShare, uniform: jax.Array) -> jax.Array:
    """The fraction `k / n` of successes, by inversion of the float64 `uniform` with a search outward from the mode.

    The search visits mode + 1, mode - 1, mode + 2 and so on, by `P(k + 1) = P(k) * (n - k) / (k + 1) * p / (1 - p)`.
    """
    n = distribution.trials.astype(np.float64)
    p = distribution.probability.astype(np.float64)
    is_degenerate = (p <= 0) | (p >= 1)
    mode = jnp.clip(jnp.floor((n + 1) * p), 0, n)
    p = jnp.where(is_degenerate, 0.5, p)
    odds = p / (1 - p)
    inverse_odds = (1 - p) / p
    log_factorials = jnp.asarray([math.lgamma(k + 1) for k in range(distribution.max_trials + 1)], np.float64)

    def log_factorial(k: jax.Array) -> jax.Array:
        index = k.astype(np.int32)
        return lax.dynamic_index_in_dim(log_factorials, index, keepdims=False, allow_negative_indices=False)

    log_coefficient = log_factorial(n) - log_factorial(mode) - log_factorial(n - mode)
    mode_probability = jnp.where(is_degenerate, 1, jnp.exp(log_coefficient + mode * jnp.log(odds) + n * jnp.log(1 - p)))

    def extend_search(state: _SearchState) -> _SearchState:
        upper = mode + state.distance
        lower = mode - state.distance
        upper_probability = state.upper_probability * odds * (n - upper + 1) / upper
        lower_probability = state.lower_probability * inverse_odds * (lower + 1) / (n - lower)
        outcome = jnp.where(
            state.remainder < upper_probability,
            upper,
            jnp.where(state.remainder < upper_probability + lower_probability, lower, state.outcome),
        )
        distance = state.distance + 1
        remainder = state.remainder - upper_probability - lower_probability
        return _SearchState(distance, upper_probability, lower_probability, remainder, outcome)

    def is_searching(state: _SearchState) -> jax.Array:
        return (state.remainder >= 0) & (state.upper_probability + state.lower_probability > MIN_TAIL_PROBABILITY)

    initial_state = _SearchState(jnp.ones_like(n), mode_probability, mode_probability, uniform - mode_probability, mode)
    success_count = lax.while_loop(is_searching, extend_search, initial_state).outcome
    return (success_count / n).astype(distribution.probability.dtype)
