"""Sum a function over all branches of a round by factorizing it, for a batch of ODE states.

A branch is one value of each random draw in a round, such as each player's action. Evaluating every branch costs
branches times actions. But a rule's increment is mostly a sum of products, whose factors each depend on only some of
the draws and state entries. This pass recovers that form from the jaxpr, and tensor_contraction.py sums it one axis at
a time. Cross learning, for example, becomes a product of the payoff matrix and the opponent's policy.

Axes are labelled by integers: first one for each draw, then those of the value's own shape, and last `BATCH_AXIS`.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxlearn.compiler.jaxpr_ir import Operation, Program, Value, interpret_operations
from jaxlearn.compiler.scalar_rules import ELEMENTWISE_PRIMITIVES
from jaxlearn.compiler.tensor_contraction import (
    BATCH_AXIS,
    AxisSizes,
    Contractor,
    Factor,
    SumOfProducts,
    merge_axis_sizes,
)
from jaxlearn.core.types import PyTree

MAX_TERM_COUNT = 24
"""A sum with more terms is kept as a dense array."""
MIN_SPLIT_SIZE = 32
"""A table with fewer entries is summed faster whole than as one table for each value of a predicate."""


def sum_over_branches(function: Callable[..., PyTree], draw_sizes: Sequence[int], *arguments: PyTree) -> PyTree:
    """The sum of `function(branch, *arguments)` over each `branch`, a list of indices, in `np.ndindex(draw_sizes)`.

    The arrays of `arguments` and of the result have a trailing batch axis, over which `function` is mapped.
    A `where` may become a product with a mask, so a NaN or infinity in its unselected operand can make the result NaN.
    """
    leaves = jax.tree.leaves(arguments)
    argument_shapes = jax.tree.map(lambda leaf: jax.ShapeDtypeStruct(leaf.shape[:-1], leaf.dtype), arguments)
    example_branch = [np.int32(0)] * len(draw_sizes)
    closed_jaxpr, output_shapes = jax.make_jaxpr(function, return_shape=True)(example_branch, *argument_shapes)
    sums = _FactorizingRules(draw_sizes).sum_outputs(Program(closed_jaxpr), leaves)
    return jax.tree.unflatten(jax.tree.structure(output_shapes), sums)


class _FactoredArray(NamedTuple):
    """A value on all branches and batch elements. XLA removes whichever of `dense` and `terms` is unused.

    Attributes:
        dense: The value as one array.
        terms: The same value as a sum of products of smaller arrays, or `None` if no such form is known.
        is_index: Whether the value is a draw or an iota, and so equals its own index along an axis.
        source: The elementwise operation and the operands that give the value, or `None`.
        identity: An identity matrix that the value is an elementwise function of, or `None`.
    """

    dense: Factor
    terms: SumOfProducts | None = None
    is_index: bool = False
    source: "tuple[Operation, Sequence[_FactoredArray]] | None" = None
    identity: Factor | None = None

    def get_terms(self) -> SumOfProducts:
        return self.terms or [[self.dense]]


class _FactorizingRules:
    """The interpreter's rules for one call of `sum_over_branches`."""

    def __init__(self, draw_sizes: Sequence[int]) -> None:
        self._draw_sizes = dict(enumerate(draw_sizes))
        self._draw_count = len(draw_sizes)
        self._contractor = Contractor()

    def sum_outputs(self, program: Program, arguments: list[jax.Array]) -> list[jax.Array]:
        """The outputs of `program`, summed over the draws. Its inputs are the draws and then `arguments`."""
        environment = {
            value: _FactoredArray(Factor(array, tuple(self._get_value_axes(value))))
            for value, array in program.constants.items()
        }
        for (axis, size), value in zip(self._draw_sizes.items(), program.inputs):
            environment[value] = _FactoredArray(Factor(np.arange(size, dtype=np.int32), (axis,)), is_index=True)
        for value, array in zip(program.inputs[self._draw_count :], arguments):
            environment[value] = _FactoredArray(Factor(array, (*self._get_value_axes(value), BATCH_AXIS)))
        rules: dict[str, Callable[..., list[_FactoredArray] | None]] = {
            "broadcast_in_dim": self._apply_broadcast,
            "concatenate": self._apply_concatenate,
            "dynamic_slice": self._apply_dynamic_slice,
            "reduce_sum": self._apply_reduce_sum,
            "reshape": self._apply_reshape,
            "squeeze": self._apply_reshape,
            "transpose": self._apply_transpose,
            **dict.fromkeys(ELEMENTWISE_PRIMITIVES, self._apply_elementwise),
        }
        interpret_operations(program.hoisted_operations + program.loop_operations, environment, self._apply_vmap, rules)
        sums = []
        for value in program.outputs:
            total = self._contractor.contract_terms(environment[value].get_terms(), self._draw_sizes)
            sums.append(total.broadcast_to(self._get_value_axes(value) | {BATCH_AXIS: arguments[0].shape[-1]}))
        return sums

    def _get_value_axes(self, value: Value) -> AxisSizes:
        """The axes of the value's shape in the jaxpr."""
        return dict(enumerate(value.aval.shape, self._draw_count))

    def _get_mapped_axes(self, operands: Sequence[_FactoredArray]) -> AxisSizes:
        """The draw axes and the batch axis along which any of `operands` varies. The jaxpr does not see these."""
        sizes = merge_axis_sizes(operand.dense for operand in operands)
        return {axis: size for axis, size in sizes.items() if axis in self._draw_sizes or axis == BATCH_AXIS}

    def _apply_vmap(self, operation: Operation, *operands: _FactoredArray) -> list[_FactoredArray]:
        """The default rule: map the primitive over the dense operands."""
        factors = [operand.dense for operand in operands]
        mapped_axes = self._get_mapped_axes(operands)
        function: Callable[..., Sequence[jax.Array]] = operation.bind_primitive
        for axis in reversed(mapped_axes):
            position = -1 if axis == BATCH_AXIS else 0
            function = jax.vmap(function, [position if axis in factor.axes else None for factor in factors], position)
        arrays = [
            factor.broadcast_to(factor.axis_sizes | self._get_value_axes(value))
            for factor, value in zip(factors, operation.inputs)
        ]
        is_index = operation.primitive.name == "iota"
        return [
            _FactoredArray(Factor(array, tuple(sorted(mapped_axes | self._get_value_axes(value)))), is_index=is_index)
            for value, array in zip(operation.outputs, function(*arrays))
        ]

    def _apply_elementwise(self, operation: Operation, *operands: _FactoredArray) -> list[_FactoredArray]:
        dense = _apply_to_factors(operation, [operand.dense for operand in operands])
        axes = dense.axes
        if _is_identity_matrix(operation, operands, dense.axis_sizes):
            identity = dense._replace(is_identity=True)
            return [_FactoredArray(identity, identity=identity)]
        if operation.primitive.name == "sub" and operands[0].dense.is_one and operands[1].dense.is_identity:
            dense = dense._replace(is_complement=True)
        identities = (operand.identity for operand in operands if operand.identity)
        result = _FactoredArray(dense, source=(operation, operands), identity=next(identities, None))
        # An unbatched value over the draws alone, such as a step size for each payoff, is best kept as one table.
        if not axes or axes[0] not in self._draw_sizes or axes[-1] in self._draw_sizes:
            return [result]
        terms = _split_predicate(result, dense.array.dtype) or _expand_terms(operation, operands, len(axes)) or []
        # Several terms save nothing once one of their factors is as large as the dense array.
        if len(terms) > MAX_TERM_COUNT or (len(terms) > 1 and _count_max_axes(terms) == len(axes)):
            terms = []
        has_batched_matrix = any(
            BATCH_AXIS in factor.axes and len(factor.axes) > 2 for term in terms for factor in term
        )
        if (has_batched_matrix or not terms) and (split := _split_diagonal(result)):
            is_smaller = len(split) == 1 if terms else _count_max_axes(split) < len(axes)
            terms = split if is_smaller else terms
        return [result._replace(terms=terms or None)]

    def _apply_broadcast(self, operation: Operation, operand: _FactoredArray) -> list[_FactoredArray]:
        """A factor omits the axes along which it is constant, so a broadcast only relabels axes."""
        target_axes = (self._draw_count + dimension for dimension in operation.params["broadcast_dimensions"])
        return [self._relabel_value_axes(operand, dict(zip(self._get_value_axes(operation.inputs[0]), target_axes)))]

    def _apply_transpose(self, operation: Operation, operand: _FactoredArray) -> list[_FactoredArray]:
        source_axes = (self._draw_count + dimension for dimension in operation.params["permutation"])
        return [self._relabel_value_axes(operand, dict(zip(source_axes, self._get_value_axes(operation.outputs[0]))))]

    def _relabel_value_axes(self, operand: _FactoredArray, labels: dict[int, int]) -> _FactoredArray:
        """Drop the value's axes of size 1, and relabel the others."""

        def relabel_factor(factor: Factor) -> Factor:
            sizes = factor.axis_sizes
            if unit_axes := [axis for axis in sizes if self._draw_count <= axis < BATCH_AXIS and sizes[axis] == 1]:
                array = jnp.squeeze(factor.array, [factor.axes.index(axis) for axis in unit_axes])
                factor = Factor(array, tuple(axis for axis in factor.axes if axis not in unit_axes))
            return factor.relabel_axes(labels)

        terms = operand.terms and [list(map(relabel_factor, term)) for term in operand.terms]
        return _FactoredArray(relabel_factor(operand.dense), terms)

    def _apply_dynamic_slice(
        self, operation: Operation, table: _FactoredArray, *starts: _FactoredArray
    ) -> list[_FactoredArray] | None:
        """A table indexed by draws, as the payoffs are by the actions, is that table with its axes relabelled."""
        labels: dict[int, int] = {}
        table_axes = self._get_value_axes(operation.inputs[0])
        for (axis, size), start, length in zip(table_axes.items(), starts, operation.params["slice_sizes"]):
            if length == size:
                continue
            if length != 1 or not start.is_index or list(start.dense.axis_sizes.values()) != [size]:
                return None
            if start.dense.axes[0] in (*table.dense.axes, *labels.values()):
                return None
            labels[axis] = start.dense.axes[0]
        return [_FactoredArray(table.dense.relabel_axes(labels))]

    def _apply_reduce_sum(self, operation: Operation, operand: _FactoredArray) -> list[_FactoredArray] | None:
        if BATCH_AXIS not in operand.dense.axes and operand.terms is None:
            return None
        sizes = self._get_value_axes(operation.inputs[0])
        summed_axes = [self._draw_count + dimension for dimension in operation.params["axes"]]
        total = self._contractor.contract_terms(operand.get_terms(), {axis: sizes[axis] for axis in summed_axes})
        remaining_axes = [axis for axis in sizes if axis not in summed_axes]
        labels = dict(zip(remaining_axes, self._get_value_axes(operation.outputs[0])))
        return [_FactoredArray(total.relabel_axes(labels))]

    def _apply_concatenate(self, operation: Operation, *operands: _FactoredArray) -> list[_FactoredArray]:
        mapped_axes = self._get_mapped_axes(operands)
        arrays = [
            operand.dense.broadcast_to(mapped_axes | self._get_value_axes(value))
            for operand, value in zip(operands, operation.inputs)
        ]
        axes = tuple(sorted(mapped_axes | self._get_value_axes(operation.outputs[0])))
        array = lax.concatenate(arrays, axes.index(self._draw_count + operation.params["dimension"]))
        return [_FactoredArray(Factor(array, axes))]

    def _apply_reshape(self, operation: Operation, operand: _FactoredArray) -> list[_FactoredArray] | None:
        if operation.primitive.name == "reshape" and operation.params["dimensions"] is not None:
            return None  # It also transposes.
        old_axes, new_axes = (
            {axis: size for axis, size in self._get_value_axes(value).items() if size != 1}
            for value in (operation.inputs[0], operation.outputs[0])
        )
        if list(old_axes.values()) == list(new_axes.values()):
            return [self._relabel_value_axes(operand, dict(zip(old_axes, new_axes)))]
        mapped_axes = self._get_mapped_axes([operand])
        sizes = dict(sorted((mapped_axes | self._get_value_axes(operation.outputs[0])).items()))
        array = operand.dense.broadcast_to(mapped_axes | self._get_value_axes(operation.inputs[0]))
        return [_FactoredArray(Factor(jnp.reshape(array, list(sizes.values())), tuple(sizes)))]


