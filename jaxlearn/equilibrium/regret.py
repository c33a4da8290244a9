"""Measure how far policies are from a Nash equilibrium."""

from collections.abc import Sequence

import numpy as np

from jaxlearn.core.game import PayoffTables
from jaxlearn.models.linear_rules import compute_expected_payoffs

NASH_TOLERANCE = 1e-8
"""The largest relative regret of a numerically computed point that counts as a Nash equilibrium."""


def compute_relative_regret(tables: PayoffTables, policies: Sequence[np.ndarray]) -> np.ndarray:
    """The largest gain of a player from a deviation, relative to its payoff range. Policies may have batch axes."""
    regrets = []
    for player, table in enumerate(map(np.asarray, tables)):
        values = compute_expected_payoffs((table - table.min()) / (np.ptp(table) or 1), policies, player)
        regrets.append(values.max(-1) - (values * policies[player]).sum(-1))
    return np.max(regrets, 0)
