import jax
import numpy as np
import optax
import pytest

from jaxlearn.fitting.scoring import scoring


@pytest.mark.slow
def test_scoring_under_jit_minimizes_quadratic_within_box():
    optimizer = scoring()
    point = np.zeros((2, 1))
    box = {"lower": -np.ones((2, 1)), "upper": np.ones((2, 1))}
    state = optimizer.init(point)
    update = jax.jit(optimizer.update)
    target = np.array([[0.5], [3.0]])
    for _ in range(8):
        value = ((point - target) ** 2).sum(0) / 2
        updates, state = update(point - target, state, point, value=value, outer=np.eye(2)[..., None], **box)
        point = optax.apply_updates(point, updates)
    np.testing.assert_allclose(state.best_params[:, 0], [0.5, 1], atol=1e-3)
