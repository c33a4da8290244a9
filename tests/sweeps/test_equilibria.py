"""Sweeps with method="equilibria"."""

import pytest
from numpy.testing import assert_allclose

import jaxlearn as jl
from jaxlearn.plot.style import create_figure
from tests.examples import make_dilemma


@pytest.mark.slow
def test_equilibria_sweep_over_aspiration_gives_the_bifurcation_diagram():
    result = jl.sweep(make_dilemma(), {"aspiration": [0.5, 1.5, 2, 3.5]}, method="equilibria")
    assert result["count"].values.tolist() == [2, 2, 2, 1] and result["complete"].all()
    assert result["sre"].sum("equilibrium").values.tolist() == [2, 1, 1, 0]
    ax = jl.plot.bifurcation(result, action="C", ax=create_figure().subplots())
    assert [text.get_text() for text in ax.get_legend().get_texts()] == ["SRE", "SCE", "unstable"]
    stable = [point for line in ax.lines if line.get_color() == "black" for point in line.get_xydata().tolist()]
    assert_allclose(sorted(stable)[:3], [[0.5, 0], [1.5, 0.3090169944], [2, 0.3660254038]])


@pytest.mark.slow
def test_equilibria_sweep_of_cross_learners_with_three_actions_is_complete():
    model = jl.Match(jl.Game.symmetric([[1, 0, 0], [0, 2, 0], [0, 0, 3]]), jl.rules.Cross())
    result = jl.sweep(model, {"rate": [0.1, 0.2]}, method="equilibria")
    assert result["complete"].all() and result["nash"].sum("equilibrium").values.tolist() == [7, 7]
