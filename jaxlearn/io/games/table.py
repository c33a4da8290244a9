"""Read a two-player payoff table that was typed in a spreadsheet or a text file."""

import re
from pathlib import Path
from typing import TYPE_CHECKING, Literal, NamedTuple, get_args

import numpy as np
from jaxtyping import Float, Int

from jaxlearn.core.errors import InputError, make_unknown_name_error
from jaxlearn.core.game import Game
from jaxlearn.io.cells import DELIMITER_WEIGHTS, WORKBOOK_SUFFIXES, read_cells, reject_error_values
from jaxlearn.io.games.payoff_cells import (
    DECIMAL_COMMA_PATTERN,
    NumberTextGrid,
    merge_unquoted_cells,
    parse_fractions,
    split_cell,
    split_cells,
)
from jaxlearn.io.games.structure import Sheet, SheetStructure, find_structure

if TYPE_CHECKING:
    import pandas as pd

GameType = Literal["symmetric", "zero-sum", "common"]
"""The types of game in which the row player's payoffs determine the column player's."""

type PayoffMatrix = Float[np.ndarray, "row_actions column_actions"]

SAMPLE_ROW_COUNT = 40
MARKUP_LINE_PATTERN = re.compile(r"[-=:+| ]*[-=]{3}[-=:+| ]*|sep=.?|```\w*")
"""A horizontal rule, Excel's `sep=` directive or a Markdown code fence."""
GAME_TYPE_REGEXES: dict[GameType, str] = {
    "zero-sum": "zero.?sum",
    "symmetric": "symmetric",
    "common": "common.interest",
}
NEGATION_REGEX = r"\b(non|not|anti|skew)\b|\bnon"


class _DelimiterScore(NamedTuple):
    """How well a delimiter parses a table. Pairs break ties, since commas split `3,3 0,5` into as many numbers."""

    number_count: int
    pair_count: int


def read_payoff_table(
    path: Path,
    single: GameType | None,
    sheet_name: str | int | None,
    delimiter: str | None,
    decimal: str | None,
    encoding: str,
) -> Game:
    """See `read_game` for the arguments."""
    if single is not None and single not in get_args(GameType):
        raise make_unknown_name_error("value of single", single, get_args(GameType))
    sheet = _load_sheet(path, sheet_name, delimiter, encoding)
    number_texts = split_cells(sheet.cells, comma_is_decimal=single is not None or decimal == ",")
    number_counts = np.vectorize(len)(number_texts)
    if not number_counts.any():
        hint = ""
        if sheet.delimiter is None:
            hint = " If they are on another sheet, set sheet."
        elif sheet.cells[0, 0].startswith("NFG"):
            hint = " For a Gambit file, end its name in .nfg."
        raise InputError(f"{path} has no cell with payoffs, such as 3, 0.{hint}")
    numbers_per_cell = 2 if (number_counts == 2).any() else 1
    _validate_number_counts(sheet, number_counts)
    structure = find_structure(sheet, number_counts == numbers_per_cell, has_single_numbers=numbers_per_cell == 1)
    for labels in structure.actions or ():
        if labels[-1].casefold() in ("total", "totals", "grand total"):
            raise InputError(f"{path} has a row or column called {labels[-1]!r}. Remove it, or rename that action.")
    payoffs = _parse_payoffs(sheet, structure, number_texts, numbers_per_cell, decimal)
    if len(payoffs) == 1:
        payoffs.append(_infer_column_payoffs(path, structure, payoffs[0], single))
    elif single is not None:
        raise InputError(f"single={single!r} is for one number a cell, but {path} gives both players' payoffs.")
    else:
        _reject_ambiguous_commas(sheet, structure, *payoffs)
    title = structure.headings[0].lstrip("# ") if structure.headings else ""
    return Game(payoffs, structure.actions, structure.players, title)


def _load_sheet(path: Path, sheet_name: str | int | None, delimiter: str | None, encoding: str) -> Sheet:
    """The file's cells. Payoff cells contain delimiters too, so each candidate is tried and the best score is used."""
    if path.suffix.lower() in WORKBOOK_SUFFIXES:
        cells = read_cells(path, sheet=sheet_name, delimiter=delimiter, encoding=encoding)
        reject_error_values(path, cells)
        return _build_sheet(path, cells, None)
    cells_by_delimiter = {}
    errors = []
    for candidate in DELIMITER_WEIGHTS if delimiter is None else [delimiter]:
        try:
            cells_by_delimiter[candidate] = read_cells(path, sheet=sheet_name, delimiter=candidate, encoding=encoding)
        except InputError as error:
            errors.append(error)
    scores = {
        candidate: _score_delimiter(_build_sheet(path, cells[:SAMPLE_ROW_COUNT], candidate))
        for candidate, cells in cells_by_delimiter.items()
    }
    if errors and not any(score.number_count for score in scores.values()):
        raise errors[0]
    delimiter = max(scores, key=scores.__getitem__)
    reject_error_values(path, cells_by_delimiter[delimiter])
    sheet = _build_sheet(path, cells_by_delimiter[delimiter], delimiter)
    if not sheet.cells.size:
        raise InputError(f"{path} is empty.")
    return sheet


def _build_sheet(path: Path, cells: "pd.DataFrame", delimiter: str | None) -> Sheet:
    """Strip the cells, rejoin those that `delimiter` split, and drop the markup lines."""
    rows = [[cell.strip() for cell in row] for row in cells.to_numpy().tolist()]
    is_content = [not MARKUP_LINE_PATTERN.fullmatch("".join(row)) for row in rows]
    grid = np.array([merge_unquoted_cells(row, delimiter) if delimiter else row for row in rows], object)
    return Sheet(path, grid[is_content], cells.index.to_numpy()[is_content], delimiter)


