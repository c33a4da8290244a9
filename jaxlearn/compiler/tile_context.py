"""Tell loop combinators that the function being traced is mapped over a tile of elements."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import NamedTuple

LANE_AXIS = "jaxlearn_lanes"
"""The name of the `vmap` axis over a tile's lanes, for collectives such as `lax.pmax`."""


class Tile(NamedTuple):
    """`lane_count` elements that run in lockstep under `vmap`. A call takes up to `tile_count` tiles in turn."""

    lane_count: int
    is_cpu: bool
    tile_count: int = 1


_CURRENT_TILE: ContextVar[Tile | None] = ContextVar("current_tile", default=None)


def get_current_tile() -> Tile | None:
    """The tile being traced, or `None` where the function is traced for one element."""
    return _CURRENT_TILE.get()


@contextmanager
def trace_tile(tile: Tile) -> Iterator[None]:
    token = _CURRENT_TILE.set(tile)
    try:
        yield
    finally:
        _CURRENT_TILE.reset(token)
