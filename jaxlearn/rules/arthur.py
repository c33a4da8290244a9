"""Arthur's reinforcement learning with normalized propensities."""

from typing import NamedTuple

import jax
import jax.numpy as jnp

from jaxlearn.core.domains import POSITIVE, REAL, SIMPLEX, UNIT, Domain
from jaxlearn.core.rule import Observation, Rule, Seat, param
from jaxlearn.core.types import ActionVector
from jaxlearn.rules.linear import compute_linear_increment


class Normalised[Leaf](NamedTuple):
    """The state of `Arthur`: the propensities divided by their sum, and the number of rounds played."""

    probabilities: Leaf
    rounds: Leaf


class Arthur(Rule):
    """Reinforcement learning with propensities that are renormalized to a scheduled sum each round (Arthur 1993).

    The state is `(p, n)`: the policy and the number of rounds played. With `c` the one-hot action and `u` its payoff:

        R = u - (the player's minimum payoff)
        S = strength * (n + 1) ** growth
        p' = p + R / (S + R) * (c - p)

    Source: W. B. Arthur (1993), "On designing economic agents that behave like human agents", Journal of Evolutionary
    Economics 3.

    Args:
        strength: The sum of the initial propensities, in payoff units.
        growth: The exponent with which the sum grows: 0 keeps the step size constant, and 1 decreases it as `1 / n`.

    Example:
        >>> Arthur(strength=30, growth=0)
        Arthur(strength=30.0, growth=0.0)
    """

    strength: float = param(POSITIVE, 1.0, payoff_power=1)
    growth: float = param(UNIT, 1.0)

    def init(self, seat: Seat) -> Normalised[jax.Array]:
        return Normalised(seat.start, jnp.zeros((), seat.start.dtype))

    def policy(self, state: Normalised[jax.Array], seat: Seat) -> ActionVector:
        return state.probabilities

    def compute_step(self, state: Normalised[jax.Array], obs: Observation, seat: Seat) -> jax.Array:
        """The step size `R / (S + R)`."""
        reward = obs.payoff - seat.lowest
        propensity_sum = self.strength * jnp.exp(self.growth * jnp.log(state.rounds + 1))
        return reward / (propensity_sum + reward)

    def increment(self, state: Normalised[jax.Array], obs: Observation, seat: Seat) -> Normalised[jax.Array]:
        change = compute_linear_increment(obs.chosen, state.probabilities, self.compute_step(state, obs, seat))
        return Normalised(change, jnp.ones_like(state.rounds))

    def state_domain(self) -> Normalised[Domain]:
        return Normalised(SIMPLEX, REAL)
