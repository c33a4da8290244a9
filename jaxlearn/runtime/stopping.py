"""Advance a tile of runs on XLA until each has stopped, with no test or mask inside the time loop."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool

from jaxlearn.core.types import PyTree


class StoppableTile(NamedTuple):
    """A tile whose runs stop on their own. Its carry is held as rows, as in `ScalarizedFunction`.

    A run cannot stop before its current stop step. So the plain loop runs to the earliest stop step of the tile, and
    only then are the stop steps read again, and the rows of runs that had already stopped restored.

    Attributes:
        advance_rows: `advance_rows(begin, end, rows)` is the plain loop.
        get_stop_step: `InterruptibleElement.get_stop_step`, scalarized.
        is_real: False for the lanes that pad the tile.
        lane_axis: The axis of the lanes in a row.
    """

    advance_rows: Callable[[jax.Array, jax.Array, PyTree], PyTree]
    get_stop_step: Callable[[PyTree], PyTree]
    is_real: Bool[Array, " lanes"]
    lane_axis: int

    def advance_until_stopped(self, begin: jax.Array, end: jax.Array, rows: PyTree) -> PyTree:
        """Advance each run to step `end` or to its stop. The rows of a single run have no lane axis."""
        has_lanes = self.is_real.size > 1

        def get_stop_steps(rows: PyTree) -> jax.Array:
            stop_steps = (
                jax.vmap(self._read_stop_step, self.lane_axis)(rows) if has_lanes else self._read_stop_step(rows)
            )
            return jnp.where(self.is_real, stop_steps, 0)

        def has_running_lane(state: tuple[jax.Array, PyTree]) -> jax.Array:
            step_count, rows = state
            return step_count < jnp.minimum(get_stop_steps(rows).max(), end)

        def advance_to_next_stop(state: tuple[jax.Array, PyTree]) -> tuple[jax.Array, PyTree]:
            step_count, rows = state
            stop_steps = get_stop_steps(rows)
            is_running = stop_steps > step_count
            next_stop = jnp.where(is_running, jnp.minimum(stop_steps, end), end).min()
            next_rows = self.advance_rows(step_count, next_stop, rows)
            if not has_lanes:
                return next_stop, next_rows
            select_lanes = jax.vmap(jnp.where, (0, self.lane_axis, self.lane_axis), self.lane_axis)
            return next_stop, jax.tree.map(lambda new, old: select_lanes(is_running, new, old), next_rows, rows)

        return lax.while_loop(has_running_lane, advance_to_next_stop, (begin, rows))[1]

    def count_stopped(self, step_count: jax.Array, rows: PyTree) -> jax.Array:
        """The number of real runs that have stopped by step `step_count`. The rows have a lane axis."""
        stop_steps = jax.vmap(self._read_stop_step, self.lane_axis)(rows)
        return (self.is_real & (stop_steps <= step_count)).sum(dtype=np.int32)

    def _read_stop_step(self, rows: PyTree) -> jax.Array:
        return jax.tree.leaves(self.get_stop_step(rows))[0]
