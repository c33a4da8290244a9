import pytest

import jaxlearn as jl


def test_read_choices_with_row_wider_than_header_raises(tmp_path):
    (path := tmp_path / "lab.csv").write_text("subject,round,action,payoff\n1,1,a,3\n1,2,b,3,5\n")
    with pytest.raises(jl.InputError, match="Line 3 has more cells"):
        jl.read_choices(path)
    path.write_text("subject,round,action,payoff,\n1,1,a,3,\n1,2,b,3,a note in an unnamed column\n")
    assert jl.read_choices(path).payoff.tolist() == [3, 3]


def test_read_choices_with_unnamed_row_name_column_raises(tmp_path):
    (path := tmp_path / "lab.txt").write_text('"subject" "round" "action"\n"1" 7 1 "C"\n"2" 7 2 "D"\n')
    with pytest.raises(jl.InputError, match="line 1 has 3 names"):
        jl.read_choices(path)
