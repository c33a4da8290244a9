"""The impulse response to a price cut: Q-learning firms punish a deviation, then return to their high prices."""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

import jaxlearn as jl

BASELINE_ROUNDS = 300
"""Greedy play reaches its cycle within as many rounds as there are states, 225."""


def run(quick: bool, *, runs: int = 200, rounds: int = 15, seed: int = 0) -> tuple[Figure, dict]:
    speedup = 200 if quick else 1
    game = jl.games.LogitBertrand()
    rule = jl.rules.TabularQ(rate=0.15, discount=0.95, memory=1, exploration=1.0, decay=4e-6 * speedup)
    until = jl.Stable(100_000 // speedup)
    run_count = min(runs, 8) if quick else runs
    trained = jl.simulate(jl.Match(game, rule), 10**9, run_count, seed, until=until, record="state")

    greedy = jl.Match(game, jl.rules.Greedy(rule))
    before = jl.simulate(greedy, BASELINE_ROUNDS, resume=trained, at=[BASELINE_ROUNDS], record=["state", "actions"])
    after = jl.simulate(greedy, rounds, resume=before, deviation={0: "best_response"}, every=1, record="actions")

    figure = Figure(figsize=(6.4, 4.2), layout="constrained")
    ax = figure.subplots()
    table = pd.DataFrame({"round": after.rounds})
    for player, name in enumerate(("deviator", "rival")):
        actions = np.concatenate([before.actions[player], after.actions[player][:, 1:]], 1)
        prices = pd.DataFrame(game.prices[actions])
        table[name] = prices.mean()
        table[f"{name}_sem"] = prices.sem()
        ax.errorbar(after.rounds, table[name], 1.96 * table[f"{name}_sem"], marker="o", markersize=4, label=name)
    for name, cartel_size in (("Nash price", 1), ("monopoly price", 2)):
        price = game.solve_market(game.parameters, 2, cartel_size).action
        ax.axhline(price, color="gray", linestyle=":")
        ax.annotate(name, (rounds, price), (0, 3), textcoords="offset points", ha="right", color="gray")
    ax.set(xlabel="round", ylabel="mean price, with 95% interval", title="One firm plays its best response in round 1")
    ax.margins(y=0.1)
    ax.legend(loc="center right")
    return figure, {"prices": table}


if __name__ == "__main__":
    jl.experiment(__file__).save()
