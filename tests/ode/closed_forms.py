"""The papers' formulas, written without the library."""

import numpy as np

import jaxlearn as jl

SCE = (np.sqrt(3) - 1) / 2


def make_starts(*first_probabilities):
    """The start, or the starts, with these probabilities of the first actions."""
    return [np.stack([np.asarray(first, float), 1 - np.asarray(first, float)], -1) for first in first_probabilities]


def get_first_probabilities(policy):
    return np.stack([array[..., 0] for array in policy], -1)


def build_example_1(rate=1.0, start=(0.8, 0.5)):
    return jl.Match(jl.games.borgers_sarin_1(), jl.rules.Cross(rate), make_starts(*start))


def build_example_4(redistribution="proportional", start=(0.2, 0.3, 0.5)):
    rules = [jl.rules.BushMosteller(1, 0, 1, redistribution), jl.rules.Fixed([0.6, 0.4])]
    return jl.Match(jl.games.borgers_sarin_4(), rules, [start, None])


def compute_stimuli(payoffs, aspiration):
    gaps = np.asarray(payoffs, float) - aspiration
    return gaps / np.abs(gaps).max((1, 2), keepdims=True)


def compute_two_by_two_drift(steps, x, y, tremble=0.0):
    """Both players' expected change in the probability of the first action, given `steps[player, a1, a2]`."""
    total = [0.0, 0.0]
    for a, b in np.ndindex(2, 2):
        probabilities = [(x, 1 - x)[a], (y, 1 - y)[b]]
        weight = np.prod([tremble + (1 - 2 * tremble) * probability for probability in probabilities], 0)
        for player, (action, probability) in enumerate(zip((a, b), probabilities)):
            step = steps[player, a, b]
            total[player] = total[player] + weight * (-1) ** action * step * (
                1 - probability if step >= 0 else probability
            )
    return np.array(total)
