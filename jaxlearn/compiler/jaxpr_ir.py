"""The intermediate representation (IR) of all passes: a jaxpr as a flat list of operations in SSA form."""

from collections.abc import Callable, Iterable, Mapping, MutableMapping, Sequence
from dataclasses import dataclass
from typing import Any, cast

import jax
import numpy as np
from jax.core import ShapedArray
from jax.extend import core
from jax.typing import ArrayLike

from jaxlearn.core.arrays import is_traced
from jaxlearn.core.types import AnyArray

# Primitives that only call a jaxpr, and the parameter that holds it.
INLINED_CALLS = {
    "jit": "jaxpr",
    "closed_call": "call_jaxpr",
    "custom_jvp_call": "call_jaxpr",
    "custom_vjp_call": "call_jaxpr",
}

type Params = dict[str, Any]
"""The static parameters of a primitive by name, as in `JaxprEqn.params`."""


@dataclass(eq=False)
class Value:
    """An input, a constant or the result of an operation. Values compare by identity.

    Attributes:
        aval: The shape and dtype.
        is_varying: Whether it depends on the program's inputs.
        is_traced: Whether it depends on a captured tracer or PRNG key, and so is unknown at compile time.
    """

    aval: ShapedArray
    is_varying: bool = False
    is_traced: bool = False


@dataclass(eq=False)
class Operation:
    """One application of a primitive, like a `JaxprEqn`."""

    primitive: core.Primitive
    params: Params
    inputs: list[Value]
    outputs: list[Value]

    def bind_primitive(self, *operands: ArrayLike) -> Sequence[jax.Array]:
        """Apply the primitive to `operands`. The result is a sequence even if there is one output."""
        results = self.primitive.bind(*operands, **self.primitive.get_bind_params(self.params))
        return results if self.primitive.multiple_results else [results]


def interpret_operations[T](
    operations: Iterable[Operation],
    environment: MutableMapping[Value, T],
    default_rule: Callable[..., Sequence[T]],
    rules: Mapping[str, Callable[..., Sequence[T] | None]] | None = None,
) -> None:
    """Evaluate `operations` in order, and add their results to `environment`.

    This is the interpreter of every pass. A pass chooses the representation `T` of a value, such as separate scalars,
    a sum of products or a C expression, and gives rules of the form `rule(operation, *operands) -> results`.

    Args:
        operations: The operations, in topological order.
        environment: The representation of each value that the operations read but do not compute.
        default_rule: The rule for a primitive that is not in `rules`, or whose rule there returns `None`.
        rules: Rules by primitive name.
    """
    for operation in operations:
        operands = [environment[value] for value in operation.inputs]
        rule = rules.get(operation.primitive.name) if rules else None
        results = None if rule is None else rule(operation, *operands)
        if results is None:
            results = default_rule(operation, *operands)
        environment.update(zip(operation.outputs, results))


