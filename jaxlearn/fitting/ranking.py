"""`Comparison`, the result of `compare`. It subclasses `DataFrame`, so this module is imported lazily."""

import itertools
from typing import ClassVar

import pandas as pd

from jaxlearn.core.display import Displayable, Table
from jaxlearn.fitting.result import Fit, describe_estimation, get_population_columns, summarize_parameters

COLUMN_SUFFIXES = {"estimate": "", "se": "_se", "lower": "_lower", "upper": "_upper"}
"""For each column of `Comparison.estimates`, the suffix of a parameter's corresponding column in `Fit.table`."""


class Comparison(Displayable, pd.DataFrame):
    """A DataFrame with a row for each rule, and each rule's `Fit` in `fits`. Its slices are plain DataFrames."""

    _metadata: ClassVar = ["fits"]
    fits: dict[str, Fit]

    @property
    def estimates(self) -> pd.DataFrame:
        """A row for each rule, parameter and group, with `estimate`, `se`, `lower` and `upper`.

        Hierarchical fits add each parameter's population, in columns such as `population_median`.
        """
        parameter_tables = {
            (rule, parameter): pd.DataFrame(
                {column: fit.table[parameter + suffix] for column, suffix in COLUMN_SUFFIXES.items()}
                | get_population_columns(fit, parameter)
            )
            for rule, fit in self.fits.items()
            for parameter in fit.free
        }
        if not parameter_tables:
            return pd.DataFrame(columns=list(COLUMN_SUFFIXES))
        table = pd.concat(parameter_tables, names=["rule", "parameter"])
        table.attrs = {rule: fit.provenance for rule, fit in self.fits.items()}
        return table if self.attrs["by"] else table.droplevel(-1)

    def report(self) -> list[str | Table]:
        first_fit = next(iter(self.fits.values()))
        heading = f"{first_fit.data.format_headline}, {describe_estimation(first_fit)}."
        if held_out_count := self.attrs["held_out_trials"]:
            heading += f" The last {held_out_count:,} are predicted for held_out."

        ranking = self.sort_values("bic", kind="stable") if "bic" in self else self
        ranking = ranking.dropna(axis=1, how="all").reset_index()
        score_rows = [
            [f"{value:,.1f}" if isinstance(value, float) else value for value in row]
            for row in ranking.itertuples(index=False)
        ]
        ranked_fits = {rule: self.fits[rule] for rule in ranking.iloc[:, 0] if rule in self.fits}
        parameter_rows = [
            [rule if index == 0 else "", *row]
            for rule, fit in ranked_fits.items()
            for index, row in enumerate(summarize_parameters(fit).rows)
        ]
        correlation_rows = [
            [rule, *pair, fit.correlation.loc[pair]]
            for rule, fit in ranked_fits.items()
            if fit.correlation is not None
            for pair in itertools.combinations(fit.correlation, 2)
        ]
        sections: list[str | Table] = [
            f"{heading}\n",
            Table(ranking.columns, score_rows, max_rows=None),
            "",
            Table(["rule", *summarize_parameters(first_fit).header], parameter_rows, max_rows=None),
        ]
        if correlation_rows:
            sections += ["", Table(["rule", "parameter", "with", "correlation"], correlation_rows, max_rows=None)]
        return sections
