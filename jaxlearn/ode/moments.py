"""The mean and covariance of one round's change of state."""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxlearn.core.arrays import is_traced
from jaxlearn.core.distributions import Distribution, Uniform
from jaxlearn.core.domains import REAL, SIMPLEX
from jaxlearn.core.errors import InputError, truncate_repr, validate_integer
from jaxlearn.core.rule import State
from jaxlearn.core.types import AnyArray, ParameterValues, PyTree
from jaxlearn.models import parameter_names
from jaxlearn.models.averaging import require_averaged_model
from jaxlearn.models.expectation import (
    BRANCH_BATCH_SIZE,
    BatchReducer,
    compute_drift,
    compute_increments,
    sum_over_batches,
    sum_over_branches,
)
from jaxlearn.models.labels import strip_labels
from jaxlearn.models.model import Event, Model
from jaxlearn.models.validation.rule_outputs import compute_initial_state
from jaxlearn.ode.arguments import Starts, call_with_model, require_changing_payoffs, validate_starts
from jaxlearn.ode.state_vector import compute_exact_drift, flatten_state

MAX_SAMPLES = 10**9
START_BATCH_SIZE = 64

type BranchSum = Callable[[Model, State, BatchReducer], PyTree]
"""The exact sum over a round's branches, or a Monte Carlo estimate of it."""
type Moment = Callable[[Model, State, BranchSum], PyTree]


def drift(
    model: Model,
    state: State = None,
    *,
    starts: Starts | None = None,
    round: int | float = 1,
    samples: int | float | None = None,
    seed: int = 0,
) -> tuple[State, ...]:
    """Each player's expected change of state in one round, exactly, in the shape of its state.

    It works inside `jit`, `vmap` and `grad`.

    Args:
        model: The game and the rules, such as `Match(game, rule)`.
        state: Each player's state; by default the one at the model's start.
        starts: Many starts, as one array of shape (runs, actions) a player. The result then leads with the runs.
        round: The round whose payoffs apply, in a game whose payoffs change.
        samples: Estimate from this many sampled rounds, for a model with too many branches to enumerate.
        seed: The seed of those samples.

    Returns:
        A tuple with an entry a player, or a population.

    Example:
        >>> import jaxlearn as jl
        >>> drift(jl.Match(jl.games.prisoners_dilemma(), jl.rules.BushMosteller(rate=0.5, aspiration=2)))[0]
        array([-0.0625,  0.0625])
    """
    return _evaluate_moment(_compute_mean, model, state, starts, round, samples, seed)


def covariance(
    model: Model,
    state: State = None,
    *,
    starts: Starts | None = None,
    round: int | float = 1,
    samples: int | float | None = None,
    seed: int = 0,
) -> np.ndarray:
    """The covariance of one round's change, over the players' states concatenated.

    The arguments are those of `drift`.

    Returns:
        An array of shape (size, size), which with `starts` leads with the runs.
    """
    return _evaluate_moment(compute_covariance, model, state, starts, round, samples, seed)


def _compute_mean(model: Model, state: State, sum_branches: BranchSum) -> State:
    if sum_branches is sum_over_branches:
        return compute_exact_drift(model, state)
    return jax.tree.map(lambda change: model.steps_per_round * change, compute_drift(model, state, sum_branches))


def compute_covariance(model: Model, state: State, sum_branches: BranchSum = sum_over_branches) -> jax.Array:
    """The pure form of `covariance`, for a cast model."""
    if model.steps_per_round > 1:
        raise InputError(
            "The covariance and the Gaussian band need one group to play in a round. Simulate to measure the spread."
        )
    mean = flatten_state(_compute_mean(model, state, sum_branches))

    def sum_outer_products(events: Event, probabilities: jax.Array) -> jax.Array:
        deviations = jax.vmap(flatten_state)(compute_increments(model, state, events, probabilities)) - mean[None]
        return jnp.matmul((probabilities[:, None] * deviations).T, deviations, precision="highest")

    return sum_branches(model, state, sum_outer_products)


