"""Convert a sweep's xarray dataset to a flat table and plain provenance."""

import json
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import pandas as pd
    import xarray as xr

COLUMN_DIMENSIONS = ("bin", "outcome")
"""The dimensions whose entries become columns of the table, such as `frequency[C,D]`. All others become rows."""


def flatten_dataset(dataset: "xr.Dataset") -> "pd.DataFrame":
    """A table with one row per grid point, round, player and action: first the coordinates, then the statistics."""
    statistics = {}
    for name, variable in dataset.data_vars.items():
        dimension = next((dimension for dimension in COLUMN_DIMENSIONS if dimension in variable.dims), None)
        if dimension is None:
            statistics[name] = variable
        else:
            for index, label in enumerate(variable[dimension].values):
                statistics[f"{name}[{label}]"] = variable.isel({dimension: index}, drop=True)
    flat = dataset.drop_vars([*dataset.data_vars, *COLUMN_DIMENSIONS], errors="ignore").assign(statistics)
    statistic_dimensions = [dimension for variable in statistics.values() for dimension in variable.dims]
    row_dimensions = list(dict.fromkeys([*statistic_dimensions, *flat.dims]))
    if row_dimensions:
        table = flat.to_dataframe(row_dimensions).reset_index()
    else:
        table = flat.expand_dims("row").to_dataframe()
    if "label" in table:
        # An empty action label marks padding, for a player with fewer actions than the others.
        table = table.assign(action=table["label"])[table["label"] != ""].drop(columns="label")
    table = table[[name for name in table if name not in statistics] + list(statistics)].reset_index(drop=True)
    table.attrs = decode_provenance(dataset)
    return table


def decode_provenance(dataset: "xr.Dataset") -> dict[str, Any]:
    """The dataset's attributes as JSON-compatible values: JSON text is parsed, and NumPy values are converted."""
    return {str(name): _decode_attribute(value) for name, value in dataset.attrs.items()}


def _decode_attribute(value: object) -> object:
    if isinstance(value, str):
        return json.loads(value) if value.startswith(("{", "[")) else value
    return value.tolist() if hasattr(value, "tolist") else value
