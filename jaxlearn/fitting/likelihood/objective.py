"""The objective of a fit: the log-likelihood of groups of trial sequences, with derivatives, at many positions."""

import copy
import itertools
from typing import NamedTuple, Self

import numpy as np
from jaxtyping import Float

from jaxlearn.compiler.row_scan import pad_table
from jaxlearn.core.choices import concatenate_ranges
from jaxlearn.fitting.likelihood.panels import Panel, split_into_panels
from jaxlearn.fitting.likelihood.problem import Problem
from jaxlearn.fitting.likelihood.scores import PanelModel, ScoreQuery, compute_sequence_scores
from jaxlearn.fitting.likelihood.trial import Trial
from jaxlearn.runtime.function_batching import BatchedFunction

MAX_QUERIES_PER_PASS = 2**16
"""The approximate number of (sequence, position) pairs whose outputs are held before they are summed by group."""
PRIOR_DIFFERENCE_STEP = 1e-4
MIN_UNSORTED_LENGTH_RATIO = 0.9
"""Sequences are sorted by length if the shortest is below this fraction of the longest."""


class SequenceGroups(NamedTuple):
    """Sets of trial sequences that share parameters. A sequence may be in several.

    Group `g` is `sequences[offsets[g] : offsets[g] + sizes[g]]`. `weights` multiplies each entry's log-likelihood.
    """

    offsets: np.ndarray
    sizes: np.ndarray
    sequences: np.ndarray
    weights: np.ndarray | None = None

    @classmethod
    def from_indices(
        cls, group_indices: np.ndarray, sequences: np.ndarray | None = None, weights: np.ndarray | None = None
    ) -> "SequenceGroups":
        """Build from the group of each entry of `sequences`, which defaults to all the data's sequences in order."""
        order = np.argsort(group_indices, kind="stable")
        sizes = np.bincount(group_indices)
        members = order if sequences is None else sequences[order]
        return cls(np.cumsum(sizes) - sizes, sizes, members, None if weights is None else weights[order])


class ObjectiveEvaluation(NamedTuple):
    """The objective, its gradient with respect to the positions, and the sum of the trials' scores' outer products."""

    value: Float[np.ndarray, " points"]
    gradient: Float[np.ndarray, "coordinates points"]
    score_outer_product: Float[np.ndarray, "coordinates coordinates points"]


class _PanelFunction(NamedTuple):
    """`compute_sequence_scores` for one panel, whose role may use only some coordinates.

    Attributes:
        coordinate_indices: The coordinates that it takes.
        output_indices: The index of each of its outputs among the outputs for all coordinates.
    """

    compute_scores: BatchedFunction
    coordinate_indices: list[int]
    output_indices: list[int]


