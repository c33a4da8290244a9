"""`jaxlearn fit`."""

from typing import Annotated

from typer import Option

import jaxlearn as jl
from jaxlearn.cli import choice_files, fit_options, options, outputs, printing
from jaxlearn.cli.parsing import parse_names, parse_settings
from jaxlearn.fitting.result import Fit


@choice_files.add_reader_options
def fit(
    files: choice_files.Files,
    game: choice_files.GameNames = None,
    rule: Annotated[str, Option(metavar="NAME", help=options.RULE_HELP)] = options.DEFAULT_RULE,
    settings: fit_options.FixedSettings = None,
    free: fit_options.FreeNames = None,
    also_free: fit_options.ExtraFreeNames = None,
    by: fit_options.Grouping = None,
    hierarchical: fit_options.HierarchicalFlag = False,
    bounds: fit_options.Bounds = None,
    priors: fit_options.Priors = None,
    cluster: fit_options.Clustering = None,
    bootstrap: Annotated[
        int, Option(metavar="N", help="Compute standard errors and intervals from N bootstrap replicates.")
    ] = 0,
    tries: fit_options.StartCount = None,
    seed: options.Seed = 0,
    threads: options.Threads = None,
    out: options.ResultPaths = None,
    plot: options.FigurePath = None,
    as_json: options.JsonFlag = False,
    **reader_values: choice_files.ReaderValue,
) -> None:
    """Estimate a rule's parameters from files of choices."""
    fixed_values = parse_settings(settings)
    initial_rule = fit_options.build_rules([rule], fixed_values)[rule]
    outputs.validate_outputs(choice_files.list_input_paths(files, game, [rule]), out, plot)
    choices = choice_files.read_choice_files(files, game, fixed_values, reader_values)
    free_names = parse_names(free) or fit_options.list_default_free_names(initial_rule, fixed_values)
    result = jl.fit(
        initial_rule,
        choices,
        free_names + parse_names(also_free),
        parse_names(by) or None,
        hierarchical=hierarchical,
        cluster=parse_names(cluster) or "subject",
        tries=tries,
        seed=seed,
        threads=threads,
        **fit_options.build_fit_arguments(fixed_values, bounds, priors),
    )
    if bootstrap:
        result = result.bootstrap(bootstrap, seed)
    written_paths = outputs.write_result(result, out)
    written_paths += outputs.write_figure(plot, lambda ax: jl.plot.learning_curves(result, ax=ax))
    if as_json:
        printing.print_json(_build_json_report(result, choices.n_missed))
    else:
        print(result)
        printing.print_written_paths(written_paths)


def _build_json_report(result: Fit, missed_trial_count: int) -> dict[str, object]:
    return {
        **{name: getattr(result, name) for name in ("log_likelihood", "aic", "bic", "n_parameters", "n_trials")},
        "parameters": result.parameters,
        "table": result.table.reset_index(drop=not result.by).to_dict("records"),
        "population": None if result.population is None else result.population.reset_index().to_dict("records"),
        "correlation": None if result.correlation is None else result.correlation.to_dict(),
        "n_missed": missed_trial_count,
        "provenance": result.provenance,
    }
