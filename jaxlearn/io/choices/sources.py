"""Open the sources of `read_choices`, detect their format, and concatenate them into one `TrialTable`."""

import dataclasses
import os
from collections import Counter
from collections.abc import Hashable, Sequence
from pathlib import Path
from typing import TypedDict

import numpy as np

from jaxlearn.core.errors import InputError, truncate_repr
from jaxlearn.io.cells import STATA_SUFFIX, read_cells, read_stata, reject_unused_options
from jaxlearn.io.choices import otree, ztree
from jaxlearn.io.choices.columns import list_expected_names
from jaxlearn.io.choices.encoding import EncodedLabels
from jaxlearn.io.choices.header import extract_table
from jaxlearn.io.choices.table import TrialTable, normalize_name
from jaxlearn.io.choices.types import Column, ColumnArguments, SourceFormat
from jaxlearn.io.files import get_file_identity


class FileOptions(TypedDict):
    """The arguments of `read_choices` that are passed on to `read_cells`."""

    sheet: str | int | None
    delimiter: str | None
    encoding: str


@dataclasses.dataclass(frozen=True)
class SourceOptions:
    """The arguments of `read_choices` that affect how a source is opened. A `format` of `None` is detected."""

    column_arguments: ColumnArguments
    format: SourceFormat | None
    app: str | None
    ztree_treatment: str | None
    decimal: str | None
    file_options: FileOptions


def open_sources(source: object, options: SourceOptions) -> tuple[TrialTable, SourceFormat]:
    """The table of a path, a DataFrame or a list of them, and its format."""
    if not isinstance(source, list | tuple):
        return _open_source(source, options)
    if not source:
        raise InputError("source is an empty list. Check the pattern that should have matched the files.")
    names = _name_sources(source)
    tables: list[TrialTable] = []
    formats: list[SourceFormat] = []
    for name, item in zip(names, source):
        try:
            table, format = _open_source(item, options)
        except InputError as error:
            raise InputError(f"In {name}: {error}") from None
        if formats and format != formats[0]:
            raise InputError(
                f"{names[0]} has the format {formats[0]!r}, but {name} has {format!r}. Read them separately."
            )
        tables.append(table)
        formats.append(format)
    return _concatenate_tables(tables, names, formats[0]), formats[0]


def _open_source(source: object, options: SourceOptions) -> tuple[TrialTable, SourceFormat]:
    import pandas as pd

    action_column = options.column_arguments["action"]
    if isinstance(source, str | os.PathLike) and str(source).lower().endswith(STATA_SUFFIX):
        source = read_stata(source)
    if isinstance(source, pd.DataFrame):
        reject_unused_options("a DataFrame or a Stata file", **options.file_options)
        if options.format == "ztree":
            raise InputError("format='ztree' reads z-Tree's output file. For a DataFrame, name its columns instead.")
        has_data_in_index = any(name is not None and name not in source.columns for name in source.index.names)
        table = TrialTable(source.reset_index() if has_data_in_index else source, "row", options.decimal)
    elif isinstance(source, str | os.PathLike):
        raw_pattern = ztree.HEADER_LINE_PATTERN if options.format in (None, "ztree") else None
        cells = read_cells(source, raw_pattern=raw_pattern, **options.file_options)
        if options.format == "ztree" or (options.format is None and ztree.is_ztree(cells)):
            _reject_app(options.app)
            return ztree.extract_subjects_table(cells, options.ztree_treatment, action_column, options.decimal), "ztree"
        table = extract_table(cells, list_expected_names(options.column_arguments), options.decimal)
    else:
        raise InputError(
            f"source must be a path, a DataFrame, a list of them, or simulated runs, not {truncate_repr(source)}."
        )
    has_otree_columns = table.has_column(otree.COLUMNS["subject"]) and not table.has_column("subject")
    if options.format == "otree" or (options.format is None and has_otree_columns):
        return otree.convert_to_per_app_layout(table, options.app, action_column), "otree"
    _reject_app(options.app)
    return table, "table"


def _reject_app(app: str | None) -> None:
    if app is not None:
        raise InputError(f"app={app!r} applies only to an oTree export, and source is not one.")


def _name_sources(sources: Sequence[object]) -> list[str]:
    """A distinct name for each source: its stem, its path if stems repeat, or a DataFrame's one-based index."""
    paths = {index: Path(item) for index, item in enumerate(sources) if isinstance(item, str | os.PathLike)}
    path_by_identity: dict[Hashable, Path] = {}
    for path in paths.values():
        if (identity := get_file_identity(path)) in path_by_identity:
            raise InputError(f"{path_by_identity[identity]} and {path} are the same file, so its trials would repeat.")
        path_by_identity[identity] = path
    stems = [paths[index].stem if index in paths else str(index + 1) for index in range(len(sources))]
    are_distinct = len({stem.casefold() for stem in stems}) == len(stems)
    return stems if are_distinct else [str(paths.get(index, stem)) for index, stem in enumerate(stems)]


def _concatenate_tables(tables: Sequence[TrialTable], names: Sequence[str], format: SourceFormat) -> TrialTable:
    """Concatenate the tables, matching their columns regardless of case and spacing.

    Plain tables without a `session` column get one that holds the sources' `names`.
    """
    import pandas as pd

    first_spellings: dict[str, Column] = {}
    unusable_columns: dict[Column, str] = {}
    frames = []
    for table, name in zip(tables, names):
        keys = list(map(normalize_name, table.frame.columns))
        key_counts = Counter(keys)
        # Columns that differ only in spelling within one source keep their exact names.
        columns = pd.Index(
            [
                column if key_counts[key] > 1 else first_spellings.setdefault(key, column)
                for key, column in zip(keys, table.frame.columns)
            ]
        )
        unusable_columns |= dict.fromkeys(columns[columns.duplicated()], f"is in {name} more than once")
        frames.append(table.frame.set_axis(columns, axis=1).loc[:, ~columns.duplicated()])
    combined = pd.concat(frames)
    for frame, name in zip(frames, names):
        unusable_columns |= {column: f"is missing from {name}" for column in combined if column not in frame.columns}
    sources = EncodedLabels(np.array(names, object), np.repeat(np.arange(len(frames)), list(map(len, frames))))
    table = dataclasses.replace(tables[0], frame=combined, sources=sources, unusable_columns=unusable_columns)
    if format != "table" or table.has_column("session"):
        return table
    return dataclasses.replace(table.with_column("session", sources.values[sources.codes]), source_column="session")
