"""Time `simulate` and `sweep` on a GPU, beside yardstick.cu, plain `vmap(scan)` and the CPU. It needs CuPy.

Speeds are in billions of rounds a second, and include the copy of the results to NumPy. Arguments select parts: a
model's name, "sweep" or "others". The slower baselines get fewer rounds, and the CPU fewer runs.
"""

import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from gpu_models import CASES, DILEMMA, GRID, Case, create_batch
from timing import print_machine

import jaxlearn as jl
from jaxlearn.core.types import PyTree
from jaxlearn.models.model import Model
from jaxlearn.runtime import prng

SIGNED_STEPS = np.float32([[0.5, -1], [1, -0.5]]) / 16
PLAIN_ROUND_COUNT = 2000
MAX_PLAIN_STATE_BYTES = 2**30
MAX_CPU_RUN_COUNT = 2**16


def measure_speed(function: Callable[[], object], round_total: int, repeat_count: int = 3) -> float:
    """Billions of rounds a second in the fastest call after a warm-up."""
    durations = []
    for _ in range(1 + repeat_count):
        start_time = time.perf_counter()
        function()
        durations.append(time.perf_counter() - start_time)
    return round_total / min(durations[1:]) / 1e9


def run_on_cpu[Result](function: Callable[[], Result]) -> Result:
    with jax.default_device(jax.devices("cpu")[0]):
        return function()


def simulate_final_policy(model: Model, run_count: int, round_count: int, engine: str = "cuda") -> np.ndarray:
    paths = jl.simulate(model, round_count, run_count, at=[round_count], precision="single")
    assert paths.engine == engine, paths.engine
    return paths.policy[0][:, 0, 0]


def check_same_runs(name: str, actual: np.ndarray, expected: np.ndarray) -> None:
    """Devices round differently, so a random draw occasionally selects a different action."""
    mismatch_fraction = np.mean(~(np.abs(actual - expected) < 1e-4))
    assert mismatch_fraction < 0.005, f"{mismatch_fraction:.2%} of runs differ from {name}"


def create_plain_scan(model: Model, run_count: int, round_count: int) -> Callable[[], np.ndarray]:
    """The library's round and generator under plain `vmap(scan)`."""
    batch = create_batch(model)
    schedules = prng.derive_key_schedules(0, batch.loop.shapes.draw_count, 1)

    def simulate_run(shared: PyTree, run_index: jax.Array) -> jax.Array:
        run = batch.loop.bind(shared, {})

        def play_round(carry: PyTree, round_index: jax.Array) -> tuple[PyTree, None]:
            return run.step(carry, prng.draw_words(schedules, run_index, round_index), round_index), None

        carry, _ = jax.lax.scan(play_round, run.start(), jnp.arange(1, round_count + 1, dtype=np.uint32))
        return run.record(carry, jnp.uint32(round_count))["policy"][0][0]

    simulate_runs = jax.jit(jax.vmap(simulate_run, (None, 0)))

    def run_simulation() -> np.ndarray:
        with jax.enable_x64(True):
            return np.asarray(simulate_runs(batch.shared, jnp.arange(run_count, dtype=np.uint32)))

    return run_simulation


