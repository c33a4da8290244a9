"""Move estimates onto the bounds and kinks that a search approaches but does not reach."""

import numpy as np

from jaxlearn.fitting.optimize.search import ObjectiveFn, Optima
from jaxlearn.fitting.parameters.space import CoordinateArray, ParameterSpace

VALUE_TOLERANCE = 1e-7
"""Log-likelihoods that differ by less than this are equal."""
POSITION_TOLERANCE = 1e-8
"""A position within this distance of a bound or a kink is on it."""
MAX_CONVERGED_GAIN = 0.01
"""A search has not converged if the log-likelihood can still increase by more than this."""


def move_to_bounds(
    evaluate: ObjectiveFn, group_indices: np.ndarray, space: ParameterSpace, best: Optima, ties_only: bool
) -> Optima:
    """Move each coordinate of `best` in turn to a search limit at which the objective is no lower.

    A search stops early on a likelihood that increases toward an asymptote. A coordinate stays if the objective is
    equal at both limits. With `ties_only`, it also stays if the gain exceeds `MAX_CONVERGED_GAIN`.
    """
    positions, values, lower, upper = (
        np.array(array[..., 0]) for array in (best.positions, best.values, best.lower, best.upper)
    )
    for axis, limits in enumerate(space.position_bounds.T):
        candidates = np.repeat(positions[:, None], 2, 1)
        candidates[axis] = limits[:, None]
        limit_values = evaluate(np.tile(group_indices, 2), candidates.reshape(len(space), -1)).value.reshape(2, -1)
        with np.errstate(invalid="ignore"):
            gains = limit_values - values
            is_acceptable = (gains > -VALUE_TOLERANCE) & ((gains < MAX_CONVERGED_GAIN) | (not ties_only))
        side = np.where(is_acceptable, limit_values, -np.inf).argmax(0)
        moved = np.flatnonzero(is_acceptable.any(0) & ~(np.abs(gains) < VALUE_TOLERANCE).all(0))
        positions[axis, moved] = limits[side[moved]]
        values[moved] = limit_values[side[moved], moved]
        has_crossed_kink = (positions[axis] < lower[axis]) | (positions[axis] > upper[axis])
        lower[axis, has_crossed_kink], upper[axis, has_crossed_kink] = limits
    return Optima(positions[..., None], values[:, None], best.finished, lower[..., None], upper[..., None])


def to_snapped_values(space: ParameterSpace, positions: CoordinateArray) -> CoordinateArray:
    """Return the values at `positions`. One within `POSITION_TOLERANCE` of a search limit or kink equals it exactly."""
    values = np.array(space.to_values(positions))
    for axis, coordinate in enumerate(space.coordinates):
        lower, upper = coordinate.transform.limits
        breakpoints = np.concatenate([[lower], coordinate.interior_kinks, [upper]])
        nearest = breakpoints[np.searchsorted((breakpoints[1:] + breakpoints[:-1]) / 2, values[axis])]
        is_close = np.abs(coordinate.transform.to_position(nearest) - positions[axis]) < POSITION_TOLERANCE
        values[axis] = np.where(is_close, nearest, values[axis])
    return values
