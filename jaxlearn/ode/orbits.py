"""Solve many orbits through the batching primitive, a segment at a time."""

import dataclasses
import math
from typing import NamedTuple

import diffrax
import jax
import jax.numpy as jnp
import numpy as np

from jaxlearn.compiler.cost import count_operations
from jaxlearn.compiler.tile_context import get_current_tile
from jaxlearn.core.progress import Progress
from jaxlearn.core.types import AnyArray, ParameterValues
from jaxlearn.core.user_code import has_user_code
from jaxlearn.models import parameter_names
from jaxlearn.models.match import Match
from jaxlearn.models.model import Model
from jaxlearn.ode.arguments import call_with_model, count_orbits
from jaxlearn.ode.equation import build_tile_equation
from jaxlearn.ode.flow import SolverStatus
from jaxlearn.ode.options import SolverOptions
from jaxlearn.ode.segment import OrbitState, SegmentSettings, solve_segment
from jaxlearn.ode.system import OdeSystem
from jaxlearn.runtime.batch_planning import round_up_to_power_of_two
from jaxlearn.runtime.engines import Placement, get_engine_choice, select_placement
from jaxlearn.runtime.function_batching import BatchedFunction

POSITION = "position"
"""The key, among an orbit's values, of an initial position that replaces the model's start."""
IS_LOG = "is_log"
"""The key of the entries of that position that are logarithms; by default none."""

MAX_PADDED_ENTRIES = 28
"""With up to this many entries, a few orbits cost little in a full tile, and share its compilation."""
MIN_LINEAR_ORBIT_COUNT = 256
MAX_LINEAR_PROBABILITIES = 8
"""Linear coordinates are faster up to this many probabilities. With more, some become small and shorten the steps."""
STIFFNESS_STEP_THRESHOLD = 2**16
"""This many explicit steps cost about as much as solving a tile's orbits with the implicit method."""
MAX_IMPLICIT_STEPS = 2048
MAX_IMPLICIT_ENTRIES = 1024
"""The implicit method factorizes a dense Jacobian."""
STEPS_PER_ORBIT_ESTIMATE = 1024
MAX_CALL_OPERATIONS = 2**31
"""The scalar operations in one call, which take about half a second, so that progress and Ctrl-C are prompt."""
MIN_CALL_STEPS = 4
GPU_THREAD_SLOWDOWN = 32
STAGE_COUNT = 13
STAGE_OPERATIONS_PER_ENTRY = 24
STAGE_OVERHEAD_OPERATIONS = 2048


class OrbitFailure(NamedTuple):
    status: SolverStatus
    time: float


class Orbits(NamedTuple):
    """Records of shape (orbits, times, entries), the values that continue the orbits, and failures by orbit index."""

    records: np.ndarray
    final_values: ParameterValues
    failures: dict[int, OrbitFailure]


class _JobConstants(NamedTuple):
    system: OdeSystem
    model: Model
    has_fallback: bool
    settings: SegmentSettings


class _OrbitInputs(NamedTuple):
    """An orbit's parameter values and its state. If `uses_model_start`, the state's position is ignored."""

    values: ParameterValues
    state: OrbitState
    uses_model_start: AnyArray


def solve_orbits(
    system: OdeSystem,
    model: Model,
    values: ParameterValues,
    times: np.ndarray,
    options: SolverOptions,
    threads: int | None = None,
    progress: bool | None = None,
    has_fallback: bool = False,
) -> Orbits:
    """Solve with the payoffs of round 1 throughout. Each array of `values` leads with the orbits."""
    has_fallback |= not isinstance(model, Match) or system.size > system.vectorizer.size
    if not system.size:
        return _repeat_constant_record(system, model, values, len(times))
    with Progress("Solving", count_orbits(values), progress) as bar:
        job = _OrbitJob(system, model, values, times, options, has_fallback, threads, bar)
        job.solve_all()
    state = job.state
    failed = np.flatnonzero(state.status != SolverStatus.SUCCESS).tolist()
    failures = {
        orbit: OrbitFailure(SolverStatus(int(state.status[orbit])), float(state.time[orbit])) for orbit in failed
    }
    final_values = {POSITION: np.asarray(state.position), IS_LOG: np.asarray(state.is_log)}
    for orbit in failed:
        job.records[orbit, state.save_count[orbit] :] = np.nan
    final_values[POSITION][failed] = np.nan
    # Without its fallback, the drift is NaN where a branch of probability 0 has no finite increment.
    has_failed_before = np.isnan(values[POSITION]).any(1) if POSITION in values else np.False_
    suspects = np.flatnonzero((state.status == SolverStatus.STEP_SIZE_UNDERFLOW) & ~has_failed_before).tolist()
    if suspects and not has_fallback:
        suspect_values = {name: array[suspects] for name, array in values.items()}
        guarded = solve_orbits(system, model, suspect_values, times, options, threads, False, has_fallback=True)
        job.records[suspects] = guarded.records
        for name, array in guarded.final_values.items():
            final_values[name][suspects] = array
        for orbit in suspects:
            del failures[orbit]
        failures |= {suspects[index]: failure for index, failure in guarded.failures.items()}
    return Orbits(job.records, {**final_values}, failures)


