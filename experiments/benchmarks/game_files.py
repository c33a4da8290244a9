"""Time reading and writing game files, against Gambit's own reader where pygambit is installed."""

import contextlib
import importlib
import importlib.util
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
from timing import measure_best_times, print_machine

import jaxlearn as jl

RNG = np.random.default_rng(0)


def create_readers(path: Path) -> dict[str, Callable[[], object]]:
    readers = {"read": partial(jl.read_game, path)}
    if importlib.util.find_spec("pygambit"):
        readers["pygambit"] = partial(importlib.import_module("pygambit").read_nfg, str(path))
    return readers


def report_times(description: str, path: Path, implementations: dict[str, Callable[[], object]]) -> None:
    times = ", ".join(
        f"{name} {seconds * 1e3:,.1f} ms" for name, seconds in measure_best_times(implementations, 1).items()
    )
    print(f"{description} ({path.stat().st_size / 1e6:.1f} MB): {times}")


def read_invalid_game(path: Path) -> None:
    with contextlib.suppress(jl.InputError):
        jl.read_game(path)


def main(path: Path) -> None:
    game = jl.Game(RNG.random((2, 300, 300)))
    report_times("300x300, payoff version", path, {"write": partial(jl.write_game, game, path), **create_readers(path)})

    outcomes = "".join(f'{{ "" {a}/7, {b} }}\n' for a, b in RNG.integers(-99, 99, (100**2, 2)))
    path.write_text(f'NFG 1 R "" {{ "A" "B" }} {{ 100 100 }} {{\n{outcomes}}}\n' + " ".join(map(str, range(1, 10001))))
    report_times("100x100, outcome version", path, create_readers(path))

    jl.write_game(jl.Game(RNG.random((2, 1000, 1000))), path)
    report_times("1000x1000, payoff version", path, {"read": partial(jl.read_game, path)})

    table = path.with_suffix(".csv")
    rows = (",".join(f'"{a}, {b}"' for a, b in row) for row in RNG.integers(-99, 99, (300, 300, 2)))
    table.write_text("\n".join(rows))
    report_times("300x300, table", table, {"read": partial(jl.read_game, table)})

    path.write_text('NFG 1 R "" { "A" "B" } { 5000 5000 } ' + "1 " * 50_000_000)
    report_times("5000x5000, past the limit", path, {"refusal": partial(read_invalid_game, path)})


if __name__ == "__main__":
    print_machine()
    with tempfile.TemporaryDirectory() as directory:
        main(Path(directory) / "game.nfg")
