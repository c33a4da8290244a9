"""Limit BLAS to one thread while meshes are solved.

The matrix blocks are small, so more threads gain little. On a busy machine they spin-wait, and take up to 50 times as
long.
"""

import functools
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from threadpoolctl import ThreadpoolController

_get_controller = functools.cache(ThreadpoolController)
_lock = threading.Lock()
_active_limit = ExitStack()
_holders: set[object] = set()


@contextmanager
def limit_blas_threads() -> Iterator[None]:
    """The limit is process-wide, so it is reference-counted: the first caller sets it and the last one restores it."""
    holder = object()
    with _lock:
        if not _holders:
            _active_limit.enter_context(_get_controller().limit(limits=1, user_api="blas"))
        _holders.add(holder)
    try:
        yield
    finally:
        with _lock:
            _holders.remove(holder)
            if not _holders:
                _active_limit.close()
