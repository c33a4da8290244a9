"""Solve on successively finer meshes, and estimate the error from the differences between their solutions."""

import math
from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from jaxlearn.markov.chain import Chain
from jaxlearn.markov.mesh import Mesh

type Quantities = Float[np.ndarray, "start quantity"]

MAX_RELATIVE_ERROR = 1e-2
"""A quantity with a larger estimated error is unresolved, and is reported as NaN."""
MAX_ERROR_REDUCTION = 10
"""Two unresolved meshes can agree by coincidence, so an estimate falls by at most this factor from mesh to mesh."""
MIN_RELATIVE_ERROR = 1e-12
LARGE_MESH_NODE_COUNT = 6000
LARGE_MESH_TOLERANCE_FACTOR = 100
"""A large mesh takes most of a second, so it is solved only if the error exceeds this multiple of the tolerance."""


class RefinedSolution(NamedTuple):
    """For each start, the solution on the mesh with the smallest estimated error.

    Attributes:
        values: The quantities.
        errors: Their estimated absolute errors, infinite where fewer than three meshes were solved.
        node_counts: The size of that mesh.
        history: The values on every mesh that was solved.
    """

    values: Quantities
    errors: Quantities
    node_counts: Int[np.ndarray, "start axis"]
    history: Float[np.ndarray, "mesh start quantity"]


def refine_solution(
    solve_mesh: Callable[[Mesh], Quantities],
    meshes: Iterable[Mesh],
    compute_error_scales: Callable[[Quantities], Quantities],
    tolerance: float,
) -> RefinedSolution:
    """Solve until `errors <= tolerance * compute_error_scales(values)`, or until `meshes` is exhausted."""
    history: list[Quantities] = []
    node_counts = []
    relative_errors = np.full((1, 1), math.inf)  # The maximum over the quantities, indexed [mesh, start].
    # An unresolved mesh may divide by zero or overflow. Its values then disagree with those of the other meshes.
    with np.errstate(all="ignore"):
        for mesh in meshes:
            rounding_error = _bound_rounding_error(mesh.chain)
            factor = LARGE_MESH_TOLERANCE_FACTOR if math.prod(mesh.shape) > LARGE_MESH_NODE_COUNT else 1
            if relative_errors.min(0).max() <= min(tolerance * factor + 2 * rounding_error, MAX_RELATIVE_ERROR):
                break
            history.append(solve_mesh(mesh))
            node_counts.append(mesh.node_counts)
            scales = np.array([compute_error_scales(values) for values in history])
            errors = _estimate_errors(np.array(history)) + scales * rounding_error
            relative_errors = np.nan_to_num(errors / scales, nan=math.inf).max(-1)
    best_meshes = relative_errors.argmin(0)
    best = best_meshes, np.arange(len(best_meshes))
    return RefinedSolution(np.array(history)[best], errors[best], np.array(node_counts)[best_meshes], np.array(history))


def _estimate_errors(history: np.ndarray) -> np.ndarray:
    """Each mesh's error: the largest of its differences from the adjacent meshes and the reduced difference before."""
    differences = np.abs(np.diff(history, axis=0))
    errors = np.full_like(history, math.inf)
    for index in range(2, len(history)):
        errors[index] = np.max([differences[index - 2] / MAX_ERROR_REDUCTION, *differences[index - 1 : index + 1]], 0)
    return np.nan_to_num(errors + MIN_RELATIVE_ERROR * np.abs(history), nan=math.inf, posinf=math.inf)


def _bound_rounding_error(chain: Chain) -> float:
    """Rounding acts as a drift of a few `eps * step` against a diffusion of `step²`, so its effect is `eps / step`."""
    return 8 * np.finfo(float).eps / chain.step_sizes[chain.learning_players].max(1).min()
