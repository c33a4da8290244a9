"""Run many local searches as one batch on the host, and remove each from the batch when it terminates.

A group is a set of trial sequences that share parameters, and so has its own objective. It has several searches.
"""

import operator
from collections.abc import Callable
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Bool, Float

from jaxlearn.fitting.likelihood.objective import ObjectiveEvaluation
from jaxlearn.fitting.optimize.starts import Starts
from jaxlearn.fitting.scoring import scoring

ObjectiveFn = Callable[[np.ndarray, np.ndarray], ObjectiveEvaluation]
"""`evaluate(group_indices, positions)` returns the objective of group `group_indices[i]` at `positions[:, i]`."""

ABSOLUTE_TOLERANCE = 1e-9
RELATIVE_TOLERANCE = 1e-13
PRUNING_RATIO = 1e-3
CONVERGENCE_CHECK_INTERVAL = 6
MIN_INTERVAL_GAIN = 1e-4
MIN_INTERVAL_GAP_FRACTION = 0.02
MERGE_RADIUS = 0.2
"""Two searches count as one if their positions differ by less than this in every coordinate."""
MAX_COMPARED_OPTIMA = 128
EVALUATION_BATCH_SIZE = 2**15


class Optima(NamedTuple):
    """The current point of each search of each group: its start before `maximize_batch`, and its result after.

    Attributes:
        values: The objective at `positions`.
        finished: Whether the search terminated before its step limit, with a finite objective.
        lower: With `upper`, the bounds of the search: the search limits, or the adjacent kinks.
    """

    positions: Float[np.ndarray, "coordinates groups searches"]
    values: Float[np.ndarray, "groups searches"]
    finished: Bool[np.ndarray, "groups searches"]
    lower: Float[np.ndarray, "coordinates groups searches"]
    upper: Float[np.ndarray, "coordinates groups searches"]

    def select_best(self, count: int = 1) -> "Optima":
        """Return each group's `count` searches with the highest objective, in descending order."""
        return self._select_searches(np.argsort(-self.values, axis=1, kind="stable")[:, :count])

    def select_distinct(self, max_count: int) -> "Optima":
        """Like `select_best`, but rank last any search within `MERGE_RADIUS` of a better one with the same bounds."""
        ranked = self.select_best(MAX_COMPARED_OPTIMA)
        is_duplicate = np.zeros(ranked.values.shape, bool)
        for i in range(ranked.values.shape[1] - 1):
            is_near = np.abs(ranked.positions[..., i + 1 :] - ranked.positions[..., i, None]) < MERGE_RADIUS
            has_same_bound = ranked.lower[..., i + 1 :] == ranked.lower[..., i, None]
            is_duplicate[:, i + 1 :] |= (is_near & has_same_bound).all(0)
        count = min(max_count, (~is_duplicate).sum(1).max())
        return ranked._select_searches(np.argsort(is_duplicate, axis=1, kind="stable")[:, :count])

    def select_groups(self, group_indices: np.ndarray) -> "Optima":
        return Optima(*(array[..., group_indices, :] for array in self))

    def update_groups(self, group_indices: np.ndarray, replacement: "Optima") -> None:
        """Overwrite the searches of these groups in place."""
        for array, new_entries in zip(self, replacement):
            array[..., group_indices, :] = new_entries

    def concatenate_starts(self, other: "Optima") -> "Optima":
        """Return, for each group, its searches in `self` and then those in `other`."""
        return Optima(*(np.concatenate(pair, -1) for pair in zip(self, other)))

    def _select_searches(self, search_indices: np.ndarray) -> "Optima":
        return Optima(*(array[..., np.arange(len(search_indices))[:, None], search_indices] for array in self))


def evaluate_values(evaluate: ObjectiveFn, group_indices: np.ndarray, positions: np.ndarray) -> np.ndarray:
    """Return the objective without its derivatives. Batching bounds the memory that those take."""
    batches = (slice(i, i + EVALUATION_BATCH_SIZE) for i in range(0, len(group_indices), EVALUATION_BATCH_SIZE))
    return np.concatenate([evaluate(group_indices[batch], positions[:, batch]).value for batch in batches])


