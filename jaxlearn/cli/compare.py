"""`jaxlearn compare`."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated

from typer import Option

import jaxlearn as jl
from jaxlearn.cli import choice_files, fit_options, options, outputs, printing
from jaxlearn.cli.parsing import parse_names, parse_settings
from jaxlearn.core.choices import Choices
from jaxlearn.core.errors import InputError
from jaxlearn.core.rule import Rule
from jaxlearn.fitting.likelihood.problem import Problem

DEFAULT_RULES = ("bush-mosteller", "cross", "q-learning", "ewa", "erev-roth", "arthur", "fictitious-play")


@choice_files.add_reader_options
def compare(
    files: choice_files.Files,
    game: choice_files.GameNames = None,
    rule: Annotated[
        list[str] | None,
        Option(
            metavar="NAME,...",
            help=f"The rules to compare, each a name or FILE.py:CLASS. By default those of {', '.join(DEFAULT_RULES)} "
            "that can be fitted to the data.",
        ),
    ] = None,
    settings: fit_options.FixedSettings = None,
    free: fit_options.FreeNames = None,
    also_free: fit_options.ExtraFreeNames = None,
    by: fit_options.Grouping = None,
    hierarchical: fit_options.HierarchicalFlag = False,
    bounds: fit_options.Bounds = None,
    priors: fit_options.Priors = None,
    cluster: fit_options.Clustering = None,
    holdout: Annotated[
        float, Option(metavar="FRACTION", help="The final fraction of trials to hold out for prediction; 0 for none.")
    ] = 0.25,
    tries: fit_options.StartCount = None,
    seed: options.Seed = 0,
    threads: options.Threads = None,
    out: options.ResultPaths = None,
    plot: options.FigurePath = None,
    estimates: Annotated[
        list[Path] | None,
        Option(metavar="FILE", help="Save every rule's estimates and intervals, in a format of --out."),
    ] = None,
    curves: Annotated[Path | None, Option(metavar="FILE", help="Save a figure of the fitted learning curves.")] = None,
    as_json: options.JsonFlag = False,
    **reader_values: choice_files.ReaderValue,
) -> None:
    """Compare rules on files of choices, with uniform play and constant frequencies as baselines."""
    fixed_values = parse_settings(settings)
    rules = fit_options.build_rules(parse_names(rule) or DEFAULT_RULES, fixed_values)
    input_paths = choice_files.list_input_paths(files, game, parse_names(rule))
    outputs.validate_outputs(input_paths, [*(out or ()), *(estimates or ())], plot, curves)
    choices = choice_files.read_choice_files(files, game, fixed_values, reader_values)
    skip_reasons = {} if rule else _find_unsupported_rules(rules, choices)
    if len(skip_reasons) == len(rules):
        raise InputError(next(iter(skip_reasons.values())))
    rules = {name: rules[name] for name in rules if name not in skip_reasons}
    table = jl.compare(
        rules,
        choices,
        parse_names(free) or {name: fit_options.list_default_free_names(rules[name], fixed_values) for name in rules},
        parse_names(by) or None,
        also_free=parse_names(also_free),
        holdout=holdout,
        hierarchical=hierarchical,
        cluster=parse_names(cluster) or "subject",
        tries=tries,
        seed=seed,
        threads=threads,
        **fit_options.build_fit_arguments(fixed_values, bounds, priors),
    )
    written_paths = outputs.write_result(table, out)
    written_paths += outputs.write_figure(plot, lambda ax: jl.plot.comparison(table, ax=ax))
    if estimates:  # Reading `table.estimates` computes the intervals.
        written_paths += outputs.write_result(table.estimates, estimates)
    written_paths += outputs.write_figure(curves, lambda ax: jl.plot.learning_curves(table, ax=ax))
    if as_json:
        frames = {"table": table.sort_values("bic", kind="stable"), "estimates": table.estimates}
        records = {name: frame.reset_index().to_dict("records") for name, frame in frames.items()}
        printing.print_json(records | {"skipped": skip_reasons, **table.attrs})
    else:
        print(table, *(f"Skipped {name}. {reason}" for name, reason in skip_reasons.items()), sep="\n")
        printing.print_written_paths(written_paths)


def _find_unsupported_rules(rules: Mapping[str, Rule], choices: Choices) -> dict[str, str]:
    """Return the error message for each rule that cannot be fitted to `choices`, by the rule's name."""
    messages = {}
    for name, rule in rules.items():
        try:
            Problem.from_arguments(rule, choices, None, None, None, None).select_trials()
        except InputError as error:
            messages[name] = str(error)
    return messages
