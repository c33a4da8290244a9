"""Locate the payoffs, action labels, player names and title among a sheet's cells.

A sheet with every optional part looks like this. Any other cell that could be part of the game is an error.

    Entry game                  headings, of which the first is the game's name
                Bob             the column player
                L      R        the header, with the column labels
    Ann   T     3, 3   0, 4     the row player, the row labels and the payoff block
          B     4, 0   1, 1

Alternatively the corner cell, which is in the header above the row labels, names the players, as in `Ann / Bob`.
"""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np
from jaxtyping import Bool, Int

from jaxlearn.core.errors import InputError
from jaxlearn.io.cells import CellGrid, make_cell_error

NOTE_PREFIX_PATTERN = re.compile(r"#|\w+:")
"""The start of a note such as `# draft` or `Source: ...`."""

type CellMask = Bool[np.ndarray, "rows columns"]


@dataclass(frozen=True)
class Sheet:
    """The non-empty rows of a payoff table's file.

    Attributes:
        path: The file, for error messages.
        cells: The text of the cells, stripped of surrounding spaces.
        line_numbers: Each row's line in the file. A gap shows where empty rows were dropped.
        delimiter: The cell delimiter, or `None` for a workbook. With a space, each word of a title is a cell.
    """

    path: Path
    cells: CellGrid
    line_numbers: Int[np.ndarray, " rows"]
    delimiter: str | None

    def make_error(self, row: int, column: int, problem: str) -> InputError:
        text = self.cells[row, column]
        description = repr(text[:40]) if text else "the cell"
        return make_cell_error(self.path, self.line_numbers[row], column, f"{description} {problem}")


@dataclass(frozen=True)
class SheetStructure:
    """The location of a sheet's payoff block, and the text around it.

    Attributes:
        rows: The row indices of the block.
        columns: Its column indices, without empty columns.
        columns_per_action: 1, or 2 if each player's payoff has a separate column.
        actions: The row labels and the column labels, if there are any.
        players: The names of the row player and the column player, if there are any.
        headings: The text of each row above the table.
    """

    rows: range
    columns: list[int]
    columns_per_action: int
    actions: list[list[str]] | None
    players: list[str] | None
    headings: list[str]


def find_structure(sheet: Sheet, is_payoff: CellMask, has_single_numbers: bool) -> SheetStructure:
    """The structure around the cells in `is_payoff`, which hold one number each if `has_single_numbers`, else two."""
    cells = sheet.cells
    is_filled = cells != ""
    rows, columns = _find_payoff_block(is_filled, is_payoff, has_single_numbers)
    _reject_text_right_of_block(sheet, rows, columns)
    _reject_text_below_block(sheet, rows)
    top = rows.start
    left = columns[0]

    # To the left of the block there can be a column of row labels, preceded by one with the row player's name.
    margin_columns = np.flatnonzero(is_filled[top : rows.stop, :left].any(0))
    if not len(margin_columns):
        headings = _read_headings(sheet, top, columns, "the rows have no labels")
        return SheetStructure(rows, columns, 1, None, None, headings)
    label_column = margin_columns[-1]
    has_player_column = len(margin_columns) == 2
    if len(margin_columns) > 2 or (has_player_column and len(set(cells[rows, margin_columns[0]]) - {""}) > 1):
        raise sheet.make_error(top, label_column, "is not a payoff, but there are more labels to its left")
    if top == 0:
        raise sheet.make_error(top, left, "has no label above it, though its row has one")
    row_labels = _read_labels(sheet, [(row, label_column) for row in rows], "row")

    header = cells[top - 1]
    header_texts = [text for text in header if text]
    labels_alternate_columns = len(columns) > 2 and len(columns) % 2 == 0 and not any(header[columns[1::2]])
    columns_per_action = 2 if has_single_numbers and labels_alternate_columns else 1
    # A header without a corner cell, as in space-aligned text, is shifted to the left of the block.
    is_header_shifted = len(header_texts) == len(columns) and not header[columns[-1]]
    if is_header_shifted and (sheet.delimiter == " " or header_texts == row_labels):
        column_labels = header_texts
        corner = ""
    else:
        column_labels = _read_labels(sheet, [(top - 1, column) for column in columns[::columns_per_action]], "column")
        corner = header[label_column]

    row_player = max(cells[rows, margin_columns[0]]) if has_player_column else corner
    has_column_player = top > 1 and not is_filled[top - 2, :left].any() and len(set(cells[top - 2]) - {""}) == 1
    headings = _read_headings(sheet, top - 1, columns, "the row below it holds the column labels")
    names = [row_player, headings.pop()] if row_player and has_column_player else re.split(r"\s*[\\/]\s*", corner)
    players = names if len(names) == len(set(names) - {""}) == 2 else None
    return SheetStructure(rows, columns, columns_per_action, [row_labels, column_labels], players, headings)


