"""The options of `fit` and `compare` that describe the choice files, and the call to `read_choices`."""

import functools
import inspect
import re
import shlex
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from jaxlearn.cli.model_factory import build_game, list_model_files
from jaxlearn.cli.parsing import Setting, parse_assignments, parse_names
from jaxlearn.core.choices import Choices
from jaxlearn.core.errors import InputError
from jaxlearn.io.choices import read_choices

# The metavar and help text of the option for each argument of `read_choices`.
READER_OPTIONS = {
    "subject": ("COLUMN,...", "The column of subject IDs; by default subject. Use none if each file is one subject."),
    "round": ("COLUMN", "The column of round numbers; by default round. Use none for the order of the rows."),
    "action": ("COLUMN", "The column of choices; by default action."),
    "opponent_action": ("COLUMN,...", "The columns of the other players' choices; by default opponent_action."),
    "payoff": ("COLUMN,...", "The columns whose sum is the payoff; by default payoff. Use none to ignore payoffs."),
    "missed": ("COLUMN,...", "The column that is true or 1 where no choice was made."),
    "block": ("COLUMN,...", "The column of blocks. The learner's state is reset whenever it changes."),
    "role": ("COLUMN", "The column of roles, or one player index for all rows."),
    "group": ("COLUMN,...", "The column that identifies the subjects who played together. Use none for no groups."),
    "session": ("COLUMN,...", "The column of sessions; by default session."),
    "treatment": ("COLUMN,...", "The column of treatments, or for a z-Tree file the number of the treatment to read."),
    "foregone": ("ACTION=COLUMN,...", "For each action, the column of the payoff that it would have earned."),
    "actions": ("NAME,...", "The action labels in order, if there is no --game."),
    "recode": ("CODE=ACTION", "Map a code in the file to an action, as in 1=C, or to NA for no choice. Repeatable."),
    "format": ("NAME", "The file layout: table, ztree or otree; by default detected from the header."),
    "app": ("NAME", "The oTree app to read."),
    "sheet": ("NAME", "The worksheet to read from a workbook."),
    "delimiter": ("CHARACTER", "The field delimiter of a text file."),
    "decimal": ("MARK", "The decimal mark, if it is ambiguous."),
    "encoding": ("NAME", "The encoding of a text file; by default UTF-8."),
}
COLUMN_LIST_ARGUMENTS = (
    "subject",
    "opponent_action",
    "payoff",
    "missed",
    "block",
    "group",
    "session",
    "treatment",
    "foregone",
)
KEYWORD_ARGUMENT_PATTERN = re.compile(
    rf"(?<= )(?P<name>{'|'.join(READER_OPTIONS)})=('(?P<text>[^']*)',?|(?P<none>None))?"
)
"""Matches `subject=`, `subject='id'` or `subject=None`, for example, in an error message of `read_choices`."""

type ReaderValue = str | list[str] | None

Files = Annotated[
    list[Path],
    Argument(metavar="FILE...", help="The choice files: text, xlsx, Stata, z-Tree or oTree. Several are concatenated."),
]
GameNames = Annotated[
    list[str] | None,
    Option("--game", metavar="NAME", help="A game's name or file; or TREATMENT=NAME, once for each treatment."),
]


def add_reader_options(command: Callable[..., None]) -> Callable[..., None]:
    """Wrap `command` in a signature that replaces its `**kwargs` with one Typer option per `READER_OPTIONS` entry."""

    @functools.wraps(command)
    def run_command(**arguments: object) -> None:
        command(**arguments)

    declared_parameters = inspect.signature(command).parameters.values()
    parameters = [parameter for parameter in declared_parameters if parameter.kind is not parameter.VAR_KEYWORD]
    for name, (metavar, help_text) in READER_OPTIONS.items():
        value_type = list[str] | None if name == "recode" else str | None
        annotation = Annotated[value_type, Option(_format_flag(name), metavar=metavar, help=help_text)]  # type: ignore
        parameters.append(inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation))
    run_command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    run_command.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return run_command


def list_input_paths(files: Sequence[Path], game_names: Sequence[str] | None, rule_names: Sequence[str]) -> list[Path]:
    return [*files, *list_model_files(_parse_game_names(game_names).values(), rule_names)]


def read_choice_files(
    files: Sequence[Path],
    game_names: Sequence[str] | None,
    settings: Mapping[str, Setting],
    reader_values: Mapping[str, ReaderValue],
) -> Choices:
    """Call `read_choices`, and rewrite the keyword arguments in its error messages as command-line options."""
    arguments = _parse_reader_values(reader_values)
    if game_names:
        games = {treatment: build_game(name, settings) for treatment, name in _parse_game_names(game_names).items()}
        arguments["game"] = games.get(None, games)
    elif any(name.startswith("game.") for name in settings):
        raise InputError("--set gives a parameter of the game, so name the game with --game.")
    try:
        return read_choices(files[0] if len(files) == 1 else files, **arguments)
    except InputError as error:
        raise InputError(KEYWORD_ARGUMENT_PATTERN.sub(_format_as_option, str(error))) from None


def _parse_game_names(game_names: Sequence[str] | None) -> dict[str | None, str]:
    """Return the game's name by treatment, or under the key `None` if all treatments have the same game."""
    if game_names and len(game_names) == 1 and ("=" not in game_names[0] or Path(game_names[0]).is_file()):
        return {None: game_names[0]}
    return dict(parse_assignments("--game", game_names).items())


def _parse_reader_values(reader_values: Mapping[str, ReaderValue]) -> dict[str, Any]:
    """Convert the options that were given to keyword arguments of `read_choices`."""
    arguments: dict[str, Any] = {name: value for name, value in reader_values.items() if value is not None}
    for name in arguments:
        if arguments[name] == "none" and name in (*COLUMN_LIST_ARGUMENTS, "round", "role"):
            arguments[name] = None
        elif name in (*COLUMN_LIST_ARGUMENTS, "actions"):
            arguments[name] = parse_names([arguments[name]])
    if arguments.get("foregone") and all("=" in text for text in arguments["foregone"]):
        arguments["foregone"] = parse_assignments("--foregone", arguments["foregone"])
    if "recode" in arguments:
        arguments["recode"] = parse_assignments("--recode", parse_names(arguments["recode"]))
    if (arguments.get("role") or "").isdigit():
        arguments["role"] = int(arguments["role"])
    return arguments


def _format_as_option(match: re.Match) -> str:
    value = "none" if match["none"] else match["text"] and shlex.quote(match["text"])
    return f"{_format_flag(match['name'])} {value or ''}".strip()


def _format_flag(argument_name: str) -> str:
    return f"--{argument_name.replace('_', '-')}"
