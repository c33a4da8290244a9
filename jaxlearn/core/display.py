"""Render a result's `report` as text in a terminal and as HTML in a notebook."""

import html
import math
from collections.abc import Iterable, Sequence

import numpy as np

MAX_ROWS = 30
LABEL_COLUMNS = frozenset({"subject", "session", "treatment", "block", "group", "role", "seed", "index"})
"""Numbers in these columns are identifiers, which are shown unrounded and without thousands separators."""


def format_cell(value: object) -> str:
    """Format a table cell: four significant digits, thousands separators in large numbers, and "-" for NaN."""
    if getattr(value, "ndim", None) == 0:
        value = np.asarray(value).item()
    if not isinstance(value, float):
        return f"{value:,}" if type(value) is int else str(value)
    if math.isnan(value):
        return "-"
    return f"{value:,.0f}" if 1e4 <= abs(value) < 1e12 else f"{value:.4g}"


def format_label(value: object) -> str:
    """Format an identifier with all its digits, and NaN as "-"."""
    if isinstance(value, float | np.floating):
        return "-" if math.isnan(value) else str(value).removesuffix(".0")
    return str(value)


class Table:
    """A table of right-aligned columns, which are never wrapped.

    Args:
        header: The column names.
        rows: The values of each row.
        max_rows: The row count above which the middle rows are elided on screen, or `None` for no limit.
        excerpt: Whether `rows` holds only the first rows of a result, and so must not be saved as the full result.
    """

    def __init__(
        self,
        header: Iterable[object],
        rows: Iterable[Iterable[object]],
        max_rows: int | None = MAX_ROWS,
        excerpt: bool = False,
    ) -> None:
        self.header = [str(name) for name in header]
        self.excerpt = excerpt
        self._rows = list(rows)
        self._max_rows = max_rows

    def format_rows(self, all_rows: bool = False) -> list[list[str]]:
        """The text of each cell, by row. The middle rows of a long table are elided unless all are requested."""
        rows = self._rows
        if not all_rows and self._max_rows is not None and len(rows) > self._max_rows:
            half_count = self._max_rows // 2
            rows = [*rows[:half_count], ["..."] * len(self.header), *rows[-half_count:]]
        formatters = [format_label if name in LABEL_COLUMNS else format_cell for name in self.header]
        return [[formatter(value) for formatter, value in zip(formatters, row)] for row in rows]

    def __str__(self) -> str:
        lines = [self.header, *self.format_rows()]
        widths = [max(map(len, column)) for column in zip(*lines)]
        return "\n".join("  ".join(text.rjust(width) for text, width in zip(line, widths)).rstrip() for line in lines)

    def to_html(self) -> str:
        def render_row(tag: str, texts: list[str]) -> str:
            return "<tr>" + "".join(f"<{tag}>{html.escape(text)}</{tag}>" for text in texts) + "</tr>"

        body = "".join(render_row("td", texts) for texts in self.format_rows())
        return f'<table class="dataframe"><thead>{render_row("th", self.header)}</thead><tbody>{body}</tbody></table>'


def get_evenly_spaced_indices(length: int, max_count: int) -> np.ndarray:
    """At most `max_count` evenly spaced indices from 0 to `length - 1`, inclusive."""
    return np.linspace(0, length - 1, min(length, max_count)).round().astype(int)


class Displayable:
    """A mixin that derives `__repr__` and `_repr_html_` from `report`. A dataclass subclass needs `repr=False`."""

    def report(self) -> Sequence[str | Table]:
        """The lines of text and the tables to display, in order."""
        raise NotImplementedError

    def __repr__(self) -> str:
        return "\n".join(map(str, self.report()))

    def _repr_html_(self) -> str:
        parts = (part.to_html() if isinstance(part, Table) else _render_text(part) for part in self.report())
        # These CSS classes stop MathJax from parsing dollar signs in a user's labels.
        return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>'


def _render_text(text: str) -> str:
    return f'<div style="white-space:pre-wrap">{html.escape(text)}</div>'
