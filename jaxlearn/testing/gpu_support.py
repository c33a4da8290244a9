"""Check that the CUDA kernel generator supports a rule. This needs no GPU and no CUDA compiler."""

import numpy as np

from jaxlearn.models.match import Match
from jaxlearn.runtime.kernels.device import KernelError
from jaxlearn.runtime.kernels.launch import get_generated_kernel
from jaxlearn.runtime.kernels.loop_program import LoopProgram
from jaxlearn.runtime.precision import SINGLE
from jaxlearn.runtime.static_tree import StaticTree
from jaxlearn.simulation.recorders import PolicyRecorder
from jaxlearn.simulation.run_loop import RunLoop


def describe_gpu_fallback(model: Match) -> str | None:
    """A note for the author of player 0's rule if GPU jobs with `model` would fall back to XLA, or else `None`."""
    structure, _ = StaticTree.split_leaves((model, {"policy": PolicyRecorder()}))
    parameter_shapes = tuple(
        (name, np.shape(value))
        for name, value in model.parameters.items()
        if name.startswith("0.") and value is not None
    )

    def find_lowering_error(swept_shapes: tuple[tuple[str, tuple[int, ...]], ...]) -> KernelError | None:
        try:
            get_generated_kernel(LoopProgram(RunLoop(structure, swept_shapes, SINGLE), 1))
        except KernelError as error:
            return error
        return None

    # Operations that depend only on parameters need lowering rules only if a sweep varies those parameters.
    if (sweep_error := find_lowering_error(parameter_shapes)) is None:
        return None
    error = find_lowering_error(())
    jobs = "simulate and sweep run" if error else "a sweep over its parameters may run"
    return f"The kernel generator has {error or sweep_error}, so on a GPU {jobs} on plain XLA, which is much slower."