def _repeat_constant_record(system: OdeSystem, model: Model, values: ParameterValues, time_count: int) -> Orbits:
    """The orbits of players who have no state."""
    records = call_with_model(_compute_empty_records, system, model, values)
    return Orbits(records[:, None].repeat(time_count, 1), {}, {})


def _compute_empty_records(system: OdeSystem, model: Model, values: ParameterValues) -> jax.Array:
    def compute_record(orbit_values: ParameterValues) -> jax.Array:
        orbit_model = parameter_names.assign_parameters(model, orbit_values).cast().at_round(1)
        return system.compute_record(orbit_model, jnp.zeros(0))

    return jax.vmap(compute_record, axis_size=count_orbits(values))(values)


class _OrbitJob:
    """The state and the records of all orbits, as NumPy arrays that lead with the orbits."""

    records: np.ndarray

    def __init__(
        self,
        system: OdeSystem,
        model: Model,
        values: ParameterValues,
        times: np.ndarray,
        options: SolverOptions,
        has_fallback: bool,
        threads: int | None,
        bar: Progress,
    ) -> None:
        count = count_orbits(values)
        self.state = OrbitState.from_position(
            np.array(values.get(POSITION, np.zeros((system.size, count)).T), float),
            np.array(values.get(IS_LOG, np.zeros((system.vectorizer.size, count), bool).T)),
            orbit_axis=0,
        )
        self._uses_model_start = np.full(count, POSITION not in values)
        self._values = {name: array for name, array in values.items() if name not in (POSITION, IS_LOG)}
        self._has_varied_starts = any(name == POSITION or name.endswith(".start") for name in values)
        # Few capacities occur, so that jobs share compilations.
        capacity = 4 if len(times) <= 4 and count > 1 else max(128, round_up_to_power_of_two(len(times)))
        padded_times = np.pad(times.astype(float), (0, capacity - len(times)), "edge")
        threshold = min(float(STIFFNESS_STEP_THRESHOLD), options.max_steps / 2)
        may_switch = options.is_default and system.size <= MAX_IMPLICIT_ENTRIES
        settings = SegmentSettings(
            options, padded_times, np.array(len(times)), 0.0, threshold if may_switch else math.inf, True
        )
        self._constants = _JobConstants(system, model, has_fallback, settings)
        self._time_count = len(times)
        self._threads = threads
        self._bar = bar
        self._reported_progress = 0.0
        self._has_records = False

    def solve_all(self) -> None:
        """Solve with the fastest method first, and pass the orbits that it cannot finish to a more general one."""
        system, _, _, settings = self._constants
        options = settings.options
        count = len(self.state.status)
        placement = select_placement(
            "xla" if options.is_implicit else get_engine_choice(), count, STEPS_PER_ORBIT_ESTIMATE
        )
        is_alone = options.is_implicit or options.controller is not None
        if (
            count >= MIN_LINEAR_ORBIT_COUNT
            and self._has_varied_starts
            and system.vectorizer.is_nonnegative.sum() <= MAX_LINEAR_PROBABILITIES
            and not (is_alone or self.state.is_log.any())
        ):
            self._run_method(settings._replace(is_general=False), placement, SolverStatus.RUNNING, is_alone)
            self.state.status[self.state.status == SolverStatus.NEEDS_GENERAL] = SolverStatus.RUNNING
        self._run_method(settings, placement, SolverStatus.RUNNING, is_alone)

        is_stiff = self.state.status == SolverStatus.STIFF
        if is_stiff.any():
            placement = Placement("xla", placement.devices)
            settings = settings._replace(stiffness_step_threshold=math.inf)
            step_counts = self.state.step_count[is_stiff]
            self.state.step_count[is_stiff] = 0
            implicit_options = options._replace(solver=diffrax.Kvaerno5(), max_steps=float(MAX_IMPLICIT_STEPS))
            self._run_method(settings._replace(options=implicit_options), placement, SolverStatus.STIFF, True)
            self.state.step_count[is_stiff] = step_counts
            is_unfinished = is_stiff & ~np.isin(self.state.status, [SolverStatus.SUCCESS, SolverStatus.BAND_INVALID])
            self.state.status[is_unfinished] = SolverStatus.RUNNING
            self._run_method(settings, placement, SolverStatus.RUNNING, True)

    def _run_method(
        self, settings: SegmentSettings, placement: Placement, status: SolverStatus, is_alone: bool
    ) -> None:
        """Advance the orbits that have `status` until none is running. With `is_alone`, each has its own steps."""
        statuses = self.state.status
        if not (statuses == status).any():
            return
        statuses[statuses == status] = SolverStatus.RUNNING
        system = self._constants.system
        count = len(statuses)
        entry_count = max(sum(system.record_sizes), system.size)
        max_lane_count = round_up_to_power_of_two(count) if entry_count > MAX_PADDED_ENTRIES else None
        solve_segments = BatchedFunction(
            _solve_orbit_segment,
            (self._constants._replace(settings=settings),),
            self._select_inputs(slice(0, 1)),
            element_count=count,
            output_bytes=8 * len(settings.times) * entry_count,
            working_bytes=8 * STAGE_COUNT * system.size,
            max_lane_count=1 if is_alone else max_lane_count,
            tile_function=_solve_tile_segment,
            is_element_slow=True,
            placement=placement,
        )
        while (is_running := statuses == SolverStatus.RUNNING).any():
            # The orbits of a tile share their time, so tiles stay together.
            lane_count = solve_segments.lane_count
            is_selected = np.logical_or.reduceat(is_running, np.arange(0, count, lane_count)).repeat(lane_count)[:count]
            orbits = slice(None) if is_selected.all() else np.flatnonzero(is_selected)
            state, records = solve_segments(self._select_inputs(orbits), threads=self._threads)
            self._store_segment(orbits, state, records)

    def _select_inputs(self, orbits: slice | np.ndarray) -> _OrbitInputs:
        return jax.tree.map(lambda array: array[orbits], _OrbitInputs(self._values, self.state, self._uses_model_start))

    def _store_segment(self, orbits: slice | np.ndarray, state: OrbitState, records: np.ndarray) -> None:
        if self._has_records:
            indices = np.arange(len(self.state.status))[orbits]
            begins = self.state.save_count[orbits]
            for begin, end in set(zip(begins.tolist(), state.save_count.tolist())):
                rows = np.flatnonzero((begins == begin) & (state.save_count == end))
                self.records[indices[rows], begin:end] = records[rows, : end - begin]
        else:
            self.records = records[:, : self._time_count]
            self._has_records = True
        for array, new_array in zip(self.state, state):
            array[orbits] = new_array
        self._uses_model_start[orbits] = False
        is_pending = np.isin(self.state.status, [SolverStatus.RUNNING, SolverStatus.STIFF, SolverStatus.NEEDS_GENERAL])
        end_time = max(self._constants.settings.times[-1], 1e-300)
        total = float(np.where(is_pending, self.state.time / end_time, 1).sum())
        self._bar.advance(total - self._reported_progress)
        self._reported_progress = total


