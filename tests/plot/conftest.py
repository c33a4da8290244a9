import pytest

from jaxlearn.plot.style import create_figure


@pytest.fixture
def ax():
    return create_figure().subplots()
