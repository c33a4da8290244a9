"""Recording, reproducibility and input errors."""

import dataclasses
import json

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxlearn as jl
from jaxlearn.runtime import batch_planning
from tests.examples import Optimist, make_dilemma, make_random_game

ASYMMETRIC_MATCH = jl.Match(
    jl.Game(make_random_game(0, (3, 2)).payoffs, [("T", "M", "B"), ("L", "R")]),
    [jl.rules.BushMosteller(0.3, 0.6), Optimist()],
)


@pytest.mark.slow
@pytest.mark.parametrize(
    "model",
    [
        make_dilemma(0.3, 1.7),
        ASYMMETRIC_MATCH,
        jl.Match(make_random_game(1, (19, 6)), jl.rules.BushMosteller(0.3, 0.4)),
    ],
    ids=["dilemma", "unequal", "wide"],
)
def test_simulate_with_other_run_count_threads_or_rounds_gives_identical_runs(model):
    all_runs = jl.simulate(model, 300, 5000, every=1).policy[0]
    for runs, threads, at in [(1, 1, [300]), (33, 3, [0, 7, 299]), (5000, 1, [150])]:
        np.testing.assert_array_equal(
            jl.simulate(model, 300, runs, at=at, threads=threads).policy[0], all_runs[:runs, at]
        )
    assert not np.array_equal(jl.simulate(model, 300, 1, seed=1, at=[300]).policy[0], all_runs[:1, [300]])


@pytest.mark.slow
@pytest.mark.parametrize(
    "tuning",
    [
        dataclasses.replace(batch_planning.CPU, max_lane_steps=500, max_record_bytes=2000),
        dataclasses.replace(batch_planning.CPU, max_scalarized_size=0),
        batch_planning.GPU,
    ],
    ids=["tiny chunks", "plain vmap", "GPU schedule"],
)
def test_simulate_under_each_batch_plan_gives_identical_runs(tuning, monkeypatch):
    def run_simulation():
        return jl.simulate(ASYMMETRIC_MATCH, 100, 150, at=[0, 1, 2, 50, 100], record="actions", precision="double")

    baseline = run_simulation()
    monkeypatch.setenv("JAXLEARN_ENGINE", "xla")
    monkeypatch.setattr(batch_planning, "CPU", tuning)
    other = run_simulation()
    np.testing.assert_array_equal(other.actions, baseline.actions)
    np.testing.assert_allclose(other.policy[0], baseline.policy[0], atol=1e-13)


@pytest.mark.slow
def test_simulate_with_new_values_seed_or_labels_does_not_recompile(compilations):
    jl.simulate(make_dilemma(), 100, 500)
    compilations.clear()
    jl.simulate(make_dilemma(0.1, 3, [[0.1, 0.9], None]).replace({"game.reward": 3.5}), 100, 490, seed=5)
    jl.simulate(jl.Match(jl.games.chicken(), jl.rules.BushMosteller(1, 2)), 100, 500)
    assert not compilations


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"rounds": 1000}, range(0, 1001, 10)),
        ({"rounds": 3}, [0, 1, 2, 3]),
        ({"rounds": 0}, [0]),
        ({"rounds": 25, "every": 10}, [0, 10, 20, 25]),
        ({"rounds": 1e3, "at": 1e2}, [100]),
    ],
)
def test_simulate_with_at_or_every_records_the_expected_rounds(options, expected):
    paths = jl.simulate(make_dilemma(), runs=1, **options)
    assert paths.rounds.tolist() == list(expected)
    assert paths.policy[1].shape == (1, len(expected), 2)


@pytest.mark.slow
def test_paths_as_xarray_and_pandas_hold_the_recorded_values():
    paths = jl.simulate(ASYMMETRIC_MATCH, 5, 4, seed=3, record=["actions", "payoffs", "state"])
    assert [policy.shape for policy in paths.policy] == [(4, 6, 3), (4, 6, 2)]
    assert (paths.actions[0][:, 0] == -1).all() and np.isnan(paths.payoffs[0][:, 0]).all()

    data = paths.to_xarray()
    np.testing.assert_array_equal(data["policy"].sel(player=1).dropna("action"), paths.policy[1])
    np.testing.assert_array_equal(data["state_1"], paths.state[1])
    assert data["label"].values.tolist() == [["T", "M", "B"], ["L", "R", ""]]
    assert data.attrs["seed"] == 3
    assert json.loads(data.attrs["parameters"])["0.aspiration"] == 0.6
    assert json.loads(data.attrs["versions"])["jaxlearn"] == jl.__version__

    table = paths.to_pandas()
    assert len(table) == 4 * 6 * 5
    row = table.query("run == 2 and round == 4 and player == 1 and chosen").squeeze()
    action = paths.actions[1][2, 4]
    assert (row["action"], row["probability"]) == ("LR"[action], paths.policy[1][2, 4, action])
    assert row["payoff"] == pytest.approx(ASYMMETRIC_MATCH.game.payoffs[1][paths.actions[0][2, 4], action])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"rounds": -1}, "rounds must be between"),
        ({"rounds": 2.5}, "rounds must be an integer"),
        ({"rounds": 1e10}, "4,294,967,295"),
        ({"runs": 0}, "runs must be between"),
        ({"runs": "many"}, "runs must be an integer"),
        ({"seed": -1}, "seed"),
        ({"seed": None}, "seed"),
        ({"at": [5, 2000]}, "from 0 to rounds=1,000, not 2000"),
        ({"at": [5, 3]}, "3 follows 5"),
        ({"at": []}, "at least one"),
        ({"at": [1], "every": 2}, "not both"),
        ({"every": 0}, "every"),
        ({"record": "action"}, "Did you mean 'actions'"),
        ({"precision": "half"}, "Unknown precision"),
        ({"threads": 0}, "threads"),
        ({"runs": 1e9, "every": 1}, "GiB.*use sweep"),
        ({"rounds": 1e9, "every": 1}, "Increase every"),
    ],
)
def test_simulate_with_invalid_options_raises_a_specific_error(options, message):
    with pytest.raises(ValueError, match=message):
        jl.simulate(make_dilemma(), **options)


