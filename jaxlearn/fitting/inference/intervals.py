"""Profile-likelihood confidence intervals, by safeguarded secant iteration.

An endpoint of the interval of a parameter is a root of `r(x) = 1`, where

    r(x) = sqrt((max_objective - profile(x)) / critical_value)

is the root deviance, scaled to be 0 at the estimate. It is linear in `x` where the profile is quadratic, so secant
steps converge quickly. Each evaluation of `profile` optimizes the other parameters by predictor-corrector
continuation: extrapolate from the last optimum, then take a few optimizer steps. The endpoints of all parameters and
groups are found as one batch.
"""

from dataclasses import dataclass

import numpy as np

from jaxlearn.fitting.inference.profile import fix_parameters, select_profile_starts
from jaxlearn.fitting.optimize.boundaries import POSITION_TOLERANCE
from jaxlearn.fitting.optimize.diagnosis import GRADIENT_TOLERANCE
from jaxlearn.fitting.optimize.search import ObjectiveFn, Optima, maximize_batch
from jaxlearn.fitting.parameters.space import ParameterSpace

ROOT_TOLERANCE = 0.01
"""An endpoint has converged when `abs(r - 1)` is below this."""
MIN_RELATIVE_BRACKET_WIDTH = 3e-3
"""An endpoint has also converged when its bracket is narrower than this fraction of the initial step."""
MAX_INITIAL_STEP = 2.0
MAX_STEP_GROWTH = 4.0
MAX_ITERATIONS = 30
MAX_PASSES = 4
"""The number of local optima of the other parameters that are followed in turn for one endpoint."""
PREDICTOR_ONLY_ITERATIONS = 3
"""After this many iterations the prediction may be poor, so the corrector also starts from the last optimum."""
SECANT_ONLY_ITERATIONS = 4
"""After this many iterations, bisection alternates with secant steps."""
CORRECTOR_STEPS = 18
CORRECTOR_TOLERANCE = 1e-3


def find_interval_endpoints(
    evaluate: ObjectiveFn,
    group_indices: np.ndarray,
    space: ParameterSpace,
    optima: Optima,
    covariance: np.ndarray,
    critical_values: np.ndarray,
    start_count: int,
) -> np.ndarray:
    """Return the positions of the lower and upper endpoints, of shape (2, parameters, groups).

    Args:
        evaluate: The objective.
        group_indices: The groups to pass to `evaluate`.
        space: The free parameters.
        optima: Each group's local optima. The interval includes all that are within the critical value of the best.
        covariance: The inverse of the negative Hessian at the best optimum, of shape (parameters, parameters, groups).
            It determines the initial step.
        critical_values: The decrease of the objective at an endpoint, of shape (parameters, groups).
        start_count: The number of starts in the search for a better local optimum at each endpoint.
    """
    shape = (2, *critical_values.shape)
    sides, parameters, groups = np.indices(shape).reshape(3, -1)
    signs = 2 * sides - 1
    max_objectives = optima.values.max(1)[groups]
    critical_values = critical_values[parameters, groups]

    # Start from the outermost local optimum that lies in the interval.
    is_inside = optima.values[groups] >= (max_objectives - critical_values)[:, None]
    outermost = np.where(is_inside, signs[:, None] * optima.positions[parameters, groups], -np.inf).argmax(1)
    search = _ProfileRootSearch(
        evaluate=evaluate,
        space=space,
        group_indices=group_indices[groups],
        parameter_indices=parameters,
        signs=signs,
        limits=signs * space.position_bounds[sides, parameters],
        max_objectives=max_objectives,
        critical_values=critical_values,
        inner_optima=Optima(*(array[..., groups, outermost, None] for array in optima)),
        last_positions=np.full((len(space), len(signs)), np.nan),
    )

    # The initial step goes to the Wald endpoint, along the ridge of the quadratic approximation.
    variances = covariance[parameters, parameters, groups]
    variances = np.where(variances > 0, variances, np.inf)
    tangents = signs * covariance[:, parameters, groups] / variances
    initial_steps = np.minimum(np.sqrt(2 * critical_values * variances), MAX_INITIAL_STEP)

    roots = np.empty(len(signs))
    pending = np.arange(len(signs))
    for _ in range(MAX_PASSES):
        roots[pending] = search.find_roots(pending, tangents[:, pending], initial_steps[pending])
        # Continuation follows one local optimum. If a better one exists at the root, the next pass follows that.
        pending = search.switch_to_better_optima(pending[roots[pending] != search.limits[pending]], roots, start_count)
        if not pending.size:
            break
        tangents[:, pending] = 0
    return (signs * np.where(search.find_truncated_endpoints(), search.limits, roots)).reshape(shape)


