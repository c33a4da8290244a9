"""Sort the rows by subject, block and round, and split them into the trial sequences of `Choices`."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Int, Shaped

from jaxlearn.core.choices import MISSING, Choices
from jaxlearn.core.errors import InputError
from jaxlearn.io.choices.encoding import EncodedLabels
from jaxlearn.io.choices.foregone import ForegonePayoffs
from jaxlearn.io.choices.outcomes import RowOutcomes
from jaxlearn.io.choices.table import TrialTable
from jaxlearn.io.choices.trial_keys import TrialKeys
from jaxlearn.io.choices.types import RowCodes, RowMask, RowValues

type RowOrder = Int[np.ndarray, " rows"] | slice
"""A permutation of the rows. It is `slice(None)` for rows that are already sorted, which avoids copying them."""


def build_choices(
    table: TrialTable,
    keys: TrialKeys,
    outcomes: RowOutcomes,
    foregone: ForegonePayoffs | None,
    group_index: RowCodes | None,
) -> Choices:
    subjects, rounds, labels = keys
    sequence_keys = [subjects.codes, *([labels["block"].codes] if "block" in labels else [])]
    order = slice(None) if _is_sorted([*sequence_keys, rounds]) else np.lexsort([rounds, *sequence_keys[::-1]])
    continues_sequence = ~_find_key_changes(sequence_keys, order)
    if (repeats_round := continues_sequence & ~_find_key_changes([rounds], order)).any():
        sorted_index = repeats_round.argmax()
        previous_row, row = np.arange(len(table))[order][sorted_index - 1 : sorted_index + 1]
        raise InputError(
            f"Subject {subjects.values[subjects.codes[row]]} has round {rounds[row]:g} twice, in "
            f"{table.format_location(previous_row)} and {table.format_location(row)}. If rounds restart, name the "
            "column of blocks with block=; if subjects' labels recur across sessions, give both columns to subject=."
        )
    if (changes_setting := continues_sequence & _find_key_changes([outcomes.setting], order)).any():
        role_index = np.array([setting.role for setting in outcomes.settings])[outcomes.setting]
        if (changes_setting & ~_find_key_changes([role_index], order)).any():
            raise InputError("The game changes within a subject's trials. Give block=, such as the treatment column.")
        # A subject who switches roles has one sequence, and so one learning state, per role.
        sequence_keys.append(outcomes.setting)
        order = np.lexsort([rounds, *sequence_keys[::-1]])
    starts = np.flatnonzero(_find_key_changes(sequence_keys, order))
    are_rounds_int32 = np.abs(rounds).max() < 2**31 and (rounds == rounds.round()).all()
    return Choices(
        subjects=subjects.values,
        settings=outcomes.settings,
        first=starts,
        length=np.diff(starts, append=len(table)),
        subject=subjects.codes[order][starts].astype(int),
        setting=outcomes.setting[order][starts].astype(int),
        labels={name: _get_sequence_labels(row_labels, order, starts) for name, row_labels in labels.items()},
        round=rounds[order].astype(np.int32 if are_rounds_int32 else float),
        action=outcomes.action[order],
        payoff=np.array(outcomes.payoff[order]),
        others=outcomes.others[order],
        foregone=None if foregone is None else foregone[order],
        group=None if group_index is None else group_index[order],
    )


def _get_sequence_labels(
    labels: EncodedLabels, order: RowOrder, starts: Int[np.ndarray, " sequences"]
) -> Shaped[np.ndarray, " sequences"]:
    """Each sequence's label, or `None` if it is blank or varies within the sequence."""
    codes = labels.codes[order]
    is_varying = np.minimum.reduceat(codes, starts) != np.maximum.reduceat(codes, starts)
    sequence_codes = np.where(is_varying, MISSING, codes[starts])
    if (sequence_codes == MISSING).any():
        return np.array([*labels.values.tolist(), None], object)[sequence_codes]
    return labels.values[sequence_codes]


def _find_key_changes(keys: Sequence[RowCodes | RowValues], order: RowOrder) -> RowMask:
    """For the rows in `order`, whether any key differs from the previous row's. True for the first row."""
    has_changed = np.arange(len(keys[0])) == 0
    for key in keys:
        sorted_key = key[order]
        has_changed[1:] |= sorted_key[1:] != sorted_key[:-1]
    return has_changed


def _is_sorted(keys: Sequence[RowCodes | RowValues]) -> bool:
    """Whether the rows are in lexicographic order, with the first key the most significant."""
    is_tied = np.ones(len(keys[0]) - 1, bool)
    for key in keys:
        if (is_tied & (key[1:] < key[:-1])).any():
            return False
        is_tied &= key[1:] == key[:-1]
    return True
