"""The top level of the search: find and diagnose each group's maximum, one batch of groups at a time."""

import dataclasses
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

import jax
import numpy as np

from jaxlearn.core.choices import concatenate_ranges
from jaxlearn.core.progress import Progress
from jaxlearn.fitting.likelihood.objective import Objective, ObjectiveEvaluation, SequenceGroups
from jaxlearn.fitting.likelihood.problem import Problem
from jaxlearn.fitting.optimize.basin_hopping import run_basin_hopping
from jaxlearn.fitting.optimize.boundaries import move_to_bounds
from jaxlearn.fitting.optimize.diagnosis import Diagnosis, diagnose_optima
from jaxlearn.fitting.optimize.optax_driver import maximize_with_optax
from jaxlearn.fitting.optimize.search import ObjectiveFn, Optima, maximize_batch, select_initial_points
from jaxlearn.fitting.optimize.starts import MIN_MULTIMODAL_PARAMETER_COUNT, plan_starts
from jaxlearn.runtime.threads import CancellationCheck, map_in_threads

if TYPE_CHECKING:
    import optax

MAX_GROUPS_PER_BATCH = 1024
MAX_SEARCHES_PER_BATCH = 2**14

MIN_SUBSAMPLE_SEQUENCES = 6
MIN_SUBSAMPLE_TRIALS = 8000
MAX_SUBSAMPLE_FRACTION = 0.5
MAX_REFINED_OPTIMA = 8
"""The number of a subsample's distinct optima from which searches continue on the full data."""
FULL_DATA_START_COUNT = 4
"""The number of new starts on the full data, for any maximum that the subsample's likelihood lacks."""
INVERSE_GOLDEN_RATIO = (5**0.5 - 1) / 2

ProgressCallback = Callable[[float], None]
"""Takes the fraction of a batch that was completed since the last call."""


class SearchOptions(NamedTuple):
    """The validated arguments of `fit` with these names. `optimizer` is None for the default, `scoring`."""

    tries: int
    steps: int
    seed: int
    threads: int
    optimizer: "optax.GradientTransformation | None" = None
    progress: bool | None = None


@dataclass(frozen=True)
class CancellableObjective:
    """The log posterior of `groups` as an `ObjectiveFn` that raises once its thread is cancelled."""

    objective: Objective
    groups: SequenceGroups
    check_cancellation: CancellationCheck

    def __call__(self, group_indices: np.ndarray, positions: np.ndarray) -> ObjectiveEvaluation:
        self.check_cancellation()
        return self.objective.evaluate_log_posterior(self.groups, group_indices, positions)


def find_optima(
    problem: Problem, objective: Objective, groups: SequenceGroups, options: SearchOptions
) -> tuple[Diagnosis, Optima]:
    """Return the diagnosis of each group's best point, and the results of all its searches, that point first."""
    space = problem.space
    group_count = len(groups.sizes)
    if not len(space):
        return _build_empty_result(group_count)
    starts = plan_starts(space, options.tries, options.seed)
    is_multimodal = len(space) >= MIN_MULTIMODAL_PARAMETER_COUNT
    subsample = subsample_groups(groups, problem.data.length) if is_multimodal else None

    def search_with_scoring(
        evaluate: CancellableObjective, batch: np.ndarray, on_progress: ProgressCallback
    ) -> tuple[Diagnosis, Optima]:
        evaluate_subsample = evaluate if subsample is None else dataclasses.replace(evaluate, groups=subsample)
        optima = select_initial_points(evaluate_subsample, batch, starts)
        optima = maximize_batch(evaluate_subsample, batch, optima, options.steps)
        on_progress(0.5)
        optima = run_basin_hopping(evaluate_subsample, batch, space, optima, options.tries, options.steps, options.seed)
        if subsample is not None:
            new_starts = select_initial_points(evaluate, batch, plan_starts(space, FULL_DATA_START_COUNT, options.seed))
            optima = optima.select_distinct(MAX_REFINED_OPTIMA).concatenate_starts(new_starts)
            optima = maximize_batch(evaluate, batch, optima, options.steps)
        best = refine_at_bounds(evaluate, batch, objective, optima, options.steps)
        on_progress(0.5)
        return diagnose_optima(evaluate, batch, space, best, stalls_at_kinks=True), best.concatenate_starts(optima)

    def search_with_optax(
        evaluate: CancellableObjective, batch: np.ndarray, on_progress: ProgressCallback
    ) -> tuple[Diagnosis, Optima]:
        optima = select_initial_points(evaluate, batch, starts)
        optima = maximize_with_optax(problem, groups, batch, optima, options.optimizer, options.steps)
        # The result must be the caller's optimizer's, so a limit that is clearly better is not substituted.
        best = move_to_bounds(evaluate, batch, space, optima.select_best(), ties_only=True)
        on_progress(1)
        return diagnose_optima(evaluate, batch, space, best, stalls_at_kinks=False), best.concatenate_starts(optima)

    search = search_with_scoring if options.optimizer is None else search_with_optax
    diagnoses, optima = zip(*map_group_batches(search, objective, groups, np.arange(group_count), options, "Fitting"))
    return (
        jax.tree.map(lambda *arrays: np.concatenate(arrays, -1), *diagnoses),
        jax.tree.map(lambda *arrays: np.concatenate(arrays, -2), *optima),
    )


