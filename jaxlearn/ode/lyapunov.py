"""The largest Lyapunov exponent of the expected motion."""

import math
from typing import NamedTuple

import equinox.internal as eqxi
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxlearn.core.arrays import is_traced
from jaxlearn.core.errors import InputError, validate_integer
from jaxlearn.core.types import ParameterValues
from jaxlearn.models.averaging import require_averaged_model
from jaxlearn.models.labels import strip_labels
from jaxlearn.models.model import Model
from jaxlearn.ode.arguments import Starts, validate_starts
from jaxlearn.ode.discrete import ExpectedMap, Form, MapState, validate_form
from jaxlearn.ode.iteration import iterate_map
from jaxlearn.ode.solve import MAX_ROUNDS
from jaxlearn.ode.state_vector import StateVector
from jaxlearn.ode.system import OdeSystem, build_system
from jaxlearn.ode.underflow import MIN_JUMP_FACTOR
from jaxlearn.runtime.fingerprint import cache_fingerprints

BURN_IN_DIVISOR = 5
MAX_LOG_RECOVERY = math.log(MIN_JUMP_FACTOR)


@cache_fingerprints()
def compute_lyapunov(
    model: Model,
    rounds: int | float = 1000,
    *,
    form: Form = "continuous",
    starts: Starts | None = None,
    burn_in: int | float | None = None,
    threads: int | None = None,
    progress: bool | None = None,
) -> np.ndarray:
    """The largest Lyapunov exponent per round of each orbit of `solve`.

    It is the mean growth rate of `log |v|` from round `burn_in` to `rounds`, where `v` is a perturbation of the rules'
    whole state that follows the linearized motion and keeps the sum of each probability vector at 1. It is positive
    for chaos, negative at a stable rest point, and tends to 0 like `log(rounds) / rounds` on a regular cycle.

    Args:
        model: The game and the rules, such as `Match(game, rule)`.
        rounds: The last round.
        form: `"continuous"` for the ODE, or `"discrete"` for the map `state += drift(state)`.
        starts: Many starts, as one array of shape (runs, actions) a player. Each gives an orbit.
        burn_in: The initial rounds to discard; by default a fifth of `rounds`.
        threads: How many cores to use; by default all.
        progress: Whether to show a bar; by default on long work in a terminal or notebook.

    Returns:
        An array of shape (orbits,). It is NaN for an orbit that failed, and -inf if a perturbation vanishes exactly.

    Example:
        >>> import jaxlearn as jl
        >>> model = jl.Match(jl.games.prisoners_dilemma(), jl.rules.BushMosteller(rate=0.1, aspiration=2))
        >>> compute_lyapunov(model, form="discrete").round(3)
        array([-0.076])
    """
    form = validate_form(form)
    rounds = validate_integer("rounds", rounds, 1, MAX_ROUNDS)
    burn_in = None if burn_in is None else validate_integer("burn_in", burn_in, 0, rounds - 1)
    model = strip_labels(require_averaged_model(model))
    values = {} if starts is None else validate_starts(model, starts)
    if is_traced((model, values)):
        raise InputError("compute_lyapunov does not work inside jit, vmap or grad. Use starts, or sweep.")
    return estimate_exponents(model, values, rounds, burn_in, form, threads, progress)


def estimate_exponents(
    model: Model,
    values: ParameterValues,
    round_count: int,
    burn_in: int | None,
    form: Form,
    threads: int | None,
    progress: bool | None,
) -> np.ndarray:
    """`compute_lyapunov` for an unlabelled model. Each array of `values` leads with the orbits."""
    system = build_system(model)
    if not system.size:
        raise InputError("No rule of this model has a state, so there is no motion and no Lyapunov exponent.")
    times = np.array([round_count // BURN_IN_DIVISOR if burn_in is None else burn_in, round_count])
    if form == "discrete":
        log_growth = iterate_map(_TangentMap, system, model, values, times, 1, threads, progress).records[..., 0]
    else:
        # Importing diffrax takes a noticeable time.
        from jaxlearn.ode.tangent import integrate_log_growth

        log_growth = integrate_log_growth(system, model, values, times, threads, progress)
    first, last = log_growth.T
    return (last - np.where(np.isneginf(last), 0, first)) / (times[1] - times[0])


class _TangentState(NamedTuple):
    """The tangent is `direction * exp(log_growth)`.

    `log_ratios` and `signs` give the tangent divided by the state, at the last round in which each entry was unscaled.
    """

    orbit: MapState
    direction: StateVector
    log_growth: jax.Array
    log_ratios: StateVector
    signs: StateVector


class _TangentMap(NamedTuple):
    """The `RoundMap` of an orbit and a tangent, which is normalized in each round. It records the log growth."""

    system: OdeSystem
    model: Model

    def start(self) -> _TangentState:
        expected_map = ExpectedMap(*self)
        orbit = expected_map.start()
        generic_direction = jnp.asarray(np.random.default_rng(0).standard_normal(self.system.size))
        _, direction = jax.jvp(self.system.vectorizer.project_vector, (orbit.vector.stored,), (generic_direction,))
        zeros = jnp.zeros_like(direction)
        return _normalize_tangent(_TangentState(orbit, direction, jnp.zeros(()), zeros, jnp.sign(direction)))

    def step(self, state: _TangentState, round: jax.Array) -> _TangentState:
        expected_map = ExpectedMap(*self)
        previous = state.orbit.vector
        stepped, direction = jax.jvp(
            lambda vector: expected_map.advance_vector(vector, round), (previous.stored,), (state.direction,)
        )
        orbit = expected_map.accept_step(state.orbit, stepped, round)

        def correct_scaled_entries() -> _TangentState:
            """The Jacobian at `stored` overstates a scaled entry's tangent, and a recovery would amplify the error."""
            logs = orbit.vector.compute_logarithm()
            previous_logs = previous.compute_logarithm()
            was_scaled = previous.offsets > 0
            current_ratios = jnp.log(jnp.abs(state.direction)) + state.log_growth - previous_logs
            log_ratios = jnp.where(was_scaled, state.log_ratios, current_ratios)
            signs = jnp.where(was_scaled, state.signs, jnp.sign(state.direction))
            is_recovering = was_scaled & (logs > previous_logs) & (logs < previous_logs + MAX_LOG_RECOVERY)
            recovered = signs * jnp.exp(jnp.minimum(log_ratios + logs - state.log_growth, MAX_LOG_RECOVERY))
            corrected = jnp.where(is_recovering & (stepped > 0), recovered, direction)
            return _TangentState(orbit, corrected, state.log_growth, log_ratios, signs)

        has_scaled_entry = eqxi.unvmap_any((previous.offsets + orbit.vector.offsets > 0).any())
        uncorrected = state._replace(orbit=orbit, direction=direction)
        return _normalize_tangent(lax.cond(has_scaled_entry, correct_scaled_entries, lambda: uncorrected))

    def record(self, state: _TangentState, round: jax.Array) -> jax.Array:
        return jnp.where(state.orbit.failure_round > 0, jnp.nan, state.log_growth)[None]


def _normalize_tangent(state: _TangentState) -> _TangentState:
    norm = jnp.linalg.norm(state.direction)
    direction = state.direction / jnp.where(norm > 0, norm, 1)
    return state._replace(direction=direction, log_growth=state.log_growth + jnp.log(norm))
