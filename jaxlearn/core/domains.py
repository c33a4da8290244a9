"""Domains: the sets of valid values of parameters and states.

Both kinds of domain have `validate_value`, for one element of the domain, and `validate_array`, for a batch of them.
Their argument `name` is what an error message calls the value.
"""

import functools
import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from jaxlearn.core.arrays import copy_read_only, get_array_namespace, is_traced
from jaxlearn.core.errors import InputError, truncate_repr

SUM_TOLERANCE = 2e-6
"""The tolerance on a probability vector's sum. It accepts values rounded to float32 or to six digits."""


def to_float_array(name: str, value: object) -> np.ndarray:
    """Convert `value` to a float64 array, or raise `InputError` if it is not numeric."""
    try:
        array = np.asarray(value)
        if array.dtype.kind not in "biufO" or (array.dtype.kind == "O" and None in array):
            raise TypeError
        return array.astype(np.float64)
    except (TypeError, ValueError):
        raise InputError(f"{name} must be numeric, not {truncate_repr(value)}.") from None


@dataclass(frozen=True)
class Interval:
    """The finite numbers from `lower` to `upper`. Each bound is included unless it is marked open."""

    lower: float = -math.inf
    upper: float = math.inf
    open_lower: bool = False
    open_upper: bool = False

    def __str__(self) -> str:
        left = "(" if self.open_lower or math.isinf(self.lower) else "["
        right = ")" if self.open_upper or math.isinf(self.upper) else "]"
        return f"{left}{self.lower:g}, {self.upper:g}{right}"

    def validate_array(self, name: str, values: object) -> np.ndarray:
        """Return `values` as a float64 array, or raise `InputError` if an element is outside the interval."""
        array = to_float_array(name, values)
        is_above = array > self.lower if self.open_lower else array >= self.lower
        is_below = array < self.upper if self.open_upper else array <= self.upper
        is_invalid = ~(is_above & is_below & np.isfinite(array))
        if is_invalid.any():
            raise InputError(f"{name} must be a finite number in {self}, not {array[is_invalid][0]}.")
        return array

    def validate_value(self, name: str, value: object) -> Any:
        """Return `value` as a float in the interval. A traced value is returned without validation."""
        if (type(value) is float and self.lower < value < self.upper) or is_traced(value):
            return value
        array = self.validate_array(name, value)
        if array.ndim:
            raise InputError(f"{name} must be one number, not {array.size}. To try several values, use sweep.")
        return float(array)


@dataclass(frozen=True)
class Simplex:
    """The probability vectors: non-negative entries that sum to 1."""

    def __str__(self) -> str:
        return "probabilities that sum to 1"

    def validate_array(self, name: str, values: object) -> np.ndarray:
        """Validate and normalize the probability vectors along the last axis of `values`."""
        array = to_float_array(name, values)
        if array.ndim == 0 or array.size == 0:
            raise InputError(f"{name} must list a probability for each action, not {values!r}.")
        # NumPy reduces a short last axis slowly, and adds in this order too.
        is_short = array.shape[-1] < 8
        totals = (functools.reduce(np.add, np.moveaxis(array, -1, 0)) if is_short else array.sum(-1))[..., None]
        is_normalized = np.abs(totals[..., 0] - 1) <= SUM_TOLERANCE
        if not (array.min() >= 0 and is_normalized.all()):
            is_invalid = ~((array >= 0).all(-1) & is_normalized)
            raise InputError(
                f"{name} must be non-negative probabilities that sum to 1, not {array[is_invalid][0].tolist()}."
            )
        return array / totals

    def validate_value(self, name: str, value: object) -> Any:
        """Return `value` as one read-only probability vector. A traced value is stacked without validation."""
        if is_traced(value):
            return get_array_namespace(value).asarray(value)
        array = self.validate_array(name, value)
        if array.ndim != 1:
            raise InputError(f"{name} must be one list of probabilities, not an array of shape {array.shape}.")
        return copy_read_only(array)

    def expand_first_probability(self, name: str, first_probability: object, action_count: int) -> np.ndarray:
        """The vectors that give action 0 `first_probability` and divide the remainder equally among the others."""
        first = UNIT.validate_array(name, first_probability)[..., None]
        others = (1 - first) / max(action_count - 1, 1)
        return self.validate_array(name, np.where(np.arange(action_count) == 0, first, others))


Domain = Interval | Simplex

REAL = Interval()
UNIT = Interval(0, 1)
POSITIVE = Interval(0, open_lower=True)
NONNEGATIVE = Interval(0)
SIMPLEX = Simplex()
