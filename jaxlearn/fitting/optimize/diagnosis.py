"""Classify each coordinate of an optimum as regular, at a bound, on a kink or unidentified, and test convergence.

The Hessian is that of the negative objective with respect to the positions. In `einsum` subscripts, `i` and `j` index
coordinates and `g` indexes groups.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from jaxlearn.fitting.optimize.boundaries import MAX_CONVERGED_GAIN, POSITION_TOLERANCE
from jaxlearn.fitting.optimize.search import ObjectiveFn, Optima
from jaxlearn.fitting.parameters.space import ParameterSpace
from jaxlearn.fitting.parameters.transforms import TransformFamily

type Vectors = Float[np.ndarray, "coordinates groups"]
type Matrices = Float[np.ndarray, "coordinates coordinates groups"]
type Mask = Bool[np.ndarray, "coordinates groups"]

FINITE_DIFFERENCE_STEP = 1e-5
MAX_FINITE_DIFFERENCE_STEP = 0.2
GRADIENT_TOLERANCE = 0.1
"""A larger gradient shows that a search has not converged, in a coordinate that has no Newton decrement."""
MIN_CURVATURE = 1e-8
MIN_HESSIAN_EIGENVALUE = 1e-6
"""Eigenvalues below this count as 0, in the Hessian scaled to a unit diagonal."""
MAX_POSITION_ERROR = 10.0
"""An unbounded parameter is not identified if the standard error of its position exceeds this."""
COLLINEARITY_TOLERANCE = 1e-5
"""Parameters are confounded if their trials' scores have a correlation matrix with an eigenvalue below this."""
MIN_SCORE_VARIANCE = 1e-6
MIN_RIDGE_CORRELATION = 0.99
"""A parameter is not identified if its estimate is correlated above this with that of an unidentified one."""
MIN_NULL_SPACE_PROJECTION = 1e-3
"""A null space involves a coordinate if the squared projection of its axis onto the null space exceeds this."""


class Diagnosis(NamedTuple):
    """Each group's optimum. `inverse_hessian` is a pseudo-inverse, and is 0 for a coordinate at a bound or a kink."""

    positions: Vectors
    converged: Bool[np.ndarray, " groups"]
    at_bound: Mask
    on_kink: Mask
    unidentified: Mask
    inverse_hessian: Matrices

    @property
    def is_regular(self) -> Mask:
        """Whether `inverse_hessian` gives a valid standard error."""
        return ~(self.at_bound | self.on_kink | self.unidentified) & self.converged


class _Derivatives(NamedTuple):
    """The objective's gradient, the Hessian, and whether the one-sided second derivatives differ, as at a kink."""

    gradient: Vectors
    hessian: Matrices
    is_asymmetric: Mask


def diagnose_optima(
    evaluate: ObjectiveFn, group_indices: np.ndarray, space: ParameterSpace, best: Optima, stalls_at_kinks: bool
) -> Diagnosis:
    """Diagnose the first search of each group in `best`.

    `stalls_at_kinks` states that the optimizer terminates at a nonzero gradient only on a kink, as `scoring` does. Such
    a point then counts as converged, on a kink that the rule did not declare.
    """
    positions, _, finished, lower, upper = (array[..., 0] for array in best)
    limits = space.position_bounds[..., None]
    has_dense_kinks = np.array([coordinate.has_dense_kinks for coordinate in space.coordinates])[:, None]
    lower, upper = np.where(has_dense_kinks, limits, [lower, upper])
    at_lower_limit, at_upper_limit = np.abs(positions - limits) < POSITION_TOLERANCE
    at_bound = at_lower_limit | at_upper_limit

    outer_product = np.nan_to_num(evaluate(group_indices, positions).score_outer_product, posinf=0, neginf=0)
    # Dense kinks are averaged out by a step of about one standard error.
    approximate_errors = np.maximum(_get_diagonals(outer_product), MAX_FINITE_DIFFERENCE_STEP**-2) ** -0.5
    steps = np.where(has_dense_kinks, approximate_errors, FINITE_DIFFERENCE_STEP)
    gradient, hessian, is_asymmetric = _differentiate_gradient(evaluate, group_indices, positions, steps, lower, upper)

    on_declared_kink = np.minimum(positions - lower, upper - positions) < POSITION_TOLERANCE
    on_kink = ~at_bound & (on_declared_kink | (is_asymmetric & ~has_dense_kinks))
    is_smooth = ~(at_bound | on_kink)
    is_flat = is_smooth & (_get_diagonals(hessian) < MIN_CURVATURE)
    inverse_hessian, is_singular = _invert_hessian(hessian, is_smooth & ~is_flat)
    is_confounded = _find_confounded_parameters(outer_product, ~on_kink)
    unidentified = is_flat | is_singular | is_confounded | _find_imprecise_parameters(space, positions, inverse_hessian)

    gradient = np.where(has_dense_kinks & ~at_bound & stalls_at_kinks, 0, gradient)
    newton_gain = np.einsum("ig,ijg,jg->g", gradient, inverse_hessian, gradient) / 2
    is_steep = np.abs(gradient) > GRADIENT_TOLERANCE
    increases_inward = (at_lower_limit & (gradient > 0)) | (at_upper_limit & (gradient < 0))
    can_improve = (newton_gain > MAX_CONVERGED_GAIN) | (is_steep & (increases_inward | unidentified)).any(0)
    if stalls_at_kinks:
        on_kink |= is_smooth & ~is_confounded & can_improve & finished
    converged = finished & (stalls_at_kinks | ~can_improve)
    return Diagnosis(positions, converged, at_bound, on_kink, unidentified & ~on_kink, inverse_hessian)


