import pytest

from jaxlearn.io.values import parse_numbers


@pytest.mark.parametrize(
    ("cells", "decimal", "expected"),
    [(["1,5", "1.200"], None, [1.5, 1200]), (["1,234.5", "−2"], None, [1234.5, -2]), (["1,500"], ",", [1.5])],
)
def test_parse_numbers_with_separators_returns_values(cells, decimal, expected):
    assert parse_numbers(cells, decimal)[0].tolist() == expected
