"""Worst-case bounds on the float32 rounding error that a built-in rule accumulates after its first round."""

import functools

import jax
import jax.numpy as jnp
import numpy as np

from jaxlearn.core.rule import Rule, Seat
from jaxlearn.core.types import Scalar
from jaxlearn.rules.best_response import TIE_TOLERANCE_ULPS
from jaxlearn.rules.bush_mosteller import BushMosteller
from jaxlearn.rules.ewa import EWA
from jaxlearn.rules.fictitious_play import FictitiousPlay
from jaxlearn.rules.q_learning import QLearning
from jaxlearn.rules.underflow import UNDERFLOW_MARGIN

UNIT_ROUNDOFF = 2.0**-24
"""The maximum relative error of one float32 operation."""

MAX_LOGIT_ERROR = 0.02
"""The limit on the worst-case logit error, in which all roundings have one sign. Real errors are over 10x smaller."""

MIN_ROUNDING_COUNT = 16
"""A safety margin that is added to the memory length, since the bound is tight for a short memory."""


@functools.singledispatch
def requires_float64(rule: Rule, seat: Seat, phase_payoffs: jax.Array, rounds: jax.Array) -> bool | jax.Array:
    """Whether float32 could distort the policy of `rule`, or of a rule that it wraps, within `rounds` rounds.

    `phase_payoffs` stacks the player's payoff table in each phase of the game. The numbers may be traced.
    """
    wrapped_rules = [value for value in vars(rule).values() if isinstance(value, Rule)]
    return jnp.array([requires_float64(wrapped, seat, phase_payoffs, rounds) for wrapped in wrapped_rules], bool).any()


@requires_float64.register
def _check_q_learning(rule: QLearning, seat: Seat, phase_payoffs: jax.Array, rounds: jax.Array) -> bool | jax.Array:
    rates = jnp.array([rule.rate, rule.rate if rule.loss_rate is None else rule.loss_rate])
    memory_length = _compute_memory_length(jnp.where(rates > 0, rates, 1).min(), rounds)
    return _exceeds_logit_error(rule.beta * _compute_max_magnitude(seat, rule.initial), memory_length)


@requires_float64.register
def _check_ewa(rule: EWA, seat: Seat, phase_payoffs: jax.Array, rounds: jax.Array) -> bool | jax.Array:
    memory_length = _compute_memory_length(1 - rule.phi, rounds)
    # The attractions sum `memory_length` payoffs, and divide by the experience.
    amplification = jnp.maximum(memory_length / _compute_memory_length(1 - rule.rho, rounds), 1)
    return _exceeds_logit_error(rule.beta * amplification * _compute_max_magnitude(seat, rule.initial), memory_length)


@requires_float64.register
def _check_fictitious_play(
    rule: FictitiousPlay, seat: Seat, phase_payoffs: jax.Array, rounds: jax.Array
) -> bool | jax.Array:
    payoff_range = seat.highest - seat.lowest
    if rule.beta is not None:
        memory_length = rounds if rule.rate is None else _compute_memory_length(rule.rate, rounds)
        return _exceeds_logit_error(rule.beta * payoff_range, memory_length)
    # A best response is discontinuous, so float32 is safe only where regrets are integers that it can distinguish.
    if rule.rate is not None:
        return True
    max_regret = payoff_range * seat.payoffs[0].size * (rounds + 1)
    has_fractions = (phase_payoffs != jnp.round(phase_payoffs)).any()
    return has_fractions | (max_regret * TIE_TOLERANCE_ULPS * np.finfo(np.float32).eps >= 1)


@requires_float64.register
def _check_bush_mosteller(
    rule: BushMosteller, seat: Seat, phase_payoffs: jax.Array, rounds: jax.Array
) -> bool | jax.Array:
    is_required: bool | jax.Array = False
    if seat.n_actions > 2 and len(phase_payoffs) > 1:
        # After a change of payoffs, negative stimuli can restore a probability that has underflowed in float32.
        max_surplus = seat.highest - jnp.minimum(seat.lowest, rule.aspiration)
        max_step = rule.rate if rule.scale is None else rule.rate * max_surplus / rule.scale
        is_required = (1 - jnp.minimum(max_step, 1)) ** rounds < 1 / UNDERFLOW_MARGIN
    if rule.habituation is not None:
        # Rounding stops the aspiration short of a repeated payoff, which leaves a spurious stimulus in every round.
        residual = UNIT_ROUNDOFF * _compute_max_magnitude(seat, 0) * _compute_memory_length(rule.habituation, rounds)
        scale = (seat.highest - seat.lowest) / 2 if rule.scale is None else rule.scale
        is_required |= (rule.habituation > 0) & (rule.rate * residual * rounds > MAX_LOGIT_ERROR * scale)
    return is_required


def _compute_memory_length(decay_rate: Scalar, rounds: jax.Array) -> jax.Array:
    """The number of rounds for which a state that decays at `decay_rate` retains a rounding error."""
    return jnp.minimum(1 / jnp.asarray(decay_rate), jnp.maximum(rounds, 1))


def _compute_max_magnitude(seat: Seat, initial_value: Scalar) -> jax.Array:
    return jnp.abs(jnp.array([seat.lowest, seat.highest, initial_value])).max()


def _exceeds_logit_error(max_logit: jax.Array, memory_length: jax.Array) -> jax.Array:
    return UNIT_ROUNDOFF * max_logit * (memory_length + MIN_ROUNDING_COUNT) > MAX_LOGIT_ERROR
