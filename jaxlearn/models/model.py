"""The interface of a model: a state, a random event with finitely many branches, and an increment for each event."""

import abc
import weakref
from collections.abc import Callable, Mapping, MutableMapping, Sequence
from typing import Any, NamedTuple, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike

from jaxlearn.core.arrays import cast_floats, get_array_namespace, is_traced, recompute_largest_probability
from jaxlearn.core.display import Displayable, Table
from jaxlearn.core.distributions import Distribution
from jaxlearn.core.domains import SIMPLEX, Domain
from jaxlearn.core.environment import Environment, Index
from jaxlearn.core.errors import InputError, truncate_repr
from jaxlearn.core.parameters import replace_fields
from jaxlearn.core.rule import Seat, State
from jaxlearn.core.types import PyTree
from jaxlearn.core.user_code import has_user_code
from jaxlearn.models import parameter_names
from jaxlearn.models.provenance import build_provenance, format_player_lines
from jaxlearn.models.spec import ModelSpec

type AnyDistribution = Distribution | jax.Array
"""A `Distribution`, or a vector of probabilities, from which a draw is an index."""

type Pick = Callable[[Sequence[AnyDistribution]], tuple[jax.Array, ...]]
"""Returns one draw from each of some independent distributions. It is a model's only source of randomness.

Simulation passes a function that samples. Exact expectations pass one that returns the values on a given branch.
"""


class Event(NamedTuple):
    """The outcome of a round. For each player: its action's index, its payoff, and its `Observation.coin`.

    `game_state` is the next state of a `StochasticGame`.
    """

    actions: tuple[jax.Array, ...]
    payoffs: tuple[jax.Array, ...]
    coins: tuple[jax.Array | None, ...]
    game_state: jax.Array | None = None


class StepResult(NamedTuple):
    """The result of `Model.play_step`. The policies are those of the agents who played, one for each player.

    `environment_state` is the index for the next step, or `None` if the model has no environment.
    """

    state: State
    matching_state: PyTree
    event: Event
    policies_before: tuple[jax.Array, ...]
    policies_after: tuple[jax.Array, ...]
    environment_state: jax.Array | None = None


class RangedSeat(Seat):
    """A seat with random or changing payoffs. `payoffs` are the current means, and `bounds` the (lowest, highest)."""

    bounds: tuple[jax.Array, jax.Array]
    has_payoff_changes: bool = eqx.field(static=True, default=False)

    @property
    def lowest(self) -> jax.Array:
        return self.bounds[0]

    @property
    def highest(self) -> jax.Array:
        return self.bounds[1]


