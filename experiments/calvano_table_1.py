"""Table I of Calvano et al. (2020): the limit cycles of two Q-learning firms, their profit gain and Nash play."""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

import jaxlearn as jl

# The paper's values for each type of cycle, as quoted by github.com/eren-o23/calvano-replication. Its "Nash on the
# path" allows deviations in one round.
PUBLISHED = {
    "share": (0.277, 0.366, 0.238, 0.119, 1.0),
    "profit_gain": (0.866, 0.855, 0.846, 0.793, 0.849),
    "one_shot_optimal": (0.686, 0.661, 0.294, 0.025, 0.505),
}


def run(quick: bool, *, runs: int = 1000, seed: int = 0) -> tuple[Figure, dict]:
    speedup = 200 if quick else 1
    rule = jl.rules.TabularQ(rate=0.15, discount=0.95, memory=1, exploration=1.0, decay=4e-6 * speedup)
    model = jl.Match(jl.games.LogitBertrand(), rule)
    until = jl.Stable(100_000 // speedup)
    paths = jl.simulate(model, 10**9, min(runs, 8) if quick else runs, seed, until=until, record="state")
    cycles = jl.find_limit_cycles(paths)

    groups = cycles.group_by_type()
    per_run = pd.DataFrame(
        {
            "profit_gain": cycles.profit_gain,
            "one_shot_optimal": cycles.is_one_shot_optimal,
            "nash": cycles.is_nash,
            "stop_round": cycles.stop_round,
        }
    ).astype(float)
    rows = {}
    for name, mask in groups.items():
        samples = {"share": pd.Series(mask), **per_run[mask]}
        rows[name] = {key: values.mean() for key, values in samples.items()}
        rows[name] |= {f"{key}_sem": values.sem() for key, values in samples.items()}
    table = pd.DataFrame(rows).T.rename_axis("cycle").assign(**{f"{key}_published": x for key, x in PUBLISHED.items()})

    figure = Figure(figsize=(11, 3.6), layout="constrained")
    positions = np.arange(len(table))
    titles = ("Share of runs", "Profit gain", "No gain from a deviation in one round")
    for ax, key, title in zip(figure.subplots(1, 3), PUBLISHED, titles):
        ax.errorbar(positions, table[key], 1.96 * table[f"{key}_sem"], fmt="o", label="simulated, 95% interval")
        ax.plot(positions + 0.2, PUBLISHED[key], "kx", label="published")
        ax.set_xticks(positions, [name.replace(", ", "\n") for name in table.index], fontsize=8)
        ax.set(title=title, xlabel="length of the cycle")
    figure.axes[0].legend()
    return figure, {"table": table, "cycles": cycles}


if __name__ == "__main__":
    jl.experiment(__file__).save()
