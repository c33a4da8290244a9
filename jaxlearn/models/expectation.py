"""Exact expectations over one round, by enumerating its branches. The functions are pure, and take a cast model."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxlearn.core.distributions import Normal
from jaxlearn.core.errors import InputError
from jaxlearn.core.rule import State
from jaxlearn.core.types import AnyArray, PyTree
from jaxlearn.models.branches import Branch, EventSource, evaluate_branch, get_draw_sizes
from jaxlearn.models.model import AnyDistribution, Event, Model, Pick

MAX_BRANCHES = 2**18
BRANCH_BATCH_SIZE = 2**10
MIN_SHARED_NOISE_NODES = 49
"""The least number of quadrature nodes for a Gaussian draw that all players share."""

type BatchReducer = Callable[[Event, jax.Array], PyTree]
"""Maps a batch of events and their probabilities to that batch's term of a sum."""


def get_enumerable_draw_sizes(model: EventSource) -> tuple[int, ...]:
    """`get_draw_sizes(model)`. Raises `InputError` if a round has more than `MAX_BRANCHES` branches."""
    draw_sizes = get_draw_sizes(model)
    if math.prod(draw_sizes) > MAX_BRANCHES:
        raise InputError(
            f"A round of this model has {math.prod(draw_sizes):,} branches; exact expectations are limited to "
            f"{MAX_BRANCHES:,}. For a Monte Carlo estimate, call drift or covariance with samples=100_000, or simulate."
        )
    return draw_sizes


def sum_over_branches(model: EventSource, state: State, reduce_batch: BatchReducer) -> PyTree:
    """The sum of `reduce_batch(events, probabilities)` over batches that cover every branch of a round."""
    draw_sizes = get_enumerable_draw_sizes(model)
    branch_count = math.prod(draw_sizes)

    def evaluate_batch(branches: AnyArray, mask: AnyArray | bool = True) -> PyTree:
        events, probabilities = jax.vmap(lambda branch: evaluate_branch(model, state, branch))(branches)
        return reduce_batch(events, jnp.where(mask, probabilities, 0))

    batch_size = min(branch_count, BRANCH_BATCH_SIZE)
    batch_count = math.ceil(branch_count / batch_size)
    # The last batch is padded with repeated branches, whose probabilities are masked to 0.
    flat_indices = np.arange(batch_count * batch_size).reshape(batch_count, batch_size)
    branches = np.stack(np.unravel_index(flat_indices % branch_count, draw_sizes), -1).astype(np.int32)
    if batch_count == 1:
        return evaluate_batch(branches[0])
    return sum_over_batches(lambda batch: evaluate_batch(*batch), (branches, flat_indices < branch_count))


def sum_over_batches(function: Callable[[PyTree], PyTree], batches: PyTree) -> PyTree:
    """The sum of `function(batch)` over the leading axis of `batches`, accumulated sequentially."""
    output_shapes = jax.eval_shape(function, jax.tree.map(lambda leaf: leaf[0], batches))

    def add_batch(total: PyTree, batch: PyTree) -> tuple[PyTree, None]:
        return jax.tree.map(jnp.add, total, function(batch)), None

    return lax.scan(add_batch, jax.tree.map(jnp.zeros_like, output_shapes), batches)[0]


def compute_increments(model: Model, state: State, events: Event, probabilities: jax.Array) -> State:
    """The increment for each of a batch of events. It is 0 where it is not finite and the probability is 0."""

    def compute_increment(event: Event, probability: jax.Array) -> State:
        return jax.tree.map(functools.partial(_mask_undefined, probability), model.increment(state, event))

    return jax.vmap(compute_increment)(events, probabilities)


def compute_drift(model: Model, state: State, sum_over_events: Callable[..., PyTree] = sum_over_branches) -> State:
    """The expected increment of `state` in one round: `sum(P(event) * increment(state, event))` over all events.

    `sum_over_events` has the signature of `sum_over_branches`, and may be a Monte Carlo estimate of it.
    """

    def weight_increment(event: Event, probability: jax.Array) -> State:
        increment = model.increment(state, event)
        return jax.tree.map(lambda leaf: _multiply_masked(probability, jnp.asarray(leaf)), increment)

    def reduce_batch(events: Event, probabilities: jax.Array) -> State:
        return jax.tree.map(lambda terms: terms.sum(0), jax.vmap(weight_increment)(events, probabilities))

    return sum_over_events(_SharedNoiseModel(model), state, reduce_batch)


