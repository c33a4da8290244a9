"""`until` and `resume`, against the full history of runs that neither stop nor resume."""

import dataclasses

import jax
import numpy as np
import pytest

import jaxlearn as jl
from jaxlearn.core.progress import Progress
from jaxlearn.runtime import batch_planning

RULE = jl.rules.TabularQ(rate=0.4, discount=0.6, decay=0.02)
GAME = jl.games.changing(jl.games.prisoners_dilemma(), {50: jl.games.prisoners_dilemma(temptation=6)})
MODEL = jl.Match(GAME, RULE)
ROUND_COUNT = 90
RUN_COUNT = 70
RECORD = ["state", "actions"]
STABLE = jl.Stable(25)


def find_stop_rounds(greedy_actions, stable_round_count):
    """From greedy actions of shape (runs, rounds + 1, ...), the first round that ends a long enough stable period."""
    stop_rounds = np.full(len(greedy_actions), np.nan)
    for run, history in enumerate(greedy_actions):
        for last in range(stable_round_count, len(history)):
            if (history[last - stable_round_count : last] == history[last]).all():
                stop_rounds[run] = last
                break
    return stop_rounds


@pytest.fixture(scope="module")
def history():
    return jl.simulate(MODEL, ROUND_COUNT + 10, RUN_COUNT, every=1, record=RECORD, precision="double")


def check_stop_and_resume(history):
    runs = np.arange(RUN_COUNT)[:, None]
    greedy_actions = np.stack([state.values[:, : ROUND_COUNT + 1].argmax(-1) for state in history.state], -1)
    expected_stops = find_stop_rounds(greedy_actions, STABLE.rounds)
    assert 0 < np.isnan(expected_stops).sum() < RUN_COUNT
    paths = jl.simulate(MODEL, ROUND_COUNT, RUN_COUNT, every=1, record=RECORD, until=STABLE, precision="double")
    np.testing.assert_array_equal(paths.stop_round, expected_stops)

    def assert_matches_history(result, rounds):
        for actual, expected in zip(*(jax.tree.leaves((x.state, x.environment_state)) for x in (result, history))):
            np.testing.assert_allclose(actual, expected[runs, rounds], rtol=1e-12)

    last_rounds = np.fmin(expected_stops, ROUND_COUNT).astype(int)[:, None]
    assert_matches_history(paths, np.minimum(paths.rounds, last_rounds))
    expected_actions = np.where(paths.rounds <= last_rounds, history.actions[1][:, : ROUND_COUNT + 1], -1)
    np.testing.assert_array_equal(paths.actions[1], expected_actions)
    first_half = jl.simulate(MODEL, 5, resume=paths, record=RECORD)
    second_half = jl.simulate(MODEL, 5, resume=first_half, record=RECORD)
    assert_matches_history(second_half, last_rounds + np.arange(5, 11))


@pytest.mark.slow
@pytest.mark.parametrize("profile", ["CPU", "GPU"])
def test_runs_stop_and_resume_as_in_full_history(history, profile, monkeypatch):
    monkeypatch.setattr(batch_planning, "CPU", getattr(batch_planning, profile))
    check_stop_and_resume(history)


@pytest.mark.slow
def test_runs_stop_and_resume_as_in_full_history_in_generated_kernel(history, kernel_engine, monkeypatch):
    monkeypatch.setenv("JAXLEARN_ENGINE", kernel_engine)
    check_stop_and_resume(history)


@pytest.mark.slow
def test_population_stops_at_end_of_round_and_reports_full_progress(monkeypatch):
    model = jl.Population(jl.games.stag_hunt(), jl.rules.Cross(rate=0.1), size=4, matching="everyone")
    history = jl.simulate(model, 60, 3, every=1, record="agents", precision="double")
    amounts = []
    monkeypatch.setattr(Progress, "advance", lambda self, amount: amounts.append(amount))
    paths = jl.simulate(model, 10**9, 3, until=jl.Stable(12))
    np.testing.assert_array_equal(paths.stop_round, find_stop_rounds(history.agents[0].argmax(-1), 12))
    assert paths.rounds.tolist() == [0, 10**9]
    assert sum(amounts) == pytest.approx(3) and len(amounts) <= 9


@pytest.mark.slow
def test_deviation_forces_first_round_and_greedy_play_follows():
    rules = [jl.rules.MemoryOne("tit-for-tat", error=0.3), jl.rules.MemoryOne("win-stay-lose-shift", error=0.3)]
    game = jl.games.prisoners_dilemma()
    paths = jl.simulate(jl.Match(game, rules), 0, 2, record="state")
    greedy = jl.Match(game, [jl.rules.Greedy(rule) for rule in rules])

    def list_actions(action):
        response = jl.simulate(greedy, 4, resume=paths, deviation={0: action}, record="actions")
        return [" ".join("CD"[a] + "CD"[b] for a, b in zip(*run)) for run in np.stack(response.actions, 1)[..., 1:]]

    assert list_actions("best_response") == list_actions("D") == ["DC CD DD DC"] * 2
    assert list_actions([0, 1]) == ["CC CC CC CC", "DC CD DD DC"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"until": 5}, "until must be a condition"),
        ({"until": jl.Stable(11)}, "cannot hold by the last recorded round"),
        ({"resume": None, "deviation": {0: 1}}, "needs resume"),
        ({"resume": "runs.nc"}, "must be the result of simulate"),
        ({"runs": 5}, "differs from the 70 runs"),
        ({"rounds": 2**32 - 50}, "past the limit"),
        ({"deviation": {2: 0}}, "A player in deviation"),
        ({"deviation": {0: "X"}}, "Unknown action"),
        ({"deviation": {0: [0, 1]}}, "for each of the 70 runs"),
        ({"model": jl.Match(GAME, jl.rules.Cross())}, "same players, actions"),
        ({"model": jl.Match(GAME, [RULE, jl.rules.TabularQ(memory=0)])}, r"values of shape \(1, 2\)"),
        ({"model": MODEL.replace(initial=3)}, "0.initial differs"),
    ],
)
def test_simulate_with_invalid_until_resume_or_deviation_raises(history, arguments, message):
    with pytest.raises(jl.InputError, match=message):
        jl.simulate(**{"model": MODEL, "rounds": 10, "resume": history} | arguments)


def test_resume_without_recorded_state_raises(history):
    with pytest.raises(jl.InputError, match="record='state'"):
        jl.simulate(MODEL, resume=dataclasses.replace(history, state=None))


def test_read_choices_of_stopped_runs_raises_input_error():
    model = jl.Match(jl.games.prisoners_dilemma(), jl.rules.TabularQ(memory=1))
    paths = jl.simulate(model, 200, 4, every=1, record="actions", until=jl.Stable(3))
    with pytest.raises(jl.InputError, match="stopped before the last round"):
        jl.read_choices(paths)
