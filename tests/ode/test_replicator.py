import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

import jaxlearn as jl
from tests.examples import make_random_game
from tests.ode.closed_forms import get_first_probabilities, make_starts

GAME = jl.games.borgers_sarin_1()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("form", "rounds", "expected"),
    [
        ("continuous", 5, [0.5741690466, 0.7939389683]),
        ("discrete", 10, [0.1491076445, 0.7658520158]),
        ("denominator", 10, [0.4288165924, 0.8312362693]),
    ],
)
def test_replicator_example_1_matches_reference(form, rounds, expected):
    flow = jl.replicator(GAME, rounds, form=form, start=make_starts(0.8, 0.5))
    assert_allclose(get_first_probabilities(flow.policy)[0, -1], expected, atol=1e-9)
    assert flow.provenance["method"] == f"{form} replicator"


def test_invariant_is_conserved_in_continuous_form_and_decreases_in_discrete():
    def compute_invariant(form):
        return np.concatenate(jl.replicator(GAME, 1000, form=form, start=make_starts(0.8, 0.5)).policy, 2)[0].prod(1)

    assert_allclose(compute_invariant("continuous"), 0.04, rtol=1e-7)
    assert (np.diff(compute_invariant("discrete")) < 0).all()


@pytest.mark.slow
def test_replicator_is_invariant_to_payoff_shift():
    shifted, plain = (jl.replicator(np.array([[3, 0], [5, 1]]) + shift, 10, start=[0.3, 0.7]) for shift in (-10, 0))
    assert_allclose(shifted.policy[0][0, -1], [1.4278e-5, 0.9999857], rtol=5e-5)
    assert_allclose(shifted.policy[0], plain.policy[0], rtol=1e-8)


@pytest.mark.parametrize("form", ["continuous", "discrete"])
def test_one_population_converges_to_mixture_and_two_to_corner(form):
    game = jl.games.chicken()
    one = jl.replicator(game, 2000, form=form, share=0.25, one_population=True, start=[0.9, 0.1])
    two = jl.replicator(game, 2000, form=form, share=0.25, start=make_starts(0.9, 0.89))
    assert_allclose(get_first_probabilities(one.policy)[0, -1], [0.5, 0.5], atol=1e-8)
    assert_allclose(get_first_probabilities(two.policy)[0, -1], [1, 0], atol=1e-8)


@pytest.mark.slow
def test_discrete_step_of_three_populations_equals_cross_drift():
    game, starts = make_random_game(0, (3, 2, 2)), [[[0.2, 0.8, 0], [0.1, 0.3, 0.6]], None, [0.9, 0.1]]
    flow = jl.replicator(game, 1, form="discrete", share=0.5, starts=starts)
    for policy, drift in zip(flow.policy, jl.drift(jl.Match(game, jl.rules.Cross(0.5)), starts=starts)):
        assert_allclose(policy[:, 1] - policy[:, 0], drift, atol=1e-15)


def test_replicator_zero_share_stays_zero():
    assert (jl.replicator([[3, 0], [5, 1]], 1000, start=[1, 0]).policy[0] == [1, 0]).all()


def test_discrete_form_gradient_matches_closed_form():
    def solve_final_probability(share):
        return jl.replicator(GAME, 1, form="discrete", share=share, start=make_starts(0.8, 0.5)).policy[1][0, -1, 0]

    assert_allclose(jax.jit(jax.grad(solve_final_probability))(0.5), 0.09, rtol=1e-5)


@pytest.mark.parametrize(
    ("game", "arguments", "cause"),
    [
        (GAME, {"one_population": True}, "symmetric game"),
        (GAME, {"form": "euler"}, "Unknown form"),
        ([[3, 0], [5, 1]], {"form": "discrete"}, "at most 1/2"),
        ([[-3, 0], [5, 1]], {"form": "denominator"}, "below 1/3"),
        ([[1, 2, 3], [4, 5, 6]], {}, "square"),
    ],
)
def test_replicator_invalid_argument_raises_input_error(game, arguments, cause):
    with pytest.raises(jl.InputError, match=cause):
        jl.replicator(game, **arguments)
