"""Timing and reporting for the benchmarks."""

import os
import platform
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import jax


def measure_seconds(function: Callable[[], object]) -> float:
    time.sleep(0.05)  # OpenMP's threads spin for a while after their work, and would slow the next measurement.
    start_time = time.perf_counter()
    function()
    return time.perf_counter() - start_time


def measure_best_times(implementations: Mapping[str, Callable[[], object]], repeats: int = 3) -> dict[str, float]:
    """Measure each function's minimum time after a warm-up. Calls are interleaved, so that load affects all alike."""
    repetitions = [
        {name: measure_seconds(function) for name, function in implementations.items()} for _ in range(1 + repeats)
    ]
    return {name: min(times[name] for times in repetitions[1:]) for name in implementations}


def run_python(arguments: Sequence[str], cache_directory: str | None = None) -> None:
    """Run a new Python process, with an empty compilation cache unless `cache_directory` is given."""
    with tempfile.TemporaryDirectory() as empty_directory:
        environment = os.environ | {"XDG_CACHE_HOME": cache_directory or empty_directory}
        subprocess.run([sys.executable, *arguments], check=True, stdout=subprocess.DEVNULL, env=environment)


def print_machine() -> None:
    cpu_info = Path("/proc/cpuinfo")
    lines = cpu_info.read_text().splitlines() if cpu_info.exists() else []
    processor = next((line.split(": ")[1] for line in lines if line.startswith("model name")), platform.processor())
    print(f"{processor}, {os.cpu_count()} cores; Python {platform.python_version()}; JAX {jax.__version__}", end=" ")
    print(f"on {jax.devices()[0].device_kind}")
