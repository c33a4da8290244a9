"""The drift as a replicator force plus a probability-matching force (Börgers and Sarin 1997, section 6).

Let `p` be the player's policy and `a` the signed step. Action `j` gains probability if it is played and `a > 0`, or if
another action `m` is played and `a < 0`, in which case `j` receives the share `w[m, j] = p[j] / (1 - p[m])`:

    success[j]              = p[j] Pr(a > 0 | j)   + Σ_m p[m] w[m, j] Pr(a < 0 | m)
    success[j] benefit[j]   = p[j] E[max(a, 0) | j] + Σ_m p[m] w[m, j] E[max(-a, 0) | m]
    drift[j]                = p[j] (benefit[j] - E|a|) + benefit[j] (success[j] - p[j])
"""

from collections.abc import Sequence
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Float

from jaxlearn.core.errors import InputError
from jaxlearn.core.types import ParameterValues
from jaxlearn.models import parameter_names
from jaxlearn.models.labels import strip_labels
from jaxlearn.models.linear_rules import compute_expected_payoffs, compute_signed_steps, unwrap_tremble
from jaxlearn.models.model import Model, require_model
from jaxlearn.ode.arguments import Starts, call_with_model, validate_starts
from jaxlearn.rules import Fixed


class Forces(NamedTuple):
    """One player's drift as two terms, each with one entry per action. Only their sum adds to zero over the actions.

    Attributes:
        replicator: `p * (benefit - mean absolute step)`, where `p` is the policy.
        matching: `benefit * (success - p)`.
        success: The probability that a round rewards the action, or punishes another and transfers probability to it.
        benefit: The mean absolute step given that event, or 0 if the event is impossible.
    """

    replicator: np.ndarray
    matching: np.ndarray
    success: np.ndarray
    benefit: np.ndarray


def forces(model: Model, *, starts: Starts | None = None) -> tuple[Forces | None, ...]:
    """Decompose each Cross or Bush-Mosteller learner's one-round drift at the model's start.

    Args:
        model: A `Match` without trembles, such as `Match(game, rule)`.
        starts: Several starts, as one array of shape (runs, actions) per player. The results then have that shape.

    Returns:
        One `Forces` per player, or `None` for a `Fixed` player.

    Example:
        >>> import jaxlearn as jl
        >>> rules = [jl.rules.BushMosteller(rate=1, scale=1), jl.rules.Fixed([0.7, 0.3])]
        >>> forces(jl.Match(jl.games.borgers_sarin_2(), rules))[0].matching
        array([ 0.1, -0.1])
    """
    model = strip_labels(require_model(model))
    for player, rule in enumerate(model.rules):
        if epsilon := unwrap_tremble(rule).tremble_probability:
            raise InputError(
                f"forces is defined only without trembles, but player {player} trembles with probability {epsilon:g}. "
                "Use drift for the total expected motion."
            )
    player_steps = [
        None if type(rule) is Fixed else compute_signed_steps(model, player) for player, rule in enumerate(model.rules)
    ]
    values = validate_starts(model, [None] * len(player_steps) if starts is None else starts)
    policies = call_with_model(_compute_initial_policies, model, values)
    results = tuple(
        None if steps is None else _decompose_drift(steps, policies, player)
        for player, steps in enumerate(player_steps)
    )
    return jax.tree.map(lambda array: array[0], results) if starts is None else results


def _compute_initial_policies(model: Model, values: ParameterValues) -> tuple[jax.Array, ...]:
    def compute_run_policies(run_values: ParameterValues) -> tuple[jax.Array, ...]:
        run_model = parameter_names.assign_parameters(model, run_values).cast()
        return run_model.policy(run_model.init())

    return jax.vmap(compute_run_policies)(values)


def _decompose_drift(steps: np.ndarray, policies: Sequence[Float[np.ndarray, "runs _"]], player: int) -> Forces:
    policy = policies[player]
    shares = _compute_transfer_shares(policy)

    def compute_inflow(if_rewarded: np.ndarray, if_punished: np.ndarray) -> np.ndarray:
        outflow = policy * compute_expected_payoffs(if_punished, policies, player)
        direct_inflow = policy * compute_expected_payoffs(if_rewarded, policies, player)
        return direct_inflow + np.einsum("rm,rmj->rj", outflow, shares)

    success = compute_inflow(1.0 * (steps > 0), 1.0 * (steps < 0))
    expected_gain = compute_inflow(np.maximum(steps, 0), np.maximum(-steps, 0))
    benefit = np.divide(expected_gain, success, out=np.zeros_like(expected_gain), where=success > 0)
    mean_step = (policy * compute_expected_payoffs(np.abs(steps), policies, player)).sum(1, keepdims=True)
    return Forces(policy * (benefit - mean_step), benefit * (success - policy), success, benefit)


def _compute_transfer_shares(policy: Float[np.ndarray, "runs actions"]) -> Float[np.ndarray, "runs actions actions"]:
    """`w[m, j]`. The shares are equal if `p[m] = 1`, and a player's only action keeps its probability."""
    run_count, action_count = policy.shape
    if action_count == 1:
        return np.ones((run_count, 1, 1))
    off_diagonal = 1 - np.eye(action_count)
    weights = policy[:, None, :] * off_diagonal
    weights = np.where(weights.any(2, keepdims=True), weights, off_diagonal)
    return weights / weights.sum(2, keepdims=True)
