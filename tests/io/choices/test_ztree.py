import numpy as np
import pytest

import jaxlearn as jl
from tests.io.examples import (
    DILEMMA,
    FRACTIONAL_DILEMMA,
    assert_same_table,
    write_ztree,
)


def test_ztree_with_header_per_period_reads_treatment(tmp_path):
    lines = ["1 globals Period N", "1 globals 1 2", "1 subjects Period Subject Group", "1 subjects 1 1 1"]
    for period, (first, second) in enumerate(["CD", "DD"], 1):
        lines += ["2 subjects Period Subject Group Choice"]
        lines += [f"2 subjects {period} 1 1 {first}", f"2 subjects {period} 2 1 {second}"]
    (path := tmp_path / "z.xls").write_text("".join(f"day {line} \n".replace(" ", "\t") for line in lines))
    data = jl.read_choices(path, format="ztree", treatment=2, action="Choice", game=FRACTIONAL_DILEMMA)
    assert data.payoff.tolist() == [0, 1, 4, 1]
    assert_same_table(jl.read_choices(path, action="Choice", game=FRACTIONAL_DILEMMA), data)


def test_public_ztree_file_matches_its_payoff_formula(data_directory):
    columns = {"action": "Action", "opponent_action": "oAction", "payoff": "EarningGame"}
    table = jl.read_choices(data_directory / "ztree.xls", format="ztree", treatment=2, **columns).to_pandas()
    assert len(table) == 22 * 14
    assert np.isnan(jl.read_choices(data_directory / "ztree.xls").payoff).all(), "its Profit is all zeros"
    assert (table["payoff"] == 100 - table["action"].astype(int) + 3 * table["opponent_action"].astype(int)).all()


@pytest.mark.parametrize("chat", [b'"so what', "grüß dich".encode("cp1252")], ids=["quote", "cp1252"])
def test_ztree_chat_does_not_affect_subjects_table(chat, tmp_path):
    path = write_ztree(tmp_path / "s.xls", [[(1, "C", 0), (1, '"D"', 4)]] * 4, chat)
    assert jl.read_choices(path, action="Choice", game=DILEMMA).payoff.tolist() == [0] * 4 + [4] * 4


def test_ztree_with_invalid_bytes_in_used_column_raises(tmp_path):
    path = write_ztree(tmp_path / "s.xls", [[(1, "grün", 1), (1, "rot", 4)]])
    path.write_bytes(path.read_bytes().decode().encode("cp1252"))
    with pytest.raises(jl.InputError, match=r"'Choice', line 4.*cp1252"):
        jl.read_choices(path, action="Choice")
    assert jl.read_choices(path, action="Choice", encoding="cp1252").actions == ("grün", "rot")


def test_ztree_session_files_are_concatenated(tmp_path):
    paths = [write_ztree(tmp_path / f"s{i}.xls", [[(1, "C", 0), (1, other, 0)]]) for i, other in enumerate("CD")]
    data = jl.read_choices(paths, action="Choice", treatment=1, game=DILEMMA)
    assert (data.subjects.tolist(), data.payoff.tolist()) == (["s0/1", "s0/2", "s1/1", "s1/2"], [3, 3, 0, 4])
