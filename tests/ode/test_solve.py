import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.integrate import solve_ivp
from scipy.special import ellipj, ellipk

import jaxlearn as jl
from tests.examples import make_dilemma, make_random_game
from tests.ode.closed_forms import (
    SCE,
    build_example_1,
    compute_stimuli,
    compute_two_by_two_drift,
    get_first_probabilities,
    make_starts,
)


class Explosive(jl.Rule):
    """From a start of x, the state reaches infinity at round 1 / x."""

    def init(self, seat):
        return seat.start[0]

    def policy(self, x, seat):
        return jnp.stack([x, 1]) / (1 + x)

    def increment(self, x, obs, seat):
        return x**2


class LastAction(jl.Rule):
    def init(self, seat):
        return 0

    def policy(self, last, seat):
        return jnp.eye(seat.n_actions)[last]

    def increment(self, last, obs, seat):
        return obs.chosen.argmax() - last


@pytest.mark.slow
def test_solve_example_1_matches_elliptic_functions():
    flow = jl.solve(build_example_1(), rounds=100)
    sn, cn, dn, _ = ellipj(0.3 * flow.rounds, m := 1 - 16 * 0.04)
    assert_allclose(get_first_probabilities(flow.policy)[0].T, [0.5 + 0.3 * cn / dn, 0.5 + 0.3 * sn], atol=1e-9)
    assert_allclose(get_first_probabilities(flow.policy)[0, 5], [0.5741690466, 0.7939389683], atol=1e-9)
    assert_allclose(4 * ellipk(m) / 0.3, 23.3433840389)


@pytest.mark.parametrize(("x", "period"), [(0.8, 23.3433840389), (0.50001, 20.9439510239)])
def test_solve_example_1_returns_to_start_after_period(x, period):
    end = get_first_probabilities(jl.solve(build_example_1(period / 100, (x, 0.5)), rounds=100).policy)[0, -1]
    assert_allclose(end, [x, 0.5], atol=1e-8 * (x - 0.5))


@pytest.mark.slow
def test_solve_example_3_matches_reference():
    model = jl.Match(jl.games.borgers_sarin_3(), jl.rules.BushMosteller(0.5), make_starts(0.9, 0.5))
    assert_allclose(get_first_probabilities(jl.solve(model, 2).policy)[0, -1], [0.5795064441, 0.6238239503], atol=1e-9)


@pytest.mark.slow
def test_band_of_dilemma_matches_reference():
    flow = jl.solve(make_dilemma(1 / 16, start=make_starts(1, 0)), rounds=1e12, at=[0, 16, 1e12], band=True)
    assert_allclose(
        get_first_probabilities(flow.policy)[0], [[1, 0], [0.5422491927, 0.1142275792], [SCE, SCE]], atol=1e-9
    )
    start, early, late = 16 * flow.covariance[0, :, ::2, ::2]
    assert not start.any()
    assert_allclose(early, [[0.05078321552, 0.03343600899], [0.03343600899, 0.02219380697]], atol=1e-9)
    assert_allclose(late, 0.05283121635, atol=1e-9)
    assert np.linalg.matrix_rank(flow.covariance[0, -1], tol=1e-10) == 1
    assert_allclose(flow.std[1][0, 1], np.sqrt(0.02219380697 / 16))
    assert flow.to_xarray()["std"].shape == (1, 3, 2, 2) and "std" in flow.to_pandas()


def test_band_of_rank_two_matches_reference():
    late = 2 * jl.solve(make_dilemma(aspiration=1.5), rounds=400, band=True).covariance[0, -1]
    assert_allclose(late[0, ::2], [0.04396994335, 0.03957107631], atol=1e-9)


@pytest.mark.slow
def test_solve_with_habituation_matches_reference():
    rules = [jl.rules.BushMosteller(0.5, 0, 1, habituation=0.1), jl.rules.Fixed([0.7, 0.3])]
    state = jl.solve(jl.Match(jl.games.borgers_sarin_2(), rules), 1000, record="state").state[0]
    assert_allclose([state.probabilities[0, -1, 0], state.aspiration[0, -1]], [0.6782142381, 0.0712856952], atol=1e-9)


@pytest.mark.slow
def test_solve_many_orbits_matches_scipy_and_small_batch():
    game = make_random_game(3, (2, 2), -1, 1)
    x, y = np.random.default_rng(0).random((2, 2100))
    model, steps = jl.Match(game, jl.rules.BushMosteller(0.3)), 0.3 * compute_stimuli(game.payoffs, 0)
    many = get_first_probabilities(jl.solve(model, 20, at=[7, 20], starts=make_starts(x, y)).policy)

    def vector_field(_, z):
        return compute_two_by_two_drift(steps, *z.reshape(2, -1)).ravel()

    expected = solve_ivp(vector_field, (0, 20), np.r_[x, y], "DOP853", [7, 20], rtol=1e-12, atol=1e-14).y.reshape(
        2, -1, 2
    )
    assert_allclose(many, expected.transpose(1, 2, 0), atol=1e-9)
    assert_allclose(
        get_first_probabilities(jl.solve(model, 20, at=[7, 20], starts=make_starts(x[-3:], y[-3:])).policy),
        many[-3:],
        atol=1e-12,
    )
    assert (
        get_first_probabilities(jl.solve(model, 20, at=[7, 20], starts=make_starts(x, y), threads=1).policy) == many
    ).all()


