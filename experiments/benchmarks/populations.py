"""Time populations of Bush-Mosteller learners, one pair a round, beside NumPy and numba."""

import os
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numba
import numpy as np
from timing import measure_best_times, print_machine

import jaxlearn as jl

STEPS = 0.0625 * np.array([[0.5, -1], [1, -0.5]])
# The update is p += offset - size * p, with both tables indexed [action, other player's action].
STEP_SIZES = np.abs(STEPS)
STEP_OFFSETS = STEP_SIZES * ((STEPS >= 0) == np.array([[True], [False]]))


def simulate_with_jaxlearn(size: int, runs: int, rounds: int) -> float:
    population = jl.Population(jl.games.prisoners_dilemma(), jl.rules.BushMosteller(0.0625, 2), size)
    return float(jl.simulate(population, rounds, runs, at=[rounds]).policy[0][:, 0, 0].mean())


@numba.njit(parallel=True, fastmath=True)
def simulate_with_numba(size: int, runs: int, rounds: int) -> float:
    total = 0.0
    for _run in numba.prange(runs):
        p = np.empty(size, np.float32)
        for agent in range(size):
            p[agent] = 0.5
        for _ in range(rounds):
            i = int(np.random.random() * size)
            j = int(np.random.random() * (size - 1))
            j += j >= i
            a = int(np.random.random() >= p[i])
            b = int(np.random.random() >= p[j])
            p[i] += STEP_OFFSETS[a, b] - STEP_SIZES[a, b] * p[i]
            p[j] += STEP_OFFSETS[b, a] - STEP_SIZES[b, a] * p[j]
        for agent in range(size):
            total += p[agent]
    return total / runs / size


def simulate_with_numpy(size: int, runs: int, rounds: int) -> float:
    def simulate_block(block: np.ndarray) -> float:
        rng = np.random.Generator(np.random.SFC64(block[0]))
        count = len(block)
        p = np.full(count * size, 0.5, np.float32)
        run_offsets = np.arange(count) * size
        offsets = STEP_OFFSETS.astype(np.float32).ravel()
        sizes = STEP_SIZES.astype(np.float32).ravel()
        for _ in range(rounds):
            uniforms = rng.random((4, count), np.float32)
            pair = (uniforms[:2] * np.float32([[size], [size - 1]])).astype(np.intp)
            pair[1] += pair[1] >= pair[0]
            pair += run_offsets
            probabilities = p.take(pair)
            actions = (uniforms[2:] >= probabilities).astype(np.intp)
            outcome = 2 * actions + actions[::-1]
            p[pair] = probabilities + offsets.take(outcome) - sizes.take(outcome) * probabilities
        return float(p.sum(dtype=float))

    cores = os.cpu_count() or 1
    with ThreadPoolExecutor(cores) as pool:
        return sum(pool.map(simulate_block, np.array_split(np.arange(runs), cores))) / runs / size


if __name__ == "__main__":
    print_machine()
    print("Millions of rounds a second")
    for size, runs, rounds in [(10, 30_001, 1000), (1000, 3001, 10_000), (100_000, 31, 1_000_000)]:
        implementations = {"jaxlearn": simulate_with_jaxlearn, "numba": simulate_with_numba}
        if runs > 100:  # Over a few dozen runs, NumPy's calls cost a hundred times the work.
            implementations["NumPy"] = simulate_with_numpy
        workloads = {name: partial(function, size, runs, rounds) for name, function in implementations.items()}
        means = [function() for function in workloads.values()]
        assert np.ptp(means) < 0.005, f"the implementations disagree: {means}"
        speed = {name: runs * rounds / duration / 1e6 for name, duration in measure_best_times(workloads, 1).items()}
        figures = ", ".join(f"{name} {value:,.0f}" for name, value in speed.items())
        print(f"  {size:,} agents, {runs:,} runs: {figures}: {speed.pop('jaxlearn') / max(speed.values()):.1f}x")
