"""The cluster bootstrap and the parametric bootstrap. Many replicates are fitted as one batch of groups."""

import dataclasses
import functools

import jax
import numpy as np

from jaxlearn.core.choices import MISSING, Choices
from jaxlearn.core.errors import InputError
from jaxlearn.core.progress import Progress
from jaxlearn.fitting.inference.grouping import NestedClusters
from jaxlearn.fitting.inference.standard_errors import Uncertainty
from jaxlearn.fitting.likelihood.evaluator import unpad_records
from jaxlearn.fitting.likelihood.objective import Objective, SequenceGroups
from jaxlearn.fitting.likelihood.problem import Problem
from jaxlearn.fitting.optimize.boundaries import to_snapped_values
from jaxlearn.fitting.optimize.multistart import SearchOptions, find_optima, refine_at_bounds
from jaxlearn.fitting.optimize.search import Optima, maximize_batch
from jaxlearn.fitting.parameters.space import ParameterSpace

MAX_START_COUNT = 12
SEQUENCE_BATCH_SIZE = 2**18
TRIAL_BATCH_SIZE = 2**21


def run_cluster_bootstrap(
    problem: Problem,
    search: SearchOptions,
    clusters: NestedClusters,
    optima: Optima,
    replicate_count: int,
    rng: np.random.Generator,
) -> np.ndarray:
    """Resample each group's clusters with replacement, and return estimates of shape (parameters, replicates, groups).

    A replicate weights each trial sequence by the number of times that its cluster was drawn. Its searches start from
    the local `optima` of the original fit, any of which may become the best. A group with one cluster gives NaN.
    """
    objective = Objective(problem, search.threads)
    group_indices = clusters.group_indices[clusters.cluster_indices]
    cluster_counts = np.bincount(clusters.group_indices)
    group_count = len(cluster_counts)
    starts = optima.select_distinct(MAX_START_COUNT)
    positions = []
    with Progress("Bootstrapping", replicate_count, search.progress) as progress:
        for batch_size in _get_batch_sizes(replicate_count, SEQUENCE_BATCH_SIZE // len(group_indices)):
            draw_counts = [rng.multinomial(count, np.full(count, 1 / count), batch_size) for count in cluster_counts]
            weights = np.concatenate(draw_counts, 1)[:, clusters.cluster_indices]
            replicates, sequences = np.nonzero(weights)
            replicate_groups = replicates * group_count + group_indices[sequences]
            groups = SequenceGroups.from_indices(
                replicate_groups, sequences, weights[replicates, sequences].astype(float)
            )
            evaluate = functools.partial(objective.evaluate_log_posterior, groups)
            batch = np.arange(batch_size * group_count)
            replicate_optima = maximize_batch(evaluate, batch, starts.select_groups(batch % group_count), search.steps)
            positions.append(
                refine_at_bounds(evaluate, batch, objective, replicate_optima, search.steps).positions[..., 0]
            )
            progress.advance(batch_size)
    return np.where(cluster_counts > 1, _collect_estimates(problem.space, positions, replicate_count), np.nan)


def run_parametric_bootstrap(
    problem: Problem,
    search: SearchOptions,
    group_indices: np.ndarray,
    sequence_values: np.ndarray,
    replicate_count: int,
    rng: np.random.Generator,
) -> np.ndarray:
    """Simulate and refit each group's choices, and return estimates of shape (parameters, replicates, groups).

    The learner of each trial sequence has its column of `sequence_values` as parameters, and plays against the
    recorded opponent actions or foregone payoffs.
    """
    data = problem.data
    has_opponent_actions = all(setting.has_table for setting in data.settings) and (data.others != MISSING).any()
    if data.foregone is None and not has_opponent_actions:
        raise InputError(
            "The bootstrap of a single subject simulates new choices, so it needs the payoff of every action: read the "
            "data with a fixed game and opponent_action, or with foregone columns. Fit.profile needs neither."
        )
    replicate_search = search._replace(progress=False, optimizer=None)
    positions = []
    with Progress("Bootstrapping", replicate_count, search.progress) as progress:
        for batch_size in _get_batch_sizes(replicate_count, TRIAL_BATCH_SIZE // int(data.length.sum())):
            copies = problem._replace(data=_tile_sequences(data, batch_size))
            simulated_data = _redraw_choices(copies, np.tile(sequence_values, batch_size), has_opponent_actions, rng)
            replicates = problem._replace(data=simulated_data)
            groups = SequenceGroups.from_indices(
                (np.arange(batch_size)[:, None] * (group_indices.max() + 1) + group_indices).ravel()
            )
            diagnosis, _ = find_optima(replicates, Objective(replicates, search.threads), groups, replicate_search)
            positions.append(diagnosis.positions)
            progress.advance(batch_size)
    return _collect_estimates(problem.space, positions, replicate_count)


def summarize_replicates(space: ParameterSpace, estimates: np.ndarray, level: float) -> Uncertainty:
    """Return the standard deviations and percentile intervals of `estimates` over its axis of replicates."""
    # An estimate at the search limit of an unbounded parameter represents infinity.
    standard_errors = np.where(
        np.isinf(space.map_limits_to_domain_bounds(estimates)).any(1), np.inf, estimates.std(1, ddof=1)
    )
    lower, upper = space.compute_quantiles(estimates, [(1 - level) / 2, (1 + level) / 2]).swapaxes(0, 1)
    return Uncertainty(standard_errors, lower, upper)


def _get_batch_sizes(total: int, max_size: int) -> list[int]:
    return [len(batch) for batch in np.array_split(np.arange(total), -(-total // max(max_size, 1)))]


def _collect_estimates(space: ParameterSpace, batch_positions: list[np.ndarray], replicate_count: int) -> np.ndarray:
    return to_snapped_values(space, np.concatenate(batch_positions, 1)).reshape(len(space), replicate_count, -1)


def _tile_sequences(data: Choices, copy_count: int) -> Choices:
    """Concatenate `copy_count` copies of all trial sequences."""
    trial_indices = np.tile(data.enumerate_trials()[1], copy_count)
    lengths = np.tile(data.length, copy_count)
    return dataclasses.replace(
        data,
        first=np.cumsum(lengths) - lengths,
        length=lengths,
        subject=np.tile(data.subject, copy_count),
        setting=np.tile(data.setting, copy_count),
        labels={},
        group=None,
        foregone=None if data.foregone is None else data.foregone[trial_indices],
        **{field: getattr(data, field)[trial_indices] for field in ("round", "action", "payoff", "others")},
    )


def _redraw_choices(
    problem: Problem, sequence_values: np.ndarray, has_opponent_actions: bool, rng: np.random.Generator
) -> Choices:
    """Return `problem.data` with the actions and payoffs of simulated learners in place of the subjects'."""
    data = problem.data
    trials = problem.select_trials()._replace(
        foregone=data.foregone, others=data.others if has_opponent_actions else None
    )
    actions = data.action.copy()
    payoffs = data.payoff.copy()
    with jax.enable_x64(True):
        for sequence_indices, evaluator, parameters in problem.iterate_evaluators(sequence_values, trials):
            random_words = rng.integers(2**32, size=(len(sequence_indices), evaluator.max_length, 2), dtype=np.uint32)
            for column, padded_draws in zip((actions, payoffs), evaluator.sample_choices(parameters, random_words)):
                trial_indices, draws = unpad_records(data, sequence_indices, padded_draws)
                column[trial_indices] = draws
    return dataclasses.replace(data, action=actions, payoff=payoffs)
