"""Identify the groups of subjects who played together in each round, and each row's partners."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Int

from jaxlearn.core.choices import MISSING
from jaxlearn.io.choices.columns import BUILTIN_COLUMNS
from jaxlearn.io.choices.encoding import EncodedLabels, combine_codes, count_combinations
from jaxlearn.io.choices.table import TrialTable
from jaxlearn.io.choices.trial_keys import TrialKeys
from jaxlearn.io.choices.types import Column, RowCodes, RowMask, RowValues, SourceFormat

type PartnerRows = Int[np.ndarray, "partners rows"]
"""For each row, the row indices of the other members of its group, or `MISSING` if the group is incomplete."""


class RowGroups(NamedTuple):
    """Each row's group.

    Attributes:
        column: The column to name in an error.
        group_index: Shared only by the rows that were played together; `MISSING` for a row with no group.
        round_key: Equal for the rows of one round, within a session if the format records one.
    """

    column: Column
    group_index: RowCodes
    round_key: RowCodes | RowValues

    @property
    def group_sizes(self) -> Int[np.ndarray, " rows"]:
        return count_members(self.group_index)


def count_members(group_index: RowCodes) -> Int[np.ndarray, " rows"]:
    """For each row, the number of rows in its group, or 1 if it has no group."""
    return np.where(group_index == MISSING, 1, np.bincount(group_index + 1)[group_index + 1])


def split_groups(group_index: RowCodes, keys: Sequence[RowCodes | RowValues]) -> RowCodes:
    """A new group index in which rows that differ in any of `keys` are in different groups."""
    return np.where(group_index == MISSING, MISSING, combine_codes(*keys, group_index))


def read_groups(
    table: TrialTable,
    columns: Sequence[Column],
    keys: TrialKeys,
    format: SourceFormat,
    has_choice: RowMask,
    player_count: int | None,
) -> RowGroups:
    """The groups that the labels in `columns` define. Labels are reused across rounds and sessions."""
    label_codes = _read_group_labels(table, columns, allow_blank=~has_choice)
    if builtin_keys := _read_builtin_keys(table, format):
        return RowGroups(columns[0], split_groups(label_codes, builtin_keys), combine_codes(*builtin_keys))
    group_index = _split_table_groups(table, label_codes, keys.rounds, keys.labels, player_count)
    return RowGroups(columns[0], group_index, keys.rounds)


def find_otree_rows_with_partners(table: TrialTable, columns: Sequence[Column]) -> RowMask:
    """The rows that share a group with another row, even with that of an unused participant slot."""
    if not (columns and (builtin_keys := _read_builtin_keys(table, "otree"))):
        return np.zeros(len(table), bool)
    label_codes = _read_group_labels(table, columns, allow_blank=np.ones(len(table), bool))
    return count_members(split_groups(label_codes, builtin_keys)) > 1


def _read_group_labels(table: TrialTable, columns: Sequence[Column], allow_blank: RowMask) -> RowCodes:
    is_blank = np.zeros(len(table), bool)
    for column in columns:
        is_blank |= table.find_blanks(column)
        table.validate_rows(is_blank & ~allow_blank, column, "is blank, but every choice needs a group here")
    return np.where(is_blank, MISSING, table.read_labels(columns, allow_blank=True).codes)


def _read_builtin_keys(table: TrialTable, format: SourceFormat) -> list[RowCodes]:
    """The session and round within which oTree or z-Tree numbers its groups, or `[]` if the table lacks them."""
    if format == "table":
        return []
    columns = [table.find_column(BUILTIN_COLUMNS[format][argument]) for argument in ("session", "round")]
    return [] if None in columns else [table.read_labels([column], allow_blank=True).codes for column in columns]


def _split_table_groups(
    table: TrialTable,
    label_codes: RowCodes,
    rounds: RowValues,
    labels: Mapping[str, EncodedLabels],
    player_count: int | None,
) -> RowCodes:
    """Split the group labels by session, block and round.

    Partners can have different treatments or source files. Those therefore split the groups only if the largest group
    is too large, and splitting makes it smaller without reducing it to one member.
    """
    is_session_per_source = table.source_column is not None
    label_names = ["block"] if is_session_per_source else ["block", "session"]
    group_index = split_groups(label_codes, [*(labels[name].codes for name in label_names if name in labels), rounds])
    for key in (table.sources, labels.get("session"), labels.get("treatment")):
        if key is not None:
            split_index = split_groups(group_index, [key.codes])
            max_size = count_members(group_index).max()
            if max_size > (player_count or 1) and 1 < count_members(split_index).max() < max_size:
                group_index = split_index
    return group_index


def is_individual_task(
    table: TrialTable,
    groups: RowGroups,
    player_count: int | None,
    subjects: EncodedLabels,
    action_column: Column,
    payoff_column: Column | None,
    has_choice: RowMask,
) -> bool:
    """Whether the groups are placeholders: in a one-player task, oTree and z-Tree put a whole session in group 1."""
    if player_count == 1:
        return True
    has_group = groups.group_index != MISSING
    if len(np.unique(groups.group_index[has_group])) > len(np.unique(groups.round_key[has_group])):
        return False  # Some round has several groups.
    max_size = groups.group_sizes.max()
    if player_count is not None or max_size != 2 or payoff_column is None:
        return max_size > (player_count or 2)
    # A session of two is a pair if each subject's payoff is a function of the two actions.
    (partner_row,) = find_partner_rows(table, groups, subjects.codes, 2)
    actions = table.read_texts(action_column).codes
    payoffs = table.read_numbers(payoff_column)
    is_complete = (partner_row != MISSING) & has_choice & has_choice[partner_row] & ~np.isnan(payoffs)
    profile_keys = [key[is_complete] for key in (subjects.codes, actions, actions[partner_row])]
    return count_combinations([*profile_keys, payoffs[is_complete]]) > count_combinations(profile_keys)


def find_partner_rows(table: TrialTable, groups: RowGroups, sort_key: RowCodes, group_size: int | None) -> PartnerRows:
    """Each row's partners in ascending order of `sort_key`. `group_size` defaults to the size of the largest group."""
    sizes = groups.group_sizes
    if group_size is None:
        group_size = int(sizes.max())
    if (is_oversized := sizes > group_size).any():
        raise table.make_error(
            is_oversized,
            groups.column,
            f"is a group of {sizes[is_oversized][0]} in one round of a game for {group_size}. Name the session column "
            "with session=, or ignore the groups with group=None",
        )
    # After sorting, each group is contiguous, and a row's partners are its group's rows other than itself.
    row_count = len(sort_key)
    order = np.lexsort([sort_key, groups.group_index])
    is_group_start = np.diff(groups.group_index[order], prepend=MISSING - 1) != 0
    group_starts = np.maximum.accumulate(np.arange(row_count) * is_group_start)
    rank_in_group = np.arange(row_count) - group_starts
    partner_number = np.arange(group_size - 1)[:, None]
    sorted_partners = np.minimum(group_starts + partner_number + (partner_number >= rank_in_group), row_count - 1)
    partner_rows = np.empty((group_size - 1, row_count), int)
    partner_rows[:, order] = np.where(sizes[order] == group_size, order[sorted_partners], MISSING)
    return partner_rows
