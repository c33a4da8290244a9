"""The drift by the factorized sum over branches, which costs about as much as a rule's expected map written by hand.

The factorized sum multiplies by masks, so it is NaN if a branch of probability 0 has no finite increment. Where that
can happen, it falls back at run time to the guarded sum of `models.expectation`, which visits every branch.
"""

import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import equinox as eqx
import equinox.internal as eqxi
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.extend import core

from jaxlearn.compiler.factorization import sum_over_branches
from jaxlearn.compiler.jaxpr_ir import Program
from jaxlearn.core.rule import State
from jaxlearn.core.types import AnyArray, ParameterValues, PyTree
from jaxlearn.core.user_code import has_user_code
from jaxlearn.models import parameter_names
from jaxlearn.models.branches import pick_first_branch
from jaxlearn.models.expectation import (
    compute_drift,
    compute_drift_term,
    compute_reversible_drift,
    get_drift_draw_sizes,
)
from jaxlearn.models.match import Match
from jaxlearn.models.model import Event, Model
from jaxlearn.models.population import Population

MAX_FACTOR_SIZE = 2**24
"""A rule that does not factorize into arrays of at most this size has its branches summed in batches."""

POLYNOMIAL_PRIMITIVES = frozenset(
    """add broadcast_in_dim concatenate convert_element_type dot_general iota mul neg reduce_sum reshape squeeze sub
    transpose""".split()  # noqa: SIM905
)
"""With finite operands these have finite values and derivatives, and they propagate an operand that is not finite."""
SELECTING_PRIMITIVES = frozenset("abs and dynamic_slice eq ge gt le lt max min ne not or select_n".split())  # noqa: SIM905
"""With finite operands these have finite values and derivatives, but they can discard an operand that is not finite."""


class _Tile(NamedTuple):
    """The arguments of `compute_tile_drift`. If `round` is `None`, `model` is used as it is."""

    model: Model
    values: ParameterValues
    states: State
    round: jax.Array | int | None

    def build_model(self, lane_values: ParameterValues) -> Model:
        if self.round is None:
            return self.model
        return parameter_names.assign_parameters(self.model, lane_values).cast().at_round(self.round)


def compute_factorized_drift(model: Model, state: State) -> State:
    """The drift of a cast `Match` at one state. It composes with `jit`, `vmap` and `grad`."""
    states = jax.tree.map(lambda leaf: jnp.asarray(leaf)[..., None], state)
    return _select_first_lane(_sum_tile(_Tile(model, {}, states, None)))


def compute_tile_drift(
    model: Model, values: ParameterValues, states: State, round: jax.Array | int = 1, has_fallback: bool = True
) -> State:
    """The drift of any model at a tile of states, each with its own parameter `values`, with the payoffs of `round`.

    The last axis of the arrays of `values`, `states` and the result is the tile's lanes. Without `has_fallback` it is
    faster, but NaN where a branch of probability 0 has no finite increment.
    """
    return _sum_tile(_Tile(model, values, states, round), has_fallback)


def _sum_tile(tile: _Tile, has_fallback: bool = True) -> State:
    state_leaves = jax.tree.leaves(tile.states)
    if not any(leaf.size for leaf in state_leaves):
        return jax.tree.map(lambda leaf: leaf.astype(float), tile.states)
    model = tile.build_model(_select_first_lane(tile.values))
    if not isinstance(model, Match):
        return _sum_guarded(tile)
    round_jaxpr = _trace_round(model, _select_first_lane(tile.states))
    # The factorization inlines custom derivatives. Those of the built-in rules only avoid overflow.
    custom_calls = _find_custom_calls(round_jaxpr.jaxpr)
    if "custom_vjp_call" in custom_calls:
        return _sum_guarded(tile)
    jaxpr, shapes = jax.make_jaxpr(lambda: _sum_factorized(tile), return_shape=True)()
    if _get_max_array_size(jaxpr) > MAX_FACTOR_SIZE:
        return _sum_guarded(tile)
    if has_fallback and (custom_calls or _may_mask_non_finite(round_jaxpr, len(state_leaves))):
        return _sum_with_fallback(tile, bool(custom_calls) and has_user_code(model.rules))
    return jax.tree.unflatten(jax.tree.structure(shapes), core.jaxpr_as_fun(jaxpr)())


def _sum_factorized(tile: _Tile) -> State:
    def compute_term(branch: Sequence[jax.Array], values: ParameterValues, state: State) -> State:
        return compute_drift_term(tile.build_model(values), state, branch)

    draw_sizes = get_drift_draw_sizes(tile.build_model(_select_first_lane(tile.values)))
    return sum_over_branches(compute_term, draw_sizes, tile.values, tile.states)


