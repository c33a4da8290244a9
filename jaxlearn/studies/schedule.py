"""Assign simulated learners to matches in each round.

A match is one instance of the game, with a seat for each player. A pool is a set of matches whose learners can be
rematched with one another.
"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from jaxlearn.core.choices import MISSING, concatenate_ranges
from jaxlearn.fitting.inference.grouping import combine_indices
from jaxlearn.studies.matching import MatchingProtocol

Populations = tuple[tuple[int, ...], ...]
"""Disjoint sets of players. A learner may take the seat of any player in its population."""


class Schedule(NamedTuple):
    """The assignment of learners to seats in each round.

    Attributes:
        pool_indices: The pool of each match, in ascending order from 0.
        populations: The populations whose learners are rematched. It is empty if all groups are fixed.
        seating: For each population, the learner in each seat, of shape (rounds, seats). Seats and learners are
            numbered by match, then by player within the population.
    """

    pool_indices: np.ndarray
    populations: Populations = ()
    seating: tuple[np.ndarray, ...] = ()


class Design(NamedTuple):
    """Matches whose learners represent the trial sequences of an experiment. Arrays have an entry for each match.

    Attributes:
        pool_indices: As in `Schedule`.
        sequence_indices: For each player that has subjects, the trial sequence that its learner represents.
        is_padding: For each of those players, whether the learner only completes a match, and has no recorded groups.
    """

    pool_indices: np.ndarray
    sequence_indices: dict[int, np.ndarray]
    is_padding: dict[int, np.ndarray]

    def select_matches(self, match_indices: np.ndarray, pool_indices: np.ndarray) -> "Design":
        """Return the matches in `match_indices`, assigned to the pools in `pool_indices` and sorted by pool."""
        order = np.argsort(pool_indices, kind="stable")
        return Design(
            combine_indices(pool_indices[order]),
            {player: column[match_indices[order]] for player, column in self.sequence_indices.items()},
            {player: column[match_indices[order]] for player, column in self.is_padding.items()},
        )


def build_design(
    protocol: MatchingProtocol,
    sequence_roles: np.ndarray,
    role_players: Mapping[int, tuple[int, ...]],
    rng: np.random.Generator,
) -> Design:
    """Assign each trial sequence to a random seat in its pool, among those of the players `role_players[role]`."""
    pool_count = protocol.pool_indices.max() + 1
    pool_sizes = {
        role: np.bincount(protocol.pool_indices[sequence_roles == role], minlength=pool_count) for role in role_players
    }
    match_counts = np.max([-(-pool_sizes[role] // len(players)) for role, players in role_players.items()], 0)
    pool_indices = np.repeat(np.arange(pool_count), match_counts)
    match_ranks = np.arange(len(pool_indices)) - (np.cumsum(match_counts) - match_counts)[pool_indices]
    sequence_indices = {}
    is_padding = {}
    for role, players in role_players.items():
        # The role's sequences, sorted by pool and shuffled within each pool.
        members = rng.permutation(np.flatnonzero(sequence_roles == role))
        members = members[np.argsort(protocol.pool_indices[members], kind="stable")]
        sizes = pool_sizes[role][pool_indices]
        offsets = (np.cumsum(pool_sizes[role]) - pool_sizes[role])[pool_indices]
        for index, player in enumerate(players):
            seat_ranks = match_ranks * len(players) + index
            # Surplus seats repeat the pool's members. A pool with no member in this role is padded from any pool.
            fallback_indices = rng.choice(len(members), len(pool_indices))
            member_indices = np.where(sizes > 0, offsets + seat_ranks % np.maximum(sizes, 1), fallback_indices)
            sequence_indices[player] = members[member_indices]
            is_padding[player] = seat_ranks >= sizes
    # Each match with a fixed group becomes a separate pool.
    is_rematched = np.bincount(protocol.pool_indices, protocol.is_rematched)[pool_indices] > 0
    return Design(combine_indices(pool_indices, np.where(is_rematched, 0, match_ranks)), sequence_indices, is_padding)


def sample_pools(design: Design, match_count: int, rng: np.random.Generator) -> Design:
    """Take whole pools from a cycled random permutation until there are at least `match_count` matches."""
    sizes = np.bincount(design.pool_indices)
    sampled_pools = np.tile(rng.permutation(len(sizes)), -(-match_count // len(design.pool_indices)))
    sampled_pools = sampled_pools[: np.searchsorted(np.cumsum(sizes[sampled_pools]), match_count) + 1]
    pool_indices, match_indices = concatenate_ranges((np.cumsum(sizes) - sizes)[sampled_pools], sizes[sampled_pools])
    return design.select_matches(match_indices, pool_indices)


def resize_pools(design: Design, match_count: int, rng: np.random.Generator) -> Design:
    """Scale the pools in proportion, to `match_count` matches in total."""
    match_indices = np.resize(rng.permutation(len(design.pool_indices)), match_count)
    return design.select_matches(match_indices, design.pool_indices[match_indices])


def draw_schedule(
    pool_indices: np.ndarray,
    populations: Populations,
    round_count: int,
    rng: np.random.Generator,
    recorded_groups: Mapping[int, np.ndarray] | None = None,
) -> Schedule:
    """Form new groups within each pool in each round, by sorting learners by pool, recorded group and a random key.

    `recorded_groups[player]`, of shape (rounds, matches), holds the recorded group of the learner who starts in each
    seat of `player`, or `MISSING`. Learners without a recorded group are matched at random.
    """
    pool_count = pool_indices[-1] + 1
    if pool_count == len(pool_indices):
        return Schedule(pool_indices)
    seating = []
    for players in populations:
        shape = round_count, len(pool_indices) * len(players)
        sort_keys = [rng.random(shape)]  # The last key is the primary one.
        if recorded_groups is not None:
            groups = np.stack([recorded_groups[player] for player in players], -1).reshape(shape)
            sort_keys += [groups, groups == MISSING]
        if pool_count > 1:
            sort_keys.append(np.broadcast_to(np.repeat(pool_indices, len(players)), shape))
        seating.append((np.lexsort(sort_keys) if len(sort_keys) > 1 else sort_keys[0].argsort()).astype(np.int32))
    return Schedule(pool_indices, populations, tuple(seating))
