import pytest

import jaxlearn as jl
from tests.fitting.datasets import Q_LEARNING, simulate_data


@pytest.fixture(scope="session")
def large_data():
    """400 Q-learners with 100 trials each."""
    return simulate_data(Q_LEARNING)


@pytest.fixture(scope="session")
def small_data(large_data):
    """12 Q-learners with 100 trials each."""
    return large_data.select(subject=range(12))


@pytest.fixture(scope="session")
def pooled_fit(small_data):
    return jl.fit(Q_LEARNING, small_data)
