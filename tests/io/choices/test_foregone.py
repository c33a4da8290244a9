import numpy as np
import pytest

import jaxlearn as jl
from tests.io.examples import (
    DILEMMA,
    GAMBLES,
    PAIR,
)


def test_foregone_list_in_wrong_order_raises():
    with pytest.raises(jl.InputError, match=r"contradicts the payoff of 3 for safe.*order risky, safe"):
        jl.read_choices(GAMBLES, foregone=["pay_safe", "pay_risky"])


def test_foregone_mapping_in_any_order_matches_by_action():
    data = jl.read_choices(GAMBLES, foregone={"Safe": "pay_safe", "risky": "pay_risky"})
    assert data.actions == ("risky", "safe")
    assert data.foregone.tolist() == [[0, 3], [10, 3], [0, 3]]


def test_foregone_blank_for_chosen_action_uses_payoff():
    frame = GAMBLES.assign(pay_safe=[np.nan, 3, 3], pay_risky=[0, np.nan, np.nan])
    assert jl.read_choices(frame, foregone=["pay_risky", "pay_safe"]).foregone.tolist() == [[0, 3], [10, 3], [0, 3]]


def test_foregone_that_contradicts_game_raises():
    frame = PAIR[:1].assign(opponent_action="C", if_c=3, if_d=1)
    with pytest.raises(jl.InputError, match="contradicts the payoff of 4 for D"):
        jl.read_choices(frame, game=DILEMMA, foregone=["if_c", "if_d"])
