"""Read the recorded payoffs, and check them against the game."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from jaxlearn.core.choices import MISSING, Setting
from jaxlearn.core.variable_game import VariableGame
from jaxlearn.io.choices.table import TrialTable
from jaxlearn.io.choices.types import Column, RowCodes, RowMask, RowValues

RELATIVE_PAYOFF_TOLERANCE = 5e-3
"""A fraction of the game's payoff range. Files often hold payoffs rounded to two decimals."""


class PayoffColumn(NamedTuple):
    """The recorded payoffs.

    Attributes:
        table: The table of trials.
        column: Its payoff column, or `None` if there is none.
        has_zero_default: The rows in which oTree or z-Tree leaves a payoff of 0 if any player's action is absent.
    """

    table: TrialTable
    column: Column | None
    has_zero_default: RowMask

    def read_values(self) -> RowValues:
        """A writable array of the payoffs, with NaN where none is recorded."""
        return np.full(len(self.table), np.nan) if self.column is None else self.table.read_numbers(self.column).copy()

    def mask_default_zeros(self, payoffs: RowValues, has_profile: RowMask) -> RowValues:
        """Replace the software's default zeros by NaN. `has_profile` marks the rows in which every action is known."""
        return np.where(self.has_zero_default & (payoffs == 0) & ~has_profile, np.nan, payoffs)


def get_payoff_tolerance(payoffs: Float[np.ndarray, "..."]) -> float:
    """The absolute tolerance for a recorded payoff, relative to the range of `payoffs`, or to a constant's size."""
    return RELATIVE_PAYOFF_TOLERANCE * (np.ptp(payoffs) or np.abs(payoffs).max())


def sum_payoff_columns(
    table: TrialTable, columns: Sequence[Column], has_choice: RowMask
) -> tuple[TrialTable, Column | None]:
    """The table and its payoff column, or `None`. If there are several `columns`, their sum is added as a new one."""
    if len(columns) < 2:
        return table, columns[0] if columns else None
    terms = np.stack([table.read_numbers(column) for column in columns])
    is_missing_term = np.isnan(terms) & ~np.isnan(terms).all(0) & has_choice
    for column, is_invalid in zip(columns, is_missing_term):
        table.validate_rows(
            is_invalid,
            column,
            "is blank, but another part of the payoff is not. Write 0 for nothing, or leave every part blank for a "
            "missing outcome",
        )
    sum_column = " + ".join(map(str, columns))
    return table.with_column(sum_column, terms.sum(0)), sum_column


def reconcile_payoffs(
    source: PayoffColumn, setting: Setting, row_mask: RowMask, payoffs: RowValues, action: RowCodes, others: RowCodes
) -> Float[np.ndarray, " selected_rows"]:
    """For the rows in `row_mask`, the exact payoff from the setting's table where it is determined, else `payoffs`.

    Raises `InputError` if a recorded payoff differs from the exact one by more than the tolerance.
    """
    recorded = payoffs[row_mask]
    action = action[row_mask]
    others = others[row_mask]
    matrix = setting.payoff_matrix
    tolerance = get_payoff_tolerance(matrix)
    has_profile = (action != MISSING) & (others != MISSING)
    exact = np.where(has_profile, matrix[action, others], np.nan)
    if not has_profile.any():
        # The others' actions were never recorded. Use the nearest payoff that the subject's action can earn.
        for action_index, action_payoffs in enumerate(matrix):
            levels = np.unique(action_payoffs)
            midpoints = (levels[1:] + levels[:-1]) / 2
            has_action = (action == action_index) & ~np.isnan(recorded)
            exact[has_action] = levels[np.searchsorted(midpoints, recorded[has_action])]
    if (is_mismatch := np.abs(exact - recorded) > tolerance).any():
        is_invalid = np.zeros(len(row_mask), bool)
        is_invalid[row_mask] = is_mismatch
        row = is_mismatch.argmax()
        raise source.table.make_error(
            is_invalid,
            source.column,
            f"contradicts the game, which pays {_describe_payoff(setting, action[row], others[row])}. Correct the "
            "game's payoffs, or ignore the recorded ones with payoff=None",
        )
    # Rounding must not move a payoff outside the game's range, by which rules scale their payoffs.
    clipped = recorded.clip(matrix.min(), matrix.max())
    recorded = np.where(np.abs(clipped - recorded) <= tolerance, clipped, recorded)
    return np.where(np.isnan(exact), recorded, exact)


def _describe_payoff(setting: Setting, action: int, others: int) -> str:
    """Text such as `player 0 4 for D against C`. If `others` is `MISSING`, it lists the action's possible payoffs."""
    payoffs = np.unique(setting.payoff_matrix[action]) if others == MISSING else [setting.payoff_matrix[action, others]]
    profile = [setting.actions[action]]
    if others != MISSING:
        other_actions = np.unravel_index(others, setting.shape[1:])
        profile += [labels[index] for labels, index in zip(setting.others, other_actions)]
    return f"player {setting.role} {', '.join(f'{payoff:g}' for payoff in payoffs)} for {' against '.join(profile)}"


def validate_payoff_support(
    source: PayoffColumn, setting: Setting, payoffs: RowValues, action: RowCodes, others: RowCodes
) -> None:
    """Raise `InputError` for a payoff that the setting's game cannot produce. Rows with a NaN payoff are skipped."""
    table, column, _ = source
    game = setting.game
    min_payoff = setting.payoffs.min()
    max_payoff = setting.payoffs.max()
    is_out_of_range = (payoffs < min_payoff) | (payoffs > max_payoff)
    table.validate_rows(is_out_of_range, column, "is outside the range of the game's payoffs")
    if not isinstance(game, VariableGame) or game.noise == "gaussian":
        return
    if game.noise == "bernoulli":
        table.validate_rows((payoffs > 0) & (payoffs < 1), column, "contradicts the game, which pays 0 or 1")
        return
    # A file's round numbers need not align with the game's phases, so the payoff of any phase is accepted.
    is_unmatched = ~np.isnan(payoffs) & (others != MISSING)
    for tables in game.all_payoffs:
        matrix = np.moveaxis(np.asarray(tables[setting.role]), setting.role, 0).reshape(len(setting.actions), -1)
        errors = np.abs(matrix[action[is_unmatched], others[is_unmatched]] - payoffs[is_unmatched])
        is_unmatched[is_unmatched.copy()] = errors > RELATIVE_PAYOFF_TOLERANCE * (max_payoff - min_payoff)
    table.validate_rows(is_unmatched, column, "contradicts the game, which pays that for these actions in no phase")
