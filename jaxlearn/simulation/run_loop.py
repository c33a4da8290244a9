"""A model and its recorders as a `runtime.batch.Loop`: the hashable description from which a batch is compiled."""

import functools
from dataclasses import dataclass
from typing import cast

import jax
import jax.numpy as jnp
import numpy as np

from jaxlearn.compiler.jaxpr_ir import Program
from jaxlearn.compiler.scalarize import MAX_SCALAR_COUNT
from jaxlearn.compiler.tables import TableStep
from jaxlearn.core.types import AnyArray, ParameterValues, PyTree
from jaxlearn.models import parameter_names
from jaxlearn.models.population import Population
from jaxlearn.runtime.batch import STEP_INDEX, Checkpoint, LoopShapes
from jaxlearn.runtime.compilation import build_once
from jaxlearn.runtime.precision import Precision
from jaxlearn.runtime.static_tree import StaticTree
from jaxlearn.simulation.run import Run, RunState
from jaxlearn.simulation.stopping import STOP_RECORD
from jaxlearn.simulation.table_run import TableRun, get_min_table_size

TRANSCENDENTAL_PRIMITIVES = ("exp", "log", "logistic", "pow", "tanh")
MIN_VECTOR_ACTION_COUNT = 5
"""From this many actions, a step is faster with whole vectors over actions than with scalarized ones."""


@dataclass(frozen=True)
class RunLoop:
    """The static part of a simulation.

    Attributes:
        static_tree: The pair (model, recorders) without its dynamic leaves.
        varied_shapes: The full name and shape of each parameter that differs between grid points.
        checkpoint: If the runs resume, one run's `Checkpoint` without its values.
    """

    static_tree: StaticTree
    varied_shapes: tuple[tuple[str, tuple[int, ...]], ...]
    precision: Precision
    checkpoint: StaticTree | None = None

    @functools.cached_property
    def shapes(self) -> LoopShapes:
        return build_once(_plan_loop, self)

    def bind(self, dynamic_leaves: list[AnyArray], point_values: ParameterValues) -> Run:
        """The run at the grid point with `point_values`."""
        row_caches = self.shapes.carry.row_caches
        return self.build_run(dynamic_leaves, point_values, None if row_caches is None else tuple(row_caches))

    def build_run(
        self, dynamic_leaves: list[AnyArray], point_values: ParameterValues, cached_leaves: tuple[int, ...] | None
    ) -> Run:
        """A `TableRun`, or a plain `Run` if `cached_leaves` is `None`."""
        model, recorders = self.static_tree.join_leaves(dynamic_leaves)
        model = parameter_names.assign_parameters(model, point_values).cast(self.precision.dtype)
        if cached_leaves is None:
            return Run(model, recorders, self.precision)
        return TableRun(model, recorders, self.precision, cached_leaves)


def _plan_loop(loop: RunLoop) -> LoopShapes:
    """The shapes of a `TableRun` if a match updates a table sparsely, and otherwise those of a plain `Run`."""
    shapes = _trace_shapes(loop, None)
    model, _ = loop.static_tree.join_leaves(shapes.shared)
    state_leaves = jax.tree.leaves(shapes.carry.state)
    if isinstance(model, Population) or all(leaf.size < get_min_table_size(model) for leaf in state_leaves):
        return shapes
    steps: list[TableStep] = []

    def trace_step(dynamic_leaves: list[AnyArray], point_values: ParameterValues, *arguments: PyTree) -> None:
        steps.append(cast(TableRun, loop.build_run(dynamic_leaves, point_values, ())).trace_step(*arguments))

    words = [[STEP_INDEX] * loop.precision.word_count] * shapes.draw_count
    with jax.enable_x64(True):
        jax.eval_shape(trace_step, shapes.shared, shapes.point, shapes.carry, words, STEP_INDEX)
    if all(leaf_index >= len(state_leaves) for leaf_index in steps[0].updates):
        return shapes
    return _trace_shapes(loop, steps[0].cached_leaves)._replace(has_sparse_updates=True)


def _trace_shapes(loop: RunLoop, cached_leaves: tuple[int, ...] | None) -> LoopShapes:
    """Trace a run's start, one step and one record, for the shapes and properties that batch planning needs."""
    draw_counts: list[int] = []

    def start_and_record(
        dynamic_leaves: list[AnyArray], point_values: ParameterValues, checkpoint: Checkpoint | None
    ) -> tuple[RunState, PyTree]:
        run = loop.build_run(dynamic_leaves, point_values, cached_leaves)
        carry = run.start() if checkpoint is None else run.resume(checkpoint)
        draw_counts.append(run.count_draws(carry))
        return carry, run.record(carry, jnp.uint32(0))

    leaf_shapes = loop.static_tree.dynamic_shapes
    point_shapes = {name: jax.ShapeDtypeStruct(shape, np.float64) for name, shape in loop.varied_shapes}
    checkpoint = None if loop.checkpoint is None else loop.checkpoint.join_leaves(loop.checkpoint.dynamic_shapes)
    with jax.enable_x64(True):
        jaxpr, output_shapes = jax.make_jaxpr(start_and_record, return_shape=True)(
            leaf_shapes, point_shapes, checkpoint
        )
    carry_shapes, record_shapes = output_shapes
    model, _ = loop.static_tree.join_leaves(leaf_shapes)
    is_population = isinstance(model, Population)
    has_large_state = any(leaf.size > MAX_SCALAR_COUNT for leaf in jax.tree.leaves(carry_shapes.state))
    action_count = max(model.game.shape)
    has_vectors = action_count >= MIN_VECTOR_ACTION_COUNT and (has_large_state or not is_population)
    return LoopShapes(
        leaf_shapes,
        point_shapes,
        carry_shapes,
        record_shapes,
        draw_counts[0],
        vector_size=action_count if has_vectors else None,
        has_large_state=has_large_state,
        has_sparse_updates=is_population and has_large_state,
        has_slow_operations=is_population or not Program(jaxpr).primitive_names.isdisjoint(TRANSCENDENTAL_PRIMITIVES),
        has_random_start=carry_shapes.environment_state is not None,
        can_stop=STOP_RECORD in record_shapes,
        checkpoint=checkpoint,
    )
