"""The loop that every likelihood shares: a scan over one trial sequence.

A trial sequence is one subject's trials in one block and role. The rule's state is initialized at its first trial.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Float, Int

from jaxlearn.compiler.row_scan import scan_rows
from jaxlearn.core.choices import MISSING
from jaxlearn.core.parameters import replace_rule_parameters
from jaxlearn.core.rule import Rule, Seat
from jaxlearn.core.types import AnyArray, ParameterValues, PyTree
from jaxlearn.fitting.likelihood.trial import Trial
from jaxlearn.models.model import RangedSeat


class TrialSequence(NamedTuple):
    """A sequence's rows in the table of trials, and its game's payoff table and (minimum, maximum) payoff."""

    first_trial: Int[AnyArray, "*sequences"]
    length: Int[AnyArray, "*sequences"]
    payoffs: Float[AnyArray, "..."]
    payoff_range: Float[AnyArray, "*sequences 2"]


def bind_rule_parameters(rule: Rule, parameters: ParameterValues, sequence: TrialSequence) -> tuple[Rule, Seat]:
    """Return `rule` with `parameters`, and its seat in `sequence`. The start is `parameters["start"]` or uniform."""
    action_count = len(sequence.payoffs)
    start = parameters["start"] if "start" in parameters else jnp.full(action_count, 1 / action_count)
    seat = RangedSeat(sequence.payoffs, start, sequence.payoff_range)  # type: ignore[arg-type]
    return replace_rule_parameters(rule, parameters), seat


def scan_trials[Carry](
    step: Callable[[Carry, Trial, PyTree], tuple[Carry, PyTree]],
    init: Carry,
    trials: Trial,
    sequence: TrialSequence,
    *,
    max_length: int | None = None,
    xs: PyTree = None,
) -> tuple[Carry, PyTree]:
    """Scan `step(carry, trial, x)` over the trials of `sequence`. `scan_rows` describes `max_length` and `xs`.

    Any steps past the end of the sequence get missed trials, on which `replay_trial` has no effect.
    """

    def masked_step(carry: Carry, trial: Trial, is_in_range: AnyArray, x: PyTree) -> tuple[Carry, PyTree]:
        return step(carry, trial._replace(action=jnp.where(is_in_range, trial.action, MISSING)), x)

    return scan_rows(masked_step, init, trials, sequence.first_trial, sequence.length, max_length=max_length, xs=xs)
