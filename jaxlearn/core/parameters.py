"""Read and replace a rule's parameters by name, including those of the rules that it wraps."""

import copy
import dataclasses
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from jaxlearn.core.domains import Domain
from jaxlearn.core.rule import Rule, get_field_domain


class Parameter(NamedTuple):
    """A parameter's domain and its current value, which is `None` for an optional parameter that is not set."""

    domain: Domain
    value: Any


def replace_fields[Module](module: Module, **fields: object) -> Module:
    """A copy of a frozen module with new `fields`. They are not validated, so they may be traced or batched."""
    result = copy.copy(module)
    for name, value in fields.items():
        object.__setattr__(result, name, value)
    return result


def get_rule_parameters(rule: Rule) -> dict[str, Parameter]:
    """The parameters of `rule` by name. Those of a wrapped rule come first, and the wrapper's shadow them."""
    parameters: dict[str, Parameter] = {}
    for field, value in _iterate_fields(rule):
        if isinstance(value, Rule):
            parameters = get_rule_parameters(value) | parameters
        elif (domain := get_field_domain(field, value)) is not None:
            parameters[field.name] = Parameter(domain, value)
    return parameters


def get_field_metadata(rule: Rule) -> dict[str, Mapping[str, Any]]:
    """The metadata of each field of `rule` and of any rule that it wraps. `param` stores its arguments there."""
    metadata: dict[str, Mapping[str, Any]] = {}
    for field, value in _iterate_fields(rule):
        if isinstance(value, Rule):
            metadata = get_field_metadata(value) | metadata
        else:
            metadata[field.name] = field.metadata
    return metadata


def replace_rule_parameters(rule: Rule, values: Mapping[str, object]) -> Rule:
    """A copy of `rule` with the parameters in `values`, which are not validated. Unknown names are ignored."""
    replacements: dict[str, object] = {}
    for field, value in _iterate_fields(rule):
        if isinstance(value, Rule):
            replacements[field.name] = replace_rule_parameters(value, values)
        elif field.name in values:
            replacements[field.name] = values[field.name]
    return replace_fields(rule, **replacements)


def _iterate_fields(rule: Rule) -> Iterator[tuple[dataclasses.Field, object]]:
    return ((field, getattr(rule, field.name)) for field in dataclasses.fields(rule))
