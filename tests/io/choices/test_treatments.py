import pytest

import jaxlearn as jl
from tests.io.examples import (
    FRACTIONAL_DILEMMA,
    PAIR,
    TRIALS,
)


@pytest.mark.parametrize("keys", [("32/12", "32/25"), ((32, 12), (32.0, 25))])
def test_treatment_with_several_columns_selects_game_by_joined_label(keys):
    games = dict(zip(keys, (jl.games.prisoners_dilemma(temptation=value) for value in (5, 6))))
    frame = PAIR.assign(opponent_action="C", r=32, s=[12, 12, 25, 25])
    data = jl.read_choices(frame, game=games, treatment=["r", "s"])
    assert data.payoff.tolist() == [3, 5, 6, 6]
    assert data.labels["treatment"].tolist() == ["32/12", "32/25"]


def test_treatment_none_ignores_column():
    assert "treatment" not in jl.read_choices(PAIR.assign(treatment="a"), treatment=None).labels


def test_game_per_treatment_determines_payoffs():
    frame = TRIALS.drop(columns="payoff").assign(treatment=["low", "Low", "high", "high"])
    games = {"low": FRACTIONAL_DILEMMA, "high": jl.Game.symmetric([[9, -5], [4, 1]], ["C", "D"])}
    data = jl.read_choices(frame, game=games)
    assert data.payoff[:3].tolist() == [3.5, 4, -5] and data.select(treatment="high").subjects.tolist() == [10]
    with pytest.raises(jl.InputError, match="'high' is a treatment with no game"):
        jl.read_choices(frame, game={"low": FRACTIONAL_DILEMMA})
    with pytest.raises(jl.InputError, match="game changes within"):
        jl.read_choices(frame.assign(treatment=["low", "high"] * 2), game=games)
