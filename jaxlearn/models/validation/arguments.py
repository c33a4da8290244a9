"""Validate the `game`, `rules` and `start` arguments that all models take."""

from collections.abc import Sequence
from typing import TypeGuard

import numpy as np

from jaxlearn.core.domains import SIMPLEX
from jaxlearn.core.environment import Environment
from jaxlearn.core.errors import InputError, truncate_repr, validate_integer
from jaxlearn.core.game import Game
from jaxlearn.core.rule import MAX_MEMORY, Rule
from jaxlearn.core.types import AnyArray

MAX_ENVIRONMENT_SIZE = 2**24


def validate_game(game: object) -> Game:
    if not isinstance(game, Game):
        raise InputError(f"game must be a Game, such as games.chicken() or Game([A, B]), not {truncate_repr(game)}.")
    return game


def validate_rules(game: Game, rules: object) -> tuple[Rule, ...]:
    """Each player's rule, from one rule for all players or a list of them."""
    if isinstance(rules, Sequence) and not isinstance(rules, str):
        player_rules = tuple(rules)
    else:
        player_rules = (rules,) * game.n_players
    for rule in player_rules:
        if isinstance(rule, type) and issubclass(rule, Rule):
            raise InputError(f"{rule.__name__} is a class. Call it to make a rule: {rule.__name__}().")
        if not isinstance(rule, Rule):
            raise InputError(f"Expected a rule such as rules.BushMosteller(), not {truncate_repr(rule)}.")
    if len(player_rules) != game.n_players:
        raise InputError(
            f"rules has {len(player_rules)} rule(s) for {game.n_players} players. Pass one rule, or one per player."
        )
    return player_rules


def validate_environment(game: Game, rules: Sequence[Rule]) -> None:
    """Raise `InputError` if a rule's memory length is invalid, or gives more than `MAX_ENVIRONMENT_SIZE` states."""
    for rule in rules:
        memory = validate_integer(f"{type(rule).__name__}'s memory length", rule.get_memory_length(), 0, MAX_MEMORY)
        state_count = Environment(game.shape, memory, game.state_count).size
        if state_count > MAX_ENVIRONMENT_SIZE:
            raise InputError(
                f"With a memory of {memory} round(s), {type(rule).__name__} has {state_count:,} environment states; "
                f"the limit is {MAX_ENVIRONMENT_SIZE:,}. Use a shorter memory, or fewer actions or players."
            )


def validate_start(game: Game, start: object) -> tuple[AnyArray, ...]:
    """Each player's initial probabilities. They are uniform where `start`, or its entry for the player, is `None`."""
    player_starts = [None] * game.n_players if start is None else start
    if not (
        _is_list(player_starts)
        and len(player_starts) == game.n_players
        and all(entry is None or _is_list(entry) for entry in player_starts)
    ):
        example = [[round(1 / action_count, 6)] * action_count for action_count in game.shape]
        raise InputError(
            f"start must hold a list of probabilities for each of {game.n_players} players, such as "
            f"{example!r:.80}, not {truncate_repr(start)}."
        )
    validated = []
    for player, (probabilities, action_count) in enumerate(zip(player_starts, game.shape)):
        if probabilities is None:
            probabilities = np.full(action_count, 1 / action_count)
        elif len(probabilities) != action_count:
            raise InputError(
                f"Player {player}'s start has {len(probabilities)} probabilities for {action_count} actions."
            )
        validated.append(SIMPLEX.validate_value(f"Player {player}'s start", probabilities))
    return tuple(validated)


def _is_list(value: object) -> TypeGuard[Sequence]:
    """Whether `value` is a list, a tuple or an array with at least one axis."""
    return isinstance(value, list | tuple) or getattr(value, "ndim", 0) > 0
