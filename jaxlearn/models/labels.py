"""Attach a game's player and action labels to results, and remove them from a model before compiling it."""

import itertools
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from jaxlearn.core.game import Game
from jaxlearn.core.parameters import replace_fields
from jaxlearn.models import parameter_names
from jaxlearn.models.model import Model


def stack_players(arrays: Sequence[np.ndarray], fill_value: float = np.nan) -> np.ndarray:
    """Stack arrays of shape (..., actions) to (..., players, actions), padding short ones with `fill_value`."""
    max_action_count = max(array.shape[-1] for array in arrays)
    stacked = np.full((*arrays[0].shape[:-1], len(arrays), max_action_count), fill_value, arrays[0].dtype)
    for player, array in enumerate(arrays):
        stacked[..., player, : array.shape[-1]] = array
    return stacked


def get_game_coordinates(game: Game) -> dict[str, Any]:
    """The xarray coordinates `player`, `action` and `label`.

    `action` holds the action labels if all players have the same ones, and otherwise indices. `label` always holds
    each player's labels, padded with "".
    """
    max_action_count = max(game.shape)
    has_common_labels = len(set(game.actions)) == 1
    padded_labels = [[*labels, *[""] * (max_action_count - len(labels))] for labels in game.actions]
    return {
        "player": np.arange(game.n_players),
        "action": list(game.actions[0]) if has_common_labels else np.arange(max_action_count),
        "label": (("player", "action"), padded_labels),
    }


def get_outcome_labels(game: Game) -> list[str]:
    """A label such as `"C,D"` for each action profile, in row-major order."""
    return [",".join(profile) for profile in itertools.product(*game.actions)]


def strip_labels(model: Model, varied_names: Collection[str] = ()) -> Model:
    """`model` without the game's labels, so that games of one shape share a compilation.

    The game's formula is replaced by its payoff tables, unless `varied_names` has a game parameter. An optional
    parameter in `varied_names` that is `None` gets a placeholder, so that the result has the state shape and the code
    paths of the varied model.
    """
    game = model.game if any(name.startswith("game.") for name in varied_names) else model.game.evaluate_formula()
    return parameter_names.fill_optional_parameters(replace_fields(model, game=game.strip_labels()), varied_names)
