"""Choosing an engine, and falling back to XLA."""

import subprocess
import sys
import types
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import jax
import numpy as np
import pytest
import xarray as xr

import jaxlearn as jl
from jaxlearn.runtime import engines
from jaxlearn.runtime.kernels import host_device, launch, runner, self_test
from jaxlearn.runtime.kernels.device import KernelError
from jaxlearn.simulation import job
from jaxlearn.sweeps import monte_carlo
from tests.examples import Optimist, make_dilemma
from tests.runtime.kernels.models import LinearSolver

FAKE_GPU = types.SimpleNamespace(platform="gpu", client=types.SimpleNamespace(platform_version="cuda 13000"))
UNSUPPORTED = jl.Match(make_dilemma().game, LinearSolver())
needs_cpu_default = pytest.mark.skipif(jax.default_backend() != "cpu", reason="JAX's default device is a GPU")


@pytest.fixture(autouse=True)
def use_default_engine(monkeypatch):
    monkeypatch.delenv("JAXLEARN_ENGINE", raising=False)


@pytest.fixture
def enable_fallback(kernel_engine, monkeypatch):
    """Run on the generated engine as `auto` does on a GPU."""
    device = engines.get_host_device() if kernel_engine == "host" else jax.devices()[0]
    monkeypatch.setattr(job, "select_placement", lambda *_: engines.Placement(kernel_engine, [device], True))


@pytest.mark.parametrize(
    ("choice", "element_count", "step_count", "engine", "is_gpu"),
    [
        ("auto", 1000, 10**5, "cuda", True),
        ("auto", 100, 100, "xla", False),
        ("auto", 1, 10**8, "xla", False),
        ("cuda", 1, 1, "cuda", True),
        ("xla", 1000, 10**5, "xla", True),
        ("host", 1000, 10**5, "host", False),
    ],
)
def test_placement_on_a_machine_with_gpus(choice, element_count, step_count, engine, is_gpu, monkeypatch):
    monkeypatch.setattr(engines, "get_devices", lambda: [FAKE_GPU] * 2)
    placement = engines.select_placement(choice, element_count, step_count)
    assert (placement.engine, placement.is_gpu, len(placement.devices)) == (engine, is_gpu, 1 + is_gpu)
    assert placement.may_fall_back == (choice == "auto" and is_gpu)


@pytest.mark.gpu
def test_default_engine_depends_on_job_size_and_chosen_device():
    assert [jl.simulate(make_dilemma(), 1000, count, at=[1000]).engine for count in (10, 10_000)] == ["xla", "cuda"]
    with jax.default_device(jax.devices()[0]):
        assert jl.simulate(make_dilemma(), 10, 10).engine == "cuda"
    with jax.default_device("cpu"), ThreadPoolExecutor(1) as pool:
        assert jl.sweep(make_dilemma(), runs=10_000, executor=pool).attrs["engine"] == "xla"


@pytest.mark.slow
@needs_cpu_default
def test_cpu_default_needs_no_compiler_and_imports_no_cuda_library():
    script = (
        "import sys, jaxlearn as jl; from tests.examples import make_dilemma\n"
        "print(jl.simulate(make_dilemma(), 5, 5).provenance['engine'], 'cuda.bindings' in sys.modules)"
    )
    environment = {"PATH": "", "CXX": "missing-compiler"}
    output = subprocess.check_output([sys.executable, "-c", script], cwd=Path(jl.__file__).parents[1], env=environment)
    assert output.split() == [b"xla", b"False"]


@pytest.mark.parametrize(
    ("choice", "message"),
    [
        ("cdua", "Unknown JAXLEARN_ENGINE 'cdua'. Did you mean 'cuda'"),
        pytest.param("cuda", "JAXLEARN_ENGINE=cuda needs an NVIDIA GPU", marks=needs_cpu_default),
        ("host", "JAXLEARN_ENGINE=host cannot run this job: the C.. compiler 'missing-compiler' cannot be run"),
    ],
)
def test_unusable_engine_is_an_error(choice, message, monkeypatch):
    monkeypatch.setenv("JAXLEARN_ENGINE", choice)
    monkeypatch.setenv("CXX", "missing-compiler")
    for driver in (jl.simulate, jl.sweep):
        with pytest.raises(ValueError, match=message):
            driver(make_dilemma())


@pytest.mark.slow
def test_named_engine_refuses_a_primitive_with_no_rule(kernel_engine, monkeypatch):
    monkeypatch.setenv("JAXLEARN_ENGINE", kernel_engine)
    with pytest.raises(
        ValueError, match=f"JAXLEARN_ENGINE={kernel_engine} cannot run .*no lowering rule for primitive lu"
    ):
        jl.simulate(UNSUPPORTED, 5, 5)


