"""Check find_nash and trace_qre against pygambit on seeded games, and time them. The argument is `check` or `time`."""

import itertools
import sys
from collections.abc import Iterator
from functools import partial

import numpy as np
import pygambit
from timing import measure_seconds, print_machine

import jaxlearn as jl

GAME_COUNT = 500
QRE_GAME_COUNT = 60


def iterate_games() -> Iterator[np.ndarray]:
    """Integer bimatrices from 2 x 2 to 7 x 7. The fewer the distinct payoffs, the more degenerate the game."""
    for seed, level_count in zip(range(GAME_COUNT), itertools.cycle([2, 3, 5, 10, 10**6])):
        generator = np.random.default_rng(seed)
        payoffs = generator.integers(level_count, size=(2, *generator.integers(2, 8, 2)))
        if seed % 7 == 0:
            payoffs[1] = -payoffs[0]
        if seed % 11 == 0:
            payoffs[:, 0] = payoffs[:, -1]
        yield payoffs


def get_probabilities(game: pygambit.Game, profile: pygambit.MixedStrategyProfile) -> tuple[float, ...]:
    return tuple(float(profile[player][action]) for player in game.players for action in game.get_strategies(player))


def check_nash() -> None:
    mismatch_count = 0
    point_count = 0
    continuum_count = 0
    for index, payoffs in enumerate(iterate_games()):
        reference = pygambit.StrategicGame.from_arrays(*payoffs)
        profiles = pygambit.nash.enummixed_solve(reference, rational=True).equilibria
        expected = sorted({get_probabilities(reference, profile) for profile in profiles})  # Gambit repeats some.
        # Rescaling makes most payoffs inexact in binary, and must not change the equilibria.
        points = jl.find_nash(jl.Game(payoffs * [1, 0.1, 1 / 3][index % 3]))
        mismatch_count += not points.complete or expected != [tuple(np.concatenate(point.policy)) for point in points]
        point_count += len(points)
        continuum_count += bool(points.subsets)
    print(f"{GAME_COUNT} games, {continuum_count} with a continuum, {point_count:,} extreme equilibria:", end=" ")
    print(f"{mismatch_count} games differ from Gambit's rational enumeration in any bit")


def check_qre() -> None:
    errors = []
    turning_count = 0
    for seed in range(QRE_GAME_COUNT):
        shape = [(3, 3), (5, 4), (2, 3, 2), (6, 6)][seed % 4]
        payoffs = np.random.default_rng(seed).integers(1000, size=(len(shape), *shape))
        reference = pygambit.StrategicGame.from_arrays(*payoffs)
        betas = [0.001, 0.01, 0.03, 0.1]
        branch = jl.trace_qre(jl.Game(payoffs), betas)
        turning_count += bool(len(branch.turning_points))
        for beta, actual in zip(betas, np.hstack(branch.policy)):
            (solution,) = pygambit.qre.logit_solve_lambda(reference, [beta])
            errors.append(np.abs(actual - get_probabilities(reference, solution.profile)).max())
    print(f"{QRE_GAME_COUNT} logit branches, {turning_count} with turning points: largest error {max(errors):.1e}")


def time_solvers() -> None:
    print_machine()
    generator = np.random.default_rng(0)
    games = {
        "normal payoffs": generator.normal(size=(2, 12, 12)),
        "payoffs 0 or 1": generator.integers(2, size=(2, 12, 12)),
        "payoffs 0 to 2": generator.integers(3, size=(2, 12, 12)),
        "identity": np.array([np.eye(12, dtype=int)] * 2),
    }
    jl.find_nash(jl.games.chicken())
    for name, payoffs in games.items():
        seconds = measure_seconds(partial(jl.find_nash, jl.Game(payoffs)))
        print(f"find_nash, 12 x 12, {name}: {seconds:.2f} s")
    for size in (8, 12):
        game = jl.Game(generator.normal(size=(2, size, size)))
        print(f"equilibria, {size} x {size}, with compilation: {measure_seconds(partial(jl.equilibria, game)):.2f} s")
    seconds = measure_seconds(partial(jl.trace_qre, jl.Game(games["normal payoffs"]), np.linspace(0, 100, 101)))
    print(f"trace_qre, 12 x 12, 101 betas: {seconds:.2f} s")


if __name__ == "__main__":
    if sys.argv[1:] != ["time"]:
        check_nash()
        check_qre()
    if sys.argv[1:] != ["check"]:
        time_solvers()
