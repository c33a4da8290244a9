"""Advance a tile of orbits by one call of `diffrax.diffeqsolve`.

A segment ends at the last save time, or earlier if an orbit fails, turns stiff or needs other coordinates, or if the
call has taken long. Time restarts from 0 in each segment, so that it resolves very short steps at any round.
"""

from typing import NamedTuple

import diffrax
import jax
import jax.numpy as jnp
import numpy as np
import optimistix
from jax import lax

from jaxlearn.compiler.equinox_primitives import call_without_error_checks
from jaxlearn.compiler.jaxpr_ir import trace_once
from jaxlearn.core.types import AnyArray, PyTree, Scalar
from jaxlearn.ode.controller import MIN_STIFF_STEP_COUNT, ControllerState, StepLimits, TileController
from jaxlearn.ode.coordinates import Chart, Rows, create_chart, get_log_thresholds
from jaxlearn.ode.equation import Equation, replace_state_rows
from jaxlearn.ode.flow import SolverStatus
from jaxlearn.ode.options import SolverOptions
from jaxlearn.ode.probing import DriftProbe, probe_drift
from jaxlearn.ode.ties import equalize_ties, has_ties

INITIAL_DISPLACEMENT = 0.1
HORIZON = 1e30
"""The solver's nominal end. The controller stops earlier, and a constant compiles much faster."""
MAX_UNDERFLOW_COUNT = 2
"""An orbit fails if its step size underflows in this many consecutive segments."""
POSITION_TIE_SCALE = 16
"""Tied positions differ by a random walk of rounding errors, so their tolerance is this many times that of a drift."""


class OrbitState(NamedTuple):
    """An orbit between segments.

    Attributes:
        position: The system's position, in the coordinates `is_log`.
        step_size: The size of the next step, or 0 if it is unknown.
        step_count: The steps that the orbit would have needed alone.
        underflow_count: The consecutive segments in which the orbit made the step size underflow.
        save_count: The number of save times that the orbit has reached.
        status: A `SolverStatus`.
    """

    position: AnyArray
    is_log: AnyArray
    time: AnyArray
    step_size: AnyArray
    step_count: AnyArray
    underflow_count: AnyArray
    save_count: AnyArray
    status: AnyArray

    @classmethod
    def from_position(cls, position: AnyArray, is_log: AnyArray, orbit_axis: int = -1) -> "OrbitState":
        """Orbits that are running, at time 0."""
        xp = np if isinstance(position, np.ndarray) else jnp
        count = position.shape[orbit_axis]
        time, step_size, step_count = xp.zeros((3, count), position.dtype)
        underflow_count, save_count = xp.zeros((2, count), np.int32)
        status = xp.full(count, SolverStatus.RUNNING.value, np.int32)
        return cls(position, is_log, time, step_size, step_count, underflow_count, save_count, status)


class SegmentSettings(NamedTuple):
    """What the orbits of a job share.

    Attributes:
        times: The save times, of which the first `time_count` apply and the others repeat the last of those.
        max_attempt_count: As in `StepLimits`.
        stiffness_step_threshold: As in `StepLimits`.
        is_general: If false, all entries stay linear and none tie, which is faster. A tile that needs more stops.
    """

    options: SolverOptions
    times: AnyArray
    time_count: Scalar
    max_attempt_count: Scalar
    stiffness_step_threshold: Scalar
    is_general: bool


