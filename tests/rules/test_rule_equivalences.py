"""Special cases in which a rule has a known equivalent. tests/fitting checks the equations through likelihoods."""

import numpy as np
import pytest

import jaxlearn as jl
from jaxlearn import rules
from tests.examples import make_random_game
from tests.fitting.reference import make_random_trials


@pytest.mark.slow
def test_ewa_with_delta_one_equals_weighted_fictitious_play():
    # All actions have the same expected payoff under uniform beliefs, which correspond to equal attractions.
    data = jl.read_choices(
        make_random_trials((3, 3), [40]), game=jl.Game.symmetric([[0, -1, 4], [3, 0, 0], [-2, 4, 1]])
    )
    ewa = rules.EWA(phi=0.8, delta=1, rho=0.8, beta=2, experience=5)
    np.testing.assert_allclose(jl.log_likelihood(ewa, data), jl.log_likelihood(rules.FictitiousPlay(0.2, 2), data))


@pytest.mark.slow
def test_erev_roth_drift_without_forgetting_equals_replicator():
    game = make_random_game(0, (3, 2))
    start = [np.array([0.2, 0.3, 0.5]), np.array([0.6, 0.4])]
    change = np.asarray(jl.drift(jl.Match(game, rules.ErevRoth(50), start))[0])
    payoffs = game.payoffs[0] @ start[1]
    np.testing.assert_allclose(change - start[0] * change.sum(), start[0] * (payoffs - start[0] @ payoffs), atol=1e-6)


@pytest.mark.slow
def test_logit_policy_with_large_payoffs_sums_to_one():
    model = jl.Match(jl.Game.symmetric([[1003, 1000], [1004, 1001]]), [rules.QLearning(beta=100), rules.EWA(beta=100)])
    np.testing.assert_allclose(np.sum(jl.simulate(model, 50, 16).policy, -1), 1, atol=1e-6)


@pytest.mark.slow
def test_best_response_in_single_precision_divides_ties_equally():
    game = jl.Game.symmetric(np.array([[0, -1, 1], [1, 0, -1], [-1, 1, 0]]) * 0.7 + 0.1)
    paths = jl.simulate(jl.Match(game, rules.FictitiousPlay()), 30, 64, every=1, record="actions", precision="single")
    counts = np.cumsum(paths.actions[1][..., None] == np.arange(3), 1)
    gains = counts[..., [2, 0, 1]] - counts[..., [1, 2, 0]]
    is_best = gains == gains.max(-1, keepdims=True)
    assert paths.policy[0] == pytest.approx(is_best / is_best.sum(-1, keepdims=True), abs=1e-6)
