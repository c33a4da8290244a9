"""Build a thread function into a loaded kernel, and launch it."""

from collections.abc import Callable
from typing import Protocol

import jax
import numpy as np

from jaxlearn.compiler.cuda.c_syntax import LoweringError
from jaxlearn.compiler.cuda.kernel import GeneratedKernel, generate_kernel
from jaxlearn.compiler.cuda.memory import ADDRESS_DTYPE
from jaxlearn.compiler.cuda.storage import WARP_SIZE
from jaxlearn.core.types import PyTree
from jaxlearn.runtime.compilation import build_once
from jaxlearn.runtime.engines import use_host_device
from jaxlearn.runtime.kernels.device import KernelDevice, KernelError, Stream, upload_array

ADDRESS = jax.ShapeDtypeStruct((), ADDRESS_DTYPE)
COUNT = jax.ShapeDtypeStruct((), np.uint32)


class ThreadProgram(Protocol):
    """A hashable `ThreadFunction` that knows its inputs' shapes. Equal ones share a kernel."""

    def __hash__(self) -> int: ...

    def get_input_shapes(self) -> tuple[PyTree, PyTree, PyTree]:
        """The shapes and dtypes of the constants, the arguments and the state."""

    def __call__(
        self, constants: PyTree, arguments: PyTree, thread_index: jax.Array, state: PyTree, /
    ) -> tuple[PyTree, PyTree]: ...


def get_generated_kernel(program: ThreadProgram) -> GeneratedKernel:
    return build_once(_generate_kernel, program)


class BoundKernel:
    """The kernel of `program` with its constants, for any device."""

    def __init__(self, program: ThreadProgram, constants: PyTree = ()) -> None:
        self.generated = generated = get_generated_kernel(program)
        invariants = []
        if generated.invariant_computation is not None:
            with jax.enable_x64(True):
                invariants = [np.asarray(array) for array in build_once(_compile_invariants, program)(constants)]
        self.workspace_bytes = generated.workspace_bytes
        self._program = program
        self._parameters, self._constant_memory = generated.pack_invariants(invariants)

    def prepare_launches(self, device: KernelDevice, stream: Stream, max_thread_count: int = 0) -> Callable[..., None]:
        """Return `launch_threads(thread_count, arguments)`, with zeroed state for up to `max_thread_count` threads."""
        function = build_once(_load_function, self._program, device)
        parameters = self._parameters.copy()
        if self._constant_memory.size:
            parameters["constants"] = upload_array(stream, self._constant_memory)
        if self.workspace_bytes:
            byte_count = -(-max_thread_count // WARP_SIZE) * WARP_SIZE * self.workspace_bytes
            parameters["workspace"] = workspace = stream.allocate_memory(byte_count)
            stream.clear_memory(workspace, byte_count)

        def launch_threads(thread_count: int, arguments: PyTree) -> None:
            assert thread_count <= max_thread_count or not self.workspace_bytes
            parameters["thread_count"] = thread_count
            for position, argument in enumerate(jax.tree.leaves(arguments)):
                parameters[f"argument{position}"] = argument
            if thread_count:
                stream.launch_kernel(function, parameters, thread_count)

        return launch_threads


def _generate_kernel(program: ThreadProgram) -> GeneratedKernel:
    try:
        with use_host_device():
            return generate_kernel(program, *program.get_input_shapes())
    except LoweringError as error:
        raise KernelError(str(error)) from error
    except Exception as error:  # A bug in the generator must not stop a job that XLA can run.
        raise KernelError(f"generating the kernel raised {type(error).__name__}: {error}") from error


def _compile_invariants(program: ThreadProgram) -> jax.stages.Compiled:
    computation = get_generated_kernel(program).invariant_computation
    assert computation is not None
    with use_host_device():
        return computation.lower().compile()


def _load_function(program: ThreadProgram, device: KernelDevice) -> object:
    return device.load_function(get_generated_kernel(program).source)
