"""Axis labels and titles. All user-supplied text in a figure goes through `escape_text`."""

from collections.abc import Sequence

from jaxlearn.core import game_report
from jaxlearn.core.game import Game


def escape_text(text: object) -> str:
    """Escape dollar signs, which matplotlib would parse as mathtext delimiters."""
    return str(text).replace("$", r"\$")


def format_player_label(player_names: Sequence[str], player: int) -> str:
    return escape_text(game_report.format_player_name(player_names, player))


def format_probability_label(
    player_names: Sequence[str], player: int, action_label: str, quantity: str = "probability"
) -> str:
    """Format an axis label such as "player 0: probability of C"."""
    return f"{format_player_label(player_names, player)}: {quantity} of {escape_text(action_label)}"


def format_action_axis_label(game: Game, player: int, action: int, quantity: str = "probability") -> str:
    """Call `format_probability_label` with the labels of `game`."""
    return format_probability_label(game.players, player, game.actions[player][action], quantity)


def format_title(game_name: str, *details: str) -> str:
    """Join the game's name, if it has one, and the already escaped `details` with commas."""
    return ", ".join(filter(None, [escape_text(game_name), *details]))
