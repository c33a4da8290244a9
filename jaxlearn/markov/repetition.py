"""The probability that a linear learner repeats a reinforced action forever."""

import math

import numpy as np

EXPLICIT_TERM_COUNT = 128
MAX_SERIES_ARGUMENT = 1e-4
"""Up to this `x`, `Li2(x)` comes from its power series, because `spence(1 - x)` loses the digits of `x`."""


def compute_log_repeat_probability(probability: np.ndarray | float, gap: np.ndarray | float, step: float) -> np.ndarray:
    """`Σ_{t >= 0} log(1 - gap (1 - step)^t)`, for `step > 0`.

    The first terms are summed explicitly, and the tail by the Euler-Maclaurin formula, so the cost does not depend on
    `step`. With `λ = -log(1 - step)` and `g` the gap at the first omitted term, the tail's integral is `-Li2(g) / λ`.

    Args:
        probability: The current probability of the action.
        gap: `1 - probability`. Both are passed so that the smaller keeps its relative accuracy.
        step: The fraction of the gap that each repetition closes.
    """
    from scipy.special import spence

    decay_rate = -math.log1p(-step) if step < 1 else -math.log(np.finfo(float).tiny)
    exponents = -decay_rate * np.arange(EXPLICIT_TERM_COUNT + 1)
    gaps = np.expand_dims(gap, -1) * np.exp(exponents)
    probabilities = np.expand_dims(probability, -1) - np.expand_dims(gap, -1) * np.expm1(exponents)
    with np.errstate(divide="ignore"):
        terms = np.where(gaps < 0.5, np.log1p(-np.minimum(gaps, 0.5)), np.log(probabilities))

    tail_gap = gaps[..., -1]
    tail_probability = probabilities[..., -1]
    series = sum(tail_gap**power / power**2 for power in (1, 2, 3, 4))
    dilogarithm = np.where(tail_gap > MAX_SERIES_ARGUMENT, spence(tail_probability), series)
    relative_rate = decay_rate / tail_probability
    derivative_terms = tail_gap * relative_rate * (1 / 12 - relative_rate**2 * (1 + tail_gap) / 720)
    return terms[..., :-1].sum(-1) - dilogarithm / decay_rate + terms[..., -1] / 2 - derivative_terms
