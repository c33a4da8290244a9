"""Reject arguments of `sweep` that would be ignored or rounded."""

from collections.abc import Collection

import numpy as np

from jaxlearn.core.errors import InputError, truncate_repr
from jaxlearn.models.grid import Grid
from jaxlearn.models.model import Model
from jaxlearn.models.parameter_names import assign_parameters

NEUTRAL_VALUES: dict[str, tuple[int | str, ...]] = {
    "rounds": (1000,),
    "at": (),
    "every": (),
    "runs": (1000,),
    "seed": (0,),
    "bins": (20,),
    "precision": ("auto", "double"),
    "form": ("continuous",),
    "until": (),
}
"""The values other than `None` that every method accepts: the defaults, and the precision of deterministic methods."""

USED_ARGUMENTS = {
    "simulate": NEUTRAL_VALUES.keys() - {"form"},
    "ode": ("rounds", "at", "every", "form"),
    "lyapunov": ("rounds", "form"),
}


def validate_method_arguments(method: str, statistics: Collection[str], **arguments: object) -> None:
    """Raise `InputError` for an argument that has a value other than its default, and no effect under `method`."""
    for name, value in arguments.items():
        if value is None or (isinstance(value, int | float | str) and value in NEUTRAL_VALUES[name]):
            continue
        if name not in USED_ARGUMENTS.get(method, ()):
            raise InputError(f"{name}={truncate_repr(value)} has no effect with method={method!r}. Leave it out.")
        if name == "bins" and "histogram" not in statistics:
            raise InputError(f"bins={truncate_repr(value)} has no effect without statistics='histogram'.")


def validate_seed_axes(model: Model, grid: Grid) -> None:
    """Check the game at a seed that is not an integer, which can lie between the corners of the grid."""
    for name, (_, values) in grid.columns.items():
        if name.startswith("game.") and name.endswith(".seed") and (indices := np.flatnonzero(values % 1)).size:
            assign_parameters(model, {name: values[indices[0]]}).game.check()
