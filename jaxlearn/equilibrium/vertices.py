"""The policies of one player that make the opponent indifferent between actions, in exact integer arithmetic.

Throughout, `table[i, j]` is the opponent's payoff from its action `j` against the player's action `i`, so a policy `x`
gives the opponent the payoffs `x @ table`. Sets of actions are bit masks.
"""

import itertools
import math
from collections.abc import Callable
from fractions import Fraction
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

type IntegerTable = np.ndarray
"""An object array of Python integers, of shape (the player's actions, the opponent's actions)."""

MAX_TOTAL_ACTIONS = 62
"""One `int64` mask holds both players' actions."""
TIE_TOLERANCE = 1e-15
"""A relative difference between payoffs up to this is rounding error."""
MAX_DENOMINATOR = 10**6
PIVOT_BATCH_SIZE = 4096


class Vertices(NamedTuple):
    """Policies that are each the only one with their support under which the opponent's `ties` pay equally.

    Attributes:
        supports: The mask of the actions with positive probability.
        ties: The mask of a maximal set of the opponent's actions with equal payoffs.
        weights: Integers proportional to the probabilities, of shape (vertices, actions).
    """

    supports: Int[np.ndarray, " vertices"]
    ties: Int[np.ndarray, " vertices"]
    weights: np.ndarray

    def select(self, indices: np.ndarray) -> "Vertices":
        return Vertices(*(field[indices] for field in self))

    def remove_duplicates(self) -> "Vertices":
        return self.select(np.unique(np.column_stack([self.supports, self.ties]), axis=0, return_index=True)[1])

    def compute_policies(self) -> Float[np.ndarray, "vertices actions"]:
        """The correctly rounded probabilities, so that equal policies have equal floats."""
        return (self.weights / self.weights.sum(1, keepdims=True)).astype(float)


def can_enumerate(shape: tuple[int, ...], max_square_size: int) -> bool:
    """Whether a two-player game has no more pairs of equal-sized supports than a square one of `max_square_size`."""
    max_pair_count = math.comb(2 * max_square_size, max_square_size)
    return sum(shape) <= MAX_TOTAL_ACTIONS and math.comb(sum(shape), shape[0]) <= max_pair_count


