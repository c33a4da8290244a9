"""The result types of `find_nash`."""

import functools
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from jaxtyping import Float, Int

from jaxlearn.core.display import Displayable, Table
from jaxlearn.core.game import Game
from jaxlearn.equilibrium.result import MAX_DISPLAYED_ROWS, format_policy, list_action_columns, list_player_columns
from jaxlearn.equilibrium.vertex_pairs import Polytopes
from jaxlearn.models.linear_rules import compute_expected_payoffs

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True, eq=False, repr=False)
class NashEquilibrium:
    """A Nash equilibrium.

    Attributes:
        policy: Each player's probability of each action.
        payoffs: Each player's expected payoff.
        component: The index of its connected set of equilibria, or `None` if the list is incomplete.
        isolated: Whether it is alone in that set, or `None` if the list is incomplete.
    """

    policy: tuple[np.ndarray, ...]
    payoffs: np.ndarray
    component: int | None
    isolated: bool | None

    def to_dict(self) -> dict[str, object]:
        """The equilibrium as built-in types."""
        return vars(self) | {"policy": [policy.tolist() for policy in self.policy], "payoffs": self.payoffs.tolist()}

    def __repr__(self) -> str:
        return f"NashEquilibrium({' '.join(map(format_policy, self.policy))})"


class NashEquilibria(Displayable, list[NashEquilibrium]):
    """A list of Nash equilibria, which prints as a table. `complete` is true if it holds every extreme equilibrium."""

    def __init__(
        self,
        game: Game,
        policies: Sequence[Float[np.ndarray, "points actions"]],
        is_symmetric: bool,
        component_labels: Int[np.ndarray, " points"] | None = None,
        compute_subsets: Callable[[], list[Polytopes]] = list,
    ) -> None:
        self.game = game
        self.complete = component_labels is not None
        self._is_symmetric = is_symmetric
        self._compute_subsets = compute_subsets
        payoffs = np.column_stack(
            [
                (compute_expected_payoffs(table, policies, player) * policies[player]).sum(1)
                for player, table in enumerate(game.payoffs)
            ]
        )
        labels = [] if component_labels is None else component_labels.tolist()
        component_sizes = Counter(labels)
        component_indices: dict[int, int] = {}
        for index in np.lexsort(np.hstack(policies).T[::-1]):
            component = component_indices.setdefault(labels[index], len(component_indices)) if labels else None
            is_isolated = component_sizes[labels[index]] == 1 if labels else None
            policy = tuple(player_policies[index] for player_policies in policies)
            self.append(NashEquilibrium(policy, payoffs[index], component, is_isolated))

    @functools.cached_property
    def subsets(self) -> list[Polytopes]:
        """The maximal convex continua of a complete list, as an array of shape (vertices, actions) for each player.

        Any mixtures of each player's rows form an equilibrium. For one population, both players use the same mixture.
        """
        return self._compute_subsets()

    def to_dict(self) -> dict[str, object]:
        """`complete` and the points, as built-in types."""
        return {"complete": self.complete, "points": [point.to_dict() for point in self]}

    def to_pandas(self) -> "pd.DataFrame":
        """One row per point: the probabilities, the payoffs, `component`, `isolated`, and the list's `complete`."""
        import pandas as pd

        payoff_columns = [f"payoff to {name}" for name in self.game.players]
        columns = [*list_action_columns(self.game), *payoff_columns, "component", "isolated", "complete"]
        rows = [
            [*np.concatenate(point.policy), *point.payoffs, point.component, point.isolated, self.complete]
            for point in self
        ]
        return pd.DataFrame(rows, columns=columns)

    def report(self) -> list[str | Table]:
        if not self:
            return ["There is no pure Nash equilibrium. Mixed ones exist, but are computed only for two players."]
        subject = f"{'symmetric ' * self._is_symmetric}Nash equilibria"
        header = [*list_player_columns(self.game), "payoffs"]
        rows = [[*map(format_policy, point.policy), format_policy(point.payoffs)] for point in self]
        if not self.complete:
            title = f"Some {subject}, including every pure one; mixed ones may be missing:"
        elif all(point.isolated for point in self):
            title = f"All {subject}:"
        else:
            title = f"All extreme {subject}. Those that share a component are joined by a continuum of equilibria:"
            header.append("component")
            rows = [[*row, str(point.component)] for row, point in zip(rows, self)]
        return [title, Table(header, rows, MAX_DISPLAYED_ROWS)]
