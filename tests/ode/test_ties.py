"""Symmetric starts stay symmetric, also where that state is unstable."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import jaxlearn as jl
from jaxlearn.ode.ties import find_representatives
from tests.ode.closed_forms import make_starts

HAWK_DOVE = jl.Game.symmetric([[1, 7], [3, 4]])


@pytest.mark.slow
def test_solve_and_replicator_keep_identical_players_at_the_mixed_equilibrium():
    for flow in (jl.solve(jl.Match(HAWK_DOVE, jl.rules.Cross(0.1)), 2000), jl.replicator(HAWK_DOVE, 2000)):
        assert_array_equal(*flow.policy)
        assert_allclose(flow.policy[0][0, -1], [0.6, 0.4], atol=1e-8)


@pytest.mark.slow
@pytest.mark.parametrize("rule", [jl.rules.QLearning(0.2, 6), jl.rules.EWA(beta=6)], ids=repr)
def test_solve_keeps_identical_logit_learners_identical(rule):
    flow = jl.solve(jl.Match(HAWK_DOVE, rule), 5000)
    assert_allclose(*flow.policy, atol=1e-12)
    assert 0.5 < flow.policy[0][0, -1, 0] < 0.9


@pytest.mark.slow
def test_solve_ties_only_the_symmetric_starts_among_many():
    first = np.linspace(0.1, 0.9, 300)
    second = np.where(np.arange(300) % 2, first, first + 1e-12)
    flow = jl.solve(jl.Match(HAWK_DOVE, jl.rules.Cross(0.1)), 2000, at=[2000], starts=make_starts(first, second))
    assert_allclose(flow.policy[0][1::2, 0, 0], 0.6, atol=1e-8)
    assert_allclose(flow.policy[0][::2, 0, 0], 0, atol=1e-8)


@pytest.mark.slow
def test_solve_keeps_interchangeable_actions_at_an_unstable_center():
    game = jl.Game.symmetric([[0.7, 0.1, 0.9], [0.9, 0.7, 0.1], [0.1, 0.9, 0.7]])
    assert_allclose(jl.solve(jl.Match(game, jl.rules.Cross(0.9)), 10_000).policy[0][0, -1], 1 / 3, atol=1e-12)


@pytest.mark.slow
def test_solve_gradient_in_one_players_start_sees_the_asymmetry():
    def solve_difference(first):
        model = jl.Match(HAWK_DOVE, jl.rules.Cross(0.1), [jnp.stack([first, 1 - first]), [0.6, 0.4]])
        row, column = jl.solve(model, 20, at=[20]).policy
        return (row - column)[0, 0, 0]

    with jax.enable_x64(True):
        assert_allclose(jax.grad(solve_difference)(0.6), np.exp(20 * 0.1 * 5 * 0.6 * 0.4), rtol=1e-7)


@pytest.mark.slow
@pytest.mark.parametrize("size", [12, 200])
def test_find_representatives_groups_equal_entries_with_close_signatures(size):
    generator = np.random.default_rng(size)
    state, drift = generator.integers(3, size=(2, size, 4)).astype(float)
    noisy_drift = drift + 1e-15 * generator.normal(size=drift.shape)
    with jax.enable_x64(True):
        indices = np.asarray(find_representatives(jnp.array(state), [jnp.array(noisy_drift)], jnp.ones(state.shape)))
    labels = 3 * state + drift
    assert_array_equal(indices[:, None] == indices[None], labels[:, None] == labels[None])


def test_solve_in_float32_ties_identical_players_and_no_others():
    @jax.jit
    def solve_final_probabilities(payoffs, rate):
        model = jl.Match(jl.Game([payoffs, payoffs.T]), [jl.rules.Cross(0.1), jl.rules.Cross(rate)])
        return jnp.stack([policy[0, 0, 0] for policy in jl.solve(model, 3000, at=[3000]).policy])

    for payoffs in np.array([[1, 7], [3, 4]]) + np.random.default_rng(0).uniform(-0.3, 0.3, (30, 2, 2)):
        gains = payoffs[0] - payoffs[1]
        assert_allclose(solve_final_probabilities(payoffs, 0.1), gains[1] / (gains[1] - gains[0]), atol=1e-4)
        assert_allclose(np.sort(solve_final_probabilities(payoffs, 0.100001)), [0, 1], atol=1e-4)
