import jax
import numpy as np
import pytest

import jaxlearn as jl
from jaxlearn.core.display import Table
from tests.examples import make_dilemma, make_random_game


def test_game_with_markup_in_labels_prints_bimatrix_and_escapes_html():
    game = jl.Game([[[3, 0], [4, 1.5]], [[2, 5], [-1, 1]]], [("<b>", "B"), ("L", "R")], ["Ann", "Bo"], "A & B")
    assert [line.split() for line in str(game).splitlines()[1:]] == [
        ["Ann", "\\", "Bo", "L", "R"],
        ["<b>", "3,", "2", "0,", "5"],
        ["B", "4,", "-1", "1.5,", "1"],
    ]
    assert "<td>&lt;b&gt;</td><td>3, 2</td>" in game._repr_html_() and "A &amp; B" in game._repr_html_()


def test_game_with_changes_prints_each_phase():
    lines = str(jl.games.changing(jl.games.bernoulli_bandit([0.8, 0.2]), {101: [[0.25, 0.75]]})).splitlines()
    assert [line.split()[-1] for line in lines[2:8]] == ["0.8", "0.2", "101:", "0", "0.25", "0.75"]


def test_display_of_large_game_or_table_is_truncated():
    assert str(make_random_game(0, (300, 300))).endswith("first 300 of 300 x 300 outcomes.")
    assert str(make_random_game(0, (4, 4, 4))).endswith("first 30 of 4 x 4 x 4 outcomes.")
    assert str(Table(["n"], ([index] for index in range(100)), 4)).split() == ["n", "0", "1", "...", "98", "99"]


@pytest.mark.slow
def test_paths_display_shows_model_and_final_mean():
    paths = jl.simulate(make_dilemma(), 100, 500)
    final_policy = paths.policy[0][:, -1, 0].astype(float)
    assert "player 1: BushMosteller(rate=0.5, aspiration=2.0" in str(paths)
    assert str(paths).splitlines()[-1].split()[:3] == [
        "100",
        f"{final_policy.mean():.4f}",
        f"({np.std(final_policy, ddof=1):.3f})",
    ]


def test_model_display_under_trace_omits_values():
    jax.eval_shape(lambda model: np.testing.assert_equal(str(model)[-6:], "traced"), make_dilemma())
