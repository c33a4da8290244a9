"""Encode columns as integer codes, and combine the codes of several columns."""

import re
import unicodedata
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Shaped

from jaxlearn.core.choices import MISSING
from jaxlearn.core.errors import InputError
from jaxlearn.io.choices.types import RowCodes, RowValues

INTEGER_PATTERN = re.compile(r"(-?\d{1,18})([.,]0{1,2})?")
"""An integer that fits int64, possibly formatted as `7.0` or `7,00`."""


class EncodedTexts(NamedTuple):
    """A column whose row `i` has the text `texts[codes[i]]`. Blank cells have the text `""`, and texts can repeat."""

    texts: list[str]
    codes: RowCodes


class EncodedLabels(NamedTuple):
    """A column's distinct non-blank values, and each row's index among them, or `MISSING` for a blank."""

    values: Shaped[np.ndarray, " labels"]
    codes: RowCodes

    def sort_values(self) -> "EncodedLabels":
        """The same column with `values` sorted and unused values dropped. No row may be blank."""
        used_codes, compact_codes = np.unique(self.codes, return_inverse=True)
        values, sorted_indices = np.unique(self.values[used_codes], return_inverse=True)
        return EncodedLabels(values, sorted_indices[compact_codes].astype(np.int32))


def encode_labels(column: EncodedTexts) -> EncodedLabels:
    """Sorted labels, which are integers if every non-blank cell is one, and otherwise strings."""
    texts = [text for text in column.texts if text]
    integer_texts = [match[1] for text in texts if (match := INTEGER_PATTERN.fullmatch(text))]
    integers = list(map(int, integer_texts))
    # Keep the text if two spellings give one integer: "01" and "1" can be different subjects.
    is_integer = len(integers) == len(texts) and len(set(integers)) == len(set(integer_texts))
    values, indices = np.unique(np.array(integers) if is_integer else np.array(texts, object), return_inverse=True)
    label_by_code = np.full(len(column.texts), MISSING, np.int32)
    label_by_code[[bool(text) for text in column.texts]] = indices
    return EncodedLabels(values, label_by_code[column.codes])


def unify_spellings(column: EncodedTexts) -> EncodedTexts:
    """Replace texts that differ only in case or Unicode width by the most frequent of them."""
    keys = [unicodedata.normalize("NFKC", text).casefold() for text in column.texts]
    spellings: dict[str, str] = {}
    for code in np.argsort(-np.bincount(column.codes, minlength=len(keys)), kind="stable"):
        spellings.setdefault(keys[code], column.texts[code])
    return EncodedTexts([spellings[key] for key in keys], column.codes)


def join_labels(prefixes: EncodedLabels, suffixes: EncodedLabels) -> EncodedLabels:
    """Join two columns into labels such as `a/1`. A row is blank if either part is."""
    is_present = (prefixes.codes != MISSING) & (suffixes.codes != MISSING)
    suffix_count = max(len(suffixes.values), 1)
    pair_codes = prefixes.codes.astype(np.int64) * suffix_count + suffixes.codes
    pairs, pair_indices = np.unique(pair_codes[is_present], return_inverse=True)
    names = [f"{prefixes.values[pair // suffix_count]}/{suffixes.values[pair % suffix_count]}" for pair in pairs]
    values, name_indices, counts = np.unique(np.array(names, object), return_inverse=True, return_counts=True)
    if len(values) < len(names):
        raise InputError(f"Different labels both join to {values[counts.argmax()]!r}. Replace the slashes in them.")
    codes = np.full(len(is_present), MISSING, np.int32)
    codes[is_present] = name_indices[pair_indices]
    return EncodedLabels(values, codes)


def combine_codes(*keys: RowCodes | RowValues) -> RowCodes:
    """Number the distinct combinations of `keys` consecutively from 0. Integer keys must be at least -1."""
    import pandas as pd

    combined = np.zeros(len(keys[0]), np.int64)
    upper_bound = 1
    for key in keys:
        codes = key + 1 if key.dtype.kind == "i" else pd.factorize(key)[0]
        code_count = int(codes.max(initial=0)) + 1
        combined = combined * code_count + codes
        upper_bound *= code_count
        if upper_bound > 4 * len(combined):
            combined, distinct_codes = pd.factorize(combined)
            upper_bound = len(distinct_codes)
    # With at most four possible codes per row, a lookup table is faster than hashing.
    is_used = np.zeros(upper_bound, bool)
    is_used[combined] = True
    return (np.cumsum(is_used) - 1)[combined]


def count_combinations(keys: Sequence[RowCodes | RowValues]) -> int:
    """The number of distinct combinations of `keys` that occur."""
    return int(combine_codes(*keys).max(initial=-1)) + 1