def simulate_with_yardstick(run_count: int, round_count: int) -> np.ndarray:
    import cupy

    kernel = cupy.RawKernel(Path(__file__).with_name("yardstick.cu").read_text(), "simulate", ("-std=c++17",))
    key = prng.derive_key_schedules(0, 2, 1)[0, 0, 0]
    final = cupy.empty(run_count, np.float32)
    block_size = 256 if run_count > 2**16 else 32
    arguments = (final, cupy.asarray(SIGNED_STEPS.ravel()), *key, np.uint32(run_count), np.uint32(round_count))
    kernel((-(-run_count // block_size),), (block_size,), arguments)
    return final.get()


def time_model(name: str, case: Case) -> None:
    model = case.model
    start_time = time.perf_counter()
    actual = simulate_final_policy(model, 30_000, 50)
    print(f"{name}: first call {time.perf_counter() - start_time:.2f} s", flush=True)
    check_same_runs("the CPU", actual, run_on_cpu(partial(simulate_final_policy, model, 30_000, 50, "xla")))
    if model is DILEMMA:
        check_same_runs("yardstick.cu", actual, simulate_with_yardstick(30_000, 50))
    state_bytes = sum(leaf.size * 4 for leaf in jax.tree.leaves(create_batch(model).loop.shapes.carry))
    long_round_count = 250_000 * case.round_count // 4096 // (4 if state_bytes > 256 else 1)
    for run_count, round_count in [(1000, long_round_count), (10_000, long_round_count), case[1:]]:
        speed = measure_speed(partial(simulate_final_policy, model, run_count, round_count), run_count * round_count)
        plain_shape = (
            min(run_count, MAX_PLAIN_STATE_BYTES // state_bytes),
            PLAIN_ROUND_COUNT // (1 + 3 * (run_count > 10**5)),
        )
        cpu_shape = (min(run_count, MAX_CPU_RUN_COUNT), min(round_count, 20_000))
        cpu_work = partial(run_on_cpu, partial(simulate_final_policy, model, *cpu_shape, "xla"))
        baselines = {
            "vmap(scan)": measure_speed(create_plain_scan(model, *plain_shape), np.prod(plain_shape), 1),
            "CPU": measure_speed(cpu_work, np.prod(cpu_shape), 1),
        }
        if model is DILEMMA:
            function = partial(simulate_with_yardstick, run_count, round_count)
            baselines["yardstick.cu"] = measure_speed(function, run_count * round_count)
        figures = "; ".join(f"{label} {value:.3g} ({speed / value:.2f}x)" for label, value in baselines.items())
        print(f"  {run_count:,} runs of {round_count:,} rounds: {speed:.3g}; {figures}", flush=True)


def time_sweeps() -> None:
    yardstick_speed = measure_speed(partial(simulate_with_yardstick, 2**22, 4096), 2**34)
    readme_grid = {"rate": np.linspace(0.02, 1, 50), "aspiration": np.linspace(0, 4, 81)}
    fine_grid = {"rate": np.linspace(0.02, 1, 1000), "aspiration": np.linspace(0, 4, 1000)}
    statistics = {"statistics": ["histogram", "outcomes", "payoffs"], "passage": ("C", "C")}
    for label, grid, run_count, round_count, options in [
        ("", GRID, 2**18, 4096, {}),
        ("", GRID, 1000, 100_000, {}),
        ("", readme_grid, 1000, 1000, {}),
        ("", readme_grid, 10_000, 1000, {}),
        ("", fine_grid, 64, 1000, {}),
        (", every statistic", GRID, 2**18, 4096, statistics),
        (", 101 rounds described", GRID, 2**18, 4000, {"every": 40}),
        (", double precision", GRID, 2**18, 4096, {"precision": "double"}),
    ]:
        point_count = np.prod([len(values) for values in grid.values()])
        function = partial(jl.sweep, DILEMMA, grid, round_count, run_count, **options)
        speed = measure_speed(function, point_count * run_count * round_count, 2)
        print(
            f"sweep, {point_count:,} points of {run_count:,} runs of {round_count:,} rounds{label}: {speed:.3g}; "
            f"yardstick.cu {yardstick_speed:.3g} ({speed / yardstick_speed:.2f}x)",
            flush=True,
        )


def time_other_drivers() -> None:
    """`solve` runs as a generated kernel, and `fit` on XLA."""
    starts = np.random.default_rng(0).dirichlet([3, 3], (2, 2**16))
    cycling = jl.Match(jl.games.borgers_sarin_1(), jl.rules.Cross(1))
    data = jl.read_choices(jl.simulate(DILEMMA, 200, 1000, every=1, record="actions"))
    fit = partial(jl.fit, jl.rules.BushMosteller(), data, free=["rate", "aspiration"], by="subject")
    for name, function, tolerance in [
        ("solve, 65,536 orbits", lambda: jl.solve(cycling, 100, at=[100], starts=starts).policy[0], 1e-6),
        ("fit, 2,000 subjects", lambda: fit().table["log_likelihood"].to_numpy(), 0.01),
    ]:
        difference = np.abs(function() - run_on_cpu(function)).max()
        ratio = measure_speed(function, 1, 1) / measure_speed(partial(run_on_cpu, function), 1, 1)
        print(f"{name}: {ratio:.2f}x the CPU; largest difference {difference:.1e}", flush=True)
        assert difference < tolerance, name


if __name__ == "__main__":
    if jax.default_backend() == "cpu":
        sys.exit("JAX has no GPU here. Install the cuda extra, or run gpu_kernels.py, which needs no GPU.")
    print_machine()
    parts = {name: partial(time_model, name, case) for name, case in CASES.items()}
    for part_name, run_part in (parts | {"sweep": time_sweeps, "others": time_other_drivers}).items():
        if part_name in sys.argv[1:] or not sys.argv[1:]:
            run_part()
