"""Linear maps from a model's policies to the two coordinates of a figure: a square, a triangle or a polytope."""

import abc
import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float
from matplotlib.axes import Axes
from matplotlib.patches import Polygon

from jaxlearn.core.errors import InputError, truncate_repr
from jaxlearn.models.linear_rules import unwrap_tremble
from jaxlearn.models.model import Model
from jaxlearn.plot.coordinates import resolve_index
from jaxlearn.plot.labels import escape_text, format_action_axis_label, format_player_label
from jaxlearn.rules import Fixed

TRIANGLE_HEIGHT = np.sqrt(3) / 2
TRIANGLE_VERTICES = np.array([[0, 0], [1, 0], [0.5, TRIANGLE_HEIGHT]])
X_EDGE = np.array([[1, 0], [0, 0]])
Y_EDGE = np.array([[0, 1], [0, 0]])
DEPTH_EDGE = np.array([[0.45, 0.3], [0, 0]])
POLYTOPE_ACTION_VECTORS = {
    (2,): [X_EDGE],  # A line segment.
    (4,): [np.array([[0, 0.15], [0.75, 0], [1.15, 0.42], [0.52, 1.05]])],  # A tetrahedron.
    (2, 3): [Y_EDGE * 0.85, np.array([[0, 0.12], [0.78, 0], [1.25, 0.42]])],  # A prism.
    (2, 2, 2): [X_EDGE, Y_EDGE, DEPTH_EDGE],  # A cube.
}
"""For the learners' sorted action counts, each learner's (actions, 2) matrix. A point is the sum of policy @ matrix."""
LABEL_BACKGROUND = {"facecolor": "white", "edgecolor": "none", "pad": 1, "alpha": 0.85}

type View = int | str | Sequence[tuple[int | str, int | str]] | None
"""The `view` argument of `portrait`: a player, two (player, action) pairs, or `None` for the default."""
type Policies = Sequence[Float[np.ndarray, "*batch actions"]]
"""One array of action probabilities for each player of the game."""
type Starts = list[Float[np.ndarray, "points actions"] | None]
"""A batch of initial policies for each player, or `None` for a player who keeps the model's start."""


class Lattice(NamedTuple):
    """A rectangular grid in figure coordinates. In `points`, x varies fastest."""

    x: Float[np.ndarray, " columns"]
    y: Float[np.ndarray, " rows"]
    points: Float[np.ndarray, "rows*columns 2"]


@dataclass(frozen=True)
class Projection(abc.ABC):
    """A linear map from policies to figure coordinates.

    Attributes:
        model: The model whose policies are drawn.
        players: The indices of the players that the figure shows.
        is_complete: Whether a point of the figure determines the policy of every learner.
    """

    model: Model
    players: tuple[int, ...]
    is_complete: bool

    @abc.abstractmethod
    def project_policies(self, policies: Policies) -> Float[np.ndarray, "*batch 2"]:
        """Map policies to points. Because the map is linear, it also maps policy changes to vectors."""

    @abc.abstractmethod
    def draw_frame(self, ax: Axes) -> None:
        """Draw the boundary, the labels and the title."""

    def contains_policies(self, policies: Policies) -> bool:
        """Whether `policies` lie in the subspace that the figure shows."""
        return True


@dataclass(frozen=True)
class PlanarProjection(Projection):
    """A projection with an inverse: each point of the figure corresponds to one policy for each of `players`."""

    @property
    @abc.abstractmethod
    def boundary_vertices(self) -> Float[np.ndarray, "vertices 2"]:
        """The vertices of the polygon that contains all valid policies."""

    @abc.abstractmethod
    def compute_policies(self, points: Float[np.ndarray, "points 2"]) -> list[Float[np.ndarray, "points actions"]]:
        """Map points to a policy for each of `players`. Outside the boundary, some probabilities are negative."""

    def compute_tremble_factor(self, player: int) -> float:
        """Compute `c` in `played = uniform + c * (intended - uniform)`, which is 1 without trembles."""
        action_count = self.model.game.shape[player]
        _, tremble_probability = unwrap_tremble(self.model.rules[player], action_count)
        return 1 - tremble_probability * action_count / max(action_count - 1, 1)

    def compute_starts(self, points: Float[np.ndarray, "points 2"]) -> tuple[Starts, Bool[np.ndarray, " points"]]:
        """Compute the starts (intended policies) whose played policies lie at `points`, and which points are feasible.

        A point is infeasible if it lies outside the boundary, or nearer to it than trembles allow. Its start is clipped
        to the simplex.
        """
        starts: Starts = [None] * self.model.game.n_players
        is_feasible = np.ones(len(points), bool)
        for player, played in zip(self.players, self.compute_policies(points)):
            uniform = 1 / played.shape[1]
            intended = uniform + (played - uniform) / (self.compute_tremble_factor(player) or 1)
            is_feasible &= (intended > -1e-9).all(1)
            clipped = np.maximum(intended, 0)
            starts[player] = clipped / clipped.sum(1, keepdims=True)
        return starts, is_feasible

    def create_lattice(self, fractions: Float[np.ndarray, " size"]) -> Lattice:
        """Create the grid at these fractions of the width and height of the boundary's bounding box."""
        y = fractions * self.boundary_vertices[:, 1].max()
        return Lattice(fractions, y, np.stack(np.meshgrid(fractions, y), -1).reshape(-1, 2))

    def create_centered_lattice(self, size: int) -> Lattice:
        """Create the grid of the centers of `size` by `size` equal cells."""
        return self.create_lattice((np.arange(size) + 0.5) / size)

    def create_clip_path(self, ax: Axes) -> Polygon:
        return Polygon(self.boundary_vertices, transform=ax.transData)


