"""Reduce a game, a population or a changing game to a `Match` whose drift does not depend on the round."""

import bisect
from typing import Any

import equinox as eqx
import jax
import numpy as np

from jaxlearn.core.arrays import is_traced
from jaxlearn.core.errors import InputError, validate_integer
from jaxlearn.core.game import Game
from jaxlearn.core.parameters import replace_fields
from jaxlearn.core.rule import State
from jaxlearn.core.types import Scalar
from jaxlearn.core.variable_game import VariableGame
from jaxlearn.models.averaging import require_averaged_model
from jaxlearn.models.match import Match
from jaxlearn.models.model import Event, Model, Pick
from jaxlearn.models.population import Population
from jaxlearn.ode.arguments import require_changing_payoffs
from jaxlearn.rules import Cross

MAX_ROUND = 2**53


class Phase(VariableGame):
    """A changing game, held at one phase. The payoff range that rules see still covers all phases."""

    phase: int = eqx.field(static=True)

    def __init__(self, game: VariableGame, phase: int) -> None:
        super().__init__(game.phases, game.noise, game.parameters)
        self.phase = phase

    @property
    def payoffs(self) -> tuple[Any, ...]:
        return self.all_payoffs[self.phase]

    @property
    def change_rounds(self) -> list[Any]:
        return []


class MeanField(Match):
    """Well-mixed populations of identical agents, with one state per population.

    Attributes:
        play_probabilities: For each population, the probability that a given agent plays in a round.
    """

    play_probabilities: tuple[Scalar, ...]

    def __init__(self, match: Match, play_probabilities: tuple[float, ...]) -> None:
        self.game = match.game
        self.rules = match.rules
        self.start = match.start
        self.play_probabilities = play_probabilities

    @property
    def population_indices(self) -> tuple[int, ...]:
        return tuple(role % len(self.play_probabilities) for role in range(self.game.n_players))

    def init(self) -> tuple[State, ...]:
        return super().init()[: len(self.play_probabilities)]

    def policy(self, state: tuple[State, ...]) -> tuple[jax.Array, ...]:
        return super().policy(self._expand_to_roles(state))

    def event(self, state: tuple[State, ...], pick: Pick) -> Event:
        return super().event(self._expand_to_roles(state), pick)

    def increment(self, state: tuple[State, ...], event: Event) -> tuple[State, ...]:
        increments = super().increment(self._expand_to_roles(state), event)
        return tuple(map(_scale_state, self.play_probabilities, increments))

    def _expand_to_roles(self, state: tuple[State, ...]) -> tuple[State, ...]:
        return tuple(state[population] for population in self.population_indices)


def _scale_state(factor: Scalar, state: State) -> State:
    return jax.tree.map(lambda leaf: factor * leaf, state)


def make_autonomous(model: Model | Game, round: int | float | None = None) -> Match:
    """The match to analyze, with the payoffs of `round`, or by default those of the last phase.

    A `Game` gives Cross learners at rate 1, whose drift is the replicator equation, with the payoffs mapped to [0, 1].
    That divides the eigenvalues by `compute_payoff_spread`.
    """
    if is_traced(model):
        raise InputError("Rest points cannot be found inside jit, vmap or grad. Use sweep(method='equilibria').")
    if isinstance(model, Game):
        payoffs = np.stack(select_phase(model, round).payoffs)
        scaled_payoffs = (payoffs - payoffs.min()) / compute_payoff_spread(model, round)
        return Match(Game(scaled_payoffs, model.actions, model.players, model.name), Cross(1))
    model = require_averaged_model(model)
    match: Any = _build_mean_field(model) if isinstance(model, Population) else model
    return replace_fields(match, game=select_phase(match.game, round))


def compute_payoff_spread(game: Game, round: int | float | None) -> float:
    """The largest payoff minus the smallest, or 1 if all are equal."""
    return float(np.ptp(np.stack(select_phase(game, round).payoffs))) or 1.0


def select_phase(game: Game, round: int | float | None) -> Game:
    if round is not None:
        require_changing_payoffs(game, validate_integer("round", round, 1, MAX_ROUND))
    if isinstance(game, VariableGame) and game.change_rounds:
        return Phase(game, bisect.bisect(game.change_rounds, np.inf if round is None else round))
    return game


def _build_mean_field(population: Population) -> MeanField:
    if population.agents or population.matching.name == "graph":
        cause = "per-agent parameters" if population.agents else "a matching graph"
        raise InputError(
            f"Rest points need a well-mixed population of identical agents, but this one has {cause}. Use solve to "
            "find where the agents converge."
        )
    plays_per_population = population.steps_per_round * population.game.n_players / len(population.sizes)
    return MeanField(population.get_match(), tuple(plays_per_population / size for size in population.sizes))
