"""Workbook cells that hold an error value or a formula."""

import pytest
import xlsxwriter

import jaxlearn as jl
from tests.io.examples import (
    HEADER,
    write_workbook,
)


@pytest.mark.parametrize("column", ["action", "payoff"])
@pytest.mark.parametrize(
    ("value", "message"), [("#REF!", "error value"), ("#DIV/0!", "error value"), ("=1+2", "no stored result")]
)
def test_read_choices_with_error_value_in_used_column_raises(column, value, message, tmp_path):
    row = dict(zip(HEADER, [1, 2, "b", 4, None])) | {column: value}
    path = write_workbook(tmp_path / "lab.xlsx", [HEADER, [1, 1, "a", 3], list(row.values())])
    with pytest.raises(jl.InputError, match=f"'{column}', line 3.*{message}"):
        jl.read_choices(path, sheet="data")


def test_read_choices_with_unused_error_value_or_na_marker_succeeds(tmp_path):
    path = write_workbook(tmp_path / "lab.xlsx", [HEADER, [1, 1, "a", 3, "#REF!"], [1, 2, "#N/A", 4, "=1+2"]])
    assert jl.read_choices(path, sheet=1).action.tolist() == [0, -1]


def test_read_choices_with_formula_requires_stored_result(tmp_path):
    def read_formula(**result):
        with xlsxwriter.Workbook(tmp_path / "lab.xlsx") as book:
            sheet = book.add_worksheet()
            sheet.write_row(0, 0, HEADER)
            sheet.write_row(1, 0, [1, 1, "a"])
            sheet.write_formula(1, 3, "=1+2", **result)
        return jl.read_choices(tmp_path / "lab.xlsx").payoff.tolist()

    assert read_formula(value=3) == [3]
    with pytest.raises(jl.InputError, match="no stored result"):
        read_formula()
