"""Identify user-defined rules and game formulas by their traced jaxprs and constants.

User code can read any mutable Python state, so it is traced again in every public call. Built-in code is not traced.
Sweep manifests record the digests, so a change to what the `_evaluate_*` functions return invalidates existing stores.
"""

import functools
import uuid
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from jaxlearn.compiler.jaxpr_digest import JaxprDigest, hash_values
from jaxlearn.core.arrays import is_floating
from jaxlearn.core.distributions import Distribution
from jaxlearn.core.environment import Environment
from jaxlearn.core.game import Game
from jaxlearn.core.parameters import replace_fields
from jaxlearn.core.rule import EnvironmentView, Observation, Rule
from jaxlearn.core.stochastic_game import StochasticGame
from jaxlearn.core.types import PyTree
from jaxlearn.core.user_code import has_user_code, is_user_defined
from jaxlearn.models.branches import pick_first_branch
from jaxlearn.models.model import Model, RangedSeat
from jaxlearn.models.validation.rule_outputs import compute_initial_state

SeatShape = tuple[int, ...]
"""The shape of `Seat.payoffs`."""

_TRACE_CACHE_KEY = jax.make_user_context()
_call_cache: ContextVar[dict[object, "Fingerprint"] | None] = ContextVar("fingerprint_cache", default=None)


@dataclass(frozen=True)
class Fingerprint:
    """Equal fingerprints of pytrees with one structure imply equal programs.

    Attributes:
        digest: The digest of the jaxprs, or "" without user code. It can differ between versions of JAX.
        constants: The digest of their constants alone.
        opaque: What `digest` does not cover: host callbacks, and a unique token for code that was not traced.
    """

    digest: str = ""
    constants: str = ""
    opaque: tuple[object, ...] = ()


def compute_fingerprint(tree: PyTree, seat_shapes: Iterable[SeatShape] = ()) -> Fingerprint:
    """The fingerprint of the models, games and rules in `tree`, whose numbers may be tracers.

    A rule outside a model is traced for each of `seat_shapes`. Without them, and for any other user-defined callable,
    the result equals no other fingerprint, so a cache that is keyed on it misses.
    """
    if not has_user_code(tree):
        return Fingerprint()
    nodes = jax.tree.leaves(tree, is_leaf=lambda node: isinstance(node, Model | Game | Rule))
    with cache_fingerprints():
        fingerprints = [fingerprint for node in nodes for fingerprint in _fingerprint_node(node, sorted(seat_shapes))]
    return Fingerprint(
        hash_values(*(fingerprint.digest for fingerprint in fingerprints)),
        hash_values(*(fingerprint.constants for fingerprint in fingerprints)),
        sum((fingerprint.opaque for fingerprint in fingerprints), ()),
    )


@contextmanager
def cache_fingerprints() -> Iterator[None]:
    """Trace each user-defined rule or formula once in this block, in which the state that it reads is constant."""
    cache = _call_cache.get()
    token = _call_cache.set({} if cache is None else cache)
    try:
        yield
    finally:
        _call_cache.reset(token)


def _fingerprint_node(
    node: object, seat_shapes: Sequence[SeatShape], game_state_count: int = 1
) -> Iterator[Fingerprint]:
    if not has_user_code(node):
        return
    if isinstance(node, Model):
        shape = node.game.shape
        for player, rule in enumerate(node.rules):
            yield from _fingerprint_node(
                rule, [(shape[player], *shape[:player], *shape[player + 1 :])], node.game.state_count
            )
        yield from _fingerprint_node(node.game, ())
        if is_user_defined(node) or is_user_defined(node.game):
            yield _fingerprint_call(_evaluate_round, node, np.int32(1))
    elif isinstance(node, Game):
        yield _fingerprint_call(_evaluate_payoffs, node)
    elif isinstance(node, Rule) and seat_shapes:
        for shape in seat_shapes:
            make_float: Callable[..., PyTree] = functools.partial(jax.ShapeDtypeStruct, dtype=np.float64)
            vector = make_float(shape[:1])
            seat = RangedSeat(make_float(shape), vector, (make_float(()), make_float(())))
            observation = Observation(vector, make_float(()), vector, tuple(make_float((size,)) for size in shape[1:]))
            environment = Environment(shape, node.get_memory_length(), game_state_count)
            has_greedy_action = type(node).get_greedy_action is not Rule.get_greedy_action and is_user_defined(node)
            if environment.size > 1 or environment.memory or node.observes_first_round() or has_greedy_action:
                view = EnvironmentView(environment, environment.decode_index(0), make_float((game_state_count, *shape)))
                seat = replace_fields(seat, view=view)
                yield _fingerprint_call(_evaluate_observing_rule, node, seat, observation, np.int32(0))
            else:
                yield _fingerprint_call(_evaluate_rule, node, seat, observation)
    else:
        yield _make_unique_fingerprint()


