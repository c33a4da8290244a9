"""Parameter recovery and model recovery: simulate an experimental design, fit it, and compare with the truth."""

import dataclasses
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from jaxlearn.core.display import Displayable, Table
from jaxlearn.core.domains import to_float_array
from jaxlearn.core.errors import InputError, make_unknown_name_error, truncate_repr, validate_integer
from jaxlearn.core.game import Game
from jaxlearn.core.rule import Rule
from jaxlearn.fitting.candidates import name_rules, pop_bounds_and_priors, resolve_free_parameters
from jaxlearn.fitting.estimate import fit
from jaxlearn.fitting.result import Fit
from jaxlearn.models import parameter_names
from jaxlearn.models.learners import get_learner_indices, validate_match
from jaxlearn.models.match import Match
from jaxlearn.models.validation.arguments import validate_game
from jaxlearn.studies.learner_space import build_learner_space
from jaxlearn.studies.subjects import MAX_INT64_SEED, MAX_TRIALS, simulate_choices, simulate_subjects

if TYPE_CHECKING:
    import pandas as pd

CRITERIA = ("bic", "aic", "log_likelihood")
SCORE_TOLERANCE = 1e-4
"""Penalized log-likelihoods that differ by less than this are tied, since the optimizer is no more precise."""


@dataclass(frozen=True, eq=False, repr=False)
class Recovery(Displayable):
    """The `fit` by subject, its `table` with a `_true` column for each parameter, and a `summary` by parameter."""

    fit: Fit
    table: "pd.DataFrame"
    summary: "pd.DataFrame"

    def to_pandas(self) -> "pd.DataFrame":
        """Return `table`."""
        return self.table

    def report(self) -> list[str | Table]:
        heading = f"Recovery of {self.fit.provenance['rule']} from {self.fit.data.format_headline}"
        return [heading, Table(["parameter", *self.summary], self.summary.itertuples())]


def recover_parameters(
    model: Match,
    rounds: int = 100,
    subjects: int = 200,
    values: Mapping[str, ArrayLike] | None = None,
    *,
    rematch: bool = False,
    seed: int = 0,
    **options: Any,
) -> Recovery:
    """Simulate subjects with known parameter values, and fit each subject.

    The summary gives the rank correlation of the estimates with the true values, the median error and median absolute
    error, and the fraction of subjects whose interval contains the true value.

    Args:
        model: The game and the rules. The players that are not `Fixed` must have the same rule class. Each role is
            fitted with its own values of the parameters that are not in `values`.
        rounds: The number of rounds that each subject plays.
        subjects: The number of subjects.
        values: The true values by parameter: a tuple `(lower, upper)` to draw from uniformly, or an array with a value
            for each subject. By default the rule's main parameters are drawn around the rule's values.
        rematch: As in `simulate_choices`.
        seed: The random seed.
        options: Passed to `fit`, such as `hierarchical=True`.
    """
    import pandas as pd

    subjects = validate_integer("subjects", subjects, 1, MAX_TRIALS)
    learners = get_learner_indices(validate_match(model, supports_environment=True))
    rng = np.random.default_rng(validate_integer("seed", seed, 0, MAX_INT64_SEED))
    if len({type(model.rules[player]) for player in learners}) > 1:
        raise InputError("The learners in model must all have the same rule class. Make the other players Fixed.")
    if reserved_options := options.keys() & {"free", "by"}:
        raise InputError(
            f"recover_parameters fits the parameters in values by subject, so omit {reserved_options.pop()}."
        )
    if values is None:
        true_values = _draw_default_values(model, learners, subjects, rng)
    elif isinstance(values, Mapping) and values:
        true_values = {name: _draw_values(name, value, subjects, rng) for name, value in values.items()}
    else:
        raise InputError(f"values must be a dict with at least one parameter, not {truncate_repr(values)}.")
    data = simulate_choices(model, rounds, subjects, true_values, rematch=rematch, seed=seed)

    rules = {player: model.rules[player] for player in learners}
    varied_names = parameter_names.expand_names(model, true_values)
    fixed_starts = {player: model.start[player] for player in learners if f"{player}.start" not in varied_names}
    result = fit(rules, data, list(true_values), "subject", **{"start": fixed_starts, "seed": seed, **options})
    table = result.table.assign(**_build_true_columns(result, true_values))
    summary = pd.DataFrame.from_dict({name: _summarize_recovery(table, name) for name in result.free}, orient="index")
    return Recovery(result, table, summary.rename_axis("parameter"))


def _draw_values(name: str, value: ArrayLike, subject_count: int, rng: np.random.Generator) -> np.ndarray:
    """Return uniform draws if `value` is a tuple `(lower, upper)`, and otherwise `value` as an array."""
    array = to_float_array(name, value)
    if not (isinstance(value, tuple) and array.shape == (2,)):
        return array
    if not (np.isfinite(array).all() and array[0] <= array[1]):
        raise InputError(f"The range of {name} in values must be finite, with lower <= upper, not {value!r}.")
    return rng.uniform(array[0], array[1], subject_count)


