"""The result types of `equilibria`."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from jaxlearn.core.display import Displayable, Table
from jaxlearn.core.game import Game
from jaxlearn.core.rule import State

if TYPE_CHECKING:
    import pandas as pd

Kind = Literal["sink", "spiral sink", "source", "spiral source", "saddle", "centre", "degenerate", "line", "region"]
Location = Literal["corner", "face", "interior"]
CLASSIFICATION_FIELDS = ("kind", "stable", "isolated", "sre", "sce", "nash", "place")
MARK_DESCRIPTIONS = {
    "SRE": "self-reinforcing, so that learners can lock in",
    "SCE": "self-correcting, so that learners linger",
}
MAX_DISPLAYED_ROWS = 200


@dataclass(frozen=True, eq=False, repr=False)
class Equilibrium:
    """A rest point of the expected motion, or a representative of a continuum of them.

    Attributes:
        policy: Each player's probability of each action.
        state: Each player's state. Under trembles it holds the intended policy, and `policy` the one that is played.
        eigenvalues: Those of the one-round drift's Jacobian on the simplices' tangent space, by decreasing real part.
        kind: `"sink"`, `"spiral sink"`, `"source"`, `"spiral source"` or `"saddle"`; `"centre"` for purely
            imaginary eigenvalues; `"degenerate"` for an isolated point with a zero eigenvalue; `"line"` or
            `"region"` for a point that is not isolated.
        stable: `True` if asymptotically stable, `False` if unstable, and otherwise `None`. A point that is not
            isolated is unstable if an eigenvalue has a positive real part, and is never asymptotically stable.
        sre: Whether it is self-reinforcing: the learners' policies are pure, and every round reinforces them.
        nash: Whether no player can raise its expected payoff against the other players' policies. For a continuum of
            two-player replicator dynamics it holds throughout `extent`, and a Nash part of one is listed separately.
        place: `"corner"`, `"face"` or `"interior"`.
        extent: For a continuum, each player's policy at sample points, of shape (points, actions).
    """

    policy: tuple[np.ndarray, ...]
    state: tuple[State, ...]
    eigenvalues: np.ndarray
    kind: Kind
    stable: bool | None
    sre: bool
    nash: bool
    place: Location
    extent: tuple[np.ndarray, ...] | None = None

    @property
    def sce(self) -> bool:
        """Whether it is self-correcting, that is, asymptotically stable."""
        return self.stable is True

    @property
    def unstable(self) -> bool:
        return self.stable is False

    @property
    def isolated(self) -> bool:
        return self.kind not in ("line", "region")

    @property
    def growth(self) -> float:
        """The largest real part of an eigenvalue."""
        return float(self.eigenvalues.real.max(initial=-np.inf))

    @property
    def marks(self) -> list[str]:
        return [name for name, holds in (("SRE", self.sre), ("SCE", self.sce), ("Nash", self.nash)) if holds]

    @property
    def description(self) -> str:
        if not self.isolated:
            return f"{'on a ' * (self.extent is None)}{self.kind} of rest points{', unstable' * self.unstable}"
        stability = {True: "stable", False: "unstable", None: "undecided"}[self.stable]
        return f"degenerate, {stability}" if self.kind == "degenerate" else self.kind

    def to_dict(self) -> dict[str, Any]:
        """The point as built-in types. Each eigenvalue is a pair of its real and imaginary parts."""
        return {
            "policy": [policy.tolist() for policy in self.policy],
            "eigenvalues": [[float(value.real), float(value.imag)] for value in self.eigenvalues],
            **{name: getattr(self, name) for name in CLASSIFICATION_FIELDS},
            "extent": None if self.extent is None else [policies.tolist() for policies in self.extent],
        }

    def __repr__(self) -> str:
        return f"Equilibrium({'; '.join([' '.join(map(format_policy, self.policy)), self.description, *self.marks])})"


class Equilibria(Displayable, list[Equilibrium]):
    """A list of rest points, which prints as a table. `complete` is false if they come from a numerical search."""

    def __init__(self, points: list[Equilibrium], game: Game, complete: bool, title_suffix: str = "") -> None:
        super().__init__(points)
        self.game = game
        self.complete = complete
        self._title_suffix = title_suffix

    def to_dict(self) -> dict[str, Any]:
        """`complete` and the points, as built-in types."""
        return {"complete": self.complete, "points": [point.to_dict() for point in self]}

    def to_pandas(self) -> "pd.DataFrame":
        """One row per point: each player's probability of each action, the classification, `growth`, and `complete`."""
        import pandas as pd

        fields = (*CLASSIFICATION_FIELDS, "growth")
        rows = [
            [*np.concatenate(point.policy), *(getattr(point, name) for name in fields), self.complete] for point in self
        ]
        return pd.DataFrame(rows, columns=[*list_action_columns(self.game), *fields, "complete"])

    def report(self) -> list[str | Table]:
        if not self:
            return [
                "A search found no rest point. There is none if the step size decays to zero or the state grows "
                "without bound: give the rule a constant rate, or forgetting."
            ]
        rows = (
            [
                *map(format_policy, point.policy),
                point.description,
                " ".join(point.marks),
                _format_eigenvalues(point.eigenvalues),
            ]
            for point in self
        )
        search_title = f"Rest points{self._title_suffix} found by a search, which may miss some:"
        legend = [
            f"{mark}: {meaning}."
            for mark, meaning in MARK_DESCRIPTIONS.items()
            if any(mark in point.marks for point in self)
        ]
        return [
            f"All rest points{self._title_suffix}:" if self.complete else search_title,
            Table([*list_player_columns(self.game), "type", "marks", "eigenvalues"], rows, MAX_DISPLAYED_ROWS),
            *[" ".join(legend)] * bool(legend),
        ]


def list_action_columns(game: Game) -> list[str]:
    """A column name for each action of each player."""
    return [f"{name}: {label}" for name, labels in zip(game.players, game.actions) for label in labels]


def list_player_columns(game: Game) -> list[str]:
    """A column name for each player's policy."""
    return [f"{name}: {', '.join(labels)}" for name, labels in zip(game.players, game.actions)]


def format_policy(policy: np.ndarray) -> str:
    return f"({', '.join(f'{value:.4g}' for value in policy)})"


def _format_eigenvalues(eigenvalues: np.ndarray) -> str:
    """Each conjugate pair appears once, as `a ± bi`."""
    upper_half_plane = [value for value in eigenvalues if value.imag >= 0]
    return ", ".join(f"{value.real + 0:.4g}" + f" ± {value.imag:.4g}i" * bool(value.imag) for value in upper_half_plane)
