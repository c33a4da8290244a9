"""Evaluate the drift and its Jacobian for the root finders, which run on the host."""

import copy
import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxlearn.core.types import ParameterValues
from jaxlearn.equilibrium.root import Vector, Vectors
from jaxlearn.equilibrium.simplices import mix_with_uniform
from jaxlearn.models import parameter_names
from jaxlearn.models.expectation import compute_increments, sum_over_branches
from jaxlearn.models.model import Event, Model
from jaxlearn.ode.arguments import call_with_model
from jaxlearn.ode.state_vector import flatten_state
from jaxlearn.ode.system import OdeSystem, build_system
from jaxlearn.rules import Cross
from jaxlearn.runtime.function_batching import BatchedFunction

MAX_SERIAL_POINT_COUNT = 2048
INTERIOR_OFFSET = 1e-100
"""A rule may be constant at a pure state, so the Jacobian is evaluated with probabilities of at least this value."""
MIN_JACOBIAN_ENTRY = INTERIOR_OFFSET**0.75
"""Smaller entries are artifacts of `INTERIOR_OFFSET`."""
PERTURBATION_SIZE = 1e-3
MIN_REINFORCEMENT = 1e-14


class DriftLinearization(NamedTuple):
    """The drift near each of several states.

    Attributes:
        drift: The expected increment, indexed [point, entry].
        jacobian: Its derivative, indexed [point, entry of the drift, entry of the state].
        mean_step: The expected absolute increment, which is the scale of the drift's rounding error.
        policies: All players' policies, concatenated.
    """

    drift: np.ndarray
    jacobian: np.ndarray
    mean_step: np.ndarray
    policies: np.ndarray


class DriftEvaluator:
    """The compiled `DriftLinearization` of a model, at one or more grid points of a sweep.

    Args:
        model: An autonomous model.
        values: The parameters that override the model's, each with one row per grid point.
        threads: The number of threads for large calls; by default one per core.
    """

    def __init__(self, model: Model, values: dict[str, np.ndarray] | None = None, threads: int | None = None) -> None:
        self.model = model
        self.system = build_system(model)
        self.vectorizer = self.system.vectorizer
        self._values = values or {}
        self._threads = threads
        example = self._values, np.zeros((1, self.vectorizer.size))
        self._linearize = BatchedFunction(_linearize_drift, (self.system, model), example, max_lane_count=1)

    def __call__(self, vectors: Vectors, grid_indices: np.ndarray | int = 0) -> DriftLinearization:
        """The linearization at each of `vectors`, with the parameters of the corresponding grid point."""
        grid_indices = np.broadcast_to(grid_indices, len(vectors))
        values = {name: column[grid_indices] for name, column in self._values.items()}
        threads = self._threads if len(vectors) > MAX_SERIAL_POINT_COUNT else 1
        return self._linearize((values, vectors), threads=threads)

    def compute_policies(self, vectors: Vectors) -> np.ndarray:
        """All players' policies at each of `vectors`, concatenated."""
        if all(type(rule) is Cross for rule in self.model.rules):  # The state is the policy, so skip the Jacobian.
            return np.hstack(
                [vectors[:, self.vectorizer.leaf_slices[index]] for index in self.model.population_indices]
            )
        return self(vectors).policies

    def split_grid_points(self) -> list["DriftEvaluator"]:
        """One evaluator for each grid point. All share this one's compilation."""
        evaluators = [copy.copy(self) for _ in range(max(map(len, self._values.values()), default=1))]
        for index, evaluator in enumerate(evaluators):
            evaluator._values = {name: column[index : index + 1] for name, column in self._values.items()}
            evaluator.model = parameter_names.assign_parameters(
                self.model, {name: column[index] for name, column in self._values.items()}
            )
        return evaluators

    @functools.cached_property
    def initial_vector(self) -> Vector:
        return call_with_model(_get_initial_vector, self.system, self.model)

    @property
    def entry_scales(self) -> Vector:
        """The typical magnitude of each entry: 1 for probabilities, and otherwise the largest absolute payoff."""
        return np.where(self.vectorizer.in_simplex, 1, np.abs(self.model.game.payoffs).max() or 1)

    def is_self_reinforcing(self, vector: Vector) -> bool:
        """Whether every round that is possible at this pure state would move all nearby learners towards it."""
        perturbed = mix_with_uniform(self.vectorizer, vector, PERTURBATION_SIZE)
        arguments = self.system, self.model, vector, perturbed
        return bool(call_with_model(_compute_non_reinforcement_probability, *arguments) == 0)


def _get_initial_vector(system: OdeSystem, model: Model) -> jax.Array:
    return system.get_initial_position(model.cast())


def _linearize_drift(system: OdeSystem, model: Model, point: tuple[ParameterValues, jax.Array]) -> DriftLinearization:
    values, vector = point
    model = parameter_names.assign_parameters(model, values).cast()
    vectorizer = system.vectorizer
    state = vectorizer.project_state(vector)

    def compute_projected_drift(unprojected: jax.Array) -> jax.Array:
        return vectorizer.compute_drift(model, flatten_state(vectorizer.project_state(unprojected)))

    def sum_absolute_increments(events: Event, probabilities: jax.Array) -> jax.Array:
        return probabilities @ jnp.abs(jax.vmap(flatten_state)(compute_increments(model, state, events, probabilities)))

    interior_vector = jnp.where(vectorizer.in_simplex, jnp.maximum(vector, INTERIOR_OFFSET), vector)
    jacobian = jax.jacfwd(compute_projected_drift)(interior_vector)
    jacobian = jnp.where(vectorizer.in_simplex[:, None] & (jnp.abs(jacobian) < MIN_JACOBIAN_ENTRY), 0, jacobian)
    drift = vectorizer.compute_drift(model, vector)
    mean_step = sum_over_branches(model, state, sum_absolute_increments)
    return DriftLinearization(drift, jacobian, mean_step, flatten_state(model.policy(state)))  # type: ignore[arg-type]


def _compute_non_reinforcement_probability(
    system: OdeSystem, model: Model, vector: jax.Array, perturbed_vector: jax.Array
) -> jax.Array:
    """The probability at `vector` of a round that, at `perturbed_vector`, does not reinforce some learner's action."""
    model = model.cast()
    state = system.vectorizer.project_state(vector)
    perturbed = system.vectorizer.project_state(perturbed_vector)
    learning_players = [
        player
        for player, player_state in enumerate(state)
        if flatten_state(player_state).size and model.game.shape[player] > 1
    ]

    def is_non_reinforcing(event: Event) -> jax.Array:
        before = model.policy(perturbed)
        after = model.policy(jax.tree.map(jnp.add, perturbed, model.increment(perturbed, event)))
        gains = [(after[player] - before[player])[event.actions[player]] for player in learning_players]
        return ~(jnp.array(gains) > MIN_REINFORCEMENT).all()

    def sum_probabilities(events: Event, probabilities: jax.Array) -> jax.Array:
        return (probabilities * jax.vmap(is_non_reinforcing)(events)).sum()

    return sum_over_branches(model, state, sum_probabilities)
