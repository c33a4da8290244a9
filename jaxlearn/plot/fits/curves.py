"""Observed choice frequencies over time, with a fit's one-step-ahead predictions and free simulations."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from jaxtyping import Float
from matplotlib.axes import Axes

from jaxlearn.core.choices import MISSING, Choices
from jaxlearn.core.errors import InputError, make_unknown_name_error, truncate_repr, validate_integer
from jaxlearn.fitting.candidates import name_rules
from jaxlearn.fitting.result import Fit
from jaxlearn.plot.labels import escape_text
from jaxlearn.plot.style import NORMAL_QUANTILE_95, LegendEntries, add_legend, get_color, get_line_style, resolve_axes
from jaxlearn.studies.averages import CurveFit
from jaxlearn.studies.free_simulation import simulate_fitted

if TYPE_CHECKING:
    from jaxlearn.fitting.ranking import Comparison

DEFAULT_WINDOW_COUNT = 20
PREDICTION_LABEL = "predicted one trial ahead"
SIMULATION_LABEL = "simulated freely"


class _WindowAverages(NamedTuple):
    """For each window of trials: the mean trial number, and the mean and standard error over subjects' averages."""

    trials: Float[np.ndarray, " windows"]
    means: Float[np.ndarray, " windows"]
    standard_errors: Float[np.ndarray, " windows"]


