import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import brentq
from scipy.special import expit, softmax

import jaxlearn as jl


def test_qre_in_dilemma_matches_closed_form_in_any_order():
    betas = np.array([3, 0, 0.5, 3, 500])
    branch = jl.trace_qre(jl.games.prisoners_dilemma(), betas)
    assert_allclose(branch.policy[1][:, 0], expit(-betas), rtol=1e-9)
    assert branch.to_pandas().shape == (5, 5) and not len(branch.turning_points)


def test_qre_through_turning_points_matches_explicit_curve():
    """The branch of `logit(p) = beta d(p)` is the graph of `beta(p)`, where the payoff difference `d` is quadratic."""

    def compute_difference(p):
        return 0.05 + 4 * (p - 0.5) ** 2

    def compute_beta(p):
        return np.log(p / (1 - p)) / compute_difference(p)

    # Three identical players. The first action's payoffs are the Bernstein coefficients of the difference.
    table = np.array([[[1.05, -0.95], [-0.95, 1.05]], np.zeros((2, 2))])
    betas = [1, 4, 4.6, 8]
    branch = jl.trace_qre(jl.Game([np.moveaxis(table, 0, player) for player in range(3)]), betas)
    assert_allclose(branch.path_betas, compute_beta(branch.path_policy[0][:, 0]), atol=1e-6)
    grid = np.linspace(0.5, 0.99999, 200_001)
    curve = compute_beta(grid)
    assert_allclose(branch.turning_points, curve[1:-1][np.diff(np.sign(np.diff(curve))) != 0], rtol=1e-8)
    assert len(branch.turning_points) == 2 and "turns" in str(branch)
    for beta, policy in zip(betas, branch.policy[2]):
        index = np.argmax(curve > beta)
        assert_allclose(policy[0], brentq(lambda p, beta=beta: compute_beta(p) - beta, *grid[[index - 1, index]]))


@pytest.mark.parametrize("bonus", [1e-2, 1e-5, 1e-8])
@pytest.mark.parametrize("action_count", [2, 3])
def test_qre_near_bifurcation_stays_on_its_branch(bonus, action_count):
    table = np.eye(action_count)
    table[-1] += bonus
    assert jl.trace_qre(table, 30).policy[0][0, -1] > 0.999


def test_qre_at_bifurcation_continues_straight_and_reports_it():
    branch = jl.trace_qre([[2, 0], [0, 2]], [1, 5])
    assert_allclose(branch.policy, 0.5)
    assert_allclose(branch.bifurcations, [1], atol=1e-5)


@pytest.mark.parametrize("shape", [(4,), (4, 3), (2, 3, 2)])
def test_qre_in_random_games_is_logit_fixed_point(shape):
    for payoffs in np.random.default_rng(0).normal(size=(3, len(shape), *shape)):
        branch = jl.trace_qre(jl.Game(payoffs), [0.5, 5, 200])
        for beta, *policies in zip(branch.betas, *branch.policy):
            for player, table in enumerate(payoffs):
                values = np.moveaxis(table, player, 0)
                for policy in reversed(policies[:player] + policies[player + 1 :]):
                    values = values @ policy
                assert_allclose(policies[player], softmax(beta * values), atol=1e-8)


@pytest.mark.parametrize(
    ("betas", "cause"),
    [([], "1 to"), ([[1, 2]], "1 to"), ([-1], "beta"), ([np.nan], "beta"), ("a", "beta"), ([1e12], "at most")],
)
def test_qre_with_invalid_betas_raises(betas, cause):
    with pytest.raises(jl.InputError, match=cause):
        jl.trace_qre(jl.games.chicken(), betas)
