"""Replay a panel's trial sequences as a JAX function that supports `jit`, `vmap` and `grad`."""

import functools
from collections.abc import Callable, Iterator
from typing import Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float, Int, UInt32

from jaxlearn.core.arrays import is_floating
from jaxlearn.core.choices import MISSING, Choices, concatenate_ranges
from jaxlearn.core.rule import Rule, State
from jaxlearn.core.types import AnyArray, ParameterValues, PyTree
from jaxlearn.fitting.likelihood.panels import Panel
from jaxlearn.fitting.likelihood.sequences import TrialSequence, bind_rule_parameters, scan_trials
from jaxlearn.fitting.likelihood.trial import Trial, build_observation, init_rule_state, replay_trial
from jaxlearn.runtime.compilation import call_compiled
from jaxlearn.runtime.sampling import sample_categorical

MAX_RECORDED_VALUES = 2**22
"""The maximum of sequences * trials * actions in a batch whose outputs are recorded for every trial."""


class LikelihoodEvaluator(eqx.Module):
    """A rule and some trial sequences of one panel. Outputs for each trial are padded to `max_length`.

    Each method takes float64 `parameters` that override the rule's, with an entry for each sequence on axis 0.
    """

    rule: Rule
    trials: Trial
    sequences: TrialSequence
    max_length: int = eqx.field(static=True)

    @classmethod
    def from_panel(
        cls, rule: Rule, data: Choices, trials: Trial, panel: Panel, indices: np.ndarray | None = None
    ) -> Self:
        """Return the evaluator of the sequences at `indices` in `data`; by default, of all those in `panel`."""
        indices = panel.sequences if indices is None else indices
        rule = jax.tree.map(lambda leaf: np.asarray(leaf, np.float64) if is_floating(leaf) else leaf, rule)
        sequences = TrialSequence(
            data.first[indices].astype(np.int32),
            data.length[indices].astype(np.int32),
            panel.payoff_tables[data.setting[indices]],
            panel.payoff_ranges[data.setting[indices]],
        )
        return cls(rule, trials, sequences, int(sequences.length.max()))

    def select_sequences(self, indices: AnyArray) -> Self:
        """Return the evaluator of the sequences at `indices` in this one."""
        sequences = jax.tree.map(lambda array: array[indices], self.sequences)
        return eqx.tree_at(lambda evaluator: evaluator.sequences, self, sequences)

    def compute_log_likelihoods(self, parameters: ParameterValues) -> Float[AnyArray, " sequences"]:
        return self._map_sequences(_sum_log_probabilities, parameters)

    def compute_policies(self, parameters: ParameterValues) -> Float[AnyArray, "sequences trials actions"]:
        """Return the probability of each action before each trial."""
        return self._map_sequences(_record_policies, parameters)

    def sample_choices(
        self, parameters: ParameterValues, random_words: UInt32[np.ndarray, "sequences trials 2"]
    ) -> tuple[Int[AnyArray, "sequences trials"], Float[AnyArray, "sequences trials"]]:
        """Return the actions and payoffs of the rule against the recorded opponents or foregone payoffs."""
        return self._map_sequences(_sample_choices, parameters, random_words)

    def _map_sequences(self, function: Callable[..., PyTree], *arguments: PyTree) -> PyTree:
        """Return `function(self, sequence, *arguments)`, mapped over the sequences and axis 0 of `arguments`."""
        seat_shapes = [self.sequences.payoffs.shape[1:]]
        return call_compiled(_vmap_over_sequences, function, self, *arguments, seat_shapes=seat_shapes)


def iterate_sequence_batches(data: Choices, panel: Panel) -> Iterator[np.ndarray]:
    """Yield the indices of the sequences of `panel`, in batches that respect `MAX_RECORDED_VALUES`."""
    batch_size = max(1, MAX_RECORDED_VALUES // (int(data.length[panel.sequences].max()) * len(panel.actions)))
    return (panel.sequences[i : i + batch_size] for i in range(0, len(panel.sequences), batch_size))


def unpad_records(
    data: Choices, sequences: np.ndarray, records: Float[AnyArray, "sequences trials ..."]
) -> tuple[np.ndarray, np.ndarray]:
    """Return the indices in `data` of the trials of `sequences`, and the entry of `records` for each."""
    rows, trial_indices = concatenate_ranges(data.first[sequences], data.length[sequences])
    return trial_indices, np.asarray(records)[rows, trial_indices - data.first[sequences][rows]]


def _vmap_over_sequences(function: Callable[..., PyTree], evaluator: LikelihoodEvaluator, *arguments: PyTree) -> PyTree:
    return jax.vmap(functools.partial(function, evaluator))(evaluator.sequences, *arguments)


def _sum_log_probabilities(
    evaluator: LikelihoodEvaluator, sequence: TrialSequence, parameters: ParameterValues
) -> jax.Array:
    rule, seat = bind_rule_parameters(evaluator.rule, parameters, sequence)

    def add_trial(carry: tuple[jax.Array, State], trial: Trial, _: None) -> tuple[tuple[jax.Array, State], None]:
        total, state = carry
        state, probability = replay_trial(rule, seat, state, trial)
        return (total + probability.compute_logarithm(), state), None

    init = (jnp.zeros(()), init_rule_state(rule, seat))
    (total, _), _ = scan_trials(add_trial, init, evaluator.trials, sequence, max_length=evaluator.max_length)
    return total


def _record_policies(evaluator: LikelihoodEvaluator, sequence: TrialSequence, parameters: ParameterValues) -> jax.Array:
    rule, seat = bind_rule_parameters(evaluator.rule, parameters, sequence)

    def record_policy(state: State, trial: Trial, _: None) -> tuple[State, jax.Array]:
        return replay_trial(rule, seat, state, trial)[0], rule.policy(state, seat)

    init = init_rule_state(rule, seat)
    return scan_trials(record_policy, init, evaluator.trials, sequence, max_length=evaluator.max_length)[1]


def _sample_choices(
    evaluator: LikelihoodEvaluator, sequence: TrialSequence, parameters: ParameterValues, random_words: jax.Array
) -> tuple[jax.Array, jax.Array]:
    rule, seat = bind_rule_parameters(evaluator.rule, parameters, sequence)

    def sample_trial(state: State, trial: Trial, words: jax.Array) -> tuple[State, tuple[jax.Array, jax.Array]]:
        action = jnp.where(trial.action == MISSING, MISSING, sample_categorical(rule.policy(state, seat), list(words)))
        payoff = jnp.where(trial.is_complete, build_observation(trial, seat).foregone[action], jnp.nan)
        sampled_trial = trial._replace(action=action, payoff=None if trial.payoff is None else payoff)
        return replay_trial(rule, seat, state, sampled_trial)[0], (action, payoff)

    init = init_rule_state(rule, seat)
    max_length = evaluator.max_length
    return scan_trials(sample_trial, init, evaluator.trials, sequence, max_length=max_length, xs=random_words)[1]
