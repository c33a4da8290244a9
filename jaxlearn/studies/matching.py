"""Determine an experiment's matching protocol from its data: who could meet whom, and whether partners changed.

Recorded groups are used directly. Without them the protocol is inferred from reciprocity. Each (subject, opponent)
pair is a directed edge, labeled by a hash of the (subject's action, opponent's action) pairs over some rounds. If the
opponent was the same subject of the data in all those rounds, the edge with the actions swapped also occurs. So edges
over whole trial sequences are reciprocated with fixed partners, and only edges over single rounds with rematching.
"""

from typing import NamedTuple

import numpy as np

from jaxlearn.core.choices import MISSING, Choices
from jaxlearn.core.errors import InputError
from jaxlearn.fitting.inference.grouping import combine_indices

POOL_LABELS = ("treatment", "block", "session")
"""Labels that may separate the subjects who can meet. Each is used only if reciprocity holds within its values."""

MAX_ABSENT_FRACTION = 0.5
"""The largest fraction of opponents that may be absent from the data for rematching to be inferred."""

MAX_UNPAIRED_FRACTION = 0.8
"""If opponents are absent, groups are fixed if at most this fraction of trial sequences has no fixed partner."""

IMBALANCE_TOLERANCE = 0.05
MAX_PERSISTENCE_RATIO = 0.85
MIN_PERSISTENCE_SCORE = 5.0
"""Partners persist if the two-round imbalance is below `MAX_PERSISTENCE_RATIO` times that under random matching, and
the difference exceeds `MIN_PERSISTENCE_SCORE` times the square root of the latter."""

REMEDY = (
    "Read the data with group=, or call simulate_fitted with rematch=False (fixed groups), rematch=True (new groups "
    "each round) or opponent=."
)


class MatchingProtocol(NamedTuple):
    """How groups are formed.

    Attributes:
        pool_indices: The pool of each trial sequence. Groups form within a pool.
        is_rematched: For each trial sequence, whether its pool forms new groups in each round.
        recorded_groups: The group of each sequence in each round of its pool, of shape (rounds, sequences). It is
            `MISSING` where the group was incomplete. `None` if the groups are to be drawn at random.
    """

    pool_indices: np.ndarray
    is_rematched: np.ndarray
    recorded_groups: np.ndarray | None = None


class _Edges(NamedTuple):
    """Directed edges, each with its subject's trial sequence, its hash, and the hash that its reverse would have."""

    sequence_indices: np.ndarray
    forward_hashes: np.ndarray
    reverse_hashes: np.ndarray

    def select_sequences(self, sequence_mask: np.ndarray) -> "_Edges":
        return _Edges(*(column[sequence_mask[self.sequence_indices]] for column in self))

    def count_directions(self, pool_indices: np.ndarray) -> np.ndarray:
        """Return the counts of each distinct asymmetric edge in each pool and of its reverse, of shape (2, edges)."""
        is_asymmetric = self.forward_hashes != self.reverse_hashes
        pool_hashes = _hash_rows(pool_indices)[self.sequence_indices]
        hashes = np.stack([self.forward_hashes, self.reverse_hashes]) + pool_hashes
        distinct_hashes, indices = np.unique(hashes[:, is_asymmetric], return_inverse=True)
        return np.stack([np.bincount(row, minlength=len(distinct_hashes)) for row in indices.reshape(2, -1)])

    def estimate_absent_fraction(self, pool_indices: np.ndarray) -> float:
        """Estimate the fraction of edges whose reverse is absent from their pool. It is 0 under exact reciprocity."""
        counts = self.count_directions(pool_indices)
        return float(((counts[0] - counts[1]) ** 2).sum() / max(counts.sum(), 1))


