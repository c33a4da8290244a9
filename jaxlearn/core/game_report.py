"""Format a game's title, player names and payoffs for display."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from jaxlearn.core.display import MAX_ROWS, Table
from jaxlearn.core.types import AnyArray, Scalar

MAX_COLUMNS = 10


def format_game_title(name: str, parameters: Mapping[str, Scalar]) -> str:
    """The game's name and parameter values, such as "Matching pennies (win 1, loss -1)"."""
    values = ", ".join(f"{key} {value:g}" for key, value in parameters.items())
    return (name or "Game") + (f" ({values})" if values else "")


def format_player_name(players: Sequence[str], player: int) -> str:
    """The name of `player`, with a default name such as "0" expanded to "player 0"."""
    return f"player {player}" if players[player] == str(player) else players[player]


def format_shape(shape: Sequence[int]) -> str:
    return " x ".join(map(str, shape))


def format_payoffs(
    tables: Sequence[AnyArray], actions: Sequence[Sequence[str]], players: Sequence[str]
) -> list[str | Table]:
    """A bimatrix for two players, and otherwise one row per action profile. A large game is truncated, with a note."""
    payoffs = np.array(tables)
    shape = payoffs.shape[1:]
    profile_count = math.prod(shape)
    names = [format_player_name(players, player) for player in range(len(players))]
    if len(players) == 2:
        row_labels = actions[0][:MAX_ROWS]
        column_labels = actions[1][:MAX_COLUMNS]
        shown_count = len(row_labels) * len(column_labels)
        pairs = np.moveaxis(payoffs[:, : len(row_labels), : len(column_labels)], 0, -1)
        header = [" \\ ".join(names), *column_labels]
        rows = [[label, *(f"{first:g}, {second:g}" for first, second in row)] for label, row in zip(row_labels, pairs)]
    else:
        shown_count = min(profile_count, MAX_ROWS)
        header = [*names, *(f"payoff to {name}" for name in names)]
        rows = [
            [labels[action] for labels, action in zip(actions, profile)]
            + [f"{payoff:g}" for payoff in payoffs[:, *profile]]
            for profile in zip(*np.unravel_index(np.arange(shown_count), shape))
        ]
    if shown_count == profile_count:
        return [Table(header, rows)]
    return [Table(header, rows, excerpt=True), f"These are the first {shown_count} of {format_shape(shape)} outcomes."]
