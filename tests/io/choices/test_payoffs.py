import numpy as np
import pandas as pd
import pytest

import jaxlearn as jl
from tests.io.examples import (
    DILEMMA,
    FRACTIONAL_DILEMMA,
    GAMBLES,
    PAIR,
    TRIALS,
)


def test_read_choices_with_several_payoff_columns_sums_them():
    frame = GAMBLES.assign(gain=[100, 50, np.nan], loss=[-250, 0, np.nan])
    np.testing.assert_array_equal(jl.read_choices(frame, payoff=["gain", "loss"]).payoff, [-150, 50, np.nan])
    with pytest.raises(jl.InputError, match=r"'loss', row 2.*another part"):
        jl.read_choices(frame.assign(gain=1), payoff=["gain", "loss"])


def test_payoff_outside_game_range_with_blank_opponent_raises():
    frame = PAIR[:2].assign(opponent_action=["C", None], payoff=[3, -99])
    with pytest.raises(jl.InputError, match="-99 is outside the range"):
        jl.read_choices(frame, game=DILEMMA)


def test_payoff_outside_support_of_variable_game_raises():
    game = jl.games.changing(FRACTIONAL_DILEMMA, {2: jl.Game.symmetric([[2, 0], [6, 1]], ["C", "D"])})
    second_phase_trials = TRIALS.replace({"payoff": {4: 6}})
    assert jl.read_choices(second_phase_trials, game=game).payoff[1] == 6
    with pytest.raises(jl.InputError, match=r"row 1: 2\.0 contradicts the game"):
        jl.read_choices(TRIALS.replace({"payoff": {4: 2}}), game=game)
    bandit_trials = pd.DataFrame({"subject": 1, "round": [1, 2], "action": 0, "payoff": [1, 0.7]})
    with pytest.raises(jl.InputError, match=r"row 1: 0\.7 contradicts the game, which pays 0 or 1"):
        jl.read_choices(bandit_trials, game=jl.games.bernoulli_bandit())
