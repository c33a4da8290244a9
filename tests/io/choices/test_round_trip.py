"""`read_choices` restores a `Choices` from the DataFrame that its `to_pandas` returns."""

import numpy as np
import pandas as pd
import pytest

import jaxlearn as jl
from tests.io.examples import (
    ASYMMETRIC_GAME,
    GAMBLES,
    PAIR,
    build_otree_export,
    with_and_without_game,
)


def assert_same_trials(actual, expected):
    pd.testing.assert_frame_equal(actual.to_pandas(), expected.to_pandas())
    np.testing.assert_array_equal(actual.length, expected.length)
    assert [actual.settings[i].role for i in actual.setting] == [expected.settings[i].role for i in expected.setting]


@pytest.mark.parametrize("rounds", [[1, 2, 1], [1, 2, 3]])
def test_round_trip_keeps_blocks_foregone_payoffs_and_action_order(rounds):
    frame = GAMBLES.assign(round=rounds, task=["a", "a", "b"])
    data = jl.read_choices(frame, block="task", actions=["safe", "risky"], foregone=["pay_safe", "pay_risky"])
    restored = jl.read_choices(data.to_pandas())
    assert_same_trials(restored, data)
    assert (restored.length.tolist(), restored.actions) == ([2, 1], ("safe", "risky"))


def test_round_trip_with_asymmetric_game_keeps_roles():
    second = PAIR.assign(action=list("LRRR"), opponent_action="U")
    data = jl.read_choices(second, game=ASYMMETRIC_GAME, role=1)
    assert_same_trials(jl.read_choices(data.to_pandas(), game=ASYMMETRIC_GAME), data)
    both = PAIR.assign(action=list("UDLR"), role=[1, 1, 2, 2], U=[3, 0, 0, 0], D=[4, 1, 0, 0], L=[0, 0, 5, 2])
    both = both.assign(R=[0, 0, 7, 6])
    data = jl.read_choices(both, game=ASYMMETRIC_GAME, group="pair", foregone={label: label for label in "UDLR"})
    assert data.foregone.tolist() == [[3, 4], [0, 1], [5, 7], [2, 6]]
    assert_same_trials(jl.read_choices(data.to_pandas(), game=ASYMMETRIC_GAME), data)


def test_round_trip_with_several_opponents_keeps_profiles():
    data = jl.read_choices(PAIR.assign(x=list("CCDD"), y=list("CDCD")), opponent_action=["x", "y"])
    assert jl.read_choices(data.to_pandas()).others.tolist() == [0, 1, 2, 3]


@with_and_without_game
@pytest.mark.parametrize("timeouts", [[[0, 0]] * 4, [[1, 0], [0, 0], [0, 0], [0, 0]]])
def test_round_trip_of_otree_export_keeps_groups(game, timeouts, tmp_path):
    export = build_otree_export(["CD", "DD", "C_", "DC"], timeout=timeouts)
    data = jl.read_choices(export, action="decision", game=game, missed="timeout")
    frame = data.to_pandas()
    restored = jl.read_choices(frame, game=game)
    pd.testing.assert_frame_equal(restored.to_pandas(), frame)
    assert pd.factorize(restored.group)[0].tolist() == [0, 1, 0, 1, 2, 3, 2, 3]
    assert jl.read_choices(frame, game=game, group=None).group is None
    jl.save(data, tmp_path / "choices.nc")
