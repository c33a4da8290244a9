"""The four examples of Börgers and Sarin (1997).

Examples 2 and 4 are decision problems. Their second player is nature, whose payoffs are 0 and whose rule should be
`Fixed([mu, 1 - mu])`.
"""

from jaxlearn.core.game import Game
from jaxlearn.core.types import Scalar
from jaxlearn.games.classics import Bimatrix, compute_pennies_payoffs

_ACTIONS_2X2 = [("T", "B"), ("L", "R")]
_DECISION_PLAYERS = ("player", "nature")


def borgers_sarin_1(win: float = 0.8, loss: float = 0.2) -> Game:
    """Matching pennies with positive payoffs: the replicator dynamics cycle, and Cross learners reach a corner."""
    parameters = {"win": win, "loss": loss}
    return Game.parametric(_compute_mismatch_payoffs, parameters, _ACTIONS_2X2, name="Börgers-Sarin example 1")


def borgers_sarin_2(win: float = 0.5, loss: float = -0.5) -> Game:
    """A player predicts nature's state. Learners converge to probability matching."""
    parameters = {"win": win, "loss": loss}
    return Game.parametric(
        _compute_prediction_payoffs, parameters, _ACTIONS_2X2, _DECISION_PLAYERS, "Börgers-Sarin example 2"
    )


def borgers_sarin_3(win: float = 0.5, loss: float = -0.5) -> Game:
    """Matching pennies with negative payoffs: the expected motion spirals into the mixed equilibrium."""
    parameters = {"win": win, "loss": loss}
    return Game.parametric(_compute_mismatch_payoffs, parameters, _ACTIONS_2X2, name="Börgers-Sarin example 3")


def borgers_sarin_4(left: float = 0.5, right: float = 0.25) -> Game:
    """Three actions against nature, with payoffs of `±left` in its first state and `±right` in its second."""
    parameters = {"left": left, "right": right}
    actions = [("T", "C", "B"), ("L", "R")]
    return Game.parametric(
        _compute_three_action_payoffs, parameters, actions, _DECISION_PLAYERS, "Börgers-Sarin example 4"
    )


def _compute_mismatch_payoffs(win: Scalar, loss: Scalar) -> Bimatrix:
    """Matching pennies in which the first player wins if the actions differ."""
    return compute_pennies_payoffs(win, loss)[::-1]


def _compute_prediction_payoffs(win: Scalar, loss: Scalar) -> Bimatrix:
    return compute_pennies_payoffs(win, loss)[0], [[0, 0]] * 2


def _compute_three_action_payoffs(left: Scalar, right: Scalar) -> Bimatrix:
    return [[left, -right], [left, right], [-left, right]], [[0, 0]] * 3
