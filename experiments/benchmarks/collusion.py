"""Calvano et al.'s Table I against a threaded numba loop that stops likewise, and the peak memory of large sweeps.

python collusion.py [RUNS]     the time of Table I on every core, by default for 1,000 runs
python collusion.py memory     the peak memory of sweeps of up to a million short runs with the same tables
"""

import os
import resource
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from timing import print_machine

import jaxlearn as jl

RATE = 0.15
DISCOUNT = 0.95
DECAY = 4e-6
STABLE_ROUND_COUNT = 100_000
MAX_ROUND_COUNT = 10**9
GAME = jl.games.LogitBertrand()
MODEL = jl.Match(GAME, jl.rules.TabularQ(RATE, DISCOUNT, memory=1, exploration=1.0, decay=DECAY))


def run_library(run_count: int) -> np.ndarray:
    """Each run's stop round. Unlike the baseline, this also finds the limit cycles and checks for Nash play."""
    paths = jl.simulate(MODEL, MAX_ROUND_COUNT, run_count, until=jl.Stable(STABLE_ROUND_COUNT), record="state")
    return np.asarray(jl.find_limit_cycles(paths).stop_round)


def run_numba(run_count: int) -> np.ndarray:
    from tabular_baselines import run_cached_loop

    payoffs = GAME.payoffs[0].copy()

    def run_seed(seed: int) -> int:
        last_change = run_cached_loop(payoffs, RATE, DISCOUNT, DECAY, MAX_ROUND_COUNT, seed, STABLE_ROUND_COUNT)
        return last_change + 1 + STABLE_ROUND_COUNT

    with ThreadPoolExecutor(os.process_cpu_count()) as executor:
        return np.array(list(executor.map(run_seed, range(run_count))))


def time_table(run_count: int) -> None:
    for name, run_table in (("jaxlearn", run_library), ("numba", run_numba)):
        start_time = time.perf_counter()
        run_table(2)
        warm_time = time.perf_counter()
        warm_cpu_time = time.process_time()
        stop_rounds = run_table(run_count)
        print(
            f"{name}: {time.perf_counter() - warm_time:.1f} s ({time.process_time() - warm_cpu_time:.1f} s of CPU) for "
            f"{run_count:,} runs of {stop_rounds.mean():,.0f} rounds on average; "
            f"{warm_time - start_time:.1f} s to compile and play 2 runs"
        )


def report_peak_memory(run_count: int) -> None:
    grid = {"rate": np.linspace(0.025, 0.25, 10)}
    result = jl.sweep(MODEL, grid, MAX_ROUND_COUNT, run_count // 10, until=jl.Stable(10), statistics="limit_cycle")
    assert (result["stopped"] == 1).all()
    peak_mib = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**10
    print(f"{run_count:,} runs: peak {peak_mib:.0f} MiB, {time.process_time():.0f} s of CPU")


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["memory", run_count]:
            report_peak_memory(int(run_count))
        case ["memory"]:
            for exponent in (4, 5, 6):
                subprocess.run([sys.executable, __file__, "memory", str(10**exponent)], check=True)
        case arguments:
            print_machine()
            time_table(int(arguments[0]) if arguments else 1000)
