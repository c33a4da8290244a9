"""A thread-safe progress bar that by default appears only for long calls in a terminal or a notebook."""

import functools
import sys
import threading
from typing import TYPE_CHECKING, Self

if TYPE_CHECKING:
    from tqdm import tqdm

DELAY_SECONDS = 1.0
REFRESH_INTERVAL_SECONDS = 0.1


class Progress:
    """A context manager that counts completed work up to `total`.

    Args:
        description: The text before the bar.
        total: The amount of work, in the units of `advance`.
        show: `True` shows the bar at once, and `False` never. By default an interactive session shows it after
            `DELAY_SECONDS`.
    """

    def __init__(self, description: str, total: float, show: bool | None = None) -> None:
        self._lock = threading.Lock()
        self._bar: tqdm | None = None
        if _is_interactive() if show is None else show:
            self._bar = _get_bar_class()(
                desc=description,
                total=total,
                delay=0 if show else DELAY_SECONDS,
                mininterval=REFRESH_INTERVAL_SECONDS,
                miniters=0,
                leave=False,
                file=sys.stdout if _is_notebook() else sys.stderr,  # A notebook displays stderr as an error.
                bar_format="{l_bar}{bar}| {remaining} left",
            )

    def advance(self, amount: float) -> None:
        """Add `amount` to the completed work. Any thread may call this."""
        if self._bar is not None:
            with self._lock:
                self._bar.update(min(amount, self._bar.total - self._bar.n))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception_info: object) -> None:
        if self._bar is not None:
            self._bar.close()


@functools.cache
def _get_bar_class() -> "type[tqdm]":
    """Import tqdm on first use, and configure it to start no monitor thread and no process.

    Its default lock is a `multiprocessing.RLock`, whose creation fixes the start method and can spawn a resource
    tracker. That is too much for a call that may finish before its bar appears.
    """
    from tqdm.std import TqdmDefaultWriteLock, tqdm

    class ThreadLockedBar(tqdm):
        monitor_interval = 0

    ThreadLockedBar.set_lock(TqdmDefaultWriteLock.th_lock)
    return ThreadLockedBar


def _is_notebook() -> bool:
    return "ipykernel" in sys.modules


def _is_interactive() -> bool:
    return _is_notebook() or (sys.stderr is not None and sys.stderr.isatty())
