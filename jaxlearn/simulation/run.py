"""One simulated run, as the `Element` that `runtime.batching.map_batch` maps over grid points and runs."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, cast

import jax
import jax.numpy as jnp
import numpy as np

from jaxlearn.compiler.scalarize import insert_fusion_barrier
from jaxlearn.core.arrays import cast_floats
from jaxlearn.core.rule import State
from jaxlearn.core.types import AnyArray, PyTree
from jaxlearn.models.branches import make_size_recording_pick
from jaxlearn.models.match import Match
from jaxlearn.models.model import AnyDistribution, Model, StepResult
from jaxlearn.models.validation.rule_outputs import compute_initial_state
from jaxlearn.runtime.batch import Checkpoint
from jaxlearn.runtime.precision import Precision
from jaxlearn.runtime.sampling import sample_distribution
from jaxlearn.simulation.recorders import Recorder, RunSnapshot, StepInfo
from jaxlearn.simulation.stopping import STOP_RECORD, StopRecorder

MAX_FUSED_ACTION_COUNT = 4
MAX_FUSED_DRAW_COUNT = 2
"""A step with no accumulators, and at most these totals over all players, is fastest as one fused computation.

A larger step is faster with a fusion barrier after each call of `pick` and around each population's state.
"""
BEST_RESPONSE = -1
"""In a deviation, the action that pays most in that round against the others' actions."""


class ResumedState(NamedTuple):
    """The inputs of a run's `Checkpoint`. `deviation` holds the actions that some players must play in step 1."""

    state: State
    environment_state: AnyArray | None
    deviation: dict[int, np.ndarray]


class RunState(NamedTuple):
    """The carry from one step to the next.

    Attributes:
        accumulators: An entry for each recorder.
        step_offset: For a resumed run, the steps that it took before.
        deviation: As in `ResumedState`.
        row_caches: For a `TableRun`, the cache of each table that has one.
    """

    state: State
    matching_state: PyTree
    accumulators: dict[str, PyTree]
    environment_state: jax.Array | None = None
    step_offset: jax.Array | None = None
    deviation: dict[int, jax.Array] | None = None
    row_caches: dict[int, PyTree] | None = None

    def add_step_offset(self, step_count: jax.Array) -> jax.Array:
        """`step_count` counted from the run's very first step, on which changes of payoffs depend."""
        return step_count if self.step_offset is None else step_count + self.step_offset


