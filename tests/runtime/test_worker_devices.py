"""Dividing devices among an executor's workers."""

import pytest

from jaxlearn.runtime.worker_devices import WorkerDevices, assign_devices


@pytest.mark.parametrize(
    ("visible_devices", "expected"),
    [
        (["0123"] * 4, ["0", "1", "2", "3"]),
        (["0123", "1230", "2301", "3012"], ["0", "1", "2", "3"]),
        (["0123"] * 2, ["02", "13"]),
        (["01"] * 3, ["0", "1", "0"]),
        (["0", "1"], ["0", "1"]),
        (["012"], ["012"]),
    ],
)
def test_assign_devices_for_workers_of_one_host_divides_its_gpus(visible_devices, expected):
    workers = [
        WorkerDevices((host, rank), host, True, tuple(names))
        for rank, names in enumerate(visible_devices)
        for host in ("first", "second")
    ]
    assignments = assign_devices([workers[0], *workers])
    for host in ("first", "second"):
        names = ["".join(names[i] for i in assignments[host, rank]) for rank, names in enumerate(visible_devices)]
        assert names == expected
