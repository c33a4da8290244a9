"""An argument that a sweep's method would ignore is rejected."""

import pytest

import jaxlearn as jl
from tests.examples import make_dilemma

SIMULATION_ARGUMENTS = {"runs": 10, "seed": 1, "bins": 5, "precision": "single"}
TIME_ARGUMENTS = {"rounds": 10, "at": [10], "every": 10}


@pytest.mark.parametrize(
    ("method", "arguments"),
    [
        ("simulate", {"bins": 5}),
        ("ode", SIMULATION_ARGUMENTS),
        ("equilibria", SIMULATION_ARGUMENTS | TIME_ARGUMENTS),
        ("long_run", SIMULATION_ARGUMENTS | TIME_ARGUMENTS),
    ],
)
def test_sweep_with_argument_that_its_method_ignores_raises(method, arguments):
    for name, value in arguments.items():
        with pytest.raises(jl.InputError, match=f"{name}=.* has no effect"):
            jl.sweep(make_dilemma(), method=method, **{name: value})