class _Encounters(NamedTuple):
    """A row for each trial and opponent whose actions are both known, sorted by `pair_indices`, then by round.

    `pair_indices` numbers the pairs of an opponent's position in the game and a trial sequence.
    """

    sequence_indices: np.ndarray
    pair_indices: np.ndarray
    rounds: np.ndarray
    actions: np.ndarray
    opponent_actions: np.ndarray

    def hash_rounds(self) -> _Edges:
        """Return an edge for each row."""
        return _Edges(
            self.sequence_indices,
            _hash_rows(self.rounds, self.actions, self.opponent_actions),
            _hash_rows(self.rounds, self.opponent_actions, self.actions),
        )

    def hash_round_pairs(self) -> _Edges:
        """Return an edge for each two consecutive rows with the same pair index."""
        sequence_indices, *hashes = self.hash_rounds()
        first_rows = np.flatnonzero(np.diff(self.pair_indices) == 0)
        return _Edges(sequence_indices[first_rows], *(column[first_rows] + column[first_rows + 1] for column in hashes))

    def hash_sequences(self) -> _Edges:
        """Return an edge for each pair index, over all of its rounds."""
        sequence_indices, *hashes = self.hash_rounds()
        first_rows = np.flatnonzero(np.diff(self.pair_indices, prepend=-1))
        return _Edges(sequence_indices[first_rows], *(np.add.reduceat(column, first_rows) for column in hashes))

    def shuffle_opponents(self, sequence_strata: np.ndarray) -> "_Encounters":
        """Rematch at random, preserving the count of each pair of actions in each round and stratum."""
        cells = _hash_rows(sequence_strata[self.sequence_indices], self.rounds, self.actions)
        order = np.lexsort([np.random.default_rng(0).random(len(cells)), cells])
        shuffled_actions = np.empty_like(self.opponent_actions)
        shuffled_actions[np.argsort(cells, kind="stable")] = self.opponent_actions[order]
        return self._replace(opponent_actions=shuffled_actions)


def find_matching_protocol(data: Choices) -> MatchingProtocol:
    """Return the matching protocol of `data`, or raise `InputError` if the data do not determine it."""
    protocol = None if data.group is None else _read_recorded_protocol(data, data.group)
    return _infer_protocol(data) if protocol is None else protocol


def get_label_indices(data: Choices, label: str) -> np.ndarray:
    """Return an index for each trial sequence's value of `label`. Absent and undefined values share one index."""
    import pandas as pd

    return pd.factorize(data.labels[label])[0] + 1 if label in data.labels else np.zeros(len(data.first), int)


def _read_recorded_protocol(data: Choices, trial_groups: np.ndarray) -> MatchingProtocol | None:
    """Return the protocol that `trial_groups` records, or `None` if no group has a trial for every player.

    The pools are the connected components of the bipartite graph of trial sequences and complete groups.
    """
    import pandas as pd
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    sequence_indices, trial_indices = data.enumerate_trials()
    sequence_count = len(data.first)
    player_count = len(data.settings[0].shape)
    group_indices = np.unique(trial_groups[trial_indices], return_inverse=True)[1]
    is_complete = (trial_groups[trial_indices] != MISSING) & (np.bincount(group_indices)[group_indices] == player_count)
    if not is_complete.any():
        return None
    node_count = sequence_count + group_indices.max() + 1
    edges = sequence_indices[is_complete], sequence_count + group_indices[is_complete]
    graph = coo_array((np.ones(len(edges[0])), edges), shape=(node_count, node_count))
    pool_indices = combine_indices(connected_components(graph, directed=False)[1][:sequence_count])

    rounds_by_pool = pd.Series(data.round[trial_indices]).groupby(pool_indices[sequence_indices])
    round_indices = rounds_by_pool.rank(method="dense").to_numpy(int) - 1
    recorded_groups = np.full((data.length.max(), sequence_count), MISSING)
    is_used = is_complete & (round_indices < len(recorded_groups))
    recorded_groups[round_indices[is_used], sequence_indices[is_used]] = group_indices[is_used]
    return MatchingProtocol(pool_indices, np.ones(sequence_count, bool), recorded_groups)


