"""Börgers and Sarin's Example 1 three ways: the ODE cycles, the discrete replicator spirals out, learners absorb."""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

import jaxlearn as jl


def run(quick: bool, *, rate: float = 0.25, rounds: int = 1000, seed: int = 0) -> tuple[Figure, dict]:
    game = jl.games.borgers_sarin_1()
    start = [[0.8, 0.2], [0.5, 0.5]]
    model = jl.Match(game, jl.rules.Cross(rate), start)
    every = 10 if quick else 1
    paths_by_title = {
        "The ODE cycles": jl.solve(model, rounds, every=every),
        "The discrete replicator spirals out": jl.replicator(
            game, rounds, form="discrete", share=rate, start=start, every=every
        ),
        "Cross learners end in a corner": jl.simulate(model, rounds, 64 if quick else 2000, seed, every=every),
    }
    figure = Figure(figsize=(12, 7.2), layout="constrained")
    grid = figure.add_gridspec(2, 3, height_ratios=(5, 3))
    invariant_ax = figure.add_subplot(grid[1, :])
    # The product of the four probabilities is constant on the ODE's orbits, and 0 on the boundary.
    table = pd.DataFrame({"round": paths_by_title["The ODE cycles"].rounds})
    names = ("ODE", "discrete replicator", "Cross learners (median)")
    styles = (("#000000", "-"), ("#D55E00", "--"), ("#0072B2", "-."))
    for column, ((title, paths), name, (color, line_style)) in enumerate(zip(paths_by_title.items(), names, styles)):
        ax = figure.add_subplot(grid[0, column])
        jl.plot.portrait(model, paths, samples=4, density=0 if quick else 0.6, equilibria=False, ax=ax)
        ax.set_title(title)
        if paths.runs > 1:
            ax.plot(*(policy[:4, -1, 0] for policy in paths.policy), "o", color=color, clip_on=False, zorder=5)
        ax.get_legend().remove()
        table[name] = np.median(np.concatenate(paths.policy, 2).astype(float).prod(2), 0)
        invariant_ax.semilogy(table["round"], table[name], color=color, linestyle=line_style, label=name)
    invariant_ax.set(xlabel="round", ylabel="$x(1-x)\\,y(1-y)$", xlim=(0, rounds), ylim=(1e-6, 0.1))
    invariant_ax.legend(frameon=False, loc="center right")
    return figure, {"invariant": table}


if __name__ == "__main__":
    jl.experiment(__file__).save()
