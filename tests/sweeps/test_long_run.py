"""Sweeps with method="long_run"."""

import numpy as np
import pytest

import jaxlearn as jl
from tests.examples import Optimist, make_dilemma


def sweep_long_run(model, axes):
    return jl.sweep(model, axes, method="long_run")


@pytest.mark.slow
def test_long_run_sweep_with_every_class_and_a_rejected_point_gives_one_dataset(tmp_path):
    result = sweep_long_run(make_dilemma(), {"aspiration": [0.5, 1, 2, 3.5], "rate": [0.5, 1]})
    assert not result["ok"].sel(aspiration=1, rate=1) and result["mean"].sel(aspiration=1, rate=1).isnull().all()
    result = result.sel(rate=0.5)
    assert result["ok"].values.tolist() == [True] * 4
    assert result["absorption"].sel(outcome="C,C").values[[0, 2, 3]] == pytest.approx([0.1037558613, 1, 0])
    assert result["lock_in_time"].values[1:] == pytest.approx([np.inf, 160.7789012, np.inf])
    assert 0 < result["lock_in_time_error"][2] < 1e-3
    assert result["mean"].dims == ("aspiration", "round", "player", "action") and result["round"] == np.inf
    assert result["mean"][3, 0, 1, 0] == pytest.approx(0.4527972997)
    jl.save(result, tmp_path / "long_run.nc")
    jl.save(result, tmp_path / "long_run.csv")
    assert "absorption[C,C]" in (tmp_path / "long_run.csv").read_text()


@pytest.mark.slow
def test_long_run_sweep_over_starts_equals_long_run_at_each_start():
    model = jl.Match(jl.Game([[[1, 1], [1, -1]], [[-1, -1], [1, -1]]]), jl.rules.BushMosteller(0.5))
    result = sweep_long_run(model, {"0.start": [0, 0.2, 0.5, 1], "1.start": [0.5, 0.9]})
    for row, column in np.ndindex(4, 2):
        expected = jl.long_run(
            model.replace({"0.start": result["0.start"].item(row), "1.start": result["1.start"].item(column)})
        )
        assert result["trap_edge"][row, column, 0, 0] == pytest.approx(expected.trap_edges[0, "0"], rel=1e-5)
        assert result["settling_time"][row, column] == pytest.approx(expected.settling_time, rel=1e-5)


def test_long_run_sweep_over_start_of_fixed_rule_varies_its_strategy():
    model = jl.Match(jl.games.borgers_sarin_2(), [jl.rules.BushMosteller(0.5), jl.rules.Fixed()])
    assert sweep_long_run(model, {"1.start": [0.2, 0.7]})["mean"].values[:, 0, 0, 0] == pytest.approx([0.2, 0.7])


def test_long_run_sweep_with_unsupported_model_raises():
    with pytest.raises(jl.InputError, match="simulate"):
        sweep_long_run(jl.Match(jl.games.chicken(), Optimist()), {"beta": [1, 2]})
    with pytest.raises(jl.InputError, match="moving aspiration"):
        sweep_long_run(make_dilemma(), {"habituation": [0, 0.1]})
    with pytest.raises(jl.InputError, match="Population"):
        sweep_long_run(jl.Population(jl.games.chicken(), jl.rules.Cross(), size=4), {"rate": [0.1, 0.2]})
