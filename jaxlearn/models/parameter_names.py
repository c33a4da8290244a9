"""Look up, validate and assign a model's parameters by name.

A full name is `"<owner>.<parameter>"`, where the owner is a player's index or `game`: `"0.rate"`, `"game.win"`. A name
with no owner, such as `"rate"`, refers to that parameter of every player who has it.
"""

from collections.abc import Collection, Mapping

import numpy as np

from jaxlearn.core.arrays import copy_read_only, is_traced
from jaxlearn.core.domains import REAL, SIMPLEX, Simplex, to_float_array
from jaxlearn.core.errors import InputError, make_unknown_name_error
from jaxlearn.core.parameters import Parameter, get_rule_parameters, replace_fields, replace_rule_parameters
from jaxlearn.core.types import AnyArray, ParameterValues, Scalar
from jaxlearn.models.spec import ModelSpec

PLACEHOLDER_VALUE = 0.5


def get_player_index(full_name: str) -> int:
    """The player who owns a parameter: 1 for `"1.rate"`."""
    return int(full_name.partition(".")[0])


def select_by_owner[Value](values: Mapping[str, Value], owner: int | str) -> dict[str, Value]:
    """The entries of `values` that belong to `owner`, a player's index or `"game"`, without that prefix."""
    prefix = f"{owner}."
    return {name.removeprefix(prefix): value for name, value in values.items() if name.startswith(prefix)}


def get_parameters(model: ModelSpec) -> dict[str, Parameter]:
    """Every parameter by full name, except those that have a value for each agent."""
    parameters: dict[str, Parameter] = {}
    for player, (rule, start) in enumerate(zip(model.rules, model.start)):
        player_parameters = get_rule_parameters(rule) | {"start": Parameter(SIMPLEX, start)}
        parameters |= {f"{player}.{name}": parameter for name, parameter in player_parameters.items()}
    parameters = {name: parameter for name, parameter in parameters.items() if name not in model.per_agent_names}
    return parameters | {f"game.{name}": Parameter(REAL, value) for name, value in model.game.parameters.items()}


def find_parameters(model: ModelSpec, name: str) -> dict[str, Parameter]:
    """The parameters that `name` refers to, by full name. Raises `InputError` if there are none."""
    parameters = get_parameters(model)
    if name in parameters:
        return {name: parameters[name]}
    if any(name in (full_name, _remove_player_prefix(full_name)) for full_name in model.per_agent_names):
        raise InputError(f"{name} is set for each agent, so it cannot be set for all.")
    matches = {
        full_name: parameter for full_name, parameter in parameters.items() if _remove_player_prefix(full_name) == name
    }
    if matches:
        return matches
    if any(name in vars(rule) for rule in model.rules) or name in ("size", "game.players"):
        raise InputError(f"{name} determines the model's structure, so it cannot vary. Make a model for each value.")
    raise make_unknown_name_error(
        "parameter", name, dict.fromkeys([*map(_remove_player_prefix, parameters), *parameters])
    )


def expand_names[Value](model: ModelSpec, values: Mapping[str, Value]) -> dict[str, tuple[str, Value]]:
    """For each full name that `values` sets, its key in `values` and its value. `"0.rate"` overrides `"rate"`."""
    parameters = get_parameters(model)
    names_by_precedence = sorted(values, key=lambda name: name in parameters)
    return {
        full_name: (name, values[name])
        for name in names_by_precedence
        for full_name in ([name] if name in parameters else find_parameters(model, name))
    }


def validate_values(model: ModelSpec, values: Mapping[str, object]) -> ParameterValues:
    """One value for each full name that `values` sets, validated against the parameter's domain."""
    parameters = get_parameters(model)
    validated: ParameterValues = {}
    for full_name, (name, value) in expand_names(model, values).items():
        domain = parameters[full_name].domain
        if isinstance(domain, Simplex) and not is_traced(value):
            validated[full_name] = copy_read_only(validate_value_array(model, full_name, name, [value])[0])
        else:
            validated[full_name] = domain.validate_value(name, value)
    return validated


def validate_value_array(model: ModelSpec, full_name: str, name: str, values: object) -> np.ndarray:
    """Several values of the parameter `full_name`, along the first axis. Error messages call it `name`.

    For a vector of probabilities, a single number is the probability of the first action.
    """
    domain = get_parameters(model)[full_name].domain
    array = to_float_array(name, values)
    if not isinstance(domain, Simplex):
        if array.ndim != 1:
            raise InputError(f"The values of {name} must be a flat list of numbers, not of shape {array.shape}.")
        return domain.validate_array(name, array)
    player = get_player_index(full_name)
    action_count = model.game.shape[player]
    if array.ndim == 1:
        return domain.expand_first_probability(name, array, action_count)
    if array.shape[1:] != (action_count,):
        raise InputError(f"{name} needs {action_count} probabilities for player {player}, not shape {array.shape[1:]}.")
    return domain.validate_array(name, array)


def fill_optional_parameters[AnyModel: ModelSpec](model: AnyModel, full_names: Collection[str]) -> AnyModel:
    """`model` with a placeholder in each parameter of `full_names` that is `None`. The caller assigns real values."""
    if not full_names:
        return model
    placeholders = {
        full_name: model.start[get_player_index(full_name)] if isinstance(domain, Simplex) else PLACEHOLDER_VALUE
        for full_name, (domain, value) in get_parameters(model).items()
        if value is None and full_name in full_names
    }
    return assign_parameters(model, placeholders)


def assign_parameters[AnyModel: ModelSpec](model: AnyModel, values: Mapping[str, AnyArray | Scalar]) -> AnyModel:
    """`model` with `values`, keyed by full name. They are not validated, so they may be traced or batched."""
    player_values = [select_by_owner(values, player) for player in range(len(model.rules))]
    return replace_fields(
        model,
        game=replace_fields(model.game, parameters=model.game.parameters | select_by_owner(values, "game")),
        rules=tuple(map(replace_rule_parameters, model.rules, player_values)),
        start=tuple(changes.get("start", start) for changes, start in zip(player_values, model.start)),
    )


def _remove_player_prefix(full_name: str) -> str:
    return full_name if full_name.startswith("game.") else full_name.partition(".")[2]
