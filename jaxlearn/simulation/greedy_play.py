"""One run's limit cycle under greedy play, and the check for Nash play on it, as pure JAX functions.

Greedy play maps each environment state to one successor, so it reaches a cycle within as many rounds as there are
states. With the others' strategies fixed, a player faces a deterministic Markov decision process, whose optimal values
come from policy iteration (R. A. Howard 1960, "Dynamic Programming and Markov Processes").
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from jaxlearn.core.environment import Environment
from jaxlearn.core.errors import InputError
from jaxlearn.core.rule import State
from jaxlearn.core.stochastic_game import StochasticGame
from jaxlearn.core.types import PyTree
from jaxlearn.models import parameter_names
from jaxlearn.models.match import Match
from jaxlearn.models.model import Model
from jaxlearn.simulation.recorders import Recorder, RunSnapshot

VALUE_TOLERANCE_ULPS = 16
"""A gain is ignored below this many rounding errors of the largest payoff, in each round."""
MIN_RELATIVE_TOLERANCE = 1e-12
NEGLIGIBLE_WEIGHT = 1e-17

type _Strategy = Int[Array, " states"]
type _Values = Float[Array, " states"]


class CycleSummary(NamedTuple):
    """One run's values of the attributes of `LimitCycles`, as float64. `None` is undefined for the model."""

    length: jax.Array
    payoffs: jax.Array
    is_symmetric: jax.Array
    profit_gain: jax.Array | None
    is_nash: jax.Array | None
    is_one_shot_optimal: jax.Array | None


class LimitCycleRecorder(Recorder):
    """The `CycleSummary` of greedy play from the current state."""

    def read_value(self, accumulator: PyTree, snapshot: RunSnapshot) -> CycleSummary:
        assert isinstance(snapshot.model, Match)
        return summarize_cycle(snapshot.model, snapshot.state, snapshot.environment_state)


def require_deterministic_play(model: Model) -> None:
    """Raise `InputError` unless greedy play in `model` has a limit cycle."""
    if not isinstance(model, Match) or isinstance(model.game, StochasticGame):
        cause = "a StochasticGame's transitions" if isinstance(model, Match) else "a Population's matches"
        raise InputError(f"Limit cycles need deterministic greedy play, but {cause} are random.")


def summarize_cycle(
    model: Match, state: State, environment_state: jax.Array | None, discount: float | None = None
) -> CycleSummary:
    """The cycle that greedy play reaches from `environment_state`. Call it on a cast model with float64 enabled.

    `discount` replaces the parameter `discount` of each rule.
    """
    game = model.game
    environment = model.environment or Environment(game.shape)
    indices = jnp.arange(environment.size, dtype=np.int32)
    strategies = jax.vmap(lambda index: model.at_environment_state(index).get_greedy_actions(state))(indices)
    successors = _compute_successors(environment, indices, strategies)
    first_state = jnp.int32(0) if environment_state is None else environment_state
    cycle_state = lax.fori_loop(0, environment.size, lambda _, index: successors[index], first_state)
    is_on_cycle = lax.while_loop(
        lambda walk: ~walk[1][walk[0]],
        lambda walk: (successors[walk[0]], walk[1].at[walk[0]].set(True)),
        (cycle_state, jnp.zeros(environment.size, bool)),
    )[1]

    def holds_on_cycle(conditions: list[Bool[Array, " states"]]) -> jax.Array:
        return jnp.stack([(condition | ~is_on_cycle).all() for condition in conditions]).all().astype(np.float64)

    length = is_on_cycle.sum(dtype=np.float64)
    tables = [jnp.asarray(table, np.float64) for table in game.payoffs]
    payoffs = jnp.stack([jnp.where(is_on_cycle, table[strategies], 0).sum() for table in tables]) / length
    profit_gain = None
    if hasattr(game, "nash_profit") and hasattr(game, "monopoly_profit"):
        profit_gain = (payoffs.mean() - game.nash_profit) / (game.monopoly_profit - game.nash_profit)
    is_symmetric = holds_on_cycle([strategy == strategies[0] for strategy in strategies])

    discounts = [_get_discount(model, player) if discount is None else discount for player in range(game.n_players)]
    if any(value is None for value in discounts):
        return CycleSummary(length, payoffs, is_symmetric, profit_gain, None, None)
    checks = [
        _check_optimality(model, environment, strategies, player, jnp.asarray(value, np.float64))
        for player, value in enumerate(discounts)
    ]
    is_nash, is_one_shot_optimal = (holds_on_cycle(list(conditions)) for conditions in zip(*checks))
    return CycleSummary(length, payoffs, is_symmetric, profit_gain, is_nash, is_one_shot_optimal)