def _solve_tile_segment(constants: _JobConstants, inputs: _OrbitInputs) -> tuple[OrbitState, jax.Array]:
    system, model, has_fallback, settings = constants
    lane_count = len(inputs.uses_model_start)
    equation, start = build_tile_equation(system, model, inputs.values, lane_count, has_fallback)
    if not (settings.is_general or has_user_code(model.rules)):
        # The built-in rules step towards a probability vector, so an error in a sum decays without a projection.
        equation = dataclasses.replace(equation, project=lambda rows: rows)
    state = inputs.state._replace(position=jnp.where(inputs.uses_model_start[None], start, inputs.state.position))
    stage_cost = count_operations(jax.make_jaxpr(equation.linear_field)(start).jaxpr)
    stage_cost += STAGE_OPERATIONS_PER_ENTRY * start.size + STAGE_OVERHEAD_OPERATIONS
    step_cost = STAGE_COUNT * stage_cost * (system.size if settings.options.is_implicit else 1)
    tile = get_current_tile()
    # A GPU's threads run at once, and a CPU's tiles in turn.
    tile_count = tile.tile_count if tile else GPU_THREAD_SLOWDOWN
    max_attempt_count = max(MAX_CALL_OPERATIONS // (tile_count * step_cost), MIN_CALL_STEPS)
    return solve_segment(equation, settings._replace(max_attempt_count=max_attempt_count), state)


def _solve_orbit_segment(constants: _JobConstants, inputs: _OrbitInputs) -> tuple[OrbitState, jax.Array]:
    outputs = _solve_tile_segment(constants, jax.tree.map(lambda array: array[..., None], inputs))
    return jax.tree.map(lambda array: array[..., 0], outputs)
