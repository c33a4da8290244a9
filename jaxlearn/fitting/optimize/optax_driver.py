"""Run the caller's optax optimizer from each start, in one compiled loop.

The optimizer sees an unconstrained, differentiable loss: the negative log posterior per trial, as a function of `x` in

    position = center + half_width * sin(x / half_width)

Unlike a sigmoid, the sine reaches the bounds of the search at a finite `x`.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Float, Int

from jaxlearn.core.choices import concatenate_ranges
from jaxlearn.core.errors import InputError, truncate_repr
from jaxlearn.core.types import AnyArray, ParameterValues, PyTree
from jaxlearn.fitting.likelihood.evaluator import LikelihoodEvaluator
from jaxlearn.fitting.likelihood.objective import SequenceGroups
from jaxlearn.fitting.likelihood.panels import split_into_panels
from jaxlearn.fitting.likelihood.problem import Problem
from jaxlearn.fitting.optimize.search import Optima
from jaxlearn.fitting.parameters.coordinates import assemble_parameters
from jaxlearn.fitting.parameters.space import ParameterSpace, RoleCoordinates
from jaxlearn.fitting.parameters.transforms import Transform
from jaxlearn.runtime.compilation import call_compiled

if TYPE_CHECKING:
    import optax

PRIOR_GRID_SIZE = 2**14
MIN_LOG_PRIOR = -1e12
GRADIENT_NORM_TOLERANCE = 1e-7
MAX_CONCURRENT_TRIALS = 2**21
"""Limits the searches that run at once, since reverse mode stores the rule's state at each of their trials."""


@dataclass(frozen=True)
class _DriverSpec:
    """The static arguments of the compiled loop. It is not a pytree, so the optimizer is compared by identity."""

    optimizer: "optax.GradientTransformation"
    transforms: tuple[Transform, ...]
    max_steps: int
    batch_size: int


class _PanelLikelihood(NamedTuple):
    evaluator: LikelihoodEvaluator
    coordinates: RoleCoordinates
    fixed_parameters: ParameterValues


class _PriorTable(NamedTuple):
    """The log density of coordinate `axis` on a grid of positions, since a prior need not be a JAX function."""

    axis: int
    positions: AnyArray
    log_densities: AnyArray


class _SearchInputs(NamedTuple):
    """The start, the bounds and the data of a search.

    Attributes:
        sequence_indices: For each panel, the index in its evaluator of each of the group's sequences.
        weights: For each panel, the weights of those. Padding and the sequences of other panels have weight 0.
        trial_count: The weighted number of trials in the group.
    """

    position: Float[AnyArray, "*searches coordinates"]
    lower: Float[AnyArray, "*searches coordinates"]
    upper: Float[AnyArray, "*searches coordinates"]
    sequence_indices: list[Int[AnyArray, "*searches sequences"]]
    weights: list[Float[AnyArray, "*searches sequences"]]
    trial_count: Float[AnyArray, "*searches"]


class _LoopState(NamedTuple):
    step_count: jax.Array | int
    x: jax.Array
    optimizer_state: PyTree
    best_x: jax.Array
    best_loss: jax.Array | float
    gradient_norm: jax.Array | float


def validate_optimizer(optimizer: object) -> None:
    if not (optimizer is None or (hasattr(optimizer, "init") and hasattr(optimizer, "update"))):
        raise InputError(
            f"optimizer must be an optax optimizer such as optax.adam(0.05), not {truncate_repr(optimizer)}."
        )


