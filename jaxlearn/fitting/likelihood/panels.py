"""Partition the trial sequences into panels, each of which one compiled function can evaluate."""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Float

from jaxlearn.core.choices import Choices


@dataclass(frozen=True, eq=False)
class Panel:
    """The trial sequences that have one role and one shape of game.

    Attributes:
        sequences: Their indices in the data, in increasing order.
        payoff_tables: The payoffs of each of the data's settings. They are 0 for a setting that has no fixed table or
            belongs to another panel.
        payoff_ranges: The minimum and maximum payoff of each setting.
    """

    role: int
    actions: tuple[str, ...]
    sequences: np.ndarray
    payoff_tables: Float[np.ndarray, "settings actions ..."]
    payoff_ranges: Float[np.ndarray, "settings 2"]

    @property
    def seat_shape(self) -> tuple[int, ...]:
        return self.payoff_tables.shape[1:]


def split_into_panels(data: Choices) -> list[Panel]:
    keys = [(setting.role, setting.shape) for setting in data.settings]
    payoff_ranges = np.array([[setting.payoffs.min(), setting.payoffs.max()] for setting in data.settings])
    panels = []
    for role, shape in dict.fromkeys(keys):
        is_in_panel = np.array([key == (role, shape) for key in keys])
        payoff_tables = [
            setting.payoffs if is_included and setting.has_table else np.zeros(shape)
            for setting, is_included in zip(data.settings, is_in_panel)
        ]
        actions = data.settings[is_in_panel.argmax()].actions
        sequences = np.flatnonzero(is_in_panel[data.setting])
        panels.append(Panel(role, actions, sequences, np.stack(payoff_tables), payoff_ranges))
    return panels
