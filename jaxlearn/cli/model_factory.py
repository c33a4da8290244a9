"""Build games, rules and a `Match` from their names and the `--set` values."""

import dataclasses
import inspect
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from jaxlearn import games, rules
from jaxlearn.cli.options import DEFAULT_RULE
from jaxlearn.cli.parsing import Setting
from jaxlearn.core.errors import InputError, make_unknown_name_error, validate_integer
from jaxlearn.core.game import Game
from jaxlearn.core.rule import Rule
from jaxlearn.io.games import read_game
from jaxlearn.io.scripts import run_script
from jaxlearn.io.values import parse_boolean_option
from jaxlearn.models.match import Match
from jaxlearn.models.model import Model

RULE_METHODS = (
    "init",
    "policy",
    "increment",
    "logits",
    "chance",
    "check",
    "state_domain",
    "kinks",
    "get_memory_length",
    "observes_first_round",
    "get_greedy_action",
)


def list_model_files(game_names: Iterable[str], rule_names: Iterable[str] | None) -> list[Path]:
    """List the files that `build_game` and `load_rule_class` read for these names."""
    game_files = [Path(name) for name in game_names if _normalize_name(name) not in games.CATALOGUE]
    return game_files + [path for name in rule_names or () if (path := _get_rule_file(name))]


def build_game(name: str, settings: Mapping[str, Setting]) -> Game:
    """Build the catalog's game `name`, or else read the game file `name`, using the settings prefixed with `game.`."""
    game_settings = _select_by_prefix(settings, "game.")
    if _normalize_name(name) not in games.CATALOGUE:
        return _read_game_file(name, game_settings)
    constructor = games.CATALOGUE[_normalize_name(name)]
    _validate_game_setting_names(game_settings, list(inspect.signature(constructor).parameters), "parameter")
    return constructor(**game_settings)


def _read_game_file(name: str, game_settings: Mapping[str, Setting]) -> Game:
    """A game from a file has no parameters, so `game_settings` are the options of `read_game`."""
    path = Path(name)
    if not (path.suffix or len(path.parts) > 1 or path.is_file()):
        raise InputError(f"{make_unknown_name_error('game', name, games.CATALOGUE)} Or give the path of a game file.")
    option_names = list(inspect.signature(read_game).parameters)[1:]
    _validate_game_setting_names(game_settings, option_names, "option for a game file")
    # Every option is text, but one such as sheet=2024 was parsed as a number.
    read_options: dict[str, Any] = {key: _format_setting(value) for key, value in game_settings.items()}
    return read_game(path, **read_options)


def _validate_game_setting_names(names: Iterable[str], valid_names: Sequence[str], description: str) -> None:
    if unknown_names := set(names).difference(valid_names):
        raise make_unknown_name_error(
            description, f"game.{min(unknown_names)}", [f"game.{name}" for name in valid_names]
        )


def load_rule_class(name: str) -> type[Rule]:
    """Look up the catalog's rule `name`, or load a user's class if `name` is `FILE.py:CLASS`."""
    path = _get_rule_file(name)
    if path is None:
        if name.endswith(".py"):
            raise InputError(f"--rule {name} names no class. Write {name}:CLASS.")
        if _normalize_name(name) not in rules.NAMED_RULES:
            raise make_unknown_name_error("rule", name, rules.NAMED_RULES)
        return rules.NAMED_RULES[_normalize_name(name)]
    if not path.is_file():
        raise InputError(f"There is no file {path}.")
    classes = {
        key: value for key, value in run_script(path).items() if isinstance(value, type) and issubclass(value, Rule)
    }
    class_name = name.rpartition(":")[2]
    if class_name not in classes:
        raise make_unknown_name_error(f"rule in {path}:", class_name, classes)
    _validate_rule_methods(classes[class_name], f"{class_name} in {path}")
    return classes[class_name]


def _get_rule_file(name: str) -> Path | None:
    file_name = name.rpartition(":")[0]
    return Path(file_name).expanduser() if file_name.endswith(".py") else None


def _validate_rule_methods(rule_class: type[Rule], description: str) -> None:
    """Reject a class that lacks an abstract method of `Rule`, or overrides a method with an incompatible signature."""
    if rule_class.__abstractmethods__:
        raise InputError(f"{description} must define {' and '.join(sorted(rule_class.__abstractmethods__))}.")
    for name in RULE_METHODS:
        if inspect.isfunction(method := inspect.getattr_static(rule_class, name)):
            expected = list(inspect.signature(getattr(Rule, name)).parameters)
            try:
                inspect.signature(method, follow_wrapped=False).bind(*expected)
            except TypeError:
                raise InputError(f"{description} must define {name} as {name}({', '.join(expected)}).") from None


