"""`jaxlearn sweep`."""

import os
import re
from collections.abc import Collection, Mapping, Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from typer import Argument, Context, Option

import jaxlearn as jl
from jaxlearn.cli import cluster, options, outputs, printing, scenario, sweep_summary
from jaxlearn.cli.job_file import load_job_file, merge_assignments
from jaxlearn.cli.parsing import parse_assignments, parse_grid_axis, parse_names, parse_numbers, parse_settings
from jaxlearn.cli.simulate import UntilStable
from jaxlearn.core.errors import InputError
from jaxlearn.io.files import create_directory_with_rollback, validate_output_directory
from jaxlearn.io.results import SUFFIXES
from jaxlearn.sweeps.store import MANIFEST_FILENAME, RESULT_FILENAME, SHARD_DIRECTORY_NAME

FILE_EXTENSION = re.compile(r"\.[^\W\d_][^\W_]*")
"""A dot, a letter, and any letters or digits. The suffix of a directory such as `rate_0.5` does not match."""
DEFAULT_BINS = 20
DEFAULT_LEVEL = 0.99


def sweep(
    context: Context,
    file: Annotated[
        Path | None,
        Argument(
            is_eager=True,
            callback=load_job_file,
            help="A TOML job file with values for the options below. The command line overrides it.",
        ),
    ] = None,
    game: options.GameName = options.DEFAULT_GAME,
    rule: options.RuleNames = None,
    settings: options.Settings = None,
    vary: Annotated[
        list[str] | None,
        Option(
            metavar="NAME=VALUES", help="An axis of the grid: A,B,C or FROM:TO:COUNT or FROM:TO:COUNT:log. Repeatable."
        ),
    ] = None,
    population: options.PopulationSizes = None,
    matching: options.Matching = None,
    change: options.PayoffChanges = None,
    rounds: options.Rounds = 1000,
    runs: options.Runs = 1000,
    seed: options.Seed = 0,
    at: options.RecordedRounds = None,
    every: options.RecordInterval = None,
    method: Annotated[
        str,
        Option(
            metavar="NAME", help="What to compute at each grid point: simulate, ode, equilibria, long-run or lyapunov."
        ),
    ] = "simulate",
    form: Annotated[
        str, Option(metavar="NAME", help="For --method ode or lyapunov: continuous, or discrete for the expected map.")
    ] = "continuous",
    statistics: Annotated[
        list[str] | None,
        Option(metavar="NAME,...", help="Further statistics to compute: histogram, outcomes, payoffs, limit-cycle."),
    ] = None,
    bins: Annotated[int, Option(metavar="N", help="The number of bins for --statistics histogram.")] = DEFAULT_BINS,
    passage: Annotated[
        str | None,
        Option(
            metavar="A,B,...",
            help="Measure the first round at which each player's listed action has probability --level or more. "
            "Use * to ignore a player.",
        ),
    ] = None,
    level: Annotated[float, Option(metavar="P", help="The probability threshold of --passage.")] = DEFAULT_LEVEL,
    until_stable: UntilStable = None,
    precision: options.Precision = "auto",
    threads: options.Threads = None,
    scheduler: Annotated[
        str | None, Option(metavar="ADDRESS", help="Run on a Dask cluster: its scheduler's address or scheduler file.")
    ] = None,
    worker_timeout: Annotated[
        float | None,
        Option(metavar="SECONDS", help="How long to wait while the scheduler has no workers; by default 600."),
    ] = None,
    out: Annotated[
        list[str] | None,
        Option(
            metavar="PATH",
            help="Save the result as .csv, .xlsx, .tex or .nc, or in a store directory, from which an interrupted "
            "sweep resumes. Repeatable.",
        ),
    ] = None,
    plot: options.FigurePath = None,
    as_json: options.JsonFlag = False,
) -> None:
    """Simulate or analyze a model over a grid of parameters, and show the statistics."""
    settings = merge_assignments(context, "set", settings)
    vary = merge_assignments(context, "vary", vary)
    change = merge_assignments(context, "change", change)
    grid = {name: parse_grid_axis(name, text) for name, text in parse_assignments("--vary", vary).items()}
    fixed_values = parse_settings(settings)
    _validate_disjoint_names(fixed_values, grid)
    first_point = {name: values[0].item() for name, values in grid.items()}
    model = scenario.build_scenario(game, rule, fixed_values | first_point, population, matching, change, grid)
    store, result_paths = _split_outputs(out or ())
    input_paths = scenario.list_input_paths(game, rule, matching, change)
    input_paths += filter(None, [file, cluster.get_scheduler_file(scheduler)])
    if passage is None and level != DEFAULT_LEVEL:
        raise InputError("--level sets the threshold of --passage, so it needs that option.")
    if bins != DEFAULT_BINS and "histogram" not in parse_names(statistics):
        raise InputError("--bins needs --statistics histogram.")
    if worker_timeout is not None and not (scheduler and worker_timeout > 0):
        raise InputError("--worker-timeout must be positive, and needs --scheduler.")
    if plot:
        _validate_plot_axes(grid, method, has_several_rounds=bool(every) or "," in (at or ""))
    arguments: dict[str, Any] = {
        "method": method.replace("-", "_"),
        "form": form,
        "at": at and parse_numbers("--at", at),
        "every": every,
        "statistics": [name.replace("-", "_") for name in parse_names(statistics)],
        "until": None if until_stable is None else jl.Stable(until_stable),
        "bins": bins,
        "precision": precision,
        "threads": threads,
    }
    if passage is not None:
        target_actions = [None if label == "*" else label for label in parse_names([passage])]
        arguments["passage"] = jl.FirstPassage(target_actions, level)

    # The store's directory is created first, because other outputs may be inside it.
    with create_directory_with_rollback(store) if store else nullcontext():
        store_paths = (
            [store, *(store / name for name in (MANIFEST_FILENAME, SHARD_DIRECTORY_NAME, RESULT_FILENAME))]
            if store
            else []
        )
        outputs.validate_outputs(input_paths, result_paths, plot, reserved_paths=store_paths)
        with cluster.connect_to_cluster(scheduler, worker_timeout) as client:
            arguments["executor"] = client
            result = jl.sweep(model, grid, rounds, runs, seed, out=store, **arguments)
    # The result is printed first, so that it is not lost if writing a file fails.
    if as_json:
        printing.print_json(sweep_summary.build_json_report(result))
    else:
        sweep_summary.print_summary(result)
    written_paths = [store / RESULT_FILENAME] if store else []
    written_paths += outputs.write_result(result, result_paths)
    written_paths += outputs.write_figure(plot, lambda ax: sweep_summary.select_plot_function(result)(result, ax=ax))
    if not as_json:
        printing.print_written_paths(written_paths)


