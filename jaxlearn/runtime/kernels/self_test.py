"""A known-answer test of the generator, the compiler and a device, run before the device's first job."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxlearn.compiler.cuda.memory import store_strided
from jaxlearn.core.types import PyTree
from jaxlearn.runtime import prng
from jaxlearn.runtime.kernels.device import KernelDevice, KernelError
from jaxlearn.runtime.kernels.launch import ADDRESS, COUNT, BoundKernel

THREAD_COUNT = 77
STEP_COUNT = 5
TABLE_SIZE = 41
SCHEDULE = prng.compute_key_schedule((0x13198A2E, 0x03707344))


@dataclass(frozen=True)
class _HashIntoTable:
    """Each step adds one word of a hash to the table entry that the other selects. The sums are exact in float32."""

    def get_input_shapes(self) -> tuple[PyTree, PyTree, PyTree]:
        return (), (ADDRESS, COUNT), ()

    def __call__(
        self, constants: PyTree, arguments: PyTree, thread_index: jax.Array, state: PyTree
    ) -> tuple[PyTree, PyTree]:
        output, step_count = arguments

        def add_word(step_index: jax.Array, table: jax.Array) -> jax.Array:
            index_word, value_word = prng.hash_threefry(SCHEDULE, thread_index, step_index)
            return table.at[lax.rem(index_word, np.uint32(TABLE_SIZE))].add((value_word >> 16).astype(np.float32))

        table = lax.fori_loop(np.uint32(0), step_count, add_word, jnp.zeros(TABLE_SIZE, np.float32))
        return (), store_strided(output, thread_index, table, THREAD_COUNT)


def compute_expected_table() -> np.ndarray:
    """The kernel's output, by NumPy."""
    threads, steps = np.indices((THREAD_COUNT, STEP_COUNT), np.uint32)
    index_word, value_word = prng.hash_threefry(SCHEDULE, threads, steps)
    table = np.zeros((TABLE_SIZE, THREAD_COUNT), np.float32)
    np.add.at(table, (index_word % TABLE_SIZE, threads), value_word >> 16)
    return table


def run_self_test(device: KernelDevice) -> None:
    expected = compute_expected_table().ravel()
    with device.open_stream() as stream:
        output = stream.allocate_memory(expected.nbytes)
        BoundKernel(_HashIntoTable()).prepare_launches(device, stream, THREAD_COUNT)(THREAD_COUNT, (output, STEP_COUNT))
        (output_bytes,) = stream.copy_to_host([(output, expected.nbytes)])
        wrong_count = np.count_nonzero(output_bytes.view(np.float32) != expected)
    if wrong_count:
        raise KernelError(f"the known-answer test gave {wrong_count:,} wrong values of {expected.size:,}")
