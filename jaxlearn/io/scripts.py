"""Execute a user's Python file, and locate the errors that it raises."""

import runpy
import traceback
from pathlib import Path

from jaxlearn.core.errors import InputError

MODULE_NAME = "<run_path>"
"""The `__name__` of an executed script, which identifies its frames in a traceback."""


def run_script(path: Path) -> dict[str, object]:
    """Execute the file at `path`, and return its global variables."""
    try:
        return runpy.run_path(str(path), run_name=MODULE_NAME)
    except SyntaxError as error:
        line_suffix = f", line {error.lineno}" if error.lineno else ""
        raise InputError(f"{error.filename or path}{line_suffix}: {type(error).__name__}: {error.msg}.") from error


def describe_script_error(error: BaseException) -> str | None:
    """One line with the innermost script location in the traceback of `error`, or `None` if it has no such frame."""
    locations = [
        f"{frame.f_code.co_filename}, line {line_number}"
        for frame, line_number in traceback.walk_tb(error.__traceback__)
        if frame.f_globals.get("__name__") == MODULE_NAME
    ]
    first_line = str(error).strip().partition("\n")[0]
    return f"{locations[-1]}: {type(error).__name__}: {first_line}" if locations else None
