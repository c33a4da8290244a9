"""Finite games in normal form."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence, Sized

import equinox as eqx
import jax
import numpy as np

from jaxlearn.core.arrays import get_array_namespace, is_traced
from jaxlearn.core.display import Displayable, Table
from jaxlearn.core.distributions import Sampler
from jaxlearn.core.domains import REAL
from jaxlearn.core.errors import InputError, make_unknown_name_error
from jaxlearn.core.game_report import format_game_title, format_payoffs, format_shape
from jaxlearn.core.game_validation import validate_labels, validate_payoff_table, validate_payoff_tables
from jaxlearn.core.parameters import replace_fields
from jaxlearn.core.types import AnyArray, Scalar

type Labels = Collection[object]
"""The names of players or of one player's actions. Each is converted with `str`."""

type PayoffTables = tuple[AnyArray, ...]
"""One payoff array per player, each indexed by the action profile `[a1, ..., aN]`."""

type PayoffFormula = Callable[..., Iterable[object]]
"""Maps a game's parameters, as keyword arguments, to one array or nested list per player."""


class Game(Displayable, eqx.Module):
    """A finite game in normal form, with any number of players and of actions.

    Args:
        payoffs: One array per player, each indexed by the action profile `[a1, ..., aN]`.
        actions: A list of action labels for each player. The default labels are "0", "1" and so on.
        players: The players' names.
        name: A title for summaries and figures.

    Example:
        >>> game = Game([[[3, 0], [4, 1]], [[3, 4], [0, 1]]], actions=[("C", "D"), ("C", "D")])
        >>> float(game.payoffs[1][0, 1])
        4.0
    """

    # The payoffs are either stored in `tables` or computed as `formula(**parameters)`.
    tables: PayoffTables | None
    parameters: dict[str, Scalar]
    formula: PayoffFormula | None = eqx.field(static=True)
    actions: tuple[tuple[str, ...], ...] = eqx.field(static=True)
    players: tuple[str, ...] = eqx.field(static=True)
    name: str = eqx.field(static=True)

    def __init__(
        self,
        payoffs: object,
        actions: Sequence[Labels | None] | None = None,
        players: Labels | None = None,
        name: str = "",
    ) -> None:
        self.tables = validate_payoff_tables(payoffs)
        shape = self.tables[0].shape
        if actions is None:
            actions = [None] * len(shape)
        if not isinstance(actions, Sized) or len(actions) != len(shape):
            raise InputError(f"actions must hold one list of labels for each of {len(shape)} players, not {actions!r}.")
        self.actions = tuple(
            validate_labels(f"actions[{player}]", actions[player], action_count)
            for player, action_count in enumerate(shape)
        )
        self.players = validate_labels("players", players, len(shape))
        self.parameters = {}
        self.formula = None
        self.name = str(name)

    @classmethod
    def symmetric(cls, payoffs: object, actions: Labels | None = None, name: str = "") -> "Game":
        """The two-player game with the matrix `payoffs` for the first player and its transpose for the second."""
        table = validate_payoff_table("payoffs", payoffs)
        if table.ndim != 2 or table.shape[0] != table.shape[1] or not table.size:
            raise InputError(f"payoffs of a symmetric game must be a square matrix, not of shape {table.shape}.")
        return cls([table, table.T], [validate_labels("actions", actions, len(table))] * 2, name=name)

    @classmethod
    def parametric(
        cls,
        formula: PayoffFormula,
        parameters: Mapping[str, float],
        actions: Sequence[Labels] | None = None,
        players: Labels | None = None,
        name: str = "",
    ) -> "Game":
        """The game whose payoffs are `formula(**parameters)`. A sweep names each parameter `"game.<name>"`.

        `formula` returns one array or nested list per player, and must accept JAX tracers.
        """
        values = {key: REAL.validate_value(key, value) for key, value in parameters.items()}
        game = cls(formula(**values), actions, players, name)
        return replace_fields(game, tables=None, parameters=values, formula=formula)

    @property
    def payoffs(self) -> PayoffTables:
        """One array per player, each indexed by the action profile `[a1, ..., aN]`."""
        if self.tables is not None:
            return self.tables
        assert self.formula is not None
        xp = get_array_namespace(self.parameters)
        dtype = xp.result_type(float, *self.parameters.values())
        return tuple(xp.asarray(table, dtype) for table in self.formula(**self.parameters))

    @property
    def n_players(self) -> int:
        return len(self.actions)

    @property
    def shape(self) -> tuple[int, ...]:
        """Each player's number of actions."""
        return tuple(map(len, self.actions))

    def action_index(self, player: int, action: str | int) -> int:
        """The index of an action of `player` that is specified by label or by index."""
        labels = self.actions[player]
        if isinstance(action, int | np.integer) and 0 <= action < len(labels):
            if str(action) in labels and labels[action] != str(action):
                raise InputError(
                    f"{action} could be an index or a label among player {player}'s actions {labels}. "
                    f"Pass the label as a string, such as '{action}'."
                )
            return int(action)
        label = str(action)
        if label not in labels:
            raise make_unknown_name_error(f"action of player {player}", label, labels)
        return labels.index(label)

    def evaluate_formula(self) -> "Game":
        """A copy that stores the payoff tables in place of the formula and its parameters."""
        return replace_fields(self, tables=self.payoffs, parameters={}, formula=None)

    def strip_labels(self) -> "Game":
        """A copy with the default labels and no name, so that games that differ only in those share a compilation."""
        actions = tuple(tuple(map(str, range(action_count))) for action_count in self.shape)
        return replace_fields(self, actions=actions, players=tuple(map(str, range(self.n_players))), name="")

    def check(self) -> None:
        """Raise `InputError` if the current parameters give invalid payoffs."""
        validate_payoff_tables(self.payoffs)

    def report(self) -> list[str | Table]:
        if is_traced(self):
            return [f"{format_game_title(self.name, {})}, {format_shape(self.shape)}, traced"]
        title = format_game_title(self.name, self.parameters)
        return [title, *format_payoffs(self.payoffs, self.actions, self.players)]

    @property
    def state_count(self) -> int:
        """The number of states of a `StochasticGame`, and otherwise 1."""
        return 1

    # `VariableGame` overrides the members below. A plain game has one phase and no noise.

    @property
    def all_payoffs(self) -> list[PayoffTables]:
        """The payoff tables of each phase: each range of rounds in which the mean payoffs are constant."""
        return [self.payoffs]

    @property
    def change_rounds(self) -> list[Scalar]:
        """The first round of each phase after the first."""
        return []

    def at_round(self, round: Scalar) -> "Game":
        """The game whose `payoffs` are those in effect in `round`."""
        return self

    def payoff_range(self, player: int) -> tuple[Scalar, Scalar] | None:
        """The minimum and maximum payoff of `player` over phases and noise, or `None` if `payoffs` has them."""
        return None

    def sample_payoffs(self, means: tuple[jax.Array, ...], sampler: Sampler) -> tuple[jax.Array, ...]:
        """The payoff that each player receives, given the mean payoffs of the action profile that was played."""
        return means
