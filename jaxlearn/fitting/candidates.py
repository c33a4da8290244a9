"""Resolve the arguments that `compare` and `recover_models` share into the arguments of `fit` for each rule."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from typing import Any

from jaxlearn.core.errors import InputError, make_unknown_name_error, truncate_repr
from jaxlearn.core.parameters import get_rule_parameters
from jaxlearn.core.rule import Rule
from jaxlearn.fitting.likelihood.requirements import validate_rule
from jaxlearn.fitting.parameters.space import get_default_free, validate_parameter_mapping


def name_rules(rules: object) -> dict[str, Rule]:
    """Return `rules` as a dict by name. Rules in a list take their class names, with a number added to duplicates."""
    if isinstance(rules, str) or not isinstance(rules, Collection) or not rules:
        raise InputError(f"rules must be a non-empty list or dict of rules, not {truncate_repr(rules)}.")
    if isinstance(rules, Mapping):
        return {str(name): validate_rule(rule) for name, rule in rules.items()}
    rule_list = [validate_rule(rule) for rule in rules]
    names = [_get_rule_name(rule) for rule in rule_list]
    name_counts = Counter(names)
    return {
        name if name_counts[name] == 1 else f"{name} {names[: index + 1].count(name)}": rule
        for index, (name, rule) in enumerate(zip(names, rule_list))
    }


def resolve_free_parameters(
    rules: Mapping[str, Rule], free: Iterable[str] | Mapping[str, Iterable[str]] | None, also_free: Iterable[str] = ()
) -> dict[str, list[str]]:
    """Return the names of the parameters to estimate, by rule name. `free` and `also_free` are as in `compare`."""
    free_by_rule = free if isinstance(free, Mapping) else {}
    shared_names = None if free is None or isinstance(free, Mapping) else _list_names(free)
    extra_names = _list_names(also_free)
    if unknown_rules := free_by_rule.keys() - rules.keys():
        raise make_unknown_name_error("rule in free:", unknown_rules.pop(), rules)
    for name in [*(shared_names or ()), *extra_names]:
        if not any(_has_parameter(rule, name) for rule in rules.values()):
            known_names = dict.fromkeys(key for rule in rules.values() for key in get_rule_parameters(rule))
            raise make_unknown_name_error("parameter", name, known_names)
    free_names = {}
    for rule_name, rule in rules.items():
        if shared_names is None:
            names = _list_names(free_by_rule.get(rule_name, get_default_free(rule)))
        else:
            names = [name for name in shared_names if _has_parameter(rule, name)]
        free_names[rule_name] = names + [name for name in extra_names if _has_parameter(rule, name)]
    return free_names


def pop_bounds_and_priors(options: dict[str, Any], free_names: Mapping[str, list[str]]) -> dict[str, dict[str, Any]]:
    """Remove `bounds` and `priors` from `options`, and return them by rule name, restricted to its free parameters."""
    all_free_names = dict.fromkeys(name for names in free_names.values() for name in names)
    popped = {option: options.pop(option, None) or {} for option in ("bounds", "priors")}
    for option, values in popped.items():
        validate_parameter_mapping(option, values, all_free_names)
    return {
        rule: {option: {name: values[name] for name in names if name in values} for option, values in popped.items()}
        for rule, names in free_names.items()
    }


def _get_rule_name(rule: Rule) -> str:
    """Return the class name, followed by those of any wrapped rules, as in `"Tremble(Cross)"`."""
    wrapped_names = [_get_rule_name(value) for value in vars(rule).values() if isinstance(value, Rule)]
    return f"{type(rule).__name__}({', '.join(wrapped_names)})" if wrapped_names else type(rule).__name__


def _list_names(names: Iterable[str]) -> list[str]:
    return [names] if isinstance(names, str) else list(names)


def _has_parameter(rule: Rule, name: str) -> bool:
    """`name` may have a role prefix, as in `"0.rate"`."""
    return str(name).rpartition(".")[2] in {*get_rule_parameters(rule), "start"}
