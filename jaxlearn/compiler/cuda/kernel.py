"""Trace a function for one thread, and generate its kernel."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from importlib import resources

import jax
import numpy as np

from jaxlearn.compiler.cuda.c_syntax import flatten_index, get_c_type
from jaxlearn.compiler.cuda.context import Frame
from jaxlearn.compiler.cuda.emitter import assign_variables, emit_region, read_variable
from jaxlearn.compiler.cuda.memory import ADDRESS_DTYPE
from jaxlearn.compiler.cuda.regions import NestedProgram, Region
from jaxlearn.compiler.cuda.storage import WARP_SIZE, Storage
from jaxlearn.compiler.cuda.tensors import Tensor, create_tensor, fits_registers
from jaxlearn.compiler.cuda.writer import SourceWriter
from jaxlearn.compiler.jaxpr_ir import Value
from jaxlearn.core.types import AnyArray, PyTree

KERNEL_NAME = "run_threads"
THREAD_INDEX = jax.ShapeDtypeStruct((), np.uint32)
MAX_INLINE_SCALARS = 384
"""Small invariants are passed by value, where an instruction reads them with no register. CUDA allows 4 KiB."""

ENTRY_POINTS = f"""
#ifdef __CUDACC__
extern "C" __global__ void {KERNEL_NAME}(const __grid_constant__ Parameters parameters) {{
  unsigned thread = blockIdx.x * blockDim.x + threadIdx.x;
  if (thread < parameters.thread_count[0]) run_thread(parameters, thread);
}}
#else
extern "C" void {KERNEL_NAME}(const Parameters *parameters) {{
  for (unsigned thread = 0; thread < parameters->thread_count[0]; thread++) run_thread(*parameters, thread);
}}
#endif
"""

type ThreadFunction = Callable[[PyTree, PyTree, jax.Array, PyTree], tuple[PyTree, PyTree]]
"""`function(constants, arguments, thread_index, state)` returns the new state, and the addresses that it wrote to.

