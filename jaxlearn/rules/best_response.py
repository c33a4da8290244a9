"""Best responses to beliefs, with ties decided to the relative accuracy of the regrets.

A profile is one combination of the other players' actions. An action's regret against a profile is the best payoff
against that profile minus the action's payoff, so the best responses are the actions of minimum expected regret.
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float

from jaxlearn.core.types import AnyArray, Scalar
from jaxlearn.rules.underflow import decode_decayed_logarithm, get_encoding_threshold

TIE_TOLERANCE_ULPS = 16
"""An expected regret within this many units in the last place of the minimum is tied with it."""

PAYOFF_TOLERANCE_ULPS = 2
"""Payoffs this close, such as `0.1 + 0.2` and `0.3`, are equal."""

type PayoffMatrix = Float[Array, "actions profiles"]
type ProfileVector = Float[Array, " profiles"]
type ActionMask = Bool[Array, " actions"]


class _EliminationState(NamedTuple):
    candidates: ActionMask
    should_continue: Bool[Array, ""]


def find_best_responses(payoffs: PayoffMatrix, weights: ProfileVector) -> ActionMask:
    """A mask of the best responses to `weights`, which are proportional to the beliefs."""
    candidates = np.ones(len(payoffs), bool)
    return _select_min_regret(candidates, _compute_regrets(candidates, payoffs), weights)


def find_best_responses_to_encoded(payoffs: PayoffMatrix, beliefs: ProfileVector, rate: Scalar) -> ActionMask:
    """A mask of the best responses to `beliefs` of any dynamic range, encoded by `compute_encoded_decay`.

    A belief far below the others decides only between actions that tie against those. So while candidates tie, each
    pass drops the profiles on which they agree, rescales the rest, and eliminates candidates.
    """
    payoffs, beliefs, rate = lax.stop_gradient((payoffs, beliefs, rate))
    action_count, profile_count = payoffs.shape
    # Scaling the beliefs keeps the product of an encoded belief and a small regret from underflowing.
    belief_scale = 2.0 ** (-jnp.finfo(beliefs.dtype).minexp // 2)
    if action_count == 2 and profile_count <= 2:
        # At most one belief is encoded, and only its sign matters.
        return find_best_responses(payoffs, beliefs * belief_scale)

    def eliminate_candidates(state: _EliminationState) -> _EliminationState:
        candidates = state.candidates
        regrets = _compute_regrets(candidates, payoffs)
        is_relevant = (regrets > 0).any(0) & (beliefs > 0)
        log_beliefs = jnp.where(is_relevant, decode_decayed_logarithm(beliefs, rate), -jnp.inf)
        weights = jnp.where(is_relevant, jnp.exp(log_beliefs - log_beliefs.max()), 0)
        remaining = _select_min_regret(candidates, regrets, weights)
        return _EliminationState(remaining, (remaining.sum() > 1) & (remaining != candidates).any())

    # The first pass needs no decoding, since it keeps every action that the encoded beliefs could make the best.
    all_actions = np.ones(action_count, bool)
    regrets = _compute_regrets(all_actions, payoffs)
    encoding_error = regrets.sum(1).max() * (get_encoding_threshold(beliefs.dtype) * belief_scale)
    candidates = _select_min_regret(all_actions, regrets, beliefs * belief_scale, encoding_error)
    initial_state = _EliminationState(candidates, candidates.sum() > 1)
    return lax.while_loop(lambda state: state.should_continue, eliminate_candidates, initial_state).candidates


def _compute_regrets(candidates: AnyArray, payoffs: PayoffMatrix) -> PayoffMatrix:
    """The regrets among `candidates`, and 0 for other actions. They are non-negative, so sums have no cancellation."""
    column_maxima = jnp.where(candidates[:, None], payoffs, -jnp.inf).max(0, keepdims=True)
    regrets = column_maxima - payoffs
    tolerance = PAYOFF_TOLERANCE_ULPS * jnp.finfo(regrets.dtype).eps * jnp.abs(column_maxima)
    return jnp.where(candidates[:, None] & (regrets > tolerance), regrets, 0)


def _select_min_regret(
    candidates: AnyArray, regrets: PayoffMatrix, weights: ProfileVector, absolute_tolerance: Scalar = 0
) -> ActionMask:
    expected_regrets = jnp.where(candidates, (regrets * weights[None]).sum(1), jnp.inf)
    min_regret = expected_regrets.min()
    tolerance = TIE_TOLERANCE_ULPS * jnp.finfo(regrets.dtype).eps * jnp.abs(min_regret)
    return expected_regrets <= min_regret + tolerance + absolute_tolerance
