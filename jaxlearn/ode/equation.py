"""A model's ODE for a tile of orbits, in the solver's coordinates. The last axis of every array is the orbits."""

import functools
from collections.abc import Callable
from dataclasses import dataclass

import jax
import jax.numpy as jnp

from jaxlearn.compiler.factorization import sum_over_branches
from jaxlearn.compiler.scalarize import ScalarizedFunction
from jaxlearn.core.types import ParameterValues
from jaxlearn.models import parameter_names
from jaxlearn.models.model import Model
from jaxlearn.ode.coordinates import Chart, RowMask, Rows, change_coordinates, to_evaluation_point, to_linear
from jaxlearn.ode.factorized_drift import compute_tile_drift
from jaxlearn.ode.system import OdeSystem, Position


@dataclass(frozen=True, eq=False)
class Equation:
    """The functions that the solver needs. A position's first rows are the state, and a chart covers only those.

    Attributes:
        system: The structure of the state.
        atol_scale: For each row, the magnitude below which its error is absolute.
        project: Normalizes the state's probability vectors, in linear coordinates.
        linear_field: The derivative of the system's position, which has been projected, in linear coordinates.
        linear_record: The system's record of a position in linear coordinates.
    """

    system: OdeSystem
    atol_scale: Rows
    project: Callable[[Rows], Rows]
    linear_field: Callable[[Rows], Rows]
    linear_record: Callable[[Rows], Rows]

    def compute_field(self, chart: Chart | None, position: Rows, relaxation_rate: jax.Array | None = None) -> Rows:
        """The derivative of `position`. Without a `chart` all entries are linear.

        The sum of a probability vector is a neutral direction. A `relaxation_rate` makes it decay to 1, since
        rounding would otherwise accumulate in it over the very long steps of an implicit method.
        """
        size = self.system.vectorizer.size
        point = position[:size] if chart is None else to_evaluation_point(chart, position[:size])
        projected = self.project(point)
        field = self.linear_field(replace_state_rows(position, projected))
        if relaxation_rate is not None:
            linear_position = replace_state_rows(position, point)
            residual = jax.vmap(self.system.project_position, -1, -1)(linear_position) - linear_position
            field += relaxation_rate[None] * residual
        drift = field[:size]
        if chart is not None:
            drift /= jnp.where(chart.is_log, projected, 1)
        return replace_state_rows(field, drift)

    def compute_record(self, is_log: RowMask | None, position: Rows) -> Rows:
        if is_log is not None:
            position = replace_state_rows(position, to_linear(is_log, position[: len(is_log)]))
        return self.linear_record(position)

    def change_coordinates(self, was_log: RowMask, is_log: RowMask, position: Rows) -> Rows:
        return replace_state_rows(position, change_coordinates(was_log, is_log, position[: len(is_log)]))

    def find_singular_logarithms(self, was_log: RowMask, point: Rows, position: Rows) -> RowMask:
        """The entries that must stay linear for the sake of other rows. `point` is the state in linear coordinates."""
        return jnp.zeros_like(was_log)


def replace_state_rows(position: Rows, state: Rows) -> Rows:
    return state if len(state) == len(position) else jnp.concatenate([state, position[len(state) :]])


def build_orbit_equation(system: OdeSystem, model: Model) -> Equation:
    """The equation of a tile with one orbit of a cast model. It is differentiable in the model's parameters."""

    def add_orbit_axis(function: Callable[[Position], jax.Array]) -> Callable[[Rows], Rows]:
        return lambda rows: function(rows[:, 0])[:, None]

    return Equation(
        system,
        system.compute_atol_scale(model)[:, None],
        add_orbit_axis(system.vectorizer.project_vector),
        add_orbit_axis(functools.partial(system.compute_vector_field, model)),
        add_orbit_axis(functools.partial(system.compute_record, model)),
    )


def build_tile_equation(
    system: OdeSystem, model: Model, values: ParameterValues, lane_count: int, has_fallback: bool
) -> tuple[Equation, Rows]:
    """The equation of the orbits with the parameter `values` and the payoffs of round 1, and their initial positions.

    `has_fallback` is as in `compute_tile_drift`.
    """

    def assign_values(values: ParameterValues) -> Model:
        return parameter_names.assign_parameters(model, values).cast().at_round(1)

    def map_over_models(method: Callable[[Model], Position]) -> Rows:
        return jax.vmap(lambda values: method(assign_values(values)), -1, -1, axis_size=lane_count)(values)

    def compute_drift(values: ParameterValues, positions: Rows) -> Rows:
        vectorizer = system.vectorizer
        states = jax.vmap(vectorizer.unflatten_state, -1, -1)(positions)
        drifts = compute_tile_drift(model, values, states, has_fallback=has_fallback)
        return jnp.concatenate([leaf.reshape(-1, lane_count) for leaf in jax.tree.leaves(drifts) if leaf.size])

    def vectorize_method(method: Callable[[Model, Position], jax.Array]) -> Callable[..., Rows]:
        return functools.partial(sum_over_branches, lambda _, values, point: method(assign_values(values), point), ())

    def hoist_invariants(function: Callable[..., Rows], example: Rows) -> Callable[[Rows], Rows]:
        return ScalarizedFunction(functools.partial(function, values), example, max_scalar_count=-1)

    start = map_over_models(system.get_initial_position)
    is_drift = system.size == system.vectorizer.size
    field = hoist_invariants(compute_drift if is_drift else vectorize_method(system.compute_vector_field), start)
    project = vectorize_method(lambda _, vector: system.vectorizer.project_vector(vector))
    equation = Equation(
        system,
        map_over_models(system.compute_atol_scale),
        hoist_invariants(project, start[: system.vectorizer.size]),
        field,
        hoist_invariants(vectorize_method(system.compute_record), start),
    )
    return equation, start