`constants` are the same for a whole job, and work on them alone is done once, by XLA, before any launch.
`arguments` are the scalars of one launch. `state` persists in the thread's workspace from one launch to the next.
"""


@dataclass(frozen=True, eq=False)
class GeneratedKernel:
    """The source of a kernel, and the layout of its inputs.

    Attributes:
        source: CUDA C++ that a host compiler also accepts. It holds numbers and generated names only.
        workspace_bytes: The size of one thread's workspace.
        parameter_dtype: The kernel's one parameter, a struct.
        invariant_computation: The traced function from the constants to the invariants, or `None` if there are none.
        invariant_offsets: Each invariant's offset in constant memory.
        constant_memory: The constant memory, with the literals filled in.
    """

    source: str
    workspace_bytes: int
    parameter_dtype: np.dtype
    invariant_computation: jax.stages.Traced | None
    invariant_offsets: list[int]
    constant_memory: np.ndarray

    def pack_invariants(self, invariants: Sequence[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
        """The parameter struct and the constant memory, for the results of `invariant_computation`."""
        parameters = np.zeros((), self.parameter_dtype)
        memory = self.constant_memory.copy()
        for position, (offset, array) in enumerate(zip(self.invariant_offsets, invariants)):
            _copy_bytes(memory, offset, array)
            if f"invariant{position}" in (self.parameter_dtype.names or ()):
                parameters[f"invariant{position}"] = np.ravel(array)
        return parameters, memory


def generate_kernel(
    function: ThreadFunction, constants: PyTree, arguments: PyTree, state: PyTree = ()
) -> GeneratedKernel:
    """Generate the kernel of `function`, given the shapes and dtypes of its inputs.

    Raises:
        LoweringError: If work that differs between threads or launches has no lowering rule.
    """
    programs: list[NestedProgram] = []

    def compute_invariants(constants: PyTree) -> list[AnyArray]:
        closed_jaxpr = jax.make_jaxpr(lambda *inputs: function(constants, *inputs))(arguments, THREAD_INDEX, state)
        programs.append(NestedProgram(closed_jaxpr))
        return [array for value, array in programs[0].evaluate_invariants().items() if value.is_traced]

    with jax.enable_x64(True), jax.default_matmul_precision("highest"):
        invariant_computation = jax.jit(compute_invariants).trace(constants)
    return _KernelBuilder(programs[0]).build_kernel(len(jax.tree.leaves(arguments)), invariant_computation)


class _KernelBuilder:
    """Emits the body of a kernel, and collects the fields of its parameter struct."""

    def __init__(self, program: NestedProgram) -> None:
        self._program = program
        self._writer = SourceWriter()
        self._storage = Storage(self._writer)
        self._invariant_offsets: list[int] = []
        self._inline_scalar_count = 0
        self._fields: list[tuple[str, np.dtype, tuple[int]]] = [
            ("constants", ADDRESS_DTYPE, (1,)),
            ("workspace", ADDRESS_DTYPE, (1,)),
            ("thread_count", THREAD_INDEX.dtype, (1,)),
        ]

    def build_kernel(self, argument_count: int, invariant_computation: jax.stages.Traced) -> GeneratedKernel:
        program = self._program
        writer = self._writer
        storage = self._storage
        constants = {value: self._bind_invariant(value) for value in program.invariants}
        inputs = [
            self._add_field(f"argument{i}", value.aval) for i, value in enumerate(program.inputs[:argument_count])
        ]
        inputs.append(create_tensor(writer, THREAD_INDEX, lambda index: "thread"))
        state_avals = [value.aval for value in program.inputs[argument_count + 1 :]]
        state_buffers = [storage.allocate_workspace(aval) for aval in state_avals]
        inputs += [read_variable(writer, buffer, aval) for buffer, aval in zip(state_buffers, state_avals)]

        frame = Frame(writer, storage, state_buffers)
        region = Region(program.inputs, program.loop_operations, program.outputs, program.invariants)
        assign_variables(frame, state_buffers, emit_region(frame, region, inputs, constants)[: len(state_buffers)])

        constant_memory = np.zeros(storage.constant_bytes, np.uint8)
        for offset, array in storage.literals:
            _copy_bytes(constant_memory, offset, array)
        return GeneratedKernel(
            self._format_source(),
            storage.workspace_bytes,
            np.dtype(self._fields, align=True),
            invariant_computation if self._invariant_offsets else None,
            self._invariant_offsets,
            constant_memory,
        )

    def _bind_invariant(self, value: Value) -> Tensor:
        """A literal is part of the source. Any other invariant is in constant memory, and also a field if small."""
        aval = value.aval
        if not value.is_traced:
            return self._storage.create_literal(np.asarray(self._program.constants[value]))
        name = f"invariant{len(self._invariant_offsets)}"
        buffer, offset = self._storage.allocate_constant(aval)
        self._invariant_offsets.append(offset)
        if (
            not fits_registers(aval.shape)
            or not aval.size
            or self._inline_scalar_count + aval.size > MAX_INLINE_SCALARS
        ):
            tensor = read_variable(self._writer, buffer, aval)
        else:
            self._inline_scalar_count += aval.size
            tensor = self._add_field(name, aval)
        tensor.buffer = buffer
        return tensor

    def _add_field(self, name: str, aval: jax.core.ShapedArray) -> Tensor:
        self._fields.append((name, aval.dtype, (aval.size,)))
        return create_tensor(self._writer, aval, lambda index: f"parameters.{name}[{flatten_index(index, aval.shape)}]")

    def _format_source(self) -> str:
        warp_bytes = self._storage.workspace_bytes * WARP_SIZE
        return "\n".join(
            [
                resources.files(__package__).joinpath("prelude.cuh").read_text("utf-8"),
                "struct Parameters {",
                *(f"{get_c_type(dtype)} {name}[{size}];" for name, dtype, (size,) in self._fields),
                "};",
                "static __device__ inline void run_thread(const Parameters &parameters, unsigned thread) {",
                "const char *constants = (const char *)parameters.constants[0];",
                f"char *workspace = (char *)parameters.workspace[0] + thread / {WARP_SIZE} * {warp_bytes}ll;",
                f"int lane = thread % {WARP_SIZE};",
                *self._storage.format_declarations(),
                *self._writer.lines,
                "}",
                ENTRY_POINTS,
            ]
        )


def _copy_bytes(memory: np.ndarray, offset: int, array: np.ndarray) -> None:
    memory[offset : offset + array.nbytes] = np.ravel(array).view(np.uint8)
