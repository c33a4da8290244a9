"""Logarithmic coordinates for the non-negative entries of the state, derived from a drift in linear coordinates.

An entry `p` with drift `f` is held as `y = log p`, with `dy/dt = f / p`. The drift cannot be evaluated where `exp(y)`
underflows. But small entries act on the drift linearly, so `f / p` is unchanged if all of them are multiplied by one
factor that leaves them negligible. `to_evaluation_point` applies that factor.
"""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float

MAX_SLICED_ROWS = 32

type Rows = Float[Array, "rows orbits"]
type RowMask = Bool[Array, "rows orbits"]


class Chart(NamedTuple):
    """The entries that are held as logarithms, and those among them that are scaled by the common factor."""

    is_log: RowMask
    is_small: RowMask


class LogThresholds(NamedTuple):
    """Natural logarithms of magnitudes. In float64 they are about 1e-8, 1e-31, 1e-185 and 1e-246.

    Attributes:
        small: An entry below this is small when a chart is chosen.
        negligible: The largest small entry is raised to this.
        rechart: An entry that is not small and falls below this needs a new chart.
        floor: No entry is evaluated below this. Only the ratios among such entries are lost.
    """

    small: float
    negligible: float
    rechart: float
    floor: float


def get_log_thresholds(dtype: np.dtype) -> LogThresholds:
    log_epsilon, log_tiny = np.log([jnp.finfo(dtype).eps, jnp.finfo(dtype).tiny]).tolist()
    return LogThresholds(
        log_epsilon / 2, 2 * log_epsilon if log_tiny < -100 else log_epsilon, 0.6 * log_tiny, 0.8 * log_tiny
    )


def create_chart(is_log: RowMask, position: Rows) -> Chart:
    return Chart(is_log, is_log & (position < get_log_thresholds(position.dtype).small))


def to_linear(is_log: RowMask, position: Rows) -> Rows:
    """The entries' values, which may underflow to 0."""
    return jnp.where(is_log, jnp.exp(jnp.where(is_log, position, 0)), position)


def to_evaluation_point(chart: Chart, position: Rows) -> Rows:
    """`to_linear` with the small entries scaled up. Derivatives treat the factor as a constant."""
    thresholds = get_log_thresholds(position.dtype)
    constant = lax.stop_gradient(position)
    largest = reduce_rows(lax.max, jnp.where(chart.is_small, constant, -jnp.inf))[None]
    is_scaled = chart.is_small & (largest < thresholds.negligible)
    logs = lax.max(jnp.where(is_scaled, (constant - largest) + thresholds.negligible, constant), thresholds.floor)
    return jnp.where(chart.is_log, jnp.exp(_with_tangent(jnp.where(chart.is_log, logs, 0), position)), position)


def change_coordinates(was_log: RowMask, is_log: RowMask, position: Rows) -> Rows:
    """`position`, converted from the coordinates `was_log` to the coordinates `is_log`."""
    enters = is_log & ~was_log
    return jnp.where(enters, jnp.log(jnp.where(enters, position, 1)), to_linear(was_log & ~is_log, position))


def reduce_rows(operation: Callable[[jax.Array, jax.Array], jax.Array], rows: jax.Array) -> jax.Array:
    """Reduce axis 0 with an idempotent `operation`. Slices vectorize across the orbits; a reduction does not."""
    while len(rows) > MAX_SLICED_ROWS:
        half = (len(rows) + 1) // 2
        rows = operation(rows[:half], rows[-half:])
    return functools.reduce(operation, [lax.index_in_dim(rows, index, keepdims=False) for index in range(len(rows))])


@jax.custom_jvp
def _with_tangent(value: jax.Array, source: jax.Array) -> jax.Array:
    """`value`, with the derivative of `source`."""
    return value


_with_tangent.defjvp(lambda primals, tangents: (_with_tangent(*primals), tangents[1]))
