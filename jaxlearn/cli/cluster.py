"""Connect to a Dask scheduler, and report a lost connection or a cluster with no workers."""

import logging
import sys
import threading
import time
from collections.abc import Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from jaxlearn.core.errors import InputError

if TYPE_CHECKING:
    from distributed import Client

DEFAULT_WORKER_TIMEOUT_SECONDS = 600.0
POLL_INTERVAL_SECONDS = 0.5


def get_scheduler_file(scheduler: str | None) -> Path | None:
    """Return the scheduler file that `--scheduler` names, or `None` if it is an address."""
    return Path(scheduler).expanduser() if scheduler and scheduler.endswith(".json") else None


@contextmanager
def connect_to_cluster(scheduler: str | None, worker_timeout: float | None) -> Iterator["Client | None"]:
    """Yield a Dask client, or `None` if `scheduler` is `None`. A cluster failure is raised as an `OSError`."""
    if scheduler is None:
        yield None
        return
    try:
        from distributed import Client, KilledWorker
    except ImportError:
        raise InputError("--scheduler needs Dask. Install jaxlearn with its dask extra.") from None
    scheduler_file = get_scheduler_file(scheduler)
    if scheduler_file and not scheduler_file.is_file():
        raise InputError(f"There is no scheduler file {scheduler}. Start the scheduler first.")
    client = Client(scheduler_file=str(scheduler_file)) if scheduler_file else Client(scheduler)
    with _silence_reconnection_logs(client), client:
        monitor = ClusterMonitor(client, scheduler, worker_timeout or DEFAULT_WORKER_TIMEOUT_SECONDS)
        monitor.start()
        try:
            yield client
        except KilledWorker as error:
            raise ChildProcessError(
                f"A task killed {error.allowed_failures + 1} Dask workers in a row. Check their logs and memory limit."
            ) from None
        except Exception as error:
            if isinstance(error, RuntimeError) and "deserialization of the task graph" in str(error):
                raise InputError(
                    f"The Dask scheduler {scheduler} cannot load the sweep. Install this version of jaxlearn there."
                ) from None
            if monitor.failure is None and client.status == "running" and not isinstance(error, CancelledError):
                raise
            raise ConnectionError(monitor.failure or monitor.describe_lost_connection()) from None
        finally:
            monitor.stop_event.set()
            if monitor.failure is not None:
                monitor.join()  # Wait until the monitor has closed the client.


@contextmanager
def _silence_reconnection_logs(client: "Client") -> Iterator[None]:
    """Dask logs a traceback when it is closed while reconnecting. The command reports the lost connection itself."""
    logger = logging.getLogger("distributed.client")

    def is_connected(record: logging.LogRecord) -> bool:
        return client.status == "running"

    logger.addFilter(is_connected)
    try:
        yield
    finally:
        logger.removeFilter(is_connected)


class ClusterMonitor(threading.Thread):
    """Closes `client`, which cancels its futures, if the scheduler is lost or has no workers for `timeout` seconds.

    It runs concurrently with the sweep, because an adaptive cluster starts workers only after tasks are submitted.
    """

    def __init__(self, client: "Client", scheduler: str, timeout: float) -> None:
        super().__init__(daemon=True)
        self.client = client
        self.scheduler = scheduler
        self.timeout = timeout
        self.stop_event = threading.Event()
        self.failure: str | None = None

    def run(self) -> None:
        deadline = None
        while self.failure is None and not self.stop_event.wait(POLL_INTERVAL_SECONDS):
            try:
                has_workers = self.client.status == "running" and bool(self.client.nthreads())
            except (OSError, CancelledError):
                continue  # The client's status reports a lost connection.
            if self.client.status != "running":
                self.failure = self.describe_lost_connection()
            elif has_workers:
                deadline = None
            elif deadline is None:
                deadline = time.monotonic() + self.timeout
                print(f"Waiting up to {self.timeout:g} s for Dask workers to join {self.scheduler}.", file=sys.stderr)
            elif time.monotonic() > deadline:
                self.failure = (
                    f"The Dask scheduler {self.scheduler} had no workers for {self.timeout:g} s. Start them with "
                    "`dask worker`, or raise --worker-timeout."
                )
        if not self.stop_event.is_set():
            self.client.close()

    def describe_lost_connection(self) -> str:
        return (
            f"Lost the connection to the Dask scheduler {self.scheduler}. Restart it and run the command again; "
            "a sweep with an --out directory resumes."
        )
