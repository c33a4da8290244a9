"""Plan the initial points of a multistart search.

The parameter space is partitioned into cells: first at the kinks, then by bisection. Each cell has several candidate
points, and one search starts from the best of them. A search may leave its cell, but not cross a kink that bounds it.
"""

import itertools
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from jaxlearn.core.display import get_evenly_spaced_indices
from jaxlearn.fitting.parameters.coordinates import Coordinate
from jaxlearn.fitting.parameters.space import ParameterSpace
from jaxlearn.fitting.parameters.transforms import Transform, TransformFamily

MAX_SMOOTH_REGIONS = 32
KINK_MARGIN = 1e-10
"""The distance from a kink to a search's bound, so that the gradient at the bound is the one-sided one."""
SMALL_RATE_STARTS = ((1e-6, 0), (3e-4, 1), (3e-4, -1), (3e-3, 0))
"""Pairs of a rate, as a fraction of its domain, and a side: just above a kink (1), just below (-1) or anywhere (0)."""
MIN_MULTIMODAL_PARAMETER_COUNT = 3
"""With this many free parameters, one subject's likelihood often has many local maxima."""
LARGE_GROUP_TRIAL_COUNT = 2000
"""A likelihood of this many trials has few local maxima."""


class Starts(NamedTuple):
    """The candidate positions in each cell, and the bounds of the search that starts there."""

    candidates: Float[np.ndarray, "coordinates cells candidates"]
    lower: Float[np.ndarray, "coordinates cells"]
    upper: Float[np.ndarray, "coordinates cells"]


class _Segment(NamedTuple):
    """The positions between two consecutive kinks or limits, and the subinterval from which candidates are drawn."""

    lower: float
    upper: float
    sample_lower: float
    sample_upper: float


def get_default_start_count(space: ParameterSpace, min_trial_count: int = 0) -> int:
    """Return the default of `tries`, for groups that each have at least `min_trial_count` trials."""
    if len(space) < MIN_MULTIMODAL_PARAMETER_COUNT:
        return 8
    return 64 if min_trial_count < LARGE_GROUP_TRIAL_COUNT else 16


def plan_starts(space: ParameterSpace, min_cell_count: int, seed: int) -> Starts:
    """Return a Latin hypercube sample of candidates in each cell. The rule's own values are one candidate."""
    lower, upper, sample_lower, sample_upper = _partition_space(space, min_cell_count).T
    candidate_count = _count_candidates_per_cell(space)
    rng = np.random.default_rng(seed)
    strata = rng.permuted(np.broadcast_to(np.arange(candidate_count), (*lower.shape, candidate_count)), axis=-1)
    offsets = (sample_upper - sample_lower)[..., None] * (strata + rng.random(strata.shape)) / candidate_count
    candidates = sample_lower[..., None] + offsets

    initial_values = [coordinate.initial_value for coordinate in space.coordinates]
    if all(x is not None and t.limits[0] <= x <= t.limits[1] for x, t in zip(initial_values, space.transforms)):
        initial_position = space.to_positions(np.array(initial_values))[:, None]
        nearest_cell = np.abs(np.clip(initial_position, sample_lower, sample_upper) - initial_position).sum(0).argmin()
        candidates[:, nearest_cell, 0] = np.clip(initial_position, lower, upper)[:, nearest_cell]
    return Starts(candidates, lower, upper)


def plan_extreme_starts(space: ParameterSpace, cells_per_limit: int, rng: np.random.Generator) -> Starts | None:
    """Return cells at each search limit that represents infinity, or None if there is no such limit.

    The other coordinates are stratified over their typical ranges.
    """
    candidate_count = _count_candidates_per_cell(space)

    def sample_positions(transform: Transform) -> np.ndarray:
        strata = rng.permutation(cells_per_limit)[:, None]
        fractions = (strata + rng.random((cells_per_limit, candidate_count))) / cells_per_limit
        return _interpolate_typical_range(transform, fractions)

    blocks = []
    for axis, transform in enumerate(space.transforms):
        infinite_sides = {
            TransformFamily.LOGIT: [],
            TransformFamily.LOG: [int(transform.unit > 0)],
            TransformFamily.ASINH: [0, 1],
        }
        for side in infinite_sides[transform.family]:
            block = np.stack([*map(sample_positions, space.transforms)])
            block[axis] = space.position_bounds[side, axis]
            blocks.append(block)
    if not blocks:
        return None
    candidates = np.concatenate(blocks, 1)
    return Starts(candidates, *np.broadcast_to(space.position_bounds[..., None], (2, *candidates.shape[:2])))


