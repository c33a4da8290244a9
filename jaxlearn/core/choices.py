"""`Choices`: observed trials in the flat array layout that likelihoods read."""

import dataclasses
import functools
import re
from dataclasses import dataclass
from typing import TYPE_CHECKING, TypedDict

import numpy as np
from jaxtyping import Bool, Float, Int, Real, Shaped

from jaxlearn.core.display import Displayable, Table, format_label
from jaxlearn.core.environment import Environment, EnvironmentState
from jaxlearn.core.errors import InputError, make_unknown_name_error
from jaxlearn.core.game import Game
from jaxlearn.core.rule import EnvironmentView, Seat
from jaxlearn.core.stochastic_game import StochasticGame

if TYPE_CHECKING:
    import pandas as pd

MISSING = -1
"""The index that stands for an absent action, profile, group or label."""
PREVIEW_TRIAL_COUNT = 4
MAX_LISTED_LABELS = 20
FOREGONE_PREFIX = "foregone_"
READ_HINTS_KEY = "read_choices"
"""The key of the `ReadHints` in the `attrs` of the DataFrame that `Choices.to_pandas` returns."""


class ReadHints(TypedDict, total=False):
    """What `read_choices` needs, beyond the columns, to restore the `Choices` that a DataFrame came from.

    Attributes:
        has_blocks: Use the `block` column.
        has_groups: Use the `group` column.
        has_roles: The `role` column holds zero-based player indices.
        actions: The order of the actions, for data without a game.
    """

    has_blocks: bool
    has_groups: bool
    has_roles: bool
    actions: list[str]


