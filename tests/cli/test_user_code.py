"""Rules and experiments in a user's Python file. An error in one is reported as one message with its location."""

from pathlib import Path

import pytest

IMPORT_LINE = "import jaxlearn as jl\n"
SUBCLASS_HEADER = IMPORT_LINE + "class Custom(jl.rules.Cross):\n"


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (IMPORT_LINE + "class Custom(jl.Rule)\n  pass", "custom.py, line 2: SyntaxError"),
        (
            IMPORT_LINE + "import absent_package",
            "custom.py, line 2: ModuleNotFoundError: No module named 'absent_package'",
        ),
        (IMPORT_LINE + "class Custom(jl.Rule):\n  def init(self, seat): return 0", "must define increment and policy"),
        (SUBCLASS_HEADER + "  def policy(self, state): return state", "policy as policy(self, state, seat)"),
        (SUBCLASS_HEADER + "  def policy(self, state, seat): return jnp.exp(state)", "line 3: NameError: name 'jnp'"),
        (SUBCLASS_HEADER + "  gain: float = __import__('equinox').field(kw_only=True)", "--set gain=VALUE"),
    ],
)
def test_faulty_rule_file_prints_one_message(source, message, command):
    Path("custom.py").write_text(source)
    status, output, errors = command("simulate --rule custom.py:Custom --rounds 1 --runs 1")
    assert (status, output, errors.count("\n")) == (2, "", 1) and message in errors


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("def run(quick:", "line 1: SyntaxError"),
        ("def run(): pass", "must have the signature"),
        ("def run(quick): pass", "must return a figure"),
        ("def run(quick, *, rate): pass", "rate of custom has no default"),
        ("def run(quick):\n  return {}['x']", "custom.py, line 2: KeyError"),
    ],
)
def test_faulty_experiment_script_prints_one_message(source, message, command):
    Path("custom.py").write_text(source)
    status, output, errors = command("experiment custom.py")
    assert (status, output, errors.count("\n")) == (2, "", 1) and message in errors


@pytest.mark.slow
def test_settings_are_converted_to_user_rule_field_types(command):
    Path("custom.py").write_text(
        "import jaxlearn as jl\nclass Custom(jl.rules.Cross):\n  greedy: bool = True\n  memory: int = 1"
    )
    output = command("simulate --rule custom.py:Custom --set greedy=false --set memory=5 --rounds 1 --runs 1")[1]
    assert "Custom(rate=0.1, greedy=False, memory=5)" in output
