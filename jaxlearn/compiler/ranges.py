"""Interval analysis of integer scalars, which removes the bounds checks of indices."""

import itertools
import operator
from collections.abc import Callable, Sequence

import numpy as np

from jaxlearn.compiler.jaxpr_ir import Operation

type Bounds = tuple[int, int]
"""The least and the greatest possible value."""

# The extremes of each of these are at the corners of its operands' ranges.
CORNER_FUNCTIONS: dict[str, Callable[..., int]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "min": min,
    "max": max,
    "clamp": lambda lowest, value, highest: min(max(value, lowest), highest),
    "convert_element_type": int,
}


def infer_bounds(operation: Operation, operands: Sequence[Bounds | None]) -> Sequence[Bounds | None]:
    """The bounds of each result of `operation`, given those of its operands. `None` stands for unknown bounds."""
    if operation.primitive.name == "optimization_barrier":
        return operands
    if len(operation.outputs) != 1 or (aval := operation.outputs[0].aval).shape or aval.dtype.kind not in "iu":
        return []
    bounds = _infer_integer_bounds(operation, operands)
    limits = np.iinfo(aval.dtype)
    return [bounds] if bounds and limits.min <= bounds[0] and bounds[1] <= limits.max else []


def _infer_integer_bounds(operation: Operation, operands: Sequence[Bounds | None]) -> Bounds | None:
    name = operation.primitive.name
    if name in ("argmax", "argmin", "categorical"):
        return 0, operation.inputs[0].aval.size - 1
    if name == "select_n":
        operands = operands[1:]
    if name == "clamp" and operands[1] is None:
        name = "select_n"
        operands = operands[::2]
    known_bounds = [bounds for bounds in operands if bounds is not None]
    if len(known_bounds) < len(operands):
        return None
    if name in ("div", "rem"):
        (lowest, highest), (divisor, max_divisor) = known_bounds
        if lowest < 0 or divisor < 1 or divisor != max_divisor:
            return None
        return (lowest // divisor, highest // divisor) if name == "div" else (0, min(highest, divisor - 1))
    if name == "select_n":
        values = list(itertools.chain(*known_bounds))
    elif name in CORNER_FUNCTIONS:
        values = list(itertools.starmap(CORNER_FUNCTIONS[name], itertools.product(*known_bounds)))
    else:
        return None
    return min(values), max(values)
