"""Time `solve` against SciPy's DOP853 with all orbits stacked, and time `equilibria`.

SciPy runs at a tolerance of 1e-10, twice. "Reduced" has a drift simplified by hand for the one game, in the fewest
coordinates. "General" has the rule's drift in matrix form for any two-player game, as `solve` must. Each error is the
largest over all orbits at the last round, against SciPy at 1e-13.
"""

import argparse
import itertools
import time
from collections.abc import Callable

import numpy as np
from scipy.integrate import solve_ivp
from timing import measure_best_times, measure_seconds, print_machine

import jaxlearn as jl

VectorField = Callable[[np.ndarray], np.ndarray]
ROUNDS = 100
CYCLIC_PAYOFFS = np.array([[0.5, 0, 1], [1, 0.5, 0], [0, 1, 0.5]])


def compute_pennies_drift(z: np.ndarray) -> np.ndarray:
    x, y = z
    return np.stack([0.6 * x * (1 - x) * (1 - 2 * y), 0.6 * y * (1 - y) * (2 * x - 1)])


def compute_dilemma_drift(z: np.ndarray) -> np.ndarray:
    other = z[::-1]
    return 0.1 * ((z * (other - 0.5) + (other / 2 - 1)) * z + (1 - other) / 2)


def compute_cyclic_drift(z: np.ndarray) -> np.ndarray:
    p, q = (np.vstack([policy, 1 - policy.sum(0)]) for policy in (z[:2], z[2:]))
    u = CYCLIC_PAYOFFS @ q
    v = CYCLIC_PAYOFFS @ p
    return np.vstack([p[:2] * (u[:2] - (p * u).sum(0)), q[:2] * (v[:2] - (q * v).sum(0))])


def create_cross_drift(model: jl.Match) -> VectorField:
    row, column = (rule.rate * table for rule, table in zip(model.rules, model.game.payoffs))

    def vector_field(z: np.ndarray) -> np.ndarray:
        p = z[: len(row)]
        q = z[len(row) :]
        u = row @ q
        v = column.T @ p
        return np.vstack([p * (u - (p * u).sum(0)), q * (v - (q * v).sum(0))])

    return vector_field


def create_bush_mosteller_drift(model: jl.Match) -> VectorField:
    steps = [
        rule.rate * rule.stimulus(model.get_seat(i).payoffs, model.get_seat(i)) for i, rule in enumerate(model.rules)
    ]
    parts = [(np.maximum(table, 0), np.maximum(-table, 0)) for table in steps]

    def compute_drift(p: np.ndarray, q: np.ndarray, rewards: np.ndarray, punishments: np.ndarray) -> np.ndarray:
        gained = p * (rewards @ q) + (p * (punishments @ q))[::-1]
        return gained - p * gained.sum(0)

    return lambda z: np.vstack([compute_drift(z[:2], z[2:], *parts[0]), compute_drift(z[2:], z[:2], *parts[1])])


def create_random_case(
    actions: int, tolerance: float
) -> tuple[jl.Match, VectorField, Callable[[jl.Match], VectorField], float]:
    """Cross learners in a random game, where only the last probabilities can be reduced away."""
    model = jl.Match(jl.Game(np.random.default_rng(0).random((2, actions, actions))), jl.rules.Cross(1))
    general = create_cross_drift(model)

    def vector_field(z: np.ndarray) -> np.ndarray:
        p, q = np.vsplit(z, 2)
        return np.delete(general(np.vstack([p, 1 - p.sum(0), q, 1 - q.sum(0)])), [actions - 1, -1], 0)

    return model, vector_field, create_cross_drift, tolerance


# Each case is (model, reduced drift, factory of the general drift, tolerance for `solve`). The tolerance is about the
# largest at which the error is at most SciPy's.
CASES = {
    "example 1": (
        jl.Match(jl.games.borgers_sarin_1(), jl.rules.Cross(1)),
        compute_pennies_drift,
        create_cross_drift,
        3e-9,
    ),
    "dilemma": (
        jl.Match(jl.games.prisoners_dilemma(), jl.rules.BushMosteller(0.1, 2)),
        compute_dilemma_drift,
        create_bush_mosteller_drift,
        1e-9,
    ),
    "3 actions": (
        jl.Match(jl.Game.symmetric(CYCLIC_PAYOFFS), jl.rules.Cross(1)),
        compute_cyclic_drift,
        create_cross_drift,
        6e-9,
    ),
    "4 actions": create_random_case(4, 2e-11),
    "6 actions": create_random_case(6, 1e-9),
    "10 actions": create_random_case(10, 6e-9),
    "30 actions": create_random_case(30, 3e-10),
}


