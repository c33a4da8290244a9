"""A social dilemma whose environment can collapse and recover."""

from dataclasses import dataclass

import numpy as np

from jaxlearn.core.arrays import get_array_namespace
from jaxlearn.core.domains import UNIT
from jaxlearn.core.errors import validate_integer
from jaxlearn.core.game_validation import validate_payoff_count
from jaxlearn.core.stochastic_game import StochasticGame
from jaxlearn.core.types import AnyArray, Scalar
from jaxlearn.games.dilemmas import MAX_PUBLIC_GOODS_PLAYERS

STATES = ("degraded", "prosperous")


def ecological_public_good(
    players: int = 2,
    multiplier: float = 1.2,
    cost: float = 5,
    collapse_payoff: float = -4,
    collapse: float = 0.2,
    recovery: float = 0.1,
    start: object = "prosperous",
) -> StochasticGame:
    """A public goods game with the states degraded and prosperous, and the actions C (contribute) and D.

    A contribution costs `cost`, and all players share `multiplier` times the contributions. A round that starts or
    ends in the degraded state pays `collapse_payoff` instead.

    Args:
        players: The number of players.
        multiplier: The total return on each unit contributed.
        cost: The size of a contribution.
        collapse_payoff: Each player's payoff in a round that starts or ends in the degraded state.
        collapse: The probability of collapse if all choose D. It is proportional to the number who do.
        recovery: The probability of recovery if all choose C. It is proportional to the number who do.
        start: The state of the first round, as in `StochasticGame`.
    """
    players = validate_integer("players", players, 2, MAX_PUBLIC_GOODS_PLAYERS)
    validate_payoff_count([2] * players, phase_count=len(STATES) ** 2)
    parameters = {
        "multiplier": multiplier,
        "cost": cost,
        "collapse_payoff": collapse_payoff,
        "collapse": UNIT.validate_value("collapse", collapse),
        "recovery": UNIT.validate_value("recovery", recovery),
    }
    actions = [("C", "D")] * players
    formula = _EcologicalFormula(players)
    return StochasticGame.parametric(
        formula, parameters, actions, None, "Ecological public good", states=STATES, start=start
    )


@dataclass(frozen=True)
class _EcologicalFormula:
    """A formula of payoffs and transitions. Instances with equal `players` are equal, and so share a compilation."""

    players: int

    def __call__(
        self, multiplier: Scalar, cost: Scalar, collapse_payoff: Scalar, collapse: Scalar, recovery: Scalar
    ) -> tuple[AnyArray, AnyArray]:
        xp = get_array_namespace((multiplier, cost, collapse_payoff, collapse, recovery))
        contributions = 1 - np.indices([2] * self.players, dtype=float)
        cooperation = contributions.mean(0)
        prosperous_payoffs = cost * (multiplier * cooperation[None] - contributions)
        # Indexed [player, state, a1, ..., aN, next state].
        stays_prosperous = np.array([[False, False], [False, True]]).reshape(1, 2, *[1] * self.players, 2)
        payoffs = xp.where(stays_prosperous, prosperous_payoffs[:, None, ..., None], collapse_payoff)
        recovery_probability = recovery * cooperation
        collapse_probability = collapse * (1 - cooperation)
        rows = [[1 - recovery_probability, recovery_probability], [collapse_probability, 1 - collapse_probability]]
        return payoffs, xp.stack([xp.stack(row, -1) for row in rows])
