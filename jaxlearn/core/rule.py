"""The interface that every learning rule implements, and the types of its methods' arguments."""

import abc
import dataclasses
import functools
from collections.abc import Callable
from typing import Any, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PyTree

from jaxlearn.core.domains import REAL, Domain
from jaxlearn.core.environment import Environment, EnvironmentState, Index
from jaxlearn.core.errors import InputError
from jaxlearn.core.types import ActionVector

MAX_MEMORY = 24

type State = PyTree
"""The learning state of one player: an array, or any pytree of arrays."""


def param(domain: Domain, default: object, *, payoff_power: int | None = None, free: bool | None = None) -> Any:
    """Declare a field of a rule as a parameter. Validation, sweeps and fitting all use its domain.

    Args:
        domain: The set of valid values.
        default: The default value. `None` makes the parameter optional.
        payoff_power: The parameter's unit as a power of the payoff unit, which sets the scale on which `fit` searches:
            1 for a payoff, -1 for an inverse payoff, 0 if dimensionless. By default `fit` searches all three scales.
        free: Whether `fit` estimates the parameter when its own `free` argument is omitted. By default it does,
            unless the value is `None`.
    """
    return eqx.field(default=default, metadata={"domain": domain, "payoff_power": payoff_power, "free": free})


class EnvironmentView(eqx.Module):
    """The environment as one player observes it, with its own action first in each profile.

    Attributes:
        environment: The states that the player can observe.
        state: The current state.
        state_payoffs: In a `StochasticGame`, the player's expected payoffs in each game state, laid out as `Seat`'s.
    """

    environment: Environment = eqx.field(static=True)
    state: EnvironmentState
    state_payoffs: Float[Array, "game_states actions *other_actions"] | None = None


class Seat(eqx.Module):
    """One player's view of the game, which is known before a round is played.

    Attributes:
        payoffs: The player's payoffs, indexed by its own action and then by the others' actions in player order.
            In a `StochasticGame`, they are the expected payoffs in the current state.
        start: The player's initial probability of each action.
        view: The environment, or `None` if the model has none. Rules read it through the properties below.
    """

    payoffs: Float[Array, " actions *other_actions"]
    start: ActionVector
    view: EnvironmentView | None = eqx.field(default=None, kw_only=True)

    @property
    def n_actions(self) -> int:
        return self.start.shape[0]

    @property
    def lowest(self) -> jax.Array:
        """The minimum payoff that the player can receive."""
        return self.payoffs.min()

    @property
    def highest(self) -> jax.Array:
        """The maximum payoff that the player can receive."""
        return self.payoffs.max()

    @property
    def observed_state_count(self) -> int:
        """The number of states that the player can observe: `game states * action profiles ** memory`."""
        return 1 if self.view is None else self.view.environment.size

    @property
    def observed_state(self) -> Index:
        """The index of the current state, row-major in (game state, oldest profile, ..., latest profile)."""
        return 0 if self.view is None else self.view.environment.encode_state(self.view.state)

    @property
    def game_state(self) -> Index:
        """The current state of a `StochasticGame`, and otherwise 0."""
        return 0 if self.view is None else self.view.state.game_state

    @property
    def last_actions(self) -> tuple[tuple[Index, ...], ...]:
        """The remembered action profiles, oldest first. Each has the player's own action, then the others'."""
        return () if self.view is None else self.view.state.history

    @property
    def is_first_round(self) -> Index:
        """1 in the first round and otherwise 0, for a rule whose `observes_first_round` returns `True`."""
        return 0 if self.view is None else self.view.state.is_first_round

    @property
    def state_payoffs(self) -> Float[Array, "game_states actions *other_actions"]:
        """`payoffs` in each state of the game. A game without states has one."""
        return self.payoffs[None] if self.view is None or self.view.state_payoffs is None else self.view.state_payoffs

    def require_memory(self, rule: "Rule") -> None:
        """Raise `InputError` if this seat does not hold the past rounds that `rule` remembers."""
        if len(self.last_actions) != rule.get_memory_length():
            raise InputError(
                f"{type(rule).__name__} remembers {rule.get_memory_length()} round(s), but this computation supplies "
                f"{len(self.last_actions)}. A rule that wraps it must forward get_memory_length."
            )


class Observation(eqx.Module):
    """What one player observes in one round.

    Attributes:
        chosen: The player's action, one-hot.
        payoff: The payoff that the player received.
        foregone: The payoff of each of the player's actions against the actions that the others played.
        others: The other players' actions, one-hot, in player order.
        coin: The player's private draw from `Rule.chance`, one-hot, or `None`.
        next_observed_state: The `Seat.observed_state` of the next round.
        action_index: The index of `chosen`, if the caller has it. Rules read `action`.
    """

    chosen: ActionVector
    payoff: Float[Array, ""]
    foregone: ActionVector
    others: tuple[ActionVector, ...]
    coin: jax.Array | None = None
    next_observed_state: Index = 0
    action_index: jax.Array | None = None

    @property
    def action(self) -> jax.Array:
        """The index of the player's action."""
        return jnp.argmax(self.chosen) if self.action_index is None else self.action_index


