"""The factorized sum over branches, against the direct sum."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

import jaxlearn as jl
from jaxlearn.compiler.factorization import sum_over_branches
from jaxlearn.compiler.jaxpr_ir import Program
from jaxlearn.models.expectation import compute_drift_term, get_drift_draw_sizes
from jaxlearn.ode.state_vector import StateVectorizer, flatten_state
from tests.examples import make_random_game
from tests.ode.closed_forms import make_starts

BATCH_SIZE = 3


class ManyPrimitives(jl.Rule):
    """Indexes, sorts, divides, reshapes and sums values that depend on both the branch and the state."""

    def init(self, seat):
        return jnp.zeros((2, seat.n_actions))

    def policy(self, state, seat):
        return jax.nn.softmax(state.sum(0))

    def increment(self, state, obs, seat):
        errors = obs.foregone[None] - state
        chosen_error = (obs.chosen[None] * errors).sum(1, keepdims=True) / (2 + state[0, obs.chosen.argmax()])
        selected = jnp.where(obs.chosen[:, None] > 0, -state.T, obs.payoff).T
        return (
            chosen_error
            + selected
            - jnp.sort(errors.ravel()).reshape(errors.shape) * jnp.ones(3).sum()
            + obs.others[0][0]
        )


class ImportanceWeighted(jl.Rule):
    """Divides by the chosen action's probability, so its increment is NaN on a branch of probability 0."""

    def init(self, seat):
        return seat.start

    def policy(self, p, seat):
        return p

    def increment(self, p, obs, seat):
        return obs.payoff * (obs.chosen - p) * p.prod() / (obs.chosen @ p)


def compute_both_drifts(model, positions):
    """The drift at each column of `positions`, factorized and by direct summation."""
    model = model.cast()
    space = StateVectorizer.from_model(model)

    def compute_term(branch, position):
        return compute_drift_term(model, space.unflatten_state(position), branch)

    factorized = jax.vmap(flatten_state, -1)(sum_over_branches(compute_term, get_drift_draw_sizes(model), positions))
    return factorized, jax.vmap(lambda position: space.compute_drift(model, position), -1)(positions)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("game", "rules"),
    [
        (make_random_game(0, (7, 17), -1, 1), [jl.rules.BushMosteller(0.5, habituation=0.1), jl.rules.EWA()]),
        (make_random_game(1, (3, 3), -1, 1), [jl.rules.BushMosteller(redistribution="random"), ManyPrimitives()]),
        (jl.games.with_noise(make_random_game(2, (2, 1, 3)), 0.3), jl.rules.Tremble(jl.rules.QLearning(loss_rate=0.3))),
    ],
)
def test_sum_over_branches_equals_direct_drift(game, rules):
    model = jl.Match(game, rules)
    with jax.enable_x64(True):
        positions = np.random.default_rng(0).random(
            (jax.eval_shape(StateVectorizer.from_model, model).size, BATCH_SIZE)
        )
        assert_allclose(*jax.jit(compute_both_drifts)(model, positions), rtol=1e-11, atol=1e-14)


@pytest.mark.parametrize(
    ("rule", "max_size"), [(jl.rules.Cross(), 60), (jl.rules.QLearning(), 60), (jl.rules.BushMosteller(), 900)]
)
def test_sum_over_branches_for_large_game_has_small_intermediates(rule, max_size):
    model = jl.Match(make_random_game(0, (30, 30)), rule)
    program = Program(
        jax.make_jaxpr(lambda positions: compute_both_drifts(model, positions)[0])(np.zeros((60, BATCH_SIZE)))
    )
    results = [operation.outputs[0] for operation in program.loop_operations]
    assert max(result.aval.size for result in results if result.is_varying) <= max_size * BATCH_SIZE


@pytest.mark.slow
def test_solve_with_many_starts_equals_single_start():
    model = jl.Match(make_random_game(1, (4, 5), -1, 1), jl.rules.BushMosteller(0.5))
    starts = [np.random.default_rng(0).dirichlet(np.ones(4), 3), None]
    single = jl.solve(model.replace({"0.start": starts[0][2]}), 20, at=[20])
    assert_allclose(jl.solve(model, 20, at=[20], starts=starts).policy[1][2], single.policy[1][0], atol=1e-10)


@pytest.mark.slow
def test_solve_with_many_starts_ignores_nan_on_impossible_branches():
    initial_probabilities = np.linspace(0, 1, 1024)
    flow = jl.solve(
        jl.Match(jl.Game([[1, 0]]), ImportanceWeighted()), 2, at=[2], starts=make_starts(initial_probabilities)
    )
    assert flow.ok.all() and not flow.failures
    final_probabilities = flow.policy[0][:, 0, 0]
    assert final_probabilities[[0, -1]].tolist() == [0, 1]

    def compute_time(p):
        """The integral of 1 / (p (1 - p)**2)."""
        return np.log(p / (1 - p)) + 1 / (1 - p)

    assert_allclose(compute_time(final_probabilities[1:-1]) - compute_time(initial_probabilities[1:-1]), 2, atol=1e-6)
