import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.linalg import null_space

from jaxlearn.models.markov_chain import compute_limiting_distribution


def compute_limit(transitions, initial):
    with jax.enable_x64(True):
        return np.asarray(
            jax.jit(compute_limiting_distribution)(np.array(transitions, float), np.array(initial, float))
        )


@pytest.mark.parametrize("state_count", [1, 5, 30])
def test_limiting_distribution_of_ergodic_chain_matches_null_space(state_count):
    transitions = np.random.default_rng(0).dirichlet(np.full(state_count, 0.3), state_count)
    expected = null_space(transitions.T - np.eye(state_count), 1e-10)[:, 0] if state_count > 1 else np.ones(1)
    np.testing.assert_allclose(compute_limit(transitions, np.eye(state_count)[0]), expected / expected.sum(), 1e-10)


def test_limiting_distribution_with_two_closed_classes_weights_them_by_absorption():
    transitions = [[0.5, 0.1, 0.4, 0], [0, 1, 0, 0], [0, 0, 0, 1], [0, 0, 1, 0]]
    np.testing.assert_allclose(compute_limit(transitions, [1, 0, 0, 0]), [0, 0.2, 0.4, 0.4], atol=1e-15)


def test_limiting_distribution_with_rare_transitions_has_accurate_value_and_gradient():
    def compute_first_probability(ratio):
        transitions = jnp.array([[1 - 1e-18 * ratio, 1e-18 * ratio], [1e-18, 1 - 1e-18]])
        return compute_limiting_distribution(transitions, jnp.array([1.0, 0]))[0]

    with jax.enable_x64(True):
        np.testing.assert_allclose(jax.jit(jax.value_and_grad(compute_first_probability))(3.0), [1 / 4, -1 / 16], 1e-10)
