"""The estimation options that `fit` and `compare` share."""

from collections.abc import Collection, Mapping, Sequence
from typing import Annotated, Any

from typer import Option

from jaxlearn.cli.model_factory import build_rule, list_player_setting_names, load_rule_class, validate_setting_names
from jaxlearn.cli.parsing import Setting, parse_assignments, parse_number, parse_numbers
from jaxlearn.core.errors import InputError
from jaxlearn.core.rule import Rule
from jaxlearn.fitting.parameters.space import get_default_free

FixedSettings = Annotated[
    list[str] | None,
    Option("--set", metavar="NAME=VALUE", help="Fix a parameter, as in rate=0.1 or game.reward=3. Repeatable."),
]
FreeNames = Annotated[
    list[str] | None, Option(metavar="NAME,...", help="The parameters to estimate, instead of the rule's defaults.")
]
ExtraFreeNames = Annotated[
    list[str] | None, Option(metavar="NAME,...", help="Further parameters to estimate, such as start.")
]
Grouping = Annotated[
    list[str] | None,
    Option(
        metavar="NAME,...",
        help="Fit separately by any of subject, treatment, role, session and block. By default all data are pooled.",
    ),
]
Clustering = Annotated[
    list[str] | None,
    Option(metavar="NAME,...", help="The clusters of the standard errors: subject (default), session or treatment."),
]
HierarchicalFlag = Annotated[
    bool,
    Option("--hierarchical", help="Model the subjects' parameters as draws from a fitted population distribution."),
]
Bounds = Annotated[
    list[str] | None,
    Option("--bound", metavar="NAME=LOW:HIGH", help="Bound a free parameter. LOW or HIGH may be empty. Repeatable."),
]
Priors = Annotated[
    list[str] | None,
    Option("--prior", metavar="NAME=MEAN,SD", help="Give a free parameter a normal prior. Repeatable."),
]
StartCount = Annotated[
    int | None, Option(metavar="N", help="The minimum number of optimizer starts for each estimate.")
]


def build_rules(rule_names: Sequence[str], settings: Mapping[str, Setting]) -> dict[str, Rule]:
    """Build each rule from the `settings` that it accepts. A setting that no rule accepts is an error."""
    rule_classes = {name: load_rule_class(name) for name in rule_names}
    valid_names = [name for rule_class in rule_classes.values() for name in list_player_setting_names(rule_class)]
    validate_setting_names(settings, valid_names)
    return {name: build_rule(rule_class, settings) for name, rule_class in rule_classes.items()}


def list_default_free_names(rule: Rule, fixed_names: Collection[str]) -> list[str]:
    """List the parameters to estimate without `--free`: the rule's defaults, except those that `--set` fixes."""
    return [name for name in get_default_free(rule) if name not in fixed_names]


def build_fit_arguments(
    settings: Mapping[str, Setting], bounds: Sequence[str] | None, priors: Sequence[str] | None
) -> dict[str, Any]:
    """Build the `start`, `bounds` and `priors` arguments of `fit` and `compare`."""
    start = settings.get("start")
    return {
        "start": [start, 1 - start] if isinstance(start, float) else start,
        "bounds": {name: _parse_bounds(name, text) for name, text in parse_assignments("--bound", bounds).items()},
        "priors": {name: parse_numbers(name, text) for name, text in parse_assignments("--prior", priors).items()},
    }


def _parse_bounds(name: str, text: str) -> tuple[float | None, ...]:
    if text.count(":") != 1:
        raise InputError(f"--bound takes NAME=LOW:HIGH, where LOW or HIGH may be empty, not {name}={text}.")
    return tuple(parse_number(name, bound) if bound.strip() else None for bound in text.split(":"))
