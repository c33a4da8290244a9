"""Fixed points, cycles and chaos of EWA learning in random games, over payoff correlation and memory loss."""

import numpy as np
from matplotlib.figure import Figure

import jaxlearn as jl

NEUTRAL_EXPONENT = 5e-4
"""An estimate within this of 0 counts as a cycle."""


def run(
    quick: bool,
    *,
    action_count: int = 50,
    beta: float = 0.07,
    max_memory_loss: float = 0.016,
    resolution: int = 8,
    game_count: int = 3,
    rounds: int = 6000,
) -> tuple[Figure, dict]:
    """Galla and Farmer (2013) iterate `Q' = (1 - alpha) Q + payoffs @ opponent`, with the policy `softmax(beta Q)`."""
    if quick:
        resolution = min(resolution, 3)
        game_count = 1
        rounds = min(rounds, 500)
    centers = (np.arange(resolution) + 0.5) / resolution
    correlations = centers - 1
    memory_losses = max_memory_loss * centers
    model = jl.Match(jl.games.RandomEnsemble(action_count), jl.rules.EWA(delta=1, rho=0, beta=beta))
    grid = {"game.correlation": correlations, "phi": 1 - memory_losses, "game.seed": range(game_count)}
    result = jl.sweep(model, grid, rounds, method="lyapunov", form="discrete")
    exponents = result["lyapunov"].values

    figure = Figure(figsize=(13, 4), layout="constrained")
    median = np.median(exponents, -1)
    limit = np.abs(median).max()
    panels = {
        "median largest exponent per round": (median, "RdBu_r", -limit, limit),
        "share of games at a fixed point": ((exponents < -NEUTRAL_EXPONENT).mean(-1), "Blues", 0, 1),
        "share of games with chaos": ((exponents > NEUTRAL_EXPONENT).mean(-1), "Reds", 0, 1),
    }
    for ax, (label, (values, colormap, lowest, highest)) in zip(figure.subplots(1, 3), panels.items()):
        mesh = ax.pcolormesh(memory_losses, correlations, values, cmap=colormap, vmin=lowest, vmax=highest)
        figure.colorbar(mesh, ax=ax, label=label)
        ax.set(xlabel="memory loss, 1 - phi", ylabel="payoff correlation")
    figure.suptitle(f"EWA in random games with {action_count} actions, beta {beta:g}, {game_count} games a cell")
    return figure, {"exponents": result}


if __name__ == "__main__":
    jl.experiment(__file__).save()