def _score_delimiter(sheet: Sheet) -> _DelimiterScore:
    """Count the numbers and pairs in the rows that the sheet's delimiter splits into several cells."""
    rows = (row for row in sheet.cells if np.count_nonzero(row != "") > 1)
    number_counts = [len(split_cell(cell, comma_is_decimal=False)) for row in rows for cell in row if cell]
    return _DelimiterScore(sum(number_counts), number_counts.count(2))


def _validate_number_counts(sheet: Sheet, number_counts: Int[np.ndarray, "rows columns"]) -> None:
    """Raise `InputError` if cells hold more than two numbers, or if every pair could be a decimal among integers."""
    pair_rows, pair_columns = np.nonzero(number_counts == 2)
    if not len(pair_rows):
        if len(indices := np.argwhere(number_counts > 2)):
            row, column = indices[0]
            raise sheet.make_error(row, column, "holds more than two payoffs. Use .nfg for more players")
    elif all(map(DECIMAL_COMMA_PATTERN.fullmatch, sheet.cells[pair_rows, pair_columns])):
        top = pair_rows.min()
        left = pair_columns.min()
        if len(indices := np.argwhere(number_counts[top:, left:] == 1)):
            raise sheet.make_error(
                top + indices[0, 0],
                left + indices[0, 1],
                f"is not two payoffs, as {sheet.cells[pair_rows[0], pair_columns[0]]!r} is. If each cell is one "
                "number, set single, or set decimal to ','",
            )


def _parse_payoffs(
    sheet: Sheet, structure: SheetStructure, number_texts: NumberTextGrid, numbers_per_cell: int, decimal: str | None
) -> list[PayoffMatrix]:
    """Both players' payoff matrices, or only the row player's if the table has one number per action profile."""
    indices = [(row, column) for row in structure.rows for column in structure.columns]
    for index in indices:
        if len(number_texts[index]) != numbers_per_cell:
            expected = "two payoffs, such as 3, 0" if numbers_per_cell == 2 else "a number"
            raise sheet.make_error(*index, f"{'is not' if sheet.cells[index] else 'is empty, but needs'} {expected}")
    values, problems = parse_fractions([text for index in indices for text in number_texts[index]], decimal)
    if problems:
        first_invalid = min(problems)
        raise sheet.make_error(*indices[first_invalid // numbers_per_cell], problems[first_invalid])
    matrix_count = numbers_per_cell * structure.columns_per_action
    return list(np.moveaxis(values.reshape(len(structure.rows), -1, matrix_count), -1, 0))


def _find_declared_game_types(headings: list[str]) -> list[GameType]:
    """The game types that `headings` mention without a negation such as `non-zero-sum`."""
    text = " ".join(headings).lower()
    return [
        game_type
        for game_type, regex in GAME_TYPE_REGEXES.items()
        if re.search(rf"\b{regex}\b", text) and not re.search(rf"({NEGATION_REGEX})\W*(an? )?{regex}", text)
    ]


def _derive_column_payoffs(game_type: GameType, row_payoffs: PayoffMatrix) -> PayoffMatrix:
    # Subtracting from 0 avoids the -0.0 that negation gives.
    return {"symmetric": row_payoffs.T, "zero-sum": 0 - row_payoffs, "common": row_payoffs}[game_type]


def _infer_column_payoffs(
    path: Path, structure: SheetStructure, row_payoffs: PayoffMatrix, single: GameType | None
) -> PayoffMatrix:
    """The column player's payoffs under `single` or the title. Every plausible game type must give the same matrix."""
    row_labels, column_labels = ([label.casefold() for label in labels] for labels in structure.actions or [[], []])
    is_square = len(row_payoffs) == len(row_payoffs.T)
    are_labels_permuted = row_labels != column_labels and set(row_labels) == set(column_labels)
    game_types = [single] if single else _find_declared_game_types(structure.headings)
    if not game_types and row_labels == column_labels:
        game_types = ["symmetric", "zero-sum"]  # These agree for a skew-symmetric matrix, as in rock-paper-scissors.
    elif "symmetric" in game_types and (not is_square or are_labels_permuted):
        raise InputError(f"{path}: a symmetric game needs as many rows as columns, with its actions in the same order.")
    candidates = [_derive_column_payoffs(game_type, row_payoffs) for game_type in game_types]
    if not candidates or not all(np.array_equal(candidate, candidates[0]) for candidate in candidates):
        raise InputError(
            f"{path} has one number a cell, which does not determine the column player's payoffs. Type both payoffs, "
            "as in 3, 0; or put symmetric, zero-sum or common-interest in a title above the table; or set single to "
            "'symmetric', 'zero-sum' or 'common'."
        )
    return candidates[0]


def _reject_ambiguous_commas(
    sheet: Sheet, structure: SheetStructure, row_payoffs: PayoffMatrix, column_payoffs: PayoffMatrix
) -> None:
    """Raise `InputError` if every cell is like `1,5`, and reading them as pairs contradicts the title's game type."""
    block = sheet.cells[np.ix_(structure.rows, structure.columns)]
    for game_type in _find_declared_game_types(structure.headings):
        is_consistent = np.array_equal(_derive_column_payoffs(game_type, row_payoffs), column_payoffs)
        if not is_consistent and all(map(DECIMAL_COMMA_PATTERN.fullmatch, block.flat)):
            raise sheet.make_error(
                structure.rows[0],
                structure.columns[0],
                f"could be two payoffs or one with a decimal comma, and as pairs the game is not {game_type}, as its "
                "title says. Put a space after each comma for pairs, or set decimal to ','",
            )
