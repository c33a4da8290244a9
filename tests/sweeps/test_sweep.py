"""A sweep's statistics against NumPy's, taken on the same runs."""

import dataclasses
import json
import tracemalloc

import numpy as np
import pytest
import xarray as xr

import jaxlearn as jl
from jaxlearn.rules import BushMosteller, Cross, Fixed, Tremble
from jaxlearn.runtime import batch_planning
from jaxlearn.runtime.kernels.host_device import HostDevice
from tests.examples import Optimist, make_dilemma

MODEL = jl.Match(jl.games.borgers_sarin_4(), [Tremble(BushMosteller(0.5, 0.1)), Fixed([0.6, 0.4])])
ALL_STATISTICS = {
    "statistics": ["histogram", "outcomes", "payoffs"],
    "bins": 8,
    "passage": jl.FirstPassage(["C", None], 0.9),
}


@pytest.mark.slow
@pytest.mark.parametrize(("runs", "small_chunks"), [(203, False), (203, True), (3, False)])
def test_sweep_with_all_statistics_equals_numpy_on_simulated_runs(runs, small_chunks, monkeypatch):
    grid = {"rate": np.linspace(0.05, 0.9, 23), "game.left": [0.5, 2], "1.probabilities": [0.9]}
    at = [0, 1, 17, 40]
    with monkeypatch.context() as patch:
        if small_chunks:
            patch.setattr(
                batch_planning,
                "CPU",
                dataclasses.replace(batch_planning.CPU, max_lane_steps=1000, max_record_bytes=2**14),
            )
            patch.setattr(HostDevice, "threads_per_chunk", 2**8)
        result = jl.sweep(MODEL, grid, 40, runs, 5, at=at, **ALL_STATISTICS)
    assert result["mean"].dims == (*grid, "round", "player", "action")

    for i, j in [(0, 0), (11, 1), (22, 1)]:
        point = result.isel({"rate": i, "game.left": j, "1.probabilities": 0})
        model = MODEL.replace({name: point[name].item() for name in grid})
        paths = jl.simulate(model, 40, runs, 5, every=1, record=["actions", "payoffs"])
        policy = paths.policy[0][:, at].astype(float)
        first_player = point.sel(player=0)
        np.testing.assert_allclose(first_player["mean"], policy.mean(0), atol=1e-7)
        np.testing.assert_allclose(first_player["std"], policy.std(0, ddof=1), atol=1e-7)
        np.testing.assert_allclose(first_player["sem"], policy.std(0, ddof=1) / np.sqrt(runs), atol=1e-7)
        np.testing.assert_allclose(point["mean"].sel(player=1), [[0.9, 0.1, np.nan]] * 4, atol=1e-7)
        assert first_player["histogram"][-1, 2].values.tolist() == np.histogram(policy[:, -1, 2], 8, (0, 1))[0].tolist()

        mean_payoffs = paths.payoffs[0][:, 1:18].mean(1, dtype=float)
        assert first_player["payoff"].sel(round=17) == pytest.approx(mean_payoffs.mean())
        assert first_player["payoff_sem"].sel(round=17) == pytest.approx(mean_payoffs.std(ddof=1) / np.sqrt(runs))
        played = (paths.actions[0][:, 1:] == 2) & (paths.actions[1][:, 1:] == 0)
        assert point["frequency"].sel(round=40, outcome="B,L") == pytest.approx(played.mean())
        assert point["frequency"].sel(round=0).isnull().all()

        is_above_level = paths.policy[0][:, :, 1] >= 0.9
        passed = is_above_level.any(1)
        assert point["censored"].sel(round=40) == pytest.approx(1 - passed.mean())
        np.testing.assert_allclose(
            point["passage"].sel(round=40), np.where(passed, is_above_level.argmax(1), np.nan).mean()
        )
        assert point["passage_at_least"].sel(round=40) == pytest.approx(
            np.where(passed, is_above_level.argmax(1), 40).mean()
        )


@pytest.mark.slow
def test_passage_with_geometric_waiting_time_has_its_mean():
    """At rate 1 the first round that pays ends the search."""
    model = jl.Match(jl.Game([[1, 0]], [("hit", "miss")]), Cross(1))
    result = jl.sweep(model, {"start": [0.05, 0.5, 0.99]}, rounds=500, runs=20_000, passage=["hit"]).squeeze()
    np.testing.assert_array_less(abs(result["passage"] - [20, 2, 0]), 4 * result["passage_sem"] + 1e-12)
    assert (result["censored"] == 0).all()


