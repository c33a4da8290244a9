"""Check the conditions that must hold in every round of every run."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Bool

from jaxlearn.core.domains import Domain, Simplex
from jaxlearn.core.rule import Rule, State
from jaxlearn.core.types import AnyArray
from jaxlearn.runtime.precision import POLICY_TOLERANCE
from jaxlearn.testing.cases import RunCase
from jaxlearn.testing.reference_loop import STATE_GRADIENT_KEY, RoundSnapshot, RunHistory
from jaxlearn.testing.violations import ViolationCollector, format_values

MAX_FLOAT32 = np.finfo(np.float32).max
INCREMENT_ADVICE = "increment must return the change of the state, not the next state."


class InvariantResult(NamedTuple):
    """One invariant, evaluated in every round and case.

    Attributes:
        category: The category of its violation.
        is_violated: A mask of shape (rounds + 1, cases).
        values: The values that were tested, with the same leading axes.
        subject: The part of the message before the values.
        advice: The part of the message after the values and the case.
    """

    category: str
    is_violated: np.ndarray
    values: AnyArray
    subject: str
    advice: str


def check_invariants(
    rule: Rule, cases: Sequence[RunCase], history: RunHistory, violations: ViolationCollector
) -> Bool[np.ndarray, " cases"]:
    """Report the first violation in each run, since later ones follow from it. Returns a mask of the valid runs."""
    with np.errstate(all="ignore"):
        results = list(_evaluate_value_invariants(rule, history.snapshots))
    # The shape is (rounds + 1, invariants, cases), so the first two axes list causes before their effects.
    is_violated = np.stack([result.is_violated for result in results], 1)
    violation_counts = np.cumsum(is_violated.reshape(-1, len(cases)), 0).reshape(is_violated.shape)
    is_first_violation = is_violated & (violation_counts == 1)
    is_valid_so_far = violation_counts[:, -1] == 0

    results = [result._replace(is_violated=is_first_violation[:, index]) for index, result in enumerate(results)]
    for result in [*results, *_evaluate_gradient_invariants(history.snapshots, is_valid_so_far)]:
        if result.is_violated.any():
            violations.add_violation(result.category, _describe_violation(result, cases))
    return is_valid_so_far[-1]


def _describe_violation(result: InvariantResult, cases: Sequence[RunCase]) -> str:
    """The message for the first case, and its first round, in which `result` is violated."""
    case_index, round_index = np.argwhere(result.is_violated.T)[0]
    case = cases[case_index]
    values = format_values(result.values[round_index, case_index])
    time = f"after round {round_index}" if round_index else "before the first round"
    boundary_advice = " If it is not meant for such values, narrow their domains." if case.boundary_names else ""
    return f"{result.subject} {values} {time}, {case}. {result.advice}{boundary_advice}"


def _evaluate_value_invariants(rule: Rule, snapshots: RoundSnapshot) -> Iterator[InvariantResult]:
    """The invariants of the rule's outputs, in the order in which a round computes those."""
    policy = np.asarray(snapshots.policy)
    batch_shape = policy.shape[:2]

    def flatten_state(subtree: State) -> np.ndarray:
        leaves = [leaf.reshape(*batch_shape, leaf[0, 0].size) for leaf in jax.tree.leaves(subtree)]
        return np.concatenate([np.zeros((*batch_shape, 0)), *leaves], -1)

    if snapshots.chance is not None:
        is_invalid = ~_is_on_simplex(np.asarray(snapshots.chance)).all(-1)
        advice = "Its entries must be at least 0 and sum to 1, after every action."
        yield InvariantResult("chance", is_invalid, snapshots.chance, "chance gives", advice)

    state = flatten_state(snapshots.state)
    advice = "It must stay finite. Look for a division by 0, or a logarithm or root of 0 or less."
    yield InvariantResult("finite", ~np.isfinite(state).all(-1), state, "The state is", advice)
    advice = f"That overflows in single precision. {INCREMENT_ADVICE}"
    yield InvariantResult("large", (np.abs(state) > MAX_FLOAT32).any(-1), state, "The state has grown to", advice)

    domains = rule.state_domain()
    subtrees = jax.tree.map(lambda _, subtree: flatten_state(subtree), domains, snapshots.state)
    for domain, values in zip(jax.tree.leaves(domains), jax.tree.leaves(subtrees)):
        subject = "The state leaves its domain: it holds"
        advice = f"Its state_domain declares {domain}. Note that {INCREMENT_ADVICE}"
        yield InvariantResult("domain", ~_is_in_domain(values, domain), values, subject, advice)

    advice = "Look for 0 / 0, or an exponential that overflows; jax.nn.softmax does not."
    yield InvariantResult("policy finite", ~np.isfinite(policy).all(-1), policy, "policy gives", advice)
    advice = "Its entries must be at least 0 and sum to 1."
    yield InvariantResult("policy", ~_is_on_simplex(policy), policy, "policy gives", advice)

    if snapshots.logits is not None:
        weights = np.exp(snapshots.logits - snapshots.logits.max(-1, keepdims=True))
        is_consistent = (np.abs(weights / weights.sum(-1, keepdims=True) - policy) <= POLICY_TOLERANCE).all(-1)
        advice = "Their softmax is not the policy, so fit and simulate would use different rules."
        yield InvariantResult("logits", ~is_consistent, snapshots.logits, "logits gives", advice)


def _evaluate_gradient_invariants(snapshots: RoundSnapshot, is_valid: np.ndarray) -> Iterator[InvariantResult]:
    """The finiteness of each gradient where `is_valid`. The parameters come first, since their names say more."""
    advice = (
        "fit and equilibria need it finite. Look for a root, power, logarithm or division at 0, even in the branch "
        "that jnp.where does not select: make its argument safe with a second jnp.where."
    )
    for name, gradient in sorted(snapshots.gradients.items(), key=lambda item: item[0] == STATE_GRADIENT_KEY):
        subject = f"The gradient with respect to {name} is"
        yield InvariantResult("gradient", is_valid & ~np.isfinite(gradient), gradient, subject, advice)


def _is_on_simplex(vectors: np.ndarray) -> np.ndarray:
    return (vectors >= -POLICY_TOLERANCE).all(-1) & (np.abs(vectors.sum(-1) - 1) <= POLICY_TOLERANCE)


def _is_in_domain(vectors: np.ndarray, domain: Domain) -> np.ndarray:
    if isinstance(domain, Simplex):
        return _is_on_simplex(vectors)
    return np.all((vectors >= domain.lower - POLICY_TOLERANCE) & (vectors <= domain.upper + POLICY_TOLERANCE), -1)
