"""Assign each row the game of its treatment."""

from collections.abc import Mapping, Sequence

import numpy as np

from jaxlearn.core.choices import MISSING
from jaxlearn.core.errors import InputError, truncate_repr
from jaxlearn.core.game import Game
from jaxlearn.io.choices.actions import normalize_label
from jaxlearn.io.choices.encoding import combine_codes
from jaxlearn.io.choices.table import TrialTable, format_cell
from jaxlearn.io.choices.types import Column, RowCodes


def assign_games(table: TrialTable, game: object, treatment_columns: Sequence[Column]) -> tuple[list[Game], RowCodes]:
    """The games in the `game` argument of `read_choices`, and the index of each row's game among them."""
    if game is None or isinstance(game, Game):
        return [] if game is None else [game], np.zeros(len(table), np.int32)
    if not isinstance(game, Mapping) or not game or not all(isinstance(value, Game) for value in game.values()):
        raise InputError(f"game must be a Game, or a dict with one for each treatment, not {truncate_repr(game)}.")
    games = list(game.values())
    if len({treatment_game.actions for treatment_game in games}) > 1:
        raise InputError("The treatments' games must have the same players and actions. Read the others separately.")
    if not treatment_columns:
        raise InputError("game is a dict by treatment, so name the column of treatments with treatment=.")
    names = ["/".join(map(format_cell, key)) if isinstance(key, tuple) else format_cell(key) for key in game]
    index_by_name = {_normalize_treatment(name): index for index, name in enumerate(names)}
    if len(index_by_name) < len(names):
        raise InputError(f"The treatments in game must differ by more than case or spelling: {', '.join(names)}.")

    columns = [table.read_texts(column) for column in treatment_columns]
    combined_codes = combine_codes(*(column.codes for column in columns))
    _, first_rows, label_codes = np.unique(combined_codes, return_index=True, return_inverse=True)
    labels = ["/".join(texts[codes[row]] for texts, codes in columns) for row in first_rows]
    game_by_label = np.array([index_by_name.get(_normalize_treatment(label), MISSING) for label in labels], np.int32)
    game_index = game_by_label[label_codes]
    if (is_unknown := game_index == MISSING).any():
        problem = f"is a treatment with no game; game has {', '.join(names)}"
        if len(columns) > 1:
            problem = f"is in {labels[label_codes[is_unknown.argmax()]]!r}, which {problem}"
        raise table.make_error(is_unknown, treatment_columns[0], problem)
    return games, game_index


def _normalize_treatment(label: str) -> tuple[str | float, ...]:
    return tuple(normalize_label(part.strip()) for part in label.split("/"))
