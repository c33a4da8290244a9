"""Q-learners with an environment state approach the averaged ODE as the rate falls: order 1/2 for paths."""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

import jaxlearn as jl

HORIZON = 200  # In units of rate × rounds.
RATES = (0.1, 0.03, 0.01, 0.003, 0.001)
RECORDED_ROUND_COUNT = 40


def build_models(rate: float) -> dict[str, jl.Match]:
    with_memory = jl.rules.TabularQ(rate, discount=0.9, memory=1, beta=1.0, initial=25.0)
    without_memory = jl.rules.TabularQ(rate, discount=0.9, memory=0, beta=0.25)
    dilemma = jl.games.prisoners_dilemma(temptation=5)
    return {
        "against tit for tat": jl.Match(dilemma, [with_memory, jl.rules.MemoryOne("tit-for-tat")]),
        "ecological public good": jl.Match(jl.games.ecological_public_good(), without_memory),
    }


def compare_with_ode(model: jl.Match, rounds: int, runs: int) -> dict[str, float]:
    """Measure the first player's final cooperation, and its table's distance from the ODE's over all times."""
    at = np.arange(1, RECORDED_ROUND_COUNT + 1) * rounds // RECORDED_ROUND_COUNT
    flow = jl.solve(model, rounds, at=at, record="state")
    paths = jl.simulate(model, rounds, runs=runs, at=at, record="state")
    errors = paths.state[0].values - flow.state[0].values
    cooperation = paths.policy[0][:, -1, 0]
    return {
        "ode_cooperation": flow.policy[0][0, -1, 0],
        "cooperation": cooperation.mean(),
        "cooperation_sem": cooperation.std() / runs**0.5,
        "run_distance": np.sqrt(np.mean(errors**2)),
        "mean_distance": np.sqrt(np.mean(errors.mean(0) ** 2)),
    }


def run(quick: bool, *, runs: int = 256) -> tuple[Figure, dict]:
    table = pd.DataFrame(
        {"model": name, "rate": rate} | compare_with_ode(model, round(HORIZON / rate), runs)
        for rate in (RATES[:2] if quick else RATES)
        for name, model in list(build_models(rate).items())[: 1 if quick else None]
    )
    figure = Figure(figsize=(6, 5.4), layout="constrained")
    ax = figure.subplots()
    orders = {}
    for (name, rows), color in zip(table.groupby("model"), ("#0072B2", "#D55E00")):
        orders[name] = np.polyfit(np.log(rows["rate"][-3:]), np.log(rows["run_distance"][-3:]), 1)[0]
        ax.loglog(rows["rate"], rows["run_distance"], "o-", color=color, label=f"{name}: order {orders[name]:.2f}")
        ax.loglog(rows["rate"], rows["mean_distance"], "s--", color=color, label=f"{name}: mean of the runs")
    ax.set(xlabel="learning rate", ylabel="RMS distance of the Q table from the ODE")
    figure.legend(frameon=False, loc="outside lower center")
    return figure, {"errors": table, "orders": pd.DataFrame([orders])}


if __name__ == "__main__":
    jl.experiment(__file__).save()
