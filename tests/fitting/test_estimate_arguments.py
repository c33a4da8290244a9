"""Each argument of `fit`, `compare` and `log_likelihood` takes effect or raises `InputError`."""

import numpy as np
import optax
import pandas as pd
import pytest
from scipy import stats

import jaxlearn as jl
from jaxlearn import rules

GAME = jl.games.prisoners_dilemma()
RULE = rules.QLearning(0.3, 1.0)
MODES = {"pooled": {}, "by subject": {"by": "subject"}, "hierarchical": {"hierarchical": True}}


@pytest.fixture(scope="module")
def data():
    return jl.simulate_choices(jl.Match(GAME, RULE), 100, 8, {"rate": np.geomspace(0.02, 0.9, 8)})


@pytest.mark.slow
@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize(
    ("option", "rejecting_modes"),
    [
        ({"bounds": {"rate": (0.4, 0.5)}}, []),
        ({"priors": {"rate": (0.9, 0.05)}}, ["hierarchical"]),
        ({"start": [0.9, 0.1]}, []),
        ({"level": 0.5}, []),
        ({"cluster": "session"}, ["by subject"]),
    ],
)
def test_fit_option_in_each_mode_changes_interval_or_raises(data, mode, option, rejecting_modes):
    if mode in rejecting_modes:
        with pytest.raises(jl.InputError, match=next(iter(option))):
            jl.fit(RULE, data, "rate", **MODES[mode], **option)
        return
    default, changed = (jl.fit(RULE, data, "rate", **MODES[mode], **options).table for options in ({}, option))
    assert np.abs(default["rate_upper"] - changed["rate_upper"]).max() > 1e-3


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"by": "session", "cluster": "session"}, "1 in session 0"),
        ({"hierarchical": True, "by": "role"}, "by must be None or 'subject', not 'role'"),
        ({"hierarchical": True, "free": []}, "at least one parameter in free"),
        ({"cluster": None}, "cluster must be"),
        ({"by": 3}, "by must be"),
        ({"by": ["subject", "lab"]}, "Unknown grouping 'lab'"),
        ({"free": 3}, "free must be"),
        ({"start": {"0": [0.9, 0.1]}}, "keys must be roles"),
        ({"start": [0.9, 0.1], "free": ["start"]}, "free estimates them"),
        ({"optimizer": optax.scale_by_trust_ratio()._replace(update=lambda: None)}, "optimizer.update failed"),
    ],
)
def test_fit_with_invalid_options_raises(data, options, message):
    with pytest.raises(jl.InputError, match=message):
        jl.fit(RULE, data, **{"free": "rate", **options})


def test_fit_hierarchical_with_one_subject_raises(data):
    with pytest.raises(jl.InputError, match="at least 2 subjects with choices, but data has 1"):
        jl.fit(RULE, data.select(subject=0), "rate", hierarchical=True)


@pytest.mark.slow
def test_fit_by_several_labels_estimates_each_combination(data, tmp_path):
    frame = data.to_pandas().assign(part=lambda rows: np.where(rows["round"] > 50, "late", "early"))
    block_data = jl.read_choices(frame, game=GAME, block="part")
    comparison = jl.compare([RULE], block_data, "rate", ["subject", "block"])
    fit = comparison.fits["QLearning"]
    expected = jl.fit(RULE, block_data.select(subject=5, block="late"), "rate")
    pd.testing.assert_series_equal(fit.table.loc[5, "late"], expected.table.iloc[0], check_names=False, rtol=1e-4)
    assert fit.rule_for((5, "late")).rate == pytest.approx(expected.rule.rate, rel=1e-4)
    assert "by subject and block" in repr(fit) and len(comparison.estimates) == comparison["parameters"].iloc[0] == 16
    jl.save(fit, tmp_path / "fit.csv")
    assert list(pd.read_csv(tmp_path / "fit.csv"))[:3] == ["subject", "block", "rate"]
    with pytest.raises(jl.InputError, match="Unknown subject and block 5"):
        fit.rule_for(5)


