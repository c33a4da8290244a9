"""The parameter space of a fit, built from its `free`, `bounds` and `priors` arguments."""

import functools
import itertools
import warnings
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from jaxlearn.core.domains import SIMPLEX
from jaxlearn.core.errors import InputError, make_unknown_name_error, truncate_repr
from jaxlearn.core.parameters import Parameter, get_field_metadata, get_rule_parameters, replace_rule_parameters
from jaxlearn.core.rule import Rule
from jaxlearn.core.types import ParameterValues
from jaxlearn.fitting.parameters.bounds import apply_bounds_and_prior, restrict_to_feasible_box
from jaxlearn.fitting.parameters.coordinates import Coordinate, RoleSpec, Slot, assemble_parameters, build_coordinates
from jaxlearn.fitting.parameters.priors import parse_prior
from jaxlearn.fitting.parameters.transforms import Transform
from jaxlearn.rules.fixed import Fixed

type CoordinateArray = Float[np.ndarray, "coordinates ..."]


class RoleCoordinates(NamedTuple):
    """The indices in a `ParameterSpace` of the coordinates that one role uses, and their slots."""

    indices: tuple[int, ...]
    slots: tuple[Slot, ...]


@dataclass(frozen=True, eq=False)
class ParameterSpace:
    """The box of coordinates that a fit searches. `Transform` defines a coordinate's position and value.

    Attributes:
        has_rule_constraints: Whether `Rule.check` rejected some values, as that of `Cross` rejects large rates. The
            box may then contain infeasible points.
    """

    coordinates: tuple[Coordinate, ...]
    has_rule_constraints: bool = False

    def __len__(self) -> int:
        return len(self.coordinates)

    @property
    def names(self) -> list[str]:
        return [coordinate.name for coordinate in self.coordinates]

    @functools.cached_property
    def transforms(self) -> tuple[Transform, ...]:
        return tuple(coordinate.transform for coordinate in self.coordinates)

    @property
    def has_kinks(self) -> bool:
        return any(coordinate.kinks.size for coordinate in self.coordinates)

    @functools.cached_property
    def position_bounds(self) -> Float[np.ndarray, "2 coordinates"]:
        """The positions of the lower and upper search limits."""
        return np.reshape([transform.to_position(transform.limits) for transform in self.transforms], (-1, 2)).T

    def to_values(self, positions: CoordinateArray) -> CoordinateArray:
        return self._map_transforms(Transform.to_value, positions)

    def to_positions(self, values: CoordinateArray) -> CoordinateArray:
        return self._map_transforms(Transform.to_position, values)

    def compute_derivatives(self, positions: CoordinateArray) -> CoordinateArray:
        """Return the derivative of each value with respect to its position."""
        return self._map_transforms(Transform.compute_derivative, positions)

    def map_limits_to_domain_bounds(self, values: CoordinateArray) -> CoordinateArray:
        return self._map_transforms(Transform.map_limits_to_domain_bounds, values)

    def compute_quantiles(self, values: CoordinateArray, levels: Sequence[float]) -> CoordinateArray:
        """Return quantiles over axis 1 of `values`, skipping NaN, with the levels on axis 1.

        A search limit counts as the domain bound that it represents, so a quantile adjacent to infinity is infinite.
        """
        with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
            lower, linear, upper = (
                self.map_limits_to_domain_bounds(np.nanquantile(values, levels, 1, method=method).swapaxes(0, 1))
                for method in ("lower", "linear", "higher")
            )
        return np.select([np.isinf(lower), np.isinf(upper)], [lower, upper], linear)

    def get_role_coordinates(self, role: int) -> RoleCoordinates:
        indices = tuple(index for index, coordinate in enumerate(self.coordinates) if role in coordinate.roles)
        return RoleCoordinates(indices, tuple(self.coordinates[index].slot for index in indices))

    def get_role_parameters(self, role: int, values: CoordinateArray) -> ParameterValues:
        """Return the free parameters of `role` by field name, given the `values` of all coordinates."""
        indices, slots = self.get_role_coordinates(role)
        return assemble_parameters(slots, [values[index] for index in indices])

    def _map_transforms(
        self, method: Callable[[Transform, np.ndarray], np.ndarray], array: CoordinateArray
    ) -> CoordinateArray:
        if not self.coordinates:
            return array
        return np.stack([method(transform, row) for transform, row in zip(self.transforms, array)])


