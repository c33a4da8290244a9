"""Stimulus sampling."""

import equinox as eqx
import jax.numpy as jnp

from jaxlearn.core.distributions import BinomialShare
from jaxlearn.core.domains import SIMPLEX, UNIT, Domain
from jaxlearn.core.errors import validate_integer
from jaxlearn.core.rule import Observation, Rule, Seat, param
from jaxlearn.core.types import ActionVector
from jaxlearn.rules.cross import Cross

MAX_STIMULI = 100_000


def _validate_stimulus_count(stimuli: object) -> int:
    return validate_integer("stimuli", stimuli, 1, MAX_STIMULI)


class StimulusSampling(Rule):
    """Stimulus sampling: a finite set of stimuli, each labelled with an action (Börgers and Sarin 1997, section 4).

    The player draws one stimulus uniformly and plays its label. Then each stimulus is relabelled with that action,
    independently with probability `rate * u`, where `u` is the payoff. The state and the policy are the fractions `p`
    of the stimuli with each label. For each unchosen action `j`:

        n_j = max(round(stimuli * p_j), 1)
        p_j' = p_j * (1 - Binomial(n_j, rate * u) / n_j)

    The chosen action gains what the others lose. The rounding matters only if `p_j` is not a multiple of
    `1 / stimuli`. The expected motion is that of `Cross`, to which the rule converges as `stimuli` grows.

    Source: T. Börgers and R. Sarin (1997), "Learning through reinforcement and replicator dynamics", Journal of
    Economic Theory 77.

    Args:
        rate: The learning rate. `rate * u` must lie in [0, 1] for every payoff `u`.
        stimuli: The number of stimuli. It is static: each value is compiled separately, and it cannot be swept.

    Example:
        >>> StimulusSampling(rate=0.5, stimuli=20)
        StimulusSampling(rate=0.5, stimuli=20)
    """

    rate: float = param(UNIT, 0.1)
    stimuli: int = eqx.field(static=True, default=100, converter=_validate_stimulus_count)

    def init(self, seat: Seat) -> ActionVector:
        return seat.start

    def policy(self, shares: ActionVector, seat: Seat) -> ActionVector:
        return shares

    def chance(self, shares: ActionVector, obs: Observation, seat: Seat) -> tuple[BinomialShare, ...]:  # type: ignore[override]
        """The distribution of the relabelled fraction of each action's stimuli. Two actions need only one draw.

        For a tuple of distributions, `obs.coin` is the vector of their values.
        """
        unchosen_shares = jnp.where(obs.chosen > 0, 0, shares)
        if seat.n_actions == 2:
            unchosen_shares = unchosen_shares.sum(keepdims=True)
        counts = jnp.floor(self.stimuli * unchosen_shares + 0.5)
        step = self.rate * obs.payoff
        probability = jnp.where(step > 1, 1, step)
        return tuple(BinomialShare(count, probability, self.stimuli) for count in jnp.clip(counts, 1, self.stimuli))

    def increment(self, shares: ActionVector, obs: Observation, seat: Seat) -> ActionVector:
        assert obs.coin is not None
        losses = jnp.where(obs.chosen > 0, 0, obs.coin * shares)
        return obs.chosen * losses.sum() - losses

    def state_domain(self) -> Domain:
        return SIMPLEX

    def check(self, seat: Seat) -> None:
        Cross(self.rate).check(seat)
