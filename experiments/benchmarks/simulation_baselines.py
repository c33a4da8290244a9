"""Two Bush-Mosteller learners in NumPy, numba and C, on all cores.

Each takes the players' tables of signed steps, both indexed [own action, other's action], and returns the first
player's mean final probability of the first action.
"""

import ctypes
import os
import subprocess
import tempfile
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numba
import numpy as np

BLOCK_SIZE = 2**15  # Of the powers of two, the fastest: it stays in cache and amortises NumPy's calls.


def simulate_with_numpy(steps: np.ndarray, runs: int, rounds: int) -> float:
    n_actions = steps.shape[1]
    cores = os.cpu_count() or 1
    blocks = np.array_split(np.arange(runs), cores * -(-runs * n_actions // (2 * BLOCK_SIZE * cores)))
    simulate_block = _numpy_two_actions if n_actions == 2 else _numpy_many_actions
    flat_steps = steps.reshape(2, -1).astype(np.float32)
    with ThreadPoolExecutor(cores) as pool:
        return (
            sum(pool.map(lambda block: simulate_block(flat_steps, n_actions, len(block), rounds, block[0]), blocks))
            / runs
        )


def _numpy_two_actions(steps: np.ndarray, n_actions: int, runs: int, rounds: int, seed: int) -> float:
    rng = np.random.Generator(np.random.SFC64(seed))
    sizes = np.abs(steps)
    offsets = sizes * ((steps >= 0) == np.array([True, True, False, False]))
    p = np.full((2, runs), 0.5, np.float32)
    for _ in range(rounds):
        actions = (rng.random((2, runs), np.float32) >= p).view(np.uint8)
        for player in (0, 1):
            outcome = (2 * actions[player] + actions[1 - player]).astype(np.intp)
            p[player] += (
                offsets[player].take(outcome, mode="wrap") - sizes[player].take(outcome, mode="wrap") * p[player]
            )
    return float(p[0].sum())


def _numpy_many_actions(steps: np.ndarray, n_actions: int, runs: int, rounds: int, seed: int) -> float:
    rng = np.random.Generator(np.random.SFC64(seed))
    p = np.full((2, n_actions, runs), 1 / n_actions, np.float32)
    columns = np.arange(runs)
    for _ in range(rounds):
        remainder = rng.random((2, runs), np.float32)
        actions = np.zeros((2, runs), np.uint8)
        for action in range(n_actions - 1):
            remainder -= p[:, action]
            actions += remainder >= 0
        for player in (0, 1):
            chosen_actions = actions[player].astype(np.intp)
            step = steps[player].take(chosen_actions * n_actions + actions[1 - player])
            flat_indices = chosen_actions * runs + columns
            chosen = p[player].take(flat_indices)
            updated = chosen + np.maximum(step, 0) - np.abs(step) * chosen
            p[player].ravel()[flat_indices] = 0
            p[player] *= np.maximum(1 - updated, 0) / np.maximum(p[player].sum(0), 1e-30)
            p[player].ravel()[flat_indices] = updated
    return float(p[0, 0].sum())


def simulate_with_numba(steps: np.ndarray, runs: int, rounds: int) -> float:
    return (_numba_two_actions if steps.shape[1] == 2 else _numba_many_actions)(steps, runs, rounds)


@numba.njit(parallel=True, fastmath=True)
def _numba_two_actions(steps: np.ndarray, runs: int, rounds: int) -> float:
    sizes = np.abs(steps)
    offsets = sizes * ((steps >= 0) == np.array([True, False]).reshape(2, 1))
    total = 0.0
    for _run in numba.prange(runs):
        p = q = 0.5
        for _ in range(rounds):
            a = int(np.random.random() >= p)
            b = int(np.random.random() >= q)
            p += offsets[0, a, b] - sizes[0, a, b] * p
            q += offsets[1, b, a] - sizes[1, b, a] * q
        total += p
    return total / runs


@numba.njit(inline="always", fastmath=True)
def numba_sample_action(p: np.ndarray) -> int:
    remainder = np.random.random()
    action = 0
    for j in range(len(p) - 1):
        remainder -= p[j]
        action += remainder >= 0
    return action


@numba.njit(inline="always", fastmath=True)
def numba_reinforce(p: np.ndarray, action: int, step: float) -> None:
    updated = p[action] + max(step, 0.0) - abs(step) * p[action]
    factor = (1 - updated) / max(1 - p[action], 1e-300)
    for j in range(len(p)):
        p[j] *= factor
    p[action] = updated


@numba.njit(parallel=True, fastmath=True)
def _numba_many_actions(steps: np.ndarray, runs: int, rounds: int) -> float:
    n_actions = steps.shape[1]
    total = 0.0
    for _run in numba.prange(runs):
        p = np.empty(n_actions)
        q = np.empty(n_actions)
        for j in range(n_actions):
            p[j] = q[j] = 1 / n_actions
        for _ in range(rounds):
            a = numba_sample_action(p)
            b = numba_sample_action(q)
            numba_reinforce(p, a, steps[0, a, b])
            numba_reinforce(q, b, steps[1, b, a])
        total += p[0]
    return total / runs


def compile_c_baseline() -> Callable[[np.ndarray, int, int], float]:
    """yardstick.c, built for this processor."""
    flags = "-O3 -march=native -mprefer-vector-width=512 -ffast-math -fopenmp -fPIC"
    with tempfile.TemporaryDirectory() as directory:
        source = Path(__file__).with_name("yardstick.c")
        subprocess.run(["cc", *flags.split(), "-c", source, "-o", "a.o"], check=True, cwd=directory)
        # Linking with -ffast-math would change the whole process's handling of subnormal floats.
        subprocess.run(["cc", "-shared", "-fopenmp", "a.o", "-o", "a.so"], check=True, cwd=directory)
        function = ctypes.CDLL(f"{directory}/a.so").simulate
    function.restype = ctypes.c_double
    return lambda steps, runs, rounds: function(steps[0].astype(np.float32).tobytes(), 1, 2, runs, rounds)
