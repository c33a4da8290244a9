import numpy as np
import pytest
from numpy.testing import assert_allclose

import jaxlearn as jl
from tests.examples import Optimist, make_random_game
from tests.ode.closed_forms import build_example_1, build_example_4


def test_forces_in_example_4_match_reference():
    player, nature = jl.forces(build_example_4())
    assert nature is None
    assert_allclose(player.success, [0.24, 0.51, 0.25])
    assert_allclose(player.benefit, [0.5, 0.4264705882, 0.25])
    assert_allclose(player.replicator, [0.02, 0.007941176471, -0.075])
    assert_allclose(player.matching, [0.02, 0.089558823529, -0.0625])


@pytest.mark.slow
def test_forces_on_random_game_sum_to_drift():
    rng = np.random.default_rng(0)
    starts = [np.vstack([np.eye(n)[:2], rng.dirichlet(np.ones(n), 20)]) for n in (3, 2)]
    model = jl.Match(make_random_game(0, (3, 2)), jl.rules.BushMosteller(0.3, 0.5))
    for forces, drift in zip(jl.forces(model, starts=starts), jl.drift(model, starts=starts)):
        assert_allclose(forces.replicator + forces.matching, drift, atol=1e-15)


def test_forces_with_positive_or_equal_magnitude_payoffs_have_one_zero_term():
    assert_allclose(jl.forces(build_example_1())[1].matching, 0, atol=1e-16)
    equal_sizes = build_example_4().replace({"game.right": 0.5})
    assert_allclose(jl.forces(equal_sizes)[0].replicator, 0, atol=1e-16)


@pytest.mark.parametrize("rule", [Optimist(), jl.rules.Tremble(jl.rules.Cross())])
def test_forces_with_unsupported_rule_raises(rule):
    with pytest.raises(jl.InputError, match=r"needs Cross|without trembles"):
        jl.forces(jl.Match(jl.games.chicken(), rule))
