"""Decide whether a fit needs log-space probabilities, which are slower than linear ones."""

import weakref
from collections.abc import MutableMapping

import numpy as np

from jaxlearn.core.choices import Choices
from jaxlearn.core.rule import Rule
from jaxlearn.rules.extended_range import extend_range

MAX_LINEAR_GAP = 128
"""Within this many trials, a float64 probability underflows only if each trial multiplies it by less than 0.01."""

MIN_LINEAR_LOG_LIKELIHOOD = -600.0
"""A sequence whose log-likelihood is above this has no choice whose probability underflowed."""

_LONGEST_GAPS: MutableMapping[Choices, int] = weakref.WeakKeyDictionary()


def extend_range_if_needed(rule: Rule, data: Choices) -> Rule:
    """Return `extend_range(rule)` if an action is chosen over `MAX_LINEAR_GAP` trials after a reward, else `rule`."""
    extended = extend_range(rule)
    if extended is rule or data.length.max() <= MAX_LINEAR_GAP:
        return rule
    if data not in _LONGEST_GAPS:
        _LONGEST_GAPS[data] = _compute_longest_gap(data)
    return extended if _LONGEST_GAPS[data] > MAX_LINEAR_GAP else rule


def _compute_longest_gap(data: Choices) -> int:
    """Return the maximum number of trials between a choice and the last reward of that action, or the sequence's start.

    A reward is any payoff above the minimum.
    """
    sequences, trials = data.enumerate_trials()
    positions = np.arange(len(trials))
    actions = data.action[trials]
    sequence_starts = positions - (trials - data.first[sequences])
    lowest_payoffs = np.array([setting.payoffs.min() for setting in data.settings])[data.setting[sequences]]
    is_rewarded = data.payoff[trials] > lowest_payoffs
    longest_gap = 0
    for action in range(actions.max() + 1):
        is_chosen = actions == action
        chosen_positions = positions[is_chosen]
        last_rewards = np.maximum.accumulate(np.where(is_rewarded[is_chosen], chosen_positions, 0))
        gaps = chosen_positions - np.maximum(sequence_starts[is_chosen], np.r_[0, last_rewards][:-1])
        longest_gap = max(longest_gap, int(gaps.max(initial=0)))
    return longest_gap
