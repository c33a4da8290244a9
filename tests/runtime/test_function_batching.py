"""`BatchedFunction` against NumPy, for each chunk shape and engine."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from jaxlearn.compiler.tile_context import LANE_AXIS, get_current_tile
from jaxlearn.runtime.engines import select_placement
from jaxlearn.runtime.function_batching import BatchedFunction

MATRIX = np.arange(6.0).reshape(2, 3) / 7


def apply_power(matrix, element):
    """The trip count differs between elements."""
    product = matrix @ element["vector"]
    power = lax.fori_loop(0, element["exponent"], lambda _, value: value * product, jnp.ones(2))
    return power, element["exponent"] + 1


def make_elements(count):
    generator = np.random.default_rng(count)
    return {"vector": generator.normal(size=(count, 3)), "exponent": generator.integers(5, size=count)}


def check_outputs(function, elements, **options):
    power, successor = function(elements, **options)
    np.testing.assert_allclose(power, (elements["vector"] @ MATRIX.T) ** elements["exponent"][:, None], atol=1e-12)
    np.testing.assert_array_equal(successor, elements["exponent"] + 1)
    assert power.flags.writeable


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"element_count": 1},
        {"element_count": 5, "is_element_slow": True},
        {"max_lane_count": 1},
        {"output_bytes": 2**20},
    ],
    ids=str,
)
def test_batched_function_any_element_count_compiles_once_and_matches_numpy(options, compilations):
    function = BatchedFunction(apply_power, (MATRIX,), make_elements(1), **options)
    check_outputs(function, make_elements(1))
    compilations.clear()
    for count in (63, 65, 2100):
        check_outputs(function, make_elements(count), threads=3)
    assert compilations == []


def test_batched_function_on_generated_kernel_matches_numpy(kernel_engine):
    placement = select_placement(kernel_engine, 1, 1)
    function = BatchedFunction(apply_power, (MATRIX,), make_elements(1), placement=placement)
    for count in (1, 70_000):
        check_outputs(function, make_elements(count))


def test_batched_function_progress_sums_to_element_count():
    counts = []
    BatchedFunction(apply_power, (MATRIX,), make_elements(1))(make_elements(5000), on_progress=counts.append)
    assert sum(counts) == 5000


def get_tile_maximum(value):
    assert get_current_tile().lane_count == 4
    return lax.pmax(value, LANE_AXIS)


def test_batched_function_lanes_of_a_tile_share_a_named_axis():
    values = np.arange(6.0)
    function = BatchedFunction(get_tile_maximum, (), values, max_lane_count=4)
    np.testing.assert_array_equal(function(values), [3, 3, 3, 3, 5, 5])


def test_batched_function_tile_function_receives_elements_on_last_axis():
    vectors = make_elements(200)["vector"]
    function = BatchedFunction(jax.nn.relu, (MATRIX,), vectors, tile_function=jnp.matmul)
    np.testing.assert_allclose(function(vectors), vectors @ MATRIX.T, atol=1e-14)
