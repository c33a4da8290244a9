import dataclasses
import functools

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.special import expit, logit

import jaxlearn as jl
from jaxlearn import rules

GAME = jl.games.prisoners_dilemma()
RULE = rules.QLearning(0.3, 1.0)
MODEL = jl.Match(GAME, RULE)


def simulate_sessions(seed, round_count):
    """Return 8 sessions of 6 subjects, whose logit rates vary mostly by session, and the sessions' means."""
    rng = np.random.default_rng(seed)
    logits = rng.normal(-1, 0.7, (8, 1)) + rng.normal(0, 0.2, (8, 6))
    data = jl.simulate_choices(MODEL, round_count, 48, {"rate": expit(logits.ravel())}, seed=seed)
    return dataclasses.replace(data, labels={"session": data.subject // 6}), logits.mean(1)


@pytest.fixture(scope="module")
def heterogeneous_fit():
    rng = np.random.default_rng(0)
    values = {"rate": expit(rng.normal(-1, 0.8, 30)), "beta": np.exp(rng.normal(0, 0.5, 30))}
    return jl.fit(RULE, jl.simulate_choices(MODEL, 100, 30, values), hierarchical=True)


@pytest.mark.slow
def test_population_interval_clustered_by_session_matches_t_interval_of_session_means():
    data, session_means = simulate_sessions(0, 2000)
    row = jl.fit(RULE, data, "rate", hierarchical=True, cluster="session").population.loc["rate"]
    expected = stats.ttest_1samp(session_means, 0).confidence_interval()
    assert logit(row["upper"]) - logit(row["lower"]) == pytest.approx(expected.high - expected.low, rel=0.2)


@pytest.mark.slow
def test_population_interval_clustered_by_session_covers_true_median():
    covered_count = 0
    for seed in range(40):
        fit = jl.fit(RULE, simulate_sessions(seed, 100)[0], "rate", hierarchical=True, cluster="session")
        covered_count += fit.population["lower"].item() < expit(-1) < fit.population["upper"].item()
    assert covered_count >= 35 and fit.provenance["cluster"] == "session"


@pytest.mark.slow
def test_hierarchical_fit_with_subject_in_two_clusters_raises(heterogeneous_fit):
    frame = heterogeneous_fit.data.to_pandas().assign(part=lambda rows: rows["round"] > 50)
    with pytest.raises(jl.InputError, match="whole subjects"):
        jl.fit(RULE, jl.read_choices(frame, game=GAME, block="part"), hierarchical=True, cluster="block")


@pytest.mark.slow
def test_hierarchical_fit_of_identical_subjects_has_higher_bic_than_pooled():
    flags = set()
    for seed in range(5):
        data = jl.simulate_choices(MODEL, 200, 20, seed=seed)
        pooled = jl.fit(RULE, data)
        hierarchical = jl.fit(RULE, data, hierarchical=True)
        assert hierarchical.log_likelihood > pooled.log_likelihood - 1e-9
        assert pooled.bic < hierarchical.bic == pytest.approx(5 * np.log(4000) - 2 * hierarchical.log_likelihood)
        assert (hierarchical.table["rate_lower"] < 0.3).all() and (hierarchical.table["rate_upper"] > 0.3).all()
        flags |= set(hierarchical.table["flags"])
    assert flags == {"", "no variance between subjects"}


@pytest.mark.slow
def test_hierarchical_fit_of_constant_choices_returns_pooled_estimate_at_bound(heterogeneous_fit):
    frame = heterogeneous_fit.data.to_pandas().query("subject < 4").assign(action="C", opponent_action="C")
    fit = jl.fit(RULE, jl.read_choices(frame, game=GAME, payoff=None), hierarchical=True)
    assert fit.log_likelihood == pytest.approx(4 * np.log(0.5)) and not fit.population["sd"].any()
    assert (fit.table["beta_upper"] == np.inf).all() and fit.population.loc["beta", "upper"] == np.inf


def test_hierarchical_fit_of_heterogeneous_subjects_has_lower_bic_than_pooled(heterogeneous_fit):
    assert heterogeneous_fit.bic < jl.fit(RULE, heterogeneous_fit.data).bic - 10


@pytest.mark.slow
def test_subject_intervals_in_small_samples_have_nominal_coverage():
    rates = expit(np.random.default_rng(0).normal(-1, 0.3, (30, 12)))
    coverage = [
        jl.recover_parameters(MODEL, 100, 12, {"rate": row}, hierarchical=True, seed=seed).summary["coverage"].item()
        for seed, row in enumerate(rates)
    ]
    assert 0.92 < np.mean(coverage) < 0.995


@pytest.mark.slow
def test_simulate_fitted_with_hierarchical_fit_reproduces_between_subject_variance():
    starts = expit(np.random.default_rng(0).normal(0, 1, 600))
    data = jl.simulate_choices(jl.Match(GAME, rules.Fixed()), 6, 600, {"start": starts})
    simulated = jl.simulate_fitted(jl.fit(rules.Fixed(), data, "start", hierarchical=True), 6000)
    observed_variance, simulated_variance = (
        choices.action.reshape(-1, 6).mean(1).var() for choices in (data, simulated)
    )
    assert simulated_variance == pytest.approx(observed_variance, rel=0.06)


@pytest.mark.parametrize(
    ("suffix", "read_table"), [(".csv", pd.read_csv), (".xlsx", functools.partial(pd.read_excel, engine="openpyxl"))]
)
def test_save_hierarchical_fit_writes_population_columns(heterogeneous_fit, tmp_path, suffix, read_table):
    jl.save(heterogeneous_fit, tmp_path / f"fit{suffix}")
    table = read_table(tmp_path / f"fit{suffix}")
    np.testing.assert_allclose(table["rate"], heterogeneous_fit.table["rate"])
    for (name, column), expected in heterogeneous_fit.population.stack().items():
        assert table[f"{name}_population_{column}"][0] == pytest.approx(expected)
    assert table["rate_population_correlation_beta"][0] == pytest.approx(heterogeneous_fit.correlation.iloc[0, 1])


def test_latex_and_comparison_of_hierarchical_fit_include_population(heterogeneous_fit, tmp_path):
    population = heterogeneous_fit.population
    correlation = heterogeneous_fit.correlation.iloc[0, 1]
    comparison = jl.compare([RULE], heterogeneous_fit.data, hierarchical=True, holdout=0)
    for result in (heterogeneous_fit, comparison):
        jl.save(result, tmp_path / "fit.tex")
        text = (tmp_path / "fit.tex").read_text()
        assert all(f"{abs(value):.4g}" in text for value in [*population["median"], *population["sd"], correlation])
    assert comparison.estimates.loc[("QLearning", "beta", 0), "population_sd"] == population.loc["beta", "sd"]
