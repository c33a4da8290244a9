"""Restrict the search limits to the caller's bounds, a prior's support, and the values that `Rule.check` accepts."""

import dataclasses
import math
from collections.abc import Callable, Sequence

import numpy as np

from jaxlearn.core.errors import InputError
from jaxlearn.fitting.parameters.coordinates import Coordinate
from jaxlearn.fitting.parameters.priors import Prior
from jaxlearn.fitting.parameters.transforms import TransformFamily

RANDOM_POINT_COUNT = 16
BISECTION_STEP_COUNT = 50


def apply_bounds_and_prior(coordinate: Coordinate, bounds: object, prior: Prior | None) -> Coordinate:
    """Return `coordinate` with `prior`, and with its limits set by `bounds` and the prior's support.

    `bounds` is None or `(lower, upper)`. An entry that is None or infinite leaves that limit unchanged.
    """
    transform = coordinate.transform
    lower, upper = transform.limits
    if bounds is not None:
        lower_bound, upper_bound = _parse_bounds(coordinate, bounds)
        # A bound may widen a limit that represents infinity, but not one at a finite end of the domain.
        is_logit = transform.family == TransformFamily.LOGIT
        is_bounded_below = is_logit or (transform.family == TransformFamily.LOG and transform.unit > 0)
        is_bounded_above = is_logit or transform.unit < 0
        lower = max(lower_bound, lower) if is_bounded_below else lower_bound
        upper = min(upper_bound, upper) if is_bounded_above else upper_bound
    if prior is not None:
        lower = max(lower, prior.support[0])
        upper = min(upper, prior.support[1])
    if not lower < upper:
        raise InputError(
            f"The bounds and prior of {coordinate.name} leave no values to search: the lower limit {lower:g} is not "
            f"below the upper limit {upper:g}. To hold it fixed, omit it from free."
        )
    return dataclasses.replace(coordinate, transform=transform.with_limits(lower, upper), prior=prior)


def restrict_to_feasible_box(
    coordinates: Sequence[Coordinate], validate_values: Callable[[np.ndarray], None]
) -> tuple[tuple[Coordinate, ...], bool]:
    """Shrink the limits to an estimate of the feasible set's bounding box, by bisection along each axis.

    Args:
        coordinates: The coordinates with their current limits.
        validate_values: Takes a value for each coordinate, and raises `ValueError` if they are infeasible.

    Returns:
        The restricted coordinates, and whether any infeasible point was found.
    """
    errors: list[ValueError] = []

    def is_feasible(values: np.ndarray) -> bool:
        try:
            validate_values(values)
        except ValueError as error:
            errors.append(error)
            return False
        return True

    feasible_points = [point for point in _list_test_points(coordinates) if is_feasible(point)]
    if not feasible_points:
        raise InputError(str(errors[0]))
    if not errors:
        return tuple(coordinates), False

    restricted = []
    for axis, coordinate in enumerate(coordinates):
        lower, upper = coordinate.transform.limits
        lower = min(_bisect_boundary(is_feasible, point, axis, lower) for point in feasible_points)
        upper = max(_bisect_boundary(is_feasible, point, axis, upper) for point in feasible_points)
        restricted.append(dataclasses.replace(coordinate, transform=coordinate.transform.with_limits(lower, upper)))
    return tuple(restricted), True


def _parse_bounds(coordinate: Coordinate, bounds: object) -> tuple[float, float]:
    try:
        lower, upper = (
            limit if bound is None or math.isinf(bound) else float(bound)
            for limit, bound in zip(coordinate.transform.limits, bounds, strict=True)  # type: ignore[call-overload]
        )
    except (TypeError, ValueError):
        raise InputError(f"bounds[{coordinate.name!r}] must be a pair (lower, upper), not {bounds!r}.") from None
    return lower, upper


def _list_test_points(coordinates: Sequence[Coordinate]) -> list[np.ndarray]:
    """Return the typical center, its projections onto each limit, two opposite corners, and random typical points."""
    limits = np.reshape([coordinate.transform.limits for coordinate in coordinates], (-1, 2))
    typical_ranges = np.reshape([coordinate.transform.typical_range for coordinate in coordinates], (-1, 2))
    center = typical_ranges.mean(1)
    projections = [
        np.where(is_axis, limit, center) for is_axis in np.eye(len(center), dtype=bool) for limit in limits.T
    ]
    typical_lower, typical_upper = typical_ranges.T
    fractions = np.random.default_rng(0).random((RANDOM_POINT_COUNT, len(coordinates)))
    return [center, *projections, *limits.T, *(typical_lower + fractions * (typical_upper - typical_lower))]


def _bisect_boundary(is_feasible: Callable[[np.ndarray], bool], start: np.ndarray, axis: int, limit: float) -> float:
    """Return the last feasible value on the segment along `axis` from the feasible point `start` to `limit`."""
    feasible_value = start[axis]
    infeasible_value = limit
    point = start.copy()
    point[axis] = limit
    for _ in range(BISECTION_STEP_COUNT):
        if is_feasible(point):
            feasible_value = point[axis]
        else:
            infeasible_value = point[axis]
        if feasible_value == limit:
            break
        point[axis] = (feasible_value + infeasible_value) / 2
    return feasible_value
