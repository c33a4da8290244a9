"""No output replaces an input or another output, and a failed write leaves the old file."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

import jaxlearn as jl

GAME_CSV = ',C,D\nC,"3, 3","0, 4"\nD,"4, 0","1, 1"\n'
EXPERIMENT_SCRIPT = """
import pandas as pd
from matplotlib.figure import Figure

def run(quick, *, data=None, doubled=False):
    print("started")
    return Figure(), {"lab": pd.DataFrame({"x": [2 if doubled else 1]})}
"""
INPUT_FILES = {
    "lab.csv": "subject,round,action,payoff\n1,1,C,3\n1,2,D,1\n",
    "g.csv": GAME_CSV,
    "g.svg": GAME_CSV,
    "side.csv.json": GAME_CSV,
    "graph.csv": "0,1\n1,0\n",
    "job.toml": 'game = "g.csv"\nout = "g.csv"\n',
    "empty.toml": "",
    "rule.py": "import jaxlearn as jl\nclass Custom(jl.rules.Cross): pass\n",
    "script.py": EXPERIMENT_SCRIPT,
    "other/script.py": EXPERIMENT_SCRIPT,
    "computed.py": EXPERIMENT_SCRIPT.replace('"lab"', '"l" + "ab"').replace('print("started")', ""),
}


def snapshot_directory():
    return {path: path.is_file() and path.read_bytes() for path in Path().rglob("*")}


@pytest.fixture
def initial_snapshot(command):
    Path("other").mkdir()
    for name, text in INPUT_FILES.items():
        Path(name).write_text(text)
    for link, target in {"link.csv": "lab.csv", "here": ".", "rule.tex": "rule.py", "job.tex": "empty.toml"}.items():
        Path(link).symlink_to(target)
    Path("hard.csv").hardlink_to("lab.csv")
    return snapshot_directory()


@pytest.mark.parametrize(
    "line",
    [
        "fit lab.csv --out lab.csv",
        "fit lab.csv --out link.csv",
        "fit link.csv --out lab.csv",
        "fit lab.csv --out hard.csv",
        "fit lab.csv --out here/other/../lab.csv",
        "fit graph.csv lab.csv --out lab.csv",
        "fit lab.csv --game a=chicken --game b=g.csv --out g.csv",
        "compare lab.csv --estimates lab.csv",
        "compare lab.csv --game g.svg --curves g.svg",
        "compare lab.csv --rule cross,rule.py:Custom --out rule.tex",
        "compare lab.csv --out a.csv --estimates a.csv",
        "compare lab.csv --plot a.png --curves here/a.png",
        "simulate --game g.csv --out g.csv",
        "simulate --game g.svg --plot g.svg",
        "simulate --game side.csv.json --out side.csv",
        "simulate --change 5=g.csv --out g.csv",
        "simulate --matching graph.csv --out graph.csv",
        "simulate --out a.csv --out a.csv.summary.csv",
        "analyze --game g.csv --out g.csv",
        "sweep job.toml",
        "sweep empty.toml --out job.tex",
        "sweep --scheduler side.csv.json --out side.csv",
        "sweep --out store --out store/result.nc",
        "experiment script.py --data lab.csv --out .",
        "experiment script.py --data . --out here",
        "experiment computed.py --set data=lab.csv --out .",
        "experiment script.py other/script.py",
    ],
)
def test_output_overwriting_input_or_output_is_rejected_before_computation(line, command, initial_snapshot):
    status, output, errors = command(line)
    assert (status, output, errors.count("\n")) == (2, "", 1) and "would overwrite" in errors
    assert snapshot_directory() == initial_snapshot


def test_unrelated_output_is_replaced(command, initial_snapshot):
    assert command("experiment script.py --data g.csv --set doubled=false --out .")[0] == 0
    assert Path("lab.csv").read_text() == "x\n1\n"


@pytest.mark.parametrize("name", ["res.h5", "res.txt", "res.nc4"])
def test_sweep_with_unknown_output_suffix_writes_nothing(name, command):
    status, _, errors = command(f"sweep --rounds 1 --runs 1 --out {name}")
    assert status == 2 and "must end in .csv" in errors and not snapshot_directory()


@pytest.mark.slow
def test_sweep_store_may_have_a_suffix_and_hold_other_outputs(command, monkeypatch):
    monkeypatch.setenv("HOME", str(Path.cwd()))
    assert command("sweep --rounds 1 --runs 1 --out ~/run.v2/ --out run.v2/a.csv")[0] == 0
    assert list(Path().iterdir()) == [Path("run.v2")] and Path("run.v2/result.nc").exists()


FULL_DISK_SCRIPT = """
import contextlib, io, json, resource, sys
import matplotlib.font_manager
from jaxlearn.cli import main

resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))
for line in sys.argv[1:]:
    with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()) as errors:
        try:
            main(line.split())
        except SystemExit as stop:
            status = stop.code
    print(json.dumps([status, errors.getvalue()]))
"""


@pytest.mark.slow
@pytest.mark.skipif(os.name != "posix", reason="needs a file size limit")
def test_full_disk_gives_one_message_and_keeps_old_files(command, initial_snapshot):
    formats = {"--out": ["csv", "xlsx", "tex", "nc"], "--plot": ["png", "pdf", "svg"]}
    lines = {
        f"old.{suffix}": f"simulate --rounds 5 --runs 5 {option} old.{suffix}"
        for option, suffixes in formats.items()
        for suffix in suffixes
    }
    for name in lines:
        Path(name).write_text("old")
    lines["new/nested/script.png"] = "experiment script.py --out new/nested"
    expected_snapshot = snapshot_directory()
    environment = os.environ | {"PYTHONPATH": str(Path(jl.__file__).parents[1]), "PYTHONDONTWRITEBYTECODE": "1"}
    environment.pop("JAX_COMPILATION_CACHE_DIR", None)
    arguments = [sys.executable, "-c", FULL_DISK_SCRIPT, *lines.values()]
    process = subprocess.run(arguments, capture_output=True, text=True, env=environment)
    assert (process.returncode, process.stderr) == (0, "")
    expected = [[2, f"Error: Cannot write {name}: File too large.\n"] for name in lines]
    assert list(map(json.loads, process.stdout.splitlines())) == expected
    assert snapshot_directory() == expected_snapshot


FULL_CACHE_SCRIPT = """
import resource
from jaxlearn.cli.compilation_cache import enable_compilation_cache

enable_compilation_cache()
import jax

resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))
for size in (1, 2):
    jax.jit(lambda x: x + 1)(jax.numpy.zeros(size))
"""


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="needs a file size limit and XDG_CACHE_HOME")
def test_full_disk_leaves_no_truncated_compilation_and_no_warning(tmp_path, monkeypatch):
    monkeypatch.delenv("JAX_COMPILATION_CACHE_DIR", raising=False)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    process = subprocess.run([sys.executable, "-c", FULL_CACHE_SCRIPT], capture_output=True, text=True, check=True)
    (cache_directory,) = (tmp_path / "jaxlearn").iterdir()
    assert process.stderr == "" and not list(cache_directory.iterdir())
