"""Markers for rest points. They differ in shape and fill, so a figure is readable without color."""

import re
from collections.abc import Iterable
from typing import Any

from matplotlib.axes import Axes
from matplotlib.font_manager import FontProperties

from jaxlearn.equilibrium.regret import NASH_TOLERANCE, compute_relative_regret
from jaxlearn.equilibrium.result import Equilibrium
from jaxlearn.plot.dynamics.projections import Projection
from jaxlearn.plot.style import COLOURS, LegendEntries

CIRCLE_STYLE: dict[str, Any] = {"marker": "o", "markersize": 7.5, "markeredgecolor": "black", "zorder": 6}
HOLLOW_STYLE: dict[str, Any] = {"markerfacecolor": "none", "markeredgewidth": 1.6, "zorder": 5}
MARKER_STYLES: dict[str, dict[str, Any]] = {
    "stable": CIRCLE_STYLE | {"markerfacecolor": "black"},
    "unstable": CIRCLE_STYLE | {"markerfacecolor": "white"},
    "neutral": CIRCLE_STYLE | {"markerfacecolor": "black", "markerfacecoloralt": "white", "fillstyle": "left"},
    "SRE": HOLLOW_STYLE | {"marker": "s", "markersize": 12, "markeredgecolor": COLOURS[1]},
    "Nash": HOLLOW_STYLE | {"marker": "D", "markersize": 11, "markeredgecolor": COLOURS[2]},
}
NASH_SET_STYLE: dict[str, Any] = {
    "marker": "o",
    "markersize": 8,
    "linestyle": "none",
    "color": COLOURS[2],
    "clip_on": False,
    "zorder": 3.5,
}
STABILITY_LABELS = {True: "stable", False: "unstable", None: "neutral"}
SCE_RULE_PATTERN = re.compile(r"Fixed\(|(Tremble\(rule=)*(Cross|BushMosteller)\((?!.*habituation)")
"""Matches `describe_rule` of `Fixed`, and of Cross or fixed-aspiration Bush-Mosteller learning with any trembles."""


def relabel_stable_entry(entries: LegendEntries, rule_descriptions: Iterable[str]) -> LegendEntries:
    """Rename the entry "stable" to "SCE" (self-correcting equilibrium) if the term applies to every player's rule.

    The rules are given as `describe_rule` formats them, because a sweep's result holds only that text.
    """
    if not all(map(SCE_RULE_PATTERN.match, rule_descriptions)):
        return entries
    return {"SCE" if label == "stable" else label: handle for label, handle in entries.items()}


def note_incomplete_search(ax: Axes, is_complete: bool) -> None:
    """Unless the list of rest points is complete, say so in the legend's title."""
    if not is_complete and (legend := ax.get_legend()) is not None:
        legend.set_title("Found by a search, which may miss rest points", FontProperties(size="small"))


def draw_rest_points(ax: Axes, projection: Projection, rest_points: Iterable[Equilibrium]) -> LegendEntries:
    """Mark the rest points that `projection` contains, and return their legend entries."""
    isolated_entries: LegendEntries = {}
    continuum_entries: LegendEntries = {}
    for point in rest_points:
        if point.extent is not None:  # A continuum of rest points, given by samples.
            samples = [policies for policies in zip(*point.extent) if projection.contains_policies(policies)]
            if samples:
                x, y = zip(*map(projection.project_policies, samples))
                label = "line of rest points" if point.kind == "line" else "rest points"
                (continuum_entries[label],) = ax.plot(x, y, ".", markersize=4, color="black", clip_on=False, zorder=4)
                if (compute_relative_regret(projection.model.game.payoffs, point.extent) <= NASH_TOLERANCE).all():
                    (continuum_entries["Nash set"],) = ax.plot(x, y, **NASH_SET_STYLE)
        elif projection.contains_policies(point.policy):
            x, y = projection.project_policies(point.policy)
            for label, applies in ((STABILITY_LABELS[point.stable], True), ("SRE", point.sre), ("Nash", point.nash)):
                if applies:
                    (isolated_entries[label],) = ax.plot(x, y, linestyle="none", clip_on=False, **MARKER_STYLES[label])
    return {label: isolated_entries[label] for label in MARKER_STYLES if label in isolated_entries} | continuum_entries
