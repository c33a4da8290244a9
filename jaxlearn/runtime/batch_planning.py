"""Divide a batch into tiles that stay in cache, and into chunks of one compiled call each."""

import dataclasses
import itertools
import math
from dataclasses import dataclass
from typing import NamedTuple

import jax
import numpy as np

from jaxlearn.compiler.scalarize import MAX_SCALAR_COUNT
from jaxlearn.runtime import loops

MAX_SAVES_PER_CALL = 128
MIN_VECTORIZED_LANE_COUNT = 32
"""XLA vectorizes narrower tiles poorly, so each of their lanes costs `SCALAR_LANE_COST`."""
SCALAR_LANE_COST = 12
MAX_REGISTER_LANE_COUNT = 64
"""The widest tile whose rows stay in the CPU's vector registers."""
DEVICE_MEMORY_DIVISOR = 32
"""A call may use this fraction of a GPU's memory for each of its carry, records and temporaries."""
MAX_POINTS_PER_THREAD = 8
"""The grid points that share a hash in one thread of a generated kernel."""
MIN_CARRY_BYTES = 16
HASH_COST_FRACTION = 0.25
"""The fraction of a step spent on random bits, which a tile's points share, for a carry of `MIN_CARRY_BYTES`."""
EXPECTED_STOP_RATIO = 4
"""A run that can stop is planned as if it took this many times its fewest steps."""
MAX_FUNCTION_CHUNK_SIZE = 2048
"""The most elements of a plain function in one call on a CPU."""
SMALL_FUNCTION_CHUNK_SIZE = 128
"""The chunk size for up to half of `MAX_FUNCTION_CHUNK_SIZE` elements."""
MAX_FUNCTION_TILE_COUNT = 32
MIN_FUNCTION_LANE_COUNT = 16
TILE_CACHE_BYTES = 40 * 2**10
"""About the size of a first-level cache."""
MAX_SEQUENTIAL_CHUNK_SIZE = 512
MAX_GPU_FUNCTION_LANE_COUNT = 2**15


@dataclass(frozen=True)
class DeviceProfile:
    """The tuning parameters for a kind of device.

    Attributes:
        is_cpu: Whether to use the CPU's loop orders and fusion barriers.
        lane_counts: The numbers of runs that a tile may have.
        row_bytes: The maximum size of one scalar of the state, over a tile's (point, run) pairs.
        step_overhead: A step's fixed cost for a tile, in lanes.
        max_lane_steps: The lane-steps in one call, few enough for prompt progress and interrupts.
        max_record_bytes: The bytes that one call may record.
        max_scalarized_size: The largest array to split into scalars.
        compiler_options: XLA's compiler options.
    """

    is_cpu: bool
    lane_counts: tuple[int, ...]
    row_bytes: int
    step_overhead: int
    max_lane_steps: int
    max_record_bytes: int
    max_scalarized_size: int = MAX_SCALAR_COUNT
    compiler_options: tuple[tuple[str, object], ...] = ()

    def select_loop(self, shape: "ChunkShape") -> loops.LoopSchedule:
        if not self.is_cpu:
            return loops.run_sequential_loop
        return loops.run_blocked_loop if shape.lane_count == 1 else loops.run_pipelined_loop

    def compute_max_step_count(self, shape: "ChunkShape") -> int:
        """The most steps in one call."""
        step_cost = shape.group_count * shape.tile_count * self.estimate_step_cost(shape.group_size, shape.lane_count)
        return math.ceil(2 * self.max_lane_steps / step_cost)

    def estimate_step_cost(self, point_count: int, lane_count: int, carry_bytes: int = 0) -> float:
        """The time for one step of a tile, in lanes. A large carry dilutes the overhead and the shared hash."""
        if self.is_cpu and point_count * lane_count < MIN_VECTORIZED_LANE_COUNT:
            return SCALAR_LANE_COST * point_count * lane_count
        weight = MIN_CARRY_BYTES / max(carry_bytes, MIN_CARRY_BYTES) if self.is_cpu else 1
        shared_hash_saving = weight * HASH_COST_FRACTION * (point_count - 1)
        return weight * self.step_overhead + lane_count * (point_count - shared_hash_saving)


