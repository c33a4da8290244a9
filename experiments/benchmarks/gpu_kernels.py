"""Compile each model's generated kernel for an H100, and count the SASS instructions in its time loop.

It needs no GPU. Arguments select models by name. The time runs from the model to the cubin, with no cache.
"""

import collections
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import nvidia
from gpu_models import CASES, DILEMMA, GRID, create_batch

import jaxlearn as jl
from jaxlearn.models.model import Model
from jaxlearn.runtime.kernels.launch import get_generated_kernel
from jaxlearn.runtime.kernels.loop_program import LoopProgram
from jaxlearn.runtime.kernels.nvrtc import compile_cubin
from jaxlearn.runtime.kernels.runner import select_points_per_thread

ARCHITECTURE = "sm_90"
ROTATIONS_PER_HASH = 20
NVDISASM = next(path for root in nvidia.__path__ for path in Path(root).rglob("nvdisasm"))


def disassemble_cubin(cubin: bytes) -> str:
    with tempfile.NamedTemporaryFile() as file:
        file.write(cubin)
        file.flush()
        return subprocess.check_output([NVDISASM, file.name], text=True)


def count_rotations(opcodes: list[str]) -> int:
    return sum(opcode.startswith(("SHF.L.W", "SHF.R.W", "PRMT")) for opcode in opcodes)


def find_loops(listing: str) -> tuple[list[str], list[range]]:
    """The opcodes, and the range of each loop among them."""
    opcodes: list[str] = []
    labels = {}
    loops = []
    for line in listing.splitlines():
        if label := re.match(r"(\.L_x_\d+):", line):
            labels[label[1]] = len(opcodes)
        elif instruction := re.search(r"/\*[0-9a-f]{4,}\*/\s+(?:@!?U?P\d\s+)?([A-Z][\w.]*)", line):
            opcodes.append(instruction[1])
            if (target := re.search(r"BRA.*(\.L_x_\d+)", line)) and target[1] in labels:
                loops.append(range(labels[target[1]], len(opcodes)))
    return opcodes, loops


def describe_time_loop(cubin: bytes, hash_count: int, point_count: int = 1) -> str:
    """The time loop is the longest of the innermost loops that hash. Its rotations tell how far it is unrolled."""
    opcodes, loops = find_loops(disassemble_cubin(cubin))
    hashing_loops = [loop for loop in loops if count_rotations(opcodes[loop.start : loop.stop]) >= 15]

    def has_inner_loop(outer: range, candidates: list[range]) -> bool:
        return any(inner != outer and outer.start <= inner.start and inner.stop <= outer.stop for inner in candidates)

    time_loop = max((loop for loop in hashing_loops if not has_inner_loop(loop, hashing_loops)), key=len)
    body = opcodes[time_loop.start : time_loop.stop]
    local_count = sum(opcode.startswith(("LDL", "STL")) for opcode in opcodes)
    if has_inner_loop(time_loop, loops):
        return f"inner loops; {local_count} local memory instructions"
    round_count = round(count_rotations(body) / (ROTATIONS_PER_HASH * hash_count)) * point_count
    frequent = collections.Counter(opcode.partition(".")[0] for opcode in body).most_common(6)
    mix = ", ".join(f"{opcode} {count / round_count:.3g}" for opcode, count in frequent)
    return f"{len(body) / round_count:.1f} instructions a round ({mix}); {local_count} local memory instructions"


def report_model(name: str, model: Model, grid: dict[str, np.ndarray] | None = None) -> None:
    start_time = time.perf_counter()
    batch = create_batch(model, grid)
    program = LoopProgram(batch.loop, select_points_per_thread(batch.loop, batch.point_count))
    cubin = compile_cubin(get_generated_kernel(program).source, ARCHITECTURE)
    seconds = time.perf_counter() - start_time
    description = describe_time_loop(cubin, (batch.loop.shapes.draw_count + 1) // 2, program.points_per_thread)
    print(f"{name}: {seconds:.2f} s; {description}", flush=True)


if __name__ == "__main__":
    yardstick = compile_cubin(Path(__file__).with_name("yardstick.cu").read_text(), ARCHITECTURE)
    print(f"yardstick.cu: {describe_time_loop(yardstick, 1)}", flush=True)
    jobs = {name: (case.model, None) for name, case in CASES.items()}
    jobs["sweep, for each point"] = (DILEMMA, GRID)
    jobs["Cross"] = (jl.Match(DILEMMA.game, jl.rules.Cross()), None)
    for job_name, job in jobs.items():
        if job_name in sys.argv[1:] or not sys.argv[1:]:
            report_model(job_name, *job)