@dataclass(frozen=True, eq=False)
class Setting:
    """The decision problem that a subject faces: one role in a game, or a task with no game.

    Attributes:
        game: The game, or `None` if the data were read without one.
        role: The subject's player index.
        actions: The labels of the subject's actions.
        others: The action labels of each other player, in player order.
        payoffs: If `has_table`, the subject's payoffs, indexed by its action and then by the others' actions.
            Otherwise an array of shape (actions, levels) whose rows all list the payoffs that can occur.
    """

    game: Game | None
    role: int
    actions: tuple[str, ...]
    others: tuple[tuple[str, ...], ...]
    payoffs: Float[np.ndarray, "actions ..."]

    @classmethod
    def from_game(cls, game: Game, role: int) -> "Setting":
        require_stateless_game(game)
        other_actions = game.actions[:role] + game.actions[role + 1 :]
        payoffs = np.moveaxis(np.asarray(game.payoffs[role]), role, 0)
        if (bounds := game.payoff_range(role)) is not None:
            levels = np.array([float(bound) for bound in bounds])
            phase_payoffs = np.unique([tables[role] for tables in game.all_payoffs])
            # Without noise, the bounds are payoffs of some phase, and the phases list every possible payoff.
            if np.isin(levels, phase_payoffs).all():
                levels = np.union1d(levels, phase_payoffs)
            payoffs = np.tile(levels, (len(payoffs), 1))
        return cls(game, role, game.actions[role], other_actions, payoffs)

    @functools.cached_property
    def has_table(self) -> bool:
        """Whether the action profile determines the payoff. False with no game, or a noisy or changing one."""
        return self.game is not None and self.game.payoff_range(self.role) is None

    @property
    def shape(self) -> tuple[int, ...]:
        """The number of actions of the subject, and then of each other player."""
        return (len(self.actions), *map(len, self.others))

    @property
    def payoff_matrix(self) -> Float[np.ndarray, "actions profiles"]:
        """If `has_table`, the payoffs indexed by `Choices.action` and `Choices.others`."""
        return self.payoffs.reshape(len(self.actions), -1)

    @functools.cached_property
    def seat(self) -> Seat:
        """The `Seat` that a rule is given, with a uniform initial policy."""
        uniform_policy = np.full(len(self.actions), 1 / len(self.actions))
        # Without a table, only the view has the other players' numbers of actions.
        view = EnvironmentView(Environment(self.shape), EnvironmentState(0, 0, ()))
        return Seat(self.payoffs, uniform_policy, view=view)  # type: ignore[arg-type]


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Choices(Displayable):
    """The actions and outcomes of subjects' trials, as `read_choices` returns them.

    A trial sequence is one subject's trials in one block and role, in order of round. A learner's state is reset at
    the start of each sequence. Sequence `i` is the slice `first[i] : first[i] + length[i]` of the per-trial arrays,
    which can also hold trials that belong to no sequence, for example after `select`.

    Attributes:
        subjects: The subjects' labels, sorted.
        settings: The distinct combinations of role and game.
        first: The index of each trial sequence's first trial. `length`, `subject` and `setting` are also per sequence.
        labels: Each trial sequence's block, role, treatment and session, where the data have them.
        round: Each trial's round.
        action: The index of each trial's action, or -1 for a missed trial.
        payoff: Each trial's payoff, or NaN if unknown.
        others: The flat index of the other players' action profile, the last player varying fastest, or -1.
        foregone: If recorded, the payoff that each action would have earned in each trial.
        group: If recorded, an identifier shared only by the trials that were played together, or -1.
    """

    subjects: Shaped[np.ndarray, " subjects"]
    settings: tuple[Setting, ...]
    first: Int[np.ndarray, " sequences"]
    length: Int[np.ndarray, " sequences"]
    subject: Int[np.ndarray, " sequences"]
    setting: Int[np.ndarray, " sequences"]
    labels: dict[str, Shaped[np.ndarray, " sequences"]]
    round: Real[np.ndarray, " trials"]
    action: Int[np.ndarray, " trials"]
    payoff: Float[np.ndarray, " trials"]
    others: Int[np.ndarray, " trials"]
    foregone: Float[np.ndarray, "trials actions"] | None = None
    group: Int[np.ndarray, " trials"] | None = None

    @property
    def actions(self) -> tuple[str, ...]:
        """The distinct action labels of all roles."""
        return tuple(dict.fromkeys(label for setting in self.settings for label in setting.actions))

    @property
    def n_trials(self) -> int:
        """The number of trials with a choice."""
        return int(self.count_per_sequence(self.action != MISSING).sum())

    @property
    def n_missed(self) -> int:
        """The number of trials without a choice."""
        return int(self.length.sum()) - self.n_trials

    def count_per_sequence(self, trial_mask: Bool[np.ndarray, " trials"]) -> Int[np.ndarray, " sequences"]:
        """The number of true entries of `trial_mask` in each trial sequence."""
        prefix_sums = np.concatenate([np.zeros(1, np.int32), np.cumsum(trial_mask, dtype=np.int32)])
        return (prefix_sums[self.first + self.length] - prefix_sums[self.first]).astype(np.int64)

    def enumerate_trials(self) -> tuple[Int[np.ndarray, " rows"], Int[np.ndarray, " rows"]]:
        """For each trial of each sequence, the sequence's index and the trial's index in the per-trial arrays."""
        return concatenate_ranges(self.first, self.length)

    def build_observed_seat(self, setting_index: int) -> Seat:
        """A setting's seat. In a noisy game its payoffs include those observed, where a rule can have kinks."""
        setting = self.settings[setting_index]
        if setting.game is None or setting.has_table:
            return setting.seat
        sequence_index, trial_index = self.enumerate_trials()
        is_observed = (self.setting[sequence_index] == setting_index) & (self.action[trial_index] != MISSING)
        observed_payoffs = self.payoff[trial_index[is_observed]]
        levels = np.union1d(setting.payoffs, observed_payoffs[~np.isnan(observed_payoffs)])
        return dataclasses.replace(setting, payoffs=np.broadcast_to(levels, (len(setting.actions), len(levels)))).seat

    def group_sequences(self, by: str | None) -> tuple[Shaped[np.ndarray, " groups"], Int[np.ndarray, " sequences"]]:
        """The sorted distinct labels of `by`, and the index of each sequence's label among them.

        `by` is `"subject"`, a key of `labels`, or `None` for one group of all sequences.
        """
        if by is None:
            return np.array(["all"]), np.zeros(len(self.first), int)
        if by == "subject":
            return self.subjects, self.subject
        if by not in self.labels:
            raise make_unknown_name_error("grouping", by, ["subject", *self.labels])
        if self.labels[by].dtype == object and any(label is None for label in self.labels[by]):
            raise InputError(f"The {by} changes within a subject's trials. Read the data with block={by!r}.")
        group_labels, group_index = np.unique(self.labels[by], return_inverse=True)
        if by == "block" and group_labels.dtype == object:
            # Callers take the order of blocks as chronological, so "match 2" must precede "match 10".
            order = np.array(
                sorted(range(len(group_labels)), key=lambda i: _get_natural_sort_key(group_labels[i])), int
            )
            return group_labels[order], np.argsort(order)[group_index]
        return group_labels, group_index

    def select(self, **wanted: object) -> "Choices":
        """The subset with the given labels, as in `select(treatment="fixed")` or `select(subject=[1, 2])`."""
        is_selected = np.ones(len(self.first), bool)
        for by, value in wanted.items():
            group_labels, group_index = self.group_sequences(by)
            selected_labels = np.atleast_1d(np.asarray(value, object))
            if unknown_labels := set(selected_labels) - set(group_labels):
                raise make_unknown_name_error(
                    by, unknown_labels.pop(), map(repr, group_labels[:MAX_LISTED_LABELS].tolist())
                )
            is_selected &= np.isin(group_labels, selected_labels.astype(group_labels.dtype))[group_index]
        if not is_selected.any():
            raise InputError(f"No trials have {wanted}.")
        used_subjects, subject_index = np.unique(self.subject[is_selected], return_inverse=True)
        used_settings, setting_index = np.unique(self.setting[is_selected], return_inverse=True)
        return dataclasses.replace(
            self,
            subjects=self.subjects[used_subjects],
            settings=tuple(self.settings[index] for index in used_settings),
            first=self.first[is_selected],
            length=self.length[is_selected],
            subject=subject_index,
            setting=setting_index,
            labels={name: values[is_selected] for name, values in self.labels.items()},
        )

    def to_pandas(self) -> "pd.DataFrame":
        """A DataFrame with one row per trial, which `read_choices` reads back."""
        import pandas as pd

        sequence_index, trial_index = self.enumerate_trials()
        setting_index = self.setting[sequence_index]
        columns = {
            "subject": self.subjects[self.subject[sequence_index]],
            "round": self.round[trial_index],
            **self._build_action_columns(setting_index, trial_index),
            "payoff": self.payoff[trial_index],
            **self._build_foregone_columns(setting_index, trial_index),
            **{name: values[sequence_index] for name, values in self.labels.items()},
        }
        if self.group is not None:
            columns["group"] = pd.Series(self.group[trial_index]).mask(self.group[trial_index] == MISSING)
        frame = pd.DataFrame(columns)
        if hints := self._build_read_hints():
            frame.attrs[READ_HINTS_KEY] = hints
        return frame

    def _build_action_columns(
        self, setting_index: Int[np.ndarray, " rows"], trial_index: Int[np.ndarray, " rows"]
    ) -> dict[str, np.ndarray]:
        """The action labels of the subject and of each opponent, with `None` where unknown."""
        opponent_count = max(len(setting.others) for setting in self.settings)
        opponent_columns = [f"opponent_action_{number}" for number in range(1, opponent_count + 1)]
        if opponent_count == 1:
            opponent_columns = ["opponent_action"]
        columns = {name: np.full(len(trial_index), None, object) for name in ["action", *opponent_columns]}
        for index, setting in enumerate(self.settings):
            row_mask = setting_index == index
            # MISSING is -1, so it selects the appended None.
            columns["action"][row_mask] = np.array([*setting.actions, None], object)[self.action[trial_index[row_mask]]]
            row_mask &= self.others[trial_index] != MISSING
            if setting.others:
                opponent_actions = np.unravel_index(self.others[trial_index[row_mask]], setting.shape[1:])
                for name, labels, action_index in zip(opponent_columns, setting.others, opponent_actions):
                    columns[name][row_mask] = np.array(labels, object)[action_index]
        return columns

    def _build_foregone_columns(
        self, setting_index: Int[np.ndarray, " rows"], trial_index: Int[np.ndarray, " rows"]
    ) -> dict[str, np.ndarray]:
        """One column per action label, with NaN in the rows whose role lacks that action."""
        if self.foregone is None:
            return {}
        columns = {FOREGONE_PREFIX + label: np.full(len(trial_index), np.nan) for label in self.actions}
        for index, setting in enumerate(self.settings):
            row_mask = setting_index == index
            for label, payoffs in zip(setting.actions, self.foregone[trial_index[row_mask]].T):
                columns[FOREGONE_PREFIX + label][row_mask] = payoffs
        return columns

    def _build_read_hints(self) -> ReadHints:
        hints = ReadHints()
        if "block" in self.labels:
            hints["has_blocks"] = True
        if self.group is not None:
            hints["has_groups"] = True
        game = self.settings[0].game
        if game is None:
            hints["actions"] = list(self.actions)
            return hints
        roles = np.array([setting.role for setting in self.settings])[self.setting]
        has_role_switches = len(np.unique(self.subject * (roles.max() + 1) + roles)) > len(np.unique(self.subject))
        if np.array_equal(self.labels.get("role", []), roles) and (
            has_role_switches or not all(is_symmetric(setting.game or game) for setting in self.settings)
        ):
            hints["has_roles"] = True
        return hints

    @property
    def format_headline(self) -> str:
        """A one-line summary, such as `2 subjects, 2 choices of L/R, 1 missed`."""
        missed = f", {self.n_missed:,} missed" if self.n_missed else ""
        subjects = f"{len(self.subjects):,} subject{'s' * (len(self.subjects) > 1)}"
        return f"{subjects}, {self.n_trials:,} choices of {'/'.join(self.actions)}{missed}"

    def report(self) -> list[str | Table]:
        """The headline, and the first `PREVIEW_TRIAL_COUNT` trials as parsed."""
        preceding_trial_counts = np.cumsum(self.length) - self.length
        preview_lengths = np.clip(PREVIEW_TRIAL_COUNT - preceding_trial_counts, 0, self.length)
        preview = dataclasses.replace(self, length=preview_lengths, group=None).to_pandas().dropna(axis=1, how="all")
        preview["round"] = preview["round"].map(format_label)
        rows = preview.astype(object).where(preview.notna(), "-").itertuples(index=False)
        return [self.format_headline, Table(preview.columns, rows, excerpt=True)]


