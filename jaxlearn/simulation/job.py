"""The validated input of a simulation, shared by `simulate` and `sweep`."""

import math
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any

import jax
import numpy as np

from jaxlearn.core.errors import InputError, validate_integer
from jaxlearn.core.times import MAX_ROUNDS
from jaxlearn.models.grid import Grid
from jaxlearn.models.labels import strip_labels
from jaxlearn.models.model import Model
from jaxlearn.models.validation.rule_outputs import format_rule_prefix
from jaxlearn.runtime import prng
from jaxlearn.runtime.batch import Batch, Checkpoint
from jaxlearn.runtime.engines import EngineChoice, Placement, get_engine_choice, select_placement, use_host_device
from jaxlearn.runtime.precision import Precision, PrecisionOption, choose_precision
from jaxlearn.runtime.reductions import SummaryReducer
from jaxlearn.runtime.static_tree import StaticTree
from jaxlearn.simulation.recorders import Recorder
from jaxlearn.simulation.run_loop import RunLoop
from jaxlearn.simulation.stopping import Stable, make_stop_recorders

MAX_RUNS = 2**32 - 1


@dataclass(frozen=True)
class Job:
    """`run_count` runs at each point of `grid`.

    Attributes:
        model: The model without its labels.
        recorded_rounds: The rounds at which `recorders` are read, in increasing order.
        reducer: If not `None`, the records are reduced to statistics over the runs.
        until: If not `None`, the condition on which each run stops.
        checkpoints: If not `None`, the states from which the runs resume.
    """

    model: Model
    grid: Grid
    recorders: dict[str, Recorder]
    recorded_rounds: np.ndarray
    run_count: int
    seed: int
    precision: Precision
    reducer: SummaryReducer | None
    engine_choice: EngineChoice
    until: Stable | None
    checkpoints: Checkpoint | None

    @classmethod
    def from_arguments(
        cls,
        model: Model,
        grid: Grid,
        recorders: dict[str, Recorder],
        round_count: int,
        recorded_rounds: np.ndarray,
        run_count: int,
        seed: int,
        precision: PrecisionOption,
        reducer: SummaryReducer | None = None,
        until: Stable | None = None,
        checkpoints: Checkpoint | None = None,
    ) -> "Job":
        """Validate `seed`, `until` and the run length, and choose the precision from the model's first round."""
        seed = validate_integer("seed", seed, 0, prng.MAX_SEED)
        engine_choice = get_engine_choice()
        step_count = round_count * model.steps_per_round
        if step_count > MAX_ROUNDS:
            raise InputError(
                f"With rounds={round_count:,}, a run would play {step_count:,} games; the limit is {MAX_ROUNDS:,}."
            )
        recorders = recorders | make_stop_recorders(until, model, int(recorded_rounds[-1]))
        model = strip_labels(model, grid.columns)
        with use_host_device():
            chosen_precision = choose_precision(precision, model, grid, round_count)
        return cls(
            model,
            grid,
            recorders,
            recorded_rounds,
            run_count,
            seed,
            chosen_precision,
            reducer,
            engine_choice,
            until,
            checkpoints,
        )

    def __getstate__(self) -> dict[str, Any]:
        # Omit the cached `batch`: it refers to this process's classes, so another process must build its own.
        return {field.name: getattr(self, field.name) for field in fields(self)}

    @cached_property
    def batch(self) -> Batch:
        """The input for `runtime.batching.map_batch`."""
        game = self.model.game
        grid = self.grid
        with use_host_device():
            static_tree, dynamic_leaves = StaticTree.split_leaves((self.model, self.recorders))
        checkpoint = None
        if self.checkpoints is not None:
            checkpoint, _ = StaticTree.split_leaves(jax.tree.map(lambda array: array[0, ...], self.checkpoints))
        varied_shapes = tuple((name, column.values.shape[1:]) for name, column in sorted(grid.columns.items()))
        payoff_bytes = 8 * game.n_players * math.prod(game.shape)
        return Batch(
            RunLoop(static_tree, varied_shapes, self.precision, checkpoint),
            dynamic_leaves,
            grid.get_point_values,
            grid.size,
            self.run_count,
            self.recorded_rounds * self.model.steps_per_round,
            self.seed,
            self.reducer,
            point_bytes=payoff_bytes if grid.varies_game else 0,
            checkpoints=self.checkpoints,
            min_step_count=None if self.until is None else self.until.rounds * self.model.steps_per_round,
        )

    def select_placement(self) -> Placement:
        """The engine and devices in this process. They depend on the whole job, so all its shards get the same."""
        return select_placement(self.engine_choice, self.grid.size * self.run_count, int(self.batch.save_steps[-1]))

    def make_invalid_policy_error(self, point: int, player: int, time_index: int) -> InputError:
        """The error for a recorded policy that is NaN at `recorded_rounds[time_index]`."""
        prefix = self.grid.format_point_prefix(point) + format_rule_prefix(self.model, player)
        return InputError(
            f"{prefix} stopped giving probabilities by round {self.recorded_rounds[time_index]:,}: "
            "its policy became NaN or negative, or did not sum to 1."
        )
