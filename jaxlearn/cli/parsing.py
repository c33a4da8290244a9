"""Parse the text of option values. `name` and `option` arguments only label error messages."""

from collections.abc import Iterable

import numpy as np

from jaxlearn.core.errors import InputError, validate_integer

MAX_RANGE_COUNT = 10**7

type Setting = float | list[float] | str
"""The parsed VALUE of `--set NAME=VALUE`."""


def parse_assignments(option: str, texts: Iterable[str] | None) -> dict[str, str]:
    """Split each `NAME=VALUE` of a repeated option. A name may appear only once."""
    assignments: dict[str, str] = {}
    for text in texts or ():
        name, equals_sign, value = (part.strip() for part in text.partition("="))
        if not (name and equals_sign and value):
            raise InputError(f"{option} takes NAME=VALUE, not {text!r}.")
        if name in assignments:
            raise InputError(f"{option} gives {name} twice.")
        assignments[name] = value
    return assignments


def parse_number(name: str, text: str) -> float:
    """Parse a decimal number, or a fraction such as 1/16."""
    numerator, slash, denominator = text.partition("/")
    try:
        return float(numerator) / float(denominator) if slash else float(text)
    except (ValueError, ZeroDivisionError):
        raise InputError(f"{name} needs a number, not {text!r}.") from None


def parse_numbers(name: str, text: str) -> list[float]:
    """Parse comma-separated numbers."""
    return [parse_number(name, part) for part in text.split(",")]


def parse_names(texts: Iterable[str] | None) -> list[str]:
    """Flatten an option that may be both repeated and comma-separated."""
    return [name.strip() for text in texts or () for name in text.split(",")]


def parse_setting(text: str) -> Setting:
    """Parse a number or a list of numbers, and return any other text unchanged."""
    try:
        values = parse_numbers("", text)
    except InputError:
        return text
    return values if len(values) > 1 else values[0]


def parse_settings(texts: Iterable[str] | None) -> dict[str, Setting]:
    """Parse the `--set` options."""
    return {name: parse_setting(text) for name, text in parse_assignments("--set", texts).items()}


def parse_grid_axis(name: str, text: str) -> np.ndarray:
    """Parse `A,B,C`, `FROM:TO:COUNT` or `FROM:TO:COUNT:log`. A range includes both endpoints."""
    if ":" not in text:
        return np.array(parse_numbers(name, text))
    parts = text.split(":")
    if len(parts) < 3 or parts[3:] not in ([], ["log"]):
        raise InputError(f"{name} needs A,B,C or FROM:TO:COUNT or FROM:TO:COUNT:log, not {text!r}.")
    start, stop, count = (parse_number(name, part) for part in parts[:3])
    count = validate_integer(f"The COUNT in {name}=FROM:TO:COUNT", count, 1, MAX_RANGE_COUNT)
    if len(parts) == 3:
        return np.linspace(start, stop, count)
    if not (start > 0 and stop > 0):
        raise InputError(f"A logarithmic range needs positive endpoints, not {name}={text}.")
    return np.geomspace(start, stop, count)
