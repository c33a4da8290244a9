"""Classify a rest point by its Jacobian's eigenvalues or, if one is zero, by the orbits that start near it."""

import itertools
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from jaxlearn.equilibrium.linearization import DriftEvaluator
from jaxlearn.equilibrium.result import Kind
from jaxlearn.equilibrium.root import Vector, Vectors
from jaxlearn.equilibrium.simplices import compute_tangent_basis, mix_with_uniform, normalize_probabilities
from jaxlearn.ode.solve import MAX_STEPS

RANK_TOLERANCE = 1e-7
"""A double root, and so its zero eigenvalue, is accurate only to the square root of the rounding error."""
REAL_PART_TOLERANCE = 1e-9

MAX_INITIAL_DISTANCE = 0.01
MIN_SEPARATION_RATIO = 30
"""Test orbits start at least this many times closer to their rest point than any other rest point is."""
ESCAPE_RATIO = 10
CONVERGENCE_RATIO = 5
MAX_COMBINED_DIRECTIONS = 256
ORBIT_TOLERANCE = 1e-7
TIME_HORIZONS = (1e4, 1e6, 1e10)
"""In units of `1 / Spectrum.rate_scale`. They are long because orbits near a degenerate point follow a power law."""


class Spectrum(NamedTuple):
    """The Jacobian at a rest point, restricted to the tangent space of the simplices.

    Attributes:
        eigenvalues: By decreasing real part. Parts at the level of rounding error are exactly 0.
        null_directions: A basis of the null space, in the coordinates of the state vector.
        rate_scale: The smallest nonzero scale of a row: the rate of the slowest entry.
    """

    eigenvalues: np.ndarray
    null_directions: Float[np.ndarray, "entries nullity"]
    rate_scale: float


def compute_spectra(evaluator: DriftEvaluator, vectors: Vectors) -> list[Spectrum]:
    vectorizer = evaluator.vectorizer
    linearization = evaluator(np.vstack([vectors, [mix_with_uniform(vectorizer, vector) for vector in vectors]]))
    # A row's rounding error is relative to that entry's steps. A probability's steps can vanish at a pure state, so
    # they are measured at the uniform state.
    local_steps, uniform_steps = np.split(linearization.mean_step, 2)
    relative_steps = np.where(vectorizer.in_simplex, uniform_steps, local_steps / evaluator.entry_scales)
    spectra = []
    for vector, jacobian, steps in zip(vectors, linearization.jacobian, relative_steps):
        is_free, directions = compute_tangent_basis(vectorizer, vector)
        tangent_jacobian = jacobian[is_free] @ directions
        row_scales = np.abs(tangent_jacobian).sum(1) + steps[is_free]
        svd = np.linalg.svd(tangent_jacobian / np.where(row_scales > 0, row_scales, 1)[:, None])
        null_basis = svd.Vh[svd.S < RANK_TOLERANCE]
        rate_scale = float(row_scales[row_scales > 0].min()) if row_scales.any() else 1.0
        eigenvalues = _compute_eigenvalues(tangent_jacobian, len(null_basis), rate_scale)
        spectra.append(Spectrum(eigenvalues, directions @ null_basis.T, rate_scale))
    return spectra


def _compute_eigenvalues(jacobian: np.ndarray, nullity: int, rate_scale: float) -> np.ndarray:
    values = np.linalg.eigvals(jacobian)
    values = values[np.argsort(np.abs(values))]
    if nullity:
        values[(np.arange(len(values)) < nullity) | (np.abs(values) < RANK_TOLERANCE * rate_scale)] = 0
    real = np.where(np.abs(values.real) > REAL_PART_TOLERANCE * np.abs(values), values.real, 0)
    imaginary = np.where(np.abs(values.imag) > RANK_TOLERANCE * np.abs(values), values.imag, 0)
    return np.sort(real + 1j * imaginary if imaginary.any() else real)[::-1]


def classify_isolated_root(
    evaluator: DriftEvaluator, vector: Vector, spectrum: Spectrum, separation: float
) -> tuple[Kind, bool | None]:
    """`Equilibrium.kind` and `Equilibrium.stable`. `separation` is the distance to the nearest other root."""
    eigenvalues = spectrum.eigenvalues
    is_unstable = (eigenvalues.real > 0).any()
    is_spiral = np.iscomplexobj(eigenvalues)
    if (eigenvalues == 0).any():
        return "degenerate", False if is_unstable else _test_nearby_orbits(evaluator, vector, spectrum, separation)
    if (eigenvalues.real < 0).all():
        return "spiral sink" if is_spiral else "sink", True
    if (eigenvalues.real > 0).all():
        return "spiral source" if is_spiral else "source", False
    return ("saddle", False) if is_unstable else ("centre", None)


def _test_nearby_orbits(
    evaluator: DriftEvaluator, vector: Vector, spectrum: Spectrum, separation: float
) -> bool | None:
    """Perturb along the null space and inwards: `True` if all orbits converge, `False` if one escapes, or `None`."""
    from jaxlearn.ode.options import validate_solver_options
    from jaxlearn.ode.orbits import POSITION, solve_orbits  # Only degenerate points need the ODE solver.

    null_directions = spectrum.null_directions.T
    coefficients = itertools.product([1, -1, 0.3, 0], repeat=len(null_directions))
    combinations = np.array(list(itertools.islice(coefficients, MAX_COMBINED_DIRECTIONS))) @ null_directions
    inward = mix_with_uniform(evaluator.vectorizer, vector) - vector
    directions = np.vstack([combinations, null_directions, -null_directions, inward])
    directions = directions[directions.any(1)]
    initial_distance = min(MAX_INITIAL_DISTANCE, separation / MIN_SEPARATION_RATIO)
    perturbations = initial_distance * directions / np.abs(directions).max(1, keepdims=True)
    starts = normalize_probabilities(evaluator.vectorizer, vector + perturbations)
    for horizon in TIME_HORIZONS:
        orbits = solve_orbits(
            evaluator.system.with_state_records(),
            evaluator.model,
            {POSITION: starts},
            times=np.geomspace(1e-3, 1, 4) * horizon / spectrum.rate_scale,
            options=validate_solver_options(ORBIT_TOLERANCE, MAX_STEPS // 100),
            threads=1,
            progress=False,
        )
        distances = np.abs(orbits.records[..., -len(vector) :] - vector).max(2)
        if (distances > ESCAPE_RATIO * initial_distance).any():
            return False
        if (distances[:, -1] < initial_distance / CONVERGENCE_RATIO).all():
            return True
    return None
