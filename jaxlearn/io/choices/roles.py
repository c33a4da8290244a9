"""Determine each row's role: the index of the game's player that the subject is."""

from collections.abc import Sequence

import numpy as np

from jaxlearn.core.choices import MISSING, ReadHints, is_symmetric
from jaxlearn.core.errors import validate_integer
from jaxlearn.core.game import Game
from jaxlearn.io.choices import otree
from jaxlearn.io.choices.columns import is_default
from jaxlearn.io.choices.encoding import EncodedLabels, count_combinations
from jaxlearn.io.choices.groups import RowGroups, count_members, split_groups
from jaxlearn.io.choices.table import TrialTable, normalize_name
from jaxlearn.io.choices.types import Column, RowCodes, SourceFormat


def is_player_index(role: object) -> bool:
    """Whether the caller's `role` is meant as one player index for all rows, rather than as a column."""
    return not isinstance(role, str | list | tuple | None)


def read_roles(
    table: TrialTable,
    columns: Sequence[Column],
    role: object,
    games: Sequence[Game],
    format: SourceFormat,
    hints: ReadHints,
    has_groups: bool,
) -> tuple[RowCodes, EncodedLabels | None]:
    """Each row's player index, and its role label for `Choices.labels`, if any.

    `role` is the caller's argument, and `columns` holds its column, if any. The index is 0 in every row if there is no
    game, or if the games are symmetric and `role` was omitted. The column then only labels the rows.
    """
    column = columns[0] if columns else None
    uses_default = is_default("role", role)
    if format == "otree" and uses_default and not table.has_column("role"):
        column = _select_otree_role_column(table, column, games[0] if games else None, has_groups)
    is_zero_based = uses_default and bool(hints.get("has_roles"))
    role_index = np.zeros(len(table), np.int32)
    if games and is_player_index(role):
        role_index += validate_integer("role", role, 0, games[0].n_players - 1)
    elif games and column is not None and (is_zero_based or not uses_default or not all(map(is_symmetric, games))):
        role_index = _parse_role_column(table, column, games[0], is_zero_based)
    elif column is None or (uses_default and column == table.find_column(otree.COLUMNS["role"])):
        return role_index, None  # oTree numbers the members of every group, which does not make them roles.
    else:
        return role_index, table.read_labels([column], allow_blank=True)
    return role_index, EncodedLabels(np.arange(games[0].n_players), role_index)


def _parse_role_column(table: TrialTable, column: Column, game: Game, is_zero_based: bool) -> RowCodes:
    """Each row's player, given by name or by number. Numbers are one-based if they include `n_players` but not 0."""
    values, codes = table.read_labels([column])
    texts = [str(value).casefold() for value in values]
    names = [name.casefold() for name in game.players]
    if values.dtype.kind == "i":
        is_otree_id = normalize_name(column) == otree.COLUMNS["role"]
        if not is_zero_based and (is_otree_id or (values.min() > 0 and values.max() == game.n_players)):
            names = [str(index + 1) for index in range(game.n_players)]
        elif is_zero_based or not set(texts) <= set(names):
            names = [str(index) for index in range(game.n_players)]
    role_index = np.array([names.index(text) if text in names else MISSING for text in texts], np.int32)[codes]
    table.validate_rows(role_index == MISSING, column, f"is not one of the game's players, {', '.join(game.players)}")
    return role_index


def _select_otree_role_column(
    table: TrialTable, id_column: Column | None, game: Game | None, has_groups: bool
) -> Column | None:
    """oTree's default: `player.role` if the app fills it, and otherwise `id_column`, a player's number in its group.

    If the role names are not the game's player names but correspond one-to-one to the numbers, the numbers are used.
    """
    name_column = table.find_column(otree.ROLE_NAME_COLUMN)
    if name_column is not None and table.find_blanks(name_column).all():
        name_column = None
    if game is None or id_column is None:
        return name_column
    ids = table.read_labels([id_column], allow_blank=True)
    if not has_groups and len(ids.values) > game.n_players:  # The numbers count a whole session.
        return name_column if game.n_players > 1 else None
    if name_column is None:
        return id_column
    names = table.read_labels([name_column], allow_blank=True, ignore_case=True)
    player_names = {player.casefold() for player in game.players}
    has_player_names = names.values.dtype == object and any(name.casefold() in player_names for name in names.values)
    is_one_to_one = count_combinations([ids.codes, names.codes]) == len(ids.values) == len(names.values)
    return id_column if is_one_to_one and not has_player_names else name_column


def validate_group_roles(table: TrialTable, groups: RowGroups, role_index: RowCodes, game: Game) -> None:
    """Raise `InputError` if two members of a group have the same role in the asymmetric `game`."""
    if (is_duplicate := count_members(split_groups(groups.group_index, [role_index])) > 1).any():
        raise table.make_error(
            is_duplicate,
            groups.column,
            f"is a group in which two subjects are both player {game.players[role_index[is_duplicate.argmax()]]}, but "
            "the game is asymmetric. Name the column of roles with role=",
        )
