"""Plain `vmap`, which XLA uses on a GPU, run on the CPU against the tiles and lowered for CUDA."""

import types

import jax
import numpy as np
import pytest
import xarray as xr

import jaxlearn as jl
from jaxlearn.models.grid import Grid
from jaxlearn.runtime import batch_planning, compilation
from jaxlearn.runtime.batching import map_batch
from jaxlearn.runtime.engines import Placement, get_host_device
from jaxlearn.runtime.reductions import SummaryReducer
from jaxlearn.runtime.xla_engine import ChunkFunction
from jaxlearn.simulation.job import Job
from jaxlearn.simulation.recorders import PolicyRecorder
from tests.examples import Optimist, make_dilemma, make_random_game


@pytest.mark.slow
@pytest.mark.parametrize(
    "model", [make_dilemma(), jl.Population(make_dilemma().game, make_dilemma().rules, 40)], ids=["match", "population"]
)
@pytest.mark.parametrize("platform", ["cpu", pytest.param("gpu", marks=pytest.mark.gpu)])
def test_sweep_under_plain_vmap_equals_the_tiles(model, platform, monkeypatch):
    def run_sweep(platform):
        options = {"at": [0, 3, 40, 101], "statistics": ["histogram", "payoffs"], "passage": ("D", "D")}
        with jax.default_device(platform):
            return jl.sweep(model, {"rate": [0.1, 0.5, 0.9]}, 101, 50, bins=97, precision="double", **options)

    monkeypatch.setenv("JAXLEARN_ENGINE", "xla")
    expected = run_sweep("cpu")
    monkeypatch.setattr(batch_planning, "CPU", batch_planning.GPU)
    xr.testing.assert_allclose(run_sweep(platform), expected, rtol=1e-11, atol=1e-14)


class Mixer(Optimist):
    def increment(self, q, obs, seat):
        return seat.payoffs @ obs.others[0] - q


@pytest.mark.slow
def test_matrix_products_lower_for_cuda_at_full_precision():
    model = jl.Match(make_random_game(0, (40, 40)), Mixer())
    batch = Job.from_arguments(model, Grid(), {"policy": PolicyRecorder()}, 1000, np.array([1000]), 64, 0, "auto").batch
    function = ChunkFunction(
        batch.loop, SummaryReducer(None), batch_planning.ChunkShape(1, 1, 1, 64, 1), batch_planning.GPU
    )
    with jax.enable_x64(True):
        text = compilation.trace_function(function).lower(lowering_platforms=("cuda",)).as_text()
    products = [line for line in text.splitlines() if "dot_general" in line]
    assert products
    assert all("HIGHEST" in line for line in products)


@pytest.mark.parametrize("gibibytes", [2, 80])
def test_chunks_are_sized_from_the_device_memory(gibibytes):
    device = types.SimpleNamespace(platform="gpu", memory_stats=lambda: {"bytes_limit": gibibytes * 2**30})
    workload = batch_planning.WorkloadSize(1, 10**8, np.array([10]), 4, 16, 8000, 0, True, True)
    shape = batch_planning.plan_loop_chunks(batch_planning.get_device_profile(device), workload)
    assert gibibytes * 2**30 / 128 < shape.lane_count * 8000 <= gibibytes * 2**30 / 32


@pytest.mark.slow
@pytest.mark.parametrize("agent_count", [100, 1000])
def test_short_runs_of_a_population_share_calls_at_any_size(agent_count):
    model = jl.Population(make_dilemma().game, make_dilemma().rules, agent_count)
    batch = Job.from_arguments(model, Grid(), {"policy": PolicyRecorder()}, 100, np.array([100]), 320, 0, "auto").batch
    chunks = map_batch(batch, Placement("xla", [get_host_device()]), lambda chunk, segments: None)
    assert 1 <= len(list(chunks)) <= 10
