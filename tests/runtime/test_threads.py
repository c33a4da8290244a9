import itertools
import threading

import pytest

from jaxlearn.runtime.threads import map_in_threads


def test_map_in_threads_on_infinite_iterable_yields_in_order():
    results = map_in_threads(lambda task, check_cancelled: task**2, itertools.count(), 3)
    assert list(itertools.islice(results, 50)) == [task**2 for task in range(50)]


def test_map_in_threads_after_error_cancels_other_tasks():
    def run_task(task, check_cancelled):
        while task:
            check_cancelled()
        raise KeyboardInterrupt

    initial_thread_count = threading.active_count()
    with pytest.raises(KeyboardInterrupt):
        list(map_in_threads(run_task, range(10), 2))
    assert threading.active_count() <= initial_thread_count
