import numpy as np
import pytest

from jaxlearn.markov.axis import Axis


def test_interpolation_over_forty_orders_of_magnitude_keeps_relative_accuracy():
    axis = Axis(256, 17, (1e-3, 0.1))
    x = np.linspace(0, 1, 101)
    values = axis.build_interpolation_matrix(np.stack([x, 1 - x], 1)) @ np.exp(-92 * axis.nodes[:, 0])
    assert values / np.exp(-92 * x) == pytest.approx(1, rel=1e-7)