def build_flag_columns(names: list[str], diagnosis: Diagnosis) -> dict[str, np.ndarray]:
    """Return the diagnostic columns of a fit's table, given the coordinates' `names`."""
    masks = {"at a bound": diagnosis.at_bound, "on a kink": diagnosis.on_kink, "not identified": diagnosis.unidentified}
    labels = np.array(["not converged", *(f"{name} {condition}" for condition in masks for name in names)])
    has_label = np.concatenate([[~diagnosis.converged], *masks.values()]).T
    patterns, pattern_indices = np.unique(has_label, axis=0, return_inverse=True)
    return {
        "converged": diagnosis.converged,
        "at_bound": diagnosis.at_bound.any(0),
        "on_kink": diagnosis.on_kink.any(0),
        "identified": ~diagnosis.unidentified.any(0),
        "flags": np.array(["; ".join(labels[pattern]) for pattern in patterns], object)[pattern_indices.ravel()],
    }


def _differentiate_gradient(
    evaluate: ObjectiveFn, group_indices: np.ndarray, positions: Vectors, steps: Vectors, lower: Vectors, upper: Vectors
) -> _Derivatives:
    """Take central differences of the exact gradient, with each step truncated at `lower` and `upper`."""
    size = len(positions)
    directions = np.concatenate([np.zeros((size, 1)), np.eye(size), -np.eye(size)], 1)
    points = np.clip(positions[:, None] + directions[..., None] * steps[:, None], lower[:, None], upper[:, None])
    gradients = evaluate(np.tile(group_indices, 1 + 2 * size), points.reshape(size, -1)).gradient.reshape(points.shape)
    gradients = np.where(np.isfinite(gradients), gradients, 0)
    gradient = gradients[:, 0]
    forward, backward = np.split(gradients[:, 1:], 2, axis=1)
    widths = np.minimum(positions + steps, upper) - np.maximum(positions - steps, lower)
    hessian = (backward - forward) / np.maximum(widths, 1e-300)

    first_difference = _get_diagonals(forward) - _get_diagonals(backward)
    second_difference = _get_diagonals(forward) + _get_diagonals(backward) - 2 * gradient
    is_untruncated = widths > 1.99 * FINITE_DIFFERENCE_STEP
    is_asymmetric = is_untruncated & (np.abs(second_difference) > 0.1 * np.abs(first_difference) + 1e-4)
    return _Derivatives(gradient, (hessian + hessian.swapaxes(0, 1)) / 2, is_asymmetric)


def _invert_hessian(hessian: Matrices, is_included: Mask) -> tuple[Matrices, Mask]:
    """Return the pseudo-inverse of the included block, padded with 0, and the coordinates in its null space."""
    eigenvalues, eigenvectors, scaling = _decompose_scaled_block(hessian, is_included)
    is_zero = eigenvalues < MIN_HESSIAN_EIGENVALUE
    reciprocals = np.where(is_zero, 0, 1 / np.where(is_zero, 1, eigenvalues))
    inverse = (eigenvectors * reciprocals[:, None]) @ eigenvectors.swapaxes(1, 2) * scaling
    return np.moveaxis(inverse, 0, -1), _find_null_space_coordinates(eigenvectors, is_zero)


def _find_confounded_parameters(outer_product: Matrices, is_eligible: Mask) -> Mask:
    """Return which parameters have collinear scores.

    The Hessian does not reveal a ridge that is curved in the positions, such as a constant `rate * beta`, unless the
    gradient is exactly 0. Collinearity of the scores holds in every parameterization.
    """
    is_included = is_eligible & (_get_diagonals(outer_product) > MIN_SCORE_VARIANCE)
    eigenvalues, eigenvectors, _ = _decompose_scaled_block(outer_product, is_included)
    return _find_null_space_coordinates(eigenvectors, eigenvalues < COLLINEARITY_TOLERANCE)


def _find_imprecise_parameters(space: ParameterSpace, positions: Vectors, inverse_hessian: Matrices) -> Mask:
    """Return which parameters have an excessive standard error, or are strongly correlated with one that has.

    The error of a bounded parameter is excessive if it exceeds the width of the domain.
    """
    errors = np.sqrt(_get_diagonals(inverse_hessian))
    is_bounded = np.array([[transform.family == TransformFamily.LOGIT] for transform in space.transforms])
    widths = np.array([[transform.unit] for transform in space.transforms])
    value_errors = errors * space.compute_derivatives(positions)
    is_imprecise = np.where(is_bounded, value_errors > widths, errors > MAX_POSITION_ERROR)
    is_correlated = np.abs(inverse_hessian) > MIN_RIDGE_CORRELATION * errors * errors[:, None]
    return is_imprecise | (is_correlated & is_imprecise).any(1)


def _decompose_scaled_block(matrices: Matrices, is_included: Mask) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Scale the included block to a unit diagonal, and replace the other rows and columns with the identity's.

    Returns:
        The eigenvalues, the eigenvectors and the factor by which each entry was scaled, with the groups on axis 0.
    """
    factors = (is_included / np.sqrt(np.where(is_included, _get_diagonals(matrices), 1))).T
    scaling = factors[:, None] * factors[:, :, None]
    padding = np.eye(len(matrices)) * ~is_included.T[:, None]
    eigenvalues, eigenvectors = np.linalg.eigh(np.moveaxis(matrices, -1, 0) * scaling + padding)
    return eigenvalues, eigenvectors, scaling


def _find_null_space_coordinates(eigenvectors: np.ndarray, is_zero_eigenvalue: np.ndarray) -> Mask:
    return ((eigenvectors**2 * is_zero_eigenvalue[:, None]).sum(-1) > MIN_NULL_SPACE_PROJECTION).T


def _get_diagonals(matrices: Matrices) -> Vectors:
    return np.einsum("iig->ig", matrices)
