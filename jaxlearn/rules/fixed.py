"""A constant mixed strategy."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp

from jaxlearn.core.domains import SIMPLEX
from jaxlearn.core.errors import InputError
from jaxlearn.core.rule import Observation, Rule, Seat, param
from jaxlearn.core.types import ActionVector, AnyArray


class Fixed(Rule):
    """Play the same mixed strategy in every round, as nature or a scripted opponent does.

    The policy is `probabilities`. The state is an empty array, so there is no update.

    Args:
        probabilities: The probability of each action; by default the player's start.

    Example:
        >>> Fixed([0.7, 0.3]).probabilities
        array([0.7, 0.3])
    """

    probabilities: Sequence[float] | AnyArray | None = param(SIMPLEX, None)

    def init(self, seat: Seat) -> jax.Array:
        return jnp.zeros(0)

    def policy(self, state: jax.Array, seat: Seat) -> ActionVector:
        return seat.start if self.probabilities is None else jnp.asarray(self.probabilities)

    def increment(self, state: jax.Array, obs: Observation, seat: Seat) -> jax.Array:
        return state

    def check(self, seat: Seat) -> None:
        if self.probabilities is not None and len(self.probabilities) != seat.n_actions:
            raise InputError(f"Fixed has {len(self.probabilities)} probabilities for {seat.n_actions} actions.")
