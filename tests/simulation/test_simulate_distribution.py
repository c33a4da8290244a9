"""The simulated process against exact enumeration, and against a NumPy loop run by run."""

import numpy as np
import pytest

import jaxlearn as jl
from jaxlearn.rules import BushMosteller, Cross, Fixed, Tremble
from tests import reference
from tests.examples import make_dilemma, make_random_game
from tests.reference import assert_mean

RUNS = 400_000
DILEMMA = np.array([[3.0, 0], [4, 1]])
UNIFORM = [0.5, 0.5]


def simulate_first_action_probabilities(model, rounds, field="policy"):
    paths = jl.simulate(model, rounds, RUNS, seed=1, at=[rounds], record=["state"] * (field == "state"))
    return [values[:, 0, 0].astype(float) for values in getattr(paths, field)]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("rounds", "aspiration", "epsilon", "mean", "variance", "covariance"),
    [
        (1, 2, 0, 0.4375, 0.03515625, 0.03515625),
        (2, 2, 0, 0.42431640625, 0.04281020165, 0.04281020165),
        (8, 2, 0, 0.4373281829, 0.05547721966, 0.05547721966),
        (8, 2, 0.05, 0.4173873203, 0.05225765425, 0.05225765425),
        (8, 1.5, 0, 0.3682264288, 0.05255804208, 0.04859049560),
    ],
)
def test_simulate_prisoners_dilemma_matches_enumerated_moments(rounds, aspiration, epsilon, mean, variance, covariance):
    tables = [reference.compute_signed_steps(payoffs, 0.5, aspiration) for payoffs in (DILEMMA, DILEMMA.T)]
    (p, _), weights = reference.enumerate_histories(tables, [UNIFORM, UNIFORM], rounds, epsilon)
    assert (weights @ p[:, 0], weights @ (p[:, 0] - mean) ** 2) == pytest.approx((mean, variance), abs=1e-9)

    model = jl.Match(jl.games.prisoners_dilemma(), Tremble(BushMosteller(0.5, aspiration), epsilon))
    x, y = simulate_first_action_probabilities(model, rounds, "state")
    assert_mean(np.stack([x, y, (x - mean) ** 2, (x - mean) * (y - mean)], 1), [mean, mean, variance, covariance])


@pytest.mark.slow
def test_simulate_from_a_pure_profile_matches_exact_means():
    x, y = simulate_first_action_probabilities(make_dilemma(1 / 16, start=[[1, 0], [0, 1]]), 8)
    assert_mean(np.stack([x, y], 1), [0.6656965860, 0.03991801196])


@pytest.mark.slow
def test_simulate_cross_in_example_1_matches_exact_moments_and_limit():
    model = jl.Match(jl.games.borgers_sarin_1(), Cross(0.5), [[0.8, 0.2], UNIFORM])
    x, y = simulate_first_action_probabilities(model, 8)
    dx = x - 0.7276129638
    dy = y - 0.7418169527
    assert_mean(np.stack([dx, dy, dx * dx, dx * dy, dy * dy], 1), [0, 0, 0.1028447482, 0.008159296341, 0.08823947824])
    x, y = simulate_first_action_probabilities(model, 400)
    assert_mean(x * y, 0.45647135)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("redistribution", "variances"),
    [("proportional", [0.0234, 0.026821875, 0.023671875]), ("random", [0.0279, 0.03136875, 0.02371875])],
)
def test_simulate_with_each_redistribution_has_equal_means_and_distinct_variances(redistribution, variances):
    rule = BushMosteller(rate=1, aspiration=0, scale=1, redistribution=redistribution)
    model = jl.Match(jl.games.borgers_sarin_4(), [rule, Fixed([0.6, 0.4])], [[0.2, 0.3, 0.5], None])
    after = jl.simulate(model, 1, RUNS, at=[1]).policy[0][:, 0]
    deviation = after - np.add([0.2, 0.3, 0.5], [0.04, 0.0975, -0.1375])
    assert_mean(deviation, 0)
    assert_mean(deviation**2, variances)


