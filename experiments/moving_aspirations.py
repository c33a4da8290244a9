"""Probability matching: with only positive stimuli a learner maximizes, but with a moving aspiration nearly matches."""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

import jaxlearn as jl


def run(quick: bool, *, rate: float = 0.01, habituation: float = 0.01) -> tuple[Figure, dict]:
    rounds, runs = (100, 32) if quick else (20_000, 1024)
    game = jl.games.against_nature([[2, 1], [1, 2]], ("left", "right"))
    grid = {"1.probabilities": np.linspace(0.025, 0.975, 20)}
    rules = {
        "aspiration fixed at 0": jl.rules.BushMosteller(rate, aspiration=0, scale=2),
        "aspiration moving from 0": jl.rules.BushMosteller(rate, aspiration=0, scale=2, habituation=habituation),
    }
    figure = Figure(figsize=(5.6, 4.6), layout="constrained")
    ax = figure.subplots()
    ax.plot([0, 1], [0, 1], color="0.6", linestyle=":", label="exact matching")
    table = pd.DataFrame({"chance of left": grid["1.probabilities"]})
    for index, (name, rule) in enumerate(rules.items()):
        model = jl.Match(game, [rule, jl.rules.Fixed()])
        for method, style in (("ode", "-"), ("simulate", "os"[index]))[quick:]:
            options = {"runs": runs} if method == "simulate" else {}
            means = jl.sweep(model, grid, rounds, method=method, **options)["mean"][:, -1, 0, 0].values
            label = f"{name}: {'ODE' if method == 'ode' else 'runs'}"
            ax.plot(table["chance of left"], means, style, color=jl.plot.COLOURS[index], markersize=4, label=label)
            table[label] = means
    ax.set(xlabel="probability that left pays more", ylabel=f"probability of choosing left after {rounds:,} rounds")
    ax.set_title("A right guess pays 2, a wrong one 1")
    ax.legend(frameon=False, fontsize="small")
    return figure, {"moving_aspirations": table}


if __name__ == "__main__":
    jl.experiment(__file__).save()