@dataclass(frozen=True, kw_only=True, eq=False)
class _ProfileRootSearch:
    """A batch of root-finding problems. Each array has an entry for each endpoint.

    The unknown `x` is the profiled parameter's position times its sign, so `x` increases outward on both sides.

    Attributes:
        signs: -1 for a lower endpoint and 1 for an upper endpoint.
        limits: The largest `x` in the search space.
        inner_optima: The outermost optimum known to lie in the interval. It is updated in place.
        last_positions: The optimum at the last `x` evaluated, of shape (parameters, endpoints). It is updated in place.
    """

    evaluate: ObjectiveFn
    space: ParameterSpace
    group_indices: np.ndarray
    parameter_indices: np.ndarray
    signs: np.ndarray
    limits: np.ndarray
    max_objectives: np.ndarray
    critical_values: np.ndarray
    inner_optima: Optima
    last_positions: np.ndarray

    def compute_root_deviance(self, endpoints: np.ndarray, optima: Optima) -> np.ndarray:
        decrease = self.max_objectives[endpoints] - optima.values[:, 0]
        return np.sqrt(np.clip(decrease / self.critical_values[endpoints], 0, 1e12))

    def find_roots(self, endpoints: np.ndarray, tangents: np.ndarray, initial_steps: np.ndarray) -> np.ndarray:
        """Return the `x` of each of `endpoints`. `tangents` estimates the derivative of the optimum by `x`."""
        inner = self.inner_optima.select_groups(endpoints)
        inner_positions = inner.positions[self.parameter_indices[endpoints], np.arange(len(endpoints)), 0]
        # The bracket of each root. `x_outer` is infinite until a point outside the interval is found.
        x_inner = self.signs[endpoints] * inner_positions
        x_outer = np.full(len(endpoints), np.inf)
        x_previous = x_inner.copy()
        r_previous = self.compute_root_deviance(endpoints, inner)
        x_next = np.minimum(x_inner + initial_steps * np.maximum(1 - r_previous, 0.1), self.limits[endpoints])
        active = np.flatnonzero(x_inner < self.limits[endpoints])
        for iteration in range(MAX_ITERATIONS):
            if not active.size:
                break
            active_endpoints = endpoints[active]
            limits = self.limits[active_endpoints]
            x = x_next[active]
            step = x - x_inner[active]

            # Evaluate the profile at `x`.
            inner = self.inner_optima.select_groups(active_endpoints)
            starts = inner._replace(positions=inner.positions + (tangents[:, active] * step)[..., None])
            if iteration >= PREDICTOR_ONLY_ITERATIONS:
                starts = starts.concatenate_starts(inner)
            optima = self._run_corrector(active_endpoints, starts, x)
            r = self.compute_root_deviance(active_endpoints, optima)
            with np.errstate(all="ignore"):
                new_tangents = (optima.positions - inner.positions)[..., 0] / step
                x_secant = x + (1 - r) * (x - x_previous[active]) / (r - r_previous[active])
            tangents[:, active] = np.where(np.isfinite(new_tangents), new_tangents, 0)
            x_previous[active] = x
            r_previous[active] = r

            # Update the bracket.
            is_inside = r < 1
            self.inner_optima.update_groups(active_endpoints[is_inside], optima.select_groups(is_inside))
            x_inner[active[is_inside]] = x[is_inside]
            x_outer[active[~is_inside]] = x[~is_inside]
            lower = x_inner[active]
            upper = x_outer[active]

            # Within a finite bracket, take the secant step or bisect. Otherwise extrapolate by a bounded step.
            is_converged = np.abs(r - 1) < ROOT_TOLERANCE
            is_bisection_due = iteration >= SECANT_ONLY_ITERATIONS and iteration % 2 == 0
            is_secant_accepted = (x_secant > lower) & (x_secant < upper) & (is_converged | (not is_bisection_due))
            x_interpolated = np.where(is_secant_accepted, x_secant, (lower + upper) / 2)
            x_max = x + MAX_STEP_GROWTH * step
            x_extrapolated = np.minimum(np.where(x_secant > lower, np.minimum(x_secant, x_max), x_max), limits)
            x_next[active] = np.where(upper == np.inf, x_extrapolated, x_interpolated)

            is_narrow = upper - lower < MIN_RELATIVE_BRACKET_WIDTH * initial_steps[active]
            active = active[~(is_converged | (lower == limits) | is_narrow)]
        return x_next

    def _run_corrector(self, endpoints: np.ndarray, starts: Optima, x: np.ndarray) -> Optima:
        """Return the best optimum reached from `starts` with the profiled parameter fixed at `x`."""
        starts = fix_parameters(starts, self.parameter_indices[endpoints], self.signs[endpoints] * x)
        group_indices = self.group_indices[endpoints]
        optima = maximize_batch(
            self.evaluate, group_indices, starts, CORRECTOR_STEPS, tolerance=CORRECTOR_TOLERANCE
        ).select_best()
        self.last_positions[:, endpoints] = optima.positions[..., 0]
        return optima

    def switch_to_better_optima(self, endpoints: np.ndarray, roots: np.ndarray, start_count: int) -> np.ndarray:
        """Run a multistart search at the roots of `endpoints`, and return those that prove to be inside the interval.

        Their entries of `inner_optima` are set to the new optima.
        """
        switched = [endpoints[:0]]
        for parameter_index in np.unique(self.parameter_indices[endpoints]) if len(self.space) > 1 else ():
            batch = endpoints[self.parameter_indices[endpoints] == parameter_index]
            groups = self.group_indices[batch]
            positions = self.signs[batch] * roots[batch]
            starts = select_profile_starts(self.evaluate, groups, self.space, parameter_index, positions, start_count)
            thresholds = self.max_objectives[batch] - self.critical_values[batch]
            optima = maximize_batch(
                self.evaluate,
                groups,
                starts,
                CORRECTOR_STEPS,
                incumbent_values=thresholds,
                tolerance=CORRECTOR_TOLERANCE,
            ).select_best()
            is_inside = self.compute_root_deviance(batch, optima) < 1 - 2 * ROOT_TOLERANCE
            self.inner_optima.update_groups(batch[is_inside], optima.select_groups(is_inside))
            switched.append(batch[is_inside])
        return np.concatenate(switched)

    def find_truncated_endpoints(self) -> np.ndarray:
        """Return a mask of the roots that exist only because an unbounded parameter reached its finite search limit.

        The objective still increases beyond that limit, so the true profile is higher and the interval continues.
        """
        is_unbounded = np.isinf([coordinate.transform.domain_bounds for coordinate in self.space.coordinates]).T[
            ..., None
        ]
        # The axes are (lower or upper limit, parameters, endpoints).
        is_at_limit = is_unbounded & (
            np.abs(self.last_positions - self.space.position_bounds[..., None]) < POSITION_TOLERANCE
        )
        is_at_limit[:, self.parameter_indices, np.arange(len(self.parameter_indices))] = False
        is_truncated = is_at_limit.any((0, 1))
        if (endpoints := np.flatnonzero(is_truncated)).size:
            gradient = self.evaluate(self.group_indices[endpoints], self.last_positions[:, endpoints]).gradient
            increases_outward = [gradient < -GRADIENT_TOLERANCE, gradient > GRADIENT_TOLERANCE]
            is_truncated[endpoints] = (is_at_limit[..., endpoints] & increases_outward).any((0, 1))
        return is_truncated
