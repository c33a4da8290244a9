"""Bin a stationary distribution.

The stationary weights are accurate only for smooth functions, and a bin's indicator is not smooth. So the weights are
transferred to a much finer mesh and propagated there, which restores the detail because the affine maps contract.
"""

import math
import sys
from collections.abc import Sequence

import numpy as np
from jaxtyping import Float

from jaxlearn.markov.blas import limit_blas_threads
from jaxlearn.markov.mesh import Mesh, NodeValues
from jaxlearn.markov.stationary import MeshDistribution, StationaryDistribution

type JointHistogram = Float[np.ndarray, "bin bin"]

# The fine meshes for the two `discretizations`. The difference between their histograms estimates the error.
INTERVAL_COUNTS_1D = (2048, 4096)
INTERVAL_COUNTS_2D = (192, 288)
STENCIL_SIZE = 5
LOG_CONTRACTION = 5
"""The weights are propagated until the maps have contracted distances by `exp(-LOG_CONTRACTION)`."""
MAX_ROUNDS = 600
EXACT_ROUND_COUNT = 3
"""The last rounds are enumerated without interpolation, because large steps create detail finer than any mesh."""


@limit_blas_threads()
def compute_joint_histogram(distribution: StationaryDistribution, bin_count: int) -> tuple[JointHistogram, float]:
    """The probability of each pair of bins, and the largest estimated error of an entry of either marginal."""
    if not distribution.discretizations:
        row_fractions, column_fractions = (_compute_bin_fractions(state[:1], bin_count) for state in distribution.mean)
        return np.outer(row_fractions, column_fractions), 0.0
    interval_counts = INTERVAL_COUNTS_2D if len(distribution.node_counts) == 2 else INTERVAL_COUNTS_1D
    coarse, fine = (
        _bin_on_fine_mesh(discretization, interval_count, bin_count)
        for discretization, interval_count in zip(distribution.discretizations, interval_counts)
    )
    histogram = fine.clip(0) / fine.clip(0).sum()
    errors = [np.abs((estimate - histogram).sum(axis)).max() for estimate in (coarse, fine) for axis in (0, 1)]
    return histogram, float(max(errors))


def _bin_on_fine_mesh(distribution: MeshDistribution, interval_count: int, bin_count: int) -> JointHistogram:
    coarse_mesh, coarse_weights = distribution
    chain = coarse_mesh.chain
    mesh = Mesh(chain, coarse_mesh.spec._replace(transient_faces=()), interval_count, STENCIL_SIZE)
    matrices = [fine.build_interpolation_matrix(coarse.nodes) for fine, coarse in zip(mesh.axes, coarse_mesh.axes)]
    weights = matrices[0].T @ (coarse_weights @ matrices[1] if mesh.is_2d else coarse_weights)
    outcome_frequencies = (coarse_mesh.outcome_probabilities * coarse_weights).sum((1, 2))
    min_mean_step = (chain.step_sizes @ outcome_frequencies)[chain.learning_players].min()
    for _ in range(math.ceil(LOG_CONTRACTION / max(min_mean_step, LOG_CONTRACTION / MAX_ROUNDS))):
        weights = mesh.propagate_distribution(weights)
    return _bin_after_rounds(mesh, mesh.states, weights, EXACT_ROUND_COUNT, bin_count)


def _bin_after_rounds(
    mesh: Mesh, states: Sequence[np.ndarray], weights: NodeValues, round_count: int, bin_count: int
) -> JointHistogram:
    """The sum of the histograms of `states` after every sequence of `round_count` outcomes."""
    if round_count:
        histograms = []
        for outcome, outcome_weights in enumerate(mesh.chain.compute_outcome_probabilities(*states) * weights):
            next_states = [mesh.chain.apply_outcome(player, outcome, states[player]) for player in (0, 1)]
            histograms.append(_bin_after_rounds(mesh, next_states, outcome_weights, round_count - 1, bin_count))
        return np.sum(histograms, axis=0)
    row_fractions, column_fractions = (_compute_bin_fractions(state[..., 0].ravel(), bin_count) for state in states)
    if mesh.is_2d:
        return row_fractions.T @ (weights if mesh.spec.players[0] == 0 else weights.T) @ column_fractions
    return (row_fractions * weights).T @ np.broadcast_to(column_fractions, (len(weights), bin_count))


def _compute_bin_fractions(nodes: np.ndarray, bin_count: int) -> Float[np.ndarray, "node bin"]:
    """The fraction of each node's cell that lies in each bin. A cell extends halfway to the adjacent nodes."""
    cell_edges = np.concatenate([nodes[:1], (nodes[1:] + nodes[:-1]) / 2, nodes[-1:]])
    lower_edges = np.minimum(cell_edges[1:], cell_edges[:-1])
    widths = np.abs(np.diff(cell_edges)).clip(sys.float_info.min)
    cumulative = (np.linspace(0, 1, bin_count + 1)[1:-1] - lower_edges[:, None]) / widths[:, None]
    return np.diff(cumulative.clip(0, 1), prepend=0, append=1)
