"""Emit C for a region: apply the lowering rules, and lower loops and branches."""

from collections import ChainMap, Counter
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from jaxlearn.compiler.cuda.c_syntax import ArraySpec, LoweringError, format_literal
from jaxlearn.compiler.cuda.context import Context, Frame
from jaxlearn.compiler.cuda.regions import Region
from jaxlearn.compiler.cuda.rules import LOWERING_RULES
from jaxlearn.compiler.cuda.tensors import Buffer, Tensor, create_tensor, fits_registers, load_tensor
from jaxlearn.compiler.cuda.writer import SourceWriter
from jaxlearn.compiler.jaxpr_ir import Operation, Value, interpret_operations

MAX_RECOMPUTED_COST = 12
"""A fused array that is read more than once is stored if an element costs more than this."""
MAX_FUSED_COST = 128
"""The same limit for a fused array that is read once."""
MAX_FUSED_DEPTH = 64
"""Reading a fused array recurses through its parents, so this keeps within Python's recursion limit."""
# These read an element of an operand more than once.
REREADING_PRIMITIVES = frozenset({"broadcast_in_dim", "dot_general", "while"})
MAX_UNROLLED_STATEMENTS = 400
"""A short counted loop is unrolled, so that independent work of successive iterations overlaps."""
UNROLL_COUNT = 4

type Variable = Buffer | Tensor
"""A mutable array: a buffer, or a tensor whose scalars are C variables."""


def emit_region(
    frame: Frame, region: Region, inputs: Sequence[Tensor], outer_tensors: Mapping[Value, Tensor]
) -> list[Tensor]:
    """Emit the region's operations, and return its outputs."""
    local_tensors = dict(zip(region.inputs, inputs))
    tensors = ChainMap(local_tensors, outer_tensors)  # type: ignore[arg-type]
    remaining_uses = Counter([*region.outputs, *(value for op in region.operations for value in op.inputs)])
    reread_values = {
        value for op in region.operations if op.primitive.name in REREADING_PRIMITIVES for value in op.inputs
    }

    def get_live_tensors() -> list[Tensor]:
        return [tensor for value, tensor in local_tensors.items() if remaining_uses[value] and tensor.scalars is None]

    def lower_operation(operation: Operation, *operands: Tensor) -> list[Tensor]:
        remaining_uses.subtract(operation.inputs)
        results = _emit_operation(frame, operation, operands, tensors, get_live_tensors)
        for value, result in zip(operation.outputs, results):
            is_reread = remaining_uses[value] > 1 or value in reread_values
            if result.cost > (MAX_RECOMPUTED_COST if is_reread else MAX_FUSED_COST) or result.depth > MAX_FUSED_DEPTH:
                frame.materialize_tensor(result)
        return results

    interpret_operations(region.operations, tensors, lower_operation)
    return [tensors[value] for value in region.outputs]


def _emit_operation(
    frame: Frame,
    operation: Operation,
    operands: Sequence[Tensor],
    tensors: Mapping[Value, Tensor],
    get_live_tensors: Callable[[], list[Tensor]],
) -> list[Tensor]:
    name = operation.primitive.name
    avals = [value.aval for value in operation.outputs]
    if name == "while":
        return _emit_while(frame, operation.params["regions"], operands, tensors, get_live_tensors())
    if name == "cond":
        return _emit_cond(frame, operation.params["regions"], operands[0], tensors, avals)
    if name not in LOWERING_RULES:
        raise LoweringError(f"no lowering rule for primitive {name}")
    return [LOWERING_RULES[name](Context(frame, operation.params, avals[0], get_live_tensors), *operands)]


def _emit_while(
    frame: Frame,
    regions: list[Region],
    operands: Sequence[Tensor],
    tensors: Mapping[Value, Tensor],
    live_tensors: list[Tensor],
) -> list[Tensor]:
    condition, body = regions
    writer = frame.writer
    initial_carry = operands[: len(body.inputs)]
    variables: list[Variable] = [
        _declare_registers(writer, tensor, tensor.read_element)
        if fits_registers(tensor.shape)
        else frame.acquire_buffer(tensor, [*live_tensors, *operands[position + 1 :]])
        for position, tensor in enumerate(initial_carry)
    ]
    header_line = len(writer.lines)
    with writer.open_block("while (true)"):
        carry = [read_variable(writer, variable, tensor) for variable, tensor in zip(variables, initial_carry)]
        (is_running,) = emit_region(Frame(writer, frame.storage), condition, carry, tensors)
        writer.emit_line(f"if (!{is_running.read_element()}) break;")
        body_frame = Frame(writer, frame.storage, [variable for variable in variables if isinstance(variable, Buffer)])
        assign_variables(body_frame, variables, emit_region(body_frame, body, carry, tensors))
    statements = writer.lines[header_line + 1 :]
    is_counted = [operation.primitive.name for operation in condition.operations] == ["lt"]
    is_short = len(statements) <= MAX_UNROLLED_STATEMENTS and not any(line.startswith("#pragma") for line in statements)
    writer.lines.insert(header_line, f"#pragma unroll {UNROLL_COUNT if is_counted and is_short else 1}")
    return [read_variable(writer, variable, tensor) for variable, tensor in zip(variables, initial_carry)]


def _emit_cond(
    frame: Frame, branches: list[Region], selector: Tensor, tensors: Mapping[Value, Tensor], avals: Sequence[ArraySpec]
) -> list[Tensor]:
    writer = frame.writer
    variables: list[Variable] = [
        _declare_registers(writer, aval, lambda index, dtype=aval.dtype: format_literal(0, dtype))  # type: ignore[misc]
        if fits_registers(aval.shape)
        else frame.allocate_buffer(aval)
        for aval in avals
    ]
    for position, branch in enumerate(branches):
        condition = f"if ({selector.read_element()} == {position})" if position < len(branches) - 1 else ""
        with writer.open_block(f"else {condition}" if position else condition):
            branch_frame = Frame(writer, frame.storage)
            assign_variables(branch_frame, variables, emit_region(branch_frame, branch, [], tensors))
    return [read_variable(writer, variable, aval) for variable, aval in zip(variables, avals)]


def _declare_registers(writer: SourceWriter, aval: ArraySpec, get_initial_value: Callable[..., str]) -> Tensor:
    return create_tensor(writer, aval, lambda index: writer.declare_variable(aval.dtype, get_initial_value(index)))


def read_variable(writer: SourceWriter, variable: Variable, aval: ArraySpec) -> Tensor:
    """The current value of `variable`."""
    if isinstance(variable, Buffer):
        return load_tensor(writer, aval, variable)
    return _declare_registers(writer, aval, variable.read_element)


def assign_variables(frame: Frame, variables: Sequence[Variable], values: Sequence[Tensor]) -> None:
    """Assign all `values` at once: each may depend on the old contents of any variable."""
    for position, (variable, value) in enumerate(zip(variables, values)):
        if isinstance(variable, Tensor):
            for index in np.ndindex(value.shape):
                frame.writer.emit_line(f"{variable.read_element(index)} = {value.read_element(index)};")
        elif value.buffer is not variable:
            frame.detach_readers(variable, values[position + 1 :])
            if value.depends_on(variable, ignore_elementwise=True):
                frame.materialize_tensor(value)
            value.write_to(variable)
