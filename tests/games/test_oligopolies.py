import jax
import numpy as np
import pytest
from scipy.optimize import brentq, minimize_scalar
from scipy.special import softmax

import jaxlearn as jl


def compute_logit_profit(own_price, rival_price, firm_count, differentiation, quality=2.0):
    utilities = np.array([quality - own_price, *[quality - rival_price] * (firm_count - 1), 0]) / differentiation
    return (own_price - 1) * softmax(utilities)[0]


def maximize_price(function):
    return minimize_scalar(lambda price: -function(price), bounds=(1, 5), options={"xatol": 1e-12}).x


def test_logit_bertrand_defaults_match_published_prices_and_profits():
    game = jl.games.CATALOGUE["logit-bertrand"]()
    extension = 0.1 * (1.92498 - 1.47293)
    np.testing.assert_allclose(game.prices, np.linspace(1.47293 - extension, 1.92498 + extension, 15), atol=1e-5)
    np.testing.assert_allclose([game.nash_profit, game.monopoly_profit], [0.22293, 0.33749], atol=5e-6)


@pytest.mark.parametrize(("firm_count", "differentiation", "quality"), [(2, 0.25, 2), (3, 0.05, 2), (4, 1.0, -1)])
def test_logit_bertrand_matches_numerical_optimization(firm_count, differentiation, quality):
    def compute_profit(own_price, rival_price):
        return compute_logit_profit(own_price, rival_price, firm_count, differentiation, quality)

    def compute_marginal_profit(price):
        return compute_profit(price + 1e-6, price) - compute_profit(price - 1e-6, price)

    nash = brentq(compute_marginal_profit, 1, 1 + 2 * differentiation)
    monopoly = maximize_price(lambda price: compute_profit(price, price))
    game = jl.games.LogitBertrand(firm_count, 3, quality, differentiation=differentiation, margin=0)
    np.testing.assert_allclose(game.prices[[0, 2]], [nash, monopoly], rtol=1e-6)
    np.testing.assert_allclose(game.nash_profit, compute_profit(nash, nash), rtol=1e-6)
    np.testing.assert_allclose(game.monopoly_profit, compute_profit(monopoly, monopoly), rtol=1e-6)
    profile = (2,) * (firm_count - 1) + (0,)
    np.testing.assert_allclose(game.payoffs[-1][profile], compute_profit(nash, monopoly), rtol=1e-5)


@pytest.mark.parametrize("firm_count", [2, 3])
def test_cournot_grid_contains_nash_equilibrium_and_joint_maximum(firm_count):
    game = jl.games.CATALOGUE["cournot"](firm_count)
    payoffs = np.array(game.payoffs)
    deviation_profits = payoffs[0, :, *[11] * (firm_count - 1)]
    assert deviation_profits.argmax() == 11
    np.testing.assert_allclose([deviation_profits[11], game.nash_profit], (36 / (firm_count + 1)) ** 2)
    np.testing.assert_allclose([payoffs.mean(0).max(), game.monopoly_profit], 18**2 / firm_count)
    np.testing.assert_allclose(game.quantities[[1, 11]], [18 / firm_count, 36 / (firm_count + 1)])


@pytest.mark.parametrize("game_class", [jl.games.LogitBertrand, jl.games.Cournot])
def test_oligopoly_with_traced_parameter_matches_constructor(game_class):
    model = jl.Match(game_class(), jl.rules.QLearning())

    def evaluate_game(cost):
        game = model.replace({"game.cost": cost}).cast().game
        return game.payoffs[1], game.nash_profit, game.monopoly_profit

    expected = game_class(cost=0.5)
    actual = jax.jit(evaluate_game)(0.5)
    np.testing.assert_allclose(actual[0], expected.payoffs[1], rtol=1e-5)
    np.testing.assert_allclose(actual[1:], [expected.nash_profit, expected.monopoly_profit], rtol=1e-5)


@pytest.mark.parametrize(
    ("create", "message"),
    [
        (lambda: jl.games.LogitBertrand(firm_count=1), "firm_count"),
        (lambda: jl.games.LogitBertrand(firm_count=9), "payoffs; the limit"),
        (lambda: jl.games.LogitBertrand(price_count=1), "price_count"),
        (lambda: jl.games.LogitBertrand(differentiation=0), "differentiation"),
        (lambda: jl.games.Cournot(cost=40), "must exceed cost"),
        (lambda: jl.games.Cournot(margin=3.5), "at most 3"),
        (lambda: jl.Match(jl.games.Cournot(), jl.rules.QLearning()).replace({"game.slope": -1}), "slope"),
    ],
)
def test_oligopoly_with_invalid_argument_raises_input_error(create, message):
    with pytest.raises(jl.InputError, match=message):
        create()