@dataclass(frozen=True)
class Run:
    """A cast model and its recorders. Call the methods with float64 enabled; the rules run in `precision`."""

    model: Model
    recorders: dict[str, Recorder]
    precision: Precision

    def start(self) -> RunState:
        """The carry at round 0. A model with an environment needs `sample_start` after this."""
        with self.precision.use_as_default():
            state = compute_initial_state(self.model)
            matching_state = self.model.init_matching_state()
        environment_state = None if self.model.environment is None else jnp.int32(0)
        return self._init_accumulators(RunState(state, matching_state, {}, environment_state))

    def sample_start(self, carry: RunState, words: Sequence[Sequence[jax.Array]]) -> RunState:
        """The result of `start` with its environment state drawn from `words`, the random bits of step 0."""
        with self.precision.use_as_default():
            environment_state = sample_distribution(self.model.compute_initial_distribution(), words[0])
        return self._init_accumulators(carry._replace(environment_state=environment_state))

    def resume(self, checkpoint: Checkpoint) -> RunState:
        """The carry at round 0 of a run that continues from `checkpoint`."""
        carry = self.start()
        state, environment_state, deviation = checkpoint.inputs
        state = jax.tree.map(lambda leaf, initial: leaf.astype(initial.dtype), state, carry.state)
        step_offset = jnp.asarray(checkpoint.step_count)
        return self._init_accumulators(
            RunState(state, carry.matching_state, {}, environment_state, step_offset, deviation)
        )

    def get_stop_step(self, carry: RunState) -> jax.Array:
        """The step after which the run stops, unless a greedy action changes by then."""
        return cast(StopRecorder, self.recorders[STOP_RECORD]).get_stop_step(carry.accumulators[STOP_RECORD])

    def _init_accumulators(self, carry: RunState) -> RunState:
        snapshot = self._take_snapshot(carry, jnp.uint32(0))
        accumulators = {name: recorder.init_accumulator(snapshot) for name, recorder in self.recorders.items()}
        return carry._replace(accumulators=accumulators)

    def count_draws(self, carry: RunState) -> int:
        """The number of random draws in a step."""
        draw_sizes: list[int] = []
        with self.precision.use_as_default():
            self.model.play_step(carry.state, carry.matching_state, jnp.uint32(1), make_size_recording_pick(draw_sizes))
        return len(draw_sizes)

    def step(self, carry: RunState, words: Sequence[Sequence[jax.Array]], step_index: jax.Array) -> RunState:
        """Play step `step_index`, counted from 1. `words[i]` holds the random bits of draw `i`."""
        remaining_words = iter(words)
        pending_deviations = [carry.deviation] if carry.deviation else []
        model = self.model.at_environment_state(carry.environment_state)
        total_step_index = carry.add_step_offset(step_index)
        is_fused = (
            sum(self.model.game.shape) <= MAX_FUSED_ACTION_COUNT
            and len(words) <= MAX_FUSED_DRAW_COUNT
            and not jax.tree.leaves(carry.accumulators)
        )

        def sample_distributions(distributions: Sequence[AnyDistribution]) -> tuple[jax.Array, ...]:
            samples = tuple(self._sample(distribution, next(remaining_words)) for distribution in distributions)
            if pending_deviations:  # The first draws of a `Match` are its actions.
                forced_actions = _force_actions(model.at_round(total_step_index), samples, pending_deviations.pop())
                samples = tuple(jnp.where(step_index == 1, *pair) for pair in zip(forced_actions, samples))
            return samples if is_fused else insert_fusion_barrier(samples)

        with self.precision.use_as_default():
            result = model.play_step(carry.state, carry.matching_state, total_step_index, sample_distributions)
        has_greedy_change = functools.partial(self._has_greedy_change, model, total_step_index, carry.state, result)
        steps_per_round = self.model.steps_per_round
        if steps_per_round == 1:
            step = StepInfo(result, step_index, True, has_greedy_change)
        else:
            step = StepInfo(result, step_index // steps_per_round, step_index % steps_per_round == 0, has_greedy_change)
        accumulators = {
            name: self.recorders[name].update_accumulator(accumulator, step)
            for name, accumulator in carry.accumulators.items()
        }
        return RunState(
            insert_fusion_barrier(result.state) if is_fused else tuple(map(insert_fusion_barrier, result.state)),
            insert_fusion_barrier(result.matching_state),
            {name: insert_fusion_barrier(accumulator) for name, accumulator in accumulators.items()},
            result.environment_state,
            carry.step_offset,
            carry.deviation,
        )

    def _sample(self, distribution: AnyDistribution, words: Sequence[jax.Array]) -> jax.Array:
        return sample_distribution(distribution, words)

    def _has_greedy_change(self, model: Model, step_index: jax.Array, state: State, result: StepResult) -> jax.Array:
        if isinstance(model, Match):
            with self.precision.use_as_default():
                return model.at_round(step_index).has_greedy_change(state, result.state)
        policies = zip(result.policies_before, result.policies_after)
        return jnp.stack([before.argmax() != after.argmax() for before, after in policies]).any()

    def record(self, carry: RunState, step_count: jax.Array) -> dict[str, PyTree]:
        """Each recorder's value after `step_count` steps, or after the run's last step if it has stopped."""
        if STOP_RECORD in self.recorders:
            step_count = jnp.minimum(step_count, self.get_stop_step(carry))
        snapshot = self._take_snapshot(carry, step_count)
        values = {
            name: self.recorders[name].read_value(accumulator, snapshot)
            for name, accumulator in carry.accumulators.items()
        }
        return insert_fusion_barrier(values)

    def _take_snapshot(self, carry: RunState, step_count: jax.Array) -> RunSnapshot:
        state = carry.state
        with self.precision.use_as_default():
            # A recorded policy is the one for the next round, so it depends on that round's payoffs.
            model = self.model.at_round(carry.add_step_offset(step_count) // self.model.steps_per_round + 1)
            model = model.at_environment_state(carry.environment_state)
            policies, agent_policies = cast_floats((model.policy(state), model.compute_agent_policies(state)))
            return RunSnapshot(
                model.normalize_state(state), policies, agent_policies, step_count, carry.environment_state, model
            )


def _force_actions(
    model: Model, actions: tuple[jax.Array, ...], deviation: dict[int, jax.Array]
) -> tuple[jax.Array, ...]:
    """`actions` with those of `deviation`. A best response is to the others' entries of `actions`."""
    forced_actions = list(actions)
    for player, action in deviation.items():
        payoffs = jnp.asarray(model.get_seat(player).payoffs)[:, *actions[:player], *actions[player + 1 :]]
        forced_actions[player] = jnp.where(action == BEST_RESPONSE, payoffs.argmax(), action).astype(action.dtype)
    return tuple(forced_actions)
