import numpy as np
import pytest

import jaxlearn as jl

ZERO_ROW = [[0, 0]]
EXPECTED_PAYOFFS = {
    "prisoners-dilemma": ([[3, 0], [4, 1]], [[3, 4], [0, 1]]),
    "chicken": ([[3, 1], [4, 0]], [[3, 4], [1, 0]]),
    "stag-hunt": ([[4, 0], [3, 1]], [[4, 3], [0, 1]]),
    "matching-pennies": ([[1, -1], [-1, 1]], [[-1, 1], [1, -1]]),
    "battle-of-the-sexes": ([[3, 0], [0, 2]], [[2, 0], [0, 3]]),
    "rock-paper-scissors": ([[0, -1, 1], [1, 0, -1], [-1, 1, 0]], [[0, 1, -1], [-1, 0, 1], [1, -1, 0]]),
    "borgers-sarin-1": ([[0.2, 0.8], [0.8, 0.2]], [[0.8, 0.2], [0.2, 0.8]]),
    "borgers-sarin-2": ([[0.5, -0.5], [-0.5, 0.5]], ZERO_ROW * 2),
    "borgers-sarin-3": ([[-0.5, 0.5], [0.5, -0.5]], [[0.5, -0.5], [-0.5, 0.5]]),
    "borgers-sarin-4": ([[0.5, -0.25], [0.5, 0.25], [-0.5, 0.25]], ZERO_ROW * 3),
}


@pytest.mark.parametrize("name", EXPECTED_PAYOFFS)
def test_catalog_game_with_defaults_has_expected_payoffs(name):
    np.testing.assert_array_equal(jl.games.CATALOGUE[name]().payoffs, EXPECTED_PAYOFFS[name])


def test_public_goods_divides_multiplied_contributions_equally():
    payoffs = np.array(jl.games.public_goods(players=3, multiplier=1.5, endowment=10).payoffs)
    assert payoffs[:, 0, 0, 0].tolist() == [15, 15, 15]
    np.testing.assert_allclose(payoffs[:, 0, 1, 1], [5, 15, 15])
    assert payoffs[:, 1, 1, 1].tolist() == [10, 10, 10]
