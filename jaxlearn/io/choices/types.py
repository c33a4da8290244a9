"""Type aliases of the choice reader. The axis `rows` has one entry per row of the trial table."""

from collections.abc import Hashable, Mapping
from typing import Literal

import numpy as np
from jaxtyping import Bool, Float, Int

type RowMask = Bool[np.ndarray, " rows"]
type RowValues = Float[np.ndarray, " rows"]
type RowCodes = Int[np.ndarray, " rows"]
"""For each row, an index into a list of distinct values, or `MISSING`."""

type Column = Hashable
"""A column label of a DataFrame, usually a string."""
type ColumnArguments = Mapping[str, object]
"""The values that the caller passed to `read_choices`, by the name of each argument that selects columns."""
type ResolvedColumns = Mapping[str, list[Column]]
"""The table's columns for each of those arguments. The list is empty if the argument is unused."""

SourceFormat = Literal["table", "ztree", "otree"]
