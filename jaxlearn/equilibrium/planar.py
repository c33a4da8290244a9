"""All rest points of a 2x2 match of linear learners, by elimination.

With `x` and `y` the probabilities of the first actions, each player's drift is a polynomial that is quadratic in its
own probability and linear in the opponent's. The common factors of the two drifts give the curves of rest points.
The resultants of the cofactors, of degree at most 5, give the coordinates of the others, which Newton's method refines.
"""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from numpy.polynomial import polynomial as poly

from jaxlearn.equilibrium.polynomials import (
    ROUNDING_TOLERANCE,
    Factorization,
    Polynomial,
    compute_resultant,
    convert_to_floats,
    convert_to_fraction,
    extract_common_factor,
    find_unit_interval_roots,
    make_zero_polynomial,
    pad_coefficients,
)
from jaxlearn.equilibrium.root import Root
from jaxlearn.models.linear_rules import compute_signed_steps, is_fixed_payoff_match, is_linear, unwrap_tremble
from jaxlearn.models.model import Model
from jaxlearn.rules import Fixed

type Curve = Float[np.ndarray, "points 2"]

CURVE_SAMPLES = np.linspace(0, 1, 201)
CORNERS = np.array([[0.0, 0], [0, 1], [1, 0], [1, 1]])
CANDIDATE_TOLERANCE = 1e-3
"""A resultant's root is a candidate coordinate if it is this close to the real interval [0, 1]."""
MAX_CANDIDATE_RESIDUAL = 1e-2
MAX_NEWTON_STEPS = 12
MIN_SIMPLE_SINGULAR_VALUE = 1e-6
# Closer roots are duplicates. Newton's method locates a multiple root less accurately than a simple one.
SIMPLE_ROOT_TOLERANCE = 1e-9
MULTIPLE_ROOT_TOLERANCE = 1e-4


class _Intersection(NamedTuple):
    """A common root `(x, y)` of the two drifts. It is simple if their Jacobian there is nonsingular."""

    point: np.ndarray
    is_simple: bool


def is_planar(model: Model) -> bool:
    """Whether `model` is a 2x2 match of a linear learner with another, or with a `Fixed` player."""
    is_supported = all(is_linear(rule) or type(rule) is Fixed for rule in model.rules)
    has_learner = any(map(is_linear, model.rules))
    return is_fixed_payoff_match(model) and model.game.shape == (2, 2) and is_supported and has_learner


