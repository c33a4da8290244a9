"""The peak memory of sweeps as they grow, and the time overhead of a store."""

import resource
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from timing import measure_seconds, print_machine

import jaxlearn as jl

MODEL = jl.Match(jl.games.prisoners_dilemma(), jl.rules.BushMosteller())


def run_sweep(axis_length: int, runs: int, rounds: int, out: Path | None = None) -> int:
    grid = {"rate": np.linspace(0.01, 1, axis_length), "aspiration": np.linspace(0, 4, axis_length)}
    return jl.sweep(MODEL, grid, rounds, runs, out=out).nbytes


def report_peak_memory() -> None:
    for axis_length, runs in [(100, 16), (1000, 16), (1000, 256), (2000, 16)]:
        subprocess.run([sys.executable, __file__, str(axis_length), str(runs)], check=True)


def time_store() -> None:
    run_sweep(1000, 64, 1)
    with tempfile.TemporaryDirectory(dir=".") as directory:
        in_memory_seconds, stored_seconds = (
            measure_seconds(lambda out=out: run_sweep(1000, 64, 1000, out)) for out in (None, Path(directory))
        )
        reload_seconds = measure_seconds(lambda: run_sweep(1000, 64, 1000, Path(directory)))
    print(
        f"1,000 x 1,000 points of 64 runs: {in_memory_seconds:.1f} s; "
        f"stored {stored_seconds:.1f} s ({stored_seconds / in_memory_seconds - 1:+.1%})"
    )
    print(f"The same call again, from the store: {reload_seconds:.1f} s")


if __name__ == "__main__":
    if len(sys.argv) == 3:
        axis_length, runs = map(int, sys.argv[1:])
        result_mib = run_sweep(axis_length, runs, 20) / 2**20
        peak_mib = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**10
        print(
            f"{axis_length:,} x {axis_length:,} points of {runs} runs: "
            f"peak {peak_mib:.0f} MiB, of which the result is {result_mib:.0f}"
        )
    else:
        print_machine()
        report_peak_memory()
        time_store()
