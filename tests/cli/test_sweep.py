import json
from pathlib import Path

import numpy as np
import pytest
import xarray as xr

import jaxlearn as jl
from tests import examples
from tests.examples import make_dilemma


@pytest.mark.slow
def test_sweep_prints_saves_and_plots_library_result(command):
    status, output, _ = command(
        "sweep --vary rate=0.1:0.8:4:log --vary aspiration=0:3:4 --rounds 20 --runs 32 --out a.nc --plot a.png"
    )
    expected = jl.sweep(make_dilemma(), {"rate": np.geomspace(0.1, 0.8, 4), "aspiration": [0, 1, 2, 3]}, 20, 32)
    assert status == 0
    np.testing.assert_array_equal(xr.load_dataset("a.nc")["mean"], expected["mean"])
    assert f"{expected['mean'].values[-1, -1, 0, 0, 0]:.3f}\nWrote a.nc" in output
    assert Path("a.png").stat().st_size > 10_000


@pytest.mark.slow
def test_sweep_with_user_rule_prints_strict_json(command):
    line = "sweep --vary gain=0.1,0.2 --rounds 5 --runs 1 --passage C,* --statistics payoffs --json --rule".split()  # noqa: SIM905
    data = json.loads(command([*line, f"{examples.__file__}:Optimist"])[1], parse_constant=pytest.fail)
    assert data["dimensions"]["censored"] == ["gain", "round"]
    assert data["std"][0][0][0] == [None, None]


@pytest.mark.slow
def test_sweep_with_close_axis_values_prints_them_distinctly(command):
    output = command("sweep --vary rate=0.10001,0.10002 --rounds 1 --runs 1")[1]
    assert [line.split()[0] for line in output.splitlines()[-2:]] == ["0.10001", "0.10002"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("method", "expected_text"), [("ode", "0.366"), ("equilibria", "rest points"), ("long-run", "160.8")]
)
def test_sweep_with_each_method_prints_saves_and_plots(method, expected_text, command):
    status, output, errors = command(
        f"sweep --method {method} --set aspiration=2 --vary rate=0.25,0.5 --out a.csv --plot a.png"
    )
    assert status == 0, errors
    assert expected_text in output