class Model(Displayable, ModelSpec):
    """A game, each player's rule and start, and one round of play.

    The state is a tuple with one entry for each population. In a `Match`, each player is a population of one agent.

    The methods that take or return a state are pure. Call them on `model.cast()`, whose numbers are JAX arrays of one
    dtype.

    That state is the learned state. A model may also have a finite `environment`, whose state is one index. The methods
    evaluate a round in the environment state that `at_environment_state` has set.
    """

    @abc.abstractmethod
    def init(self) -> State:
        """The state at round 0."""

    @abc.abstractmethod
    def policy(self, state: State) -> tuple[jax.Array, ...]:
        """Each player's probability of each action."""

    @abc.abstractmethod
    def event(self, state: State, pick: Pick) -> Event:
        """The outcome of one round, with every random value drawn by `pick`."""

    @abc.abstractmethod
    def increment(self, state: State, event: Event) -> State:
        """The change of state that `event` causes."""

    def play_step(self, state: State, matching_state: PyTree, step_index: jax.Array, pick: Pick) -> StepResult:
        """Play step `step_index`, counted from 1. A step is one play of the game, and a round has `steps_per_round`."""
        model = self.at_round(step_index)
        event = model.event(state, pick)
        next_state = apply_increment(state, model.increment(state, event))
        policies_before = model.policy(state)
        environment_state = self.advance_environment(event)
        policies_after = self.at_round(step_index + 1).at_environment_state(environment_state).policy(next_state)
        return StepResult(next_state, matching_state, event, policies_before, policies_after, environment_state)

    @property
    def environment(self) -> Environment | None:
        """The environment states, or `None` if the game has no state and no rule has memory."""
        return None

    def at_environment_state(self, index: Index | None) -> Self:
        """This model with its environment state held at `index`, which may be traced. `None` is no environment."""
        return self

    def compute_initial_distribution(self) -> jax.Array:
        """The probability of each environment state in round 1."""
        return jnp.ones(1)

    def advance_environment(self, event: Event) -> jax.Array | None:
        """The int32 index of the environment state after `event`, or `None` if there is no environment."""
        return None

    def init_matching_state(self) -> PyTree:
        """The initial value of the state that `play_step` uses to choose which agents play."""
        return ()

    def at_round(self, round_index: jax.Array | int) -> Self:
        """This cast model with the payoffs of round `round_index`."""
        return replace_fields(self, game=self.game.at_round(round_index)) if self.game.change_rounds else self

    @property
    def steps_per_round(self) -> int:
        return 1

    @property
    def max_play_probability(self) -> float:
        """An upper bound on the probability that a given agent plays in a round."""
        return 1

    @property
    def population_indices(self) -> tuple[int, ...]:
        """For each player, the index in the state of the population that fills its role."""
        return tuple(range(self.game.n_players))

    @property
    def has_shared_population(self) -> bool:
        """Whether one population fills several roles."""
        return len(set(self.population_indices)) < self.game.n_players

    def compute_agent_policies(self, state: State) -> tuple[jax.Array, ...]:
        """For each population, its agents' policies, of shape (agents, actions)."""
        return tuple(policy[None] for policy in self.policy(state))

    def get_extreme_matches(self) -> "list[Model]":
        """Matches between single agents that cover the extremes of the per-agent parameters, for validation."""
        return [self]

    def normalize_state(self, state: State) -> State:
        """`state` with the largest entry of each probability vector recomputed, so that the vector sums to 1."""

        def normalize_part(domain: Domain, part: State) -> State:
            return (
                jnp.vectorize(recompute_largest_probability, signature="(n)->(n)")(part) if domain == SIMPLEX else part
            )

        return tuple(
            jax.tree.map(normalize_part, rule.state_domain(), rule_state) for rule, rule_state in zip(self.rules, state)
        )

    def get_seat(self, player: int) -> Seat:
        """The payoffs and start of `player`, as its rule receives them."""
        payoffs = self.game.payoffs[player]
        bounds = self.game.payoff_range(player)
        payoffs = get_array_namespace(payoffs).moveaxis(payoffs, player, 0)
        start: Any = self.start[player]  # NumPy before `cast`, although `Seat` declares a JAX array.
        if bounds is None:
            return Seat(payoffs, start)
        return RangedSeat(payoffs, start, bounds, bool(self.game.change_rounds))  # type: ignore[arg-type]

    def cast(self, dtype: DTypeLike = float) -> Self:
        """This model with its payoff tables and parameters as JAX arrays of `dtype`, by default JAX's default float."""
        return cast_floats(replace_fields(self, game=self.game.evaluate_formula()), dtype)

    @property
    def parameters(self) -> dict[str, Any]:
        """Each parameter's value, keyed by its full name such as `"0.rate"`."""
        return {name: parameter.value for name, parameter in parameter_names.get_parameters(self).items()}

    def replace(self, values: Mapping[str, object] | None = None, /, **more: object) -> Self:
        """A copy with other parameter values, named as in `sweep`. They are validated unless traced.

        Example:
            `model.replace({"0.rate": 0.5, "game.temptation": 5}, aspiration=2)`
        """
        model = parameter_names.assign_parameters(
            self, parameter_names.validate_values(self, {**(values or {}), **more})
        )
        model.check()
        return model

    def report(self) -> list[str | Table]:
        return [*self.game.report(), *([] if is_traced(self) else format_player_lines(build_provenance(self)))]

    def check(self) -> None:
        """Run the game's and the rules' `check` methods, unless the model is traced. Raises `InputError`."""
        if is_traced(self):
            return
        model = convert_to_numpy(self)
        model.game.check()
        model = replace_fields(model, game=model.game.evaluate_formula())
        for player, rule in enumerate(model.rules):
            try:
                rule.check(model.get_seat(player))
            except ValueError as error:
                raise InputError(f"Player {player}: {error}") from None


def apply_increment(state: State, increment: State) -> State:
    """`state + increment` for each leaf, in the dtypes of `state`."""
    return jax.tree.map(lambda leaf, change: leaf + jnp.asarray(change, leaf.dtype), state, increment)


def convert_to_numpy(model: Model) -> Model:
    """`model` with NumPy arrays in place of JAX arrays, as `Rule.check` expects."""
    return jax.tree.map(lambda leaf: np.asarray(leaf) if isinstance(leaf, jax.Array) else leaf, model)


_VALIDATED_MODELS: MutableMapping[int, Model] = weakref.WeakValueDictionary()
"""Immutable models that have passed `require_model`, by `id`."""


def require_model(model: object, *, supports_environment: bool = False) -> Model:
    """`model` with its parameters validated again, because `equinox.tree_at` bypasses the constructor.

    A model with an environment is refused unless the caller passes `supports_environment=True`.
    """
    if not isinstance(model, Model):
        raise InputError(f"Expected a model such as Match(game, rule), not {truncate_repr(model)}.")
    if not supports_environment and model.environment is not None:
        raise InputError(
            "This computation does not support a StochasticGame or a rule with memory of past actions. Use simulate."
        )
    if _VALIDATED_MODELS.get(id(model)) is model:
        return model
    parameters = {
        name: entry for name, entry in parameter_names.get_parameters(model).items() if entry.value is not None
    }
    values = {name: domain.validate_value(name, value) for name, (domain, value) in parameters.items()}
    validated_model = parameter_names.assign_parameters(model, values)
    validated_model.check()
    if not all(_is_canonical_value(value) for _, value in parameters.values()):
        return validated_model
    if not has_user_code(model):  # A user's `check` or formula can read state that changes between calls.
        _VALIDATED_MODELS[id(model)] = model
    return model


def _is_canonical_value(value: object) -> bool:
    """Whether `value` has an immutable type that validation returns: a float, or a read-only float64 vector."""
    if isinstance(value, np.ndarray):
        return value.dtype == np.float64 and value.ndim == 1 and not value.flags.writeable
    return type(value) is float
