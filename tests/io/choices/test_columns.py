import pytest

import jaxlearn as jl
from tests.io.examples import (
    GAMBLES,
)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"round": ["round", "payoff"]}, "round takes one column"),
        ({"action": ["action", "payoff"]}, "action takes one column"),
        ({"role": ["pay_safe", "payoff"]}, "role takes one column"),
        ({"payoff": ["payoff", "Payoff"]}, "twice"),
        ({"payoff": {"a": "payoff"}}, "column's name or a list"),
        ({"action": None}, "action must name a column"),
        ({"opponent_action": "action"}, "both name"),
        ({"role": 1}, "give the game"),
        ({"sheet": "data"}, "sheet does not apply"),
        ({"delimiter": ";"}, "delimiter does not apply"),
        ({"encoding": "cp1252"}, "encoding does not apply"),
        ({"decimal": "comma"}, "decimal mark"),
        ({"missed": "payoff"}, "is not a boolean"),
        ({"foregone": {"safe": "pay_safe"}}, "one column for each action"),
        ({"foregone": {"safe": "pay_safe", "risky": "pay_risky", "other": "payoff"}}, "not an action"),
    ],
)
def test_read_choices_with_invalid_argument_raises(options, message):
    with pytest.raises(jl.InputError, match=message):
        jl.read_choices(GAMBLES, **options)


def test_read_choices_with_absent_columns_suggests_each(data_directory):
    with pytest.raises(jl.InputError) as error_info:
        jl.read_choices(data_directory / "dilemma_fixed_raw.csv")
    assert str(error_info.value).endswith(
        "subject='player', action='action_player', opponent_action='action_opponent'."
    )
