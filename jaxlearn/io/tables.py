"""Write tables as CSV, xlsx or LaTeX, escaping text so that it is never interpreted as a formula or as markup."""

import io
import json
import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from jaxlearn.core.display import Table
from jaxlearn.core.errors import InputError

if TYPE_CHECKING:
    import pandas as pd

MAX_SHEET_ROWS = 2**20 - 1  # The header takes one row.
MAX_SHEET_COLUMNS = 2**14
MAX_CELL_CHARACTERS = 2**15 - 1
MAX_CELL_INTEGER = 10**15 - 1  # Excel keeps 15 significant digits.
MAX_LATEX_ROWS = 10_000

FORMULA_PATTERN = re.compile(r"(?![+-]\d*\.?\d+$)[=+\-@\t\r]")
"""Text that a spreadsheet would evaluate: it starts like a formula and is not a plain number."""
LATEX_ESCAPES = str.maketrans(
    {character: f"\\{character}" for character in "&%$#_{}"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "|": r"\textbar{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "[": "{[}", "*": "{*}", "\n": " "}
)
MINUS_SIGN_PATTERN = re.compile(r"(?<![\w.])-(?=\d|inf)")


def validate_row_count(row_count: int, max_row_count: int, format_name: str) -> None:
    if row_count > max_row_count:
        raise InputError(
            f"{format_name} holds at most {max_row_count:,} rows, and this result has {row_count:,}. "
            "Save it as .csv or .nc."
        )


def write_csv(table: "pd.DataFrame", path: Path) -> None:
    """Write `table` without its index. Text that a spreadsheet would evaluate gets a leading apostrophe."""
    import pandas as pd

    escaped = table.copy(deep=False)
    for index, (_, column) in enumerate(table.items()):
        if not pd.api.types.is_numeric_dtype(column):
            escaped.isetitem(index, _map_values(column, _escape_formula))
    escaped.rename(columns=_escape_formula).to_csv(path, index=False)


def _map_values(column: "pd.Series", function: Callable[[object], object]) -> "pd.Series":
    """`column.map(function)` without dtype inference, which would round large integers beside a missing value."""
    import pandas as pd

    if isinstance(column.dtype, pd.CategoricalDtype):
        return column.map(function)
    return pd.Series(list(map(function, column.tolist())), column.index, object)


def _escape_formula(value: object) -> object:
    return f"'{value}" if isinstance(value, str) and FORMULA_PATTERN.match(value) else value


def write_provenance(provenance: Mapping[str, object], path: Path) -> None:
    path.write_text(json.dumps(provenance, indent=1, default=_convert_to_json), encoding="utf-8")


def _convert_to_json(value: object) -> object:
    return value.tolist() if hasattr(value, "tolist") else str(value)


def write_workbook(tables: Mapping[str, "pd.DataFrame"], provenance: Mapping[str, object], path: Path) -> None:
    """Write one sheet per table. The second sheet has one row of JSON per entry of `provenance`, if there is any."""
    import pandas as pd

    sheets = {name: _prepare_sheet(table) for name, table in tables.items()}
    # In memory, XlsxWriter makes no temporary files and cannot leave a half-closed archive on a full disk.
    options = {"options": {"strings_to_formulas": False, "strings_to_urls": False, "in_memory": True}}
    buffer = io.BytesIO()
    with pd.ExcelWriter(buffer, "xlsxwriter", engine_kwargs=options) as book:
        for index, (name, table) in enumerate(sheets.items()):
            table.to_excel(book, sheet_name=name, index=False)
            if index == 0 and provenance:
                sheet = book.book.add_worksheet("provenance")
                for row, (key, value) in enumerate(provenance.items()):
                    for column, text in enumerate([str(key), *_split_into_cells(value)]):
                        sheet.write_string(row, column, text)
    path.write_bytes(buffer.getvalue())


def _split_into_cells(value: object) -> list[str]:
    """The JSON text of `value`, in chunks that fit in a cell."""
    text = json.dumps(value, default=_convert_to_json)
    return [text[start : start + MAX_CELL_CHARACTERS] for start in range(0, len(text), MAX_CELL_CHARACTERS)]


def _prepare_sheet(table: "pd.DataFrame") -> "pd.DataFrame":
    """Store as text the integers that Excel would round. Raises `InputError` if Excel would truncate `table`."""
    validate_row_count(len(table), MAX_SHEET_ROWS, "A sheet")
    if table.shape[1] > MAX_SHEET_COLUMNS:
        raise InputError(f"A sheet holds at most {MAX_SHEET_COLUMNS:,} columns, not {table.shape[1]:,}.")
    prepared = table.copy(deep=False)
    for index, (_, column) in enumerate(table.items()):
        if column.dtype.kind in "iuO":
            prepared.isetitem(index, _map_values(column, _prepare_cell))
    return prepared


def _prepare_cell(value: object) -> object:
    if isinstance(value, str) and len(value) > MAX_CELL_CHARACTERS:
        raise InputError(
            f"A cell of a sheet holds at most {MAX_CELL_CHARACTERS:,} characters, and {value[:20]!r}... has "
            f"{len(value):,}. Save it as .csv."
        )
    return str(value) if isinstance(value, int) and abs(value) > MAX_CELL_INTEGER else value


def write_latex(tables: Sequence[Table], path: Path) -> None:
    """Write one booktabs `tabular` per table, with numbers rounded as they are displayed."""
    path.write_text("\n\n".join(map(_format_tabular, tables)) + "\n", encoding="utf-8")


def _format_tabular(table: Table) -> str:
    begin = rf"\begin{{tabular}}{{l{'r' * (len(table.header) - 1)}}}"
    header = _format_latex_row(table.header)
    body = map(_format_latex_row, table.format_rows(all_rows=True))
    return "\n".join([begin, r"\toprule", header, r"\midrule", *body, r"\bottomrule", r"\end{tabular}"])


def _format_latex_row(cells: Sequence[str]) -> str:
    return " & ".join(MINUS_SIGN_PATTERN.sub("$-$", text.translate(LATEX_ESCAPES)) for text in cells) + r" \\"
