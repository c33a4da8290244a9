"""Iterate a deterministic map for many orbits, in calls that are short enough for progress and Ctrl-C."""

import math
import time
from collections.abc import Callable
from typing import NamedTuple, Protocol

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxlearn.compiler.scalarize import ScalarizedFunction
from jaxlearn.core.progress import Progress
from jaxlearn.core.types import ParameterValues, PyTree
from jaxlearn.models import parameter_names
from jaxlearn.models.model import Model
from jaxlearn.models.validation.rule_outputs import explain_tracing_errors
from jaxlearn.ode.arguments import count_orbits
from jaxlearn.ode.system import OdeSystem
from jaxlearn.runtime.batch_planning import MAX_FUNCTION_CHUNK_SIZE, MAX_SAVES_PER_CALL, round_up_to_power_of_two
from jaxlearn.runtime.function_batching import BatchedFunction

CALL_SECONDS = 0.25
"""The target duration of a chunk's call."""
INITIAL_CALL_COST = 2**24
"""The steps of the first call, times the orbits in a chunk, times the square of the state's size."""
MAX_STEP_COUNT_GROWTH = 8
MIN_SEQUENTIAL_PAYOFF_COUNT = 256
"""Orbits with payoff tables of their own of this size run one at a time, so that the tables stay in cache."""


class RoundMap(Protocol):
    """The pure functions of one orbit."""

    def start(self) -> PyTree:
        """The carry at round 0."""

    def step(self, carry: PyTree, round: jax.Array, /) -> PyTree:
        """The carry after `round`, counted from 1."""

    def record(self, carry: PyTree, round: jax.Array, /) -> jax.Array:
        """The vector to save after `round`."""


type MapBuilder = Callable[[OdeSystem, Model], RoundMap]
"""A hashable function of the system and the orbit's cast model."""


class Iterates(NamedTuple):
    """Records of shape (orbits, times, entries), and the last carry, whose arrays lead with the orbits."""

    records: np.ndarray
    carry: PyTree


def iterate_map(
    build_map: MapBuilder,
    system: OdeSystem,
    model: Model,
    values: ParameterValues,
    times: np.ndarray,
    record_size: int,
    threads: int | None,
    progress: bool | None,
) -> Iterates:
    """Iterate in float64 up to `times[-1]`. Each array of `values` leads with the orbits."""
    orbit_count = count_orbits(values)
    capacity = min(round_up_to_power_of_two(len(times)), MAX_SAVES_PER_CALL)
    varies_game = any(name.startswith("game.") for name in values)
    is_sequential = varies_game and math.prod(model.game.shape) >= MIN_SEQUENTIAL_PAYOFF_COUNT

    def call_batched(function: Callable[..., PyTree], constants: tuple[PyTree, ...], elements: PyTree) -> PyTree:
        with explain_tracing_errors():
            return BatchedFunction(
                function,
                (build_map, system, model, *constants),
                elements,
                element_count=orbit_count,
                output_bytes=8 * capacity * record_size,
                max_lane_count=1 if is_sequential else round_up_to_power_of_two(orbit_count),
                is_element_slow=True,
            )(elements, element_count=orbit_count, threads=threads)

    records = np.empty((orbit_count, len(times), record_size))
    carry = call_batched(_start_orbit, (), values)
    chunk_size = min(orbit_count, MAX_FUNCTION_CHUNK_SIZE)
    step_count = max(INITIAL_CALL_COST // (chunk_size * max(system.size, 8) ** 2), 1)
    begin = 0
    saved_count = 0
    with Progress("Iterating", int(times[-1]), progress) as bar:
        while saved_count < len(times):
            pending_times = times[saved_count : saved_count + capacity]
            end = min(int(pending_times[-1]), begin + step_count)
            due_count = int(np.count_nonzero(pending_times <= end))
            save_times = np.pad(np.minimum(pending_times, end), (0, capacity - len(pending_times)), "edge")
            start_time = time.perf_counter()
            carry, segment = call_batched(_advance_orbit, (np.append(begin, save_times),), (values, carry))
            chunk_seconds = (time.perf_counter() - start_time) * chunk_size / orbit_count
            records[:, saved_count : saved_count + due_count] = segment[:, :due_count]
            bar.advance(end - begin)
            target_step_count = math.ceil((end - begin + 1) * CALL_SECONDS / chunk_seconds)
            step_count = min(target_step_count, MAX_STEP_COUNT_GROWTH * step_count)
            begin = end
            saved_count += due_count
    return Iterates(records, carry)


def iterate_differentiably(
    build_map: MapBuilder, system: OdeSystem, model: Model, values: ParameterValues, times: jax.Array, last_round: int
) -> jax.Array:
    """The records of `iterate_map` as a pure function. Reverse mode stores one carry for each round."""

    def iterate_orbit(orbit_values: ParameterValues) -> jax.Array:
        orbit = _bind_orbit(build_map, system, model, orbit_values)
        step = jax.checkpoint(orbit.step, prevent_cse=False)

        def take_step(state: tuple[PyTree, PyTree, jax.Array], round: jax.Array) -> tuple[PyTree, None]:
            """Every round overwrites the slot of the next recorded round."""
            carry, saved, index = state
            carry = step(carry, round)
            index += round > times[index]
            return (carry, jax.tree.map(lambda slots, leaf: slots.at[index].set(leaf), saved, carry), index), None

        carry = orbit.start()
        slots = jax.tree.map(lambda leaf: lax.broadcast(leaf, times.shape), carry)
        (_, saved, _), _ = lax.scan(take_step, (carry, slots, jnp.array(0)), jnp.arange(1, last_round + 1))
        return jax.vmap(orbit.record)(saved, times)

    return jax.vmap(iterate_orbit, axis_size=count_orbits(values))(values)


def _bind_orbit(build_map: MapBuilder, system: OdeSystem, model: Model, values: ParameterValues) -> RoundMap:
    return build_map(system, parameter_names.assign_parameters(model, values).cast())


def _start_orbit(build_map: MapBuilder, system: OdeSystem, model: Model, values: ParameterValues) -> PyTree:
    return _bind_orbit(build_map, system, model, values).start()


def _advance_orbit(
    build_map: MapBuilder, system: OdeSystem, model: Model, times: jax.Array, element: tuple[ParameterValues, PyTree]
) -> tuple[PyTree, jax.Array]:
    """The carry at `times[-1]` and the records at `times[1:]`, from the carry at `times[0]`."""
    values, carry = element
    orbit = _bind_orbit(build_map, system, model, values)
    step = ScalarizedFunction(orbit.step, carry, times[0], max_scalar_count=-1)  # It hoists the loop's invariants.

    def advance_to_save(carry: PyTree, interval: tuple[jax.Array, jax.Array]) -> tuple[PyTree, jax.Array]:
        begin, end = interval
        carry = lax.fori_loop(begin + 1, end + 1, lambda round, carry: step(carry, round), carry)
        return carry, orbit.record(carry, end)

    return lax.scan(advance_to_save, carry, (times[:-1], times[1:]))