def find_planar_roots(model: Model) -> list[Root]:
    """Each isolated root, one representative of each continuum, and the corners that lie on a continuum."""
    learning_players = [player for player in (0, 1) if is_linear(model.rules[player])]

    def to_vectors(points: np.ndarray) -> np.ndarray:
        return np.stack([points, 1 - points], -1)[..., learning_players, :].reshape(*points.shape[:-1], -1)

    drifts = _build_drift(model, 0), _build_drift(model, 1).T
    if not any(drift.any() for drift in drifts):
        square = np.stack(np.meshgrid(CURVE_SAMPLES[::10], CURVE_SAMPLES[::10]), -1).reshape(-1, 2)
        center = Root(to_vectors(np.full(2, 0.5)), dimension=2, extent=to_vectors(square))
        return [center, *(Root(corner, dimension=2) for corner in to_vectors(CORNERS))]
    corners = [corner for corner in CORNERS if not any(_evaluate_at(drift, corner.astype(int)) for drift in drifts)]
    common_factor, *cofactors = extract_common_factor(*drifts)
    curves = [curve for curve in _sample_zero_curves(common_factor) if len(curve)]
    roots = [Root(to_vectors(curve[len(curve) // 2]), dimension=1, extent=to_vectors(curve)) for curve in curves]
    for point in _merge_duplicates(corners, _find_intersections(*cofactors)):
        is_on_curve = bool(curves) and _is_on_curve(common_factor, point, curves)
        if not is_on_curve or np.isin(point, (0, 1)).all():
            roots.append(Root(to_vectors(point), dimension=int(is_on_curve)))
    return roots


def _build_drift(model: Model, player: int) -> Polynomial:
    """The player's drift up to a constant factor, with its own probability `p` as the first variable.

    For a `Fixed` player whose probability is `c`, it is `c - p`.
    """
    drift = make_zero_polynomial()
    rule = model.rules[player]
    if type(rule) is Fixed:
        policy = model.start[player] if rule.probabilities is None else rule.probabilities
        drift[:2, 0] = convert_to_fraction(float(policy[0])), -1
        return drift
    steps = np.moveaxis(compute_signed_steps(model, player), player, 0)
    action_probabilities = _build_action_probabilities(model, player)
    reply_probabilities = _build_action_probabilities(model, 1 - player)
    for (action, reply), step in np.ndenumerate(steps / (np.abs(steps).max() or 1)):
        target = int((action == 0) == (step > 0))
        increment = np.array([target, -1]) * convert_to_fraction(abs(step))  # |step| (target - p)
        drift[:, :2] += np.outer(np.convolve(action_probabilities[action], increment), reply_probabilities[reply])
    return drift


def _build_action_probabilities(model: Model, player: int) -> np.ndarray:
    """The probability of playing each action, as a linear polynomial in the probability of intending the first."""
    epsilon = convert_to_fraction(unwrap_tremble(model.rules[player]).tremble_probability)
    return np.array([[epsilon, 1 - 2 * epsilon], [1 - epsilon, 2 * epsilon - 1]])


def _evaluate_at(coefficients: np.ndarray, point: np.ndarray) -> np.ndarray:
    return poly.polyval2d(point[0], point[1], coefficients)


def _sample_zero_curves(factors: Factorization) -> Iterator[Curve]:
    """Points in the unit square along each curve on which one of the factors vanishes."""
    for x in find_unit_interval_roots(factors.x_factor):
        yield np.column_stack([np.full_like(CURVE_SAMPLES, x), CURVE_SAMPLES])
    for y in find_unit_interval_roots(factors.y_factor):
        yield np.column_stack([CURVE_SAMPLES, np.full_like(CURVE_SAMPLES, y)])
    if not factors.primitive_part[1:].any():
        return
    # Solve for each variable in which the factor is linear, at samples of the other.
    coefficients = convert_to_floats(factors.primitive_part)
    samples = []
    for column_order, oriented in ((1, coefficients), (-1, coefficients.T)):
        if not oriented[:, 2].any():
            intercept, slope = (poly.polyval(CURVE_SAMPLES, oriented[:, power]) for power in (0, 1))
            solutions = -intercept / np.where(slope == 0, np.nan, slope)
            samples.append(np.column_stack([CURVE_SAMPLES, solutions])[:, ::column_order])
    points = np.concatenate(samples).round(14) + 0  # Adding 0 turns -0.0 into 0.0.
    points = np.unique(points[(abs(points - 0.5) <= 0.5).all(1)], axis=0)
    # If the curve meets the square only at corners, those are isolated roots.
    if not np.isin(points, (0, 1)).all():
        yield points


def _is_on_curve(factors: Factorization, point: np.ndarray, curves: list[Curve]) -> bool:
    residuals = [
        poly.polyval(point[0], convert_to_floats(factors.x_factor)),
        poly.polyval(point[1], convert_to_floats(factors.y_factor)),
    ]
    # The primitive part also vanishes at isolated corners, so it counts only near a sampled curve.
    if min(np.abs(curve - point).max(1).min() for curve in curves) < CURVE_SAMPLES[1]:
        residuals.append(_evaluate_at(convert_to_floats(factors.primitive_part), point))
    return bool(np.abs(residuals).min() < 100 * ROUNDING_TOLERANCE)


def _find_intersections(first: Polynomial, second: Polynomial) -> Iterator[_Intersection]:
    """The common roots of two coprime drifts in the unit square, with duplicates, by increasing initial residual."""
    first = pad_coefficients(first)
    second = pad_coefficients(second)
    xs = find_unit_interval_roots(compute_resultant(first, second), CANDIDATE_TOLERANCE)
    ys = find_unit_interval_roots(compute_resultant(second.T, first.T), CANDIDATE_TOLERANCE)
    coefficients = np.stack([convert_to_floats(first), convert_to_floats(second)], -1)
    derivatives = [poly.polyder(coefficients, axis=axis) for axis in (0, 1)]
    residuals = np.abs(poly.polygrid2d(xs, ys, coefficients)).max(0, initial=0)
    candidates = np.argwhere(residuals < MAX_CANDIDATE_RESIDUAL).tolist()
    for x_index, y_index in sorted(candidates, key=lambda indices: residuals[*indices]):
        point = np.array([xs[x_index], ys[y_index]])
        for _ in range(MAX_NEWTON_STEPS):
            residual = _evaluate_at(coefficients, point)
            jacobian = np.column_stack([_evaluate_at(derivative, point) for derivative in derivatives])
            if np.abs(residual).max() < ROUNDING_TOLERANCE / 10 or np.abs(point).max() > 2:
                break
            point = point - np.linalg.lstsq(jacobian, residual)[0]
        if np.abs(residual).max() < ROUNDING_TOLERANCE and np.abs(point - 0.5).max() < 0.5 + ROUNDING_TOLERANCE:
            point = np.where(np.abs(point - point.round()) < ROUNDING_TOLERANCE, point.round() + 0, point)
            yield _Intersection(point, bool(np.linalg.svd(jacobian, compute_uv=False)[-1] > MIN_SIMPLE_SINGULAR_VALUE))


def _merge_duplicates(exact_points: list[np.ndarray], intersections: Iterable[_Intersection]) -> list[np.ndarray]:
    points = list(exact_points)
    for point, is_simple in intersections:
        tolerance = SIMPLE_ROOT_TOLERANCE if is_simple else MULTIPLE_ROOT_TOLERANCE
        if all(np.abs(point - other).max() > tolerance for other in points):
            points.append(point)
    return points
