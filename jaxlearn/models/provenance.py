"""The record of the model, settings and software versions that a result needs to be reproduced."""

import dataclasses
import hashlib
import json
import platform
from collections.abc import Collection
from typing import Any

import jax
import numpy as np

from jaxlearn.core.game_report import format_game_title, format_player_name
from jaxlearn.core.rule import Rule
from jaxlearn.core.stochastic_game import StochasticGame
from jaxlearn.core.variable_game import VariableGame
from jaxlearn.core.version import __version__
from jaxlearn.models import parameter_names
from jaxlearn.models.spec import ModelSpec

MAX_LISTED_PAYOFFS = 4096

type Provenance = dict[str, Any]
"""JSON data. Sweep stores compare these entries, so their keys must not change."""


def build_provenance(model: ModelSpec, varied_names: Collection[str] = (), **settings: object) -> Provenance:
    """The provenance of a result of `model`. The parameters in `varied_names` have no single value and are omitted."""
    game = model.game
    varied = dict.fromkeys([*varied_names, *model.per_agent_names])
    payoffs = np.array(game.all_payoffs if game.change_rounds or isinstance(game, StochasticGame) else game.payoffs)
    is_varied = bool(parameter_names.select_by_owner(varied, "game"))
    lists_payoffs = payoffs.size <= MAX_LISTED_PAYOFFS and not is_varied
    return {
        **{name: value for name, value in settings.items() if value is not None},
        "model": type(model).__name__,
        **model.get_extra_provenance(),
        "game": {
            "name": game.name,
            "players": list(game.players),
            **({"noise": game.noise, "phases": len(game.phases)} if isinstance(game, VariableGame) else {}),
            **(_describe_states(game, is_varied) if isinstance(game, StochasticGame) else {}),
            "actions": [list(actions) for actions in game.actions],
            "payoffs": payoffs.tolist() if lists_payoffs else None,
        },
        "rules": [
            describe_rule(rule, parameter_names.select_by_owner(varied, player))
            for player, rule in enumerate(model.rules)
        ],
        "parameters": {
            name: np.asarray(parameter.value).tolist()
            for name, parameter in parameter_names.get_parameters(model).items()
            if parameter.value is not None and name not in varied
        },
        "versions": {
            "jaxlearn": __version__,
            "jax": jax.__version__,
            "numpy": np.__version__,
            "python": platform.python_version(),
        },
    }


def _describe_states(game: StochasticGame, is_varied: bool) -> Provenance:
    """The digest covers the transitions and the payoffs by next state, which the expected payoffs do not determine."""
    arrays = np.array([game.transitions, *game.transition_payoffs], "<f8")
    digest = None if is_varied else hashlib.sha256(arrays.tobytes()).hexdigest()
    return {"states": list(game.states), "start": np.asarray(game.start).tolist(), "transition_digest": digest}


def to_netcdf_attributes(record: Provenance) -> dict[str, str | int | float]:
    """`record` with each value that is neither a string nor a number encoded as JSON."""
    return {
        name: value if isinstance(value, str | int | float) and not isinstance(value, bool) else json.dumps(value)
        for name, value in record.items()
    }


def format_model_lines(record: Provenance) -> list[str]:
    """The game's title, followed by `format_player_lines`."""
    game_parameters = parameter_names.select_by_owner(record["parameters"], "game")
    return [format_game_title(record["game"]["name"], game_parameters), *format_player_lines(record)]


def format_player_lines(record: Provenance) -> list[str]:
    """A line on the population, if any, then a line with each player's rule and non-uniform start."""
    lines = []
    if population := record.get("population"):
        per_agent_names = ", ".join(population["set_by_agent"])
        suffix = f"; set for each agent: {per_agent_names}" if per_agent_names else ""
        sizes = " and ".join(f"{size:,}" for size in population["sizes"])
        lines.append(f"  {sizes} agents, matching: {population['matching']}{suffix}")
    for player, rule in enumerate(record["rules"]):
        start = record["parameters"].get(f"{player}.start", [])
        suffix = f" from ({', '.join(f'{probability:g}' for probability in start)})" if len(set(start)) > 1 else ""
        lines.append(f"  {format_player_name(record['game']['players'], player)}: {rule}{suffix}")
    return lines


def describe_rule(rule: Rule, varied_names: Collection[str] = ()) -> str:
    """`rule` as a constructor call on one line, with `...` for the parameters in `varied_names`."""

    def format_value(value: object) -> str:
        if isinstance(value, Rule):
            return describe_rule(value, varied_names)
        if callable(value) or type(value).__repr__ is object.__repr__:  # The default repr holds a memory address.
            return getattr(value, "__qualname__", type(value).__name__)
        return repr(value.tolist() if hasattr(value, "tolist") else value)

    values = {field.name: getattr(rule, field.name) for field in dataclasses.fields(rule)}
    arguments = {name: format_value(value) for name, value in values.items() if value is not None}
    arguments |= {name: "..." for name in values if name in varied_names}
    return f"{type(rule).__name__}({', '.join(f'{name}={text}' for name, text in arguments.items())})"
