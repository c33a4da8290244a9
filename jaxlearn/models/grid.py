"""A Cartesian grid of parameter values."""

import math
from collections.abc import Mapping, Sized
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from jaxlearn.core.errors import InputError, truncate_repr
from jaxlearn.models import parameter_names
from jaxlearn.models.model import Model

MAX_POINTS = 2**31


class GridColumn(NamedTuple):
    """The index of the grid axis along which a parameter varies, and its validated values on that axis."""

    axis: int
    values: np.ndarray


@dataclass(frozen=True)
class Grid:
    """Every combination of some parameters' values. Points are numbered in row-major order.

    A grid with no axes has one point: the unmodified model.

    Attributes:
        axes: Each axis's values, keyed by the caller's name for it, such as `"rate"`.
        columns: Each varied parameter, keyed by full name. One axis can set several, such as `"0.rate"` and `"1.rate"`.
    """

    axes: dict[str, np.ndarray] = field(default_factory=dict)
    columns: dict[str, GridColumn] = field(default_factory=dict)

    @classmethod
    def from_axes(cls, model: Model, axes: Mapping[str, object]) -> "Grid":
        """The grid over `axes`, with each value validated against its domain. Combinations are not validated."""
        if not isinstance(axes, Mapping):
            raise InputError(f'grid must map names to values, as in {{"rate": [0.1, 0.2]}}, not {truncate_repr(axes)}.')
        for name, values in axes.items():
            if not _is_nonempty_list(values):
                raise InputError(
                    f"The values of {name} must be a list of at least one number, not {truncate_repr(values)}."
                )
        axis_names = list(axes)
        columns = {
            full_name: GridColumn(
                axis_names.index(name), parameter_names.validate_value_array(model, full_name, name, values)
            )
            for full_name, (name, values) in parameter_names.expand_names(model, axes).items()
        }
        if unused_axes := set(range(len(axes))) - {column.axis for column in columns.values()}:
            name = axis_names[min(unused_axes)]
            raise InputError(f"{name} would change nothing: the grid also sets it for each player.")
        grid = cls({name: np.asarray(values, np.float64) for name, values in axes.items()}, columns)
        if grid.size > MAX_POINTS:
            raise InputError(f"The grid has {grid.size:,} points; the limit is {MAX_POINTS:,}.")
        return grid

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(len(values) for values in self.axes.values())

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def varies_game(self) -> bool:
        return any(full_name.startswith("game.") for full_name in self.columns)

    def get_point_values(self, first_point: int, point_count: int) -> dict[str, np.ndarray]:
        """Each varied parameter at consecutive points, by full name. Past the grid's end, the last point repeats."""
        if not self.axes:
            return {}
        points = np.minimum(np.arange(first_point, first_point + point_count), self.size - 1)
        indices = np.unravel_index(points, self.shape)
        return {full_name: values[indices[axis]] for full_name, (axis, values) in self.columns.items()}

    def assign_point(self, model: Model, point: int) -> Model:
        """`model` with the parameter values at `point`, without validation."""
        point_values = {full_name: values[0] for full_name, values in self.get_point_values(point, 1).items()}
        return parameter_names.assign_parameters(model, point_values)

    def format_point_prefix(self, point: int) -> str:
        """The prefix of an error message about `point`, such as `"At rate=0.1: "`. It is empty with no axes."""
        if not self.axes:
            return ""
        indices = np.unravel_index(point, self.shape)
        coordinates = [f"{name}={values[index].tolist()}" for (name, values), index in zip(self.axes.items(), indices)]
        return f"At {', '.join(coordinates)}: "


def _is_nonempty_list(values: object) -> bool:
    is_scalar = isinstance(values, str) or getattr(values, "ndim", 1) == 0
    return not is_scalar and isinstance(values, Sized) and len(values) > 0
