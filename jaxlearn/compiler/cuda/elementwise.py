"""Lowering rules for elementwise primitives, with XLA's results where C's are undefined.

Integers wrap. Integer division by 0 gives all ones, and the remainder is the dividend. A shift by the width or more
gives 0, or the sign. Conversion from a float saturates, and NaN becomes 0.
"""

import functools
from collections.abc import Callable, Sequence

import numpy as np
from jax import lax

from jaxlearn.compiler.cuda.c_syntax import Index, LoweringError, format_literal, get_c_type
from jaxlearn.compiler.cuda.context import Context
from jaxlearn.compiler.cuda.tensors import Tensor
from jaxlearn.compiler.cuda.writer import SourceWriter

MATH_FUNCTIONS = (
    *("acos", "acosh", "asin", "asinh", "atan", "atanh", "cbrt", "cos", "cosh", "erf", "erfc", "exp", "exp2"),
    *("expm1", "lgamma", "log", "log1p", "log2", "rsqrt", "sin", "sinh", "sqrt", "tan", "tanh"),
)
COMPARISONS = {"eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}
EXPENSIVE_PRIMITIVES = {*MATH_FUNCTIONS, "atan2", "div", "logistic", "polynomial", "pow", "rem"}
EXPENSIVE_COST = 16

# For each primitive, a C expression for each set of NumPy dtype kinds of its operands. T is their type, U is the
# unsigned type of that width, S the signed one, and W an unsigned type that integer promotion leaves unsigned.
TEMPLATES: dict[str, dict[str, str]] = {
    "add": {"f": "{0} + {1}", "iu": "({W}){0} + ({W}){1}"},
    "add_any": {"f": "{0} + {1}", "iu": "({W}){0} + ({W}){1}"},
    "sub": {"f": "{0} - {1}", "iu": "({W}){0} - ({W}){1}"},
    "mul": {"f": "{0} * {1}", "iu": "({W}){0} * ({W}){1}"},
    "neg": {"f": "-{0}", "iu": "-({W}){0}"},
    "square": {"f": "{0} * {0}", "iu": "({W}){0} * ({W}){0}"},
    "one_minus_square": {"f": "(1 + {0}) * (1 - {0})"},
    "fma": {"f": "fma({0}, {1}, {2})"},
    "fmuladd": {"f": "{0} * {1} + {2}"},
    "div": {
        "f": "{0} / {1}",
        "u": "{1} == 0 ? ({T})-1 : {0} / {1}",
        "i": "{1} == 0 ? -1 : {1} == -1 ? ({T})-({W}){0} : {0} / {1}",
    },
    "rem": {
        "f": "fmod({0}, {1})",
        "u": "{1} == 0 ? {0} : {0} % {1}",
        "i": "{1} == 0 ? {0} : {1} == -1 ? 0 : {0} % {1}",
    },
    "abs": {"f": "fabs({0})", "i": "{0} < 0 ? -({W}){0} : ({W}){0}"},
    "sign": {"f": "{0} > 0 ? 1 : {0} < 0 ? -1 : {0}", "iu": "({0} > 0) - ({0} < 0)"},
    "max": {"biuf": "maximum({0}, {1})"},
    "min": {"biuf": "minimum({0}, {1})"},
    "clamp": {"iuf": "minimum(maximum({0}, {1}), {2})"},
    "and": {"biu": "{0} & {1}"},
    "or": {"biu": "{0} | {1}"},
    "xor": {"biu": "{0} ^ {1}"},
    "not": {"b": "!{0}", "iu": "~{0}"},
    "shift_left": {"iu": "({U}){1} < {bits} ? ({W}){0} << {1} : 0"},
    "shift_right_logical": {"iu": "({U}){1} < {bits} ? ({U}){0} >> {1} : 0"},
    "shift_right_arithmetic": {"iu": "({S}){0} >> (({U}){1} < {bits} ? {1} : {bits} - 1)"},
    "is_finite": {"f": "isfinite({0})"},
    "logistic": {"f": "1 / (1 + exp(-{0}))"},
    "pow": {"f": "pow({0}, ({T}){1})"},
    **{name: {"f": f"{name}({{0}})"} for name in (*MATH_FUNCTIONS, "floor", "ceil")},
    **{name: {"f": f"{name}({{0}}, {{1}})"} for name in ("atan2", "nextafter")},
    **{name: {"biuf": f"{{0}} {operator} {{1}}"} for name, operator in COMPARISONS.items()},
    **{
        f"{name}_to": {
            "f": f"order_key({{0}}) {COMPARISONS[name]} order_key({{1}})",
            "biu": f"{{0}} {COMPARISONS[name]} {{1}}",
        }
        for name in ("eq", "lt", "le")
    },
}


@functools.cache
def get_template(name: str, dtype: np.dtype) -> str:
    """The format string of primitive `name` on operands of `dtype`."""
    c_type = get_c_type(dtype)
    for kinds, template in TEMPLATES[name].items():
        if dtype.kind in kinds:
            return template.format(
                *("{0}", "{1}", "{2}"),
                T=c_type,
                S=get_c_type(np.dtype(f"i{dtype.itemsize}")),
                U=get_c_type(np.dtype(f"u{dtype.itemsize}")),
                W=get_c_type(np.dtype(f"u{max(dtype.itemsize, 4)}")),
                bits=8 * dtype.itemsize,
            )
    raise LoweringError(f"no lowering rule for primitive {name} on {dtype.name}")


def emit_arithmetic(writer: SourceWriter, name: str, dtype: np.dtype, *operands: str) -> str:
    """Apply primitive `name` to scalars of `dtype`, for a result of the same dtype."""
    return writer.define_value(dtype, get_template(name, dtype).format(*operands))


def format_conversion(value: str, source: np.dtype, target: np.dtype) -> str:
    cast = f"({get_c_type(target)}){value}"
    if source.kind != "f" or target.kind not in "iu":
        return cast
    limits = np.iinfo(target)
    lower, upper = (format_literal(float(bound), source) for bound in (limits.min, limits.max + 1))
    smallest, largest = (format_literal(bound, target) for bound in (limits.min, limits.max))
    return f"{value} != {value} ? 0 : {value} <= {lower} ? {smallest} : {value} >= {upper} ? {largest} : {cast}"


def _map_elements(
    context: Context, operands: Sequence[Tensor], format_value: Callable[..., str], cost: int = 1
) -> Tensor:
    def compute_element(index: Index) -> str:
        values = [operand.read_element(index) for operand in operands]
        return context.writer.define_value(context.aval.dtype, format_value(*values))

    return context.create_result(compute_element, *operands, is_elementwise=True, cost=cost)


def _lower_template(name: str, context: Context, *operands: Tensor) -> Tensor:
    if context.params.get("out_dtype") not in (None, operands[0].dtype):
        raise LoweringError(f"no lowering rule for primitive {name} with out_dtype")
    cost = EXPENSIVE_COST if name in EXPENSIVE_PRIMITIVES else 1
    return _map_elements(context, operands, get_template(name, operands[0].dtype).format, cost)


def _lower_conversion(context: Context, operand: Tensor) -> Tensor:
    return _map_elements(context, [operand], lambda value: format_conversion(value, operand.dtype, context.aval.dtype))


def _lower_bitcast(context: Context, operand: Tensor) -> Tensor:
    if operand.dtype.itemsize != context.aval.dtype.itemsize:
        raise LoweringError("no lowering rule for primitive bitcast_convert_type between widths")
    return _map_elements(context, [operand], f"bitcast<{get_c_type(context.aval.dtype)}>({{0}})".format)


def _lower_select(context: Context, *operands: Tensor) -> Tensor:
    def format_select(selector: str, *cases: str) -> str:
        return "".join(f"{selector} <= {position} ? {case} : " for position, case in enumerate(cases[:-1])) + cases[-1]

    return _map_elements(context, operands, format_select)


def _lower_round(context: Context, operand: Tensor) -> Tensor:
    function = "round" if context.params["rounding_method"] == lax.RoundingMethod.AWAY_FROM_ZERO else "rint"
    return _map_elements(context, [operand], f"{function}({{0}})".format)


def _lower_integer_pow(context: Context, operand: Tensor) -> Tensor:
    """Exponentiation by squaring."""
    exponent = context.params["y"]
    dtype = operand.dtype

    def format_power(base: str) -> str:
        product = format_literal(1, dtype)
        for bit in reversed(f"{abs(exponent):b}"):
            if bit == "1":
                product = emit_arithmetic(context.writer, "mul", dtype, product, base)
            base = emit_arithmetic(context.writer, "mul", dtype, base, base)
        return f"1 / {product}" if exponent < 0 else product

    return _map_elements(context, [operand], format_power, EXPENSIVE_COST if exponent < 0 else 1)


def _lower_polynomial(context: Context, *operands: Tensor) -> Tensor:
    """Horner's method. The operands are the argument and the coefficients, from degree 0."""
    emit_scalar = functools.partial(emit_arithmetic, context.writer)
    dtype = context.aval.dtype

    def format_polynomial(argument: str, *coefficients: str) -> str:
        return functools.reduce(
            lambda total, coefficient: emit_scalar(
                "add", dtype, emit_scalar("mul", dtype, total, argument), coefficient
            ),
            reversed(coefficients),
        )

    return _map_elements(context, operands, format_polynomial, EXPENSIVE_COST)


RULES: dict[str, Callable[..., Tensor]] = {
    **{name: functools.partial(_lower_template, name) for name in TEMPLATES},
    "convert_element_type": _lower_conversion,
    "bitcast_convert_type": _lower_bitcast,
    "select_n": _lower_select,
    "round": _lower_round,
    "integer_pow": _lower_integer_pow,
    "polynomial": _lower_polynomial,
}