@dataclass(frozen=True)
class SquareProjection(PlanarProjection):
    """Axis `i` is the probability that `players[i]` plays `actions[i]`. Other actions share the remainder equally."""

    actions: tuple[int, ...] = (0, 0)

    @property
    def boundary_vertices(self) -> Float[np.ndarray, "vertices 2"]:
        vertices = np.array([[0, 0], [1, 0], [1, 1], [0, 1]])
        # Two probabilities of the same player sum to at most 1, which excludes (1, 1).
        return np.delete(vertices, 2, 0) if self.players[0] == self.players[1] else vertices

    def project_policies(self, policies: Policies) -> Float[np.ndarray, "*batch 2"]:
        return np.stack([policies[player][..., action] for player, action in zip(self.players, self.actions)], -1)

    def compute_policies(self, points: Float[np.ndarray, "points 2"]) -> list[Float[np.ndarray, "points actions"]]:
        policies = []
        for player in self.players:
            action_count = self.model.game.shape[player]
            axes = [axis for axis in (0, 1) if self.players[axis] == player]
            other_probability = (1 - points[:, axes].sum(1, keepdims=True)) / max(action_count - len(axes), 1)
            policy = np.repeat(other_probability, action_count, 1)
            policy[:, np.take(self.actions, axes)] = points[:, axes]
            policies.append(policy)
        return policies

    def draw_frame(self, ax: Axes) -> None:
        game = self.model.game
        x_label, y_label = (format_action_axis_label(game, *indices) for indices in zip(self.players, self.actions))
        ticks = np.linspace(0, 1, 6)
        ax.set(xlim=(0, 1), ylim=(0, 1), xticks=ticks, yticks=ticks, xlabel=x_label, ylabel=y_label, aspect="equal")
        ax.tick_params(pad=5)
        ax.set_title(escape_text(game.name), pad=10)


@dataclass(frozen=True)
class TriangleProjection(PlanarProjection):
    """The simplex of one player with three actions, or the common simplex of `players` with equal policies."""

    @property
    def boundary_vertices(self) -> Float[np.ndarray, "vertices 2"]:
        return TRIANGLE_VERTICES

    def project_policies(self, policies: Policies) -> Float[np.ndarray, "*batch 2"]:
        return policies[self.players[0]] @ TRIANGLE_VERTICES

    def compute_policies(self, points: Float[np.ndarray, "points 2"]) -> list[Float[np.ndarray, "points actions"]]:
        to_barycentric = np.linalg.inv(np.column_stack([TRIANGLE_VERTICES, [1] * 3]))
        return [np.column_stack([points, np.ones(len(points))]) @ to_barycentric] * len(self.players)

    def contains_policies(self, policies: Policies) -> bool:
        return all(np.allclose(policies[player], policies[self.players[0]], atol=1e-6) for player in self.players)

    def draw_frame(self, ax: Axes) -> None:
        game = self.model.game
        ax.add_patch(Polygon(TRIANGLE_VERTICES, fill=False, linewidth=0.8, zorder=2.5))
        label_offsets = ((-6, -20), (6, -20), (0, 12))
        for label, vertex, offset in zip(game.actions[self.players[0]], TRIANGLE_VERTICES, label_offsets):
            ax.annotate(escape_text(label), vertex, offset, textcoords="offset points", ha="center")
        player_label = "" if self.is_complete else format_player_label(game.players, self.players[0])
        title = ": ".join(filter(None, [escape_text(game.name), player_label]))
        ax.set(xlim=(-0.06, 1.06), ylim=(-0.1, TRIANGLE_HEIGHT + 0.11), aspect="equal", title=title)
        ax.set_axis_off()


