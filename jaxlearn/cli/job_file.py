"""Read a command's options from a TOML file."""

import tomllib
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import typer

from jaxlearn.cli.parsing import parse_assignments
from jaxlearn.core.errors import InputError, make_unknown_name_error

ASSIGNMENT_OPTIONS = ("set", "vary", "change")
"""The options that take `NAME=VALUE`, and so may be TOML tables."""
RANGE_KEYS = ("from", "to", "count")


def load_job_file(context: typer.Context, path: Path | None) -> Path | None:
    """A Typer callback that makes each value in the file the default of the option that its key names."""
    if path is None:
        return None
    try:
        document = tomllib.loads(path.expanduser().read_text(encoding="utf-8-sig"))
    except (tomllib.TOMLDecodeError, UnicodeError) as error:
        raise InputError(f"{path} is not valid TOML: {error}") from None
    options_by_key = {
        option.opts[0].removeprefix("--"): option
        for option in context.command.params
        if option.opts[0].startswith("--")
    }
    context.default_map = {}
    for key, value in document.items():
        if key not in options_by_key:
            raise make_unknown_name_error(f"key in {path}:", key, options_by_key)
        option = options_by_key[key]
        items = value if isinstance(value, list) else [value]
        if key in ASSIGNMENT_OPTIONS:
            # Not a default, which one --set on the command line would replace entirely. See `merge_assignments`.
            context.meta[key] = [text for item in items for text in _format_assignments(item)]
        elif any(isinstance(item, dict) for item in items):
            raise InputError(f"In {path}, {key} takes a value, not a table.")
        else:
            default = list(map(_format_value, items)) if option.multiple else _format_value(value)
            context.default_map[str(option.name)] = default
    return path


def merge_assignments(context: typer.Context, key: str, command_line_texts: Sequence[str] | None) -> list[str]:
    """Merge the job file's `NAME=VALUE` texts for the option `key` with the command line's, which win by name."""
    merged = parse_assignments(f"[{key}]", context.meta.get(key)) | parse_assignments(f"--{key}", command_line_texts)
    return [f"{name}={value}" for name, value in merged.items()]


def _format_assignments(item: object) -> list[str]:
    return list(_flatten_table(item)) if isinstance(item, dict) else [_format_value(item)]


def _flatten_table(table: Mapping[str, object], prefix: str = "") -> Iterator[str]:
    """Yield `NAME=VALUE` texts. A nested table is either a range or a dotted name such as `game.reward`."""
    for name, value in table.items():
        if not isinstance(value, dict):
            yield f"{prefix}{name}={_format_value(value)}"
        elif not value.keys() & set(RANGE_KEYS):
            yield from _flatten_table(value, f"{prefix}{name}.")
        elif value.keys() - {"log"} == set(RANGE_KEYS) and isinstance(value.get("log", False), bool):
            linear_range = ":".join(str(value[key]) for key in RANGE_KEYS)
            yield f"{prefix}{name}={linear_range}{':log' if value.get('log') else ''}"
        else:
            raise InputError(f"The range of {prefix}{name} needs from, to and count, and may have log = true.")


def _format_value(value: object) -> str:
    return ",".join(map(str, value)) if isinstance(value, list) else str(value)
