"""Each argument of the analyses, and of sweep's methods, takes effect or is refused."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import jaxlearn as jl
from tests.examples import Optimist, make_dilemma

GAME, RULE = jl.games.prisoners_dilemma(), jl.rules.BushMosteller(0.5, 2)


def solve_traced(**options):
    return jax.eval_shape(lambda rate: jl.solve(make_dilemma().replace(rate=rate), **options).policy, 0.5)


class Counting(Optimist):
    def init(self, seat):
        return jnp.zeros(seat.n_actions, int)

    def increment(self, counts, obs, seat):
        return obs.chosen.astype(int)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: jl.drift(make_dilemma(), seed=1), "seed=1 has no effect without samples"),
        (lambda: jl.covariance(make_dilemma(), seed=1), "seed=1 has no effect without samples"),
        (lambda: jl.drift(make_dilemma(), round=100), "round=100 .* constant"),
        (lambda: jl.covariance(make_dilemma(), round=100), "round=100 .* constant"),
        (lambda: jl.equilibria(make_dilemma(), round=100), "round=100 .* constant"),
        (lambda: jl.equilibria(GAME, round=100), "round=100 .* constant"),
        (lambda: jl.drift(jl.Match(GAME, Counting()), [[0.5, 0], [0, 0]]), "keeps as integers"),
        (lambda: solve_traced(threads=2), "threads and progress have no effect"),
        (lambda: solve_traced(progress=True), "threads and progress have no effect"),
        (lambda: solve_traced(tolerance=1e-12), "tolerance=1e-12 is below"),
    ],
)
def test_argument_without_effect_is_refused(call, message):
    with pytest.raises(jl.InputError, match=message):
        call()


@pytest.mark.slow
@pytest.mark.parametrize(
    "model",
    [
        jl.Population(jl.games.with_noise(GAME, 1), RULE, size=3),
        jl.Match(GAME, jl.rules.StimulusSampling(0.2, 5)),
    ],
)
def test_samples_and_seed_apply_to_every_kind_of_draw(model):
    first, second = (jl.drift(model, samples=100_000, seed=seed)[0] for seed in (0, 1))
    assert (first != second).all()
    assert_allclose([first, second], [jl.drift(model)[0]] * 2, rtol=0.06)


@pytest.mark.slow
def test_ode_sweep_over_an_unset_optional_parameter():
    result = jl.sweep(make_dilemma(), {"habituation": [0.0]}, rounds=500, method="ode")
    assert_allclose(result["mean"].values.flat[0], (3**0.5 - 1) / 2)


def test_tolerance_of_long_run_takes_effect():
    coarse, fine = (jl.long_run(make_dilemma(rate=0.25), tolerance=tolerance) for tolerance in (1e-2, 1e-7))
    assert coarse.error.lock_in_time > fine.error.lock_in_time
    assert_allclose([coarse.lock_in_time, fine.lock_in_time], 9178.507899, rtol=1e-2)


@pytest.mark.slow
def test_tries_and_seed_of_a_search_take_effect():
    model = jl.Match(jl.Game.symmetric(np.eye(2)), jl.rules.QLearning(beta=6))
    point_counts = {len(jl.equilibria(model, tries=tries, seed=seed)) for tries in (1, 64) for seed in (0, 1)}
    assert min(point_counts) < max(point_counts) == 3


@pytest.mark.slow
def test_complete_list_of_equilibria_is_the_same_for_any_search():
    points = jl.equilibria(make_dilemma(), tries=1, seed=7)
    assert points.complete and points.to_dict() == jl.equilibria(make_dilemma()).to_dict()
