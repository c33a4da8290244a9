"""Games with a finite state, on which the payoffs depend and which the players' actions change."""

from collections.abc import Mapping, Sequence

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxlearn.core.arrays import copy_read_only, get_array_namespace, is_traced
from jaxlearn.core.display import Table
from jaxlearn.core.domains import REAL, SIMPLEX
from jaxlearn.core.environment import Index
from jaxlearn.core.errors import InputError, make_unknown_name_error
from jaxlearn.core.game import Game, Labels, PayoffFormula, PayoffTables
from jaxlearn.core.game_report import format_game_title, format_payoffs, format_shape
from jaxlearn.core.game_validation import validate_labels, validate_payoff_count, validate_payoff_table
from jaxlearn.core.parameters import replace_fields
from jaxlearn.core.types import AnyArray, Scalar

MAX_DISPLAYED_STATES = 4


class StochasticGame(Game):
    """A finite stochastic (Markov) game. All players observe its state.

    Source: L. S. Shapley (1953), "Stochastic games", Proceedings of the National Academy of Sciences 39.

    Args:
        payoffs: The payoffs, indexed `[player, state, a1, ..., aN, next state]`. The last axis may be omitted.
        transitions: The probability of each next state, indexed `[state, a1, ..., aN, next state]`.
        actions: A list of action labels for each player.
        players: The players' names.
        name: A title for summaries and figures.
        states: The states' labels.
        start: The first round's state, as a label, an index or a probability for each state. `None` is uniform.

    Example:
        >>> transitions = [[[1, 0], [0, 1]], [[1, 0], [0, 1]]]  # The one player's action is the next state.
        >>> game = StochasticGame([[[0, 0], [1, 3]]], transitions, states=("poor", "rich"), start="poor")
        >>> game.at_state(1).payoffs[0]
        array([1., 3.])
    """

    # `arrays` is (payoffs, transitions), unless `formula` computes them. `tables` is set by `at_state` alone.
    arrays: tuple[AnyArray, AnyArray] | None
    start: AnyArray
    states: tuple[str, ...] = eqx.field(static=True)

    def __init__(
        self,
        payoffs: object,
        transitions: object,
        actions: Sequence[Labels | None] | None = None,
        players: Labels | None = None,
        name: str = "",
        *,
        states: Labels | None = None,
        start: object = None,
    ) -> None:
        self.arrays = _validate_arrays(payoffs, transitions)
        state_count, *shape, _ = self.arrays[1].shape
        labeled_game = Game(np.zeros((len(shape), *shape)), actions, players, name)
        self.actions = labeled_game.actions
        self.players = labeled_game.players
        self.name = labeled_game.name
        self.states = validate_labels("states", states, state_count)
        self.start = _validate_start(start, self.states)
        self.tables = None
        self.parameters = {}
        self.formula = None

    @classmethod
    def parametric(
        cls,
        formula: PayoffFormula,
        parameters: Mapping[str, float],
        actions: Sequence[Labels] | None = None,
        players: Labels | None = None,
        name: str = "",
        *,
        states: Labels | None = None,
        start: object = None,
    ) -> "StochasticGame":
        """The game whose `(payoffs, transitions)` are `formula(**parameters)`, which must accept JAX tracers."""
        values = {key: REAL.validate_value(key, value) for key, value in parameters.items()}
        payoffs, transitions = formula(**values)
        game = cls(payoffs, transitions, actions, players, name, states=states, start=start)
        return replace_fields(game, arrays=None, parameters=values, formula=formula)

    @property
    def state_count(self) -> int:
        return len(self.states)

    @property
    def transition_payoffs(self) -> AnyArray:
        """The payoffs, indexed `[player, state, a1, ..., aN, next state]`."""
        return self._compute_arrays()[0]

    @property
    def transitions(self) -> AnyArray:
        """The probability of each next state, indexed `[state, a1, ..., aN, next state]`."""
        return self._compute_arrays()[1]

    @property
    def state_payoffs(self) -> AnyArray:
        """The expected payoffs over the next state, indexed `[player, state, a1, ..., aN]`."""
        payoffs, transitions = self._compute_arrays()
        return (payoffs * transitions[None]).sum(-1)

    @property
    def payoffs(self) -> PayoffTables:
        if self.tables is None:
            raise InputError(
                "This needs a game with one payoff table, but a StochasticGame has one for each state. "
                "game.get_stage_game(state) is the game in one state, and game.transition_payoffs has all payoffs."
            )
        return self.tables

    @property
    def all_payoffs(self) -> list[PayoffTables]:
        """The expected payoff tables of each state."""
        payoffs = self.state_payoffs
        return [tuple(payoffs[:, state]) for state in range(self.state_count)]

    def at_state(self, state: Index | None) -> "StochasticGame":
        """This game with the expected payoffs in `state` as `payoffs`. For `None`, they are averaged over `start`."""
        payoffs = self.state_payoffs
        if state is None:
            tables = [get_array_namespace((table, self.start)).tensordot(self.start, table, 1) for table in payoffs]
        elif is_traced(state):
            tables = [
                lax.dynamic_index_in_dim(jnp.asarray(table), state, keepdims=False, allow_negative_indices=False)
                for table in payoffs
            ]
        else:
            tables = [table[state] for table in payoffs]
        return replace_fields(self, tables=tuple(tables))

    def get_stage_game(self, state: str | int) -> Game:
        """The normal-form game of the expected payoffs in `state`, which is a label or an index."""
        return Game(self.state_payoffs[:, _find_state(state, self.states)], self.actions, self.players, self.name)

    def payoff_range(self, player: int) -> tuple[Scalar, Scalar]:
        payoffs, transitions = self._compute_arrays()
        xp = get_array_namespace((payoffs, transitions))
        is_possible = transitions > 0
        lowest = xp.where(is_possible, payoffs[player], np.inf).min()
        return lowest, xp.where(is_possible, payoffs[player], -np.inf).max()

    def evaluate_formula(self) -> "StochasticGame":
        return replace_fields(self, arrays=self._compute_arrays(), parameters={}, formula=None)

    def strip_labels(self) -> Game:
        return replace_fields(super().strip_labels(), states=tuple(map(str, range(self.state_count))))

    def check(self) -> None:
        _validate_arrays(*self._compute_arrays())

    def report(self) -> list[str | Table]:
        if is_traced(self):
            return [f"{format_game_title(self.name, {})}, {format_shape(self.shape)}, traced"]
        parts: list[str | Table] = [format_game_title(self.name, self.parameters)]
        for label, tables in zip(self.states[:MAX_DISPLAYED_STATES], self.all_payoffs):
            parts += [f"Expected payoffs in state {label}:", *format_payoffs(tables, self.actions, self.players)]
        if self.state_count > MAX_DISPLAYED_STATES:
            parts.append(f"{self.state_count - MAX_DISPLAYED_STATES} more states follow.")
        return parts

    def _compute_arrays(self) -> tuple[AnyArray, AnyArray]:
        if self.arrays is not None:
            return self.arrays
        assert self.formula is not None
        xp = get_array_namespace(self.parameters)
        dtype = xp.result_type(float, *self.parameters.values())
        payoffs, transitions = (xp.asarray(array, dtype) for array in self.formula(**self.parameters))
        return _add_next_state_axis(payoffs, transitions), transitions


