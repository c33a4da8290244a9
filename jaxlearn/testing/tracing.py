"""Check the shapes, dtypes and purity of each method of a rule by tracing it. Nothing is compiled."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxlearn.compiler.jaxpr_ir import Program
from jaxlearn.compiler.scalar_rules import SCALARIZABLE_PRIMITIVES
from jaxlearn.core.arrays import cast_floats
from jaxlearn.core.distributions import Distribution
from jaxlearn.core.domains import Interval, Simplex
from jaxlearn.core.errors import truncate_repr
from jaxlearn.core.parameters import get_rule_parameters
from jaxlearn.core.rule import Observation, Rule, Seat, State
from jaxlearn.core.types import PyTree
from jaxlearn.runtime.static_tree import StaticTree
from jaxlearn.testing.cases import GameFixture
from jaxlearn.testing.violations import HIDDEN_STATE_ADVICE, ViolationCollector


class RuleSignature(NamedTuple):
    """What tracing determines about a rule, for one shape of game.

    Attributes:
        state: Zeros with the structure, shapes and dtypes of the state after a round.
        coin: The shape and dtype of `obs.coin`, or `None` if the rule draws nothing.
        has_distribution_coin: Whether `chance` returns a tuple of distributions, so that the coin is the vector of
            their values. Any other coin is one-hot.
        notes: Remarks for the rule's author that are not violations.
    """

    state: State
    coin: jax.ShapeDtypeStruct | None
    has_distribution_coin: bool
    notes: list[str]


class _MethodTrace(NamedTuple):
    """A method's result, with a `ShapeDtypeStruct` for each array, and its jaxpr."""

    result: PyTree
    program: Program


def check_kinks(rule: Rule, fixture: GameFixture, violations: ViolationCollector) -> None:
    """Check the result of `rule.kinks`, which is called with NumPy values and is not traced."""
    with violations.catch_exceptions("kinks", "kinks must map parameter names to arrays of values, but fails"):
        for name, values in rule.kinks(fixture.build_seat(rule)).items():
            if name not in get_rule_parameters(rule):
                violations.add_violation("kinks", f"kinks names {name!r}, which is not a parameter.")
            elif np.ndim(values) != 1 or not np.isfinite(values).all():
                message = f"kinks must return a flat array of finite values for {name}, not {truncate_repr(values)}."
                violations.add_violation("kinks", message)


def trace_methods(rule: Rule, fixture: GameFixture, violations: ViolationCollector) -> RuleSignature | None:
    """Trace and check every method that runs under `jit`. Returns `None` if a violation prevents running the rule."""
    seat = cast_floats(fixture.build_seat(rule))

    def trace_method(name: str, *arguments: PyTree) -> _MethodTrace | None:
        return _check_method(rule, name, (*arguments, seat), violations)

    if (init := trace_method("init")) is None:
        return None
    # Methods may rely on the integers in a state, which stay integers unless an increment promotes them to floats.
    state = init.result
    policy = trace_method("policy", state)
    logits = trace_method("logits", state)
    if policy is not None and type(rule).get_greedy_action is not Rule.get_greedy_action:
        greedy = trace_method("get_greedy_action", state)
        if greedy is not None and (getattr(greedy.result, "shape", None) != () or greedy.result.dtype.kind not in "iu"):
            violations.add_violation("greedy shape", "get_greedy_action must return one integer: an action's index.")
    chance = trace_method("chance", state, _build_abstract_observation(seat, None))
    is_policy_valid = policy is not None and _check_vector("policy", policy.result, seat.n_actions, violations)
    are_logits_valid = logits is not None and (
        logits.result is None or _check_vector("logits", logits.result, seat.n_actions, violations)
    )
    is_domain_valid = _check_state_domain(rule, state, violations)
    if chance is None:
        return None

    coin = chance.result
    has_distribution_coin = _is_distribution_tuple(coin)
    if has_distribution_coin:
        coin = jax.ShapeDtypeStruct((len(coin),), seat.start.dtype)
    elif coin is not None and not _check_vector("chance", coin, None, violations):
        return None

    if (increment := trace_method("increment", state, _build_abstract_observation(seat, coin))) is None:
        return None
    if (actual := _format_shapes(increment.result)) != (expected := _format_shapes(state)):
        message = f"increment must return the shape of the state, {expected}, not {actual}."
        violations.add_violation("increment shape", message)
        return None
    if policy is None or not (is_policy_valid and are_logits_valid and is_domain_valid):
        return None
    zero_state = jax.tree.map(_make_promoted_zeros, state, increment.result)
    return RuleSignature(zero_state, coin, has_distribution_coin, _list_notes(init, [policy, chance, increment], seat))


def _build_abstract_observation(seat: Seat, coin: PyTree) -> Observation:
    dtype = seat.start.dtype
    payoff: Any = jax.ShapeDtypeStruct((), dtype)
    vectors: list[Any] = [jax.ShapeDtypeStruct((action_count,), dtype) for action_count in seat.payoffs.shape]
    return Observation(chosen=vectors[0], payoff=payoff, foregone=vectors[0], others=tuple(vectors[1:]), coin=coin)


def _is_distribution_tuple(chance: object) -> bool:
    return isinstance(chance, tuple) and len(chance) > 0 and all(isinstance(draw, Distribution) for draw in chance)


def _make_promoted_zeros(leaf: jax.ShapeDtypeStruct, change: jax.ShapeDtypeStruct) -> np.ndarray:
    """64-bit zeros with the shape of `leaf + change`, which are integers unless either term is a float."""
    return np.zeros(leaf.shape, float if "f" in (leaf.dtype.kind, change.dtype.kind) else int)


