"""Bias correction and standard errors for a fit to averages, by the method of simulated moments (McFadden 1989).

The ODE is the limit of slow learning, so its estimate is biased where learning is fast. Gauss-Newton steps minimize

    chi_squared = r @ inv(C) @ r / (1 / observed_run_count + 1 / simulated_run_count)

where `r` is the mean of the simulated runs' residuals and `C` is their covariance. All simulations use common random
numbers, so `r` is a deterministic function of the parameters.
"""

from collections.abc import Callable
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from jaxlearn.fitting.parameters.space import ParameterSpace
from jaxlearn.models.model import Model
from jaxlearn.simulation.simulate import simulate
from jaxlearn.studies.observed_curves import ObservedCurves

CONFIDENCE_LEVEL = 0.95
TARGET_TOTAL_ROUNDS = 2**18
MIN_RUN_COUNT = 1000
MAX_RUN_COUNT = 8000
FINITE_DIFFERENCE_STEP = 0.15
MAX_STEP_SIZE = 0.4
MAX_ITERATIONS = 10
STEP_TOLERANCE = 0.25
"""The iteration has converged when each parameter's step is below this many standard errors."""
COVARIANCE_SHRINKAGE = 0.01
"""The fraction of the mean variance that is added to the diagonal of `C`, since moments may be linearly dependent."""

ResidualFunction = Callable[[np.ndarray], np.ndarray]
"""Maps parameter values to simulated minus observed frequencies, of shape (moments, runs)."""


class _Iterate(NamedTuple):
    """A point of the Gauss-Newton iteration, on the optimizer's transformed scales."""

    chi_squared: float
    positions: np.ndarray
    standard_errors: np.ndarray


def fit_simulated_moments(
    compute_residuals: ResidualFunction, space: ParameterSpace, initial_positions: np.ndarray, observed_run_count: int
) -> dict[str, np.ndarray]:
    """Return the columns `corrected`, `se`, `lower` and `upper` of `CurveFit.table`.

    The objective often has several local minima, so a search starts at each column of `initial_positions`. The interval
    spans the region around every minimum in which chi-squared is within the critical value of the best.
    """
    minima = [_run_gauss_newton(compute_residuals, space, start, observed_run_count) for start in initial_positions.T]
    chi_squared, positions, standard_errors = map(np.array, zip(*minima))
    best_index = chi_squared.argmin()
    slack = NormalDist().inv_cdf((1 + CONFIDENCE_LEVEL) / 2) ** 2 - (chi_squared - chi_squared.min())
    is_included = slack > 0
    half_widths = np.sqrt(slack[is_included, None]) * standard_errors[is_included]
    lower_positions = (positions[is_included] - half_widths).min(0)
    upper_positions = (positions[is_included] + half_widths).max(0)
    clipped_positions = np.clip([positions[best_index], lower_positions, upper_positions], *space.position_bounds)
    corrected, lower, upper = space.map_limits_to_domain_bounds(space.to_values(clipped_positions.T)).T
    se = standard_errors[best_index] * space.compute_derivatives(positions[best_index])
    return {"corrected": corrected, "se": se, "lower": lower, "upper": upper}


def _run_gauss_newton(
    compute_residuals: ResidualFunction, space: ParameterSpace, positions: np.ndarray, observed_run_count: int
) -> _Iterate:
    """Return the iterate with the smallest chi-squared, starting from `positions`."""
    iterates = []
    for _ in range(MAX_ITERATIONS):
        residuals = compute_residuals(space.to_values(positions))
        moment_count, simulated_run_count = residuals.shape
        mean_residuals = residuals.mean(1)
        variance_factor = 1 / observed_run_count + 1 / simulated_run_count
        regularization = (COVARIANCE_SHRINKAGE * residuals.var(1).mean() + 1e-12) * np.eye(moment_count)
        whitening = np.linalg.inv(np.linalg.cholesky(np.atleast_2d(np.cov(residuals)) + regularization))

        # Forward differences, or backward differences near an upper bound.
        is_forward = positions + FINITE_DIFFERENCE_STEP < space.position_bounds[1]
        deltas = np.where(is_forward, FINITE_DIFFERENCE_STEP, -FINITE_DIFFERENCE_STEP)
        perturbed = np.array(
            [compute_residuals(space.to_values(positions + delta)).mean(1) for delta in np.diag(deltas)]
        )
        jacobian = whitening @ (perturbed - mean_residuals).T / deltas

        # With the ridge term, a parameter that has no effect gets a large standard error, not a singular matrix.
        inverse_hessian = np.linalg.inv(jacobian.T @ jacobian + 1e-9 * np.eye(len(space)))
        step = inverse_hessian @ jacobian.T @ whitening @ mean_residuals
        standard_errors = np.sqrt(np.diag(inverse_hessian) * variance_factor)
        chi_squared = ((whitening @ mean_residuals) ** 2).sum() / variance_factor
        iterates.append(_Iterate(chi_squared, positions, standard_errors))
        if (np.abs(step) < STEP_TOLERANCE * standard_errors).all():
            break
        positions = np.clip(
            positions - step * MAX_STEP_SIZE / max(np.abs(step).max(), MAX_STEP_SIZE), *space.position_bounds
        )
    return min(iterates, key=lambda iterate: iterate.chi_squared)


def simulate_residuals(model: Model, observed: ObservedCurves, seed: int) -> np.ndarray:
    """Return each simulated run's frequencies minus the observed ones with positive weight, as (moments, runs)."""
    first_rounds, last_rounds = observed.blocks.round().astype(int).T
    run_count = int(np.clip(TARGET_TOTAL_ROUNDS // last_rounds.max(), MIN_RUN_COUNT, MAX_RUN_COUNT))
    actions = simulate(model, last_rounds.max(), run_count, seed, every=1, record="actions", progress=False).actions
    assert actions is not None

    def compute_frequencies(player_actions: np.ndarray, action: int) -> np.ndarray:
        counts = np.cumsum(player_actions == action, 1, dtype=np.int32)
        return (counts[:, last_rounds] - counts[:, first_rounds - 1]) / (last_rounds - first_rounds + 1)

    frequencies = [
        np.mean([compute_frequencies(actions[player], series.action) for player in series.players], 0)
        for series in observed.series
    ]
    return (np.stack(frequencies, -1) - observed.frequencies)[:, observed.residual_weights > 0].T
