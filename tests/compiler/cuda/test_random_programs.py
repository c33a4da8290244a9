"""Seeded random programs with loops, branches, aliasing and in-place updates, against XLA."""

import os

import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from jaxlearn.compiler.cuda.kernel import generate_kernel
from jaxlearn.runtime.kernels.launch import COUNT
from tests.compiler.cuda.harness import assert_matches_xla, sample_edge_values, sample_small_integers

PROGRAM_COUNT = int(os.environ.get("JAXLEARN_RANDOM_PROGRAMS", 12))
MAX_DEPTH = 2

# Each maps two square arrays and an index, which may be out of range, to an array like them.
OPERATIONS = [
    lambda x, y, i: x + y,
    lambda x, y, i: x * y - 3,
    lambda x, y, i: jnp.maximum(x, y.T),
    lambda x, y, i: x.T,
    lambda x, y, i: x[::-1],
    lambda x, y, i: x,
    lambda x, y, i: x.ravel().at[i].set(y[0, 1]).reshape(x.shape),
    lambda x, y, i: x.at[i].add(y[i]),
    lambda x, y, i: x.at[i, i + 1].set(y[i - 1, 0]),
    lambda x, y, i: lax.dynamic_update_slice(x, y[1:], (i, i)),
    lambda x, y, i: lax.dynamic_update_slice(x, x[:, 1:], (i, i)),
    lambda x, y, i: x - y[i][None],
    lambda x, y, i: x + y.max(1, keepdims=True),
    lambda x, y, i: jnp.where(x > y, x / 2 if x.dtype.kind == "f" else x // 2, y),
    lambda x, y, i: jnp.concatenate([x[2:], y[:2]]),
]


def run_random_block(rng, arrays, index, depth):
    """Apply random operations to a growing pool of arrays, and return three of them."""
    pool = list(arrays)

    def choose_arrays(count):
        return [pool[position] for position in len(pool) - 1 - rng.integers(min(len(pool), 5), size=count)]

    for _ in range(rng.integers(3, 7)):
        statement_type = rng.integers(8) if depth < MAX_DEPTH else None
        seeds = rng.integers(2**32, size=2)
        captured = choose_arrays(1)

        def run_inner_block(seed, inner_index, carry, captured=captured):
            return run_random_block(np.random.default_rng(seed), [*captured, *carry], inner_index, depth + 1)

        if statement_type in (0, 1):
            body = lambda i, carry, seed=seeds[0], run=run_inner_block: run(seed, index - i, carry)  # noqa: E731
            pool += lax.fori_loop(0, index % 4 if statement_type else 2, body, choose_arrays(3))
        elif statement_type == 2:
            branches = [lambda carry, seed=seed, run=run_inner_block: run(seed, index, carry) for seed in seeds]
            pool += lax.cond(index % 2 == 0, *branches, choose_arrays(3))
        else:
            pool.append(OPERATIONS[rng.integers(len(OPERATIONS))](*choose_arrays(2), index))
    return choose_arrays(3)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(PROGRAM_COUNT))
def test_random_program_matches_xla(kernel_device, seed):
    rng = np.random.default_rng(seed)
    size = (6, 7, 3)[seed % 3]
    if seed % 4:
        inputs = [sample_edge_values(rng, "int32", (size, size)) for _ in range(3)]
    else:
        inputs = [sample_small_integers(rng, (size, size), -2, 3, np.float64) for _ in range(3)]
        inputs[0][::3, 0, 1] = np.nan
        inputs[1][::4, 2, 0] = np.inf

    def run_program(constant, x, y, index):
        program_rng = np.random.default_rng(seed)
        arrays = run_random_block(program_rng, [jnp.asarray(constant), x, y], index, 0)
        return run_random_block(program_rng, arrays, index, 0)

    indices = sample_small_integers(rng, (), -9, 10, np.int64)
    assert_matches_xla(
        kernel_device, run_program, *inputs[:2], indices, constants=(inputs[2][0],), ulps=64 * (not seed % 4)
    )


def test_large_state_is_updated_in_place():
    def update_table(constants, step_count, thread_index, table):
        def swap_rows(step, table):
            first = table[step]
            second = table[thread_index]
            return table.at[step].set(second + 1).at[thread_index].set(first)

        return lax.fori_loop(np.uint32(0), step_count, swap_rows, table), ()

    table = np.zeros((1000, 2), np.float32)
    kernel = generate_kernel(update_table, (), COUNT, table)
    assert kernel.workspace_bytes == table.nbytes
    assert "< 1000;" not in kernel.source
