"""Solve inside the caller's `jit`, `vmap` or `grad`.

Derivatives come from the forward sensitivity equations, solved with the orbit. They are then under error control, even
from a start at rest, where the orbit alone would allow any step. Forward mode, reverse mode and higher orders all work.
"""

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, Float

from jaxlearn.core.arrays import is_traced
from jaxlearn.core.errors import InputError
from jaxlearn.core.rule import Rule
from jaxlearn.core.types import AnyArray, ParameterValues, PyTree
from jaxlearn.models import parameter_names
from jaxlearn.models.model import Model
from jaxlearn.ode.arguments import call_with_model, count_orbits
from jaxlearn.ode.coordinates import Chart, RowMask, Rows, get_log_thresholds
from jaxlearn.ode.equation import Equation, build_orbit_equation
from jaxlearn.ode.flow import SolverStatus
from jaxlearn.ode.options import SolverOptions
from jaxlearn.ode.segment import OrbitState, SegmentSettings, solve_segment
from jaxlearn.ode.system import OdeSystem
from jaxlearn.rules import FictitiousPlay, TabularQ, Tremble

type Parameters = Float[Array, " parameters"]
type Records = Float[Array, "times entries"]

_MARKER = np.zeros(())


class _Constants(NamedTuple):
    """The arrays that are not differentiated. Phase `i` of the payoffs starts at `begin_times[i]`."""

    arrays: PyTree
    times: jax.Array
    begin_times: jax.Array


class _ParametricOde(NamedTuple):
    """An ODE that depends on one vector of parameters. `build_equation` also takes the round whose payoffs apply."""

    get_initial_position: Callable[[Parameters], Rows]
    build_equation: Callable[[Parameters, jax.Array], Equation]
    options: SolverOptions
    rules: Sequence[Rule]


type OdeBuilder = Callable[[_Constants], _ParametricOde]


