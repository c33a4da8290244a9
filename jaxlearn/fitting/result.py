"""`Fit`, the result of `fit`."""

import dataclasses
import functools
import math
from collections.abc import Hashable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import equinox as eqx
import jax
import numpy as np
from numpy.typing import ArrayLike

from jaxlearn.core.choices import Choices
from jaxlearn.core.display import Displayable, Table
from jaxlearn.core.errors import InputError, make_unknown_name_error, validate_integer
from jaxlearn.core.parameters import replace_rule_parameters
from jaxlearn.core.rule import Rule
from jaxlearn.core.version import __version__
from jaxlearn.fitting.inference.bootstrap import run_cluster_bootstrap, run_parametric_bootstrap, summarize_replicates
from jaxlearn.fitting.inference.grouping import (
    Grouping,
    count_clusters,
    describe_grouping,
    get_group_indices,
    get_sequence_roles,
    nest_clusters,
)
from jaxlearn.fitting.inference.hierarchy import Hierarchy
from jaxlearn.fitting.inference.profile import build_default_grid, compute_profile
from jaxlearn.fitting.inference.standard_errors import Uncertainty, estimate_uncertainty
from jaxlearn.fitting.likelihood.evaluator import unpad_records
from jaxlearn.fitting.likelihood.problem import Problem
from jaxlearn.fitting.optimize.diagnosis import Diagnosis
from jaxlearn.fitting.optimize.multistart import SearchOptions
from jaxlearn.fitting.optimize.search import Optima
from jaxlearn.fitting.reports import (
    ParameterSummary,
    get_estimates,
    list_warnings,
    summarize_group_estimates,
    summarize_pooled_estimates,
    summarize_population,
    tabulate_groups,
)
from jaxlearn.runtime.prng import MAX_SEED

if TYPE_CHECKING:
    import pandas as pd