def test_simulate_with_model_edited_by_tree_at_validates_it_again():
    with pytest.raises(ValueError, match=r"0\.rate must be .* not 2\.0"):
        jl.simulate(eqx.tree_at(lambda model: model.rules[0].rate, make_dilemma(), 2.0))
    with pytest.raises(ValueError, match="Expected a model"):
        jl.simulate(make_dilemma().game)


def make_faulty_match(**methods):
    return jl.Match(make_dilemma().game, [Optimist(), type("Broken", (Optimist,), methods)()])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("methods", "message"),
    [
        ({"policy": lambda self, q, seat: q[0]}, r"Player 1: Broken.policy must return shape \(2,\)"),
        ({"increment": lambda self, q, obs, seat: obs.payoff}, "Player 1: Broken.increment must return the state's"),
        ({"init": lambda self, seat: jnp.zeros(2, bool)}, "Player 1: Broken's state holds a boolean"),
        (
            {"increment": lambda self, q, obs, seat: q if obs.payoff else -q},
            r"at line \d+, cannot .* branches in Python",
        ),
        ({"policy": lambda self, q, seat: np.exp(q)}, "passes a traced value to NumPy"),
        (
            {"policy": lambda self, q, seat: q + 1},
            "Player 1: Broken gives an invalid state or policy in its first round",
        ),
        (
            {"increment": lambda self, q, obs, seat: q / q},
            "Player 1: Broken gives an invalid state or policy in its first round",
        ),
        ({"increment": lambda self, q, obs, seat: jnp.sqrt(5 - q)}, "Player 1: Broken stopped giving .* round 10"),
    ],
)
def test_simulate_with_faulty_rule_names_the_rule_and_the_fault(methods, message):
    with pytest.raises(ValueError, match=message):
        jl.simulate(make_faulty_match(**methods), runs=1)


@pytest.mark.slow
def test_user_code_with_changed_closure_recompiles_only_if_the_trace_changes(compilations):
    prize = 1.0
    trace_count = 0

    def compute_payoffs(other):
        return [[prize, other]]

    class Scaled(jl.rules.Cross):
        def increment(self, p, obs, seat):
            nonlocal trace_count
            trace_count += 1
            return super().increment(p, obs, seat) * prize

    def compute_stds():
        swept = jl.sweep(
            jl.Match(jl.Game.parametric(compute_payoffs, {"other": 0}), jl.rules.Cross()), {"game.other": [0]}, 1, 64
        )
        return swept["std"].values.max(), jl.simulate(jl.Match(jl.Game([[1, 0]]), Scaled()), 1, 64).policy[0].std()

    before = compute_stds()
    compilations.clear()
    assert (compute_stds(), compilations) == (before, [])
    prize = 2.0
    np.testing.assert_allclose(compute_stds(), 2 * np.array(before), rtol=1e-5)


def test_progress_without_a_terminal_is_shown_only_on_request(capsys):
    jl.simulate(make_dilemma(), 100, 500)
    assert capsys.readouterr() == ("", "")
    jl.simulate(make_dilemma(), 100, 500, progress=True)
    assert "Simulating" in capsys.readouterr().err


@pytest.mark.slow
@pytest.mark.parametrize("runs", [1, 64])
def test_simulate_with_constant_state_compiles(runs):
    """XLA eliminates the body of the time loop, and the executable must still accept all its arguments."""
    idle = type(
        "Idle", (Optimist,), {"init": lambda self, seat: np.ones(2, np.int32), "increment": lambda s, q, *_: 0 * q}
    )
    assert (jl.simulate(jl.Match(make_dilemma().game, idle()), 10, runs, at=[10]).policy[0] == 0.5).all()


@pytest.mark.slow
def test_rule_with_dynamic_updates_writes_per_run_and_shared_arrays():
    class Writer(jl.Rule):
        def init(self, seat):
            return jnp.zeros(5), jnp.zeros(5), 0

        def policy(self, state, seat):
            return jax.nn.softmax(state[0])

        def increment(self, state, obs, seat):
            last, clock, time = state
            update_index = jax.lax.dynamic_update_index_in_dim
            return (
                update_index(last, obs.payoff, obs.chosen.argmax(), 0) - last,
                update_index(clock, 1.0 * time, time % 5, 0) - clock,
                1,
            )

    paths = jl.simulate(jl.Match(jl.Game([np.arange(5)]), Writer()), 7, 40, every=1, record=["state", "actions"])
    was_played = (paths.actions[0][..., None] == np.arange(5)).any(1)
    np.testing.assert_array_equal(paths.state[0][0][:, -1], was_played * np.arange(5))
    assert (paths.state[0][1][:, -1] == [5, 6, 2, 3, 4]).all()
