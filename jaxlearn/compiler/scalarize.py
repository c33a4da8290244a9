"""Scalar replacement of aggregates: evaluate a function of small arrays as a function of separate scalars.

Under `vmap` over runs, each scalar becomes a contiguous row, for which XLA's CPU backend emits SIMD code. It does not
vectorize a short axis, such as the actions. The rules for small arrays are in scalar_rules.py, and those for arrays
that are too large to split are in array_rules.py.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxlearn.compiler import array_rules, indexing, scalar_rules
from jaxlearn.compiler.fusion import fuse_outputs, materialize_array
from jaxlearn.compiler.jaxpr_ir import Operation, Program, Value, interpret_operations
from jaxlearn.compiler.scalar_rules import ScalarArray, pack_scalars
from jaxlearn.core.types import AnyArray, PyTree

MAX_SCALAR_COUNT = 28
"""The largest array that is split. For a larger one, the added compilation time exceeds the saving."""

MAX_SELECT_SIZE = 25
"""The largest array from which `dynamic_slice` reads by a chain of selects. A larger one is read by gathers."""

MAX_SERIAL_CARRY_BYTES = 60_000
"""Up to this size, XLA does not give independent updates of a loop's tables a thread each."""


def insert_fusion_barrier[Tree](tree: Tree) -> Tree:
    """Mark the arrays of `tree` as the outputs of one fused loop over the runs. The values do not change.

    Barriers divide a step into short loops, whose intermediate values fit in registers.
    """
    return lax.optimization_barrier(tree)


class ScalarizedFunction:
    """`function`, on pytrees in which each small array is replaced by the list of its scalars.

    The constructor evaluates the work that depends only on the arrays that `function` captures, such as the scale of
    a stimulus. So construct this outside the time loop, and call it inside the loop, under `vmap`.

    Args:
        function: A pure function for one run.
        example_arguments: Its arguments, or their shapes and dtypes.
        max_scalar_count: The largest array to split. With 0, `function` runs as written.
        fuse: Whether to apply the CPU fusion workarounds, including `insert_fusion_barrier`.
        runs_last: Whether to evaluate operations on large arrays with the run axis last, which suits the CPU.

    Attributes:
        output_shapes: The shapes and dtypes of the result of `function`.
    """

    def __init__(
        self,
        function: Callable[..., PyTree],
        *example_arguments: PyTree,
        max_scalar_count: int = MAX_SCALAR_COUNT,
        fuse: bool = False,
        runs_last: bool = False,
    ) -> None:
        closed_jaxpr, self.output_shapes = jax.make_jaxpr(function, return_shape=True)(*example_arguments)
        self._program = Program(closed_jaxpr)
        self._options = _Options(max_scalar_count, fuse, runs_last)
        self._unbatched_values: set[Value] = set()
        self._invariant_arrays = self._program.evaluate_invariants()
        self._invariant_scalars = {
            value: scalar_rules.split_array(array)
            for value, array in self._invariant_arrays.items()
            if self._options.is_small(value)
        }

    def __call__(self, *arguments: PyTree) -> PyTree:
        program = self._program
        is_small = self._options.is_small
        environment = {
            value: _Operand(value, array, self._invariant_scalars.get(value))
            for value, array in self._invariant_arrays.items()
        }
        leaves = iter(jax.tree.leaves(arguments))
        for value in program.inputs:
            if is_small(value):
                scalars = pack_scalars(value.aval.shape, (next(leaves) for _ in range(value.aval.size)))
                environment[value] = _Operand(value, scalars=scalars)
            else:
                environment[value] = _Operand(value, array=next(leaves))
        _ScalarizingRules(program, self._options, self._unbatched_values, environment).run_program()
        results = [
            list(environment[value].get_scalars().flat) if is_small(value) else environment[value].get_array()
            for value in program.outputs
        ]
        return jax.tree.unflatten(jax.tree.structure(self.output_shapes), results)

    def infer_carry_axes(self, random_inputs: slice) -> PyTree:
        """For a function that maps a carry, its first argument, to the next carry: the carry's `vmap` axes.

        A leaf that does not depend on the input leaves `random_inputs`, such as a round counter, is equal in all runs.
        Its axis is `None`, and later calls of this function compute it once for all runs.
        """
        program = self._program
        batched_values = program.find_dependents(program.inputs[random_inputs])
        computed_values = {value for operation in program.loop_operations for value in operation.outputs}
        self._unbatched_values = computed_values - batched_values
        run_axis = -1 if self._options.runs_last else 0
        axes = [run_axis if value in batched_values else None for value in program.inputs[: len(program.outputs)]]
        return jax.tree.unflatten(jax.tree.structure(self.output_shapes), axes)