def map_group_batches[Result](
    process_batch: Callable[[CancellableObjective, np.ndarray, ProgressCallback], Result],
    objective: Objective,
    groups: SequenceGroups,
    group_indices: np.ndarray,
    options: SearchOptions,
    description: str,
) -> list[Result]:
    """Return `process_batch(evaluate, batch, on_progress)` for consecutive batches of `group_indices`.

    Several batches run on one thread each. A single batch uses all threads within each evaluation.
    """
    batch_size = int(np.clip(MAX_SEARCHES_PER_BATCH // options.tries, 1, MAX_GROUPS_PER_BATCH))
    batches = np.array_split(group_indices, math.ceil(len(group_indices) / batch_size))
    if len(batches) > 1:
        objective = objective.replace(thread_count=1)

    def run_batch(batch: np.ndarray, check_cancellation: CancellationCheck) -> Result:
        evaluate = CancellableObjective(objective, groups, check_cancellation)
        return process_batch(evaluate, batch, lambda fraction: progress.advance(fraction * len(batch)))

    with Progress(description, len(group_indices), options.progress) as progress:
        return list(map_in_threads(run_batch, batches, options.threads))


def subsample_groups(groups: SequenceGroups, sequence_lengths: np.ndarray) -> SequenceGroups | None:
    """Return enough of each group's sequences to locate its maxima, with inverse-probability weights.

    Returns None if the subsample would exceed `MAX_SUBSAMPLE_FRACTION` of all sequences, or there are many groups.
    """
    entry_groups, entries = concatenate_ranges(groups.offsets, groups.sizes)
    trial_counts = np.bincount(entry_groups, sequence_lengths[groups.sequences[entries]])
    fractions = np.maximum(MIN_SUBSAMPLE_SEQUENCES / groups.sizes, MIN_SUBSAMPLE_TRIALS / np.maximum(trial_counts, 1))
    probabilities = np.minimum(fractions, 1)[entry_groups]
    # A low-discrepancy sequence does not alias with roles or treatments that alternate periodically.
    is_sampled = (entries - groups.offsets[entry_groups]) * INVERSE_GOLDEN_RATIO % 1 < probabilities
    if is_sampled.mean() > MAX_SUBSAMPLE_FRACTION or len(groups.sizes) > MAX_GROUPS_PER_BATCH:
        return None
    sequences = groups.sequences[entries[is_sampled]]
    return SequenceGroups.from_indices(entry_groups[is_sampled], sequences, 1 / probabilities[is_sampled])


def refine_at_bounds(
    evaluate: ObjectiveFn, group_indices: np.ndarray, objective: Objective, optima: Optima, max_steps: int
) -> Optima:
    """Apply `move_to_bounds` to each group's best search, restart the search there, and repeat the move if it moved."""
    space = objective.space
    start = move_to_bounds(evaluate, group_indices, space, optima.select_best(), ties_only=False)
    best = maximize_batch(evaluate, group_indices, start, max_steps)
    moved = np.flatnonzero((best.positions != start.positions).any(0)[:, 0])
    if moved.size:
        refined = move_to_bounds(evaluate, group_indices[moved], space, best.select_groups(moved), ties_only=False)
        best.update_groups(moved, refined)
    return best


def _build_empty_result(group_count: int) -> tuple[Diagnosis, Optima]:
    """Return the result for a space with no coordinates."""
    positions = np.zeros((0, group_count, 1))
    finished = np.ones((group_count, 1), bool)
    mask = np.zeros((0, group_count), bool)
    return (
        Diagnosis(positions[..., 0], finished[:, 0], mask, mask, mask, np.zeros((0, 0, group_count))),
        Optima(positions, np.zeros((group_count, 1)), finished, positions, positions),
    )