def _validate_disjoint_names(fixed_names: Collection[str], varied_names: Collection[str]) -> None:
    if common_names := set(fixed_names).intersection(varied_names):
        raise InputError(f"{min(common_names)} is given by both --set and --vary.")
    for name in fixed_names:
        if (unprefixed_name := name.partition(".")[2]) in varied_names:
            raise InputError(f"--vary {unprefixed_name} would override --set {name}. Vary it by player instead.")


def _validate_plot_axes(grid: Mapping[str, np.ndarray], method: str, has_several_rounds: bool) -> None:
    varying_count = sum(len(values) > 1 for values in grid.values())
    if varying_count > 2 or not (varying_count or has_several_rounds):
        raise InputError(f"--plot draws one or two parameters, or the rounds, but {varying_count} parameters vary.")
    if method == "equilibria" and not varying_count:
        raise InputError("--plot draws rest points over one or two parameters, but none varies.")


def _split_outputs(texts: Sequence[str]) -> tuple[Path | None, list[Path]]:
    """Split the `--out` values into the store directory, if there is one, and the result files."""
    directories = []
    files = []
    for text in texts:
        path = Path(text).expanduser()
        if path.is_dir() or text.endswith(("/", os.sep)) or not FILE_EXTENSION.fullmatch(path.suffix):
            validate_output_directory(path)
            directories.append(path)
        elif path.suffix.lower() in SUFFIXES:
            files.append(path)
        else:
            raise InputError(
                f"Cannot write {path}: its name must end in {' or '.join(SUFFIXES)}. For a store directory, "
                f"write {path}{os.sep}."
            )
    if len(directories) > 1:
        raise InputError(f"--out names {len(directories)} directories, but a sweep has only one store.")
    return (directories[0] if directories else None), files
