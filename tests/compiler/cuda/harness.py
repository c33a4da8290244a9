"""Run a function for one element as a generated kernel, and compare it with XLA on the CPU."""

from collections.abc import Callable
from dataclasses import dataclass

import jax
import numpy as np

from jaxlearn.compiler.cuda.memory import load_strided, store_strided
from jaxlearn.runtime.engines import use_host_device
from jaxlearn.runtime.kernels.device import upload_array
from jaxlearn.runtime.kernels.launch import ADDRESS, BoundKernel

ELEMENT_COUNT = 70
"""Over two warps, the last of them partial."""


@dataclass(frozen=True, eq=False)
class MappedFunction:
    """A thread program that applies `function(*constants, *inputs)` to row `thread_index` of each input."""

    function: Callable
    constants: tuple
    inputs: list
    output_count: int

    def get_input_shapes(self):
        return self.constants, ([ADDRESS] * len(self.inputs), [ADDRESS] * self.output_count), ()

    def __call__(self, constants, arguments, thread_index, state):
        inputs = [load_strided(address, thread_index * x.size, x) for address, x in zip(arguments[0], self.inputs)]
        outputs = jax.tree.leaves(self.function(*constants, *inputs))
        return (), [store_strided(address, thread_index * x.size, x) for address, x in zip(arguments[1], outputs)]


def run_generated(device, function, *inputs, constants=()):
    with jax.enable_x64(True):
        rows = [jax.ShapeDtypeStruct(x.shape[1:], x.dtype) for x in inputs]
        shapes, treedef = jax.tree.flatten(jax.eval_shape(function, *constants, *rows))
    count = len(inputs[0])
    kernel = BoundKernel(MappedFunction(function, constants, rows, len(shapes)), constants)
    with device.open_stream() as stream:
        sizes = [count * shape.size * shape.dtype.itemsize for shape in shapes]
        outputs = [stream.allocate_memory(size) for size in sizes]
        kernel.prepare_launches(device, stream, count)(count, ([upload_array(stream, x) for x in inputs], outputs))
        buffers = stream.copy_to_host(list(zip(outputs, sizes)))
        arrays = [buffer.view(x.dtype).reshape(count, *x.shape).copy() for buffer, x in zip(buffers, shapes)]
    return jax.tree.unflatten(treedef, arrays)


def assert_matches_xla(device, function, *inputs, constants=(), ulps=0):
    """Integers must be equal, and floats within `ulps` roundings, with NaN and infinities at the same indices."""
    actual = run_generated(device, function, *inputs, constants=constants)
    with jax.enable_x64(True), use_host_device():
        run_xla = jax.jit(lambda constants, inputs: jax.lax.map(lambda row: function(*constants, *row), inputs))
        expected = jax.device_get(run_xla(constants, inputs))
    for (path, result), reference in zip(jax.tree.leaves_with_path(actual), jax.tree.leaves(expected), strict=True):
        message = jax.tree_util.keystr(path)
        if result.dtype.kind == "f":
            tolerance = ulps * float(np.finfo(result.dtype).eps)
            tiny = float(np.finfo(result.dtype).tiny)  # XLA flushes subnormal numbers to zero on the CPU.
            np.testing.assert_allclose(result, reference, tolerance, tolerance + tiny, err_msg=message, strict=True)
        else:
            np.testing.assert_array_equal(result, reference, err_msg=message, strict=True)


def sample_edge_values(rng, dtype, shape=()):
    """One array for each element: ordinary values, mixed with those at which C and XLA may disagree."""
    dtype = np.dtype(dtype)
    shape = (ELEMENT_COUNT, *shape)
    if dtype.kind == "b":
        return rng.random(shape) < 0.5
    if dtype.kind == "f":
        edges = [0, -0.0, 1, -1, 0.5, 2.5, -1.5, np.inf, -np.inf, np.nan, 255.5, 2**31, -(2**31), 2**32, 2**63, 2**64]
        ordinary = rng.normal(0, 3, shape)
    else:
        limits = np.iinfo(dtype)
        width = 8 * dtype.itemsize
        edges = [0, 1, 2, 7, width - 1, width, width + 1, limits.max, limits.min, -1 if limits.min else limits.max - 1]
        ordinary = rng.integers(limits.min, limits.max, shape, dtype)
    return np.where(rng.random(shape) < 0.6, rng.choice(np.array(edges, dtype), shape), ordinary).astype(dtype)


def sample_small_integers(rng, shape=(), low=-4, high=5, dtype=np.float32):
    """Values whose sums and products are exact in any order."""
    return rng.integers(low, high, (ELEMENT_COUNT, *shape)).astype(dtype)
