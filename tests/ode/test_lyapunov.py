"""Lyapunov exponents, against closed forms and products of Jacobians in NumPy."""

import json

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import softmax

import jaxlearn as jl
from tests.examples import make_dilemma
from tests.ode.closed_forms import make_starts


def compute_ewa_exponent(payoffs, phi, beta, round_count):
    """For `Q' = phi Q + payoffs @ softmax(beta Q_other)`, over the last four fifths of the rounds."""
    matrices = np.array([payoffs[0], payoffs[1].T])
    values = np.zeros(matrices.shape[:2])
    tangent = np.random.default_rng(1).normal(size=values.shape)
    logs = []
    for _ in range(round_count):
        policy = softmax(beta * values, 1)
        policy_tangent = beta * policy * (tangent - (policy * tangent).sum(1, keepdims=True))
        values = phi * values + np.matvec(matrices, policy[::-1])
        tangent = phi * tangent + np.matvec(matrices, policy_tangent[::-1])
        logs.append(np.log(np.linalg.norm(tangent)))
        tangent /= np.linalg.norm(tangent)
    return np.mean(logs[round_count // 5 :])


@pytest.mark.slow
@pytest.mark.parametrize(("form", "convert"), [("continuous", lambda rate: rate), ("discrete", np.log1p)])
def test_exponent_at_rest_points_is_largest_eigenvalue_inside_simplices(form, convert):
    """The players coordinate. From the unstable mixed point they stay there, and otherwise they reach a corner."""
    model = jl.Match(jl.Game([np.eye(2), np.eye(2)]), jl.rules.Cross(0.5))
    actual = jl.compute_lyapunov(model, 5000, form=form, starts=make_starts([0.5, 0.8], [0.5, 0.7]))
    assert_allclose(actual, convert(np.array([0.25, -0.5])), rtol=1e-6)


@pytest.mark.slow
def test_discrete_exponent_on_heteroclinic_cycle_is_not_positive():
    model = jl.Match(jl.Game([np.eye(2), 1 - np.eye(2)]), jl.rules.Cross(0.5), make_starts(0.6, 0.5))
    assert jl.compute_lyapunov(model, 100_000, form="discrete", burn_in=0) < 1e-3


@pytest.mark.slow
def test_sweep_over_random_games_matches_numpy():
    model = jl.Match(jl.games.RandomEnsemble(50, -0.5), jl.rules.EWA(delta=1, rho=0, beta=0.3))
    result = jl.sweep(model, {"game.seed": [0, 1], "phi": [0.7, 0.99]}, 5000, method="lyapunov", form="discrete")
    games = [jl.games.RandomEnsemble(50, -0.5, seed) for seed in (0, 1)]
    expected = np.array([[compute_ewa_exponent(game.payoffs, phi, 0.3, 5000) for phi in (0.7, 0.99)] for game in games])
    assert expected.max() > 0.005
    assert_allclose(result["lyapunov"][:, 0], expected[:, 0], atol=5e-4)
    assert_allclose(result["lyapunov"][:, 1], expected[:, 1], atol=3e-3)
    assert result["ok"].all()


@pytest.mark.slow
def test_sweep_command_prints_and_plots_exponents(command, tmp_path):
    line = (
        "sweep --game random-ensemble --set game.action_count=2 --rule ewa --set beta=0 --set rho=0 --method lyapunov"
    )
    line += " --form discrete --vary phi=0.5,0.9 --vary game.seed=0,1"
    assert_allclose(json.loads(command(f"{line} --json")[1])["lyapunov"], np.log([[0.5, 0.5], [0.9, 0.9]]))
    status, output, _ = command(f"{line} --plot exponents.png --out exponents.csv")
    assert status == 0 and "Lyapunov exponent" in output and "-0.693" in output
    assert (tmp_path / "exponents.png").exists()


@pytest.mark.parametrize("arguments", [{"form": "map"}, {"rounds": 0}, {"burn_in": 1000}])
def test_compute_lyapunov_invalid_argument_raises_input_error(arguments):
    with pytest.raises(jl.InputError, match=next(iter(arguments))):
        jl.compute_lyapunov(make_dilemma(), **arguments)


@pytest.mark.parametrize("arguments", [{"form": "discrete"}, {"method": "lyapunov", "every": 10}])
def test_sweep_argument_without_effect_raises_input_error(arguments):
    with pytest.raises(jl.InputError, match="has no effect"):
        jl.sweep(make_dilemma(), **arguments)
