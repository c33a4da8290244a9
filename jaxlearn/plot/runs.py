"""Action probabilities over time, from simulated runs or ODE orbits."""

from collections.abc import Iterator
from statistics import NormalDist
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, Int, Real
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from jaxlearn.core.display import get_evenly_spaced_indices
from jaxlearn.core.domains import UNIT
from jaxlearn.core.errors import InputError, validate_integer
from jaxlearn.core.game import Game
from jaxlearn.models.paths import Paths
from jaxlearn.ode.flow import Flow
from jaxlearn.ode.solve import solve, supports_band
from jaxlearn.plot.labels import escape_text, format_player_label
from jaxlearn.plot.style import (
    COLOURS,
    MAX_VECTOR_POINTS,
    LegendEntries,
    add_legend,
    get_color,
    get_line_style,
    resolve_axes,
)

DEFAULT_BAND = 0.8
TIME_SAMPLE_COUNT = 1500
MAX_SEPARATE_LINES = 30
"""Orbits beyond this number are drawn as one `LineCollection`, and all orbits then get thin lines."""


class _Series(NamedTuple):
    """The indices of one plotted probability."""

    player: int
    action: int


def paths(
    paths: Paths,
    *,
    player: int | None = None,
    action: str | int | None = None,
    band: float = DEFAULT_BAND,
    samples: int = 0,
    ode: bool = False,
    ax: Axes | None = None,
) -> Axes:
    """Plot the mean probability over time, with a band that contains the central fraction `band` of the runs.

    Args:
        paths: The result of `simulate`; or of `solve` or `replicator`, in which case every orbit is drawn.
        player: The player's index. By default every player, up to the number of colors in the palette.
        action: The action's label or index. By default the first of two actions, and otherwise all.
        band: The fraction of runs in the band; 0 for no band.
        samples: The number of individual simulated runs to draw as well.
        ode: Also draw the ODE's orbit and, if the model has one, the edges of its Gaussian band of coverage `band`.
        ax: The Axes to draw on; by default a new figure's.
    """
    if not isinstance(paths, Paths):
        raise InputError(f"paths must be the result of simulate or solve, not a {type(paths).__name__}.")
    game = paths.model.game
    band = UNIT.validate_value("band", band)
    samples = min(validate_integer("samples", samples, 0, 10_000), paths.runs)
    _validate_options(paths, band, samples, ode)
    all_series = list(_select_series(game, player, action))
    time_indices = _subsample_time_indices(len(paths.rounds))
    rounds = paths.rounds[time_indices]
    flow = paths if isinstance(paths, Flow) else None
    is_simulation = flow is None
    if ode:
        flow = solve(paths.model, int(rounds[-1]), at=rounds, band=0 < band < 1 and supports_band(paths.model))

    ax = resolve_axes(ax)
    series_entries: LegendEntries = {}
    overlay_entries: LegendEntries = {}
    for index, series in enumerate(all_series):
        policy = paths.policy[series.player]
        probabilities = policy[:, time_indices, series.action]
        color = get_color(index)
        action_label = escape_text(game.actions[series.player][series.action])
        curves = probabilities.mean(0, dtype=float, keepdims=True) if is_simulation else probabilities
        line = _draw_curves(ax, rounds, curves, index)
        series_entries[f"{format_player_label(game.players, series.player)}: {action_label}"] = line
        if is_simulation:
            sample_runs = policy[:samples, :, series.action]
            _add_line_collection(ax, paths.rounds, sample_runs, {"color": color, "linewidth": 0.5, "alpha": 0.5})
        if is_simulation and band and paths.runs > 1:
            label = f"central {band:.0%} of {paths.runs:,} runs"
            overlay_entries[label] = _draw_quantile_band(ax, rounds, probabilities, band, color)
        if is_simulation and flow is not None:
            orbit = flow.policy[series.player][0, :, series.action]
            (overlay_entries["ODE"],) = ax.plot(flow.rounds, orbit, color="black", linewidth=1, zorder=3)
        if flow is not None and flow.std is not None and 0 < band < 1:
            overlay_entries[f"Gaussian {band:.0%} band"] = _draw_gaussian_band(ax, flow, series, band)
    entries = series_entries | overlay_entries
    add_legend(ax, entries, ncols=1 + len(entries) // 7)
    ax.margins(x=0)
    ax.set(xlabel="round", ylabel="probability", ylim=(-0.02, 1.02), title=escape_text(game.name))
    return ax


def _validate_options(paths: Paths, band: float, samples: int, ode: bool) -> None:
    """Reject options that would have no effect for this type of result."""
    is_band_requested = band not in (0, DEFAULT_BAND)
    if not isinstance(paths, Flow):
        if is_band_requested and paths.runs == 1 and not (ode and band < 1 and supports_band(paths.model)):
            raise InputError(f"band={band:g} needs more than one run, or ode=True and a model with a Gaussian band.")
    elif samples or ode:
        raise InputError("samples and ode apply to the result of simulate. Every orbit of a Flow is drawn already.")
    elif is_band_requested and (paths.std is None or band == 1):
        raise InputError(f"band={band:g} must be below 1 for orbits, and needs the result of solve(..., band=True).")


def _select_series(game: Game, player: int | None, action: str | int | None) -> Iterator[_Series]:
    """Yield the probabilities to draw. With two actions, the second is redundant and is omitted by default."""
    if player is None:
        players = _select_default_players(game, action)
    else:
        players = [validate_integer("player", player, 0, game.n_players - 1)]
    for player_index in players:
        action_count = game.shape[player_index]
        if action is not None:
            yield _Series(player_index, game.action_index(player_index, action))
        else:
            yield from (_Series(player_index, index) for index in range(action_count if action_count > 2 else 1))


def _select_default_players(game: Game, action: str | int | None) -> list[int]:
    """Select the players that have `action`. Unless it is a label, only the first few that the palette can color."""
    series_counts = np.cumsum([1 if action is not None or count <= 2 else count for count in game.shape])
    players = list(range(max(int((series_counts <= len(COLOURS)).sum()), 1)))
    if isinstance(action, int):
        return [player for player in players if action < game.shape[player]] or players
    if isinstance(action, str):
        return [player for player in range(game.n_players) if action in game.actions[player]] or players
    return players


def _subsample_time_indices(time_count: int) -> Int[np.ndarray, " times"]:
    """Select evenly and geometrically spaced indices, so that curves are smooth on a linear or logarithmic axis."""
    geometric_indices = np.geomspace(1, time_count, TIME_SAMPLE_COUNT).round().astype(int) - 1
    return np.union1d(get_evenly_spaced_indices(time_count, TIME_SAMPLE_COUNT), geometric_indices)


def _draw_curves(
    ax: Axes, rounds: Real[np.ndarray, " times"], curves: Float[np.ndarray, "curves times"], style_index: int
) -> Line2D:
    """Draw `curves` in one style, and return the first line as the legend handle."""
    style: dict[str, Any] = {
        "color": get_color(style_index),
        "linestyle": get_line_style(style_index),
        "linewidth": 1.8 if len(curves) <= MAX_SEPARATE_LINES else 0.5,
    }
    lines = ax.plot(rounds, curves[:MAX_SEPARATE_LINES].T, marker="o" if len(rounds) == 1 else None, **style)
    _add_line_collection(ax, rounds, curves[MAX_SEPARATE_LINES:], style)
    return lines[0]


def _add_line_collection(
    ax: Axes, rounds: Real[np.ndarray, " times"], curves: Float[np.ndarray, "curves times"], style: dict[str, Any]
) -> None:
    """Add `curves` as a single artist, which makes drawing and legend placement far faster than one line each."""
    if len(curves):
        lines = list(np.stack(np.broadcast_arrays(rounds, curves), -1))
        ax.add_collection(LineCollection(lines, rasterized=curves.size > MAX_VECTOR_POINTS, **style), autolim=False)


def _draw_quantile_band(
    ax: Axes, rounds: Real[np.ndarray, " times"], runs: Float[np.ndarray, "runs times"], coverage: float, color: str
) -> Patch:
    """Shade the central fraction `coverage` of `runs`, and return a gray legend handle that stands for all colors."""
    levels = [(1 - coverage) / 2, (1 + coverage) / 2]
    lower, upper = np.quantile(runs.T.copy(), levels, axis=1, overwrite_input=True)
    ax.fill_between(rounds, lower, upper, color=color, alpha=0.16, linewidth=0)
    return Patch(color="0.5", alpha=0.3, linewidth=0)


def _draw_gaussian_band(ax: Axes, flow: Flow, series: _Series, coverage: float) -> Line2D:
    """Draw the edges of the central Gaussian interval around each orbit, and return one as the legend handle."""
    assert flow.std is not None
    mean = flow.policy[series.player][..., series.action]
    margin = NormalDist().inv_cdf((1 + coverage) / 2) * flow.std[series.player][..., series.action]
    edges = np.vstack([mean - margin, mean + margin]).T
    return ax.plot(flow.rounds, edges, ":", color="black", linewidth=1, zorder=3)[0]
