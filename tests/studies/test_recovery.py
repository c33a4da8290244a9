import numpy as np
import pytest

import jaxlearn as jl
from jaxlearn import rules

GAME = jl.games.prisoners_dilemma()


@pytest.mark.slow
def test_recover_parameters_with_long_sessions_gives_accurate_estimates_and_curves():
    recovery = jl.recover_parameters(jl.Match(GAME, rules.QLearning(0.2, 1)), 400, 200)
    assert (recovery.summary["correlation"] > 0.7).all() and recovery.summary["coverage"].between(0.88, 0.99).all()
    simulated = jl.simulate_fitted(recovery.fit, 1000)
    assert simulated.action.mean() == pytest.approx(recovery.fit.data.action.mean(), abs=0.04)
    assert jl.plot.recovery(recovery).get_xlabel() == "true rate"
    lines = jl.plot.learning_curves(recovery.fit, simulated=simulated).lines
    observed, predicted, free = (line.get_ydata() for line in lines)
    assert observed[0] == pytest.approx((recovery.fit.data.action.reshape(200, 400)[:, :20] == 0).mean())
    assert np.abs(predicted - observed).max() < 0.03 and np.abs(free - observed).max() < 0.08


@pytest.mark.slow
def test_recover_models_with_distinct_rules_returns_identity_matrix():
    confusion_matrix = jl.recover_models([rules.QLearning(0.2, 1), rules.BushMosteller(0.3, 1.5)], GAME, 400, 10, 20)
    np.testing.assert_array_equal(confusion_matrix, np.eye(2))
    assert [text.get_text() for text in jl.plot.confusion(confusion_matrix).texts] == ["100%", "0%", "0%", "100%"]


@pytest.mark.slow
def test_recover_parameters_with_rules_by_role_uses_fixed_values_of_each():
    model = jl.Match(GAME, [rules.QLearning(0.3, 1), rules.QLearning(0.3, 4)])
    recovery = jl.recover_parameters(model, 100, 200, {"rate": (0.1, 0.5)})
    is_covered = recovery.table["rate_true"].between(recovery.table["rate_lower"], recovery.table["rate_upper"])
    assert is_covered[0::2].mean() > 0.88 and is_covered[1::2].mean() > 0.88
    assert [recovery.fit.rule_for(role, role=role).beta for role in (0, 1)] == [1, 4]
    assert "role 1: QLearning(rate=..., beta=4" in repr(recovery)


@pytest.mark.slow
def test_recover_parameters_without_values_centers_draws_on_rule_of_each_role():
    model = jl.Match(GAME, [rules.QLearning(0.3, 0.2), rules.QLearning(0.3, 5)])
    true_beta = jl.recover_parameters(model, 100, 200).table["beta_true"]
    assert true_beta[0::2].max() < 1 < true_beta[1::2].min()


@pytest.mark.slow
def test_recover_parameters_with_role_prefix_scores_only_that_role():
    recovery = jl.recover_parameters(jl.Match(GAME, rules.QLearning(0.3, 1)), 100, 200, {"0.rate": (0.02, 0.6)})
    assert recovery.table[["0.rate", "0.rate_true"]][1::2].isna().all(axis=None)
    assert recovery.summary["correlation"].item() > 0.6 and recovery.summary["coverage"].item() > 0.85
    assert recovery.fit.n_parameters == 100


@pytest.mark.slow
def test_recover_parameters_with_three_actions_recovers_start():
    starts = np.tile([0.5, 0.1, 0.4], (6, 1))
    model = jl.Match(jl.games.rock_paper_scissors(), rules.Fixed())
    table = jl.recover_parameters(model, 2000, 6, {"start": starts}).table
    np.testing.assert_allclose(table.filter(like="_true"), [[0.5, 0.2]] * 6)
    np.testing.assert_allclose(table.iloc[:, :2], [[0.5, 0.2]] * 6, atol=0.05)


@pytest.mark.slow
def test_recover_models_with_tied_rules_splits_experiments_equally():
    confusion_matrix = jl.recover_models([rules.QLearning(0.3, 1), rules.QLearning(0.2, 2)], GAME, 50, 4, 10)
    np.testing.assert_array_equal(confusion_matrix, 0.5)


@pytest.mark.slow
@pytest.mark.parametrize("opponent", [rules.Fixed([0.0, 1.0]), rules.Cross(0.2)])
def test_recover_models_with_opponent_fits_only_first_player(opponent):
    candidates = [rules.Fixed([0.9, 0.1]), rules.Fixed([0.2, 0.8])]
    np.testing.assert_array_equal(jl.recover_models(candidates, GAME, 100, 1, 10, opponent=opponent), np.eye(2))


@pytest.mark.slow
def test_recover_models_with_bounds_applies_them_where_parameter_is_free():
    candidates = [rules.QLearning(0.3, 1), rules.Fixed()]
    assert jl.recover_models(candidates, GAME, 50, 4, 10).iloc[0, 0] == 1
    assert jl.recover_models(candidates, GAME, 50, 4, 10, bounds={"beta": (None, 1e-3)}).iloc[0, 0] == 0


@pytest.mark.parametrize(
    ("options", "message"),
    [({"values": {}}, "at least one"), ({"values": {"rate": (0.6, 0.1)}}, "lower <= upper"), ({"by": None}, "omit by")],
)
def test_recover_parameters_with_invalid_arguments_raises(options, message):
    with pytest.raises(jl.InputError, match=message):
        jl.recover_parameters(jl.Match(GAME, rules.QLearning()), **options)
