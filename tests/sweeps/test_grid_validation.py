"""Validation of a grid's corners."""

import itertools

import numpy as np
import pytest

import jaxlearn as jl
from jaxlearn.models.grid import Grid
from jaxlearn.sweeps.grid_validation import validate_grid_corners
from tests.examples import Optimist


def make_validated_grid(model, axes):
    grid = Grid.from_axes(model, axes)
    validate_grid_corners(model, grid)
    return grid


def test_validation_with_16_rule_axes_checks_each_player_separately():
    checked_rates = []

    class RecordingRule(jl.rules.BushMosteller):
        def check(self, seat):
            checked_rates.append(self.rate)

    axes = {f"{player}.{name}": [0.2, 0.4] for player in range(8) for name in ("rate", "aspiration")}
    assert make_validated_grid(jl.Match(jl.games.public_goods(8), RecordingRule()), axes).size == 2**16
    assert len(checked_rates) < 500


def test_validation_with_16_game_axes_is_vectorized_and_finds_the_invalid_corner():
    evaluations = []

    def compute_payoffs(**terms):
        evaluations.append(terms)
        return [[sum(terms[f"x{i}"] if i % 2 else 1 - terms[f"x{i}"] for i in range(16)), 0]]

    game = jl.Game.parametric(compute_payoffs, {f"x{i}": 0 for i in range(16)})
    axes = {f"game.x{i}": [0, 1] for i in range(16)}
    make_validated_grid(jl.Match(game, jl.rules.Cross(1 / 16)), axes)
    assert len(evaluations) < 500
    with pytest.raises(jl.InputError, match=r"At game.x0=0.0, game.x1=1.0, game.x2=0.0, .* payoff 16 "):
        make_validated_grid(jl.Match(game, jl.rules.Cross(1 / 15.5)), axes)


class LimitedStart(Optimist):
    def check(self, seat):
        if self.gain * seat.start[0] * seat.highest > 1:
            raise ValueError("gain is too large")


@pytest.mark.parametrize(
    ("model", "axes"),
    [
        (
            jl.Match(jl.games.chicken(), jl.rules.BushMosteller(0.1, 0, scale=4)),
            {"0.rate": [0.1, 0.9], "aspiration": [0, 2], "1.scale": [1, 4], "game.temptation": [4, 5]},
        ),
        (jl.Match(jl.games.chicken(), LimitedStart()), {"gain": [0.1, 0.3], "1.start": [0.5, 0.9]}),
        (jl.Population(jl.games.chicken(), jl.rules.Cross(), size=4), {"0.rate": [0.1, 0.2], "1.rate": [0.1]}),
        (
            jl.Population(jl.games.chicken(), jl.rules.Cross(), agents={"rate": [0.1, 0.2]}),
            {"game.temptation": [4, 6], "game.reward": [2, 3]},
        ),
    ],
)
def test_validation_of_a_grid_fails_exactly_when_a_corner_is_invalid(model, axes):
    def is_valid(validate, *arguments):
        try:
            validate(*arguments)
        except jl.InputError:
            return False
        return True

    observed_validities = set()
    for value_counts in itertools.product((1, 2), repeat=len(axes)):
        subgrid = {name: values[:count] for (name, values), count in zip(axes.items(), value_counts)}
        corners = [dict(zip(axes, values)) for values in itertools.product(*subgrid.values())]
        expected = np.all([is_valid(model.replace, corner) for corner in corners])
        assert is_valid(make_validated_grid, model, subgrid) == expected
        observed_validities.add(expected)
    assert observed_validities == {True, False}
