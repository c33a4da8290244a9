"""Format the tables of a fit for display. An estimate at a search limit is shown as the domain's bound, such as inf."""

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from jaxlearn.core.display import Table, format_cell
from jaxlearn.fitting.inference.grouping import Grouping, list_labels
from jaxlearn.fitting.parameters.space import ParameterSpace

if TYPE_CHECKING:
    import pandas as pd


class ParameterSummary(NamedTuple):
    """A table with a row for each free parameter, before its cells are formatted."""

    header: list[str]
    rows: list[list[str | float]]


def summarize_pooled_estimates(table: "pd.DataFrame", space: ParameterSpace, level: float) -> ParameterSummary:
    """Return the estimates, standard errors and intervals in `table`, which is a `Fit.table` with one row."""
    row = table.iloc[0]
    rows = [
        [name, estimates[0], row[f"{name}_se"], format_interval(row[f"{name}_lower"], row[f"{name}_upper"])]
        for name, estimates in zip(space.names, space.map_limits_to_domain_bounds(get_estimates(table, space)))
    ]
    return ParameterSummary(["parameter", "estimate", "se", format_interval_heading(level)], rows)


def summarize_group_estimates(table: "pd.DataFrame", space: ParameterSpace) -> ParameterSummary:
    """Return the median and quartiles of the estimates in `table`, which has a row for each group."""
    quantiles = space.compute_quantiles(get_estimates(table, space), [0.5, 0.25, 0.75])
    rows = [[name, median, format_interval(*quartiles)] for name, (median, *quartiles) in zip(space.names, quantiles)]
    return ParameterSummary(["parameter", "median", "quartiles"], rows)


def summarize_population(population: "pd.DataFrame", space: ParameterSpace, level: float) -> ParameterSummary:
    """Return the columns of a `Fit.population`, with each pair of endpoints merged into one cell."""
    rows = []
    for row, median in zip(population.itertuples(), space.map_limits_to_domain_bounds(population["median"].to_numpy())):
        interval = format_interval(row.lower, row.upper)
        deciles = format_interval(row.decile_1, row.decile_9)
        rows.append([row.Index, median, row.se, interval, deciles, row.scale, row.sd])
    header = ["parameter", "median", "se", format_interval_heading(level), "80% of subjects", "scale", "sd"]
    return ParameterSummary(header, rows)


def tabulate_groups(table: "pd.DataFrame", by: Grouping, space: ParameterSpace, level: float) -> Table:
    """Return the labels, estimates, intervals and log-likelihood of each group in `table`, a `Fit.table`."""
    header = list_labels(by)
    columns = [list(map(str, table.index.get_level_values(label))) for label in header]
    for name, estimates in zip(space.names, space.map_limits_to_domain_bounds(get_estimates(table, space))):
        header += [name, format_interval_heading(level)]
        columns += [estimates, list(map(format_interval, table[f"{name}_lower"], table[f"{name}_upper"]))]
    return Table([*header, "log_likelihood"], zip(*columns, table["log_likelihood"]))


def list_warnings(table: "pd.DataFrame", by: Grouping) -> list[str]:
    """Return a line that counts the flags in `table`, and a line that counts its choices without outcomes, if any."""
    lines = []
    flag_counts = table["flags"].str.split("; ").explode().value_counts().drop("", errors="ignore")
    if len(flag_counts):
        flags = (flag if by is None else f"{flag} ({count:,})" for flag, count in flag_counts.items())
        lines.append(f"\nFlags: {'; '.join(flags)}.")
    if no_outcome_count := table["no_outcome"].sum():
        lines.append(
            f"{no_outcome_count:,} choices have no recorded outcome. They count in the likelihood, but do not update "
            "the learner's state."
        )
    return lines


def get_estimates(table: "pd.DataFrame", space: ParameterSpace) -> np.ndarray:
    """Return the free parameters' columns of `table`, of shape (parameters, groups)."""
    return table[space.names].to_numpy(float).T


def format_interval(lower: float, upper: float) -> str:
    return "-" if np.isnan(lower) else f"[{format_cell(lower)}, {format_cell(upper)}]"


def format_interval_heading(level: float) -> str:
    return f"{100 * level:g}% interval"
