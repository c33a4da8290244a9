"""Read a delimited text file or an xlsx sheet as a grid of text cells, and a Stata file as a DataFrame."""

import csv
import fileinput
import io
import itertools
import os
import re
import struct
import zlib
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from jaxtyping import Int, Shaped

from jaxlearn.core.errors import InputError
from jaxlearn.io.workbooks import describe_error_value, read_sheet

if TYPE_CHECKING:
    import pandas as pd

WORKBOOK_SUFFIXES = (".xlsx", ".xlsm")
STATA_SUFFIX = ".dta"
DEFAULT_ENCODING = "utf-8-sig"
MAX_BYTES = 2**31
MAX_CELLS = 2**29
DELIMITER_WEIGHTS = {"\t": 4, ";": 2, ",": 1, "|": 1, " ": 0.25}
"""The candidate delimiters. The more often a character occurs inside cells, the lower its weight in detection."""
SAMPLE_LINE_COUNT = 200
SAMPLE_CHARACTER_COUNT = 2**14
LINE_WIDTHS_KEY = "line_widths"
"""The key, in the `attrs` of a text file's cells, of the unpadded cell counts of its first lines."""

type CellGrid = Shaped[np.ndarray, "rows columns"]
"""An object array of `str`."""


def read_cells(
    path: str | os.PathLike,
    *,
    sheet: str | int | None = None,
    delimiter: str | None = None,
    encoding: str = DEFAULT_ENCODING,
    raw_pattern: re.Pattern[str] | None = None,
) -> "pd.DataFrame":
    """The file's cells as text, with `""` for an empty cell. The index holds line numbers, counted from 1.

    Empty rows are dropped. Cells keep their trailing spaces, and a title or header is an ordinary row.
    A text file whose start matches `raw_pattern` is tab-separated with no quoting, and its invalid bytes become U+FFFD.
    """
    import pandas as pd

    path = _validate_input_path(path)
    if path.suffix.lower() in WORKBOOK_SUFFIXES:
        reject_unused_options(f"the workbook {path}", delimiter=delimiter, encoding=encoding)
        grid = read_sheet(path, sheet)
        cells = pd.DataFrame(grid, pd.RangeIndex(1, len(grid) + 1), dtype=object)
    else:
        reject_unused_options(f"the text file {path}", sheet=sheet)
        cells = _read_delimited(path, delimiter, encoding, raw_pattern)
    # Filter one column at a time: the first column usually leaves no candidate.
    empty_rows = cells
    for column in cells:
        whitespace_texts = [text for text in empty_rows[column].unique() if not text.strip()]
        empty_rows = empty_rows[empty_rows[column].isin(whitespace_texts)]
        if empty_rows.empty:
            break
    if len(empty_rows) == len(cells):
        raise InputError(f"{path} is empty.")
    return cells.drop(empty_rows.index) if len(empty_rows) else cells


def read_stata(path: str | os.PathLike) -> "pd.DataFrame":
    """A Stata file's table, with value labels applied. The index counts observations from 1."""
    import pandas as pd

    path = _validate_input_path(path)
    try:
        table = pd.read_stata(path)
    except (ValueError, struct.error) as error:
        raise InputError(f"Cannot read {path} as a Stata file: {' '.join(str(error).split())}") from None
    return table.set_axis(pd.RangeIndex(1, len(table) + 1))


def make_cell_error(path: str | os.PathLike, line_number: int, column_index: int, message: str) -> InputError:
    return InputError(f"{path}, row {line_number}, column {column_index + 1}: {message}.")


def reject_unused_options(source_description: str, **options: object) -> None:
    """Raise `InputError` if any of `options` differs from its default in `read_cells`."""
    for name, value in options.items():
        if value != (DEFAULT_ENCODING if name == "encoding" else None):
            raise InputError(f"{name} does not apply to {source_description}. Omit {name}={value!r}.")


def reject_error_values(path: str | os.PathLike, cells: "pd.DataFrame") -> None:
    """Raise `InputError` for a spreadsheet error value in any cell, which could otherwise parse as a label or note."""
    for line_number, row in zip(cells.index, cells.to_numpy().tolist()):
        for column_index, text in enumerate(row):
            if text.startswith(("#", "Err:")) and (problem := describe_error_value(text.strip())):
                raise make_cell_error(path, line_number, column_index, f"{text!r} {problem}")


def _validate_input_path(path: str | os.PathLike) -> Path:
    path = Path(path).expanduser()
    if not path.is_file():
        raise InputError(f"There is no file {path}.")
    _validate_size(path, path.stat().st_size, MAX_BYTES, "bytes")
    return path


def _validate_size(path: Path, size: int, max_size: int, unit: str) -> None:
    if size > max_size:
        raise InputError(f"{path} has more than {max_size:,} {unit}, which is the limit. Remove unused columns.")


