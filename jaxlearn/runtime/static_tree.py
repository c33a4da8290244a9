"""Partition a pytree into a hashable static part and its numbers, so that new values cause no recompilation."""

import functools
from collections.abc import Hashable, Iterable
from dataclasses import dataclass

import jax
import numpy as np
from jax.tree_util import PyTreeDef

from jaxlearn.core.errors import InputError
from jaxlearn.core.types import PyTree
from jaxlearn.runtime.fingerprint import Fingerprint, SeatShape, compute_fingerprint


@dataclass(frozen=True)
class StaticTree:
    """A pytree without the values of its dynamic leaves, which are its floats and arrays. It is a compilation key.

    Attributes:
        treedef: The structure.
        leaves: The shape and dtype of each dynamic leaf, and `(type, value)` for each static leaf, such as an int.
            The type distinguishes values that compare equal, such as `1` and `True`.
        fingerprint: The fingerprint of any user-defined code.
    """

    treedef: PyTreeDef
    leaves: tuple[jax.ShapeDtypeStruct | tuple[type, Hashable], ...]
    fingerprint: Fingerprint

    @classmethod
    def split_leaves(cls, tree: PyTree, seat_shapes: Iterable[SeatShape] = ()) -> tuple["StaticTree", list[np.ndarray]]:
        """The static part of `tree` and its dynamic leaves. `seat_shapes` is passed to `compute_fingerprint`."""
        leaves, treedef = jax.tree.flatten(tree)
        dynamic_leaves = [np.asarray(leaf) for leaf in leaves if _is_dynamic(leaf)]
        shapes = (_get_shape_struct(array.shape, array.dtype) for array in dynamic_leaves)
        abstract_leaves = tuple(next(shapes) if _is_dynamic(leaf) else (type(leaf), leaf) for leaf in leaves)
        static_tree = cls(treedef, abstract_leaves, compute_fingerprint(tree, seat_shapes))
        try:
            hash(static_tree)
        except TypeError as error:
            raise InputError(f"A rule's fields must be numbers, arrays or hashable values: {error}.") from None
        return static_tree, dynamic_leaves

    @property
    def dynamic_shapes(self) -> list[jax.ShapeDtypeStruct]:
        """The shapes and dtypes of the dynamic leaves."""
        return [leaf for leaf in self.leaves if isinstance(leaf, jax.ShapeDtypeStruct)]

    def join_leaves(self, dynamic_leaves: Iterable[object]) -> PyTree:
        """The inverse of `split_leaves`. `dynamic_leaves` may be arrays, tracers or `dynamic_shapes`."""
        remaining_leaves = iter(dynamic_leaves)
        leaves = [leaf[1] if isinstance(leaf, tuple) else next(remaining_leaves) for leaf in self.leaves]
        return jax.tree.unflatten(self.treedef, leaves)


_get_shape_struct = functools.lru_cache(1024)(jax.ShapeDtypeStruct)


def _is_dynamic(leaf: object) -> bool:
    return isinstance(leaf, float | np.floating | np.ndarray | jax.Array)