def _evaluate_moment(
    moment: Moment,
    model: Model,
    state: State,
    starts: Starts | None,
    round: int | float,
    samples: int | float | None,
    seed: int,
) -> PyTree:
    model = strip_labels(require_averaged_model(model))
    round = round if is_traced(round) else float(validate_integer("round", round, 1, 2**53))
    if not is_traced(round) and round != 1:
        require_changing_payoffs(model.game, round)
    if state is not None and starts is not None:
        raise InputError("Give either state or starts, not both.")
    values = None if starts is None else validate_starts(model, starts)
    state = None if state is None else _validate_state(model, state)
    samples = None if samples is None else validate_integer("samples", samples, 1, MAX_SAMPLES)
    seed = validate_integer("seed", seed, 0, 2**63 - 1)
    if seed and samples is None:
        raise InputError(f"seed={seed} has no effect without samples, because the exact result draws nothing.")
    return call_with_model(_map_moment, moment, model, state, values, round, samples, np.asarray(seed))


def _map_moment(
    moment: Moment,
    model: Model,
    state: State,
    values: ParameterValues | None,
    round: jax.Array,
    sample_count: int | None,
    seed: jax.Array,
) -> PyTree:
    sum_branches: BranchSum = sum_over_branches
    if sample_count is not None:
        sum_branches = functools.partial(_sum_sampled_branches, sample_count, jax.random.key(seed))

    def evaluate_start(start_values: ParameterValues) -> PyTree:
        cast_model = parameter_names.assign_parameters(model, start_values).cast()
        point = compute_initial_state(cast_model)
        if state is not None:
            point = jax.tree.map(lambda leaf, template: jnp.asarray(leaf, template.dtype), state, point)
        return moment(cast_model.at_round(round), point, sum_branches)

    return evaluate_start({}) if values is None else lax.map(evaluate_start, values, batch_size=START_BATCH_SIZE)


def _sum_sampled_branches(
    sample_count: int, key: jax.Array, model: Model, state: State, summarize: BatchReducer
) -> PyTree:
    """A Monte Carlo estimate of the exact sum over branches."""

    def sample_event(sample_index: jax.Array) -> Event:
        sample_key = jax.random.fold_in(key, sample_index)

        def draw_value(distribution: Distribution | jax.Array) -> jax.Array:
            nonlocal sample_key
            sample_key, draw_key = jax.random.split(sample_key)
            return _sample_branch(draw_key, distribution)

        return model.event(state, lambda distributions: tuple(map(draw_value, distributions)))

    def summarize_batch(first_index: jax.Array) -> PyTree:
        indices = first_index + jnp.arange(BRANCH_BATCH_SIZE)
        return summarize(jax.vmap(sample_event)(indices), jnp.where(indices < sample_count, 1 / sample_count, 0.0))

    return sum_over_batches(summarize_batch, jnp.arange(0, sample_count, BRANCH_BATCH_SIZE))


def _sample_branch(key: jax.Array, distribution: Distribution | jax.Array) -> jax.Array:
    """The value on a branch of `distribution`, drawn with that branch's probability."""
    if isinstance(distribution, Uniform):
        return jax.random.randint(key, (), 0, distribution.size - distribution.excluded, np.int32)
    indices = np.arange(distribution.size, dtype=np.int32)
    if not isinstance(distribution, Distribution):
        return jax.random.choice(key, indices, p=distribution)
    values, probabilities = jax.vmap(distribution.get_branch)(jnp.asarray(indices))
    return jax.random.choice(key, values, p=probabilities)


def _validate_state(model: Model, state: State) -> State:
    template = jax.eval_shape(lambda: compute_initial_state(model.cast()))
    shapes = jax.tree.map(lambda leaf: leaf.shape, template)
    shape_error = InputError(
        f"state must hold each player's state, with the shapes {shapes}, not {truncate_repr(state)}."
    )

    def validate_leaf(domain: object, expected: jax.ShapeDtypeStruct, leaf: PyTree) -> AnyArray:
        array = (
            jnp.asarray(leaf)
            if is_traced(leaf)
            else (SIMPLEX if domain == SIMPLEX else REAL).validate_array("state", leaf)
        )
        if array.shape != expected.shape:
            raise shape_error
        if not is_traced(array) and expected.dtype.kind in "iu" and (array % 1).any():
            raise InputError(f"state has {truncate_repr(array.tolist())} in a part that the rule keeps as integers.")
        return array

    def validate_subtree(domain: object, expected: PyTree, subtree: PyTree) -> PyTree:
        return jax.tree.map(functools.partial(validate_leaf, domain), expected, subtree)

    try:
        domains = tuple(rule.state_domain() for rule in model.rules[: len(template)])
        return jax.tree.map(validate_subtree, domains, template, tuple(state))
    except (ValueError, TypeError) as error:
        raise error if isinstance(error, InputError) else shape_error from None
