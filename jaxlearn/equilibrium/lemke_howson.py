"""One Nash equilibrium of a two-player game of any size, by complementary pivoting in floating point.

For a nonnegative matrix `C` with no zero column, a solution `z != 0` of

    z >= 0,    w = 1 - C z >= 0,    z w = 0

is, once normalized, a symmetric equilibrium of `(C, Cᵀ)`. With `C = [[0, A], [Bᵀ, 0]]` it is one of `(A, B)`.

Source: C. E. Lemke and J. T. Howson (1964), "Equilibrium points of bimatrix games", Journal of the Society for
Industrial and Applied Mathematics 12.
"""

import itertools
from collections.abc import Sequence

import numpy as np
from jaxtyping import Float, Int

from jaxlearn.core.errors import InputError
from jaxlearn.equilibrium.regret import compute_relative_regret

MAX_PIVOT_WORK = 4e10
"""The total number of tableau entries to update before giving up."""
MIN_PIVOT = 1e-9
PERTURBATION_SIZES = (1e-7, 1e-9, 1e-11)
"""Attempts cycle through these perturbations of the right-hand side, which break the ties of a degenerate game."""
REGRET_TOLERANCE = 1e-10


def solve_lemke_howson(tables: Sequence[Float[np.ndarray, "rows columns"]], is_symmetric: bool) -> list[np.ndarray]:
    """Both players' policies. Path lengths are heavy-tailed, so a long path is abandoned for one from another label."""
    from scipy.linalg import block_diag

    # Adding a constant to a player's payoffs against one action of the opponent changes no equilibrium.
    gains = [table - table.min(player, keepdims=True) for player, table in enumerate(tables)]
    first, second = (1 + gain / (gain.max() or 1) for gain in gains)
    matrix = first if is_symmetric else np.roll(block_diag(first, second.T), len(first), 1)
    size = len(matrix)
    generator = np.random.default_rng(0)
    remaining_work = MAX_PIVOT_WORK
    for attempt in itertools.count():
        max_pivots = int(4 * size * 1.05**attempt)
        remaining_work -= max_pivots * size**2
        right_side = 1 + PERTURBATION_SIZES[attempt % len(PERTURBATION_SIZES)] * generator.random(size)
        support = _follow_path(matrix, right_side, attempt % size, max_pivots)
        if support is not None:
            weights = np.zeros(size)
            weights[support] = np.linalg.lstsq(matrix[np.ix_(support, support)], np.ones(len(support)))[0]
            weights[weights < REGRET_TOLERANCE * weights.max()] = 0
            parts = [weights] * 2 if is_symmetric else np.split(weights, [len(first)])
            policies = [part / part.sum() for part in parts if part.any()]
            if len(policies) == 2 and compute_relative_regret((first, second), policies) < REGRET_TOLERANCE:
                return policies
        if remaining_work < 0:
            break
    raise InputError(
        f"The Lemke-Howson algorithm reached its pivot limit in this {len(first)} x {first.shape[1]} game, after "
        f"{attempt + 1} paths. Use trace_qre with a large beta to approximate an equilibrium."
    )


def _follow_path(
    matrix: Float[np.ndarray, "size size"], right_side: Float[np.ndarray, " size"], label: int, max_pivots: int
) -> Int[np.ndarray, " support"] | None:
    """The basic entries of `z` at the end of the path on which `label` is missing, or `None` if it is not reached."""
    from scipy.linalg.blas import dger

    size = len(matrix)
    tableau = np.asfortranarray(np.column_stack([matrix, right_side]))
    basic = size + np.arange(size)  # Variable i is z[i], and variable size + i is w[i].
    column_indices = np.tile(np.arange(size), 2)
    entering = label
    for _ in range(max_pivots):
        column = column_indices[entering]
        pivot_column = tableau[:, column].copy()
        rows = np.flatnonzero(pivot_column > MIN_PIVOT)
        if not len(rows):
            return None
        row = rows[np.argmin(tableau[rows, -1] / pivot_column[rows])]
        tableau[:, column] = np.arange(size) == row
        pivot_row = tableau[row] / pivot_column[row]
        tableau = dger(-1, pivot_column, pivot_row, a=tableau, overwrite_a=True)
        tableau[row] = pivot_row
        leaving = basic[row]
        basic[row] = entering
        column_indices[leaving] = column
        if leaving % size == label:
            support = basic[basic < size]
            return support if len(support) else None
        entering = (leaving + size) % (2 * size)
    return None
