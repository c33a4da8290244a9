"""Monotonic maps between a parameter's value and its position, the coordinate in which the optimizer works.

Each map is scaled by the game's payoffs, so that a unit change of position has a similar effect for every parameter.
"""

import dataclasses
import enum
import math
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from jaxlearn.core.arrays import get_array_namespace
from jaxlearn.core.domains import Interval
from jaxlearn.core.types import AnyArray

# These offsets map the finite ends of a domain to finite positions, which a search can reach.
LOGIT_LOWER_OFFSET = 1e-8
LOGIT_UPPER_OFFSET = 0.05
LOG_OFFSET = 0.05

OPEN_END_MARGIN = 1e-9
"""The distance from an open end of a bounded domain to the search limit, as a fraction of the domain's width."""

SEARCH_LIMIT_FACTOR = 1e5
"""The search limits of an unbounded parameter are this multiple of its typical magnitude."""

MAX_EXPONENT = 700
"""`exp` of this is finite in float64."""


class TransformFamily(enum.StrEnum):
    """The map for a domain with two finite ends, with one, or with none."""

    LOGIT = "logit"
    LOG = "log"
    ASINH = "asinh"


@dataclass(frozen=True)
class Transform:
    """An increasing map between values and positions. With `z = (value - origin) / unit`, the position is:

        LOGIT:  log(z + LOGIT_LOWER_OFFSET) - log(1 - z + LOGIT_UPPER_OFFSET)
        LOG:    sign(unit) * log(z + LOG_OFFSET)
        ASINH:  asinh(z)

    Attributes:
        origin: The lower end of the domain (LOGIT), its only finite end (LOG), or a central value (ASINH).
        unit: The width of the domain (LOGIT), or a typical distance from `origin`. It is negative for a domain that is
            bounded only above.
        limits: The minimum and maximum value to search. Both are finite.
        typical_range: The interval of values from which initial points are drawn.
        domain_bounds: What `limits` represent: the domain's ends, which may be open or infinite, or narrower bounds.
        regularization: 1 for the maps above, or 0 for the plain logit, logarithm and identity.
    """

    family: TransformFamily
    origin: float
    unit: float
    limits: tuple[float, float]
    typical_range: tuple[float, float]
    domain_bounds: tuple[float, float]
    regularization: float = 1.0

    @classmethod
    def from_domain(cls, domain: Interval, payoff_power: int | None, min_payoff: float, max_payoff: float) -> Self:
        """Return the transform of a parameter whose unit is `payoff ** payoff_power`, or is unknown if that is None."""
        lower = domain.lower
        upper = domain.upper
        if math.isfinite(lower) and math.isfinite(upper):
            width = upper - lower
            margin = OPEN_END_MARGIN * width
            limits = (lower + margin * domain.open_lower, upper - margin * domain.open_upper)
            typical_range = (lower + 0.004 * width, upper - 0.02 * width)
            return cls(TransformFamily.LOGIT, lower, width, limits, typical_range, (lower, upper))

        payoff_magnitude = max(abs(min_payoff), abs(max_payoff)) or 1.0
        payoff_width = (max_payoff - min_payoff) or payoff_magnitude
        powers = [-1, 0, 1] if payoff_power is None else [payoff_power]
        magnitudes = [base**power for base in (payoff_magnitude, payoff_width) for power in powers]
        if math.isfinite(lower) or math.isfinite(upper):
            origin, sign = (lower, 1) if math.isfinite(lower) else (upper, -1)
            min_distance = min(magnitudes) * 0.2
            max_distance = max(magnitudes) * (300 if payoff_power == 1 else 60)
            limit_distances = (min_distance / SEARCH_LIMIT_FACTOR, max_distance * SEARCH_LIMIT_FACTOR)
            lower_limit, typical_lower, typical_upper, upper_limit = sorted(
                origin + sign * distance for distance in (min_distance, max_distance, *limit_distances)
            )
            limits = (lower_limit, upper_limit)
            typical_range = (typical_lower, typical_upper)
            return cls(TransformFamily.LOG, origin, sign * min_distance, limits, typical_range, (lower, upper))

        if payoff_power == 1:
            origin = (min_payoff + max_payoff) / 2
            unit = payoff_width / 2
            typical_range = (min_payoff - payoff_width, max_payoff + payoff_width)
        else:
            origin = 0.0
            unit = min(magnitudes)
            typical_range = (-3 * max(magnitudes), 3 * max(magnitudes))
        radius = SEARCH_LIMIT_FACTOR * max(magnitudes)
        limits = (origin - radius, origin + radius)
        return cls(TransformFamily.ASINH, origin, unit, limits, typical_range, (lower, upper))

    def with_limits(self, lower: float, upper: float) -> Self:
        """Return a copy with these search limits. A limit that changes becomes the domain bound too."""
        typical_range = (max(self.typical_range[0], lower), min(self.typical_range[1], upper))
        if typical_range[0] >= typical_range[1]:
            typical_range = (lower, upper)
        bounds = (
            self.domain_bounds[0] if lower == self.limits[0] else lower,
            self.domain_bounds[1] if upper == self.limits[1] else upper,
        )
        return dataclasses.replace(self, limits=(lower, upper), typical_range=typical_range, domain_bounds=bounds)

    def map_limits_to_domain_bounds(self, values: np.ndarray) -> np.ndarray:
        """Replace each value at a search limit with the bound that the limit represents, such as infinity."""
        return np.select([values <= self.limits[0], values >= self.limits[1]], self.domain_bounds, values)

    def to_position(self, value: ArrayLike) -> np.ndarray:
        standardized = (np.asarray(value, float) - self.origin) / self.unit
        if self.family == TransformFamily.ASINH:
            return np.arcsinh(standardized) if self.regularization else standardized
        with np.errstate(divide="ignore"):
            logarithm = np.log(standardized + self._lower_offset)
            if self.family == TransformFamily.LOG:
                return logarithm * np.sign(self.unit)
            return logarithm - np.log(1 - standardized + self.regularization * LOGIT_UPPER_OFFSET)

    def to_value[Array: AnyArray](self, position: Array) -> Array:
        """Invert `to_position`, and clip the result to `limits`, which rounding could exceed."""
        xp = get_array_namespace(position)
        value = self.origin + self.unit * self._to_standardized(position)[0]
        lower, upper = self.limits
        return xp.where(value < lower, lower, xp.where(value > upper, upper, value))

    def compute_derivative(self, position: np.ndarray) -> np.ndarray:
        """Return the derivative of the value with respect to the position."""
        return np.asarray(self.unit * self._to_standardized(position)[1])

    @property
    def _lower_offset(self) -> float:
        return self.regularization * (LOGIT_LOWER_OFFSET if self.family == TransformFamily.LOGIT else LOG_OFFSET)

    def _to_standardized(self, position: AnyArray) -> tuple[AnyArray, AnyArray]:
        """Return `z` and its derivative with respect to `position`."""
        xp = get_array_namespace(position)
        if self.family == TransformFamily.ASINH:
            return (xp.sinh(position), xp.cosh(position)) if self.regularization else (position, xp.ones_like(position))
        if self.family == TransformFamily.LOG:
            sign = math.copysign(1, self.unit)
            exponential = xp.exp(xp.minimum(sign * position, MAX_EXPONENT))
            return exponential - self._lower_offset, sign * exponential
        width = 1 + self._lower_offset + self.regularization * LOGIT_UPPER_OFFSET
        logistic = 1 / (1 + xp.exp(xp.minimum(-position, MAX_EXPONENT)))
        return width * logistic - self._lower_offset, width * logistic * (1 - logistic)
