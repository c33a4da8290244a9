"""Dispatch to a subcommand, and report bad input as one message with exit status 2."""

import atexit
import gc
import importlib
import sys
from collections.abc import Sequence
from typing import Annotated

import jaxlib
import typer

from jaxlearn.cli.compilation_cache import enable_compilation_cache
from jaxlearn.core.errors import InputError
from jaxlearn.core.version import __version__
from jaxlearn.io.scripts import describe_script_error

# The command NAME is the function `jaxlearn.cli.NAME.NAME`.
COMMANDS = ("simulate", "sweep", "analyze", "fit", "compare", "experiment")
BAD_INPUT_EXIT_STATUS = 2
GC_THRESHOLD = 200_000


def main(arguments: Sequence[str] | None = None) -> None:
    """Run the command with `arguments`, by default `sys.argv[1:]`. Raises `SystemExit` even on success."""
    if arguments is None:
        enable_compilation_cache()
        # Importing and tracing create many long-lived objects. With the default settings, the garbage collector's
        # scans of them, during the command and at exit, take about a third of the run time.
        gc.set_threshold(GC_THRESHOLD)
        atexit.register(gc.freeze)
    arguments = list(sys.argv[1:] if arguments is None else arguments)
    app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None)
    app.callback()(_declare_global_options)
    # Import only the requested command, which starts faster.
    command_names = arguments[:1] if arguments and arguments[0] in COMMANDS else COMMANDS
    for name in command_names:
        app.command(name)(getattr(importlib.import_module(f"jaxlearn.cli.{name}"), name))
    try:
        app(arguments, prog_name="jaxlearn")
    except Exception as error:
        message = None if isinstance(error, InputError) else describe_script_error(error)
        if message is None and not isinstance(error, ValueError | OSError):
            raise
        print(f"Error: {message or error}", file=sys.stderr)
        sys.exit(BAD_INPUT_EXIT_STATUS)


def _print_version(is_requested: bool) -> None:
    if is_requested:
        print(f"jaxlearn {__version__} on jaxlib {jaxlib.__version__}")
        raise typer.Exit


def _declare_global_options(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    """Simulate, analyse and fit reinforcement learning in games."""
