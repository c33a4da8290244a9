"""Replay the memory of past actions from one subject's own observations."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float, Int

from jaxlearn.core.environment import Environment, EnvironmentState, Index
from jaxlearn.core.errors import InputError, validate_integer
from jaxlearn.core.parameters import replace_fields
from jaxlearn.core.rule import MAX_MEMORY, EnvironmentView, Observation, Rule, Seat, State
from jaxlearn.core.types import ActionVector, PyTree

MAX_REPLAYED_STATES = 1024


class MemoryState(NamedTuple):
    """The wrapped rule's state, and the memory.

    Attributes:
        state: The learned state.
        history: The last action profiles, as in `Seat.last_actions`. Those before the first trial are 0.
        trial_count: The number of trials so far.
    """

    state: State
    history: tuple[tuple[Int[Array, ""], ...], ...]
    trial_count: Int[Array, ""]


class PrivateMemory(Rule):
    """`rule`, with the action profiles that it remembers kept in its own state. Construct it with `attach_memory`.

    It needs no environment, so a likelihood replays it like any other rule, and a rematched subject keeps its memory.

    The profiles before the first trial are unknown. While the memory includes one, the policy is the mean over its
    values, with the subject's actions weighted by `seat.start` and the others' uniformly, and there is no learning.
    """

    rule: Rule

    def init(self, seat: Seat) -> MemoryState:
        environment = self._get_environment(seat)
        if environment.size > MAX_REPLAYED_STATES:
            raise InputError(
                f"With a memory of {environment.memory} round(s), {type(self.rule).__name__} has {environment.size:,} "
                f"states; choice data support at most {MAX_REPLAYED_STATES:,}. Use a shorter memory."
            )
        zero = jnp.zeros((), np.int32)
        return MemoryState(self._init_rule(seat), ((zero,) * seat.payoffs.ndim,) * environment.memory, zero)

    def policy(self, state: MemoryState, seat: Seat) -> ActionVector:
        policy = self.rule.policy(state.state, self._make_current_seat(state, seat))
        initial_policies = self._map_initial_policy("policy", state, seat)
        mean_policy = (self._compute_weights(state, seat)[:, None] * initial_policies).sum(0)
        return jnp.where(self._is_known(state), policy, mean_policy)

    def logits(self, state: MemoryState, seat: Seat) -> ActionVector | None:
        if (logits := self.rule.logits(state.state, self._make_current_seat(state, seat))) is None:
            return None
        log_policies = jax.nn.log_softmax(self._map_initial_policy("logits", state, seat))
        shift = lax.stop_gradient(log_policies.max(0))
        mean = (self._compute_weights(state, seat)[:, None] * jnp.exp(log_policies - shift[None])).sum(0)
        is_known = self._is_known(state)
        return jnp.where(is_known, logits, shift + jnp.log(jnp.where(is_known, 1, mean)))

    def chance(self, state: MemoryState, obs: Observation, seat: Seat) -> jax.Array | None:
        _, observation = self._advance_memory(state, obs, seat)
        return self.rule.chance(state.state, observation, self._make_current_seat(state, seat))

    def increment(self, state: MemoryState, obs: Observation, seat: Seat) -> MemoryState:
        next_state, observation = self._advance_memory(state, obs, seat)
        change = self.rule.increment(state.state, observation, self._make_current_seat(state, seat))
        return MemoryState(
            jax.tree.map(lambda leaf: jnp.where(self._is_known(state), leaf, 0), change),
            jax.tree.map(jnp.subtract, next_state.history, state.history),
            jnp.ones_like(state.trial_count),
        )

    def state_domain(self) -> PyTree:
        return MemoryState(self.rule.state_domain(), *[super().state_domain()] * 2)

    def check(self, seat: Seat) -> None:
        self.rule.check(self._make_seat(seat, self._get_environment(seat).decode_index(0)))

    def _get_environment(self, seat: Seat) -> Environment:
        return Environment(seat.payoffs.shape, self.rule.get_memory_length())

    def _is_known(self, state: MemoryState) -> jax.Array:
        return state.trial_count >= len(state.history)

    def _make_seat(self, seat: Seat, environment_state: EnvironmentState) -> Seat:
        return replace_fields(seat, view=EnvironmentView(self._get_environment(seat), environment_state))

    def _make_current_seat(self, state: MemoryState, seat: Seat) -> Seat:
        is_first_round = (state.trial_count == 0).astype(np.int32) if self.rule.observes_first_round() else 0
        return self._make_seat(seat, EnvironmentState(is_first_round, 0, state.history))

    def _init_rule(self, seat: Seat) -> State:
        state = self.rule.init(self._make_seat(seat, self._get_environment(seat).decode_index(0)))
        return jax.tree.map(jnp.asarray, state)

    def _advance_memory(self, state: MemoryState, obs: Observation, seat: Seat) -> tuple[EnvironmentState, Observation]:
        """The environment state after `obs`, and `obs` with its index."""
        actions = [action.astype(np.int32) for action in (obs.action, *map(jnp.argmax, obs.others))]
        next_state = EnvironmentState(0, 0, state.history).advance(actions)
        next_index = self._get_environment(seat).encode_state(next_state)
        return next_state, replace_fields(obs, next_observed_state=next_index)

    def _map_initial_policy(self, method: str, state: MemoryState, seat: Seat) -> Float[Array, "states actions"]:
        """The wrapped rule's `method`, before any learning, for each value of the memory."""
        environment = self._get_environment(seat)
        initial_state = self._init_rule(seat)
        is_first_round = self._make_current_seat(state, seat).is_first_round

        def evaluate_method(index: Index) -> ActionVector:
            environment_state = environment.decode_index(index)._replace(is_first_round=is_first_round)
            return getattr(self.rule, method)(initial_state, self._make_seat(seat, environment_state))

        return jax.vmap(evaluate_method)(jnp.arange(environment.size, dtype=np.int32))

    def _compute_weights(self, state: MemoryState, seat: Seat) -> Float[Array, " states"]:
        """The probability of each value of the memory, while its oldest profile is unknown."""
        priors = [seat.start, *(jnp.full(count, 1 / count) for count in seat.payoffs.shape[1:])]
        weights = jnp.ones(1)
        for index, profile in enumerate(state.history):
            # The oldest profile is left out, so that a memory of one round has constant weights.
            is_known = state.trial_count >= len(state.history) - index if index else False
            for action, prior in zip(profile, priors):
                factor = jnp.where(is_known, np.arange(len(prior)) == action, prior)
                weights = (weights[:, None] * factor[None]).ravel()
        return weights


def attach_memory(rule: Rule) -> Rule:
    """Return `rule` in a `PrivateMemory` if it reads the environment, and otherwise `rule` itself."""
    memory = validate_integer(f"{type(rule).__name__}'s memory length", rule.get_memory_length(), 0, MAX_MEMORY)
    return PrivateMemory(rule) if memory or rule.observes_first_round() else rule


def get_rule_name(rule: Rule) -> str:
    """Return the class name of `rule` for an error message, without any `PrivateMemory`."""
    return type(rule.rule if isinstance(rule, PrivateMemory) else rule).__name__
