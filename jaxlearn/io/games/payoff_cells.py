"""Parse the cells of a payoff table, such as `3, 0`, `(1.5; -1)` or `3/2`."""

import functools
import re
from collections.abc import Sequence

import numpy as np
from jaxtyping import Shaped

from jaxlearn.io.cells import CellGrid
from jaxlearn.io.values import ParsedNumbers, parse_numbers

CLOSING_BRACKETS = {"(": ")", "[": "]", "{": "}"}
SYMBOL_NORMALIZATION = str.maketrans("−–", "--", "$€£")
"""Replaces typographic minus signs and deletes currency symbols."""
DECIMAL_REGEX = r"(?:\d+(?:[.,]\d+)*\.?|\.\d+)(?:[eE][+-]?\d+)?"
NUMBER_PATTERN = re.compile(rf"[+-]? ?{DECIMAL_REGEX}(?: ?/ ?{DECIMAL_REGEX})?")
SIMPLE_PAIR_PATTERN = re.compile(r"(-?\d+(?:\.\d+)?), (-?(?!0\d)\d+(?:\.\d+)?)")
"""A fast path for the form that most cells of a large table have."""
DECIMAL_COMMA_PATTERN = re.compile(r"[+-]?\d+,\d+")
"""A cell such as `1,5`, which is either a pair of payoffs or one number with a decimal comma."""
THOUSANDS_PATTERN = re.compile(r"\d+[, ]0\d+")
"""A cell such as `1,000` or `1 000`, whose leading zero shows that it is not a pair."""
SEPARATOR_PATTERNS = [re.compile(pattern) for pattern in (r"[;|]", r", ", r"(?<=\d) (?=[+-]?\.?\d)", r",")]
"""The separators of payoffs within a cell, in order of precedence. The last is the bare comma."""

type NumberTextGrid = Shaped[np.ndarray, "rows columns"]
"""An object array that holds the result of `split_cell` for each cell."""


def split_cell(cell: str, comma_is_decimal: bool) -> tuple[str, ...]:
    """The text of each number in `cell`, or `()` if it contains anything else."""
    if simple_pair := SIMPLE_PAIR_PATTERN.fullmatch(cell):
        return simple_pair.groups()
    text = " ".join(cell.translate(SYMBOL_NORMALIZATION).split())
    is_bracketed = len(text) > 2 and CLOSING_BRACKETS.get(text[0]) == text[-1]
    if is_bracketed:
        text = text[1:-1].strip()
    separators = SEPARATOR_PATTERNS[:-1] if comma_is_decimal and not is_bracketed else SEPARATOR_PATTERNS
    parts = next((separator.split(text) for separator in separators if separator.search(text)), [text])
    parts = [part.strip() for part in parts]
    if is_bracketed and len(parts) == 1:  # In accounting notation, (3) means -3.
        return ()
    if len(parts) > 1 and THOUSANDS_PATTERN.fullmatch(text.lstrip("+-")):
        return ()
    return tuple(parts) if all(map(NUMBER_PATTERN.fullmatch, parts)) else ()


def split_cells(cells: CellGrid, comma_is_decimal: bool) -> NumberTextGrid:
    """Apply `split_cell` to every cell, once per distinct text."""
    split_cached = functools.cache(lambda cell: split_cell(cell, comma_is_decimal))
    return np.asarray(np.frompyfunc(split_cached, 1, 1)(cells))


def parse_fractions(texts: Sequence[str], decimal: str | None) -> ParsedNumbers:
    """Parse texts that are each a number or a fraction such as `3/2`."""
    import pandas as pd

    numerators, _, denominators = np.char.partition(np.char.replace(np.array(texts), " ", ""), "/").T
    denominators = np.where(denominators == "", "1", denominators)
    codes, distinct_terms = pd.factorize(np.column_stack([numerators, denominators]).ravel())
    numerator_codes, denominator_codes = codes.reshape(-1, 2).T
    term_values, term_problems = parse_numbers(distinct_terms.tolist(), decimal)
    with np.errstate(all="ignore"):
        values = term_values[numerator_codes] / term_values[denominator_codes]
    problems = {
        int(i): term_problems.get(numerator_codes[i], term_problems.get(denominator_codes[i], "is not a finite number"))
        for i in np.flatnonzero(~np.isfinite(values))
    }
    return ParsedNumbers(values, problems)


def merge_unquoted_cells(row: Sequence[str], delimiter: str) -> list[str]:
    """Rejoin cells such as `(3,3)` that `delimiter` split because they were not quoted. The row keeps its length."""
    cells: list[str] = []
    for cell in row:
        previous = cells[-1] if cells else ""
        has_open_bracket = previous[:1] in CLOSING_BRACKETS and CLOSING_BRACKETS[previous[0]] not in previous
        if cell and (has_open_bracket or (delimiter == " " and previous.endswith((",", ";")))):
            cells[-1] += f"{delimiter.strip()} {cell}"
        else:
            cells.append(cell)
    return cells + [""] * (len(row) - len(cells))
