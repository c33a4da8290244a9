"""Fictitious play."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp

from jaxlearn.core.domains import NONNEGATIVE, REAL, SIMPLEX, UNIT, Domain
from jaxlearn.core.rule import Observation, Rule, Seat, param
from jaxlearn.core.types import ActionVector
from jaxlearn.rules.best_response import find_best_responses, find_best_responses_to_encoded
from jaxlearn.rules.logit import MIN_START_PROBABILITY, compute_initial_logits, compute_softmax
from jaxlearn.rules.underflow import compute_encoded_decay


class Beliefs[Leaf](NamedTuple):
    """The state if `rate` or `beta` is set: a distribution over the others' action profiles, and the prior's weight."""

    beliefs: Leaf
    prior: Leaf


class Counts[Leaf](NamedTuple):
    """The state if neither `rate` nor `beta` is set: the number of observations of each of the others' profiles.

    Integer-valued counts have no rounding error, so ties between actions are detected exactly.
    """

    counts: Leaf


type _State = Beliefs[jax.Array] | Counts[jax.Array]


class FictitiousPlay(Rule):
    """Fictitious play: respond to the empirical frequencies of the other players' actions (Brown 1951).

    The beliefs `b` over the others' action profiles start uniform. With `o` the one-hot observed profile and `n` the
    number of earlier rounds:

        g = 1 / (n + 2), or `rate` if it is set
        b' = b + g * (o - b)
        policy = a best response to b                              if `beta` is None
        policy = softmax(beta * (payoffs @ b) + w * log(start))    otherwise

    The default `g` counts the prior as one observation. `w` is the weight of the prior in `b`: it starts at 1, and
    `w' = (1 - g) * w`. The state has the fields `beliefs` and `prior`, which are `b` and `w`. With neither `rate` nor
    `beta`, its only field is `counts`, the number of observations of each profile.

    Source: G. W. Brown (1951), "Iterative solution of games by fictitious play", in Activity Analysis of Production
    and Allocation.

    Args:
        rate: If set, a constant step size of the beliefs, which discounts old rounds exponentially.
        beta: If set, the inverse temperature of a logit response, which is biased towards the player's start by the
            remaining weight of the prior. Otherwise the policy is a best response, with ties divided in proportion to
            the start. `fit` estimates `beta` by default, since one deviation gives a best response a likelihood of 0.

    Example:
        >>> FictitiousPlay(rate=0.2, beta=2)
        FictitiousPlay(rate=0.2, beta=2.0)
    """

    rate: float | None = param(UNIT, None)
    beta: float | None = param(NONNEGATIVE, None, payoff_power=-1, free=True)

    @property
    def _uses_counts(self) -> bool:
        return self.rate is None and self.beta is None

    def init(self, seat: Seat) -> _State:
        profile_count = seat.payoffs.size // seat.n_actions
        if self._uses_counts:
            return Counts(jnp.zeros(profile_count, seat.start.dtype))
        return Beliefs(jnp.full(profile_count, 1 / profile_count, seat.start.dtype), jnp.ones((), seat.start.dtype))

    def logits(self, state: _State, seat: Seat) -> ActionVector | None:
        if self.beta is None or isinstance(state, Counts):
            return None
        expected_payoffs = _compute_expected_payoffs(state.beliefs, seat)
        return self.beta * expected_payoffs + state.prior * compute_initial_logits(seat.start)

    def policy(self, state: _State, seat: Seat) -> ActionVector:
        if (logits := self.logits(state, seat)) is not None:
            return compute_softmax(logits)
        payoffs = seat.payoffs.reshape(seat.n_actions, -1)
        if isinstance(state, Counts):
            # The prior adds `1 / counts.size` to each count. Scaling by `counts.size` keeps the weights integers.
            is_best = find_best_responses(payoffs, state.counts * state.counts.size + 1)
        else:
            assert self.rate is not None
            is_best = find_best_responses_to_encoded(payoffs, state.beliefs, self.rate)
        weights = jnp.where(is_best, jnp.maximum(seat.start, MIN_START_PROBABILITY), 0)
        return weights * (1 / weights.sum())

    def increment(self, state: _State, obs: Observation, seat: Seat) -> _State:
        observed = functools.reduce(jnp.outer, obs.others).ravel() if obs.others else jnp.ones(1, seat.start.dtype)
        if isinstance(state, Counts):
            return Counts(observed)
        step = state.prior / (1 + state.prior) if self.rate is None else self.rate
        change = step * (observed - state.beliefs)
        if self.beta is None:
            # Any positive belief can break a tie, so none may underflow.
            change = jnp.where(observed > 0, change, compute_encoded_decay(state.beliefs, step))
        return Beliefs(change, -step * state.prior)

    def state_domain(self) -> Beliefs[Domain] | Counts[Domain]:
        return Counts(NONNEGATIVE) if self._uses_counts else Beliefs(SIMPLEX, REAL)


def _compute_expected_payoffs(beliefs: jax.Array, seat: Seat) -> ActionVector:
    """Each action's expected payoff minus the minimum payoff, so that a common offset adds no rounding error."""
    return ((seat.payoffs - seat.lowest).reshape(seat.n_actions, -1) * beliefs[None]).sum(1)