def _fingerprint_call(function: Callable[..., PyTree], *arguments: PyTree) -> Fingerprint:
    """The fingerprint of `function(*arguments)`, which does not depend on the values of their numbers."""
    abstract_arguments = jax.tree.map(_make_abstract, arguments)
    leaves, treedef = jax.tree.flatten(abstract_arguments)
    key = function, treedef, tuple((type(leaf), leaf) for leaf in leaves)
    cache = _call_cache.get()
    assert cache is not None
    try:
        if key not in cache:
            cache[key] = _trace_fingerprint(function, abstract_arguments)
        return cache[key]
    except Exception:
        # User code can raise anything. The caller's own trace raises the same error, and adds context to it.
        return _make_unique_fingerprint()


def _trace_fingerprint(function: Callable[..., PyTree], abstract_arguments: tuple[PyTree, ...]) -> Fingerprint:
    dynamic, static = eqx.partition(abstract_arguments, lambda leaf: isinstance(leaf, jax.ShapeDtypeStruct))

    def trace_digest() -> JaxprDigest:
        with jax.enable_x64(True):
            return JaxprDigest(jax.make_jaxpr(lambda leaves: function(*eqx.combine(leaves, static)))(dynamic))

    digest = trace_digest()
    if digest.has_user_subjaxpr:
        # jit, cond and scan cache the trace of a function that is passed to them. A new context bypasses those caches.
        cached_digest = digest
        with _TRACE_CACHE_KEY(uuid.uuid4()):
            digest = trace_digest()
        if digest.hexdigest != cached_digest.hexdigest:
            jax.clear_caches()
    return Fingerprint(digest.hexdigest, hash_values(*sorted(digest.constant_hashes)), tuple(digest.callbacks))


def _make_unique_fingerprint() -> Fingerprint:
    return Fingerprint(opaque=(uuid.uuid4(),))


def _make_abstract(leaf: PyTree) -> PyTree:
    """The shape and dtype of a number or array, with all floats as float64. Any other leaf is unchanged."""
    if is_floating(leaf):
        return jax.ShapeDtypeStruct(np.shape(leaf), np.float64)
    return jax.ShapeDtypeStruct(leaf.shape, leaf.dtype) if eqx.is_array(leaf) else leaf


def _evaluate_payoffs(game: Game) -> PyTree:
    return (game.transition_payoffs, game.transitions) if isinstance(game, StochasticGame) else game.all_payoffs


def _evaluate_rule(rule: Rule, seat: RangedSeat, observation: Observation) -> PyTree:
    """The results of every method of `rule` that JAX traces, and the structure and domain of its state as bytes."""

    def evaluate_methods(state: PyTree) -> tuple[PyTree, PyTree]:
        coin_probabilities = rule.chance(state, observation, seat)
        coin = None if coin_probabilities is None else jnp.zeros(len(coin_probabilities))
        increment = rule.increment(state, replace_fields(observation, coin=coin), seat)
        return increment, (coin_probabilities, rule.policy(state, seat), rule.logits(state, seat))

    state = jax.tree.map(jnp.asarray, rule.init(seat))
    results = [evaluate_methods(state)]
    if not all(map(is_floating, jax.tree.leaves(state))):  # A float increment promotes an integer state.
        results.append(evaluate_methods(jax.tree.map(jnp.add, state, results[0][0])))
    state_metadata = repr((jax.tree.structure(state), jax.tree.leaves(rule.state_domain())))
    return state, results, np.frombuffer(state_metadata.encode(), np.uint8)


def _evaluate_observing_rule(rule: Rule, seat: RangedSeat, observation: Observation, index: jax.Array) -> PyTree:
    """`_evaluate_rule` and the greedy action, in the observed state `index`."""
    assert seat.view is not None
    state = seat.view.environment.decode_index(index)._replace(is_first_round=index % 2)
    seat = replace_fields(seat, view=replace_fields(seat.view, state=state))
    observation = replace_fields(observation, next_observed_state=index + 1)
    greedy_action = rule.get_greedy_action(jax.tree.map(jnp.asarray, rule.init(seat)), seat)
    return _evaluate_rule(rule, seat, observation), greedy_action, rule.observes_first_round()


def _evaluate_round(model: Model, step: jax.Array) -> PyTree:
    """One step of `model`, and the distributions that it draws from."""
    distributions: list[Distribution | jax.Array] = []

    def record_distributions(step_distributions: Sequence[Distribution | jax.Array]) -> tuple[jax.Array, ...]:
        distributions.extend(step_distributions)
        return pick_first_branch(step_distributions)

    model = model.cast()
    return model.play_step(
        compute_initial_state(model), model.init_matching_state(), step, record_distributions
    ), distributions
