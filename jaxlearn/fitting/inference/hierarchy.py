"""Hierarchical fits: the subjects' parameters are jointly normal on their logit, log or linear scales.

`marginal` estimates the population. This module compares it with the pooled fit, and derives the standard errors and
intervals of the population and of each subject. A position is a parameter value on its normal scale.
"""

import dataclasses
from statistics import NormalDist
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from jaxlearn.core.choices import Choices
from jaxlearn.core.errors import InputError
from jaxlearn.fitting.inference.grouping import Grouping, count_choices, describe_grouping, get_group_indices
from jaxlearn.fitting.inference.marginal import (
    LOG_LIKELIHOOD_TOLERANCE,
    SLOW_EM_RATE,
    PopulationEstimate,
    maximize_marginal_likelihood,
)
from jaxlearn.fitting.inference.standard_errors import Uncertainty, estimate_uncertainty
from jaxlearn.fitting.likelihood.objective import Objective, ObjectiveEvaluation, SequenceGroups
from jaxlearn.fitting.likelihood.problem import Problem
from jaxlearn.fitting.optimize.boundaries import to_snapped_values
from jaxlearn.fitting.optimize.diagnosis import Diagnosis
from jaxlearn.fitting.optimize.multistart import SearchOptions
from jaxlearn.fitting.optimize.search import Optima
from jaxlearn.fitting.parameters.space import ParameterSpace

if TYPE_CHECKING:
    import pandas as pd

MIN_INFORMATION = 1e-6


