"""Generated kernels give the same results as XLA on the CPU, and compile for each generation of GPU."""

import jax
import numpy as np
import pytest
import xarray as xr

import jaxlearn as jl
from jaxlearn.models.grid import Grid
from jaxlearn.runtime import batch_planning
from jaxlearn.runtime.engines import use_host_device
from jaxlearn.runtime.kernels import self_test, summaries
from jaxlearn.runtime.kernels.launch import get_generated_kernel
from jaxlearn.runtime.kernels.loop_program import LoopProgram
from jaxlearn.simulation.job import Job
from jaxlearn.simulation.recorders import MeanPayoffsRecorder, OutcomeFrequenciesRecorder, PolicyRecorder
from jaxlearn.sweeps.passage import make_passage_recorder
from tests.examples import make_dilemma
from tests.runtime.kernels.models import MODELS

ARCHITECTURES = ("sm_75", "sm_90", "sm_120")


@pytest.fixture
def run_on_both_engines(kernel_engine, monkeypatch):
    """Call a function under the generated engine, and under plain `vmap` on the CPU, which compiles quickly."""

    def run_function(function):
        monkeypatch.setenv("JAXLEARN_ENGINE", kernel_engine)
        generated = function()
        monkeypatch.setenv("JAXLEARN_ENGINE", "xla")
        monkeypatch.setattr(batch_planning, "CPU", batch_planning.GPU)
        with use_host_device():
            return generated, function()

    return run_function


@pytest.mark.slow
@pytest.mark.parametrize("name", MODELS)
def test_simulate_with_generated_kernel_equals_xla(name, run_on_both_engines, kernel_engine):
    model = MODELS[name]
    record = ["state", "agents"] + ["actions", "payoffs"] * (model.steps_per_round == 1)
    actual, expected = run_on_both_engines(
        lambda: jl.simulate(model, 40, 45, 7, at=[0, 1, 9, 40], record=record, precision="double")
    )
    assert (actual.provenance["engine"], expected.provenance["engine"]) == (kernel_engine, "xla")
    for field in ("policy", *record):
        for pair in zip(*(jax.tree.leaves(getattr(paths, field)) for paths in (actual, expected)), strict=True):
            np.testing.assert_allclose(*pair, rtol=1e-10, atol=1e-12, err_msg=field, strict=True)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("model", "grid", "run_count"),
    [
        (make_dilemma(), {"rate": np.linspace(0.1, 0.9, 7), "game.reward": [2.5, 3, 3.5]}, 300),
        (make_dilemma(), {"0.start": [[0.2, 0.8], [1, 0], [0.5, 0.5]]}, 20_011),
        (make_dilemma(), {}, 1),
        (jl.Population(make_dilemma().game, make_dilemma().rules, 40), {"rate": [0.5, 0.9]}, 129),
    ],
    ids=["grid", "many runs", "one run", "population"],
)
def test_sweep_statistics_equal_those_of_xla(model, grid, run_count, run_on_both_engines, kernel_engine):
    options = {"statistics": ["histogram", "outcomes", "payoffs"], "passage": jl.FirstPassage(("C", "C"), 0.3)}
    actual, expected = run_on_both_engines(
        lambda: jl.sweep(model, grid, 30, run_count, at=[0, 3, 30], bins=97, precision="double", **options)
    )
    assert actual.attrs["engine"] == kernel_engine
    xr.testing.assert_allclose(actual, expected, rtol=1e-9, atol=1e-12)


def compile_for_every_architecture(program):
    nvrtc = pytest.importorskip("jaxlearn.runtime.kernels.nvrtc")
    source = get_generated_kernel(program).source
    return [nvrtc.compile_cubin(source, architecture)[:4] for architecture in ARCHITECTURES]


@pytest.mark.slow
@pytest.mark.parametrize("name", MODELS)
def test_model_compiles_with_nvrtc(name):
    model_index = list(MODELS).index(name)
    measures = {"policy": PolicyRecorder(), "payoffs": MeanPayoffsRecorder()}
    if name == "10 agents":
        measures |= {
            "outcomes": OutcomeFrequenciesRecorder(),
            "passage": make_passage_recorder(jl.FirstPassage(("C", "C")), MODELS[name]),
        }
    grid = Grid.from_axes(MODELS[name], {"rate": [0.1, 0.2]} if name in ("tremble", "10 agents") else {})
    precision = "single" if model_index % 3 else "double"
    job = Job.from_arguments(MODELS[name], grid, measures, 1, np.array([1]), 1, 0, precision)
    assert compile_for_every_architecture(LoopProgram(job.batch.loop, grid.size)) == [b"\x7fELF"] * 3


@pytest.mark.slow
def test_support_kernels_compile_with_nvrtc():
    programs = [self_test._HashIntoTable(), summaries._SumPartialSums()]
    programs += [
        program_type(np.dtype(dtype)) for program_type in (summaries._SumValues, summaries._CountBins) for dtype in "fd"
    ]
    for program in programs:
        assert compile_for_every_architecture(program) == [b"\x7fELF"] * 3
