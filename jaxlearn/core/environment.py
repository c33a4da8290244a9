"""The finite environment state: a stochastic game's state and the last joint actions, as one index."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

type Index = jax.Array | np.ndarray | np.integer | int
"""A non-negative integer, or an array of them. It may be traced."""


class EnvironmentState(NamedTuple):
    """The components of an environment state.

    Attributes:
        is_first_round: 1 in the first round if the environment marks it, and otherwise 0.
        game_state: The state of a `StochasticGame`, and otherwise 0.
        history: The remembered action profiles, oldest first. Each has an action index for each player.
    """

    is_first_round: Index
    game_state: Index
    history: tuple[tuple[Index, ...], ...]

    def advance(self, actions: Sequence[Index], game_state: Index = 0) -> "EnvironmentState":
        """The state after a round in which `actions` were played and the game moved to `game_state`."""
        return EnvironmentState(0, game_state, (*self.history, tuple(actions))[1:])

    def observe(self, player: int, memory: int) -> "EnvironmentState":
        """The state as `player` observes it: the last `memory` profiles, each with its own action first."""
        profiles = self.history[len(self.history) - memory :]
        return self._replace(history=tuple(move_to_front(profile, player) for profile in profiles))


@dataclass(frozen=True)
class Environment:
    """A finite set of environment states, numbered from 0 to `size - 1`.

    The index is row-major in (first round, game state, oldest profile, ..., latest profile), and a profile is row-major
    in its players' actions. With two actions and a memory of one round, the profiles 00, 01, 10, 11 are states 0 to 3.

    Attributes:
        action_counts: The number of actions of each player in a profile.
        memory: The number of remembered rounds.
        game_state_count: The number of states of the game.
        marks_first_round: Whether the first round has states of its own, which are the upper half of the indices.
    """

    action_counts: tuple[int, ...]
    memory: int = 0
    game_state_count: int = 1
    marks_first_round: bool = False

    @property
    def shape(self) -> tuple[int, ...]:
        """The number of values of each component, in the order of the index."""
        return (1 + self.marks_first_round, self.game_state_count, *self.action_counts * self.memory)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def encode_state(self, state: EnvironmentState) -> Index:
        """The index of `state`. Components with one possible value are ignored."""
        components = (state.is_first_round, state.game_state, *(a for profile in state.history for a in profile))
        index: Index | None = None
        for component, count in zip(components, self.shape, strict=True):
            if count > 1:
                index = component if index is None else index * count + component
        return 0 if index is None else index

    def decode_index(self, index: Index) -> EnvironmentState:
        """The inverse of `encode_state`."""
        components: list[Index] = []
        remaining_size = self.size
        for count in reversed(self.shape):
            remaining_size //= count
            if count == 1:
                components.append(0)
            elif remaining_size == 1:
                components.append(index)
            else:
                index, remainder = _divide_index(index, count)
                components.append(remainder)
        is_first_round, game_state, *actions = reversed(components)
        player_count = len(self.action_counts)
        history = tuple(tuple(actions[first : first + player_count]) for first in range(0, len(actions), player_count))
        return EnvironmentState(is_first_round, game_state, history)

    def observe(self, player: int, memory: int) -> "Environment":
        """The environment whose states are those of `EnvironmentState.observe`, without the first-round mark."""
        action_counts = move_to_front(self.action_counts, player)
        return replace(self, action_counts=action_counts, memory=memory, marks_first_round=False)

    def compute_initial_distribution(self, game_start: jax.Array, starts: Sequence[jax.Array]) -> jax.Array:
        """The probability of each index in round 1.

        The game's state is drawn from `game_start`, and each remembered action independently from its player's entry
        of `starts`.
        """
        distribution = jnp.asarray(game_start)
        for start in list(starts) * self.memory:
            distribution = (distribution[:, None] * start[None]).ravel()
        return jnp.concatenate([jnp.zeros_like(distribution), distribution]) if self.marks_first_round else distribution


def move_to_front[Item](items: Sequence[Item], index: int) -> tuple[Item, ...]:
    return (items[index], *items[:index], *items[index + 1 :])


def _divide_index(index: Index, divisor: int) -> tuple[Index, Index]:
    """`divmod`, without the correction for negative values that it adds for a signed JAX integer."""
    if not isinstance(index, jax.Array):
        return index // divisor, index % divisor
    return lax.div(index, index.dtype.type(divisor)), lax.rem(index, index.dtype.type(divisor))
