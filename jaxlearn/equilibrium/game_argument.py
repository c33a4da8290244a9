"""Interpret an argument that is a game, or the payoff matrix of one population."""

from collections.abc import Sequence

import jax
import numpy as np

from jaxlearn.core.arrays import is_traced
from jaxlearn.core.errors import InputError
from jaxlearn.core.game import Game
from jaxlearn.equilibrium.autonomous_model import MeanField, make_autonomous, select_phase
from jaxlearn.models.match import Match
from jaxlearn.models.model import Model
from jaxlearn.models.population import Population
from jaxlearn.models.validation.arguments import validate_game

type SquareMatrix = np.ndarray | jax.Array | Sequence[Sequence[float]]
"""Entry `[i, j]` is the payoff of action `i` against action `j`."""


def is_matrix(argument: object) -> bool:
    return isinstance(argument, list | tuple | np.ndarray | jax.Array)


def is_repeated_game(model: Model) -> bool:
    """Whether every round has the mean payoffs `game.payoffs`. Another subclass of `Match` may change the round."""
    return type(model) in (Match, MeanField)


def resolve_game(game: object, round: int | float | None) -> Game:
    """A plain game with the mean payoffs of `round`, or by default those of the last phase."""
    if is_traced(game):
        raise InputError("Equilibria cannot be found inside jit, vmap or grad.")
    phase = select_phase(Game.symmetric(game) if is_matrix(game) else validate_game(game), round)
    if phase.state_count > 1:
        raise InputError("game must have one state, but it is a StochasticGame. Use game.get_stage_game(state).")
    return Game(phase.payoffs, phase.actions, phase.players, phase.name)


def build_one_population(game: Game) -> Match:
    """The match whose drift is the one-population replicator equation of a symmetric `game`, up to a factor."""
    match = make_autonomous(game)
    return make_autonomous(Population(match.game, match.rules, size=game.n_players))
