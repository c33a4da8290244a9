import os
import subprocess
import sys
from pathlib import Path

import pytest

import jaxlearn as jl


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("simulate --game prisoner-dilemma", "Did you mean 'prisoners-dilemma'"),
        ("simulate --rule crosss", "Did you mean 'cross'"),
        ("simulate --rule none.py:Rule", "no file none.py"),
        ("simulate --rule cross --rule cross --rule cross", "3 times for 2 players"),
        ("simulate --set rate=2", "rate must be a finite number in [0, 1]"),
        ("simulate --set rate=fast", "rate must be numeric"),
        ("simulate --set rate", "NAME=VALUE"),
        ("simulate --set speed=2", "Unknown parameter 'speed'"),
        ("simulate --set game.prize=2", "Unknown parameter 'game.prize'"),
        ("simulate --set rate=0.1 --set rate=0.2", "twice"),
        ("simulate --set start=0.7,0.7", "sum to 1"),
        ("simulate --out a.txt", "must end in .csv or .xlsx"),
        ("simulate --plot nowhere/a.png", "does not exist"),
        ("simulate --record actions", "needs --out"),
        ("sweep --vary rate=0:1", "FROM:TO:COUNT"),
        ("sweep --vary rate=0:1:5:log", "positive endpoints"),
        ("sweep --vary rate=0.1,0.2 --set rate=0.1", "both"),
        ("sweep --vary rate=0.1,0.2 --set 0.rate=0.1", "would override"),
        ("sweep --plot a.png", "0 parameters vary"),
        ("sweep --level 0.9", "--passage"),
        ("sweep --bins 5", "--statistics histogram"),
        ("sweep --worker-timeout 5", "needs --scheduler"),
        ("simulate --change 100=chicken --change 1e2=stag-hunt", "round 100 twice"),
    ],
)
def test_invalid_input_prints_one_message_and_exits_with_2(command, line, message):
    status, output, errors = command(line)
    assert (status, output, errors.count("\n")) == (2, "", 1)
    assert message in errors


@pytest.mark.slow
def test_new_process_skips_slow_imports_and_creates_private_cache(tmp_path):
    arguments = [sys.executable, "-X", "importtime", "-m", "jaxlearn", "simulate", "--rounds", "5", "--runs", "5"]
    process_options = {"env": os.environ | {"XDG_CACHE_HOME": str(tmp_path)}, "cwd": Path(jl.__file__).parents[1]}
    first_process = subprocess.run(arguments, capture_output=True, text=True, **process_options)
    second_process = subprocess.run([sys.executable, *arguments[3:]], capture_output=True, text=True, **process_options)
    assert (second_process.stdout, second_process.stderr) == (first_process.stdout, "")
    imported = {line.split("|")[-1].strip() for line in first_process.stderr.splitlines()}
    assert first_process.returncode == 0
    assert not imported & {"matplotlib", "pandas", "xarray", "diffrax", "optax", "scipy.optimize", "scipy.stats"}
    if sys.platform == "linux":
        assert (tmp_path / "jaxlearn").stat().st_mode & 0o077 == 0
        assert any((tmp_path / "jaxlearn").iterdir())
