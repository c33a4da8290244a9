import numpy as np
import pytest

import jaxlearn as jl
from jaxlearn import rules
from tests.examples import make_dilemma

GAME = jl.games.prisoners_dilemma()


@pytest.mark.slow
def test_simulate_choices_with_many_subjects_matches_exact_distribution():
    data = jl.simulate_choices(make_dilemma(), 9, 40_000)
    assert (data.action.reshape(-1, 9)[:, 8] == 0).mean() == pytest.approx(0.4373281829, abs=0.01)
    np.testing.assert_array_equal(data.others.reshape(-1, 2, 9)[:, 0], data.action.reshape(-1, 2, 9)[:, 1])


@pytest.mark.slow
def test_simulate_choices_with_rematch_moves_parameters_with_subjects():
    is_cooperator = np.arange(200) % 4 < 2
    model = jl.Match(GAME, rules.Cross(rate=0))
    data = jl.simulate_choices(model, 50, 200, {"start": is_cooperator.astype(float)}, rematch=True)
    assert (data.action.reshape(200, 50) == ~is_cooperator[:, None]).all()
    assert data.others.reshape(200, 50)[is_cooperator].mean() == pytest.approx(0.5, abs=0.03)


@pytest.mark.slow
def test_simulate_choices_with_rematch_labels_one_session():
    model = jl.Match(jl.games.stag_hunt(), rules.QLearning(0.3, 1.5))
    assert not jl.simulate_choices(model, 5, 8, rematch=True).labels["session"].any()


def test_simulate_choices_with_invalid_sizes_raises():
    with pytest.raises(jl.InputError, match="each of 4 subjects"):
        jl.simulate_choices(make_dilemma(), 5, 4, {"rate": [0.1]})
    with pytest.raises(jl.InputError, match="limit"):
        jl.simulate_choices(make_dilemma(), 10**6, 10**6)


@pytest.mark.slow
def test_simulate_choices_in_bandit_records_the_payoffs_used_for_learning():
    model = jl.Match(jl.games.bernoulli_bandit([0.7, 0.3]), rules.QLearning(0.3, 3))
    paths = jl.simulate(model, 100, 300, every=1, record=["actions", "payoffs"])
    for data in (jl.read_choices(paths), jl.simulate_choices(model, 100, 300)):
        assert set(data.payoff) == {0, 1}
        assert jl.fit(rules.QLearning(), data).parameters == pytest.approx({"rate": 0.3, "beta": 3}, rel=0.08)
    np.testing.assert_array_equal(jl.read_choices(data.to_pandas(), game=model.game).payoff, data.payoff)
    with pytest.raises(jl.InputError, match="foregone"):
        jl.fit(rules.EWA(), data)