def _get_natural_sort_key(label: object) -> list[str | int]:
    """A sort key that compares runs of digits as integers."""
    return [int(part) if index % 2 else part for index, part in enumerate(re.split(r"(\d+)", str(label)))]


def concatenate_ranges(
    starts: Int[np.ndarray, " ranges"], lengths: Int[np.ndarray, " ranges"]
) -> tuple[Int[np.ndarray, " elements"], Int[np.ndarray, " elements"]]:
    """Concatenate `range(start, start + length)` for each pair. Returns each element's range index and its value.

    Example:
        >>> concatenate_ranges(np.array([5, 0]), np.array([2, 1]))
        (array([0, 0, 1]), array([5, 6, 0]))
    """
    range_index = np.repeat(np.arange(len(starts)), lengths)
    output_starts = np.cumsum(lengths) - lengths
    return range_index, np.arange(len(range_index)) + (starts - output_starts)[range_index]


def require_choices(data: object) -> Choices:
    """Return `data`, or raise `InputError` if it is not a `Choices`."""
    if not isinstance(data, Choices):
        raise InputError(f"Expected the result of read_choices, not a {type(data).__name__}. Call read_choices first.")
    return data


def require_stateless_game(game: Game) -> None:
    """Raise `InputError` for a `StochasticGame`, whose state `Choices` cannot record."""
    if isinstance(game, StochasticGame):
        raise InputError(
            "Choice data do not record the state of a StochasticGame, so a likelihood cannot replay it. "
            "Use a game without states; rules with memory are supported there."
        )


def is_symmetric(game: Game) -> bool:
    """Whether every role has the same actions and the same mean payoffs, in every phase."""
    return len(set(game.actions)) == 1 and all(
        np.array_equal(np.moveaxis(np.asarray(table), role, 0), tables[0])
        for tables in game.all_payoffs
        for role, table in enumerate(tables)
    )
