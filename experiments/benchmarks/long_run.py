"""Time `long_run`. Arguments select parts: usual (beside simulation and a dense solve), random, reach, cold."""

import sys
import time
from functools import partial

import numpy as np
from numpy.polynomial.chebyshev import chebvander
from timing import measure_best_times, measure_seconds, print_machine, run_python

import jaxlearn as jl
from jaxlearn.rules import BushMosteller, Cross, Tremble

GAME = jl.games.prisoners_dilemma()
OFF_DIAGONAL_START = [[0.5, 0.5], [0.5 + 1e-12, 0.5 - 1e-12]]
EXACT_LOCK_IN_TIMES = {
    8: 1.842682781e7,
    16: 5.205426565e13,
    32: 2.908421049e26,
    64: 6.38171531e51,
    128: 2.165706833e102,
}


def create_dilemma(inverse_rate: float, aspiration: float = 2, start: list | None = None) -> jl.Match:
    return jl.Match(GAME, BushMosteller(1 / inverse_rate, aspiration), start)


def solve_and_time(model: jl.Match) -> tuple[jl.LongRun, float]:
    start_time = time.perf_counter()
    return jl.long_run(model), time.perf_counter() - start_time


def solve_by_dense_collocation(inverse_rate: float, degree: int) -> float:
    """The dilemma's lock-in time from (1/2, 1/2), by Chebyshev collocation in the plane and LAPACK."""
    nodes = (1 - np.cos(np.linspace(0, np.pi, degree + 1))) / 2
    to_coefficients = np.linalg.inv(chebvander(2 * nodes - 1, degree))
    steps = (np.array(GAME.payoffs) - 2) / 2 / inverse_rate
    system = np.eye(len(nodes) ** 2)
    for outcome in np.ndindex(2, 2):
        next_nodes = [
            nodes + abs(step) * (((step > 0) != action) - nodes) for step, action in zip(steps[:, *outcome], outcome)
        ]
        row, column = (chebvander(2 * points - 1, degree) @ to_coefficients for points in next_nodes)
        system -= np.kron(np.abs(outcome[0] - nodes)[:, None] * row, np.abs(outcome[1] - nodes)[:, None] * column)
    lock_in_probabilities = np.prod(1 - np.outer(1 - nodes, (1 - steps[0, 0, 0]) ** np.arange(80 * inverse_rate)), 1)
    system[-1] = np.eye(1, len(system), len(system) - 1)
    return np.linalg.solve(system, 1 - np.kron(lock_in_probabilities, lock_in_probabilities))[len(system) // 2]


def time_typical_models() -> None:
    cases = {
        "dilemma, rate 1/8": create_dilemma(8),
        "dilemma, rate 1/64": create_dilemma(64),
        "aspiration 1.5, rate 1/8": create_dilemma(8, 1.5),
        "aspiration 0.5, rate 1/4": create_dilemma(4, 0.5),
        "Cross, four ends": jl.Match(jl.games.borgers_sarin_1(), Cross(0.5), [[0.8, 0.2], None]),
        "dilemma, the defaults": jl.Match(GAME, BushMosteller()),
        "chicken, Cross's defaults": jl.Match(jl.games.chicken(), Cross()),
        "trembles, aspiration 1.5": jl.Match(GAME, Tremble(BushMosteller(0.25, 1.5))),
    }
    times = measure_best_times({name: partial(jl.long_run, model) for name, model in cases.items()})
    for name, duration in times.items():
        print(f"  {name}: {duration:.3f} s")
    rounds = 100_000
    runs = 1024
    simulation = partial(jl.simulate, create_dilemma(8), rounds, runs, at=[rounds])
    speed = rounds * runs / measure_best_times({"simulate": simulation}, 1)["simulate"]
    print(
        f"  10,000 simulated lock-ins at rate 1/8, which give 1%, "
        f"would take {1e4 * EXACT_LOCK_IN_TIMES[8] / speed:,.0f} s"
    )


def time_random_games() -> None:
    rng = np.random.default_rng(1)
    times = []
    resolved_count = 0
    for _ in range(101):
        rules = [BushMosteller(rate, rng.uniform(-0.7, 0.3)) for rate in np.exp(rng.uniform(np.log(0.05), 0, 2))]
        result, duration = solve_and_time(jl.Match(jl.Game(rng.uniform(-1, 1, (2, 2, 2))), rules))
        times.append(duration)
        resolved_count += result.resolved
    median, percentile_90, maximum = np.quantile(times[1:], [0.5, 0.9, 1])
    print(
        f"  101 random games, {resolved_count} resolved: "
        f"median {median:.3f} s, 90% {percentile_90:.3f} s, worst {maximum:.1f} s"
    )


def measure_accuracy() -> None:
    for inverse_rate, exact in EXACT_LOCK_IN_TIMES.items():
        cells = []
        for name, start in [("line", None), *[("plane", OFF_DIAGONAL_START)] * (inverse_rate <= 64)]:
            result, duration = solve_and_time(create_dilemma(inverse_rate, start=start))
            error = result.lock_in_time / exact - 1
            estimate = result.error.lock_in_time / exact
            cells.append(f"{name} {error:.0e} (estimate {estimate:.0e}) in {duration:.2f} s")
        duration = measure_seconds(partial(solve_by_dense_collocation, inverse_rate, 32))
        cells.append(f"dense {solve_by_dense_collocation(inverse_rate, 32) / exact - 1:.0e} in {duration:.2f} s")
        print(f"  rate 1/{inverse_rate}, {exact:.1e} rounds, relative errors: {'; '.join(cells)}")


def time_new_process() -> None:
    setup = "import jaxlearn as jl; model = jl.Match(jl.games.prisoners_dilemma(), jl.rules.BushMosteller(0.125, 1.5))"
    import_seconds, total_seconds = (
        measure_seconds(partial(run_python, ["-c", code])) for code in (setup, f"{setup}; jl.long_run(model)")
    )
    print(f"  a new process takes {total_seconds:.2f} s, of which {import_seconds:.2f} s is the import")


if __name__ == "__main__":
    print_machine()
    jl.long_run(create_dilemma(2))
    parts = {
        "usual": time_typical_models,
        "random": time_random_games,
        "reach": measure_accuracy,
        "cold": time_new_process,
    }
    for part in sys.argv[1:] or parts:
        parts[part]()
