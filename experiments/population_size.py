"""The time until every agent cooperates in the prisoner's dilemma, against the size of the population."""

import pandas as pd
from matplotlib.figure import Figure

import jaxlearn as jl


def run(quick: bool, *, rates: tuple = (0.7, 0.8, 0.9)) -> tuple[Figure, dict]:
    sizes, runs = ([2], 32) if quick else (range(2, 8), 256)
    rows = []
    for size in sizes:
        population = jl.Population(jl.games.prisoners_dilemma(), jl.rules.BushMosteller(aspiration=2), size)
        rounds = round(50 * 4.5**size)
        result = jl.sweep(population, {"rate": rates}, rounds, runs, passage=jl.FirstPassage(("C", "C"), 0.999))
        rows.append(result[["passage", "passage_sem", "censored"]].squeeze("round").to_dataframe().assign(size=size))
    table = pd.concat(rows).reset_index()[["size", "rate", "passage", "passage_sem", "censored"]]

    figure = Figure(figsize=(6, 4.2), layout="constrained")
    ax = figure.subplots()
    for index, (rate, curve) in enumerate(table.groupby("rate")):
        style = {
            "color": jl.plot.COLOURS[index % 7],
            "linestyle": ["-", "--", "-."][index % 3],
            "marker": "os^"[index % 3],
            "markersize": 4,
        }
        ax.errorbar(
            curve["size"], curve["passage"], 1.96 * curve["passage_sem"], label=f"rate {rate}", capsize=2, **style
        )
    ax.set(xlabel="agents", ylabel="mean rounds until all have P(C) ≥ 0.999", yscale="log", xticks=sizes)
    ax.set_title("Prisoner's dilemma, aspiration 2, one pair a round")
    ax.legend(frameon=False)
    return figure, {"population_size": table}


if __name__ == "__main__":
    jl.experiment(__file__).save()
