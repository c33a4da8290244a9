"""Games whose payoffs are random, or change at specified rounds."""

import functools
import itertools
from collections.abc import Mapping, Sequence
from typing import Literal

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from jaxlearn.core.arrays import get_array_namespace, is_traced
from jaxlearn.core.display import Table
from jaxlearn.core.distributions import NORMAL_LIMIT, Normal, Sampler
from jaxlearn.core.domains import NONNEGATIVE
from jaxlearn.core.errors import InputError, truncate_repr, validate_integer
from jaxlearn.core.game import Game, PayoffTables
from jaxlearn.core.game_report import format_payoffs
from jaxlearn.core.game_validation import validate_payoff_count
from jaxlearn.core.parameters import replace_fields
from jaxlearn.core.stochastic_game import StochasticGame
from jaxlearn.core.times import MAX_ROUNDS
from jaxlearn.core.types import Scalar

MAX_PHASES = 256
MAX_DISPLAYED_CHANGES = 3
NORMAL_BRANCH_COUNTS = (241, 49, 17)
"""The quadrature nodes for each player's Gaussian noise, in games of one, two, and three or more players."""

NoiseType = Literal["none", "gaussian", "bernoulli"]


class VariableGame(Game):
    """The result of `with_noise`, `as_lotteries` or `changing`.

    A phase is a range of rounds with constant mean payoffs. `payoffs` are those of phase 0, until `at_round` selects
    another phase by setting `tables`.

    `parameters` holds the current values for all phases, and overrides the values in `phases`. Its keys are `<name>`
    for phase 0, `k.<name>` and `k.round` (the first round) for each later phase `k`, and `noise` for the standard
    deviation of Gaussian noise.
    """

    phases: tuple[Game, ...]
    noise: NoiseType = eqx.field(static=True)

    def __init__(self, phases: Sequence[Game], noise: NoiseType, parameters: Mapping[str, Scalar]) -> None:
        self.actions = phases[0].actions
        self.players = phases[0].players
        self.name = phases[0].name
        self.tables = None
        self.formula = None
        self.phases = tuple(phases)
        self.noise = noise
        self.parameters = dict(parameters)

    @property
    def payoffs(self) -> PayoffTables:
        return self.all_payoffs[0] if self.tables is None else self.tables

    @property
    def all_payoffs(self) -> list[PayoffTables]:
        return [phase.payoffs for phase in self._bind_phases()]

    @property
    def change_rounds(self) -> list[Scalar]:
        return [self.parameters[_qualify_name(phase_index, "round")] for phase_index in range(1, len(self.phases))]

    def evaluate_formula(self) -> "VariableGame":
        return replace_fields(self, phases=tuple(phase.evaluate_formula() for phase in self._bind_phases()))

    def strip_labels(self) -> Game:
        return replace_fields(super().strip_labels(), phases=tuple(phase.strip_labels() for phase in self.phases))

    def at_round(self, round: Scalar) -> "VariableGame":
        tables, *later_phases = self.all_payoffs
        for first_round, phase_tables in zip(self.change_rounds, later_phases):
            tables = tuple(jnp.where(round >= first_round, new, old) for new, old in zip(phase_tables, tables))
        return replace_fields(self, tables=tables)

    def payoff_range(self, player: int) -> tuple[Scalar, Scalar]:
        if self.noise == "bernoulli":
            return np.float32(0), np.float32(1)  # type: ignore[return-value]
        tables = [payoffs[player] for payoffs in self.all_payoffs]
        xp = get_array_namespace(tables)
        margin = NORMAL_LIMIT * self.parameters["noise"] if self.noise == "gaussian" else 0
        lowest = functools.reduce(xp.minimum, (table.min() for table in tables)) - margin
        highest = functools.reduce(xp.maximum, (table.max() for table in tables)) + margin
        return lowest, highest

    def sample_payoffs(self, means: tuple[jax.Array, ...], sampler: Sampler) -> tuple[jax.Array, ...]:
        if self.noise == "bernoulli":
            successes = sampler([jnp.stack([1 - mean, mean]) for mean in means])
            return tuple(success.astype(mean.dtype) for success, mean in zip(successes, means))
        if self.noise == "gaussian":
            branch_count = NORMAL_BRANCH_COUNTS[min(len(means), len(NORMAL_BRANCH_COUNTS)) - 1]
            draws = sampler([Normal(branch_count)] * len(means))
            return tuple(mean + self.parameters["noise"] * draw.astype(mean.dtype) for mean, draw in zip(means, draws))
        return means

    def check(self) -> None:
        for phase in self._bind_phases():
            phase.check()
        if self.noise == "gaussian":
            NONNEGATIVE.validate_value("noise", self.parameters["noise"])
        tables: np.ndarray = np.array(self.all_payoffs)
        if self.noise == "bernoulli" and (is_invalid := (tables < 0) | (tables > 1)).any():
            raise InputError(
                f"In a lottery each payoff is a probability of winning 1, but one is {tables[is_invalid][0]:g}."
            )
        rounds = list(map(_validate_change_round, self.change_rounds))
        if any(later <= earlier for earlier, later in itertools.pairwise(rounds)):
            raise InputError(f"The rounds of the changes must be strictly increasing, not {rounds}.")

    def report(self) -> list[str | Table]:
        if is_traced(self):
            return super().report()
        first_phase, *later_phases = self._bind_phases()
        parts = first_phase.report()
        for first_round, phase in zip(self.change_rounds[:MAX_DISPLAYED_CHANGES], later_phases):
            parts += [f"From round {first_round:,.0f}:", *format_payoffs(phase.payoffs, self.actions, self.players)]
        if len(later_phases) > MAX_DISPLAYED_CHANGES:
            parts.append(f"{len(later_phases) - MAX_DISPLAYED_CHANGES} more changes follow.")
        if self.noise == "gaussian":
            parts.append(f"These are means, with Gaussian noise of standard deviation {self.parameters['noise']:g}.")
        if self.noise == "bernoulli":
            parts.append("These are chances of receiving 1.")
        return parts

    def _bind_phases(self) -> list[Game]:
        """Each phase, with its parameters set to their current values in `self.parameters`."""
        return [
            replace_fields(
                phase, parameters={name: self.parameters[_qualify_name(index, name)] for name in phase.parameters}
            )
            for index, phase in enumerate(self.phases)
        ]


