"""Storing, resuming and rejecting mismatched stores."""

import json
import os
import signal
import subprocess
import sys
import time
import zipfile
from collections.abc import Callable
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import pytest
import xarray as xr

import jaxlearn as jl
from jaxlearn.models.grid import Grid
from jaxlearn.sweeps import monte_carlo, store
from jaxlearn.sweeps.deterministic import DeterministicMethod
from tests.examples import Optimist, make_dilemma
from tests.sweeps.released_sweeps import Annealed, run_sweep

GRID = {"rate": np.linspace(0.1, 0.9, 5), "aspiration": [0.5, 2]}
OPTIONS = {"rounds": 50, "runs": 200, "at": [10, 50], "statistics": ["histogram", "payoffs"], "passage": ("C", "C")}
SHARD_COUNT = 12


@pytest.fixture
def small_shards(monkeypatch):
    monkeypatch.setattr(monte_carlo, "MAX_SHARD_STEPS", 1)


@pytest.fixture
def written_shards(monkeypatch):
    """The numbers of the shards saved. An exception put first in the list is raised in place of the fifth save."""
    shard_numbers = []
    write_shard = store.Store.write_shard

    def record_write(self, shard, result):
        if len(shard_numbers) == 5 and isinstance(shard_numbers[0], BaseException):
            raise shard_numbers[0]
        write_shard(self, shard, result)
        shard_numbers.append(shard.number)

    monkeypatch.setattr(store.Store, "write_shard", record_write)
    return shard_numbers


def run_grid_sweep(**changes):
    return jl.sweep(**{"model": make_dilemma(), "grid": GRID, **OPTIONS, **changes})


@pytest.mark.slow
def test_sweep_with_small_shards_differs_only_by_rounding(monkeypatch):
    expected = run_grid_sweep()
    monkeypatch.setattr(monte_carlo, "MAX_SHARD_STEPS", 1)
    xr.testing.assert_allclose(run_grid_sweep(), expected, rtol=1e-12, atol=1e-15)


@pytest.mark.parametrize("interruption", [KeyboardInterrupt(), OSError(28, "No space left on device")])
def test_store_after_interruption_resumes_with_identical_results(interruption, small_shards, written_shards, tmp_path):
    written_shards.append(interruption)
    with pytest.raises(type(interruption)):
        run_grid_sweep(out=tmp_path)
    written_shards.clear()
    resumed = run_grid_sweep(out=tmp_path)
    assert written_shards == list(range(4, SHARD_COUNT))
    xr.testing.assert_identical(resumed, run_grid_sweep())
    xr.testing.assert_equal(xr.load_dataset(tmp_path / "result.nc"), resumed)
    assert json.loads((tmp_path / "sweep.json").read_text())["format"] == 1


def test_store_with_corrupt_shards_recomputes_only_those(small_shards, written_shards, tmp_path):
    expected = run_grid_sweep(out=tmp_path)
    paths = sorted((tmp_path / "pieces").iterdir())
    flipped = bytearray(paths[1].read_bytes())
    flipped[zipfile.ZipFile(paths[1]).getinfo("mean").header_offset + 50] ^= 1
    paths[1].write_bytes(flipped)
    paths[3].write_bytes(paths[3].read_bytes()[:-30])
    paths[5].write_bytes(b"")
    paths[7].write_bytes(paths[6].read_bytes())
    paths[9].unlink()
    written_shards.clear()
    xr.testing.assert_identical(run_grid_sweep(out=tmp_path), expected)
    assert written_shards == [1, 3, 5, 7, 9]


@pytest.fixture(scope="module")
def store_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("sweep") / "new" / "directory"
    run_grid_sweep(out=directory)
    return directory


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"seed": 1}, "seed"),
        ({"runs": 201}, "runs"),
        ({"at": [11, 50]}, "recorded rounds"),
        ({"bins": 10}, "bins"),
        ({"grid": GRID | {"aspiration": [0.5, 2.5]}}, "grid"),
        ({"grid": dict(reversed(GRID.items()))}, "order of the grid"),
        ({"model": make_dilemma().replace({"game.reward": 3.5})}, "game"),
        ({"model": make_dilemma(start=[[0.6, 0.4], None])}, "parameters"),
    ],
)
def test_store_of_a_different_sweep_is_rejected_and_unmodified(changes, cause, store_directory):
    before = {path: path.read_bytes() for path in store_directory.rglob("*.*")}
    with pytest.raises(ValueError, match=f"differs in [^.]*{cause}"):
        run_grid_sweep(out=store_directory, **changes)
    assert {path: path.read_bytes() for path in store_directory.rglob("*.*")} == before


def test_store_with_other_base_value_of_swept_parameter_is_reused(store_directory, written_shards):
    run_grid_sweep(model=make_dilemma(rate=0.3), out=store_directory)
    assert written_shards == []


def make_annealer_match(cutoff):
    class Annealer(Optimist):
        link: Callable = jnp.tanh

        def increment(self, q, obs, seat):
            return self.link(super().increment(q, obs, seat)) * (q.sum() < cutoff)

    return jl.Match(make_dilemma().game, Annealer())


