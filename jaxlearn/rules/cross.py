"""Cross learning."""

from jaxlearn.core.domains import SIMPLEX, UNIT, Domain
from jaxlearn.core.errors import InputError
from jaxlearn.core.rule import Observation, Rule, Seat, param
from jaxlearn.core.types import ActionVector
from jaxlearn.rules.linear import STEP_TOLERANCE, compute_linear_increment


class Cross(Rule):
    """Cross learning: reinforce the chosen action in proportion to its payoff (Börgers and Sarin 1997, section 3).

    The state is the policy `p`. With `c` the one-hot action and `u` its payoff:

        p' = p + rate * u * (c - p)

    The expected motion is the replicator dynamics.

    Sources: J. G. Cross (1973), "A stochastic learning model of economic behavior", Quarterly Journal of Economics 87.
    T. Börgers and R. Sarin (1997), "Learning through reinforcement and replicator dynamics", Journal of Economic
    Theory 77.

    Args:
        rate: The learning rate. `rate * u` must lie in [0, 1] for every payoff `u`.

    Example:
        >>> Cross(rate=0.5)
        Cross(rate=0.5)
    """

    rate: float = param(UNIT, 0.1)

    def init(self, seat: Seat) -> ActionVector:
        return seat.start

    def policy(self, probabilities: ActionVector, seat: Seat) -> ActionVector:
        return probabilities

    def increment(self, probabilities: ActionVector, obs: Observation, seat: Seat) -> ActionVector:
        return compute_linear_increment(obs.chosen, probabilities, self.rate * obs.payoff)

    def state_domain(self) -> Domain:
        return SIMPLEX

    def check(self, seat: Seat) -> None:
        lowest = float(seat.lowest)
        highest = float(seat.highest)
        requirement = "Cross learning needs rate × payoff in [0, 1]"
        if lowest < 0:
            raise InputError(
                f"{requirement}, but a payoff is {lowest:g}. Rescale the payoffs to (payoff + {-lowest:g}) / "
                f"{highest - lowest or 1:g}, or use BushMosteller, which accepts negative payoffs."
            )
        if self.rate * highest > 1 + STEP_TOLERANCE:
            raise InputError(
                f"{requirement}, but rate {self.rate:g} × payoff {highest:g} is {self.rate * highest:g}. "
                f"Use a rate of at most 1/{highest:g}, or rescale by dividing the payoffs by {highest:g}."
            )
