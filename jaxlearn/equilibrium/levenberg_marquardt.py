"""Solve `drift(x) = 0` from many starts at once, by the Levenberg-Marquardt method.

With residuals `r` and Jacobian `J`, each row divided by its own scale, a step `d` solves

    (JᵀJ + λ I) d = -Jᵀ r,    λ = DAMPING_FACTOR max|r|² + CONVERGENCE_TOLERANCE.

Damping in proportion to the squared residual keeps convergence fast where `J` is singular, as on a continuum of roots.
A probability of 0 stays 0, so each start remains on its face of the simplices.
"""

import numpy as np

from jaxlearn.equilibrium.linearization import DriftEvaluator, DriftLinearization
from jaxlearn.equilibrium.root import Vectors
from jaxlearn.equilibrium.simplices import normalize_probabilities

MAX_ITERATIONS = 80
MAX_STAGNANT_ITERATIONS = 12
REQUIRED_REDUCTION = 0.9
"""An iteration is stagnant unless the residual falls below this fraction of its value at the last improvement."""
DAMPING_FACTOR = 0.1
MAX_SHRINK_FACTOR = 10
"""A step divides a probability by at most this factor, so that it stays positive."""
CONVERGENCE_TOLERANCE = 1e-14
RESIDUAL_TOLERANCE = 1e-11
ZERO_TOLERANCE = 1e-10


def solve_roots(evaluator: DriftEvaluator, starts: Vectors, scales: Vectors, grid_indices: np.ndarray) -> Vectors:
    """The root reached from each start, or NaN. `scales` and `grid_indices` have one row per start."""
    vectors = _iterate_to_convergence(evaluator, starts, scales, grid_indices)
    # The iteration approaches an entry of 0 without reaching it, so prefer the rounded vector if that is a root too.
    rounded = np.where(np.abs(vectors) < ZERO_TOLERANCE * scales, 0, vectors)
    roots = np.full_like(vectors, np.nan)
    for candidates in (vectors, normalize_probabilities(evaluator.vectorizer, rounded)):
        is_root = _is_root(evaluator(candidates, grid_indices), scales, evaluator.model.game.n_players)
        roots[is_root] = candidates[is_root]
    return roots


def _iterate_to_convergence(
    evaluator: DriftEvaluator, starts: Vectors, scales: Vectors, grid_indices: np.ndarray
) -> Vectors:
    vectors = starts.copy()
    in_simplex = evaluator.vectorizer.in_simplex
    active = np.arange(len(vectors))
    best_norms = np.full(len(vectors), np.inf)
    last_improvements = np.zeros(len(vectors))
    for iteration in range(MAX_ITERATIONS):
        residuals, jacobians = _scale_rows(evaluator(vectors[active], grid_indices[active]), scales[active])
        norms = np.abs(residuals).max(1, initial=0)
        has_improved = norms < REQUIRED_REDUCTION * best_norms[active]
        best_norms[active[has_improved]] = norms[has_improved]
        last_improvements[active[has_improved]] = iteration
        is_stagnant = iteration - last_improvements[active] >= MAX_STAGNANT_ITERATIONS
        should_step = (norms > CONVERGENCE_TOLERANCE) & np.isfinite(norms) & ~is_stagnant
        active = active[should_step]

        current = vectors[active]
        jacobians = jacobians[should_step] * (~in_simplex | (current > 0))[:, None]
        damping = DAMPING_FACTOR * norms[should_step] ** 2 + CONVERGENCE_TOLERANCE
        normal_matrices = jacobians.mT @ jacobians + damping[:, None, None] * np.eye(len(in_simplex))
        steps = np.linalg.solve(normal_matrices, -jacobians.mT @ residuals[should_step, :, None])[..., 0]
        probabilities = np.maximum(current + steps, current / MAX_SHRINK_FACTOR)
        vectors[active] = normalize_probabilities(
            evaluator.vectorizer, np.where(in_simplex, probabilities, current + steps * scales[active])
        )
        active = active[np.abs(steps).max(1) > CONVERGENCE_TOLERANCE]
        if not len(active):
            break
    return vectors


def _scale_rows(linearization: DriftLinearization, scales: Vectors) -> tuple[np.ndarray, np.ndarray]:
    """The residuals and Jacobians, scaled so that a small learning rate is not mistaken for a root."""
    is_finite = np.isfinite(linearization.jacobian).all((1, 2)) & np.isfinite(linearization.mean_step).all(1)
    jacobians = np.where(is_finite[:, None, None], linearization.jacobian, 0) * scales[:, None]
    row_scales = np.abs(jacobians).sum(2) + np.where(is_finite[:, None], linearization.mean_step, 0)
    row_scales[row_scales == 0] = 1
    return np.where(is_finite[:, None], linearization.drift, np.inf) / row_scales, jacobians / row_scales[..., None]


def _is_root(linearization: DriftLinearization, scales: Vectors, player_count: int) -> np.ndarray:
    policies = linearization.policies
    has_valid_policies = (policies >= 0).all(1) & np.isclose(policies.sum(1), player_count)
    residuals, _ = _scale_rows(linearization, scales)
    return has_valid_policies & (np.abs(residuals) < RESIDUAL_TOLERANCE).all(1)
