"""Parse numbers, booleans and missing-value markers from the text of cells."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from jaxlearn.core.errors import InputError, make_unknown_name_error

DECIMAL_MARKS = ".,"
CURRENCY_PATTERN = "[$€£¥]"
BLANK_MARKERS = frozenset({"", "na", "n/a", "#n/a", "nan", "<na>", "null", "none", "-", "."})
"""The texts that denote a missing value, in lower case."""
BOOLEANS = dict.fromkeys(["true", "yes", "1", "1.0"], True) | dict.fromkeys(["false", "no", "0", "0.0"], False)


class ParsedNumbers(NamedTuple):
    """The result of parsing a list of texts.

    Attributes:
        values: The numbers. An entry is not finite if its text is blank or invalid.
        problems: For the index of each invalid text, a message fragment such as `"is not a number"`.
    """

    values: Float[np.ndarray, " texts"]
    problems: dict[int, str]


def is_blank(text: str) -> bool:
    return text.casefold() in BLANK_MARKERS


def parse_boolean_option(name: str, value: object) -> bool:
    """`value` as a bool. `name` is the option to name in the error."""
    if (text := str(value).casefold()) not in BOOLEANS:
        raise InputError(f"{name} must be true or false, not {value!r}.")
    return BOOLEANS[text]


def validate_decimal(decimal: str | None) -> None:
    if decimal not in (None, *DECIMAL_MARKS):
        raise make_unknown_name_error("decimal mark", decimal, DECIMAL_MARKS)


def parse_numbers(texts: Sequence[str], decimal: str | None = None) -> ParsedNumbers:
    """Parse the cells of one column, which share one decimal mark. Blank and invalid cells become NaN.

    `decimal` is `"."` or `","`; the other character separates thousands. If it is `None`, it is inferred, and a column
    whose only evidence is like `1,500` is reported as ambiguous. A currency symbol is ignored if the column has only
    one distinct symbol.
    """
    import pandas as pd

    validate_decimal(decimal)
    cells = pd.Series(texts, dtype=object).str.strip().str.replace("−", "-")
    if len(set(re.findall(CURRENCY_PATTERN, "".join(cells)))) == 1:
        cells = cells.str.replace(rf"^([+-]?){CURRENCY_PATTERN}\s*|\s*{CURRENCY_PATTERN}$", r"\1", regex=True)
    is_missing = cells.str.lower().isin(BLANK_MARKERS).to_numpy()
    # For each mark, the cells in which it could be a thousands separator.
    is_grouped_by = {
        mark: cells.str.fullmatch(rf"[+-]?[1-9]\d{{0,2}}(\{mark}\d{{3}})+([^\d{mark}]\d*)?") for mark in DECIMAL_MARKS
    }
    if decimal is None:
        unambiguous_marks = [
            mark
            for mark in DECIMAL_MARKS
            if (cells.str.contains(mark, regex=False) & ~is_grouped_by[mark] & ~is_missing).any()
        ]
        if not unambiguous_marks and is_grouped_by[","].any():
            problem = "could have a decimal comma or a thousands separator; give decimal=',' or decimal='.'"
            ambiguous_indices = np.flatnonzero(is_grouped_by[","]).tolist()
            return ParsedNumbers(np.full(len(cells), np.nan), dict.fromkeys(ambiguous_indices, problem))
        decimal = unambiguous_marks[0] if unambiguous_marks else "."
    thousands_separator = "," if decimal == "." else "."
    cells = cells.mask(is_grouped_by[thousands_separator], cells.str.replace(thousands_separator, "", regex=False))
    has_misplaced_separator = cells.str.contains(thousands_separator, regex=False).to_numpy(bool)
    values = np.array([_parse_float_or_nan(text.replace(decimal, ".")) for text in cells], float)
    is_invalid = (has_misplaced_separator | ~np.isfinite(values)) & ~is_missing
    problems = dict.fromkeys(np.flatnonzero(is_invalid).tolist(), "is not a number")
    return ParsedNumbers(np.where(is_missing | is_invalid, np.nan, values), problems)


def _parse_float_or_nan(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        return np.nan
