"""Read foregone payoffs: for each trial, the payoff that each action would have earned."""

from collections.abc import Mapping, Sequence

import numpy as np
from jaxtyping import Float

from jaxlearn.core.choices import FOREGONE_PREFIX, MISSING, Setting
from jaxlearn.core.errors import InputError
from jaxlearn.io.choices.actions import find_action
from jaxlearn.io.choices.columns import DEFAULT
from jaxlearn.io.choices.outcomes import RowOutcomes
from jaxlearn.io.choices.payoffs import get_payoff_tolerance
from jaxlearn.io.choices.table import TrialTable, format_cell
from jaxlearn.io.choices.types import Column

type ForegonePayoffs = Float[np.ndarray, "rows actions"]


def read_foregone(
    table: TrialTable, argument: object, columns: Sequence[Column], outcomes: RowOutcomes
) -> ForegonePayoffs | None:
    """The foregone payoffs, checked against the earned payoffs and the game, or `None` if none are recorded.

    `argument` is the caller's `foregone`, and `columns` are the columns that it names.
    """
    columns_by_setting = _match_columns_to_actions(table, argument, columns, outcomes.settings)
    if columns_by_setting is None:
        return None
    if len(set(map(len, columns_by_setting))) > 1:
        raise InputError("foregone needs every role to have the same number of actions. Read the roles separately.")
    foregone = np.empty((len(table), len(columns_by_setting[0])))
    for index, (setting, action_columns) in enumerate(zip(outcomes.settings, columns_by_setting)):
        row_mask = outcomes.setting == index
        recorded = np.stack([table.read_numbers(column) for column in action_columns], 1)
        expected = np.full_like(recorded, np.nan)
        if setting.has_table:
            has_others = row_mask & (outcomes.others != MISSING)
            expected[has_others] = setting.payoff_matrix.T[outcomes.others[has_others]]
        has_outcome = row_mask & (outcomes.action != MISSING) & ~np.isnan(outcomes.payoff)
        chosen_entries = np.flatnonzero(has_outcome), outcomes.action[has_outcome]
        expected[chosen_entries] = outcomes.payoff[has_outcome]
        _validate_foregone(table, action_columns, setting, recorded, expected)
        # Files often record only the payoffs of the actions that were not chosen.
        is_blank = np.isnan(recorded[chosen_entries])
        recorded[chosen_entries] = np.where(is_blank, expected[chosen_entries], recorded[chosen_entries])
        foregone[row_mask] = recorded[row_mask]
    return foregone


def _match_columns_to_actions(
    table: TrialTable, argument: object, columns: Sequence[Column], settings: Sequence[Setting]
) -> list[list[Column]] | None:
    """For each setting, the column of each of its actions."""
    if argument is DEFAULT:
        defaults = [[table.find_column(FOREGONE_PREFIX + label) for label in setting.actions] for setting in settings]
        return None if any(None in action_columns for action_columns in defaults) else defaults
    if not columns:
        return None
    columns_by_setting = []
    used_keys = set()
    for setting in settings:
        # The action of each column. It is negative for a key that is another role's action.
        action_indices = list(range(len(columns)))
        if isinstance(argument, Mapping):
            action_indices = [find_action(format_cell(key), setting.actions) for key in argument]
            used_keys |= {key for key, index in zip(argument, action_indices) if index >= 0}
        if sorted(index for index in action_indices if index >= 0) != list(range(len(setting.actions))):
            raise InputError(f"foregone must name one column for each action: {', '.join(setting.actions)}.")
        columns_by_setting.append([columns[action_indices.index(index)] for index in range(len(setting.actions))])
    if isinstance(argument, Mapping) and (unused_keys := [key for key in argument if key not in used_keys]):
        raise InputError(f"foregone has a column for {unused_keys[0]!r}, which is not an action in these data.")
    return columns_by_setting


def _validate_foregone(
    table: TrialTable, columns: Sequence[Column], setting: Setting, recorded: ForegonePayoffs, expected: ForegonePayoffs
) -> None:
    """Raise `InputError` where `recorded` differs from `expected`. Entries that are NaN in either are skipped."""
    known_payoffs = expected[~np.isnan(expected)]
    tolerance = get_payoff_tolerance(known_payoffs) if known_payoffs.size else 0
    if (is_mismatch := np.abs(recorded - expected) > tolerance).any():
        row, action = np.argwhere(is_mismatch)[0]
        raise table.make_error(
            is_mismatch[:, action],
            columns[action],
            f"contradicts the payoff of {expected[row, action]:g} for {setting.actions[action]}. A list of foregone "
            f"columns follows the order {', '.join(setting.actions)}; or map each action to its column",
        )
