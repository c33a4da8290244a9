"""Follow a solution curve of `F(x, t) = 0` by arc length, so that `t` may turn back.

A step predicts along the unit tangent, and corrects by Newton's method in the hyperplane normal to it. With `M` the
Jacobian bordered by that tangent, the step is accepted if the spectral radius of `M_start⁻¹ M_end - I` is below 1/2.
No matrix between the two is then singular, so steps shrink near another curve and do not jump to it.

Source: E. L. Allgower and K. Georg (1990), "Numerical continuation methods: an introduction".
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

type Point = Float[np.ndarray, " variables"]
"""The unknowns `x`, followed by `t`."""

type Linearize = Callable[[Point], tuple[Float[np.ndarray, " equations"], Float[np.ndarray, "equations variables"]]]
"""Maps a point to `F` and its Jacobian."""

MAX_NEWTON_STEPS = 8
MAX_JACOBIAN_CHANGE = 0.5
MAX_CORRECTION_RATIO = 0.2
"""The largest distance from the predicted to the corrected point, relative to the step."""
MAX_STEPS = 20_000
# These three are relative to `1 + t`.
RESIDUAL_TOLERANCE = 1e-14
MIN_STEP = 1e-7
MAX_STEP = 0.5


class ContinuationError(ArithmeticError):
    """The curve could not be followed."""


class Segment(NamedTuple):
    """A part of the curve on which `t` is monotonic.

    Attributes:
        start: Its first point.
        end: Its last point.
        tangent: The unit tangent at `start`.
        ends_at_turn: Whether `t` changes direction at `end`.
        is_singular: Whether another curve is within about `MIN_STEP`. The segment then keeps its direction.
    """

    start: Point
    end: Point
    tangent: Point
    ends_at_turn: bool
    is_singular: bool


def iterate_segments(linearize: Linearize, start: Point) -> Iterator[Segment]:
    """The successive segments of the curve through `start`, on which `t` increases at first."""
    tangent = _compute_tangent(linearize, start, np.eye(len(start))[-1])
    direction = 1
    step = MAX_STEP / 4
    for _ in range(MAX_STEPS):
        scale = 1 + abs(start[-1])
        step = np.clip(step, MIN_STEP * scale, MAX_STEP * scale)
        is_min_step = step <= MIN_STEP * scale * 1.5
        predicted = start + step * tangent
        end = _correct_point(linearize, predicted, tangent)
        if end is None or np.linalg.norm(end - predicted) > MAX_CORRECTION_RATIO * step:
            if is_min_step:
                break
            step /= 2
            continue
        change = _measure_jacobian_change(linearize, start, end, tangent)
        is_singular = change > MAX_JACOBIAN_CHANGE
        if is_singular and not is_min_step:
            step /= 2
            continue
        end_tangent = tangent if is_singular else _compute_tangent(linearize, end, tangent)
        ends_at_turn = bool(direction * end_tangent[-1] < 0)
        if ends_at_turn:
            end = _locate_turn(linearize, start, tangent, step)
            end_tangent = _compute_tangent(linearize, end, tangent)
            direction = -direction
        yield Segment(start, end, tangent, ends_at_turn, is_singular)
        start = end
        tangent = end_tangent
        step *= 0.8 * MAX_JACOBIAN_CHANGE / max(change, 0.4 * MAX_JACOBIAN_CHANGE)
    raise ContinuationError(start[-1])


def solve_in_segment(linearize: Linearize, segment: Segment, t: float) -> Point:
    """The point of `segment` whose last coordinate is `t`."""
    start, end, tangent, _, _ = segment
    length = tangent @ (end - start)
    chord_slope = (end[-1] - start[-1]) / length
    if 0.8 < tangent[-1] / chord_slope < 1.2:  # `t` is nearly linear in the arc length, so it can be held fixed.
        interpolated = start + (t - start[-1]) / (end[-1] - start[-1]) * (end - start)
        if (point := _correct_point(linearize, interpolated, np.eye(len(start))[-1])) is not None:
            return point
    return _find_root_along(linearize, start, tangent, length, lambda point: point[-1] - t)


def _locate_turn(linearize: Linearize, start: Point, tangent: Point, length: float) -> Point:
    return _find_root_along(
        linearize, start, tangent, length, lambda point: _compute_tangent(linearize, point, tangent)[-1]
    )


def _find_root_along(
    linearize: Linearize, start: Point, tangent: Point, length: float, function: Callable[[Point], float]
) -> Point:
    """The root of `function` within a step of `length`, or the better endpoint if rounding hides the change of sign."""
    from scipy.optimize import brentq

    def take_step(step: float) -> Point:
        if (point := _correct_point(linearize, start + step * tangent, tangent)) is None:
            raise ContinuationError(start[-1])
        return point

    endpoints = [start, take_step(length)]
    if function(endpoints[0]) * function(endpoints[1]) >= 0:
        return min(endpoints, key=lambda point: abs(function(point)))
    return take_step(brentq(lambda step: function(take_step(step)), 0, length, xtol=RESIDUAL_TOLERANCE * length))


def _correct_point(linearize: Linearize, point: Point, normal: Point) -> Point | None:
    """Newton's method in the hyperplane through `point` that is orthogonal to `normal`; `None` if it fails."""
    for _ in range(MAX_NEWTON_STEPS):
        with np.errstate(all="ignore"):
            residuals, jacobian = linearize(point)
        if not np.isfinite(jacobian).all():
            return None
        if np.abs(residuals).max() < RESIDUAL_TOLERANCE * (1 + abs(point[-1])):
            return point
        try:
            point = point - np.linalg.solve(np.vstack([jacobian, normal]), np.append(residuals, 0))
        except np.linalg.LinAlgError:
            return None
    return None


def _compute_tangent(linearize: Linearize, point: Point, previous: Point) -> Point:
    tangent = np.linalg.solve(np.vstack([linearize(point)[1], previous]), np.eye(len(point))[-1])
    return tangent / np.linalg.norm(tangent)


def _measure_jacobian_change(linearize: Linearize, start: Point, end: Point, tangent: Point) -> float:
    first, second = (np.vstack([linearize(point)[1], tangent]) for point in (start, end))
    try:
        return float(np.abs(np.linalg.eigvals(np.linalg.solve(first, second - first))).max())
    except np.linalg.LinAlgError:
        return np.inf
