"""Detect whether a round changed a player's greedy action in any observed state."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np

from jaxlearn.compiler.jaxpr_ir import Operation, Value, select_live_operations
from jaxlearn.compiler.scalar_rules import ELEMENTWISE_PRIMITIVES
from jaxlearn.compiler.sparsity import DataflowGraph, Window
from jaxlearn.core.parameters import replace_fields
from jaxlearn.core.rule import Observation, Rule, Seat, State
from jaxlearn.core.types import PyTree


def detect_greedy_change(
    rule: Rule, seat: Seat, observation: Observation, state: State, next_state: State
) -> jax.Array:
    """Whether `rule` has another greedy action in `next_state` than in `state`, after a round played at `seat`.

    This takes constant time if the rule's jaxpr shows that a round affects only the state that it visits. Otherwise
    it compares all observed states. `observation` gives only shapes.
    """

    def compare_actions(seat: Seat, next_state: State) -> jax.Array:
        return rule.get_greedy_action(state, seat) != rule.get_greedy_action(next_state, seat)

    if seat.observed_state_count == 1:
        return compare_actions(seat, next_state)
    if _is_update_local(rule, seat, observation, state):
        # The scalars do not matter, and with their old values the work on them is shared with the policy.
        return compare_actions(seat, jax.tree.map(lambda old, new: new if new.ndim else old, state, next_state))
    indices = jnp.arange(seat.observed_state_count, dtype=np.int32)
    return jax.vmap(lambda index: compare_actions(_move_seat(seat, index), next_state))(indices).any()


def _move_seat(seat: Seat, observed_state: jax.Array) -> Seat:
    assert seat.view is not None
    components = seat.view.environment.decode_index(observed_state)
    view = replace_fields(seat.view, state=components)
    return replace_fields(seat, view=view, payoffs=jnp.asarray(seat.state_payoffs)[components.game_state])


def _is_update_local(rule: Rule, seat: Seat, observation: Observation, state: State) -> bool:
    """Whether the greedy action reads each changing part of `state` only at the index at which a round writes it."""

    def evaluate_rule(state: State, index: jax.Array, observation: Observation) -> PyTree:
        visited_seat = _move_seat(seat, jax.lax.clamp(np.int32(0), index, np.int32(seat.observed_state_count - 1)))
        components = jax.tree.leaves((visited_seat.game_state, visited_seat.last_actions))
        return (
            jax.tree.leaves(rule.increment(state, observation, visited_seat)),
            rule.get_greedy_action(state, visited_seat),
            visited_seat.observed_state,
            [component for component in components if isinstance(component, jax.Array)],
        )

    closed_jaxpr, shapes = jax.make_jaxpr(evaluate_rule, return_shape=True)(state, np.int32(0), observation)
    graph = DataflowGraph(closed_jaxpr)
    increments, greedy_action, index, components = jax.tree.unflatten(jax.tree.structure(shapes), graph.outputs)
    peak = graph.find_index_source(greedy_action)
    for policy in graph.get_operands(peak, "argmax"):  # Exploration scales the peak, but does not move it.
        peak = next(iter(graph.find_peaks(policy) or []), peak)
    for leaf, increment in zip(graph.inputs, increments):
        operations, inputs = select_live_operations(graph.operations, [greedy_action if leaf.aval.shape else peak])
        writes = graph.find_support(increment)
        if leaf not in inputs or writes == []:
            continue
        reads = _find_read_windows(graph, operations, leaf)
        if writes is None or reads is None:
            return False
        for read, write in itertools.product(reads, writes):
            sources = _find_shared_indices(graph, read, write, leaf.aval.shape)
            if index not in sources and not sources >= set(components):
                return False
    return True


def _find_read_windows(graph: DataflowGraph, operations: list[Operation], table: Value) -> list[Window] | None:
    """The windows in which `operations` read `table` or an elementwise function of it, or `None` if not known."""
    tables = {table}
    windows = []
    for operation in operations:
        if tables.isdisjoint(operation.inputs):
            continue
        output = operation.outputs[0]
        if operation.primitive.name in ELEMENTWISE_PRIMITIVES and output.aval.shape == table.aval.shape:
            tables.add(output)
        elif (source := graph.match_slice(output)) and source[0] in tables:
            windows.append(source[1])
        else:
            return None
    return windows or None


def _find_shared_indices(graph: DataflowGraph, read: Window, write: Window, shape: tuple[int, ...]) -> set[Value]:
    """The indices that both windows have on one axis. A read clamps an index, so it must be known to be in range."""
    return {
        graph.find_index_source(start)
        for start, other, size in zip(read, write, shape)
        if start and other and graph.is_in_range(start, size)
        if graph.find_index_source(start) is graph.find_index_source(other)
    }
