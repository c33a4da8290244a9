"""Coordinates: the scalars that a fit estimates, and how they combine into a rule's parameters."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from jaxlearn.core.arrays import get_array_namespace
from jaxlearn.core.domains import Simplex
from jaxlearn.core.errors import InputError
from jaxlearn.core.parameters import Parameter, get_field_metadata
from jaxlearn.core.rule import Rule, Seat
from jaxlearn.core.types import AnyArray, ParameterValues
from jaxlearn.fitting.parameters.priors import Prior
from jaxlearn.fitting.parameters.tabular import has_maximum_kinks
from jaxlearn.fitting.parameters.transforms import Transform, TransformFamily

MIN_DENSE_KINK_COUNT = 32

PROBABILITY_TRANSFORM = Transform(
    TransformFamily.LOGIT,
    origin=0.0,
    unit=1.0,
    limits=(1e-9, 1 - 1e-9),
    typical_range=(0.15, 0.85),
    domain_bounds=(0.0, 1.0),
)


class RoleSpec(NamedTuple):
    """A player role's rule, the labels of its actions, and its seat in each game of the data."""

    rule: Rule
    actions: tuple[str, ...]
    seats: list[Seat]


class Slot(NamedTuple):
    """The parameter that a coordinate sets.

    Attributes:
        field: The name of the rule's field, or `"start"`.
        component: None for a scalar. For a probability vector, the index `i` of an action: the coordinate is the
            probability of action `i` given that no earlier action is chosen (the stick-breaking parameterization).
    """

    field: str
    component: int | None = None


@dataclass(frozen=True, eq=False)
class Coordinate:
    """One free scalar, shared by the players in `roles`.

    Attributes:
        name: Its column in a fit's table.
        initial_value: Its value in the rule that the caller passed, if set.
        kinks: The sorted values at which the likelihood is not differentiable.
        has_unlisted_kinks: Whether it has many more, whose values depend on the data and the other parameters.
    """

    name: str
    slot: Slot
    roles: tuple[int, ...]
    transform: Transform
    initial_value: float | None
    kinks: np.ndarray
    prior: Prior | None = None
    has_unlisted_kinks: bool = False

    @property
    def has_dense_kinks(self) -> bool:
        """Whether the kinks are so many that each is small, as for an aspiration with continuous payoffs."""
        return self.has_unlisted_kinks or self.kinks.size >= MIN_DENSE_KINK_COUNT

    @property
    def interior_kinks(self) -> np.ndarray:
        """The kinks that are strictly between the search limits."""
        lower, upper = self.transform.limits
        return self.kinks[(self.kinks > lower) & (self.kinks < upper)]


def build_coordinates(name: str, field: str, parameter: Parameter, roles: Mapping[int, RoleSpec]) -> list[Coordinate]:
    """Return the coordinates of the free parameter `name`, which sets `field` in `roles`.

    A scalar has one coordinate, and a vector of `n` probabilities has `n - 1`.
    """
    first_role = next(iter(roles.values()))
    if isinstance(parameter.domain, Simplex):
        if len({len(role.actions) for role in roles.values()}) > 1:
            raise InputError(
                f"free={name!r} is shared by roles with different numbers of actions. Free it for each role, as in "
                f"'0.{field}'."
            )
        actions = first_role.actions
        coordinates = []
        for index, action in enumerate(actions[:-1]):
            condition = f"|not {','.join(actions[:index])}" if index else ""
            label = name if len(actions) == 2 else f"{name}[{action}{condition}]"
            uniform_value = 1 / (len(actions) - index)
            slot = Slot(field, index)
            coordinates.append(Coordinate(label, slot, tuple(roles), PROBABILITY_TRANSFORM, uniform_value, np.zeros(0)))
        return coordinates

    players = [(role.rule, seat) for role in roles.values() for seat in role.seats]
    min_payoff = min(float(seat.lowest) for _, seat in players)
    max_payoff = max(float(seat.highest) for _, seat in players)
    kinks = np.unique(np.concatenate([np.ravel(rule.kinks(seat).get(field, [])) for rule, seat in players]))
    payoff_power = get_field_metadata(first_role.rule)[field].get("payoff_power")
    transform = Transform.from_domain(parameter.domain, payoff_power, min_payoff, max_payoff)
    has_unlisted_kinks = any(has_maximum_kinks(role.rule, field) for role in roles.values())
    return [Coordinate(name, Slot(field), tuple(roles), transform, parameter.value, kinks, None, has_unlisted_kinks)]


def assemble_parameters(slots: Sequence[Slot], values: Sequence[AnyArray]) -> ParameterValues:
    """Return parameters by field name, from a value for each slot. Probability vectors get a new last axis."""
    parameters = {}
    for field, entries in itertools.groupby(zip(slots, values), lambda entry: entry[0].field):
        (slot, value), *later_entries = entries
        if slot.component is not None:
            probabilities = [value]
            remainder = 1 - value
            for _, conditional_probability in later_entries:
                probabilities.append(remainder * conditional_probability)
                remainder = remainder * (1 - conditional_probability)
            value = get_array_namespace(remainder).stack([*probabilities, remainder], -1)
        parameters[field] = value
    return parameters
