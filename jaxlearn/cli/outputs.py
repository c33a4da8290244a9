"""Validate a command's output paths before any computation, and write its files.

`jaxlearn.plot` is imported only if a figure is requested, because importing matplotlib is slow.
"""

from collections.abc import Callable, Iterable
from pathlib import Path

from jaxlearn.io import results
from jaxlearn.io.files import validate_distinct_outputs, validate_output_path, write_files


def validate_outputs(
    input_paths: Iterable[Path],
    result_paths: Iterable[Path] | None,
    *figure_paths: Path | None,
    reserved_paths: Iterable[Path] = (),
) -> None:
    """Reject an output that cannot be written, or that would overwrite an input or another output.

    `reserved_paths` are further paths that the command writes, such as the files of a sweep's store.
    """
    output_paths = list(reserved_paths)
    for path in result_paths or ():
        output_paths += results.list_output_paths(validate_output_path(path, results.SUFFIXES))
    for path in filter(None, figure_paths):
        from jaxlearn.plot.files import FIGURE_SUFFIXES

        output_paths.append(validate_output_path(path, FIGURE_SUFFIXES))
    validate_distinct_outputs(output_paths, input_paths)


def write_result(result: object, result_paths: Iterable[Path] | None) -> list[Path]:
    """Save `result` to each of `result_paths`. Returns the paths written, except provenance sidecars."""
    written_paths: list[Path] = []
    for path in result_paths or ():
        written_paths += write_files(results.build_writers(result, path.expanduser()))
    return [path for path in written_paths if path.suffix != ".json"]


def write_figure(figure_path: Path | None, draw_figure: Callable[..., object]) -> list[Path]:
    """Unless `figure_path` is `None`, call `draw_figure(ax)` on a new figure and save it. Returns the paths written."""
    if figure_path is None:
        return []
    from jaxlearn.plot.files import save
    from jaxlearn.plot.style import create_figure

    figure = create_figure()
    draw_figure(figure.subplots())
    save(figure, figure_path)
    return [figure_path]
