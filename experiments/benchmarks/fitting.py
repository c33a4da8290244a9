"""Fits against SciPy's L-BFGS-B on numba likelihoods, and every feature of fitting at a size of one's choice.

Usage: python experiments/benchmarks/fitting.py [speed | cold | features | large] [SUBJECTS [TRIALS]]
"""

import resource
import sys
import tempfile
from functools import partial
from pathlib import Path

import fitting_baselines as baselines
import numpy as np
import pandas as pd
from timing import measure_best_times, measure_seconds, print_machine, run_python

import jaxlearn as jl

GAME = jl.games.prisoners_dilemma()
RULES = {
    "Q-learning": jl.rules.QLearning(),
    "Bush-Mosteller": jl.rules.BushMosteller(),
    "Erev-Roth": jl.rules.ErevRoth(),
    "EWA": jl.rules.EWA(),
    "Fictitious play": jl.rules.FictitiousPlay(),
}
TRUE_RANGES = {
    "Q-learning": {"rate": (0.05, 0.6), "beta": (0.3, 2)},
    "Bush-Mosteller": {"rate": (0.05, 0.6), "aspiration": (0.5, 3.5)},
}
MAX_REPEATED_SECONDS = 4.0
"""A feature whose first call takes longer than this is not timed again."""


def simulate_dataset(case: str, subjects: int, trials: int) -> jl.Choices:
    rng = np.random.default_rng(0)
    values = {name: rng.uniform(*limits, subjects) for name, limits in TRUE_RANGES[case].items()}
    return jl.simulate_choices(jl.Match(GAME, RULES[case]), trials, subjects, values)


def get_action_arrays(data: jl.Choices) -> list[np.ndarray]:
    return [actions.astype(np.int32).reshape(len(data.subjects), -1) for actions in (data.action, data.others)]


def time_subject_fits(subjects: int = 1000, trials: int = 200) -> None:
    for case in TRUE_RANGES:
        compare_subject_fits(case, simulate_dataset(case, subjects, trials))


def compare_subject_fits(case: str, data: jl.Choices) -> None:
    subject_arrays = [[array[None] for array in pair] for pair in zip(*get_action_arrays(data))]
    baseline_optima = []
    baselines.maximize_likelihood(*baselines.CASES[case], *subject_arrays[0])

    def fit_with_jaxlearn(threads: int | None = None) -> jl.Fit:
        return jl.fit(RULES[case], data, by="subject", threads=threads)

    times = {"first call": measure_seconds(fit_with_jaxlearn)}
    times |= measure_best_times(
        {
            "warm": fit_with_jaxlearn,
            "on one core": lambda: fit_with_jaxlearn(1),
            "with intervals": lambda: fit_with_jaxlearn().table,
        }
    )
    baseline_seconds = measure_seconds(
        lambda: baseline_optima.extend(
            baselines.maximize_likelihood(*baselines.CASES[case], *pair) for pair in subject_arrays
        )
    )
    gaps = fit_with_jaxlearn().points["log_likelihood"] - baseline_optima
    print(f"{case}, {data.format_headline}: SciPy and numba {baseline_seconds:.2f} s on one core, with no intervals")
    print(
        "  jaxlearn",
        "; ".join(f"{name} {duration:.3f} s ({baseline_seconds / duration:.0f}x)" for name, duration in times.items()),
    )
    print(f"  optima worse by 0.01: {(gaps < -0.01).sum()}; better: {(gaps > 0.01).sum()}; least gap {gaps.min():.1e}")


def time_new_processes(subjects: int = 100, trials: int = 100) -> None:
    """Time whole processes. Unlike the command, the baseline computes no intervals and holds out no trials."""
    with tempfile.TemporaryDirectory() as directory:
        file = Path(directory, "lab.csv")
        simulate_dataset("Q-learning", subjects, trials).to_pandas().to_csv(file, index=False)
        five_rules = "--rule q-learning,bush-mosteller,erev-roth,ewa,fictitious-play"
        command_lines = [f"compare {five_rules}", f"compare {five_rules} --by subject", "fit --by subject"]
        for index, line in enumerate(command_lines):
            arguments = ["-m", "jaxlearn", *line.split(), str(file), "--game", "prisoners-dilemma"]
            first_seconds, second_seconds = (
                measure_seconds(partial(run_python, arguments, f"{directory}/{index}")) for _ in range(2)
            )
            print(f"jaxlearn {line}: {first_seconds:.2f} s with an empty cache, then {second_seconds:.2f} s")
        baseline_seconds = measure_seconds(lambda: run_python([baselines.__file__, str(file), str(trials)]))
        print(f"SciPy and numba, five pooled fits: {baseline_seconds:.2f} s")


def time_features(subjects: int = 1000, trials: int = 200, *names: str) -> None:
    """Time two calls of each feature in `names`, by default all. Later features reuse earlier ones' compilations."""
    data = simulate_dataset("Q-learning", subjects, trials)
    rule = RULES["Q-learning"]
    model = jl.Match(GAME, rule)
    action_arrays = get_action_arrays(data)
    point = np.array([rule.rate, rule.beta])
    with tempfile.TemporaryDirectory() as directory:
        file = Path(directory, "lab.csv")
        if not names or "read" in names:
            data.to_pandas().to_csv(file, index=False)
        jobs = {
            "read": lambda: jl.read_choices(file, game=GAME),
            "pandas": lambda: pd.read_csv(file),
            "likelihood": lambda: jl.log_likelihood(rule, data),
            "numba": lambda: baselines.q_learning_loss(point, *action_arrays),
            "pooled": lambda: jl.fit(rule, data).table,
            "scipy": lambda: baselines.maximize_likelihood(*baselines.CASES["Q-learning"], *action_arrays),
            "subjects": lambda: jl.fit(rule, data, by="subject"),
            "intervals": lambda: jl.fit(rule, data, by="subject").table,
            "hierarchical": lambda: jl.fit(rule, data, hierarchical=True),
            "bootstrap": lambda: jl.fit(rule, data).bootstrap(),
            "profile": lambda: jl.fit(rule, data).profile("rate"),
            "compare": lambda: repr(jl.compare(RULES, data)),
            "compare-subjects": lambda: jl.compare(RULES, data, by="subject"),
            "recover": lambda: jl.recover_parameters(model, trials, subjects, TRUE_RANGES["Q-learning"]),
            "confusion": lambda: jl.recover_models([rule, RULES["Bush-Mosteller"]], GAME, trials, 10, subjects // 10),
        }
        for name in names or jobs:
            first_seconds = measure_seconds(jobs[name])
            print(
                f"{name}: {first_seconds:.3f} s"
                + (f", then {measure_seconds(jobs[name]):.3f} s" if first_seconds < MAX_REPEATED_SECONDS else ""),
                flush=True,
            )


def time_large_fit(subjects: int = 100_000, trials: int = 200) -> None:
    data = simulate_dataset("Q-learning", subjects, trials)
    initial_peak_gib = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    duration = measure_seconds(lambda: jl.fit(jl.rules.QLearning(), data, by="subject").table)
    peak_gib = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    print(
        f"{subjects:,} subjects: {duration:.1f} s; "
        f"peak memory {initial_peak_gib:.2f} GiB making the data, {peak_gib:.2f} GiB in all"
    )


if __name__ == "__main__":
    print_machine()
    parts: dict = {
        "speed": time_subject_fits,
        "cold": time_new_processes,
        "features": time_features,
        "large": time_large_fit,
    }
    for part in sys.argv[1:2] or parts:
        parts[part](*(int(word) if word.isdigit() else word for word in sys.argv[2:]))
