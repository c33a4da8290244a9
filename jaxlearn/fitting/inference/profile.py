"""Profile likelihoods: the maximum of the objective over all parameters but one, which is held fixed.

Each point of a profile is a separate optimization problem, and all points are solved as one batch. As elsewhere in
`fitting`, a position is a parameter value on the transformed scale that the optimizer uses.
"""

import functools
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from jaxlearn.core.domains import Interval
from jaxlearn.fitting.likelihood.objective import Objective, ObjectiveEvaluation, SequenceGroups
from jaxlearn.fitting.likelihood.problem import Problem
from jaxlearn.fitting.optimize.multistart import MAX_REFINED_OPTIMA, SearchOptions, subsample_groups
from jaxlearn.fitting.optimize.search import ObjectiveFn, Optima, maximize_batch, select_initial_points
from jaxlearn.fitting.optimize.starts import Starts, plan_starts
from jaxlearn.fitting.parameters.space import Coordinate, ParameterSpace

GRID_POINT_COUNT = 41
MAX_GRID_MARGIN = 1.0
"""The default grid extends beyond each confidence limit by at most this distance in position."""
MIN_GRID_SPACING = 1e-9


class Profile(NamedTuple):
    """A profile at each point of a grid.

    Attributes:
        values: The fixed parameter and the optimal other parameters, of shape (parameters, points).
        objectives: The column `log_likelihood` and, if there are priors, `log_posterior`.
    """

    values: np.ndarray
    objectives: dict[str, np.ndarray]


def compute_profile(
    problem: Problem, search: SearchOptions, sequence_indices: np.ndarray, parameter_index: int, grid_values: ArrayLike
) -> Profile:
    """Return the profile of one parameter at `grid_values`, for the trial sequences in `sequence_indices`."""
    space = problem.space
    coordinate = space.coordinates[parameter_index]
    grid = Interval(*coordinate.transform.limits).validate_array(coordinate.name, grid_values).ravel()
    objective = Objective(problem, search.threads)
    groups = SequenceGroups.from_indices(np.zeros(len(sequence_indices), int), sequence_indices)
    group_indices = np.zeros(len(grid), int)  # Every grid point evaluates the same group.

    # A large group is searched on a subsample, and the best optima are then refined on all of its data.
    subsample = subsample_groups(groups, problem.data.length)
    evaluate = functools.partial(objective.evaluate_log_posterior, groups)
    evaluate_subsample = (
        evaluate if subsample is None else functools.partial(objective.evaluate_log_posterior, subsample)
    )
    fixed_positions = coordinate.transform.to_position(grid)
    starts = select_profile_starts(
        evaluate_subsample, group_indices, space, parameter_index, fixed_positions, search.tries, search.seed
    )
    optima = maximize_batch(evaluate_subsample, group_indices, starts, search.steps)
    if subsample is not None:
        optima = maximize_batch(evaluate, group_indices, optima.select_distinct(MAX_REFINED_OPTIMA), search.steps)

    best = optima.select_best()
    values = space.to_values(best.positions[..., 0])
    values[parameter_index] = grid
    if all(coordinate.prior is None for coordinate in space.coordinates):
        return Profile(values, {"log_likelihood": best.values[:, 0]})
    log_likelihood = objective.evaluate_log_likelihood(groups, group_indices, best.positions[..., 0]).value
    return Profile(values, {"log_likelihood": log_likelihood, "log_posterior": best.values[:, 0]})


def select_profile_starts(
    evaluate: ObjectiveFn,
    group_indices: np.ndarray,
    space: ParameterSpace,
    parameter_index: int,
    fixed_positions: np.ndarray,
    start_count: int,
    seed: int = 0,
) -> Optima:
    """Return starting points for each group, with `parameter_index` fixed at the group's entry of `fixed_positions`."""
    nuisance_space = ParameterSpace(space.coordinates[:parameter_index] + space.coordinates[parameter_index + 1 :])
    if len(nuisance_space):
        candidates = plan_starts(nuisance_space, start_count, seed)
    else:
        candidates = Starts(np.zeros((0, 1, 1)), np.zeros((0, 1)), np.zeros((0, 1)))

    def evaluate_nuisance(indices: np.ndarray, positions: np.ndarray) -> ObjectiveEvaluation:
        return evaluate(group_indices[indices], np.insert(positions, parameter_index, fixed_positions[indices], 0))

    starts = select_initial_points(evaluate_nuisance, np.arange(len(group_indices)), candidates)
    # Insert placeholder rows for the fixed parameter, which `fix_parameters` overwrites.
    starts = starts._replace(
        positions=np.insert(starts.positions, parameter_index, 0, axis=0),
        lower=np.insert(starts.lower, parameter_index, 0, axis=0),
        upper=np.insert(starts.upper, parameter_index, 0, axis=0),
    )
    return fix_parameters(starts, np.full(len(group_indices), parameter_index), fixed_positions)


def fix_parameters(starts: Optima, parameter_indices: np.ndarray, fixed_positions: np.ndarray) -> Optima:
    """Set both bounds of parameter `parameter_indices[g]` to `fixed_positions[g]` in each group `g`, and clip."""
    is_fixed = (np.arange(len(starts.positions))[:, None] == parameter_indices)[..., None]
    lower = np.where(is_fixed, fixed_positions[:, None], starts.lower)
    upper = np.where(is_fixed, fixed_positions[:, None], starts.upper)
    return starts._replace(positions=np.clip(starts.positions, lower, upper), lower=lower, upper=upper)


def build_default_grid(coordinate: Coordinate, estimate: float, lower: float, upper: float) -> np.ndarray:
    """Return sorted values that span up to twice the confidence interval from `lower` to `upper`.

    If the parameter has kinks or the interval is not finite, the grid also spans the parameter's typical range. The
    estimate, the confidence limits and the kinks are grid points.
    """
    scale = coordinate.transform
    anchors = np.array([estimate, lower, upper])
    anchors = np.where(np.isfinite(scale.map_limits_to_domain_bounds(anchors)), np.clip(anchors, *scale.limits), np.nan)
    anchor_positions = scale.to_position(anchors)
    margins = np.clip(np.nan_to_num(anchor_positions - anchor_positions[0]), -MAX_GRID_MARGIN, MAX_GRID_MARGIN)
    extent = anchor_positions + margins
    if coordinate.kinks.size or np.isnan(extent).any():
        extent = np.concatenate([extent, scale.to_position(scale.typical_range)])
    first_position, last_position = np.clip([np.nanmin(extent), np.nanmax(extent)], *scale.to_position(scale.limits))
    grid = scale.to_value(np.linspace(first_position, last_position, GRID_POINT_COUNT))
    extra_points = np.concatenate([anchors, coordinate.kinks if coordinate.kinks.size < GRID_POINT_COUNT else []])
    grid = np.union1d(grid, extra_points[(extra_points >= grid[0]) & (extra_points <= grid[-1])])
    return grid[np.diff(scale.to_position(grid), prepend=-np.inf) > MIN_GRID_SPACING]
