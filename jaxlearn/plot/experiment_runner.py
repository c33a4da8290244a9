"""Run an experiment script, and display or save its figure and results. `studies.experiments` loads the script."""

import io
import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from jaxlearn.core.errors import InputError, make_unknown_name_error, truncate_repr
from jaxlearn.io.files import Writer, create_directory_with_rollback, validate_distinct_outputs, write_files
from jaxlearn.io.results import build_writers, list_output_paths
from jaxlearn.plot.files import DEFAULT_DPI, FIGURE_SUFFIXES, build_figure_writer
from jaxlearn.studies import experiments

NOTEBOOK_DPI = 100
QUICK_DPI = 60


@dataclass(frozen=True, repr=False)
class Experiment:
    """The output of an experiment. A notebook displays its figure.

    Attributes:
        name: The experiment's name.
        parameters: The value of every parameter, including the defaults.
        figure: The matplotlib figure.
        results: The figure's data by name, each of a type that `save` can write.
        quick: Whether this is the small version, whose figure is saved at a low resolution.
        input_paths: The script and the files that its parameters name, which `save` refuses to overwrite.
    """

    name: str
    parameters: dict[str, Any]
    figure: Figure
    results: dict[str, Any]
    quick: bool
    input_paths: tuple[Path, ...] = ()

    def save(self, folder: str | os.PathLike = ".", format: str = "png") -> list[Path]:
        """Write the figure as png, pdf or svg and each result as CSV, atomically. Returns the paths written."""
        output_directory = Path(folder).expanduser()
        output_paths = list_experiment_outputs(output_directory, self.name, format, self.results)
        validate_distinct_outputs(output_paths, self.input_paths)
        figure_writer = build_figure_writer(self.figure, QUICK_DPI if self.quick else DEFAULT_DPI)
        writers: dict[Path, Writer | None] = {output_paths[0]: figure_writer}
        for name, result in self.results.items():
            writers |= build_writers(result, output_directory / f"{name}.csv")
        with create_directory_with_rollback(output_directory):
            return sorted(write_files(writers))

    def __repr__(self) -> str:
        parameters = experiments.format_parameters(self.parameters)
        return f"{self.name}({parameters}): a figure, and the results {', '.join(self.results)}"

    def _repr_png_(self) -> bytes:
        buffer = io.BytesIO()
        self.figure.savefig(buffer, format="png", dpi=NOTEBOOK_DPI)
        return buffer.getvalue()


def experiment(name: str | os.PathLike, *, quick: bool = False, **parameters: object) -> Experiment:
    """Reproduce one of the papers' figures, or another study, with any of its parameters overridden.

    Args:
        name: A name that `jaxlearn experiment` lists, such as `"izquierdo-figure-1"`, or a script's path.
        quick: Run a small version.
        parameters: Values that override the script's defaults. The error for an unknown name lists the valid names.

    Returns:
        The figure, which a notebook displays, and its data.
    """
    script_path = experiments.find_script(name)
    parameters = experiments.resolve_parameters(script_path, parameters)
    input_paths = experiments.list_input_paths(script_path, parameters)
    output = experiments.load_run_function(script_path)(quick, **parameters)
    if not (isinstance(output, tuple | list) and len(output) == 2 and isinstance(output[1], Mapping)):
        raise InputError(
            f"run in {script_path} must return a figure and a dict of results, not {truncate_repr(output)}."
        )
    figure, results = output
    return Experiment(
        experiments.get_experiment_name(script_path), parameters, figure, dict(results), quick, input_paths
    )


def list_experiment_outputs(output_directory: Path, name: str, format: str, result_names: Iterable[str]) -> list[Path]:
    """List the figure's path, followed by every path that saving the results can write or delete."""
    if f".{format}" not in FIGURE_SUFFIXES:
        raise make_unknown_name_error("format", format, [suffix.removeprefix(".") for suffix in FIGURE_SUFFIXES])
    result_paths = [path for key in result_names for path in list_output_paths(output_directory / f"{key}.csv")]
    return [output_directory / f"{name.replace('-', '_')}.{format}", *result_paths]
