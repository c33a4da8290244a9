"""Read an xlsx sheet as text cells, in which error values and uncomputed formulas stay visible."""

import posixpath
import re
import zipfile
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
from jaxtyping import Shaped

from jaxlearn.core.errors import InputError, make_unknown_name_error

UNCOMPUTED_MARKER = "#UNCOMPUTED!"
"""The text of a formula cell whose result the workbook does not store."""
ERROR_VALUE_PATTERN = re.compile(r"#(?:[A-Z][A-Z/0]+!|NAME\?|GETTING_DATA)|Err:\d{3}")
"""A spreadsheet's error values. `#N/A` is not one of them: it marks a missing value."""
FORMULA_END_TAGS = (b"/f>", b":f>")
"""The ends of a formula's closing XML tag, without and with a namespace prefix."""
SCAN_CHUNK_BYTES = 2**22


def describe_error_value(text: str) -> str | None:
    """A message fragment with the cause and remedy if `text` is an error value, and otherwise `None`."""
    if text == UNCOMPUTED_MARKER:
        return "is a formula with no stored result. Recalculate and save the workbook in a spreadsheet program"
    return (
        "is a spreadsheet error value. Fix the formula that produced it"
        if ERROR_VALUE_PATTERN.fullmatch(text)
        else None
    )


def read_sheet(path: Path, sheet: str | int | None) -> Shaped[np.ndarray, "rows columns"]:
    """The cells of `sheet` as an object array of `str`. `sheet` is a name or an index, by default the first."""
    from python_calamine import CalamineError, load_workbook

    try:
        with load_workbook(path) as book:
            sheet_names = book.sheet_names
            if sheet is not None and sheet not in [*sheet_names, *range(len(sheet_names))]:
                raise make_unknown_name_error("sheet", sheet, sheet_names)
            sheet_name = sheet if isinstance(sheet, str) else sheet_names[int(sheet or 0)]
            worksheet = book.get_sheet_by_name(sheet_name, load_merged_cells=True)
        uncomputed_indices = _find_uncomputed_formulas(path, sheet_name)
    except (CalamineError, zipfile.BadZipFile, KeyError, ElementTree.ParseError) as error:
        raise InputError(f"{path} is not an xlsx workbook that can be read: {error}.") from None
    rows = worksheet.to_python(skip_empty_area=False, preserve_errors=True)
    texts = [[value if type(value) is str else _format_cell(value) for value in row] for row in rows]
    cells = np.array(texts or [[]], object)
    if uncomputed_indices:
        padding = np.maximum(np.max(uncomputed_indices, 0) + 1 - cells.shape, 0)
        cells = np.pad(cells, [(0, width) for width in padding], constant_values="")
        cells[tuple(np.transpose(uncomputed_indices))] = UNCOMPUTED_MARKER
    # Copy the value of a vertically merged cell, such as a subject's label, to each of its rows.
    for (top, left), (bottom, _) in worksheet.merged_cell_ranges:
        if top < len(cells) and left < cells.shape[1]:
            cells[top : bottom + 1, left] = cells[top, left]
    return cells


def _format_cell(value: object) -> str:
    """A non-text cell as text. Calamine stores the text of an error value in its attribute `value`."""
    if type(value) is float:
        return str(int(value) if value.is_integer() else value)
    return str(getattr(value, "value", value))


def _find_uncomputed_formulas(path: Path, sheet_name: str) -> list[tuple[int, int]]:
    """The (row, column) index of each formula with no stored result, which calamine reads as empty or as 0."""
    with zipfile.ZipFile(path) as archive:
        workbook_part = _find_part(archive, "", "Type", "/officeDocument")
        workbook = ElementTree.fromstring(archive.read(workbook_part))
        sheet = next(element for element in workbook.iterfind(".//{*}sheet") if element.get("name") == sheet_name)
        relationship_id = next(value for key, value in sheet.items() if key.endswith("}id"))
        sheet_part = _find_part(archive, workbook_part, "Id", relationship_id)
        results = _read_formula_results(archive, sheet_part) if _has_formulas(archive, sheet_part) else {}
    # Libraries that cannot calculate store 0 for every formula, and request a recalculation on loading.
    is_stale = any(element.get("fullCalcOnLoad") in ("1", "true") for element in workbook.iterfind("{*}calcPr"))
    has_placeholders = is_stale and set(results.values()) <= {"0", None}
    return [index for index, result in results.items() if result is None or has_placeholders]


def _find_part(archive: zipfile.ZipFile, source_part: str, attribute: str, expected: str) -> str:
    """The archive member that is the target of a relationship of `source_part` (`""` for the package root).

    The relationship is the one whose `attribute` equals `expected`, or ends with it if `expected` starts with a slash.
    """
    directory, name = posixpath.split(source_part)
    for relationship in ElementTree.fromstring(archive.read(posixpath.join(directory, "_rels", f"{name}.rels"))):
        value = relationship.get(attribute, "")
        if value == expected or (expected.startswith("/") and value.endswith(expected)):
            return posixpath.normpath(posixpath.join(directory, relationship.get("Target", ""))).lstrip("/")
    raise KeyError(expected)


def _has_formulas(archive: zipfile.ZipFile, part: str) -> bool:
    """Scan the bytes for a formula tag, so that sheets without formulas skip the much slower XML parse."""
    with archive.open(part) as stream:
        overlap = b""
        while chunk := stream.read(SCAN_CHUNK_BYTES):
            chunk = overlap + chunk
            if any(tag in chunk for tag in FORMULA_END_TAGS):
                return True
            overlap = chunk[-2:]
    return False


def _read_formula_results(archive: zipfile.ZipFile, part: str) -> dict[tuple[int, int], str | None]:
    """The stored result of each formula, or `None`, by (row, column) index."""
    from xlsxwriter.utility import xl_cell_to_rowcol

    results: dict[tuple[int, int], str | None] = {}
    row_index = -1
    with archive.open(part) as stream:
        for _, row in ElementTree.iterparse(stream):
            namespace, _, tag = row.tag.rpartition("}")
            if tag != "row":
                continue
            # The attribute "r" is a one-based reference. Without it, a row or cell follows the previous one.
            row_index = int(row.get("r", row_index + 2)) - 1
            column_index = -1
            for cell in row if row.find(f"*/{namespace}}}f") is not None else ():
                column_index = xl_cell_to_rowcol(cell.get("r"))[1] if cell.get("r") else column_index + 1
                if cell.find(f"{namespace}}}f") is not None:
                    result = cell.findtext(f"{namespace}}}v")
                    # Only a formula that returns text can have an empty result.
                    is_text = cell.get("t") in ("str", "inlineStr")
                    results[row_index, column_index] = result if is_text else result or None
            row.clear()
    return results
