import collections
import gc
import os
import shutil
from pathlib import Path

import jax
import matplotlib
import pytest

# Parallel test workers inherit this. Their BLAS threads would only spin against one another.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # Workers and subprocesses share a GPU.
matplotlib.use("Agg")
gc.set_threshold(100_000)  # Tracing makes many objects, and scanning them often slows every test.
jax.config.update("jax_numpy_rank_promotion", "raise")

DATA = Path(os.environ.get("JAXLEARN_DATA", Path(__file__).parents[2] / "shared" / "data"))
MEMORY_MAPS = Path("/proc/self/maps")
MAX_MEMORY_MAP_COUNT = 25_000
ROTATION_PERIOD = 3


def pytest_collection_modifyitems(config, items):
    for item in items:
        if isinstance(item, pytest.DoctestItem):  # Most examples compile a model.
            item.add_marker(pytest.mark.slow)
    if rotation := os.environ.get("JAXLEARN_TEST_ROTATION"):
        deselected = select_rotated_out_cases(items, int(rotation))
        config.hook.pytest_deselected(items=deselected)
        items[:] = [item for item in items if item not in deselected]


def select_rotated_out_cases(items, rotation):
    """Two of every three cases of each slow, parametrized test. Three consecutive rotations run every case."""
    cases = collections.defaultdict(list)
    for item in items:
        if item.get_closest_marker("slow") and item.path.name != "test_docs.py":
            engine = getattr(getattr(item, "callspec", None), "params", {}).get("kernel_engine")
            cases[item.nodeid.partition("[")[0], engine].append(item)
    return [
        item
        for group in cases.values()
        for index, item in enumerate(group)
        if len(group) >= ROTATION_PERIOD and (index - rotation) % ROTATION_PERIOD
    ]


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and jax.default_backend() != "gpu":
        pytest.skip("JAX has no GPU")


@pytest.fixture(scope="session", autouse=True)
def isolate_cache_directory(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(params=["host", pytest.param("cuda", marks=pytest.mark.gpu)])
def kernel_engine(request):
    """Each engine that runs generated kernels."""
    if request.param == "host" and not shutil.which(os.environ.get("CXX", "c++")):
        pytest.skip("there is no C++ compiler")
    return request.param


@pytest.fixture
def kernel_device(kernel_engine):
    from jaxlearn.runtime.kernels.runner import open_device

    return open_device(kernel_engine, jax.devices()[0])


@pytest.fixture(scope="session")
def data_directory():
    """Experiments and game files that others made, which are not part of this project."""
    if not DATA.is_dir():
        pytest.skip("set JAXLEARN_DATA to the directory of public data")
    return DATA


@pytest.fixture
def command(capsys, tmp_path, monkeypatch):
    """Run the command line in an empty directory. Returns the exit status, standard output and standard error."""
    from jaxlearn.cli import main

    monkeypatch.chdir(tmp_path)

    def run_command(line):
        with pytest.raises(SystemExit) as stop:
            main(line.split() if isinstance(line, str) else line)
        return stop.value.code, *capsys.readouterr()

    return run_command


@pytest.fixture
def compilations():
    """A list that gains an entry whenever XLA compiles anything. Clear it after the first call."""
    function_names = []

    def record_compilation(event, seconds, **details):
        if event == "/jax/core/compile/backend_compile_duration":
            function_names.append(details.get("fun_name"))

    jax.monitoring.register_event_duration_secs_listener(record_compilation)
    yield function_names
    jax.monitoring.unregister_event_duration_listener(record_compilation)


@pytest.fixture(autouse=True, scope="module")
def release_compilations():
    """Each compilation holds memory maps, and thousands of them would exhaust the process's limit."""
    yield
    if MEMORY_MAPS.exists() and MEMORY_MAPS.read_bytes().count(b"\n") < MAX_MEMORY_MAP_COUNT:
        return
    from jaxlearn.runtime.compilation import clear_compilation_cache

    clear_compilation_cache()
    jax.clear_caches()