@pytest.mark.slow
def test_store_with_late_acting_edit_is_rejected_and_same_code_resumes(tmp_path, written_shards):
    for _ in range(2):
        jl.sweep(make_annealer_match(50), rounds=1, runs=1, out=tmp_path)
    assert written_shards == [0]
    with pytest.raises(ValueError, match="the code of a rule"):
        jl.sweep(make_annealer_match(500), rounds=1, runs=1, out=tmp_path)


@pytest.mark.slow
def test_store_rejects_edited_class_constant_and_accepts_another_environment(tmp_path, written_shards, monkeypatch):
    run_sweep("user_rule", out=tmp_path)
    with monkeypatch.context() as patch:
        patch.setattr(Annealed, "LATE_FACTOR", 0.5 + 1e-12)
        with pytest.raises(ValueError, match="the code of a rule"):
            run_sweep("user_rule", out=tmp_path)

    manifest = json.loads((tmp_path / "sweep.json").read_text())
    program = manifest["program"] | {"digest": "from another jaxpr", "environment": {"jax": "0.11.2"}}
    (tmp_path / "sweep.json").write_text(json.dumps(manifest | {"program": program}))
    with monkeypatch.context() as patch:
        patch.setattr(Annealed, "LATE_FACTOR", 0.499)
        with pytest.raises(ValueError, match="does not reproduce"):
            run_sweep("user_rule", out=tmp_path)
    run_sweep("user_rule", out=tmp_path)
    assert written_shards == [0] and json.loads((tmp_path / "sweep.json").read_text()) == manifest


def test_store_with_edited_formula_of_large_game_is_rejected(tmp_path):
    table = np.zeros(5000)
    model = jl.Match(jl.Game.parametric(lambda scale: [scale * table], {"scale": 1}), jl.rules.Fixed())
    method = DeterministicMethod("ode", model, Grid(), np.array([1]))
    for _ in range(2):
        store.Store(tmp_path, method, method.plan_shards(has_gpus=False))
    table[0] = 1
    with pytest.raises(ValueError, match="the game's formula"):
        store.Store(tmp_path, method, method.plan_shards(has_gpus=False))


@pytest.mark.slow
def test_store_with_rule_edited_under_the_same_name_is_rejected(tmp_path):
    edited = type("Optimist", (Optimist,), {"increment": lambda *arguments: 0.99 * Optimist.increment(*arguments)})
    jl.sweep(jl.Match(make_dilemma().game, Optimist()), rounds=1, runs=1, out=tmp_path)
    with pytest.raises(ValueError, match="the code of a rule"):
        jl.sweep(jl.Match(make_dilemma().game, edited()), rounds=1, runs=1, out=tmp_path)


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [("sweep.json", '{"format": 2}', "format 2"), ("sweep.json", "{", "damaged"), ("result.nc", "", "no sweep.json")],
)
def test_store_with_unreadable_or_missing_manifest_is_rejected(name, text, message, tmp_path):
    (tmp_path / name).write_text(text)
    with pytest.raises(ValueError, match=message):
        run_grid_sweep(out=tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize("method", ["ode", "equilibria", "long_run"])
def test_store_for_each_deterministic_method_is_written_once_and_reloaded(method, written_shards, tmp_path):
    first, second = (jl.sweep(make_dilemma(), {"rate": [0.25, 0.5]}, method=method, out=tmp_path) for _ in range(2))
    assert written_shards == [0]
    xr.testing.assert_identical(first, second)
    if method == "long_run":
        np.testing.assert_allclose(first["lock_in_time"], [9178.507899, 160.7789012], rtol=1e-6)
    else:
        sce = first["mean"].isel(round=0) if method == "ode" else first["policy"].where(first["sce"]).max("equilibrium")
        np.testing.assert_allclose(sce.isel(player=0, action=0), (3**0.5 - 1) / 2, rtol=1e-8)


@pytest.mark.slow
def test_sweep_command_after_sigkill_resumes_with_identical_output(tmp_path, command):
    point_count = 4 if os.environ.get("JAXLEARN_ENGINE") == "host" else 16  # Host kernels have no SIMD.
    command_line = (
        f"sweep --vary rate=0.1:0.9:{point_count} --set aspiration=2 --rounds 4000 --runs 32768 --json".split()
    )
    directory = tmp_path / "store"
    root = Path(jl.__file__).parents[1]
    environment = os.environ | {"XDG_CACHE_HOME": str(tmp_path)}
    arguments = [sys.executable, "-m", "jaxlearn", *command_line, "--threads", "1", "--out", directory]
    with subprocess.Popen(arguments, cwd=root, env=environment, stdout=subprocess.DEVNULL) as process:
        while process.poll() is None and len(list(directory.glob("pieces/0*.zip"))) < 2:
            time.sleep(0.005)
        process.kill()
    assert process.returncode == -signal.SIGKILL and not (directory / "result.nc").exists()
    assert command([*command_line, "--out", str(directory)]) == command(command_line)


@pytest.mark.parametrize("name", ["result.h5", "result.XLSX", "result.csv"])
def test_store_with_data_file_suffix_is_rejected(name, tmp_path):
    with pytest.raises(ValueError, match="not the file"):
        run_grid_sweep(out=tmp_path / name)
    assert list(tmp_path.iterdir()) == []
