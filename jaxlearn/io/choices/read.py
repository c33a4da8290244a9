"""`read_choices`: validate the arguments, and run the steps that the package's docstring lists."""

import os
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, cast, get_args

import numpy as np

from jaxlearn.core.choices import READ_HINTS_KEY, Choices, ReadHints, is_symmetric
from jaxlearn.core.errors import InputError, make_unknown_name_error, truncate_repr
from jaxlearn.core.game import Game
from jaxlearn.core.game_validation import validate_labels as checked_labels
from jaxlearn.io.cells import DEFAULT_ENCODING
from jaxlearn.io.choices import otree
from jaxlearn.io.choices.actions import ActionColumn
from jaxlearn.io.choices.columns import DEFAULT, list_column_names, resolve_columns, validate_column_arguments
from jaxlearn.io.choices.foregone import read_foregone
from jaxlearn.io.choices.groups import find_otree_rows_with_partners, find_partner_rows, is_individual_task, read_groups
from jaxlearn.io.choices.outcomes import OutcomeColumns, encode_outcomes_with_games, encode_outcomes_without_game
from jaxlearn.io.choices.payoffs import PayoffColumn, sum_payoff_columns
from jaxlearn.io.choices.roles import is_player_index, read_roles, validate_group_roles
from jaxlearn.io.choices.runs import convert_paths_to_choices
from jaxlearn.io.choices.sequences import build_choices
from jaxlearn.io.choices.sources import FileOptions, SourceOptions, open_sources
from jaxlearn.io.choices.table import TrialTable
from jaxlearn.io.choices.treatments import assign_games
from jaxlearn.io.choices.trial_keys import read_missed, read_trial_keys
from jaxlearn.io.choices.types import ResolvedColumns, RowMask, SourceFormat
from jaxlearn.io.values import validate_decimal
from jaxlearn.models.paths import Paths

if TYPE_CHECKING:
    import pandas as pd

ColumnNames = str | Sequence[str] | None
COLUMN_ARGUMENTS = (
    *("subject", "round", "action", "opponent_action", "payoff", "missed"),
    *("block", "session", "group", "foregone", "role", "treatment"),
)


class _TrialRows(NamedTuple):
    table: TrialTable
    is_missed: RowMask  # A `missed` column is true.
    has_choice: RowMask  # The action is neither blank nor missed.
    has_otree_partner: RowMask  # The row shared an oTree group with another row, even with one that was dropped.


