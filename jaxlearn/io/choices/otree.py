"""Read oTree's CSV exports.

The per-app layout has one row per participant and round, with columns such as `player.payoff`. The wide layout has
one row per participant for all apps, with columns such as `prisoner.3.player.payoff` for round 3 of the app `prisoner`.
"""

import re
from collections.abc import Sequence

import numpy as np

from jaxlearn.core.errors import InputError, make_unknown_name_error
from jaxlearn.io.choices.encoding import combine_codes
from jaxlearn.io.choices.table import TrialTable, normalize_name
from jaxlearn.io.choices.types import Column, ResolvedColumns, RowCodes, RowMask

COLUMNS = {
    "subject": "participant.code",
    "round": "subsession.round_number",
    "payoff": "player.payoff",
    "group": "group.id_in_subsession",
    "session": "session.code",
    "role": "player.id_in_group",
}
ROLE_NAME_COLUMN = "player.role"
BUILTIN_PLAYER_FIELDS = {COLUMNS["role"], COLUMNS["payoff"], ROLE_NAME_COLUMN}
FIELD_PREFIXES = ("player", "group", "subsession", "participant", "session", "session.config")
WIDE_COLUMN_PATTERN = re.compile(
    r"(?P<app>.+)\.(?P<round>\d+)\.(?P<field>(player|group|subsession)\..+)", re.IGNORECASE
)

type FieldsByRound = dict[str, dict[Column, str]]
"""For each round number of one app, the field name of each of its columns in the wide layout."""


def convert_to_per_app_layout(table: TrialTable, app: str | None, action_column: Column) -> TrialTable:
    """Reshape one app of a wide export to one row per participant and round. Other tables are returned unchanged."""
    import pandas as pd

    apps: dict[str, FieldsByRound] = {}
    for column in table.frame.columns:
        if match := WIDE_COLUMN_PATTERN.fullmatch(str(column)):
            apps.setdefault(match["app"], {}).setdefault(match["round"], {})[column] = normalize_name(match["field"])
    if not apps:
        return table
    if app is None:
        app = _infer_app(apps, action_column)
    if app not in apps:
        raise make_unknown_name_error("oTree app", app, apps)
    shared_columns = [
        column for column in table.frame.columns if normalize_name(column).startswith(("participant.", "session."))
    ]
    round_frames = [
        table.frame[[*shared_columns, *fields]].rename(columns=fields).assign(**{COLUMNS["round"]: round_number})
        for round_number, fields in apps[app].items()
    ]
    return TrialTable(pd.concat(round_frames), table.index_unit, table.decimal)


def _infer_app(apps: dict[str, FieldsByRound], action_column: Column) -> str:
    """The only app that has the action field, or else the only app with several rounds, or else the only app."""
    action_fields = {normalize_name(action_column), normalize_name(f"player.{action_column}")}
    candidates = [app for app in apps if any(action_fields & set(fields.values()) for fields in apps[app].values())]
    candidates = candidates or [app for app in apps if len(apps[app]) > 1] or list(apps)
    if len(candidates) > 1:
        raise InputError(f"This oTree file has the apps {', '.join(candidates)}. Select one with app=.")
    return candidates[0]


def find_played_rows(table: TrialTable, columns: ResolvedColumns, is_submitted: RowMask) -> RowMask:
    """The rows whose participant, and whose round of the session, each have at least one submitted action.

    oTree also exports rows for unused participant slots, and for rounds that a session lacks or never reached.
    """

    def read_codes(argument: str, fallback_columns: Sequence[Column]) -> RowCodes:
        builtin_column = table.find_column(COLUMNS[argument])
        key_columns = fallback_columns if builtin_column is None else [builtin_column]
        return table.read_labels(key_columns, allow_blank=True).codes if key_columns else np.zeros(len(table), int)

    def has_submission(*keys: RowCodes) -> RowMask:
        codes = combine_codes(*keys)
        return np.bincount(codes, is_submitted)[codes] > 0

    has_active_participant = has_submission(read_codes("subject", columns["subject"]))
    return has_active_participant & has_submission(read_codes("session", []), read_codes("round", columns["round"]))


def qualify_field_name(table: TrialTable, name: Column) -> Column:
    """`name` with the prefix, such as `player.`, under which the table has it. Unchanged if none is needed or fits."""
    candidates = [name, *(f"{prefix}.{name}" for prefix in FIELD_PREFIXES)]
    return next(filter(table.has_column, candidates), name)


def find_only_custom_field(table: TrialTable) -> str | None:
    """The player field that the app defines, if it defines exactly one."""
    names = map(normalize_name, table.frame.columns)
    custom_fields = [name for name in names if name.startswith("player.") and name not in BUILTIN_PLAYER_FIELDS]
    return custom_fields[0] if len(custom_fields) == 1 else None
