import numpy as np
import pytest

import jaxlearn as jl
from tests.io.examples import (
    FRACTIONAL_DILEMMA,
    GAMBLES,
    TRIALS,
    TRIALS_CSV,
    assert_same_table,
)

CSV_VARIANTS = {
    "cases and spaces": TRIALS_CSV.replace("2,1,C,C", "2 ,1, C,c ").replace("opponent_action", " Opponent Action"),
    "semicolons": TRIALS_CSV.replace(",", ";").replace(".", ","),
    "tabs": TRIALS_CSV.replace(",", "\t"),
    "bom and crlf": "\ufeff" + TRIALS_CSV.replace("\n", "\r\n"),
    "empty rows": TRIALS_CSV.replace("\n", "\n\n,,,,\n"),
    "title": "Session 3, lab B\n\n" + TRIALS_CSV,
    "repeated header": TRIALS_CSV.replace("10,1", TRIALS_CSV.splitlines()[0] + "\n10,1"),
    "total": TRIALS_CSV + "Total,,,,7.5\n",
    "not available": TRIALS_CSV.replace(",,D,", ",NA,D,NA"),
    "dollars": TRIALS_CSV.replace("3.5", "$3.50").replace(",4", ",$4.00"),
    "euros": TRIALS_CSV.replace(",", ";").replace("3.5", "3,50 €"),
    "words": TRIALS_CSV.replace("2,1,C", "2,1,Cooperate"),
}


def test_subject_label_prints_without_thousands_separator(tmp_path):
    data = jl.read_choices(GAMBLES)
    jl.save(data, tmp_path / "trials.tex")
    for text in (str(data), data._repr_html_(), (tmp_path / "trials.tex").read_text()):
        assert "1001" in text and "1,001" not in text


def test_read_choices_with_dataframe_encodes_trials():
    data = jl.read_choices(TRIALS[::-1], game=FRACTIONAL_DILEMMA)
    assert (data.subjects.tolist(), data.n_trials, data.n_missed) == ([2, 10], 3, 1)
    assert (data.action.tolist(), data.others.tolist()) == ([0, 1, 0, -1], [0, 0, 1, 1])
    np.testing.assert_array_equal(
        jl.read_choices(TRIALS.drop(columns="payoff"), game=FRACTIONAL_DILEMMA).payoff, [3.5, 4, 0, np.nan]
    )
    assert_same_table(jl.read_choices(data.to_pandas(), game=FRACTIONAL_DILEMMA), data)
    assert_same_table(jl.read_choices(TRIALS.set_index(["subject", "round"]), game=FRACTIONAL_DILEMMA), data)


@pytest.mark.parametrize("text", CSV_VARIANTS.values(), ids=CSV_VARIANTS)
def test_read_choices_with_csv_variant_matches_dataframe(tmp_path, text):
    (path := tmp_path / "lab.csv").write_bytes(text.encode())
    assert_same_table(jl.read_choices(path, game=FRACTIONAL_DILEMMA), jl.read_choices(TRIALS, game=FRACTIONAL_DILEMMA))


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("round", "period", "Unknown column 'round'.*round="),
        ("2,2,D", "2,2,X", "'action', line 3: 'X' is an unknown action"),
        ("2,2,D", "2,1,D", "Subject 2 has round 1 twice, in line 2 and line 3"),
        ("C,4", "C,5", "'payoff', line 3: '5' contradicts the game, which pays player 0 4 for D against C"),
        ("3.5\n2,2,D,C,4", "$3.5\n2,2,D,C,€4", "line 2.*not a number"),
        ("C,4", "C,four", "line 3: 'four' is not a number"),
        ("3.5", '"3,500"', "line 2.*decimal"),
        ("10,1", ",1", "'subject', line 4"),
        ("payoff", "action", "2 columns called 'action'"),
    ],
)
def test_read_choices_with_invalid_cell_names_column_and_line(tmp_path, old, new, message):
    (path := tmp_path / "lab.csv").write_text(TRIALS_CSV.replace(old, new))
    with pytest.raises(jl.InputError, match=message):
        jl.read_choices(path, game=FRACTIONAL_DILEMMA)
