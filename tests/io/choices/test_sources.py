import pytest

import jaxlearn as jl
from tests.io.examples import (
    DILEMMA,
    FRACTIONAL_DILEMMA,
    PAIR,
    TRIALS,
    TRIALS_CSV,
    assert_same_table,
)


def write_sessions(directory, **texts):
    for name, text in texts.items():
        (directory / f"{name}.csv").write_text(text)
    return [directory / f"{name}.csv" for name in texts]


def test_session_files_keep_separate_subjects_groups_and_decimal_marks(tmp_path):
    paths = write_sessions(
        tmp_path,
        monday="subject,round,action,pair,payoff\n1,1,C,1,1.250\n2,1,D,1,2\n",
        friday="Round;Subject;Pair;Action;Payoff\n1;1;1;D;0,5\n1;2;1;D;3\n",
    )
    table = jl.read_choices(paths, group="pair").to_pandas()
    assert table[["subject", "opponent_action", "payoff", "session"]].values.tolist() == [
        ["friday/1", "D", 0.5, "friday"],
        ["friday/2", "D", 3, "friday"],
        ["monday/1", "D", 1.25, "monday"],
        ["monday/2", "C", 2, "monday"],
    ]
    assert jl.read_choices(paths, block="session").subjects.tolist() == [1, 2]


def test_sources_with_disjoint_rounds_share_subjects():
    data = jl.read_choices([PAIR.query("round == 2"), PAIR.query("round == 1")])
    assert (data.subjects.tolist(), data.action.tolist()) == ([1, 2], [0, 1, 1, 1])


def test_subject_none_makes_each_file_a_subject_with_partners_across_files(tmp_path):
    paths = write_sessions(tmp_path, p2="action,pair\nC,1\nD,1\n", p1="action,pair\nD,1\nD,1\n")
    data = jl.read_choices(paths, subject=None, round=None, group="pair", game=DILEMMA)
    assert (data.subjects.tolist(), data.payoff.tolist()) == (["p1", "p2"], [4, 1, 0, 1])


def test_invalid_file_list_raises_with_cause(tmp_path):
    header = "subject,round,action"
    first, short, wrong = write_sessions(
        tmp_path, a=f"{header},payoff\n1,1,C,3\n", b=f"{header}\n2,1,C\n", c=f"{header},payoff\n3,1,C,x\n"
    )
    cases = {"'payoff' is missing from b": [first, short], "line 2 of c": [first, wrong], "same file": [first, first]}
    for message, paths in (cases | {"empty list": []}).items():
        with pytest.raises(jl.InputError, match=message):
            jl.read_choices(paths)


def test_workbook_with_offset_table_matches_dataframe(tmp_path):
    TRIALS.to_excel(tmp_path / "lab.xlsx", sheet_name="trials", startrow=2, startcol=1, index=False)
    assert_same_table(jl.read_choices(tmp_path / "lab.xlsx"), jl.read_choices(TRIALS))
    with pytest.raises(jl.InputError, match="Unknown sheet"):
        jl.read_choices(tmp_path / "lab.xlsx", sheet="other")


def test_workbook_with_merged_cells_fills_each_row(tmp_path):
    TRIALS.set_index(["subject", "round"]).to_excel(tmp_path / "lab.xlsx", merge_cells=True)
    assert_same_table(jl.read_choices(tmp_path / "lab.xlsx"), jl.read_choices(TRIALS))


def test_gzip_and_stata_files_match_dataframe_and_raise_if_truncated(tmp_path):
    TRIALS.to_csv(tmp_path / "lab.csv.gz")
    TRIALS.astype({"action": "category", "payoff": "float32"}).to_stata(tmp_path / "lab.dta")
    for path in tmp_path.iterdir():
        assert_same_table(
            jl.read_choices(path, game=FRACTIONAL_DILEMMA), jl.read_choices(TRIALS, game=FRACTIONAL_DILEMMA)
        )
        path.write_bytes(path.read_bytes()[:60])
        with pytest.raises(jl.InputError, match="Cannot read"):
            jl.read_choices(path)


def test_cp1252_file_requires_encoding_argument(tmp_path):
    (path := tmp_path / "lab.csv").write_text(TRIALS_CSV.replace("10,", "é,"), "cp1252")
    with pytest.raises(jl.InputError, match="encoding"):
        jl.read_choices(path)
    assert jl.read_choices(path, encoding="cp1252").subjects.tolist() == ["2", "é"]
