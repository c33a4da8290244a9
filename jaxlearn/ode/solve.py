"""The ODE of expected motion."""

import math
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

import jax.numpy as jnp
import numpy as np

from jaxlearn.core.arrays import is_traced
from jaxlearn.core.domains import Interval
from jaxlearn.core.errors import InputError, validate_integer, validate_names
from jaxlearn.core.times import get_recorded_rounds
from jaxlearn.models.averaging import require_averaged_model
from jaxlearn.models.branches import get_draw_sizes
from jaxlearn.models.labels import strip_labels
from jaxlearn.models.model import Model
from jaxlearn.ode.arguments import Starts, call_with_model, validate_starts
from jaxlearn.ode.discrete import Form, iterate_orbits, iterate_traced, validate_form
from jaxlearn.ode.flow import Flow
from jaxlearn.ode.state_vector import StateVectorizer
from jaxlearn.ode.system import MAX_BAND_ENTRIES, build_system
from jaxlearn.runtime.fingerprint import cache_fingerprints

if TYPE_CHECKING:
    import diffrax

MAX_ROUNDS = 2**53
MAX_DEFAULT_BAND_COST = 2**20
"""The limit on branches times covariance entries for a band that is computed by default."""
TOLERANCE = 1e-9
TOLERANCES = Interval(1e-13, 1e-3)
MIN_TOLERANCE_ULPS = 8
MAX_STEPS = 1_000_000


@cache_fingerprints()
def solve(
    model: Model,
    rounds: int | float = 1000,
    *,
    form: Form = "continuous",
    at: Sequence[int] | np.ndarray | None = None,
    every: int | float | None = None,
    starts: Starts | None = None,
    band: bool = False,
    record: str | Iterable[str] = (),
    tolerance: float = TOLERANCE,
    max_steps: int | float = MAX_STEPS,
    solver: "diffrax.AbstractSolver | None" = None,
    controller: "diffrax.AbstractStepSizeController | None" = None,
    step_size: float | None = None,
    threads: int | None = None,
    progress: bool | None = None,
) -> Flow:
    """Solve `d state / d round = drift(state)`, the expected motion, which approximates runs at small learning rates.

    It works inside `jit`, `vmap` and `grad`, for the parameters and the start. With memory or a `StochasticGame`, the
    drift and the policies are averaged over the stationary distribution of the environment state.

    Args:
        model: The game and the rules, such as `Match(game, rule)`.
        rounds: The last round. Time is in rounds, so an orbit overlays simulated runs.
        form: `"discrete"` iterates the map `state += drift(state)` once a round, and takes no solver options.
        at: The rounds to record, increasing. By default about 100, evenly spaced.
        every: Record round 0, each multiple of this, and the last round.
        starts: Many starts, as one array of shape (runs, actions) a player. Each gives a run.
        band: Also compute `std` and `covariance`, the spread of runs (Izquierdo et al. 2007, Proposition 1).
        record: `"state"` to keep the rules' states too.
        tolerance: The relative error allowed in a step.
        max_steps: The most steps for one orbit between changes of payoffs. One that needs more is listed in `failures`.
        solver: A diffrax solver. By default Dopri8, and Kvaerno5 for an orbit that turns stiff.
        controller: A `diffrax.PIDController` or `ConstantStepSize`, in place of `tolerance`.
        step_size: The size of the first step, or of each constant step, in rounds.
        threads: How many cores to use; by default all.
        progress: Whether to show a bar; by default on long work in a terminal or notebook.

    Returns:
        A `Flow`, which has the fields of simulated paths, with a run for each start.

    Example:
        >>> import jaxlearn as jl
        >>> model = jl.Match(jl.games.prisoners_dilemma(), jl.rules.BushMosteller(rate=0.1, aspiration=2))
        >>> solve(model, rounds=500).policy[0][0, -1].round(6)
        array([0.366025, 0.633975])
    """
    # Importing diffrax takes a noticeable time, so it waits until an ODE is solved.
    from jaxlearn.ode.options import validate_solver_options
    from jaxlearn.ode.piecewise import solve_phases
    from jaxlearn.ode.sensitivity import solve_traced

    times = get_recorded_rounds(rounds, at, every, MAX_ROUNDS)
    tolerance = TOLERANCES.validate_value("tolerance", tolerance)
    max_steps = validate_integer("max_steps", max_steps, 1, 2**31 - 1)
    options = validate_solver_options(tolerance, max_steps, solver, controller, step_size)
    if controller is not None and tolerance != TOLERANCE:
        raise InputError(f"tolerance={tolerance:g} has no effect with a controller, which has its own tolerances.")
    is_discrete = validate_form(form) == "discrete"
    has_default_solver = options.is_default and (tolerance, max_steps, step_size) == (TOLERANCE, MAX_STEPS, None)
    if is_discrete and not has_default_solver:
        raise InputError("tolerance, max_steps, solver, controller and step_size have no effect with form='discrete'.")
    method = "discrete" if is_discrete else "ode"
    unlabelled_model = strip_labels(require_averaged_model(model))
    values = {} if starts is None else validate_starts(unlabelled_model, starts)
    system = build_system(unlabelled_model, bool(band), bool(validate_names("record", record, ["state"])))
    if is_traced((unlabelled_model, values)):
        if threads is not None or progress:
            raise InputError("threads and progress have no effect inside jit, vmap or grad. Leave them out.")
        min_tolerance = MIN_TOLERANCE_ULPS * float(jnp.finfo(jnp.result_type(float)).eps)
        if tolerance != TOLERANCE and tolerance < min_tolerance:
            raise InputError(
                f"tolerance={tolerance:g} is below {min_tolerance:.1g}, the limit of float32. Inside jit, vmap or "
                "grad, solve uses JAX's current precision: enable float64."
            )
        options = options._replace(tolerance=max(tolerance, min_tolerance))
        if is_discrete:
            records = iterate_traced(system, unlabelled_model, values, times)
        else:
            records = solve_traced(system, unlabelled_model, values, times, options)
        precision = "double" if records.dtype == np.float64 else "single"
        return Flow(model=model, rounds=times, method=method, precision=precision, **system.unpack_records(records))
    if is_discrete:
        array, failures = iterate_orbits(system, unlabelled_model, values, times, threads, progress)
    else:
        array, failures = solve_phases(system, unlabelled_model, values, times, options, threads, progress)
    return Flow(model=model, rounds=times, method=method, failures=failures, **system.unpack_records(array))


def supports_band(model: Model) -> bool:
    """Whether the Gaussian band covers this model, at a modest cost."""
    return (
        model.steps_per_round == 1
        and model.environment is None
        and bool(call_with_model(_is_band_cheap, strip_labels(model)))
    )


def _is_band_cheap(model: Model) -> bool:
    size = StateVectorizer.from_model(model).size
    return size <= MAX_BAND_ENTRIES and math.prod(get_draw_sizes(model)) * max(size, 2) ** 2 <= MAX_DEFAULT_BAND_COST
