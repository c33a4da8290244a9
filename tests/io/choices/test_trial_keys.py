import pandas as pd
import pytest

import jaxlearn as jl
from tests.io.examples import (
    GAMBLES,
    PAIR,
)


def test_joined_label_with_blank_part_is_blank():
    data = jl.read_choices(PAIR.assign(day=["a", "a", "b", "b"], room=[1, 1, None, None]), session=["day", "room"])
    assert data.labels["session"].tolist() == ["a/1", None]


def test_joined_subject_labels_that_collide_raise():
    frame = PAIR[:2].assign(a=["x/y", "x"], b=["z", "y/z"])
    with pytest.raises(jl.InputError, match="both join to 'x/y/z'"):
        jl.read_choices(frame, subject=["a", "b"])


def test_round_none_uses_row_order_and_subject_none_gives_one_subject():
    frame = pd.DataFrame({"subject": [2, 1, 2, 1], "action": list("abba")})
    data = jl.read_choices(frame, round=None)
    assert (data.round.tolist(), data.action.tolist()) == ([1, 2, 1, 2], [1, 0, 0, 1])
    data = jl.read_choices(frame[["action"]], round=None, subject=None)
    assert (data.length.tolist(), data.action.tolist()) == ([4], [0, 1, 1, 0])


def test_default_block_column_applies_only_if_rounds_restart():
    frame = GAMBLES.assign(block=[1, 1, 2])
    assert jl.read_choices(frame).length.tolist() == [3]
    assert jl.read_choices(frame.assign(round=[1, 2, 1])).length.tolist() == [2, 1]


def test_group_sequences_by_block_uses_natural_order():
    data = jl.read_choices(GAMBLES.assign(round=1, task=["match 1", "match 2", "match 10"]), block="task")
    names, index = data.group_sequences("block")
    assert names.tolist() == ["match 1", "match 2", "match 10"]
    assert names[index].tolist() == data.labels["block"].tolist()
