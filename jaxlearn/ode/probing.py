"""Choose the coordinates, the tied entries and the first step size of a segment, from three values of the drift."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float

from jaxlearn.ode.coordinates import RowMask, Rows, create_chart, get_log_thresholds, reduce_rows, to_evaluation_point
from jaxlearn.ode.equation import Equation, replace_state_rows
from jaxlearn.ode.ties import Representatives, find_representatives

PERTURBATION_SIZE = 0.01
MAX_GROWTH_RATIO = 100
"""An entry whose relative growth is this many times the fastest rate of the drift is fed by other entries."""
MAX_RATE_RATIO = 1000
"""The size of the terms of an entry's drift is taken to be at most this many times its response to a perturbation."""
GOLDEN_RATIO = (1 + 5**0.5) / 2


class DriftProbe(NamedTuple):
    """What the drift near a position implies.

    Attributes:
        is_finite: Whether the drift is finite at the position.
        rate: An estimate of the drift's Lipschitz constant, per round.
        is_log: The entries to hold as logarithms.
        representatives: As from `find_representatives`.
        rounding_scale: The size of the terms of each entry's derivative, in the new coordinates.
    """

    is_finite: Bool[Array, " orbits"]
    rate: Float[Array, " orbits"]
    is_log: RowMask
    representatives: Representatives
    rounding_scale: Rows


def probe_drift(equation: Equation, was_log: RowMask, position: Rows) -> DriftProbe:
    """Evaluate the drift at `position`, at a perturbation of it, and a short Euler step ahead.

    A positive entry is held as a logarithm unless others feed it, as a mutation does: that logarithm would be singular.
    """
    vectorizer = equation.system.vectorizer
    state = position[: vectorizer.size]
    point = to_evaluation_point(create_chart(was_log, state), state)
    sizes = jnp.where(vectorizer.in_simplex[:, None], 1, jnp.abs(point) + equation.atol_scale[: len(state)])
    # The weights differ between entries, so that normalization does not cancel the perturbation.
    weights = (0.5 + np.arange(len(state)) * GOLDEN_RATIO % 1).astype(point.dtype)

    def compute_entry_rates(drifts: jax.Array) -> Rows:
        rates = (jnp.abs(drifts[1] - drifts[0]) * (1 / PERTURBATION_SIZE) + jnp.abs(drifts[0])) / sizes
        return jnp.where(jnp.isfinite(rates), rates, 0)

    def evaluate_drift(index: jax.Array, drifts: jax.Array) -> jax.Array:
        rate = reduce_rows(lax.max, compute_entry_rates(drifts))[None]
        direction = jnp.where(index == 1, weights[:, None] * sizes, drifts[0] / jnp.where(rate > 0, rate, 1))
        probe = replace_state_rows(
            position[: equation.system.size], equation.project(point + PERTURBATION_SIZE * direction)
        )
        return lax.dynamic_update_index_in_dim(drifts, equation.linear_field(probe)[: len(state)], index, 0)

    # A loop compiles the drift once.
    drifts = lax.fori_loop(0, 3, evaluate_drift, jnp.zeros((3, *state.shape), state.dtype))
    entry_rates = compute_entry_rates(drifts)
    rate = reduce_rows(lax.max, entry_rates)
    # The scaled small entries feed others at about the negligible level, which is no true inflow.
    min_inflow = 1e3 * np.exp(get_log_thresholds(state.dtype).negligible).item() * sizes
    is_fed = jnp.fmax(drifts[0], drifts[2]) > rate[None] * (MAX_GROWTH_RATIO * point + min_inflow)
    is_fed |= equation.find_singular_logarithms(was_log, point, position)
    is_log = vectorizer.is_nonnegative[:, None] & (point > 0) & ~is_fed
    rounding_scale = jnp.minimum(rate[None], MAX_RATE_RATIO * entry_rates)
    linear_scale = rounding_scale * jnp.where(is_log, point, sizes)
    # Entries tie only in the same coordinates. A logarithm is at most 710, and a linear tie is then rare and harmless.
    keys = jnp.where(was_log, state, jnp.where(is_log, point, point + 1e3))
    return DriftProbe(
        jnp.isfinite(drifts[0]).all(0),
        rate,
        is_log,
        find_representatives(keys, [drifts[0], drifts[2]], linear_scale),
        rounding_scale * jnp.where(is_log, 1, sizes),
    )
