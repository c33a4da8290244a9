"""`TrialTable`: a DataFrame of trials whose columns parse as labels or numbers, with errors that name the row."""

import dataclasses
import itertools
import re
import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

import numpy as np

from jaxlearn.core.choices import MISSING
from jaxlearn.core.errors import InputError
from jaxlearn.io.choices.encoding import EncodedLabels, EncodedTexts, encode_labels, join_labels, unify_spellings
from jaxlearn.io.choices.types import Column, RowMask, RowValues
from jaxlearn.io.tables import FORMULA_PATTERN
from jaxlearn.io.values import is_blank, parse_numbers
from jaxlearn.io.workbooks import describe_error_value

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True)
class TrialTable:
    """A table with one row per trial.

    Attributes:
        frame: The cells. Those of a text file or a workbook are unparsed text.
        index_unit: What the frame's index counts, for error messages.
        decimal: The decimal mark, or `None` to infer it per column and source.
        sources: If several sources were concatenated, their names and each row's source.
        source_column: The column that was added to hold those names, if any.
        unusable_columns: For each column that is absent from a source or repeated in one, a message fragment.
    """

    frame: "pd.DataFrame"
    index_unit: Literal["line", "row"] = "row"
    decimal: str | None = None
    sources: EncodedLabels | None = None
    source_column: str | None = None
    unusable_columns: Mapping[Column, str] = dataclasses.field(default_factory=dict)
    _text_cache: dict[Column, EncodedTexts] = dataclasses.field(default_factory=dict, init=False)

    def __len__(self) -> int:
        return len(self.frame)

    def select_rows(self, selection: RowMask | slice) -> "TrialTable":
        if not isinstance(selection, slice) and selection.all():
            return self
        sources = self.sources and self.sources._replace(codes=self.sources.codes[selection])
        return dataclasses.replace(self, frame=self.frame.iloc[selection], sources=sources)

    def with_column(self, name: str, values: np.ndarray) -> "TrialTable":
        return dataclasses.replace(self, frame=self.frame.assign(**{name: values}))

    def find_column(self, name: object) -> Column | None:
        """The column called `name`, or else the one that matches regardless of case and spacing, or else `None`."""
        columns = list(self.frame.columns)
        matches = [column for column in columns if column == name]
        matches = matches or [column for column in columns if normalize_name(column) == normalize_name(name)]
        if len(matches) > 1:
            raise InputError(f"The data have {len(matches)} columns called {name!r}. Rename all but one.")
        return matches[0] if matches else None

    def has_column(self, name: object) -> bool:
        return self.find_column(name) is not None

    def validate_column(self, column: Column) -> None:
        if column in self.unusable_columns:
            raise InputError(f"Column {column!r} {self.unusable_columns[column]}. Every source needs it once.")

    def format_location(self, row: int) -> str:
        """The location of the row with this zero-based index, such as `line 3 of monday`."""
        source = f" of {self.sources.values[self.sources.codes[row]]}" if self.sources else ""
        return f"{self.index_unit} {self.frame.index[row]}{source}"

    def make_error(self, is_invalid: RowMask, column: Column, problem: str) -> InputError:
        """An error that quotes `column` in the first invalid row, followed by the message fragment `problem`."""
        row = int(is_invalid.argmax())
        other_count = int(is_invalid.sum()) - 1
        location = self.format_location(row) + (f" (and {other_count:,} more)" if other_count else "")
        value = self.frame[column].iloc[row]
        if isinstance(value, np.generic):
            value = value.item()
        return InputError(f"Column {column!r}, {location}: {value!r} {problem}.")

    def validate_rows(self, is_invalid: RowMask, column: Column, problem: str) -> None:
        """Raise the error of `make_error` if any row is invalid."""
        if is_invalid.any():
            raise self.make_error(is_invalid, column, problem)

    def find_blanks(self, column: Column) -> RowMask:
        """The rows with no value. The texts `None` and `-` count as values, since they can be actions."""
        texts, codes = self.read_texts(column)
        return np.array([is_blank(text) and text.casefold() not in ("none", "-") for text in texts])[codes]

    def read_texts(self, column: Column) -> EncodedTexts:
        """The column as text. Raises `InputError` for spreadsheet error values and undecodable bytes."""
        import pandas as pd

        if column in self._text_cache:
            return self._text_cache[column]
        self.validate_column(column)
        codes, cells = pd.factorize(self.frame[column])
        texts = [*map(format_cell, cells.tolist()), ""]  # The last entry is for null cells, which have the code -1.
        for code, text in enumerate(texts):
            if problem := describe_error_value(text):
                raise self.make_error(codes == code, column, problem)
            if "\ufffd" in text and self.index_unit == "line":
                raise self.make_error(codes == code, column, "has bytes of another encoding. Try encoding='cp1252'")
        self._text_cache[column] = EncodedTexts(texts, np.where(codes < 0, len(cells), codes).astype(np.int32))
        return self._text_cache[column]

    def read_numbers(self, column: Column) -> RowValues:
        """The column as floats, with NaN for a blank."""
        import pandas as pd

        self.validate_column(column)
        if pd.api.types.is_numeric_dtype(self.frame[column]):
            values = self.frame[column].to_numpy(float, na_value=np.nan)
            self.validate_rows(np.isinf(values), column, "is not a finite number")
            return values
        if self.sources is not None and self.decimal is None and len(np.unique(self.sources.codes)) > 1:
            # Infer the decimal mark separately for each source, whose rows are contiguous.
            bounds = np.flatnonzero(np.diff(self.sources.codes, prepend=-1, append=-1))
            source_tables = (self.select_rows(slice(start, stop)) for start, stop in itertools.pairwise(bounds))
            return np.concatenate([table.read_numbers(column) for table in source_tables])
        texts, codes = self.read_texts(column)
        values, problems = parse_numbers(texts, self.decimal)
        if problems:
            raise self.make_error(np.isin(codes, list(problems)), column, problems[min(problems)])
        return values[codes]

    def read_labels(
        self, columns: Sequence[Column], allow_blank: bool = False, ignore_case: bool = False
    ) -> EncodedLabels:
        """The labels in one column, or those of several joined by `/`."""
        joined: EncodedLabels | None = None
        for column in columns:
            texts = self.read_texts(column)
            labels = encode_labels(unify_spellings(texts) if ignore_case else texts)
            if not allow_blank:
                self.validate_rows(labels.codes == MISSING, column, "is blank, but every trial needs a value here")
            joined = labels if joined is None else join_labels(joined, labels)
        assert joined is not None
        return joined


def normalize_name(name: object) -> str:
    """A column name in lower case, with each run of spaces, underscores and hyphens as one underscore."""
    return re.sub(r"[\s_-]+", "_", str(name).strip().casefold())


def format_cell(cell: object) -> str:
    """A cell as stripped NFC text, with `1.0` as `"1"`, and without the apostrophe that escapes a formula."""
    text = str(int(cell) if isinstance(cell, float) and cell.is_integer() else cell).strip()
    text = unicodedata.normalize("NFC", text)
    return text[1:] if text.startswith("'") and FORMULA_PATTERN.match(text[1:]) else text