def _get_discount(model: Match, player: int) -> float | None:
    """Without an environment, a round does not affect later ones, so every discount factor gives the same checks."""
    if model.environment is None:
        return 0.0
    parameter = parameter_names.get_parameters(model).get(f"{player}.discount")
    return None if parameter is None else parameter.value


def _compute_successors(environment: Environment, indices: jax.Array, actions: tuple[jax.Array, ...]) -> jax.Array:
    """The environment state after `actions` are played in `indices`. The arrays broadcast."""
    successors = environment.encode_state(environment.decode_index(indices).advance(actions))
    shape = np.broadcast_shapes(indices.shape, *(array.shape for array in actions))
    return jnp.broadcast_to(jnp.asarray(successors, np.int32), shape)


def _check_optimality(
    model: Match, environment: Environment, strategies: tuple[_Strategy, ...], player: int, discount: jax.Array
) -> tuple[Bool[Array, " states"], Bool[Array, " states"]]:
    """In each state, whether `player` gains from no other strategy, and from no deviation in that round alone."""
    table = jnp.asarray(model.game.payoffs[player])
    indices = jnp.arange(environment.size, dtype=np.int32)
    relative_tolerance = max(VALUE_TOLERANCE_ULPS * float(np.finfo(table.dtype).eps), MIN_RELATIVE_TOLERANCE)
    tolerance = relative_tolerance * jnp.abs(table).max().astype(np.float64) / (1 - discount)

    def play_against_others(actions: jax.Array) -> tuple[_Values, _Strategy]:
        profile = (*strategies[:player], jnp.broadcast_to(actions, indices.shape), *strategies[player + 1 :])
        return table[profile].astype(np.float64), _compute_successors(environment, indices, profile)

    def improve_strategy(strategy: _Strategy) -> _PolicyIteration:
        values = _evaluate_strategy(*play_against_others(strategy), discount)

        def compute_action_values(action: jax.Array) -> _Values:
            payoffs, successors = play_against_others(action)
            return payoffs + discount * values[successors]

        improved = _select_better_actions(compute_action_values, table.shape[player], strategy, values + tolerance)
        return _PolicyIteration(values, improved, improved != strategy)

    first = improve_strategy(strategies[player])
    last = lax.while_loop(lambda step: step.is_improved.any(), lambda step: improve_strategy(step.strategy), first)
    return ~first.is_improved & (last.values <= first.values + tolerance), ~first.is_improved


class _PolicyIteration(NamedTuple):
    """The `values` of a strategy, the improved `strategy`, and the states in which the two strategies differ."""

    values: _Values
    strategy: _Strategy
    is_improved: Bool[Array, " states"]


def _select_better_actions(
    compute_action_values: Callable[[jax.Array], _Values], action_count: int, strategy: _Strategy, thresholds: _Values
) -> _Strategy:
    """In each state, the best action if its value exceeds the threshold, and otherwise that of `strategy`."""

    def compare_action(action: jax.Array, best: tuple[_Strategy, _Values]) -> tuple[_Strategy, _Values]:
        best_actions, best_values = best
        action_values = compute_action_values(action)
        return jnp.where(action_values > best_values, action, best_actions), jnp.maximum(action_values, best_values)

    return lax.fori_loop(np.int32(0), np.int32(action_count), compare_action, (strategy, thresholds))[0]


def _evaluate_strategy(payoffs: _Values, successors: _Strategy, discount: jax.Array) -> _Values:
    """The discounted sum of `payoffs` along `successors`. Each iteration doubles the number of rounds in the sum."""

    def double_horizon(terms: tuple[_Values, _Strategy, jax.Array]) -> tuple[_Values, _Strategy, jax.Array]:
        sums, last_states, weight = terms
        return sums + weight * sums[last_states], last_states[last_states], weight * weight

    def has_remainder(terms: tuple[_Values, _Strategy, jax.Array]) -> jax.Array:
        return (terms[2] > NEGLIGIBLE_WEIGHT) & (terms[2] < 1)

    return lax.while_loop(has_remainder, double_horizon, (payoffs, successors, discount))[0]
