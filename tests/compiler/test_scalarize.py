"""Scalarized functions against plain `vmap`."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from jaxlearn.compiler.scalarize import (
    MAX_SCALAR_COUNT,
    ScalarizedFunction,
    insert_fusion_barrier,
    split_into_rows,
    stack_rows,
)

MATRIX = np.arange(12, dtype=np.float32).reshape(3, 4) / 7
LARGE_TABLE = np.arange(60, dtype=np.float32).reshape(5, 3, 4)

# Each takes a vector `x`, a matrix `m` and an index `i`, which may be negative or out of range.
FUNCTIONS = {
    "softmax": lambda x, m, i: jax.nn.softmax(3 * jnp.tanh(x)) + jax.nn.logsumexp(m),
    "reductions": lambda x, m, i: (m.sum(0), m.max(1), m.prod(), x.min(), (m > 0).any(1), (x > 0).all(), m.std()),
    "products": lambda x, m, i: (x @ m, m @ m.T, x @ MATRIX, jnp.outer(x, x), jnp.einsum("ij,ij->i", m, m)),
    "rearrangements": lambda x, m, i: (
        m.T.reshape(2, 6)[::-1, 1:5:2],
        jnp.roll(x, 1),
        jnp.stack([x, -x], 1),
        *jnp.split(m, 2, 1),
        *x,
    ),
    "cumulative": lambda x, m, i: (jnp.cumsum(m, 0), jnp.cumprod(x), lax.cummax(m, 1, reverse=True)),
    "argmax": lambda x, m, i: (
        jnp.argmax(m.round(), 1),
        jnp.argmin(x.round()),
        jnp.argmax(jnp.log(x)),
        jnp.argmax(x > 0),
    ),
    "dynamic_slice": lambda x, m, i: (
        x[i],
        m[i],
        m[:, i],
        m[i, -i],
        lax.dynamic_slice(m, (i, i), (2, 2)),
        x[jnp.array([2, 0])],
    ),
    "gather": lambda x, m, i: (jnp.asarray(LARGE_TABLE)[i, :, i], jnp.asarray(LARGE_TABLE)[2 * i, i, 1]),
    "scatter": lambda x, m, i: (
        x.at[i].add(1),
        m.at[i, 1].set(x[0]),
        x.at[i].max(0),
        m.at[i].mul(2),
        x.at[i].apply(jnp.sin),
    ),
    "control_flow": lambda x, m, i: (lax.cond(i > 0, jnp.sin, jnp.cos, x), lax.fori_loop(0, 3, lambda _, y: y * x, x)),
    "no_scalar_rule": lambda x, m, i: (jnp.sort(x), jnp.pad(x, 1), jnp.linalg.solve(m @ m.T + 4 * jnp.eye(3), x)),
    "large_arrays": lambda x, m, i: insert_fusion_barrier((jnp.tile(x, 20) + i, x * 2, i > 0))[::-1],
    "constants_and_empty_arrays": lambda x, m, i: (
        x,
        1.0,
        jnp.zeros(0),
        x[:0].sum(),
        jnp.eye(2),
        jax.nn.one_hot(i, 3),
        jnp.clip(x, 0, 1),
    ),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", FUNCTIONS)
def test_scalarized_function_equals_vmap(name):
    rng = np.random.default_rng(0)
    run_count = 32
    inputs = (
        *(rng.normal(size=(*s, run_count)).astype(np.float32) for s in [(3,), (3, 4)]),
        rng.integers(-4, 5, run_count, np.int32),
    )

    @jax.jit
    def run_scalarized(*inputs):
        function = ScalarizedFunction(FUNCTIONS[name], *(array[..., 0] for array in inputs), fuse=True)
        return stack_rows(
            function.output_shapes, jax.vmap(function, -1, -1)(*split_into_rows(inputs, MAX_SCALAR_COUNT)), run_count
        )

    expected = jax.jit(jax.vmap(FUNCTIONS[name], -1, -1))(*inputs)
    for actual, expected_array in zip(*map(jax.tree.leaves, (run_scalarized(*inputs), expected)), strict=True):
        assert actual.dtype == expected_array.dtype
        np.testing.assert_allclose(actual, expected_array, rtol=2e-5, atol=2e-6)


@pytest.mark.slow
@pytest.mark.parametrize("size", [5, 16, 37, 300])
def test_scalarized_function_on_large_arrays_with_runs_last_equals_vmap(size):
    def apply_operations(x, m, i):
        indices = jnp.argmax(x.round()), jnp.argmin(m.round(), 1), jnp.argmax(jnp.log(x)), jnp.argmax(x > 1)
        reductions = x.sum(), m.sum(), m.max(0), m.min(1), jnp.tanh(1 + x * x).prod(), (x > 2).any(), (m < 2).all(1)
        return (
            *indices,
            *reductions,
            jax.nn.softmax(x),
            m.reshape(-1, 3)[1:] * i,
            x[i],
            jnp.sort(x),
            jnp.arange(size) == i,
        )

    rng = np.random.default_rng(size)
    run_count = 32
    inputs = (
        *(rng.normal(size=(2, *s, run_count)).astype(np.float32) for s in [(size,), (3, size)]),
        np.full((2, run_count), 3),
    )

    def run_point(*inputs):
        function = ScalarizedFunction(
            apply_operations, *(x[..., 0] for x in inputs), max_scalar_count=4, fuse=True, runs_last=True
        )
        return stack_rows(function.output_shapes, jax.vmap(function, -1, -1)(*split_into_rows(inputs, 4)), run_count)

    expected = jax.jit(jax.vmap(jax.vmap(apply_operations, -1, -1)))(*inputs)
    for actual, expected_array in zip(jax.jit(jax.vmap(run_point))(*inputs), expected, strict=True):
        assert actual.dtype == expected_array.dtype
        np.testing.assert_allclose(actual, expected_array, rtol=1e-4, atol=3e-5)


def test_scalarized_function_hoists_operations_on_captured_values():
    def run_loop(table, x):
        step = ScalarizedFunction(lambda y: y / jnp.exp(table).max(), x)
        return lax.fori_loop(0, 10, lambda _, rows: step(rows), [x])

    body = next(e for e in jax.make_jaxpr(run_loop)(MATRIX, 1.0).eqns if e.primitive.name == "scan")
    assert "div" in str(body) and "exp" not in str(body)
