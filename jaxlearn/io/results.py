"""Save a result in the format that the suffix of the output path selects."""

import os
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, TypeGuard

from jaxlearn.core.display import Displayable, Table
from jaxlearn.core.errors import InputError
from jaxlearn.io.datasets import flatten_dataset
from jaxlearn.io.files import Writer, validate_output_path, write_files
from jaxlearn.io.netcdf import write_netcdf
from jaxlearn.io.tables import (
    MAX_LATEX_ROWS,
    validate_row_count,
    write_csv,
    write_latex,
    write_provenance,
    write_workbook,
)
from jaxlearn.models.paths import Paths
from jaxlearn.models.provenance import to_netcdf_attributes

if TYPE_CHECKING:
    import pandas as pd
    import xarray as xr

SUFFIXES = (".csv", ".xlsx", ".tex", ".nc")
SECONDARY_TABLES = ("population", "correlation", "summary", "curves", "estimates")
"""The attributes in which results hold further DataFrames. A fixed list lets a command check its paths in advance."""


def save(result: object, path: str | os.PathLike) -> None:
    """Write a result or a DataFrame atomically as `.csv`, `.xlsx`, `.tex` or `.nc` (netCDF).

    The provenance (seed, parameters and versions) is stored in a netCDF file's attributes, on a workbook's second
    sheet, or next to `name.csv` in `name.csv.json`. Secondary tables, such as a hierarchical fit's `population`, are
    stored in netCDF groups, on further sheets, or in files such as `name.csv.population.csv`. The sidecar files of an
    earlier `name.csv` are replaced or deleted. A `.tex` file holds the tables that the result prints, for booktabs.

    Args:
        result: Paths, a sweep's dataset or one of its variables, a DataFrame, or any result that has `to_pandas`.
        path: The output file. Its suffix selects the format.
    """
    if hasattr(result, "get_figure"):
        raise InputError(f"result is a {type(result).__name__}, but save writes results. For a figure, use plot.save.")
    write_files(build_writers(result, validate_output_path(path, SUFFIXES)))


def list_output_paths(path: Path) -> list[Path]:
    """Every path that saving a result to `path` can write or delete."""
    return [path, *_get_sidecar_paths(path).values()] if path.suffix.lower() == ".csv" else [path]


def build_writers(result: object, path: Path) -> dict[Path, Writer | None]:
    """The argument of `write_files` that saves `result` to `path`."""
    if _is_data_array(result):
        result = result.to_dataset(name=result.name or "value")
    suffix = path.suffix.lower()
    if suffix == ".tex":
        return {path: partial(write_latex, _convert_to_display_tables(result))}
    secondary_tables = _get_secondary_tables(result)
    if suffix == ".nc":
        groups = {name: _convert_to_dataset(table) for name, table in secondary_tables.items()}
        return {path: partial(write_netcdf, _convert_to_dataset(result), groups)}
    table = _convert_to_frame(result)
    if suffix == ".xlsx":
        return {path: partial(write_workbook, {"result": table, **secondary_tables}, table.attrs)}
    sidecars: dict[str, Writer] = {name: partial(write_csv, frame) for name, frame in secondary_tables.items()}
    if table.attrs:
        sidecars["provenance"] = partial(write_provenance, table.attrs)
    writers: dict[Path, Writer | None] = {path: partial(write_csv, table)}
    # Without an earlier result at `path`, a file with a secondary table's name is not its sidecar.
    managed_names = {*sidecars, "provenance", *(SECONDARY_TABLES if path.exists() else ())}
    sidecar_paths = _get_sidecar_paths(path)
    return writers | {sidecar_paths[name]: sidecars.get(name) for name in sidecar_paths if name in managed_names}


def _get_sidecar_paths(path: Path) -> dict[str, Path]:
    table_paths = {name: path.with_name(f"{path.name}.{name}.csv") for name in SECONDARY_TABLES}
    return table_paths | {"provenance": path.with_name(f"{path.name}.json")}


def _get_secondary_tables(result: object) -> dict[str, "pd.DataFrame"]:
    import pandas as pd

    if not isinstance(result, Displayable):
        return {}
    attributes = {name: getattr(result, name, None) for name in SECONDARY_TABLES}
    return {name: _convert_to_frame(value) for name, value in attributes.items() if isinstance(value, pd.DataFrame)}


# These two checks use duck typing, because `isinstance` would import xarray for every result.
def _is_dataset(result: object) -> TypeGuard["xr.Dataset"]:
    return hasattr(result, "data_vars")


def _is_data_array(result: object) -> TypeGuard["xr.DataArray"]:
    return hasattr(type(result), "to_dataset")


def _convert_to_frame(result: object) -> "pd.DataFrame":
    """`result` as a DataFrame with flat string column names. A named or non-integer index becomes columns."""
    import pandas as pd

    if _is_dataset(result):
        return flatten_dataset(result)
    table = result.to_pandas() if hasattr(result, "to_pandas") else result
    if isinstance(table, pd.Series):
        table = table.to_frame()
    if not isinstance(table, pd.DataFrame):
        hint = " Call its save method." if hasattr(result, "save") else ""
        raise InputError(f"This {type(result).__name__} has no table to save in this format.{hint}")
    has_default_index = pd.api.types.is_integer_dtype(table.index) and not any(table.index.names)
    if not has_default_index:
        table = table.reset_index(allow_duplicates=True)
    names = [" ".join(map(str, name)).strip() if isinstance(name, tuple) else str(name) for name in table.columns]
    return table.set_axis(names, axis=1)


def _convert_to_dataset(result: object) -> "xr.Dataset":
    if _is_dataset(result):
        return result
    if isinstance(result, Paths):
        return result.to_xarray()
    table = _convert_to_frame(result)
    if invalid_names := [name for name in table.columns if "/" in name]:
        raise InputError(f"Column {invalid_names[0]!r} contains a slash, which netCDF forbids. Save it as .csv.")
    # netCDF has no masked integers or booleans, so those with missing values become floats with NaN.
    numeric_dtypes = {
        name: float if column.hasnans else column.dtype.numpy_dtype
        for name, column in table.items()
        if hasattr(column.dtype, "numpy_dtype") and column.dtype.kind in "biuf"
    }
    return table.astype(numeric_dtypes).to_xarray().assign_attrs(to_netcdf_attributes(table.attrs))


def _convert_to_display_tables(result: object) -> list[Table]:
    """The tables that `result` prints if they are complete, and otherwise one table of all its rows."""
    printed_tables = []
    if isinstance(result, Displayable):
        printed_tables = [part for part in result.report() if isinstance(part, Table)]
    if printed_tables and not any(table.excerpt for table in printed_tables):
        return printed_tables
    if printed_tables and not hasattr(result, "to_pandas"):
        raise InputError(f"This {type(result).__name__} is too large for a LaTeX table.")
    frame = _convert_to_frame(result)
    validate_row_count(len(frame), MAX_LATEX_ROWS, "A LaTeX table")
    return [Table(frame.columns, frame.itertuples(index=False))]
