"""The step size controller of a tile of orbits, which share their steps but fail alone."""

from collections.abc import Callable
from typing import NamedTuple

import diffrax
import equinox as eqx
import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float

from jaxlearn.core.types import PyTree, Scalar
from jaxlearn.ode.coordinates import Chart, Rows, get_log_thresholds, reduce_rows

SAFETY_FACTOR = 0.85
ROUNDING_ULPS = 64
"""The error of a large logarithm is not controlled below this many units in its last place."""
STIFF_DISPLACEMENT = 1e-4
"""An orbit whose relative displacement in a step is below this is limited by stability, not by accuracy."""
MIN_STIFF_STEP_COUNT = 256
MIN_STEPS_PER_CHART = 8
MAX_UNRESOLVED_STEPS = 1024
"""An orbit that takes this many steps without changing the round is at a singularity."""

type OrbitValues = Float[Array, " orbits"]
type OrbitMask = Bool[Array, " orbits"]


class ControllerState(NamedTuple):
    """The controller's state. It describes the last attempted step.

    Attributes:
        time: The time reached, from the start of the segment.
        step_size: The size of the next step.
        attempt_count: The steps that the tile has attempted.
        step_counts: The steps that each orbit would have needed alone.
        stiff_step_counts: The part of `step_counts` that was limited by stability, with many steps still to go.
        errors: Each orbit's error over its tolerance.
        is_stiff: Whether each orbit's step was of that kind.
        is_invalid: Whether `TileController.is_invalid` holds.
        needs_chart: Whether an entry is about to underflow in the present coordinates.
        has_underflowed: Whether the step size is below the resolution of `time`.
    """

    time: jax.Array
    step_size: jax.Array
    attempt_count: jax.Array
    step_counts: OrbitValues
    stiff_step_counts: OrbitValues
    errors: OrbitValues
    is_stiff: OrbitMask
    is_invalid: OrbitMask
    needs_chart: jax.Array
    has_underflowed: jax.Array


class StepLimits(NamedTuple):
    """The conditions that end a segment.

    Attributes:
        duration: The time to integrate.
        time_resolution: The least time that changes the round at which the segment starts.
        max_attempt_count: The most steps for the tile, which keeps a call short.
        max_step_counts: The steps that each orbit has left.
        stiffness_step_threshold: An orbit can be stiff only with more than this many steps to go.
    """

    duration: jax.Array
    time_resolution: jax.Array
    max_attempt_count: Scalar
    max_step_counts: Scalar
    stiffness_step_threshold: Scalar


