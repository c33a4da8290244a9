"""Build a `GraphMatching` from an adjacency matrix or a networkx graph."""

from typing import TYPE_CHECKING

import numpy as np

from jaxlearn.core.domains import to_float_array
from jaxlearn.core.errors import InputError
from jaxlearn.models.matching import GraphMatching

if TYPE_CHECKING:
    from scipy.sparse import coo_array

SYMMETRY_TOLERANCE = 1e-12


def validate_adjacency_matrix(graph: object) -> "coo_array":
    """The edge weights of `graph` as a sparse matrix. A networkx graph's nodes are numbered in iteration order."""
    from scipy import sparse

    if hasattr(graph, "nodes") and hasattr(graph, "edges"):
        import networkx

        if not len(graph.nodes):
            raise InputError("The graph given as matching has no nodes.")
        weights = networkx.to_scipy_sparse_array(graph, dtype=float)
    else:
        weights = graph if sparse.issparse(graph) else to_float_array("matching", graph)
    if weights.ndim != 2:
        raise InputError(f"An adjacency matrix given as matching needs two axes, not shape {weights.shape}.")
    matrix = sparse.coo_array(weights, dtype=float, copy=True)
    matrix.sum_duplicates()
    matrix.eliminate_zeros()
    is_valid = np.isfinite(matrix.data) & (matrix.data > 0)
    if not is_valid.all():
        edge = is_valid.argmin()
        raise InputError(
            f"The adjacency matrix has {matrix.data[edge]} at [{matrix.row[edge]}, {matrix.col[edge]}]; weights must "
            "be finite and not negative."
        )
    return matrix


def make_graph_matching(matrix: "coo_array", sizes: tuple[int, ...]) -> GraphMatching:
    """The matching on an undirected graph within one population, or on a bipartite graph of rows and columns."""
    expected_shape = (sizes[0], sizes[-1])
    if matrix.shape != expected_shape:
        raise InputError(f"The adjacency matrix has shape {matrix.shape}, but size requires {expected_shape}.")
    is_bipartite = len(sizes) > 1
    endpoints = np.stack([matrix.row, matrix.col], 1).astype(np.int32)
    weights = matrix.data
    if not is_bipartite:
        if matrix.diagonal().any():
            raise InputError(f"The graph joins agent {np.flatnonzero(matrix.diagonal())[0]} to itself.")
        if abs(matrix - matrix.T).max() > SYMMETRY_TOLERANCE * weights.max(initial=0):
            raise InputError("Within one population the graph must be undirected: its matrix must be symmetric.")
        is_upper_triangle = endpoints[:, 0] < endpoints[:, 1]
        weights = weights[is_upper_triangle]
        endpoints = endpoints[is_upper_triangle]
    for population, size in enumerate(sizes):
        degrees = np.bincount(endpoints[:, population] if is_bipartite else endpoints.ravel(), minlength=size)
        if not degrees.all():
            owner = f" of player {population}" if is_bipartite else ""
            raise InputError(
                f"Agent {degrees.argmin()}{owner} has no edge, so it would never play. Remove it, or add an edge."
            )
    probabilities = weights / weights.sum()
    alias_table = _build_alias_table(probabilities) if np.ptp(probabilities) else ()
    return GraphMatching(sizes, 2, endpoints, probabilities, *alias_table)


def _build_alias_table(probabilities: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each edge's acceptance probability and alias, by Vose's (1991) construction for the alias method.

    An edge whose probability is below the mean takes the deficit from one whose probability is above it: its alias.
    """
    scaled = (probabilities * len(probabilities)).tolist()
    aliases = list(range(len(scaled)))
    underfull = [edge for edge, probability in enumerate(scaled) if probability < 1]
    overfull = [edge for edge, probability in enumerate(scaled) if probability >= 1]
    while underfull and overfull:
        edge = underfull.pop()
        alias = overfull[-1]
        aliases[edge] = alias
        scaled[alias] -= 1 - scaled[edge]
        if scaled[alias] < 1:
            underfull.append(overfull.pop())
    return np.clip(scaled, 0, 1), np.array(aliases, np.int32)
