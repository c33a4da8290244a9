"""Represent a continuum of roots that is a product of polytopes, one for each learner."""

import numpy as np
from jaxtyping import Float

from jaxlearn.equilibrium.root import Root
from jaxlearn.equilibrium.vertex_pairs import Polytopes

MAX_SAMPLES = 201
RANK_TOLERANCE = 1e-12


def represent_continuum(polytopes: Polytopes, sample_count: int = MAX_SAMPLES) -> Root:
    """The mean of the vertices, with an `extent` of the vertices and up to about `sample_count` points in all."""
    dimensions = list(map(_compute_dimension, polytopes))
    factor_count = int(min(sample_count, MAX_SAMPLES) ** (1 / np.count_nonzero(dimensions)))
    samples = tuple(_sample_polytope(*pair, factor_count) for pair in zip(polytopes, dimensions))
    return Root(np.concatenate([vertices.mean(0) for vertices in polytopes]), sum(dimensions), compute_product(samples))


def _compute_dimension(vertices: Float[np.ndarray, "vertices actions"]) -> int:
    if len(vertices) < 3:
        return len(vertices) - 1
    return max(int(np.linalg.matrix_rank(vertices - vertices[0], tol=RANK_TOLERANCE)), 1)


def compute_product(polytopes: Polytopes) -> np.ndarray:
    """Each combination of one row of each array, concatenated."""
    indices = np.indices(list(map(len, polytopes))).reshape(len(polytopes), -1)
    return np.hstack([rows[row_indices] for rows, row_indices in zip(polytopes, indices)])


def _sample_polytope(vertices: np.ndarray, dimension: int, count: int) -> Float[np.ndarray, "points actions"]:
    """About `count` points of the convex hull of `vertices`, including its extreme points. A line is in order."""
    if dimension == 1:
        coordinates = vertices[:, np.ptp(vertices, axis=0).argmax()]
        return np.linspace(vertices[coordinates.argmin()], vertices[coordinates.argmax()], max(count, 2))
    if not dimension or count <= len(vertices):
        return vertices
    weights = np.random.default_rng(0).dirichlet(np.ones(len(vertices)), count - len(vertices))
    return np.vstack([vertices, weights @ vertices])
