"""How trembles and habituation undo the lock-in to cooperation in the prisoner's dilemma."""

import numpy as np
from matplotlib.figure import Figure

import jaxlearn as jl

EPSILONS = [0, 1e-4, 1e-3, 1e-2]
HABITUATIONS = [0, 1e-4, 1e-3, 1e-2]


def run(quick: bool, *, rate: float = 0.5, aspiration: float = 2.0) -> tuple[Figure, dict]:
    rounds, runs = (100, 32) if quick else (10**5, 2048)
    at = np.unique(np.geomspace(1, rounds, 61).round())
    rule = jl.rules.Tremble(jl.rules.BushMosteller(rate, aspiration, habituation=0))
    model = jl.Match(jl.games.prisoners_dilemma(), rule)
    result = jl.sweep(model, {"epsilon": EPSILONS, "habituation": HABITUATIONS}, rounds, runs, at=at)
    table = result[["mean", "sem"]].sel(player=0, action="C", drop=True).to_dataframe()

    figure = Figure(figsize=(11, 3.8), layout="constrained")
    panels = {
        "Trembles alone": {"habituation": 0},
        "Habituation alone": {"epsilon": 0},
        "Habituation, with trembles of 0.0001": {"epsilon": 1e-4},
    }
    for ax, (title, where) in zip(figure.subplots(1, 3, sharey=True), panels.items()):
        jl.plot.curves(result, where=where, ax=ax).set(title=title, ylim=(0, 1.02), xscale="log")
        ax.label_outer()
    figure.suptitle(f"Prisoner's dilemma, rate {rate:g}, aspiration {aspiration:g} at the start")
    return figure, {"undoing_lock_in": table}


if __name__ == "__main__":
    jl.experiment(__file__).save()
