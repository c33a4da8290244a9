"""The geometry of state vectors, in which some slices are probability vectors."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from jaxlearn.equilibrium.root import Vector, Vectors
from jaxlearn.ode.state_vector import StateVectorizer


class TangentBasis(NamedTuple):
    """Local coordinates in which each simplex's largest entry is determined by the others.

    Attributes:
        is_free: A mask of the entries that are coordinates.
        directions: For each coordinate, the tangent vector along which it increases.
    """

    is_free: np.ndarray
    directions: Float[np.ndarray, "entries coordinates"]


def compute_tangent_basis(vectorizer: StateVectorizer, vector: Vector) -> TangentBasis:
    directions = np.eye(len(vector))
    is_free = np.ones(len(vector), bool)
    for simplex in vectorizer.simplex_slices:
        largest = simplex.start + vector[simplex].argmax()
        directions[largest, simplex] = -1
        is_free[largest] = False
    return TangentBasis(is_free, directions[:, is_free])


def mix_with_uniform(vectorizer: StateVectorizer, vector: Vector, fraction: float = 1) -> Vector:
    """`vector` with each probability vector moved `fraction` of the distance to the uniform distribution."""
    vector = vector.copy()
    for simplex in vectorizer.simplex_slices:
        vector[simplex] += fraction * (1 / (simplex.stop - simplex.start) - vector[simplex])
    return vector


def normalize_probabilities(vectorizer: StateVectorizer, vectors: Vectors) -> Vectors:
    """Clip negative probabilities to 0, and rescale each probability vector to sum to 1."""
    vectors = np.where(vectorizer.in_simplex, np.maximum(vectors, 0), vectors)
    for simplex in vectorizer.simplex_slices:
        vectors[..., simplex] /= vectors[..., simplex].sum(-1, keepdims=True)
    return vectors