class Objective:
    """The log-likelihood of `problem` as a function of positions in its space. Construction compiles it."""

    def __init__(self, problem: Problem, thread_count: int) -> None:
        self.data = problem.data
        self.space = problem.space
        self.thread_count = thread_count
        self._is_ragged = self.data.length.min() < MIN_UNSORTED_LENGTH_RATIO * self.data.length.max()

        # The outputs are the value, the gradient and the upper triangle of the outer product.
        size = len(self.space)
        rows, columns = np.triu_indices(size)
        self._output_count = 1 + size + len(rows)
        self._outer_product_indices = np.zeros((size, size), int)
        self._outer_product_indices[rows, columns] = np.arange(1 + size, self._output_count)
        self._outer_product_indices[columns, rows] = self._outer_product_indices[rows, columns]

        panels = split_into_panels(self.data)
        trials = pad_table(problem.select_trials())
        self._panel_functions = [self._compile_panel(problem, panel, trials) for panel in panels]
        self._sequence_panels = np.zeros(len(self.data.first), int)
        for index, panel in enumerate(panels):
            self._sequence_panels[panel.sequences] = index

    def replace(self, **attributes: object) -> Self:
        """Return a copy that shares the compiled functions.

        It may have another `thread_count`, a `space` with other transforms, or `data` with shorter sequences.
        """
        replaced = copy.copy(self)
        vars(replaced).update(attributes)
        return replaced

    def evaluate_log_likelihood(
        self, groups: SequenceGroups, group_indices: np.ndarray, positions: Float[np.ndarray, "coordinates points"]
    ) -> ObjectiveEvaluation:
        """Evaluate group `group_indices[i]` at `positions[:, i]`. A value that is NaN or +inf becomes -inf."""
        values = self.space.to_values(positions)
        sums = np.empty((self._output_count, len(group_indices)))
        pass_indices = np.cumsum(groups.sizes[group_indices]) // MAX_QUERIES_PER_PASS
        boundaries = [0, *(np.flatnonzero(np.diff(pass_indices)) + 1), len(group_indices)]
        with np.errstate(all="ignore"):
            for begin, end in itertools.pairwise(boundaries):
                sums[:, begin:end] = self._sum_over_groups(groups, group_indices[begin:end], values[:, begin:end])
            # The chain rule converts derivatives with respect to values into those with respect to positions.
            derivatives = self.space.compute_derivatives(positions)
            gradient = sums[1 : 1 + len(self.space)] * derivatives
            outer_product = sums[self._outer_product_indices]
            outer_product *= derivatives
            outer_product *= derivatives[:, None]
            return ObjectiveEvaluation(np.where(sums[0] < np.inf, sums[0], -np.inf), gradient, outer_product)

    def evaluate_log_posterior(
        self, groups: SequenceGroups, group_indices: np.ndarray, positions: Float[np.ndarray, "coordinates points"]
    ) -> ObjectiveEvaluation:
        """Add the priors' log densities to `evaluate_log_likelihood`.

        A prior need not be a JAX function, so its derivatives are central differences. The magnitude of its second
        derivative is added to the outer product, which then approximates the posterior's Hessian.
        """
        evaluation = self.evaluate_log_likelihood(groups, group_indices, positions)
        step = PRIOR_DIFFERENCE_STEP
        for axis, coordinate in enumerate(self.space.coordinates):
            if coordinate.prior is None:
                continue
            lower, upper = self.space.position_bounds[:, axis]
            center = np.clip(positions[axis], lower + step, upper - step)
            points = np.stack([positions[axis], center - step, center, center + step])
            log_density, below, middle, above = coordinate.prior.compute_log_density(
                coordinate.transform.to_value(points)
            )
            with np.errstate(invalid="ignore"):
                evaluation.value[:] += np.where(log_density < np.inf, log_density, -np.inf)
                evaluation.gradient[axis] += (above - below) / (2 * step)
                evaluation.score_outer_product[axis, axis] += np.abs(above - 2 * middle + below) / step**2
        return evaluation

    def _compile_panel(self, problem: Problem, panel: Panel, trials: Trial) -> _PanelFunction:
        indices, slots = self.space.get_role_coordinates(panel.role)
        uniform_start = np.full(len(panel.actions), 1 / len(panel.actions))
        model = PanelModel(
            problem.build_replay_template(panel.role),
            slots,
            {"start": problem.starts.get(panel.role, uniform_start)},
            panel.payoff_tables,
            panel.payoff_ranges,
        )
        example = ScoreQuery(np.zeros((1, 3), np.int32), np.zeros((1, len(slots))))
        compute_scores = BatchedFunction(
            compute_sequence_scores, (model, trials), example, seat_shapes=[panel.seat_shape], prefer_fast_compile=True
        )
        compute_scores.compile_executable()
        pairs = itertools.combinations_with_replacement(indices, 2)
        output_indices = [0, *(1 + index for index in indices), *(self._outer_product_indices[pair] for pair in pairs)]
        return _PanelFunction(compute_scores, list(indices), output_indices)

    def _sum_over_groups(
        self, groups: SequenceGroups, group_indices: np.ndarray, values: Float[np.ndarray, "coordinates points"]
    ) -> Float[np.ndarray, "outputs points"]:
        points, entries = concatenate_ranges(groups.offsets[group_indices], groups.sizes[group_indices])
        outputs = self._evaluate_sequences(groups.sequences[entries], values[:, points])
        if groups.weights is not None:
            outputs *= groups.weights[entries]
        if len(points) == len(group_indices):
            return outputs
        return np.array([np.bincount(points, row, len(group_indices)) for row in outputs])

    def _evaluate_sequences(
        self, sequences: np.ndarray, values: Float[np.ndarray, "coordinates queries"]
    ) -> Float[np.ndarray, "outputs queries"]:
        """Return the outputs of `sequences[i]` at `values[:, i]`."""

        def call_panel(function: _PanelFunction, sequences: np.ndarray, values: np.ndarray) -> np.ndarray:
            data = self.data
            rows = np.array([data.first[sequences], data.length[sequences], data.setting[sequences]], np.int32)
            return function.compute_scores(ScoreQuery(rows.T, values.T), threads=self.thread_count).T

        if len(self._panel_functions) == 1 and not self._is_ragged:
            return call_panel(self._panel_functions[0], sequences, values)
        outputs = np.zeros((self._output_count, len(sequences)))
        # `scan_rows` runs adjacent queries for as long as the longest of them.
        order = np.argsort(self.data.length[sequences], kind="stable")
        for index, function in enumerate(self._panel_functions):
            queries = order[self._sequence_panels[sequences[order]] == index]
            if queries.size:
                panel_outputs = call_panel(
                    function, sequences[queries], values[function.coordinate_indices][:, queries]
                )
                for output_index, row in zip(function.output_indices, panel_outputs):
                    outputs[output_index, queries] = row
        return outputs
