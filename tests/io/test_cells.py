"""Text files with error values, unmatched quotes or too many cells, and options of another file type."""

import os

import pytest

import jaxlearn as jl
from jaxlearn.io.adjacency import read_adjacency
from tests.io.examples import HEADER, write_workbook


def test_read_choices_with_error_value_in_csv_raises(tmp_path):
    (path := tmp_path / "lab.csv").write_text("subject,round,action\n1,1,a\n1,2,#REF!\n")
    with pytest.raises(jl.InputError, match=r"line 3.*error value"):
        jl.read_choices(path)


def test_read_game_and_adjacency_with_row_of_error_values_raise(tmp_path):
    path = write_workbook(tmp_path / "game.xlsx", [[None, "L", "R"], ["U", "1, 2", "3, 4"], ["#REF!"] * 3])
    with pytest.raises(jl.InputError, match=r"row 3, column 1.*error value"):
        jl.read_game(path, sheet="data")
    (path := tmp_path / "graph.csv").write_text("0,1\n1,0\n#REF!,#REF!\n")
    with pytest.raises(jl.InputError, match=r"row 3, column 1.*error value"):
        read_adjacency(path, square=False)


def test_read_choices_with_unmatched_quotes_raises(tmp_path):
    (path := tmp_path / "lab.csv").write_text(",".join(HEADER) + '\n1,1,a,3,"hm\n1,2,b,4,\n1,3,a,3,"ok\n')
    with pytest.raises(jl.InputError, match=r"line 2.*closes only on line 4"):
        jl.read_choices(path)


def test_read_choices_with_multiline_cell_keeps_line_numbers(tmp_path):
    (path := tmp_path / "lab.csv").write_text(",".join(HEADER) + '\n1,1,a,3,"one, two\nthree"\n1,2,b,x,\n')
    assert jl.read_choices(path, payoff=None).action.tolist() == [0, 1]
    with pytest.raises(jl.InputError, match="line 4: 'x'"):
        jl.read_choices(path)


@pytest.mark.parametrize(
    ("name", "options"), [("a.csv", {"sheet": 1}), ("a.xlsx", {"delimiter": ";"}), ("a.xlsx", {"encoding": "cp1252"})]
)
@pytest.mark.parametrize("read", [jl.read_choices, jl.read_game])
def test_reader_with_option_of_other_file_type_raises(read, name, options, tmp_path):
    with pytest.raises(jl.InputError, match=f"{next(iter(options))} does not apply"):
        read(write_workbook(tmp_path / name, [HEADER]), **options)


def test_read_choices_with_file_above_size_limits_raises(tmp_path):
    (path := tmp_path / "lab.csv").write_text("," * 30_000 + "1,2\n" * 30_000)
    with pytest.raises(jl.InputError, match="cells, which is the limit"):
        jl.read_choices(path)
    os.truncate(path, 2**31 + 1)
    with pytest.raises(jl.InputError, match="bytes, which is the limit"):
        jl.read_choices(path)
