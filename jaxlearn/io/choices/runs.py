"""Convert simulated runs to `Choices`."""

from collections.abc import Mapping, Sequence

import equinox as eqx
import numpy as np
from jaxtyping import Float, Int

from jaxlearn.core.choices import Choices, Setting
from jaxlearn.core.errors import InputError
from jaxlearn.core.game import Game
from jaxlearn.models.learners import get_learner_indices
from jaxlearn.models.match import Match
from jaxlearn.models.paths import Paths

type RunPayoffs = Float[np.ndarray, "runs rounds"]


def convert_paths_to_choices(paths: Paths, game: object, passed_arguments: Sequence[str]) -> Choices:
    """One subject per learner and run. A `Fixed` player is not a subject.

    `game` and the names in `passed_arguments` are what the caller passed to `read_choices`. They would have no effect,
    so any argument other than the runs' game is an error.
    """
    if not isinstance(paths.model, Match):
        raise InputError(
            "Only the runs of a Match record each learner's actions. For new partners each round, use "
            "simulate_choices(..., rematch=True)."
        )
    if passed_arguments or not (game is None or eqx.tree_equal(game, paths.model.game)):
        raise InputError(
            f"Simulated runs determine the game and the columns, so leave out {(passed_arguments or ['game'])[0]}. To "
            "change them, read the table from read_choices(runs).to_pandas()."
        )
    if paths.stop_round is not None and (paths.stop_round < paths.rounds[-1]).any():
        raise InputError("Some runs stopped before the last round, and made no later choices. Simulate without until.")
    is_played = paths.rounds > 0  # Round 0 is the initial state.
    expected_rounds = np.arange(1, max(int(is_played.sum()), 1) + 1)
    if paths.actions is None or not np.array_equal(paths.rounds[is_played], expected_rounds):
        raise InputError("Choices need every round's actions. Simulate with every=1 and record='actions'.")
    payoffs = None
    if paths.model.game.payoff_range(0) is not None:
        if paths.payoffs is None:
            raise InputError("This game's payoffs vary, so simulate with record=['actions', 'payoffs'].")
        payoffs = [player_payoffs[:, is_played] for player_payoffs in paths.payoffs]
    profiles = np.stack([actions[:, is_played] for actions in paths.actions])
    return convert_profiles_to_choices(
        paths.model.game, dict.fromkeys(get_learner_indices(paths.model), profiles), payoffs
    )


def convert_profiles_to_choices(
    game: Game,
    profiles_by_role: Mapping[int, Int[np.ndarray, "players runs rounds"]],
    payoffs_by_role: Sequence[RunPayoffs] | Mapping[int, RunPayoffs] | None = None,
) -> Choices:
    """One subject per role and run, numbered with the role varying fastest. Each run is a session.

    Args:
        game: The game that was played.
        profiles_by_role: For each role that has subjects, all players' actions in the rounds of those subjects.
        payoffs_by_role: Each role's payoffs. They are required if the actions do not determine them.
    """
    settings = tuple(Setting.from_game(game, role) for role in profiles_by_role)
    actions = []
    others = []
    payoffs = []
    for setting, (role, profiles) in zip(settings, profiles_by_role.items()):
        actions.append(profiles[role].astype(np.int32))
        other_actions = [profiles[player] for player in range(game.n_players) if player != role]
        other_profiles = np.ravel_multi_index(other_actions, setting.shape[1:]) if other_actions else 0 * profiles[role]
        others.append(np.asarray(other_profiles, np.int32))
        if setting.has_table:
            role_payoffs = np.asarray(game.payoffs[role], float)[tuple(profiles)]
        else:
            assert payoffs_by_role is not None
            role_payoffs = np.asarray(payoffs_by_role[role], float)
        payoffs.append(role_payoffs.clip(setting.payoffs.min(), setting.payoffs.max()))
    run_count, round_count = actions[0].shape
    subject_count = run_count * len(settings)
    subject_index = np.arange(subject_count)
    return Choices(
        subjects=np.arange(subject_count),
        settings=settings,
        first=subject_index * round_count,
        length=np.full(subject_count, round_count),
        subject=subject_index,
        setting=subject_index % len(settings),
        labels={"role": np.tile(list(profiles_by_role), run_count), "session": subject_index // len(settings)},
        round=np.tile(np.arange(1, round_count + 1, dtype=np.int32), subject_count),
        action=np.stack(actions, 1).ravel(),
        others=np.stack(others, 1).ravel(),
        payoff=np.stack(payoffs, 1).ravel(),
    )
