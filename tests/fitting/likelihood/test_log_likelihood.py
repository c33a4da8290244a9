import jax
import numpy as np
import pandas as pd
import pytest

import jaxlearn as jl
from jaxlearn import rules
from jaxlearn.fitting.likelihood.objective import Objective, SequenceGroups
from jaxlearn.fitting.likelihood.problem import Problem
from tests.examples import Optimist, make_random_game
from tests.fitting import reference

GAME = make_random_game(0, (3, 2), 0.1, 1)
FRAME = reference.make_random_trials((3, 2), [30, 7, 120, 1])
CASES = {
    "cross": (rules.Cross, reference.iterate_cross, {"rate": 0.3}),
    "habituation": (
        rules.BushMosteller,
        reference.iterate_bush_mosteller,
        {"rate": 0.3, "aspiration": 0.5, "habituation": 0.1},
    ),
    "q": (rules.QLearning, reference.iterate_q_learning, {"rate": 0.3, "beta": 2.0, "loss_rate": 0.1, "initial": 0.4}),
    "ewa": (rules.EWA, reference.iterate_ewa, {"phi": 0.7, "delta": 0.4, "rho": 0.6, "beta": 2.0, "experience": 3.0}),
    "erev-roth": (
        rules.ErevRoth,
        reference.iterate_erev_roth,
        {"strength": 2.0, "forgetting": 0.1, "experimentation": 0.2},
    ),
    "arthur": (rules.Arthur, reference.iterate_arthur, {"strength": 2.0, "growth": 0.5}),
    "fictitious": (rules.FictitiousPlay, reference.iterate_fictitious_play, {"beta": 4.0}),
}


@pytest.fixture(scope="module")
def data():
    return jl.read_choices(FRAME, game=GAME)


def compute_central_differences(iterate_rule, values, name, step=1e-6):
    above, below = [
        reference.compute_log_likelihoods(iterate_rule, GAME.payoffs[0], FRAME, **values | {name: values[name] + h})
        for h in (step, -step)
    ]
    return (above - below) / (2 * step)


@pytest.mark.slow
@pytest.mark.parametrize(("rule_class", "iterate_rule", "values"), CASES.values(), ids=CASES)
def test_log_likelihood_and_objective_match_reference_values_and_derivatives(data, rule_class, iterate_rule, values):
    expected = reference.compute_log_likelihoods(iterate_rule, GAME.payoffs[0], FRAME, **values)
    np.testing.assert_allclose(jl.log_likelihood(rule_class(**values), data), expected, rtol=0, atol=1e-9)

    problem = Problem.from_arguments(rule_class(**values), data, list(values))
    positions = problem.space.to_positions(np.tile(list(values.values()), (4, 1)).T)
    evaluation = Objective(problem, 1).evaluate_log_likelihood(
        SequenceGroups.from_indices(data.subject), np.arange(4), positions
    )
    np.testing.assert_allclose(evaluation.value, expected, rtol=0, atol=1e-9)
    expected_gradient = [compute_central_differences(iterate_rule, values, name) for name in values]
    np.testing.assert_allclose(
        evaluation.gradient / problem.space.compute_derivatives(positions), expected_gradient, rtol=1e-6, atol=1e-6
    )


@pytest.mark.slow
@pytest.mark.parametrize("use_x64", [False, True])
def test_gradient_under_jit_and_vmap_matches_finite_differences(data, use_x64):
    def compute_total(point):
        return jl.log_likelihood(rules.BushMosteller(point[0], point[1]), data).sum()

    points = np.array([[0.3, 0.45], [0.1, 0.8]])
    with jax.enable_x64(use_x64):
        actual = np.asarray(jax.jit(jax.vmap(jax.grad(compute_total)))(points))
    values = [{"rate": rate, "aspiration": aspiration} for rate, aspiration in points]
    expected = [
        [compute_central_differences(reference.iterate_bush_mosteller, point, name).sum() for name in point]
        for point in values
    ]
    np.testing.assert_allclose(actual, expected, rtol=1e-7 if use_x64 else 1e-4)


def test_values_per_subject_match_reference(data):
    rates = np.array([0.1, 0.2, 0.3, 0.4])
    expected = [
        reference.compute_log_likelihoods(reference.iterate_cross, GAME.payoffs[0], FRAME, rate=r)[i]
        for i, r in enumerate(rates)
    ]
    np.testing.assert_allclose(jl.log_likelihood(rules.Cross(), data, {"rate": rates}), expected, atol=1e-9)
    with pytest.raises(jl.InputError, match="each of 4 subjects"):
        jl.log_likelihood(rules.Cross(), data, {"rate": rates[:3]})


def make_streak_data(length, payoff=1):
    actions = ["a"] * length + ["b"]
    return jl.read_choices(
        pd.DataFrame({"subject": 1, "round": range(length + 1), "action": actions, "payoff": payoff})
    )


