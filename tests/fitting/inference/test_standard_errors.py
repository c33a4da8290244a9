import numpy as np
import pytest
from scipy import stats

import jaxlearn as jl
from jaxlearn import rules
from tests.fitting.datasets import BUSH_MOSTELLER, GAME, Q_LEARNING, simulate_data


@pytest.mark.slow
def test_clustered_intervals_have_nominal_coverage():
    frame = simulate_data(Q_LEARNING, 6000, 50).to_pandas()
    table = jl.fit(
        Q_LEARNING, jl.read_choices(frame.assign(session=frame["subject"] // 20), game=GAME), by="session"
    ).table
    for name, true_value in (("rate", 0.3), ("beta", 1.0)):
        assert 0.91 < ((table[f"{name}_lower"] < true_value) & (true_value < table[f"{name}_upper"])).mean() < 0.985


@pytest.mark.slow
@pytest.mark.parametrize(
    ("rule", "true_values"),
    [
        (Q_LEARNING, {"rate": (0.05, 0.6), "beta": (0.5, 2)}),
        (BUSH_MOSTELLER, {"rate": (0.05, 0.6), "aspiration": (0.5, 3.5)}),
    ],
)
def test_single_subject_intervals_have_nominal_coverage_on_few_trials(rule, true_values):
    assert (
        jl.recover_parameters(jl.Match(GAME, rule), 25, 1000, true_values)
        .summary["coverage"]
        .between(0.935, 0.985)
        .all()
    )


@pytest.mark.slow
def test_interval_with_two_ridges_follows_higher_one(data_directory):
    columns = {"subject": "player", "action": "action_player", "opponent_action": "action_opponent"}
    data = jl.read_choices(data_directory / "dilemma_fixed_raw.csv", game=GAME, **columns).select(
        subject="s8n3usuario9"
    )
    fit = jl.fit(rules.QLearning(), data)
    endpoint = fit.table["beta_lower"].item()
    profile_value = max(
        jl.log_likelihood(rules.QLearning(rate, endpoint), data).item() for rate in np.geomspace(1e-4, 1, 200)
    )
    assert fit.log_likelihood - profile_value == pytest.approx(stats.t.ppf(0.975, 98) ** 2 / 2, abs=0.05)
