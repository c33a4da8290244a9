import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, stats

import jaxlearn as jl
from jaxlearn import rules
from tests.examples import make_random_game
from tests.fitting import reference
from tests.fitting.datasets import BUSH_MOSTELLER, GAME, Q_LEARNING, SUPERGAMES, simulate_data, to_indexed_frame


@pytest.mark.slow
def test_pooled_fit_matches_scipy_optimum_and_reference_sandwich_errors(small_data, pooled_fit):
    frame = to_indexed_frame(small_data)

    def compute_reference(point):
        return reference.compute_log_likelihoods(
            reference.iterate_q_learning, GAME.payoffs[0], frame, rate=point[0], beta=point[1]
        )

    optimum = optimize.minimize(
        lambda point: -compute_reference(point).sum(), [0.3, 1], method="L-BFGS-B", bounds=[(0, 1), (0, 9)]
    )
    point = np.array(list(pooled_fit.parameters.values()))
    steps = 1e-4 * np.eye(2)
    np.testing.assert_allclose(point, optimum.x, rtol=1e-3)
    assert pooled_fit.log_likelihood == pytest.approx(-optimum.fun, abs=1e-6)
    assert (pooled_fit.aic, pooled_fit.bic) == pytest.approx((4 + 2 * optimum.fun, 2 * np.log(1200) + 2 * optimum.fun))

    def compute_scores(position):
        differences = [compute_reference(position + step) - compute_reference(position - step) for step in steps]
        return np.array(differences) / 2e-4

    hessian = [(compute_scores(point + step) - compute_scores(point - step)).sum(1) / 2e-4 for step in steps]
    inverse_hessian = np.linalg.inv(hessian)
    scores = compute_scores(point)
    expected = np.sqrt(np.diag(inverse_hessian @ scores @ scores.T @ inverse_hessian) * 12 / 11)
    np.testing.assert_allclose(pooled_fit.table[["rate_se", "beta_se"]].iloc[0], expected, rtol=1e-3)
    assert jl.log_likelihood(pooled_fit.rule, small_data).sum() == pytest.approx(pooled_fit.log_likelihood, abs=1e-9)
    assert pickle.loads(pickle.dumps(pooled_fit)).parameters == pooled_fit.parameters


@pytest.mark.parametrize(("rule", "name", "power"), [(Q_LEARNING, "beta", -1), (BUSH_MOSTELLER, "aspiration", 1)])
@pytest.mark.parametrize("factor", [1e-4, 1e5])
def test_fit_with_rescaled_payoffs_is_equivariant_without_recompiling(
    small_data, compilations, rule, name, power, factor
):
    unscaled = jl.fit(rule, small_data, by="subject").points
    compilations.clear()
    game = jl.Game.symmetric(GAME.payoffs[0] * factor, ["C", "D"])
    scaled = jl.fit(type(rule)(), jl.read_choices(small_data.to_pandas(), payoff=None, game=game), by="subject").points
    np.testing.assert_allclose(scaled["log_likelihood"], unscaled["log_likelihood"], atol=1e-3)
    np.testing.assert_allclose(scaled[name].median(), unscaled[name].median() * factor**power, rtol=1e-3)
    assert not compilations


@pytest.mark.slow
def test_fit_of_ragged_shuffled_subjects_equals_separate_fits(small_data):
    frame = small_data.to_pandas().query("round <= 30 + 6 * subject and subject < 4")
    frame.loc[frame["round"] == 7, "action"] = None
    batched = jl.fit(Q_LEARNING, jl.read_choices(frame.sample(frac=1, random_state=0), game=GAME), by="subject").table
    separate = [
        jl.fit(Q_LEARNING, jl.read_choices(trials.dropna(), game=GAME)).table for _, trials in frame.groupby("subject")
    ]
    columns = ["rate", "beta", "log_likelihood", "rate_se", "trials"]
    np.testing.assert_allclose(batched[columns], pd.concat(separate)[columns], rtol=1e-6)
    assert batched["missed"].tolist() == [1] * 4


@pytest.mark.slow
def test_fit_is_independent_of_thread_count(large_data):
    single_threaded, multithreaded = (
        jl.fit(Q_LEARNING, large_data, by="subject", threads=threads).table for threads in (1, 2)
    )
    pd.testing.assert_frame_equal(single_threaded, multithreaded)


@pytest.mark.slow
def test_fit_recovers_rate_and_start_of_each_role():
    game = make_random_game(3, (3, 2), 0, 3)
    model = jl.Match(game, [rules.QLearning(0.1, 2), rules.QLearning(0.5, 2)], start=[[0.6, 0.3, 0.1], None])
    result = jl.fit(rules.QLearning(), jl.simulate_choices(model, 30, 1000), ["0.rate", "1.rate", "beta", "0.start"])
    assert [result.rule_for(role=role).rate for role in (0, 1)] == pytest.approx([0.1, 0.5], rel=0.15)
    np.testing.assert_allclose(result.start_for(role=0), [0.6, 0.3, 0.1], atol=0.04)
    with pytest.raises(jl.InputError, match="roles have their own"):
        result.rule_for()


