"""The sweep methods that compute each grid point without simulating."""

import importlib
from collections.abc import Iterable, Iterator
from types import ModuleType

import numpy as np

from jaxlearn.models.grid import Grid
from jaxlearn.models.model import Model
from jaxlearn.ode.discrete import validate_form
from jaxlearn.runtime.fingerprint import cache_fingerprints
from jaxlearn.sweeps.shards import FallbackCallback, ProgressCallback, Shard, ShardPlan, ShardResult, SweepMethod

DETERMINISTIC_METHOD_NAMES = ("ode", "equilibria", "long_run", "lyapunov")
"""Each is a module of this package that defines `POINTS_PER_SHARD` and `evaluate_points`."""


class DeterministicMethod(SweepMethod):
    """The method `name`, one of `DETERMINISTIC_METHOD_NAMES`. Its plan has one run at each point."""

    def __init__(self, name: str, model: Model, grid: Grid, times: np.ndarray, form: str = "continuous") -> None:
        self.model = model
        self.grid = grid
        self.times = times
        # The default form is omitted, so that a store is identified as it was before there were two.
        self._options = {} if form == "continuous" else {"form": validate_form(form)}
        self.settings = {"method": name, **self._options}
        if name in ("ode", "lyapunov"):
            self.settings["rounds"] = times[-1].item()

    def plan_shards(self, has_gpus: bool) -> ShardPlan:
        return ShardPlan(self.grid.size, 1, self._import_module().POINTS_PER_SHARD, 1)

    def compute_shards(
        self,
        plan: ShardPlan,
        shards: Iterable[Shard],
        threads: int | None,
        on_progress: ProgressCallback,
        on_fallback: FallbackCallback,
    ) -> Iterator[tuple[Shard, ShardResult]]:
        for shard in shards:
            with cache_fingerprints():
                result = self._import_module().evaluate_points(
                    self.model, self.grid, shard.points, self.times, threads, **self._options
                )
            on_progress(shard.size)
            yield shard, result

    def _import_module(self) -> ModuleType:
        # Imported on demand, because each solver is slow to import and a sweep needs at most one.
        return importlib.import_module(f"jaxlearn.sweeps.{self.settings['method']}")
