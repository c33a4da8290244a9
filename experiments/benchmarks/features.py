"""Time every public feature in a fresh process, on a small input, a typical one and one ten times as large.

Arguments select features by name prefix. Each line gives the first call, three warm times, the memory that
the largest took, and how often XLA compiled when only a value changed.
"""

import resource
import subprocess
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import jax
import numpy as np
from timing import measure_best_times, measure_seconds, print_machine

import jaxlearn as jl

TEMPORARY_DIRECTORY = tempfile.TemporaryDirectory()
Workload = Callable[[], object]


def create_match(rate: float, *shape: int) -> jl.Match:
    """Create a match in a random game, which no optimization was tuned for."""
    shape = shape or (2, 2)
    payoffs = np.random.default_rng(27).uniform(0, 5, (len(shape), *shape))
    return jl.Match(jl.Game(payoffs), jl.rules.BushMosteller(rate, 2.3))


def create_grid(points: int) -> dict[str, np.ndarray]:
    return {"0.rate": np.linspace(0.1, 0.9, 7), "aspiration": np.linspace(0.3, 4.7, points // 7)}


def create_choices(subjects: int) -> jl.Choices:
    return jl.simulate_choices(
        jl.Match(create_match(0.2).game, jl.rules.QLearning(0.3, 0.8)), rounds=75, subjects=subjects
    )


def get_temporary_path(name: str) -> Path:
    return Path(TEMPORARY_DIRECTORY.name) / name


def write_choice_file(subjects: int) -> Path:
    jl.save(create_choices(subjects), get_temporary_path("choices.csv"))
    return get_temporary_path("choices.csv")


def write_game_file(outcomes: int) -> Path:
    jl.write_game(create_match(0.1, outcomes // 2, 2).game, get_temporary_path("game.nfg"))
    return get_temporary_path("game.nfg")


def render_figure(plot: Callable[..., object], result: object) -> None:
    figure = jl.plot.style.create_figure()
    plot(result, ax=figure.subplots())
    figure.savefig(get_temporary_path("figure.png"))


def create_starts(count: int) -> list[np.ndarray]:
    return [np.random.default_rng(player).dirichlet(np.ones(2), count) for player in (0, 1)]


def create_rules(rate: float) -> list[jl.Rule]:
    rules = jl.rules
    return [rules.BushMosteller(rate), rules.QLearning(rate), rules.EWA(rate), rules.ErevRoth(), rules.FictitiousPlay()]


# For each feature: the unit of its size, a small and a typical size, and its workload at size n and a learning rate.
FEATURES: dict[str, tuple[str, int, int, Callable[[int, float], Workload]]] = {
    "simulate": ("runs", 30, 7000, lambda n, rate: partial(jl.simulate, create_match(rate), 900, n)),
    "simulate, wide": (
        "actions",
        6,
        45,
        lambda n, rate: partial(jl.simulate, create_match(rate, n, n), 900, 500, at=[900]),
    ),
    "population": (
        "agents",
        12,
        3000,
        lambda n, rate: partial(
            jl.simulate, jl.Population(create_match(rate).game, create_match(rate).rules, n), 20 * n, 50
        ),
    ),
    "sweep": ("points", 14, 700, lambda n, rate: partial(jl.sweep, create_match(rate), create_grid(n))),
    "sweep, ode": (
        "points",
        14,
        700,
        lambda n, rate: partial(jl.sweep, create_match(rate), create_grid(n), method="ode"),
    ),
    "sweep, equilibria": (
        "points",
        14,
        70,
        lambda n, rate: partial(jl.sweep, create_match(rate), create_grid(n), method="equilibria"),
    ),
    "sweep, long run": (
        "points",
        7,
        14,
        lambda n, rate: partial(jl.sweep, create_match(rate), create_grid(n), method="long_run"),
    ),
    "drift": ("starts", 1, 3000, lambda n, rate: partial(jl.drift, create_match(rate), starts=create_starts(n))),
    "covariance": (
        "starts",
        1,
        3000,
        lambda n, rate: partial(jl.covariance, create_match(rate), starts=create_starts(n)),
    ),
    "solve": ("orbits", 1, 700, lambda n, rate: partial(jl.solve, create_match(rate), 300, starts=create_starts(n))),
    "replicator": (
        "orbits",
        1,
        700,
        lambda n, rate: partial(jl.replicator, create_match(rate).game, 30, starts=create_starts(n)),
    ),
    "equilibria": ("actions", 2, 3, lambda n, rate: partial(jl.equilibria, create_match(rate, n, 2))),
    "long_run": ("1 / rate", 2, 5, lambda n, rate: partial(jl.long_run, create_match((0.8 + rate) / n))),
    "read_game": ("outcomes", 4, 9000, lambda n, rate: partial(jl.read_game, write_game_file(n))),
    "read_choices": ("subjects", 20, 600, lambda n, rate: partial(jl.read_choices, write_choice_file(n))),
    "log_likelihood": (
        "subjects",
        20,
        600,
        lambda n, rate: partial(jl.log_likelihood, create_rules(rate)[1], create_choices(n)),
    ),
    "fit": ("subjects", 20, 600, lambda n, rate: partial(jl.fit, create_rules(rate)[1], create_choices(n))),
    "fit, by subject": (
        "subjects",
        20,
        600,
        lambda n, rate: partial(jl.fit, create_rules(rate)[1], create_choices(n), by="subject"),
    ),
    "compare": ("subjects", 20, 100, lambda n, rate: partial(jl.compare, create_rules(rate), create_choices(n))),
    "save, netCDF": (
        "runs",
        10,
        900,
        lambda n, rate: partial(jl.save, jl.simulate(create_match(rate), 900, n), get_temporary_path("a.nc")),
    ),
    "save, CSV": (
        "runs",
        10,
        900,
        lambda n, rate: partial(jl.save, jl.simulate(create_match(rate), 900, n), get_temporary_path("a.csv")),
    ),
    "plot.paths": (
        "runs",
        30,
        7000,
        lambda n, rate: partial(render_figure, jl.plot.paths, jl.simulate(create_match(rate), 900, n)),
    ),
    "plot.heat_map": (
        "points",
        28,
        7000,
        lambda n, rate: partial(render_figure, jl.plot.heat_map, jl.sweep(create_match(rate), create_grid(n), 9, 9)),
    ),
    "plot.portrait": (
        "actions",
        2,
        3,
        lambda n, rate: partial(render_figure, jl.plot.portrait, create_match(rate, n, 2)),
    ),
}


def format_duration(seconds: float) -> str:
    return f"{seconds:.2g} s" if seconds >= 1 else f"{seconds * 1e3:.3g} ms"


def measure_feature(name: str) -> None:
    unit, small, typical, create_workload = FEATURES[name]
    cold_seconds = measure_seconds(create_workload(typical, 0.1))
    events: list[str] = []
    workload_with_new_rate = create_workload(typical, 0.17)
    jax.monitoring.register_event_duration_secs_listener(lambda event, *_, **__: events.append(event))
    workload_with_new_rate()
    recompilation_count = sum(event.endswith("backend_compile_duration") for event in events)
    sizes = small, typical, 10 * typical
    warm_seconds = [measure_best_times({name: create_workload(size, 0.1)}, 2)[name] for size in sizes]
    peak_mib = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**10
    cells = (
        name,
        f"{', '.join(f'{size:,}' for size in sizes)} {unit}",
        format_duration(cold_seconds),
        *map(format_duration, warm_seconds),
    )
    print(f"| {' | '.join(cells)} | {peak_mib:,.0f} MiB | {recompilation_count} |")


if __name__ == "__main__":
    if sys.argv[1:2] == ["--alone"]:
        measure_feature(sys.argv[2])
    else:
        print_machine()
        for name in FEATURES:
            if name.startswith(tuple(sys.argv[1:] or [""])):
                sys.stdout.flush()
                subprocess.run([sys.executable, __file__, "--alone", name], check=False)
