"""The caller's solver and controller, generated kernels, and interruption."""

import diffrax
import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

import jaxlearn as jl
from jaxlearn.ode import orbits
from tests.examples import make_random_game
from tests.ode.closed_forms import build_example_1, make_starts

EXAMPLE_1_AT_ROUND_5 = 0.5741690466


@pytest.mark.slow
@pytest.mark.parametrize(
    ("options", "min_error", "max_error"),
    [
        ({"solver": diffrax.Tsit5()}, 0, 1e-8),
        ({"solver": diffrax.Heun(), "controller": diffrax.PIDController(1e-3, 1e-3)}, 1e-6, 1e-2),
    ],
    ids=["solver", "controller"],
)
def test_solve_with_diffrax_options_has_their_accuracy(options, min_error, max_error):
    actual = jl.solve(build_example_1(), 5, **options).policy[0][0, -1, 0]
    assert min_error <= abs(actual - EXAMPLE_1_AT_ROUND_5) < max_error


@pytest.mark.slow
def test_solve_with_constant_euler_steps_matches_numpy():
    model = jl.Match(jl.Game([[1, 0]]), jl.rules.QLearning(0.5, 2))
    options = {"solver": diffrax.Euler(), "controller": diffrax.ConstantStepSize(), "step_size": 2}
    values = np.zeros(2)
    for _ in range(5):
        values += 2 * 0.5 * np.exp(2 * values) / np.exp(2 * values).sum() * ([1, 0] - values)
    assert_allclose(jl.solve(model, 10, at=[10], record="state", **options).state[0][0, 0], values, atol=1e-12)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"solver": "Tsit5"}, "solver must be a diffrax solver"),
        ({"solver": diffrax.Euler()}, "no error estimate"),
        ({"solver": diffrax.KenCarp4()}, "several terms"),
        ({"controller": diffrax.StepTo([0.0, 1.0])}, "controller must be"),
        ({"controller": diffrax.ConstantStepSize()}, "needs step_size"),
        ({"controller": diffrax.PIDController(1e-3, 1e-3), "tolerance": 1e-6}, "tolerance=1e-06 has no effect"),
        ({"step_size": 0}, "step_size"),
        ({"form": "discrete", "solver": diffrax.Tsit5()}, "solver"),
    ],
)
def test_solve_invalid_solver_option_raises_input_error(options, message):
    with pytest.raises(jl.InputError, match=message):
        jl.solve(build_example_1(), 5, **options)


@pytest.mark.slow
def test_solve_gradient_matches_finite_differences():
    game = make_random_game(1, (3, 2))

    def solve_outputs(parameters):
        flow = jl.solve(jl.Match(game, jl.rules.BushMosteller(*parameters)), 30, at=[7, 30])
        return flow.policy[0][0, :, 0]

    point = np.array([0.3, 0.41])
    with jax.enable_x64(True):
        jacobian = jax.jacrev(solve_outputs)(point)
    differences = [(solve_outputs(point + step) - solve_outputs(point - step)) / 2e-4 for step in 1e-4 * np.eye(2)]
    assert_allclose(jacobian, np.transpose(differences), atol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("rule", [jl.rules.Cross(0.5), jl.rules.QLearning()], ids=repr)
def test_solve_on_generated_kernel_matches_xla(rule, kernel_engine, monkeypatch):
    model = jl.Match(make_random_game(2, (2, 3)), rule)
    starts = [make_starts(np.linspace(0, 1, 70))[0], None]
    monkeypatch.setenv("JAXLEARN_ENGINE", "xla")
    expected = jl.solve(model, 300, starts=starts)
    monkeypatch.setenv("JAXLEARN_ENGINE", kernel_engine)
    actual = jl.solve(model, 300, starts=starts)
    assert actual.ok.all()
    assert_allclose(np.concatenate(actual.policy, -1), np.concatenate(expected.policy, -1), atol=1e-7)


@pytest.mark.slow
def test_solve_returns_to_python_between_bounded_calls(monkeypatch):
    """Python handles Ctrl-C only between compiled calls."""
    step_counts = []

    def interrupt(job, orbits, state, records):
        step_counts.append(state.step_count.max())
        raise KeyboardInterrupt

    monkeypatch.setattr(orbits._OrbitJob, "_store_segment", interrupt)
    with pytest.raises(KeyboardInterrupt):
        jl.solve(build_example_1(), 1e9, max_steps=2e9)
    assert 0 < step_counts[0] < 10**5


@pytest.mark.parametrize(
    "rule", [jl.rules.FictitiousPlay(0.1), jl.rules.Tremble(jl.rules.TabularQ(memory=0))], ids=repr
)
def test_solve_gradient_of_discontinuous_drift_raises_input_error(rule):
    model = jl.Match(jl.games.stag_hunt(), rule)
    with pytest.raises(jl.InputError, match="beta=None cannot be differentiated"):
        jax.grad(lambda rate: jl.solve(model.replace(rate=rate), 30).policy[0][0, -1, 0])(0.1)


@pytest.mark.slow
def test_solve_with_implicit_solver_keeps_a_dominant_action_at_zero():
    payoffs = np.random.default_rng(2).random((2, 3, 3))
    payoffs[0] *= 0.9
    payoffs[0, 0] = 1
    model = jl.Match(jl.Game(payoffs), jl.rules.Cross(0.9), [[0, 0.4, 0.6], [0.2, 0.3, 0.5]])
    flow = jl.solve(model, 3000, at=[3000], solver=diffrax.Kvaerno5(), tolerance=1e-6, max_steps=2000)
    assert flow.policy[0][0, 0, 0] == 0
    assert_allclose(flow.policy[0][0, 0], [0, 1, 0], atol=1e-8)


@pytest.mark.slow
def test_solve_orbits_at_different_times_in_one_tile_match_a_single_pass(monkeypatch):
    """A generated kernel that fails midway leaves such orbits to XLA."""
    options = {"rounds": 40, "at": [10, 40], "starts": make_starts([0.8, 0.3], 0.5)}
    expected = jl.solve(build_example_1(), **options).policy[0]
    at_round_5 = jl.solve(build_example_1(), **options | {"at": [5]}, record="state").state
    solve_all = orbits._OrbitJob.solve_all

    def solve_with_head_start(job):
        job.state.position[1] = np.concatenate([state[1, 0] for state in at_round_5])
        job.state.time[1] = 5
        job._uses_model_start[1] = False
        solve_all(job)

    monkeypatch.setattr(orbits._OrbitJob, "solve_all", solve_with_head_start)
    assert_allclose(jl.solve(build_example_1(), **options).policy[0], expected, atol=1e-8)
