import jax
import numpy as np
import pytest

import jaxlearn as jl

UNIFORM = [[0.5, 0.5]] * 2


def test_evaluate_policy_in_ecological_public_good_matches_reference_values():
    values = jl.evaluate_policy(jl.games.CATALOGUE["ecological-public-good"](), UNIFORM, discount=0.9)
    np.testing.assert_allclose(values, [[-32.19680851, -14.85638298]] * 2, atol=1e-8)


def test_ecological_public_good_with_three_players_has_expected_entries():
    game = jl.games.ecological_public_good(players=3, multiplier=1.5, cost=2, collapse=0.3, recovery=0.6)
    np.testing.assert_allclose(game.transitions[:, 0, 1, 1], [[0.8, 0.2], [0.2, 0.8]])
    np.testing.assert_allclose(game.transition_payoffs[:, 1, 0, 1, 1], [[-4, -1], [-4, 1], [-4, 1]])
    assert (game.transition_payoffs[:, 0] == -4).all()


def test_evaluate_policy_in_random_game_matches_value_iteration():
    rng = np.random.default_rng(0)
    payoffs = rng.normal(size=(3, 4, 2, 3, 2, 4))
    transitions = rng.dirichlet(np.ones(4), (4, 2, 3, 2))
    policies = [rng.dirichlet(np.ones(count), 4) for count in (2, 3, 2)]
    discounts = np.array([0, 0.3, 0.6])
    expected = np.zeros((3, 4))
    for _ in range(60):
        targets = payoffs + (discounts[:, None] * expected)[:, None, None, None, None]
        expected = np.einsum("sa,sb,sc,sabct,psabct->ps", *policies, transitions, targets)
    values = jl.evaluate_policy(jl.StochasticGame(payoffs, transitions), policies, discounts)
    np.testing.assert_allclose(values, expected, atol=1e-12)


def test_evaluate_policy_in_normal_form_game_has_closed_form_gradient():
    def compute_value(discount):
        return jl.evaluate_policy(jl.games.prisoners_dilemma(), [[0, 1], [1, 0]], discount)[0, 0]

    np.testing.assert_allclose(jax.jit(jax.value_and_grad(compute_value))(0.5), [8, 16], 1e-6)


@pytest.mark.parametrize(
    ("policies", "discount", "message"),
    [
        (UNIFORM, 1, "discount"),
        (UNIFORM, [0.5] * 3, "one for each player"),
        (UNIFORM[:1], 0.5, "each of 2 players"),
        ([[0.5, 0.6]] * 2, 0.5, "sum to 1"),
        ([np.full((3, 2), 0.5)] * 2, 0.5, r"shape \(2, 2\)"),
    ],
)
def test_evaluate_policy_with_invalid_argument_raises_input_error(policies, discount, message):
    with pytest.raises(jl.InputError, match=message):
        jl.evaluate_policy(jl.games.ecological_public_good(), policies, discount)
