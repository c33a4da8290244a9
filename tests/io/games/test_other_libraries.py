"""Evaluate the conversion that docs/game-files.md gives for each other library, on a game built with that library."""

import re
from pathlib import Path

import numpy as np
import pytest

import jaxlearn as jl
from tests.examples import make_random_game

MANUAL_PAGE = (Path(__file__).parents[3] / "docs" / "game-files.md").read_text("utf-8")


def evaluate_documented_conversion(library, **names):
    expression = re.search(rf"^\| {library} \|.*\| `(.*)` \|$", MANUAL_PAGE, re.MULTILINE)[1]
    return eval(expression, {"jl": jl, "np": np, **names})


def test_documented_conversion_from_nashpy_keeps_payoffs():
    nashpy = pytest.importorskip("nashpy")
    library_game = nashpy.Game(*make_random_game(0, (3, 2)).payoffs)
    game = evaluate_documented_conversion("Nashpy", g=library_game)
    for row, column in np.ndindex(3, 2):
        assert [table[row, column] for table in game.payoffs] == list(library_game[np.eye(3)[row], np.eye(2)[column]])


@pytest.mark.parametrize("shape", [(3, 2), (2, 3, 4)])
def test_documented_conversion_from_open_spiel_keeps_payoffs(shape):
    pyspiel = pytest.importorskip("pyspiel")
    pytest.importorskip("open_spiel.python.egt.utils")
    payoffs = make_random_game(0, shape).payoffs
    library_game = pyspiel.create_matrix_game(*payoffs) if len(shape) == 2 else pyspiel.create_tensor_game(payoffs)
    game = evaluate_documented_conversion("OpenSpiel", g=library_game, open_spiel=pytest.importorskip("open_spiel"))
    for profile in np.ndindex(shape):
        state = library_game.new_initial_state()
        state.apply_actions(profile)
        assert [table[profile] for table in game.payoffs] == state.returns()


@pytest.mark.parametrize("shape", [(2, 2), (3, 2), (2, 3, 4)])
def test_documented_conversion_from_quantecon_keeps_payoffs(shape):
    game_theory = pytest.importorskip("quantecon.game_theory")
    generator = np.random.default_rng(0)
    players = [game_theory.Player(generator.random(shape[i:] + shape[:i])) for i in range(len(shape))]
    library_game = game_theory.NormalFormGame(players)
    game = evaluate_documented_conversion("QuantEcon", g=library_game)
    for profile in np.ndindex(shape):
        assert [table[profile] for table in game.payoffs] == list(library_game[profile])