class Hierarchy(NamedTuple):
    """A fitted population, and each subject's posterior.

    Attributes:
        space: The free parameters, with the scales on which they are normal.
        mean: The population mean of the positions.
        covariance: The population covariance of the positions. It is 0 if the pooled fit is the maximum.
        median: Each parameter's value at `mean`.
        median_uncertainty: The standard errors and intervals of `median`.
        subject_values: Each subject's estimates, of shape (parameters, subjects).
        subject_uncertainty: The posterior standard deviations and intervals of `subject_values`.
        log_marginals: Each subject's marginal log-likelihood.
    """

    space: ParameterSpace
    mean: np.ndarray
    covariance: np.ndarray
    median: np.ndarray
    median_uncertainty: Uncertainty
    subject_values: np.ndarray
    subject_uncertainty: Uncertainty
    log_marginals: np.ndarray
    converged: bool

    def tabulate_population(self) -> "pd.DataFrame":
        import pandas as pd

        space = self.space
        scales = [coordinate.transform for coordinate in space.coordinates]
        sd = np.sqrt(np.diag(self.covariance))
        half_width = NormalDist().inv_cdf(0.9) * sd
        columns = {
            "median": self.median,
            **self.median_uncertainty._asdict(),
            "decile_1": space.map_limits_to_domain_bounds(
                np.where(sd > 0, space.to_values(self.mean - half_width), self.median)
            ),
            "decile_9": space.map_limits_to_domain_bounds(
                np.where(sd > 0, space.to_values(self.mean + half_width), self.median)
            ),
            # In `space`, an asinh scale is linear with slope `unit`.
            "scale": [scale.family.replace("asinh", "linear") for scale in scales],
            "sd": sd * [scale.unit if scale.family == "asinh" else 1 for scale in scales],
        }
        return pd.DataFrame(columns, pd.Index(space.names, name="parameter"))

    def tabulate_correlation(self) -> "pd.DataFrame":
        import pandas as pd

        sd = np.sqrt(np.diag(self.covariance))
        with np.errstate(invalid="ignore"):
            return pd.DataFrame(self.covariance / sd / sd[:, None], self.space.names, self.space.names)

    def sample_values(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """Return `count` draws from the population, of shape (parameters, count)."""
        if not self.covariance.any():
            return np.tile(self.median[:, None], count)
        return self.space.to_values(rng.multivariate_normal(self.mean, self.covariance, count, method="cholesky").T)


def get_subject_clusters(data: Choices, cluster: Grouping) -> np.ndarray:
    """Return each subject's cluster, or raise `InputError` if a subject is in several."""
    sequence_clusters = get_group_indices(data, cluster)
    subject_clusters = np.zeros(len(data.subjects), int)
    subject_clusters[data.subject] = sequence_clusters
    if (is_split := subject_clusters[data.subject] != sequence_clusters).any():
        subject = data.subjects[data.subject[is_split]].tolist()[0]
        raise InputError(
            f"cluster={cluster!r} must contain whole subjects in a hierarchical fit, but subject {subject!r} is in "
            f"more than one {describe_grouping(cluster)}."
        )
    return subject_clusters


def fit_hierarchy(
    problem: Problem,
    objective: Objective,
    search: SearchOptions,
    pooled: Diagnosis,
    pooled_optima: Optima,
    cluster: Grouping,
    subject_clusters: np.ndarray,
    level: float,
) -> Hierarchy:
    """Maximize the marginal likelihood, starting from the `pooled` fit, which is the case of zero covariance."""
    data = problem.data
    subject_groups = SequenceGroups.from_indices(data.subject)
    subject_count = len(data.subjects)
    has_choices = count_choices(data, data.subject) > 0
    space = _build_normal_space(problem.space)
    scales = [coordinate.transform for coordinate in space.coordinates]
    population_objective = objective.replace(space=space)

    def evaluate_subjects(subject_indices: np.ndarray, positions: np.ndarray) -> ObjectiveEvaluation:
        value, gradient, outer_product = population_objective.evaluate_log_likelihood(
            subject_groups, subject_indices, positions
        )
        # Values are clipped to their bounds, beyond which the likelihood is constant.
        is_inside = (positions > space.position_bounds[0, :, None]) & (positions < space.position_bounds[1, :, None])
        with np.errstate(invalid="ignore"):
            return ObjectiveEvaluation(value, gradient * is_inside, outer_product * (is_inside * is_inside[:, None]))

    pooled_values = to_snapped_values(problem.space, pooled.positions)[:, 0]
    initial_mean = space.to_positions(np.clip(pooled_values, *np.transpose([scale.typical_range for scale in scales])))
    estimate, converged = maximize_marginal_likelihood(
        evaluate_subjects, initial_mean, subject_count, search.seed, search.progress
    )
    pooled_positions = np.tile(pooled.positions, subject_count)
    pooled_evaluation = objective.evaluate_log_likelihood(subject_groups, np.arange(subject_count), pooled_positions)
    if estimate.log_marginals.sum() > pooled_evaluation.value.sum() + LOG_LIKELIHOOD_TOLERANCE:
        return _summarize_posteriors(space, estimate, converged, subject_clusters, has_choices, level)

    # The pooled fit is the maximum, so each subject has the pooled estimate, with a wider interval.
    uncertainty = estimate_uncertainty(problem, search, pooled, pooled_optima, None, cluster, level)
    information = np.nan_to_num(np.moveaxis(pooled_evaluation.score_outer_product, -1, 0), posinf=0, neginf=0)
    covariance = np.zeros((len(space), len(space)))
    extra_variance = _compute_variance_increase(covariance, information, has_choices)
    limits = np.array([scale.limits for scale in scales]).T[..., None]
    endpoints = np.array(
        [problem.space.to_positions(np.clip(x, *limits)) for x in (uncertainty.lower, uncertainty.upper)]
    )
    return Hierarchy(
        space=space,
        mean=space.to_positions(pooled_values),
        covariance=covariance,
        median=pooled_values,
        median_uncertainty=Uncertainty(*(array[:, 0] for array in uncertainty)),
        subject_values=np.tile(pooled_values[:, None], subject_count),
        subject_uncertainty=_widen_posteriors(
            problem.space, pooled_positions, uncertainty.se, endpoints, extra_variance, level
        ),
        log_marginals=pooled_evaluation.value,
        converged=bool(pooled.converged[0]),
    )


def _build_normal_space(space: ParameterSpace) -> ParameterSpace:
    """Replace the optimizer's softened transforms in `space` by the exact logit, logarithm and linear map."""
    return ParameterSpace(
        tuple(
            dataclasses.replace(coordinate, transform=dataclasses.replace(coordinate.transform, regularization=0))
            for coordinate in space.coordinates
        )
    )


def _summarize_posteriors(
    space: ParameterSpace,
    estimate: PopulationEstimate,
    converged: bool,
    subject_clusters: np.ndarray,
    has_choices: np.ndarray,
    level: float,
) -> Hierarchy:
    """Add a cluster-robust t interval for the population mean, and a credible interval for each subject."""
    from scipy.special import stdtrit

    cluster_indices = np.unique(subject_clusters[has_choices], return_inverse=True)[1]
    scores = _compute_marginal_scores(estimate)[has_choices]
    mean = estimate.mean
    mean_covariance = _estimate_mean_covariance(scores, cluster_indices, len(space))
    mean_se = np.sqrt(np.diag(mean_covariance))
    half_width = stdtrit(cluster_indices.max(), (1 + level) / 2) * mean_se
    median_lower, median_upper = _convert_endpoints(space, mean[:, None] + np.outer(half_width, [-1, 1])).T
    is_inside = (mean > space.position_bounds[0]) & (mean < space.position_bounds[1])
    median_se = np.where(is_inside, mean_se * space.compute_derivatives(mean), np.nan)

    positions = np.moveaxis(estimate.samples, -1, 0)
    values = space.to_values(positions)
    weights = np.broadcast_to(estimate.weights, positions.shape)
    sd = np.sqrt(((values - (values * weights).sum(-1, keepdims=True)) ** 2 * weights).sum(-1))
    endpoints = np.quantile(positions, [(1 - level) / 2, (1 + level) / 2], -1, weights=weights, method="inverted_cdf")

    # Propagate the error of the population mean by the delta method (Kass and Steffey 1989). `shrinkage` is the
    # derivative of a posterior mean with respect to the population mean.
    shrinkage = estimate.posterior_covariances @ np.linalg.inv(estimate.covariance)
    if np.isnan(mean_se).any():  # There are too few subjects for the sandwich estimator, so use the model's.
        precisions = _compute_marginal_precisions(estimate.covariance, estimate.information[has_choices])
        mean_covariance = np.linalg.pinv(precisions.sum(0))
    extra_variance = np.einsum("sij,jk,sik->is", shrinkage, mean_covariance, shrinkage)
    extra_variance += _compute_variance_increase(estimate.covariance, estimate.information, has_choices)
    return Hierarchy(
        space=space,
        mean=mean,
        covariance=estimate.covariance,
        median=space.to_values(mean),
        median_uncertainty=Uncertainty(median_se, median_lower, median_upper),
        subject_values=space.to_values(estimate.posterior_means.T),
        subject_uncertainty=_widen_posteriors(space, estimate.posterior_means.T, sd, endpoints, extra_variance, level),
        log_marginals=estimate.log_marginals,
        converged=converged,
    )


def _compute_marginal_scores(estimate: PopulationEstimate) -> np.ndarray:
    """Return each subject's gradient of its marginal log-likelihood: the mean's columns, then the covariance's.

    The covariance's columns are in its eigenbasis and unscaled, which does not affect the sandwich of the mean.
    """
    variances, eigenvectors = np.linalg.eigh(estimate.covariance)
    offsets = (estimate.posterior_means - estimate.mean) @ eigenvectors
    posterior_covariances = eigenvectors.T @ estimate.posterior_covariances @ eigenvectors
    # Two expressions for the mean's score are equal. The first has less sampling error where the variance is small.
    is_narrow = np.diag(posterior_covariances.mean(0)) > SLOW_EM_RATE * variances
    mean_scores = np.where(is_narrow, estimate.scores @ eigenvectors, offsets / variances) @ eigenvectors.T
    covariance_scores = posterior_covariances + offsets[:, None] * offsets[:, :, None] - np.diag(variances)
    return np.concatenate([mean_scores, covariance_scores[:, *np.triu_indices(len(variances))]], 1)


def _estimate_mean_covariance(scores: np.ndarray, cluster_indices: np.ndarray, parameter_count: int) -> np.ndarray:
    """Return the cluster-robust sandwich covariance of the population mean, or NaN with too few subjects.

    The information matrix is estimated by `scores.T @ scores`, so each subject's influence is a column of the
    pseudoinverse of `scores`.
    """
    if len(scores) <= scores.shape[1]:
        return np.full((parameter_count, parameter_count), np.nan)
    norms = np.maximum(np.linalg.norm(scores, axis=0), np.finfo(float).tiny)
    influence = (np.linalg.pinv(scores / norms) / norms[:, None])[:parameter_count]
    cluster_influence = np.stack([np.bincount(cluster_indices, row - row.mean()) for row in influence])
    cluster_count = cluster_influence.shape[1]
    return cluster_influence @ cluster_influence.T * cluster_count / (cluster_count - 1)


def _compute_marginal_precisions(covariance: np.ndarray, information: np.ndarray) -> np.ndarray:
    """Return `inv(covariance + inv(information))` for each subject, in a form that allows singular matrices."""
    return np.linalg.solve(np.eye(len(covariance)) + information @ covariance, information)


def _compute_variance_increase(covariance: np.ndarray, information: np.ndarray, has_choices: np.ndarray) -> np.ndarray:
    """Return how much each posterior variance increases if the population covariance is one standard error larger.

    An estimate near a singular covariance would otherwise give intervals of almost no width. Each subject's likelihood
    is approximated as normal. The result has shape (parameters, subjects).
    """
    identity = np.eye(len(covariance))

    def compute_posterior_covariances(prior_covariance: np.ndarray) -> np.ndarray:
        return np.linalg.solve(identity + prior_covariance @ information, prior_covariance[None])

    sampling_covariance = np.linalg.inv(information[has_choices].mean(0) + MIN_INFORMATION * identity)
    inflated_covariance = covariance + np.sqrt(2 / has_choices.sum()) * sampling_covariance
    increase = compute_posterior_covariances(inflated_covariance) - compute_posterior_covariances(covariance)
    return np.einsum("sii->is", increase).clip(0)


def _widen_posteriors(
    space: ParameterSpace,
    centers: np.ndarray,
    sd: np.ndarray,
    endpoints: np.ndarray,
    extra_variance: np.ndarray,
    level: float,
) -> Uncertainty:
    """Add `extra_variance` to posteriors with standard deviations `sd` and intervals `endpoints` around `centers`.

    `sd` and the result are in parameter values. The other arrays are in positions.
    """
    half_widths = np.sqrt((endpoints - centers) ** 2 + NormalDist().inv_cdf((1 + level) / 2) ** 2 * extra_variance)
    # A distribution on a bounded domain has a standard deviation of at most half the domain's width.
    max_sd = np.ptp([coordinate.transform.domain_bounds for coordinate in space.coordinates], axis=1, keepdims=True) / 2
    return Uncertainty(
        se=np.minimum(np.sqrt(sd**2 + extra_variance * space.compute_derivatives(centers) ** 2), max_sd),
        lower=_convert_endpoints(space, centers - half_widths[0]),
        upper=_convert_endpoints(space, centers + half_widths[1]),
    )


def _convert_endpoints(space: ParameterSpace, positions: np.ndarray) -> np.ndarray:
    """Return the values at `positions`, of shape (parameters, count), or the domain's bound beyond a search limit."""
    lower_bounds, upper_bounds = np.transpose([coordinate.transform.domain_bounds for coordinate in space.coordinates])[
        ..., None
    ]
    box = space.position_bounds[..., None]
    values = space.to_values(positions.clip(*box))
    return np.select([positions <= box[0], positions >= box[1]], [lower_bounds, upper_bounds], values)
