"""Textbook games of conflict and coordination."""

from collections.abc import Sequence

from jaxlearn.core.game import Game
from jaxlearn.core.types import Scalar

type Matrix = Sequence[Sequence[Scalar]]
type Bimatrix = tuple[Matrix, Matrix]
"""The payoffs of two players as nested lists, both indexed `[first player's action][second player's action]`."""


def matching_pennies(win: float = 1, loss: float = -1) -> Game:
    """Actions H and T. The first player wins if the actions match, and the second if they differ."""
    parameters = {"win": win, "loss": loss}
    return Game.parametric(compute_pennies_payoffs, parameters, [("H", "T")] * 2, name="Matching pennies")


def battle_of_the_sexes(preferred: float = 3, other: float = 2, apart: float = 0) -> Game:
    """A coordination game with actions A and B. The first player prefers to coordinate on A, and the second on B."""
    parameters = {"preferred": preferred, "other": other, "apart": apart}
    return Game.parametric(_compute_battle_payoffs, parameters, [("A", "B")] * 2, name="Battle of the sexes")


def rock_paper_scissors(win: float = 1, tie: float = 0, loss: float = -1) -> Game:
    """Actions R, P and S. P beats R, S beats P, and R beats S."""
    parameters = {"win": win, "tie": tie, "loss": loss}
    return Game.parametric(_compute_cyclic_payoffs, parameters, [("R", "P", "S")] * 2, name="Rock-paper-scissors")


def compute_pennies_payoffs(win: Scalar, loss: Scalar) -> Bimatrix:
    return [[win, loss], [loss, win]], [[loss, win], [win, loss]]


def _compute_battle_payoffs(preferred: Scalar, other: Scalar, apart: Scalar) -> Bimatrix:
    return [[preferred, apart], [apart, other]], [[other, apart], [apart, preferred]]


def _compute_cyclic_payoffs(win: Scalar, tie: Scalar, loss: Scalar) -> Bimatrix:
    row_payoffs = [[tie, loss, win], [win, tie, loss], [loss, win, tie]]
    return row_payoffs, list(zip(*row_payoffs))
