"""`fit_ode`: fit a model's ODE to average choice frequencies by nonlinear least squares."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from jaxlearn.core.display import Displayable, Table
from jaxlearn.core.errors import InputError, validate_integer
from jaxlearn.fitting.estimate import MAX_TRIES
from jaxlearn.fitting.likelihood.objective import ObjectiveEvaluation
from jaxlearn.fitting.optimize.boundaries import move_to_bounds, to_snapped_values
from jaxlearn.fitting.optimize.diagnosis import Diagnosis, build_flag_columns, diagnose_optima
from jaxlearn.fitting.optimize.search import maximize_batch, select_initial_points
from jaxlearn.fitting.optimize.starts import Starts, get_default_start_count, plan_starts
from jaxlearn.fitting.parameters.space import ParameterSpace
from jaxlearn.fitting.reports import format_interval, format_interval_heading
from jaxlearn.models.learners import get_learner_indices, validate_match
from jaxlearn.models.model import Model
from jaxlearn.runtime.prng import MAX_SEED
from jaxlearn.studies.learner_space import build_learner_space
from jaxlearn.studies.observed_curves import ObservedCurves, parse_observed_curves
from jaxlearn.studies.ode_curves import CurvePredictor
from jaxlearn.studies.simulated_moments import CONFIDENCE_LEVEL, fit_simulated_moments, simulate_residuals

if TYPE_CHECKING:
    import pandas as pd

MAX_OPTIMIZER_STEPS = 100
RESIDUAL_SCALE = 0.01
"""Residuals are divided by this, so that the optimizer's tolerances, which are for log-likelihoods, apply."""


@dataclass(frozen=True, eq=False, repr=False)
class CurveFit(Displayable):
    """An ODE fitted to average choice frequencies.

    Attributes:
        model: The model with the estimated parameter values.
        table: A row for each parameter, with the ODE's `estimate`. If `runs` was given, it also has the estimate
            `corrected` for the ODE's bias, its `se`, and the `lower` and `upper` limits of its 95% interval.
        rmse: The root mean squared error.
        flags: As in a `Fit`'s table.
        curves: A row for each observed frequency, with its fitted value.
    """

    model: Model
    table: "pd.DataFrame"
    rmse: float
    flags: str
    curves: "pd.DataFrame"

    @property
    def parameters(self) -> dict[str, float]:
        """Each free parameter's estimate."""
        return self.table["estimate"].to_dict()

    def to_pandas(self) -> "pd.DataFrame":
        """Return `table`."""
        return self.table

    def report(self) -> list[str | Table]:
        table = self.table.reset_index()
        if "lower" in table:
            intervals = map(format_interval, table.pop("lower"), table.pop("upper"))
            table[format_interval_heading(CONFIDENCE_LEVEL)] = list(intervals)
        sections: list[str | Table] = [
            f"The ODE fitted to {self.curves['observed'].count():,} averages, with RMSE {self.rmse:.3g}",
            Table(table.columns, table.itertuples(index=False)),
        ]
        return [*sections, f"Flags: {self.flags}."] if self.flags else sections


