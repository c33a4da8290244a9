"""The quantities that a simulation can record. Each is written for one run, and the runtime maps it over runs."""

import abc
import functools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from jaxlearn.core.arrays import recompute_largest_probability
from jaxlearn.core.rule import State
from jaxlearn.core.types import PyTree
from jaxlearn.models.model import Model, StepResult

# Both are far above the rounding error of a valid policy.
POLICY_SUM_TOLERANCE = 1e-2
NEGATIVE_PROBABILITY_TOLERANCE = POLICY_SUM_TOLERANCE**3


class RunSnapshot(NamedTuple):
    """A run after `step_count` steps, at the end of a round.

    Attributes:
        policies: Each player's policy.
        agent_policies: For each population, its agents' policies, of shape (agents, actions).
        environment_state: The index of the next round's environment state, or `None` if the model has none.
        model: The model with the payoffs and the environment state of the next round.
    """

    state: State
    policies: tuple[jax.Array, ...]
    agent_policies: tuple[jax.Array, ...]
    step_count: jax.Array
    environment_state: jax.Array | None
    model: Model


class StepInfo(NamedTuple):
    """A step's result, the number of rounds completed after it, and whether it is the last step of a round.

    `has_greedy_change()` computes whether the step changed a greedy action.
    """

    result: StepResult
    completed_rounds: jax.Array
    ends_round: jax.Array | bool
    has_greedy_change: Callable[[], jax.Array]


class Recorder(eqx.Module):
    """A quantity of one run, which may depend on an accumulator that is updated in every step."""

    def init_accumulator(self, snapshot: RunSnapshot) -> PyTree:
        """The accumulator at round 0."""
        return ()

    def update_accumulator(self, accumulator: PyTree, step: StepInfo) -> PyTree:
        """The accumulator after `step`."""
        return accumulator

    @abc.abstractmethod
    def read_value(self, accumulator: PyTree, snapshot: RunSnapshot) -> PyTree:
        """The value at a recorded round. NaN means that it is undefined, and excludes the run from statistics."""


class PolicyRecorder(Recorder):
    """Each player's policy with rounding errors removed, or NaN if it is not a vector of probabilities."""

    def read_value(self, accumulator: PyTree, snapshot: RunSnapshot) -> tuple[jax.Array, ...]:
        def normalize_policy(policy: jax.Array) -> jax.Array:
            is_normalized = jnp.abs(policy.sum() - 1) < POLICY_SUM_TOLERANCE
            is_valid = is_normalized & (policy > -NEGATIVE_PROBABILITY_TOLERANCE).all()
            return jnp.where(is_valid, recompute_largest_probability(jnp.where(policy > 0, policy, 0)), np.nan)

        return tuple(map(normalize_policy, snapshot.policies))


class StateRecorder(Recorder):
    """Each population's state."""

    def read_value(self, accumulator: PyTree, snapshot: RunSnapshot) -> State:
        return snapshot.state


class EnvironmentStateRecorder(Recorder):
    """The index of the next round's environment state."""

    def read_value(self, accumulator: PyTree, snapshot: RunSnapshot) -> jax.Array | None:
        return snapshot.environment_state


class AgentPoliciesRecorder(Recorder):
    """Each agent's policy, by population."""

    def read_value(self, accumulator: PyTree, snapshot: RunSnapshot) -> tuple[jax.Array, ...]:
        return tuple(map(jax.vmap(recompute_largest_probability), snapshot.agent_policies))


class AccumulatorRecorder(Recorder):
    """A recorder whose value is its accumulator."""

    def read_value(self, accumulator: PyTree, snapshot: RunSnapshot) -> PyTree:
        return accumulator


class LastActionsRecorder(AccumulatorRecorder):
    """The index of each player's latest action, or -1 at round 0."""

    def init_accumulator(self, snapshot: RunSnapshot) -> tuple[jax.Array, ...]:
        return tuple(jnp.int32(-1) for _ in snapshot.policies)

    def update_accumulator(self, accumulator: PyTree, step: StepInfo) -> tuple[jax.Array, ...]:
        return step.result.event.actions


class LastPayoffsRecorder(AccumulatorRecorder):
    """Each player's latest payoff, or NaN at round 0."""

    def init_accumulator(self, snapshot: RunSnapshot) -> tuple[jax.Array, ...]:
        return tuple(jnp.full((), np.nan, policy.dtype) for policy in snapshot.policies)

    def update_accumulator(self, accumulator: PyTree, step: StepInfo) -> tuple[jax.Array, ...]:
        return step.result.event.payoffs


