"""Classification, edge cases, input errors and the printed result."""

import itertools
import json
import math
import re

import jax
import numpy as np
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

import jaxlearn as jl
from jaxlearn.markov import blas, chain, mesh
from jaxlearn.markov.classification import classify_faces
from jaxlearn.rules import BushMosteller, Cross, Fixed, Tremble
from jaxlearn.theory.sign_pattern import SignPattern
from tests.examples import Optimist, make_dilemma, make_random_game

DILEMMA = jl.games.prisoners_dilemma()


@pytest.fixture
def small_mesh_limit(monkeypatch):
    monkeypatch.setattr(mesh, "MAX_FACTOR_ENTRIES", 3e6)


@pytest.mark.slow
def test_classify_faces_on_all_256_sign_patterns_matches_verdict():
    for signs in itertools.product([-1, 1], repeat=8):
        model = jl.Match(jl.Game(np.reshape(signs, (2, 2, 2))), BushMosteller(0.5))
        pattern = SignPattern.from_model(model)
        faces = classify_faces(chain.Chain.from_model(model), np.array([model.start]))
        edges = [(action, None) if player == 0 else (None, action) for player, action in pattern.trap_edges]
        assert set(faces.absorbing) == set(faces.reachable) == {*pattern.sres, *edges}


def test_long_run_from_sre_has_zero_lock_in_time():
    result = jl.long_run(make_dilemma(1e-3, start=[[1, 0], [1, 0]]))
    assert (result.absorption, result.lock_in_time, result.log_lock_in_time) == ({("C", "C"): 1}, 0, -math.inf)


@pytest.mark.parametrize("order", [1, -1])
def test_lock_in_time_from_start_near_sre_keeps_relative_accuracy(order):
    def solve_from_gap(gap):
        return jl.long_run(make_dilemma(0.25, 0.5, [[1 - gap, gap][::order], [1, 0][::order]]))

    times = [solve_from_gap(gap).lock_in_time / gap for gap in (1e-8, 1e-13, 1e-30)]
    assert times == pytest.approx([times[0]] * 3, rel=1e-5)
    assert solve_from_gap(1e-300).resolved and solve_from_gap(1e-300).lock_in_time == 0


def test_long_run_from_closed_edge_stays_on_edge():
    result = jl.long_run(jl.Match(jl.Game(np.ones((2, 2, 2))), Cross(0.5), [[0, 1], [0.3, 0.7]]))
    assert result.absorption == pytest.approx({("1", "0"): 0.3, ("1", "1"): 0.7})
    trap = jl.Game([[[1, 1], [1, -1]], [[-1, -1], [1, -1]]])
    result = jl.long_run(jl.Match(trap, BushMosteller(0.5), [[1, 0], None]))
    assert (result.absorption, result.trap_edges, result.settling_time) == ({}, {(0, "0"): 1}, 0)


def test_long_run_with_win_stay_lose_shift_matches_exact_time():
    # From (0, 0) it takes no round, from (1, 1) one, and from the others two.
    result = jl.long_run(jl.Match(jl.Game.symmetric([[1, -1], [1, -1]]), BushMosteller(1)))
    assert result.absorption == {("0", "0"): 1} and result.lock_in_time == pytest.approx(5 / 4)


def test_long_run_without_learning_returns_start():
    result = jl.long_run(jl.Match(DILEMMA, [BushMosteller(0), Fixed()], [[0.2, 0.8], [0.6, 0.4]]))
    assert np.array(result.stationary_mean).tolist() == [[0.2, 0.8], [0.6, 0.4]]
    assert not result.stationary_covariance.any()
    assert result.histogram(2).joint.tolist() == [[0, 1], [0, 0]]
    assert jl.long_run(jl.Match(DILEMMA, [Fixed([0, 1]), Fixed([1, 0])])).absorption == {("D", "C"): 1}


def test_long_run_with_tremble_returns_ergodic_distribution():
    game = jl.Game([[[1, 1], [-1, -1]], [[1, -1], [1, -1]]])
    result = jl.long_run(jl.Match(game, Tremble(BushMosteller(0.5), 0.1)))
    assert result.ergodic
    assert result.stationary_mean[0].tolist() == [1, 0]
    assert result.mean[1] == pytest.approx([0.9, 0.1])


def test_lock_in_time_beyond_mesh_limit_is_nan_with_lower_bound(small_mesh_limit):
    result = jl.long_run(make_dilemma(1 / 64, start=[[0.5, 0.5], [0.4, 0.6]]))
    assert not result.resolved and result.absorption == {("C", "C"): 1}
    assert np.isnan([result.lock_in_time, result.log_lock_in_time, result.error.lock_in_time]).all()
    assert math.log(1e9) < result.log_time_floor < math.log(6e51)
    assert "unresolved" in str(result) and "above 1e" in str(result)


def test_absorption_beyond_mesh_limit_is_nan(small_mesh_limit):
    result = jl.long_run(jl.Match(jl.games.stag_hunt(), BushMosteller(1e-4, -0.5), [[0.5, 0.5], [0.4, 0.6]]))
    assert len(result.absorption) == 4 and np.isnan([*result.absorption.values(), *result.mean[0]]).all()


def test_stationary_distribution_with_unconverged_relaxation_time_is_nan(small_mesh_limit):
    # Runs reach (C, C) after about 1e47 rounds and leave it after 1e40, so the distribution is concentrated at the SCE.
    result = jl.long_run(jl.Match(DILEMMA, Tremble(BushMosteller(1 / 64, 1.5), 1e-40)))
    assert result.ergodic and not result.resolved and np.isnan(result.stationary_mean).all()
    with pytest.raises(jl.InputError, match="no histogram"):
        result.histogram()