def learning_curves(
    fit: "Fit | Comparison | Sequence[Fit] | Mapping[str, Fit] | Choices",
    action: str | int | None = None,
    *,
    simulated: bool | Choices | Mapping[str, Choices] = False,
    role: int | None = None,
    window: int | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Plot an action's observed frequency by trial in a block, with 95% intervals across subjects, and predictions.

    Args:
        fit: A fit, whose prediction for a trial uses the data up to the previous trial; several fits, or the result
            of `compare`; or only data.
        action: The action's label; by default the first.
        simulated: Draw free simulations of the fitted learners, which is the stricter test. They are added to one
            fit's predictions, and replace those of several fits. Pass `True` to simulate with the data's matching,
            the result of `simulate_fitted`, or a dict of such results by name.
        role: The role whose choices to use; by default every role that has the action.
        window: The number of trials averaged in a point; by default enough for about 20 points.
        ax: The Axes to draw on; by default a new figure's.
    """
    fits = _get_fits_by_label(fit)
    data = fit if isinstance(fit, Choices) else next(iter(fits.values())).data
    if simulated is True and not fits:
        raise InputError("simulated=True needs a fit to simulate, but only data were given.")
    if not isinstance(simulated, bool | Choices | Mapping):
        raise InputError(f"simulated must be a bool, Choices or a dict of Choices, not {truncate_repr(simulated)}.")
    action = _resolve_action_label(data, action, role)
    max_trial_count = int(data.length.max())
    if window is None:
        window = -(-max_trial_count // DEFAULT_WINDOW_COUNT)
    window = validate_integer("window", window, 1, max_trial_count)

    ax = resolve_axes(ax)
    observed = _average_by_window(data, action, role, window)
    style: dict[str, Any] = {"color": "black", "fmt": "o", "markersize": 3.5, "elinewidth": 0.7, "ecolor": "0.55"}
    margins = NORMAL_QUANTILE_95 * observed.standard_errors
    entries: LegendEntries = {"observed": ax.errorbar(observed.trials, observed.means, margins, **style)}

    simulations = _get_simulations_by_label(simulated, fits)
    has_several_fits = not isinstance(fit, Fit | Choices)
    curves = {}
    if not (has_several_fits and simulations):
        for label, fitted in fits.items():
            predictions = fitted.predict()[f"p_{action}"].to_numpy()
            curves[label] = _average_by_window(fitted.data, action, role, window, predictions)
    for label, choices in simulations.items():
        legend_label = SIMULATION_LABEL if label == PREDICTION_LABEL else label
        curves[legend_label] = _average_by_window(choices, action, role, window)
    for index, (label, curve) in enumerate(curves.items()):
        (entries[escape_text(label)],) = ax.plot(
            curve.trials, curve.means, color=get_color(index), linestyle=get_line_style(index), linewidth=1.8
        )
    add_legend(ax, entries, ncols=2 if len(entries) > 4 else 1)
    if has_several_fits:  # The legend names the rules, so the title gives the type of curve.
        ax.set_title((SIMULATION_LABEL if simulations else PREDICTION_LABEL).capitalize())
    ax.set(
        xlabel="trial in block" if "block" in data.labels else "trial",
        ylabel=f"frequency of {escape_text(action)}",
        xlim=(0, max_trial_count + 1),
        ylim=(-0.02, 1.02),
    )
    return ax


def _get_fits_by_label(fit: object) -> Mapping[str, Fit]:
    """Normalize the `fit` argument of `learning_curves` to a mapping from legend labels, which is empty for data."""
    if isinstance(fit, Choices):
        return {}
    if isinstance(fit, Fit):
        return {PREDICTION_LABEL: fit}
    collection = getattr(fit, "fits", fit)
    fits = list(collection.values()) if isinstance(collection, Mapping) else collection
    if not (isinstance(fits, Sequence) and fits and all(isinstance(item, Fit) for item in fits)):
        raise InputError(f"fit must be fits, or the result of compare or read_choices, not a {type(fit).__name__}.")
    if isinstance(collection, Mapping):
        return collection
    return dict(zip(name_rules([item.problem.rule for item in fits]), fits))


def _get_simulations_by_label(
    simulated: bool | Choices | Mapping[str, Choices], fits: Mapping[str, Fit]
) -> Mapping[str, Choices]:
    """Normalize the `simulated` argument of `learning_curves`. If it is `True`, simulate each of `fits`."""
    if isinstance(simulated, bool):
        return {label: simulate_fitted(fit) for label, fit in fits.items()} if simulated else {}
    return {SIMULATION_LABEL: simulated} if isinstance(simulated, Choices) else simulated


def _resolve_action_label(data: Choices, action: str | int | None, role: int | None) -> str:
    labels = [label for setting in data.settings if role in (None, setting.role) for label in setting.actions]
    if not labels:
        raise make_unknown_name_error("role", role, {str(setting.role) for setting in data.settings})
    label = labels[0] if action is None else str(action)
    if label not in labels:
        raise make_unknown_name_error("action", action, dict.fromkeys(labels))
    return label


def _average_by_window(
    data: Choices, action: str, role: int | None, window: int, values: Float[np.ndarray, " trials"] | None = None
) -> _WindowAverages:
    """Average `values`, by default the indicator of choosing `action`, within each subject and then across subjects.

    Missed trials are excluded, and so are trials in another role or in a setting that lacks `action`.
    """
    import pandas as pd

    sequence_indices, trial_indices = data.enumerate_trials()
    action_index_by_setting = [
        setting.actions.index(action) if action in setting.actions and role in (None, setting.role) else MISSING
        for setting in data.settings
    ]
    target_actions = np.array(action_index_by_setting)[data.setting[sequence_indices]]
    chosen_actions = data.action[trial_indices]
    trial_offsets = trial_indices - data.first[sequence_indices]
    table = pd.DataFrame(
        {
            "subject": data.subject[sequence_indices],
            "window": trial_offsets // window,
            "trial": trial_offsets + 1,
            "value": chosen_actions == target_actions if values is None else values,
        }
    )
    is_included = (target_actions != MISSING) & (chosen_actions != MISSING)
    windows = table[is_included].groupby(["window", "subject"]).mean().groupby("window")
    return _WindowAverages(
        windows["trial"].mean().to_numpy(), windows["value"].mean().to_numpy(), windows["value"].sem().to_numpy()
    )


def curve_fit(fit: CurveFit, *, ax: Axes | None = None) -> Axes:
    """Plot the observed averages passed to `fit_ode` as points, and those of the fitted ODE as lines."""
    ax = resolve_axes(ax)
    entries: LegendEntries = {}
    for index, ((player, action), curve) in enumerate(fit.curves.groupby(["player", "action"], sort=False)):
        midpoints = (curve["first"] + curve["last"]) / 2
        color = get_color(index)
        (points,) = ax.plot(midpoints, curve["observed"], "o", color=color, markersize=4)
        (line,) = ax.plot(midpoints, curve["fitted"], color=color, linestyle=get_line_style(index), linewidth=1.8)
        entries[("" if player == "all" else f"player {player}: ") + escape_text(action)] = (points, line)
    add_legend(ax, entries, title="observed and fitted", title_fontsize="small")
    ax.set(xlabel="round", ylabel="frequency", ylim=(-0.02, 1.02))
    return ax
