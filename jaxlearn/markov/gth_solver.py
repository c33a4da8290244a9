"""Block GTH elimination, for the linear systems of a banded absorbing Markov chain.

Gaussian elimination of `I - Q` computes a pivot as `1 - Q[i, i]`, which rounds an exit probability below 1e-16 to 0.
GTH elimination computes it as the sum of the row's other entries and its exit probability. It never subtracts, so
small probabilities keep their relative accuracy.

Reference: Grassmann, Taksar and Heyman (1985), "Regenerative analysis and steady state distributions for Markov
chains", Operations Research 33(5).
"""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

MAX_UNBLOCKED_SIZE = 48


class BlockRow(NamedTuple):
    """The rows of `Q` for a block of consecutive states.

    Attributes:
        weights: The columns of `Q` in the band. They span whole blocks, including the diagonal one.
        first_column: The column of `Q` at which `weights` begins.
        exit_probabilities: For each state, the probability of absorption in one step: 1 minus the row's sum.
    """

    weights: Float[np.ndarray, "state column"]
    first_column: int
    exit_probabilities: np.ndarray


class _FactoredBlock(NamedTuple):
    """A block row after all earlier states have been eliminated (the censored chain).

    Attributes:
        earlier: The states in the band before the block.
        states: The block's states.
        later: The states in the band after the block.
        lower: The weights into each earlier block, directly or through the blocks before that one.
        fundamental: The expected visits to the block's states before a later state is reached or the chain is absorbed.
        upper: The probability of each later state being the first that is reached.
        exit_probabilities: The probability of absorption before any later state is reached.
    """

    earlier: slice
    states: slice
    later: slice
    lower: np.ndarray
    fundamental: np.ndarray
    upper: np.ndarray
    exit_probabilities: np.ndarray


class GTHFactorization:
    """The block LU factors of `I - Q`. `block_rows` is consumed lazily, so `Q` is never stored whole."""

    def __init__(self, block_rows: Iterable[BlockRow]) -> None:
        self._blocks: list[_FactoredBlock] = []
        for block_row in block_rows:
            self._blocks.append(self._factor_block(block_row))

    def solve_rewards(self, rewards: Float[np.ndarray, "state reward"]) -> Float[np.ndarray, "state reward"]:
        """`inv(I - Q) @ rewards`: the expected total reward until absorption, from each state."""
        totals = rewards.astype(float)
        for block in self._blocks:
            totals[block.states] = block.fundamental @ (totals[block.states] + block.lower @ totals[block.earlier])
        for block in reversed(self._blocks):
            totals[block.states] += block.upper @ totals[block.later]
        return totals

    def solve_visits(self, initial_distribution: np.ndarray) -> np.ndarray:
        """`initial_distribution @ inv(I - Q)`: the expected number of visits to each state."""
        visits = initial_distribution.astype(float)
        for block in self._blocks:
            visits[block.later] += visits[block.states] @ block.upper
        for block in reversed(self._blocks):
            visits[block.states] = visits[block.states] @ block.fundamental
            visits[block.earlier] += visits[block.states] @ block.lower
        return visits

    def _factor_block(self, block_row: BlockRow) -> _FactoredBlock:
        size, width = block_row.weights.shape
        first_column = block_row.first_column
        start = self._blocks[-1].states.stop if self._blocks else 0
        stop = start + size
        # Fill-in extends the band to the last column of the previous block row.
        column_stop = max(first_column + width, self._blocks[-1].later.stop if self._blocks else 0)
        weights = np.zeros((size, column_stop - first_column))
        weights[:, :width] = block_row.weights
        exit_probabilities = block_row.exit_probabilities.astype(float)

        def get_columns(states: slice) -> np.ndarray:
            return weights[:, states.start - first_column : states.stop - first_column]

        for block in self._blocks:
            if block.states.start >= first_column:
                get_columns(block.later)[...] += get_columns(block.states) @ block.upper
                exit_probabilities += get_columns(block.states) @ block.exit_probabilities
        lower, diagonal, upper = np.split(weights, [start - first_column, stop - first_column], axis=1)
        fundamental = _compute_fundamental_matrix(diagonal, upper.sum(1) + exit_probabilities)
        return _FactoredBlock(
            earlier=slice(first_column, start),
            states=slice(start, stop),
            later=slice(stop, column_stop),
            lower=lower.copy(),
            fundamental=fundamental,
            upper=fundamental @ upper,
            exit_probabilities=fundamental @ exit_probabilities,
        )


def _compute_fundamental_matrix(weights: np.ndarray, exit_probabilities: np.ndarray) -> np.ndarray:
    """`inv(I - weights)`, by recursive 2x2 block inversion. The diagonal of `weights` is never used."""
    size = len(weights)
    if size <= MAX_UNBLOCKED_SIZE:
        return _invert_by_gauss_jordan(weights, exit_probabilities)
    head = slice(size // 2)
    tail = slice(size // 2, size)
    head_inverse = _compute_fundamental_matrix(
        weights[head, head], exit_probabilities[head] + weights[head, tail].sum(1)
    )
    upper = head_inverse @ weights[head, tail]
    lower = weights[tail, head] @ head_inverse
    schur_inverse = _compute_fundamental_matrix(
        weights[tail, tail] + lower @ weights[head, tail], exit_probabilities[tail] + lower @ exit_probabilities[head]
    )
    bottom_left = schur_inverse @ lower
    top = np.hstack([head_inverse + upper @ bottom_left, upper @ schur_inverse])
    return np.vstack([top, np.hstack([bottom_left, schur_inverse])])


def _invert_by_gauss_jordan(weights: np.ndarray, exit_probabilities: np.ndarray) -> np.ndarray:
    size = len(weights)
    # The augmented matrix [weights | exit_probabilities | I], transposed so that its columns are contiguous.
    columns = np.concatenate([weights.T, exit_probabilities[None], np.eye(size)])
    for state in range(size):
        active_columns = columns[state + 1 : size + state + 2]
        pivot = np.add.reduce(active_columns[: size - state, state])
        pivot_row = active_columns[:, state] / pivot
        active_columns += pivot_row[:, None] * columns[state]
        active_columns[:, state] = pivot_row
    return np.ascontiguousarray(columns[size + 1 :].T)