def solve_with_scipy(
    vector_field: VectorField, initial_state: np.ndarray, times: np.ndarray, tolerance: float = 1e-10
) -> np.ndarray:
    def flat_vector_field(_: float, z: np.ndarray) -> np.ndarray:
        return vector_field(z.reshape(initial_state.shape)).ravel()

    solution = solve_ivp(
        flat_vector_field, (0, times[-1]), initial_state.ravel(), "DOP853", times, rtol=tolerance, atol=tolerance / 100
    )
    return solution.y[:, -1].reshape(initial_state.shape)


def drop_last_probabilities(policies: list[np.ndarray]) -> np.ndarray:
    return np.vstack([policy.T[:-1] for policy in policies])


def compare_solvers(name: str, orbits: int, time_count: int) -> None:
    model, vector_field, general, tolerance = CASES[name]
    rng = np.random.default_rng(0)
    starts = [0.9 * rng.dirichlet(np.ones(n), orbits) + 0.1 / n for n in model.game.shape]
    times = np.linspace(ROUNDS, 0, time_count)[::-1]
    options = {"at": times, "starts": starts, "tolerance": tolerance}
    implementations = {
        "ours": lambda: [policy[:, -1] for policy in jl.solve(model, ROUNDS, **options).policy],
        "reduced": lambda: solve_with_scipy(vector_field, drop_last_probabilities(starts), times),
        "general": lambda: np.hsplit(solve_with_scipy(general(model), np.hstack(starts).T, times).T, 2),
        # After SciPy, its BLAS's threads spin on the other cores for a moment.
        "pause": lambda: time.sleep(0.15),
    }
    cold_seconds = measure_seconds(implementations["ours"])
    best_seconds = measure_best_times(implementations)
    exact = drop_last_probabilities(
        np.hsplit(solve_with_scipy(general(model), np.hstack(starts).T, times[-1:], 1e-13).T, 2)
    )
    final_states = (
        drop_last_probabilities(implementations["ours"]()),
        implementations["reduced"](),
        drop_last_probabilities(implementations["general"]()),
    )
    ratios = "".join(f"{best_seconds[other] / best_seconds['ours']:9.1f}" for other in ("reduced", "general"))
    errors = "".join(f"{np.abs(final_state - exact).max():9.1e}" for final_state in final_states)
    print(
        f"{name:10}{orbits:7,}{time_count:6}{orbits / best_seconds['ours']:11,.0f}{cold_seconds:8.2f}{ratios}{errors}"
    )


def time_equilibria() -> None:
    rng = np.random.default_rng(0)
    models = [jl.Match(jl.Game(rng.normal(size=(2, 2, 2))), jl.rules.BushMosteller()) for _ in range(101)]
    cold_seconds, *warm_seconds = (measure_seconds(lambda model=model: jl.equilibria(model)) for model in models)
    print(
        f"equilibria, 100 random 2x2 games: "
        f"first {cold_seconds:.2f} s, median {np.median(warm_seconds):.4f} s, most {max(warm_seconds):.4f} s"
    )
    model = jl.Match(jl.Game(3 * rng.random((2, 3, 2))), jl.rules.QLearning())
    grid = dict.fromkeys(["0.beta", "1.beta"], np.linspace(0.2, 6, 20))
    cold_seconds, warm_seconds = (measure_seconds(lambda: jl.sweep(model, grid, method="equilibria")) for _ in range(2))
    print(
        f"equilibria, Q-learning in a 3x2 game at 20x20 points: first {cold_seconds:.2f} s, then {warm_seconds:.2f} s"
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES)[:3])
    parser.add_argument("--orbits", type=int, nargs="+", default=[1, 4096])
    parser.add_argument("--times", type=int, nargs="+", default=[1, 101], help="how many rounds to record")
    parser.add_argument("--no-equilibria", action="store_true")
    options = parser.parse_args()
    print_machine()
    print(f"{'':42}{'ratio to SciPy':>18}{'error':>9}")
    print("case       orbits times   orbits/s  cold s  reduced  general     ours  reduced  general")
    for arguments in itertools.product(options.cases, options.orbits, options.times):
        compare_solvers(*arguments)
    if not options.no_equilibria:
        time_equilibria()