def read_choices(
    source: "str | os.PathLike | pd.DataFrame | Sequence[str | os.PathLike | pd.DataFrame] | Paths",
    *,
    subject: ColumnNames = "subject",
    round: str | None = "round",
    action: str = "action",
    opponent_action: ColumnNames = "opponent_action",
    payoff: ColumnNames = "payoff",
    missed: ColumnNames = None,
    block: ColumnNames = DEFAULT,
    game: Game | Mapping[Any, Game] | None = None,
    role: str | int | None = "role",
    group: ColumnNames = DEFAULT,
    session: ColumnNames = "session",
    treatment: ColumnNames | int = DEFAULT,
    foregone: Sequence[str] | Mapping[Any, str] | None = DEFAULT,
    actions: Sequence[object] | None = None,
    recode: Mapping[Any, object] | None = None,
    format: str | None = None,
    app: str | None = None,
    sheet: str | int | None = None,
    delimiter: str | None = None,
    decimal: str | None = None,
    encoding: str = DEFAULT_ENCODING,
) -> Choices:
    """Read one row per subject and round, from a DataFrame, text, xlsx, Stata, z-Tree, oTree or simulated runs.

    An optional column is used if it has its default name; `None` ignores it. A blank action is a missed trial.

    Args:
        source: A path, a DataFrame, a list of either, or the result of `simulate(..., every=1, record="actions")`.
        subject: The column of subject labels, or several that identify a subject together. `None` makes each source
            one subject.
        round: The column that orders a subject's trials. `None` uses the order of the rows.
        action: The column of choices.
        opponent_action: The column of the other player's choice, or one column per other player, in player order.
        payoff: The column of payoffs, or several to sum. They are checked against the game, or else computed from it.
        missed: A column, or several, that is true or 1 where the subject did not choose the action, as after a timeout.
        block: A column, or several. The learning state is reset at the start of each block. By default, the column
            `"block"` if a subject's rounds would repeat without it.
        game: The game, or a dict from treatment to game.
        role: The column that gives each subject's player, or one player index for all rows. Without it, player 0.
        group: The column, or several, that identifies who played together in a round and session, and so gives the
            others' actions. By default oTree's or z-Tree's built-in column, except in a one-player task.
        session: The column of sessions, or several. Without one, each source in a list is a session.
        treatment: The column of treatments, or several; by default `"treatment"`. For z-Tree, the number of the
            treatment to read.
        foregone: The columns of the payoff that each action would have earned: a dict from action to column, or a
            list in the order of the actions. By default the columns `foregone_<action>`.
        actions: With no game, the actions in order; by default the column's distinct values, sorted.
        recode: A dict from the file's codes to actions, such as `{1: "C", 0: "D", -1: None}`.
        format: `"table"`, `"ztree"` or `"otree"`. By default it is detected from the header.
        app: The app to read from oTree's wide layout.
        sheet: A workbook's sheet, by name or index; by default the first.
        delimiter: The cell delimiter of a text file. By default it is detected among tab, `;`, `,`, `|` and space.
        decimal: The decimal mark, `"."` or `","`. It is needed only if the numbers are ambiguous.
        encoding: The encoding of a text file.

    Returns:
        The `Choices`, which print their first trials as parsed.

    Example:
        >>> import pandas as pd
        >>> read_choices(pd.DataFrame({"subject": [1, 1, 2], "round": [1, 2, 1], "action": ["L", "R", None]}))
        2 subjects, 2 choices of L/R, 1 missed
        subject  round  action
              1      1       L
              1      2       R
              2      1       -
    """
    arguments = dict(locals())
    if isinstance(source, Paths):
        return convert_paths_to_choices(source, game, _list_passed_arguments(arguments))
    _validate_options(format, recode, game, actions, role, decimal)
    column_arguments = {name: arguments[name] for name in COLUMN_ARGUMENTS}
    column_arguments = validate_column_arguments(column_arguments | {"role": None if is_player_index(role) else role})

    # Open the sources, and resolve the arguments to their columns.
    treatment_text = "/".join(map(str, list_column_names(treatment)))
    ztree_treatment = treatment_text if treatment_text.isdigit() else None
    file_options = FileOptions(sheet=sheet, delimiter=delimiter, encoding=encoding)
    requested_format = cast(SourceFormat | None, format)
    options = SourceOptions(column_arguments, requested_format, app, ztree_treatment, decimal, file_options)
    table, source_format = open_sources(source, options)
    hints: ReadHints = table.frame.attrs.get(READ_HINTS_KEY, {})
    if source_format == "ztree" and (ztree_treatment or treatment is DEFAULT):
        column_arguments["treatment"] = None
    if block is DEFAULT and hints.get("has_blocks") and table.has_column("block"):
        column_arguments["block"] = "block"
    if group is DEFAULT and hints.get("has_groups") and table.has_column("group"):
        column_arguments["group"] = "group"
    columns = resolve_columns(table, column_arguments, source_format)

    # Identify each trial's subject, round and game.
    table, is_missed, has_choice, has_otree_partner = _select_trial_rows(table, columns, source_format)
    table, payoff_column = sum_payoff_columns(table, columns["payoff"], has_choice)
    keys = read_trial_keys(table, columns, column_arguments, source_format)
    games, game_index = assign_games(table, game, columns["treatment"])
    opponents = [ActionColumn(table, column, recode or {}, is_missed) for column in columns["opponent_action"]]
    player_count = games[0].n_players if games else len(opponents) + 1 if opponents else None

    # Identify each trial's group, role and partners.
    groups = None
    if columns["group"]:
        groups = read_groups(table, columns["group"], keys, source_format, has_choice, player_count)
        if group is DEFAULT and is_individual_task(
            table, groups, player_count, keys.subjects, columns["action"][0], payoff_column, has_choice
        ):
            groups = None
    role_index, role_labels = read_roles(table, columns["role"], role, games, source_format, hints, groups is not None)
    if role_labels is not None:
        keys.labels["role"] = role_labels
    partner_rows = None
    if groups is not None and not (opponents and group is DEFAULT):
        partner_rows = find_partner_rows(table, groups, role_index, player_count)
        if not all(map(is_symmetric, games)):
            validate_group_roles(table, groups, role_index, games[0])

    # Encode the actions and payoffs. oTree and z-Tree leave a payoff at 0 if the subject or an opponent did not act.
    has_opponent = np.full(len(table), any(not table.find_blanks(opponent.column).all() for opponent in opponents))
    if groups is not None and not opponents:
        has_opponent = has_otree_partner | (groups.group_sizes > 1)
    payoffs = PayoffColumn(table, payoff_column, (has_opponent | ~has_choice) & (source_format != "table"))
    action_column = ActionColumn(table, columns["action"][0], recode or {}, is_missed)
    outcome_columns = OutcomeColumns(action_column, opponents, partner_rows, payoffs)
    if games:
        outcomes = encode_outcomes_with_games(outcome_columns, games, game_index, role_index)
    else:
        outcomes = encode_outcomes_without_game(outcome_columns, _get_action_labels(actions, hints, action_column))
    foregone_payoffs = read_foregone(table, foregone, columns["foregone"], outcomes)
    return build_choices(table, keys, outcomes, foregone_payoffs, None if groups is None else groups.group_index)