@dataclass(frozen=True)
class _Options:
    """The keyword arguments of `ScalarizedFunction`."""

    max_scalar_count: int
    fuse: bool
    runs_last: bool

    def is_small(self, value: Value) -> bool:
        return value.aval.size <= self.max_scalar_count


@dataclass
class _Operand:
    """A value as an array, as separate scalars, or both. The missing form is computed on first use."""

    value: Value
    array: AnyArray | None = None
    scalars: ScalarArray | None = None

    def get_array(self) -> AnyArray:
        if self.array is None:
            self.array = scalar_rules.stack_scalars(self.get_scalars(), self.value.aval.dtype)
        return self.array

    def get_scalars(self) -> ScalarArray:
        if self.scalars is None:
            self.scalars = scalar_rules.split_array(self.get_array())
        return self.scalars


@dataclass
class _ScalarizingRules:
    """The interpreter's rules for one call of a `ScalarizedFunction`.

    Attributes:
        unbatched_values: The values that are equal in all runs.
        last_updated: The result of the latest in-place update of a large array.
    """

    program: Program
    options: _Options
    unbatched_values: set[Value]
    environment: dict[Value, _Operand]
    last_updated: _Operand | None = None

    def run_program(self) -> None:
        rules: dict[str, Callable[..., list[_Operand] | None]] = {
            "optimization_barrier": self._apply_barrier,
            "dynamic_slice": self._apply_dynamic_slice,
            "dynamic_update_slice": self._apply_dynamic_update_slice,
        }
        interpret_operations(self.program.loop_operations, self.environment, self._apply_default, rules)

    def _apply_default(self, operation: Operation, *operands: _Operand) -> list[_Operand]:
        """Use a scalar rule if all arrays are small, or else an array rule, or else the primitive itself."""
        values = operation.inputs + operation.outputs
        is_small = self.options.is_small
        are_all_small = all(map(is_small, values))
        if are_all_small and (results := scalar_rules.apply_rule(operation, [x.get_scalars() for x in operands])):
            return [_Operand(value, scalars=scalars) for value, scalars in zip(operation.outputs, results)]
        arrays = [operand.get_array() for operand in operands]
        has_empty_array = any(value.aval.size == 0 for value in values)
        if self.options.runs_last and not are_all_small and not has_empty_array and array_rules.has_rule(operation):
            array = array_rules.apply_rule(operation, arrays)
            result = _Operand(operation.outputs[0], array)
            if array.ndim and is_small(result.value):
                result.scalars = pack_scalars(array.shape, array_rules.split_result(array))
            return [result]
        return [_Operand(value, array) for value, array in zip(operation.outputs, operation.bind_primitive(*arrays))]

    def _apply_barrier(self, operation: Operation, *operands: _Operand) -> list[_Operand]:
        results = [_Operand(value) for value in operation.outputs]
        for operand, result in zip(operands, results):
            if not self.options.is_small(result.value):
                result.array = operand.get_array()
        for operand, result in zip(operands, results):
            if self.options.is_small(result.value):
                result.scalars = operand.get_scalars()
        self._fuse_scalars(results)
        return results

    def _apply_dynamic_slice(self, operation: Operation, table: _Operand, *starts: _Operand) -> list[_Operand] | None:
        (output,) = operation.outputs
        if self._is_gather(operation):
            start_indices = [start.get_array() for start in starts]
            scalars = indexing.gather_window(table.get_array(), start_indices, output.aval.shape)
            result = _Operand(output, scalars=pack_scalars(output.aval.shape, scalars))
            self._fuse_scalars([result])
            return [result]
        if self.options.fuse and table.value.is_varying and not self.options.is_small(output):
            (window,) = operation.bind_primitive(table.get_array(), *(start.get_array() for start in starts))
            return [_Operand(output, materialize_array(window))]
        return None

    def _apply_dynamic_update_slice(
        self, operation: Operation, table: _Operand, update: _Operand, *starts: _Operand
    ) -> list[_Operand] | None:
        """Update a large array in a form that XLA executes in place."""
        if not self.options.fuse or self.options.is_small(table.value):
            return None
        result = _Operand(operation.outputs[0])
        # XLA updates in place only if the update depends on every read of the old array, so they share one fusion.
        earlier_reads = [
            self.environment[read.outputs[0]]
            for read in self.program.loop_operations
            if self._is_gather(read) and read.inputs[0] is table.value and read.outputs[0] in self.environment
        ]
        self._fuse_scalars([update, *starts, *earlier_reads])
        start_indices = [start.get_scalars().item() for start in starts]
        # Serialize updates of different arrays. An unbatched update cannot depend on a batched one.
        # Unsigned starts come from tables.py, whose loops run as one function without that if the carry is small.
        carry_bytes = sum(value.aval.size * value.aval.dtype.itemsize for value in self.program.outputs)
        is_serial = starts[0].value.aval.dtype == np.uint32 and carry_bytes <= MAX_SERIAL_CARRY_BYTES
        previous = None if is_serial else self.last_updated
        if previous is not None and previous is not table and result.value not in self.unbatched_values:
            start_indices[0] = indexing.add_dependency(start_indices[0], previous.get_array())
        if self.options.is_small(update.value):
            result.array = indexing.update_window(table.get_array(), start_indices, update.get_scalars())
        else:
            arrays = [table.get_array(), materialize_array(update.get_array())]
            (result.array,) = operation.bind_primitive(*arrays, *start_indices)
        self.last_updated = result
        return [result]

    def _is_gather(self, operation: Operation) -> bool:
        """Whether `operation` reads a small window of an array that is too large for selects."""
        if operation.primitive.name != "dynamic_slice":
            return False
        return operation.inputs[0].aval.size > MAX_SELECT_SIZE and self.options.is_small(operation.outputs[0])

    def _fuse_scalars(self, operands: Sequence[_Operand]) -> None:
        """Make the scalars of the small, batched `operands` the outputs of one loop."""
        if not self.options.fuse:
            return
        selected = [x for x in operands if self.options.is_small(x.value) and x.value not in self.unbatched_values]
        fused_scalars = iter(fuse_outputs([scalar for operand in selected for scalar in operand.get_scalars().flat]))
        for operand in selected:
            aval = operand.value.aval
            operand.scalars = pack_scalars(aval.shape, [next(fused_scalars) for _ in range(aval.size)])


