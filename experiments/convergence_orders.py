"""How fast Cross learners approach the ODE as the rate falls: order 1/2 for paths, 1 for means and discrete steps."""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

import jaxlearn as jl

HORIZON = 4  # In units of rate × rounds.
RECORDED_ROUND_COUNT = 8
FITTED_RATE_COUNT = 4  # The order is fitted to this many of the smallest rates.


def measure_errors(rate: float, runs: int) -> dict[str, float]:
    """Measure distances from the ODE: a run's maximum over time, and the final ones of the mean and discrete map."""
    game = jl.games.borgers_sarin_1()
    start = [[0.8, 0.2], [0.5, 0.5]]
    model = jl.Match(game, jl.rules.Cross(rate), start)
    rounds = round(HORIZON / rate)
    at = np.arange(1, RECORDED_ROUND_COUNT + 1) * rounds // RECORDED_ROUND_COUNT
    x, y = (policy[..., 0] for policy in jl.solve(model, rounds, at=at).policy)

    def compute_distance(paths: jl.Paths) -> np.ndarray:
        return np.hypot(paths.policy[0][..., 0] - x, paths.policy[1][..., 0] - y)

    means = jl.sweep(model, rounds=rounds, runs=runs).isel(round=0, action=0)
    discrete_orbit = jl.replicator(game, rounds, form="discrete", share=rate, start=start, at=at)
    return {
        "rate": rate,
        "paths": compute_distance(jl.simulate(model, rounds, runs=min(runs, 10_000), at=at)).max(1).mean(),
        "mean": np.hypot(*(means["mean"].values - [x[0, -1], y[0, -1]])),
        "mean_sem": np.hypot(*means["sem"].values),
        "discrete": compute_distance(discrete_orbit)[0, -1],
    }


def run(quick: bool) -> tuple[Figure, dict]:
    table = pd.DataFrame(
        [measure_errors(0.5**power, 4096 if quick else 2**22) for power in range(1, 4 if quick else 8)]
    )
    series = {
        "paths": ("a run's largest distance", "o", "#0072B2"),
        "mean": ("the mean of the runs", "s", "#D55E00"),
        "discrete": ("the discrete replicator", "^", "#009E73"),
    }
    figure = Figure(figsize=(6, 4.6), layout="constrained")
    ax = figure.subplots()
    orders = {}
    for name, (label, marker, color) in series.items():
        coefficients = np.polyfit(*np.log(table[["rate", name]].tail(FITTED_RATE_COUNT).T.values), 1)
        orders[name] = coefficients[0]
        ax.loglog(table["rate"], table[name], marker, color=color, label=f"{label}: order {coefficients[0]:.2f}")
        ax.loglog(table["rate"], np.exp(np.polyval(coefficients, np.log(table["rate"]))), color=color, linewidth=0.8)
    ax.set_xscale("log", base=2)
    ax.set(xlabel="learning rate", ylabel="distance from the ODE", title=f"Example 1, up to rate × rounds = {HORIZON}")
    ax.legend(frameon=False, loc="lower right")
    return figure, {"errors": table, "orders": pd.DataFrame([orders])}


if __name__ == "__main__":
    jl.experiment(__file__).save()