def fit_ode(
    model: Model,
    frequencies: ArrayLike | Mapping[int, ArrayLike],
    rounds: ArrayLike | None = None,
    free: str | Iterable[str] | None = None,
    *,
    runs: int | None = None,
    weights: ArrayLike | None = None,
    bounds: Mapping[str, tuple[float | None, float | None]] | None = None,
    tries: int | None = None,
    seed: int = 0,
) -> CurveFit:
    """Fit the ODE of `model` to average choice frequencies, such as published ones, by least squares.

    Args:
        model: The game, and the rules with their fixed parameters.
        frequencies: The first action's frequency at each time, or every action's, of shape (times, actions),
            averaged over the learners; or a dict of such arrays by player. NaN is skipped.
        rounds: The round of each time, where round 1 is played from the initial state; or a pair (first, last) for
            each average over a block of rounds. By default 1, 2 and so on.
        free: The parameters to estimate, named as in `fit`.
        runs: The number of independent pairs, groups or single learners that the frequencies average. If given,
            simulation provides standard errors, and corrects the ODE's bias where learning is fast.
        weights: A least-squares weight for each time, such as its number of choices. `corrected` uses the times with a
            positive weight, and weights them by their simulated covariance.
        bounds: As in `fit`.
        tries: As in `fit`.
        seed: The random seed of the starting points and of the simulation.

    Returns:
        A `CurveFit`.
    """
    import pandas as pd

    model = validate_match(model)
    learners = tuple(get_learner_indices(model))
    space = build_learner_space(model, learners, free, bounds)
    if not len(space):
        raise InputError("fit_ode needs at least one free parameter.")
    observed = parse_observed_curves(model, learners, frequencies, rounds, weights)
    runs = None if runs is None else validate_integer("runs", runs, 1, 10**12)
    tries = get_default_start_count(space) if tries is None else validate_integer("tries", tries, 1, MAX_TRIES)
    starts = plan_starts(space, tries, validate_integer("seed", seed, 0, MAX_SEED))

    predict_curves = CurvePredictor(model, learners, space, observed)
    diagnosis = _minimize_squared_residuals(predict_curves, observed, space, starts)
    values = to_snapped_values(space, diagnosis.positions)
    (fitted,), _ = predict_curves(values)

    def build_model(values: np.ndarray) -> Model:
        return model.replace(
            {
                f"{player}.{name}": x
                for player in learners
                for name, x in space.get_role_parameters(player, values).items()
            }
        )

    columns = {"estimate": values[:, 0]}
    if runs is not None:
        initial_positions = np.column_stack([diagnosis.positions, np.median(starts.candidates, -1)])
        columns |= fit_simulated_moments(
            lambda values: simulate_residuals(build_model(values), observed, seed), space, initial_positions, runs
        )
    squared_error = (observed.compute_weighted_residuals(fitted) ** 2).sum()
    return CurveFit(
        model=build_model(values[:, 0]),
        table=pd.DataFrame(columns, pd.Index(space.names, name="parameter")),
        rmse=float(np.sqrt(squared_error / (observed.residual_weights**2).sum())),
        flags=build_flag_columns(space.names, diagnosis)["flags"][0],
        curves=_tabulate_curves(model, observed, fitted),
    )


def _minimize_squared_residuals(
    predict_curves: CurvePredictor, observed: ObservedCurves, space: ParameterSpace, starts: Starts
) -> Diagnosis:
    """Maximize `-sum(residuals**2) / 2` with the optimizer of `fit`. `J.T @ J` as curvature makes it Gauss-Newton."""

    def evaluate_objective(_: np.ndarray, positions: np.ndarray) -> ObjectiveEvaluation:
        # The subscripts are p for points, t for blocks, s for series, and j and k for parameters.
        curves, jacobians = predict_curves(space.to_values(positions))
        residuals = observed.compute_weighted_residuals(curves) / RESIDUAL_SCALE
        weights = observed.residual_weights / RESIDUAL_SCALE
        jacobians = np.einsum("ptsk,ts,kp->ptsk", jacobians, weights, space.compute_derivatives(positions))
        value = np.nan_to_num(-(residuals**2).sum((1, 2)) / 2, nan=-np.inf, neginf=-np.inf)
        gradient = np.einsum("pts,ptsk->kp", residuals, jacobians)
        return ObjectiveEvaluation(value, gradient, np.einsum("ptsj,ptsk->jkp", jacobians, jacobians))

    groups = np.zeros(1, int)  # The optimizer works on a batch of groups, and here there is one.
    best = maximize_batch(
        evaluate_objective, groups, select_initial_points(evaluate_objective, groups, starts), MAX_OPTIMIZER_STEPS
    ).select_best()
    if not np.isfinite(best.values).all():
        raise InputError(
            f"The ODE could not be solved to round {observed.blocks.max():g} from any starting point. Limit the "
            "learning rates with bounds."
        )
    best = move_to_bounds(evaluate_objective, groups, space, best, False)
    return diagnose_optima(evaluate_objective, groups, space, best, True)


def _tabulate_curves(model: Model, observed: ObservedCurves, fitted: np.ndarray) -> "pd.DataFrame":
    import pandas as pd

    tables = [
        pd.DataFrame(
            {
                "first": observed.blocks[:, 0],
                "last": observed.blocks[:, 1],
                "player": "all" if len(players) > 1 else str(players[0]),
                "action": model.game.actions[players[0]][action],
                "observed": observed.frequencies[:, index],
                "fitted": fitted[:, index],
            }
        )
        for index, (players, action) in enumerate(observed.series)
    ]
    return pd.concat(tables, ignore_index=True)
