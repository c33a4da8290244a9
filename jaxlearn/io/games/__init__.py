"""Game files: Gambit's .nfg format, and two-player payoff tables typed in a spreadsheet or a text file."""

from jaxlearn.io.games.files import read_game, write_game

__all__ = ["read_game", "write_game"]
