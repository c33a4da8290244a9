"""Find and load experiment scripts, and validate their parameters.

A script has a one-line docstring and a function `run(quick, *, parameters with defaults)`, which returns a figure and a
dict of named results. `plot.experiment_runner` calls it and saves the figure, because that needs matplotlib.
"""

import ast
import inspect
import os
from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from typing import cast

from jaxlearn import games
from jaxlearn.core.domains import REAL
from jaxlearn.core.errors import InputError, make_unknown_name_error, validate_integer
from jaxlearn.core.game import Game
from jaxlearn.io.scripts import run_script
from jaxlearn.io.values import parse_boolean_option

PACKAGE_DIRECTORY = Path(__file__).parents[1]


def list_scripts() -> dict[str, Path]:
    """List the bundled scripts by experiment name. They are inside the package in a wheel, and beside it otherwise."""
    directory = PACKAGE_DIRECTORY / "experiments"
    if not directory.is_dir():
        directory = PACKAGE_DIRECTORY.parent / "experiments"
    return {get_experiment_name(path): path for path in sorted(directory.glob("[!_]*.py"))}


def find_script(name: str | os.PathLike) -> Path:
    """Resolve the path of a Python file, or the name of a bundled experiment."""
    if (path := Path(name)).suffix == ".py" and path.is_file():
        return path
    scripts = list_scripts()
    if (normalized_name := str(name).replace("_", "-")) not in scripts:
        raise make_unknown_name_error("experiment", str(name), scripts)
    return scripts[normalized_name]


def get_experiment_name(script_path: Path) -> str:
    return script_path.stem.replace("_", "-")


def read_docstring(script_path: Path) -> str:
    return ast.get_docstring(ast.parse(script_path.read_bytes())) or ""


def find_result_names(script_path: Path) -> list[str]:
    """Find the literal keys of the dicts that `run` returns, without executing it. Computed keys are not found."""
    last_return_values = [
        node.value.elts[-1]
        for function in ast.parse(script_path.read_bytes()).body
        if isinstance(function, ast.FunctionDef) and function.name == "run"
        for node in ast.walk(function)
        if isinstance(node, ast.Return) and isinstance(node.value, ast.Tuple) and node.value.elts
    ]
    keys = [key for value in last_return_values if isinstance(value, ast.Dict) for key in value.keys]
    return list(dict.fromkeys(str(key.value) for key in keys if isinstance(key, ast.Constant)))


def load_run_function(script_path: Path) -> Callable[..., object]:
    """Execute the script, and return its function `run`."""
    run_function = run_script(script_path).get("run")
    if not callable(run_function):
        raise InputError(f"{script_path} is not an experiment: it has no function called run.")
    try:
        inspect.signature(run_function).bind_partial(False)
    except TypeError:
        raise InputError(
            f"run in {script_path} must have the signature run(quick, *, parameters with defaults)."
        ) from None
    return run_function


def load_default_parameters(script_path: Path) -> dict[str, object]:
    """Return the default of each keyword-only parameter of `run`, or `inspect.Parameter.empty` if it has none."""
    parameters = inspect.signature(load_run_function(script_path)).parameters.values()
    return {parameter.name: parameter.default for parameter in parameters if parameter.kind is parameter.KEYWORD_ONLY}


def resolve_parameters(script_path: Path, overrides: Mapping[str, object]) -> dict[str, object]:
    """Return the script's default parameters, updated with the validated `overrides`."""
    experiment_name = get_experiment_name(script_path)
    parameters = load_default_parameters(script_path)
    for name, value in overrides.items():
        if name not in parameters:
            raise make_unknown_name_error(f"parameter of {experiment_name}", name, parameters)
        parameters[name] = _convert_parameter(name, value, parameters[name])
    if missing_names := [name for name, value in parameters.items() if value is inspect.Parameter.empty]:
        raise InputError(f"The parameter {missing_names[0]} of {experiment_name} has no default, so give it a value.")
    return parameters


def _convert_parameter(name: str, value: object, default: object) -> object:
    """Validate `value` and convert it to the type of `default`. Other types of default accept any value."""
    if isinstance(default, tuple) and default:
        items = cast(Collection[object], value) if hasattr(value, "__len__") and not isinstance(value, str) else [value]
        if not len(items):
            raise InputError(f"{name} needs at least one value.")
        return tuple(_convert_parameter(name, item, default[0]) for item in items)
    if isinstance(default, Game):
        game = value if isinstance(value, Game) else _create_catalog_game(value)
        if game.shape != default.shape:
            raise InputError(f"{name} must be {'x'.join(map(str, default.shape))}, as {default.name} is.")
        return game
    if isinstance(default, bool):
        return parse_boolean_option(name, value)
    if type(default) is int:
        return validate_integer(name, value, 0, 2**63 - 1)
    return REAL.validate_value(name, value) if isinstance(default, float) else value


def _create_catalog_game(name: object) -> Game:
    if (normalized_name := str(name).replace("_", "-")) not in games.CATALOGUE:
        raise make_unknown_name_error("game", name, games.CATALOGUE)
    return games.CATALOGUE[normalized_name]()


def list_input_paths(script_path: Path, parameters: Mapping[str, object]) -> tuple[Path, ...]:
    """List the script, each file that a parameter names, and the files in the directory that `data` names."""
    paths = [script_path]
    for name, value in parameters.items():
        for item in value if isinstance(value, tuple | list) else [value]:
            # Unlike Path.exists before Python 3.14, os.path.exists accepts text that is too long to be a path.
            if isinstance(item, str | os.PathLike) and os.path.exists(path := Path(item).expanduser()):  # noqa: PTH110
                paths += path.iterdir() if name == "data" and path.is_dir() else [path]
    return tuple(path.absolute() for path in paths if path.is_file())


def format_parameters(parameters: Mapping[str, object]) -> str:
    """Format `parameters` as space-separated `NAME=VALUE` pairs, in the syntax of `--set`."""
    return " ".join(f"{name}={_format_value(value)}" for name, value in parameters.items())


def _format_value(value: object) -> str:
    if isinstance(value, tuple):
        return ",".join(map(_format_value, value))
    if isinstance(value, Game):
        return value.name
    return f"{value:g}" if isinstance(value, float) else str(value)