@pytest.mark.slow
@pytest.mark.parametrize("has_executor", [False, True])
def test_primitive_with_no_rule_falls_back_with_one_warning(enable_fallback, has_executor, monkeypatch):
    monkeypatch.setattr(monte_carlo, "MAX_SHARD_STEPS", 1)
    with ThreadPoolExecutor(2) as pool, pytest.warns(RuntimeWarning, match="runs on XLA.*primitive lu") as caught:
        result = jl.sweep(UNSUPPORTED, rounds=5, runs=130, executor=pool if has_executor else None)
    assert [Path(warning.filename).name for warning in caught] == [Path(__file__).name]
    assert result.attrs["engine"] == "xla"
    np.testing.assert_allclose(result["mean"].sum("action"), 1, rtol=1e-6)


@pytest.mark.slow
def test_check_rule_names_a_primitive_with_no_rule():
    class Bessel(Optimist):
        def policy(self, q, seat):
            return jax.nn.softmax(jax.lax.bessel_i0e(self.beta) * q)

    notes = [
        " ".join(jl.check_rule(rule, make_dilemma().game, skip="edges").notes) for rule in (LinearSolver(), Bessel())
    ]
    assert "no lowering rule for primitive lu, so on a GPU simulate and sweep run on plain XLA" in notes[0]
    assert "primitive bessel_i0e, so on a GPU a sweep over its parameters may run on plain XLA" in notes[1]


@pytest.mark.slow
def test_fault_in_the_generator_falls_back(enable_fallback, kernel_device, monkeypatch):
    monkeypatch.setattr(launch, "generate_kernel", lambda *_: [][0])
    with pytest.warns(RuntimeWarning, match="generating the kernel raised IndexError"):
        assert jl.simulate(jl.Match(make_dilemma().game, jl.rules.Arthur()), 3, 3).engine == "xla"


def test_wrong_known_answer_falls_back(enable_fallback, monkeypatch):
    wrong_table = self_test.compute_expected_table() + np.eye(self_test.TABLE_SIZE, self_test.THREAD_COUNT, dtype="f")
    monkeypatch.setattr(self_test, "compute_expected_table", lambda: wrong_table)
    runner._open_tested_device.cache_clear()
    with pytest.warns(RuntimeWarning, match="known-answer test gave 41 wrong values") as caught:
        paths = jl.simulate(make_dilemma(), 10, 10)
    assert (len(caught), paths.provenance["engine"]) == (1, "xla")


@pytest.mark.slow
@pytest.mark.parametrize("failing_launch", [0, 9])
def test_launch_failure_midway_loses_and_repeats_no_run(enable_fallback, kernel_engine, failing_launch, monkeypatch):
    def run_sweep():
        return jl.sweep(
            make_dilemma(),
            {"rate": np.linspace(0.1, 0.9, 9)},
            10,
            200,
            statistics="histogram",
            threads=1,
            precision="double",
        )

    monkeypatch.setattr(monte_carlo, "MAX_SHARD_STEPS", 1)
    monkeypatch.setattr(monte_carlo, "gains_from_gpu", lambda *_: False)
    expected = run_sweep()
    launches, advance = iter(range(1000)), runner._KernelChunkState.advance

    def advance_or_fail(*arguments):
        if next(launches) == failing_launch:
            raise KernelError("injected failure")
        return advance(*arguments)

    monkeypatch.setattr(runner, "RUN_CHUNK_DIVISOR", host_device.HostDevice.threads_per_chunk // 32)
    monkeypatch.setattr(runner._KernelChunkState, "advance", advance_or_fail)
    with warnings.catch_warnings(record=True, action="always") as caught:
        actual = run_sweep()
    assert [str(warning.message).rpartition(": ")[2] for warning in caught] == ["injected failure"]
    assert actual.attrs["engine"] == (f"{kernel_engine}, xla" if failing_launch else "xla")
    xr.testing.assert_allclose(actual, expected, rtol=1e-11, atol=1e-14)


@pytest.mark.slow
def test_engine_is_recorded_but_is_no_part_of_a_store(kernel_engine, tmp_path, monkeypatch):
    def run_sweep(engine):
        monkeypatch.setenv("JAXLEARN_ENGINE", engine)
        return jl.sweep(make_dilemma(), rounds=10, runs=128, out=tmp_path)

    monkeypatch.setattr(monte_carlo, "MAX_SHARD_STEPS", 1)
    first = run_sweep(kernel_engine)
    xr.testing.assert_identical(run_sweep("xla"), first)
    (tmp_path / "pieces" / "000001.zip").unlink()
    resumed = run_sweep("xla")
    assert (first.attrs["engine"], resumed.attrs["engine"]) == (kernel_engine, f"{kernel_engine}, xla")
    xr.testing.assert_allclose(resumed, first, atol=1e-6)
