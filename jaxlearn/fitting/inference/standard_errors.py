"""Standard errors from the Hessian, and profile-likelihood intervals. Both are cluster-robust."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from jaxlearn.fitting.inference.grouping import (
    Grouping,
    NestedClusters,
    count_choices,
    count_clusters,
    get_group_indices,
    nest_clusters,
)
from jaxlearn.fitting.inference.intervals import find_interval_endpoints
from jaxlearn.fitting.likelihood.objective import Objective, SequenceGroups
from jaxlearn.fitting.likelihood.problem import Problem
from jaxlearn.fitting.optimize.boundaries import VALUE_TOLERANCE, to_snapped_values
from jaxlearn.fitting.optimize.diagnosis import Diagnosis
from jaxlearn.fitting.optimize.multistart import SearchOptions, map_group_batches
from jaxlearn.fitting.optimize.search import ObjectiveFn, Optima

MIN_ENDPOINT_START_COUNT = 16
"""The minimum number of starts in the search for a better local optimum at an interval endpoint."""


class Uncertainty(NamedTuple):
    """Standard errors and confidence limits, each of shape (parameters, groups), and NaN where undefined."""

    se: np.ndarray
    lower: np.ndarray
    upper: np.ndarray


def estimate_uncertainty(
    problem: Problem,
    search: SearchOptions,
    diagnosis: Diagnosis,
    optima: Optima,
    by: Grouping,
    cluster: Grouping,
    level: float,
) -> Uncertainty:
    """Return delta-method standard errors, and intervals that invert a likelihood-ratio test at `level`.

    An interval contains the values at which the profile is within `design_effect * t**2 / 2` of its maximum, where `t`
    is the two-sided quantile of Student's t distribution. That has `clusters - 1` degrees of freedom, or
    `trials - parameters` in a group with one cluster, whose design effect is 1.
    """
    from scipy.special import stdtrit

    data = problem.data
    space = problem.space
    objective = Objective(problem, search.threads)
    group_indices = get_group_indices(data, by)
    cluster_counts = count_clusters(data, by, cluster)
    choice_counts = count_choices(data, group_indices)
    is_used = problem.find_used_parameters(group_indices)

    design_effects = np.ones(diagnosis.positions.shape)
    if cluster_counts.max() > 1:
        clustered = _compute_design_effects(objective, diagnosis, nest_clusters(data, by, cluster), cluster_counts)
        design_effects = np.where(cluster_counts > 1, clustered, 1)
    variances = np.abs(np.einsum("iig->ig", diagnosis.inverse_hessian)) * design_effects
    standard_errors = np.where(
        diagnosis.is_regular, np.sqrt(variances) * space.compute_derivatives(diagnosis.positions), np.nan
    )

    degrees_of_freedom = np.maximum(np.where(cluster_counts > 1, cluster_counts - 1, choice_counts - is_used.sum(0)), 1)
    critical_values = np.maximum(
        design_effects * stdtrit(degrees_of_freedom, (1 + level) / 2) ** 2 / 2, VALUE_TOLERANCE
    )
    start_count = max(MIN_ENDPOINT_START_COUNT, search.tries // 5)

    def solve_batch(evaluate: ObjectiveFn, batch: np.ndarray, on_progress: Callable[[float], None]) -> np.ndarray:
        covariance = diagnosis.inverse_hessian[..., batch]
        positions = find_interval_endpoints(
            evaluate, batch, space, optima.select_groups(batch), covariance, critical_values[:, batch], start_count
        )
        on_progress(1)
        return positions

    endpoints = np.full((2, *variances.shape), np.nan)
    estimated_groups = np.flatnonzero(diagnosis.converged & (choice_counts > 0))
    if estimated_groups.size:
        groups = SequenceGroups.from_indices(group_indices)
        batches = map_group_batches(solve_batch, objective, groups, estimated_groups, search, "Finding intervals")
        endpoints[..., estimated_groups] = [
            space.map_limits_to_domain_bounds(to_snapped_values(space, positions))
            for positions in np.concatenate(batches, -1)
        ]
    return Uncertainty(*np.where(is_used, [standard_errors, *endpoints], np.nan))


def _compute_design_effects(
    objective: Objective, diagnosis: Diagnosis, clusters: NestedClusters, cluster_counts: np.ndarray
) -> np.ndarray:
    """Return the cluster-robust variances divided by those for independent trials, of shape (parameters, groups).

    The robust covariance is the sandwich estimator `n / (n - 1) * V @ sum(outer(s, s)) @ V`. Here `V` is the inverse of
    the negative Hessian, `s` is a cluster's centered score, and `n` is the group's entry of `cluster_counts`.
    """
    cluster_indices, group_indices = clusters
    cluster_positions = diagnosis.positions[:, group_indices]
    evaluation = objective.evaluate_log_likelihood(
        SequenceGroups.from_indices(cluster_indices), np.arange(len(group_indices)), cluster_positions
    )

    def sum_by_group(rows: np.ndarray) -> np.ndarray:
        return np.stack([np.bincount(group_indices, np.where(np.isfinite(row), row, 0)) for row in rows])

    has_choices = count_choices(objective.data, cluster_indices) > 0
    mean_scores = sum_by_group(evaluation.gradient) / np.maximum(cluster_counts, 1)
    scores = (evaluation.gradient - mean_scores[:, group_indices]) * has_choices
    influence = np.einsum(
        "ijc,jc->ic", diagnosis.inverse_hessian[..., group_indices], np.where(np.isfinite(scores), scores, 0)
    )
    with np.errstate(all="ignore"):
        sandwich_ratios = sum_by_group(influence**2) / np.einsum("iig->ig", diagnosis.inverse_hessian)
        # Where the Hessian is unusable, as at a bound, compare the squared scores of clusters with those of trials.
        trial_squares = sum_by_group(np.einsum("iic->ic", evaluation.score_outer_product))
        score_ratios = np.nan_to_num(sum_by_group(scores**2) / trial_squares, posinf=1)
    ratios = np.where(diagnosis.is_regular, sandwich_ratios, np.maximum(score_ratios, 1))
    return ratios * cluster_counts / np.maximum(cluster_counts - 1, 1)