def _draw_default_values(
    model: Match, learners: list[int], subject_count: int, rng: np.random.Generator
) -> dict[str, np.ndarray]:
    """Draw values within one unit of those of each subject's rule, on the transformed scales that `fit` uses."""
    space = build_learner_space(model, learners)
    if not len(space):
        raise InputError("The learners' rule has no parameters to estimate by default. Name some in values.")
    values = {}
    for coordinate in space.coordinates:
        scale = coordinate.transform
        name, component = coordinate.slot
        if component is not None:
            raise InputError(f"{name} is a vector of probabilities, so pass each subject's vector in values.")
        typical_range = scale.to_position(scale.typical_range)
        rule_values = [model.parameters[f"{player}.{name}"] for player in learners]
        centers = [
            typical_range.mean() if value is None else np.clip(scale.to_position(value), *typical_range)
            for value in rule_values
        ]
        values[name] = scale.to_value(np.resize(centers, subject_count) + rng.uniform(-1, 1, subject_count))
    return values


def _build_true_columns(result: Fit, true_values: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Return a `_true` column for each of `result.free`. It is NaN for subjects whose role lacks the parameter."""
    problem = result.problem
    columns = {}
    for coordinate, is_used in zip(problem.space.coordinates, problem.find_used_parameters(result.data.subject)):
        column = true_values[coordinate.name.partition("[")[0]]
        _, component = coordinate.slot
        if component is not None and column.ndim == 2:
            # A probability vector is estimated as stick-breaking fractions, such as `start[P|not R]`.
            with np.errstate(invalid="ignore"):
                column = column[:, component] / column[:, component:].sum(1)
        columns[f"{coordinate.name}_true"] = np.where(is_used, column, np.nan)
    return columns


def _summarize_recovery(table: "pd.DataFrame", name: str) -> dict[str, float]:
    """Return the row of `Recovery.summary` for parameter `name`."""
    rows = table.dropna(subset=f"{name}_true")
    estimates = rows[name]
    true_values = rows[f"{name}_true"]
    has_variation = min(true_values.nunique(), estimates.nunique()) > 1
    return {
        "correlation": estimates.rank().corr(true_values.rank()) if has_variation else np.nan,
        "median_error": (estimates - true_values).median(),
        "median_absolute_error": (estimates - true_values).abs().median(),
        "coverage": true_values.between(rows[f"{name}_lower"], rows[f"{name}_upper"]).mean(),
    }


def recover_models(
    rules: Sequence[Rule] | Mapping[str, Rule],
    game: Game,
    rounds: int = 100,
    subjects: int = 20,
    experiments: int = 50,
    *,
    opponent: Rule | None = None,
    free: Iterable[str] | Mapping[str, Iterable[str]] | None = None,
    criterion: str = "bic",
    seed: int = 0,
    **options: Any,
) -> "pd.DataFrame":
    """Return the confusion matrix: the fraction of each rule's experiments (rows) that each rule (columns) fits best.

    Each experiment has a pooled fit. Rules that tie receive equal fractions of the experiment.

    Args:
        rules: The rules with the parameter values to simulate, in a list or in a dict by name.
        game: The game.
        rounds: The number of rounds that each subject plays.
        subjects: The number of subjects in an experiment. Use 1 to classify individuals.
        experiments: The number of experiments to simulate from each rule.
        opponent: The rule of all players but the first, who are then not subjects; by default subjects play one
            another.
        free: As in `compare`.
        criterion: `"bic"`, `"aic"` or `"log_likelihood"`.
        seed: The random seed.
        options: Passed to `fit`. Bounds and priors apply to each rule in which the parameter is free.
    """
    import pandas as pd

    rules = name_rules(rules)
    opponent_count = validate_game(game).n_players - 1
    free_names = resolve_free_parameters(rules, free)
    subjects = validate_integer("subjects", subjects, 1, MAX_TRIALS)
    rule_options = pop_bounds_and_priors(options, free_names)
    if reserved_options := [name for name in ("by", "hierarchical", "cluster", "level") if name in options]:
        raise InputError(f"recover_models compares pooled fits and needs no intervals, so omit {reserved_options[0]}.")
    experiments = validate_integer("experiments", experiments, 1, MAX_TRIALS)
    if criterion not in CRITERIA:
        raise make_unknown_name_error("criterion", criterion, CRITERIA)
    if not (opponent is None or (isinstance(opponent, Rule) and opponent_count)):
        raise InputError(f"opponent must be a rule, in a game of several players, not {truncate_repr(opponent)}.")
    seed = validate_integer("seed", seed, 0, 2**53)

    learners = list(range(game.n_players)) if opponent is None else [0]
    confusion_rows = []
    for rule_index, true_rule in enumerate(rules.values()):
        model = Match(game, [true_rule, *[true_rule if opponent is None else opponent] * opponent_count])
        rule_seed = seed * len(rules) + rule_index
        data = simulate_subjects(model, learners, rounds, subjects * experiments, {}, rematch=False, seed=rule_seed)
        # Each experiment is a session, so one fit by session covers all experiments.
        experiment_indices = data.subject // subjects
        data = dataclasses.replace(data, labels={"session": experiment_indices})
        penalty_per_parameter = {"bic": np.log(subjects * rounds) / 2, "aic": 1, "log_likelihood": 0}[criterion]
        scores = np.empty((len(rules), experiments))
        for row, (name, rule) in zip(scores, rules.items()):
            result = fit(rule, data, free_names[name], "session", seed=seed, **rule_options[name], **options)
            parameter_counts = result.problem.find_used_parameters(experiment_indices).sum(0)
            row[:] = result.points["log_likelihood"] - penalty_per_parameter * parameter_counts
        is_best = scores >= scores.max(0) - SCORE_TOLERANCE
        confusion_rows.append((is_best / is_best.sum(0)).mean(1))
    return pd.DataFrame(confusion_rows, pd.Index(list(rules), name="simulated"), pd.Index(list(rules), name="best"))
