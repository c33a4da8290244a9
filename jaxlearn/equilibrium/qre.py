"""The principal branch of logit quantal response equilibria (QRE).

With `z` the log probabilities, `u` each action's expected payoff and `c` a constant for each player, a logit QRE solves

    z - beta u(exp z) + c = 0,    sum(exp z) = 1.

Sources: R. D. McKelvey and T. R. Palfrey (1995), "Quantal response equilibria for normal form games", Games and
Economic Behavior 10. T. L. Turocy (2005), "A dynamic homotopy interpretation of the logistic quantal response
equilibrium correspondence", Games and Economic Behavior 51.
"""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
from jaxtyping import Float

from jaxlearn.core.display import Displayable, Table
from jaxlearn.core.domains import NONNEGATIVE
from jaxlearn.core.errors import InputError, truncate_repr
from jaxlearn.core.game import Game
from jaxlearn.equilibrium.continuation import ContinuationError, Point, Segment, iterate_segments, solve_in_segment
from jaxlearn.equilibrium.game_argument import SquareMatrix, resolve_game
from jaxlearn.equilibrium.result import format_policy, list_action_columns, list_player_columns

if TYPE_CHECKING:
    import pandas as pd

MAX_SCALED_BETA = 1e9
"""The limit on `beta` times the largest payoff difference. Rounding errors grow in proportion to that product."""
MAX_TOTAL_ACTIONS = 400
MAX_BETA_COUNT = 10**5


@dataclass(frozen=True, eq=False, repr=False)
class QreBranch(Displayable):
    """Logit equilibria on the branch that starts from uniform play.

    Attributes:
        game: The game.
        betas: The requested values of `beta`.
        policy: For each player, an array of shape (betas, actions): the branch's first point with each `beta`.
        path_betas: `beta` at each step along the branch, up to the largest of `betas`. It falls between turning points.
        path_policy: For each player, the policies at those steps, of shape (steps, actions).
        turning_points: The values of `beta` at which the branch turns back or forward, in the order of the path.
        bifurcations: The values of `beta` at which another branch crosses it. The path goes straight on.
    """

    game: Game
    betas: np.ndarray
    policy: tuple[np.ndarray, ...]
    path_betas: np.ndarray
    path_policy: tuple[np.ndarray, ...]
    turning_points: np.ndarray
    bifurcations: np.ndarray

    def to_dict(self) -> dict[str, object]:
        """`betas`, `policy`, `turning_points` and `bifurcations`, as built-in types."""
        arrays = {name: getattr(self, name).tolist() for name in ("betas", "turning_points", "bifurcations")}
        return arrays | {"policy": [policy.tolist() for policy in self.policy]}

    def to_pandas(self) -> "pd.DataFrame":
        """One row per `beta`, with each player's probability of each action."""
        import pandas as pd

        return pd.DataFrame(
            np.column_stack([self.betas, *self.policy]), columns=["beta", *list_action_columns(self.game)]
        )

    def report(self) -> list[str | Table]:
        rows = ([beta, *map(format_policy, policies)] for beta, *policies in zip(self.betas, *self.policy))
        events = {"The branch turns": self.turning_points, "Another branch crosses it": self.bifurcations}
        return [
            "Logit equilibria on the branch from uniform play:",
            Table(["beta", *list_player_columns(self.game)], rows),
            *(
                f"{text} at beta {', '.join(map('{:.6g}'.format, betas))}."
                for text, betas in events.items()
                if len(betas)
            ),
        ]