def convert_to_integers(payoffs: Float[np.ndarray, "rows columns"]) -> IntegerTable:
    """A positive affine image of `payoffs` whose entries are positive integers.

    Floats are read as the numbers of which they are roundings, so that 0.1 + 0.2 ties with 0.3: as fractions with a
    small common denominator, in units of 1 or of the largest payoff, or else as decimals of 15 significant digits.
    """
    values = payoffs.ravel().tolist()
    fractions = (
        _find_simple_fractions(values)
        or _find_simple_fractions((payoffs.ravel() / np.abs(payoffs).max()).tolist())
        or [Fraction(f"{value:.15g}") for value in values]
    )
    denominator = math.lcm(*(fraction.denominator for fraction in fractions))
    integers = np.array([int(fraction * denominator) for fraction in fractions], object)
    integers -= integers.min()
    return (integers // (math.gcd(*integers) or 1) + 1).reshape(payoffs.shape)


def _find_simple_fractions(values: list[float]) -> list[Fraction] | None:
    fractions = []
    denominator = 1
    for value in values:
        fraction = Fraction(value).limit_denominator(MAX_DENOMINATOR)
        denominator = math.lcm(denominator, fraction.denominator)
        if denominator > MAX_DENOMINATOR or abs(fraction - value) > TIE_TOLERANCE * abs(value):
            return None
        fractions.append(fraction)
    return fractions


def enumerate_best_response_vertices(table: IntegerTable) -> Vertices:
    """The vertices other than 0 of the polytope `{x >= 0: x @ table <= 1}`. Their `ties` are the best responses.

    A breadth-first search visits the feasible bases, one level at a time. A tableau has a row for each basic variable,
    a column for each nonbasic one, and two right-hand sides. The second is an infinitesimal perturbation of the first,
    which splits a degenerate vertex into few bases. Ties that it leaves are all followed, so no vertex is missed.
    """
    action_count, reply_count = table.shape
    perturbation = np.random.default_rng(0).integers(2**20, 2**30, reply_count).astype(object)
    level = _Tableaus(
        entries=np.column_stack([table.T, np.ones(reply_count, object), perturbation])[None],
        determinants=np.ones(1, object),
        basic=action_count + np.arange(reply_count)[None],
        nonbasic=np.arange(action_count)[None],
    )
    visited = set((1 << level.nonbasic).sum(1).tolist())
    level_values = []
    while len(level.entries):
        values = np.zeros((len(level.entries), action_count + reply_count), object)
        np.put_along_axis(values, level.basic, level.entries[..., -2], 1)
        level_values.append(values)
        starts = range(0, len(values), PIVOT_BATCH_SIZE)
        batches = (_Tableaus(*(field[start : start + PIVOT_BATCH_SIZE] for field in level)) for start in starts)
        level = _Tableaus(*map(np.concatenate, zip(*(_pivot_to_neighbors(batch, visited) for batch in batches))))
    weights, slacks = np.split(np.concatenate(level_values[1:]), [action_count], 1)
    return Vertices(_pack_masks(weights > 0), _pack_masks(slacks == 0), weights).remove_duplicates()


class _Tableaus(NamedTuple):
    """A batch of simplex tableaus, each with the true entries `entries / determinants`."""

    entries: np.ndarray
    determinants: np.ndarray
    basic: Int[np.ndarray, "bases rows"]
    nonbasic: Int[np.ndarray, "bases columns"]


def _pivot_to_neighbors(tableaus: _Tableaus, visited: set[int]) -> _Tableaus:
    """The adjacent feasible bases that are not in `visited`, to which they are added. Every division is exact."""
    parents, rows, columns = _find_pivots(tableaus.entries).nonzero()
    leaving = tableaus.basic[parents, rows]
    entering = tableaus.nonbasic[parents, columns]
    masks = (1 << tableaus.nonbasic).sum(1)[parents] + (1 << leaving) - (1 << entering)
    new_bases = {mask: index for index, mask in enumerate(masks.tolist()) if mask not in visited}
    visited.update(new_bases)
    selected = list(new_bases.values())
    entries, determinants, basic, nonbasic = (field[parents[selected]] for field in tableaus)
    rows = rows[selected]
    columns = columns[selected]
    batch = np.arange(len(selected))
    pivots = entries[batch, rows, columns]
    pivot_rows = entries[batch, rows]
    pivot_columns = entries[batch, :, columns]
    entries = entries * pivots[:, None, None] - pivot_columns[..., None] * pivot_rows[:, None]
    entries //= determinants[:, None, None]
    entries[batch, rows] = pivot_rows
    entries[batch, :, columns] = -pivot_columns
    entries[batch, rows, columns] = determinants
    basic[batch, rows] = entering[selected]
    nonbasic[batch, columns] = leaving[selected]
    return _Tableaus(entries, pivots, basic, nonbasic)


def _find_pivots(entries: np.ndarray) -> Bool[np.ndarray, "bases rows columns"]:
    """The lexicographic minimum ratio test, for every column."""
    coefficients = entries[..., :-2]
    is_pivot = coefficients > 0
    # Distinct fractions with denominators below 2**b differ by over 2**(-2 b), so these quotients order them exactly.
    shift = 2 * coefficients.max().bit_length()

    def keep_minima(right_side: int, compute_keys: Callable[[np.ndarray, np.ndarray], np.ndarray]) -> None:
        is_tied = is_pivot & (is_pivot.sum(1, keepdims=True) > 1)
        numerators = np.broadcast_to(entries[..., right_side, None], coefficients.shape)
        keys = np.full(coefficients.shape, math.inf, object)
        keys[is_tied] = compute_keys(numerators[is_tied], coefficients[is_tied])
        is_pivot[...] &= keys == keys.min(1, keepdims=True)

    # Rounding is monotonic, so these floats in [0, 1] discard most rows cheaply, and never the minimum.
    keep_minima(-2, lambda numerators, denominators: numerators / (numerators + denominators))
    for right_side in (-2, -1):
        keep_minima(right_side, lambda numerators, denominators: (numerators << shift) // denominators)
    return is_pivot


def enumerate_equalizing_vertices(table: IntegerTable) -> Vertices:
    """All `Vertices`, whether or not their `ties` are best responses.

    Let `D(I, J)` be the determinant of `table[I, J]` below a row of ones, for `|J| = |I| + 1`. By Cramer's rule, the
    policy on `k` actions `I` that equalizes `k` replies `J` is proportional to `(-1)**t D(I - I[t], J)`. Another reply
    `j` ties with them if `D(I, J + j) = 0`. Laplace expansion gives each size of `D` from the previous one.
    """
    action_count, reply_count = table.shape
    max_size = min(table.shape)
    # By Hadamard's inequality the determinants fit, and an overflow in a partial sum wraps around harmlessly.
    squared_bound = table.max() ** (2 * max_size) * (max_size + 1) ** (max_size + 1)
    entries = table.astype(np.int64) if squared_bound < 2**126 else table
    minors = np.ones((1, reply_count), entries.dtype)
    replies = _Subsets.from_size(reply_count, 1)
    levels = []
    for size in range(1, max_size + 1):
        actions = _Subsets.from_size(action_count, size)
        larger_replies = _Subsets.from_size(reply_count, size + 1)
        alternating = (-1) ** np.arange(size + 1)
        signs = np.sign(minors).astype(np.int8)[actions.parents] * alternating[:size, None].astype(np.int8)
        rows, columns = (np.abs(signs.sum(1)) == size).nonzero()
        weights = np.zeros((len(rows), action_count), object)
        np.put_along_axis(weights, actions.members[rows], np.abs(minors[actions.parents[rows], columns[:, None]]), 1)

        first_rows = entries[actions.members[:, 0]]
        submatrix_minors = minors[actions.parents[:, 0]]
        minors = np.zeros((len(actions.masks), len(larger_replies.masks)), entries.dtype)
        for sign, members, parents in zip(alternating.tolist(), larger_replies.members.T, larger_replies.parents.T):
            minors += (sign * first_rows)[:, members] * submatrix_minors[:, parents]
        ties = np.tile(replies.masks, (len(actions.masks), 1))
        zero_rows, zero_columns = (minors == 0).nonzero()
        tied_indices = zero_rows[:, None], larger_replies.parents[zero_columns]
        np.bitwise_or.at(ties, tied_indices, larger_replies.masks[zero_columns, None])
        levels.append(Vertices(actions.masks[rows], ties[rows, columns], weights).remove_duplicates())
        replies = larger_replies
    return Vertices(*map(np.concatenate, zip(*levels)))


class _Subsets(NamedTuple):
    """All subsets of one size, by increasing mask. `parents[s, t]` indexes subset `s` without its member `t`."""

    masks: Int[np.ndarray, " subsets"]
    members: Int[np.ndarray, "subsets size"]
    parents: Int[np.ndarray, "subsets size"]

    @classmethod
    def from_size(cls, element_count: int, size: int) -> "_Subsets":
        members = np.array(list(itertools.combinations(range(element_count), size)), np.int64).reshape(-1, size)
        members = members[np.argsort((1 << members).sum(1))]
        masks = (1 << members).sum(1)
        # Unless there is no subset of this size, every smaller subset is the parent of one.
        parents = np.unique(masks[:, None] - (1 << members), return_inverse=True)[1]
        return cls(masks, members, parents.reshape(members.shape))


def _pack_masks(flags: Bool[np.ndarray, "vertices actions"]) -> Int[np.ndarray, " vertices"]:
    return flags @ (1 << np.arange(flags.shape[1]))
