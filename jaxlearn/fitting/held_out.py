"""The out-of-sample log-likelihood of each subject's last trials, under a fit to the preceding training trials."""

import dataclasses
import functools

import numpy as np

from jaxlearn.core.choices import Choices
from jaxlearn.core.display import get_evenly_spaced_indices
from jaxlearn.fitting.inference.grouping import count_choices, get_group_indices
from jaxlearn.fitting.likelihood.objective import Objective, SequenceGroups
from jaxlearn.fitting.optimize.search import evaluate_values
from jaxlearn.fitting.reports import get_estimates
from jaxlearn.fitting.result import Fit

MAX_SHARED_ESTIMATES = 48
"""The maximum number of other groups whose estimates enter a group's predictive mixture."""


def select_training_trials(data: Choices, holdout: float) -> Choices:
    """Return `data` without the last fraction `holdout` of each subject's trials.

    Trials are ordered by round. If a subject's round numbers repeat, they are ordered by block label, then by round.
    """
    sequence_indices, trial_indices = data.enumerate_trials()
    subjects = data.subject[sequence_indices]
    rounds = data.round[trial_indices]
    order = np.lexsort([rounds, subjects])
    is_repeat = (np.diff(subjects[order]) == 0) & (np.diff(rounds[order]) == 0)
    if is_repeat.any():
        has_repeats = np.isin(subjects, subjects[order][1:][is_repeat])
        order = np.lexsort([rounds, has_repeats * data.group_sequences("block")[1][sequence_indices], subjects])
    trial_counts = np.bincount(subjects)
    rank_in_subject = np.arange(len(order)) - (np.cumsum(trial_counts) - trial_counts)[subjects[order]]
    is_training = rank_in_subject < np.ceil((trial_counts * (1 - holdout)).round(6))[subjects[order]]
    lengths = np.bincount(sequence_indices[order][is_training], minlength=len(data.length))
    return dataclasses.replace(data, length=lengths)


def compute_held_out_log_likelihood(full_fit: Fit, training_fit: Fit, objective: Objective) -> float:
    """Return `log p(held-out trials | training trials)`, summed over groups. `objective` is that of `full_fit`.

    One subject's estimate often assigns probability 0 to a later choice. So each group's prediction is a Bayesian model
    average over its own and other groups' training estimates `x`, with a uniform prior:

        p(held-out | training) = sum(likelihood(all trials; x)) / sum(likelihood(training trials; x))
    """
    space = full_fit.problem.space
    positions = space.to_positions(get_estimates(training_fit.points, space))
    group_indices = get_group_indices(full_fit.data, full_fit.by)
    scored_groups = np.flatnonzero(count_choices(full_fit.data, group_indices))
    trained_groups = np.flatnonzero(count_choices(training_fit.data, group_indices))
    if not trained_groups.size:
        return np.nan

    # Row i lists the groups whose estimates predict `scored_groups[i]`: that group itself, then `shared_groups`.
    shared_groups = trained_groups[get_evenly_spaced_indices(len(trained_groups), MAX_SHARED_ESTIMATES)]
    sources = np.column_stack([scored_groups, np.tile(shared_groups, (len(scored_groups), 1))])
    is_included = np.column_stack([np.isin(scored_groups, trained_groups), shared_groups != scored_groups[:, None]])
    targets = np.broadcast_to(scored_groups[:, None], sources.shape)

    def compute_log_evidence(data: Choices) -> float:
        evaluate = functools.partial(
            objective.replace(data=data).evaluate_log_likelihood, SequenceGroups.from_indices(group_indices)
        )
        log_likelihoods = np.full(sources.shape, -np.inf)
        log_likelihoods[is_included] = evaluate_values(
            evaluate, targets[is_included], positions[:, sources[is_included]]
        )
        return float(np.logaddexp.reduce(log_likelihoods, -1).sum())

    log_evidence = compute_log_evidence(full_fit.data)
    return log_evidence - compute_log_evidence(training_fit.data) if np.isfinite(log_evidence) else -np.inf
