"""Chaotic and regular orbits of the replicator in zero-sum rock-paper-scissors, with their Lyapunov exponents."""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

import jaxlearn as jl

RATE = 0.25
"""Cross learning on the payoffs plus 1 follows the replicator, and a round lasts this many of its time units."""
START_INDICES = np.arange(1, 6)
SECTION_STEP = 0.25
DISPLACEMENTS = 1e-9 * np.arange(9)
"""A chaotic orbit can linger near a regular one for thousands of time units, so each exponent is a median of starts."""


def run(quick: bool, *, tie: float = 0.5, duration: int = 20_000) -> tuple[Figure, dict]:
    """A tie pays the players `tie` and `-tie`, as in Sato, Akiyama and Farmer (2002)."""
    rounds = round((min(duration, 200) if quick else duration) / RATE)
    cycle = np.array([[0, -1, 1], [1, 0, -1], [-1, 1, 0]])
    game = jl.Game([1 + cycle + tie * np.eye(3), 1 + cycle.T - tie * np.eye(3)])
    model = jl.Match(game, jl.rules.Cross(RATE))
    displaced_starts = make_starts((0.01 * START_INDICES[:, None] + DISPLACEMENTS).ravel())
    estimates = jl.compute_lyapunov(model, rounds, starts=displaced_starts).reshape(len(START_INDICES), -1) / RATE
    exponents = np.median(estimates, 1)
    flow = jl.solve(model, rounds, every=round(SECTION_STEP / RATE), starts=make_starts(0.01 * START_INDICES))

    figure = Figure(figsize=(15, 3.5), layout="constrained")
    axes = figure.subplots(1, len(START_INDICES), sharex=True, sharey=True)
    for ax, k, exponent, x, y in zip(axes, START_INDICES, exponents, *flow.policy):
        ax.plot(*compute_section(x, y), ".", markersize=1.5, rasterized=True)
        ax.set(title=f"k = {k}: median exponent {exponent:.4f}", xlabel="player 0's rock")
    axes[0].set_ylabel("player 1's paper")
    figure.suptitle("Poincaré sections from (0.5, 0.01 k, 0.5 - 0.01 k) and (0.5, 0.25, 0.25)")
    table = {"k": START_INDICES, "median": exponents, "minimum": estimates.min(1), "maximum": estimates.max(1)}
    return figure, {"exponents": pd.DataFrame(table)}


def make_starts(paper_probabilities: np.ndarray) -> list[np.ndarray]:
    return [np.array([[0.5, paper, 0.5 - paper] for paper in paper_probabilities]), np.array([0.5, 0.25, 0.25])]


def compute_section(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """The points `(x[0], y[1])` at which an orbit crosses `x[1] - x[0] + y[1] - y[0] = 0`, by linear interpolation."""
    distance = x[:, 1] - x[:, 0] + y[:, 1] - y[:, 0]
    before = np.flatnonzero(distance[:-1] * distance[1:] < 0)
    fraction = distance[before] / (distance[before] - distance[before + 1])
    points = np.stack([x[:, 0], y[:, 1]])
    return (1 - fraction) * points[:, before] + fraction * points[:, before + 1]


if __name__ == "__main__":
    jl.experiment(__file__).save()