def _read_text(path: Path, encoding: str, errors: str, max_characters: int = MAX_BYTES + 1) -> str:
    """The file's text with universal newlines, decompressed if its name ends in .gz or .bz2."""
    try:
        with fileinput.hook_compressed(path, "r", encoding=encoding, errors=errors) as file:
            text = file.read(max_characters)
        if "\0" in text and errors == "strict":
            raise UnicodeError
    except (UnicodeError, LookupError):
        raise InputError(
            f"{path} is not text in the encoding {encoding}. Save it as CSV UTF-8 or xlsx. Or give "
            "encoding='utf-16' for Excel's Unicode Text, or encoding='cp1252' for its plain CSV on Western Windows."
        ) from None
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"Cannot read {path}: {error}.") from None
    _validate_size(path, len(text), MAX_BYTES, "bytes")
    return text


def _read_delimited(
    path: Path, delimiter: str | None, encoding: str, raw_pattern: re.Pattern[str] | None
) -> "pd.DataFrame":
    """The cells of a text file, with every row padded to the width of the widest line."""
    import pandas as pd

    is_raw = bool(raw_pattern and raw_pattern.search(_read_text(path, encoding, "replace", SAMPLE_CHARACTER_COUNT)))
    content = _read_text(path, encoding, "replace" if is_raw else "strict").encode()
    if delimiter is None:
        delimiter = "\t" if is_raw else _detect_delimiter(content)
    elif delimiter == r"\t":  # A shell passes the backslash and the letter as two characters.
        delimiter = "\t"
    if len(delimiter) != 1:
        raise InputError(f"delimiter must be one character, not {delimiter!r}.")
    column_count = 1 + max(map(bytes.count, io.BytesIO(content), itertools.repeat(delimiter.encode())), default=0)
    line_count = content.count(b"\n") + (not content.endswith(b"\n"))
    _validate_size(path, column_count * line_count, MAX_CELLS, "cells")
    try:
        cells = pd.read_csv(
            io.BytesIO(content),
            sep=delimiter,
            header=None,
            names=range(column_count),
            dtype=object,
            skip_blank_lines=False,
            skipinitialspace=True,
            na_filter=False,
            quoting=csv.QUOTE_NONE if is_raw else csv.QUOTE_MINIMAL,
        )
    except (pd.errors.ParserError, pd.errors.EmptyDataError) as error:
        raise InputError(f"Cannot read {path} as a table: {str(error).strip()}") from None
    first_lines = itertools.islice(io.BytesIO(content), SAMPLE_LINE_COUNT)
    cells.attrs[LINE_WIDTHS_KEY] = tuple(1 + line.count(delimiter.encode()) for line in first_lines)
    if len(cells) == line_count or cells.empty:
        return cells.set_axis(pd.RangeIndex(1, len(cells) + 1))
    return cells.set_axis(_number_multiline_rows(path, cells.to_numpy(), delimiter))


def _number_multiline_rows(path: Path, cells: CellGrid, delimiter: str) -> Int[np.ndarray, " rows"]:
    """The line number on which each row starts. Raises `InputError` if an unmatched quote merged rows into a cell."""
    newline_counts = np.frompyfunc(lambda text: text.count("\n"), 1, 1)(cells).astype(int)
    row_heights = newline_counts.sum(1) + 1
    line_numbers = np.cumsum(row_heights) - row_heights + 1
    last_filled_columns = ((cells != "") * np.arange(cells.shape[1])).max(1)
    delimiters_per_row = last_filled_columns[:SAMPLE_LINE_COUNT].max()
    for row, column in np.argwhere(newline_counts):
        delimiter_counts = [line.count(delimiter) for line in cells[row, column].split("\n")]
        # The text between two unmatched quotes in one column has exactly one row's delimiters per newline.
        spans_whole_rows = sum(delimiter_counts) == delimiters_per_row * newline_counts[row, column]
        contains_whole_row = delimiters_per_row in delimiter_counts[1:-1]
        if delimiters_per_row and delimiter != " " and (spans_whole_rows or contains_whole_row):
            raise InputError(
                f"{path}, line {line_numbers[row]}: a cell opens a quote that closes only on line "
                f"{line_numbers[row] + newline_counts[row, column]}, so those rows parse as one cell. Remove the quote."
            )
    return line_numbers


def _detect_delimiter(content: bytes) -> str:
    lines = (line.decode().removesuffix("\n") for line in io.BytesIO(content))
    sample = list(itertools.islice(filter(str.strip, lines), SAMPLE_LINE_COUNT))
    return max(DELIMITER_WEIGHTS, key=lambda mark: DELIMITER_WEIGHTS[mark] * _count_consistent_rows(sample, mark))


def _count_consistent_rows(lines: Sequence[str], delimiter: str) -> int:
    """The largest number of rows that `delimiter` splits into the same number of cells, at least two."""
    try:
        row_counts = Counter(len(row) for row in csv.reader(lines, delimiter=delimiter, skipinitialspace=True))
    except csv.Error:
        return 0
    return max((row_count for width, row_count in row_counts.items() if width > 1), default=0)
