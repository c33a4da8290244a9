"""Run compiled work on several cores. JAX releases the GIL during a call, so threads suffice."""

import itertools
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError, ThreadPoolExecutor
from threading import Event

MAX_PENDING_TASKS_PER_THREAD = 4

CancellationCheck = Callable[[], None]
"""A long task calls this between steps. It raises `CancelledError` once the consumer has stopped, as on Ctrl-C."""


def map_in_threads[Task, Result](
    run_task: Callable[[Task, CancellationCheck], Result], tasks: Iterable[Task], thread_count: int
) -> Iterator[Result]:
    """Yield `run_task(task, check_cancelled)` for each task, in order.

    `tasks` is consumed lazily, so the number of results in memory is bounded. With one task or one thread, the work
    runs on the calling thread.
    """
    cancellation = Event()

    def check_cancelled() -> None:
        if cancellation.is_set():
            raise CancelledError

    tasks = iter(tasks)
    first_tasks = list(itertools.islice(tasks, 2))
    tasks = itertools.chain(first_tasks, tasks)
    if thread_count == 1 or len(first_tasks) == 1:
        yield from (run_task(task, check_cancelled) for task in tasks)
        return
    pool = ThreadPoolExecutor(thread_count, thread_name_prefix="jaxlearn")
    try:
        futures = (pool.submit(run_task, task, check_cancelled) for task in tasks)
        pending = deque(itertools.islice(futures, MAX_PENDING_TASKS_PER_THREAD * thread_count))
        while pending:
            result = pending.popleft().result()
            pending.extend(itertools.islice(futures, 1))
            yield result
    finally:
        cancellation.set()
        pool.shutdown(cancel_futures=True)