def _apply_to_factors(operation: Operation, factors: Sequence[Factor]) -> Factor:
    sizes = merge_axis_sizes(factors)
    if operation.primitive.name == "convert_element_type" and factors[0].is_zero:  # As for the 0 of `where(c, x, 0)`.
        return Factor(factors[0].array.astype(operation.outputs[0].aval.dtype), factors[0].axes)
    (array,) = operation.bind_primitive(*(factor.broadcast_to(sizes) for factor in factors))
    return Factor(array, tuple(sizes))


def _count_max_axes(terms: SumOfProducts) -> int:
    return max(len(factor.axes) for term in terms for factor in term)


def _split_predicate(value: _FactoredArray, dtype: np.dtype) -> SumOfProducts | None:
    """`value` as `(1 - P) * table + P * other_table`, if it depends on the batch only through a smaller predicate `P`.

    Each table is then summed by a matrix product. The terms have `dtype`, which must be a floating-point type.
    """
    predicates: dict[int, Factor] = {}
    cache: dict[tuple[int, bool], Factor] = {}

    def is_intermediate(operand: _FactoredArray) -> bool:
        return operand.source is not None and operand.dense.axes == value.dense.axes

    def collect_predicates(operand: _FactoredArray, visited: set[int]) -> None:
        if id(operand) not in visited and BATCH_AXIS in operand.dense.axes:
            visited.add(id(operand))
            if operand.source is None or not is_intermediate(operand):
                predicates[id(operand)] = operand.dense
                return
            for source_operand in operand.source[1]:
                collect_predicates(source_operand, visited)

    def evaluate_case(operand: _FactoredArray, case: bool) -> Factor:
        if id(operand) in predicates:
            return Factor(np.array(case), ())
        if operand.source is None or not is_intermediate(operand):
            return operand.dense
        if (id(operand), case) not in cache:
            operation, operands = operand.source
            cache[id(operand), case] = _fold_zeros(operation, [evaluate_case(x, case) for x in operands])
        return cache[id(operand), case]

    if not jnp.issubdtype(dtype, jnp.floating) or value.dense.array.size < MIN_SPLIT_SIZE * value.dense.array.shape[-1]:
        return None
    collect_predicates(value, set())
    predicate = next(iter(predicates.values()), None)
    if predicate is None or len(predicates) > 1 or predicate.array.dtype != bool or predicate.axes == value.dense.axes:
        return None
    return [
        [Factor((predicate.array == case).astype(dtype), predicate.axes), Factor(table.array.astype(dtype), table.axes)]
        for case in (False, True)
        if not (table := evaluate_case(value, case)).is_zero
    ]


