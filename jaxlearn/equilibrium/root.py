"""The output of the root finders, `replicator_roots`, `planar` and `search`."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float

type Vector = Float[np.ndarray, " entries"]
"""All players' states, flattened by a `StateVectorizer`."""

type Vectors = Float[np.ndarray, "points entries"]


class Root(NamedTuple):
    """A root of the drift, or a representative of a continuum of roots.

    Attributes:
        vector: The state.
        dimension: The dimension of the continuum, or 0 for an isolated root.
        extent: Sample points of the continuum, if this root represents it.
        is_nash: Whether it is a Nash equilibrium, if the finder knows that exactly.
    """

    vector: Vector
    dimension: int = 0
    extent: Vectors | None = None
    is_nash: bool | None = None
