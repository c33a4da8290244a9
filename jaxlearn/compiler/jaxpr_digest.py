"""A Merkle hash of a jaxpr: each value's hash covers its primitive, parameters and operands.

The digest does not depend on variable names, source locations, the order of independent equations or dead code.
Sweep manifests record digests, so any change to what is hashed invalidates existing stores. For that reason this walks
the jaxpr itself, and not the IR of jaxpr_ir.py, which inlines more calls and drops unused equations with effects.
"""

import hashlib
import os
from collections.abc import Callable, Sequence
from pathlib import Path

import jax
import numpy as np
from jax.extend import core
from numpy.typing import ArrayLike

from jaxlearn.compiler.jaxpr_ir import get_aval
from jaxlearn.core.types import AnyArray

# Primitives that only call a jaxpr, and the parameter that holds it.
CALL_PRIMITIVES = {"jit": "jaxpr", "custom_jvp_call": "call_jaxpr", "custom_vjp_call": "call_jaxpr"}
# JAX's own functions introduce these constants, so they are omitted from `constant_hashes`.
IDENTITY_ELEMENTS = (0, 1, np.inf, -np.inf)
LIBRARY_DIRECTORIES = (f"{Path(jax.__file__).parent}{os.sep}", f"{Path(__file__).parents[1]}{os.sep}")


class JaxprDigest:
    """Hashes a closed jaxpr, including its constants.

    Attributes:
        hexdigest: The SHA-256 digest.
        constant_hashes: The hashes of the distinct constants, which vary less between JAX versions than equations do.
        callbacks: The Python callables in equation parameters, whose behavior `hexdigest` does not cover.
        has_user_subjaxpr: Whether a nested jaxpr was traced from a function outside JAX and jaxlearn.
    """

    def __init__(self, closed_jaxpr: core.ClosedJaxpr) -> None:
        self.constant_hashes: set[str] = set()
        self.callbacks: list[Callable[..., object]] = []
        self.has_user_subjaxpr = False
        self._extra_root_hashes: list[str] = []
        self._is_in_jvp = False
        self.hexdigest = hash_values(self._hash_outputs(closed_jaxpr), self._extra_root_hashes)

    def _hash_outputs(self, closed_jaxpr: core.ClosedJaxpr, input_hashes: Sequence[str] | None = None) -> list[str]:
        jaxpr = closed_jaxpr.jaxpr
        if input_hashes is None:
            input_hashes = [hash_values(index, variable.aval) for index, variable in enumerate(jaxpr.invars)]
        hashes = dict(zip(jaxpr.invars, input_hashes, strict=True))
        hashes |= zip(jaxpr.constvars, map(self._hash_constant, closed_jaxpr.consts), strict=True)

        def get_hash(atom: core.Var | core.Literal) -> str:
            if isinstance(atom, core.Literal):
                return self._hash_constant(np.asarray(atom.val, get_aval(atom).dtype))
            return hashes[atom]

        for equation in jaxpr.eqns:
            hashes |= zip(equation.outvars, self._hash_equation(equation, list(map(get_hash, equation.invars))))
        return list(map(get_hash, jaxpr.outvars))

    def _hash_constant(self, value: AnyArray) -> str:
        array_hash = hash_array(value)
        if np.size(value) != 1 or np.asarray(value).item() not in IDENTITY_ELEMENTS:
            self.constant_hashes.add(array_hash)
        return array_hash

    def _hash_equation(self, equation: core.JaxprEqn, operand_hashes: list[str]) -> list[str]:
        name = equation.primitive.name
        if name in CALL_PRIMITIVES:
            body = equation.params[CALL_PRIMITIVES[name]]
            self.has_user_subjaxpr |= _is_from_user_source(body)
            if name == "custom_jvp_call" and _is_from_user_source(body) and not self._is_in_jvp:
                self._extra_root_hashes += self._hash_jvp(equation)
            return self._hash_outputs(body, operand_hashes)
        params = [(key, self._describe_param(value)) for key, value in sorted(equation.params.items())]
        equation_hash = hash_values(name, params, operand_hashes)
        if equation.effects:
            self._extra_root_hashes.append(equation_hash)
        return [f"{equation_hash}.{index}" for index in range(len(equation.outvars))]

    def _hash_jvp(self, equation: core.JaxprEqn) -> list[str]:
        """A custom JVP rule is traced only under differentiation, so the primal jaxpr omits its constants."""

        def apply_equation(*operands: jax.Array) -> list[jax.Array]:
            return equation.primitive.bind(*operands, **equation.primitive.get_bind_params(equation.params))

        def apply_jvp(*operands: jax.Array) -> tuple[list[jax.Array], ...]:
            return jax.jvp(apply_equation, operands, tuple(map(_make_tangent, operands)))

        self._is_in_jvp = True
        operand_types = [jax.ShapeDtypeStruct(aval.shape, aval.dtype) for aval in map(get_aval, equation.invars)]
        output_hashes = self._hash_outputs(jax.make_jaxpr(apply_jvp)(*operand_types))
        self._is_in_jvp = False
        return output_hashes

    def _describe_param(self, value: object) -> object:
        """A form of an equation parameter whose `repr` is the same in every process."""
        if isinstance(value, core.Jaxpr | core.ClosedJaxpr):
            self.has_user_subjaxpr |= _is_from_user_source(value)
            return self._hash_outputs(value)
        if isinstance(value, tuple | list):
            return list(map(self._describe_param, value))
        if isinstance(value, np.ndarray):
            return hash_array(value)
        if callable(value) and not isinstance(value, type):
            self.callbacks.append(value)
            return "callback"
        return repr(value)


def hash_values(*values: object) -> str:
    """The SHA-256 digest of the `repr` of `values`."""
    return hashlib.sha256(repr(values).encode()).hexdigest()


def hash_array(value: ArrayLike) -> str:
    """The digest of an array's dtype, shape and contents."""
    array = np.asarray(value)
    return hash_values(array.dtype.str, array.shape, hashlib.sha256(array.tobytes()).hexdigest())


def _make_tangent(primal: jax.Array) -> AnyArray:
    return primal if np.issubdtype(primal.dtype, np.inexact) else np.zeros(primal.shape, jax.dtypes.float0)


def _is_from_user_source(closed_jaxpr: core.ClosedJaxpr) -> bool:
    filename = closed_jaxpr.jaxpr.debug_info.func_filename
    return filename is None or not filename.startswith(LIBRARY_DIRECTORIES)
