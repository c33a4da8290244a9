"""Time `simulate` and `sweep` beside NumPy, numba and SIMD C. Arguments select parts: runs, sweeps, long."""

import sys
from functools import partial

import numpy as np
from simulation_baselines import compile_c_baseline, simulate_with_numba, simulate_with_numpy
from timing import measure_best_times, measure_seconds, print_machine

import jaxlearn as jl

ROUNDS = 1000
RULE = jl.rules.BushMosteller(rate=0.0625, aspiration=2)
DILEMMA = jl.Match(jl.games.prisoners_dilemma(), RULE)


def create_random_match(n_actions: int) -> jl.Match:
    return jl.Match(jl.Game(np.random.default_rng(n_actions).uniform(-1, 4, (2, n_actions, n_actions))), RULE)


def compute_step_tables(model: jl.Match) -> np.ndarray:
    gaps = np.array([model.get_seat(player).payoffs for player in (0, 1)]) - RULE.aspiration
    return RULE.rate * gaps / np.abs(gaps).max((1, 2), keepdims=True)


def simulate_final_mean(model: jl.Match, runs: int, rounds: int = ROUNDS) -> float:
    return float(jl.simulate(model, rounds, runs, at=[rounds]).policy[0][:, 0, 0].mean())


def time_simulate() -> None:
    print("Millions of rounds a second")
    cases = [
        ("dilemma", DILEMMA, 262_144),
        *((f"random {n}x{n}", create_random_match(n), 400_001 // n) for n in (2, 3, 10, 30, 100)),
    ]
    for name, model, run_count in cases:
        steps = compute_step_tables(model)
        implementations = {
            "jaxlearn": partial(simulate_final_mean, model, run_count),
            "NumPy": partial(simulate_with_numpy, steps, run_count, ROUNDS),
            "numba": partial(simulate_with_numba, steps, run_count, ROUNDS),
        }
        if model is DILEMMA:
            implementations["C"] = partial(compile_c_baseline(), steps, run_count, ROUNDS)
        cold_seconds = measure_seconds(implementations["jaxlearn"])
        means = [function() for function in implementations.values()]
        assert np.ptp(means) < 0.01, f"the implementations disagree: {means}"
        speed = {
            label: run_count * ROUNDS / duration / 1e6
            for label, duration in measure_best_times(implementations, 2).items()
        }
        figures = ", ".join(f"{label} {value:,.0f}" for label, value in speed.items())
        against_c = f", {speed['jaxlearn'] / speed['C']:.0%} of C" if "C" in speed else ""
        ratio = speed["jaxlearn"] / max(speed["NumPy"], speed["numba"])
        print(f"  {name}, {run_count:,} runs: {figures}: {ratio:.1f}x{against_c}; first call {cold_seconds:.2f} s")


def time_sweeps() -> None:
    print("Per round, against simulate at the last round")
    for model, axis_length, run_count in [
        (DILEMMA, 13, 1001),
        (DILEMMA, 101, 17),
        (DILEMMA, 2, 40_001),
        (create_random_match(3), 9, 1001),
        (create_random_match(10), 5, 1001),
    ]:
        grid = {"rate": np.linspace(0.05, 0.5, axis_length), "aspiration": np.linspace(0, 4, axis_length)}
        total_run_count = axis_length * axis_length * run_count
        implementations = {"sweep": partial(jl.sweep, model, grid, ROUNDS, run_count)}
        if (axis_length, run_count) == (13, 1001):
            extras = {"statistics": ["histogram", "outcomes", "payoffs"], "passage": ("C", "C")}
            implementations["with every statistic"] = partial(implementations["sweep"], **extras)
            implementations["simulate recording 101 rounds"] = partial(jl.simulate, model, ROUNDS, total_run_count)
        times = measure_best_times({"plain": partial(simulate_final_mean, model, total_run_count), **implementations})
        figures = ", ".join(f"{label} {times['plain'] / times[label]:.0%}" for label in implementations)
        print(f"  {model.game.shape[0]} actions, {axis_length} x {axis_length} points of {run_count:,} runs: {figures}")


def time_long_runs() -> None:
    steps = compute_step_tables(DILEMMA)
    rounds = 10**8
    # Compile both before timing.
    simulate_final_mean(DILEMMA, 1, 10**7)
    simulate_with_numba(steps, 1, 1)
    jaxlearn_seconds = measure_seconds(lambda: simulate_final_mean(DILEMMA, 1, rounds))
    numba_seconds = measure_seconds(lambda: simulate_with_numba(steps, 1, rounds))
    print(f"One run of 1e8 rounds: {jaxlearn_seconds:.2f} s; numba {numba_seconds:.2f} s")
    times = measure_best_times({str(n): partial(jl.simulate, DILEMMA, n, 1000, every=1) for n in (1000, 10_000)})
    print(f"Recording every round, ten times as long: {times['10000'] / times['1000']:.1f} times the time")
    for run_count, rounds in [(100, 100), (1000, 1000), (10, 100_000)]:
        implementations = {
            "ours": partial(simulate_final_mean, DILEMMA, run_count, rounds),
            "numba": partial(simulate_with_numba, steps, run_count, rounds),
        }
        figures = ", ".join(
            f"{label} {duration * 1e3:.2f} ms" for label, duration in measure_best_times(implementations).items()
        )
        print(f"{run_count:,} runs of {rounds:,} rounds: {figures}")


if __name__ == "__main__":
    print_machine()
    for part_name, run_part in {"runs": time_simulate, "sweeps": time_sweeps, "long": time_long_runs}.items():
        if part_name in sys.argv[1:] or not sys.argv[1:]:
            run_part()
