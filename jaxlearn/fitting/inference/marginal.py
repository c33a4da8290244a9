"""Maximize the marginal likelihood of subjects whose parameters are jointly normal, by Monte Carlo EM.

The objective is the sum over subjects of `log(integral(likelihood(x) * normal(x; mean, covariance) dx))`, where `x` is
the vector of a subject's parameters on their unconstrained scales.

Each integral is estimated by adaptive importance sampling, which tolerates kinks and multiple modes. Each iteration
draws new samples, then updates the population by expectation-maximization (EM; Wei and Tanner 1990). EM converges
sublinearly toward a singular covariance, so it is followed by a Gauss-Newton step in the noncentered parameterization
`x = mean + cholesky(covariance) @ z`, which converges linearly there.
"""

from typing import NamedTuple

import numpy as np

from jaxlearn.core.progress import Progress
from jaxlearn.fitting.likelihood.objective import ObjectiveEvaluation
from jaxlearn.fitting.optimize.search import EVALUATION_BATCH_SIZE, ObjectiveFn

MAX_TOTAL_DRAWS = 2**22
POPULATION_DRAW_PERIOD = 4
"""One draw in this many comes from the population, which covers modes that a subject's proposal misses."""
PROPOSAL_INFLATION = 2.0
"""The factor by which the covariance of a proposal exceeds the estimated covariance of its target."""
WARMUP_ITERATIONS = 2
"""The first iterations adapt the proposals only, and do not update the population."""
COARSE_ITERATIONS = 4
"""The first iterations use a quarter of the draws."""
MIN_ITERATIONS = 6
MAX_ITERATIONS = 60
EM_UPDATES_PER_ITERATION = 12
LOG_LIKELIHOOD_TOLERANCE = 0.02
MIN_VARIANCE = 1e-8
SLOW_EM_RATE = 0.8
"""EM's convergence rate is the largest ratio of posterior to population variance. Above this, it is accelerated."""
MAX_NONCENTERED_STEP = 0.7
"""The largest spectral norm of a noncentered step, on the unconstrained scales."""


class PopulationEstimate(NamedTuple):
    """A normal population and its subjects' posteriors. Arrays after `covariance` have a leading axis of subjects.

    Attributes:
        samples: The importance samples, of shape (subjects, draws, parameters).
        weights: Their normalized importance weights.
        log_marginals: The marginal log-likelihood.
        scores: The posterior mean of the log-likelihood's gradient.
        information: The posterior mean of the summed outer products of the trials' scores.
    """

    mean: np.ndarray
    covariance: np.ndarray
    samples: np.ndarray
    weights: np.ndarray
    log_marginals: np.ndarray
    posterior_means: np.ndarray
    posterior_covariances: np.ndarray
    scores: np.ndarray
    information: np.ndarray


class _Normals(NamedTuple):
    """A multivariate normal distribution for each subject. A leading axis of size 1 applies to all subjects."""

    means: np.ndarray
    covariances: np.ndarray

    def transform_draws(self, standard_normals: np.ndarray) -> np.ndarray:
        """Map `standard_normals`, of shape (subjects, draws, parameters), to draws from these distributions."""
        return self.means[:, None] + standard_normals @ np.linalg.cholesky(self.covariances).swapaxes(1, 2)

    def compute_log_density(self, samples: np.ndarray) -> np.ndarray:
        factors = np.linalg.cholesky(self.covariances)
        whitened = (samples - self.means[:, None]) @ np.linalg.inv(factors).swapaxes(1, 2)
        log_normalizers = np.log(np.einsum("sii->si", factors) * np.sqrt(2 * np.pi)).sum(1)
        return -np.einsum("sdi,sdi->sd", whitened, whitened) / 2 - log_normalizers[:, None]


