"""Social dilemmas. Action 0, labelled C, is cooperation.

The inequalities that define each game are not enforced, so a sweep can cross from one dilemma to another.
"""

from dataclasses import dataclass

import numpy as np

from jaxlearn.core.errors import validate_integer
from jaxlearn.core.game import Game
from jaxlearn.core.game_validation import validate_payoff_count
from jaxlearn.core.types import AnyArray, Scalar
from jaxlearn.games.classics import Bimatrix

MAX_PUBLIC_GOODS_PLAYERS = 1000


def prisoners_dilemma(temptation: float = 4, reward: float = 3, punishment: float = 1, sucker: float = 0) -> Game:
    """Actions C and D, with temptation > reward > punishment > sucker."""
    return _build_dilemma("Prisoner's dilemma", temptation, reward, punishment, sucker)


def chicken(temptation: float = 4, reward: float = 3, punishment: float = 0, sucker: float = 1) -> Game:
    """Actions C and D, with temptation > reward > sucker > punishment."""
    return _build_dilemma("Chicken", temptation, reward, punishment, sucker)


def stag_hunt(temptation: float = 3, reward: float = 4, punishment: float = 1, sucker: float = 0) -> Game:
    """Actions C (stag) and D (hare), with reward > temptation > punishment > sucker."""
    return _build_dilemma("Stag hunt", temptation, reward, punishment, sucker)


def public_goods(players: int = 4, multiplier: float = 1.6, endowment: float = 1) -> Game:
    """Each player contributes the endowment (C) or keeps it (D). All share `multiplier` times the contributions."""
    players = validate_integer("players", players, 2, MAX_PUBLIC_GOODS_PLAYERS)
    validate_payoff_count([2] * players)
    parameters = {"multiplier": multiplier, "endowment": endowment}
    return Game.parametric(_PublicGoodsFormula(players), parameters, [("C", "D")] * players, name="Public goods")


def _build_dilemma(name: str, temptation: float, reward: float, punishment: float, sucker: float) -> Game:
    parameters = {"temptation": temptation, "reward": reward, "punishment": punishment, "sucker": sucker}
    return Game.parametric(_compute_dilemma_payoffs, parameters, [("C", "D")] * 2, name=name)


def _compute_dilemma_payoffs(temptation: Scalar, reward: Scalar, punishment: Scalar, sucker: Scalar) -> Bimatrix:
    return [[reward, sucker], [temptation, punishment]], [[reward, temptation], [sucker, punishment]]


@dataclass(frozen=True)
class _PublicGoodsFormula:
    """A payoff formula. Unlike closures, instances with equal `players` are equal, and so share a compilation."""

    players: int

    def __call__(self, multiplier: Scalar, endowment: Scalar) -> list[AnyArray]:
        # Entry [player, *profile] is the player's action in that profile: 1 if it keeps the endowment.
        defections = np.indices([2] * self.players, dtype=float)
        public_return = multiplier * (1 - defections.mean(axis=0))
        return [endowment * (public_return + defection) for defection in defections]
