"""Validate what a model's rules return while tracing them, so that an error names the rule before compilation."""

import traceback
from collections.abc import Iterator
from contextlib import contextmanager

import jax
import jax.numpy as jnp

from jaxlearn.core.errors import InputError
from jaxlearn.core.rule import State
from jaxlearn.core.types import PyTree
from jaxlearn.core.user_code import is_user_frame
from jaxlearn.models.branches import pick_first_branch
from jaxlearn.models.model import Model

TRACING_ERROR_ADVICE: dict[type[Exception], str] = {
    jax.errors.TracerBoolConversionError: (
        "it branches in Python on a value, with if, while, and, or, min or max. Use jnp.where or jnp.maximum."
    ),
    jax.errors.TracerArrayConversionError: "it passes a traced value to NumPy. Use jax.numpy.",
    jax.errors.TracerIntegerConversionError: (
        "it uses a traced value as a Python index or count. Index a JAX array, or multiply by a one-hot vector."
    ),
    jax.errors.NonConcreteBooleanIndexError: "it indexes with a mask, which gives no fixed shape. Use jnp.where.",
    jax.errors.ConcretizationTypeError: (
        "it turns a traced value into a Python number, as float, int, item and the math module do. Use jax.numpy."
    ),
}
"""The cause and remedy of each tracing error. The first match applies, so subclasses precede their bases."""


@contextmanager
def explain_tracing_errors() -> Iterator[None]:
    """Convert a JAX tracing error to an `InputError` that names the user's function and line, and a remedy."""
    try:
        yield
    except tuple(TRACING_ERROR_ADVICE) as error:
        advice = next(text for error_type, text in TRACING_ERROR_ADVICE.items() if isinstance(error, error_type))
        user_locations = [
            f"{frame.f_code.co_qualname}, at line {line},"
            for frame, line in traceback.walk_tb(error.__traceback__)
            if is_user_frame(frame)
        ]
        location = user_locations[-1] if user_locations else "A rule or formula"
        raise InputError(f"{location} cannot be compiled: {advice}") from error


def compute_initial_state(model: Model) -> State:
    """`model.init()` for a cast model, in the dtypes that result from adding increments, so that a loop can carry it.

    Raises `InputError` if a rule's policy or increment has the wrong shape, or if its state has a boolean leaf.
    """
    state = jax.tree.map(jnp.asarray, model.init())
    for player, policy in enumerate(jax.eval_shape(lambda: model.policy(state))):
        policy_shape = (model.game.shape[player],)
        if getattr(policy, "shape", None) != policy_shape:
            raise InputError(
                f"{format_rule_prefix(model, player)}.policy must return shape {policy_shape}, "
                f"not {_format_shapes(policy)}."
            )

    increments = jax.eval_shape(lambda: model.increment(state, model.event(state, pick_first_branch)))
    for player, (rule_state, increment) in enumerate(zip(state, increments)):
        prefix = format_rule_prefix(model, player)
        if any(leaf.dtype == bool for leaf in jax.tree.leaves(rule_state)):
            raise InputError(f"{prefix}'s state holds a boolean, which increments cannot change. Use 0 and 1.")
        expected_shapes = _format_shapes(rule_state)
        actual_shapes = _format_shapes(increment)
        if actual_shapes != expected_shapes:
            raise InputError(
                f"{prefix}.increment must return the state's shape, {expected_shapes}, not {actual_shapes}."
            )
    return jax.tree.map(_promote_leaf, state, increments)


def format_rule_prefix(model: Model, player: int) -> str:
    """The prefix of an error message about the rule of `player`, such as `"Player 0: Cross"`."""
    return f"Player {player}: {type(model.rules[player]).__name__}"


def _promote_leaf(leaf: jax.Array, increment: jax.ShapeDtypeStruct) -> jax.Array:
    is_float = any(jnp.issubdtype(dtype, jnp.floating) for dtype in (leaf.dtype, increment.dtype))
    return leaf.astype(float if is_float else int)


def _format_shapes(tree: PyTree) -> str:
    return str(jax.tree.map(lambda leaf: leaf.shape, tree))