def maximize_marginal_likelihood(
    evaluate: ObjectiveFn, initial_mean: np.ndarray, subject_count: int, seed: int, show_progress: bool | None
) -> tuple[PopulationEstimate, bool]:
    """Return the estimate and whether it converged. The groups of `evaluate` are the subjects."""
    parameter_count = len(initial_mean)
    standard_normals = _draw_standard_normals(subject_count, parameter_count, seed)
    max_draw_count = standard_normals.shape[1]
    jitter = MIN_VARIANCE * np.eye(parameter_count)

    mean = initial_mean
    covariance = np.eye(parameter_count)
    proposal_means = np.tile(mean, (subject_count, 1))
    proposal_covariances = np.tile(covariance, (subject_count, 1, 1))
    previous_log_likelihood = -np.inf
    step_scale = 1.0
    with Progress("Fitting the population", MAX_ITERATIONS, show_progress) as progress:
        for iteration in range(1, MAX_ITERATIONS + 1):
            draw_count = max_draw_count if iteration > COARSE_ITERATIONS else max(max_draw_count // 4, 64)
            samples, log_proposal = _sample_mixture(
                standard_normals[:, :draw_count],
                population=_Normals(mean[None], PROPOSAL_INFLATION * covariance[None]),
                subjects=_Normals(proposal_means, PROPOSAL_INFLATION * proposal_covariances),
            )
            evaluation = _evaluate_samples(evaluate, samples)
            update_count = EM_UPDATES_PER_ITERATION if iteration > WARMUP_ITERATIONS else 0
            estimate = _run_em(mean, covariance, samples, evaluation, log_proposal, update_count)
            progress.advance(1)

            log_likelihood = estimate.log_marginals.sum()
            improvement = log_likelihood - previous_log_likelihood
            previous_log_likelihood = log_likelihood
            if iteration >= MIN_ITERATIONS and abs(improvement) < LOG_LIKELIHOOD_TOLERANCE:
                return estimate, True
            if iteration > COARSE_ITERATIONS + 1 and improvement < 0:
                step_scale /= 2

            mean = estimate.mean
            covariance = estimate.covariance
            proposal_means = estimate.posterior_means
            proposal_covariances = _adapt_proposal_covariances(proposal_covariances, estimate)
            if update_count and _compute_em_rate(estimate) > SLOW_EM_RATE:
                shift, transform = _solve_noncentered_step(estimate, evaluation.gradient, step_scale)
                proposal_means = mean + shift + (proposal_means - mean) @ transform.T
                proposal_covariances = transform @ proposal_covariances @ transform.T
                mean = mean + shift
                covariance = transform @ covariance @ transform.T + jitter
            proposal_covariances = proposal_covariances + jitter
    return estimate, False


def _draw_standard_normals(subject_count: int, parameter_count: int, seed: int) -> np.ndarray:
    """Return randomized quasi-Monte Carlo draws, of shape (subjects, draws, parameters).

    Each subject has an independent Cranley-Patterson shift of one Sobol set, so integration errors cancel in the sum.
    """
    from scipy.special import ndtri
    from scipy.stats import qmc

    draw_count = 2 ** int(np.clip(np.log2(MAX_TOTAL_DRAWS / subject_count), 6, min(7 + parameter_count, 10)))
    shifts = np.random.default_rng(seed).random((subject_count, 1, parameter_count))
    uniforms = (qmc.Sobol(parameter_count, scramble=False).random(draw_count) + shifts) % 1
    return ndtri(uniforms.clip(1e-9, 1 - 1e-9))


def _sample_mixture(
    standard_normals: np.ndarray, population: _Normals, subjects: _Normals
) -> tuple[np.ndarray, np.ndarray]:
    """Return samples from each subject's defensive mixture proposal, and `log(draw count * proposal density)`."""
    population_draw_count = standard_normals.shape[1] // POPULATION_DRAW_PERIOD
    population_samples = population.transform_draws(standard_normals[:, :population_draw_count])
    subject_samples = subjects.transform_draws(standard_normals[:, population_draw_count:])
    samples = np.concatenate([population_samples, subject_samples], 1)
    log_subject_density = np.log(POPULATION_DRAW_PERIOD - 1) + subjects.compute_log_density(samples)
    log_density = np.logaddexp(population.compute_log_density(samples), log_subject_density)
    return samples, log_density + np.log(population_draw_count)


def _adapt_proposal_covariances(previous: np.ndarray, estimate: PopulationEstimate) -> np.ndarray:
    """Interpolate between half the `previous` covariances and the posterior ones, by effective sample size.

    The posterior covariance is unreliable where a few samples carry all the weight, and would collapse the proposal.
    """
    inverse_sample_sizes = (estimate.weights**2).sum(1)
    posterior_weights = 1 / (1 + (len(estimate.mean) + 2) * inverse_sample_sizes)[:, None, None]
    return posterior_weights * estimate.posterior_covariances + (1 - posterior_weights) * previous / 2


def _evaluate_samples(evaluate: ObjectiveFn, samples: np.ndarray) -> ObjectiveEvaluation:
    """Return arrays whose last axes are (subjects, draws). Derivatives are float32, and 0 where they are not finite."""
    subject_count, draw_count, parameter_count = samples.shape
    subject_indices = np.repeat(np.arange(subject_count), draw_count)
    positions = samples.reshape(-1, parameter_count).T
    values = np.empty(len(subject_indices))
    gradients = np.empty(positions.shape, np.float32)
    outer_products = np.empty((parameter_count, *positions.shape), np.float32)
    for start in range(0, len(subject_indices), EVALUATION_BATCH_SIZE):
        batch = slice(start, start + EVALUATION_BATCH_SIZE)
        value, gradient, outer_product = evaluate(subject_indices[batch], positions[:, batch])
        is_finite = np.isfinite(value) & (np.einsum("iip->p", outer_product) < np.finfo(np.float32).max)
        values[batch] = np.maximum(value, -1e12)
        gradients[:, batch] = np.where(is_finite, gradient, 0)
        outer_products[..., batch] = np.where(is_finite, outer_product, 0)
    arrays = values, gradients, outer_products
    return ObjectiveEvaluation(*(array.reshape(*array.shape[:-1], subject_count, draw_count) for array in arrays))


def _run_em(
    mean: np.ndarray,
    covariance: np.ndarray,
    samples: np.ndarray,
    evaluation: ObjectiveEvaluation,
    log_proposal: np.ndarray,
    update_count: int,
) -> PopulationEstimate:
    """Apply `update_count` EM updates, reweighting the same `samples` each time, and finish with an E step."""
    parameter_count = len(mean)
    origin = mean
    # The normal log density and the posterior moments are both linear in these, so each is one matrix product.
    monomials = _compute_monomials(samples - origin)
    log_ratios = evaluation.value - log_proposal
    for update in range(update_count + 1):
        log_prior = _compute_log_density_coefficients(mean - origin, covariance) @ monomials
        weights, log_marginals = _normalize_weights(log_ratios + log_prior)
        moments = (monomials @ weights[..., None])[..., 0]
        first_moments = moments[:, 1 : 1 + parameter_count]
        second_moments = moments[:, 1 + parameter_count :].reshape(-1, parameter_count, parameter_count)
        posterior_means = origin + first_moments
        posterior_covariances = second_moments - first_moments[:, None] * first_moments[:, :, None]
        if update < update_count:  # The M step.
            mean = posterior_means.mean(0)
            between_covariance = (posterior_means - mean).T @ (posterior_means - mean) / len(posterior_means)
            covariance = posterior_covariances.mean(0) + between_covariance + MIN_VARIANCE * np.eye(parameter_count)
    return PopulationEstimate(
        mean=mean,
        covariance=covariance,
        samples=samples,
        weights=weights,
        log_marginals=log_marginals,
        posterior_means=posterior_means,
        posterior_covariances=posterior_covariances,
        scores=np.einsum("isd,sd->si", evaluation.gradient, weights),
        information=np.einsum("ijsd,sd->sij", evaluation.score_outer_product, weights),
    )


def _compute_em_rate(estimate: PopulationEstimate) -> float:
    variance_ratio = np.linalg.solve(estimate.covariance, estimate.posterior_covariances.mean(0))
    return float(np.linalg.eigvals(variance_ratio).real.max())


def _solve_noncentered_step(
    estimate: PopulationEstimate, gradients: np.ndarray, step_scale: float
) -> tuple[np.ndarray, np.ndarray]:
    """Return the affine map `x -> mean + shift + transform @ (x - mean)` of the samples as `(shift, transform)`.

    It maximizes a quadratic model of the expected log-likelihood, whose curvature is each subject's `information`.
    """
    inverse_factor = np.linalg.inv(np.linalg.cholesky(estimate.covariance))
    whitened = (estimate.samples - estimate.mean) @ inverse_factor.T
    regressors = np.concatenate([np.ones_like(whitened[..., :1]), whitened], -1)
    weighted_regressors = regressors * estimate.weights[..., None]
    gradient = (gradients.swapaxes(0, 1) @ weighted_regressors).sum(0)
    curvature = np.einsum("sij,sab->iajb", estimate.information, weighted_regressors.swapaxes(1, 2) @ regressors)
    # Ridge regularization suppresses the step in directions where the likelihood is flat.
    regularized_curvature = curvature.reshape(gradient.size, -1) + np.eye(gradient.size)
    step = np.linalg.solve(regularized_curvature, gradient.ravel()).reshape(gradient.shape)
    step *= step_scale * min(1, MAX_NONCENTERED_STEP / max(np.linalg.norm(step, 2), 1e-300))
    return step[:, 0], np.eye(len(estimate.mean)) + step[:, 1:] @ inverse_factor


def _compute_monomials(samples: np.ndarray) -> np.ndarray:
    """Return 1, each `x[i]` and each `x[i] * x[j]`, of shape (subjects, monomials, draws)."""
    linear = samples.swapaxes(1, 2)
    quadratic = (linear[:, None] * linear[:, :, None]).reshape(len(linear), -1, linear.shape[-1])
    return np.concatenate([np.ones_like(linear[:, :1]), linear, quadratic], 1)


def _compute_log_density_coefficients(mean: np.ndarray, covariance: np.ndarray) -> np.ndarray:
    """Return the normal log density as coefficients of `_compute_monomials`."""
    precision = np.linalg.inv(covariance)
    constant = mean @ precision @ mean + np.linalg.slogdet(2 * np.pi * covariance)[1]
    return np.concatenate([[-constant / 2], precision @ mean, -precision.ravel() / 2])


def _normalize_weights(log_weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the softmax and the log-sum-exp of each row of `log_weights`."""
    maximum = log_weights.max(1, keepdims=True)
    weights = np.exp(np.maximum(log_weights - maximum, -200))
    totals = weights.sum(1, keepdims=True)
    return weights / totals, (maximum + np.log(totals))[:, 0]
