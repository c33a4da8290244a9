"""`simulate_fitted`: simulate the fitted learners without conditioning on the observed choices."""

import numpy as np

from jaxlearn.core.choices import MISSING, Choices, is_symmetric
from jaxlearn.core.errors import InputError, truncate_repr, validate_integer
from jaxlearn.core.game import Game
from jaxlearn.core.parameters import replace_rule_parameters
from jaxlearn.core.rule import Rule
from jaxlearn.fitting.inference.grouping import combine_indices, get_sequence_roles, list_labels
from jaxlearn.fitting.result import Fit
from jaxlearn.models.match import Match
from jaxlearn.studies.matching import MatchingProtocol, find_matching_protocol, get_label_indices
from jaxlearn.studies.schedule import build_design, draw_schedule, resize_pools, sample_pools
from jaxlearn.studies.subjects import MAX_INT64_SEED, MAX_TRIALS, simulate_schedule, validate_round_count


def simulate_fitted(
    fit: Fit, subjects: int = 1000, *, rematch: bool | None = None, opponent: Rule | None = None, seed: int = 0
) -> Choices:
    """Simulate the fitted learners playing the data's game with one another, under the data's matching protocol.

    Each learner takes the estimates of a random subject in its role and treatment, or a draw from the population of a
    hierarchical fit. It observes none of the data's choices, and plays as many rounds as the longest block has.

    Args:
        fit: A fit to data with one game.
        subjects: The minimum number of learners. Pools of subjects who met one another are simulated whole.
        rematch: By default, the data's matching protocol. `False` keeps groups fixed, and `True` draws new groups in
            each round from all the learners of a treatment.
        opponent: The rule of the roles that have no subjects; each learner keeps its opponent unless `rematch` is
            `True`. In a symmetric game, the default is the subjects' rule.
        seed: The random seed.
    """
    if not isinstance(fit, Fit):
        raise InputError(f"fit must be the result of fit, or one of a comparison's fits, not {truncate_repr(fit)}.")
    fit.require_same_code()
    seed = validate_integer("seed", seed, 0, MAX_INT64_SEED)
    rng = np.random.default_rng(seed)
    data = fit.data
    game = data.settings[0].game
    if game is None or any(setting.game is not game for setting in data.settings):
        raise InputError("fit.data must have exactly one game. Pass game to read_choices, or fit data.select(...).")
    sequence_roles = get_sequence_roles(data)
    role_players = _assign_players(game, np.unique(sequence_roles).tolist(), opponent)
    player_roles = {player: role for role, players in role_players.items() for player in players}
    match_count = -(-validate_integer("subjects", subjects, 1, MAX_TRIALS) // len(player_roles))
    round_count = validate_round_count(data.length.max(), match_count * len(player_roles))

    # A learner takes its estimates from a trial sequence in the same stratum, which these labels define.
    labels = ["treatment", *(label for label in list_labels(fit.by) if label not in ("subject", "role"))]
    strata = combine_indices(*(get_label_indices(data, label) for label in labels))
    if rematch is None and opponent is None and game.n_players > 1:
        protocol = find_matching_protocol(data)
    else:
        protocol = MatchingProtocol(strata, np.full(len(strata), bool(rematch)))
    design = build_design(protocol, sequence_roles, role_players, rng)
    design = (resize_pools if rematch else sample_pools)(design, match_count, rng)
    recorded_groups = None
    if protocol.recorded_groups is not None:
        recorded_groups = {
            player: np.where(design.is_padding[player], MISSING, protocol.recorded_groups[:, sequence_indices])
            for player, sequence_indices in design.sequence_indices.items()
        }
    opponent_populations = [(player,) for player in range(game.n_players) if player not in player_roles]
    populations = (*role_players.values(), *opponent_populations)
    schedule = draw_schedule(design.pool_indices, populations, round_count, rng, recorded_groups)

    rules = {} if opponent is None else dict.fromkeys(range(game.n_players), opponent)
    match_values: dict[str, np.ndarray] = {}
    for player, role in player_roles.items():
        parameters = _draw_parameters(fit, role, strata, design.sequence_indices[player], rng)
        match_values |= {f"{player}.{name}": column for name, column in parameters.items()}
        # The rule's initial values of its free parameters may be invalid in this game, so use the first learner's.
        rules[player] = replace_rule_parameters(
            fit.problem.rules[role], {name: column[0] for name, column in parameters.items()}
        )
    model = Match(game, [rules[player] for player in range(game.n_players)])
    return simulate_schedule(model, sorted(player_roles), match_values, schedule, round_count, seed)


def _assign_players(game: Game, roles: list[int], opponent: Rule | None) -> dict[int, tuple[int, ...]]:
    """Return, for each of the data's `roles`, the players whose seats its learners take."""
    absent_players = [player for player in range(game.n_players) if player not in roles]
    role_players: dict[int, tuple[int, ...]] = {role: (role,) for role in roles}
    if opponent is not None and not absent_players:
        raise InputError("opponent plays the roles that have no subjects, but the data have subjects in every role.")
    if opponent is None and absent_players:
        if not is_symmetric(game):
            raise InputError(f"The data have no subjects in roles {absent_players}, so pass their rule as opponent.")
        role_players[roles[0]] = tuple(sorted([roles[0], *absent_players]))
    return role_players


def _draw_parameters(
    fit: Fit, role: int, strata: np.ndarray, sequence_indices: np.ndarray, rng: np.random.Generator
) -> dict[str, np.ndarray]:
    """Draw the start and free parameters of a learner in `role` from the stratum of each of `sequence_indices`."""
    if fit.hierarchy is not None:
        return fit.problem.get_role_parameters(role, fit.hierarchy.sample_values(len(sequence_indices), rng))
    role_values = fit.values_for(role)
    role_strata = strata[get_sequence_roles(fit.data) == role]
    is_estimated = np.ones(len(role_strata), bool)
    for column in role_values.values():
        is_estimated &= np.isfinite(column).reshape(len(column), -1).all(1)
    if not is_estimated.any():
        raise InputError(f"The fit has no estimate for role {role}, so it cannot be simulated.")
    # Each learner draws from the slice `start:stop` of the candidates, which are sorted by stratum.
    candidates = np.flatnonzero(is_estimated)[np.argsort(role_strata[is_estimated], kind="stable")]
    start = np.searchsorted(role_strata[candidates], strata[sequence_indices], "left")
    stop = np.searchsorted(role_strata[candidates], strata[sequence_indices], "right")
    # If the stratum has no estimate, the slice is the whole role.
    start, stop = np.where(start < stop, [start, stop], [[0], [len(candidates)]])
    drawn_indices = candidates[rng.integers(start, stop)]
    return {name: column[drawn_indices] for name, column in role_values.items()}
