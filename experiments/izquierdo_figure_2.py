"""Izquierdo et al.'s Figure 2: histograms of 1,000 runs in the prisoner's dilemma, by learning rate and round."""

from fractions import Fraction

import numpy as np
from matplotlib.figure import Figure
from matplotlib.patches import ConnectionPatch

import jaxlearn as jl

DILEMMA = jl.games.prisoners_dilemma()
RATES = tuple(0.5**power for power in range(1, 8))
ROUNDS = (2, 4, 8, 16, 32, 64, 128, 256, 512, 10_000, 100_000)
BINS = 40
ARROW_TIMES = (1, 4, 16)  # Arrows join the panels with each of these values of rate × round.


def run(
    quick: bool,
    *,
    game: jl.Game = DILEMMA,
    aspiration: float = 2.0,
    rates: tuple = RATES,
    rounds: tuple = ROUNDS,
    runs: int = 1000,
    seed: int = 0,
) -> tuple[Figure, dict]:
    rates = rates[: 2 if quick else None]
    rounds = tuple(sorted(set(rounds)))[: 3 if quick else None]
    model = jl.Match(game, jl.rules.BushMosteller(aspiration=aspiration))
    result = jl.sweep(model, {"rate": rates}, rounds[-1], runs, seed=seed, at=rounds, statistics="histogram", bins=BINS)
    counts = result["histogram"].isel(player=0, action=0).values
    sce_probabilities = [point.policy[0][0] for point in jl.equilibria(model) if point.sce]

    figure = Figure(figsize=(width := 1.15 * len(rounds) + 1.2, height := 0.95 * len(rates) + 1.6))
    spacing = {
        "left": 1 / width,
        "right": 1 - 0.2 / width,
        "top": 1 - 0.8 / height,
        "bottom": 0.9 / height,
        "hspace": 0.4,
        "wspace": 0.35,
    }
    axes = figure.subplots(len(rates), len(rounds), sharex=True, squeeze=False, gridspec_kw=spacing)
    for (row, column), ax in np.ndenumerate(axes):
        ax.stairs(counts[row, column], np.linspace(0, 1, BINS + 1), fill=True, color=jl.plot.COLOURS[0])
        for sce in sce_probabilities:
            ax.axvline(sce, color="black", linestyle=":", linewidth=0.8)
        ax.set(xlim=(0, 1), yticks=[])
        ax.set_xticks([0, 0.5, 1], ["0", "0.5", "1"], fontsize="small")
        ax.spines[["left", "right", "top"]].set_visible(False)
        if row == 0:
            ax.set_title(f"$n$ = {rounds[column]:,}", fontsize="medium")
        if column == 0:
            ax.set_ylabel(f"$l$ = {Fraction(rates[row]).limit_denominator(10**6)}", rotation=0, ha="right", va="center")
        times = [rate * round for rate, round in zip(rates[row : row + 2], rounds[column : column + 2])]
        if times[0] in ARROW_TIMES and times[1:] == times[:1]:
            endpoints = (1.03, -0.05), (0, 0.98), ax.transAxes, axes[row + 1, column + 1].transAxes
            figure.add_artist(ConnectionPatch(*endpoints, arrowstyle="-|>", color="0.6"))
    figure.suptitle(
        f"Figure 2: {game.name}, aspiration {aspiration:g}, {runs:,} runs", y=1 - 0.1 / height, parse_math=False
    )
    action = game.actions[0][0].replace("$", r"\$")
    figure.supxlabel(
        f"player 0's probability of {action} after $n$ rounds at rate $l$\n"
        "(dotted: SCE; arrows: equal $n\\,l$; heights scaled by panel)",
        y=0.1 / height,
        fontsize="medium",
    )
    return figure, {"histograms": result}


if __name__ == "__main__":
    jl.experiment(__file__).save()
