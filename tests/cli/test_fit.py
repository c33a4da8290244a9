import json
import sys
from pathlib import Path

import pandas as pd
import pytest

import jaxlearn as jl

GAME = jl.games.prisoners_dilemma()
# Labels that matplotlib or a spreadsheet would interpret.
SPECIAL_SUBJECT_LABELS = ["$x_1", "=1+1", "_a", "b"]


@pytest.fixture
def lab_choices(tmp_path):
    frame = jl.simulate_choices(jl.Match(GAME, jl.rules.QLearning(0.3, 1)), 100, 4).to_pandas()
    frame = frame.assign(subject=frame["subject"].map(SPECIAL_SUBJECT_LABELS.__getitem__)).drop(
        columns=["role", "session"]
    )
    frame.to_csv(tmp_path / "lab.csv", index=False)
    return jl.read_choices(frame, game=GAME)


@pytest.mark.slow
def test_fit_matches_library_and_escapes_labels(command, lab_choices):
    line = "fit lab.csv --game prisoners-dilemma --rule q-learning --by subject"
    status, output, _ = command(f"{line} --json --out fit.csv --plot fit.png")
    expected = jl.fit(jl.rules.QLearning(), lab_choices, by="subject")
    assert status == 0 and json.loads(output)["log_likelihood"] == pytest.approx(expected.log_likelihood)
    assert [row["subject"] for row in json.loads(output)["table"]] == SPECIAL_SUBJECT_LABELS
    assert pd.read_csv("fit.csv")["subject"].tolist() == ["$x_1", "'=1+1", "_a", "b"]
    assert "=1+1" in command(line)[1]
    ax = jl.plot.profile(expected, "rate", group="$x_1")
    ax.figure.canvas.draw()
    assert ax.get_title() == r"\$x_1" and ax.lines[0].get_ydata().max() == 0


@pytest.mark.slow
def test_fit_with_set_and_bound_estimates_only_free_parameter(command, lab_choices):
    _, output, _ = command("fit lab.csv --rule q-learning --set beta=1 --bound rate=:0.05 --bootstrap 20 --json")
    assert json.loads(output)["parameters"] == {"rate": 0.05}


@pytest.mark.slow
def test_compare_matches_library(command, lab_choices):
    line = "compare lab.csv --game prisoners-dilemma --rule cross,q-learning"
    status, output, _ = command(f"{line} --plot c.svg --estimates e.xlsx --out t.tex --json")
    assert status == 0 and json.loads(output)["table"][0]["rule"] == "q-learning"
    expected = jl.compare({"cross": jl.rules.Cross(), "q-learning": jl.rules.QLearning()}, lab_choices)
    assert pd.read_excel("e.xlsx", engine="openpyxl")["lower"].tolist() == pytest.approx(
        expected.estimates["lower"].tolist()
    )
    assert command(line)[1] == f"{expected}\n"


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("fit none.csv", "no file"),
        ("fit lab.csv --action choice", "Unknown column 'choice'"),
        ("fit lab.csv --round t --subject who", "with --subject and --round; perhaps --subject subject --round round."),
        ("fit lab.csv --game chicken", "contradicts the game"),
        ("fit lab.csv --set rat=1", "Did you mean 'rate'"),
        ("fit lab.csv --bound rate=1", "LOW:HIGH"),
        ("compare lab.csv --rule ewa", "foregone"),
        ("compare lab.csv --payoff none", "needs payoffs"),
    ],
)
def test_fit_or_compare_with_invalid_input_prints_one_message(command, lab_choices, line, message):
    status, output, errors = command(line)
    assert (status, output, errors.count("\n")) == (2, "", 1) and message in errors


def test_fit_passes_reader_options_to_read_choices(command, monkeypatch):
    for name in ("a.csv", "b.csv"):
        Path(name).write_text("action,gain,loss,late,x,y\nsafe,3,0,0,3,9\nrisky,9,-1,0,3,8\n0,0,0,1,,\n")
    received_choices = []
    monkeypatch.setattr(
        jl, "fit", lambda rule, data, *arguments, **options: received_choices.append(data) or sys.exit(0)
    )
    options = "--subject none --round none --payoff gain,loss --missed late --foregone safe=x,risky=y --group none"
    assert command(f"fit a.csv b.csv {options}")[0] == 0
    (data,) = received_choices
    assert (data.subjects.tolist(), data.action[:3].tolist(), data.payoff[:2].tolist()) == (
        ["a", "b"],
        [1, 0, -1],
        [3, 8],
    )
    assert data.foregone[:2].tolist() == [[9, 3], [8, 3]]


def test_by_with_several_labels_fits_each_combination(command, lab_choices):
    lab_choices.to_pandas().assign(half=lambda frame: 1 + (frame["round"] > 50)).to_csv("halves.csv", index=False)
    options = "halves.csv --game prisoners-dilemma --block half --rule q-learning --json"
    data = jl.read_choices("halves.csv", game=GAME, block="half")
    expected = jl.fit(jl.rules.QLearning(), data, "rate", by=["subject", "block"])
    rows = json.loads(command(f"fit {options} --free rate --by subject,block")[1])["table"]
    assert [(row["subject"], row["block"]) for row in rows] == expected.table.index.tolist()
    assert [row["rate"] for row in rows] == pytest.approx(expected.parameters["rate"])
    report = json.loads(command(f"compare {options} --free rate --holdout 0 --by subject --by block")[1])
    assert report["by"] == ["subject", "block"]
    assert [row["estimate"] for row in report["estimates"]] == pytest.approx(expected.parameters["rate"])


@pytest.mark.slow
def test_fit_hierarchical_json_includes_population_correlation(command):
    values = {"rate": [0.05, 0.6] * 4, "beta": [0.3, 0.3, 2, 2] * 2}
    data = jl.simulate_choices(jl.Match(GAME, jl.rules.QLearning()), 100, 8, values)
    data.to_pandas().to_csv("mixed.csv", index=False)
    output = command("fit mixed.csv --game prisoners-dilemma --rule q-learning --hierarchical --json")[1]
    expected = jl.fit(jl.rules.QLearning(), data, hierarchical=True).correlation
    pd.testing.assert_frame_equal(pd.DataFrame(json.loads(output)["correlation"]), expected)
    assert abs(expected.loc["rate", "beta"]) < 1
