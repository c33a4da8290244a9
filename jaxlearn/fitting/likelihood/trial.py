"""The step that every likelihood shares: the probability of one observed choice, and the update of the rule's state."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool, Float, Int

from jaxlearn.core.choices import MISSING
from jaxlearn.core.errors import InputError
from jaxlearn.core.rule import Observation, Rule, Seat, State
from jaxlearn.core.types import AnyArray
from jaxlearn.fitting.likelihood.memory import get_rule_name
from jaxlearn.models.model import apply_increment
from jaxlearn.rules.extended_range import ExtendedRange
from jaxlearn.rules.logit import compute_softmax_terms


class Trial(NamedTuple):
    """One trial or a table of trials, with the fields of `Choices`. A field that the rule does not read is None."""

    action: Int[AnyArray, "*trials"]
    payoff: Float[AnyArray, "*trials"] | None = None
    others: Int[AnyArray, "*trials"] | None = None
    foregone: Float[AnyArray, "*trials actions"] | None = None

    @property
    def is_complete(self) -> Bool[AnyArray, "*trials"]:
        """Whether the action and every field that is not None were recorded. `x == x` tests for NaN in NumPy or JAX."""
        is_complete = self.action != MISSING
        if self.payoff is not None:
            is_complete &= self.payoff == self.payoff
        if self.others is not None:
            is_complete &= self.others != MISSING
        if self.foregone is not None:
            is_complete &= (self.foregone == self.foregone).all(-1)
        return is_complete


class ChoiceProbability(NamedTuple):
    """The probability `exp(exponent) * factor`, which in this form does not underflow."""

    exponent: jax.Array
    factor: jax.Array

    def compute_logarithm(self) -> jax.Array:
        """Return the log probability. Where that is -inf, its gradient is 0 and not NaN."""
        is_positive = self.factor > 0
        return jnp.where(is_positive, self.exponent + jnp.log(jnp.where(is_positive, self.factor, 1)), -jnp.inf)


def replay_trial(rule: Rule, seat: Seat, state: State, trial: Trial) -> tuple[State, ChoiceProbability]:
    """Return the state after `trial`, and the probability of its action in `state`.

    A missed trial has probability 1. An incomplete trial leaves the state unchanged.
    """
    updated_state = apply_increment(state, rule.increment(state, build_observation(trial, seat), seat))
    next_state = jax.tree.map(lambda new, old: jnp.where(trial.is_complete, new, old), updated_state, state)
    return next_state, _compute_choice_probability(rule, seat, state, trial.action)


def init_rule_state(rule: Rule, seat: Seat) -> State:
    """Return `rule.init(seat)` in the dtypes that it has after an update, and validate the rule's output shapes."""
    state = jax.tree.map(jnp.asarray, rule.init(seat))
    observation = build_observation(Trial(np.zeros((), np.int32)), seat)
    policy, increment = jax.eval_shape(lambda: (rule.policy(state, seat), rule.increment(state, observation, seat)))
    name = get_rule_name(rule)
    if getattr(policy, "shape", None) != (seat.n_actions,):
        raise InputError(f"{name}.policy must return shape ({seat.n_actions},), not {policy}.")
    expected_shapes = str(jax.tree.map(jnp.shape, state))
    actual_shapes = str(jax.tree.map(jnp.shape, increment))
    if actual_shapes != expected_shapes:
        raise InputError(f"{name}.increment must return the state's shape, {expected_shapes}, not {actual_shapes}.")
    return jax.tree.map(lambda leaf, change: leaf.astype(jnp.result_type(leaf.dtype, change.dtype)), state, increment)


def build_observation(trial: Trial, seat: Seat) -> Observation:
    """Return what the subject observed. A missing payoff becomes `seat.lowest`, and a missing action becomes 0."""
    opponent_shape = seat.payoffs.shape[1:]

    def fill_missing(payoff: AnyArray) -> jax.Array:
        return jnp.where(payoff == payoff, payoff, seat.lowest)

    def encode_one_hot(index: AnyArray | np.int32, size: int) -> jax.Array:
        return (jnp.maximum(index, 0) == np.arange(size, dtype=np.int32)).astype(seat.start.dtype)

    profile_index = np.int32(0) if trial.others is None else trial.others
    profile = encode_one_hot(profile_index, math.prod(opponent_shape)).reshape(opponent_shape)
    axes = range(len(opponent_shape))
    opponent_actions = tuple(profile.sum(tuple(other for other in axes if other != axis)) for axis in axes)
    if trial.foregone is None:
        foregone = (seat.payoffs * profile[None]).reshape(seat.n_actions, -1).sum(1)
    else:
        foregone = fill_missing(trial.foregone)
    payoff = seat.lowest if trial.payoff is None else fill_missing(trial.payoff)
    return Observation(encode_one_hot(trial.action, seat.n_actions), payoff, foregone, opponent_actions)


def _compute_choice_probability(rule: Rule, seat: Seat, state: State, action: AnyArray) -> ChoiceProbability:
    is_chosen = np.arange(seat.n_actions, dtype=np.int32) == action
    has_choice = action != MISSING

    def select_chosen(vector: jax.Array) -> jax.Array:
        return jnp.where(is_chosen, vector, 0).sum()

    if isinstance(rule, ExtendedRange):
        exponent, factor = map(select_chosen, rule.split_policy(state, seat))
    elif (logits := rule.logits(state, seat)) is not None:
        shifted_logits, weights = compute_softmax_terms(logits)
        exponent = select_chosen(shifted_logits)
        factor = 1 / weights.sum()
    else:
        factor = select_chosen(rule.policy(state, seat))
        exponent = jnp.zeros_like(factor)
    return ChoiceProbability(exponent, jnp.where(has_choice, factor, 1.0))