def _fold_zeros(operation: Operation, factors: Sequence[Factor]) -> Factor:
    """`_apply_to_factors`, which keeps a result that is 0 known at compile time."""
    name = operation.primitive.name
    if name in ("mul", "and") and (zeros := [factor for factor in factors if factor.is_zero]):
        return zeros[0]
    return factors[1] if name == "select_n" and factors[0].is_zero else _apply_to_factors(operation, factors)


def _split_diagonal(value: _FactoredArray) -> SumOfProducts | None:
    """`value` as `I * on_diagonal + (1 - I) * off_diagonal` for its identity matrix `I`, or else `None`.

    So a nonlinear function of `chosen * x` needs only the chosen entry of `x`, and not all entries for each choice.
    """
    dtype = value.dense.array.dtype
    if value.identity is None or not jnp.issubdtype(dtype, jnp.floating):
        return None
    axes = value.identity.axes
    cache: dict[tuple[int, bool], Factor | None] = {}

    def restrict_value(operand: _FactoredArray, is_on_diagonal: bool) -> Factor | None:
        dense = operand.dense
        if not set(axes) <= set(dense.axes):
            return dense.relabel_axes({axes[1]: axes[0]}) if is_on_diagonal else dense
        if dense.is_identity:
            return Factor(np.array(is_on_diagonal, dense.array.dtype), ())
        if operand.source is None:
            return None if is_on_diagonal else dense
        key = id(operand), is_on_diagonal
        if key not in cache:
            operation, operands = operand.source
            factors = [factor for operand in operands if (factor := restrict_value(operand, is_on_diagonal))]
            cache[key] = _fold_zeros(operation, factors) if len(factors) == len(operands) else None
        return cache[key]

    on_diagonal = restrict_value(value, True)
    off_diagonal = restrict_value(value, False)
    if on_diagonal is None or off_diagonal is None:
        return None
    identity = Factor(value.identity.array.astype(dtype), axes, is_identity=True)
    off_terms = [] if off_diagonal.is_zero else [[Factor(1 - identity.array, axes, is_complement=True), off_diagonal]]
    return [[identity, on_diagonal], *off_terms]


