"""`jaxlearn experiment`."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from jaxlearn.cli import printing
from jaxlearn.cli.parsing import parse_assignments, parse_settings
from jaxlearn.core.errors import InputError
from jaxlearn.io.files import validate_distinct_outputs, validate_output_directory
from jaxlearn.studies import experiments

DEFAULT_OUTPUT_DIRECTORY = Path("results")


def experiment(
    names: Annotated[
        list[str] | None,
        Argument(metavar="NAME...", help="Experiment names or paths of scripts. Omit them to list the experiments."),
    ] = None,
    settings: Annotated[
        list[str] | None,
        Option("--set", metavar="NAME=VALUE", help="Override a parameter, as in rate=1/4. Repeatable."),
    ] = None,
    out: Annotated[
        Path | None,
        Option(
            metavar="DIRECTORY",
            help="The output directory; by default results/NAME. Several experiments get a subdirectory each.",
        ),
    ] = None,
    format: Annotated[str, Option(metavar="NAME", help="The figure's format: png, pdf or svg.")] = "png",
    quick: Annotated[bool, Option("--quick", help="Run a small version.")] = False,
    data: Annotated[
        Path | None, Option(metavar="PATH", help="The data file or directory, for an experiment that reads one.")
    ] = None,
    as_json: Annotated[bool, Option("--json", help="Print the list, or the paths written, as JSON.")] = False,
) -> None:
    """Reproduce figures or studies, and write each one's figure and data to a directory."""
    if not names:
        if settings or out or quick or data or format != "png":
            raise InputError("These options apply to an experiment, so name one. With no options, this lists them.")
        _print_experiment_list(as_json)
        return

    from jaxlearn.plot import experiment_runner  # Imported here because matplotlib would slow `jaxlearn --help`.

    parameters: dict[str, object] = dict(parse_settings(settings))
    if data:
        if "data" in parameters:
            raise InputError("data is given by both --data and --set.")
        parameters["data"] = data
    variant_suffix = _format_variant_suffix(quick, parse_assignments("--set", settings))
    output_directories = {}
    for script_path in map(experiments.find_script, names):
        subdirectory = experiments.get_experiment_name(script_path) + variant_suffix
        is_only_output = out is not None and len(names) == 1
        output_directories[script_path] = (out or DEFAULT_OUTPUT_DIRECTORY) / ("" if is_only_output else subdirectory)

    # Every experiment's parameters and outputs are validated before the first one runs.
    input_paths: list[Path] = []
    output_paths: list[Path] = []
    for script_path, directory in output_directories.items():
        validate_output_directory(directory)
        input_paths += experiments.list_input_paths(
            script_path, experiments.resolve_parameters(script_path, parameters)
        )
        result_names = experiments.find_result_names(script_path)
        output_paths += experiment_runner.list_experiment_outputs(directory, script_path.stem, format, result_names)
    validate_distinct_outputs(output_paths, input_paths)

    written_paths: list[Path] = []
    for script_path, directory in output_directories.items():
        written_paths += experiment_runner.experiment(script_path, quick=quick, **parameters).save(directory, format)
    if as_json:
        printing.print_json({"files": list(map(str, written_paths))})
    else:
        printing.print_written_paths(written_paths)


def _print_experiment_list(as_json: bool) -> None:
    scripts = experiments.list_scripts()
    if as_json:
        printing.print_json({name: experiments.read_docstring(path) for name, path in scripts.items()})
        return
    for name, path in scripts.items():
        print(f"{name}\n    {experiments.read_docstring(path)}")
        if parameters := experiments.load_default_parameters(path):
            print(f"    {experiments.format_parameters(parameters)}")


def _format_variant_suffix(quick: bool, assignments: Mapping[str, str]) -> str:
    """Format a directory suffix that keeps a quick or modified run from overwriting the default run's files."""
    overrides = "".join(f"-{name}={text.replace('/', '_')}" for name, text in assignments.items())
    return ("-quick" if quick else "") + overrides
