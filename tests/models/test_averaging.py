import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.integrate import solve_ivp
from scipy.special import softmax

import jaxlearn as jl
from jaxlearn.rules import Cross, MemoryOne, TabularQ

DILEMMA = jl.games.prisoners_dilemma(temptation=5)
SOFTMAX_RULE = TabularQ(rate=0.01, discount=0.9, beta=1.0, initial=25.0)
AGAINST_TIT_FOR_TAT = jl.Match(DILEMMA, [SOFTMAX_RULE, MemoryOne("tit-for-tat")])


def compute_stationary_distribution(transitions):
    return np.linalg.lstsq(
        np.r_[transitions.T - np.eye(len(transitions)), np.ones((1, len(transitions)))],
        np.eye(len(transitions) + 1)[-1],
    )[0]


def compute_reference_motion(table):
    """The drift of `SOFTMAX_RULE` against tit for tat, and its cooperation. Profile (a, b) leads to state `2 a + b`."""
    policy = softmax(table, 1)
    transitions = np.zeros((4, 4))
    errors = np.zeros((4, 2))
    for state, action in itertools.product(range(4), range(2)):
        next_state = 2 * action + state // 2
        transitions[state, next_state] = policy[state, action]
        target = DILEMMA.payoffs[0][action, state // 2] + 0.9 * table[next_state].max()
        errors[state, action] = target - table[state, action]
    weights = compute_stationary_distribution(transitions)
    return 0.01 * weights[:, None] * policy * errors, weights @ policy[:, 0]


@pytest.mark.slow
def test_solve_with_noisy_win_stay_lose_shift_gives_reference_cooperation():
    model = jl.Match(jl.games.prisoners_dilemma(), MemoryOne("win-stay-lose-shift", error=0.01))
    np.testing.assert_allclose(jl.solve(model, 1).policy[0][0, :, 0], 0.9706, atol=5e-5)


@pytest.mark.slow
def test_solve_against_tit_for_tat_matches_scipy_and_reference_cooperation():
    rounds = [2000, 20_000]
    solution = solve_ivp(
        lambda _, vector: compute_reference_motion(vector.reshape(4, 2))[0].ravel(),
        (0, rounds[-1]),
        np.full(8, 25.0),
        t_eval=rounds,
        rtol=1e-10,
    )
    expected = [compute_reference_motion(vector.reshape(4, 2))[1] for vector in solution.y.T]
    cooperation = jl.solve(AGAINST_TIT_FOR_TAT, rounds[-1], at=rounds).policy[0][0, :, 0]
    np.testing.assert_allclose(cooperation, expected, atol=1e-4)
    assert cooperation[-1] == pytest.approx(0.748, abs=0.01)


@pytest.mark.slow
def test_equilibria_against_tit_for_tat_are_roots_of_reference_drift():
    points = jl.equilibria(AGAINST_TIT_FOR_TAT, tries=64)
    assert points
    for point in points:
        drift, cooperation = compute_reference_motion(point.state[0].values)
        np.testing.assert_allclose(drift, 0, atol=1e-12)
        np.testing.assert_allclose(point.policy[0][0], cooperation)


@pytest.mark.slow
def test_drift_and_covariance_in_stochastic_game_match_enumeration():
    rng = np.random.default_rng(0)
    payoffs = rng.random((2, 3, 2, 3, 3))
    transitions = rng.dirichlet(np.ones(3), (3, 2, 3))
    starts = [rng.dirichlet(np.ones(count)) for count in (2, 3)]
    weights = compute_stationary_distribution(np.einsum("a,b,sabt->st", *starts, transitions))
    probabilities = np.einsum("s,a,b,sabt->sabt", weights, *starts, transitions).ravel()
    increments = [
        np.concatenate(
            [
                0.5 * payoffs[player, *branch] * (np.eye(len(start))[branch[1 + player]] - start)
                for player, start in enumerate(starts)
            ]
        )
        for branch in np.ndindex(transitions.shape)
    ]
    model = jl.Match(jl.StochasticGame(payoffs, transitions), Cross(0.5), starts)
    np.testing.assert_allclose(np.concatenate(jl.drift(model)), probabilities @ increments, atol=1e-14)
    expected = np.cov(increments, rowvar=False, aweights=probabilities, ddof=0)
    np.testing.assert_allclose(jl.covariance(model), expected, atol=1e-14)


@pytest.mark.slow
def test_ode_sweep_over_transition_parameter_matches_closed_form_and_has_no_band():
    class StateFollower(jl.rules.Fixed):
        def policy(self, state, seat):
            return jnp.where(seat.game_state == 0, jnp.array([1.0, 0]), jnp.array([0, 1.0]))

    collapse = np.array([0.1, 0.5])
    model = jl.Match(jl.games.ecological_public_good(), StateFollower())
    result = jl.sweep(model, {"game.collapse": collapse}, rounds=1, method="ode")
    np.testing.assert_allclose(result["mean"][:, 0, 0, 0], collapse / (collapse + 0.1))
    assert result["std"].isnull().all()


@pytest.mark.slow
def test_solve_without_learning_gives_limit_from_first_round():
    model = jl.Match(DILEMMA, [MemoryOne("grim-trigger", first=0.3), MemoryOne("grim-trigger", first=0.5)])
    np.testing.assert_allclose(jl.solve(model, 1).policy[0][0, -1, 0], 0.15)


@pytest.mark.slow
def test_drift_gradient_matches_finite_difference():
    def compute_drift(beta):
        model = jl.Match(jl.games.ecological_public_good(), TabularQ(memory=0, beta=1.0)).replace(beta=beta)
        return jl.drift(model)[0].values[1, 0]

    with jax.enable_x64(True):
        gradient = jax.jit(jax.grad(compute_drift))(0.05)
    np.testing.assert_allclose(gradient, (compute_drift(0.050001) - compute_drift(0.049999)) / 2e-6, rtol=1e-6)


@pytest.mark.parametrize(
    ("model", "arguments", "message"),
    [
        (AGAINST_TIT_FOR_TAT, {"band": True}, "environment state correlates"),
        (jl.Match(DILEMMA, TabularQ(memory=5)), {}, "1,024 environment states"),
        (
            jl.Match(jl.games.ecological_public_good(collapse=0, recovery=0, start=None), TabularQ(memory=0)),
            {},
            "2 closed classes",
        ),
    ],
)
def test_solve_with_unsupported_environment_raises_input_error(model, arguments, message):
    with pytest.raises(jl.InputError, match=message):
        jl.solve(model, **arguments)


def test_replicator_with_stochastic_game_raises_input_error():
    with pytest.raises(jl.InputError, match="one state"):
        jl.replicator(jl.games.ecological_public_good())
