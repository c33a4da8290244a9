"""Changes to built-in code that altered results, so that a store never merges shards from before and after one."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxlearn.core.rule import Rule
from jaxlearn.core.types import ParameterValues, PyTree
from jaxlearn.models import parameter_names
from jaxlearn.rules import BushMosteller, ErevRoth, FictitiousPlay
from jaxlearn.sweeps.shards import SweepMethod

POINT_BATCH_SIZE = 64


class Revision(NamedTuple):
    """A change to `rule_type`. `is_affected(method, player, rule)` is false where it cannot alter results."""

    rule_type: type[Rule]
    is_affected: Callable[[SweepMethod, int, Rule], bool]


def _has_forgetting(method: SweepMethod, player: int, rule: Rule) -> bool:
    forgetting = _get_parameter_values(method, player, rule, "forgetting")
    return forgetting is not None and bool(np.any(forgetting))


def _is_best_responder(method: SweepMethod, player: int, rule: Rule) -> bool:
    return _get_parameter_values(method, player, rule, "beta") is None


def _has_changing_payoffs_and_many_actions(method: SweepMethod, player: int, rule: Rule) -> bool:
    return bool(method.model.game.change_rounds) and method.model.game.shape[player] > 2


def _habituates_to_constant_payoff(method: SweepMethod, player: int, rule: Rule) -> bool:
    has_default_scale = _get_parameter_values(method, player, rule, "scale") is None
    if _get_parameter_values(method, player, rule, "habituation") is None or not has_default_scale:
        return False

    def has_constant_payoff(values: ParameterValues) -> jax.Array:
        seat = parameter_names.assign_parameters(method.model, values).get_seat(player)
        return jnp.asarray(seat.lowest == seat.highest)

    if not method.grid.varies_game:
        return bool(has_constant_payoff({}))
    point_values = method.grid.get_point_values(0, method.grid.size)
    with jax.enable_x64(True):
        return bool(lax.map(has_constant_payoff, point_values, batch_size=POINT_BATCH_SIZE).any())


def _solves_expected_motion(method: SweepMethod, player: int, rule: Rule) -> bool:
    return method.settings.get("method") in ("equilibria", "ode")


REVISIONS = (
    Revision(ErevRoth, _has_forgetting),
    Revision(FictitiousPlay, _is_best_responder),
    Revision(BushMosteller, _has_changing_payoffs_and_many_actions),
    Revision(BushMosteller, _habituates_to_constant_payoff),
    Revision(Rule, _solves_expected_motion),  # type: ignore[type-abstract]
)
"""Every change since version 0.1.0. Append one whenever a rule's results change by more than rounding."""


def count_revisions(method: SweepMethod) -> dict[str, int]:
    """How many revisions affect this sweep, by rule name. Wrapped rules and subclasses count."""
    counts: dict[str, int] = {}
    player_rules = [
        (player, rule) for player, outer_rule in enumerate(method.model.rules) for rule in _iterate_rules(outer_rule)
    ]
    for rule_type, is_affected in REVISIONS:
        if any(isinstance(rule, rule_type) and is_affected(method, player, rule) for player, rule in player_rules):
            counts[rule_type.__name__] = counts.get(rule_type.__name__, 0) + 1
    return counts


def _iterate_rules(tree: PyTree) -> Iterator[Rule]:
    """Each rule in `tree`, followed by the rules that it wraps."""
    for node in jax.tree.leaves(tree, is_leaf=lambda node: isinstance(node, Rule)):
        if isinstance(node, Rule):
            yield node
            yield from _iterate_rules(vars(node))


def _get_parameter_values(method: SweepMethod, player: int, rule: Rule, name: str) -> np.ndarray | float | None:
    """A parameter's values over the grid or the agents; `None` if it is unset."""
    full_name = f"{player}.{name}"
    if full_name in method.grid.columns:
        return method.grid.columns[full_name].values
    return getattr(method.model, "agents", {}).get(full_name, getattr(rule, name))