@pytest.mark.slow
@pytest.mark.parametrize(
    "optimizer", [optax.lookahead(optax.adam(0.1), 5, 0.5), optax.contrib.sophia(0.05)], ids=["lookahead", "sophia"]
)
def test_fit_with_nonstandard_optax_interface_matches_default_optimizer(data, optimizer):
    fit = jl.fit(RULE, data, "rate", optimizer=optimizer, tries=1)
    assert fit.log_likelihood == pytest.approx(jl.fit(RULE, data, "rate").log_likelihood, abs=1e-3)


@pytest.mark.slow
def test_fit_fixed_rule_estimates_probabilities_only_if_named(data):
    counts = np.bincount(data.action)
    row = jl.compare({"Nash": rules.Fixed([0.4, 0.6])}, data).loc["Nash"]
    assert row["parameters"] == 0 and row["log_likelihood"] == pytest.approx(counts @ np.log([0.4, 0.6]))
    assert jl.fit(rules.Tremble(rules.Fixed([0.0, 1.0])), data).free == ["epsilon"]
    free_fit = jl.fit(rules.Fixed([0.4, 0.6]), data, "probabilities")
    assert free_fit.parameters["probabilities"] == pytest.approx(counts[0] / counts.sum(), abs=1e-5)


def test_compare_with_baseline_name_in_rules_raises(data):
    with pytest.raises(jl.InputError, match="baseline"):
        jl.compare({"constant": RULE}, data)


def test_fit_by_role_counts_only_parameters_of_that_role(data):
    by_role, explicit_roles = (jl.fit(RULE, data, free, "role") for free in ("rate", ["0.rate", "1.rate"]))
    assert explicit_roles.n_parameters == 2 and explicit_roles.bic == pytest.approx(by_role.bic)
    np.testing.assert_allclose(np.diag(explicit_roles.table[["0.rate", "1.rate"]]), by_role.table["rate"], rtol=1e-3)
    assert np.isnan(explicit_roles.table.loc[0, "1.rate"]) and not explicit_roles.table["flags"].any()
    with pytest.raises(jl.InputError, match="no estimate"):
        explicit_roles.rule_for(0, role=1)


def test_fit_with_subjects_without_choices_excludes_them_from_clusters(data):
    frame = data.to_pandas()
    frame.loc[frame["subject"] > 2, "action"] = None
    tables = [jl.fit(RULE, jl.read_choices(rows, game=GAME), "rate").table for rows in (frame, frame.dropna())]
    np.testing.assert_allclose(*(table.filter(like="rate") for table in tables), rtol=1e-6)


def test_profile_with_prior_returns_likelihood_and_posterior(data):
    profile = jl.fit(RULE, data, "rate", priors={"rate": (0.5, 0.1)}).profile("rate", [0.3]).iloc[0]
    assert profile["log_likelihood"] == pytest.approx(jl.log_likelihood(RULE, data).sum())
    assert profile["log_posterior"] - profile["log_likelihood"] == pytest.approx(stats.norm.logpdf(0.3, 0.5, 0.1))


def test_start_for_with_start_by_role_returns_start_of_that_role(data):
    fit = jl.fit(RULE, data, "rate", start={0: [0.9, 0.1], 1: [0.2, 0.8]})
    np.testing.assert_allclose(fit.start_for(role=1), [0.2, 0.8])
    with pytest.raises(jl.InputError, match="role=0"):
        fit.start_for()


def test_log_likelihood_with_subject_index_aligns_values_by_label(data):
    rates = jl.fit(RULE, data, "rate", "subject").table["rate"]
    expected = jl.log_likelihood(RULE, data, {"rate": rates.to_numpy()})
    np.testing.assert_array_equal(jl.log_likelihood(RULE, data, {"rate": rates.sort_values(ascending=False)}), expected)
    with pytest.raises(jl.InputError, match="each subject"):
        jl.log_likelihood(RULE, data, {"rate": rates.rename(index={0: 99})})
