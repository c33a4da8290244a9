"""Match two players' vertices into equilibria, and group those into convex sets.

Two vertices match if each one's support lies in the other's `ties`. If every vertex in `U` matches every vertex in `V`,
then so do all their convex combinations. The solution set is thus the union of `conv(U) x conv(V)` over the maximal
bicliques of the matching graph.

Source: D. Avis, G. D. Rosenberg, R. Savani and B. von Stengel (2010), "Enumeration of Nash equilibria for two-player
games", Economic Theory 42.
"""

import functools
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from jaxlearn.equilibrium.vertices import IntegerTable, Vertices

type Polytopes = tuple[Float[np.ndarray, "vertices actions"], ...]
"""For each player, policies whose convex hull is that player's factor of a product of polytopes."""


class VertexPairs(NamedTuple):
    """The matching graph.

    Attributes:
        policies: Each player's vertices that have a match.
        edges: The indices in `policies` of each matching pair.
        is_symmetric: Whether both players use one policy, so that only the edges `(i, i)` are solutions.
    """

    policies: Polytopes
    edges: Int[np.ndarray, "edges 2"]
    is_symmetric: bool

    @property
    def solution_mask(self) -> Bool[np.ndarray, " edges"]:
        return (self.edges[:, 0] == self.edges[:, 1]) | (not self.is_symmetric)

    def get_points(self) -> tuple[Float[np.ndarray, "points actions"], ...]:
        """Each player's policy in each solution."""
        return tuple(policies[indices] for policies, indices in zip(self.policies, self.edges[self.solution_mask].T))

    def label_components(self) -> Int[np.ndarray, " points"]:
        """For each of `get_points`, a label of its connected component."""
        labels = np.arange(len(self.edges))
        while True:
            previous = labels
            for indices in self.edges.T:
                minima = np.full(len(labels), len(labels))
                np.minimum.at(minima, indices, labels)
                labels = minima[indices]
            if np.array_equal(labels, previous):
                return labels[self.solution_mask]

    def iterate_continua(self) -> Iterator[Polytopes]:
        """The maximal convex sets of more than one solution. There can be exponentially many."""
        degrees = [np.bincount(indices)[indices] for indices in self.edges.T]
        neighbors: tuple[dict[int, int], dict[int, int]] = {}, {}
        for first, second in self.edges[np.maximum(*degrees) > 1].tolist():
            neighbors[0][first] = neighbors[0].get(first, 0) | 1 << second
            neighbors[1][second] = neighbors[1].get(second, 0) | 1 << first
        # The second sides of the maximal bicliques are the nonempty intersections of neighborhoods.
        sides = {0}
        for neighborhood in sorted(set(neighbors[0].values())):
            new_sides = {neighborhood, *(side & neighborhood for side in sides)} - sides
            sides |= new_sides
            for side in sorted(new_sides):
                first_side = functools.reduce(operator.and_, (neighbors[1][vertex] for vertex in _iterate_bits(side)))
                if first_side == side or not self.is_symmetric:  # A maximal clique is a biclique with equal sides.
                    masks = first_side, side
                    yield tuple(policies[list(_iterate_bits(mask))] for policies, mask in zip(self.policies, masks))


def match_vertices(
    tables: Sequence[IntegerTable], enumerate_vertices: Callable[[IntegerTable], Vertices], is_symmetric: bool
) -> VertexPairs:
    """The matching graph of the game in which each player's payoffs are indexed `[first action, second action]`."""
    first = enumerate_vertices(tables[1])
    if is_symmetric:
        first = first.select(first.supports & ~first.ties == 0)
    second = first if is_symmetric else enumerate_vertices(tables[0].T)
    edge_groups = []
    for support in np.unique(second.supports):
        first_indices = np.flatnonzero(first.ties & support == support)
        second_indices = np.flatnonzero(second.supports == support)
        rows, columns = (first.supports[first_indices, None] & ~second.ties[second_indices] == 0).nonzero()
        edge_groups.append(np.column_stack([first_indices[rows], second_indices[columns]]))
    matched = [np.unique(indices, return_inverse=True) for indices in np.concatenate(edge_groups).T]
    policies = tuple(side.select(indices).compute_policies() for side, (indices, _) in zip((first, second), matched))
    return VertexPairs(policies, np.column_stack([inverse for _, inverse in matched]), is_symmetric)


def _iterate_bits(mask: int) -> Iterator[int]:
    while mask:
        lowest_bit = mask & -mask
        yield lowest_bit.bit_length() - 1
        mask ^= lowest_bit
