"""Experience-weighted attraction (EWA) learning."""

from typing import NamedTuple

import jax

from jaxlearn.core.domains import NONNEGATIVE, REAL, UNIT
from jaxlearn.core.rule import Observation, Rule, Seat, param
from jaxlearn.core.types import ActionVector
from jaxlearn.rules.logit import compute_initial_attractions, compute_softmax


class Attractions(NamedTuple):
    """The state of `EWA`: the attractions `A` and the experience weight `N`."""

    attractions: ActionVector
    experience: float | jax.Array


class EWA(Rule):
    """Experience-weighted attraction (Camerer and Ho 1999), which nests reinforcement learning and belief learning.

    The state is `(A, N)`: the attractions and the experience weight. With `c` the one-hot action and `F` the payoff of
    each action against the others' actions:

        N' = rho * N + 1
        A' = (phi * N * A + (delta + (1 - delta) * c) * F) / N'
        policy = softmax(beta * A)

    Source: C. Camerer and T.-H. Ho (1999), "Experience-weighted attraction learning in normal form games",
    Econometrica 67.

    Args:
        phi: The discount factor of the attractions.
        delta: The weight of the foregone payoffs of the unchosen actions.
        rho: The discount factor of the experience weight.
        beta: The inverse temperature, in inverse payoff units.
        experience: The initial experience weight.
        initial: The mean of the initial attractions. They are offset so that the first policy is the player's start.

    Example:
        >>> EWA(phi=0.9, delta=1, rho=0.9).delta  # weighted fictitious play
        1.0
    """

    phi: float = param(UNIT, 0.9)
    delta: float = param(UNIT, 0.5)
    rho: float = param(UNIT, 0.8)
    beta: float = param(NONNEGATIVE, 1.0, payoff_power=-1)
    experience: float = param(NONNEGATIVE, 1.0, payoff_power=0, free=False)
    initial: float = param(REAL, 0.0, payoff_power=1, free=False)

    def init(self, seat: Seat) -> Attractions:
        return Attractions(self.initial + compute_initial_attractions(seat.start, self.beta), self.experience)

    def logits(self, state: Attractions, seat: Seat) -> ActionVector:
        return self.beta * state.attractions

    def policy(self, state: Attractions, seat: Seat) -> ActionVector:
        return compute_softmax(self.logits(state, seat))

    def increment(self, state: Attractions, obs: Observation, seat: Seat) -> Attractions:
        attractions, experience = state
        reinforcement = self.delta * (1 - obs.chosen) * obs.foregone + obs.chosen * obs.payoff
        # A' - A = (reinforcement - (N' - phi * N) * A) / N'
        decay = (self.rho - self.phi) * experience + 1
        change = (reinforcement - decay * attractions) * (1 / (self.rho * experience + 1))
        return Attractions(change, 1 - (1 - self.rho) * experience)
