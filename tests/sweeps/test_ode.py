"""Sweeps with method="ode"."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import jaxlearn as jl
from tests.examples import make_dilemma

TIMES = np.array([5, 40])


@pytest.mark.slow
def test_ode_sweep_at_a_point_equals_solve():
    grid = {"0.rate": [0.1, 0.3], "game.temptation": [3.5, 4, 6], "1.start": [0.2]}
    result = jl.sweep(make_dilemma(), grid, 40, at=TIMES, method="ode")
    flow = jl.solve(
        make_dilemma().replace({"0.rate": 0.1, "game.temptation": 6, "1.start": 0.2}), 40, at=TIMES, band=True
    )
    assert result["ok"].all()
    assert_allclose(result["mean"][0, 2, 0, :, 1], flow.policy[1][0], atol=1e-10)
    assert_allclose(result["std"][0, 2, 0, :, 0], flow.std[0][0], atol=1e-10)
