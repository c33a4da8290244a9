"""The model in which the same players meet in every round."""

import functools
from collections.abc import Iterator, Sequence
from typing import Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.typing import DTypeLike

from jaxlearn.core.arrays import get_array_namespace
from jaxlearn.core.distributions import Distribution
from jaxlearn.core.environment import Environment, EnvironmentState, Index
from jaxlearn.core.game import Game
from jaxlearn.core.parameters import replace_fields
from jaxlearn.core.rule import EnvironmentView, Observation, Rule, Seat, State
from jaxlearn.core.stochastic_game import StochasticGame
from jaxlearn.core.types import AnyArray
from jaxlearn.models.branches import pick_first_branch
from jaxlearn.models.greedy_changes import detect_greedy_change
from jaxlearn.models.model import AnyDistribution, Event, Model, Pick
from jaxlearn.models.validation.arguments import validate_environment, validate_game, validate_rules, validate_start

type Chance = jax.Array | tuple[Distribution, ...] | None
"""The result of `Rule.chance`, which defines a player's private draws."""


class Match(Model):
    """Fixed players who play a game repeatedly and learn simultaneously.

    Args:
        game: The game.
        rules: One rule for all players, or a list with one for each.
        start: Each player's initial probabilities; `None` is uniform. If a rule has memory, the actions that it
            remembers in the first round are drawn from these.

    Example:
        >>> import jaxlearn as jl
        >>> model = Match(jl.games.chicken(), jl.rules.Cross(), start=[[0.8, 0.2], None])
        >>> model.parameters["1.start"]
        array([0.5, 0.5])
    """

    game: Game
    rules: tuple[Rule, ...]
    start: tuple[AnyArray, ...]
    environment_state: Index | None = eqx.field(default=None, kw_only=True)

    def __init__(self, game: Game, rules: Rule | Sequence[Rule], start: object = None) -> None:
        self.game = validate_game(game)
        self.rules = validate_rules(game, rules)
        self.start = validate_start(game, start)
        self.environment_state = None

    def __check_init__(self) -> None:
        validate_environment(self.game, self.rules)
        self.check()

    @property
    def environment(self) -> Environment | None:
        memory = max(rule.get_memory_length() for rule in self.rules)
        marks_first_round = any(rule.observes_first_round() for rule in self.rules)
        if not (memory or marks_first_round or isinstance(self.game, StochasticGame)):
            return None
        return Environment(self.game.shape, memory, self.game.state_count, marks_first_round)

    def at_environment_state(self, index: Index | None) -> Self:
        return self if index is None else replace_fields(self, environment_state=index)

    def compute_initial_distribution(self) -> jax.Array:
        if (environment := self.environment) is None:
            return super().compute_initial_distribution()
        game_start = self.game.start if isinstance(self.game, StochasticGame) else np.ones(1)
        starts = [jnp.asarray(start) for start in self.start]
        return environment.compute_initial_distribution(jnp.asarray(game_start, starts[0].dtype), starts)

    def advance_environment(self, event: Event) -> jax.Array | None:
        if (environment := self.environment) is None:
            return None
        return jnp.asarray(environment.encode_state(self._advance_components(event)), np.int32)

    def get_seat(self, player: int) -> Seat:
        """The seat of `player` in the current environment state.

        Until `at_environment_state` sets one, as in `init`, the index is 0 and a `StochasticGame`'s payoffs are
        averaged over its initial states.
        """
        if (environment := self.environment) is None:
            return super().get_seat(player)
        state = self._decode_environment_state()
        model = self
        state_payoffs = None
        if isinstance(self.game, StochasticGame):
            game = self.game.at_state(None if self.environment_state is None else state.game_state)
            model = replace_fields(self, game=game)
            table = game.state_payoffs[player]
            state_payoffs = get_array_namespace(table).moveaxis(table, player + 1, 1)
        memory = self.rules[player].get_memory_length()
        view = EnvironmentView(environment.observe(player, memory), state.observe(player, memory), state_payoffs)
        return replace_fields(Model.get_seat(model, player), view=view)

    def get_greedy_actions(self, state: tuple[State, ...]) -> tuple[jax.Array, ...]:
        """Each player's `Rule.get_greedy_action` in the current environment state, as int32."""
        return tuple(
            jnp.asarray(rule.get_greedy_action(state[player], self.get_seat(player))).astype(np.int32)
            for player, rule in enumerate(self.rules)
        )

    def has_greedy_change(self, state: tuple[State, ...], next_state: tuple[State, ...]) -> jax.Array:
        """Whether a round in the current environment state changed any player's greedy action, in any state."""
        event = self.event(state, pick_first_branch)
        changes = [
            detect_greedy_change(rule, self.get_seat(player), self.make_observation(player, event), *player_states)
            for player, (rule, *player_states) in enumerate(zip(self.rules, state, next_state))
        ]
        return functools.reduce(jnp.logical_or, changes)

    def init(self) -> tuple[State, ...]:
        return tuple(rule.init(self.get_seat(player)) for player, rule in enumerate(self.rules))

    def policy(self, state: tuple[State, ...]) -> tuple[jax.Array, ...]:
        return tuple(
            jnp.asarray(rule.policy(state[player], self.get_seat(player))) for player, rule in enumerate(self.rules)
        )

    def event(self, state: tuple[State, ...], pick: Pick) -> Event:
        """Draw the actions, then any random payoffs or the game's next state, then the private draws."""
        event = self.resolve_actions(pick(self.policy(state)), pick)
        chances = [
            rule.chance(state[player], self.make_observation(player, event), self.get_seat(player))
            for player, rule in enumerate(self.rules)
        ]
        draws = iter(pick([distribution for chance in chances for distribution in _list_distributions(chance)]))
        return event._replace(coins=tuple(_make_coin(chance, draws) for chance in chances))

    def resolve_actions(self, actions: tuple[jax.Array, ...], pick: Pick) -> Event:
        """The event in which `actions` are played, without private draws. It does not depend on the learned state."""
        coins = (None,) * len(actions)
        if not isinstance(self.game, StochasticGame):
            mean_payoffs = tuple(_index_last_axes(table, actions) for table in self.game.payoffs)
            return Event(actions, self.game.sample_payoffs(mean_payoffs, pick), coins)
        indices = [jnp.asarray(self._decode_environment_state().game_state, actions[0].dtype), *actions]
        (game_state,) = pick([_index_last_axes(jnp.moveaxis(self.game.transitions, -1, 0), indices)])
        indices.append(game_state.astype(actions[0].dtype))
        payoffs = tuple(_index_last_axes(table, indices) for table in self.game.transition_payoffs)
        return Event(actions, payoffs, coins, game_state)

    def increment(self, state: tuple[State, ...], event: Event) -> tuple[State, ...]:
        return tuple(
            rule.increment(state[player], self.make_observation(player, event), self.get_seat(player))
            for player, rule in enumerate(self.rules)
        )

    def make_observation(self, player: int, event: Event) -> Observation:
        """`event` as the rule of `player` receives it."""
        seat = self.get_seat(player)
        payoffs = seat.payoffs
        one_hots = [
            _encode_one_hot(action, size, payoffs.dtype) for action, size in zip(event.actions, self.game.shape)
        ]
        chosen = one_hots.pop(player)
        payoff = event.payoffs[player]
        foregone = _index_last_axes(payoffs, event.actions[:player] + event.actions[player + 1 :])
        if self.game.payoff_range(player) is not None:
            # Only the chosen action's payoff is drawn. The other entries stay at their means.
            foregone = jnp.where(chosen > 0, payoff, foregone)
        next_observed_state: Index = 0
        if seat.view is not None:
            next_components = self._advance_components(event).observe(player, seat.view.environment.memory)
            next_observed_state = seat.view.environment.encode_state(next_components)
        coin = event.coins[player]
        return Observation(chosen, payoff, foregone, tuple(one_hots), coin, next_observed_state, event.actions[player])

    def _decode_environment_state(self) -> EnvironmentState:
        environment = self.environment
        assert environment is not None
        return environment.decode_index(0 if self.environment_state is None else self.environment_state)

    def _advance_components(self, event: Event) -> EnvironmentState:
        game_state = 0 if event.game_state is None else event.game_state
        return self._decode_environment_state().advance(event.actions, game_state)


