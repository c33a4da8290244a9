import itertools

import jax
import numpy as np
import pandas as pd
import pytest
from scipy.special import log_softmax

import jaxlearn as jl
from jaxlearn.rules import MemoryOne, TabularQ

DILEMMA = jl.games.prisoners_dilemma()
SOFTMAX_RULE = TabularQ(rate=0.3, discount=0.6, beta=1.0)


def compute_reference_log_likelihood(trials, payoffs, rule):
    """Softmax Q-learning with a dict of rows. `trials` holds (own action or None, the others' actions...)."""
    initial_row = payoffs.reshape(len(payoffs), -1).mean(1) / (1 - rule.discount)
    table = {}
    history = ()
    total = 0.0
    for profile in trials:
        if profile[0] is None:
            continue
        row = table.setdefault(history, initial_row.copy())
        total += log_softmax(rule.beta * row)[profile[0]]
        next_history = (*history, profile)[-rule.memory :]
        if len(history) == rule.memory:
            target = payoffs[profile] + rule.discount * table.get(next_history, initial_row).max()
            row[profile[0]] += rule.rate * (target - row[profile[0]])
        history = next_history
    return total


def read_dilemma(actions, opponent_actions, **arguments):
    columns = {"round": range(len(actions)), "action": list(actions), "opponent_action": list(opponent_actions)}
    return jl.read_choices(pd.DataFrame({"subject": 0, "payoff": np.arange(len(actions))} | columns), **arguments)


@pytest.mark.slow
@pytest.mark.parametrize(("shape", "memory"), [((2, 3), 2), ((2, 2, 2), 1)])
def test_log_likelihood_with_blocks_and_missed_trials_matches_numpy_loop(shape, memory):
    rng = np.random.default_rng(0)
    game = jl.Game(rng.normal(size=(len(shape), *shape)))
    rule = TabularQ(rate=0.4, discount=0.7, memory=memory, beta=1.5)
    opponent_columns = [f"opponent_{index}" for index in range(1, len(shape))]
    rows = []
    expected = np.zeros(len(shape))
    for role, block in itertools.product(range(len(shape)), range(2)):
        payoffs = np.moveaxis(game.payoffs[role], role, 0)
        trials = [tuple(profile) for profile in rng.integers(payoffs.shape, size=(150, len(shape))).tolist()]
        for index in (block, 20, 21):
            trials[index] = (None, *trials[index][1:])
        expected[role] += compute_reference_log_likelihood(trials, payoffs, rule)
        for index, profile in enumerate(trials):
            rows.append((role, role, block, index, *(None if action is None else str(action) for action in profile)))
    frame = pd.DataFrame(rows, columns=["subject", "role", "block", "round", "action", *opponent_columns])
    data = jl.read_choices(frame, game=game, role="role", block="block", opponent_action=opponent_columns)
    np.testing.assert_allclose(jl.log_likelihood(rule, data), expected, rtol=1e-12)


def test_log_likelihood_of_memory_one_without_game_multiplies_conditional_probabilities():
    data = read_dilemma(["C", "C", "D", None, "D", "C"], "CDCCDC")
    rule = MemoryOne([0.9, 0.2, 0.7, 0.35], first=0.6)
    np.testing.assert_allclose(np.exp(jl.log_likelihood(rule, data)), 0.6 * 0.9 * 0.8 * 0.3 * 0.35)


class Imitator(jl.Rule):
    """Copies the opponent's action of two rounds ago, or its own last action."""

    def get_memory_length(self):
        return 2

    def init(self, seat):
        return jax.numpy.zeros(0)

    def policy(self, state, seat):
        (_, other_action), (own_action, _) = seat.last_actions
        return 0.7 * jax.nn.one_hot(other_action, 2) + 0.3 * jax.nn.one_hot(own_action, 2)

    def increment(self, state, obs, seat):
        return state


def test_log_likelihood_averages_over_actions_before_first_trial():
    likelihood = np.exp(jl.log_likelihood(Imitator(), read_dilemma("CCD", "DCC"), start=[0.9, 0.1]))
    np.testing.assert_allclose(likelihood, (0.35 + 0.3 * 0.9) * (0.35 + 0.3) * 0.7)


def test_log_likelihood_with_underflowing_first_choice_is_finite():
    rule = TabularQ(discount=0.9, beta=200.0)
    data = jl.read_choices(read_dilemma("C", "C").to_pandas().drop(columns="payoff"), game=DILEMMA)
    np.testing.assert_allclose(jl.log_likelihood(rule, data), -2000)


@pytest.mark.slow
def test_simulate_choices_with_rematching_keeps_memory_with_subject():
    model = jl.Match(DILEMMA, MemoryOne("tit-for-tat", first=0.5))
    data = jl.simulate_choices(model, rounds=20, subjects=30, rematch=True)
    actions = data.action.reshape(30, 20)
    assert 0 < actions.mean() < 1
    np.testing.assert_array_equal(actions[:, 1:], data.others.reshape(30, 20)[:, :-1])


@pytest.mark.slow
def test_fit_recovers_tabular_q_parameters_with_standard_errors():
    data = jl.simulate_choices(jl.Match(DILEMMA, SOFTMAX_RULE), rounds=60, subjects=60)
    fit = jl.fit(TabularQ(beta=3.0), data, tries=8)
    row = fit.table.iloc[0]
    for name in ("rate", "discount", "beta"):
        assert abs(row[name] - getattr(SOFTMAX_RULE, name)) < 3 * row[f"{name}_se"] < 0.2
    predictions = fit.predict()
    chosen_probabilities = np.where(predictions["action"] == "C", predictions["p_C"], predictions["p_D"])
    np.testing.assert_allclose(np.log(chosen_probabilities).sum(), fit.log_likelihood)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: jl.fit(TabularQ(initial=0.0), read_dilemma("CD", "CD")), "step function of rate and discount"),
        (lambda: jl.log_likelihood(TabularQ(memory=6), read_dilemma("CD", "CD")), "4,096 states"),
        (lambda: jl.log_likelihood(TabularQ(), read_dilemma("CD", "CD")), "TabularQ needs a fixed payoff table"),
        (
            lambda: jl.log_likelihood(
                MemoryOne(), jl.read_choices(read_dilemma("CD", "CD").to_pandas().drop(columns="opponent_action"))
            ),
            "two players",
        ),
        (lambda: read_dilemma("CD", "CD", game=jl.games.ecological_public_good()), "state of a StochasticGame"),
        (lambda: jl.simulate_choices(jl.Match(jl.games.ecological_public_good(), TabularQ())), "state of a Stochastic"),
    ],
)
def test_unsupported_memory_or_state_raises_input_error(call, message):
    with pytest.raises(jl.InputError, match=message):
        call()
