import json
from pathlib import Path

import numpy as np
import pytest

import jaxlearn as jl

RULE = jl.rules.BushMosteller()


CHICKEN = jl.games.chicken()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("line", "model"),
    [
        ("--game chicken --population 3,4 --matching everyone", jl.Population(CHICKEN, RULE, (3, 4), None, "everyone")),
        (
            "--game chicken --matching graph.csv",
            jl.Population(CHICKEN, RULE, matching=[[0, 1, 0], [1, 0, 2.5], [0, 2.5, 0]]),
        ),
        (
            "--game chicken --set game.noise=0.5 --change 3=stag-hunt --set game.1.reward=9",
            jl.Match(jl.games.with_noise(jl.games.changing(CHICKEN, {3: jl.games.stag_hunt(reward=9)}), 0.5), RULE),
        ),
        (
            "--game bernoulli-bandit --set game.arms=0.1,0.2,0.3 --set game.arm1=0.9 --change 2=bernoulli-bandit "
            "--set game.1.arms=1,0,0.5",
            jl.Match(jl.games.changing(jl.games.bernoulli_bandit([0.1, 0.9, 0.3]), {2: [[1, 0, 0.5]]}), RULE),
        ),
    ],
)
def test_scenario_options_build_equivalent_library_model(line, model, command):
    Path("graph.csv").write_text("My graph\n;a;b;c\na;0;1;0\nb;1;0;2,5\n\nc;0;2,5;0\n")
    status, output, errors = command(f"simulate {line} --rounds 5 --runs 1 --json")
    assert status == 0, errors
    np.testing.assert_allclose(json.loads(output)["mean"][0], jl.simulate(model, 5, 1).policy[0][0], atol=1e-7)


@pytest.mark.parametrize(
    ("text", "message"), [("0,1\nx,0", "row 2, column 1: 'x'"), ("1,2\n0,1\n1,0", "numeric labels")]
)
def test_invalid_adjacency_file_reports_cause(text, message, command):
    Path("graph.csv").write_text(text)
    assert message in command("simulate --matching graph.csv")[2]


@pytest.mark.slow
def test_varying_one_role_creates_one_population_per_role(command):
    assert "2 and 2 agents" in command("sweep --population 2 --vary 0.rate=0.1,0.5 --rounds 1 --runs 1")[1]
