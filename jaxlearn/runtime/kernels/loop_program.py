"""The thread function that advances a `Loop`: one run, at several points that share its random words."""

import functools
from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxlearn.compiler.cuda.memory import load_strided, store_strided
from jaxlearn.core.types import PyTree
from jaxlearn.runtime import prng
from jaxlearn.runtime.batch import STEP_INDEX, Loop
from jaxlearn.runtime.kernels.launch import ADDRESS, COUNT


class LoopArguments[Scalar](NamedTuple):
    """One launch. Thread `t` has run `first_run + t % run_count`, and the point group `t // run_count`.

    `Scalar` is `int` on the host, `jax.Array` inside the kernel, and `jax.ShapeDtypeStruct` for tracing.

    Attributes:
        point_count: The points in the launch, padded to whole groups.
        begin: The steps taken before the launch. At 0, the carries are initialized.
        stops: The address of `stop_count` step counts to advance through. Only the first `save_count` are recorded.
        points: For each input of a point, the address of an array of shape (points, ...).
        records: For each array of the record, the address of an array of shape (saves, ..., points, runs).
        checkpoints: If the runs resume, the address of each array of their checkpoints, of shape (runs, ...).
        stop_steps: If the runs can stop, the address to which each thread writes its stop step.
    """

    first_run: Scalar
    run_count: Scalar
    point_count: Scalar
    begin: Scalar
    stop_count: Scalar
    save_count: Scalar
    stops: Scalar
    points: dict[str, Scalar]
    records: list[Scalar]
    checkpoints: PyTree = None
    stop_steps: Scalar | None = None


class _ThreadState(NamedTuple):
    """The carry of the loop over stops. Threading the `record_addresses` through it keeps the stores live."""

    step_count: jax.Array
    carries: list[PyTree]
    record_addresses: list[jax.Array]


@dataclass(frozen=True)
class LoopProgram:
    """The `ThreadProgram` of `loop`. Its state is the carry of each of the thread's points."""

    loop: Loop
    points_per_thread: int

    def get_input_shapes(self) -> tuple[PyTree, PyTree, PyTree]:
        shapes = self.loop.shapes
        constants = shapes.shared, prng.get_schedule_shape(shapes.draw_count, self.loop.precision.word_count)
        points, records = jax.tree.map(lambda _: ADDRESS, (shapes.point, jax.tree.leaves(shapes.record)))
        arguments = LoopArguments(COUNT, COUNT, COUNT, COUNT, COUNT, COUNT, ADDRESS, points, records)
        arguments = arguments._replace(
            checkpoints=jax.tree.map(lambda _: ADDRESS, shapes.checkpoint),
            stop_steps=ADDRESS if shapes.can_stop else None,
        )
        return constants, arguments, [shapes.carry] * self.points_per_thread

    def __call__(
        self, constants: PyTree, arguments: LoopArguments[jax.Array], thread_index: jax.Array, carries: PyTree
    ) -> tuple[PyTree, PyTree]:
        shared, schedules = constants
        shapes = self.loop.shapes
        run_offset = lax.rem(thread_index, arguments.run_count)
        run_index = arguments.first_run + run_offset
        first_point = (lax.div(thread_index, arguments.run_count) * self.points_per_thread).astype(np.int64)
        point_indices = [first_point + offset for offset in range(self.points_per_thread)]

        def load_point(index: jax.Array) -> dict[str, jax.Array]:
            return {
                name: load_strided(arguments.points[name], index * aval.size, aval)
                for name, aval in shapes.point.items()
            }

        def load_checkpoint(offset: jax.Array) -> PyTree:
            return jax.tree.map(
                lambda address, aval: load_strided(address, offset.astype(np.int64) * aval.size, aval),
                arguments.checkpoints,
                shapes.checkpoint,
            )

        checkpoint = load_checkpoint(run_offset)
        points = [load_point(index) for index in point_indices]
        element_count = arguments.point_count.astype(np.int64) * arguments.run_count

        # Under jit, a method is traced once for all points. The generator inlines it, and hoists `bind` out of loops.
        @functools.partial(jax.jit, static_argnums=0)
        def call_method(name: str, point: PyTree, *inputs: PyTree) -> PyTree:
            return getattr(self.loop.bind(shared, point), name)(*inputs)

        def advance_step(step_count: jax.Array, carries: PyTree) -> PyTree:
            step_index = step_count + 1
            counter = step_index if checkpoint is None else step_index + checkpoint.step_count
            words = prng.draw_words(schedules, run_index, counter)
            return [call_method("step", point, carry, words, step_index) for point, carry in zip(points, carries)]

        def get_stop_step(carries: PyTree) -> jax.Array:
            (carry,) = carries  # A thread whose run can stop has one point.
            return call_method("get_stop_step", points[0], carry)

        def advance_steps(begin: jax.Array, end: jax.Array, carries: PyTree) -> PyTree:
            if not shapes.can_stop:
                return lax.fori_loop(begin, end, advance_step, carries)
            return lax.while_loop(
                lambda state: state[0] < jnp.minimum(end, get_stop_step(state[1])),
                lambda state: (state[0] + 1, advance_step(*state)),
                (begin, carries),
            )[1]

        def save_records(
            save_index: jax.Array, stop: jax.Array, carries: PyTree, addresses: list[jax.Array]
        ) -> list[jax.Array]:
            for point_index, point, carry in zip(point_indices, points, carries):
                element_index = point_index * arguments.run_count + run_offset
                addresses = [
                    store_strided(
                        address, element_count * save_index * array.size + element_index, array, element_count
                    )
                    for address, array in zip(addresses, jax.tree.leaves(call_method("record", point, carry, stop)))
                ]
            return addresses

        def advance_to_stop(stop_index: jax.Array, state: _ThreadState) -> _ThreadState:
            step_count, carries, addresses = state
            stop = load_strided(arguments.stops, stop_index, STEP_INDEX)
            carries = advance_steps(step_count, stop, carries)
            save = functools.partial(save_records, stop_index, stop, carries)
            addresses = lax.cond(stop_index < arguments.save_count, save, lambda x: x, addresses)
            return _ThreadState(stop, carries, addresses)

        def start_carries(iteration: jax.Array, _: PyTree) -> PyTree:
            # `iteration` is 0. Depending on it keeps this work from being hoisted into every launch.
            points = [load_point(index + iteration) for index in point_indices]
            if checkpoint is not None:
                return [call_method("resume", point, load_checkpoint(run_offset + iteration)) for point in points]
            carries = [call_method("start", point) for point in points]
            if not shapes.has_random_start:
                return carries
            words = prng.draw_words(schedules, run_index, iteration)
            return [call_method("sample_start", point, carry, words) for point, carry in zip(points, carries)]

        # A loop of zero or one iterations leaves a large carry in place, where a branch would copy it.
        carries = lax.fori_loop(np.uint32(0), (arguments.begin == 0).astype(np.uint32), start_carries, carries)
        state = _ThreadState(arguments.begin, carries, arguments.records)
        _, carries, addresses = lax.fori_loop(np.uint32(0), arguments.stop_count, advance_to_stop, state)
        if arguments.stop_steps is not None:
            addresses = [*addresses, store_strided(arguments.stop_steps, thread_index, get_stop_step(carries))]
        return carries, addresses
