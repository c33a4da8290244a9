"""`compare`: fit several rules to the same data, and score them beside two baselines without learning."""

import functools
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from jaxlearn.core.choices import MISSING, Choices, is_symmetric, require_choices
from jaxlearn.core.domains import Interval
from jaxlearn.core.errors import InputError
from jaxlearn.core.progress import Progress
from jaxlearn.core.rule import Rule
from jaxlearn.fitting.candidates import name_rules, pop_bounds_and_priors, resolve_free_parameters
from jaxlearn.fitting.estimate import fit
from jaxlearn.fitting.held_out import compute_held_out_log_likelihood, select_training_trials
from jaxlearn.fitting.inference.grouping import Grouping, get_group_indices
from jaxlearn.fitting.likelihood.objective import Objective
from jaxlearn.fitting.likelihood.problem import Problem
from jaxlearn.runtime.resources import get_default_device, resolve_thread_count
from jaxlearn.runtime.threads import map_in_threads

if TYPE_CHECKING:
    from jaxlearn.fitting.ranking import Comparison

HOLDOUT_DOMAIN = Interval(0, 1, open_upper=True)
BASELINE_NAMES = ("uniform", "constant")


class _Scores(NamedTuple):
    """A row of a `Comparison`. The field names are its column names."""

    log_likelihood: float
    parameters: int
    aic: float
    bic: float
    held_out: float
    flagged: int


def compare(
    rules: Sequence[Rule] | Mapping[str, Rule],
    data: Choices,
    free: Iterable[str] | Mapping[str, Iterable[str]] | None = None,
    by: str | Sequence[str] | None = None,
    *,
    also_free: Iterable[str] = (),
    holdout: float = 0.25,
    baselines: bool = True,
    **options: Any,
) -> "Comparison":
    """Fit each rule, and return a row for each in order, then rows for uniform choice and for constant frequencies.

    Args:
        rules: The rules, in a list or in a dict by name.
        data: The result of `read_choices`.
        free: The parameters to estimate in each rule that has them, or a dict of such lists by rule name.
        by: As in `fit`.
        also_free: Additional parameters to estimate in each rule that has them, such as `["start"]`.
        holdout: The fraction of each subject's trials, taken from the end, whose log-likelihood under a fit to the
            preceding trials is `held_out`. With 0 that fit is skipped.
        baselines: Whether to add the two rows without learning.
        options: Passed to `fit`. Bounds and priors apply to each rule in which the parameter is free.

    Returns:
        A DataFrame of `log_likelihood`, `parameters`, `aic`, `bic`, `held_out`, `delta_bic`, and `flagged`, the
        number of groups whose estimate has a flag. Its `fits` are each rule's `Fit` by name, and its `estimates` are
        all their estimates with intervals, in one table.
    """
    import pandas as pd

    from jaxlearn.fitting.ranking import Comparison

    rules = name_rules(rules)
    data = require_choices(data)
    holdout = HOLDOUT_DOMAIN.validate_value("holdout", holdout)
    if baselines and (reserved_names := [name for name in BASELINE_NAMES if name in rules]):
        raise InputError(
            f"The name {reserved_names[0]!r} in rules is reserved for a baseline. Rename it, or pass baselines=False."
        )
    free_names = resolve_free_parameters(rules, free, also_free)
    rule_options = pop_bounds_and_priors(options, free_names)
    problems = [
        Problem.from_arguments(rule, data, free_names[name], start=options.get("start"), **rule_options[name])
        for name, rule in rules.items()
    ]
    training_data = select_training_trials(data, holdout)

    # Compilation takes longer than a typical fit, so later rules compile in threads while earlier rules are fitted.
    threads = resolve_thread_count(options.get("threads"), get_default_device())
    objectives = map_in_threads(lambda problem, _: Objective(problem, threads), problems, threads)
    fits = {}
    scores = {}
    with Progress("Comparing", len(rules), options.pop("progress", None)) as progress:
        for (name, rule), objective in zip(rules.items(), objectives):
            fit_rule = functools.partial(
                fit, rule, free=free_names[name], by=by, progress=False, **rule_options[name], **options
            )
            fits[name] = result = fit_rule(data=data)
            held_out = np.nan
            if holdout:
                # This fit is not warm-started from `result`, which would leak the held-out trials into its estimates.
                training_fit = fit_rule(data=training_data, cluster="subject")
                held_out = compute_held_out_log_likelihood(result, training_fit, objective)
            flag_count = int((result.points["flags"] != "").sum())
            scores[name] = _Scores(
                result.log_likelihood, result.n_parameters, result.aic, result.bic, held_out, flag_count
            )
            progress.advance(1)
    if baselines:
        scores |= _score_baselines(data, training_data if holdout else None, result.by)

    table = Comparison(list(scores.values()), pd.Index(list(scores), name="rule"), list(_Scores._fields))
    table.insert(_Scores._fields.index("flagged"), "delta_bic", table["bic"] - table["bic"].min())
    table.fits = fits
    table.attrs = {
        "by": result.by,
        "trials": data.n_trials,
        "held_out_trials": data.n_trials - training_data.n_trials,
        "versions": result.provenance["versions"],
    }
    return table