@pytest.mark.parametrize(
    ("model", "cause"),
    [
        (jl.Match(make_random_game(0, (3, 2)), Cross()), "this game is 3x2"),
        (jl.Match(make_random_game(0, (2, 2, 2)), Cross()), "this game is 2x2x2"),
        (jl.Match(DILEMMA, [Cross(), Tremble(Optimist())]), "player 1 uses Optimist"),
        (jl.Match(DILEMMA, BushMosteller(habituation=0.1)), "player 0 uses a moving aspiration"),
        (jl.Population(DILEMMA, Cross(), size=2), "this model is a Population"),
        (jl.Match(jl.games.with_noise(DILEMMA, 0.1), BushMosteller(0.5, 2)), "noisy or change"),
        (jl.Match(jl.games.as_lotteries(jl.games.borgers_sarin_1()), Cross()), "noisy or change"),
        (jl.Match(jl.games.changing(DILEMMA, {10: jl.games.stag_hunt()}), Cross()), "noisy or change"),
        (jl.Match(jl.games.borgers_sarin_1(), jl.rules.StimulusSampling()), "player 0 uses StimulusSampling"),
        (make_dilemma(1, 1), "stimulus of zero.*step of 1"),
        (jl.Match(jl.Game([[[0, 0], [-1, 1]], [[-1, -1], [1, 1]]]), BushMosteller()), "zero against every reply"),
        (jl.Match(jl.Game(-np.ones((2, 2, 2))), BushMosteller(1), [[0.3, 0.7], None]), "a step of 1"),
    ],
)
def test_long_run_with_unsupported_model_raises_with_cause_and_remedy(model, cause):
    with pytest.raises(jl.InputError, match=f"{cause}.*simulate"):
        jl.long_run(model)


def test_long_run_with_underflowing_tremble_raises():
    with pytest.raises(jl.InputError, match="below 1e-150"):
        jl.long_run(jl.Match(jl.games.stag_hunt(), Tremble(BushMosteller(0.5, 0.5), 1e-170)))


def test_long_run_with_periodic_chain_averages_over_cycle():
    result = jl.long_run(jl.Match(jl.Game(-np.ones((2, 2, 2))), [BushMosteller(1), Fixed()], [[1, 0], None]))
    assert result.mean[0] == pytest.approx([0.5, 0.5])
    assert result.histogram(3).marginals[0] == pytest.approx([0.5, 0, 0.5])


def test_report_with_tremble_labels_state_as_intended():
    text = str(jl.long_run(jl.Match(DILEMMA, [Tremble(BushMosteller(0.5, 3.5), 0.1), Fixed([0.3, 0.7])])))
    assert "player 0's intended probability of C" in text and "player 1's probability of C" in text


def test_long_run_with_invalid_arguments_raises():
    with pytest.raises(jl.InputError, match="Expected a model"):
        jl.long_run(DILEMMA)
    with pytest.raises(jl.InputError, match="tolerance"):
        jl.long_run(make_dilemma(), tolerance=0)
    with pytest.raises(jl.InputError, match="no stationary law"):
        jl.long_run(make_dilemma()).histogram()
    with pytest.raises(jl.InputError, match="bins"):
        jl.long_run(make_dilemma(aspiration=3.5)).histogram(0)


def test_report_and_exports_match_result():
    result = jl.long_run(make_dilemma(0.5, 0.5))
    assert str(result).splitlines()[1].split()[-4:-1] == ["(C,", "C)", "0.1037559"]
    assert result.to_pandas()["value"].tolist() == [*result.absorption.values(), result.lock_in_time]
    data = json.loads(json.dumps(result.to_dict()))
    assert data["absorption"][1] == {"outcome": ["D", "D"], "probability": result.absorption["D", "D"]}
    assert data["error"]["lock_in_time"] == result.error.lock_in_time and data["stationary_mean"] is None
    result = jl.long_run(make_dilemma(0.5, 3.5))
    assert re.search("mean of player 1's probability of C +0.452797", str(result))
    assert data["histogram"] is None and np.sum(result.to_dict()["histogram"]["marginals"], 1) == pytest.approx([1, 1])


@pytest.mark.slow
def test_histogram_with_unresolved_bins_raises():
    result = jl.long_run(make_dilemma(1e-4, 3.5))
    assert result.resolved
    with pytest.raises(jl.InputError, match="No grid resolves this law"):
        result.histogram(50)


def test_long_run_with_new_parameter_values_does_not_recompile_or_enable_x64(compilations):
    jl.long_run(make_dilemma())
    compilations.clear()
    jl.long_run(make_dilemma(0.7, 2.2, [[0.1, 0.9], None]))
    assert not compilations and not jax.config.jax_enable_x64


def test_limit_blas_threads_with_overlapping_calls_restores_limit_after_last():
    def get_thread_counts():
        return [library["num_threads"] for library in threadpool_info() if library["user_api"] == "blas"]

    with threadpool_limits(2):
        before = get_thread_counts()
        first = blas.limit_blas_threads()
        second = blas.limit_blas_threads()
        first.__enter__()
        second.__enter__()
        first.__exit__(None, None, None)
        assert 1 in get_thread_counts()
        second.__exit__(None, None, None)
        assert get_thread_counts() == before
