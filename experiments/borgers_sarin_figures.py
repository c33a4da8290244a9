"""Börgers and Sarin's Figures 1 and 2: closed orbits with positive payoffs, a spiral with negative ones."""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

import jaxlearn as jl


def run(
    quick: bool, *, win: float = 0.8, loss: float = 0.2, share: float = 1.0, aspiration: float = 0.0
) -> tuple[Figure, dict]:
    """`win` and `loss` are Example 1's payoffs, `share` scales its steps, and `aspiration` is Example 3's."""
    figure = Figure(figsize=(9.4, 5.2), layout="constrained")
    left_ax, right_ax = figure.subplots(1, 2)

    game = jl.games.borgers_sarin_1(win, loss)
    initial_probabilities = np.array([0.6, 0.7, 0.8, 0.9])
    # A small rate slows the motion, so that recording integer rounds samples each orbit finely.
    slow_model = jl.Match(game, jl.rules.Cross(rate=0.04 / max(win, loss)))
    cycles = jl.solve(
        slow_model,
        rounds=round(420 * max(win, loss) / max(abs(win - loss), 0.01)),
        starts=[np.column_stack([initial_probabilities, 1 - initial_probabilities]), None],
    )
    jl.plot.portrait(game, cycles, samples=4, density=0, ax=left_ax)
    step_starts = [np.vstack([policy[2, 0:80:10], policy[3, 5:94:12]]) for policy in cycles.policy]
    steps = jl.replicator(game, rounds=1, form="discrete", share=share, starts=step_starts)
    (x, next_x), (y, next_y) = (policy[..., 0].T for policy in steps.policy)
    left_ax.quiver(x, y, next_x - x, next_y - y, angles="xy", scale_units="xy", scale=1, width=0.005, zorder=4)
    left_ax.set_title("Figure 1: replicator orbits and discrete steps in Example 1", fontsize="medium", pad=10)

    spiral_model = jl.Match(
        jl.games.borgers_sarin_3(),
        jl.rules.BushMosteller(rate=0.02, aspiration=aspiration, scale=0.5 + abs(aspiration)),
    )
    corners = np.array([[0.0, 1], [0, 1], [1, 0], [1, 0]])
    spirals = jl.solve(spiral_model, rounds=750, every=1, starts=[corners, corners[[0, 2, 1, 3]]])
    jl.plot.portrait(spiral_model, spirals, samples=4, density=0.4 if quick else 0.9, ax=right_ax)
    right_ax.set_title(f"Figure 2: expected motion in Example 3, aspiration {aspiration:g}", fontsize="medium", pad=10)
    arrows = pd.DataFrame({"x": x, "y": y, "next_x": next_x, "next_y": next_y})
    return figure, {"example_1_orbits": cycles, "example_1_steps": arrows, "example_3_orbits": spirals}


if __name__ == "__main__":
    jl.experiment(__file__).save()
