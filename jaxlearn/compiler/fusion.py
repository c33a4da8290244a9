"""Control loop fusion in XLA's CPU backend."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxlearn.core.types import AnyArray


def fuse_outputs(scalars: Sequence[jax.Array]) -> list[jax.Array]:
    """The same `scalars`, computed in one loop and stored to memory.

    XLA's CPU backend emits one loop for each output, and duplicates in each the work that they share. Its only loop
    with several outputs is a variadic reduction. So this reduces two copies of each scalar to one of them, which is
    an identity that LLVM then removes.
    """
    tracers: dict[int, jax.Array] = {id(scalar): scalar for scalar in scalars if isinstance(scalar, jax.core.Tracer)}
    # XLA allows one floating-point dtype in a reduction. Integers and booleans join the first group.
    float_dtypes = list(dict.fromkeys(x.dtype for x in tracers.values() if jnp.issubdtype(x.dtype, jnp.floating)))
    groups: dict[int, list[int]] = {}
    for key, scalar in tracers.items():
        groups.setdefault(float_dtypes.index(scalar.dtype) if scalar.dtype in float_dtypes else 0, []).append(key)
    for keys in groups.values():
        copies = [lax.broadcast(tracers[key], (2,)) for key in keys]
        initial_values = [np.zeros((), copy.dtype) for copy in copies]
        is_valid = jnp.ones(copies[0].shape, bool)
        tracers.update(zip(keys, lax.reduce([*copies, is_valid], [*initial_values, np.False_], _select_valid, (0,))))
    return [tracers.get(id(scalar), scalar) for scalar in scalars]


def materialize_array(array: AnyArray) -> jax.Array:
    """The same `array`, computed once and stored to memory, where XLA would fuse it into each consumer."""
    return jax.vmap(lambda scalar: fuse_outputs([scalar])[0])(array.ravel()).reshape(array.shape)


def _select_valid(left: Sequence[jax.Array], right: Sequence[jax.Array]) -> list[jax.Array]:
    """The reducer. The last entry of an operand is false if the operand is the reduction's initial value."""
    return [lax.select(right[-1], right_value, left_value) for left_value, right_value in zip(left, right)]
