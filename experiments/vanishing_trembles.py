"""The stationary law of the prisoner's dilemma as trembles vanish: it moves from the SCE to the SRE."""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

import jaxlearn as jl

SCE = (np.sqrt(3) - 1) / 2


def solve_with_trembles(rate: float, epsilon: float) -> jl.LongRun:
    rule = jl.rules.Tremble(jl.rules.BushMosteller(rate, aspiration=2), epsilon)
    return jl.long_run(jl.Match(jl.games.prisoners_dilemma(), rule))


def run(quick: bool) -> tuple[Figure, dict]:
    exponents = -np.arange(1, 18.1, 4 if quick else 0.25)
    rows = []
    for rate in (1 / 2, 1 / 4, 1 / 8, 1 / 16):
        for epsilon in 10**exponents:
            result = solve_with_trembles(rate, epsilon)
            rows.append((rate, epsilon, result.stationary_mean[0][0], result.error.stationary_mean[0][0]))
    table = pd.DataFrame(rows, columns=["rate", "epsilon", "mean", "error"])

    figure = Figure(figsize=(10, 4), layout="constrained")
    density_ax, mean_ax = figure.subplots(1, 2)
    results = {f"ε = 1e−{power}": solve_with_trembles(1 / 4, 10.0**-power) for power in (2, 4, 5, 6)}
    jl.plot.stationary_law(results, bins=40, ax=density_ax)
    density_ax.set(title="The law at rate 1/4", yscale="log", ylim=(1e-3, 3e2))
    density_ax.get_legend().set_loc("upper left")

    for (rate, curve), line_style in zip(table.groupby("rate", sort=False), ("-", "--", "-.", ":")):
        mean_ax.semilogx(curve["epsilon"], curve["mean"], line_style, color="black", label=f"rate 1/{1 / rate:g}")
    mean_ax.legend(frameon=False, fontsize="small", loc="lower right", ncols=4, columnspacing=1)
    mean_ax.secondary_yaxis("right").set_yticks([SCE, 1], ["SCE", "SRE"])
    mean_ax.set(xlabel="probability of a tremble, ε", ylabel="stationary mean probability of C", ylim=(0.27, 1.03))
    mean_ax.set(title="Slower learners need rarer trembles", xlim=10 ** exponents[[0, -1]])
    figure.suptitle("Prisoner's dilemma, aspiration 2")
    return figure, {"vanishing_trembles": table}


if __name__ == "__main__":
    jl.experiment(__file__).save()
