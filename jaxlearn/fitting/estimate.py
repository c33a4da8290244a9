"""`fit`: validate the arguments, maximize the likelihood of each group, and tabulate the point estimates."""

from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from jaxlearn.core.choices import MISSING, Choices
from jaxlearn.core.domains import Interval
from jaxlearn.core.errors import InputError, validate_integer
from jaxlearn.core.parameters import replace_rule_parameters
from jaxlearn.core.rule import Rule
from jaxlearn.fitting.inference.grouping import (
    Grouping,
    count_clusters,
    get_group_indices,
    get_group_labels,
    validate_cluster,
    validate_grouping,
)
from jaxlearn.fitting.inference.hierarchy import fit_hierarchy, get_subject_clusters
from jaxlearn.fitting.inference.standard_errors import Uncertainty
from jaxlearn.fitting.likelihood.objective import Objective, SequenceGroups
from jaxlearn.fitting.likelihood.problem import Problem
from jaxlearn.fitting.optimize.boundaries import to_snapped_values
from jaxlearn.fitting.optimize.diagnosis import build_flag_columns
from jaxlearn.fitting.optimize.multistart import SearchOptions, find_optima
from jaxlearn.fitting.optimize.optax_driver import validate_optimizer
from jaxlearn.fitting.optimize.starts import get_default_start_count
from jaxlearn.fitting.result import Fit
from jaxlearn.runtime.prng import MAX_SEED
from jaxlearn.runtime.resources import get_default_device, resolve_thread_count

if TYPE_CHECKING:
    import optax
    import pandas as pd

LEVEL_DOMAIN = Interval(0, 1, open_lower=True, open_upper=True)
MAX_TRIES = 4096
MAX_STEPS = 10**7


def fit(
    rule: Rule | Mapping[int, Rule],
    data: Choices,
    free: str | Iterable[str] | None = None,
    by: str | Sequence[str] | None = None,
    *,
    hierarchical: bool = False,
    bounds: Mapping[str, tuple[float | None, float | None]] | None = None,
    priors: Mapping[str, object] | None = None,
    start: ArrayLike | Mapping[int, ArrayLike] | None = None,
    cluster: str | Sequence[str] = "subject",
    level: float = 0.95,
    tries: int | None = None,
    optimizer: "optax.GradientTransformation | None" = None,
    steps: int = 500,
    seed: int = 0,
    threads: int | None = None,
    progress: bool | None = None,
) -> Fit:
    """Estimate a rule's parameters by maximum likelihood, with a multistart search between each pair of kinks.

    Args:
        rule: The rule, or a dict of rules by role. Parameters that are not free keep the rule's values.
        data: The result of `read_choices`.
        free: The parameters to estimate; by default the rule's main parameters. `"start"` is the initial
            probabilities, and `"0.rate"` is the rate of role 0.
        by: The label whose values each get a separate estimate: `"subject"`, `"treatment"`, `"role"`, `"session"`,
            `"block"`, or a list of those. `None` gives one pooled estimate.
        hierarchical: Whether to model the subjects' parameters as draws from a fitted population, which shrinks their
            estimates. `tries`, `optimizer` and `steps` then apply to the initial pooled fit.
        bounds: `(lower, upper)` by free parameter.
        priors: By free parameter, a SciPy distribution, a log-density function or a normal's `(mean, sd)`. The
            estimate is then the posterior mode.
        start: Fixed initial probabilities, or a dict of them by role; by default uniform.
        cluster: The units that standard errors treat as independent: `"subject"`, `"session"` or `"treatment"`. To
            cluster by pair or matching group, pass its column to `read_choices` as `session`.
        level: The confidence level of the intervals.
        tries: The minimum number of starting points for each group; by default 8. With three or more free parameters
            the default is 64, or 16 if every group has at least 2,000 trials.
        optimizer: An optax optimizer to use instead of the default.
        steps: The maximum number of optimizer steps from each starting point.
        seed: The random seed of the starting points.
        threads: The number of CPU threads; by default one for each core.
        progress: Whether to show a progress bar; by default for long fits in a terminal or notebook.

    Returns:
        A `Fit`, whose `table` has the estimates with their standard errors and intervals.

    Example:
        >>> import jaxlearn as jl
        >>> model = jl.Match(jl.games.prisoners_dilemma(), jl.rules.BushMosteller(rate=0.3, aspiration=1.5))
        >>> data = jl.read_choices(jl.simulate(model, rounds=100, runs=100, every=1, record="actions"))
        >>> {name: round(value, 1) for name, value in fit(jl.rules.BushMosteller(), data).parameters.items()}
        {'rate': 0.3, 'aspiration': 1.5}
    """
    problem = Problem.from_arguments(rule, data, free, bounds, priors, start)
    level = LEVEL_DOMAIN.validate_value("level", level)
    validate_optimizer(optimizer)
    by = validate_grouping("by", by)
    if hierarchical:
        _validate_hierarchical_arguments(problem, by, has_priors=bool(priors))
    cluster = validate_cluster(data, None if hierarchical else by, cluster)
    if tries is None:
        min_trial_count = int(np.bincount(get_group_indices(data, by), data.length).min())
        tries = get_default_start_count(problem.space, min_trial_count)
    else:
        tries = validate_integer("tries", tries, 1, MAX_TRIES)
    search = SearchOptions(
        tries,
        validate_integer("steps", steps, 1, MAX_STEPS),
        validate_integer("seed", seed, 0, MAX_SEED),
        resolve_thread_count(threads, get_default_device()),
        optimizer,
        progress,
    )
    if hierarchical:
        return _fit_hierarchical(problem, search, cluster, level)
    return _fit_groups(problem, search, by, cluster, level)


