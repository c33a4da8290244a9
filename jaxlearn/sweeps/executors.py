"""Compute a sweep's shards on a `concurrent.futures` executor or a Dask client."""

import dataclasses
import functools
import itertools
from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import FIRST_COMPLETED, Executor, Future, wait
from typing import Any, NamedTuple

import cloudpickle

from jaxlearn.core.errors import InputError, truncate_repr
from jaxlearn.runtime.worker_devices import TaskContext, assign_devices, describe_worker, get_task_thread_count
from jaxlearn.sweeps.manifest import ProgramDescription, describe_program, require_same_program
from jaxlearn.sweeps.shards import FallbackCallback, Shard, ShardPlan, ShardResult, SweepMethod

MAX_PENDING_SHARDS = 2048
"""The most shards that are submitted and not yet yielded. It bounds the memory for results that arrive out of order."""


class WorkerPool(NamedTuple):
    """An executor, the context of its tasks, and whether its workers have GPUs."""

    executor: Executor
    context: TaskContext
    has_gpus: bool


def connect_workers(executor_or_client: object) -> WorkerPool:
    """Wait for a worker of an executor or a Dask client, and divide the devices among a Dask cluster's workers."""
    client: Any = executor_or_client if hasattr(executor_or_client, "get_executor") else None
    executor: Any = executor_or_client if client is None else client.get_executor(pure=False)
    if not callable(getattr(executor, "submit", None)):
        raise InputError(
            f"executor must be a concurrent.futures executor or a Dask client, not {truncate_repr(executor)}."
        )
    context = TaskContext.from_current_thread()
    workers = [executor.submit(describe_worker, context).result()]
    if client is not None:
        workers += client.run(describe_worker, context, on_error="ignore").values()
        context = dataclasses.replace(context, assignments=assign_devices(workers))
    return WorkerPool(executor, context, any(worker.is_gpu for worker in workers))


def compute_on_workers(
    pool: WorkerPool,
    method: SweepMethod,
    plan: ShardPlan,
    shards: Iterable[Shard],
    threads: int | None,
    on_result: Callable[[Shard, ShardResult], None],
    on_fallback: FallbackCallback,
) -> Generator[tuple[Shard, ShardResult]]:
    """Yield each of `shards` with its result, in order.

    `on_result` is called in order of completion, also for shards that complete after another has failed, so that the
    caller can store them. `on_fallback` is called at most once.
    """
    unsubmitted = iter(shards)
    payload = _TaskPayload(method, plan)
    pending: deque[Shard] = deque()
    running: dict[Future, Shard] = {}
    results: dict[Shard, ShardResult] = {}
    has_reported_fallback = False

    def collect_results(futures: Iterable[Future]) -> None:
        nonlocal has_reported_fallback
        for future in sorted(futures, key=lambda future: future.exception() is not None):  # Failures raise last.
            shard = running.pop(future)
            results[shard], fallback_causes = future.result()
            on_result(shard, results[shard])
            if fallback_causes and not has_reported_fallback:
                has_reported_fallback = True
                on_fallback(fallback_causes[0])

    try:
        while True:
            for shard in itertools.islice(unsubmitted, MAX_PENDING_SHARDS - len(pending)):
                running[pool.executor.submit(run_shard_task, payload, shard, threads, pool.context)] = shard
                pending.append(shard)
            if not pending:
                return
            shard = pending.popleft()
            while shard not in results:
                collect_results(wait(running, return_when=FIRST_COMPLETED).done)
            yield shard, results.pop(shard)
    finally:
        completed = [future for future in running if not future.cancel() and future.done()]
        collect_results(future for future in completed if future.exception() is None)


class _TaskPayload:
    """The inputs that all tasks share. They are serialized once, with cloudpickle, which handles a notebook's classes.

    Attributes:
        caller_program: In a deserialized copy, `describe_program(method)` as computed by the submitting process.
    """

    def __init__(self, method: SweepMethod, plan: ShardPlan, caller_program: ProgramDescription | None = None) -> None:
        self.method = method
        self.plan = plan
        self.caller_program = caller_program

    @functools.cached_property
    def _serialized_arguments(self) -> bytes:
        return cloudpickle.dumps((self.method, self.plan, describe_program(self.method)))

    def __reduce__(self) -> tuple[Callable[[bytes], "_TaskPayload"], tuple[bytes]]:
        return _deserialize_payload, (self._serialized_arguments,)


@functools.lru_cache(maxsize=1)
def _deserialize_payload(serialized_arguments: bytes) -> _TaskPayload:
    """Cached, so that all of a sweep's tasks on a worker share one method and the classes that it defines."""
    return _TaskPayload(*cloudpickle.loads(serialized_arguments))


def run_shard_task(
    payload: _TaskPayload, shard: Shard, threads: int | None, context: TaskContext
) -> tuple[ShardResult, list[str]]:
    """Compute `shard` on a worker. Returns its result and the cause of any engine fallback."""
    fallback_causes: list[str] = []
    with context.restrict_devices(shard.number):
        if payload.caller_program is not None and payload.caller_program["digest"]:
            require_same_program(payload.method, payload.caller_program)
        ((_, result),) = payload.method.compute_shards(
            payload.plan, [shard], get_task_thread_count(threads), lambda count: None, fallback_causes.append
        )
    return result, fallback_causes