def _list_distributions(chance: Chance) -> Sequence[AnyDistribution]:
    if chance is None:
        return ()
    return chance if isinstance(chance, tuple) else (chance,)


def _make_coin(chance: Chance, draws: Iterator[jax.Array]) -> jax.Array | None:
    """Consume a player's `draws`: one-hot for a vector of probabilities, or stacked for a tuple of distributions."""
    if chance is None:
        return None
    if isinstance(chance, tuple):
        return jnp.stack([next(draws) for _ in chance])
    return _encode_one_hot(next(draws), chance.size, chance.dtype)


def _encode_one_hot(index: jax.Array, size: int, dtype: DTypeLike) -> jax.Array:
    return (jnp.arange(size, dtype=index.dtype) == index).astype(dtype)


def _index_last_axes(table: AnyArray, indices: Sequence[jax.Array]) -> jax.Array:
    """`table[..., *indices]`, without the wrapping of negative indices that plain indexing adds."""
    if not indices:
        return jnp.asarray(table)
    result_shape = table.shape[: table.ndim - len(indices)]
    start_indices = [jnp.zeros_like(indices[0])] * len(result_shape) + list(indices)
    slice_sizes = result_shape + (1,) * len(indices)
    return lax.dynamic_slice(table, start_indices, slice_sizes, allow_negative_indices=False).reshape(result_shape)
