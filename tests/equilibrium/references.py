"""Brute-force equilibria in floating point, independent of the library's exact methods."""

import itertools

import numpy as np

import jaxlearn as jl

PARTLY_NASH_GAME = jl.Game([[[4, -1], [0, 0]], [[2, 5], [0, 0]]])
"""The first player's second action gives a line of rest points, which is Nash for a probability from 0 to 0.2."""


def get_vectors(points):
    return {tuple(np.concatenate(point.policy).round(9) + 0) for point in points}


def compute_regret(payoffs, policies):
    regrets = []
    for player, table in enumerate(payoffs):
        values = np.moveaxis(table, player, 0)
        for other in reversed([other for other in range(len(payoffs)) if other != player]):
            values = values @ policies[other]
        regrets.append(values.max() - values @ policies[player])
    return max(regrets)


def enumerate_basic_solutions(table):
    """Each nonnegative `x` with the replies that tie, for every nonsingular square system `x @ table = value`."""
    for size in range(1, min(table.shape) + 1):
        for rows, columns in itertools.product(*(itertools.combinations(range(n), size) for n in table.shape)):
            system = np.block([[table[np.ix_(rows, columns)].T, -np.ones((size, 1))], [np.ones(size), 0]])
            if abs(np.linalg.det(system)) > 0.5:
                *probabilities, value = np.linalg.solve(system, np.eye(size + 1)[-1])
                policy = np.bincount(rows, probabilities, len(table))
                if policy.min() > -1e-12:
                    yield policy, np.abs(policy @ table - value) < 1e-9


def enumerate_extreme_pairs(first, second, is_nash):
    """The extreme Nash equilibria, or replicator rest points, of a game with integer payoffs."""
    pairs = itertools.product(enumerate_basic_solutions(second), list(enumerate_basic_solutions(first.T)))
    return {
        tuple(np.r_[x, y].round(9) + 0)
        for (x, x_ties), (y, y_ties) in pairs
        if y_ties[x > 1e-12].all()
        and x_ties[y > 1e-12].all()
        and (not is_nash or compute_regret([first, second], [x, y]) < 1e-9)
    }
