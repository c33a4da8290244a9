"""`sweep --scheduler` against a scheduler that the test starts on the loopback interface."""

import threading

import pytest

dask = pytest.importorskip("dask")
distributed = pytest.importorskip("distributed")

SWEEP = "sweep --rounds 1 --runs 1 --scheduler"


@pytest.fixture
def cluster():
    options = {"host": "127.0.0.1", "protocol": "tcp", "dashboard_address": "127.0.0.1:0"}
    local_cluster = distributed.LocalCluster(
        n_workers=0, processes=False, scheduler_kwargs={"dashboard": False}, **options
    )
    yield local_cluster
    # Closing would otherwise retry a lost scheduler for 30 s.
    with dask.config.set({"distributed.comm.timeouts.connect": "1s"}):
        local_cluster.close()


class CallOnSubmit(distributed.SchedulerPlugin):
    def __init__(self, callback):
        self.thread = threading.Thread(target=callback)

    def update_graph(self, scheduler, **details):
        if self.thread.ident is None:
            self.thread.start()


@pytest.mark.slow
def test_scheduler_without_workers_is_reported_and_times_out(command, cluster):
    status, _, errors = command(f"{SWEEP} {cluster.scheduler_address} --worker-timeout 0.1")
    waiting_message, error_message = errors.splitlines()
    assert status == 2 and "Waiting up to 0.1 s" in waiting_message and "had no workers" in error_message


@pytest.mark.slow
def test_worker_joining_after_submission_completes_sweep(command, cluster):
    cluster.scheduler.add_plugin(CallOnSubmit(lambda: cluster.scale(1)))
    assert command(f"{SWEEP} {cluster.scheduler_address}")[:2] == command("sweep --rounds 1 --runs 1")[:2]


def test_lost_scheduler_prints_one_error_without_traceback(command, cluster):
    cluster.scheduler.add_plugin(CallOnSubmit(lambda: cluster.sync(cluster.scheduler.close)))
    status, _, errors = command(f"{SWEEP} {cluster.scheduler_address}")
    assert status == 2 and "Traceback" not in errors
    assert errors.splitlines()[-1].startswith("Error: Lost the connection")
