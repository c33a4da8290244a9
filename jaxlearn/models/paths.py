"""The result type for recorded trajectories, from simulation or from the ODE."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import jax
import numpy as np

from jaxlearn.core.arrays import is_traced
from jaxlearn.core.display import Displayable, Table, format_cell, get_evenly_spaced_indices
from jaxlearn.core.game_report import format_player_name
from jaxlearn.core.rule import State
from jaxlearn.models.labels import get_game_coordinates, stack_players
from jaxlearn.models.model import Model
from jaxlearn.models.provenance import build_provenance, format_model_lines, to_netcdf_attributes

if TYPE_CHECKING:
    import pandas as pd
    import xarray as xr

MAX_REPORT_ROUNDS = 6
MAX_REPORT_COLUMNS = 6
RUN_ARRAY_NAMES = ("environment_state", "stop_round", "start_round")


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Paths(Displayable):
    """Each run at each recorded round, as NumPy arrays with one entry for each player.

    Attributes:
        model: The model that was run.
        rounds: The recorded rounds, of shape (times,).
        policy: `policy[player]` has shape (runs, times, actions): the probabilities after that round.
        actions: If recorded, `actions[player]` has shape (runs, times): the index played in that round, or -1 at
            round 0 and after the run has stopped.
        payoffs: If recorded, the payoffs of those actions, or NaN where there is none.
        state: If recorded, `state[player]` is the rule's state. Each array has leading axes (runs, times).
        agents: If recorded, `agents[player]` has shape (runs, times, agents, actions): each agent's policy. Where
            one population fills every role, every player's entry is the same.
        environment_state: If the state is recorded and the model has an environment, the index of the next round's
            environment state, of shape (runs, times).
        stop_round: With `until`, the round after which each run stopped, or NaN if it did not.
        start_round: With `resume`, the number of rounds that each run had played before round 0.
        settings: The arguments `until`, `resume` and `deviation`, as JSON data.
        seed: The seed of the random draws.
        precision: `"single"` or `"double"`.
        engine: The engine that ran the job: `"xla"`, or a generated kernel on `"cuda"` or the `"host"`.
    """

    model: Model
    rounds: np.ndarray
    policy: tuple[np.ndarray, ...]
    actions: tuple[np.ndarray, ...] | None = None
    payoffs: tuple[np.ndarray, ...] | None = None
    state: tuple[State, ...] | None = None
    agents: tuple[np.ndarray, ...] | None = None
    environment_state: np.ndarray | None = None
    stop_round: np.ndarray | None = None
    start_round: np.ndarray | None = None
    settings: dict[str, object] = field(default_factory=dict)
    seed: int | None = None
    precision: str = "double"
    engine: str = "xla"

    @property
    def runs(self) -> int:
        return len(self.policy[0])

    @property
    def provenance(self) -> dict[str, Any]:
        """The seed, game, rules, parameters, engine and software versions, as JSON data."""
        settings = {"seed": self.seed, "runs": self.runs, "rounds": self.rounds[-1].item(), "precision": self.precision}
        return build_provenance(self.model, (), **settings, **self.settings, engine=self.engine)

    def count_played_rounds(self) -> np.ndarray:
        """The rounds that each run has played in all, including those before it was resumed."""
        round_counts = np.full(self.runs, self.rounds[-1])
        if self.stop_round is not None:
            round_counts = np.fmin(round_counts, self.stop_round).astype(np.int64)
        return round_counts if self.start_round is None else round_counts + self.start_round

    def to_xarray(self) -> "xr.Dataset":
        """A dataset with `policy` over (run, round, player, action), and `played`, `payoff` and states if recorded."""
        import xarray as xr

        variables: dict[str, Any] = {"policy": (("run", "round", "player", "action"), stack_players(self.policy))}
        for name, arrays in (("played", self.actions), ("payoff", self.payoffs)):
            if arrays is not None:
                variables[name] = (("run", "round", "player"), np.stack(arrays, -1))
        for name, array in self._get_state_arrays().items():
            variables[name] = (("run", "round", *(f"{name}_axis{i}" for i in range(array.ndim - 2))), array)
        variables |= {name: (("run", "round")[: array.ndim], array) for name, array in self._get_run_arrays().items()}
        if self.agents is not None:
            padded = _pad_agent_axes(self.agents)
            variables["agents"] = (("run", "round", "agent", "player", "action"), stack_players(padded))
        coordinates = {"run": np.arange(self.runs), "round": self.rounds, **get_game_coordinates(self.model.game)}
        return xr.Dataset(variables, coordinates, to_netcdf_attributes(self.provenance))

    def to_pandas(self) -> "pd.DataFrame":
        """A row for each run, round, player and action, with its `probability`.

        If recorded, `chosen` marks the action played, `payoff` is the player's payoff, and the columns `agent_*` and
        `state_*` hold each agent's probability and each entry of the state.
        """
        import pandas as pd

        game = self.model.game
        players = np.repeat(np.arange(game.n_players), game.shape)
        all_labels = [label for player_labels in game.actions for label in player_labels]
        labels = pd.Categorical(all_labels, categories=list(dict.fromkeys(all_labels)))
        # Each column broadcasts to (runs, times, actions of all players).
        columns: dict[str, Any] = {
            "run": np.arange(self.runs)[:, None, None],
            "round": self.rounds[:, None],
            "player": players,
            "action": labels.codes,
            "probability": np.concatenate(self.policy, -1),
        }
        if self.actions is not None:
            action_indices = np.concatenate([np.arange(action_count) for action_count in game.shape])
            columns["chosen"] = np.stack(self.actions, -1)[..., players] == action_indices
        if self.payoffs is not None:
            columns["payoff"] = np.stack(self.payoffs, -1)[..., players]
        if self.agents is not None:
            agent_policies = np.concatenate(_pad_agent_axes(self.agents), -1)
            columns |= {f"agent_{agent}": agent_policies[:, :, agent] for agent in range(agent_policies.shape[2])}
        for name, array in self._get_state_arrays().items():
            for index in np.ndindex(array.shape[2:]):
                columns["_".join([name, *map(str, index)])] = array[(..., *index, None)]
        columns |= {name: array.reshape(self.runs, -1, 1) for name, array in self._get_run_arrays().items()}
        shape = columns["probability"].shape
        table = pd.DataFrame(
            {name: np.broadcast_to(column, shape).flatten() for name, column in columns.items()}, copy=False
        )
        table["action"] = pd.Categorical.from_codes(table["action"], labels.categories)
        table.attrs = self.provenance
        return table

    def _get_run_arrays(self) -> dict[str, np.ndarray]:
        return {name: array for name in RUN_ARRAY_NAMES if (array := getattr(self, name)) is not None}

    def _get_state_arrays(self) -> dict[str, np.ndarray]:
        """The state's nonempty arrays, named `state_<player>` followed by their pytree path."""
        leaves = jax.tree.leaves_with_path(self.state)
        return {f"state_{format_leaf_path(path)}": leaf for path, leaf in leaves if leaf.size}

    def statistics(self, times: Iterable[int] | None = None) -> tuple[list[np.ndarray], list[np.ndarray]]:
        """Each player's mean policy over the runs and its standard deviation, of shape (times, actions).

        `times` are indices into `rounds`; by default all.
        """
        times = list(range(len(self.rounds)) if times is None else times)

        def compute_std(values: np.ndarray) -> np.ndarray:
            return values.std(0, ddof=1, dtype=float) if len(values) > 1 else np.full(values.shape[1], np.nan)

        # One round at a time, to keep the temporary arrays small.
        policies = [np.asarray(policy) for policy in self.policy]
        means = [np.array([policy[:, time].mean(0, dtype=float) for time in times]) for policy in policies]
        return means, [np.array([compute_std(policy[:, time]) for time in times]) for policy in policies]

    def format_headline(self) -> str:
        """The report's sentence on the run count and the settings."""
        headline = f"{self.runs:,} run{'s' * (self.runs != 1)}, seed {self.seed}, {self.precision} precision."
        if self.stop_round is None:
            return headline
        stop_rounds = self.stop_round[~np.isnan(self.stop_round)]
        suffix = f", after {stop_rounds.mean():,.0f} rounds on average" if len(stop_rounds) else ""
        return f"{headline} {len(stop_rounds):,} stopped{suffix}."

    def report(self) -> list[str | Table]:
        if is_traced((self.policy, self.model)):
            return [f"{type(self).__name__}, traced"]
        game = self.model.game
        times = get_evenly_spaced_indices(len(self.rounds), MAX_REPORT_ROUNDS)
        means, stds = self.statistics(times)
        columns = {
            f"{format_player_name(game.players, player)}: {label}": [
                *map(_format_estimate, means[player][:, action], stds[player][:, action])
            ]
            for player, labels in enumerate(game.actions)
            for action, label in enumerate(labels)
        }
        if len(columns) <= MAX_REPORT_COLUMNS:
            table = Table(["round", *columns], zip(self.rounds[times], *columns.values()))
        else:  # Transposed, with a column for each round.
            table = Table(
                ["round", *map(format_cell, self.rounds[times])], ([name, *row] for name, row in columns.items())
            )
        quantity = "Probability" if self.runs == 1 else "Mean probability (standard deviation)"
        caption = f"{quantity} at {len(times)} of {len(self.rounds):,} recorded rounds:"
        return [*format_model_lines(self.provenance), f"{self.format_headline()} {caption}", table]


def format_leaf_path(path: jax.tree_util.KeyPath) -> str:
    """The keys of a pytree's leaf, joined by underscores."""
    return jax.tree_util.keystr(path, simple=True, separator="_")


def _pad_agent_axes(agent_policies: tuple[np.ndarray, ...]) -> list[np.ndarray]:
    """Pad arrays of shape (runs, times, agents, actions) with NaN to the largest number of agents."""
    agent_count = max(policies.shape[2] for policies in agent_policies)
    return [
        np.pad(policies, [(0, 0), (0, 0), (0, agent_count - policies.shape[2]), (0, 0)], constant_values=np.nan)
        for policies in agent_policies
    ]


def _format_estimate(mean: float, std: float) -> str:
    return f"{mean:.4f}" if np.isnan(std) else f"{mean:.4f} ({std:.3f})"