def split_into_rows(tree: PyTree, max_scalar_count: int, axis: int = -1) -> PyTree:
    """Convert arrays with the runs along `axis` to the arguments of a `ScalarizedFunction` under `vmap`.

    An array with at most `max_scalar_count` elements per run becomes a list of rows, each of shape (runs,).
    """

    def split_leaf(array: jax.Array) -> jax.Array | list[jax.Array]:
        row_count = array.size // array.shape[axis]
        if row_count > max_scalar_count:
            return array
        rows = jnp.moveaxis(array, axis, -1).reshape(row_count, array.shape[axis])
        return [lax.index_in_dim(rows, index, keepdims=False) for index in range(row_count)]

    return jax.tree.map(split_leaf, tree)


def stack_rows(shapes: PyTree, tree: PyTree, run_count: int, axis: int = -1) -> PyTree:
    """The inverse of `split_into_rows`, given the `shapes` and dtypes for one run."""

    def stack_leaf(aval: jax.ShapeDtypeStruct, rows: jax.Array | list[jax.Array]) -> jax.Array:
        if not isinstance(rows, list):
            return rows
        stacked = jnp.stack(rows) if rows else jnp.zeros(0, aval.dtype)
        return jnp.moveaxis(stacked.reshape(*aval.shape, run_count), -1, axis)

    return jax.tree.map(stack_leaf, shapes, tree)
