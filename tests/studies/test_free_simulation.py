"""Free simulation must reproduce the matching protocol of the data."""

import dataclasses

import numpy as np
import pandas as pd
import pytest

import jaxlearn as jl
from jaxlearn import rules

GAME = jl.games.stag_hunt()
RULE = rules.QLearning(0.3, 1.5)
ROUND_COUNT = 100


def simulate_reference(subject_count, pool_size, rematch_period=1, seed=0):
    """Simulate `RULE` in NumPy. Pairs are redrawn within pools of `pool_size` every `rematch_period` rounds."""
    rng = np.random.default_rng(seed)
    subjects = np.arange(subject_count)
    values = np.zeros((subject_count, 2))
    frames = []
    for round_index in range(ROUND_COUNT):
        if round_index % rematch_period == 0:
            seats = rng.permuted(subjects.reshape(-1, pool_size), axis=1).ravel()
            group = seats.argsort() // 2
            partner = seats[seats.argsort() ^ 1]
        action = (rng.logistic(size=subject_count) < RULE.beta * (values[:, 1] - values[:, 0])).astype(int)
        values[subjects, action] += RULE.rate * (GAME.payoffs[0][action, action[partner]] - values[subjects, action])
        columns = {"subject": subjects, "round": round_index + 1, "group": group, "pool": subjects // pool_size}
        frames.append(pd.DataFrame(columns | {"action": np.array(GAME.actions[0])[action]}))
    return pd.concat(frames).sort_values(["subject", "round"], ignore_index=True)


def read_without_groups(frame, **options):
    """Keep only the opponents' actions, as a file with no group column does."""
    return dataclasses.replace(jl.read_choices(frame, game=GAME, group="group", **options), group=None)


def compute_late_cooperation(data):
    return (data.action.reshape(-1, ROUND_COUNT)[:, -20:] == 0).mean()


def simulate_rule(data, subjects=2000, **options):
    return jl.simulate_fitted(jl.fit(RULE, data, []), subjects, **options)


@pytest.mark.slow
def test_simulate_fitted_with_rematched_data_rematches_learners():
    fit = jl.fit(RULE, jl.read_choices(simulate_reference(200, 200), game=GAME, group="group"))
    expected = compute_late_cooperation(fit.data)
    assert expected == pytest.approx(0.26, abs=0.04)
    assert compute_late_cooperation(jl.simulate_fitted(fit)) == pytest.approx(expected, abs=0.04)
    assert jl.plot.learning_curves(fit, simulated=True).lines[-1].get_ydata()[-1] == pytest.approx(expected, abs=0.04)
    assert compute_late_cooperation(jl.simulate_fitted(fit, rematch=False)) > 0.55


@pytest.mark.slow
@pytest.mark.parametrize("excluded_count", [0, 15])
@pytest.mark.parametrize(("pool_size", "expected"), [(2, 0.68), (100, 0.26)])
def test_simulate_fitted_without_groups_infers_protocol_from_opponent_actions(pool_size, expected, excluded_count):
    frame = simulate_reference(100, pool_size)
    frame.loc[frame.sample(50, random_state=0).index, "action"] = None
    data = read_without_groups(frame).select(subject=np.random.default_rng(0).permutation(100)[excluded_count:])
    assert compute_late_cooperation(simulate_rule(data)) == pytest.approx(expected, abs=0.05)


@pytest.mark.slow
def test_simulate_fitted_with_sessions_rematches_within_sessions():
    expected = compute_late_cooperation(read_without_groups(simulate_reference(4000, 4, seed=1)))
    simulated = simulate_rule(read_without_groups(simulate_reference(80, 4), session="pool"), 4000)
    assert 0.35 < expected < 0.6 and compute_late_cooperation(simulated) == pytest.approx(expected, abs=0.035)
    assert set(np.bincount(simulated.labels["session"])) == {4}


@pytest.mark.slow
@pytest.mark.parametrize(("pool_size", "rematch_period"), [(4, 1), (40, 10)])
def test_simulate_fitted_with_recorded_groups_reproduces_them(pool_size, rematch_period):
    frame = simulate_reference(40, pool_size, rematch_period)
    group = (frame["round"] * 40 + frame["group"]).to_numpy()
    simulated = simulate_rule(dataclasses.replace(read_without_groups(frame), group=group), 40)

    def count_meetings(group):
        groups = group.reshape(40, ROUND_COUNT)
        return np.sort((groups[:, None] == groups).sum(-1), axis=None)

    np.testing.assert_array_equal(count_meetings(simulated.group), count_meetings(group))
    trials = pd.DataFrame({"group": simulated.group, "action": simulated.action})
    np.testing.assert_array_equal(
        trials.groupby("group")["action"].transform("sum") - simulated.action, simulated.others
    )


@pytest.mark.slow
def test_simulate_fitted_with_treatments_uses_protocol_and_estimates_of_each():
    partners = simulate_reference(100, 2).assign(treatment="partners")
    strangers = simulate_reference(100, 100).assign(treatment="strangers", subject=lambda rows: rows["subject"] + 100)
    simulated = simulate_rule(read_without_groups(pd.concat([partners, strangers])), 4000)
    assert compute_late_cooperation(simulated) == pytest.approx((0.68 + 0.26) / 2, abs=0.04)

    frame = partners.assign(treatment=partners["pool"] % 2, action=np.array(GAME.actions[0])[partners["pool"] % 2])
    simulated = jl.simulate_fitted(jl.fit(rules.Fixed(), read_without_groups(frame), "start", "treatment"))
    assert simulated.action.mean() == 0.5 and (simulated.action == simulated.others).all()


@pytest.mark.slow
def test_simulate_fitted_with_undetermined_protocol_raises():
    supergames = read_without_groups(simulate_reference(40, 40, rematch_period=10))
    with pytest.raises(jl.InputError, match="neither fixed nor redrawn"):
        simulate_rule(supergames)
    with pytest.raises(jl.InputError, match="record no opponent actions"):
        simulate_rule(jl.read_choices(supergames.to_pandas(), game=GAME, opponent_action=None))
    against_computer = jl.simulate_choices(jl.Match(GAME, [RULE, rules.Fixed([0.9, 0.1])]), ROUND_COUNT, 40)
    with pytest.raises(jl.InputError, match="opponents are not in the data"):
        simulate_rule(against_computer)
    assert simulate_rule(against_computer, opponent=rules.Fixed([0.9, 0.1])).others.mean() == pytest.approx(
        0.1, abs=0.01
    )


@pytest.mark.slow
def test_simulate_fitted_with_public_data_finds_expected_pool_count(data_directory):
    for name, pool_count in (("dilemma_fixed.csv", 46), ("dilemma_rematched.csv", 6)):
        data = jl.read_choices(data_directory / name, game=jl.games.prisoners_dilemma())
        assert len(set(simulate_rule(data, len(data.subjects)).labels["session"])) == pool_count


@pytest.mark.slow
def test_simulate_fitted_with_three_rematched_players_pays_by_their_group():
    first, second, third = np.indices((2, 2, 2))
    table = 1.0 + first + 2 * (second + third)
    game = jl.Game([np.moveaxis(table, 0, player) for player in range(3)])
    frame = jl.simulate_choices(jl.Match(game, RULE), 20, 12, rematch=True).to_pandas()
    data = jl.read_choices(frame, game=game, opponent_action=["opponent_action_1", "opponent_action_2"])
    simulated = simulate_rule(data, 24)
    totals = pd.Series(simulated.action).groupby(simulated.group).transform("sum")
    np.testing.assert_array_equal(simulated.payoff, 1 + 2 * totals - simulated.action)
    assert set(np.bincount(simulated.labels["session"])) == {12}


@pytest.mark.slow
def test_simulation_arguments_without_effect_raise():
    data = jl.simulate_choices(jl.Match(GAME, RULE), ROUND_COUNT, 4)
    with pytest.raises(jl.InputError, match="subjects in every role"):
        simulate_rule(data, opponent=rules.Fixed())
    with pytest.raises(jl.InputError, match="needs a fit"):
        jl.plot.learning_curves(data, simulated=True)
    with pytest.raises(jl.InputError, match="not a parameter of the subjects"):
        jl.simulate_choices(jl.Match(GAME, [RULE, rules.Fixed()]), 5, 2, {"1.start": [0.1, 0.9]})
