"""Erev-Roth learning."""

import jax
import jax.numpy as jnp

from jaxlearn.core.domains import NONNEGATIVE, POSITIVE, UNIT, Interval
from jaxlearn.core.rule import Observation, Rule, Seat, param
from jaxlearn.core.types import ActionVector
from jaxlearn.rules.underflow import get_underflow_threshold


class ErevRoth(Rule):
    """Cumulative reinforcement: choose in proportion to propensities that accumulate payoffs (Erev and Roth 1998).

    The state is the propensities `q`. With `c` the one-hot action, `u` its payoff and `n` the number of actions:

        R = u - (the player's minimum payoff)
        q' = (1 - forgetting) * q + R * ((1 - experimentation) * c + experimentation * (1 - c) / (n - 1))
        policy = q / sum(q)

    Source: I. Erev and A. E. Roth (1998), "Predicting how people play games", American Economic Review 88.

    Args:
        strength: The sum of the initial propensities, in payoff units. They are `strength` times the player's start.
            It equals the paper's `s(1)` times the player's mean absolute payoff.
        forgetting: The fraction by which the propensities decay each round, below 1.
        experimentation: The fraction of the reinforcement that the unchosen actions share.

    Example:
        >>> ErevRoth(strength=9, forgetting=0.1, experimentation=0.2).strength
        9.0
    """

    strength: float = param(POSITIVE, 1.0, payoff_power=1)
    forgetting: float = param(Interval(0, 1, open_upper=True), 0.0)
    experimentation: float = param(UNIT, 0.0)

    def init(self, seat: Seat) -> ActionVector:
        return self.strength * seat.start

    def policy(self, propensities: ActionVector, seat: Seat) -> ActionVector:
        total = propensities.sum()
        # A simulation never reaches a sum of 0, but it is the limit of the ODE for a player who is never reinforced.
        is_zero = total < jnp.finfo(total.dtype).tiny
        return _normalize_weights(jnp.where(is_zero, seat.start, propensities), jnp.where(is_zero, 1, total))

    def compute_reinforcements(self, obs: Observation, seat: Seat) -> ActionVector:
        """The amount added to each propensity in a round."""
        unchosen_share = self.experimentation / max(seat.n_actions - 1, 1)
        shares = jnp.where(obs.chosen > 0, 1 - self.experimentation, unchosen_share)
        return (obs.payoff - seat.lowest) * shares

    def increment(self, propensities: ActionVector, obs: Observation, seat: Seat) -> ActionVector:
        # Forgetting scales all propensities equally. Below the threshold their sum is negligible compared with any
        # reinforcement, so only their ratios matter, and further scaling would lose those to underflow.
        total = propensities.sum()
        is_negligible = (total > 0) & (total < get_underflow_threshold(total.dtype))
        return self.compute_reinforcements(obs, seat) - jnp.where(is_negligible, 0, self.forgetting) * propensities

    def state_domain(self) -> Interval:
        return NONNEGATIVE


@jax.custom_jvp
def _normalize_weights(weights: ActionVector, total: jax.Array) -> ActionVector:
    return weights * (1 / total)


@_normalize_weights.defjvp
def _normalize_weights_jvp(
    primals: tuple[jax.Array, ...], tangents: tuple[jax.Array, ...]
) -> tuple[ActionVector, ActionVector]:
    # The automatic derivative squares the total, and the square underflows long before the total does.
    weights, total = primals
    weights_tangent, total_tangent = tangents
    probabilities = _normalize_weights(weights, total)
    return probabilities, (weights_tangent - probabilities * total_tangent) / total