def list_player_setting_names(rule_class: type[Rule]) -> list[str]:
    """List the names that `--set` accepts for a player with this rule."""
    names = [field.name for field in dataclasses.fields(rule_class)]
    return list(dict.fromkeys([*names, *["strategy"] * (rule_class is rules.MemoryOne), "epsilon", "start"]))


def validate_setting_names(names: Iterable[str], valid_names: Sequence[str]) -> None:
    """Reject a name that is not in `valid_names`. Names prefixed with `game.` are left to `build_game`."""
    for name in names:
        if name not in valid_names and not name.startswith("game."):
            raise make_unknown_name_error("parameter", name, dict.fromkeys(valid_names))


def build_rule(rule_class: type[Rule], settings: Mapping[str, Setting]) -> Rule:
    """Build a rule from the `settings` that are its fields. If it has no field `epsilon`, that one adds a `Tremble`."""
    fields = {field.name: field for field in dataclasses.fields(rule_class)}
    for name, parameter in inspect.signature(rule_class).parameters.items():
        if name in fields and name not in settings and parameter.default is parameter.empty:
            raise InputError(f"{rule_class.__name__}'s {name} has no default. Give it with --set {name}=VALUE.")
    arguments = {name: _convert_setting(value, fields[name]) for name, value in settings.items() if name in fields}
    if rule_class is rules.MemoryOne and "strategy" in settings:
        arguments["probabilities"] = settings["strategy"]
    rule = rule_class(**arguments)
    if "epsilon" in settings and "epsilon" not in fields:
        return rules.Tremble(rule, settings["epsilon"])  # type: ignore[arg-type]  # Tremble validates it.
    return rule


def _convert_setting(value: Setting, field: dataclasses.Field) -> Setting | bool | int:
    """Convert `value` to the type of `field`, if that is `bool`, `int` or `str`."""
    if field.type in (bool, "bool") or isinstance(field.default, bool):
        return parse_boolean_option(field.name, value)
    if field.type in (int, "int") and "domain" not in field.metadata:
        return validate_integer(field.name, value, -(2**63), 2**63)
    return _format_setting(value) if field.type in (str, "str") and isinstance(value, float) else value


def _format_setting(value: Setting) -> str:
    return str(value).removesuffix(".0") if isinstance(value, float) else str(value)


def build_match(game_name: str, rule_names: Sequence[str] | None, settings: Mapping[str, Setting]) -> Model:
    """Build a `Match`. A setting prefixed with a player's index, as in `0.rate`, overrides the unprefixed one."""
    game = build_game(game_name, settings)
    rule_classes = [load_rule_class(name) for name in rule_names or [DEFAULT_RULE]]
    if len(rule_classes) not in (1, game.n_players):
        raise InputError(
            f"--rule is given {len(rule_classes)} times for {game.n_players} players. Give it once, or once per player."
        )
    rule_classes *= game.n_players // len(rule_classes)
    names_by_player = [list_player_setting_names(rule_class) for rule_class in rule_classes]
    valid_names = [name for names in names_by_player for name in names]
    valid_names += [f"game.{name}" for name in game.parameters]
    valid_names += [f"{player}.{name}" for player, names in enumerate(names_by_player) for name in names]
    validate_setting_names(settings, valid_names)

    # Probability vectors are set on the model, which knows the number of actions and so accepts a single probability.
    vectors = {name: value for name, value in settings.items() if name.split(".")[-1] in ("start", "probabilities")}
    rule_settings = {name: value for name, value in settings.items() if name not in vectors}
    player_rules = [
        build_rule(rule_class, rule_settings | _select_by_prefix(rule_settings, f"{player}."))
        for player, rule_class in enumerate(rule_classes)
    ]
    return Match(game, player_rules).replace(vectors)


def _select_by_prefix(settings: Mapping[str, Setting], prefix: str) -> dict[str, Setting]:
    """Select the settings whose names start with `prefix`, and remove the prefix."""
    return {name.removeprefix(prefix): value for name, value in settings.items() if name.startswith(prefix)}


def _normalize_name(name: str) -> str:
    return name.lower().replace("_", "-")
