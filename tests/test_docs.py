"""Run the manual's examples: each page's `python` blocks in order, and the `jaxlearn` lines of its `sh` blocks."""

import re
import runpy
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest
from matplotlib import pyplot

import jaxlearn as jl

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


@pytest.mark.slow
@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_examples_run(page, command):
    names = {"__name__": "__main__"}
    for language, code in re.findall(r"^```(python|sh)\n(.*?)^```", page.read_text("utf-8"), re.DOTALL | re.MULTILINE):
        if language == "python":
            exec(compile(code, page.name, "exec"), names)
            pyplot.close("all")
            continue
        for line in code.replace("\\\n", " ").splitlines():
            if line.startswith("jaxlearn "):
                status, _, errors = command(shlex.split(line, comments=True)[1:])
                assert status == 0, f"{line}: {errors}"


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_relative_links_resolve(page):
    prose = re.sub(r"```.*?```|`[^`]*`", "", page.read_text("utf-8"), flags=re.DOTALL)
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", prose)
    assert [target for target in targets if not (page.parent / target).exists()] == []


@pytest.mark.skipif(not shutil.which("bash"), reason="there is no bash")
def test_slurm_recipe_takes_a_free_port_and_exits_if_the_scheduler_fails(tmp_path):
    (recipe,) = re.findall(r"```bash\n(.*?)```", (ROOT / "docs" / "large-sweeps.md").read_text("utf-8"), re.DOTALL)
    failing_dask = 'dask() { echo "$@"; return 1; }\n'
    process = subprocess.run(["bash", "-c", failing_dask + recipe], cwd=tmp_path, capture_output=True, timeout=60)
    assert process.returncode != 0
    assert b"--port 0 --no-dashboard --dashboard-address 127.0.0.1:0" in process.stdout


@pytest.mark.slow
def test_reference_is_up_to_date_and_lists_every_public_name():
    text = (ROOT / "docs" / "reference.md").read_text("utf-8")
    expected = runpy.run_path(ROOT / "docs" / "make_reference.py")["build_page"]()
    assert text == expected, "run python docs/make_reference.py"
    modules = {"plot": jl.plot, "games": jl.games, "rules": jl.rules}
    names = [name for name in jl.__all__ if name not in modules]
    names += [f"{prefix}.{name}" for prefix, module in modules.items() for name in module.__all__]
    assert [name for name in names if not re.search(rf"`{name}[`(]", text)] == []
