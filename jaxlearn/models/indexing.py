"""Read and write one row of every array in a pytree, such as one agent of a population, in constant time."""

import jax
import jax.numpy as jnp
from jax import lax

from jaxlearn.core.types import PyTree


def get_row(tree: PyTree, index: jax.Array) -> PyTree:
    """`leaf[index]` for each leaf. `index` must not be negative."""
    return jax.tree.map(
        lambda leaf: lax.dynamic_index_in_dim(leaf, index, 0, keepdims=False, allow_negative_indices=False), tree
    )


def set_row(tree: PyTree, index: jax.Array, row: PyTree) -> PyTree:
    """`leaf.at[index].set(row_leaf)` for each leaf, with type promotion. `index` must not be negative."""

    def set_leaf_row(leaf: jax.Array, row_leaf: jax.Array) -> jax.Array:
        if not leaf.size:
            return leaf
        dtype = jnp.result_type(leaf, row_leaf)
        return lax.dynamic_update_index_in_dim(
            leaf.astype(dtype), jnp.asarray(row_leaf, dtype), index, 0, allow_negative_indices=False
        )

    return jax.tree.map(set_leaf_row, tree, row)
