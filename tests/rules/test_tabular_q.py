"""TabularQ and MemoryOne against a NumPy loop that shares only the random words with the simulator."""

import numpy as np
import pytest

import jaxlearn as jl
from jaxlearn.rules import MemoryOne, TabularQ
from jaxlearn.runtime import prng

DILEMMA = jl.Game.symmetric([[3, 0], [4, 1]])
SEED = 5


def make_stochastic_game(shape, state_count=3):
    generator = np.random.default_rng(1)
    payoffs = generator.normal(size=(len(shape), state_count, *shape, state_count))
    return jl.StochasticGame(payoffs, generator.dirichlet(np.ones(state_count), (state_count, *shape)))


def sample_index(probabilities, words):
    uniform = words[0] * 2.0**-32 + (words[1] >> 12) * 2.0**-52 + 2.0**-53
    if len(probabilities) == 2:  # Two outcomes take the ends of the unit interval in a different order.
        return int(uniform >= probabilities[0] if uniform < 0.5 else uniform - 1 >= -probabilities[1])
    return int(np.searchsorted(np.cumsum(probabilities), uniform * probabilities.sum(), "right"))


def compute_policy(rule, row, round_index):
    intended = np.eye(len(row))[row.argmax()] if rule.beta is None else np.exp(rule.beta * (row - row.max()))
    epsilon = (rule.exploration or 0) * np.exp(-(rule.decay or 0) * round_index)
    return (1 - epsilon) * intended / intended.sum() + epsilon / len(row)


def run_numpy_loop(game, rules, run, round_count):
    """The final tables, every round's actions, and the rounds in which a greedy action changed."""
    shape = game.shape
    is_stochastic = isinstance(game, jl.StochasticGame)
    payoffs = game.transition_payoffs if is_stochastic else np.array(game.payoffs)[:, None, ..., None]
    transitions = game.transitions if is_stochastic else np.ones((1, *shape, 1))
    schedules = prng.derive_key_schedules(SEED, len(shape) + 1, 2)
    steps = np.arange(round_count + 1, dtype=np.uint32)
    words = np.array(prng.draw_words(schedules, np.full_like(steps, run), steps), np.int64)
    words = np.moveaxis(words, -1, 0)
    state_shape = (len(transitions), *shape * max(rule.memory for rule in rules))
    first_index = sample_index(np.full(np.prod(state_shape), 1 / np.prod(state_shape)), words[0, 0])
    state, *past = np.unravel_index(first_index, state_shape)
    history = [past[index : index + len(shape)] for index in range(0, len(past), len(shape))]

    def observe(player):
        index = state
        for profile in history[len(history) - rules[player].memory :]:
            for other in [player, *(other for other in range(len(shape)) if other != player)]:
                index = index * shape[other] + profile[other]
        return index

    tables = []
    for player, rule in enumerate(rules):
        means = np.moveaxis((payoffs[player] * transitions).sum(-1), player + 1, 1)
        means = means.reshape(len(means), shape[player], -1).mean(-1) / (1 - rule.discount)
        table = np.repeat(means, np.prod(shape) ** rule.memory, 0)
        tables.append(table if rule.initial is None else np.full_like(table, rule.initial))
    all_actions = []
    change_rounds = []
    for round_index, round_words in enumerate(words[1:]):
        rows = list(map(observe, range(len(shape))))
        policies = [compute_policy(rule, table[row], round_index) for rule, table, row in zip(rules, tables, rows)]
        actions = list(map(sample_index, policies, round_words))
        next_state = sample_index(transitions[state, *actions], round_words[len(shape)])
        rewards = payoffs[:, state, *actions, next_state]
        state = next_state
        history.append(actions)
        all_actions.append(actions)
        for player, (rule, table, row, action) in enumerate(zip(rules, tables, rows, actions)):
            values = table[observe(player)]
            value = values.max() if rule.target == "q-learning" else compute_policy(rule, values, round_index) @ values
            greedy = table[row].argmax()
            table[row, action] += rule.rate * (rewards[player] + rule.discount * value - table[row, action])
            change_rounds += [round_index + 1] * int(table[row].argmax() != greedy)
    return tables, np.array(all_actions), change_rounds


MODELS = {
    "bertrand": (jl.games.LogitBertrand(), [TabularQ(exploration=1, decay=1e-3)] * 2),
    "ties": (jl.games.LogitBertrand(price_count=4), [TabularQ(exploration=0.3, initial=9, memory=2)] * 2),
    "long rows": (jl.Game([np.random.default_rng(0).random((40, 2))] * 2), [TabularQ(exploration=0.5, rate=0.9)] * 2),
    "small": (DILEMMA, [TabularQ(beta=1, initial=25, target="sarsa"), TabularQ(exploration=0.2, memory=0)]),
    "stochastic": (
        make_stochastic_game((4, 2, 3)),
        [
            TabularQ(exploration=0.5, target="sarsa"),
            TabularQ(beta=2, exploration=0.1),
            TabularQ(exploration=1, memory=0),
        ],
    ),
}


