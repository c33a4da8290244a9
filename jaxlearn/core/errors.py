"""`InputError`, and the argument validators that several packages share."""

import difflib
import numbers
from collections.abc import Iterable
from typing import SupportsFloat, SupportsInt, cast

MAX_REPR_LENGTH = 80


class InputError(ValueError):
    """The caller's input is invalid. The message names the cause."""


def truncate_repr(value: object) -> str:
    """The start of `repr(value)` for an error message, or the name of its type if the repr spans several lines."""
    text = repr(value)
    return f"a {type(value).__name__}" if "\n" in text else text[:MAX_REPR_LENGTH]


def make_unknown_name_error(category: str, name: object, valid_names: Iterable[str]) -> InputError:
    """The error for a `name` that is not in `valid_names`, which suggests the closest match."""
    valid_names = list(valid_names)
    matches = difflib.get_close_matches(str(name), valid_names, n=1)
    hint = f" Did you mean {matches[0]!r}?" if matches else ""
    return InputError(f"Unknown {category} {name!r}.{hint} Choose from: {', '.join(valid_names) or '(none)'}.")


def validate_integer(name: str, value: object, minimum: int, maximum: int) -> int:
    """Return `value` as an int in `[minimum, maximum]`. An integer-valued float, such as 1e6, is accepted."""
    if isinstance(value, str | bool) or not _is_integer_valued(value):
        raise InputError(f"{name} must be an integer, not {value!r}.")
    integer = int(cast(SupportsInt, value))
    if not minimum <= integer <= maximum:
        raise InputError(f"{name} must be between {minimum:,} and {maximum:,}, not {integer:,}.")
    return integer


def _is_integer_valued(value: object) -> bool:
    try:
        return isinstance(value, numbers.Integral) or float(cast(SupportsFloat, value)).is_integer()
    except (TypeError, ValueError):
        return False


def validate_names(name: str, value: object, valid_names: Iterable[str]) -> list[str]:
    """Return `value`, which is one name or an iterable of names, as a list in the order of `valid_names`."""
    valid_names = list(valid_names)
    selected_names = list(value) if isinstance(value, Iterable) and not isinstance(value, str) else [value]
    for selected_name in selected_names:
        if selected_name not in valid_names:
            raise make_unknown_name_error(f"name in {name}:", selected_name, valid_names)
    return [valid_name for valid_name in valid_names if valid_name in selected_names]
