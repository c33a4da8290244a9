"""The limiting distribution of a small Markov chain, as a differentiable JAX function."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float

MAX_UNROLLED_STATES = 8


def compute_limiting_distribution(
    transitions: Float[Array, "states states"], initial: Float[Array, " states"]
) -> Float[Array, " states"]:
    """The long-run fraction of steps in each state, for a chain that starts from the distribution `initial`.

    With one closed class this is the stationary distribution. The chain may be periodic or have several.

    The result is proportional to the expected visits of the chain that stops with probability `eps ** 2` in each step,
    where `eps` is the machine epsilon. Gauss-Jordan elimination computes them. As in the algorithm of Grassmann, Taksar
    and Heyman, each pivot is a sum of probabilities and not `1 - P[k, k]`, so there is no cancellation.
    """
    state_count = len(initial)
    stop_probability = float(jnp.finfo(initial.dtype).eps) ** 2
    # The last row is the source of the initial distribution, and the last column the stopped state.
    matrix = jnp.concatenate([transitions, initial[None]])
    matrix = jnp.where(matrix < 0, 0, matrix)  # A solver's trial step can leave the simplex.
    matrix = jnp.concatenate([matrix, jnp.full((state_count + 1, 1), stop_probability, matrix.dtype)], 1)

    def eliminate_state(state: jax.Array | int, matrix: jax.Array) -> jax.Array:
        row = matrix[state]
        exit_probability = jnp.where(np.arange(state_count + 1) > state, row, 0).sum()
        return matrix + matrix[:, state, None] * (row / exit_probability)[None]

    if state_count > MAX_UNROLLED_STATES:
        matrix = lax.fori_loop(0, state_count, eliminate_state, matrix)
    else:
        for state in range(state_count):
            matrix = eliminate_state(state, matrix)
    visits = matrix[-1, :-1]
    return visits / visits.sum()
