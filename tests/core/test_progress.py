import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from jaxlearn.core import progress
from jaxlearn.core.progress import Progress


@pytest.fixture
def interactive_session(monkeypatch):
    """Simulate a terminal in which every update redraws the bar."""
    monkeypatch.setattr(progress, "_is_interactive", lambda: True)
    monkeypatch.setattr(progress, "_is_notebook", lambda: False)
    monkeypatch.setattr(progress, "REFRESH_INTERVAL_SECONDS", 0)


@pytest.mark.parametrize(("show", "delay_seconds"), [(None, 3600), (False, 0)])
def test_progress_before_delay_or_disabled_is_silent(interactive_session, monkeypatch, capsys, show, delay_seconds):
    monkeypatch.setattr(progress, "DELAY_SECONDS", delay_seconds)
    with Progress("Working", 10, show) as bar:
        bar.advance(5)
    assert capsys.readouterr() == ("", "")


def test_progress_after_delay_shows_completed_fraction(interactive_session, monkeypatch, capsys):
    monkeypatch.setattr(progress, "DELAY_SECONDS", 0.01)
    with Progress("Working", 10) as bar:
        bar.advance(2)
        time.sleep(0.05)
        bar.advance(3)
    assert "Working:  50%" in capsys.readouterr().err


@pytest.mark.parametrize(("total", "expected"), [(400, "Working:  50%"), (100, "Working: 100%")])
def test_progress_from_threads_counts_every_call_up_to_total(interactive_session, capsys, total, expected):
    with Progress("Working", total, show=True) as bar, ThreadPoolExecutor(4) as executor:
        list(executor.map(bar.advance, [1] * 200))
    frames = [frame for frame in capsys.readouterr().err.split("\r") if frame.strip()]
    assert frames[-1].startswith(expected)


def test_progress_in_new_process_imports_tqdm_lazily_and_leaves_start_method_unset():
    script = """
import multiprocessing, sys
from jaxlearn.core.progress import Progress
with Progress("Working", 1, show=False):
    assert "tqdm" not in sys.modules
with Progress("Working", 1, show=True):
    assert multiprocessing.get_start_method(allow_none=True) is None
"""
    subprocess.run([sys.executable, "-c", script], check=True)
