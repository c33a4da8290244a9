"""Izquierdo et al.'s Figure 1: the prisoner's dilemma's phase plane, with one run's state at numbered rounds."""

from matplotlib.figure import Figure

import jaxlearn as jl

DILEMMA = jl.games.prisoners_dilemma()


def run(
    quick: bool,
    *,
    game: jl.Game = DILEMMA,
    aspiration: float = 2.0,
    rate: float = 1 / 16,
    start: tuple = (1.0, 0.0),
    numbered: tuple = (0, 3, 6, 10, 15, 25, 50, 100),
    seed: int = 1,
) -> tuple[Figure, dict]:
    rule = jl.rules.BushMosteller(rate, aspiration)
    model = jl.Match(game, rule, start=[[probability, 1 - probability] for probability in start])
    sample_run = jl.simulate(model, rounds=max(numbered), runs=1, seed=seed, every=1)

    figure = Figure(figsize=(5.6, 6), layout="constrained")
    ax = jl.plot.portrait(model, sample_run, density=0.4 if quick else 1, ax=figure.subplots())
    label_box = {"boxstyle": "circle,pad=0.2", "facecolor": "white", "edgecolor": jl.plot.COLOURS[0]}
    for round_index in numbered:
        state = [policy[0, round_index, 0] for policy in sample_run.policy]
        ax.text(*state, f"{round_index:^3}", ha="center", va="center", fontsize=7, bbox=label_box, zorder=5)
    ax.set_title(f"Figure 1: {ax.get_title()}, aspiration {aspiration:g}, rate {rate:g}", fontsize="medium", pad=12)
    return figure, {"run": sample_run, "equilibria": jl.equilibria(model)}


if __name__ == "__main__":
    jl.experiment(__file__).save()
