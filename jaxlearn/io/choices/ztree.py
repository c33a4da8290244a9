"""Read z-Tree's output file.

All of a session's tables are interleaved in one tab-separated file. Each line starts with the session's date, the
treatment number and the table's name. In a header line, the fourth cell is `Period`.
"""

import re
from typing import TYPE_CHECKING

from jaxlearn.core.errors import InputError, make_unknown_name_error
from jaxlearn.io.choices.table import TrialTable
from jaxlearn.io.choices.types import Column

if TYPE_CHECKING:
    import pandas as pd

COLUMNS = {"subject": "Subject", "round": "Period", "payoff": "Profit", "group": "Group", "session": "session"}
SUBJECTS_TABLE = "subjects"
HEADER_LINE_PATTERN = re.compile(r"^[^\t\n]*\t\d+\t(globals|subjects)\tPeriod\t", re.MULTILINE)
"""Identifies a file that z-Tree itself wrote, which has no quoting and can hold chat messages in any encoding."""
HEADER_SEARCH_ROW_COUNT = 20
TREATMENT_INDEX = 1
TABLE_NAME_INDEX = 2
PERIOD_INDEX = 3


def is_ztree(cells: "pd.DataFrame") -> bool:
    if cells.shape[1] <= PERIOD_INDEX:
        return False
    first_rows = cells.head(HEADER_SEARCH_ROW_COUNT)
    is_builtin_table = first_rows.iloc[:, TABLE_NAME_INDEX].isin(["globals", SUBJECTS_TABLE])
    return bool((is_builtin_table & (first_rows.iloc[:, PERIOD_INDEX] == "Period")).any())


def extract_subjects_table(
    cells: "pd.DataFrame", treatment: str | None, action_column: Column, decimal: str | None
) -> TrialTable:
    """The subjects table of the treatment with this number, by default the only one that has `action_column`."""
    tables = {number: TrialTable(frame, "line", decimal) for number, frame in _split_by_treatment(cells).items()}
    if treatment is not None:
        if treatment not in tables:
            raise make_unknown_name_error("z-Tree treatment", treatment, tables)
        return tables[treatment]
    candidates = [number for number, table in tables.items() if table.has_column(action_column)] or list(tables)
    if len(candidates) > 1:
        raise InputError(f"This z-Tree file has the treatments {', '.join(candidates)}. Select one with treatment=.")
    return tables[candidates[0]]


def _split_by_treatment(cells: "pd.DataFrame") -> dict[str, "pd.DataFrame"]:
    """The rows of the subjects table by treatment number, with named columns."""
    import pandas as pd

    has_enough_columns = cells.shape[1] > PERIOD_INDEX
    rows = cells[cells.iloc[:, TABLE_NAME_INDEX].str.strip() == SUBJECTS_TABLE] if has_enough_columns else cells[:0]
    if rows.empty:
        raise InputError("This is not a z-Tree file: it has no subjects table.")
    # z-Tree encloses the value of a string variable in quotes.
    unquoted = {text: text[1:-1] for text in pd.unique(rows.to_numpy().ravel()) if text[:1] == '"' == text[1:][-1:]}
    if unquoted:
        rows = rows.map(lambda text: unquoted.get(text, text)).astype(object)
    # Each period repeats the header, and can add columns.
    is_header = rows.iloc[:, PERIOD_INDEX].str.strip() == "Period"
    period_frames: dict[str, list[pd.DataFrame]] = {}
    for _, period_rows in rows.groupby(is_header.cumsum()):
        header = period_rows.iloc[0].str.strip().tolist()
        if header[PERIOD_INDEX] != "Period":
            raise InputError(
                f"Line {period_rows.index[0]} is a row of z-Tree's subjects table with no header above it."
            )
        names = [COLUMNS["session"], "", "", *header[PERIOD_INDEX:]]
        frame = period_rows.iloc[1:].set_axis(names, axis=1).loc[:, [bool(name) for name in names]]
        period_frames.setdefault(header[TREATMENT_INDEX], []).append(frame)
    return {number: pd.concat(frames).fillna("") for number, frames in period_frames.items()}
