"""Figures of `long_run`: lock-in times, absorption probabilities and stationary distributions."""

import itertools
import math
from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import FuncFormatter, MaxNLocator

from jaxlearn.core.domains import POSITIVE
from jaxlearn.core.errors import InputError, make_unknown_name_error, truncate_repr, validate_integer
from jaxlearn.markov.result import LongRun
from jaxlearn.markov.solve import compute_absorption_map
from jaxlearn.models.model import Model, require_model
from jaxlearn.plot.labels import escape_text, format_action_axis_label
from jaxlearn.plot.style import NORMAL_QUANTILE_95, LegendEntries, add_legend, get_color, get_line_style, resolve_axes

MAX_ABSORPTION_MAP_RESOLUTION = 200


def lock_in_times(
    ends: Mapping[float, LongRun],
    simulated: Mapping[float, tuple[float, float]] | None = None,
    *,
    ax: Axes | None = None,
) -> Axes:
    """Plot the expected lock-in time, on a log scale, against 1 / rate. The relation is often a straight line.

    Args:
        ends: The result of `long_run` at each rate. Infinite and unresolved times are omitted.
        simulated: A simulated mean time and its standard error, at any rates.
        ax: The Axes to draw on; by default a new figure's.
    """
    if not isinstance(ends, Mapping):
        raise InputError(f"ends must be a dict from each rate to its result of long_run, not {truncate_repr(ends)}.")
    results = {POSITIVE.validate_value("rate", rate): _validate_long_run(result) for rate, result in ends.items()}
    results = {rate: result for rate, result in sorted(results.items()) if math.isfinite(result.log_lock_in_time)}
    if not results:
        raise InputError("There is nothing to plot: no lock-in time in ends is resolved, positive and finite.")
    ax = resolve_axes(ax)
    # The y axis is linear in log10(time), because the times themselves can overflow a float.
    exponents = [result.log_lock_in_time / math.log(10) for result in results.values()]
    (computed_line,) = ax.plot([1 / rate for rate in results], exponents, ".-", color=get_color(0))
    if simulated:
        means, standard_errors = np.transpose(list(simulated.values()))
        margins = NORMAL_QUANTILE_95 * standard_errors / means / math.log(10)  # The delta method for log10(mean).
        error_bars = ax.errorbar(
            [1 / rate for rate in simulated], np.log10(means), margins, fmt="o", color=get_color(1), fillstyle="none"
        )
        add_legend(ax, {"computed": computed_line, "simulated, with its 95% interval": error_bars})
    ax.yaxis.set_major_locator(MaxNLocator(integer=True, steps=[1, 2, 5, 10]))
    ax.yaxis.set_major_formatter(FuncFormatter(lambda exponent, _: f"$10^{{{exponent:g}}}$"))
    game = next(iter(results.values())).game
    ax.set(xlabel="1 / learning rate", ylabel="expected lock-in time (rounds)", title=escape_text(game.name))
    return ax


def absorption_map(
    model: Model, outcome: Sequence[str] | None = None, *, resolution: int = 50, ax: Axes | None = None
) -> Axes:
    """Map the probability of absorption at one outcome over both players' starts. Unresolved starts are blank.

    Args:
        model: A model that `long_run` supports.
        outcome: Each player's action label; by default the first absorbing outcome.
        resolution: The number of starts along each axis.
        ax: The Axes to draw on; by default a new figure's.
    """
    model = require_model(model)
    resolution = validate_integer("resolution", resolution, 2, MAX_ABSORPTION_MAP_RESOLUTION)
    edges = np.linspace(0, 1, resolution + 1)
    centers = (edges[1:] + edges[:-1]) / 2
    starts = np.array([*itertools.product(np.stack([centers, centers[::-1]], 1), repeat=2)])
    probabilities_by_outcome = compute_absorption_map(model, starts)
    absorbing_outcomes = list(probabilities_by_outcome)
    if not absorbing_outcomes:
        raise InputError("This model never locks in at an outcome, so there is no absorption probability to map.")
    if outcome is None:
        outcome = absorbing_outcomes[0]
    outcome = tuple(outcome.split(",") if isinstance(outcome, str) else outcome)
    if outcome not in absorbing_outcomes:
        raise make_unknown_name_error(
            "absorbing outcome", ",".join(map(str, outcome)), map(",".join, absorbing_outcomes)
        )
    probabilities = probabilities_by_outcome[outcome].reshape(resolution, -1)
    ax = resolve_axes(ax)
    mesh = ax.pcolormesh(edges, edges, probabilities.T, vmin=0, vmax=1, cmap="viridis", rasterized=True)
    ax.figure.colorbar(mesh, ax=ax, label=f"probability of ending at ({escape_text(', '.join(outcome))})")
    x_label, y_label = (f"{format_action_axis_label(model.game, player, 0)} at the start" for player in (0, 1))
    ax.set(xlabel=x_label, ylabel=y_label, aspect="equal", title=escape_text(model.game.name))
    return ax


def stationary_law(
    ends: LongRun | Mapping[str, LongRun], *, player: int | None = 0, bins: int = 50, ax: Axes | None = None
) -> Axes:
    """Plot the stationary density of a player's probability of the first action.

    Args:
        ends: The result of `long_run` for an ergodic process, or a dict of such results by legend label.
        player: The player's index, or `None` for both players' joint density in a single result.
        bins: The number of equal bins over [0, 1].
        ax: The Axes to draw on; by default a new figure's.
    """
    results = dict(ends) if isinstance(ends, Mapping) else {"": ends}
    if not results or (player is None and len(results) > 1):
        raise InputError(f"ends must hold one result if player is None, and otherwise one or more, not {len(results)}.")
    player = None if player is None else validate_integer("player", player, 0, 1)
    histograms = {label: _validate_long_run(result).histogram(bins) for label, result in results.items()}
    ax = resolve_axes(ax)
    first_result = next(iter(results.values()))
    assert first_result.law is not None  # `histogram` has raised otherwise.
    axis_labels = [
        format_action_axis_label(first_result.game, index, 0, first_result.law.get_state_label(index))
        for index in (0, 1)
    ]
    ax.set(title=escape_text(first_result.game.name), xlim=(0, 1), xlabel=axis_labels[player or 0])
    if player is None:
        ((edges, joint_masses, _),) = histograms.values()
        mesh = ax.pcolormesh(edges, edges, joint_masses.T * bins**2, vmin=0, cmap="Blues", rasterized=True)
        ax.figure.colorbar(mesh, ax=ax, label="stationary density")
        ax.set(ylabel=axis_labels[1], aspect="equal")
        return ax
    entries: LegendEntries = {}
    for index, (label, histogram) in enumerate(histograms.items()):
        density = histogram.marginals[player] * bins
        entries[escape_text(label)] = ax.stairs(
            density, histogram.edges, color=get_color(index), linestyle=get_line_style(index), linewidth=1.5
        )
    if isinstance(ends, Mapping):
        add_legend(ax, entries)
    ax.set(ylabel="stationary density")
    return ax


def _validate_long_run(result: object) -> LongRun:
    if not isinstance(result, LongRun):
        raise InputError(f"ends must hold the result of long_run, not {truncate_repr(result)}.")
    return result