MAX_REPLICATES = 10**5


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Fit(Displayable):
    """A fitted rule, with its estimates in `table`.

    Attributes:
        points: The point estimates: `table` without the standard errors and intervals, which are computed lazily.
        by: The label or labels that define the groups, or `None` for a pooled fit.
        level: The confidence level of the intervals.
        replicates: The number of bootstrap replicates behind the standard errors and intervals, or 0.
    """

    points: "pd.DataFrame"
    by: Grouping
    level: float
    problem: Problem
    search: SearchOptions
    optima: Optima
    uncertainty: Uncertainty | Diagnosis  # `table` computes the uncertainty from a `Diagnosis` on first access.
    cluster: Grouping = "subject"
    hierarchy: Hierarchy | None = None
    replicates: int = 0
    code_digests: set[str]

    def require_same_code(self) -> None:
        """Raise `InputError` if the rule's traced code differs from the code that was fitted."""
        if self.problem.compute_code_digests() != self.code_digests:
            raise InputError(
                f"{self.problem.describe_rules()} has changed since it was fitted: a method, or a global or class "
                "attribute that it reads, has a new value. Restore that value, or fit again. To keep the intervals, "
                "read fit.table before the change."
            )

    @functools.cached_property
    def table(self) -> "pd.DataFrame":
        """The estimates, with a row for each group, sorted by label.

        The columns are each free parameter, `log_likelihood`, each parameter's `_se`, `_lower` and `_upper`, counts
        of trials, and flags.
        """
        uncertainty = self.uncertainty
        if isinstance(uncertainty, Diagnosis) and self.free:
            self.require_same_code()
            uncertainty = estimate_uncertainty(
                self.problem, self.search, uncertainty, self.optima, self.by, self.cluster, self.level
            )
        table = self.points.copy()
        for parameter_index, name in enumerate(self.free):
            for suffix, array in uncertainty._asdict().items():
                table.insert(list(table).index("trials"), f"{name}_{suffix}", array[parameter_index])
        table.attrs = self.provenance
        return table

    @functools.cached_property
    def population(self) -> "pd.DataFrame | None":
        """In a hierarchical fit, the population distribution, with a row for each parameter."""
        return None if self.hierarchy is None else self.hierarchy.tabulate_population()

    @functools.cached_property
    def correlation(self) -> "pd.DataFrame | None":
        """In a hierarchical fit, the correlation matrix of the parameters on their logit, log or linear scales."""
        return None if self.hierarchy is None else self.hierarchy.tabulate_correlation()

    def to_pandas(self) -> "pd.DataFrame":
        """Return `table`, which `save` writes. A hierarchical fit adds its population as constant columns.

        They are named like `rate_population_median`, `rate_population_sd` and `rate_population_correlation_beta`.
        """
        columns = {
            f"{name}_{suffix}": value
            for name in self.free
            for suffix, value in get_population_columns(self, name).items()
        }
        return self.table.assign(**columns) if columns else self.table

    def report(self) -> list[str | Table]:
        sections: list[str | Table] = [
            f"{self.problem.describe_rules()}, {describe_estimation(self)}\n{self.data.format_headline}\n"
            f"Log-likelihood {self.log_likelihood:,.2f}, AIC {self.aic:,.1f}, BIC {self.bic:,.1f}\n"
        ]
        if self.free:
            sections.append(Table(*summarize_parameters(self)))
        if self.correlation is not None and len(self.free) > 1:
            sections += ["", Table(["correlation", *self.free], self.correlation.itertuples())]
        if self.by is not None and self.hierarchy is None:
            sections += ["", tabulate_groups(self.table, self.by, self.problem.space, self.level)]
        return [*sections, *list_warnings(self.points, self.by)]

    @property
    def data(self) -> Choices:
        """The choices that were fitted."""
        return self.problem.data

    @property
    def free(self) -> list[str]:
        """The names of the estimated parameters."""
        return self.problem.space.names

    @property
    def log_likelihood(self) -> float:
        """The sum over groups, excluding priors. In a hierarchical fit it is the marginal log-likelihood."""
        return float(self.points["log_likelihood"].sum())

    @property
    def n_trials(self) -> int:
        """The number of choices in the likelihood."""
        return int(self.points["trials"].sum())

    @property
    def n_parameters(self) -> int:
        """The number of estimated values: each group's parameters, or the population's means and covariances."""
        is_used = self.problem.find_used_parameters(self._group_indices)
        if self.hierarchy is None:
            return int(is_used.sum())
        # Two parameters have a covariance only if some subject has both.
        return len(self.free) + int(np.triu(is_used @ is_used.T).sum())

    @property
    def aic(self) -> float:
        """Akaike's information criterion."""
        return 2 * self.n_parameters - 2 * self.log_likelihood

    @property
    def bic(self) -> float:
        """The Bayesian information criterion. The sample size is each group's trials, or all trials if hierarchical."""
        if self.hierarchy is not None:
            return self.n_parameters * math.log(self.n_trials) - 2 * self.log_likelihood
        parameter_counts = self.problem.find_used_parameters(self._group_indices).sum(0)
        penalty = parameter_counts @ np.log(self.points["trials"].clip(lower=1))
        return float(penalty - 2 * self.log_likelihood)

    @property
    def parameters(self) -> dict[str, Any]:
        """Each free parameter's estimate: a number if the fit is pooled, and otherwise an array over groups."""
        return {name: float(row[0]) if self.by is None else row for name, row in zip(self.free, self._group_values)}

    @property
    def rule(self) -> Rule:
        """The fitted rule of a pooled fit."""
        return self.rule_for()

    def rule_for(self, group: Hashable = None, role: int | None = None) -> Rule:
        """Return the fitted rule of `group`. `role` is required if the roles have different parameters."""
        return replace_rule_parameters(self.problem.rules[self._resolve_role(role)], self._get_parameters(group, role))

    def start_for(self, group: Hashable = None, role: int | None = None) -> np.ndarray | None:
        """Return the fixed or fitted initial probabilities of `group`, or `None` if they are uniform."""
        if role is None and len({tuple(self.problem.starts.get(key, ())) for key in self.problem.rules}) > 1:
            raise InputError("The roles have their own initial probabilities, so pass role, as in start_for(role=0).")
        return self._get_parameters(group, role).get("start")

    def values_for(self, role: int) -> dict[str, np.ndarray]:
        """Return the start and free parameters of each trial sequence in `role`, in the order of `data`."""
        is_in_role = get_sequence_roles(self.data) == role
        return self.problem.get_role_parameters(self._resolve_role(role), self._sequence_values[:, is_in_role])

    def predict(self) -> "pd.DataFrame":
        """Return the data's table, with each action's probability given the preceding trials as `p_<action>`."""
        self.require_same_code()
        data = self.data
        probabilities = np.full((len(data.action), len(data.actions)), np.nan)
        with jax.enable_x64(True):
            for sequences, evaluator, parameters in self.problem.iterate_evaluators(
                self._sequence_values, self.problem.select_trials()
            ):
                trial_indices, policies = unpad_records(data, sequences, evaluator.compute_policies(parameters))
                action_labels = data.settings[data.setting[sequences[0]]].actions
                probabilities[trial_indices[:, None], list(map(data.actions.index, action_labels))] = policies
        columns = probabilities[data.enumerate_trials()[1]].T
        return data.to_pandas().assign(**{f"p_{label}": column for label, column in zip(data.actions, columns)})

    def profile(self, name: str, values: ArrayLike | None = None, group: Hashable = None) -> "pd.DataFrame":
        """Return the log-likelihood at each of `values` of one parameter, maximized over the other parameters.

        Args:
            name: The parameter to profile.
            values: The values at which to fix it; by default about 40 values around the estimate.
            group: The group's label, in a fit by subject or another grouping.

        Returns:
            A row for each value, with every free parameter and `log_likelihood`. With priors, the other parameters
            maximize `log_posterior`, which is an additional column.
        """
        import pandas as pd

        if name not in self.free:
            raise make_unknown_name_error("free parameter", name, self.free)
        self.require_same_code()
        parameter_index = self.free.index(name)
        group_index = self._resolve_group(group)
        row = self.table.iloc[group_index]
        if np.isnan(row[name]):
            raise InputError(f"{describe_grouping(self.by)} {group!r} has no estimate of {name} to profile.")
        if values is None:
            coordinate = self.problem.space.coordinates[parameter_index]
            values = build_default_grid(coordinate, row[name], row[f"{name}_lower"], row[f"{name}_upper"])
        sequence_indices = np.flatnonzero(self._group_indices == group_index)
        profile = compute_profile(self.problem, self.search, sequence_indices, parameter_index, values)
        return pd.DataFrame(dict(zip(self.free, profile.values)) | profile.objectives)

    def bootstrap(self, replicates: int = 200, seed: int = 0) -> "Fit":
        """Return this fit with standard errors and percentile intervals from `replicates` bootstrap samples.

        Clusters are resampled within each group. If each group is one cluster, as in a fit by subject, the bootstrap
        is parametric: each fitted learner plays against the recorded opponents or payoffs, and is fitted again.
        """
        replicates = validate_integer("replicates", replicates, 2, MAX_REPLICATES)
        if self.hierarchy is not None or not self.free:
            raise InputError(
                "bootstrap needs a fit with at least one free parameter and hierarchical=False. A hierarchical fit has "
                "posterior intervals in its table."
            )
        self.require_same_code()
        rng = np.random.default_rng(validate_integer("seed", seed, 0, MAX_SEED))
        if count_clusters(self.data, self.by, self.cluster).max() == 1:
            estimates = run_parametric_bootstrap(
                self.problem, self.search, self._group_indices, self._sequence_values, replicates, rng
            )
        else:
            clusters = nest_clusters(self.data, self.by, self.cluster)
            estimates = run_cluster_bootstrap(self.problem, self.search, clusters, self.optima, replicates, rng)
        uncertainty = summarize_replicates(self.problem.space, estimates, self.level)
        uncertainty = Uncertainty(*np.where(np.isnan(self._group_values), np.nan, uncertainty))
        return dataclasses.replace(self, uncertainty=uncertainty, replicates=replicates)

    @property
    def provenance(self) -> dict[str, Any]:
        """The rule, the settings and the software versions, as plain data."""
        coordinates = self.problem.space.coordinates
        return {
            "rule": self.problem.describe_rules(),
            "bounds": {coordinate.name: list(map(float, coordinate.transform.limits)) for coordinate in coordinates},
            "priors": [coordinate.name for coordinate in coordinates if coordinate.prior is not None],
            "start": {str(role): start.tolist() for role, start in self.problem.starts.items()},
            "by": self.by,
            "hierarchical": self.hierarchy is not None,
            "cluster": self.cluster,
            "level": self.level,
            "bootstrap": self.replicates,
            "tries": self.search.tries,
            "steps": self.search.steps,
            "seed": self.search.seed,
            "versions": {"jaxlearn": __version__, "jax": jax.__version__},
        }

    @property
    def _group_indices(self) -> np.ndarray:
        """The group of each trial sequence."""
        return get_group_indices(self.data, self.by)

    @property
    def _group_values(self) -> np.ndarray:
        """The estimates, of shape (parameters, groups)."""
        return get_estimates(self.points, self.problem.space)

    @property
    def _sequence_values(self) -> np.ndarray:
        """The estimates, of shape (parameters, trial sequences)."""
        return self._group_values[:, self._group_indices]

    def _resolve_group(self, group: Hashable) -> int:
        """Return the row index of the label `group`, which may be `None` if there is only one group."""
        grouping = describe_grouping(self.by)
        labels = self.points.index
        if group is None and len(labels) > 1:
            raise InputError(
                f"This fit has an estimate for each {grouping}, so pass group, as in rule_for({labels.tolist()[0]!r})."
            )
        if group is not None and group not in labels.to_flat_index():
            raise make_unknown_name_error(grouping or "group", group, map(repr, labels[:20]))
        return 0 if group is None else labels.get_loc(group)

    def _resolve_role(self, role: int | None) -> int:
        """Validate `role`, which may be `None` if all roles have the same rule and parameters."""
        roles = sorted(self.problem.rules)
        if role is not None and role not in roles:
            raise InputError(f"role must be one of the data's roles, {roles}, not {role!r}.")
        is_shared = all(len(coordinate.roles) == len(roles) for coordinate in self.problem.space.coordinates)
        if role is None and not (is_shared and eqx.tree_equal(*self.problem.rules.values())):
            raise InputError(f"The roles have their own parameters, so pass a role in {roles}, as in rule_for(role=0).")
        return roles[0] if role is None else role

    def _get_parameters(self, group: Hashable, role: int | None) -> dict[str, Any]:
        """Return the start and free parameters of `group` in `role`, each as a float or a vector."""
        role_index = self._resolve_role(role)
        parameters = self.problem.get_role_parameters(role_index, self._group_values[:, [self._resolve_group(group)]])
        if any(np.isnan(value).any() for value in parameters.values()):
            raise InputError(f"The fit has no estimate for group={group!r} and role={role!r}. See its table's flags.")
        return {name: value[0] if value.ndim > 1 else float(value[0]) for name, value in parameters.items()}


def describe_estimation(fit: Fit) -> str:
    """Return a phrase such as `"pooled"`, `"by subject"` or `"hierarchical"`."""
    if fit.hierarchy is not None:
        return "hierarchical"
    grouping = f"by {describe_grouping(fit.by)}" if fit.by else "pooled"
    return f"{grouping}, with errors from {fit.replicates:,} bootstrap replicates" if fit.replicates else grouping


def summarize_parameters(fit: Fit) -> ParameterSummary:
    """Return, for each parameter, its population, its quartiles over the groups, or its pooled estimate."""
    if fit.population is not None:
        return summarize_population(fit.population, fit.problem.space, fit.level)
    if fit.by is not None:
        return summarize_group_estimates(fit.points, fit.problem.space)
    return summarize_pooled_estimates(fit.table, fit.problem.space, fit.level)


def get_population_columns(fit: Fit, name: str) -> dict[str, float | str]:
    """Return the population estimates of parameter `name` by column name. It is empty unless `fit` is hierarchical."""
    if fit.population is None or fit.correlation is None:
        return {}
    correlations = fit.correlation[name].drop(name).add_prefix("correlation_")
    return {f"population_{key}": value for key, value in [*fit.population.loc[name].items(), *correlations.items()]}
