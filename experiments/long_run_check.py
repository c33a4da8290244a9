"""Compare long_run with simulation on seeded random 2x2 games of every class."""

from collections.abc import Callable, Iterator

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from scipy import stats

import jaxlearn as jl
from jaxlearn.rules import BushMosteller, Cross, Fixed, Tremble

ROUNDS = 1500
RUNS = 1000
MAX_SETTLING_TIME = 60  # Runs of slower games might not be absorbed within ROUNDS.
MIN_EXPECTED_COUNT = 10  # The normal approximation is invalid for rarer events.

ModelSampler = Callable[[np.random.Generator], jl.Match]


def sample_bush_mosteller_match(rng: np.random.Generator) -> jl.Match:
    """Sample Bush-Mosteller learners with unequal rates and a random start, with stimuli of random signs and sizes."""
    game = jl.Game(rng.uniform(0.25, 1, (2, 2, 2)) * rng.choice([-1, 1], (2, 2, 2)))
    start = [[probability, 1 - probability] for probability in rng.uniform(0.05, 0.95, 2)]
    return jl.Match(game, [BushMosteller(rate) for rate in rng.uniform(0.25, 0.95, 2)], start)


def make_verdict_sampler(fate: str, proposition: str | None) -> ModelSampler:
    def sample_model(rng: np.random.Generator) -> jl.Match:
        while True:
            verdict = jl.verdict(model := sample_bush_mosteller_match(rng))
            if (verdict.fate, verdict.proposition) == (fate, proposition):
                return model

    return sample_model


def sample_cross_match(rng: np.random.Generator) -> jl.Match:
    model = sample_bush_mosteller_match(rng)
    return jl.Match(jl.Game(np.abs(model.game.payoffs)), [Cross(rule.rate) for rule in model.rules], model.start)


def make_tremble_sampler(trembling_player_count: int) -> ModelSampler:
    def sample_model(rng: np.random.Generator) -> jl.Match:
        model = sample_bush_mosteller_match(rng)
        rules = [
            Tremble(rule, rng.uniform(0.05, 0.3) * (player < trembling_player_count))
            for player, rule in enumerate(model.rules)
        ]
        return jl.Match(model.game, rules, model.start)

    return sample_model


def sample_match_against_nature(rng: np.random.Generator) -> jl.Match:
    model = sample_bush_mosteller_match(rng)
    return jl.Match(model.game, [model.rules[0], Fixed()], model.start)


CLASSES: dict[str, ModelSampler] = {
    "both below maximin": make_verdict_sampler("sre", "2"),
    "both above, an SRE": make_verdict_sampler("sre", "3(i)"),
    "both above, ergodic": make_verdict_sampler("ergodic", "3(ii)"),
    "one each side, SREs": make_verdict_sampler("sre", None),
    "SRE or trap edge": make_verdict_sampler("sre or trap edge", None),
    "trap edges": make_verdict_sampler("trap edge", None),
    "Cross": sample_cross_match,
    "both tremble": make_tremble_sampler(2),
    "one trembles": make_tremble_sampler(1),
    "against nature": sample_match_against_nature,
}


def compare_with_simulation(
    model: jl.Match, result: jl.LongRun, seed: int
) -> Iterator[tuple[str, float, float, float]]:
    """Yield each quantity's name, computed value, simulated value and the simulation's standard error."""
    paths = jl.simulate(model, ROUNDS, RUNS, seed, every=1, record="actions", precision="double")
    for player, policy in enumerate(paths.policy):
        mean = result.mean[player][0]
        variance = result.std[player][0] ** 2
        final_probabilities = policy[:, -1, 0]
        if variance * RUNS >= MIN_EXPECTED_COUNT:
            yield "mean", mean, final_probabilities.mean(), np.sqrt(variance / RUNS)
        if result.ergodic and variance > 1e-9:
            squared_errors = (final_probabilities - mean) ** 2
            yield "variance", variance, squared_errors.mean(), stats.sem(squared_errors)
    if result.ergodic:
        return
    actions = np.stack(paths.actions)[..., 1:]
    last_switch_rounds = ((actions != actions[..., -1:]) * np.arange(1, ROUNDS + 1, dtype=np.int16)).max(-1)
    is_locked = last_switch_rounds < ROUNDS - 300
    # The action labels are the action indices, and -1 stands for a player who has not locked in.
    final_actions = np.where(is_locked, actions[..., -1], -1)
    probabilities = {tuple(map(int, outcome)): probability for outcome, probability in result.absorption.items()}
    probabilities |= {
        (int(action), -1)[:: 1 - 2 * player]: probability for (player, action), probability in result.trap_edges.items()
    }
    for pattern, probability in probabilities.items():
        if min(probability, 1 - probability) * RUNS >= MIN_EXPECTED_COUNT:
            frequency = (pattern == final_actions.T).all(1).mean()
            yield "probability", probability, frequency, np.sqrt(probability * (1 - probability) / RUNS)
    times = np.where(is_locked | ~is_locked.any(0), last_switch_rounds, 0).max(0)
    yield "time", result.settling_time, times.mean(), stats.sem(times)


def run_study(classes: list[str], game_count: int) -> pd.DataFrame:
    """Sample `game_count` games of each class, and tabulate the z-score of each quantity in each game."""
    rows = []
    for name in classes:
        rng = np.random.default_rng(list(CLASSES).index(name))
        game_index = 0
        while game_index < game_count:
            result = jl.long_run(model := CLASSES[name](rng))
            if result.ergodic or not result.settling_time > MAX_SETTLING_TIME:
                game_rows = [
                    (name, game_index, *row) for row in compare_with_simulation(model, result, int(rng.integers(2**32)))
                ]
                rows += game_rows
                game_index += bool(game_rows)
    table = pd.DataFrame(rows, columns=["class", "game", "quantity", "computed", "simulated", "standard_error"])
    return table.assign(z=(table["simulated"] - table["computed"]) / table["standard_error"])


def run(quick: bool, *, games: int = 100) -> tuple[Figure, dict]:
    table = run_study(list(CLASSES)[:3] if quick else list(CLASSES), 2 if quick else games)
    scores = table.groupby("class", sort=False)["z"].agg(["size", "mean", "std", "min", "max"])

    figure = Figure(figsize=(5, 4.6), layout="constrained")
    ax = figure.subplots()
    for quantity, z_scores in table.groupby("quantity")["z"]:
        normal_quantiles = stats.norm.ppf((np.arange(len(z_scores)) + 0.5) / len(z_scores))
        ax.plot(normal_quantiles, np.sort(z_scores), ".", markersize=3, label=f"{quantity} ({len(z_scores):,})")
    ax.axline((0, 0), slope=1, color="black", linewidth=0.7)
    ax.legend(frameon=False, markerscale=3)
    ax.set(xlabel="quantile of the standard normal", ylabel="(simulated − computed) / standard error")
    ax.set_title(f"{table.groupby(['class', 'game']).ngroups:,} random games, {RUNS:,} runs each")
    return figure, {"long_run_check": table, "scores": scores}


if __name__ == "__main__":
    jl.experiment(__file__).save()