class TileController(diffrax.AbstractAdaptiveStepSizeController):
    """Sizes the steps for the active orbit with the largest error, and stops the solve at any of `limits`.

    An entry's error is relative: it is limited to `rtol * (abs(entry) + atol_scale)`, or to `rtol` for a logarithm.
    A `user_controller` replaces that criterion. It sees the solver's coordinates, and the tile has one orbit.
    """

    rtol: Scalar
    atol: Scalar
    """With `rtol` and `norm`, the tolerance of an implicit solver's root finder."""
    norm: Callable[[PyTree], Scalar] = eqx.field(static=True)
    atol_scale: Rows
    chart: Chart | None
    rechart_levels: Rows
    """For each row of the state, the value in its coordinates below which a decreasing entry needs a new chart."""
    is_active: OrbitMask
    is_invalid: Callable[[Rows], OrbitMask] | None = eqx.field(static=True)
    limits: StepLimits
    first_step_size: jax.Array
    user_controller: diffrax.AbstractStepSizeController | None

    def wrap(self, direction: Scalar) -> "TileController":
        return self

    def init(
        self,
        terms: PyTree,
        t0: Scalar,
        t1: Scalar,
        y0: Rows,
        dt0: None,
        args: None,
        func: Callable[..., Rows],
        error_order: Scalar | None,
    ) -> tuple[Scalar, tuple[ControllerState, PyTree]]:
        duration = self.limits.duration
        step_size = jnp.minimum(self.first_step_size, duration)
        next_time, inner_state = self._get_inner().init(terms, t0, duration, y0, step_size, args, func, error_order)
        zeros = jnp.zeros(self.is_active.shape, y0.dtype)
        false = jnp.array(False)
        current = ControllerState(
            jnp.asarray(t0), step_size, jnp.array(0), zeros, zeros, zeros, zeros > 0, zeros > 0, false, false
        )
        return next_time, (current, inner_state)

    def adapt_step_size(
        self,
        t0: Scalar,
        t1: Scalar,
        y0: Rows,
        y1_candidate: Rows,
        args: None,
        y_error: Rows | None,
        error_order: Scalar,
        controller_state: tuple[ControllerState, PyTree],
    ) -> tuple[jax.Array, jax.Array, jax.Array, bool, tuple[ControllerState, PyTree], diffrax.RESULTS]:
        previous, inner_state = controller_state
        limits = self.limits
        inverse_scale = self._compute_inverse_scale(y0, y1_candidate)
        # A position that is not finite makes the error NaN, which then exceeds any tolerance.
        errors = 0 * y1_candidate + (0 if self.user_controller or y_error is None else jnp.abs(y_error) * inverse_scale)
        errors = reduce_rows(lax.max, errors) / self.rtol
        errors = jnp.where(self.is_active, jnp.where(jnp.isnan(errors), jnp.inf, errors), 0)
        max_error = errors.max()
        zero = jnp.zeros_like(max_error)
        inner_arguments = (y0, y1_candidate, args, y_error) if self.user_controller else (zero, zero, args, max_error)
        *decision, _, inner_state, inner_result = self._get_inner().adapt_step_size(
            t0, t1, *inner_arguments, error_order, inner_state
        )
        is_accepted, time, next_time = map(jnp.asarray, decision)

        # The step that an orbit could take alone grows as the eighth root of the inverse of its error.
        shares = jnp.where(errors < max_error, jnp.sqrt(jnp.sqrt(jnp.sqrt(errors / max_error))), 1) * self.is_active
        displacements = jnp.abs(y1_candidate - y0) * inverse_scale
        state = y1_candidate[: len(self.rechart_levels)]
        if self.chart is not None:
            is_negligible = self.chart.is_log & (state < get_log_thresholds(state.dtype).negligible)
            displacements = jnp.where(_pad_rows(is_negligible, len(y0)), 0, displacements)
        is_far = limits.duration - t1 > (t1 - t0) * limits.stiffness_step_threshold
        is_stiff = self.is_active & is_far & (reduce_rows(lax.max, displacements) < STIFF_DISPLACEMENT)
        is_sinking = reduce_rows(lax.bitwise_or, (state < self.rechart_levels) & (state < y0[: len(state)]))
        has_underflowed = (next_time - time <= jnp.finfo(time.dtype).eps * time + jnp.finfo(time.dtype).tiny) | (
            inner_result != diffrax.RESULTS.successful
        )
        has_underflowed |= (previous.attempt_count >= MAX_UNRESOLVED_STEPS) & (time < limits.time_resolution)
        current = ControllerState(
            time=time,
            step_size=next_time - time,
            attempt_count=previous.attempt_count + 1,
            step_counts=previous.step_counts + shares,
            stiff_step_counts=previous.stiff_step_counts + shares * is_stiff,
            errors=errors,
            is_stiff=is_stiff,
            is_invalid=previous.is_invalid if self.is_invalid is None else is_accepted & self.is_invalid(y1_candidate),
            needs_chart=is_accepted
            & (previous.attempt_count >= MIN_STEPS_PER_CHART)
            & (self.is_active & is_sinking).any(),
            has_underflowed=has_underflowed & (time < limits.duration),
        )
        has_stopped = (
            (current.step_counts >= limits.max_step_counts)
            | (current.stiff_step_counts >= MIN_STIFF_STEP_COUNT)
            | current.is_invalid
        )
        should_stop = (
            (time >= limits.duration)
            | (current.attempt_count >= limits.max_attempt_count)
            | current.needs_chart
            | has_underflowed
            | (self.is_active & has_stopped).any()
        )
        result = diffrax.RESULTS.where(should_stop, diffrax.RESULTS.event_occurred, diffrax.RESULTS.successful)
        return is_accepted, time, jnp.minimum(next_time, limits.duration), False, (current, inner_state), result

    def _get_inner(self) -> diffrax.AbstractStepSizeController:
        """By default an integral controller, for an error that is already divided by its tolerance."""
        return self.user_controller or diffrax.PIDController(rtol=0.0, atol=1.0, norm=jnp.abs, safety=SAFETY_FACTOR)

    def _compute_inverse_scale(self, y0: Rows, y1: Rows) -> Rows:
        magnitudes = jnp.maximum(jnp.abs(y0), jnp.abs(y1))
        if self.chart is None:
            return 1 / (magnitudes + self.atol_scale)
        log_scale = 1 + magnitudes * (ROUNDING_ULPS * jnp.finfo(y0.dtype).eps / self.rtol)
        return 1 / jnp.where(_pad_rows(self.chart.is_log, len(y0)), log_scale, magnitudes + self.atol_scale)


def _pad_rows(mask: jax.Array, row_count: int) -> jax.Array:
    return jnp.pad(mask, ((0, row_count - len(mask)), (0, 0)))
