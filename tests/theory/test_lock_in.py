import numpy as np
import pytest
from numpy.testing import assert_allclose

import jaxlearn as jl
from tests.examples import make_dilemma
from tests.ode.closed_forms import make_starts


def build_single_player_match(rate, start):
    return jl.Match(jl.Game([[1, 0]]), jl.rules.Cross(rate), [start])


def test_lock_in_probability_in_dilemma_matches_reference():
    results = [jl.lock_in_probability(make_dilemma(rate))["C", "C"] for rate in (0.5, 0.25, 2**-4, 2**-7)]
    assert_allclose([result.probability for result in results[:2]], [8.324766601e-3, 7.979761124e-5], rtol=1e-9)
    assert_allclose([result.log_probability for result in results[2:]], [-37.37651042, -298.2183287], rtol=1e-9)
    unequal = make_dilemma(start=make_starts(0.9, 0.6)).replace({"1.rate": 0.25})
    assert_allclose(jl.lock_in_probability(unequal)["C", "C"].probability, 0.01760642110, rtol=1e-9)


def test_lock_in_bounds_match_reference_and_are_nonnegative():
    (result,) = jl.lock_in_probability(build_single_player_match(0.25, [0.5, 0.5]), terms=10).values()
    assert_allclose([result.lower, result.probability, result.upper], [0.09069946287, 0.09124015893, 0.1022112075])
    # Both players' bounds are negative here, and their product would be above the exact value.
    assert jl.lock_in_probability(make_dilemma(), terms=1)["C", "C"].lower == 0


@pytest.mark.parametrize("start", [[1e-9, 1 - 1e-9], [0.5, 0.5], [1, 1e-20]])
def test_lock_in_probability_with_small_rate_matches_explicit_sum(start):
    exact = np.log1p(-start[1] * np.exp(np.log1p(-1e-4) * np.arange(500_000))).sum()
    assert_allclose(
        jl.lock_in_probability(build_single_player_match(1e-4, start))["0",].log_probability, exact, rtol=1e-10
    )


def test_lock_in_probability_with_full_step_or_no_sre_handles_edge_cases():
    assert [
        jl.lock_in_probability(build_single_player_match(1, start))["0",].probability
        for start in make_starts(0, 0.3, 1)
    ] == pytest.approx([0, 0.3, 1])
    assert jl.lock_in_probability(make_dilemma(aspiration=3.5)) == {}
    assert jl.lock_in_probability(jl.Match(jl.games.chicken(), jl.rules.Tremble(jl.rules.Cross()))) == {}
