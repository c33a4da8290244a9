"""Lock-in time in the prisoner's dilemma, computed for rates from 1/2 to 1/128 and simulated where that is feasible."""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

import jaxlearn as jl

INVERSE_RATES = [2, 3, 4, 5, 6, 7, 8, 12, 16, 24, 32, 48, 64, 96, 128]
HORIZON = 14  # In expected lock-in times. The time is nearly exponential, so one run in a million is censored.
MAX_RECORDED_ROUNDS = 4000


def simulate_lock_in_time(model: jl.Match, expected_time: float, round_budget: float) -> tuple[float, float]:
    """Estimate the mean round of the last defection and its standard error, recording every `stride` rounds."""
    rounds = int(HORIZON * expected_time)
    stride = -(-rounds // MAX_RECORDED_ROUNDS)
    runs = int(np.clip(round_budget / rounds, 64, 2048))
    paths = jl.simulate(model, rounds, runs, seed=0, every=stride, record="actions")
    defected = np.logical_or(*(actions == 1 for actions in paths.actions))
    times = (defected * paths.rounds).max(1) + (stride - 1) / 2
    return times.mean(), times.std(ddof=1) / np.sqrt(runs)


def run(quick: bool) -> tuple[Figure, dict]:
    game = jl.games.prisoners_dilemma()
    max_simulated_time, round_budget = (2e3, 1e6) if quick else (5e6, 2e9)
    models = {
        1 / inverse_rate: jl.Match(game, jl.rules.BushMosteller(1 / inverse_rate, aspiration=2))
        for inverse_rate in INVERSE_RATES
    }
    results = {rate: jl.long_run(model) for rate, model in models.items()}
    simulated = {
        rate: simulate_lock_in_time(models[rate], result.lock_in_time, round_budget)
        for rate, result in results.items()
        if result.lock_in_time < max_simulated_time
    }
    rows = [
        (rate, result.lock_in_time, result.error.lock_in_time, *simulated.get(rate, (np.nan, np.nan)))
        for rate, result in results.items()
    ]
    table = pd.DataFrame(rows, columns=["rate", "lock_in_time", "error", "simulated", "standard_error"])

    figure = Figure(figsize=(9, 4), layout="constrained")
    high_rates_ax, all_rates_ax = figure.subplots(1, 2)
    jl.plot.lock_in_times(
        {rate: result for rate, result in results.items() if rate >= 1 / 8}, simulated, ax=high_rates_ax
    )
    jl.plot.lock_in_times(results, simulated, ax=all_rates_ax)
    high_rates_ax.set_title("Where simulation can follow")
    all_rates_ax.set(title="Down to rate 1/128", xticks=range(0, 129, 16))
    figure.suptitle("Prisoner's dilemma, aspiration 2: rounds before cooperation is final")
    return figure, {"lock_in_time": table}


if __name__ == "__main__":
    jl.experiment(__file__).save()
