"""Solve orbits from chosen policies, for rules whose state is not their policy."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxlearn.core.types import ParameterValues
from jaxlearn.models import parameter_names
from jaxlearn.models.labels import strip_labels
from jaxlearn.models.model import Model
from jaxlearn.ode.arguments import Starts, count_orbits, validate_starts
from jaxlearn.ode.solve import MAX_STEPS
from jaxlearn.ode.state_vector import flatten_state
from jaxlearn.ode.system import OdeSystem, Position, build_system
from jaxlearn.runtime.function_batching import BatchedFunction

MAX_NEWTON_STEPS = 30
TOLERANCE = 1e-7
LOG_OFFSET = 1e-12
"""Added to probabilities, so that the logarithm of 0 is finite."""


class _NewtonState(NamedTuple):
    position: Position
    step_count: jax.Array
    is_active: jax.Array


def solve_from_policies(model: Model, starts: Starts, times: np.ndarray) -> tuple[np.ndarray, ...]:
    """Each player's policies, of shape (runs, times, actions), from states whose policies approximate `starts`.

    A phase portrait cannot use `solve(starts=...)`: a rule may ignore its start, or keep it as a constant bias, which
    gives each orbit a different vector field.
    """
    # Importing diffrax takes a noticeable time.
    from jaxlearn.ode.options import validate_solver_options
    from jaxlearn.ode.orbits import POSITION, solve_orbits

    model = strip_labels(model)
    system = build_system(model)
    values = validate_starts(model, starts)
    if not system.vectorizer.in_simplex.all():
        find_positions = BatchedFunction(_find_position, (system, model), values, element_count=count_orbits(values))
        values = {POSITION: find_positions(values)}
    orbits = solve_orbits(system, model, values, times, validate_solver_options(TOLERANCE, MAX_STEPS // 100))
    return system.unpack_records(orbits.records)["policy"]


def _find_position(system: OdeSystem, model: Model, start_values: ParameterValues) -> Position:
    """The rules' initial state, moved by minimum-norm Gauss-Newton steps until its log policy is the start's."""
    started_model = parameter_names.assign_parameters(model, start_values).cast()
    target = jnp.log(flatten_state(started_model.start) + LOG_OFFSET)
    is_free = ~system.vectorizer.in_simplex

    def compute_log_policy(position: Position) -> jax.Array:
        return jnp.log(flatten_state(model.cast().policy(system.vectorizer.unflatten_state(position))) + LOG_OFFSET)

    def take_step(state: _NewtonState) -> _NewtonState:
        residuals = target - compute_log_policy(state.position)
        jacobian = jax.jacfwd(compute_log_policy)(state.position) * is_free[None]
        step = jnp.linalg.lstsq(jacobian, residuals.clip(-1, 1), rcond=1e-9)[0]
        is_finite = jnp.isfinite(compute_log_policy(state.position + step)).all()
        return _NewtonState(
            jnp.where(is_finite, state.position + step, state.position),
            state.step_count + 1,
            (state.step_count + 1 < MAX_NEWTON_STEPS) & (jnp.abs(jacobian @ step).max() > TOLERANCE),
        )

    state = _NewtonState(system.get_initial_position(started_model), jnp.array(0), jnp.array(True))
    return lax.while_loop(lambda state: state.is_active, take_step, state).position