def _check_method(
    rule: Rule, name: str, arguments: tuple[PyTree, ...], violations: ViolationCollector
) -> _MethodTrace | None:
    """Trace the method `name` twice, since a pure method gives the same jaxpr each time. `None` means a violation."""
    with violations.catch_exceptions(f"{name} trace", f"{name} fails under jit"):
        first = _trace_once(rule, name, arguments, violations)
        second = _trace_once(rule, name, arguments, violations)
        if _summarize_program(first.program) != _summarize_program(second.program):
            violations.add_violation(
                f"{name} pure",
                f"{name} differs between two calls with the same arguments: it has hidden state, or draws its own "
                f"random numbers. {HIDDEN_STATE_ADVICE}",
            )
        elif name != "init" and any(primitive.startswith("random_") for primitive in first.program.primitive_names):
            message = f"{name} uses jax.random, so all runs would share its draws. Draw with chance."
            violations.add_violation(f"{name} pure", message)
        elif any(leaf.dtype.kind not in "biuf" for leaf in jax.tree.leaves(first.result)):
            violations.add_violation(f"{name} type", f"{name} must return real numbers or integers.")
        else:
            return first
    return None


def _trace_once(rule: Rule, name: str, arguments: tuple[PyTree, ...], violations: ViolationCollector) -> _MethodTrace:
    """Trace the method `name` with the rule's parameters as tracers, as in a simulation."""
    structure, dynamic_leaves = StaticTree.split_leaves(rule)

    def call_method(dynamic_leaves: list[jax.Array], arguments: tuple[PyTree, ...]) -> PyTree:
        traced_rule = cast_floats(structure.join_leaves(dynamic_leaves))
        identities = _get_leaf_identities((traced_rule, arguments))
        result = getattr(traced_rule, name)(*arguments)
        if _get_leaf_identities((traced_rule, arguments)) != identities:
            message = f"{name} changes the rule or its arguments in place. {HIDDEN_STATE_ADVICE}"
            violations.add_violation(f"{name} pure", message)
        return jax.tree.map(jnp.asarray, result)

    with jax.checking_leaks():
        closed_jaxpr, result = jax.make_jaxpr(call_method, return_shape=True)(dynamic_leaves, arguments)
    return _MethodTrace(result, Program(closed_jaxpr))


def _get_leaf_identities(tree: PyTree) -> tuple[object, list[int]]:
    """The structure of `tree` and the `id` of each leaf, which change if `tree` is mutated."""
    leaves, treedef = jax.tree.flatten(tree)
    return treedef, list(map(id, leaves))


def _summarize_program(program: Program) -> tuple[list[str], list[bytes]]:
    """The primitives and the constants of `program`, for comparison with another trace."""
    constants = [array.tobytes() for value, array in program.constants.items() if not value.is_traced]
    return [operation.primitive.name for operation in program.loop_operations], constants


def _format_shapes(tree: PyTree) -> str:
    return str(jax.tree.map(lambda leaf: leaf.shape, tree))


def _check_vector(name: str, result: PyTree, size: int | None, violations: ViolationCollector) -> bool:
    """Whether the method `name` returned a float vector of length `size`, or of any positive length for `None`."""
    shape: tuple[int, ...] = getattr(result, "shape", ())
    if len(shape) != 1 or not shape[0] or size not in (None, shape[0]):
        expected = "one flat array of probabilities" if size is None else f"one number per action, of shape ({size},)"
        violations.add_violation(f"{name} shape", f"{name} must return {expected}, not {_format_shapes(result)}.")
        return False
    if result.dtype.kind != "f":
        violations.add_violation(f"{name} shape", f"{name} must return floats, not {result.dtype}. Use .astype(float).")
        return False
    return True


def _check_state_domain(rule: Rule, state: State, violations: ViolationCollector) -> bool:
    """Whether `rule.state_domain()` is a pytree prefix of `state` whose leaves are suitable domains."""

    def validate_domain(domain: object, subtree: State) -> None:
        if not isinstance(domain, Interval | Simplex):
            raise TypeError(f"{domain!r} is not a domain such as SIMPLEX, UNIT or REAL")
        if isinstance(domain, Simplex) and len(getattr(subtree, "shape", ())) != 1:
            raise TypeError(f"SIMPLEX applies to one vector, not to {_format_shapes(subtree)}")

    message_prefix = f"state_domain does not match the state, whose shape is {_format_shapes(state)}"
    with violations.catch_exceptions("state_domain", message_prefix):
        jax.tree.map(validate_domain, rule.state_domain(), state)
        return True
    return False


def _list_notes(init: _MethodTrace, round_methods: Sequence[_MethodTrace], seat: Seat) -> list[str]:
    """Remarks on operations that the scalarizer cannot lower, and on an unused `seat.start`."""
    notes = []
    primitives = {operation.primitive.name for method in round_methods for operation in method.program.loop_operations}
    if unsupported := sorted(primitives - SCALARIZABLE_PRIMITIVES):
        names = ", ".join(unsupported)
        notes.append(f"The simulator has no scalar form for {names}, so that work is off its fast path.")
    remembers_start = bool(seat.last_actions)  # The first memory is drawn from the start.
    if not remembers_start and not any(_reads_start(method.program, seat) for method in [init, *round_methods]):
        notes.append("It never reads seat.start, so a model's start has no effect on it.")
    return notes


def _reads_start(program: Program, seat: Seat) -> bool:
    """Whether `program` uses `seat.start`. The leaves of `seat` are its last inputs."""
    leaves = jax.tree.leaves(seat)
    start = program.inputs[[leaf is seat.start for leaf in leaves].index(True) - len(leaves)]
    return start in program.outputs or any(start in operation.inputs for operation in program.loop_operations)