def _find_payoff_block(is_filled: CellMask, is_payoff: CellMask, has_single_numbers: bool) -> tuple[range, list[int]]:
    """The rows and the non-empty columns of the bounding box of the payoff cells."""
    # A number that is alone in its row, such as a year under the title, is no payoff unless all are alone.
    is_table_payoff = is_payoff & (is_filled.sum(1, keepdims=True) > 1)
    rows, columns = np.nonzero(is_table_payoff if is_table_payoff.any() else is_payoff)
    top = rows.min()
    bottom = rows.max() + 1
    left = columns.min()
    right = columns.max() + 1
    if has_single_numbers and bottom - top > 1 and right - left > 1:
        # Numeric labels look like payoffs. Only the corner cell, which holds no number, distinguishes them.
        top_row_has_label = left > 0 and is_filled[top, left - 1]
        if not (is_payoff[top, left] or top_row_has_label):
            # The row labels and the column labels are numeric.
            top += 1
            left += 1
        elif left > 0 and not top_row_has_label and is_filled[top + 1, left - 1]:
            # Only the column labels are numeric.
            top += 1
        elif top > 0 and not is_filled[top - 1, left] and is_filled[top - 1, left + 1 : right].all():
            # Only the row labels are numeric.
            left += 1
    is_used_column = np.asarray(is_filled[max(top - 1, 0) : bottom].any(0))
    return range(top, bottom), [column for column in range(left, right) if is_used_column[column]]


def _reject_text_right_of_block(sheet: Sheet, rows: range, columns: list[int]) -> None:
    """Raise `InputError` for text to the right of the block or its header, which could be a mistyped action."""
    first_row = max(rows.start - 1, 0)
    first_column = columns[-1] + 1
    offset = np.array([first_row, first_column])
    for row, column in np.argwhere(sheet.cells[first_row : rows.stop, first_column:] != "") + offset:
        if row >= rows.start or (sheet.cells[row, columns[-1]] and sheet.delimiter != " "):
            raise sheet.make_error(row, column, "is to the right of the payoffs, but its column holds none")


def _reject_text_below_block(sheet: Sheet, rows: range) -> None:
    """Raise `InputError` for a row below the block, unless it is a note: prefixed, or one cell after an empty row."""
    if rows.stop == len(sheet.cells):
        return
    gap_below_block = sheet.line_numbers[rows.stop] - sheet.line_numbers[rows.stop - 1]
    is_separated = gap_below_block > np.diff(sheet.line_numbers[rows]).max(initial=1)
    for row in range(rows.stop, len(sheet.cells)):
        filled_columns = np.flatnonzero(sheet.cells[row] != "")
        has_note_prefix = NOTE_PREFIX_PATTERN.match(sheet.cells[row, filled_columns[0]])
        if not (has_note_prefix or (is_separated and (len(filled_columns) == 1 or sheet.delimiter == " "))):
            problem = "is below the payoffs, but its row holds none. A note needs an empty row above it"
            raise sheet.make_error(row, filled_columns[-1], problem)


def _read_labels(sheet: Sheet, indices: list[tuple[int, int]], axis_name: Literal["row", "column"]) -> list[str]:
    """The text of the cells at `indices`, which must be non-empty and distinct."""
    labels: dict[str, None] = {}
    for index in indices:
        label = sheet.cells[index]
        if not label:
            hint = ". In a CSV file, put a cell such as 3, 3 in double quotes" if axis_name == "column" else ""
            raise sheet.make_error(*index, f"is empty, but each {axis_name} of payoffs needs a label{hint}")
        if label in labels:
            raise sheet.make_error(*index, f"labels two {axis_name}s. Labels must differ, and a file holds one table")
        labels[label] = None
    return list(labels)


def _read_headings(sheet: Sheet, row_count: int, columns: list[int], reason: str) -> list[str]:
    """The text of each of the first `row_count` rows.

    A row with a distinct text in each of the payoff `columns` is an error. `reason` says why it cannot be in the table.
    """
    for row in range(row_count):
        texts = set(sheet.cells[row, columns]) - {""}
        if len(columns) > 1 and len(texts) == len(columns) and sheet.delimiter != " ":
            raise sheet.make_error(row, columns[0], f"looks like part of the table, but {reason}")
    return [" ".join(dict.fromkeys(filter(None, row))) for row in sheet.cells[:row_count]]
