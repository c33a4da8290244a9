"""The split into training and held-out trials, and the absence of leakage between them."""

import numpy as np
import pandas as pd
import pytest

import jaxlearn as jl
from jaxlearn.fitting.held_out import select_training_trials

ROUNDS = np.arange(1, 101)
TRIALS = pd.DataFrame({"subject": 0, "round": ROUNDS, "action": "A", "opponent_action": "A"})


def get_training_table(trials, holdout, **options):
    data = jl.read_choices(trials, game=jl.games.battle_of_the_sexes(), **options)
    return select_training_trials(data, holdout).to_pandas()


@pytest.mark.parametrize("holdout", [0.25, 0.45, 0.7])
def test_select_training_trials_with_blocks_and_roles_drops_last_rounds(holdout):
    trials = TRIALS.assign(phase=np.where(ROUNDS <= 50, "pre", "post"), role=ROUNDS % 2)
    training = get_training_table(trials, holdout, block="phase")
    assert sorted(training["round"]) == list(range(1, 101 - round(100 * holdout)))


def test_select_training_trials_with_repeated_rounds_drops_end_of_last_block():
    training = get_training_table(TRIALS.assign(part=9 + (ROUNDS > 50), round=(ROUNDS - 1) % 50), 0.25, block="part")
    assert training.groupby("block")["round"].max().to_dict() == {9: 49, 10: 24}


@pytest.mark.slow
def test_held_out_with_parameter_unidentified_in_training_uses_training_estimate():
    # No action value decreases before the payoffs reverse, so only the held-out rounds identify loss_rate.
    game = jl.games.changing(jl.games.bernoulli_bandit([1, 0]), {76: [[0, 1]]})
    simulated = jl.simulate_choices(jl.Match(game, jl.rules.QLearning(0.2, 3, loss_rate=0.9)), 100, 40).to_pandas()
    trials = simulated[["subject", "round", "action", "payoff"]]
    data = jl.read_choices(trials)
    training = jl.read_choices(trials.query("round <= 75"))
    rule = jl.rules.QLearning(loss_rate=0.1)
    training_rule = jl.fit(rule, training).rule
    expected = jl.log_likelihood(training_rule, data).sum() - jl.log_likelihood(training_rule, training).sum()
    assert jl.compare([rule], data)["held_out"].iloc[0] == pytest.approx(expected)
