"""The medium, long and ultralong run of the prisoner's dilemma, on a logarithmic time axis."""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

import jaxlearn as jl

RATE = 0.2
REGIMES = (("medium run:\nfollows the ODE", 1, 30), ("long run:\nlingers at the SCE", 30, 5000))


def run(quick: bool) -> tuple[Figure, dict]:
    model = jl.Match(jl.games.prisoners_dilemma(), jl.rules.BushMosteller(RATE, aspiration=2), [[1, 0], [0, 1]])
    rounds, runs = (10_000, 64) if quick else (1_000_000, 2000)
    paths = jl.simulate(model, rounds, runs, at=np.unique(np.geomspace(1, rounds, 120).round()))

    figure = Figure(figsize=(11.5, 4.9), layout="constrained")
    portrait_ax, time_ax = figure.subplots(1, 2, width_ratios=(2, 3))
    jl.plot.portrait(model, jl.solve(model, 100), density=0.4 if quick else 0.9, ax=portrait_ax)
    portrait_ax.set_title("Expected motion leads to the SCE…", pad=10)

    jl.plot.paths(paths, player=0, ode=True, ax=time_ax)
    time_ax.set(xscale="log", ylabel="player 0: probability of C", ylim=(0, 1.19), yticks=np.linspace(0, 1, 6))
    time_ax.set_title("…yet real learners end at the SRE", pad=10)
    legend = time_ax.get_legend()
    labels = ["mean of the runs", *(text.get_text() for text in legend.get_texts()[1:])]
    legend_position = {"loc": "upper center", "bbox_to_anchor": (0.5, 0), "borderaxespad": 4.8, "ncols": 4}
    time_ax.legend(legend.legend_handles, labels, frameon=False, fontsize="small", **legend_position)
    for name, first_round, last_round in (*REGIMES, ("ultralong run:\nlocks in at the SRE", 5000, rounds)):
        time_ax.axvline(last_round, color="0.75", linewidth=0.8, zorder=0)
        time_ax.text(np.sqrt(first_round * last_round), 1.1, name, ha="center", va="center")

    flow = jl.solve(model, rounds, at=paths.rounds, band=True)
    cooperation = paths.policy[0][..., 0].astype(float)
    columns = {"round": paths.rounds, "mean": cooperation.mean(0), "std": cooperation.std(0, ddof=1)}
    table = pd.DataFrame(columns | {"ode": flow.policy[0][0, :, 0], "band_std": flow.std[0][0, :, 0]})
    return figure, {"three_regimes": table}


if __name__ == "__main__":
    jl.experiment(__file__).save()
