"""Cooperation over aspiration and learning rate in the prisoner's dilemma, chicken and the stag hunt."""

import numpy as np
from matplotlib.figure import Figure

import jaxlearn as jl


def run(quick: bool, *, rounds: int = 1000) -> tuple[Figure, dict]:
    aspiration_count, rate_count, runs = (6, 4, 64) if quick else (100, 50, 512)
    # Cell centers, so that no aspiration equals a payoff.
    grid = {
        "aspiration": -0.5 + 5 * (np.arange(aspiration_count) + 0.5) / aspiration_count,
        "rate": (np.arange(rate_count) + 0.5) / rate_count,
    }
    figure = Figure(figsize=(12.5, 4.2), layout="constrained")
    axes = figure.subplots(1, 3, sharey=True)
    results = {}
    for name, ax in zip(("prisoners-dilemma", "chicken", "stag-hunt"), axes):
        game = jl.games.CATALOGUE[name]()
        result = results[name] = jl.sweep(jl.Match(game, jl.rules.BushMosteller()), grid, rounds, runs)
        cooperation = result["mean"].isel(round=0, player=0, action=0).T
        mesh = ax.pcolormesh(*grid.values(), cooperation, vmin=0, vmax=1, rasterized=True)
        payoff_axis = ax.secondary_xaxis("top")
        payoff_axis.set_xticks(list(game.parameters.values()), [key[0].upper() for key in game.parameters])
        ax.set(xlabel="aspiration", title=game.name)
    axes[0].set_ylabel("learning rate")
    figure.colorbar(mesh, ax=axes, label=f"mean probability of C after {rounds:,} rounds", pad=0.015)
    return figure, results


if __name__ == "__main__":
    jl.experiment(__file__).save()
