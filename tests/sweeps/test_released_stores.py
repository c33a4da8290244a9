"""Stores that jaxlearn 0.1.0 wrote open and resume."""

import json
import shutil

import jax
import numpy as np
import pytest
import xarray as xr

import jaxlearn as jl
from tests.sweeps.released_sweeps import DIRECTORY, Annealed, run_sweep


@pytest.fixture
def copy_store(tmp_path):
    return lambda name: shutil.copytree(DIRECTORY / name, tmp_path / name)


def read_files(directory, pattern="**/*.*"):
    return {path: (path.read_bytes(), path.stat().st_mtime_ns) for path in directory.glob(pattern)}


@pytest.mark.slow
@pytest.mark.parametrize("name", ["built_in", "user_rule", "user_rule_ode", "equilibria"])
def test_released_store_resumes_and_keeps_its_shards(name, copy_store):
    directory = copy_store(name)
    stored_shards = read_files(directory, "pieces/*")
    resumed = run_sweep(name, out=directory)
    assert read_files(directory).items() >= stored_shards.items()
    xr.testing.assert_allclose(resumed, run_sweep(name), atol=1e-5)
    xr.testing.assert_identical(run_sweep(name, out=directory), resumed)


def test_released_store_with_changed_automatic_precision_keeps_its_precision(copy_store, monkeypatch, caplog):
    directory = copy_store("built_in")
    monkeypatch.setattr("jaxlearn.runtime.precision.MAX_FLOAT32_ROUNDS", 1)
    with pytest.raises(jl.InputError, match="differs in precision"):
        run_sweep("built_in", out=directory, precision="double")
    resumed = run_sweep("built_in", out=directory)
    assert resumed.attrs["precision"] == "single" and "A new sweep would use double" in caplog.text


@pytest.mark.slow
def test_released_store_with_rule_edited_from_round_20_is_rejected(copy_store, monkeypatch):
    directory = copy_store("user_rule")
    before = read_files(directory)
    monkeypatch.setattr(Annealed, "LATE_FACTOR", 0.45)
    with pytest.raises(jl.InputError, match="does not reproduce the stored pieces"):
        run_sweep("user_rule", out=directory)
    assert read_files(directory) == before


@pytest.mark.slow
def test_released_store_with_edit_below_rounding_is_rejected(copy_store, monkeypatch):
    monkeypatch.setattr(Annealed, "policy", lambda self, state, seat: jax.nn.softmax(1.000001 * state[0]))
    with pytest.raises(jl.InputError, match="the code of a rule"):
        run_sweep("user_rule", out=copy_store("user_rule"))


@pytest.mark.slow
def test_complete_store_of_revised_rule_opens_read_only_and_is_marked_outdated(copy_store, caplog):
    directory = copy_store("revised_rule")
    before = read_files(directory)
    result = run_sweep("revised_rule", out=directory)
    assert result.attrs["outdated"] == "ErevRoth" and "different results for ErevRoth" in caplog.text
    assert read_files(directory).items() >= before.items()
    # The values that version 0.1.0 returned for the first and last points.
    np.testing.assert_allclose(result["mean"][[0, -1], 0, 0, 0], [0.17968103522434967, 0.2265625], rtol=1e-6)

    (directory / "pieces" / "000001.zip").unlink()
    before = read_files(directory)
    with pytest.raises(jl.InputError, match=r"would replace its result\.nc"):
        run_sweep("revised_rule", out=directory)
    assert read_files(directory) == before


@pytest.mark.slow
def test_partial_store_of_revised_rule_is_recomputed_entirely(copy_store, caplog):
    directory = copy_store("revised_rule")
    (directory / "pieces" / "000001.zip").unlink()
    outdated_shard = (directory / "pieces" / "000000.zip").read_bytes()
    expected = run_sweep("revised_rule")
    xr.testing.assert_identical(run_sweep("revised_rule", out=directory), expected)
    assert "computed again" in caplog.text
    assert json.loads((directory / "sweep.json").read_text())["revisions"] == {"ErevRoth": 1}
    (directory / "pieces" / "000000.zip").write_bytes(outdated_shard)
    xr.testing.assert_identical(run_sweep("revised_rule", out=directory), expected)


@pytest.mark.slow
def test_store_of_revised_rule_with_edited_user_rule_is_rejected(copy_store, monkeypatch):
    directory = copy_store("revised_and_user_rules")
    assert run_sweep("revised_and_user_rules", out=directory).attrs["outdated"] == "ErevRoth"
    monkeypatch.setattr(Annealed, "policy", lambda self, state, seat: jax.nn.softmax(2 * state[0]))
    with pytest.raises(jl.InputError, match="the code of a rule"):
        run_sweep("revised_and_user_rules", out=directory)
