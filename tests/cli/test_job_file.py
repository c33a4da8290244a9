from pathlib import Path

import pytest

JOB_FILE = """
game = "chicken"
rounds = 2e1
runs = 32
at = [10, 20]
statistics = ["payoffs"]
out = ["store", "result.csv"]

[set]
game.reward = 3.5
"0.start" = [0.8, 0.2]

[vary]
rate = { from = 0.1, to = 0.4, count = 3, log = true }
1.aspiration = [1, 2]
"""


@pytest.mark.slow
def test_job_file_equals_its_options_and_command_line_overrides_it(command):
    Path("job.toml").write_text(JOB_FILE)
    line = (
        "sweep --game chicken --rounds 20 --runs 32 --at 10,20 --statistics payoffs --set game.reward=3.5 "
        "--set 0.start=0.8,0.2 --vary rate=0.1:0.4:3:log --vary 1.aspiration=1,2 --seed 4 --json"
    )
    assert command("sweep job.toml --seed 4 --json") == command(line)
    assert Path("store/result.nc").exists() and Path("result.csv").exists()
    assert "reward 3.5" in command("sweep job.toml --set scale=4 --out other_0.5")[1]
    assert "differs in seed" in command("sweep job.toml")[2]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("round = 5", "Did you mean 'rounds'"),
        ("rounds = ", "not valid TOML"),
        ("[runs]\na = 1", "not a table"),
        ("[vary]\nrate = {from = 0, to = 1}", "needs from, to and count"),
    ],
)
def test_invalid_job_file_reports_cause(text, message, command):
    Path("job.toml").write_text(text)
    status, _, errors = command("sweep job.toml")
    assert status == 2 and message in errors


@pytest.mark.slow
@pytest.mark.parametrize("settings", ['["rate=0.5", "aspiration=1"]', '"rate=0.5"', "[{rate = 0.5}]"])
def test_job_file_lists_merge_with_command_line_by_name(settings, command):
    Path("job.toml").write_text(f'set = {settings}\nvary = ["habituation=0,0.1"]\nchange = ["2=chicken"]')
    common_options = "--set aspiration=2 --vary 0.start=0.2,0.4 --change 3=stag-hunt --rounds 4 --runs 2 --json"
    expected = command(f"sweep --set rate=0.5 --vary habituation=0,0.1 --change 2=chicken {common_options}")
    assert expected[0] == 0 and command(f"sweep job.toml {common_options}") == expected