@pytest.mark.slow
def test_fit_with_only_habituation_free_recovers_it():
    data = simulate_data(rules.BushMosteller(0.3, 1.5, habituation=0.1))
    assert jl.fit(BUSH_MOSTELLER, data, ["habituation"]).rule.habituation == pytest.approx(0.1, abs=0.02)


def test_predicted_probabilities_multiply_to_likelihood(pooled_fit):
    table = pooled_fit.predict()
    assert np.log(table["p_C"].where(table["action"] == "C", table["p_D"])).sum() == pytest.approx(
        pooled_fit.log_likelihood
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"free": ["rat"]}, "Did you mean 'rate'"),
        ({"by": "lab"}, "Unknown grouping"),
        ({"bounds": {"rate": (0.5, 0.2)}}, "no values"),
        ({"bounds": {"rate": 3}}, "pair"),
        ({"priors": {"initial": (0, 1)}}, "free parameter in priors"),
        ({"start": [0.2, 0.3, 0.5]}, "3 probabilities"),
        ({"optimizer": "adam"}, "optax optimizer"),
        ({"hierarchical": True, "by": "session"}, "by subject"),
    ],
)
def test_fit_with_invalid_argument_raises(small_data, options, message):
    with pytest.raises(jl.InputError, match=message):
        jl.fit(Q_LEARNING, small_data, **options)


@pytest.mark.slow
def test_fit_with_zero_likelihood_raises_and_suggests_tremble(small_data):
    with pytest.raises(jl.InputError, match="Tremble"):
        jl.fit(rules.FictitiousPlay(), small_data, ["rate"])


@pytest.mark.slow
def test_fit_of_public_experiments_converges_with_defaults(data_directory):
    files = {
        "dilemma_fixed.csv": ({"game": GAME}, 92, 0),
        "dilemma_fixed_raw.csv": ({"subject": "player", "action": "action_player"}, 92, 0),
        "dilemma_rematched.csv": ({}, 96, 0),
        "dilemma_supergames.csv": ({"game": SUPERGAMES}, 266, 0),
        "rock_paper_scissors.csv": ({}, 217, 224),
        "probability_learning.csv": ({}, 84, 0),
        "ztree.xls": ({"action": "Action", "opponent_action": "oAction", "payoff": "EarningGame"}, 22, 0),
        "otree_app.csv": ({}, 4, 0),
        "otree_wide.csv": ({"game": GAME}, 4, 0),
    }
    for name, (options, subject_count, missed_count) in files.items():
        data = jl.read_choices(data_directory / name, **options)
        result = jl.fit(rules.BushMosteller(), data, by="subject")
        assert (len(result.points), result.points["missed"].sum()) == (subject_count, missed_count), name
        assert result.points["converged"].all(), name
        assert result.log_likelihood > -data.n_trials * np.log(len(data.actions)), name


def test_subject_without_choices_has_no_estimate_and_changes_no_total(small_data):
    frame = small_data.to_pandas()
    frame.loc[frame["subject"] == 0, "action"] = None
    with_subject = jl.read_choices(frame, game=GAME)
    without_subject = small_data.select(subject=range(1, 12))
    row = jl.fit(Q_LEARNING, with_subject, by="subject").table.iloc[0]
    assert np.isnan(row["rate"]) and (row["missed"], row["flags"]) == (100, "no choices")
    actual, expected = (
        jl.compare([Q_LEARNING], data, by="subject").drop(columns="flagged") for data in (with_subject, without_subject)
    )
    pd.testing.assert_frame_equal(actual, expected)


def test_fit_with_bounds_or_priors_returns_constrained_optimum_or_posterior_mode(small_data, pooled_fit):
    bounded = jl.fit(Q_LEARNING, small_data, bounds={"rate": (None, 0.1)})
    assert bounded.parameters["rate"] == 0.1 and bounded.table["flags"].item() == "rate at a bound"
    prior = stats.beta(40, 10)
    grid = np.linspace(0.4, 0.8, 201)
    expected = grid[(pooled_fit.profile("rate", grid)["log_likelihood"] + prior.logpdf(grid)).argmax()]
    assert jl.fit(Q_LEARNING, small_data, priors={"rate": prior}).parameters["rate"] == pytest.approx(
        expected, abs=0.002
    )
    assert jl.fit(Q_LEARNING, small_data, priors={"beta": (2, 1e-3)}).parameters["beta"] == pytest.approx(2, abs=1e-2)
