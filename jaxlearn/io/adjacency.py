"""Read a graph's adjacency matrix from delimited text or a workbook."""

import numpy as np
from jaxtyping import Float, Int

from jaxlearn.core.errors import InputError
from jaxlearn.io.cells import CellGrid, make_cell_error, read_cells, reject_error_values
from jaxlearn.io.values import parse_numbers


def read_adjacency(path: str, square: bool) -> Float[np.ndarray, "rows columns"]:
    """The edge weights in the file, without its title and labels.

    `square` requires as many rows as columns, as for one population, and orders the columns like the rows.
    """
    cells = read_cells(path)
    reject_error_values(path, cells)
    values, problems = parse_numbers(cells.to_numpy().ravel().tolist())
    values = values.reshape(cells.shape)
    # Titles, labels and padding are the rows and columns that contain no number.
    rows = np.flatnonzero(~np.isnan(values).all(axis=1))
    columns = np.flatnonzero(~np.isnan(values).all(axis=0))
    weights = values[np.ix_(rows, columns)]
    if not weights.size:
        raise InputError(f"{path} contains no numbers.")
    if np.isnan(weights).any():
        weight_row, weight_column = np.argwhere(np.isnan(weights))[0]
        row = rows[weight_row]
        column = columns[weight_column]
        problem = problems.get(row * cells.shape[1] + column, "is not a number")
        raise make_cell_error(path, cells.index[row], column, f"{cells.iloc[row, column]!r} {problem}")
    if square and len(rows) != len(columns):
        raise InputError(
            f"{path} has {len(rows)} rows and {len(columns)} columns of numbers. Remove any numeric labels, or for "
            f"two populations give --population {len(rows)},{len(columns)}."
        )
    return weights[:, _match_columns_to_rows(cells.to_numpy(), rows, columns)] if square else weights


def _match_columns_to_rows(cells: CellGrid, rows: Int[np.ndarray, " n"], columns: Int[np.ndarray, " n"]) -> list[int]:
    """The weight column of each row's agent: by label if rows and columns have the same labels, else by index."""
    if rows[0] > 0:
        column_by_label = {label.strip().casefold(): index for index, label in enumerate(cells[rows[0] - 1, columns])}
        for label_column in np.delete(cells[rows], columns, axis=1).T:
            row_labels = [label.strip().casefold() for label in label_column]
            if sorted(row_labels) == sorted(column_by_label):
                return [column_by_label[label] for label in row_labels]
    return list(range(len(columns)))