@pytest.mark.slow
def test_switch_after_500_equal_choices_is_exact_in_float32_trace():
    data = make_streak_data(500)
    n = np.arange(500)
    value = np.log1p(-(0.5 ** (n + 1))).sum() + 501 * np.log(0.5)
    derivative = (n * 0.5**n / (1 - 0.5 ** (n + 1))).sum() - 1000
    assert jl.log_likelihood(rules.Cross(0.5), data)[0] == pytest.approx(value, abs=1e-9)
    actual = jax.value_and_grad(lambda rate: jl.log_likelihood(rules.Cross(rate), data)[0])(0.5)
    np.testing.assert_allclose(actual, (value, derivative), rtol=1e-6)
    expected_below_float64_range = np.log1p(-0.5 * 0.1**n).sum() + np.log(0.5) + 500 * np.log(0.1)
    assert jl.log_likelihood(rules.Cross(0.9), data)[0] == pytest.approx(expected_below_float64_range, abs=1e-9)
    assert jl.fit(rules.Cross(0.5), data, free=[]).log_likelihood == pytest.approx(value, abs=1e-9)


def test_logit_rule_with_large_payoffs_does_not_underflow():
    actual = jl.log_likelihood(rules.QLearning(rate=1, beta=100), make_streak_data(1, payoff=1000))
    assert actual[0] == pytest.approx(np.log(0.5) - 1e5, abs=1e-9)


def test_user_defined_rule_restarts_in_each_block():
    frame = FRAME.assign(task=FRAME["round"] > 5)
    blocks = [trials for _, trials in frame.groupby("task")]
    values = {"rate": 0.3, "beta": 3.0, "loss_rate": 0.1}
    expected = sum(
        reference.compute_log_likelihoods(reference.iterate_q_learning, GAME.payoffs[0], trials, **values).sum()
        for trials in blocks
    )
    actual = jl.log_likelihood(Optimist(), jl.read_choices(frame, game=GAME, block="task"))
    assert actual.sum() == pytest.approx(expected, abs=1e-9)


@pytest.mark.slow
def test_asymmetric_roles_use_their_payoff_tables():
    column_frame = reference.make_random_trials((2, 3), [9, 12], seed=1)
    both_roles = pd.concat([FRAME.assign(role=0), column_frame.assign(role=1, subject=column_frame["subject"] + 4)])
    _, iterate_rule, values = CASES["ewa"]
    expected = [*reference.compute_log_likelihoods(iterate_rule, GAME.payoffs[0], FRAME, **values)]
    expected += [*reference.compute_log_likelihoods(iterate_rule, GAME.payoffs[1].T, column_frame, **values)]
    np.testing.assert_allclose(
        jl.log_likelihood(rules.EWA(**values), jl.read_choices(both_roles, game=GAME)), expected, atol=1e-9
    )


def test_three_player_game_equals_game_against_opponent_profiles():
    game = make_random_game(1, (2, 3, 2))
    frame = reference.make_random_trials((3, 4), [20])
    columns = frame.assign(first=frame["opponent_action"] // 2, third=frame["opponent_action"] % 2)
    data = jl.read_choices(columns, game=game, role=1, opponent_action=["first", "third"])
    table = game.payoffs[1].transpose(1, 0, 2).reshape(3, 4)
    expected = reference.compute_log_likelihoods(reference.iterate_fictitious_play, table, frame, beta=3.0, rate=0.2)
    np.testing.assert_allclose(jl.log_likelihood(rules.FictitiousPlay(0.2, 3), data), expected, atol=1e-9)


@pytest.mark.parametrize(
    ("rule", "options", "message"),
    [
        (rules.BushMosteller(redistribution="random"), {"game": GAME}, "private random draw"),
        (rules.EWA(), {}, "foregone payoffs"),
        (rules.EWA(), {"game": GAME, "opponent_action": None}, "foregone payoffs"),
        (rules.FictitiousPlay(), {}, "payoff table"),
        (rules.QLearning(), {}, "needs payoffs"),
        (rules.Cross(1), {"game": make_random_game(0, (3, 2), 1, 2)}, "rate × payoff"),
    ],
)
def test_rule_without_exact_likelihood_raises(rule, options, message):
    with pytest.raises(ValueError, match=message):
        jl.log_likelihood(rule, jl.read_choices(FRAME, **options))


def test_concrete_call_inside_jit_returns_float64_numpy_array(data):
    expected = jl.log_likelihood(rules.Cross(0.3), data)

    @jax.jit
    def add_total(offset):
        np.testing.assert_array_equal(jl.log_likelihood(rules.Cross(0.3), data), expected, strict=True)
        return offset + expected.sum()

    assert add_total(0.0) == pytest.approx(expected.sum())