def _score_baselines(data: Choices, training_data: Choices | None, by: Grouping) -> dict[str, _Scores]:
    """Score uniform choice, and constant action frequencies for each group and role.

    The roles of a symmetric game count as one. The held-out trials are predicted from the training frequencies with
    additive smoothing of 1/2, which is the Krichevsky-Trofimov estimator.
    """
    group_indices = get_group_indices(data, by)
    roles = [0 if setting.game is None or is_symmetric(setting.game) else setting.role for setting in data.settings]
    distinct_roles, role_indices = np.unique(roles, return_inverse=True)
    action_counts = np.zeros(len(distinct_roles), int)
    action_counts[role_indices] = [len(setting.actions) for setting in data.settings]
    shape = group_indices.max() + 1, len(distinct_roles), action_counts.max()

    def count_actions(choices: Choices) -> np.ndarray:
        """Return how often each action was chosen, of shape (groups, roles, actions)."""
        sequence_indices, trial_indices = choices.enumerate_trials()
        actions = choices.action[trial_indices]
        offsets = (group_indices * shape[1] + role_indices[choices.setting]) * shape[2]
        flat_indices = offsets[sequence_indices] + actions
        return np.bincount(flat_indices[actions != MISSING], minlength=np.prod(shape)).reshape(shape)

    counts = count_actions(data)
    training_counts = np.full(shape, np.nan) if training_data is None else count_actions(training_data)
    totals = counts.sum(-1)

    def score_policy(log_fitted: np.ndarray, log_predicted: np.ndarray, parameter_counts: np.ndarray) -> _Scores:
        log_likelihood = (counts * log_fitted).sum()
        bic_penalty = (parameter_counts * np.log(np.maximum(totals.sum(1), 1))).sum()
        return _Scores(
            log_likelihood=log_likelihood,
            parameters=parameter_counts.sum(),
            aic=2 * (parameter_counts.sum() - log_likelihood),
            bic=bic_penalty - 2 * log_likelihood,
            held_out=((counts - training_counts) * log_predicted).sum(),
            flagged=0,
        )

    log_uniform = -np.log(action_counts)[:, None]
    log_frequencies = np.log(np.maximum(counts, 1) / np.maximum(totals, 1)[..., None])
    log_smoothed = np.log((training_counts + 0.5) / (training_counts.sum(-1) + action_counts / 2)[..., None])
    parameter_counts = ((totals > 0) * (action_counts - 1)).sum(1)
    return {
        "uniform": score_policy(log_uniform, log_uniform, np.zeros_like(parameter_counts)),
        "constant": score_policy(log_frequencies, log_smoothed, parameter_counts),
    }
