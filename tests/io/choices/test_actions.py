import pandas as pd

import jaxlearn as jl
from tests.io.examples import (
    FRACTIONAL_DILEMMA,
    PAIR,
)


def test_action_with_thousands_separator_stays_distinct():
    data = jl.read_choices(PAIR.assign(action=["1", "1,000", "1", "1,000"]))
    assert (data.actions, data.action.tolist()) == (("1", "1,000"), [0, 1, 0, 1])


def test_numeric_actions_sort_numerically_and_accept_recode():
    frame = pd.DataFrame({"subject": "a", "round": range(4), "action": [100, 50, -1, 5]})
    assert jl.read_choices(frame, recode={-1: None}).actions == ("5", "50", "100")
    assert jl.read_choices(
        frame, recode={100: "C", 50: "D", 5: "D", -1: None}, game=FRACTIONAL_DILEMMA
    ).action.tolist() == [0, 1, -1, 1]


def test_minus_in_column_with_plus_is_an_action():
    data = jl.read_choices(pd.DataFrame({"subject": 1, "round": [1, 2, 3], "action": ["+", "-", ""]}))
    assert (data.actions, data.action.tolist()) == (("+", "-"), [0, 1, -1])
