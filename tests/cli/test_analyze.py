import json
from pathlib import Path

import pandas as pd
import pytest


@pytest.mark.slow
def test_analyze_dilemma_prints_summary_and_saves_portrait(command):
    status, output, _ = command("analyze --set rate=0.5 --set aspiration=2 --plot portrait.svg")
    assert status == 0 and Path("portrait.svg").stat().st_size
    for expected_text in ("(0.366, 0.634)", "ends at the SRE (C, C)", "(C, C) 0.008325", "160.7", "Wrote portrait.svg"):
        assert expected_text in " ".join(output.split())


def test_analyze_with_json_reports_every_analysis(command):
    result = json.loads(command("analyze --set rate=0.5 --set aspiration=2 --json")[1])
    assert [point["sce"] for point in result["equilibria"]["points"]] == [True, False]
    assert result["verdict"]["proposition"] == "3(i)" and result["long_run"]
    assert result["lock_in"][0]["probability"] == pytest.approx(8.324766601e-3)


@pytest.mark.slow
def test_analyze_q_learning_reports_only_numerical_rest_points(command):
    result = json.loads(command("analyze --game stag-hunt --rule q-learning --json")[1])
    assert not result["equilibria"]["complete"] and result["equilibria"]["points"]
    assert result["verdict"] is result["long_run"] is None


@pytest.mark.slow
def test_analyze_with_payoff_noise_moves_sce(command):
    status, output, _ = command("analyze --set aspiration=2 --set game.noise=0.5")
    assert status == 0 and "SCE" in output and "noise" in output and "(0.366, 0.634)" not in output


@pytest.mark.slow
def test_analyze_population_saves_rest_points(command):
    assert command("analyze --game chicken --rule cross --population 10 --out points.csv")[0] == 0
    table = pd.read_csv("points.csv", comment="#")
    assert table["0: C"][table["sce"]].tolist() == pytest.approx([0.5])


def test_analyze_with_nash_or_qre_reports_game_alone(command):
    result = json.loads(command("analyze --game stag-hunt --nash --json")[1])
    assert result["complete"] and [point["policy"][0][0] for point in result["points"]] == [0, 0.5, 1]
    assert command("analyze --qre 0:1:2 --out qre.csv")[0] == 0
    assert pd.read_csv("qre.csv", comment="#")["0: C"].tolist() == pytest.approx([0.5, 0.2689414214])


@pytest.mark.parametrize("option", ["--rule cross", "--qre 1", "--plot a.png", "--set rate=0.5"])
def test_analyze_nash_with_ineffective_option_fails(option, command):
    status, _, errors = command(f"analyze --nash {option}")
    assert status == 2 and "--nash" in errors
