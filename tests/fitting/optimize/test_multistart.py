import jax
import numpy as np
import pandas as pd
import pytest
from scipy import stats

import jaxlearn as jl
from jaxlearn import rules
from tests.fitting import reference
from tests.fitting.datasets import BUSH_MOSTELLER, GAME, Q_LEARNING, SUPERGAMES, simulate_data, to_indexed_frame


@pytest.mark.slow
def test_fit_with_kinks_matches_grid_search_optimum_and_intervals():
    data = simulate_data(BUSH_MOSTELLER, 30, 60, values={"aspiration": np.linspace(-0.5, 4.5, 30)})
    table = jl.fit(BUSH_MOSTELLER, data, by="subject").table
    grid = np.array(np.meshgrid(np.linspace(0.01, 0.99, 50), np.linspace(-2, 6, 81))).reshape(2, -1).T
    with jax.enable_x64(True):
        values = np.asarray(jax.vmap(lambda point: jl.log_likelihood(rules.BushMosteller(*point), data))(grid))
    assert (table["log_likelihood"] >= values.max(0) - 1e-6).all()
    is_in_interval = values >= table["log_likelihood"].to_numpy() - stats.t.ppf(0.975, 58) ** 2 / 2
    for name, axis, spacing in zip(["rate", "aspiration"], grid.T, [0.02, 0.1]):
        endpoints = np.clip(table[[f"{name}_lower", f"{name}_upper"]].to_numpy().T, axis.min(), axis.max())
        grid_endpoints = [
            reduce(np.where(is_in_interval, axis[:, None], np.nan), 0) for reduce in (np.nanmin, np.nanmax)
        ]
        margins = np.array([grid_endpoints[0] - endpoints[0], endpoints[1] - grid_endpoints[1]]) / spacing
        assert margins.min() > -0.5 and np.quantile(margins, 0.9) < 1.5
    kinked = table[table["on_kink"]]
    assert len(kinked) and kinked["aspiration"].isin([0, 1, 2, 3, 4]).all() and kinked["aspiration_se"].isna().all()


@pytest.mark.slow
def test_subsampled_search_finds_same_optimum_as_full_search(large_data, monkeypatch):
    sampled = jl.fit(rules.ErevRoth(), large_data)
    monkeypatch.setattr("jaxlearn.fitting.optimize.multistart.MAX_SUBSAMPLE_FRACTION", 0)
    assert sampled.log_likelihood == pytest.approx(jl.fit(rules.ErevRoth(), large_data).log_likelihood, abs=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("rule", "iterate_rule", "known_optima"),
    [
        (rules.BushMosteller(habituation=0.1), reference.iterate_bush_mosteller, {53: (0.49999, 4e5, 0.51922)}),
        (rules.ErevRoth(), reference.iterate_erev_roth, {21: (1.2e8, 0.68051, 0.71654), 35: (1.2e8, 0.92091, 0.39689)}),
    ],
)
def test_search_finds_optima_at_extreme_values(data_directory, rule, iterate_rule, known_optima):
    data = jl.read_choices(data_directory / "dilemma_rematched.csv", game=GAME)
    result = jl.fit(rule, data.select(subject=data.subjects[list(known_optima)]), by="subject")
    for (subject, row), values in zip(result.points.iterrows(), known_optima.values()):
        trials = to_indexed_frame(data.select(subject=subject))
        expected = reference.compute_log_likelihoods(
            iterate_rule, GAME.payoffs[0], trials, **dict(zip(result.free, values))
        )
        assert row["log_likelihood"] > expected.item() - 0.01


@pytest.mark.slow
def test_search_finds_optimum_next_to_kink_at_small_rate(data_directory):
    data = jl.read_choices(data_directory / "dilemma_supergames.csv", game=SUPERGAMES).select(subject=24)
    result = jl.fit(rules.BushMosteller(habituation=0.1), data)
    assert result.log_likelihood > -15.3
    assert jl.log_likelihood(result.rule, data) == pytest.approx(result.log_likelihood)


@pytest.mark.slow
def test_search_on_zero_rate_plateau_tries_extreme_starts(data_directory):
    data = jl.read_choices(data_directory / "dilemma_supergames.csv", game=SUPERGAMES)
    likelihoods = jl.fit(rules.BushMosteller(), data, by="subject").points["log_likelihood"]
    extreme_likelihoods = [jl.log_likelihood(rules.BushMosteller(rate, -1e6), data) for rate in (0.12, 0.19)]
    assert (likelihoods > np.max(extreme_likelihoods, 0) - 0.01).all()


@pytest.mark.slow
def test_search_in_noisy_game_uses_drawn_payoffs_as_kinks():
    data = jl.simulate_choices(jl.Match(jl.games.with_noise(GAME, 0.5), rules.BushMosteller(0.4, 0.8)))
    likelihoods = jl.fit(BUSH_MOSTELLER, data, by="subject").points["log_likelihood"].to_numpy()
    grid = [(rate, aspiration) for rate in np.linspace(0.1, 0.7, 7) for aspiration in np.linspace(0, 1.5, 16)]
    grid_maxima = np.max([jl.log_likelihood(rules.BushMosteller(*point), data) for point in grid], 0)
    assert (likelihoods > grid_maxima - 0.01).all()
    assert jl.fit(BUSH_MOSTELLER, data).points["flags"].item() == ""
    for rule in (rules.EWA(), rules.FictitiousPlay()):
        with pytest.raises(jl.InputError, match="noisy or changing game"):
            jl.fit(rule, data)


@pytest.mark.slow
@pytest.mark.parametrize("rule", [Q_LEARNING, BUSH_MOSTELLER])
def test_constant_choices_give_estimate_at_bound_without_standard_error(rule):
    frame = pd.DataFrame({"subject": 1, "round": range(50), "action": "C", "opponent_action": "C"})
    row = jl.fit(rule, jl.read_choices(frame, game=GAME), by="subject").table.iloc[0]
    assert row["at_bound"] and row["converged"] and "at a bound" in row["flags"]
    assert row.filter(like="_se").isna().all() and row["rate_lower"] < row["rate_upper"] == 1
    assert row["log_likelihood"] == pytest.approx(np.log(0.5), abs=1e-4)


@pytest.mark.slow
def test_confounded_parameters_are_flagged_as_unidentified(small_data):
    rule = rules.BushMosteller(0.1, 0.5, scale=8)
    row = jl.fit(rule, small_data, ["rate", "scale"], bounds={"scale": (4, None)}).table.iloc[0]
    assert not row["identified"] and row[["rate_se", "scale_se"]].isna().all()


def test_search_at_step_limit_is_flagged_as_not_converged(small_data):
    row = jl.fit(Q_LEARNING, small_data, steps=1).table.iloc[0]
    assert not row["converged"] and row[["rate_se", "rate_lower"]].isna().all()
