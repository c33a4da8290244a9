"""The division of a sweep into shards, and the interface of the methods that compute them.

A shard is the unit that is computed, stored and sent to a worker. Its bounds do not depend on the number of workers.
The user documentation and the store's files call it a piece.
"""

import abc
import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from jaxlearn.models.grid import Grid
from jaxlearn.models.model import Model

type ProgressCallback = Callable[[float], None]
"""Called with the number of (grid point, run) pairs completed since the previous call."""

type FallbackCallback = Callable[[str], None]
"""Called with the cause when the runtime falls back from a generated kernel to its default engine."""


class Variable(NamedTuple):
    """An array whose leading axis is the grid point, and the names of its other axes."""

    axes: tuple[str, ...]
    values: np.ndarray


class Shard(NamedTuple):
    """A range of runs at each of a range of grid points. `number` is its index in its `ShardPlan`."""

    number: int
    points: range
    runs: range

    @property
    def size(self) -> int:
        """The number of (grid point, run) pairs."""
        return len(self.points) * len(self.runs)


class ShardResult(NamedTuple):
    """A shard's variables, the coordinates of any axes that its method adds, and the engine that computed it."""

    variables: dict[str, Variable]
    coordinates: dict[str, Any]
    engine: str = "xla"


@dataclass(frozen=True)
class ShardPlan:
    """A tiling of `point_count` points by `run_count` runs. It iterates over shards with the runs varying fastest."""

    point_count: int
    run_count: int
    points_per_shard: int
    runs_per_shard: int

    def __len__(self) -> int:
        return math.ceil(self.point_count / self.points_per_shard) * math.ceil(self.run_count / self.runs_per_shard)

    def __iter__(self) -> Iterator[Shard]:
        bounds = (
            (points, runs)
            for points in _split_range(self.point_count, self.points_per_shard)
            for runs in _split_range(self.run_count, self.runs_per_shard)
        )
        return (Shard(number, points, runs) for number, (points, runs) in enumerate(bounds))

    @property
    def max_shard_shape(self) -> tuple[int, int]:
        """The numbers of points and of runs in the largest shard."""
        return min(self.points_per_shard, self.point_count), min(self.runs_per_shard, self.run_count)


def _split_range(count: int, max_length: int) -> Iterator[range]:
    return (range(start, min(start + max_length, count)) for start in range(0, count, max_length))


class SweepMethod(abc.ABC):
    """A computation at each point of a grid, with its inputs. It is pickled to be sent to workers.

    Attributes:
        times: The recorded rounds.
        settings: JSON data on everything else that determines the result. It becomes part of the provenance.
    """

    model: Model
    grid: Grid
    times: np.ndarray
    settings: dict[str, Any]

    @abc.abstractmethod
    def plan_shards(self, has_gpus: bool) -> ShardPlan:
        """A plan whose shards suit workers with or without GPUs."""

    @abc.abstractmethod
    def compute_shards(
        self,
        plan: ShardPlan,
        shards: Iterable[Shard],
        threads: int | None,
        on_progress: ProgressCallback,
        on_fallback: FallbackCallback,
    ) -> Iterator[tuple[Shard, ShardResult]]:
        """Yield each of `shards`, which belong to `plan`, with its result, in order."""

    def merge_results(self, earlier: ShardResult, later: ShardResult) -> ShardResult:
        """Combine the results for consecutive ranges of runs at the same points. Only for plans that split runs."""
        raise NotImplementedError

    def finalize_result(self, result: ShardResult, points: range) -> ShardResult:
        """The variables of the returned dataset, from the merged `result` for all runs at `points`."""
        return result
