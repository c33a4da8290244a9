"""Write reference.md from the public names' signatures and docstrings. A test checks that it is up to date."""

import inspect
import re
import textwrap
from collections.abc import Callable, Iterator
from functools import reduce
from pathlib import Path
from typing import Any

import griffe

import jaxlearn as jl

REFERENCE_PATH = Path(__file__).with_name("reference.md")
LINE_WIDTH = 120
INTRODUCTION = """# Reference

Every name is in `import jaxlearn as jl`. Bad input raises `InputError`, a `ValueError` that names the cause. Results
print as tables in a terminal or a notebook. `__version__` is the version, and the package ships its types.
`python docs/make_reference.py` writes this page from the docstrings."""


def list_module_names(module: str) -> str:
    """List the functions and classes that `module` exports, separated by spaces. Constants have their own section."""
    return " ".join(f"{module}.{name}" for name in getattr(jl, module).__all__ if not name.isupper() or name == "EWA")


# For each section: its heading, the manual page that it links to, and its space-separated public names.
SECTIONS = [
    ("Games", "games", f"Game read_game write_game {list_module_names('games')}"),
    ("Rules", "rules", list_module_names("rules")),
    ("Writing a rule", "own-rules", "Rule param Seat Observation Interval check_rule"),
    ("Simulation", "simulating", "Match Population simulate Paths sweep FirstPassage save"),
    ("Algorithmic collusion", "collusion", "Stable find_limit_cycles LimitCycles"),
    ("Expected motion", "expected-motion", "drift covariance solve Flow replicator forces Forces"),
    ("Chaos", "chaos", "compute_lyapunov"),
    ("Values in stochastic games", "stochastic-games", "evaluate_policy"),
    ("Equilibria", "equilibria", "equilibria Equilibria Equilibrium verdict Verdict lock_in_probability LockIn"),
    ("Nash and logit equilibria", "equilibria", "find_nash NashEquilibria NashEquilibrium trace_qre QreBranch"),
    ("The long run", "long-run", "long_run LongRun"),
    ("Fitting", "fitting", "read_choices Choices log_likelihood fit Fit fit_ode CurveFit"),
    (
        "Comparing rules",
        "comparing",
        "compare simulate_choices simulate_fitted recover_parameters recover_models Recovery",
    ),
    ("Experiments", "experiments", "experiment Experiment"),
    ("Figures", "tutorial", list_module_names("plot")),
]
# Attributes and methods that only the library uses. They are omitted, except from the entry for Rule.
INTERNAL_MEMBERS = """
all_payoffs at_round build_observed_seat cast chance change_rounds check compute_agent_policies compute_drift
compute_reinforcements compute_step count_per_sequence enumerate_trials evaluate_formula event format_headline
get_extra_provenance get_extreme_matches get_match get_seat group_sequences has_shared_population increment init
init_matching_state law make_observation max_play_probability normalize_state payoff_range per_agent_names play_step
points policy population_indices report require_same_code sample_payoffs strip_labels validate_array validate_value
values_for
""".split()  # noqa: SIM905
CONSTANTS_SECTION = """## Constants

`UNIT`, `POSITIVE`, `NONNEGATIVE`, `REAL` and `SIMPLEX` are domains for `param`. `games.CATALOGUE` and `rules.CATALOGUE`
map the command's names to games and rules. `plot.COLOURS` is the figures' colour-blind-safe palette."""


def wrap_text(text: str, indent: str = "") -> str:
    words = " ".join(text.split())
    return textwrap.fill(words, LINE_WIDTH, subsequent_indent=indent, break_long_words=False, break_on_hyphens=False)


def format_signature(name: str, function: Callable[..., object]) -> str:
    """Format `name` and the signature of `function`, without annotations or `self`."""
    signature = inspect.signature(function)
    parameters = [
        parameter.replace(annotation=parameter.empty)
        for parameter in signature.parameters.values()
        if parameter.name != "self"
    ]
    return name + str(signature.replace(parameters=parameters, return_annotation=signature.empty))


def parse_docstring(public_object: object) -> dict[str, Any]:
    """Parse a Google-style docstring, and return its first section of each kind."""
    parsed = griffe.Docstring(inspect.getdoc(public_object) or "").parse(
        "google", warnings=False, returns_multiple_items=False
    )
    return {section.kind.value: section.value for section in reversed(parsed)}


def list_documented_classes(cls: type) -> list[type]:
    """List `cls`, and those of its base classes in jaxlearn that have no entry of their own."""
    bases = [base for base in cls.__mro__[1:] if base.__module__.startswith("jaxlearn")]
    return [cls, *(base for base in bases if base.__name__ not in jl.__all__ and cls is not jl.Population)]


def describe_members(cls: type) -> Iterator[str]:
    """Yield a line for each documented public attribute, property and method, including inherited ones."""
    for base in list_documented_classes(cls):
        attributes = parse_docstring(base).get("attributes", ())
        yield from (
            f"`.{attribute.name}`: {attribute.description}"
            for attribute in attributes
            if attribute.name not in INTERNAL_MEMBERS
        )
        for name, member in vars(base).items():
            getter = getattr(member, "fget", None) or getattr(member, "func", None)
            function = getter or getattr(base, name)
            is_public = not name.startswith("_") and (name not in INTERNAL_MEMBERS or cls is jl.Rule)
            if is_public and inspect.isroutine(function) and function.__doc__:
                yield f"`.{name if getter else format_signature(name, function)}`: {function.__doc__.splitlines()[0]}"


def format_entry(name: str) -> Iterator[str]:
    """Yield the paragraphs for one public name: its signature and summary, then its arguments and members."""
    public_object = reduce(getattr, name.split("."), jl)
    sections = parse_docstring(public_object)
    is_class = inspect.isclass(public_object)
    # Users do not construct results, so their constructors are not shown.
    is_result = is_class and "parameters" not in sections and public_object is not jl.Interval
    summary = sections["text"].split("\n\n")[0]
    yield f"**`{name if is_result else format_signature(name, public_object)}`**\n{wrap_text(summary)}"
    items = [f"`{item.name}`: {item.description}" for item in sections.get("parameters", ())]
    items += [f"Returns: {item.description}" for item in sections.get("returns", ())]
    # A subclass's member overrides the base class's member of the same name.
    members_by_name = (
        {re.split("[(:]", item)[0]: item for item in reversed(list(describe_members(public_object)))}
        if is_class
        else {}
    )
    if items := items + list(reversed(members_by_name.values())):
        yield "\n".join(wrap_text(f"- {item}", "  ") for item in items)


def build_page() -> str:
    paragraphs = [INTRODUCTION]
    for heading, manual_page, names in SECTIONS:
        paragraphs += [f"## {heading}", f"See [the manual]({manual_page}.md)."]
        paragraphs += [paragraph for name in names.split() for paragraph in format_entry(name)]
    return "\n\n".join([*paragraphs, CONSTANTS_SECTION]) + "\n"


if __name__ == "__main__":
    REFERENCE_PATH.write_text(build_page(), encoding="utf-8")