def _list_passed_arguments(arguments: Mapping[str, object]) -> list[str]:
    """The names of the arguments, other than `game`, that differ from their defaults. `None` counts as `DEFAULT`."""
    names = []
    for name, default in (read_choices.__kwdefaults__ or {}).items():
        value = arguments[name]
        is_omitted = (type(value) is type(default) and value == default) or (default is DEFAULT and value is None)
        if name != "game" and not is_omitted:
            names.append(name)
    return names


def _validate_options(
    format: str | None, recode: object, game: object, actions: object, role: object, decimal: str | None
) -> None:
    if format is not None and format not in get_args(SourceFormat):
        raise make_unknown_name_error("format", format, get_args(SourceFormat))
    if recode is not None and not isinstance(recode, Mapping):
        raise InputError(f"recode must be a dict from codes to actions, not {truncate_repr(recode)}.")
    if game is not None and actions is not None:
        raise InputError("The game names the actions, so leave out actions. To translate the file's codes, use recode.")
    if game is None and is_player_index(role):
        raise InputError(f"role={role} is the index of one of a game's players, so give the game too.")
    validate_decimal(decimal)


def _select_trial_rows(table: TrialTable, columns: ResolvedColumns, format: SourceFormat) -> _TrialRows:
    """Drop the rows of an oTree export that were never played. Raises `InputError` if no row remains."""
    is_missed = read_missed(table, columns["missed"])
    has_action = ~table.find_blanks(columns["action"][0])
    has_partner = np.zeros(len(table), bool)
    is_trial = np.ones(len(table), bool)
    if format == "otree" and len(table):
        has_partner = find_otree_rows_with_partners(table, columns["group"])
        is_trial = otree.find_played_rows(table, columns, is_submitted=has_action | is_missed)
    if not is_trial.any():
        raise InputError("The data have no rows of trials.")
    has_choice = has_action & ~is_missed
    return _TrialRows(table.select_rows(is_trial), is_missed[is_trial], has_choice[is_trial], has_partner[is_trial])


def _get_action_labels(
    actions: Sequence[object] | None, hints: ReadHints, column: ActionColumn
) -> Sequence[str] | None:
    """The caller's `actions`, or else those in `hints` if they cover the column, or else `None`."""
    if actions is not None:
        return checked_labels("actions", actions, len(actions))
    return hints["actions"] if "actions" in hints and set(column.infer_labels()) <= set(hints["actions"]) else None
