"""Cross and Bush-Mosteller learning as linear rules, on which `theory`, `markov` and `equilibrium` build.

After an outcome, the probability `p` of the action played changes by the signed step `a = rate * stimulus`:

    p' = p + a (1 - p)   if a >= 0
    p' = p + a p         if a < 0
"""

from collections.abc import Sequence
from typing import NamedTuple, TypeGuard

import numpy as np

from jaxlearn.core.arrays import get_array_namespace
from jaxlearn.core.errors import InputError
from jaxlearn.core.game import Game
from jaxlearn.core.rule import Rule
from jaxlearn.core.types import AnyArray
from jaxlearn.models.match import Match
from jaxlearn.models.model import Model
from jaxlearn.rules import BushMosteller, Cross, Tremble


class UnwrappedRule(NamedTuple):
    """The rule inside all `Tremble` wrappers, and the probability that the action played is not the intended one."""

    rule: Rule
    tremble_probability: float


def unwrap_tremble(rule: Rule, action_count: int = 2) -> UnwrappedRule:
    """Remove nested `Tremble` wrappers. An outer tremble can undo an inner one by returning to the intended action."""
    if type(rule) is not Tremble:
        return UnwrappedRule(rule, 0.0)
    inner_rule, inner_probability = unwrap_tremble(rule.rule, action_count)
    other_action_count = max(action_count - 1, 1)
    probability = rule.epsilon * (1 - inner_probability) + inner_probability * (1 - rule.epsilon / other_action_count)
    return UnwrappedRule(inner_rule, probability)


def is_linear(rule: Rule) -> bool:
    """Whether `rule`, without its trembles, is `Cross`, or `BushMosteller` with a fixed aspiration."""
    return _is_unwrapped_linear(unwrap_tremble(rule).rule)


def _is_unwrapped_linear(rule: Rule) -> TypeGuard[Cross | BushMosteller]:
    return type(rule) is Cross or (type(rule) is BushMosteller and rule.habituation is None)


def has_fixed_payoffs(game: Game) -> bool:
    """Whether the payoffs are deterministic and the same in every round."""
    return all(game.payoff_range(player) is None for player in range(game.n_players)) and not game.change_rounds


def is_fixed_payoff_match(model: Model) -> bool:
    return type(model) is Match and has_fixed_payoffs(model.game)


def compute_signed_steps(model: Model, player: int) -> np.ndarray:
    """The player's signed step after each outcome, indexed like the payoffs. Raises `InputError` for other models."""
    if not is_fixed_payoff_match(model):
        raise InputError("model must be a Match whose payoffs are neither random nor changing.")
    if not is_linear(model.rules[player]):
        raise InputError(
            f"This analysis needs Cross learners, or BushMosteller learners with a fixed aspiration, but player "
            f"{player} follows {model.rules[player]!r}."
        )
    return compute_rule_steps(unwrap_tremble(model.rules[player]).rule, model, player)


def compute_rule_steps(rule: Rule, model: Model, player: int) -> np.ndarray:
    """The signed steps of an unwrapped linear `rule`, whose parameters broadcast against the payoffs."""
    assert _is_unwrapped_linear(rule)
    payoffs = np.asarray(model.game.payoffs[player])
    stimuli = rule.stimulus(payoffs, model.get_seat(player)) if type(rule) is BushMosteller else payoffs
    return np.asarray(rule.rate * stimuli)


def compute_expected_payoffs[Array: AnyArray](table: Array, policies: Sequence[Array], player: int) -> Array:
    """The expectation of `table[a1, ..., aN]` over the other players' actions, for each action of `player`.

    The policies may have leading batch axes, which the result keeps.
    """
    operands = [
        operand for other, policy in enumerate(policies) if other != player for operand in (policy, [..., other])
    ]
    return get_array_namespace((table, policies)).einsum(table, list(range(len(policies))), *operands, [..., player])
