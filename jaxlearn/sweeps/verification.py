"""Verify stored shards by recomputing them, where no comparable digest identifies the code that wrote them."""

from collections.abc import Mapping

import numpy as np

from jaxlearn.runtime.batching import warn_of_fallback
from jaxlearn.sweeps.shards import Shard, ShardPlan, ShardResult, SweepMethod

DETERMINISTIC_TOLERANCE = 1e-6
ROUNDING_TOLERANCES = {"single": 1e-5, "double": 1e-10}
"""The absolute and relative tolerance on a mean over runs that all draw the same actions."""
POLICY_ERROR_ULPS = 16
"""The assumed rounding error of a probability, in units of machine epsilon."""
MAX_Z_SCORE = 4
"""In units of the sum of two standard errors, which is 5.7 standard deviations of a difference of independent means."""
MIN_MEDIAN_Z_SCORE = 1.5
DIVERGENCE_SAFETY_FACTOR = 100
"""The allowed number of diverged runs, as a multiple of the expected number."""


def is_reproducible(
    method: SweepMethod,
    plan: ShardPlan,
    stored_results: Mapping[Shard, ShardResult],
    threads: int | None,
    is_strict: bool,
) -> bool:
    """Whether `method` computes `stored_results` again, up to the effects of different rounding.

    With `is_strict`, for use where there is other evidence of an edit, runs may diverge at up to half the points.
    """
    stored = _concatenate_points(list(stored_results.values()))
    recomputed_results = method.compute_shards(
        plan, list(stored_results), threads, lambda count: None, warn_of_fallback
    )
    recomputed = _concatenate_points([result for _, result in recomputed_results])
    if any(name not in recomputed or array.shape != recomputed[name].shape for name, array in stored.items()):
        return False
    if method.settings["method"] == "simulate":
        return _are_moments_close(method, stored, recomputed, is_strict)
    return all(
        np.allclose(array, recomputed[name], rtol=DETERMINISTIC_TOLERANCE, atol=DETERMINISTIC_TOLERANCE, equal_nan=True)
        for name, array in stored.items()
    )


def _concatenate_points(results: list[ShardResult]) -> dict[str, np.ndarray]:
    return {
        name: np.concatenate([result.variables[name].values for result in results]) for name in results[0].variables
    }


def _are_moments_close(
    method: SweepMethod, stored: dict[str, np.ndarray], recomputed: dict[str, np.ndarray], is_strict: bool
) -> bool:
    """Compare moments over (point, round, column) that come from the same random draws.

    Rounding makes a run diverge only if a draw falls between the two roundings of a probability. `k` such runs move a
    mean by at most `sqrt(k)` times the sum of the standard errors (Cauchy-Schwarz), and a fraction `f` of all runs
    moves a typical mean by about `sqrt(f)` standard errors.
    """
    model = method.model
    precision = method.settings["precision"]
    epsilon = float(np.finfo(np.float32 if precision == "single" else np.float64).eps)
    draw_count = int(method.times[-1]) * model.steps_per_round * model.game.n_players
    diverged_fraction = min(POLICY_ERROR_ULPS * epsilon * draw_count, 1)
    max_diverged_runs = int(DIVERGENCE_SAFETY_FACTOR * diverged_fraction * stored["count"].max(axis=(1, 2)).sum())

    standard_errors = sum(
        np.sqrt(moments["squares"]) / np.maximum(moments["count"], 1) for moments in (stored, recomputed)
    )
    tolerance = ROUNDING_TOLERANCES[precision] * (1 + np.abs(stored["mean"]))
    # A first-passage column counts only the runs that have passed, so its means can be over different runs.
    excess = np.where(
        stored["count"] == recomputed["count"], np.abs(stored["mean"] - recomputed["mean"]) - tolerance, 0
    )
    is_outlier = excess > min(np.sqrt(max_diverged_runs), MAX_Z_SCORE) * standard_errors
    max_median_z_score = 0 if is_strict else max(MAX_Z_SCORE / np.sqrt(len(excess)), MIN_MEDIAN_Z_SCORE)
    is_shifted = excess > max_median_z_score * np.sqrt(diverged_fraction) * standard_errors
    return not is_outlier.any() and bool((is_shifted.mean(axis=0) <= 0.5).all())
