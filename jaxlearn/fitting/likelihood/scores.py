"""The log-likelihood of one trial sequence with its scores, by forward-mode differentiation.

The score of trial t is `u_t = grad log p_t`, with respect to the free values. The optimizer needs `sum_t u_t u_t^T`,
and so each trial's score, which reverse mode does not give. The loop therefore carries the derivative of the rule's
state with respect to each free value.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from jaxlearn.core.arrays import cast_floats, is_floating
from jaxlearn.core.rule import Rule, Seat
from jaxlearn.core.types import AnyArray, ParameterValues, PyTree
from jaxlearn.fitting.likelihood.sequences import TrialSequence, bind_rule_parameters, scan_trials
from jaxlearn.fitting.likelihood.trial import ChoiceProbability, Trial, init_rule_state, replay_trial
from jaxlearn.fitting.parameters.coordinates import Slot, assemble_parameters

RESCALING_FACTOR = 2.0**1000
"""The running product of the probabilities is multiplied by this when it falls below 1. This avoids a log per trial."""


class PanelModel(NamedTuple):
    """What the sequences of one `Panel` share. `slots` maps the free values to parameters of `rule`."""

    rule: Rule
    slots: tuple[Slot, ...]
    fixed_parameters: ParameterValues
    payoff_tables: Float[AnyArray, "settings actions ..."]
    payoff_ranges: Float[AnyArray, "settings 2"]


class ScoreQuery(NamedTuple):
    """A trial sequence's (first trial, length, setting) as in `Choices`, and the free values at which to evaluate it.

    The three integers share an array because each array adds to the latency of a call.
    """

    sequence: Int[AnyArray, "*queries 3"]
    values: Float[AnyArray, "*queries values"]


class _ScoreCarry(NamedTuple):
    """The loop state.

    Attributes:
        state_leaves: The leaves of the rule's state.
        state_tangents: For each free value, the derivatives of the floating-point leaves.
        likelihood: The product of the trials' probabilities so far.
        gradient: The sum of their scores.
        outer_product: The sum of their scores' outer products, in the order of `np.triu_indices`.
    """

    state_leaves: list[jax.Array]
    state_tangents: list[list[jax.Array]]
    likelihood: ChoiceProbability
    gradient: list[jax.Array]
    outer_product: list[jax.Array]


def compute_sequence_scores(model: PanelModel, trials: Trial, query: ScoreQuery) -> Float[Array, " outputs"]:
    """Return the log-likelihood, its gradient, and the upper triangle of the scores' outer product, concatenated."""
    first_trial, length, setting = query.sequence
    if len(model.payoff_tables) == 1:
        setting = 0  # The payoffs then do not depend on the query, so a whole batch shares the work on them.
    sequence = TrialSequence(first_trial, length, model.payoff_tables[setting], model.payoff_ranges[setting])
    template = cast_floats(model.rule)
    values = list(query.values)
    basis_vectors = [list(row) for row in np.eye(len(values))]
    index_pairs = list(zip(*np.triu_indices(len(values))))

    def bind_values(values: list[AnyArray]) -> tuple[Rule, Seat]:
        parameters = model.fixed_parameters | assemble_parameters(model.slots, values)
        return bind_rule_parameters(template, parameters, sequence)

    initial_state, initial_state_jvp = jax.linearize(lambda values: init_rule_state(*bind_values(values)), values)
    initial_leaves, treedef = jax.tree.flatten(initial_state)

    def select_float_leaves(tree: PyTree) -> list[jax.Array]:
        return [leaf for leaf, initial_leaf in zip(jax.tree.leaves(tree), initial_leaves) if is_floating(initial_leaf)]

    def accumulate_trial(carry: _ScoreCarry, trial: Trial, _: None) -> tuple[_ScoreCarry, None]:
        def replay_from_floats(values: list[AnyArray], float_leaves: list[jax.Array]) -> tuple[PyTree, list[jax.Array]]:
            floats = iter(float_leaves)
            state = jax.tree.unflatten(
                treedef, [next(floats) if is_floating(leaf) else leaf for leaf in carry.state_leaves]
            )
            next_state, probability = replay_trial(*bind_values(values), state, trial)
            return (select_float_leaves(next_state), probability), jax.tree.leaves(next_state)

        (_, probability), trial_jvp, next_leaves = jax.linearize(
            replay_from_floats, values, select_float_leaves(carry.state_leaves), has_aux=True
        )
        tangents = [trial_jvp(*pair) for pair in zip(basis_vectors, carry.state_tangents)]
        scores = [tangent.exponent + tangent.factor * (1 / probability.factor) for _, tangent in tangents]
        next_carry = _ScoreCarry(
            state_leaves=next_leaves,
            state_tangents=[state_tangent for state_tangent, _ in tangents],
            likelihood=_multiply_probabilities(carry.likelihood, probability),
            gradient=[total + score for total, score in zip(carry.gradient, scores)],
            outer_product=[total + scores[i] * scores[j] for total, (i, j) in zip(carry.outer_product, index_pairs)],
        )
        return next_carry, None

    zero = jnp.zeros(())
    init = _ScoreCarry(
        state_leaves=initial_leaves,
        state_tangents=[select_float_leaves(initial_state_jvp(vector)) for vector in basis_vectors],
        likelihood=ChoiceProbability(exponent=zero, factor=zero + 1),
        gradient=[zero] * len(values),
        outer_product=[zero] * len(index_pairs),
    )
    final, _ = scan_trials(accumulate_trial, init, trials, sequence)
    log_likelihood = final.likelihood.exponent + jnp.log(final.likelihood.factor)
    return jnp.stack([log_likelihood, *final.gradient, *final.outer_product])


def _multiply_probabilities(total: ChoiceProbability, probability: ChoiceProbability) -> ChoiceProbability:
    factor = total.factor * probability.factor
    needs_rescaling = factor < 1
    return ChoiceProbability(
        total.exponent + probability.exponent - jnp.where(needs_rescaling, np.log(RESCALING_FACTOR), 0),
        jnp.where(needs_rescaling, factor * RESCALING_FACTOR, factor),
    )