def maximize_with_optax(
    problem: Problem,
    groups: SequenceGroups,
    group_indices: np.ndarray,
    starts: Optima,
    optimizer: "optax.GradientTransformation",
    max_steps: int,
) -> Optima:
    """Return the best point that `optimizer` visits from each of `starts`, in at most `max_steps` steps."""
    data = problem.data
    space = problem.space
    trials = problem.select_trials()
    panels = split_into_panels(data)
    panel_likelihoods = [
        _PanelLikelihood(
            LikelihoodEvaluator.from_panel(problem.build_replay_template(panel.role), data, trials, panel),
            space.get_role_coordinates(panel.role),
            {"start": problem.starts[panel.role]} if panel.role in problem.starts else {},
        )
        for panel in panels
    ]

    # These arrays have a row for each search.
    searches_per_group = starts.values.shape[1]
    sequences, weights = _pad_groups(groups, np.repeat(group_indices, searches_per_group))
    positions, lower, upper = (a.reshape(len(space), -1).T for a in (starts.positions, starts.lower, starts.upper))
    searches = _SearchInputs(
        positions,
        lower,
        upper,
        [np.searchsorted(panel.sequences, sequences).clip(0, len(panel.sequences) - 1) for panel in panels],
        [weights * np.isin(sequences, panel.sequences) for panel in panels],
        np.maximum((weights * data.length[sequences]).sum(1), 1),
    )

    batch_size = int(np.clip(MAX_CONCURRENT_TRIALS // (sequences.shape[1] * data.length.max()), 1, len(sequences)))
    spec = _DriverSpec(optimizer, space.transforms, max_steps, batch_size)
    seat_shapes = {panel.seat_shape for panel in panels}
    positions, values = call_compiled(
        _run_searches, spec, panel_likelihoods, _tabulate_priors(space), searches, seat_shapes=seat_shapes
    )
    positions = np.clip(positions.T.reshape(starts.positions.shape), starts.lower, starts.upper)
    values = values.reshape(starts.values.shape)
    return starts._replace(positions=positions, values=values, finished=np.isfinite(values))


def _pad_groups(groups: SequenceGroups, group_indices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the sequences and the weights of these groups, as matrices with a zero-padded row for each."""
    offsets = groups.offsets[group_indices]
    sizes = groups.sizes[group_indices]
    rows, entries = concatenate_ranges(offsets, sizes)
    columns = entries - offsets[rows]
    sequences = np.zeros((len(group_indices), sizes.max()), int)
    sequences[rows, columns] = groups.sequences[entries]
    weights = np.zeros(sequences.shape)
    weights[rows, columns] = 1 if groups.weights is None else groups.weights[entries]
    return sequences, weights


def _tabulate_priors(space: ParameterSpace) -> list[_PriorTable]:
    tables = []
    for axis, coordinate in enumerate(space.coordinates):
        if coordinate.prior is not None:
            lower, upper = space.position_bounds[:, axis]
            positions = np.linspace(lower, upper, PRIOR_GRID_SIZE)
            log_densities = coordinate.prior.compute_log_density(coordinate.transform.to_value(positions))
            tables.append(_PriorTable(axis, positions, np.maximum(log_densities, MIN_LOG_PRIOR)))
    return tables


def _run_searches(
    spec: _DriverSpec, panels: list[_PanelLikelihood], priors: list[_PriorTable], searches: _SearchInputs
) -> tuple[jax.Array, jax.Array]:
    """Return the best position of each search, and its log posterior."""
    optimizer = _adapt_optimizer(spec.optimizer, len(spec.transforms))

    def run_search(search: _SearchInputs) -> tuple[AnyArray, AnyArray]:
        center = (search.lower + search.upper) / 2
        half_width = (search.upper - search.lower) / 2

        def to_position(x: jax.Array) -> AnyArray:
            return center + half_width * jnp.sin(x / half_width)

        def compute_loss(x: jax.Array) -> jax.Array:
            return -_compute_log_posterior(spec, panels, priors, search, to_position(x)) / search.trial_count

        def should_continue(state: _LoopState) -> jax.Array | bool:
            return (state.step_count < spec.max_steps) & (state.gradient_norm > GRADIENT_NORM_TOLERANCE)

        def take_step(state: _LoopState) -> _LoopState:
            loss, gradient = jax.value_and_grad(compute_loss)(state.x)
            update, optimizer_state = _update_optimizer(
                optimizer, gradient, state.optimizer_state, state.x, loss, compute_loss
            )
            is_best = loss < state.best_loss
            return _LoopState(
                step_count=state.step_count + 1,
                x=state.x + update,
                optimizer_state=optimizer_state,
                best_x=jnp.where(is_best, state.x, state.best_x),
                best_loss=jnp.where(is_best, loss, state.best_loss),
                gradient_norm=jnp.abs(gradient).max(),
            )

        # The gradient with respect to `x` is 0 on a bound, so the start is moved inside.
        x = jnp.arcsin(jnp.clip((search.position - center) / half_width, -0.999, 0.999)) * half_width
        init = _LoopState(0, x, optimizer.init(x), best_x=x, best_loss=jnp.inf, gradient_norm=jnp.inf)
        final = lax.while_loop(should_continue, take_step, init)
        return to_position(final.best_x), -final.best_loss * search.trial_count

    return lax.map(run_search, searches, batch_size=spec.batch_size)


def _compute_log_posterior(
    spec: _DriverSpec,
    panels: list[_PanelLikelihood],
    priors: list[_PriorTable],
    search: _SearchInputs,
    position: AnyArray,
) -> jax.Array:
    total = sum(jnp.interp(position[prior.axis], prior.positions, prior.log_densities) for prior in priors)
    sequence_count = len(search.weights[0])
    values = [
        jnp.full(sequence_count, transform.to_value(entry)) for transform, entry in zip(spec.transforms, position)
    ]
    for panel, sequence_indices, weights in zip(panels, search.sequence_indices, search.weights):
        indices, slots = panel.coordinates
        parameters: ParameterValues = {
            name: jnp.tile(value, (sequence_count, 1)) for name, value in panel.fixed_parameters.items()
        }
        parameters |= assemble_parameters(slots, [values[index] for index in indices])
        log_likelihoods = panel.evaluator.select_sequences(sequence_indices).compute_log_likelihoods(parameters)
        total += jnp.where(weights > 0, weights * log_likelihoods, 0).sum()
    return jnp.asarray(total)


def _adapt_optimizer(optimizer: "optax.GradientTransformation", size: int) -> "optax.GradientTransformationExtraArgs":
    """Return `optimizer` as one that takes extra arguments and a plain vector of `size` parameters.

    `optax.lookahead` needs a pair of fast and slow parameters, so its slow ones move into the state.
    """
    import optax

    def is_lookahead(node: PyTree) -> bool:
        return isinstance(node, optax.LookaheadState)

    optimizer = optax.with_extra_args_support(optimizer)
    state_shapes = jax.eval_shape(optimizer.init, optax.LookaheadParams.init_synced(jnp.zeros(size)))
    if not any(map(is_lookahead, jax.tree.leaves(state_shapes, is_lookahead))):
        return optimizer

    def init_state(fast: jax.Array) -> PyTree:
        return fast, optimizer.init(optax.LookaheadParams.init_synced(fast))

    def update_state(gradient: jax.Array, state: PyTree, fast: jax.Array, **extra_args: object) -> PyTree:
        slow, inner_state = state
        updates, inner_state = optimizer.update(gradient, inner_state, optax.LookaheadParams(fast, slow), **extra_args)
        return updates.fast, (slow + updates.slow, inner_state)

    return optax.GradientTransformationExtraArgs(init_state, update_state)


def _update_optimizer(
    optimizer: "optax.GradientTransformationExtraArgs",
    gradient: jax.Array,
    state: PyTree,
    params: jax.Array,
    loss: jax.Array,
    loss_fn: Callable[[jax.Array], jax.Array],
) -> tuple[jax.Array, PyTree]:
    """Call `optimizer.update` with the extra arguments that optax's line searches and Hessian estimators take."""

    # A line search passes `value_fn` every extra argument that it does not use itself.
    def value_fn(params: jax.Array, obj_fn: object = None) -> jax.Array:
        return loss_fn(params)

    try:
        return optimizer.update(gradient, state, params, value=loss, grad=gradient, value_fn=value_fn, obj_fn=loss_fn)
    except (TypeError, ValueError, KeyError, AttributeError, IndexError) as error:
        raise InputError(
            "optimizer.update failed on a vector of parameters with the extra arguments value, grad, value_fn and "
            f"obj_fn: {type(error).__name__}: {''.join(str(error).splitlines()[:1])}"
        ) from error
