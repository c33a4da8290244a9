"""One short check of each subsystem. CI also runs this file on Python 3.12 and JAX 0.11.2."""

import importlib.util
import pkgutil
import shutil

import numpy as np
import pytest

import jaxlearn as jl
from tests.examples import make_dilemma
from tests.reference import assert_mean

EXACT_MEAN_AT_ROUND_8 = 0.4373281829


def test_every_module_imports():
    names = [module.name for module in pkgutil.walk_packages(jl.__path__, "jaxlearn.")]
    optional = () if importlib.util.find_spec("cuda") else ("nvrtc", "cuda_device")
    modules = [importlib.import_module(name) for name in names if not name.endswith(("__main__", *optional))]
    assert len(modules) > 100


@pytest.mark.slow
@pytest.mark.parametrize("engine", ["xla", "host"])
def test_simulate_and_sweep_match_the_exact_mean(engine, monkeypatch):
    if engine == "host" and not shutil.which("c++"):
        pytest.skip("there is no C++ compiler")
    monkeypatch.setenv("JAXLEARN_ENGINE", engine)
    policies = jl.simulate(make_dilemma(), 8, 20_000, at=[8]).policy[0][:, 0, 0]
    assert_mean(policies, EXACT_MEAN_AT_ROUND_8)
    result = jl.sweep(make_dilemma(), {"rate": [0.1, 0.5]}, 8, 20_000)
    assert result["mean"].values[1, 0, 0, 0] == pytest.approx(policies.mean(dtype=float), abs=1e-6)


@pytest.mark.slow
def test_solve_matches_the_logistic_curve():
    paths = jl.solve(jl.Match(jl.Game([[1, 0]]), jl.rules.Cross(0.1)), 20, at=[20])
    assert paths.policy[0][0, 0, 0] == pytest.approx(1 / (1 + np.exp(-2)), rel=1e-7)


@pytest.mark.slow
def test_fit_recovers_the_rate():
    data = jl.read_choices(jl.simulate(make_dilemma(0.3), 50, 100, every=1, record="actions"))
    fit = jl.fit(jl.rules.BushMosteller(aspiration=2), data, free=["rate"])
    assert fit.table["rate"].item() == pytest.approx(0.3, abs=0.03)


@pytest.mark.slow
def test_command_writes_a_sweep_and_its_figure(command, tmp_path):
    status, _, errors = command("sweep --vary rate=0.1:0.9:3 --rounds 10 --runs 64 --out result.nc --plot map.png")
    assert status == 0, errors
    assert {path.name for path in tmp_path.iterdir()} == {"result.nc", "map.png"}