@pytest.mark.slow
@pytest.mark.parametrize(("name", "engine"), [*((name, "xla") for name in MODELS), ("bertrand", "host")])
def test_simulate_matches_numpy_loop_run_by_run(name, engine, monkeypatch):
    monkeypatch.setenv("JAXLEARN_ENGINE", engine)
    game, rules = MODELS[name]
    round_count = 1500
    paths = jl.simulate(jl.Match(game, rules), round_count, 2, SEED, every=500, record=["state", "actions"])
    assert paths.precision == "double"
    for run in range(2):
        tables, actions, _ = run_numpy_loop(game, rules, run, round_count)
        np.testing.assert_array_equal(np.stack(paths.actions, -1)[run, 1:], actions[499::500])
        for state, table in zip(paths.state, tables):
            np.testing.assert_allclose(state.values[run, -1], table, rtol=1e-10)


@pytest.mark.slow
def test_stable_stops_at_the_round_of_numpy_loop():
    game = jl.games.LogitBertrand(price_count=5)
    rules = [TabularQ(exploration=1, decay=0.01, discount=0.5)] * 2
    paths = jl.simulate(jl.Match(game, rules), 3000, 3, SEED, until=jl.Stable(200))
    for run in range(3):
        change_rounds = np.array([0, *run_numpy_loop(game, rules, run, 3000)[2], 10**6])
        assert paths.stop_round[run] == change_rounds[np.argmax(np.diff(change_rounds) > 200)] + 200


@pytest.mark.slow
def test_memory_one_uses_first_and_orders_own_action_first():
    model = jl.Match(DILEMMA, [MemoryOne("tit-for-tat"), MemoryOne([0, 1, 0, 0], first=0)])
    actions = np.stack(jl.simulate(model, 4, 8, every=1, record="actions").actions, -1)
    np.testing.assert_array_equal(actions[:, 1:], np.tile([[0, 1], [1, 1], [1, 1], [1, 1]], (8, 1, 1)))


@pytest.mark.slow
def test_win_stay_lose_shift_with_errors_cooperates_at_reference_rate():
    paths = jl.simulate(jl.Match(DILEMMA, MemoryOne("win-stay-lose-shift", error=0.01)), 2000, 2048)
    assert paths.policy[0][:, 5:, 0].mean() == pytest.approx(0.9706, abs=0.0015)


@pytest.mark.slow
def test_check_rule_accepts_memory_one():
    assert "keeps the contract" in str(jl.check_rule(MemoryOne("generous-tit-for-tat"), DILEMMA))


@pytest.mark.parametrize(
    ("create", "message"),
    [
        (lambda: TabularQ(discount=1), "discount"),
        (lambda: TabularQ(memory=-1), "memory"),
        (lambda: TabularQ(target="td"), "target"),
        (lambda: MemoryOne("tit"), "strategy"),
        (lambda: MemoryOne([1, 0]), "4 probabilities"),
        (lambda: MemoryOne([1, 0, 2, 0]), "p10"),
        (lambda: jl.Match(jl.games.LogitBertrand(), MemoryOne()), "two actions"),
        (lambda: jl.Match(DILEMMA, TabularQ(beta=1, decay=0.1)), "decay"),
        (lambda: jl.Match(DILEMMA, TabularQ(memory=0), [[1, 0], None]), "start"),
        (lambda: jl.Match(jl.games.LogitBertrand(), TabularQ(memory=4)), "environment states"),
        (lambda: jl.Population(DILEMMA, TabularQ(), 10), "Population"),
        (lambda: jl.long_run(jl.Match(DILEMMA, TabularQ())), "memory"),
        (lambda: jl.verdict(jl.Match(make_stochastic_game((2, 2)), jl.rules.QLearning())), "StochasticGame"),
        (lambda: make_stochastic_game((2, 2)).payoffs, "get_stage_game"),
        (lambda: jl.games.with_noise(make_stochastic_game((2, 2)), 1), "noise"),
        (lambda: jl.StochasticGame(np.zeros((1, 2, 2, 2)), np.ones((2, 2, 2))), "sum to 1"),
        (lambda: jl.StochasticGame(np.zeros((2, 2, 2)), np.full((2, 2, 2), 0.5)), "payoffs must have shape"),
        (lambda: jl.simulate(jl.Match(jl.Game([np.zeros((4096, 1))] * 2), TabularQ(memory=2))), "GiB"),
    ],
)
def test_invalid_or_unsupported_input_raises_input_error(create, message):
    with pytest.raises(jl.InputError, match=message):
        create()