def compute_reversible_drift(model: Model, state: State) -> State:
    """`compute_drift` in a slower form, whose reverse-mode derivative is finite despite undefined increments.

    A zero cotangent times the infinite derivative of such an increment is NaN. So the increment is held constant, and
    the rule is differentiated at another event of the batch instead.
    """
    compute_batch = jax.vmap(model.increment, (None, 0))

    def reduce_batch(events: Event, probabilities: jax.Array) -> State:
        increments = jax.tree.map(lax.stop_gradient, compute_batch(state, events))

        def sum_player_terms(player: int) -> State:
            is_finite = jax.vmap(_is_tree_finite, axis_size=len(probabilities))(increments[player])
            is_defined = is_finite | (probabilities != 0)
            indices = jnp.where(is_defined, jnp.arange(len(probabilities)), jnp.argmax(is_finite))

            def weight_increment(probability: jax.Array, is_defined: jax.Array, safe: State, constant: State) -> State:
                return probability * jnp.where(is_defined, safe, _mask_undefined(probability, constant))

            return jax.tree.map(
                lambda *leaves: jax.vmap(weight_increment)(probabilities, is_defined, *leaves).sum(0),
                compute_batch(state, jax.tree.map(lambda leaf: leaf[indices], events))[player],
                increments[player],
            )

        return tuple(map(sum_player_terms, range(len(state))))

    return sum_over_branches(_SharedNoiseModel(model), state, reduce_batch)


def _is_tree_finite(tree: PyTree) -> jax.Array:
    return jnp.array([jnp.isfinite(leaf).all() for leaf in jax.tree.leaves(tree)], bool).all()


def get_drift_draw_sizes(model: Model) -> tuple[int, ...]:
    """The draw sizes of the branches that `compute_drift_term` accepts."""
    return get_enumerable_draw_sizes(_SharedNoiseModel(model))


def compute_drift_term(model: Model, state: State, branch: Branch) -> State:
    """One branch's term of the drift. Unlike `compute_drift`, it may be NaN on a branch of probability 0."""
    event, probability = evaluate_branch(_SharedNoiseModel(model), state, branch)
    return jax.tree.map(lambda leaf: probability * leaf, model.increment(state, event))


class _SharedNoiseModel(NamedTuple):
    """`model` with one draw of Gaussian payoff noise for all players, which leaves far fewer branches.

    A player observes only its own payoff, so the drift is unchanged. The covariance is not.
    """

    model: Model

    def cast(self) -> "_SharedNoiseModel":
        return _SharedNoiseModel(self.model.cast())

    def init(self) -> State:
        return self.model.init()

    def event(self, state: State, pick: Pick) -> Event:
        def pick_shared_noise(distributions: Sequence[AnyDistribution]) -> tuple[jax.Array, ...]:
            if distributions and all(isinstance(distribution, Normal) for distribution in distributions):
                return pick([Normal(max(distributions[0].size, MIN_SHARED_NOISE_NODES))]) * len(distributions)
            return pick(distributions)

        return self.model.event(state, pick_shared_noise)


def _mask_undefined(probability: jax.Array, increment: jax.Array) -> jax.Array:
    """Zero a non-finite increment of probability 0, as from a rule that divides by the chosen action's probability."""
    return jnp.where(jnp.isfinite(increment) | (probability != 0), increment, 0)


@jax.custom_jvp
def _multiply_masked(probability: jax.Array, increment: jax.Array) -> jax.Array:
    """`probability * _mask_undefined(probability, increment)` in fewer operations.

    The derivative uses the full form, because it depends on the increment even where the probability is 0.
    """
    return jnp.where(probability != 0, probability * increment, 0)


@_multiply_masked.defjvp
def _multiply_masked_jvp(primals: Sequence[jax.Array], tangents: Sequence[jax.Array]) -> tuple[jax.Array, jax.Array]:
    return jax.jvp(
        lambda probability, increment: probability * _mask_undefined(probability, increment), primals, tangents
    )
