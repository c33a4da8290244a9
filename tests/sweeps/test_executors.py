"""Executors, a real Dask cluster on loopback, and several devices."""

import json
import multiprocessing
import os
import pickle
import signal
import subprocess
import sys
import threading
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import xarray as xr

import jaxlearn as jl
from jaxlearn.runtime import resources
from jaxlearn.sweeps import executors, monte_carlo, store
from tests.examples import Optimist, make_dilemma
from tests.sweeps.released_sweeps import Annealed, run_sweep

pytestmark = pytest.mark.filterwarnings("ignore:os.fork", "ignore:This process")

DEVICE_RECORDING_SCRIPT = """
import json
import jax
import jaxlearn as jl
from tests.examples import make_dilemma

device_ids = set()
call_executable = jax.stages.Compiled.__call__

def call_and_record_devices(*arguments):
    outputs = call_executable(*arguments)
    device_ids.update(device.id for leaf in jax.tree.leaves(outputs) for device in leaf.devices())
    return outputs

jax.stages.Compiled.__call__ = call_and_record_devices
means = jl.sweep(make_dilemma(), {"rate": [0.1, 0.5]}, 1000, 30_000)["mean"].values.tolist()
print(json.dumps([sorted(device_ids), means]))
"""


@pytest.fixture(autouse=True)
def small_shards(monkeypatch):
    monkeypatch.setattr(monte_carlo, "MAX_SHARD_STEPS", 1)


def run_rate_sweep(**options):
    return jl.sweep(make_dilemma(), {"rate": np.linspace(0.1, 0.9, 9)}, 50, 500, statistics="outcomes", **options)


@pytest.mark.slow
@pytest.mark.parametrize("worker_count", [1, 3])
def test_sweep_on_thread_pool_is_identical_for_any_worker_count(worker_count, monkeypatch):
    monkeypatch.setattr(executors, "MAX_PENDING_SHARDS", 5)
    with ThreadPoolExecutor(worker_count) as pool:
        xr.testing.assert_identical(run_rate_sweep(executor=pool), run_rate_sweep())


@pytest.mark.slow
def test_sweep_on_process_pool_works_with_spawn_and_raises_with_fork():
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        xr.testing.assert_identical(run_rate_sweep(executor=pool), run_rate_sweep())
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool, pytest.raises(ValueError, match="spawn"):
        run_rate_sweep(executor=pool)


@pytest.mark.slow
def test_sweep_with_stale_rule_on_worker_raises(monkeypatch):
    monkeypatch.setattr(Annealed, "LATE_FACTOR", 0.25)
    pool = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
    with pool, pytest.raises(jl.InputError, match="A worker's copy of a rule"):
        run_sweep("user_rule", executor=pool)


def test_sweep_with_failed_shard_stores_the_later_shards(tmp_path, monkeypatch):
    run_shard_task = executors.run_shard_task
    last_shard_started = threading.Event()

    def fail_first_shard(payload, shard, *arguments):
        if shard.number == 0:
            last_shard_started.wait(60)
            raise RuntimeError("lost")
        if shard.number == len(payload.plan) - 1:
            last_shard_started.set()
        return run_shard_task(payload, shard, *arguments)

    monkeypatch.setattr(executors, "run_shard_task", fail_first_shard)
    with ThreadPoolExecutor(2) as pool, pytest.raises(RuntimeError, match="lost"):
        run_rate_sweep(executor=pool, out=tmp_path)
    assert len(list(tmp_path.glob("pieces/*.zip"))) >= 22


@pytest.mark.slow
def test_sweep_with_lambda_formula_is_serialized_for_workers():
    class PicklingExecutor(ThreadPoolExecutor):
        def submit(self, function, *arguments):
            return super().submit(function, *pickle.loads(pickle.dumps(arguments)))

    model = jl.Match(jl.Game.parametric(lambda prize: [[prize, 1]], {"prize": 2}), jl.rules.Cross())
    run_custom_sweep = partial(jl.sweep, model, {"game.prize": [0.5, 3]}, 20, 32)
    with PicklingExecutor(1) as pool:
        xr.testing.assert_identical(run_custom_sweep(executor=pool), run_custom_sweep())


@pytest.mark.slow
def test_sweep_on_dask_cluster_that_loses_a_worker_is_identical(tmp_path, monkeypatch, command):
    distributed = pytest.importorskip("distributed")
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "worker_dashboard_address": "127.0.0.1:0"}
    with (
        distributed.LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster,
        cluster.get_client() as client,
    ):
        pids_to_kill = [next(iter(client.run(os.getpid).values()))]
        write_shard = store.Store.write_shard

        def write_and_kill(self, shard, result):
            write_shard(self, shard, result)
            if pids_to_kill:
                os.kill(pids_to_kill.pop(), signal.SIGKILL)

        monkeypatch.setattr(store.Store, "write_shard", write_and_kill)
        xr.testing.assert_identical(run_rate_sweep(executor=client, out=tmp_path / "store"), run_rate_sweep())
        assert not pids_to_kill

        class SentByValue(Optimist):
            shrink: float = jl.param(jl.UNIT, 1.0)

            def policy(self, q, seat):
                return Optimist.policy(self, self.shrink * q, seat)

        run_custom_sweep = partial(
            jl.sweep, jl.Match(make_dilemma().game, SentByValue(gain=0.9)), {"shrink": [0.1, 0.5]}, 20, 32
        )
        xr.testing.assert_identical(run_custom_sweep(executor=client), run_custom_sweep())

        command_line = (
            "sweep --vary rate=0.1:0.9:9 --set aspiration=2 --rounds 50 --runs 500 --statistics outcomes --json"
        )
        status, output, _ = command(f"{command_line} --scheduler {cluster.scheduler_address}")
    assert (status, json.loads(output)["mean"]) == (0, run_rate_sweep()["mean"].values.tolist())


@pytest.mark.slow
def test_sweep_with_three_local_devices_uses_all_and_is_identical(monkeypatch):
    monkeypatch.undo()
    monkeypatch.setenv("JAXLEARN_ENGINE", "xla")
    environment = os.environ | {"JAX_NUM_CPU_DEVICES": "3", "JAX_PLATFORMS": "cpu"}
    output = subprocess.check_output(
        [sys.executable, "-c", DEVICE_RECORDING_SCRIPT], cwd=Path(jl.__file__).parents[1], env=environment
    )
    expected = jl.sweep(make_dilemma(), {"rate": [0.1, 0.5]}, 1000, 30_000)["mean"].values.tolist()
    assert json.loads(output) == [[0, 1, 2], expected]


@pytest.mark.slow
def test_connect_workers_on_dask_cluster_assigns_one_device_to_each(monkeypatch):
    distributed = pytest.importorskip("distributed")
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "worker_dashboard_address": "127.0.0.1:0"}
    environment = {"JAX_NUM_CPU_DEVICES": "2", "JAX_PLATFORMS": "cpu"}

    def get_device_ids(context):
        with context.restrict_devices(task_index=1):
            return [device.id for device in resources.get_devices()]

    with (
        distributed.LocalCluster(n_workers=2, threads_per_worker=1, env=environment, **options) as cluster,
        cluster.get_client() as client,
    ):
        context = executors.connect_workers(client).context
        assert sorted(client.run(get_device_ids, context).values()) == [[0], [1]]
