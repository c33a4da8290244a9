"""Likelihood profiles, model comparisons, and parameter and model recovery."""

from collections.abc import Hashable
from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib.axes import Axes
from numpy.typing import ArrayLike

from jaxlearn.core.errors import InputError, make_unknown_name_error
from jaxlearn.fitting.reports import format_interval_heading
from jaxlearn.fitting.result import Fit
from jaxlearn.plot.labels import escape_text
from jaxlearn.plot.style import LegendEntries, add_legend, get_color, resolve_axes
from jaxlearn.studies.recovery import Recovery

if TYPE_CHECKING:
    import pandas as pd

MIN_LOG_X_RATIO = 50
"""A log-transformed parameter gets a logarithmic axis if its profile spans more than this factor."""
MIN_SYMLOG_DROP = 50
"""The y axis is symmetric-logarithmic if the profile falls further than this below its maximum."""
MAX_KINK_COUNT = 20
MEASURE_LABELS = {"bic": "BIC", "aic": "AIC", "held_out": "held-out log-likelihood", "log_likelihood": "log-likelihood"}
BASELINE_MODELS = ("uniform", "constant")


def profile(
    fit: Fit, name: str, values: ArrayLike | None = None, *, group: Hashable = None, ax: Axes | None = None
) -> Axes:
    """Plot the profile likelihood of one parameter, with its kinks and interval. The arguments are `Fit.profile`'s."""
    table = fit.profile(name, values, group)
    objective = "log_posterior" if "log_posterior" in table else "log_likelihood"
    grid = table[name].to_numpy()
    relative_objective = (table[objective] - table[objective].max()).to_numpy()
    ax = resolve_axes(ax)
    entries: LegendEntries = {
        "profile": ax.plot(grid, relative_objective, color=get_color(0), linewidth=1.8)[0],
        "maximum": ax.plot(grid[relative_objective.argmax()], 0, "o", color=get_color(1), markersize=5)[0],
    }
    row = fit.table.iloc[0] if group is None else fit.table.loc[group]
    interval = np.clip([row[f"{name}_lower"], row[f"{name}_upper"]], grid.min(), grid.max())
    if not np.isnan(interval).any():
        entries[format_interval_heading(fit.level)] = ax.axvspan(*interval, color=get_color(0), alpha=0.12, linewidth=0)
    coordinate = fit.problem.space.coordinates[fit.free.index(name)]
    kinks = coordinate.kinks[(coordinate.kinks >= grid.min()) & (coordinate.kinks <= grid.max())]
    if len(kinks) <= MAX_KINK_COUNT:
        for kink in kinks:
            entries["kinks"] = ax.axvline(kink, color="0.7", linestyle=":", linewidth=0.9, zorder=0)
    if coordinate.transform.family == "log" and 0 < MIN_LOG_X_RATIO * grid.min() < grid.max():
        ax.set_xscale("log")
    if relative_objective[np.isfinite(relative_objective)].min() < -MIN_SYMLOG_DROP:
        ax.set_yscale("symlog", linthresh=10, linscale=2)
        ax.set_ylim(top=1)
    add_legend(ax, entries)
    ax.set(xlabel=escape_text(name), ylabel=f"{objective.replace('_', '-')} less its maximum")
    ax.set_title("" if group is None else escape_text(group))
    return ax


def recovery(result: Recovery, name: str | None = None, *, ax: Axes | None = None) -> Axes:
    """Plot each subject's estimate of the parameter `name`, by default the first, against its true value."""
    name = result.fit.free[0] if name is None else name
    if name not in result.summary.index:
        raise make_unknown_name_error("recovered parameter", name, result.summary.index)
    table = result.table.dropna(subset=f"{name}_true")
    true_values = table[f"{name}_true"].to_numpy()
    estimates = table[name].to_numpy()
    # Outliers are clipped, because one estimate at a distant bound would compress all the others.
    margin = np.ptp(true_values) or abs(true_values[0]) or 1
    clipped_estimates = np.clip(estimates, true_values.min() - margin, true_values.max() + margin)
    is_clipped = clipped_estimates != estimates
    is_flagged = (table["flags"] != "").to_numpy()
    categories: list[tuple[str, np.ndarray, dict[str, Any]]] = [
        ("estimate", ~is_flagged & ~is_clipped, {"color": get_color(0), "alpha": 0.6, "linewidths": 0}),
        ("flagged", is_flagged & ~is_clipped, {"color": get_color(1), "marker": "x", "linewidths": 0.9}),
        ("beyond the axis", is_clipped, {"color": "0.35", "marker": "D", "linewidths": 0}),
    ]
    ax = resolve_axes(ax)
    entries: LegendEntries = {
        label: ax.scatter(true_values[mask], clipped_estimates[mask], s=16, **style)
        for label, mask, style in categories
        if mask.any()
    }
    entries["exact"] = ax.axline((true_values[0], true_values[0]), slope=1, color="black", linewidth=0.8)
    add_legend(ax, entries)
    title = f"rank correlation {result.summary.loc[name, 'correlation']:.2f}"
    ax.set(xlabel=f"true {escape_text(name)}", ylabel=f"estimated {escape_text(name)}", title=title)
    return ax


def comparison(table: "pd.DataFrame", measure: str = "bic", *, ax: Axes | None = None) -> Axes:
    """Plot each rule's distance from the best in `compare`'s table, by `bic`, `aic`, `held_out` or `log_likelihood`."""
    if measure not in MEASURE_LABELS:
        raise make_unknown_name_error("measure", measure, MEASURE_LABELS)
    if table[measure].isna().all():
        raise InputError(f"The comparison has no {measure} values. Call compare with holdout above 0.")
    losses = table[measure] * (1 if measure in ("bic", "aic") else -1)
    gaps = (losses - losses.min()).sort_values()
    colors = ["0.65" if name in BASELINE_MODELS else get_color(0) for name in gaps.index]
    ax = resolve_axes(ax)
    bars = ax.barh(np.arange(len(gaps)), gaps.where(np.isfinite(gaps), 0), color=colors)
    bar_labels = ["best" if gap == 0 else f"{gap:,.0f}" if gap >= 10 else f"{gap:.1f}" for gap in gaps]
    ax.bar_label(bars, bar_labels, padding=3, fontsize="small")
    ax.set_yticks(np.arange(len(gaps)), [*map(escape_text, gaps.index)])
    ax.margins(x=0.14)
    ax.invert_yaxis()
    ax.set(xlabel=f"{MEASURE_LABELS[measure]}, distance from the best")
    return ax


def confusion(shares: "pd.DataFrame", *, ax: Axes | None = None) -> Axes:
    """Plot the confusion matrix from `recover_models`: how often each rule fits best on each rule's simulated data."""
    ax = resolve_axes(ax)
    ax.imshow(shares.to_numpy(), cmap="Blues", vmin=0, vmax=1)
    for (row, column), share in np.ndenumerate(shares.to_numpy()):
        ax.text(column, row, f"{share:.0%}", ha="center", va="center", color="white" if share > 0.6 else "black")
    ax.set_xticks(range(shares.shape[1]), [*map(escape_text, shares.columns)], rotation=30, ha="right")
    ax.set_yticks(range(len(shares)), [*map(escape_text, shares.index)])
    ax.set(xlabel="best fitting rule", ylabel="simulated rule")
    return ax