@pytest.mark.slow
def test_sweep_with_any_thread_count_is_identical():
    single_threaded, multithreaded = (
        jl.sweep(make_dilemma(), {"rate": [0.1, 0.5]}, 1000, 30_000, threads=n) for n in (1, 3)
    )
    xr.testing.assert_identical(single_threaded, multithreaded)


@pytest.mark.slow
def test_sweep_with_tiny_variance_avoids_cancellation():
    model = jl.Match(jl.games.borgers_sarin_1(), Cross(1e-10))
    std = jl.sweep(model, rounds=1, runs=50_000)["std"].values[0, 0, 0]
    assert std == pytest.approx(1e-10 * 0.5 * np.sqrt((0.2**2 + 0.8**2) / 2), rel=0.01)


@pytest.mark.slow
def test_sweep_of_user_rule_with_new_values_does_not_recompile(compilations):
    model = jl.Match(make_dilemma().game, Optimist())
    for max_gain in (0.5, 0.9):
        result = jl.sweep(model, {"0.gain": np.linspace(0, max_gain, 41), "beta": np.arange(1, 30)}, 20, 100)
    assert len(compilations) == 2  # The trial of the first round, and the kernel.
    assert json.loads(result.attrs["rules"])[0] == "Optimist(gain=..., loss=0.1, beta=...)"
    assert json.loads(result.attrs["parameters"])["1.gain"] == 0.3


@pytest.mark.slow
def test_sweep_over_start_vectors_labels_each_component():
    starts = [[0.2, 0.3, 0.5], [1, 0, 0]]
    result = jl.sweep(jl.Match(MODEL.game, BushMosteller()), {"0.start": starts}, 0, 1)
    np.testing.assert_allclose(result["mean"].sel(player=0, round=0), starts, atol=1e-7)
    assert result["0.start.2"].values.tolist() == [0.5, 0]


def test_sweep_with_formula_invalid_inside_the_grid_raises():
    game = jl.Game.parametric(lambda a: [[40 * a * (1 - a), 0]], {"a": 0})
    with pytest.raises(ValueError, match=r"At game\.a=0\.5"):
        jl.sweep(jl.Match(game, Cross(0.5)), {"game.a": [0, 0.5, 1]})


def test_passage_with_number_that_is_both_label_and_index_raises():
    model = jl.Match(jl.Game([[1, 0, 0]], [[1, 2, 3]]), Cross())
    with pytest.raises(ValueError, match="an index or a label"):
        jl.sweep(model, passage=[1])


@pytest.mark.slow
def test_sweep_with_one_tiny_rate_uses_double_precision():
    assert jl.sweep(make_dilemma(), {"rate": [0.5, 0.1]}, 10, 1).attrs["precision"] == "single"
    assert jl.sweep(make_dilemma(), {"rate": [0.5, 1e-5]}, 10, 1).attrs["precision"] == "double"


@pytest.mark.slow
def test_sweep_with_many_runs_uses_bounded_host_memory():
    jl.sweep(make_dilemma(), rounds=2, runs=10**6)
    tracemalloc.start()
    jl.sweep(make_dilemma(), rounds=2, runs=2 * 10**7)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 10**7


@pytest.mark.parametrize(
    ("grid", "options", "message"),
    [
        ({"rate": [0.1, 1.5]}, {}, r"rate must be a finite number in \[0, 1\], not 1.5"),
        ({"rate": [0.1, 0.25], "game.reward": [3, 5, 4]}, {}, "At rate=0.25, game.reward=5.0: Player 0: Cross"),
        ({"aspiration": [1]}, {}, "Unknown parameter 'aspiration'"),
        ({"rate": []}, {}, "at least one"),
        ({"rate": 0.1}, {}, "must be a list"),
        ({"rate": [[0.1]]}, {}, "flat list"),
        ({"start": [[0.7, 0.7]]}, {}, "sum to 1"),
        ({"rate": [0.1], "0.rate": [0.1], "1.rate": [0.1]}, {}, "rate would change nothing"),
        ([0.1], {}, "must map names"),
        ({}, {"statistics": "mode"}, "'mode'"),
        ({}, {"passage": ("C", "X")}, "Unknown action of player 1 'X'"),
        ({}, {"passage": "C"}, "an action for each player"),
        ({"rate": np.zeros(40_000), "game.reward": np.zeros(40_000)}, {}, "coarser grid"),
    ],
)
def test_sweep_with_invalid_arguments_raises_a_specific_error(grid, options, message):
    with pytest.raises(ValueError, match=message):
        jl.sweep(jl.Match(make_dilemma().game, Cross()), grid, **options)