def _validate_hierarchical_arguments(problem: Problem, by: Grouping, has_priors: bool) -> None:
    if by not in (None, "subject"):
        raise InputError(f"hierarchical=True estimates by subject, so by must be None or 'subject', not {by!r}.")
    if has_priors:
        raise InputError("hierarchical=True uses the fitted population as the prior, so omit priors.")
    if not len(problem.space):
        raise InputError("hierarchical=True needs at least one parameter in free.")
    if (subject_count := count_clusters(problem.data, None, "subject")[0]) < 2:
        raise InputError(f"hierarchical=True needs at least 2 subjects with choices, but data has {subject_count}.")


def _fit_groups(problem: Problem, search: SearchOptions, by: Grouping, cluster: Grouping, level: float) -> Fit:
    group_indices = get_group_indices(problem.data, by)
    groups = SequenceGroups.from_indices(group_indices)
    objective = Objective(problem, search.threads)
    diagnosis, optima = find_optima(problem, objective, groups, search)
    log_likelihoods = objective.evaluate_log_likelihood(
        groups, np.arange(len(groups.offsets)), diagnosis.positions
    ).value
    if len(problem.space):
        _require_finite_likelihood(problem, log_likelihoods)
    values = to_snapped_values(problem.space, diagnosis.positions)
    diagnosis = diagnosis._replace(converged=diagnosis.converged & _find_feasible_estimates(problem, values))

    # A group has no estimate of the parameters of a role that it lacks, so those are not flagged.
    is_used = problem.find_used_parameters(group_indices)
    is_reported = is_used | ~is_used.any(0)
    reported_diagnosis = diagnosis._replace(
        at_bound=diagnosis.at_bound & is_reported, unidentified=diagnosis.unidentified & is_reported
    )
    flag_columns = build_flag_columns(problem.space.names, reported_diagnosis)
    return Fit(
        points=_tabulate_estimates(problem, by, values, log_likelihoods, flag_columns),
        by=by,
        cluster=cluster,
        level=level,
        problem=problem,
        search=search,
        optima=optima,
        uncertainty=diagnosis,
        code_digests=problem.compute_code_digests(),
    )


def _fit_hierarchical(problem: Problem, search: SearchOptions, cluster: Grouping, level: float) -> Fit:
    data = problem.data
    subject_clusters = get_subject_clusters(data, cluster)
    objective = Objective(problem, search.threads)
    pooled, optima = find_optima(problem, objective, SequenceGroups.from_indices(get_group_indices(data, None)), search)
    _require_finite_likelihood(problem, optima.values)
    hierarchy = fit_hierarchy(problem, objective, search, pooled, optima, cluster, subject_clusters, level)
    converged = hierarchy.converged & _find_feasible_estimates(problem, hierarchy.subject_values)
    variance_flag = "" if hierarchy.covariance.any() else "no variance between subjects"
    flag_columns = {"converged": converged, "flags": np.where(converged, variance_flag, "not converged")}
    is_used = problem.find_used_parameters(data.subject)
    return Fit(
        points=_tabulate_estimates(problem, "subject", hierarchy.subject_values, hierarchy.log_marginals, flag_columns),
        by="subject",
        cluster=cluster,
        level=level,
        problem=problem,
        search=search,
        optima=optima,
        uncertainty=Uncertainty(*np.where(is_used, hierarchy.subject_uncertainty, np.nan)),
        hierarchy=hierarchy,
        code_digests=problem.compute_code_digests(),
    )


def _require_finite_likelihood(problem: Problem, log_likelihoods: np.ndarray) -> None:
    if not np.isfinite(log_likelihoods).any():
        raise InputError(
            f"{problem.describe_rules()} assigns probability 0 to an observed choice at every value of its free "
            "parameters. Add parameters to free, or allow random choices with Tremble(rule)."
        )


def _find_feasible_estimates(problem: Problem, values: np.ndarray) -> np.ndarray:
    """Return a mask of the columns of `values` that pass `Rule.check`.

    The search enforces box constraints only, so it can violate a constraint that couples several parameters.
    """
    space = problem.space
    is_feasible = np.ones(values.shape[1], bool)
    if not space.has_rule_constraints or len(space) < 2:
        return is_feasible
    for setting in problem.data.settings:
        seat = setting.seat
        for group_index, group_values in enumerate(values.T):
            try:
                replace_rule_parameters(
                    problem.rules[setting.role], space.get_role_parameters(setting.role, group_values)
                ).check(seat)
            except ValueError:
                is_feasible[group_index] = False
    return is_feasible


def _tabulate_estimates(
    problem: Problem, by: Grouping, values: np.ndarray, log_likelihoods: np.ndarray, flag_columns: dict[str, np.ndarray]
) -> "pd.DataFrame":
    """Return `Fit.points`. `values` has shape (parameters, groups)."""
    import pandas as pd

    data = problem.data
    group_indices = get_group_indices(data, by)
    choice_counts = data.count_per_sequence(data.action != MISSING)
    sequence_counts = {
        "trials": choice_counts,
        "missed": data.length - choice_counts,
        "no_outcome": choice_counts - data.count_per_sequence(np.asarray(problem.select_trials().is_complete)),
    }
    count_columns = {name: np.bincount(group_indices, counts).astype(int) for name, counts in sequence_counts.items()}
    has_choices = count_columns["trials"] > 0
    is_estimated = np.isfinite(log_likelihoods) & problem.find_used_parameters(group_indices)
    columns = {
        **dict(zip(problem.space.names, np.where(is_estimated, values, np.nan))),
        "log_likelihood": np.where(has_choices, log_likelihoods, 0),
        **count_columns,
        **flag_columns,
        "flags": np.where(has_choices, flag_columns["flags"], "no choices"),
    }
    return pd.DataFrame(columns, get_group_labels(data, by))
