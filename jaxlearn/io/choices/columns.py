"""Resolve the column arguments of `read_choices` to a table's columns."""

import itertools
import re
from collections.abc import Iterable, Mapping
from typing import Any, cast

import numpy as np

from jaxlearn.core.errors import InputError, make_unknown_name_error, truncate_repr
from jaxlearn.io.choices import otree, ztree
from jaxlearn.io.choices.table import TrialTable, normalize_name
from jaxlearn.io.choices.types import Column, ColumnArguments, ResolvedColumns, SourceFormat

BUILTIN_COLUMNS: dict[SourceFormat, dict[str, str]] = {"table": {}, "ztree": ztree.COLUMNS, "otree": otree.COLUMNS}
"""For each format, the column that its software writes for each argument."""
REQUIRED_ARGUMENTS = ("subject", "round", "action")
SINGLE_COLUMN_ARGUMENTS = ("round", "action", "role")
OPT_IN_ARGUMENTS = ("block", "group", "foregone", "missed")
"""The arguments that do not default to a column of the same name."""
MAX_LISTED_COLUMNS = 60

ACTION_REGEX = "(action|choice|decision|move|response)"
OPPONENT_REGEX = "(opp|other|partner)"
SUGGESTION_REGEXES = {
    "subject": r"(subj(ect)?|participant|player|person)_?(id|code)?$|id$",
    "round": r"(round|period|trial|t)_?(number|no)?$",
    "action": rf"(?!.*{OPPONENT_REGEX}).*{ACTION_REGEX}",
    "opponent_action": rf"(?=.*{OPPONENT_REGEX}).*{ACTION_REGEX}",
}
"""Common names of these columns. A match is only suggested in an error, since using a wrong one would be silent."""
NO_COLUMN_HINTS = {"subject": "For one subject, give subject=None.", "round": "For file order, give round=None."}


class _Default:
    def __repr__(self) -> str:
        return "DEFAULT"


DEFAULT: Any = _Default()
"""The sentinel for an omitted argument. It differs from `None`, which means that no column is to be used."""


def is_default(argument: str, value: object) -> bool:
    """Whether `value` is the default of `argument`: `DEFAULT`, or the argument's name."""
    return value is DEFAULT or (isinstance(value, str) and value == argument and argument not in OPT_IN_ARGUMENTS)


def list_column_names(value: object) -> list[Column]:
    """The column names in an argument's value: one name, a sequence of names, or the values of a mapping."""
    if value is None or value is DEFAULT:
        return []
    if isinstance(value, Mapping):
        return list(value.values())
    if isinstance(value, list | tuple) or np.ndim(value) == 1:  # type: ignore[arg-type]
        return list(cast(Iterable[Column], value))
    return [value]


def validate_column_arguments(arguments: ColumnArguments) -> dict[str, object]:
    """Return a copy of `arguments` in which each single-column argument is a name, not a list of one name."""
    validated = dict(arguments)
    for argument, value in arguments.items():
        names = list_column_names(value)
        is_invalid_mapping = isinstance(value, Mapping) and argument != "foregone"
        if is_invalid_mapping or not all(isinstance(name, str | int | np.integer | tuple) for name in names):
            raise InputError(f"{argument} must be a column's name or a list of names, not {truncate_repr(value)}.")
        if not names and (argument == "action" or (argument in REQUIRED_ARGUMENTS and value is not None)):
            raise InputError(f"{argument} must name a column, not {truncate_repr(value)}.")
        if argument in SINGLE_COLUMN_ARGUMENTS and names:
            if len(names) > 1:
                hint = " If rounds restart, name the other column with block=." if argument == "round" else ""
                raise InputError(f"{argument} takes one column, not the list {names}.{hint}")
            validated[argument] = names[0]
    return validated


def list_expected_names(arguments: ColumnArguments) -> list[Column]:
    """The column names that identify a file's header row."""
    return [*(name for value in arguments.values() for name in list_column_names(value)), *otree.COLUMNS.values()]


def resolve_columns(table: TrialTable, arguments: ColumnArguments, format: SourceFormat) -> ResolvedColumns:
    """The columns for each argument. An absent column is an error if it is required or was named explicitly."""
    resolved: dict[str, list[Column]] = {}
    absent_names: dict[str, Column] = {}
    for argument, value in arguments.items():
        uses_default = is_default(argument, value)
        names = _list_default_names(table, argument, format) if uses_default else list_column_names(value)
        if format == "otree":
            names = [otree.qualify_field_name(table, name) for name in names]
        matches = [table.find_column(name) for name in names]
        columns = [column for column in matches if column is not None]
        if (argument in REQUIRED_ARGUMENTS or not uses_default) and None in matches:
            absent_names[argument] = names[matches.index(None)]
        if argument != "foregone" and len(set(columns)) < len(columns):
            raise InputError(f"{argument} names a column twice: {names}.")
        # z-Tree and oTree fill their built-in payoff column with zeros if the experiment stores payoffs elsewhere.
        if argument == "payoff" and uses_default and format != "table":
            columns = [column for column in columns if (abs(table.read_numbers(column)) > 0).any()]
        resolved[argument] = columns
    if absent_names:
        raise _make_absent_column_error(table, absent_names, resolved)
    for column in itertools.chain(*resolved.values()):
        table.validate_column(column)
    if set(resolved["action"]) & set(resolved["opponent_action"]):
        raise InputError(f"action and opponent_action both name the column {resolved['action'][0]!r}.")
    return resolved


def _list_default_names(table: TrialTable, argument: str, format: SourceFormat) -> list[Column]:
    """The names to look up for an omitted argument. The table need not have them."""
    if argument in OPT_IN_ARGUMENTS:
        return list_column_names(BUILTIN_COLUMNS[format].get(argument))
    if table.has_column(argument):
        return [argument]
    if argument == "opponent_action" and table.has_column("opponent_action_1"):
        numbered_names = (f"opponent_action_{number}" for number in itertools.count(1))
        return list(itertools.takewhile(table.has_column, numbered_names))
    if format == "otree" and argument == "action" and not table.has_column(otree.qualify_field_name(table, argument)):
        return [otree.find_only_custom_field(table) or argument]
    return [BUILTIN_COLUMNS[format].get(argument, argument)]


def _make_absent_column_error(
    table: TrialTable, absent_names: Mapping[str, Column], resolved: ResolvedColumns
) -> InputError:
    """An error that lists the table's columns, and suggests one for each main argument that has none."""
    names = [str(column) for column in table.frame.columns if column != ""]
    suggestions = {}
    for argument, regex in SUGGESTION_REGEXES.items():
        if not resolved[argument] and (matches := [name for name in names if re.match(regex, normalize_name(name))]):
            suggestions[argument] = matches[0]
    cause = make_unknown_name_error("column", next(iter(absent_names.values())), names[:MAX_LISTED_COLUMNS])
    remedy = "Say which to use, with " + " and ".join(f"{argument}=" for argument in absent_names)
    if suggestions:
        remedy += "; perhaps " + ", ".join(f"{argument}={name!r}" for argument, name in suggestions.items())
    hints = [hint for argument, hint in NO_COLUMN_HINTS.items() if argument in absent_names.keys() - suggestions]
    return InputError(" ".join([str(cause), f"{remedy}.", *hints]))
