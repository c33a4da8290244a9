import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import jaxlearn as jl
from tests.examples import make_dilemma


@pytest.mark.slow
def test_simulate_with_json_prints_only_library_result(command):
    status, output, _ = command("simulate --set rate=1/2 --set aspiration=2 --rounds 20 --runs 1e2 --json --out a.csv")
    expected = jl.simulate(make_dilemma(), 20, 100).policy[0]
    assert status == 0
    np.testing.assert_allclose(json.loads(output)["mean"][0], expected.mean(0), atol=1e-6)
    assert len(pd.read_csv("a.csv")) == 100 * 21 * 4


@pytest.mark.slow
def test_simulate_applies_settings_to_rules_trembles_game_and_start(command):
    _, output, _ = command(
        "simulate --game borgers_sarin_4 --rule bush-mosteller --rule fixed --set redistribution=random --runs 1 "
        "--set 0.epsilon=0.1 --set probabilities=0.7 --set game.left=2 --set 0.start=0.2,0.3,0.5 --plot a.svg"
    )
    assert "(left 2, right 0.25)" in output
    assert "redistribution='random'), epsilon=0.1) from (0.2, 0.3, 0.5)" in output
    assert "nature: Fixed(probabilities=[0.7, 0.3" in output
    assert "<svg" in Path("a.svg").read_text()
