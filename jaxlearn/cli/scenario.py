"""Build a model from all model options, including populations, payoff noise and payoff changes."""

from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from jaxlearn import games
from jaxlearn.cli.model_factory import build_game, build_match, list_model_files
from jaxlearn.cli.parsing import Setting, parse_assignments, parse_number, parse_setting
from jaxlearn.core.errors import InputError, make_unknown_name_error
from jaxlearn.core.game import Game
from jaxlearn.core.variable_game import VariableGame
from jaxlearn.io.adjacency import read_adjacency
from jaxlearn.models.match import Match
from jaxlearn.models.model import Model
from jaxlearn.models.population import Population
from jaxlearn.models.validation.population_arguments import MATCHING_TYPES


def list_input_paths(
    game_name: str, rule_names: Sequence[str] | None, matching: str | None = None, changes: Sequence[str] | None = None
) -> list[Path]:
    """List the files that `build_scenario` reads."""
    paths = list_model_files([game_name, *parse_assignments("--change", changes).values()], rule_names)
    return paths if matching is None or matching in MATCHING_TYPES else [*paths, Path(matching)]


def build_scenario(
    game_name: str,
    rule_names: Sequence[str] | None,
    settings: Mapping[str, Setting],
    population: str | None,
    matching: str | None = None,
    changes: Sequence[str] | None = None,
    varied_names: Collection[str] = (),
) -> Model:
    """Build a `Match`, or a `Population` if `population` or `matching` is given.

    The setting `game.noise` adds Gaussian payoff noise, and `game.K.NAME` applies to the game after the Kth change.
    `varied_names` are the parameters that a sweep will vary.
    """
    deferred_settings: dict[str, Any] = {name: value for name, value in settings.items() if _is_deferred(name)}
    initial_settings = {name: value for name, value in settings.items() if name not in deferred_settings}
    model = build_match(game_name, rule_names, initial_settings)
    game = model.game
    if changes:
        game = games.changing(game, _build_phases(changes, deferred_settings))
    if "game.noise" in deferred_settings and "noise" not in game.parameters:
        game = games.with_noise(game, deferred_settings["game.noise"])
    model = Match(game, model.rules, model.start).replace(deferred_settings)
    if population is None and matching is None:
        return model
    sizes: Any = None if population is None else parse_setting(population)
    if isinstance(sizes, float) and any(name[0].isdigit() for name in varied_names):
        # A parameter that varies for one role needs a population per role, even if the roles start out equal.
        sizes = [sizes] * game.n_players
    resolved_matching = _resolve_matching(matching or "pair", has_separate_populations=isinstance(sizes, list))
    return Population(model.game, model.rules, sizes, model.start, resolved_matching)


def _is_deferred(name: str) -> bool:
    """Whether a setting is a parameter of the finished model only: `game.noise`, `game.K.NAME` or `game.armK`."""
    prefix, _, game_parameter = name.partition(".")
    return prefix == "game" and (game_parameter == "noise" or game_parameter.removeprefix("arm")[:1].isdigit())


def _build_phases(changes: Sequence[str], deferred_settings: dict[str, Setting]) -> dict[Any, Game]:
    """Build the game of each `--change` by its first round, which `games.changing` validates.

    A list-valued `game.K.NAME` is an argument of the game's constructor, so it is removed from `deferred_settings`.
    """
    assignments = parse_assignments("--change", changes)
    schedule = sorted((parse_number("--change", text), game_name) for text, game_name in assignments.items())
    phases: dict[float, Game] = {}
    for phase_index, (first_round, game_name) in enumerate(schedule, 1):
        if first_round in phases:
            raise InputError(f"--change gives round {first_round:g} twice.")
        prefix = f"game.{phase_index}."
        names = [
            name for name, value in deferred_settings.items() if name.startswith(prefix) and isinstance(value, list)
        ]
        game = build_game(
            game_name, {f"game.{name.removeprefix(prefix)}": deferred_settings.pop(name) for name in names}
        )
        phases[first_round] = game.phases[0] if isinstance(game, VariableGame) else game  # The mean payoffs.
    return phases


def _resolve_matching(matching: str, has_separate_populations: bool) -> str | np.ndarray:
    """Return a built-in matching's name unchanged, or read the adjacency matrix at the path `matching`."""
    if matching in MATCHING_TYPES:
        return matching
    if not Path(matching).expanduser().is_file():
        raise make_unknown_name_error("matching", matching, [*MATCHING_TYPES, "the path of an adjacency matrix"])
    return read_adjacency(matching, square=not has_separate_populations)
