"""Börgers and Sarin's Examples 2 and 4: probability matching, alone and against the replicator force."""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

import jaxlearn as jl

BLUE, RED = jl.plot.COLOURS[:2]


def run(quick: bool, *, rate: float = 0.1, left: float = 0.6) -> tuple[Figure, dict]:
    rule = jl.rules.BushMosteller(rate, aspiration=0, scale=1)
    figure = Figure(figsize=(13, 4.4), layout="constrained")
    matching_ax, simplex_ax, forces_ax = figure.subplots(1, 3)

    guessing_model = jl.Match(jl.games.borgers_sarin_2(), [rule, jl.rules.Fixed([0.5, 0.5])])
    probabilities = np.linspace(0.05, 0.95, 10)
    runs = 256 if quick else 20_000
    result = jl.sweep(guessing_model, {"1.probabilities": probabilities}, rounds=400, runs=runs)
    result = result.isel(round=0, player=0, action=0)
    mu = np.linspace(0, 1, 201)
    step = rate / 2
    std = np.sqrt(step * mu * (1 - mu) / (2 - step))
    matching_ax.fill_between(mu, mu - std, mu + std, color="0.88", label="theory, mean ± s.d.")
    matching_ax.plot(mu, mu, color="black", linewidth=1)
    matching_ax.plot([0, 0.5, 0.5, 1], [0, 0, 1, 1], "--", color=RED, label="best reply")
    matching_ax.errorbar(probabilities, result["mean"], result["std"], fmt="o", color=BLUE, label=f"{runs:,} runs")
    matching_ax.set(xlabel="nature: probability of L", ylabel="probability of T after 400 rounds", xlim=(0, 1))
    matching_ax.set_title("Example 2: learners match nature")
    matching_ax.legend(frameon=False, fontsize="small", loc="lower right")

    model = jl.Match(jl.games.borgers_sarin_4(), [rule, jl.rules.Fixed([left, 1 - left])], [[0.2, 0.3, 0.5], None])
    jl.plot.portrait(model, jl.simulate(model, 300, 1, every=1), density=0.4 if quick else 1, ax=simplex_ax)
    simplex_ax.set_title(f"Example 4: nature plays L with probability {left:g}")

    forces = jl.forces(model)[0]
    table = pd.DataFrame({"action": model.game.actions[0], **forces._asdict(), "drift": jl.drift(model)[0]})
    positions = np.arange(3)
    forces_ax.bar(positions - 0.18, forces.replicator, 0.36, color=BLUE, label="replicator")
    forces_ax.bar(positions + 0.18, forces.matching, 0.36, color=RED, hatch="//", edgecolor="white", label="matching")
    forces_ax.plot(positions, table["drift"], "ko", label="their sum, the drift")
    forces_ax.axhline(0, color="black", linewidth=0.8)
    forces_ax.set_xticks(positions, table["action"])
    forces_ax.set(xlabel="action", ylabel="expected change a round", title="Example 4: the forces at (0.2, 0.3, 0.5)")
    forces_ax.legend(frameon=False, fontsize="small", loc="lower left")
    return figure, {"example_2": result, "example_4_forces": table}


if __name__ == "__main__":
    jl.experiment(__file__).save()
