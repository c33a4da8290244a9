"""The ODE of one orbit, with or without its Gaussian band, as pure functions of a vector."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxlearn.core.arrays import recompute_largest_probability
from jaxlearn.core.errors import InputError
from jaxlearn.core.types import AnyArray, PyTree, Scalar
from jaxlearn.models.expectation import compute_drift
from jaxlearn.models.model import Model
from jaxlearn.models.population import Population
from jaxlearn.models.validation.rule_outputs import compute_initial_state
from jaxlearn.ode.arguments import call_with_model
from jaxlearn.ode.fast_state import require_slow_state
from jaxlearn.ode.moments import compute_covariance
from jaxlearn.ode.state_vector import StateVector, StateVectorizer, flatten_state

MAX_BAND_ENTRIES = 128
UNDERFLOW_MARGIN = 2.0**60
MAX_SLICED_ROWS = 5
"""A covariance of up to this many rows is packed by slices, which become scalars. A gather compiles faster."""
ABSOLUTE_ERROR_FRACTION = 1e-3
"""Entries other than probabilities may cross zero, so their errors are absolute below this fraction of the payoffs."""
VARIANCE_SLACK = 1e-3
"""A variance has an absolute error far below this times the tolerance."""

type Position = Float[Array, " size"]
"""The state vector followed, if there is a band, by the upper triangle of its covariance."""


@jax.tree_util.register_static
@dataclass(frozen=True)
class OdeSystem:
    """The ODE's structure, without the model's parameters. The methods take a cast model.

    A record is one vector: the policies, then any state, the policies' standard deviations and the covariance.
    """

    vectorizer: StateVectorizer
    action_counts: tuple[int, ...]
    has_band: bool = False
    records_state: bool = False

    @property
    def size(self) -> int:
        state_size = self.vectorizer.size
        return state_size + self.has_band * state_size * (state_size + 1) // 2

    @property
    def record_sizes(self) -> list[int]:
        policy_size = sum(self.action_counts)
        state_size = self.vectorizer.size
        return [
            policy_size,
            self.records_state * state_size,
            self.has_band * policy_size,
            self.has_band * state_size**2,
        ]

    def with_state_records(self) -> "OdeSystem":
        return replace(self, records_state=True)

    def without_band(self) -> "OdeSystem":
        """Its records are the first entries of this system's."""
        return replace(self, has_band=False)

    def get_initial_position(self, model: Model) -> Position:
        return jnp.pad(flatten_state(compute_initial_state(model)), (0, self.size - self.vectorizer.size))

    def compute_atol_scale(self, model: Model) -> Position:
        """The magnitude below which an entry's error is absolute. Probabilities keep their relative accuracy."""
        max_payoffs = jnp.stack([jnp.abs(table).max() for table in model.game.payoffs])
        scale = ABSOLUTE_ERROR_FRACTION * jnp.where(max_payoffs > 0, max_payoffs, 1).min(initial=1)
        in_simplex = self.vectorizer.in_simplex
        state_scale = jnp.where(in_simplex, jnp.finfo(scale.dtype).tiny * UNDERFLOW_MARGIN, scale)
        if not self.has_band:
            return state_scale
        std_scale = jnp.where(in_simplex, ABSOLUTE_ERROR_FRACTION, scale)
        return _pack_position(state_scale, jnp.outer(std_scale, std_scale))

    def compute_vector_field(self, model: Model, position: Position) -> Position:
        """The drift `f`, and for the band the Lyapunov equation `dC/dt = J C + C J' + D`.

        `J` is the Jacobian of `f`, and `D` is the covariance of one round (Izquierdo et al. 2007, Proposition 1).
        """
        if not self.has_band:
            return self.vectorizer.compute_drift(model, position)
        vector, covariance = self._unpack_position(position)

        def compute_band_drift(point: StateVector) -> StateVector:
            """The covariance enumerates the branches anyway, and the factorized sum is slow to compile."""
            state = self.vectorizer.project_state(point)
            return flatten_state(
                model.compute_drift(state) if isinstance(model, Population) else compute_drift(model, state)
            )

        drift, apply_jacobian = jax.linearize(compute_band_drift, vector)
        product = jax.vmap(apply_jacobian)(covariance)
        diffusion = compute_covariance(model, self.vectorizer.unflatten_state(vector))
        return _pack_position(drift, product + product.T + diffusion)

    def project_position(self, position: Position) -> Position:
        """The nearest position whose probability vectors sum to 1, with no variance in their sums."""
        vector, apply_jacobian = jax.linearize(self.vectorizer.project_vector, position[: self.vectorizer.size])
        if not self.has_band:
            return jnp.concatenate([vector, position[len(vector) :]])
        project_rows = jax.vmap(apply_jacobian)
        return _pack_position(vector, project_rows(project_rows(self._unpack_position(position)[1]).T))

    def is_band_invalid(self, records: Float[Array, "record orbits"], tolerance: Scalar) -> jax.Array:
        """Whether a probability's variance exceeds `p (1 - p)`, the largest that a number in [0, 1] can have."""
        policy, _, std, _ = _split_last_axis(records[: sum(self.record_sizes)].T, self.record_sizes)
        return (jnp.square(std) > policy * (1 - policy) + VARIANCE_SLACK * tolerance).any(-1)

    def compute_record(self, model: Model, position: Position) -> Float[Array, " record"]:
        def compute_policies(vector: StateVector) -> jax.Array:
            policies = model.policy(self.vectorizer.project_state(vector))
            return flatten_state([recompute_largest_probability(policy) for policy in policies])

        vector = position[: self.vectorizer.size]
        state = model.normalize_state(self.vectorizer.project_state(vector)) if self.records_state else ()
        record = [compute_policies(vector), state]
        if self.has_band:
            covariance = self._unpack_position(position)[1]
            jacobian = jax.jacfwd(compute_policies)(vector)
            variances = ((jacobian @ covariance) * jacobian).sum(1)
            # The square root's infinite derivative at 0, as in round 0, would make every gradient NaN.
            record += [jnp.where(variances > 0, jnp.sqrt(jnp.where(variances > 0, variances, 1)), 0), covariance]
        return flatten_state(record)

    def unpack_records(self, records: AnyArray) -> dict[str, PyTree]:
        """The fields of a `Flow`, from records along the last axis."""
        policy, state, std, covariance = _split_last_axis(records, self.record_sizes)
        fields = {
            "policy": _split_last_axis(policy, self.action_counts),
            "state": self.vectorizer.unflatten_state(state) if self.records_state else None,
        }
        if self.has_band:
            shape = (*records.shape[:-1], self.vectorizer.size, self.vectorizer.size)
            fields |= {"std": _split_last_axis(std, self.action_counts), "covariance": covariance.reshape(shape)}
        return fields

    def _unpack_position(self, position: Position) -> tuple[StateVector, Float[Array, "entries entries"]]:
        size = self.vectorizer.size
        if size > MAX_SLICED_ROWS:
            indices = np.zeros((size, size), np.int32)
            indices[np.triu_indices(size)] = np.arange(size, len(position))
            return position[:size], position[np.maximum(indices, indices.T)]
        vector, *rows = _split_last_axis(position, [size, *range(size, 0, -1)])
        if not size:
            return vector, jnp.zeros((0, 0))
        upper = jnp.stack([jnp.concatenate([jnp.zeros(size - len(row)), row]) for row in rows])
        return vector, jnp.where(np.tri(size, dtype=bool), upper.T, upper)


def build_system(model: Model, has_band: bool = False, records_state: bool = False) -> OdeSystem:
    vectorizer = call_with_model(StateVectorizer.from_model, model)
    require_slow_state(model, has_band)
    if has_band and vectorizer.size > MAX_BAND_ENTRIES:
        raise InputError(
            f"The players' states hold {vectorizer.size:,} numbers; the Gaussian band is limited to "
            f"{MAX_BAND_ENTRIES}. Simulate to measure the spread."
        )
    return OdeSystem(vectorizer, model.game.shape, has_band, records_state)


def _pack_position(vector: StateVector, covariance: Float[Array, "entries entries"]) -> Position:
    if len(vector) > MAX_SLICED_ROWS:
        return jnp.concatenate([vector, covariance[np.triu_indices(len(vector))]])
    return jnp.concatenate([vector, *(covariance[row, row:] for row in range(len(vector)))])


def _split_last_axis[T: (np.ndarray, jax.Array, AnyArray)](array: T, sizes: Sequence[int]) -> tuple[T, ...]:
    return tuple(array[..., end - size : end] for size, end in zip(sizes, np.cumsum(sizes).tolist()))
