"""Helpers for values that are NumPy float64 outside a JAX transformation and tracers inside one."""

from types import ModuleType

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike
from numpy.typing import ArrayLike

from jaxlearn.core.types import ActionVector, PyTree


def is_traced(tree: PyTree) -> bool:
    """Whether any leaf of `tree` is a tracer of `jit`, `vmap` or `grad`, whose value cannot be validated."""
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(tree))


def get_array_namespace(tree: PyTree) -> ModuleType:
    """`jax.numpy` if `tree` is traced, and otherwise `numpy`, which keeps float64 and compiles nothing."""
    return jnp if is_traced(tree) else np


def is_floating(leaf: object) -> bool:
    """Whether `leaf` is a Python float or has a floating-point dtype."""
    return isinstance(leaf, float) or (hasattr(leaf, "dtype") and jnp.issubdtype(leaf.dtype, jnp.floating))


def cast_floats[Tree](tree: Tree, dtype: DTypeLike = float) -> Tree:
    """Convert each floating-point leaf of `tree` to a JAX array of `dtype`, by default JAX's current float type."""
    return jax.tree.map(lambda leaf: jnp.asarray(leaf, dtype) if is_floating(leaf) else leaf, tree)


def copy_read_only(array: ArrayLike) -> np.ndarray:
    """An immutable float64 copy of `array`, unaffected by later writes to the original."""
    copy = np.array(array, dtype=np.float64)
    copy.flags.writeable = False
    return copy


def recompute_largest_probability(probabilities: ActionVector) -> ActionVector:
    """Replace the largest probability with 1 minus the sum of the others, whose absolute rounding error is smaller."""
    is_largest = jnp.arange(probabilities.size) == jnp.argmax(probabilities)
    return jnp.where(is_largest, 1 - jnp.where(is_largest, 0, probabilities).sum(), probabilities)
