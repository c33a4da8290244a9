"""Search for the maxima that typical starts miss: those at extreme values, and those near the best one found."""

import math

import numpy as np

from jaxlearn.fitting.optimize.search import (
    MERGE_RADIUS,
    ObjectiveFn,
    Optima,
    evaluate_values,
    maximize_batch,
    select_initial_points,
)
from jaxlearn.fitting.optimize.starts import MIN_MULTIMODAL_PARAMETER_COUNT, plan_extreme_starts, plan_small_rate_starts
from jaxlearn.fitting.parameters.space import ParameterSpace

PLATEAU_TOLERANCE = 2.0
"""A group's searches are on a plateau if the best log-likelihood is within this of their median."""
PERTURBATION_RADII = np.geomspace(0.05, 3.0, 16)
"""The standard deviations of the perturbations of the best position. Each starts one search in each iteration."""
CANDIDATES_PER_RADIUS = 6
MAX_ITERATIONS = 6
MIN_ITERATION_GAIN = 1e-3
FINE_MERGE_RADIUS = 0.01
"""Kinks that a rule cannot declare, as where a moving aspiration crosses a payoff, separate maxima that are close."""


def run_basin_hopping(
    evaluate: ObjectiveFn,
    group_indices: np.ndarray,
    space: ParameterSpace,
    optima: Optima,
    start_count: int,
    max_steps: int,
    seed: int,
) -> Optima:
    """Return `optima` with one more search for each group: the best of all, after three further stages.

    1. Start from the search limits that represent infinity.
    2. Start from small rates next to kinks.
    3. Monotonic basin hopping: start from random perturbations of the best position, and keep any improvement. A group
       stops after one iteration without a gain, or after two if the space has kinks.

    With fewer than `MIN_MULTIMODAL_PARAMETER_COUNT` coordinates only stage 1 runs, and only for groups on a plateau.
    """
    rng = np.random.default_rng(seed)
    best = optima.select_best()
    is_multimodal = len(space) >= MIN_MULTIMODAL_PARAMETER_COUNT
    active = np.arange(len(group_indices)) if is_multimodal else np.flatnonzero(_is_on_plateau(space, optima))

    def improve_best(indices: np.ndarray, starts: Optima, merge_radius: float) -> None:
        incumbent = best.select_groups(indices)
        values = incumbent.values[:, 0]
        results = maximize_batch(
            evaluate, group_indices[indices], starts, max_steps, incumbent_values=values, merge_radius=merge_radius
        )
        best.update_groups(indices, incumbent.concatenate_starts(results).select_best())

    if active.size and (extreme_starts := plan_extreme_starts(space, math.ceil(start_count / 2), rng)) is not None:
        improve_best(active, select_initial_points(evaluate, group_indices[active], extreme_starts), MERGE_RADIUS)
    if not is_multimodal:
        return optima.concatenate_starts(best)

    if (small_rate_starts := plan_small_rate_starts(space, rng)) is not None:
        improve_best(active, select_initial_points(evaluate, group_indices, small_rate_starts), FINE_MERGE_RADIUS)
    remaining_failures = np.full(len(group_indices), 1 + space.has_kinks)
    for _ in range(MAX_ITERATIONS):
        previous = best.select_groups(active)
        improve_best(active, _perturb_positions(evaluate, group_indices[active], previous, rng), FINE_MERGE_RADIUS)
        remaining_failures[active] -= ~(best.values[active] > previous.values + MIN_ITERATION_GAIN)[:, 0]
        active = np.flatnonzero(remaining_failures)
        if not active.size:
            break
    return optima.concatenate_starts(best)


def _is_on_plateau(space: ParameterSpace, optima: Optima) -> np.ndarray:
    """Return, for each group, whether searches that kinks separate nearly tie, as when all converge to a rate of 0."""
    return space.has_kinks & (optima.values.max(1) < np.median(optima.values, 1) + PLATEAU_TOLERANCE)


def _perturb_positions(
    evaluate: ObjectiveFn, group_indices: np.ndarray, best: Optima, rng: np.random.Generator
) -> Optima:
    """Return, for each group and radius, the best of several Gaussian perturbations of `best` within its bounds.

    All groups share the perturbations, so a group's result does not depend on the other groups in its batch.
    """
    coordinate_count = len(best.positions)
    radius_count = len(PERTURBATION_RADII)
    lower, upper = (np.repeat(bound, radius_count, -1) for bound in (best.lower, best.upper))
    noise = rng.normal(size=(coordinate_count, 1, radius_count, CANDIDATES_PER_RADIUS)) * PERTURBATION_RADII[:, None]
    candidates = np.clip(best.positions[..., None] + noise, lower[..., None], upper[..., None])
    candidate_groups = np.repeat(group_indices, radius_count * CANDIDATES_PER_RADIUS)
    values = evaluate_values(evaluate, candidate_groups, candidates.reshape(coordinate_count, -1))
    values = values.reshape(candidates.shape[1:])
    positions = np.take_along_axis(candidates, values.argmax(-1)[None, ..., None], -1)[..., 0]
    return Optima(positions, values.max(-1), np.zeros(positions.shape[1:], bool), lower, upper)