def plan_small_rate_starts(space: ParameterSpace, rng: np.random.Generator) -> Starts | None:
    """Return cells in which one rate is near 0, or None if the space lacks rates or kinks.

    A rate is any parameter with a bounded domain. A small one turns a kink into a narrow peak next to it.
    """
    rate_axes = [axis for axis, transform in enumerate(space.transforms) if transform.family == TransformFamily.LOGIT]
    kinked_axes = [axis for axis, coordinate in enumerate(space.coordinates) if coordinate.kinks.size]
    if not rate_axes or not kinked_axes:
        return None
    blocks = []
    for axis, (fraction, side) in itertools.product(rate_axes, SMALL_RATE_STARTS):
        starts = plan_starts(space, 1, int(rng.integers(2**32)))
        if side:
            lower = starts.lower[kinked_axes, :, None]
            upper = starts.upper[kinked_axes, :, None]
            offsets = side * 10 ** rng.uniform(-3, -1, starts.candidates[kinked_axes].shape)
            starts.candidates[kinked_axes] = np.clip((lower if side > 0 else upper) + offsets, lower, upper)
        transform = space.transforms[axis]
        rate = np.clip(transform.origin + fraction * transform.unit, *transform.limits)
        starts.candidates[axis] = transform.to_position(rate)
        blocks.append(starts)
    return Starts(*(np.concatenate(arrays, 1) for arrays in zip(*blocks)))


def _count_candidates_per_cell(space: ParameterSpace) -> int:
    return 2 + 2 * len(space)


def _interpolate_typical_range(transform: Transform, fractions: np.ndarray) -> np.ndarray:
    """Return the positions at `fractions` of the typical range, linear in value for a rate and otherwise in position.

    When another parameter is extreme, a rate sets the trial at which learning begins, so all its values matter equally.
    """
    if transform.family == TransformFamily.LOGIT:
        return transform.to_position(np.interp(fractions, [0, 1], transform.typical_range))
    return np.interp(fractions, [0, 1], transform.to_position(transform.typical_range))


def _partition_space(space: ParameterSpace, min_cell_count: int) -> Float[np.ndarray, "cells coordinates 4"]:
    """Return at least `min_cell_count` cells, each with the fields of a `_Segment` for each coordinate."""
    smooth_axes = [axis for axis, coordinate in enumerate(space.coordinates) if not coordinate.kinks.size]
    max_segment_count = int(MAX_SMOOTH_REGIONS ** (1 / max(len(space) - len(smooth_axes), 1)))
    segments = [_split_at_kinks(coordinate, max_segment_count) for coordinate in space.coordinates]
    cells = np.array(list(itertools.product(*segments)))
    # Local maxima usually differ in a rate, so those axes are bisected first.
    axes = sorted(smooth_axes or range(len(space)), key=lambda i: space.transforms[i].family != TransformFamily.LOGIT)
    for axis in itertools.cycle(axes):
        if len(cells) >= min_cell_count:
            break
        lower_halves = cells.copy()
        upper_halves = cells.copy()
        lower_halves[:, axis, 3] = upper_halves[:, axis, 2] = cells[:, axis, 2:].mean(1)
        cells = np.concatenate([lower_halves, upper_halves])
    return cells


def _split_at_kinks(coordinate: Coordinate, max_segment_count: int) -> list[_Segment]:
    transform = coordinate.transform
    kinks = coordinate.interior_kinks
    if len(kinks) >= max_segment_count:
        # Dense kinks are small, so searches can cross those that are omitted.
        kinks = kinks[get_evenly_spaced_indices(len(kinks), max(max_segment_count // 2, 1))]
    kink_positions = transform.to_position(kinks)
    lower_limit, upper_limit = transform.to_position(transform.limits)
    typical_positions = transform.to_position(transform.typical_range)
    segments = []
    lower_ends = [lower_limit, *(kink_positions + KINK_MARGIN)]
    upper_ends = [*(kink_positions - KINK_MARGIN), upper_limit]
    for lower, upper in zip(lower_ends, upper_ends):
        sample_lower, sample_upper = np.clip(typical_positions, lower, upper)
        if not sample_lower < sample_upper:
            # The segment is outside the typical range: sample within one unit of its nearer end.
            sample_lower = max(lower, sample_lower - 1)
            sample_upper = min(upper, sample_upper + 1)
        if lower < upper:
            segments.append(_Segment(lower, upper, sample_lower, sample_upper))
    return segments
