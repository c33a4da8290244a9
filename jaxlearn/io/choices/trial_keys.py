"""Read each row's subject, round, block, treatment and session, and whether its trial was missed."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from jaxlearn.core.choices import MISSING
from jaxlearn.io.choices.columns import DEFAULT, is_default
from jaxlearn.io.choices.encoding import EncodedLabels, count_combinations, join_labels
from jaxlearn.io.choices.table import TrialTable
from jaxlearn.io.choices.types import (
    Column,
    ColumnArguments,
    ResolvedColumns,
    RowCodes,
    RowMask,
    RowValues,
    SourceFormat,
)
from jaxlearn.io.values import BOOLEANS, is_blank


class TrialKeys(NamedTuple):
    """The columns that identify a trial. `labels` has the keys of `Choices.labels`."""

    subjects: EncodedLabels
    rounds: RowValues
    labels: dict[str, EncodedLabels]


def read_trial_keys(
    table: TrialTable, columns: ResolvedColumns, arguments: ColumnArguments, format: SourceFormat
) -> TrialKeys:
    """Read the keys. If sessions reuse subject labels, each label gets its session as a prefix, as in `monday/1`."""
    labels = {
        name: table.read_labels(columns[name], allow_blank=name != "block", ignore_case=True)
        for name in ("block", "treatment", "session")
        if columns[name]
    }
    rounds = _read_rounds(table, columns["round"][0]) if columns["round"] else None
    subjects = table.read_labels(columns["subject"]) if columns["subject"] else _get_source_labels(table)
    sessions = labels.get("session", None if table.sources is None else table.sources.sort_values())
    if format == "ztree" and is_default("subject", arguments["subject"]):
        sessions = table.read_labels(["session"])
        are_subjects_per_session = len(sessions.values) > 1
    else:
        are_subjects_per_session = _has_overlapping_sources(table, subjects, rounds, labels.get("block"))
    if sessions is not None and are_subjects_per_session:
        subjects = join_labels(_get_source_labels(table) if MISSING in sessions.codes else sessions, subjects)
    if rounds is None:
        return TrialKeys(subjects, _number_rows_per_subject(subjects.codes), labels)
    # By default, a column called "block" resets the state only if a subject's rounds would repeat without it.
    block_column = table.find_column("block") if arguments["block"] is DEFAULT else None
    if block_column is not None and count_combinations([subjects.codes, rounds]) < len(table):
        labels = {"block": table.read_labels([block_column], ignore_case=True), **labels}
    return TrialKeys(subjects, rounds, labels)


def read_missed(table: TrialTable, columns: Sequence[Column]) -> RowMask:
    """The rows in which any of `columns` is true. A blank is false."""
    is_missed = np.zeros(len(table), bool)
    for column in columns:
        texts, codes = table.read_texts(column)
        flags = [False if is_blank(text) else BOOLEANS.get(text.casefold()) for text in texts]
        is_invalid = np.array([flag is None for flag in flags])[codes]
        table.validate_rows(is_invalid, column, "is not a boolean, as missed requires. Use 1 and 0, or true and false")
        is_missed |= np.array(flags, bool)[codes]
    return is_missed


def _read_rounds(table: TrialTable, column: Column) -> RowValues:
    rounds = table.read_numbers(column)
    table.validate_rows(np.isnan(rounds), column, "is blank, but every trial needs a round")
    return rounds


def _get_source_labels(table: TrialTable) -> EncodedLabels:
    """Each row's source name, or the label 1 if there is a single source."""
    if table.sources is None:
        return EncodedLabels(np.array([1]), np.zeros(len(table), np.int32))
    return table.sources.sort_values()


def _has_overlapping_sources(
    table: TrialTable, subjects: EncodedLabels, rounds: RowValues | None, blocks: EncodedLabels | None
) -> bool:
    """Whether two sources have the same subject label, block and round, so that the label denotes two subjects."""
    if table.sources is None:
        return False
    keys = [subjects.codes, *([] if rounds is None else [rounds]), *([] if blocks is None else [blocks.codes])]
    return count_combinations([*keys, table.sources.codes]) > count_combinations(keys)


def _number_rows_per_subject(subject_codes: RowCodes) -> RowValues:
    """Each row's one-based index among its subject's rows."""
    import pandas as pd

    return pd.Series(subject_codes).groupby(subject_codes).cumcount().to_numpy(float) + 1
