import numpy as np
import pytest

import jaxlearn as jl

MATRIX = [[1, 2], [3, 4]]


def test_symmetric_game_gives_second_player_the_transpose():
    game = jl.Game.symmetric(MATRIX, actions=("a", "b"))
    assert game.payoffs[1].tolist() == [[1, 3], [2, 4]]
    assert game.actions == (("a", "b"),) * 2


def test_game_after_input_mutation_keeps_float64_copy():
    table = np.array([[0.1, 2], [3, 4]])
    game = jl.Game([table, table])
    table[0, 0] = 9
    assert game.payoffs[0][0, 0] == 0.1


@pytest.mark.parametrize(
    ("construct", "message"),
    [
        (lambda: jl.Game([MATRIX, [[1, np.nan], [3, 4]]]), r"payoffs\[1\]\[0, 1\] is nan"),
        (lambda: jl.Game([[[1, 2], [np.inf, 4]], MATRIX]), r"payoffs\[0\]\[1, 0\] is inf"),
        (lambda: jl.Game([MATRIX, [[1, 2], [3]]]), r"ragged: payoffs\[1\]\[1\] has shape \(1,\)"),
        (lambda: jl.Game([MATRIX, [[1, "x"], [3, 4]]]), r"payoffs\[1\]\[0\]\[1\] is 'x'"),
        (lambda: jl.Game([MATRIX, [[1, 2j], [3, 4]]]), r"payoffs\[1\]\[0\]\[1\] is 2j"),
        (lambda: jl.Game([np.ones((3, 2)), np.ones((2, 3))]), r"payoffs\[1\] has shape \(2, 3\)"),
        (lambda: jl.Game(MATRIX), "Game.symmetric"),
        (lambda: jl.Game([]), "empty"),
        (lambda: jl.Game(3), "one array per player"),
        (lambda: jl.Game(np.ones((2, 2, 0))), "Player 1 has no actions"),
        (lambda: jl.Game([MATRIX] * 2, actions=("C", "D")), r"actions\[0\] must be a list"),
        (lambda: jl.Game([MATRIX] * 2, actions=[("a", "b"), ("a",)]), r"actions\[1\] has 1 labels"),
        (lambda: jl.Game([MATRIX] * 2, actions=[("a", "a"), ("a", "b")]), "'a' 2 times"),
        (lambda: jl.Game.symmetric(np.ones((3, 2))), "square"),
        (lambda: jl.games.chicken(reward=np.nan), "reward must be a finite number"),
        (lambda: jl.games.public_goods(players=40), "limit"),
    ],
)
def test_game_with_invalid_input_raises_error_naming_cause(construct, message):
    with pytest.raises(ValueError, match=message):
        construct()
