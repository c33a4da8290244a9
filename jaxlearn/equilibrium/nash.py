"""Find the Nash equilibria of a game."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from jaxlearn.core.errors import InputError
from jaxlearn.core.game import Game
from jaxlearn.equilibrium.game_argument import SquareMatrix, is_matrix, resolve_game
from jaxlearn.equilibrium.lemke_howson import solve_lemke_howson
from jaxlearn.equilibrium.nash_result import NashEquilibria
from jaxlearn.equilibrium.vertex_pairs import Polytopes, VertexPairs, match_vertices
from jaxlearn.equilibrium.vertices import (
    TIE_TOLERANCE,
    can_enumerate,
    convert_to_integers,
    enumerate_best_response_vertices,
)

MAX_SQUARE_SIZE = 14
MAX_PIVOTING_ACTIONS = 1000
MAX_LISTED_PROBABILITIES = 2 * 10**7
MAX_DOMINANCE_WORK = 10**9
"""The number of payoff comparisons after which no more dominated actions are removed."""


def find_nash(game: Game | SquareMatrix, *, round: int | float | None = None) -> NashEquilibria:
    """Find the Nash equilibria of a game.

    Strictly dominated actions are removed first. If at most two players then have a choice, with up to 14 x 14 actions,
    the list holds every extreme equilibrium: the isolated ones, and the vertices of each continuum. They are enumerated
    in exact arithmetic, so the game may be degenerate. Otherwise `complete` is false, and the list holds every pure
    equilibrium. For two players with no pure equilibrium, it holds one mixed equilibrium.

    Args:
        game: A `Game`; or a square matrix, for the symmetric equilibria of one population with those payoffs.
        round: The round whose payoffs to use, in a game whose payoffs change; by default the last phase.

    Returns:
        A list of `NashEquilibrium`, sorted by policy, which prints as a table.

    Example:
        >>> import jaxlearn as jl
        >>> [point.policy[0].tolist() for point in find_nash(jl.games.stag_hunt())]
        [[0.0, 1.0], [0.5, 0.5], [1.0, 0.0]]
    """
    is_symmetric = is_matrix(game)
    game = resolve_game(game, round)
    payoffs = [np.asarray(table) for table in game.payoffs]
    actions = _find_undominated_actions(payoffs)
    tables = [table[np.ix_(*actions)] for table in payoffs]
    choosers = [player for player, indices in enumerate(actions) if len(indices) > 1]
    matrices = [tables[player].squeeze() for player in choosers]
    restore_actions = partial(_restore_actions, game.shape, actions)
    if len(choosers) == 2 and can_enumerate(matrices[0].shape, MAX_SQUARE_SIZE):
        pairs = match_vertices(list(map(convert_to_integers, matrices)), enumerate_best_response_vertices, is_symmetric)
        points = restore_actions(pairs.get_points())
        compute_subsets = partial(_list_subsets, pairs, restore_actions)
        return NashEquilibria(game, points, is_symmetric, pairs.label_components(), compute_subsets)
    points = _find_pure_equilibria(payoffs, is_symmetric)
    point_count = len(points[0])
    if len(choosers) < 2:  # One player's best actions, and all their mixtures.
        subsets = [tuple(np.unique(policies, axis=0) for policies in points)] * (point_count > 1)
        return NashEquilibria(game, points, is_symmetric, np.zeros(point_count, int), subsets.copy)
    if len(choosers) == 2 and not point_count:
        if sum(matrices[0].shape) > MAX_PIVOTING_ACTIONS:
            raise InputError(
                f"This game has no pure equilibrium, and {sum(matrices[0].shape):,} undominated actions in all; "
                f"find_nash computes a mixed equilibrium for up to {MAX_PIVOTING_ACTIONS:,}."
            )
        points = restore_actions([policy[None] for policy in solve_lemke_howson(matrices, is_symmetric)])
    return NashEquilibria(game, points, is_symmetric)


def _restore_actions(shape: tuple[int, ...], actions: list[np.ndarray], policies: Sequence[np.ndarray]) -> Polytopes:
    """Extend two players' policies over `actions` to the whole game, whose other players have one such action."""
    remaining = list(policies)
    restored = []
    for action_count, indices in zip(shape, actions):
        probabilities = remaining.pop(0) if len(indices) > 1 else np.ones((len(policies[0]), 1))
        restored.append(np.zeros((len(probabilities), action_count)))
        restored[-1][:, indices] = probabilities
    return tuple(restored)


def _list_subsets(pairs: VertexPairs, restore_actions: Callable[[Polytopes], Polytopes]) -> list[Polytopes]:
    return list(map(restore_actions, pairs.iterate_continua()))


def _find_undominated_actions(tables: Sequence[np.ndarray]) -> list[np.ndarray]:
    """Each player's actions that survive iterated removal of those that another action strictly dominates."""
    actions = [np.arange(action_count) for action_count in tables[0].shape]
    remaining_work = MAX_DOMINANCE_WORK
    while True:
        subtables = [table[np.ix_(*actions)] for table in tables]
        remaining_work -= subtables[0].size * sum(subtables[0].shape)
        if remaining_work < 0:
            return actions
        for player, table in enumerate(subtables):
            rows = np.moveaxis(table, player, 0).reshape(len(actions[player]), -1)
            thresholds = rows + 10 * TIE_TOLERANCE * np.abs(rows)
            actions[player] = actions[player][[not (rows > threshold).all(1).any() for threshold in thresholds]]
        if tuple(map(len, actions)) == subtables[0].shape:
            return actions


def _find_pure_equilibria(tables: Sequence[np.ndarray], is_symmetric: bool) -> Polytopes:
    shape = tables[0].shape
    is_nash = np.eye(shape[0], dtype=bool) if is_symmetric else np.ones(shape, bool)
    for player, table in enumerate(tables):
        is_nash &= table + TIE_TOLERANCE * np.abs(table) >= table.max(player, keepdims=True)
    count = np.count_nonzero(is_nash)
    if count * sum(shape) > MAX_LISTED_PROBABILITIES:
        raise InputError(
            f"This game has {count:,} pure equilibria; find_nash lists up to "
            f"{MAX_LISTED_PROBABILITIES // sum(shape):,} in a game with {sum(shape):,} actions in all."
        )
    return tuple((indices[:, None] == np.arange(size)).astype(float) for indices, size in zip(is_nash.nonzero(), shape))
