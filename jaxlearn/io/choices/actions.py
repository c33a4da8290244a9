"""Match the cells of an action column to action labels."""

import re
from collections.abc import Mapping, Sequence

import numpy as np
from jaxtyping import Int

from jaxlearn.core.choices import MISSING
from jaxlearn.core.errors import InputError
from jaxlearn.io.choices.table import TrialTable, format_cell
from jaxlearn.io.choices.types import Column, RowMask
from jaxlearn.io.values import is_blank

MAX_ACTIONS = 1000
UNKNOWN = -2
"""The index of a text that is neither blank nor an action."""
ABBREVIATIONS = {
    word: word[0].upper() for word in ("cooperate", "defect", "rock", "paper", "scissors", "heads", "tails")
}
"""The words that match a game's one-letter action label."""
NUMBER_PATTERN = re.compile(r"(?![+-]?[1-9]\d{0,2},\d{3}$)[+-]?\d+([.,]\d+)?")
"""A number with either decimal mark. It excludes texts such as `1,000`, whose comma can separate thousands."""


class ActionColumn:
    """A column of actions, after the caller's `recode`.

    Attributes:
        is_missed: The rows whose cell is not the subject's choice, for example a default submitted after a timeout.
        texts: The recoded texts. Row `i` has `texts[codes[i]]`.
    """

    def __init__(self, table: TrialTable, column: Column, recode: Mapping[object, object], is_missed: RowMask) -> None:
        self.table = table
        self.column = column
        self.is_missed = is_missed
        texts, self.codes = table.read_texts(column)
        by_text = {format_cell(code): "" if action is None else format_cell(action) for code, action in recode.items()}
        by_normalized_text = {normalize_label(text): action for text, action in by_text.items()}
        self.texts = [by_text.get(text, by_normalized_text.get(normalize_label(text), text)) for text in texts]

    def infer_labels(self) -> tuple[str, ...]:
        """The distinct actions that were chosen, sorted, each in its most frequent spelling."""
        # Without a game, the blank marker "None" is an action, and so is "-" in a column that also has "+".
        action_markers = {"none", "-"} if "+" in self.texts else {"none"}
        counts = np.bincount(self.codes[~self.is_missed], minlength=len(self.texts))
        spellings: dict[str | float, str] = {}
        for code in np.argsort(-counts, kind="stable")[: np.count_nonzero(counts)]:
            if not is_blank(text := self.texts[code]) or text.casefold() in action_markers:
                spellings.setdefault(normalize_label(text), text)
        if len(spellings) > MAX_ACTIONS:
            raise InputError(
                f"Column {self.column!r} has {len(spellings):,} distinct actions; the limit is {MAX_ACTIONS:,}."
            )
        if all(isinstance(key, float) for key in spellings):
            return tuple(format_cell(number) for number in sorted(spellings))
        return tuple(sorted(spellings.values()))

    def encode_actions(self, labels: Sequence[str], row_mask: RowMask) -> Int[np.ndarray, " selected_rows"]:
        """For the rows in `row_mask`, the index of the action in `labels`, or `MISSING` for a blank.

        A missed row gives the action that was submitted for the subject, or `MISSING` if its cell is no action.
        """
        indices = np.array([find_action(text, labels) for text in self.texts], np.int32)[self.codes]
        indices[self.is_missed & (indices == UNKNOWN)] = MISSING
        if (is_unknown := row_mask & (indices == UNKNOWN)).any():
            example_recode = {self.texts[self.codes[is_unknown.argmax()]]: labels[0]}
            raise self.table.make_error(
                is_unknown,
                self.column,
                f"is an unknown action; the actions are {', '.join(labels)}. Translate it with recode, such as "
                f"{example_recode}, or name the column of roles with role=",
            )
        return indices[row_mask]


def normalize_label(text: str) -> str | float:
    """A key that is equal for all spellings of one label: a number's value, or else the case-folded text."""
    return float(text.replace(",", ".")) if NUMBER_PATTERN.fullmatch(text) else text.casefold()


def find_action(text: str, labels: Sequence[str]) -> int:
    """The index of the one label that `text` matches, or `MISSING` for a blank, or else `UNKNOWN`."""
    if text in labels:
        return labels.index(text)
    matches = [index for index, label in enumerate(labels) if normalize_label(label.strip()) == normalize_label(text)]
    if not matches and is_blank(text):
        return MISSING
    abbreviation = ABBREVIATIONS.get(text.casefold())
    matches = matches or [index for index, label in enumerate(labels) if label == abbreviation]
    return matches[0] if len(matches) == 1 else UNKNOWN