@pytest.mark.slow
def test_solve_with_unequal_action_counts_matches_scipy():
    game = make_random_game(4, (3, 2))

    def vector_field(_, z):
        p, q = z[:3], z[3:]
        u, v = game.payoffs[0] @ q, p @ game.payoffs[1]
        return np.r_[p * (u - p @ u), q * (v - q @ v)]

    expected = solve_ivp(vector_field, (0, 10), [1 / 3] * 3 + [0.5] * 2, rtol=1e-11, atol=1e-13).y[:, -1]
    flow = jl.solve(jl.Match(game, jl.rules.Cross(1)), 10)
    assert_allclose(np.concatenate([array[0, -1] for array in flow.policy]), expected, atol=1e-8)


def test_solve_small_probabilities_keep_relative_accuracy():
    model = jl.Match(jl.Game.symmetric([[1, 1], [0, 0]]), jl.rules.Cross(1), [[0.5, 0.5], [1e-100, 1]])
    flow = jl.solve(model, 230, at=[230])
    assert_allclose(flow.policy[0][0, 0, 1], np.exp(-230), rtol=1e-6)
    assert_allclose(flow.policy[1][0, 0, 0], 1 / (1 + 1e100 * np.exp(-230)), rtol=1e-6)


@pytest.mark.slow
def test_solve_stiff_rates_converges_to_rest_point():
    flow = jl.solve(make_dilemma().replace({"0.rate": 1e-9}), 1e11)
    assert_allclose(get_first_probabilities(flow.policy)[0, -1], SCE, atol=1e-8)


@pytest.mark.slow
def test_solve_max_steps_fails_only_affected_orbit():
    starts = make_starts([0.5, 0.999999, 0.501], [0.5] * 3)
    flow = jl.solve(build_example_1(), 200, at=[10, 200], starts=starts, max_steps=150)
    assert flow.ok.tolist() == [True, False, True] and list(flow.failures) == [1]
    assert "run 1 used up max_steps" in repr(flow)
    full = jl.solve(build_example_1(), 200, at=[10, 200], starts=starts).policy[0]
    full[1, 1] = np.nan
    assert_allclose(flow.policy[0], full, rtol=0, atol=1e-9)  # The orbits of a tile share their steps.


@pytest.mark.slow
def test_solve_divergence_fails_only_affected_orbit():
    model = jl.Match(jl.Game([[1, 0]]), Explosive())
    flow = jl.solve(model, 5, at=[1, 5], starts=make_starts([0.1, 0.5]))
    assert_allclose(flow.policy[0][..., 0], [[0.1, 1 / 6], [0.5, np.nan]], rtol=1e-8)
    assert "not finite" in flow.failures[1] and "round 2" in flow.failures[1]


@pytest.mark.slow
def test_solve_gradient_in_rate_and_start_matches_closed_form():
    def solve_final_probability(rate, x):
        return jl.solve(build_example_1(rate).replace({"0.start": jnp.stack([x, 1 - x])}), 5, at=[5]).policy[1][0, 0, 0]

    with jax.enable_x64(True):
        gradients = jax.jit(jax.vmap(jax.grad(solve_final_probability, (0, 1)), (None, 0)))(1.0, jnp.array([0.8, 0.5]))
    x, y = 0.5741690466, 0.7939389683
    assert_allclose(gradients[0], [5 * 0.6 * y * (1 - y) * (2 * x - 1), 0], atol=1e-8)
    # The centre is a rest point, about which a perturbation rotates at 0.3 radians a round.
    assert_allclose(gradients[1][1], np.sin(1.5), atol=1e-8)


def test_solve_new_values_and_labels_do_not_recompile(compilations):
    jl.solve(make_dilemma(), 10)
    compilations.clear()
    jl.solve(jl.Match(jl.games.matching_pennies(), jl.rules.BushMosteller(0.2, 0.1)), 77, tolerance=1e-6)
    assert not compilations


def test_solve_zero_rounds_or_empty_state_returns_start():
    assert jl.solve(make_dilemma(), 0).policy[0].tolist() == [[[0.5, 0.5]]]
    flow = jl.solve(jl.Match(jl.games.chicken(), jl.rules.Fixed([0.25, 0.75])), 10, band=True)
    assert (flow.policy[1] == [0.25, 0.75]).all() and not flow.std[0].any()


@pytest.mark.parametrize(
    ("model", "arguments", "cause"),
    [
        (make_dilemma(), {"tolerance": 0}, "tolerance"),
        (make_dilemma(), {"record": "actions"}, "record"),
        (make_dilemma(), {"rounds": 1e6, "every": 1, "starts": make_starts(np.zeros(10**6), 0.5)}, "memory"),
        (jl.Match(make_random_game(0, (100, 50)), jl.rules.Cross()), {"band": True}, "limited to 128"),
        (jl.Match(jl.games.chicken(), LastAction()), {}, "vary continuously"),
        (jl.games.chicken(), {}, "Expected a model"),
    ],
)
def test_solve_invalid_argument_raises_input_error(model, arguments, cause):
    with pytest.raises(jl.InputError, match=cause):
        jl.solve(model, **arguments)