def with_noise(game: Game, noise: float) -> Game:
    """`game` with independent Gaussian noise of standard deviation `noise` added to each payoff received."""
    return _add_noise(game, "gaussian", {"noise": NONNEGATIVE.validate_value("noise", noise)})


def as_lotteries(game: Game) -> Game:
    """`game` with Bernoulli payoffs: each payoff is the probability of receiving 1 and not 0, drawn independently."""
    return _add_noise(game, "bernoulli", {})


def changing(game: Game, changes: Mapping[int, object]) -> Game:
    """`game` with the payoffs `changes[n]` from round `n` on. Each is a game of the same shape or its payoff arrays."""
    phases, noise = _unpack_game(game)
    if len(phases) > 1:
        raise InputError("This game already changes. Pass all its changes in one call.")
    if not isinstance(changes, Mapping) or not 1 <= len(changes) < MAX_PHASES:
        raise InputError(f"changes must map 1 to {MAX_PHASES - 1} rounds to games, not {truncate_repr(changes)}.")
    validate_payoff_count(game.shape, phase_count=1 + len(changes))
    parameters = dict(game.parameters)
    for phase_index, first_round in enumerate(sorted(map(_validate_change_round, changes)), 1):
        phase = _validate_phase(changes[first_round], first_round, game, noise)
        phases += (phase,)
        phase_parameters = phase.parameters | {"round": float(first_round)}
        parameters |= {_qualify_name(phase_index, name): value for name, value in phase_parameters.items()}
    return _build_variable_game(phases, noise, parameters)


def _validate_change_round(round_number: object) -> int:
    return validate_integer("The round of a change", round_number, 2, MAX_ROUNDS)


def _validate_phase(change: object, first_round: int, game: Game, noise: NoiseType) -> Game:
    """Return an entry of `changes` as a plain `Game`, or raise `InputError` if it is incompatible with `game`."""
    phase = change if isinstance(change, Game) else Game(change)
    subject = f"The game from round {first_round}"
    if isinstance(phase, StochasticGame):
        raise InputError(f"{subject} cannot be a StochasticGame.")
    if isinstance(phase, VariableGame):
        has_same_noise = (phase.noise, phase.parameters.get("noise")) == (noise, game.parameters.get("noise"))
        if len(phase.phases) > 1 or not has_same_noise:
            raise InputError(f"{subject} may change only the mean payoffs, not the noise.")
        phase = phase._bind_phases()[0]
    if phase.shape != game.shape:
        raise InputError(f"{subject} has shape {phase.shape}, not {game.shape}.")
    for expected_labels, labels in zip(game.actions, phase.actions):
        if labels != expected_labels and set(labels) == set(expected_labels):
            raise InputError(f"{subject} orders its actions {labels}, not {expected_labels}. Reorder them.")
    if "round" in phase.parameters:
        raise InputError(f"{subject} has a parameter called 'round'. Rename it.")
    return phase


def _add_noise(game: Game, noise: NoiseType, parameters: dict[str, Scalar]) -> Game:
    phases, existing_noise = _unpack_game(game)
    if existing_noise != "none" or parameters.keys() & game.parameters.keys():
        raise InputError("This game already has noise.")
    return _build_variable_game(phases, noise, game.parameters | parameters)


def _unpack_game(game: Game) -> tuple[tuple[Game, ...], NoiseType]:
    """The phases and the noise type of any game."""
    if not isinstance(game, Game):
        raise InputError(f"game must be a Game, not {truncate_repr(game)}.")
    if isinstance(game, StochasticGame):
        raise InputError("A StochasticGame cannot have noise or changes. Express them as further states.")
    return (game.phases, game.noise) if isinstance(game, VariableGame) else ((game,), "none")


def _build_variable_game(phases: Sequence[Game], noise: NoiseType, parameters: Mapping[str, Scalar]) -> VariableGame:
    """Construct the game, and validate it unless it is traced."""
    game = VariableGame(phases, noise, parameters)
    if not is_traced(game):
        game.check()
    return game


def _qualify_name(phase_index: int, name: str) -> str:
    """The key in `VariableGame.parameters` of a parameter of one phase."""
    return f"{phase_index}.{name}" if phase_index else name