class Rule(eqx.Module):
    """A learning rule, as pure JAX functions for one player in one run.

    Declare parameters with `param`, and define `init`, `policy` and `increment`. The library batches these methods,
    draws all random numbers and selects the precision.
    """

    def __check_init__(self) -> None:
        # Equinox calls this even if a subclass defines __init__, but only after it has frozen the fields.
        for field in dataclasses.fields(self):
            value = getattr(self, field.name)
            domain = get_field_domain(field, value)
            is_unset_optional = value is None and field.default is None
            if domain is not None and not is_unset_optional:
                name = f"{type(self).__name__}'s {field.name}"
                object.__setattr__(self, field.name, domain.validate_value(name, value))

    def __copy__(self) -> Self:
        return _construct_unvalidated(type(self), vars(self))

    def __reduce__(self) -> tuple[Callable[..., "Rule"], tuple[object, ...]]:
        return _unpickle_rule, (type(self), vars(self))

    @abc.abstractmethod
    def init(self, seat: Seat) -> State:
        """The state before the first round."""

    @abc.abstractmethod
    def policy(self, state: State, seat: Seat, /) -> ActionVector:
        """The probability of each action."""

    @abc.abstractmethod
    def increment(self, state: State, obs: Observation, seat: Seat, /) -> State:
        """The change in the state after a round, with the same structure and shapes as `state`."""

    def logits(self, state: State, seat: Seat, /) -> ActionVector | None:
        """The logits, if the policy is their softmax. Likelihoods then stay finite where probabilities underflow."""
        return None

    def chance(self, state: State, obs: Observation, seat: Seat, /) -> jax.Array | None:
        """The probabilities of a private draw after the round, whose outcome `increment` receives as `obs.coin`."""
        return None

    def get_memory_length(self) -> int:
        """The number of past rounds whose action profiles are part of `seat.observed_state`."""
        return 0

    def observes_first_round(self) -> bool:
        """Whether the rule reads `seat.is_first_round`."""
        return False

    def get_greedy_action(self, state: State, seat: Seat, /) -> jax.Array:
        """The action in `seat.observed_state` without exploration. By default it is the most probable one."""
        return jnp.argmax(self.policy(state, seat))

    def depends_on_action_order(self) -> bool:
        """Whether the rule treats actions by their index, as in breaking ties. `check_rule` then allows that."""
        return False

    def check(self, seat: Seat) -> None:
        """Raise `ValueError` if the parameters are invalid for `seat`. All values are NumPy values, never tracers."""

    def state_domain(self) -> PyTree:
        """The domain of the state, such as `SIMPLEX`, or a pytree with a domain for each part of the state."""
        return REAL

    def kinks(self, seat: Seat) -> dict[str, np.ndarray]:
        """The parameter values at which the rule is not differentiable, by name. All values are NumPy values."""
        return {}


def get_field_domain(field: dataclasses.Field, value: object) -> Domain | None:
    """The domain of a rule's field, or `None` if it is not a parameter. A float without `param` has `REAL`."""
    if "domain" in field.metadata:
        return field.metadata["domain"]
    is_float = isinstance(value, float | np.floating) or (field.type in (float, "float") and value is not None)
    return REAL if is_float and not field.metadata.get("static") else None


def _construct_unvalidated[RuleType: Rule](rule_class: type[RuleType], fields: dict[str, object]) -> RuleType:
    rule = object.__new__(rule_class)
    vars(rule).update(fields)
    return rule


def _unpickle_rule(rule_class: type[Rule], fields: dict[str, object]) -> Rule:
    """Rebuild a pickled rule, even if its class was pickled by value, as Dask does for a class in `__main__`.

    Such a class is registered as a pytree before it has any fields, so flattening an instance would drop them.
    """
    rule = _construct_unvalidated(rule_class, fields)
    preserves_fields = vars(jax.tree.map(lambda leaf: leaf, rule)).keys() >= fields.keys()
    return rule if preserves_fields else _construct_unvalidated(_create_registered_subclass(rule_class), fields)


@functools.cache
def _create_registered_subclass(rule_class: type[Rule]) -> type[Rule]:
    """An empty subclass with the same name, which Equinox registers as a pytree with all the fields."""
    metaclass: Callable[..., type[Rule]] = type(rule_class)
    return metaclass(rule_class.__name__, (rule_class,), {"__module__": rule_class.__module__})
