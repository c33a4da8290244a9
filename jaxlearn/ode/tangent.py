"""The growth of a tangent vector along an orbit of the ODE, from which the largest Lyapunov exponent follows."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np

from jaxlearn.core.types import ParameterValues
from jaxlearn.models.model import Model
from jaxlearn.ode.options import validate_solver_options
from jaxlearn.ode.piecewise import solve_phases
from jaxlearn.ode.state_vector import StateVector
from jaxlearn.ode.system import OdeSystem, Position

TOLERANCE = 1e-9
MAX_STEPS = 2**31 - 1


@jax.tree_util.register_static
@dataclass(frozen=True)
class TangentSystem(OdeSystem):
    """A position is the state, a unit tangent vector `v`, and the logarithm `s` of its growth, which is the record.

    With `J` the drift's Jacobian, `ds/dt = v'Jv / v'v` and `dv/dt = Jv - v ds/dt`, so that `v` keeps its length.
    """

    @property
    def size(self) -> int:
        return 2 * self.vectorizer.size + 1

    @property
    def record_sizes(self) -> list[int]:
        return [1]

    def get_initial_position(self, model: Model) -> Position:
        state = super().get_initial_position(model)[: self.vectorizer.size]
        tangent = self._project_tangent(jnp.asarray(np.random.default_rng(0).normal(size=len(state))))
        return jnp.concatenate([state, tangent / jnp.linalg.norm(tangent), jnp.zeros(1)])

    def compute_atol_scale(self, model: Model) -> Position:
        size = self.vectorizer.size
        return jnp.concatenate([super().compute_atol_scale(model)[:size], jnp.ones(size + 1)])

    def compute_vector_field(self, model: Model, position: Position) -> Position:
        size = self.vectorizer.size
        tangent = self._project_tangent(position[size:-1])
        drift, product = jax.jvp(
            lambda state: self.vectorizer.compute_drift(model, state), (position[:size],), (tangent,)
        )
        product = self._project_tangent(product)
        growth_rate = (tangent * product).sum() / (tangent * tangent).sum()
        return jnp.concatenate([drift, product - growth_rate * tangent, growth_rate[None]])

    def compute_record(self, model: Model, position: Position) -> jax.Array:
        return position[-1:]

    def _project_tangent(self, tangent: StateVector) -> StateVector:
        """Remove each probability vector's mean, which is a direction out of its simplex."""
        leaves = jax.tree.leaves(self.vectorizer.unflatten_state(tangent))
        return jnp.concatenate(
            [
                (leaf - leaf.mean(-1, keepdims=True) if is_simplex else leaf).ravel()
                for leaf, is_simplex in zip(leaves, self.vectorizer.is_simplex)
            ]
        )


def integrate_log_growth(
    system: OdeSystem,
    model: Model,
    values: ParameterValues,
    times: np.ndarray,
    threads: int | None = None,
    progress: bool | None = None,
) -> np.ndarray:
    """The log growth at `times`, of shape (orbits, times). It is NaN from where an orbit failed."""
    options = validate_solver_options(TOLERANCE, MAX_STEPS)
    tangent_system = TangentSystem(system.vectorizer, system.action_counts)
    return solve_phases(tangent_system, model, values, times, options, threads, progress)[0][..., 0]
