"""Find the header row among a file's cells, and extract the table of trials below it."""

from collections.abc import Collection
from typing import TYPE_CHECKING

from jaxlearn.core.errors import InputError
from jaxlearn.io.cells import LINE_WIDTHS_KEY
from jaxlearn.io.choices.table import TrialTable, normalize_name

if TYPE_CHECKING:
    import pandas as pd

HEADER_SEARCH_ROW_COUNT = 50
SUMMARY_ROW_LABELS = frozenset({"total", "totals", "grand_total", "sum", "mean", "average"})


def extract_table(cells: "pd.DataFrame", expected_names: Collection[object], decimal: str | None) -> TrialTable:
    """The rows below the header, without repetitions of the header and without a final summary row."""
    line_widths = cells.attrs.pop(LINE_WIDTHS_KEY, ())
    header_index = _find_header_index(cells, expected_names)
    header = cells.iloc[header_index]
    body = _drop_repeated_headers(_drop_summary_row(cells.iloc[header_index + 1 :]), header)
    names = [name.strip() for name in header]
    line_number = header.name
    _reject_row_names(body, names, line_number)
    header_width = line_widths[line_number - 1] if line_number <= len(line_widths) else len(names)
    if (has_extra_cells := (body.iloc[:, header_width:] != "").any(axis=1)).any():
        raise InputError(
            f"Line {has_extra_cells.idxmax()} has more cells than the header's {header_width}, so its columns may "
            "be shifted. Quote any cell that contains the delimiter, name every column, or give delimiter=."
        )
    return TrialTable(body.set_axis(names, axis=1), "line", decimal)


def _find_header_index(cells: "pd.DataFrame", expected_names: Collection[object]) -> int:
    """The first row with the most `expected_names`, or with the most non-empty cells if no row has any of them."""
    rows = cells.head(HEADER_SEARCH_ROW_COUNT).to_numpy()
    normalized_names = set(map(normalize_name, expected_names))
    scores = [len(normalized_names & set(map(normalize_name, row))) for row in rows]
    if not any(scores):
        scores = [sum(map(bool, row)) for row in rows]
    return scores.index(max(scores))


def _drop_summary_row(body: "pd.DataFrame") -> "pd.DataFrame":
    """Drop a last row that starts with a label such as `Total`, unless other rows start with the same label."""
    if not len(body):
        return body
    label = body.iloc[-1, 0]
    is_summary = normalize_name(label) in SUMMARY_ROW_LABELS and (body.iloc[:, 0] == label).sum() == 1
    return body.iloc[:-1] if is_summary else body


def _drop_repeated_headers(body: "pd.DataFrame", header: "pd.Series") -> "pd.DataFrame":
    repetitions = body
    for column, name in header.items():
        repetitions = repetitions[repetitions[column] == name]
        if repetitions.empty:
            return body
    return body.drop(repetitions.index)


def _reject_row_names(body: "pd.DataFrame", names: list[str], line_number: int) -> None:
    """Raise `InputError` if the rows start with unique names that have no header cell, which shifts every column."""
    name_count = max(index for index, name in enumerate(names) if name) + 1
    has_unnamed_column = len(body) > 1 and name_count < len(names) and (body.iloc[:, name_count] != "").all()
    if names[0] and has_unnamed_column and body.iloc[:, 0].is_unique:
        raise InputError(
            f"The header on line {line_number} has {name_count} names, but every row has more cells. If the rows begin "
            "with row names, as R's write.table saves them, use row.names=FALSE. Or name every column."
        )
