"""The discrete expected map, `state += drift(state)`, with or without its Gaussian band."""

from typing import Literal, NamedTuple, get_args

import equinox.internal as eqxi
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float

from jaxlearn.core.errors import make_unknown_name_error
from jaxlearn.core.types import ParameterValues
from jaxlearn.models.model import Model
from jaxlearn.models.validation.rule_outputs import compute_initial_state
from jaxlearn.ode.arguments import call_with_model, count_orbits
from jaxlearn.ode.iteration import iterate_differentiably, iterate_map
from jaxlearn.ode.moments import compute_covariance
from jaxlearn.ode.state_vector import StateVector, flatten_state
from jaxlearn.ode.system import ABSOLUTE_ERROR_FRACTION, OdeSystem
from jaxlearn.ode.ties import Representatives, equalize_ties, find_representatives
from jaxlearn.ode.underflow import ScaledVector, rescale_vector
from jaxlearn.runtime.resources import require_memory

Form = Literal["continuous", "discrete"]


class MapState(NamedTuple):
    """The carry of one orbit. `failure_round` is the first round whose state was not finite, or else 0."""

    vector: ScaledVector
    covariance: Float[Array, "entries entries"] | None
    is_band_valid: jax.Array
    representatives: Representatives
    failure_round: jax.Array


class ExpectedMap(NamedTuple):
    """The `RoundMap` of `x' = x + f(x)` for a cast model, where `f` is the drift.

    The band is `C' = (I + J) C (I + J)' + D`, where `J` is the Jacobian of `f` and `D` the covariance of one round.
    """

    system: OdeSystem
    model: Model

    def start(self) -> MapState:
        vector = flatten_state(compute_initial_state(self.model))
        zeros = jnp.zeros_like(vector)
        covariance = jnp.zeros(vector.shape * 2) if self.system.has_band else None
        scaled = rescale_vector(self.system.vectorizer, ScaledVector(vector, zeros), vector)
        representatives = find_representatives(scaled.get_keys(), [zeros], zeros) if vector.size else zeros
        return MapState(scaled, covariance, jnp.array(True), representatives, jnp.zeros((), int))

    def step(self, state: MapState, round: jax.Array) -> MapState:
        vector = state.vector.stored
        if not vector.size:
            return state
        if state.covariance is None:
            return self.accept_step(state, self.advance_vector(vector, round), round)
        stepped, apply_jacobian = jax.linearize(lambda point: self.advance_vector(point, round), vector)
        apply_to_rows = jax.vmap(apply_jacobian)
        diffusion = compute_covariance(self.model.at_round(round), self.system.vectorizer.unflatten_state(vector))
        covariance = apply_to_rows(apply_to_rows(state.covariance).T) + diffusion
        state = self.accept_step(state._replace(covariance=covariance), stepped, round)
        tolerance = np.finfo(vector.dtype).eps ** 0.5
        is_too_wide = self.system.is_band_invalid(self.record(state, round)[:, None], tolerance)[0]
        is_valid = state.is_band_valid & ~is_too_wide & jnp.isfinite(covariance).all()
        return state._replace(covariance=jnp.where(is_valid, covariance, 0), is_band_valid=is_valid)

    def record(self, state: MapState, round: jax.Array) -> jax.Array:
        model = self.model.at_round(round + 1)
        position = state.vector.to_vector()
        if state.covariance is not None:
            position = jnp.concatenate([position, state.covariance[np.triu_indices(len(position))]])
        record = self.system.compute_record(model, position)
        is_band = np.arange(len(record)) >= sum(self.system.without_band().record_sizes)
        return jnp.where((state.failure_round > 0) | (is_band & ~state.is_band_valid), jnp.nan, record)

    def advance_vector(self, vector: StateVector, round: jax.Array) -> StateVector:
        """One step. It is normalized, so its Jacobian maps into the tangent space of the simplices."""
        vectorizer = self.system.vectorizer
        return vectorizer.project_vector(vector + vectorizer.compute_drift(self.model.at_round(round), vector))

    def accept_step(self, state: MapState, stepped: StateVector, round: jax.Array) -> MapState:
        """`state` with the result `stepped` of `advance_vector`."""
        has_failed = (state.failure_round == 0) & ~jnp.isfinite(stepped).all()
        failure_round = jnp.where(has_failed, round, state.failure_round)
        # A failed orbit keeps its last state, because a NaN would send its whole tile to the slow, guarded drift.
        stepped = jnp.where(failure_round > 0, state.vector.stored, stepped)
        stepped, representatives = self._preserve_ties(state, stepped)
        vector = rescale_vector(self.system.vectorizer, state.vector, stepped)
        return state._replace(vector=vector, representatives=representatives, failure_round=failure_round)

    def _preserve_ties(self, state: MapState, stepped: StateVector) -> tuple[StateVector, Representatives]:
        """Keep equal entries equal unless the step separates them by more than rounding, which regroups them."""
        previous, values = lax.stop_gradient((state.vector, stepped))
        vectorizer = self.system.vectorizer
        payoff_scale = self.system.compute_atol_scale(self.model)[: vectorizer.size] / ABSOLUTE_ERROR_FRACTION
        scale = jnp.abs(previous.stored) + jnp.abs(values) + jnp.where(vectorizer.is_nonnegative, 0, payoff_scale)
        equalized = equalize_ties(values, state.representatives, scale)

        def regroup_entries() -> tuple[StateVector, Representatives]:
            representatives = find_representatives(previous.get_keys(), [values], lax.stop_gradient(scale))
            representatives = jnp.where(has_separated, representatives, state.representatives)
            return equalize_ties(values, representatives, scale), representatives

        has_separated = (equalized != values[state.representatives]).any()
        equalized, representatives = lax.cond(
            eqxi.unvmap_any(has_separated), regroup_entries, lambda: (equalized, state.representatives)
        )
        return stepped + (equalized - values), representatives  # Tied entries keep their own derivatives.


def validate_form(form: object) -> Form:
    if not isinstance(form, str) or form not in get_args(Form):
        raise make_unknown_name_error("form", form, get_args(Form))
    return form  # type: ignore[return-value]


def iterate_orbits(
    system: OdeSystem,
    model: Model,
    values: ParameterValues,
    times: np.ndarray,
    threads: int | None = None,
    progress: bool | None = None,
) -> tuple[np.ndarray, dict[int, str]]:
    """Records of shape (orbits, times, entries), and the cause of each failure by orbit index."""
    orbit_count = count_orbits(values)
    record_size = sum(system.record_sizes)
    require_memory(
        8 * orbit_count * len(times) * record_size,
        f"Recording {orbit_count:,} orbits at {len(times):,} rounds",
        "Record fewer rounds (at, every) or fewer orbits.",
    )
    records, state = iterate_map(ExpectedMap, system, model, values, times, record_size, threads, progress)
    failures = {
        orbit: f"met a drift that is not finite at round {state.failure_round[orbit]:,}"
        for orbit in np.flatnonzero(state.failure_round).tolist()
    }
    return records, failures


def iterate_traced(system: OdeSystem, model: Model, values: ParameterValues, times: np.ndarray) -> jax.Array:
    """The records of `iterate_orbits` inside the caller's `jit`, `vmap` or `grad`, in JAX's current precision."""
    return call_with_model(iterate_differentiably, ExpectedMap, system, model, values, times, int(times[-1]))
