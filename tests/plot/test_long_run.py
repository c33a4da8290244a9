import numpy as np
import pytest

import jaxlearn as jl
from tests.examples import make_dilemma


@pytest.mark.slow
def test_lock_in_times_plots_exponents_and_omits_infinite_times(ax):
    results = {rate: jl.long_run(make_dilemma(rate)) for rate in (0.5, 1 / 128)} | {
        0.3: jl.long_run(make_dilemma(0.3, 3.5))
    }
    assert jl.plot.lock_in_times(results, {0.5: (161, 1)}, ax=ax) is ax
    assert ax.lines[0].get_xydata() == pytest.approx(np.array([[128, 102.33560], [2, 2.206229]]))
    with pytest.raises(jl.InputError, match="nothing to plot"):
        jl.plot.lock_in_times({0.3: results[0.3]}, ax=ax)
    with pytest.raises(jl.InputError, match="rate must be"):
        jl.plot.lock_in_times({0: results[0.5]}, ax=ax)
    with pytest.raises(jl.InputError, match="ends must be a dict"):
        jl.plot.lock_in_times(results[0.5], ax=ax)


def test_absorption_map_has_player_0_on_x_axis(ax):
    model = jl.Match(jl.Game(np.ones((2, 2, 2)), [("$a", "b$"), ("L", "R")]), jl.rules.Cross(0.5))
    jl.plot.absorption_map(model, ("$a", "R"), resolution=4, ax=ax)
    centers = np.array([1, 3, 5, 7]) / 8
    assert np.asarray(ax.collections[0].get_array()) == pytest.approx(np.outer(1 - centers, centers), abs=1e-6)
    assert r"\$a" in ax.get_xlabel()


@pytest.mark.parametrize(("aspiration", "outcome", "message"), [(3.5, None, "never locks in"), (0.5, "C,D", "C,C")])
def test_absorption_map_without_absorbing_outcome_raises_input_error(aspiration, outcome, message, ax):
    with pytest.raises(jl.InputError, match=message):
        jl.plot.absorption_map(make_dilemma(0.5, aspiration), outcome, resolution=2, ax=ax)


def test_stationary_law_with_tremble_labels_axis_as_intended_probability(ax):
    rules = [jl.rules.Tremble(jl.rules.BushMosteller(0.5, 3.5), 0.1), jl.rules.Fixed()]
    jl.plot.stationary_law(jl.long_run(jl.Match(jl.games.chicken(), rules)), player=None, bins=4, ax=ax)
    assert "intended" in ax.get_xlabel() and "intended" not in ax.get_ylabel()


def test_stationary_law_densities_integrate_to_one(ax):
    result = jl.long_run(make_dilemma(0.5, 3.5))
    jl.plot.stationary_law({"_first": result}, player=1, bins=10, ax=ax)
    assert ax.patches[0].get_data().values.mean() == pytest.approx(1)
    assert ax.get_legend().get_texts()[0].get_text() == "_first"
    assert jl.plot.stationary_law(result, player=None, bins=10, ax=ax).collections[
        0
    ].get_array().mean() == pytest.approx(1)
    with pytest.raises(jl.InputError, match="result of long_run"):
        jl.plot.stationary_law(make_dilemma(), ax=ax)
