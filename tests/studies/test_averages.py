import numpy as np
import pytest
from scipy import integrate

import jaxlearn as jl
from tests.examples import make_dilemma


@pytest.mark.slow
def test_fit_ode_recovers_parameters_from_closed_form_and_corrects_bias():
    def compute_drift(_, x):
        return 0.05 * (x**3 - 1.5 * x + 0.5)

    curve = integrate.solve_ivp(compute_drift, (0, 99), [0.9], t_eval=np.arange(100), rtol=1e-10).y[0]
    blocks = [(first, first + 9) for first in range(1, 100, 10)]
    result = jl.fit_ode(make_dilemma(start=[[0.9, 0.1]] * 2), curve.reshape(10, 10).mean(1), blocks)
    assert result.parameters == pytest.approx({"rate": 0.05, "aspiration": 2}, rel=1e-3) and result.rmse < 1e-5
    fast_model = make_dilemma(start=[[0.9, 0.1]] * 2).replace({"rate": 0.15})
    actions = jl.simulate(fast_model, 100, 400, every=1, record="actions", seed=1).actions
    averages = (np.array(actions)[..., 1:] == 0).reshape(800, 10, 10).mean((0, 2))
    rate = jl.fit_ode(fast_model, averages, blocks, runs=400, bounds={"aspiration": (1.5, 2.5)}, tries=1).table.loc[
        "rate"
    ]
    assert rate["estimate"] < 0.15 - 3 * rate["se"] < rate["corrected"] < 0.15 + 3 * rate["se"] < 0.2
    assert len(jl.plot.curve_fit(result).lines) == 2
    with pytest.raises(jl.InputError, match="for each of 10 times"):
        jl.fit_ode(result.model, curve[:10], blocks[:3])