def _validate_arrays(payoffs: object, transitions: object) -> tuple[AnyArray, AnyArray]:
    probabilities = validate_payoff_table("transitions", transitions)
    shape = probabilities.shape
    if len(shape) < 3 or shape[0] != shape[-1] or 0 in shape:
        raise InputError(f"transitions must have shape (states, a1, ..., aN, states), not {shape}.")
    validate_payoff_count(shape[1:-1], phase_count=shape[0] ** 2)
    if not is_traced(probabilities):
        probabilities = copy_read_only(SIMPLEX.validate_array("Each row of transitions", probabilities))
    table = validate_payoff_table("payoffs", payoffs)
    expected_shape = (len(shape) - 2, *shape)
    if table.shape not in (expected_shape, expected_shape[:-1]):
        raise InputError(
            f"For transitions of shape {shape}, payoffs must have shape {expected_shape}, indexed by player, state, "
            f"each player's action and next state, or {expected_shape[:-1]} without the last; not {table.shape}."
        )
    return _add_next_state_axis(table, probabilities), probabilities


def _add_next_state_axis(payoffs: AnyArray, transitions: AnyArray) -> AnyArray:
    if payoffs.ndim > transitions.ndim:
        return payoffs
    return get_array_namespace(payoffs).broadcast_to(payoffs[..., None], (len(payoffs), *transitions.shape))


def _validate_start(start: object, states: tuple[str, ...]) -> AnyArray:
    if start is None:
        start = np.full(len(states), 1 / len(states))
    elif isinstance(start, str | int | np.integer):
        start = np.arange(len(states)) == _find_state(start, states)
    probabilities = SIMPLEX.validate_value("The game's start", start)
    if len(probabilities) != len(states):
        raise InputError(f"The game's start has {len(probabilities)} probabilities for {len(states)} states.")
    return probabilities


def _find_state(state: object, states: tuple[str, ...]) -> int:
    if isinstance(state, int | np.integer) and 0 <= state < len(states):
        return int(state)
    if str(state) not in states:
        raise make_unknown_name_error("state", str(state), states)
    return states.index(str(state))
