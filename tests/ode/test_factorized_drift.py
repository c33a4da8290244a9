"""The factorized drift and its derivatives, against the guarded sum over every branch."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import jaxlearn as jl
from jaxlearn.compiler.jaxpr_ir import Program
from jaxlearn.models.expectation import compute_drift
from jaxlearn.ode.factorized_drift import compute_factorized_drift, compute_tile_drift
from jaxlearn.ode.state_vector import flatten_state
from tests.examples import Optimist, make_random_game
from tests.ode.test_moments import Weighted


@jax.custom_jvp
def round_with_unit_slope(value):
    return jnp.round(value)


round_with_unit_slope.defjvps(lambda tangent, result, value: tangent)


class Rounding(Optimist):
    def increment(self, values, obs, seat):
        return obs.chosen * round_with_unit_slope(4 * (obs.payoff - values))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("rules", "start"),
    [
        ([jl.rules.EWA(), Optimist()], [[0.2, 0.3, 0.5], None]),
        ([Rounding(), jl.rules.Cross()], None),
        (Weighted(), [[0, 0.5, 0.5], None]),
        (jl.rules.BushMosteller(aspiration=0.5), [[1e-200, 3e-200, 1], [0.4, 0.6]]),
    ],
)
def test_factorized_drift_and_jacobian_equal_guarded_sum(rules, start):
    def differentiate(drift, model):
        model = model.cast()
        state = jax.tree.map(lambda leaf: jnp.asarray(leaf, float), model.init())
        differentiate_state = jax.jacfwd if drift is compute_drift else jax.jacrev
        jacobian = differentiate_state(lambda state: flatten_state(drift(model, state)))(state)
        return flatten_state((drift(model, state), jacobian))

    model = jl.Match(make_random_game(0, (3, 2)), rules, start)
    with jax.enable_x64(True):
        actual, expected = (
            jax.jit(differentiate, static_argnums=0)(drift, model)
            for drift in (compute_factorized_drift, compute_drift)
        )
    assert np.isfinite(expected).all()
    assert_allclose(actual, expected, rtol=1e-10, atol=1e-14)


@pytest.mark.slow
@pytest.mark.parametrize("start", [np.full(33, 1 / 33), np.append(1e-295 * np.arange(1, 33), 1)])
def test_factorized_drift_with_tables_split_by_predicate_equals_guarded_sum(start):
    model = jl.Match(make_random_game(0, (33, 2)), [jl.rules.BushMosteller(0.7, 0.4), jl.rules.Fixed()], [start, None])
    with jax.enable_x64(True):
        expected = jax.jit(lambda model: compute_drift(model, model.init()))(model.cast())
    assert_allclose(jl.drift(model)[0], expected[0], rtol=1e-11)


@pytest.mark.slow
def test_gradient_with_impossible_branch_under_vmap_matches_closed_form():
    def compute_change(payoff, probability):
        model = jl.Match(jl.Game.parametric(lambda win: [[win, 0]], {"win": 1}), Weighted()).replace(
            {"game.win": payoff}
        )
        return jl.drift(model, [jnp.stack([probability, 1 - probability])])[0][0]

    gradients = jax.jit(jax.vmap(jax.grad(compute_change), (None, 0)))(2.0, jnp.array([0.25, 1.0]))
    assert_allclose(gradients, [0.0075, 0], atol=1e-8)


@pytest.mark.parametrize("rule", [jl.rules.EWA(), jl.rules.QLearning(loss_rate=0.3), jl.rules.Cross()])
def test_factorized_drift_has_no_array_larger_than_payoff_table(rule):
    model = jl.Match(make_random_game(0, (30, 30)), rule).cast()
    program = Program(jax.make_jaxpr(compute_factorized_drift)(model, model.init()))
    assert max(value.aval.size for operation in program.loop_operations for value in operation.outputs) == 900


def test_tile_drift_with_swept_game_and_changing_payoffs_matches_single_drifts():
    model = jl.Match(jl.games.changing(jl.games.chicken(), {5: jl.games.stag_hunt()}), jl.rules.Cross(0.1))
    values = {"game.1.reward": np.array([3.5, 6.0]), "0.rate": np.array([0.1, 0.05])}
    actual = jax.jit(compute_tile_drift)(model, values, (jnp.full((2, 2), 0.5),) * 2, 7)
    assert_allclose(actual[0][0], values["0.rate"] * (values["game.1.reward"] - 4) / 8, rtol=1e-5)
