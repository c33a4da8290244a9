"""Which sweeps a revision of a built-in rule affects."""

from types import SimpleNamespace

import pytest

import jaxlearn as jl
from jaxlearn.models.grid import Grid
from jaxlearn.sweeps.revisions import count_revisions


@pytest.mark.parametrize(
    ("rule", "game", "axes", "expected"),
    [
        (jl.rules.ErevRoth(), jl.games.chicken(), {"strength": [1, 2]}, {}),
        (jl.rules.Tremble(jl.rules.ErevRoth()), jl.games.chicken(), {"1.forgetting": [0, 0.1]}, {"ErevRoth": 1}),
        (jl.rules.FictitiousPlay(), jl.games.chicken(), {"beta": [1]}, {}),
        (jl.rules.FictitiousPlay(), jl.games.chicken(), {}, {"FictitiousPlay": 1}),
        (jl.rules.BushMosteller(), jl.games.matching_pennies(), {"habituation": [0.1], "game.win": [1, 2]}, {}),
        (
            jl.rules.BushMosteller(habituation=0.1),
            jl.games.matching_pennies(),
            {"game.win": [1, -1]},
            {"BushMosteller": 1},
        ),
        (jl.rules.BushMosteller(habituation=0.1, scale=3), jl.games.matching_pennies(), {"game.win": [1, -1]}, {}),
        (jl.rules.BushMosteller(), jl.games.changing(jl.Game([[1, 0, 0]]), {5: [[0, 1, 0]]}), {}, {"BushMosteller": 1}),
    ],
)
def test_count_revisions_for_each_rule_counts_only_changed_results(rule, game, axes, expected):
    model = jl.Match(game, rule)
    assert count_revisions(SimpleNamespace(settings={}, model=model, grid=Grid.from_axes(model, axes))) == expected
