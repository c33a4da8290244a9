"""A traced kernel as nested regions, with calls inlined, common subexpressions merged and invariants hoisted."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field

import jax
from jax.core import ShapedArray
from jax.extend import core

from jaxlearn.compiler.cuda.c_syntax import C_TYPES
from jaxlearn.compiler.cuda.decompositions import find_decomposition
from jaxlearn.compiler.cuda.rules import LOWERING_RULES
from jaxlearn.compiler.cuda.writer import MAX_REGISTER_SIZE
from jaxlearn.compiler.jaxpr_ir import Operation, Params, Program, Value, select_live_operations
from jaxlearn.core.types import AnyArray

IDENTITY_PRIMITIVES = frozenset({"copy", "device_put", "stop_gradient", "optimization_barrier", "name"})
# `Program` does not inline these calls, because the scalarizer needs their batching and differentiation rules.
CALL_PRIMITIVES = {"remat2": "jaxpr", "custom_vmap_call": "call"}


@dataclass
class Region:
    """The body or condition of a loop, or a branch. `captures` are the values that it reads from outer regions."""

    inputs: list[Value]
    operations: list[Operation]
    outputs: list[Value]
    captures: list[Value]


@dataclass
class _Scope:
    """A region under construction. `results` maps each operation's primitive, parameters and inputs to its outputs."""

    operations: list[Operation] = field(default_factory=list)
    is_branch: bool = False
    results: dict[Hashable, list[Value]] = field(default_factory=dict)


class NestedProgram(Program):
    """A `Program` whose `while` and `cond` operations hold their `Region`s in `params["regions"]`.

    Such an operation's inputs are the initial carry or the branch index, and then its regions' captures. Every
    operation goes in the outermost region that defines its inputs, except that varying work stays in its branch.
    """

    def __init__(self, closed_jaxpr: core.ClosedJaxpr) -> None:
        self._scopes: list[_Scope] = []
        self._depths: dict[Value, int] = {}
        self._interned_constants: dict[Hashable, tuple[Value, AnyArray]] = {}
        super().__init__(closed_jaxpr)

    def _add_constant(self, aval: ShapedArray, array: AnyArray) -> Value:
        """Equal literals and repeated captures share a value, so that their users can be merged."""
        value = super()._add_constant(aval, array)
        is_literal = not value.is_traced and not aval.shape
        key = (aval.dtype, self.constants[value].tobytes()) if is_literal else id(array)
        return self._interned_constants.setdefault(key, (value, array))[0]  # Holding `array` keeps its id unique.

    def _add_operation(
        self, primitive: core.Primitive, params: Params, inputs: list[Value], output_avals: list[ShapedArray]
    ) -> list[Value]:
        if not self._scopes:
            self._scopes.append(_Scope(self._operations))
        name = primitive.name
        if name in IDENTITY_PRIMITIVES:
            return inputs
        if name in CALL_PRIMITIVES:
            return self._inline_jaxpr(params[CALL_PRIMITIVES[name]], inputs)
        is_varying = any(value.is_varying for value in inputs)
        depth = max((self._depths.get(value, 0) for value in inputs), default=0)
        if is_varying or name == "while":
            depth = max([depth, *(level for level, scope in enumerate(self._scopes) if scope.is_branch)])
        # A loop that a branch guards may not terminate outside it, so it is never evaluated ahead of the launch.
        is_varying = is_varying or depth > 0
        # XLA evaluates a staged operation once, before the launch, so it needs no lowering rule.
        is_staged = not is_varying and any(value.is_traced for value in inputs)
        if not is_staged and (decomposition := find_decomposition(primitive, params)):
            shapes = [jax.ShapeDtypeStruct(value.aval.shape, value.aval.dtype) for value in inputs]
            return self._inline_jaxpr(jax.make_jaxpr(decomposition)(*shapes), inputs)
        key = (primitive, *params.items(), *inputs)
        scope = self._scopes[depth]
        if key not in scope.results:
            is_staged = is_staged or not (is_varying or _is_foldable(name, inputs, output_avals))
            if is_varying and name in ("while", "cond"):
                params, inputs = self._build_control_flow(name, params, inputs, depth)
            outputs = [Value(aval, is_varying, is_staged) for aval in output_avals]
            self._depths |= dict.fromkeys(outputs, depth)
            scope.operations.append(Operation(primitive, params, inputs, outputs))
            scope.results[key] = outputs
        return scope.results[key]

    def _build_control_flow(
        self, name: str, params: Params, inputs: list[Value], depth: int
    ) -> tuple[Params, list[Value]]:
        inner_scopes = self._scopes[depth + 1 :]
        del self._scopes[depth + 1 :]
        if name == "cond":
            operands = inputs[:1]
            regions = [self._build_region(branch, inputs[1:], [], is_branch=True) for branch in params["branches"]]
        else:
            condition_end = params["cond_nconsts"]
            body_end = condition_end + params["body_nconsts"]
            operands = inputs[body_end:]
            regions = [
                self._build_region(params["cond_jaxpr"], inputs[:condition_end], operands),
                self._build_region(params["body_jaxpr"], inputs[condition_end:body_end], operands),
            ]
        self._scopes += inner_scopes
        captures = dict.fromkeys(value for region in regions for value in region.captures)
        return {"regions": regions}, [*operands, *captures]

    def _build_region(
        self, closed_jaxpr: core.ClosedJaxpr, constants: list[Value], carry: Sequence[Value], is_branch: bool = False
    ) -> Region:
        inputs = [Value(value.aval, is_varying=True) for value in carry]
        self._depths |= dict.fromkeys(inputs, len(self._scopes))
        self._scopes.append(_Scope(is_branch=is_branch))
        outputs = self._inline_jaxpr(closed_jaxpr, [*constants, *inputs])
        operations, free_values = select_live_operations(self._scopes.pop().operations, outputs)
        return Region(inputs, operations, outputs, [value for value in free_values if value not in inputs])


def _is_foldable(name: str, inputs: list[Value], output_avals: list[ShapedArray]) -> bool:
    """Whether an operation on literals can stay in the kernel, where the C++ compiler folds it."""
    is_small = all(aval.size <= MAX_REGISTER_SIZE for aval in output_avals)
    has_c_types = all(aval.dtype.name in C_TYPES for aval in (*output_avals, *(value.aval for value in inputs)))
    return name in LOWERING_RULES and has_c_types and (is_small or not inputs or name == "broadcast_in_dim")
