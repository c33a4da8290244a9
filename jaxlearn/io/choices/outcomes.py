"""Encode each row's setting, action, opponents' actions and payoff, with or without a game."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Int

from jaxlearn.core.choices import MISSING, Setting
from jaxlearn.core.errors import InputError
from jaxlearn.core.game import Game
from jaxlearn.io.choices.actions import ActionColumn
from jaxlearn.io.choices.groups import PartnerRows
from jaxlearn.io.choices.payoffs import PayoffColumn, get_payoff_tolerance, reconcile_payoffs, validate_payoff_support
from jaxlearn.io.choices.types import RowCodes, RowMask, RowValues

MAX_PROFILES = 2**16


class OutcomeColumns(NamedTuple):
    """The recorded inputs. The opponents' actions come from `opponents`, or else from the rows in `partner_rows`."""

    action: ActionColumn
    opponents: Sequence[ActionColumn]
    partner_rows: PartnerRows | None
    payoff: PayoffColumn


class RowOutcomes(NamedTuple):
    """The fields of `Choices` with these names, but with one entry per row, in the table's order."""

    settings: tuple[Setting, ...]
    setting: RowCodes
    action: RowCodes
    others: RowCodes
    payoff: RowValues


def encode_outcomes_with_games(
    columns: OutcomeColumns, games: Sequence[Game], game_index: RowCodes, role_index: RowCodes
) -> RowOutcomes:
    """The outcomes, with each row's actions and payoff checked against its game."""
    player_count = games[0].n_players
    if columns.opponents and len(columns.opponents) != player_count - 1:
        raise InputError(
            f"opponent_action must name a column for each of the {player_count - 1} other players, "
            f"not {len(columns.opponents)}."
        )
    setting_keys = game_index * player_count + role_index
    used_keys = np.flatnonzero(np.bincount(setting_keys))
    settings = tuple(Setting.from_game(games[key // player_count], key % player_count) for key in used_keys.tolist())
    setting_index = np.searchsorted(used_keys, setting_keys).astype(np.int32)
    row_masks = [setting_index == index for index in range(len(settings))]

    # After a timeout the subject made no choice, but its partners played against the action submitted for it.
    submitted_action = np.empty(len(setting_index), np.int32)
    for setting, row_mask in zip(settings, row_masks):
        submitted_action[row_mask] = columns.action.encode_actions(setting.actions, row_mask)
    action = np.where(columns.action.is_missed, MISSING, submitted_action)

    others = np.full(len(setting_index), MISSING, np.int32)
    payoffs = columns.payoff.read_values()
    for setting, row_mask in zip(settings, row_masks):
        opponent_actions = _read_opponent_actions(columns, setting, row_mask, action, submitted_action)
        if opponent_actions or player_count == 1:
            others[row_mask] = _ravel_profiles(opponent_actions, setting.shape[1:])
        if setting.has_table and not columns.opponents:
            others[_find_voided_rows(columns, setting, row_mask, payoffs, action, others)] = MISSING
        has_profile = (action != MISSING) & (others != MISSING)
        payoffs[row_mask] = columns.payoff.mask_default_zeros(payoffs, has_profile)[row_mask]
        if setting.has_table:
            payoffs[row_mask] = reconcile_payoffs(columns.payoff, setting, row_mask, payoffs, action, others)
        earned_payoffs = np.where(row_mask & (action != MISSING), payoffs, np.nan)
        validate_payoff_support(columns.payoff, setting, earned_payoffs, action, others)
    return RowOutcomes(settings, setting_index, action, others, payoffs)


def encode_outcomes_without_game(columns: OutcomeColumns, labels: Sequence[str] | None) -> RowOutcomes:
    """The outcomes in one setting that is inferred from the data. `labels` defaults to the actions that occur."""
    row_count = len(columns.action.table)
    all_rows = np.ones(row_count, bool)
    labels = tuple(labels or columns.action.infer_labels())
    if not labels:
        raise InputError(f"Column {columns.action.column!r} holds no choices.")
    submitted_action = columns.action.encode_actions(labels, all_rows)
    action = np.where(columns.action.is_missed, MISSING, submitted_action)

    opponent_labels = [column.infer_labels() or labels for column in columns.opponents]
    opponent_actions = [
        column.encode_actions(names, all_rows) for column, names in zip(columns.opponents, opponent_labels)
    ]
    if columns.partner_rows is not None and not columns.opponents:
        opponent_labels = [labels] * len(columns.partner_rows)
        opponent_actions = list(_gather_partner_actions(columns.partner_rows, submitted_action))
    has_opponent_actions = np.all(np.array(opponent_actions) != MISSING, 0) if opponent_actions else ~all_rows
    has_profile = (action != MISSING) & has_opponent_actions
    payoffs = columns.payoff.mask_default_zeros(columns.payoff.read_values(), has_profile)

    opponent_shape = list(map(len, opponent_labels))
    others = np.full(row_count, MISSING, np.int32)
    if math.prod(opponent_shape) > MAX_PROFILES:
        if columns.opponents:
            raise InputError(f"opponent_action has more than {MAX_PROFILES:,} action profiles, which is the limit.")
        opponent_labels = []  # The groups are too large to enumerate their profiles, so the partners are ignored.
    elif opponent_actions:
        others[:] = _ravel_profiles(opponent_actions, opponent_shape)

    payoff_levels = np.unique(payoffs[(action != MISSING) & ~np.isnan(payoffs)])
    if not payoff_levels.size:
        payoff_levels = np.zeros(1)
    possible_payoffs = np.broadcast_to(payoff_levels, (len(labels), len(payoff_levels)))
    setting = Setting(None, 0, labels, tuple(opponent_labels), possible_payoffs)
    return RowOutcomes((setting,), np.zeros_like(action), action, others, payoffs)


def _read_opponent_actions(
    columns: OutcomeColumns, setting: Setting, row_mask: RowMask, action: RowCodes, submitted_action: RowCodes
) -> list[Int[np.ndarray, " selected_rows"]]:
    """Each opponent's action in the rows of `row_mask`, or `[]` if the table records neither opponents nor groups."""
    recorded = [column.encode_actions(labels, row_mask) for column, labels in zip(columns.opponents, setting.others)]
    if columns.partner_rows is None:
        return recorded
    if not recorded:
        return list(_gather_partner_actions(columns.partner_rows, submitted_action)[:, row_mask])
    # Both are recorded, so they must agree up to order. MISSING sorts first, which identifies incomplete rows.
    actual = np.sort(recorded, 0)
    expected = np.sort(_gather_partner_actions(columns.partner_rows, action)[:, row_mask], 0)
    is_mismatch = np.zeros(len(row_mask), bool)
    is_mismatch[row_mask] = (actual[0] != MISSING) & (expected[0] != MISSING) & (actual != expected).any(0)
    columns.action.table.validate_rows(
        is_mismatch,
        columns.opponents[0].column,
        "is not what the rest of the group chose. Ignore one of the two with group=None or opponent_action=None",
    )
    return recorded


def _gather_partner_actions(partner_rows: PartnerRows, action: RowCodes) -> Int[np.ndarray, "partners rows"]:
    return np.where(partner_rows == MISSING, MISSING, action[partner_rows])


def _find_voided_rows(
    columns: OutcomeColumns, setting: Setting, row_mask: RowMask, payoffs: RowValues, action: RowCodes, others: RowCodes
) -> Int[np.ndarray, " voided_rows"]:
    """The indices of the rows in which a partner timed out and the payoff is not the game's: the round was voided."""
    if columns.partner_rows is None:
        return np.zeros(0, int)
    has_partner_timeout = ((columns.partner_rows != MISSING) & columns.action.is_missed[columns.partner_rows]).any(0)
    rows = np.flatnonzero(row_mask & has_partner_timeout & (action != MISSING) & (others != MISSING))
    errors = np.abs(setting.payoff_matrix[action[rows], others[rows]] - payoffs[rows])
    return rows[errors > get_payoff_tolerance(setting.payoff_matrix)]


def _ravel_profiles(actions: Sequence[RowCodes], shape: Sequence[int]) -> RowCodes:
    """`np.ravel_multi_index(actions, shape)`, but `MISSING` where any action is, and a scalar 0 for no players."""
    profile_index: int | np.ndarray = 0
    is_complete: bool | np.ndarray = True
    for player_actions, action_count in zip(actions, shape):
        profile_index = profile_index * action_count + player_actions
        is_complete = is_complete & (player_actions != MISSING)
    return np.where(is_complete, profile_index, MISSING)
