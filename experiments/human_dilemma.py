"""Which rule explains people in the dilemma of Izquierdo et al.? Needs the data of Montero-Porras et al. (2022)."""

import sys
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

import jaxlearn as jl

CREDIT = "Data: Montero-Porras, Grujić, Fernández Domingos and Lenaerts (2022), doi:10.1038/s41598-022-11654-2"
FILE_NAMES_BY_TREATMENT = {"fixed": ("fix.csv", "dilemma_fixed.csv"), "changing": ("rand.csv", "dilemma_rematched.csv")}
ORIGINAL_COLUMNS = {"subject": "player", "action": "action_player", "opponent_action": "action_opponent"}
RULES = {
    "Bush-Mosteller": jl.rules.BushMosteller(),
    "BM, moving aspiration": jl.rules.BushMosteller(habituation=0.1),
    "Cross": jl.rules.Cross(),
    "Q-learning": jl.rules.QLearning(),
    "EWA": jl.rules.EWA(),
    "Erev-Roth": jl.rules.ErevRoth(),
    "Arthur": jl.rules.Arthur(),
    "Fictitious play": jl.rules.FictitiousPlay(),
}
GROUPINGS = {"pooled": None, "by subject": "subject"}
WINDOW = 5
FINAL_ROUND_COUNT = 20


def read_treatments(data: Path | None) -> dict[str, jl.Choices]:
    """Read both treatments from the directory `data`, or one treatment from the file `data`."""
    paths = (
        {partners: [data / name for name in names] for partners, names in FILE_NAMES_BY_TREATMENT.items()}
        if data
        else {}
    )
    if data and data.is_file():
        paths = {"fixed" if "fix" in data.name else "changing": [data]}
    treatments = {}
    for partners, candidates in paths.items():
        for path in [path for path in candidates if path.is_file()][:1]:
            columns = ORIGINAL_COLUMNS if "action_player" in pd.read_csv(path, nrows=0) else {}
            treatments[partners] = jl.read_choices(path, game=jl.games.prisoners_dilemma(), **columns)
    if not treatments:
        raise jl.InputError(
            "This experiment needs --data, a directory with fix.csv and rand.csv from "
            f"github.com/eladiomontero/PairwiseStrategies. {CREDIT}."
        )
    return treatments


def summarize_cooperation(choices: jl.Choices) -> dict[str, float]:
    """Compute the overall and final frequency of C, and the fraction of subjects who finally play only C."""
    table = choices.to_pandas().assign(cooperated=lambda rows: rows["action"] == "C")
    final_frequencies = (
        table[table["round"] > table["round"].max() - FINAL_ROUND_COUNT].groupby("subject")["cooperated"].mean()
    )
    return {
        "cooperation": table["cooperated"].mean(),
        "final_cooperation": final_frequencies.mean(),
        "locked_in": (final_frequencies == 1).mean(),
    }


def run(quick: bool, *, data: str | Path | None = None) -> tuple[Figure, dict]:
    treatments = read_treatments(Path(data) if data else None)
    rules = dict(list(RULES.items())[: 1 if quick else None])
    figure = Figure(figsize=(13, 0.9 + 3.6 * len(treatments)), layout="constrained")
    rows = []
    for (partners, choices), (comparison_ax, *panels) in zip(
        treatments.items(), figure.subplots(len(treatments), 3, squeeze=False)
    ):
        rows.append({"partners": partners, "fit": "", "rule": "observed", **summarize_cooperation(choices)})
        for (grouping_label, by), ax in zip(GROUPINGS.items(), panels):
            table = jl.compare(rules, choices, by=by)
            if by is None:
                jl.plot.comparison(table, ax=comparison_ax).set_title(f"{partners.capitalize()} partners: pooled fits")
            simulations = {name: jl.simulate_fitted(fit, 200 if quick else 4000) for name, fit in table.fits.items()}
            for name, scores in table.iterrows():
                rows.append({"partners": partners, "fit": grouping_label, "rule": name, **scores})
                if name in rules:
                    medians = (
                        f"{key} {np.median(estimates):.3g}" for key, estimates in table.fits[name].parameters.items()
                    )
                    rows[-1] |= summarize_cooperation(simulations[name]) | {"estimates": ", ".join(medians)}
            jl.plot.learning_curves(table, "C", simulated=simulations, window=WINDOW, ax=ax).get_legend().remove()
            ax.set(title=f"Free simulation of the fits, {grouping_label}", xlabel="round")
    lines = ax.lines[-len(rules) :]
    figure.legend(lines, rules, loc="outside upper center", ncols=len(rules), frameon=False, fontsize="small")
    figure.supxlabel(CREDIT, fontsize="small", color="0.35")
    results = pd.DataFrame(rows)
    results.attrs = {"credit": CREDIT}
    return figure, {"human_dilemma": results}


if __name__ == "__main__":
    jl.experiment(__file__, data=sys.argv[1] if sys.argv[1:] else None).save()
