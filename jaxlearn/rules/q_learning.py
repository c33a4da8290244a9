"""Stateless Q-learning."""

import jax.numpy as jnp

from jaxlearn.core.domains import NONNEGATIVE, REAL, UNIT
from jaxlearn.core.rule import Observation, Rule, Seat, param
from jaxlearn.core.types import ActionVector
from jaxlearn.rules.logit import compute_initial_attractions, compute_softmax


class QLearning(Rule):
    """Q-learning with one environment state, no discounting and softmax (Boltzmann) action selection.

    The rule's state is the action values `Q`. With `c` the one-hot action and `u` its payoff:

        Q' = Q + rate * c * (u - Q)
        policy = softmax(beta * Q)

    Source: C. J. C. H. Watkins and P. Dayan (1992), "Q-learning", Machine Learning 8, with a discount factor of 0.

    Args:
        rate: The learning rate.
        beta: The inverse temperature, in inverse payoff units.
        loss_rate: If set, the learning rate for a negative prediction error `u - Q`.
        initial: The mean of the initial values. They are offset so that the first policy is the player's start.

    Example:
        >>> QLearning(rate=0.3, loss_rate=0.1).loss_rate
        0.1
    """

    rate: float = param(UNIT, 0.1)
    beta: float = param(NONNEGATIVE, 3.0, payoff_power=-1)
    loss_rate: float | None = param(UNIT, None)
    initial: float = param(REAL, 0.0, payoff_power=1, free=False)

    def init(self, seat: Seat) -> ActionVector:
        return self.initial + compute_initial_attractions(seat.start, self.beta)

    def logits(self, values: ActionVector, seat: Seat) -> ActionVector:
        return self.beta * values

    def policy(self, values: ActionVector, seat: Seat) -> ActionVector:
        return compute_softmax(self.logits(values, seat))

    def increment(self, values: ActionVector, obs: Observation, seat: Seat) -> ActionVector:
        prediction_error = obs.chosen * (obs.payoff - values)
        rate = self.rate if self.loss_rate is None else jnp.where(prediction_error < 0, self.loss_rate, self.rate)
        return prediction_error * rate