def get_default_free(rule: Rule) -> list[str]:
    """Return the names that `fit` estimates if `free` is None. They exclude the probabilities of `Fixed`."""
    declarations = get_field_metadata(rule)
    fixed_probabilities = get_field_metadata(Fixed())["probabilities"]
    return [
        name
        for name, (_, value) in get_rule_parameters(rule).items()
        if declarations[name] is not fixed_probabilities
        and (value is not None if declarations[name].get("free") is None else declarations[name]["free"])
    ]


def list_default_free(rules: Iterable[Rule]) -> list[str]:
    """Return the names that any of `rules` estimates by default."""
    return list(dict.fromkeys(name for rule in rules for name in get_default_free(rule)))


def list_fittable_parameters(rule: Rule) -> dict[str, Parameter]:
    """Return the parameters of `rule`, and the initial probabilities `"start"`."""
    return get_rule_parameters(rule) | {"start": Parameter(SIMPLEX, None)}


def build_space(
    roles: Mapping[int, RoleSpec],
    free: str | Iterable[str],
    bounds: Mapping[str, object] | None = None,
    priors: Mapping[str, object] | None = None,
) -> ParameterSpace:
    """Return the space of the parameters in `free`. A name such as `"0.rate"` overrides `"rate"` for role 0."""
    coordinates = _build_free_coordinates(roles, free)
    names = [coordinate.name for coordinate in coordinates]
    bounds = bounds or {}
    priors = priors or {}
    validate_parameter_mapping("bounds", bounds, names)
    validate_parameter_mapping("priors", priors, names)
    bounded_space = ParameterSpace(
        tuple(
            apply_bounds_and_prior(coordinate, bounds.get(name), parse_prior(name, priors.get(name)))
            for name, coordinate in zip(names, coordinates)
        )
    )

    constrained_roles = {role: spec for role, spec in roles.items() if type(spec.rule).check is not Rule.check}

    def validate_values(values: np.ndarray) -> None:
        for role, spec in constrained_roles.items():
            rule = replace_rule_parameters(spec.rule, bounded_space.get_role_parameters(role, values))
            for seat in spec.seats:
                rule.check(seat)

    return ParameterSpace(*restrict_to_feasible_box(bounded_space.coordinates, validate_values))


def validate_parameter_mapping(argument: str, mapping: object, free: Collection[str]) -> None:
    """Raise `InputError` unless `mapping`, the value of `argument`, is a dict whose keys are all in `free`."""
    if not isinstance(mapping, Mapping):
        raise InputError(f"{argument} must be a dict by parameter, not {truncate_repr(mapping)}.")
    if unknown_names := mapping.keys() - free:
        raise make_unknown_name_error(f"free parameter in {argument}:", unknown_names.pop(), free)


def _build_free_coordinates(roles: Mapping[int, RoleSpec], free: str | Iterable[str]) -> list[Coordinate]:
    if not isinstance(free, Iterable):
        raise InputError(f"free must be a parameter's name or a list of names, not {truncate_repr(free)}.")
    names = list(dict.fromkeys([free] if isinstance(free, str) else free))
    parameters = {role: list_fittable_parameters(spec.rule) for role, spec in roles.items()}
    coordinates = []
    for name in names:
        field = str(name).rpartition(".")[2]
        matching_roles = {
            role: spec
            for role, spec in roles.items()
            if field in parameters[role] and name == (f"{role}.{field}" if f"{role}.{field}" in names else field)
        }
        if not matching_roles:
            valid_names = list(itertools.chain(*parameters.values()))
            if len(roles) > 1:
                valid_names += [f"{role}.{key}" for role in roles for key in parameters[role]]
            raise make_unknown_name_error("parameter", name, dict.fromkeys(valid_names))
        coordinates += build_coordinates(name, field, parameters[next(iter(matching_roles))][field], matching_roles)
    return coordinates