def solve_segment(equation: Equation, settings: SegmentSettings, state: OrbitState) -> tuple[OrbitState, jax.Array]:
    """The new state, and records of shape (times, entries, orbits) from the old `save_count` to the new one."""
    options = settings.options
    size = equation.system.vectorizer.size
    position = jnp.asarray(state.position)
    was_log = jnp.asarray(state.is_log)
    probe = probe_drift(equation, was_log, position)
    was_running = state.status == SolverStatus.RUNNING.value
    time = jnp.where(was_running, state.time, jnp.inf).min()
    time = jnp.where(was_running.any(), time, 0)
    # Times differ within a tile only after a change of engine. The later orbits then wait for another segment.
    was_running &= state.time == time
    is_active = was_running & probe.is_finite
    save_count = jnp.where(was_running, state.save_count, 0).max()
    duration = settings.times[-1] - time

    chart = None
    is_tied = (is_active & has_ties(probe.representatives)).any()
    if settings.is_general:
        position = equation.change_coordinates(was_log, probe.is_log, position)
        chart = create_chart(probe.is_log, position[:size])

    def equalize_state_rows(rows: Rows, scale: Rows) -> Rows:
        if not settings.is_general:
            return rows
        return lax.cond(
            is_tied,
            lambda: replace_state_rows(rows, equalize_ties(rows[:size], probe.representatives, scale)),
            lambda: rows,
        )

    @trace_once
    def equalize_position(position: Rows) -> Rows:
        return equalize_state_rows(position, POSITION_TIE_SCALE * (jnp.abs(position[:size]) + probe.is_log))

    @trace_once
    def compute_field(position: Rows) -> Rows:
        if options.is_implicit:
            # A zero column in the Jacobian keeps pivoting from adding rounding errors to an entry that stays at 0.
            position = jnp.where(position == 0, lax.stop_gradient(position), position)
        field = equation.compute_field(chart, position, probe.rate if options.is_implicit else None)
        return equalize_state_rows(field, probe.rounding_scale)

    @trace_once
    def compute_record(position: Rows) -> Rows:
        return equation.compute_record(None if chart is None else chart.is_log, position)

    needs_general = is_tied & (not settings.is_general)
    controller = TileController(
        rtol=options.tolerance,
        atol=options.tolerance,
        norm=optimistix.max_norm,
        atol_scale=equation.atol_scale,
        chart=chart,
        rechart_levels=_get_rechart_levels(equation, chart, position[:size]),
        is_active=is_active,
        is_invalid=(lambda y: equation.system.is_band_invalid(compute_record(y), options.tolerance))
        if equation.system.has_band
        else None,
        limits=StepLimits(
            duration,
            jnp.finfo(time.dtype).eps * time,
            jnp.where(needs_general, 0, settings.max_attempt_count),
            options.max_steps - state.step_count,
            settings.stiffness_step_threshold,
        ),
        first_step_size=_select_first_step(options, probe, state, is_active) * ~needs_general,
        user_controller=options.controller,
    )
    # The controller stops at `duration`, so unused save times at `HORIZON` cost nothing.
    indices = save_count + jnp.arange(len(settings.times))
    pending_times = jnp.asarray(settings.times).at[indices].get(mode="clip") - time
    save_times = jnp.where(indices < settings.time_count, pending_times.clip(0, duration), HORIZON)

    def run_solver() -> tuple[PyTree, ControllerState, jax.Array]:
        solution = diffrax.diffeqsolve(
            diffrax.ODETerm(lambda time, y, args: compute_field(y)),
            options.solver,
            0.0,
            HORIZON,
            None,
            position,
            saveat=diffrax.SaveAt(
                subs=(
                    diffrax.SubSaveAt(ts=save_times, fn=lambda time, y, args: compute_record(equalize_position(y))),
                    diffrax.SubSaveAt(t1=True),
                ),
                controller_state=True,
            ),
            stepsize_controller=controller,
            adjoint=diffrax.ForwardMode(),
            max_steps=None,
            throw=False,
        )
        return solution.ys, solution.controller_state[0], jnp.isfinite(solution.ts[0]).sum()

    (records, final_positions), final, new_save_count = call_without_error_checks(run_solver)
    underflow_count = jnp.where(
        final.has_underflowed & ~(final.errors < final.errors.max()), state.underflow_count + 1, 0
    )
    status = _get_status(final, controller.limits, underflow_count)
    needs_general |= final.needs_chart & (not settings.is_general)
    status = jnp.where(needs_general & (status == SolverStatus.RUNNING.value), SolverStatus.NEEDS_GENERAL.value, status)
    next_state = OrbitState(
        position=equalize_position(final_positions[0]),
        is_log=was_log if chart is None else chart.is_log,
        time=time + final.time,
        step_size=jnp.where(final.has_underflowed, 0, final.step_size),
        step_count=state.step_count + final.step_counts,
        underflow_count=underflow_count,
        save_count=save_count + new_save_count,
        status=status,
    )
    stopped_state = state._replace(status=jnp.where(was_running, SolverStatus.STEP_SIZE_UNDERFLOW.value, state.status))

    def select_active(new: jax.Array, old: jax.Array) -> jax.Array:
        return jnp.where(jnp.broadcast_to(is_active, old.shape), new, old).astype(old.dtype)

    return jax.tree.map(select_active, next_state, stopped_state), records


def _select_first_step(options: SolverOptions, probe: DriftProbe, state: OrbitState, is_active: jax.Array) -> jax.Array:
    estimates = INITIAL_DISPLACEMENT / probe.rate if options.step_size is None else options.step_size
    is_resumed = (state.step_size > 0) & (not isinstance(options.controller, diffrax.ConstantStepSize))
    return jnp.where(is_active, jnp.where(is_resumed, state.step_size, estimates), jnp.inf).min()


def _get_rechart_levels(equation: Equation, chart: Chart | None, state: Rows) -> Rows:
    """See `TileController.rechart_levels`. An entry that starts at 0 and stays there never decreases."""
    vectorizer = equation.system.vectorizer
    thresholds = get_log_thresholds(state.dtype)
    min_probability = np.exp(thresholds.rechart / 2 if chart is None else thresholds.small).item()
    levels = jnp.where(vectorizer.in_simplex[:, None], min_probability, equation.atol_scale[: len(state)])
    levels = jnp.where(vectorizer.is_nonnegative[:, None], levels, -jnp.inf)
    if chart is None:
        return levels
    return jnp.where(chart.is_small, -jnp.inf, jnp.where(chart.is_log, thresholds.rechart, levels))


def _get_status(final: ControllerState, limits: StepLimits, underflow_count: jax.Array) -> jax.Array:
    """Each orbit's status, by the first condition that holds."""
    conditions = {
        SolverStatus.BAND_INVALID: final.is_invalid,
        SolverStatus.STEP_SIZE_UNDERFLOW: (underflow_count >= MAX_UNDERFLOW_COUNT),
        SolverStatus.SUCCESS: final.time >= limits.duration,
        SolverStatus.MAX_STEPS_REACHED: final.step_counts >= limits.max_step_counts,
        SolverStatus.STIFF: final.is_stiff & (final.stiff_step_counts >= MIN_STIFF_STEP_COUNT).any(),
    }
    status = jnp.full(underflow_count.shape, SolverStatus.RUNNING.value)
    for value, condition in reversed(conditions.items()):
        status = jnp.where(condition, value.value, status)
    return status
