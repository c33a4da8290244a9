"""Find which inputs a rule reads, by tracing it, and check that the data record them."""

import enum

import jax
import jax.numpy as jnp
import numpy as np

from jaxlearn.compiler.jaxpr_ir import Program
from jaxlearn.core.arrays import cast_floats
from jaxlearn.core.choices import MISSING, Choices
from jaxlearn.core.errors import InputError, truncate_repr
from jaxlearn.core.rule import Observation, Rule
from jaxlearn.core.types import PyTree
from jaxlearn.fitting.likelihood.memory import get_rule_name
from jaxlearn.fitting.likelihood.trial import Trial, init_rule_state
from jaxlearn.models.model import RangedSeat
from jaxlearn.runtime.compilation import build_once
from jaxlearn.runtime.static_tree import StaticTree


class RuleInput(enum.Enum):
    """An input of a rule that data may lack."""

    PAYOFF_TABLE = enum.auto()
    PAYOFF = enum.auto()
    FOREGONE = enum.auto()
    OTHERS = enum.auto()


def validate_rule(rule: object) -> Rule:
    if not isinstance(rule, Rule):
        raise InputError(f"Expected a rule such as rules.QLearning(), not {truncate_repr(rule)}.")
    return rule


def select_trial_fields(rule: Rule, data: Choices) -> Trial:
    """Return the trials with the fields that `rule` reads. Raise `InputError` if the likelihood cannot be exact."""
    name = get_rule_name(rule)
    inputs: set[RuleInput] = set()
    for shape in {setting.shape for setting in data.settings}:
        inputs |= build_once(_trace_rule_inputs, StaticTree.split_leaves(rule, [shape])[0], shape)
    needs_table = RuleInput.PAYOFF_TABLE in inputs
    derives_foregone = RuleInput.FOREGONE in inputs and data.foregone is None

    has_game = data.settings[0].game is not None
    has_opponents = bool(data.settings[0].others)
    has_table = all(setting.has_table for setting in data.settings)
    has_opponent_actions = (has_game and not has_opponents) or bool((data.others != MISSING).any())
    if needs_table and not has_table:
        if has_game:
            raise InputError(f"{name} needs a fixed payoff table, which a noisy or changing game does not give.")
        raise InputError(f"{name} needs a fixed payoff table. Read the data with a game and opponent_action.")
    if derives_foregone and has_game and not has_table:
        raise InputError(
            f"{name} needs foregone payoffs, which a noisy or changing game does not give. Name a foregone column for "
            "each action."
        )
    if derives_foregone and not (has_table and has_opponent_actions):
        raise InputError(
            f"{name} needs foregone payoffs, which these data lack. Read them with a game and opponent_action, "
            "or name a foregone column for each action."
        )
    if RuleInput.OTHERS in inputs and not has_opponent_actions:
        raise InputError(f"{name} needs the other players' actions. Read the data with opponent_action.")
    if RuleInput.PAYOFF in inputs and np.isnan(data.payoff).all():
        raise InputError(f"{name} needs payoffs. Name the payoff column, or give a fixed game and opponent_action.")
    return Trial(
        data.action,
        data.payoff if RuleInput.PAYOFF in inputs else None,
        data.others if has_opponents and (RuleInput.OTHERS in inputs or derives_foregone) else None,
        data.foregone if RuleInput.FOREGONE in inputs else None,
    )


def _trace_rule_inputs(static_rule: StaticTree, seat_shape: tuple[int, ...]) -> frozenset[RuleInput]:
    """Return the inputs on which the rule's initial state, policy or increment depends."""

    def evaluate_rule(optional_inputs: PyTree, other_inputs: PyTree) -> PyTree:
        payoff_table, payoff, foregone, others = optional_inputs
        rule_leaves, start, payoff_range, chosen = other_inputs
        rule = cast_floats(static_rule.join_leaves(rule_leaves))
        seat = RangedSeat(payoff_table, start, payoff_range)
        observation = Observation(chosen, payoff, foregone, others)
        if rule.chance(jax.tree.map(jnp.asarray, rule.init(seat)), observation, seat) is not None:
            raise InputError(
                f"{get_rule_name(rule)} makes a private random draw that the data do not record, so its likelihood "
                "cannot be exact. Use a rule without one, such as BushMosteller(redistribution='proportional')."
            )
        state = init_rule_state(rule, seat)
        return state, rule.policy(state, seat), rule.increment(state, observation, seat)

    action_vector = np.zeros(seat_shape[0])
    others = tuple(map(np.zeros, seat_shape[1:]))
    optional_inputs = (np.zeros(seat_shape), np.zeros(()), action_vector, others)
    labels = [RuleInput.PAYOFF_TABLE, RuleInput.PAYOFF, RuleInput.FOREGONE, *[RuleInput.OTHERS] * len(others)]
    other_inputs = (static_rule.dynamic_shapes, action_vector, np.zeros(2), action_vector)
    with jax.enable_x64(True):
        program = Program(jax.make_jaxpr(evaluate_rule)(optional_inputs, other_inputs))
    used_values = {*program.outputs, *(value for operation in program.loop_operations for value in operation.inputs)}
    return frozenset(label for label, value in zip(labels, program.inputs) if value in used_values)
