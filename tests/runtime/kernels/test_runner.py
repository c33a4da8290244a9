"""Compilation, caching and launches of generated kernels, through the public API."""

import gc
import os
import weakref

import numpy as np
import pytest
import xarray as xr

import jaxlearn as jl
from jaxlearn.core.progress import Progress
from jaxlearn.runtime.batch import count_bytes
from jaxlearn.runtime.compilation import clear_compilation_cache
from jaxlearn.runtime.kernels import disk_cache, runner
from jaxlearn.simulation import job
from tests.examples import Optimist, make_dilemma
from tests.reference import assert_mean


@pytest.fixture
def sources(kernel_engine, kernel_device, monkeypatch):
    """The source of each kernel that is loaded from here on, under the generated engine."""
    monkeypatch.setenv("JAXLEARN_ENGINE", kernel_engine)
    loaded = []
    load_function = kernel_device.load_function
    monkeypatch.setattr(kernel_device, "load_function", lambda source: loaded.append(source) or load_function(source))
    return loaded


@pytest.mark.slow
def test_new_values_seeds_and_sizes_compile_nothing(sources, compilations):
    def run_jobs(model, size, run_count, seed):
        jl.simulate(model, 3 * size, run_count, seed, every=size // 3)
        jl.sweep(model, {"rate": np.linspace(0.1, 0.9, size)}, size, run_count, seed, statistics="histogram", bins=size)

    run_jobs(make_dilemma(), 9, 200, 0)
    assert sources
    sources.clear()
    compilations.clear()
    run_jobs(make_dilemma(0.1, 3).replace({"game.reward": 3.5}), 23, 1, 1)
    run_jobs(jl.Match(jl.games.chicken(), jl.rules.BushMosteller(1, 2)), 12, 20_001, 2)
    assert (sources, compilations) == ([], [])


@pytest.mark.slow
def test_labels_and_names_do_not_reach_the_source(sources):
    class SecretRule(Optimist):
        secret_scale: float = jl.param(jl.UNIT, 0.5)

        def policy(self, q, seat):
            return super().policy(self.secret_scale * q, seat)

    labels = ['secret"); abort(); //', "secret */"]
    game = jl.Game.parametric(
        lambda secret_prize: [[secret_prize, 1]], {"secret_prize": 2}, [labels], ["secret"], "secret"
    )
    jl.sweep(jl.Match(game, SecretRule()), {"secret_scale": [0.5], "game.secret_prize": [2]}, 3, 5)
    assert sources
    assert not any("secret" in source.lower() for source in sources)


@pytest.mark.slow
def test_results_are_independent_of_launch_length_and_chunk_size(sources, kernel_device, monkeypatch):
    model = jl.Population(make_dilemma().game, make_dilemma().rules, 40)
    expected = jl.simulate(model, 60, 333, at=[0, 1, 2, 30, 60], record="agents")
    counts = []
    monkeypatch.setattr(Progress, "advance", lambda self, count: counts.append(count))
    monkeypatch.setattr(runner._KernelChunkState, "max_step_count", 7)
    monkeypatch.setattr(kernel_device, "memory_budget", 2**16)
    actual = jl.simulate(model, 60, 333, at=[0, 1, 2, 30, 60], record="agents")
    np.testing.assert_array_equal(actual.agents, expected.agents)
    assert len(counts) > 30
    assert sum(counts) == pytest.approx(333)


@pytest.mark.parametrize(
    ("fixed_seconds", "step_seconds", "expected_seconds"),
    [(1e-5, 1e-7, 0.2), (1e-5, 1e-3, 0.2), (0, 1, 2), (1, 1e-5, 2)],
)
def test_launch_timer_converges_to_its_target_duration(fixed_seconds, step_seconds, expected_seconds):
    timer = runner.LaunchTimer()
    for _ in range(30):
        timer.record_launch(timer.step_count, fixed_seconds + timer.step_count * step_seconds)
    assert fixed_seconds + timer.step_count * step_seconds == pytest.approx(expected_seconds, rel=0.01)


@pytest.mark.slow
def test_launch_timer_is_shared_between_jobs_and_released_with_its_kernel(sources, monkeypatch):
    timers = weakref.WeakSet()
    monkeypatch.setattr(runner.LaunchTimer, "record_launch", lambda timer, *_: timers.add(timer))
    for seed in (0, 1):
        jl.simulate(make_dilemma(), 3, 10, seed)
    assert len(timers) == 1
    clear_compilation_cache()
    gc.collect()
    assert len(timers) == 0


@pytest.mark.slow
def test_sweep_on_several_devices_uses_all_and_is_identical(sources, monkeypatch):
    def run_sweep():
        return jl.sweep(make_dilemma(), {"rate": np.linspace(0.1, 0.9, 24)}, 10, 100)

    expected = run_sweep()
    open_device = runner.open_device
    used_devices = set()
    placement = job.select_placement(os.environ["JAXLEARN_ENGINE"], 1, 1)
    monkeypatch.setattr(job, "select_placement", lambda *_: placement._replace(devices=[0, 1, 2]))
    monkeypatch.setattr(
        runner, "open_device", lambda engine, name: used_devices.add(name) or open_device(engine, placement.devices[0])
    )
    monkeypatch.setattr(runner, "resolve_thread_count", lambda *_: 2)
    xr.testing.assert_identical(run_sweep(), expected)
    assert used_devices == {0, 1, 2}


@pytest.mark.gpu
@pytest.mark.parametrize("rule", [jl.rules.EWA(), jl.rules.BushMosteller(0.3, 2)], ids=["EWA", "Bush-Mosteller"])
def test_unrolled_and_single_steps_are_bitwise_identical(rule, monkeypatch):
    def run_sweep():
        return jl.sweep(
            jl.Match(make_dilemma().game, rule), rounds=300, runs=5000, passage=("D", "D"), statistics="payoffs"
        )

    expected = [run_sweep() for _ in range(2)][-1]
    monkeypatch.setattr(runner._KernelChunkState, "max_step_count", 1)
    xr.testing.assert_identical(run_sweep(), expected)


def test_large_records_are_read_in_bounded_transfers(sources, monkeypatch):
    sizes = []
    read_records = runner._KernelChunkState._read_records

    def read_and_measure(*arguments):
        records = read_records(*arguments)
        sizes.append(count_bytes(records))
        return records

    monkeypatch.setattr(runner, "MAX_TRANSFER_BYTES", 1600)
    monkeypatch.setattr(runner._KernelChunkState, "_read_records", read_and_measure)
    jl.simulate(make_dilemma(), 10, 1000, at=[5, 10])
    assert sizes == [1600] * 20


@pytest.mark.gpu
def test_millions_of_runs_match_the_exact_mean():
    paths = jl.simulate(make_dilemma(), 8, 3_000_001, at=[8])
    assert paths.engine == "cuda"
    assert_mean(paths.policy[0][:, 0, 0], 0.4373281829)
    result = jl.sweep(make_dilemma(), {"rate": np.linspace(0.1, 0.9, 9)}, 8, 3_000_001, statistics="histogram")
    assert result["mean"].values[4, 0, 0, 0] == pytest.approx(paths.policy[0][:, 0, 0].mean(dtype=float), abs=1e-7)
    assert (result["histogram"].sum("bin") == 3_000_001).all()


@pytest.mark.slow
def test_later_process_reads_kernels_from_disk(sources, tmp_path, monkeypatch):
    monkeypatch.setattr(disk_cache, "get_cache_directory", lambda: tmp_path / "kernels")
    clear_compilation_cache()
    expected = jl.simulate(make_dilemma(), 10, 10).policy
    (path,) = (tmp_path / "kernels").iterdir()
    inode = path.stat().st_ino
    clear_compilation_cache()
    np.testing.assert_array_equal(jl.simulate(make_dilemma(), 10, 10).policy, expected)
    assert (len(sources), [path.stat().st_ino for path in path.parent.iterdir()]) == (2, [inode])


def test_disk_cache_rejects_corrupt_files_and_shared_directories_and_is_bounded(tmp_path, monkeypatch):
    def get_binary(key, binary):
        return disk_cache.compile_with_disk_cache([key], lambda: binary)

    directory = tmp_path / "kernels"
    monkeypatch.setattr(disk_cache, "get_cache_directory", lambda: directory)
    assert (get_binary("a", b"first"), get_binary("a", b"second")) == (b"first", b"first")
    (path,) = directory.iterdir()
    path.write_bytes(path.read_bytes()[:-1])
    assert (get_binary("a", b"third"), get_binary("a", b"fourth")) == (b"third", b"third")
    directory.chmod(0o777)
    assert get_binary("a", b"fifth") == b"fifth"
    directory.chmod(0o700)
    monkeypatch.setattr(disk_cache, "MAX_FILE_COUNT", 2)
    for key in "bcd":
        get_binary(key, b"other")
    assert len(list(directory.iterdir())) == 2