@pytest.mark.slow
def test_simulate_example_2_shows_probability_matching():
    model = jl.Match(jl.games.borgers_sarin_2(), [BushMosteller(0.5, 0, 1), Fixed([0.7, 0.3])])
    x, _ = simulate_first_action_probabilities(model, 100)
    assert_mean(np.stack([x, (x - 0.7) ** 2], 1), [0.7, 0.25 * 0.7 * 0.3 / (2 - 0.25)])


@pytest.mark.slow
@pytest.mark.parametrize(("rate", "probability"), [(0.5, 0.1037558613), (0.25, 0.02040935735)])
def test_simulate_with_low_aspiration_matches_absorption_probability(rate, probability):
    x, y = simulate_first_action_probabilities(make_dilemma(rate, 0.5), 1500)
    assert_mean(x * y, probability)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("shape", "runs", "epsilon", "redistribution"),
    [
        ((2, 2), 20_000, 0, "proportional"),
        ((3, 3), 20_000, 0, "proportional"),
        ((3, 2), 999, 0.1, "random"),
        ((2, 4, 3), 999, 0, "random"),
        ((10, 7), 999, 0, "proportional"),
        ((40, 2), 333, 0, "random"),
        ((307,), 333, 0, "proportional"),
        ((3,), 1, 0, "proportional"),
    ],
)
@pytest.mark.parametrize("precision", ["single", "double"])
def test_simulate_for_each_game_shape_equals_numpy_reference_run_by_run(
    shape, runs, epsilon, redistribution, precision
):
    rng = np.random.default_rng(sum(shape))
    game = make_random_game(len(shape), shape, -2, 5)
    seed = 2**40 + 7
    rates = rng.uniform(0.1, 0.6, len(shape))
    aspirations = rng.uniform(0, 3, len(shape))
    start = [rng.dirichlet(np.ones(count)) for count in shape]
    rules = [BushMosteller(*pair, redistribution=redistribution) for pair in zip(rates, aspirations)]
    model = jl.Match(game, [Tremble(rule, epsilon) if epsilon else rule for rule in rules], start)

    paths = jl.simulate(model, 20, runs, seed, every=1, record=["actions", "payoffs"], precision=precision)
    tables = list(map(reference.compute_signed_steps, game.payoffs, rates, aspirations))
    policies, actions = reference.simulate_runs(tables, start, 20, runs, seed, epsilon, redistribution == "random")

    # In single precision about one draw in 1e7 falls on the other side of a threshold.
    has_same_actions = (np.stack(paths.actions)[..., 1:] == actions.transpose(1, 2, 0)).all((0, 2))
    assert (~has_same_actions).sum() <= (2 if precision == "single" and runs > 1 else 0)
    tolerance = 5e-6 if precision == "single" else 1e-13
    for player, expected in enumerate(policies):
        np.testing.assert_allclose(
            paths.policy[player][has_same_actions, -1], expected[has_same_actions], atol=tolerance, rtol=0
        )
        expected_payoffs = game.payoffs[player][tuple(actions.transpose(1, 2, 0))]
        np.testing.assert_allclose(
            paths.payoffs[player][has_same_actions, 1:], expected_payoffs[has_same_actions], rtol=tolerance
        )


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(12))
def test_simulate_random_game_matches_enumerated_distribution(seed):
    rng = np.random.default_rng(seed)
    game = make_random_game(seed, (3, 2))
    start = [rng.dirichlet(np.ones(count)) for count in game.shape]
    rate, aspiration, theta = rng.uniform(0, 1, 3)
    model = jl.Match(game, [BushMosteller(rate, aspiration), Cross(theta)], start)
    tables = [reference.compute_signed_steps(game.payoffs[0], rate, aspiration), theta * game.payoffs[1]]
    policies, weights = reference.enumerate_histories(tables, start, 4)
    for simulated, exact in zip(jl.simulate(model, 4, 50_000, seed, at=[4]).policy, policies):
        assert (simulated >= 0).all()
        np.testing.assert_allclose(simulated.sum(-1), 1, atol=2e-7)
        assert_mean(simulated[:, 0], weights @ exact)
        assert_mean(simulated[:, 0] ** 2, weights @ exact**2)
