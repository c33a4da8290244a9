"""Estimate the work in a jaxpr."""

import math

from jax.extend.core import Jaxpr, jaxprs_in_params

FREE_PRIMITIVES = frozenset({"broadcast_in_dim", "reshape", "squeeze", "slice", "convert_element_type"})


def count_operations(jaxpr: Jaxpr) -> int:
    """The number of scalar operations, with one iteration for a loop of unknown length and all branches of a `cond`."""
    total = 0
    for equation in jaxpr.eqns:
        name = equation.primitive.name
        sizes = [math.prod(getattr(variable.aval, "shape", ())) for variable in (*equation.outvars, *equation.invars)]
        if bodies := list(jaxprs_in_params(equation.params)):
            total += equation.params.get("length", 1) * sum(map(count_operations, bodies))
        elif name == "dot_general":
            (contracted_axes, _), _ = equation.params["dimension_numbers"]
            total += sizes[0] * math.prod(equation.invars[0].aval.shape[axis] for axis in contracted_axes)  # type: ignore[attr-defined]
        elif name not in FREE_PRIMITIVES:
            total += max(sizes) if name.startswith("reduce") else sizes[0]
    return total
