"""Support for the primitives with which Equinox builds diffrax's loops and runtime checks."""

from collections.abc import Callable

import jax

from jaxlearn.compiler.jaxpr_ir import Operation, Program, interpret_operations
from jaxlearn.core.types import PyTree

SELF_LOWERING_PRIMITIVES = frozenset(
    {
        "maybe_set",
        "nonbatchable",
        "nondifferentiable_backward",
        "nontraceable",
        "select_if_vmap",
        "unvmap_all",
        "unvmap_any",
        "unvmap_max",
    }
)
"""The `impl` of each of these is a JAX function that computes it."""

ERROR_CHECK_NAME = "branched_error_if_impl"


def call_without_error_checks(function: Callable[[], PyTree]) -> PyTree:
    """`function()`, without the `equinox.error_if` checks outside its loops. The caller must know that they pass.

    A check is a host callback, which a generated kernel cannot make and JAX's persistent cache cannot store.
    """
    jaxpr, shapes = jax.make_jaxpr(function, return_shape=True)()
    program = Program(jaxpr, identity_calls=[ERROR_CHECK_NAME])
    arrays = program.evaluate_invariants()
    interpret_operations(program.loop_operations, arrays, Operation.bind_primitive)
    return jax.tree.unflatten(jax.tree.structure(shapes), [arrays[value] for value in program.outputs])
