"""The distribution of one probability over runs, at one round."""

import numpy as np
from matplotlib.axes import Axes

from jaxlearn.core.errors import InputError, truncate_repr, validate_integer
from jaxlearn.models.paths import Paths
from jaxlearn.ode.solve import solve
from jaxlearn.plot.labels import format_action_axis_label, format_title
from jaxlearn.plot.style import COLOURS, add_legend, resolve_axes


def histogram(
    paths: Paths,
    round: int | None = None,
    *,
    player: int = 0,
    action: str | int = 0,
    bins: int = 40,
    ode: bool = False,
    ax: Axes | None = None,
) -> Axes:
    """Plot the fraction of runs in each of equal bins of one action's probability.

    Args:
        paths: The result of `simulate`.
        round: A recorded round; by default the last.
        player: The player's index.
        action: The action's label or index.
        bins: The number of bins over [0, 1].
        ode: Also draw the Gaussian approximation around the ODE's orbit.
        ax: The Axes to draw on; by default a new figure's.

    Returns:
        The Axes.
    """
    if not isinstance(paths, Paths):
        raise InputError(f"paths must be the result of simulate, not {truncate_repr(paths)}.")
    game = paths.model.game
    bins = validate_integer("bins", bins, 1, 10_000)
    player = validate_integer("player", player, 0, game.n_players - 1)
    action = game.action_index(player, action)
    round = int(paths.rounds[-1]) if round is None else validate_integer("round", round, 0, 2**53)
    time_index = int(np.abs(paths.rounds - round).argmin())
    if paths.rounds[time_index] != round:
        raise InputError(
            f"Round {round:,} was not recorded; the nearest is {paths.rounds[time_index]:,}. "
            "Include it in the argument at of simulate."
        )
    counts, edges = np.histogram(paths.policy[player][:, time_index, action].clip(0, 1), bins, (0, 1))
    ax = resolve_axes(ax)
    bars = ax.stairs(counts / paths.runs, edges, fill=True, color=COLOURS[0])
    if ode:
        from scipy.special import ndtr

        flow = solve(paths.model, round, at=[round], band=True)
        assert flow.std is not None
        mean = flow.policy[player][0, 0, action]
        std = max(flow.std[player][0, 0, action], 1e-12)
        # The Gaussian's mass in a sliding window of one bin's width, which is on the scale of the bars.
        centers = np.linspace(0, 1, 401)
        masses = ndtr((centers + 0.5 / bins - mean) / std) - ndtr((centers - 0.5 / bins - mean) / std)
        (line,) = ax.plot(centers, masses, color="black", linewidth=1.2)
        add_legend(ax, {f"{paths.runs:,} runs": bars, "Gaussian about the ODE": line})
    x_label = format_action_axis_label(game, player, action)
    title = format_title(game.name, f"round {round:,}")
    ax.set(xlabel=x_label, ylabel="share of runs", xlim=(0, 1), ylim=(0, None), title=title)
    return ax
