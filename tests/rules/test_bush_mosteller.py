import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxlearn as jl
from jaxlearn.rules import BushMosteller
from tests import reference
from tests.examples import make_random_game

SEAT = jl.Seat(jnp.array([[-1.0, 1]] * 3), jnp.full(3, 1 / 3))


def apply_update(rule, policy, action, payoff):
    return policy + rule.increment(policy, jl.Observation(jnp.eye(3)[action], payoff, jnp.zeros(3), ()), SEAT)


@pytest.mark.slow
def test_negative_stimulus_at_pure_strategy_redistributes_uniformly_with_finite_gradients():
    pure = jnp.array([0.0, 1, 0])
    np.testing.assert_allclose(apply_update(BushMosteller(0.5), pure, 1, -1.0), [0.25, 0.5, 0.25])
    compute_jacobians = jax.jacrev(lambda rate, policy: apply_update(BushMosteller(rate), policy, 1, -1.0), (0, 1))
    rate_jacobian, state_jacobian = compute_jacobians(0.5, pure)
    np.testing.assert_allclose(rate_jacobian, [0.5, -1, 0.5])
    assert np.isfinite(state_jacobian).all()
    np.testing.assert_allclose(
        BushMosteller(redistribution="random").chance(pure, jl.Observation(pure, -1, pure, ()), SEAT), [0.5, 0, 0.5]
    )


@pytest.mark.slow
def test_positive_stimulus_at_pure_strategy_has_contracting_jacobian():
    jacobian = jax.jacfwd(lambda policy: apply_update(BushMosteller(0.5), policy, 1, 1.0))(jnp.array([0.0, 1, 0]))
    np.testing.assert_allclose(jacobian, np.eye(3) / 2)


@pytest.mark.parametrize("unchosen_total", [0.5, 1e-30])
def test_redistribution_gradient_with_tiny_unchosen_total_does_not_underflow(unchosen_total):
    def compute_next_probability(share):
        policy = jnp.array([1 - unchosen_total, unchosen_total * share, unchosen_total * (1 - share)])
        return apply_update(BushMosteller(0.5), policy, 0, -1.0)[1]

    assert jax.grad(compute_next_probability)(0.25) == pytest.approx(
        unchosen_total + 0.5 * (1 - unchosen_total), rel=1e-5
    )


@pytest.mark.slow
@pytest.mark.parametrize("precision", ["single", "double"])
def test_step_size_of_one_at_any_scale_gives_exact_zero(precision):
    game = jl.Game.parametric(lambda prize: [[prize, prize]], {"prize": 1})
    model = jl.Match(game, BushMosteller(1))
    result = jl.sweep(model, {"game.prize": np.arange(1, 200)}, rounds=1, runs=1, precision=precision)
    assert set(result["mean"].values.flat) == {0, 1}


@pytest.mark.slow
def test_bush_mosteller_with_habituation_matches_numpy_loop():
    game = make_random_game(2, (3, 2), 0, 4)
    run_count = 300
    policies = [np.full((run_count, action_count), 1 / action_count) for action_count in game.shape]
    aspirations = np.full((2, run_count), 3.0)
    for round_number in range(1, 31):
        draws = [reference.generate_uniforms(0, run_count, round_number, player) for player in range(2)]
        actions = tuple(map(reference.invert_cdf, policies, draws))
        for player, table in enumerate(game.payoffs):
            scale = np.abs(table.ravel() - aspirations[player][:, None]).max(1)
            signed_step = 0.4 * (table[actions] - aspirations[player]) / scale
            policies[player] = reference.update_policy(policies[player], actions[player], signed_step)
            aspirations[player] = 0.9 * aspirations[player] + 0.1 * table[actions]
    paths = jl.simulate(jl.Match(game, BushMosteller(0.4, 3, habituation=0.1)), 30, run_count, record="state")
    for state, policy, aspiration in zip(paths.state, policies, aspirations):
        np.testing.assert_allclose(state.probabilities[:, -1], policy, atol=5e-6)
        np.testing.assert_allclose(state.aspiration[:, -1], aspiration, atol=5e-6)