def _is_identity_matrix(operation: Operation, operands: Sequence[_FactoredArray], sizes: AxisSizes) -> bool:
    """Whether an elementwise result is an identity matrix, as the one-hot encoding of a draw is."""
    name = operation.primitive.name
    if name == "eq":
        are_indices = all(operand.is_index and len(operand.dense.axes) == 1 for operand in operands)
        return are_indices and len(sizes) == 2 and len(set(sizes.values())) == 1
    preserves_identity = name == "convert_element_type" or (name in ("gt", "ne") and operands[1].dense.is_zero)
    return preserves_identity and operands[0].dense.is_identity


def _expand_terms(operation: Operation, operands: Sequence[_FactoredArray], axis_count: int) -> SumOfProducts | None:
    """An elementwise result with `axis_count` axes as a sum of products, by the distributive law, or else `None`."""
    name = operation.primitive.name
    dtype = operation.outputs[0].aval.dtype
    if not jnp.issubdtype(dtype, jnp.floating):
        return None
    terms = [[] if operand.dense.is_zero else operand.get_terms() for operand in operands]
    minus_one = [[Factor(np.array(-1, dtype), ())]]
    match name:
        case "add":
            return terms[0] + terms[1]
        case "sub":
            return terms[0] + _multiply_sums(minus_one, terms[1])
        case "mul":
            return _multiply_sums(terms[0], terms[1])
        case "neg":
            return _multiply_sums(terms[0], minus_one)
        case "div":
            divisor = operands[1].dense
            return _multiply_sums(terms[0], [[Factor(lax.reciprocal(divisor.array), divisor.axes)]])
        case "convert_element_type" if operation.inputs[0].aval.dtype == dtype:
            return terms[0]
        case "select_n" if operation.inputs[0].aval.dtype == bool and len(operands) == 3:
            predicate = operands[0].dense
            if len(predicate.axes) == axis_count:
                true_masks = _split_predicate(operands[0], dtype)
                return _multiply_sums(true_masks, terms[2]) if true_masks and not terms[1] else None
            one = np.ones((), dtype)
            zero = np.zeros((), dtype)
            false_mask = Factor(jnp.where(predicate.array, zero, one), predicate.axes, False, predicate.is_identity)
            true_mask = Factor(jnp.where(predicate.array, one, zero), predicate.axes, predicate.is_identity)
            return _multiply_sums([[false_mask]], terms[1]) + _multiply_sums([[true_mask]], terms[2])
    return None


def _multiply_sums(left: SumOfProducts, right: SumOfProducts) -> SumOfProducts:
    return [left_term + right_term for left_term in left for right_term in right]
