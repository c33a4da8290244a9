"""How many trials it takes to recover one person's learning rate in the prisoner's dilemma."""

import pandas as pd
from matplotlib.figure import Figure

import jaxlearn as jl

RATE_RANGE = (0.05, 0.6)
RULES = {
    "Bush-Mosteller": (jl.rules.BushMosteller(), {"rate": RATE_RANGE, "aspiration": (0.5, 3.5)}, "#0072B2"),
    "Q-learning": (jl.rules.QLearning(), {"rate": RATE_RANGE, "beta": (0.5, 2.0)}, "#D55E00"),
}
MEASURES = {
    "correlation": "rank correlation with the true rate",
    "median_absolute_error": "median absolute error of the rate",
    "coverage": "coverage of 95% intervals",
}


def run(quick: bool) -> tuple[Figure, dict]:
    subjects, trial_counts = (20, [30]) if quick else (1000, [25, 50, 100, 200, 400, 800])
    figure = Figure(figsize=(11, 3.7), layout="constrained")
    panels = figure.subplots(1, 3)
    summaries = []
    for name, (rule, true_ranges, color) in list(RULES.items())[: 1 if quick else None]:
        model = jl.Match(jl.games.prisoners_dilemma(), rule)
        for method, line_format in (("each alone", "o-"), ("hierarchical", "s--"))[: 1 if quick else None]:
            summary = pd.DataFrame(
                jl.recover_parameters(
                    model, trials, subjects, true_ranges, hierarchical=method == "hierarchical"
                ).summary.loc["rate"]
                for trials in trial_counts
            ).assign(rule=name, method=method, trials=trial_counts)
            summaries.append(summary)
            for ax, measure in zip(panels, MEASURES):
                ax.plot(
                    trial_counts, summary[measure], line_format, color=color, markersize=4, label=f"{name}, {method}"
                )
    for ax, label in zip(panels, MEASURES.values()):
        ax.set(xscale="log", xlabel="trials a subject", ylabel=label)
        ax.set_xticks(trial_counts, map(str, trial_counts))
        ax.minorticks_off()
    panels[0].set_ylim(0, 1)
    panels[0].legend(frameon=False, fontsize="small")
    panels[1].set_ylim(bottom=0)
    panels[2].set_ylim(0.9, 1)
    panels[2].axhline(0.95, color="0.5", linewidth=0.8, zorder=0)
    figure.suptitle(f"{subjects:,} simulated subjects a point, with rates from {RATE_RANGE[0]} to {RATE_RANGE[1]}")
    return figure, {"rate_recovery": pd.concat(summaries).set_index(["rule", "method", "trials"])}


if __name__ == "__main__":
    jl.experiment(__file__).save()
