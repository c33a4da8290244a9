"""Colors, line styles, figure creation and legends, shared by all figures."""

from typing import Any, Literal

from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from jaxlearn.core.errors import InputError

# The Okabe-Ito palette, which is distinguishable under the common color vision deficiencies.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
type LineStyle = Literal["-", "--", "-.", ":"]
LINE_STYLES: tuple[LineStyle, ...] = ("-", "--", "-.", ":")
FIGURE_SIZE_INCHES = (6.0, 4.2)
MAX_VECTOR_POINTS = 20_000
"""Lines with more points than this are rasterized, even in a PDF or SVG file."""
NORMAL_QUANTILE_95 = 1.96
"""The half-width of a 95% confidence interval, in standard errors."""

type LegendEntries = dict[str, Artist | tuple[Artist, ...]]
"""The handle for each legend label. The artists of a tuple are overlaid."""


def get_color(index: int) -> str:
    return COLOURS[index % len(COLOURS)]


def get_line_style(index: int) -> LineStyle:
    return LINE_STYLES[index % len(LINE_STYLES)]


class _NotebookAxes(Axes):
    """Axes that display their figure exactly once when they are the value of a notebook cell."""

    def _ipython_display_(self) -> None:
        from IPython.display import display
        from matplotlib import pyplot

        # The inline backend displays and closes every open pyplot figure at the end of a cell.
        figure: Any = self.figure
        is_open = figure.number in pyplot.get_fignums() and pyplot.figure(figure.number) is figure
        if not is_open:
            display(figure)


def resolve_axes(ax: Axes | None) -> Axes:
    """Return `ax`, or the Axes of a new pyplot figure if `ax` is `None`."""
    if ax is None:
        from matplotlib import pyplot

        return pyplot.figure(figsize=FIGURE_SIZE_INCHES, layout="constrained").add_subplot(axes_class=_NotebookAxes)
    if not isinstance(ax, Axes):
        raise InputError(f"ax must be one matplotlib Axes, not a {type(ax).__name__}.")
    return ax


def create_figure() -> Figure:
    """Create a figure without pyplot, so that no display is needed."""
    return Figure(figsize=FIGURE_SIZE_INCHES, layout="constrained")


def add_legend(ax: Axes, entries: LegendEntries, **options: object) -> None:
    """Add a legend with exactly `entries`. `options` are passed to `Axes.legend`."""
    legend_options: dict[str, Any] = {"frameon": False, "fontsize": "small", **options}
    # matplotlib drops labels that start with an underscore, so the labels are set afterwards.
    legend = ax.legend(list(entries.values()), ["-"] * len(entries), **legend_options)
    for text, label in zip(legend.get_texts(), entries):
        text.set_text(label)


def add_legend_below(ax: Axes, entries: LegendEntries, max_column_count: int = 5) -> None:
    """Add a legend under `ax`, where it covers no data, unless `entries` is empty."""
    if not entries:
        return
    row_count = -(-len(entries) // max_column_count)
    position = {"loc": "upper center", "bbox_to_anchor": (0.5, 0), "borderaxespad": 4.8 if ax.axison else 0.5}
    spacing = {"columnspacing": 1.0, "handletextpad": 0.4, "handlelength": 1.6, "labelspacing": 0.9}
    add_legend(ax, entries, ncols=-(-len(entries) // row_count), **position, **spacing)
