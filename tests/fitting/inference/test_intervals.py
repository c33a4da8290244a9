"""Intervals on likelihood ridges, and at the search limits that represent infinity."""

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, stats

import jaxlearn as jl
from jaxlearn import rules


def simulate_cumulative_reinforcers(seed, subject_count=60, round_count=50, beta=0.01):
    """Logit choice on summed payoffs: the limit of Q-learning as `rate` goes to 0 with `rate * beta` constant."""
    rng = np.random.default_rng(seed)
    subjects = np.arange(subject_count)
    totals = np.zeros((subject_count, 2))
    frames = []
    for round_index in range(round_count):
        action = (rng.logistic(size=subject_count) < beta * (totals[:, 1] - totals[:, 0])).astype(int)
        payoff = (rng.random(subject_count) < np.where(action, 0.4, 0.7)).astype(float)
        totals[subjects, action] += payoff
        frames.append(pd.DataFrame({"subject": subjects, "round": round_index, "action": action, "payoff": payoff}))
    return jl.read_choices(pd.concat(frames))


def compute_design_effect(trials):
    """Return the variance of the score of `rate * beta` with clustering by subject, over that without; at least 1."""
    is_first = trials["action"] == "0"
    gains = trials["payoff"].where(is_first, -trials["payoff"])
    scores = (is_first - trials["p_0"]) * (gains.groupby(trials["subject"]).cumsum() - gains)
    totals = scores.groupby(trials["subject"]).sum()
    return max((totals**2).sum() / (scores**2).sum(), 1) * len(totals) / (len(totals) - 1)


@pytest.mark.slow
@pytest.mark.parametrize("seed", [0, 11])
def test_interval_on_ridge_ends_at_critical_value_and_flags_both_parameters(seed):
    data = simulate_cumulative_reinforcers(seed, beta=0.03)
    fit = jl.fit(rules.QLearning(), data)
    row = fit.table.iloc[0]
    assert row["flags"] == "rate not identified; beta not identified" and row.filter(like="_se").isna().all()
    assert row["rate_lower"] == 0 and row["beta_upper"] == np.inf

    def compute_log_likelihood_decrease(product):
        rule = rules.QLearning(row["rate_upper"], product / row["rate_upper"])
        return fit.log_likelihood - jl.log_likelihood(rule, data).sum()

    decrease = optimize.minimize_scalar(compute_log_likelihood_decrease, bounds=(0, 1)).fun
    assert decrease == pytest.approx(compute_design_effect(fit.predict()) * stats.t.ppf(0.975, 59) ** 2 / 2, rel=0.03)


@pytest.mark.slow
def test_quantiles_adjacent_to_search_limit_are_infinite():
    game = jl.games.prisoners_dilemma()
    noisy = jl.simulate_choices(jl.Match(game, rules.QLearning(0.3, 1)), 50, 3).to_pandas()
    constant = pd.DataFrame({"subject": 3, "round": range(1, 51), "action": "C", "opponent_action": "C"})
    data = jl.read_choices(pd.concat([noisy[list(constant)], constant]), game=game)
    fit = jl.fit(rules.QLearning(0.3), data, "beta", "subject")
    finite_estimates = np.sort(fit.parameters["beta"])[:3]
    assert fit.report()[1].format_rows() == [
        ["beta", f"{finite_estimates[1:].mean():.4g}", f"[{finite_estimates[:2] @ [0.25, 0.75]:.4g}, inf]"]
    ]
    row = fit.bootstrap(20).table.loc[3]
    assert row["beta_se"] == row["beta_upper"] == np.inf