class Program:
    """A closed jaxpr after inlining, dead code elimination and loop-invariant code motion.

    The jaxpr is taken to be the body of a loop: its inputs change between iterations, and its constants do not.

    Attributes:
        inputs: One value for each input of the jaxpr.
        outputs: One value for each output of the jaxpr.
        constants: The array of each literal and captured constant.
        hoisted_operations: The loop-invariant operations on captured tracers, to run once before the loop.
        loop_operations: The operations to run in every iteration.
        invariants: The loop-invariant values that `loop_operations` and `outputs` read.
    """

    def __init__(self, closed_jaxpr: core.ClosedJaxpr, identity_calls: Sequence[str] = ()) -> None:
        """The results of a jitted function named in `identity_calls` are replaced by its first argument."""
        self._identity_calls = identity_calls
        self.constants: dict[Value, AnyArray] = {}
        self._operations: list[Operation] = []
        self.inputs = [Value(get_aval(variable), is_varying=True) for variable in closed_jaxpr.jaxpr.invars]
        self.outputs = self._inline_jaxpr(closed_jaxpr, self.inputs)
        unhoisted_operations = [operation for operation in self._operations if not _is_hoistable(operation)]
        self.loop_operations, free_values = select_live_operations(unhoisted_operations, self.outputs)
        self.invariants = [value for value in free_values if not value.is_varying]
        self.hoisted_operations, _ = select_live_operations(self._operations, self.invariants)

    def evaluate_invariants(self) -> dict[Value, AnyArray]:
        """Run `hoisted_operations`, and return the array of each value in `invariants`."""
        arrays = dict(self.constants)
        interpret_operations(self.hoisted_operations, arrays, Operation.bind_primitive)
        return {value: arrays[value] for value in self.invariants}

    @property
    def primitive_names(self) -> set[str]:
        """The primitives of all operations, including dead ones."""
        return {operation.primitive.name for operation in self._operations}

    def find_dependents(self, sources: Iterable[Value]) -> set[Value]:
        """`sources` and all values that depend on them, when output `i` is input `i` of the next iteration."""
        dependents = set(sources)
        previous_count = -1
        while len(dependents) > previous_count:
            previous_count = len(dependents)
            for operation in self.loop_operations:
                if operation.primitive.name == "optimization_barrier":  # Output `i` depends on input `i` alone.
                    pairs = zip(operation.inputs, operation.outputs)
                    dependents.update(result for operand, result in pairs if operand in dependents)
                elif not dependents.isdisjoint(operation.inputs):
                    dependents.update(operation.outputs)
            dependents.update(carry for carry, output in zip(self.inputs, self.outputs) if output in dependents)
        return dependents

    def _add_constant(self, aval: ShapedArray, array: AnyArray) -> Value:
        value = Value(aval, is_traced=is_traced(array) or jax.dtypes.issubdtype(aval.dtype, jax.dtypes.prng_key))
        self.constants[value] = array if value.is_traced else np.asarray(array, aval.dtype)
        return value

    def _add_operation(
        self, primitive: core.Primitive, params: Params, inputs: list[Value], output_avals: list[ShapedArray]
    ) -> list[Value]:
        """Append an operation, and return its outputs."""
        is_varying = any(value.is_varying for value in inputs)
        has_traced_input = any(value.is_traced for value in inputs)
        outputs = [Value(aval, is_varying, has_traced_input) for aval in output_avals]
        self._operations.append(Operation(primitive, params, inputs, outputs))
        return outputs

    def _inline_jaxpr(self, closed_jaxpr: core.ClosedJaxpr, arguments: list[Value]) -> list[Value]:
        """Append the operations of `closed_jaxpr` on `arguments`, and return its outputs."""
        jaxpr = closed_jaxpr.jaxpr
        values = dict(zip(jaxpr.invars, arguments))
        for variable, array in zip(jaxpr.constvars, closed_jaxpr.consts):
            values[variable] = self._add_constant(get_aval(variable), array)

        def get_value(atom: core.Var | core.Literal) -> Value:
            return self._add_constant(get_aval(atom), atom.val) if isinstance(atom, core.Literal) else values[atom]

        for equation in jaxpr.eqns:
            inputs = [get_value(atom) for atom in equation.invars]
            if equation.primitive.name == "jit" and equation.params["name"] in self._identity_calls:
                outputs = inputs[:1] * len(equation.outvars)
            elif equation.primitive.name in INLINED_CALLS:
                outputs = self._inline_jaxpr(equation.params[INLINED_CALLS[equation.primitive.name]], inputs)
            else:
                output_avals = [get_aval(variable) for variable in equation.outvars]
                outputs = self._add_operation(equation.primitive, equation.params, inputs, output_avals)
            values.update(zip(equation.outvars, outputs))
        return [get_value(atom) for atom in jaxpr.outvars]


def get_aval(atom: core.Var | core.Literal) -> ShapedArray:
    """`atom.aval`, narrowed for the type checker: every value in these jaxprs is an array."""
    return cast(ShapedArray, atom.aval)


def select_live_operations(
    operations: list[Operation], results: Iterable[Value]
) -> tuple[list[Operation], list[Value]]:
    """Dead code elimination: the operations that `results` depend on, in order, and their free values."""
    live_values = dict.fromkeys(results)
    live_operations = []
    for operation in reversed(operations):
        if any(value in live_values for value in operation.outputs):
            live_operations.append(operation)
            for value in operation.outputs:
                live_values.pop(value, None)
            live_values |= dict.fromkeys(operation.inputs)
    return live_operations[::-1], list(live_values)


def _is_hoistable(operation: Operation) -> bool:
    # A broadcast stays in the loop, so that its consumer reads one scalar and not an array of copies.
    is_invariant = any(result.is_traced and not result.is_varying for result in operation.outputs)
    return is_invariant and operation.primitive.name != "broadcast_in_dim"


def trace_once[Function: Callable](function: Function) -> Function:
    """`function`, for use inside one trace that calls it many times. Only the first call runs its Python code."""
    return jax.jit(function, inline=False)  # type: ignore[return-value]
