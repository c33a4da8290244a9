"""Profit gain over the learning rate and the decay of exploration. The paper's grid is resolution=100 runs=1000."""

import numpy as np
from matplotlib.figure import Figure

import jaxlearn as jl

MAX_RATE = 0.25
MAX_DECAY = 2e-5


def run(
    quick: bool, *, resolution: int = 6, runs: int = 24, seed: int = 0, store: str | None = None
) -> tuple[Figure, dict]:
    """`store` is a directory from which an interrupted sweep resumes."""
    speedup = 200 if quick else 1
    if quick:
        resolution = min(resolution, 2)
        runs = min(runs, 2)
    fractions = np.arange(1, resolution + 1) / resolution
    grid = {"rate": MAX_RATE * fractions, "decay": MAX_DECAY * speedup * fractions}
    model = jl.Match(jl.games.LogitBertrand(), jl.rules.TabularQ(discount=0.95, memory=1, exploration=1.0))
    until = jl.Stable(100_000 // speedup)
    result = jl.sweep(model, grid, 10**9, runs, seed, until=until, statistics="limit_cycle", out=store)
    result = result.drop_dims(["player", "action"])

    figure = Figure(figsize=(11, 4.2), layout="constrained")
    titles = {"profit_gain": "Profit gain", "one_shot_optimal": "One-shot optimality"}
    for ax, (variable, title) in zip(figure.subplots(1, 2), titles.items()):
        jl.plot.heat_map(result, variable, ax=ax)
        ax.set_title(title)
    return figure, {"statistics": result}


if __name__ == "__main__":
    jl.experiment(__file__).save()