@dataclass(frozen=True, eq=False)
class _SensitivityEquation(Equation):
    """`build_equation(parameters)`, with each position and record followed by its derivative in each parameter."""

    build_equation: Callable[[Parameters], Equation]
    parameters: Parameters

    def compute_field(self, chart: Chart | None, position: Rows, relaxation_rate: jax.Array | None = None) -> Rows:
        return self._differentiate(
            lambda equation, rows: equation.compute_field(chart, rows, relaxation_rate), position
        )

    def compute_record(self, is_log: RowMask | None, position: Rows) -> Rows:
        return self._differentiate(lambda equation, rows: equation.compute_record(is_log, rows), position)

    def change_coordinates(self, was_log: RowMask, is_log: RowMask, position: Rows) -> Rows:
        return self._differentiate(lambda equation, rows: equation.change_coordinates(was_log, is_log, rows), position)

    def find_singular_logarithms(self, was_log: RowMask, point: Rows, position: Rows) -> RowMask:
        """The small entries whose sensitivity has an inflow that does not vanish with them, as at a tremble of 0."""
        small = math.exp(get_log_thresholds(point.dtype).small)
        is_small = self.system.vectorizer.is_nonnegative[:, None] & (point < small)
        blocks = position.reshape(-1, self.system.size, 1)
        # An entry's own sensitivity is left out, since at rest its term cancels the inflow.
        states = jnp.where((was_log | is_small & (point > 0))[None], 0, blocks[:, : len(point)])
        states = states.at[0].set(jnp.where(is_small, small, 1) * point)
        field = self.compute_field(None, blocks.at[:, : len(point)].set(states).reshape(-1, 1))
        return is_small & (jnp.abs(field.reshape(blocks.shape)[1:, : len(point)]).max(0) > point)

    def _differentiate(self, function: Callable[[Equation, Rows], Rows], position: Rows) -> Rows:
        blocks = position.reshape(1 + len(self.parameters), len(position) // (1 + len(self.parameters)), 1)
        value, apply_jacobian = jax.linearize(
            lambda parameters, rows: function(self.build_equation(parameters), rows), self.parameters, blocks[0]
        )
        derivatives = jax.vmap(apply_jacobian)(jnp.eye(len(self.parameters)), blocks[1:])
        return jnp.concatenate([value[None], derivatives]).reshape(-1, 1)


def _require_continuous_policy(rule: Rule) -> None:
    """Refuse a rule whose drift jumps: the sensitivity equations omit the derivative of the time of each jump."""
    if isinstance(rule, Tremble):
        _require_continuous_policy(rule.rule)
    elif isinstance(rule, FictitiousPlay | TabularQ) and rule.beta is None:
        raise InputError(
            f"The ODE of {type(rule).__name__} with beta=None cannot be differentiated, because its drift jumps where "
            "the best action changes. Set beta, or use finite differences."
        )


def _add_sensitivities(ode: _ParametricOde) -> _ParametricOde:
    for rule in ode.rules:
        _require_continuous_policy(rule)

    def get_initial_position(parameters: Parameters) -> Rows:
        derivatives = jnp.moveaxis(jax.jacfwd(ode.get_initial_position)(parameters), -1, 0)
        return jnp.concatenate([ode.get_initial_position(parameters)[None], derivatives]).reshape(-1, 1)

    def build_equation(parameters: Parameters, round: jax.Array) -> Equation:
        base = ode.build_equation(parameters, round)
        atol_scale = jnp.concatenate([base.atol_scale, jnp.ones((len(parameters) * len(base.atol_scale), 1))])
        return _SensitivityEquation(
            base.system,
            atol_scale,
            base.project,
            base.linear_field,
            base.linear_record,
            lambda parameters: ode.build_equation(parameters, round),
            parameters,
        )

    return ode._replace(get_initial_position=get_initial_position, build_equation=build_equation)


def solve_traced(
    system: OdeSystem,
    model: Model,
    values: ParameterValues,
    times: AnyArray,
    options: SolverOptions,
    varying_names: Sequence[str] | None = None,
) -> jax.Array:
    """Records of shape (orbits, times, entries), in JAX's current precision.

    Sensitivities are solved for the parameters in `varying_names`; by default for all that are traced.
    """
    marked_model = parameter_names.assign_parameters(model, values)
    if varying_names is None:
        is_varying = tuple(map(is_traced, jax.tree.leaves(marked_model)))
    else:
        marked_model = parameter_names.assign_parameters(marked_model, dict.fromkeys(varying_names, _MARKER))
        is_varying = tuple(leaf is _MARKER for leaf in jax.tree.leaves(marked_model))
    return call_with_model(_solve_orbits, system, model, values, is_varying, times.astype(float), options)


def _solve_orbits(
    system: OdeSystem,
    model: Model,
    values: ParameterValues,
    is_varying: tuple[bool, ...],
    times: jax.Array,
    options: SolverOptions,
) -> jax.Array:
    def solve_orbit(system: OdeSystem, orbit_values: ParameterValues) -> Records:
        orbit_model = parameter_names.assign_parameters(model, orbit_values)
        varying, fixed = eqx.partition(orbit_model, jax.tree.unflatten(jax.tree.structure(orbit_model), is_varying))
        arrays, static = eqx.partition((fixed, options), eqx.is_array)
        parameters, unravel = ravel_pytree(varying)

        def build_ode(constants: _Constants) -> _ParametricOde:
            fixed, options = eqx.combine(constants.arrays, static)

            def build_model(parameters: Parameters) -> Model:
                return eqx.combine(unravel(parameters), fixed).cast()

            return _ParametricOde(
                lambda parameters: system.get_initial_position(build_model(parameters))[:, None],
                lambda parameters, round: build_orbit_equation(system, build_model(parameters).at_round(round)),
                options,
                model.rules,
            )

        begin_times = jnp.array([1, *orbit_model.game.change_rounds], float) - 1
        return _solve_records(build_ode, parameters.astype(float), _Constants(arrays, times, begin_times))

    def solve_system(system: OdeSystem) -> jax.Array:
        return jax.vmap(functools.partial(solve_orbit, system), axis_size=count_orbits(values))(values)

    if not system.has_band:
        return solve_system(system)
    # The band can fail where the orbit does not.
    records = solve_system(system.without_band())
    return jnp.concatenate([records, solve_system(system)[..., records.shape[-1] :]], -1)


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def _solve_records(build_ode: OdeBuilder, parameters: Parameters, constants: _Constants) -> Records:
    """The records at `constants.times`, with NaN from where the orbit failed."""
    ode = build_ode(constants)
    times = constants.times
    indices = jnp.arange(len(times))

    def solve_phase(carry: tuple[OrbitState, Records], interval: jax.Array) -> tuple[tuple[OrbitState, Records], None]:
        state, records = carry
        begin, end = interval
        equation = ode.build_equation(parameters, begin + 1)
        phase_times = (jnp.minimum(times, end) - begin).clip(0)
        settings = SegmentSettings(ode.options, phase_times, len(times), math.inf, math.inf, is_general=True)

        def advance_segment(carry: tuple[OrbitState, Records]) -> tuple[OrbitState, Records]:
            state, records = carry
            next_state, new_records = solve_segment(equation, settings, state)
            is_saved = (state.save_count <= indices) & (indices < next_state.save_count)
            is_in_phase = (begin <= times) & (times < end)
            new_records = jnp.roll(new_records[..., 0], state.save_count[0], 0)
            return next_state, jnp.where((is_saved & is_in_phase)[:, None], new_records, records)

        restarted_state = OrbitState.from_position(state.position, state.is_log)
        state = restarted_state._replace(
            status=jnp.where(state.status == SolverStatus.SUCCESS.value, restarted_state.status, state.status)
        )
        return lax.while_loop(
            lambda carry: carry[0].status[0] == SolverStatus.RUNNING.value, advance_segment, (state, records)
        ), None

    start = ode.get_initial_position(parameters)
    equation = ode.build_equation(parameters, jnp.ones(()))
    state = OrbitState.from_position(start, jnp.zeros((equation.system.vectorizer.size, 1), bool))
    first_record = equation.compute_record(None, start)[:, 0]
    if not start.size:
        return jnp.broadcast_to(first_record, (len(times), len(first_record)))
    records = jnp.full((len(times), len(first_record)), jnp.nan, start.dtype)
    intervals = jnp.stack([constants.begin_times, jnp.append(constants.begin_times[1:], jnp.inf)], 1)
    (_, records), _ = lax.scan(solve_phase, (state, records), intervals)
    return records


@_solve_records.defjvp
def _solve_records_jvp(build_ode: OdeBuilder, primals: PyTree, tangents: PyTree) -> tuple[Records, Records]:
    parameters, constants = primals
    direction, _ = tangents
    records = _solve_records(lambda constants: _add_sensitivities(build_ode(constants)), parameters, constants)
    blocks = records.reshape(len(records), 1 + len(parameters), -1)
    derivatives = blocks[:, 1:]
    if build_ode(constants).build_equation(parameters, jnp.ones(())).system.has_band:
        # A band that has failed must not make the gradient of its orbit NaN.
        derivatives = jnp.where(jnp.isnan(blocks[:, :1]), 0, derivatives)
    return blocks[:, 0], (derivatives * direction[None, :, None]).sum(1)
