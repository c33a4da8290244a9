"""Each lowering rule against XLA, on arrays in registers and in memory."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.extend.core import primitives

from jaxlearn.compiler.cuda import elementwise, memory
from jaxlearn.compiler.cuda.decompositions import DECOMPOSITIONS
from jaxlearn.compiler.cuda.rules import LOWERING_RULES
from jaxlearn.compiler.jaxpr_ir import Program
from jaxlearn.runtime.kernels.device import KernelError
from jaxlearn.runtime.kernels.launch import get_generated_kernel
from tests.compiler.cuda.harness import (
    MappedFunction,
    assert_matches_xla,
    run_generated,
    sample_edge_values,
    sample_small_integers,
)

INTEGER_DTYPES = ["int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "uint64"]
DTYPES = ["bool", *INTEGER_DTYPES, "float32", "float64"]
SHAPES = pytest.mark.parametrize("shape", [(3, 4), (7, 9)], ids=["registers", "memory"])
INEXACT_PRIMITIVES = {*elementwise.MATH_FUNCTIONS, "atan2", "logistic", "pow", "fma", "fmuladd"}


def apply_template(name, *operands):
    if name == "add_any":
        return primitives.add_jaxvals_p.bind(*operands)
    if name.endswith("_to"):
        return getattr(primitives, f"{name}_p").bind(*operands)
    return getattr(lax, f"bitwise_{name}" if name in ("and", "or", "xor", "not") else name)(*operands)


def apply_templates(names, *operands):
    results = {}
    for name in names:
        for kinds, template in elementwise.TEMPLATES[name].items():
            is_defined = name == "add_any" or hasattr(primitives, f"{name}_p")  # Some are new in JAX 0.12.
            if operands[0].dtype.kind in kinds and is_defined:
                operand_count = sum(f"{{{position}}}" in template for position in range(3))
                results[name] = apply_template(name, *operands[:operand_count])
    return results


def apply_exact_operations(x, y, z):
    results = apply_templates(sorted(elementwise.TEMPLATES.keys() - INEXACT_PRIMITIVES), x, y, z)
    results |= {f"to {dtype}": lax.convert_element_type(x, dtype) for dtype in DTYPES}
    results["select"] = lax.select(x > y, y, z)
    results["select_n"] = lax.select_n((x > y).astype(np.int32) + (y > z), x, y, z)
    if x.dtype != bool:
        results["bitcast"] = lax.bitcast_convert_type(x, f"u{x.dtype.itemsize}")
        results |= {f"power {n}": lax.integer_pow(x, n) for n in (0, 2, 3, 5)}
    if x.dtype.kind == "f":
        results |= {f"round {method}": lax.round(x, method) for method in lax.RoundingMethod}
        results["signed zeros"] = jnp.signbit(jnp.nan_to_num(jnp.stack([-x, abs(x), lax.sign(x), jnp.ceil(x)])))
        del results["nextafter"]
        results["nextafter bits"] = lax.bitcast_convert_type(jnp.nan_to_num(lax.nextafter(x + 3, y)), f"u{x.itemsize}")
    return results


@pytest.mark.slow
@pytest.mark.parametrize("dtype", DTYPES)
def test_exact_elementwise_rules_match_xla(kernel_device, dtype):
    rng = np.random.default_rng(DTYPES.index(dtype))
    operands = [np.concatenate([sample_edge_values(rng, dtype) for _ in range(30)]) for _ in range(3)]
    assert_matches_xla(kernel_device, apply_exact_operations, *operands, ulps=1)


def apply_inexact_operations(x, y, z):
    results = apply_templates(sorted(INEXACT_PRIMITIVES), x, y, z)
    bounded = jnp.clip(x, -2, 2)
    quantile = jax.scipy.special.ndtri(0.5 + bounded / 5)
    return results, x**-2, lax.pow(x, jnp.clip(y, -3, 3).astype(np.int32)), quantile, jax.scipy.special.ndtr(bounded)


@pytest.mark.slow
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_transcendental_rules_match_xla(kernel_device, dtype):
    rng = np.random.default_rng(0)
    operands = [np.concatenate([sample_edge_values(rng, dtype) for _ in range(10)]) for _ in range(3)]
    assert_matches_xla(kernel_device, apply_inexact_operations, *operands, ulps=100)


def apply_rearrangements(x):
    rows, columns = x.shape
    return [
        x.T,
        x.reshape(columns, 1, rows)[:, 0],
        (x + 1).reshape(columns, rows),
        lax.reshape(x, (rows * columns,), (1, 0)),
        x[::-1, 1::2],
        x[1:, :1] * x[:1, 1:],
        jnp.broadcast_to(x[0], (2, 3, columns)),
        x + lax.broadcasted_iota(x.dtype, x.shape, 1),
        jnp.concatenate([x, x[:0], -x[:1]]),
        jnp.stack([x[0], x[1]], 1),
        jnp.unstack(x, axis=1),
        jnp.split(x, [1, 1, 3], 1),
        jnp.tile(x, (2, 1)),
        lax.pad(x, x[0, 0], [(1, -1, 0), (-1, 2, 1)]),
        lax.pad(x[:0], x[0, 0], [(1, 1, 0), (0, 0, 0)]),
        jnp.empty(x.shape).at[:].set(x),
        jnp.tril(x),
        jax.device_put(x),
    ]


@pytest.mark.slow
@SHAPES
def test_rearrangement_rules_match_xla(kernel_device, shape):
    assert_matches_xla(
        kernel_device, apply_rearrangements, sample_edge_values(np.random.default_rng(0), "float32", shape)
    )


@pytest.mark.parametrize(
    ("transform", "repeat_count"),
    [(lambda x: x.reshape(8, 5).T.ravel(), 14), (lambda x: lax.pad(x, x[-1], [(1, -1, 0)]), 7), (jnp.flip, 601)],
    ids=["reshape", "pad", "reverse"],
)
def test_source_size_is_linear_in_chained_rearrangements(kernel_device, transform, repeat_count):
    def apply_repeatedly(x):
        return functools.reduce(lambda y, _: transform(y), range(repeat_count), x)

    x = sample_small_integers(np.random.default_rng(0), (40,))
    assert len(get_generated_kernel(MappedFunction(apply_repeatedly, (), [x[0]], 1)).source) < 50_000
    expected = jax.vmap(apply_repeatedly)(x)  # Not under jit, where XLA takes minutes to compile the reshapes.
    np.testing.assert_array_equal(run_generated(kernel_device, apply_repeatedly, x), expected)


def reduce_floats(x):
    results = [jnp.sort(x, 0), jnp.argsort(x, 1), lax.sort((x[0], x[1], x[2]), num_keys=2), lax.top_k(x, 2)]
    results += [function(x, axis) for function in (jnp.max, jnp.min, jnp.argmax, jnp.argmin) for axis in (0, 1, None)]
    return (
        results,
        lax.cummax(x, 1),
        lax.cummin(x, 0, reverse=True),
        x[:0].sum(0),
        x[:0].cumsum(0),
        jnp.searchsorted(jnp.sort(x[0]), x[1]),
    )


def reduce_integers(x):
    results = [
        function(x, axis) for function in (jnp.sum, jnp.prod, jnp.max, jnp.min, jnp.argmax) for axis in (0, None)
    ]
    results += [function(x, (1,)) for function in (lax.reduce_and, lax.reduce_or, lax.reduce_xor)]
    results += [(x > 0).any(0), (x > 0).all(1), (x > 0).max(0), (x > 0).min(0), lax.top_k(x, 3)]
    return results, lax.cumsum(x.ravel()), lax.cumprod(x, 1, reverse=True), x @ x.T, (x > 0) @ (x < 0).T


def multiply_matrices(x):
    cube = jnp.stack([x, x[::-1]])
    products = x.T @ x, x @ x[0], jnp.einsum("bij,bkj->bik", cube, cube), jnp.einsum("ibj,jb->bi", cube, x.T)
    return (
        products,
        jnp.tensordot(x, x),
        jnp.matmul(x, x.T, preferred_element_type=np.float64),
        x.sum(1),
        lax.cumlogsumexp(x),
    )


@pytest.mark.slow
@SHAPES
def test_reduction_rules_match_xla(kernel_device, shape):
    rng = np.random.default_rng(1)
    assert_matches_xla(kernel_device, reduce_floats, sample_edge_values(rng, "float64", shape))
    assert_matches_xla(kernel_device, reduce_integers, sample_edge_values(rng, "int32", shape))
    assert_matches_xla(kernel_device, multiply_matrices, sample_small_integers(rng, shape), ulps=4)


def test_long_float32_sum_is_accurate(kernel_device):
    values = np.full((2, 100_000), 0.1, np.float32)
    np.testing.assert_allclose(run_generated(kernel_device, jnp.sum, values), values.sum(1, np.float64), rtol=1e-7)


def index_dynamically(x, indices):
    i = indices[0]
    j = indices[1]
    results = {
        "slice": lax.dynamic_slice(x, (i, j), (2, 3), allow_negative_indices=False),
        "row": x[i],
        "update": lax.dynamic_update_slice(x, -x[:2, :2], (i, j), allow_negative_indices=False),
        "large update": lax.dynamic_update_slice(x, x[1:, ::-1], (i, j)),
        "batched gather": jnp.take_along_axis(x, indices[: len(x), None], 1),
        "batched scatter": jax.vmap(lambda row, k: row.at[k].add(1))(x, indices[: len(x)]),
        "many updates": x[0].at[jnp.tile(indices, 5)].add(1),
    }
    for mode in ("clip", "fill"):
        options = {"mode": mode, "wrap_negative_indices": False}
        results[f"rows {mode}"] = x.at[indices].get(**options)
        results[f"entries {mode}"] = x.at[indices, indices[::-1]].get(**options)
        results[f"columns {mode}"] = x.at[1:, indices[:2]].get(**options)
        results[f"set {mode}"] = x.at[i].set(x[0], **options), x.at[i, j].set(9, **options)
        for name in ("add", "subtract", "multiply", "min", "max"):
            results[f"{name} {mode}"] = getattr(x.at[indices[:3], 1:3], name)(x[:3, :2], **options)
    return results


@pytest.mark.slow
@SHAPES
@pytest.mark.parametrize("dtype", ["int32", "uint32", "int64"])
def test_indexing_rules_with_negative_and_out_of_range_indices(kernel_device, shape, dtype):
    rng = np.random.default_rng(2)
    indices = sample_small_integers(rng, (8,), -3, 11, np.int64).astype(dtype)
    indices = np.where(rng.random(indices.shape) < 0.1, sample_edge_values(rng, "int32", (8,)).astype(dtype), indices)
    assert_matches_xla(kernel_device, index_dynamically, sample_small_integers(rng, shape), indices)


def run_control_flow(x, count):
    def swap_and_update(state):
        position, first, second = state
        return position + 1, second.at[position, 0].add(first[0, 1]), first.T.reshape(x.shape)

    def accumulate_row(total, row):
        return total + row, (total * row, row.sum())

    return [
        lax.while_loop(lambda state: state[0] < count, swap_and_update, (0, x, x)),
        lax.scan(accumulate_row, x[0], x),
        lax.scan(accumulate_row, x[0], x, reverse=True, unroll=2),
        lax.scan(accumulate_row, x[0], x[:0]),
        lax.cond(count > 1, lambda: x.at[0].set(1), lambda: x[::-1]),
        lax.switch(
            count, [jnp.negative, lambda y: y, lambda y: lax.fori_loop(0, count, lambda i, z: z + y[i, 0], y)], x
        ),
        jax.checkpoint(lambda y: y * y)(x),
        jax.grad(lambda y: jax.nn.relu(y).sum() * y[0, 0])(x),
    ]


@pytest.mark.slow
@SHAPES
def test_control_flow_rules_match_xla(kernel_device, shape):
    rng = np.random.default_rng(3)
    counts = sample_small_integers(rng, (), -1, 6, np.int64)
    assert_matches_xla(kernel_device, run_control_flow, sample_small_integers(rng, shape), counts)


@SHAPES
def test_vmapped_loops_stop_separately_for_each_row(kernel_device, shape):
    def add_until_limit(value, row):
        return lax.while_loop(
            lambda state: state[0] < row[0], lambda state: (state[0] + 1, state[1] + row), (value, row)
        )

    def run_loops(x):
        return jax.vmap(add_until_limit)(x[:, 1], x), jax.vmap(jax.vmap(add_until_limit, (0, None)))(x, x)

    assert_matches_xla(kernel_device, run_loops, sample_small_integers(np.random.default_rng(5), shape))


def test_every_lowering_rule_has_a_test():
    floats = np.ones((3, 4), np.float32)
    integers = np.ones(8, np.int32)
    calls = [
        *((function, *[floats] * 3) for function in (apply_exact_operations, apply_inexact_operations)),
        (apply_exact_operations, *[integers] * 3),
        *((function, floats) for function in (apply_rearrangements, reduce_floats, multiply_matrices)),
        (reduce_integers, floats.astype(np.int32)),
        (index_dynamically, floats, integers),
        (run_control_flow, floats, 1),
    ]
    with jax.enable_x64(True):
        used = set().union(*(Program(jax.make_jaxpr(function)(*inputs)).primitive_names for function, *inputs in calls))
    missing = {*LOWERING_RULES, *DECOMPOSITIONS} - used - memory.RULES.keys()
    assert {name for name in missing if hasattr(primitives, f"{name.replace('-', '_')}_p")} == set()


@pytest.mark.slow
def test_work_on_constants_needs_no_lowering_rule(kernel_device):
    def apply_inverse(matrix, vector):
        noise = jax.random.normal(jax.random.key(0), (40,))
        return lax.fori_loop(0, 3, lambda _, x: jnp.linalg.inv(matrix) @ x + noise, vector)

    rng = np.random.default_rng(4)
    matrix = rng.normal(size=(40, 40)) + 20 * np.eye(40)
    assert_matches_xla(kernel_device, apply_inverse, rng.normal(size=(3, 40)), constants=(matrix,), ulps=100)


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (jnp.linalg.cholesky, "primitive cholesky"),
        (lambda x: x.astype(np.float16).astype(np.float32), "dtype float16"),
        (lambda x: x.at[0].apply(jnp.sin), "scatter with a function"),
        (functools.partial(lax.bitcast_convert_type, new_dtype=np.uint8), "between widths"),
    ],
)
def test_missing_lowering_rule_raises_with_its_name(kernel_device, function, cause):
    with pytest.raises(KernelError, match=f"no lowering rule for .*{cause}"):
        run_generated(kernel_device, function, np.ones((1, 2, 2), np.float32))
