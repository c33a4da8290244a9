"""Each way in which a value can share a buffer that is then overwritten, against XLA."""

import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from tests.compiler.cuda.harness import assert_matches_xla, sample_small_integers

SIZE = 40
"""Too large for registers."""


def update_aliased_arrays(x, count):
    offsets = iter(range(1, SIZE))

    def create_owned_array():
        """A permutation in a new buffer. The offset prevents common subexpression elimination."""
        offset = next(offsets)
        permutation = lax.rem(7 * lax.iota(np.int32, SIZE) + x[0] + offset, np.int32(SIZE))
        return jnp.concatenate([permutation[:1], permutation[1:]])

    def run_loop(body, initial):
        return lax.fori_loop(0, count, lambda _, carry: body(carry), initial)

    views = {
        "same array": lambda y: y,
        "elementwise": lambda y: y + 1,
        "reshape": lambda y: y.reshape(5, 8),
        "fused reshape": lambda y: (y + 1).reshape(5, 8),
        "broadcast": lambda y: lax.broadcast(y, (2,)),
        "slice": lambda y: y[1:],
        "dynamic slice": lambda y: lax.dynamic_slice(y, (count,), (SIZE - 2,)),
        "pad": lambda y: jnp.pad(y, 1),
        "gather operand": lambda y: y[x],
        "gather indices": lambda y: x[y],
    }
    results = {}
    for name, create_view in views.items():
        array = create_owned_array()
        results[f"{name} read after an update"] = create_view(array), array.at[count + 2].set(-1)

    updates = {
        "slice update reads its target": lambda y: lax.dynamic_update_slice(y, y[:-1], (1,)),
        "scatter updates read the target": lambda y: y.at[x].add(y),
        "scatter indices read the target": lambda y: y.at[y].add(x),
        "loop input is read later": lambda y: (run_loop(lambda z: z + 1, y), y),
        "loop captures its input": lambda y: run_loop(lambda z: z + y, y),
        "loop updates a captured array": lambda y: run_loop(lambda z: y.at[z[0]].add(1), x),
        "carries share an input": lambda y: run_loop(lambda pair: (pair[0] + 1, pair[1] * 2), (y, y)),
        "carries are swapped": lambda y: run_loop(lambda pair: pair[::-1], (y, x)),
        "registers are swapped": lambda y: run_loop(lambda pair: pair[::-1], (y[:2], x[:2])),
        "carry is reversed": lambda y: run_loop(lambda z: z[::-1] + 1, y),
        "carry is transposed": lambda y: run_loop(lambda z: z.reshape(5, 8).T.ravel(), y),
        "condition updates the carry": lambda y: lax.while_loop(
            lambda z: z.at[count].add(1).max() < SIZE + 3, lambda z: z + 1, y
        ),
        "branch updates an outer array": lambda y: (lax.cond(count > 1, lambda: y.at[count].set(-1), lambda: x), y),
    }
    return results | {name: update(create_owned_array()) for name, update in updates.items()}


@pytest.mark.slow
def test_in_place_updates_leave_other_values_unchanged(kernel_device):
    rng = np.random.default_rng(0)
    x = sample_small_integers(rng, (SIZE,), 0, SIZE, np.int32)
    assert_matches_xla(kernel_device, update_aliased_arrays, x, sample_small_integers(rng, (), 0, 4, np.int32))
