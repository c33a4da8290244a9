"""Track a rule's probabilities in log space too, for likelihoods of choices whose probabilities underflow."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from jaxlearn.core.rule import Observation, Rule, Seat, State
from jaxlearn.core.types import ActionVector, Scalar
from jaxlearn.rules.arthur import Arthur
from jaxlearn.rules.bush_mosteller import BushMosteller
from jaxlearn.rules.cross import Cross
from jaxlearn.rules.erev_roth import ErevRoth
from jaxlearn.rules.ewa import EWA
from jaxlearn.rules.fictitious_play import FictitiousPlay
from jaxlearn.rules.logit import compute_softmax
from jaxlearn.rules.q_learning import QLearning
from jaxlearn.rules.tremble import Tremble
from jaxlearn.rules.underflow import compute_log_retention

LOG_ZERO = -1e30
"""Represents log(0). Unlike -inf, it gives finite derivatives."""

LOG_AGREEMENT_TOLERANCE = 1e-6
"""A linear probability whose logarithm is this close to the log-space value has not underflowed."""

MIN_LINEAR_PROBABILITY = 1e-100
"""Below this, a derivative of a linear probability may have underflowed although the probability has not."""


class ExtendedState(NamedTuple):
    """The wrapped rule's state, and the logarithms of weights that are proportional to its probabilities.

    An increment cannot be added to log(0), so a weight of 0 has `is_positive` 0 and `log_weights` 0.
    """

    state: State
    log_weights: ActionVector
    is_positive: ActionVector


class ExtendedRange(Rule):
    """`rule`, with probabilities that never underflow. Construct it with `extend_range`.

    It keeps the linear state too, since only that has the derivatives of a probability that is exactly 0, which
    `fit` needs at the bounds of a parameter.
    """

    rule: Rule

    def init(self, seat: Seat) -> ExtendedState:
        state = self.rule.init(seat)
        weights = state if type(_unwrap_trembles(self.rule)) is ErevRoth else seat.start
        return ExtendedState(state, *_pack_logs(_compute_safe_log(weights)))

    def policy(self, state: ExtendedState, seat: Seat) -> ActionVector:
        return compute_softmax(_compute_log_policy(self.rule, state, seat))

    def split_policy(self, state: ExtendedState, seat: Seat) -> tuple[jax.Array, jax.Array]:
        """Arrays `(exponents, factors)` such that the policy is `exp(exponents) * factors`.

        An accurate linear probability is its own factor, with an exponent of 0. One that has underflowed has its
        logarithm as the exponent, and a factor of 1.
        """
        logs = _compute_log_policy(self.rule, state, seat)
        probabilities = self.rule.policy(state.state, seat)
        is_accurate = jnp.abs(_compute_safe_log(probabilities) - logs) < LOG_AGREEMENT_TOLERANCE
        is_linear = is_accurate & (probabilities > MIN_LINEAR_PROBABILITY)
        is_positive = logs > LOG_ZERO / 2
        factors = jnp.where(is_linear, probabilities, is_positive.astype(logs.dtype))
        return jnp.where(is_positive & ~is_linear, logs, 0), factors

    def increment(self, state: ExtendedState, obs: Observation, seat: Seat) -> ExtendedState:
        learner = _unwrap_trembles(self.rule)
        logs = _unpack_logs(state)
        if type(learner) in LOG_UPDATES:
            logs = LOG_UPDATES[type(learner)](learner, logs, state.state, obs, seat)
        log_weights, is_positive = _pack_logs(logs)
        change = self.rule.increment(state.state, obs, seat)
        return ExtendedState(change, log_weights - state.log_weights, is_positive - state.is_positive)

    def chance(self, state: ExtendedState, obs: Observation, seat: Seat) -> jax.Array | None:
        return self.rule.chance(state.state, obs, seat)


def extend_range(rule: Rule) -> Rule:
    """`rule` in an `ExtendedRange` if it is a built-in rule whose likelihood can underflow, and otherwise `rule`."""
    learner = _unwrap_trembles(rule)
    is_logit = type(learner) in (QLearning, EWA, FictitiousPlay) and vars(learner)["beta"] is not None
    # A logit rule is already in log space, unless a tremble hides its logits.
    return ExtendedRange(rule) if type(learner) in LOG_UPDATES or (is_logit and learner is not rule) else rule


def _unwrap_trembles(rule: Rule) -> Rule:
    return _unwrap_trembles(rule.rule) if type(rule) is Tremble else rule


def _compute_log_policy(rule: Rule, state: ExtendedState, seat: Seat) -> ActionVector:
    if type(rule) is not Tremble:
        logits = rule.logits(state.state, seat)
        return _normalize_logs(_unpack_logs(state) if logits is None else logits)
    logs = _compute_log_policy(rule.rule, state, seat)
    if seat.n_actions == 1:
        return logs
    # Only the most probable action's complement loses accuracy as `1 - p`.
    is_largest = jnp.arange(seat.n_actions) == logs.argmax()
    other_logs = jnp.where(is_largest, LOG_ZERO, logs)
    log_complements = jnp.where(is_largest, _compute_log_sum(other_logs), jnp.log1p(-jnp.exp(other_logs)))
    log_deviation_probability = _compute_safe_log(rule.epsilon / (seat.n_actions - 1))
    return _add_logs(_compute_safe_log_retention(rule.epsilon) + logs, log_deviation_probability + log_complements)


def _update_cross(rule: Cross, logs: ActionVector, state: State, obs: Observation, seat: Seat) -> ActionVector:
    return _reinforce_logs(logs, obs.chosen > 0, rule.rate * obs.payoff)


def _update_arthur(rule: Arthur, logs: ActionVector, state: State, obs: Observation, seat: Seat) -> ActionVector:
    return _reinforce_logs(logs, obs.chosen > 0, rule.compute_step(state, obs, seat))


def _update_erev_roth(rule: ErevRoth, logs: ActionVector, state: State, obs: Observation, seat: Seat) -> ActionVector:
    log_reinforcements = _compute_safe_log(rule.compute_reinforcements(obs, seat))
    return _add_logs(logs + _compute_safe_log_retention(rule.forgetting), log_reinforcements)


def _update_bush_mosteller(
    rule: BushMosteller, logs: ActionVector, state: State, obs: Observation, seat: Seat
) -> ActionVector:
    if seat.n_actions == 1:
        return logs
    is_satisfied, step = rule.compute_step(state, obs, seat)
    is_chosen = obs.chosen > 0
    if seat.n_actions == 2:
        return _reinforce_logs(logs, is_chosen == is_satisfied, step)
    # Where the other actions all have probability 0, they share equally.
    log_shares = _normalize_logs(jnp.where(is_chosen, 2 * LOG_ZERO, jnp.maximum(logs, LOG_ZERO)))
    log_released = _compute_safe_log(jnp.minimum(step, 1)) + jnp.where(is_chosen, logs, 0).sum()
    punished_logs = jnp.where(
        is_chosen, logs + _compute_safe_log_retention(step), _add_logs(logs, log_released + log_shares)
    )
    return jnp.where(is_satisfied, _reinforce_logs(logs, is_chosen, step), punished_logs)


LOG_UPDATES: dict[type[Rule], Callable[..., ActionVector]] = {
    Cross: _update_cross,
    Arthur: _update_arthur,
    ErevRoth: _update_erev_roth,
    BushMosteller: _update_bush_mosteller,
}
"""The next log-weights for each rule. A subclass may override `increment`, so only these exact types qualify."""


def _reinforce_logs(logs: ActionVector, is_target: jax.Array, step: jax.Array) -> jax.Array:
    """The linear update `p + step * (is_target - p)`, in log space."""
    decayed = logs + _compute_safe_log_retention(step)
    reinforced = _add_logs(jnp.where(is_target, decayed, 0).sum(), _compute_safe_log(jnp.where(step > 1, 1, step)))
    return jnp.where(is_target, reinforced, decayed)


def _compute_safe_log(values: Scalar) -> jax.Array:
    """`log(values)`, with `LOG_ZERO` and a derivative of 0 where a value is 0."""
    return jnp.where(values > 0, jnp.log(jnp.where(values > 0, values, 1)), LOG_ZERO)


def _compute_safe_log_retention(step: Scalar) -> jax.Array:
    return jnp.maximum(compute_log_retention(step), LOG_ZERO)


def _add_logs(first: jax.Array, second: jax.Array) -> jax.Array:
    """`log(exp(first) + exp(second))`."""
    larger = jnp.where(first > second, first, second)
    smaller = jnp.where(first > second, second, first)
    return larger + jnp.log1p(jnp.exp(smaller - larger))


def _compute_log_sum(logs: ActionVector) -> jax.Array:
    largest = lax.stop_gradient(logs.max())
    return largest + jnp.log(jnp.exp(logs - largest).sum())


def _normalize_logs(logs: ActionVector) -> jax.Array:
    shifted = logs - lax.stop_gradient(logs.max())
    return shifted - jnp.log(jnp.exp(shifted).sum())


def _pack_logs(logs: ActionVector) -> tuple[ActionVector, ActionVector]:
    """The fields `log_weights` and `is_positive` of an `ExtendedState`."""
    is_positive = logs > LOG_ZERO / 2
    return jnp.where(is_positive, logs, 0), is_positive.astype(logs.dtype)


def _unpack_logs(state: ExtendedState) -> jax.Array:
    return jnp.where(state.is_positive > 0, state.log_weights, LOG_ZERO)