CPU = DeviceProfile(
    is_cpu=True,
    lane_counts=(1, 32, 64, 128),
    # With longer rows, XLA's runtime distributes a step's operations over threads, at several times the cost.
    row_bytes=512,
    step_overhead=16,
    max_lane_steps=2**23,
    max_record_bytes=2**22,
    # Each core has its own tiles, so XLA need not parallelize single operations.
    compiler_options=(("xla_cpu_prefer_vector_width", 512), ("xla_disable_hlo_passes", "cpu-parallel-task-assigner")),
)
GPU = DeviceProfile(
    is_cpu=False,
    lane_counts=tuple(2**exponent for exponent in range(23)),
    row_bytes=2**24,
    step_overhead=2**18,
    max_lane_steps=2**31,
    max_record_bytes=2**30,
    max_scalarized_size=0,
)


def get_device_profile(device: jax.Device) -> DeviceProfile:
    if device.platform == "cpu":
        return CPU
    device_bytes = (device.memory_stats() or {}).get("bytes_limit", GPU.max_record_bytes * DEVICE_MEMORY_DIVISOR)
    return dataclasses.replace(GPU, max_record_bytes=round_down_to_power_of_two(device_bytes // DEVICE_MEMORY_DIVISOR))


class WorkloadSize(NamedTuple):
    """The size of a batch of loops.

    Attributes:
        save_intervals: The steps from each save step to the next.
        record_bytes: The size of one run's record.
        carry_bytes: The size of one run's carry.
        point_bytes: As in `Batch`.
        has_sparse_updates: As in `LoopShapes`.
        has_slow_operations: As in `LoopShapes`.
        min_step_count: As in `Batch`.
    """

    point_count: int
    run_count: int
    save_intervals: np.ndarray
    float_bytes: int
    record_bytes: int
    carry_bytes: int
    point_bytes: int
    has_sparse_updates: bool
    has_slow_operations: bool
    min_step_count: int | None = None


@dataclass(frozen=True)
class ChunkShape:
    """The shape of one compiled call of a loop, which makes up to `save_count` records.

    A call takes `group_count * tile_count` tiles in turn. A tile is `group_size` points by `lane_count` runs.
    """

    group_count: int
    group_size: int
    tile_count: int
    lane_count: int
    save_count: int

    @property
    def points_per_chunk(self) -> int:
        return self.group_count * self.group_size

    @property
    def runs_per_chunk(self) -> int:
        return self.tile_count * self.lane_count


def plan_loop_chunks(profile: DeviceProfile, workload: WorkloadSize) -> ChunkShape:
    """The result does not depend on the number of workers, so sums over runs do not. On a GPU a call is one tile."""
    group_size, lane_count = _select_tile(profile, workload)
    if not profile.is_cpu:
        return ChunkShape(1, group_size, 1, lane_count, 1)
    save_bytes = group_size * lane_count * workload.record_bytes
    save_count = min(len(workload.save_intervals), MAX_SAVES_PER_CALL, max(1, profile.max_record_bytes // save_bytes))
    carry_weight = 1 if workload.has_sparse_updates else max(workload.carry_bytes / MIN_CARRY_BYTES, 1)
    step_cost = math.ceil(profile.estimate_step_cost(group_size, lane_count) * carry_weight)
    step_count = int(workload.save_intervals.sum())
    if workload.min_step_count is not None:
        step_count = min(step_count, EXPECTED_STOP_RATIO * workload.min_step_count)
    tile_cost = step_cost * max(step_count, 1)
    tile_bytes = save_count * save_bytes + group_size * lane_count * workload.carry_bytes
    max_tile_count = round_down_to_power_of_two(
        min(profile.max_lane_steps // tile_cost, profile.max_record_bytes // tile_bytes)
    )
    tile_count = min(max_tile_count, round_up_to_power_of_two(math.ceil(workload.run_count / lane_count)))
    group_count = min(
        max_tile_count // tile_count, round_up_to_power_of_two(math.ceil(workload.point_count / group_size))
    )
    return ChunkShape(group_count, group_size, tile_count, lane_count, save_count)


def _select_tile(profile: DeviceProfile, workload: WorkloadSize) -> tuple[int, int]:
    """The numbers of points and runs in the tile that minimizes the estimated time of the whole batch."""
    max_tile_size = min(
        profile.row_bytes // workload.float_bytes,
        max(MIN_VECTORIZED_LANE_COUNT, profile.max_record_bytes // workload.record_bytes),
        max(1, profile.max_record_bytes // max(workload.carry_bytes, 1)),
    )
    if profile.is_cpu and workload.has_sparse_updates:
        max_tile_size = 1  # One run's state stays in cache, and needs no scatter.
    max_group_size = min(
        round_up_to_power_of_two(workload.point_count), max(1, profile.max_record_bytes // max(workload.point_bytes, 1))
    )
    if workload.min_step_count is not None:
        max_group_size = 1  # Points differ in when their runs stop, so they cannot share a loop.
    group_sizes = [2**exponent for exponent in range(max_group_size.bit_length())]
    # Rows in registers are fastest, unless a wider tile has the latency of slow operations to hide.
    prefers_registers = profile.is_cpu and not workload.has_slow_operations
    lane_counts = [count for count in profile.lane_counts if count <= MAX_REGISTER_LANE_COUNT or not prefers_registers]

    def estimate_total_cost(tile: tuple[int, int]) -> float:
        group_size, lane_count = tile
        tile_count = math.ceil(workload.point_count / group_size) * math.ceil(workload.run_count / lane_count)
        return tile_count * profile.estimate_step_cost(group_size, lane_count, workload.carry_bytes)

    tiles = [tile for tile in itertools.product(group_sizes, lane_counts) if math.prod(tile) <= max_tile_size]
    return min(tiles, key=estimate_total_cost)


class TileShape(NamedTuple):
    """The shape of one compiled call of a plain function."""

    tile_count: int
    lane_count: int

    @property
    def element_count(self) -> int:
        return self.tile_count * self.lane_count


def plan_function_tiles(
    profile: DeviceProfile, element_count: int | None, output_bytes: int, working_bytes: int, max_lane_count: int | None
) -> TileShape:
    """Few shapes can result, so that jobs share compilations. `BatchedFunction` describes the arguments."""
    capacity = max(profile.max_record_bytes // max(output_bytes, 1), 1)
    if element_count == 1:
        return TileShape(1, 1)
    if max_lane_count == 1:
        return TileShape(min(MAX_SEQUENTIAL_CHUNK_SIZE, capacity), 1)
    lane_count = min(MAX_REGISTER_LANE_COUNT, max_lane_count or MAX_REGISTER_LANE_COUNT, capacity)
    if not profile.is_cpu:
        padded_count = round_up_to_power_of_two(max(element_count or MAX_GPU_FUNCTION_LANE_COUNT, lane_count))
        return TileShape(1, min(padded_count, max_lane_count or MAX_GPU_FUNCTION_LANE_COUNT, capacity))
    cached_lane_count = round_down_to_power_of_two(TILE_CACHE_BYTES // max(working_bytes, 1))
    lane_count = min(lane_count, max(cached_lane_count, MIN_FUNCTION_LANE_COUNT))
    is_small = element_count is not None and 2 * element_count < MAX_FUNCTION_CHUNK_SIZE
    chunk_size = min(SMALL_FUNCTION_CHUNK_SIZE if is_small else MAX_FUNCTION_CHUNK_SIZE, capacity)
    return TileShape(min(max(chunk_size // lane_count, 1), MAX_FUNCTION_TILE_COUNT), lane_count)


def round_up_to_power_of_two(count: int) -> int:
    """Rounding up lets jobs of similar sizes share a compilation."""
    return 1 << (count - 1).bit_length()


def round_down_to_power_of_two(count: int) -> int:
    """The result is at least 1."""
    return 1 << max(count.bit_length() - 1, 0)