def select_initial_points(evaluate: ObjectiveFn, group_indices: np.ndarray, starts: Starts) -> Optima:
    """Return, for each group and each cell of `starts`, the candidate with the highest objective."""
    coordinate_count, cell_count, candidate_count = starts.candidates.shape
    points_per_group = cell_count * candidate_count
    points = np.tile(starts.candidates.reshape(coordinate_count, points_per_group), len(group_indices))
    values = evaluate_values(evaluate, np.repeat(group_indices, points_per_group), points)
    values = values.reshape(len(group_indices), cell_count, candidate_count)
    positions = starts.candidates[:, np.arange(cell_count), values.argmax(-1)]
    lower, upper = (np.broadcast_to(bound[:, None], positions.shape) for bound in (starts.lower, starts.upper))
    return Optima(positions, values.max(-1), np.zeros(values.shape[:2], bool), lower, upper)


def maximize_batch(
    evaluate: ObjectiveFn,
    group_indices: np.ndarray,
    starts: Optima,
    max_steps: int,
    *,
    incumbent_values: np.ndarray | None = None,
    merge_radius: float = MERGE_RADIUS,
    tolerance: float = ABSOLUTE_TOLERANCE,
) -> Optima:
    """Maximize the objective from each of `starts`, with at most `max_steps` steps of `scoring`.

    A search's gap is the amount by which its group's best value exceeds its own. The search terminates when:

    - the predicted gain is 0, or is below `tolerance` or `PRUNING_RATIO * gap` in two consecutive steps;
    - `CONVERGENCE_CHECK_INTERVAL` steps gain less than `MIN_INTERVAL_GAIN` or `MIN_INTERVAL_GAP_FRACTION * gap`, as
      on a ridge; or
    - it is within `merge_radius` of its group's best search, and has the same bounds.

    `incumbent_values` holds a value for each group from earlier searches, which also counts toward the gap.
    """
    optimizer = scoring()
    coordinate_count, _, searches_per_group = starts.positions.shape
    positions, all_lower, all_upper = (
        array.reshape(coordinate_count, -1) for array in (starts.positions, starts.lower, starts.upper)
    )
    # These arrays have an entry for every search.
    best_positions = positions.copy()
    best_values = np.full(positions.shape[1], -np.inf)
    values_at_last_check = best_values.copy()
    # These, and `positions`, have an entry for each search that is still active.
    active = np.arange(len(best_values))
    state = optimizer.init(positions)
    was_stationary = np.zeros(len(active), bool)

    for step in range(1, max_steps + 1):
        group = active // searches_per_group
        lower = all_lower[:, active]
        upper = all_upper[:, active]
        value, gradient, outer = evaluate(group_indices[group], positions)
        with np.errstate(all="ignore"):
            update, state = optimizer.update(
                -gradient, state, positions, value=-value, outer=outer, lower=lower, upper=upper
            )
            positions = np.clip(positions + update, lower, upper)
            best_positions[:, active] = state.best_params
            best_values[active] = -state.loss

            best_index = group * searches_per_group + best_values.reshape(-1, searches_per_group).argmax(1)[group]
            group_best = best_values[best_index]
            gap = (
                group_best if incumbent_values is None else np.maximum(group_best, incumbent_values[group])
            ) - best_values[active]
            min_gain = np.maximum(tolerance + RELATIVE_TOLERANCE * np.abs(state.loss), PRUNING_RATIO * gap)
            is_stationary = ~(state.predicted_decrease > min_gain)
            is_done = (is_stationary & was_stationary) | (state.predicted_decrease == 0)
            if step % CONVERGENCE_CHECK_INTERVAL == 0:
                interval_gain = best_values[active] - values_at_last_check[active]
                is_done |= interval_gain < np.maximum(MIN_INTERVAL_GAIN, MIN_INTERVAL_GAP_FRACTION * gap)
                values_at_last_check = best_values.copy()
        is_merged = (best_index != active) & (np.abs(positions - best_positions[:, best_index]).max(0) < merge_radius)
        is_merged &= (all_lower[:, best_index] == lower).all(0)

        remaining = np.flatnonzero(~(is_done | is_merged))
        active = active[remaining]
        if not active.size:
            break
        positions = positions[:, remaining]
        was_stationary = is_stationary[remaining]
        state = jax.tree.map(operator.methodcaller("take", remaining, -1), state)

    finished = np.isfinite(best_values)
    finished[active] = False
    shape = starts.values.shape
    return starts._replace(
        positions=best_positions.reshape(coordinate_count, *shape),
        values=best_values.reshape(shape),
        finished=finished.reshape(shape),
    )