class TimeAverageRecorder(Recorder):
    """A recorder whose value is its accumulator divided by the number of steps, or NaN at round 0."""

    def read_value(self, accumulator: jax.Array, snapshot: RunSnapshot) -> jax.Array:
        return accumulator.astype(np.float64) / snapshot.step_count.astype(np.float64)


class MeanPayoffsRecorder(TimeAverageRecorder):
    """Each player's mean payoff over the steps so far."""

    def init_accumulator(self, snapshot: RunSnapshot) -> jax.Array:
        return jnp.zeros(len(snapshot.policies), np.float64)

    def update_accumulator(self, accumulator: jax.Array, step: StepInfo) -> jax.Array:
        return accumulator + jnp.stack(step.result.event.payoffs).astype(np.float64)


class OutcomeFrequenciesRecorder(TimeAverageRecorder):
    """The relative frequency of each action profile over the steps so far, in row-major order."""

    def init_accumulator(self, snapshot: RunSnapshot) -> jax.Array:
        return jnp.zeros(math.prod(policy.size for policy in snapshot.policies), np.uint32)

    def update_accumulator(self, accumulator: jax.Array, step: StepInfo) -> jax.Array:
        outcome, *other_actions = step.result.event.actions
        for action, policy in zip(other_actions, step.result.policies_after[1:]):
            outcome = outcome * policy.size + action
        return accumulator + (jnp.arange(accumulator.size, dtype=outcome.dtype) == outcome).astype(np.uint32)


class PassageState(NamedTuple):
    """The accumulator of `PassageTimeRecorder`. `passage_round` follows the current round until `has_passed`."""

    pending_agent_count: jax.Array
    has_passed: jax.Array
    passage_round: jax.Array


class PassageTimeRecorder(Recorder):
    """The first round after which every agent's target action has reached a level of probability, or NaN before it.

    Attributes:
        actions: Each player's target action, or `None` to ignore the player.
        has_idle_agents: Whether some agents do not play in a step. If so, the count of agents who have not reached the
            level is updated incrementally from those who do play.
        tests_complement: Whether to test `sum(other probabilities) <= threshold` in place of `probability >=
            threshold`. Floats near 0 are denser than those near 1, so this is accurate for high levels.
    """

    actions: tuple[int | None, ...] = eqx.field(static=True)
    has_idle_agents: bool = eqx.field(static=True)
    tests_complement: bool = eqx.field(static=True)
    threshold: float

    def init_accumulator(self, snapshot: RunSnapshot) -> PassageState:
        pending_count = self._count_pending_agents(snapshot.agent_policies)
        return PassageState(pending_count if self.has_idle_agents else jnp.int32(0), pending_count == 0, jnp.uint32(0))

    def update_accumulator(self, accumulator: PassageState, step: StepInfo) -> PassageState:
        pending_count = self._count_pending_agents(step.result.policies_after)
        if self.has_idle_agents:
            pending_count = accumulator.pending_agent_count + pending_count
            pending_count = pending_count - self._count_pending_agents(step.result.policies_before)
        return PassageState(
            pending_count if self.has_idle_agents else accumulator.pending_agent_count,
            accumulator.has_passed | ((pending_count <= 0) & step.ends_round),
            jnp.where(accumulator.has_passed, accumulator.passage_round, step.completed_rounds),
        )

    def read_value(self, accumulator: PassageState, snapshot: RunSnapshot) -> jax.Array:
        return jnp.where(accumulator.has_passed, accumulator.passage_round.astype(np.float64), np.nan)

    def _count_pending_agents(self, policies: Sequence[jax.Array]) -> jax.Array:
        """How many of `policies`, each of shape (actions,) or (agents, actions), have not reached the level."""

        def count_for_player(action: int, policy: jax.Array) -> jax.Array:
            threshold = jnp.asarray(self.threshold, policy.dtype)
            complement = sum(policy[..., other] for other in range(policy.shape[-1]) if other != action)
            is_pending = complement > threshold if self.tests_complement else policy[..., action] < threshold
            return is_pending.sum(dtype=np.int32)

        counts = (
            count_for_player(action, policy) for action, policy in zip(self.actions, policies) if action is not None
        )
        return functools.reduce(jnp.add, counts)
