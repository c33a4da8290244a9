"""Indices, axis scales and cell edges for the coordinates of a sweep."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Float, Real
from matplotlib.axes import Axes
from matplotlib.ticker import LogLocator, NullFormatter

from jaxlearn.core.errors import make_unknown_name_error

MIN_LOG_SCALE_RATIO = 8
"""Coordinates get a logarithmic axis only if the largest is at least this multiple of the smallest."""
MAX_DECIMAL_TICKS_RATIO = 200
"""Up to this ratio, a logarithmic axis has decimal tick labels at 1, 2 and 5 times each power of ten."""


def resolve_index(axis_name: str, label_or_index: str | int, labels: Sequence[str]) -> int:
    """Convert a label or an index to an index into `labels`. `axis_name` appears in the error for any other value."""
    if label_or_index in labels:
        return labels.index(str(label_or_index))
    if isinstance(label_or_index, int | np.integer) and 0 <= label_or_index < len(labels):
        return int(label_or_index)
    raise make_unknown_name_error(axis_name, label_or_index, labels)


def find_nearest_index(coordinates: Real[np.ndarray, " values"], target: float) -> int:
    # Without clipping, all distances to an infinite or very large target would be equal.
    target = np.clip(target, coordinates.min(), coordinates.max())
    return 0 if len(coordinates) == 1 else int(np.abs(coordinates - target).argmin())


def is_log_spaced(coordinates: Real[np.ndarray, " values"]) -> bool:
    """Whether the increasing `coordinates` span a wide range and are more evenly spaced on a logarithmic axis."""
    if len(coordinates) < 3 or coordinates[0] <= 0 or coordinates[-1] < MIN_LOG_SCALE_RATIO * coordinates[0]:
        return False
    return _compute_spacing_variation(np.log(coordinates)) < _compute_spacing_variation(coordinates)


def _compute_spacing_variation(coordinates: Real[np.ndarray, " values"]) -> float:
    """The coefficient of variation of the gaps between consecutive coordinates."""
    gaps = np.diff(coordinates)
    return gaps.std() / gaps.mean()


def set_axis_scales(ax: Axes, **coordinates_by_axis: Real[np.ndarray, " values"]) -> None:
    """Make the axis `x` or `y` linear or logarithmic, according to the spacing of its coordinates."""
    for axis_name, coordinates in coordinates_by_axis.items():
        is_log = is_log_spaced(coordinates)
        ax.set(**{f"{axis_name}scale": "log" if is_log else "linear"})
        if is_log and coordinates[-1] <= MAX_DECIMAL_TICKS_RATIO * coordinates[0]:
            axis = getattr(ax, f"{axis_name}axis")
            axis.set_major_locator(LogLocator(subs=(1, 2, 5)))
            axis.set_major_formatter("{x:g}")
            axis.set_minor_formatter(NullFormatter())


def compute_cell_edges(centers: Real[np.ndarray, " cells"]) -> Float[np.ndarray, " cells+1"]:
    """Compute the edges halfway between `centers`, on the scale that `set_axis_scales` selects for them."""
    if is_log_spaced(centers):
        return np.exp(_compute_linear_edges(np.log(centers)))
    return _compute_linear_edges(centers)


def _compute_linear_edges(centers: Real[np.ndarray, " cells"]) -> Float[np.ndarray, " cells+1"]:
    padded = np.pad(centers.astype(float), 1, "reflect", reflect_type="odd")
    return (padded[:-1] + padded[1:]) / 2