@dataclass(frozen=True)
class PolytopeProjection(Projection):
    """An oblique view of a line segment, tetrahedron, prism or cube, with each vertex labeled by its actions."""

    def project_policies(self, policies: Policies) -> Float[np.ndarray, "*batch 2"]:
        action_counts = self.model.game.shape
        players = sorted(self.players, key=lambda player: action_counts[player])
        matrices = POLYTOPE_ACTION_VECTORS[tuple(action_counts[player] for player in players)]
        return np.sum([policies[player] @ matrix for player, matrix in zip(players, matrices)], 0)

    def draw_frame(self, ax: Axes) -> None:
        game = self.model.game
        profiles = np.array(list(np.ndindex(*(game.shape[player] for player in self.players))))
        pure_policies = [np.empty(0)] * game.n_players
        for player, actions in zip(self.players, profiles.T):
            pure_policies[player] = np.eye(game.shape[player])[actions]
        vertices = self.project_policies(pure_policies)
        # An edge joins two action profiles that differ for exactly one player.
        for first, second in itertools.combinations(range(len(profiles)), 2):
            if np.count_nonzero(profiles[first] != profiles[second]) == 1:
                ax.plot(*vertices[[first, second]].T, color="black", linewidth=0.7, zorder=0.9)
        for profile, vertex in zip(profiles, vertices):
            is_right, is_above = vertex >= vertices.mean(0)
            label = ", ".join(
                escape_text(game.actions[player][action]) for player, action in zip(self.players, profile)
            )
            offset = (7 if is_right else -7, 7 if is_above else -7)
            style: dict[str, Any] = {"ha": "left" if is_right else "right", "va": "bottom" if is_above else "top"}
            ax.annotate(
                label, vertex, offset, textcoords="offset points", bbox=LABEL_BACKGROUND, fontsize="small", **style
            )
        left, bottom = vertices.min(0)
        right, top = vertices.max(0)
        ax.set(
            xlim=(left - 0.2, right + 0.2),
            ylim=(bottom - 0.12, top + 0.12),
            aspect="equal",
            title=escape_text(game.name),
        )
        ax.set_axis_off()


def list_learners(model: Model) -> tuple[int, ...]:
    """List the players whose policies can change. The first player drawn from a population represents all of them."""
    return tuple(
        player
        for player, rule in enumerate(model.rules)
        if type(rule) is not Fixed and model.game.shape[player] > 1 and model.population_indices[player] == player
    )


def select_projection(model: Model, view: View = None) -> Projection:
    """Select the projection that `view` specifies, or by default the one that shows the most dimensions."""
    learners = list_learners(model)
    action_counts = tuple(sorted(model.game.shape[player] for player in learners))
    if view is None and action_counts in POLYTOPE_ACTION_VECTORS and not _has_two_by_two_roles(model):
        return PolytopeProjection(model, learners, is_complete=False)
    return select_planar_projection(model, view)


def select_planar_projection(model: Model, view: View = None) -> PlanarProjection:
    """Select the projection that `view` specifies, or by default a complete one if there is one."""
    learners = list_learners(model)
    if not learners:
        raise InputError("There is no motion to draw: every player in this model has one action or follows Fixed.")
    if view is None:
        return _select_default_plane(model, learners)
    if isinstance(view, int | str):
        player = resolve_index("player", view, model.game.players)
        if (action_count := model.game.shape[player]) != 3:
            raise InputError(
                f"view={view!r} selects a simplex, which needs three actions, not {action_count}. "
                "Pass two (player, action) pairs instead."
            )
        return TriangleProjection(model, (player,), is_complete=learners == (player,))
    return _create_square_projection(model, learners, view)


def _select_default_plane(model: Model, learners: tuple[int, ...]) -> PlanarProjection:
    action_counts = [model.game.shape[player] for player in learners]
    if _has_two_by_two_roles(model) or action_counts == [2, 2]:
        return SquareProjection(model, learners if len(learners) == 2 else (0, 1), is_complete=True)
    if set(action_counts) == {3} and _are_symmetric(model, learners):
        return TriangleProjection(model, learners, is_complete=True)
    if math.prod(action_counts) <= 2:
        raise InputError("This model's policies vary along a line, not a plane. Use plot.portrait or plot.paths.")
    y_axis = (learners[1], 0) if len(learners) > 1 else (learners[0], 1)
    return _create_square_projection(model, learners, [(learners[0], 0), y_axis])


def _create_square_projection(
    model: Model, learners: tuple[int, ...], view: Sequence[tuple[int | str, int | str]]
) -> SquareProjection:
    game = model.game
    if np.shape(np.array(view, object)) != (2, 2):
        raise InputError(f"view must be a player, or two pairs (player, action), not {truncate_repr(view)}.")
    players = tuple(resolve_index("player", player, game.players) for player, _ in view)
    actions = tuple(resolve_index("action", action, game.actions[player]) for player, (_, action) in zip(players, view))
    if players[0] == players[1] and (actions[0] == actions[1] or game.shape[players[0]] == 2):
        raise InputError(
            f"view={truncate_repr(view)} does not span a plane: its first probability determines the second."
        )
    is_complete = [game.shape[player] for player in learners] == [2, 2] and set(players) == set(learners)
    return SquareProjection(model, players, is_complete, actions)


def _has_two_by_two_roles(model: Model) -> bool:
    """Whether the game is 2x2, with its two players drawn from separate populations."""
    return model.game.shape == (2, 2) and model.population_indices == (0, 1)


def _are_symmetric(model: Model, players: tuple[int, ...]) -> bool:
    """Whether `players` have equal rules and payoffs, so that equal policies stay equal under the ODE."""
    first = players[0]
    return all(
        repr(model.rules[player]) == repr(model.rules[first])
        and np.array_equal(model.get_seat(player).payoffs, model.get_seat(first).payoffs)
        for player in players
    )