def trace_qre(
    game: Game | SquareMatrix, betas: Sequence[float] | np.ndarray | float, *, round: int | float | None = None
) -> QreBranch:
    """Follow the logit quantal response equilibrium from uniform play at `beta = 0`, through its turning points.

    Each player's policy is `softmax(beta * u)`, where `u` holds its actions' expected payoffs against the others'
    policies. Where the branch has several points with one `beta`, `policy` holds the first, so it jumps past a turning
    point. `path_betas` and `path_policy` hold the whole curve.

    Args:
        game: A `Game` with any number of players; or a square matrix, for one population with those payoffs.
        betas: The nonnegative precisions, in inverse payoff units and in any order.
        round: The round whose payoffs to use, in a game whose payoffs change; by default the last phase.

    Returns:
        A `QreBranch`, whose `policy[player]` has shape (betas, actions).

    Example:
        >>> import jaxlearn as jl
        >>> trace_qre(jl.games.prisoners_dilemma(), [0, 1]).policy[0].round(4).tolist()
        [[0.5, 0.5], [0.2689, 0.7311]]
    """
    game = resolve_game(game, round)
    betas = _validate_betas(betas)
    # Only differences between a player's own actions matter.
    gains = [table - table.max(player, keepdims=True) for player, table in enumerate(np.array(game.payoffs))]
    spread = -min(table.min() for table in gains) or 1.0
    if sum(game.shape) > MAX_TOTAL_ACTIONS:
        raise InputError(
            f"This game has {sum(game.shape):,} actions in all; trace_qre is limited to {MAX_TOTAL_ACTIONS}."
        )
    if betas.max() > MAX_SCALED_BETA / spread:
        raise InputError(
            f"betas must be at most {MAX_SCALED_BETA / spread:g} for payoffs that differ by {spread:g}, not "
            f"{betas.max():g}. Use find_nash for the limit."
        )
    targets, target_indices = np.unique(betas * spread, return_inverse=True)
    linearize = partial(_linearize_equations, [table / spread for table in gains])
    log_sizes = np.log(game.shape)
    start = np.concatenate([-np.repeat(log_sizes, game.shape), log_sizes, [0]])
    points = [start] * int(targets[0] == 0)
    segments: list[Segment] = []
    try:
        for segment in iterate_segments(linearize, start):
            new_targets = targets[len(points) : np.searchsorted(targets, segment.end[-1], "right")]
            points += [solve_in_segment(linearize, segment, target) for target in new_targets]
            if len(points) == len(targets):
                break
            segments.append(segment)
    except ContinuationError as error:
        raise InputError(
            f"The branch could not be followed beyond beta={error.args[0] / spread:.6g}. Pass smaller betas."
        ) from None

    def convert_to_policies(rows: np.ndarray) -> tuple[np.ndarray, ...]:
        weights = np.split(np.exp(rows[:, : sum(game.shape)]), np.cumsum(game.shape)[:-1], 1)
        return tuple(weight / weight.sum(1, keepdims=True) for weight in weights)

    path = np.array([*(segment.start for segment in [*segments, segment]), points[-1]])
    singular_runs = (
        list(run) for is_singular, run in itertools.groupby(segments, lambda part: part.is_singular) if is_singular
    )
    return QreBranch(
        game=game,
        betas=betas,
        policy=convert_to_policies(np.array(points)[target_indices]),
        path_betas=path[:, -1] / spread,
        path_policy=convert_to_policies(path),
        turning_points=np.array([segment.end[-1] for segment in segments if segment.ends_at_turn]) / spread,
        bifurcations=np.array([run[len(run) // 2].end[-1] for run in singular_runs]) / spread,
    )


def _validate_betas(betas: object) -> Float[np.ndarray, " betas"]:
    values = np.atleast_1d(np.array(betas, object))
    if values.ndim != 1 or not 0 < len(values) <= MAX_BETA_COUNT:
        raise InputError(f"betas must be a list of 1 to {MAX_BETA_COUNT:,} numbers, not {truncate_repr(betas)}.")
    return np.array([NONNEGATIVE.validate_value("beta", value) for value in values], float)


def _linearize_equations(tables: list[np.ndarray], point: Point) -> tuple[np.ndarray, np.ndarray]:
    """The residuals of the module's equations at `(z, c, beta)`, and their Jacobian."""
    shape = tables[0].shape
    size = sum(shape)
    slices = list(itertools.starmap(slice, itertools.pairwise(np.cumsum([0, *shape]))))
    probabilities = np.exp(point[:size])
    beta = point[-1]
    residuals = np.empty(len(point) - 1)
    jacobian = np.eye(len(residuals), len(point)) * (np.arange(len(point)) < size)
    for player, (table, rows) in enumerate(zip(tables, slices)):
        values = table
        for other, columns in enumerate(slices):
            if other != player:
                operands = [
                    operand
                    for third, entries in enumerate(slices)
                    if third != player
                    for operand in (probabilities[entries], [third])
                ]
                contributions = np.einsum(table, range(len(shape)), *operands, [player, other])
                jacobian[rows, columns] = -beta * contributions
                values = contributions.sum(1)
        residuals[rows] = point[rows] - beta * values + point[size + player]
        residuals[size + player] = probabilities[rows].sum() - 1
        jacobian[rows, size + player] = 1
        jacobian[rows, -1] = -values
        jacobian[size + player, rows] = probabilities[rows]
    return residuals, jacobian