def _sum_guarded(tile: _Tile, compute_sum: Callable[[Model, State], State] = compute_drift) -> State:
    def compute_lane(values: ParameterValues, state: State) -> State:
        model = tile.build_model(values)
        return model.compute_drift(state) if isinstance(model, Population) else compute_sum(model, state)

    return jax.vmap(compute_lane, -1, -1)(tile.values, tile.states)


@eqx.filter_custom_jvp
def _sum_with_fallback(tile: _Tile, has_custom_jvp: bool) -> State:
    drifts = _sum_factorized(tile)
    return lax.cond(_has_non_finite(drifts), lambda: _sum_guarded(tile), lambda: drifts)


@_sum_with_fallback.def_jvp
def _sum_with_fallback_jvp(primals: PyTree, tangents: PyTree) -> tuple[State, State]:
    """Only the selected sum is differentiated, since a zero cotangent times the other's infinity would be NaN."""
    tile, has_custom_jvp = primals
    directions, _ = tangents
    is_perturbed = jax.tree.map(lambda _, tangent: tangent is not None, tile, directions)
    perturbed, fixed = eqx.partition(tile, is_perturbed)

    def differentiate_sum(compute_sum: Callable[[_Tile], State], point: _Tile, directions: _Tile) -> PyTree:
        return jax.jvp(lambda point: compute_sum(eqx.combine(point, fixed)), (point,), (directions,))

    # Without the checkpoint, reverse mode would allocate the guarded sum's residuals even when it does not run.
    sum_guarded = functools.partial(_sum_guarded, compute_sum=compute_reversible_drift)
    differentiate_guarded = jax.checkpoint(functools.partial(differentiate_sum, sum_guarded), prevent_cse=False)
    differentiate_factorized = functools.partial(differentiate_sum, _sum_factorized)
    if has_custom_jvp:
        return differentiate_guarded(perturbed, directions)
    # Reverse mode needs a predicate that does not depend on the tangents, so a fixed direction tests the derivative.
    probe = differentiate_factorized(lax.stop_gradient(perturbed), jax.tree.map(jnp.ones_like, perturbed))
    return lax.cond(_has_non_finite(probe), differentiate_guarded, differentiate_factorized, perturbed, directions)


def _has_non_finite(tree: PyTree) -> jax.Array:
    """One predicate for the tile and any enclosing `vmap`, under which `cond` would otherwise run both branches."""
    total = sum(lax.stop_gradient(leaf).sum() for leaf in jax.tree.leaves(tree))
    return eqxi.unvmap_any(~jnp.isfinite(total))


def _select_first_lane(tree: PyTree) -> PyTree:
    return jax.tree.map(lambda leaf: leaf[..., 0], tree)


def _trace_round(model: Match, state: State) -> core.ClosedJaxpr:
    """All that the rules compute in a round. The inputs are the leaves of the state, and then those of the event."""

    def compute_outputs(state: State, event: Event) -> PyTree:
        chances = [
            rule.chance(player_state, model.make_observation(player, event), model.get_seat(player))
            for player, (rule, player_state) in enumerate(zip(model.rules, state))
        ]
        return model.increment(state, event), chances, model.policy(state)

    return jax.make_jaxpr(compute_outputs)(state, jax.eval_shape(lambda: model.event(state, pick_first_branch)))


def _may_mask_non_finite(round_jaxpr: core.ClosedJaxpr, state_leaf_count: int) -> bool:
    """Whether a value, or its derivative, may be finite on some branches and not on others."""
    program = Program(round_jaxpr)
    random_values = set(program.inputs[state_leaf_count:])
    unbounded_values = set(program.inputs[:state_leaf_count])
    unbounded_values |= {value for value, array in program.constants.items() if _is_non_finite(value.is_traced, array)}
    for operation in program.hoisted_operations + program.loop_operations:
        name = operation.primitive.name
        has_unbounded_input = not unbounded_values.isdisjoint(operation.inputs)
        is_safe = name in POLYNOMIAL_PRIMITIVES or (name in SELECTING_PRIMITIVES and not has_unbounded_input)
        if not random_values.isdisjoint(operation.inputs):
            if not is_safe:
                return True
            random_values.update(operation.outputs)
        if has_unbounded_input or not is_safe:
            unbounded_values.update(operation.outputs)
    return False


def _is_non_finite(is_traced: bool, constant: AnyArray) -> bool:
    """A traced constant is a parameter or a payoff table, which is finite."""
    return not is_traced and not np.isfinite(constant).all()


def _find_custom_calls(jaxpr: core.Jaxpr) -> set[str]:
    names = {equation.primitive.name for equation in jaxpr.eqns} & {"custom_jvp_call", "custom_vjp_call"}
    return names.union(*map(_find_custom_calls, core.subjaxprs(jaxpr)))


def _get_max_array_size(jaxpr: core.ClosedJaxpr) -> int:
    program = Program(jaxpr)
    operations = program.hoisted_operations + program.loop_operations
    return max((value.aval.size for operation in operations for value in operation.outputs), default=0)