def _infer_protocol(data: Choices) -> MatchingProtocol:
    encounters = _list_encounters(data)
    if not len(encounters.sequence_indices):
        raise InputError(f"The data record no opponent actions, so their matching is unknown. {REMEDY}")
    pool_indices = np.zeros(len(data.first), int)
    treatment_indices = pool_indices
    sequence_edges = encounters.hash_sequences()
    are_all_fixed = sequence_edges.estimate_absent_fraction(pool_indices) == 0
    edges = sequence_edges if are_all_fixed else encounters.hash_rounds()

    # Split the pools by each label that preserves reciprocity.
    absent_fraction = edges.estimate_absent_fraction(pool_indices)
    for label in POOL_LABELS:
        if label not in data.labels:
            continue
        split_pool_indices = combine_indices(pool_indices, get_label_indices(data, label))
        split_fraction = edges.estimate_absent_fraction(split_pool_indices)
        if split_fraction <= min(2 * absent_fraction + IMBALANCE_TOLERANCE, MAX_UNPAIRED_FRACTION):
            pool_indices = split_pool_indices
            absent_fraction = split_fraction
            if label == "treatment":
                treatment_indices = pool_indices

    # A treatment is rematched if too few of its sequences have a fixed partner.
    is_rematched = np.zeros(len(data.first), bool)
    for treatment in () if are_all_fixed else range(treatment_indices.max() + 1):
        is_in_treatment = treatment_indices == treatment
        absent_fraction = edges.select_sequences(is_in_treatment).estimate_absent_fraction(pool_indices)
        unpaired_fraction = sequence_edges.select_sequences(is_in_treatment).estimate_absent_fraction(pool_indices)
        if unpaired_fraction > (MAX_UNPAIRED_FRACTION if absent_fraction else IMBALANCE_TOLERANCE):
            if absent_fraction > MAX_ABSENT_FRACTION:
                raise InputError(f"The subjects' opponents are not in the data, so the matching is unknown. {REMEDY}")
            row_mask = is_in_treatment[encounters.sequence_indices]
            treatment_encounters = _Encounters(*(column[row_mask] for column in encounters))
            _require_random_matching(treatment_encounters, pool_indices, data.setting)
            is_rematched |= is_in_treatment
    return MatchingProtocol(pool_indices, is_rematched)


def _require_random_matching(encounters: _Encounters, pool_indices: np.ndarray, setting_indices: np.ndarray) -> None:
    """Raise `InputError` if partners stay together for consecutive rounds more often than under random matching."""

    def compute_imbalance(rows: _Encounters) -> float:
        forward_counts, reverse_counts = rows.hash_round_pairs().count_directions(pool_indices)
        return np.abs(forward_counts - reverse_counts).sum()

    observed = compute_imbalance(encounters)
    expected = compute_imbalance(encounters.shuffle_opponents(combine_indices(pool_indices, setting_indices)))
    # In a small pool, random matching itself repeats a partner, with probability up to 2 / pool size.
    expected *= max(1 - np.mean(2 / np.bincount(pool_indices)[pool_indices[encounters.sequence_indices]]), 0)
    if observed < MAX_PERSISTENCE_RATIO * expected and expected - observed > MIN_PERSISTENCE_SCORE * np.sqrt(expected):
        raise InputError(f"The data's partners are neither fixed nor redrawn at random in each round. {REMEDY}")


def _list_encounters(data: Choices) -> _Encounters:
    sequence_indices, trial_indices = data.enumerate_trials()
    is_known = (data.action[trial_indices] != MISSING) & (data.others[trial_indices] != MISSING)
    sequence_indices = sequence_indices[is_known]
    trial_indices = trial_indices[is_known]
    opponent_count = len(data.settings[0].others)
    opponent_actions = np.empty((opponent_count, len(trial_indices)), np.int32)
    for setting_index, setting in enumerate(data.settings):
        mask = data.setting[sequence_indices] == setting_index
        opponent_actions[:, mask] = np.unravel_index(data.others[trial_indices[mask]], setting.shape[1:])
    return _Encounters(
        sequence_indices=np.tile(sequence_indices, opponent_count),
        pair_indices=(np.arange(opponent_count)[:, None] * len(data.first) + sequence_indices).ravel(),
        rounds=np.tile(data.round[trial_indices], opponent_count),
        actions=np.tile(data.action[trial_indices], opponent_count),
        opponent_actions=opponent_actions.ravel(),
    )


def _hash_rows(*columns: np.ndarray) -> np.ndarray:
    """Return a 64-bit hash of each row of `columns`. The sum of several hashes is a hash of their multiset of rows."""
    from pandas.util import hash_array

    hashes = np.zeros(len(columns[0]), np.uint64)
    for column in columns:
        hashes = hash_array(hashes + hash_array(column.astype(float)))
    return hashes
