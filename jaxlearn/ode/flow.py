"""Solved orbits."""

from dataclasses import dataclass, field
from enum import IntEnum
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxlearn.models.labels import stack_players
from jaxlearn.models.paths import Paths

if TYPE_CHECKING:
    import pandas as pd
    import xarray as xr


class SolverStatus(IntEnum):
    """`STIFF` and `NEEDS_GENERAL` pass an orbit to another method."""

    SUCCESS = 0
    MAX_STEPS_REACHED = 1
    STEP_SIZE_UNDERFLOW = 2
    STIFF = 3
    BAND_INVALID = 4
    NEEDS_GENERAL = 5
    RUNNING = 6


FAILURE_MESSAGES = {
    SolverStatus.MAX_STEPS_REACHED: "used up max_steps",
    SolverStatus.STEP_SIZE_UNDERFLOW: "met a drift that is not finite, or that jumps",
    SolverStatus.BAND_INVALID: "left the range of its Gaussian band",
}


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Flow(Paths):
    """Deterministic paths, with a run for each start. An orbit that failed is NaN from there on.

    Attributes:
        method: `"ode"`, or the form of a discrete replicator.
        failures: For each run that failed, why and at which round. It is empty under `jit`, `vmap` and `grad`.
        std: With `band=True`, `std[player]` has the shape of `policy[player]`: the standard deviation of real runs
            about the orbit, to first order in the learning rate. It is NaN from where that approximation fails.
        covariance: With `band=True`, that of the players' states joined end to end: (runs, times, size, size).
            It is singular, so it has no Cholesky factor.
    """

    method: str = "ode"
    failures: dict[int, str] = field(default_factory=dict)
    std: tuple[np.ndarray, ...] | None = None
    covariance: np.ndarray | None = None

    @property
    def ok(self) -> np.ndarray:
        """Whether each run reached the last round."""
        final_probability = self.policy[0][:, -1, 0]
        return final_probability == final_probability

    @property
    def provenance(self) -> dict[str, Any]:
        return {"method": self.method} | super().provenance

    def to_xarray(self) -> "xr.Dataset":
        """As for simulated paths, with `ok` and any `std`."""
        dataset = super().to_xarray().assign(ok=("run", self.ok))
        return dataset if self.std is None else dataset.assign(std=(dataset["policy"].dims, stack_players(self.std)))

    def to_pandas(self) -> "pd.DataFrame":
        """As for simulated paths, with any `std`."""
        table = super().to_pandas()
        return table if self.std is None else table.assign(std=np.concatenate(self.std, -1).ravel())

    def format_headline(self) -> str:
        failed = [f" {len(self.failures):,} failed: run {run} {cause}." for run, cause in self.failures.items()]
        return f"{self.runs:,} orbit{'s' * (self.runs != 1)}, by {self.method}.{''.join(failed[:1])}"
