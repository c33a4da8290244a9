"""Build a `LongRun` from absorption probabilities, times and stationary distributions."""

import math
import sys
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from jaxlearn.core.game import Game
from jaxlearn.markov.absorption import AbsorptionSolution, classify_settling_time, find_frozen_edges
from jaxlearn.markov.chain import Chain
from jaxlearn.markov.classification import FaceClassification
from jaxlearn.markov.faces import Face, find_deterministic_actions, get_center
from jaxlearn.markov.result import LongRun, LongRunStatistics
from jaxlearn.markov.stationary import StationaryDistribution
from jaxlearn.markov.zero_stimulus import Finiteness

LOG_MAX_FLOAT = math.log(sys.float_info.max)
MIN_REPORTED_TIME_FLOOR = 1e3


class PolicyMoments(NamedTuple):
    """Each player's mean and standard deviation of the policy over runs, or their errors."""

    mean: tuple[np.ndarray, ...]
    std: tuple[np.ndarray, ...]


def build_absorbing_result(
    chain: Chain,
    game: Game,
    faces: FaceClassification,
    solution: AbsorptionSolution,
    solve_face: Callable[[Face], StationaryDistribution],
) -> LongRun:
    """The result for runs that converge to `faces.reachable`. `solve_face` gives the distribution on a face."""
    distributions = [solve_face(face) for face in faces.reachable]
    for edge_index, (face, player) in enumerate(find_frozen_edges(chain, faces).items()):
        face_index = faces.reachable.index(face)
        distributions[face_index] = _build_frozen_distribution(chain, face, player, solution, face_index, edge_index)
    moments, moment_errors = _compute_mixture_moments(
        chain, distributions, solution.probabilities, solution.probability_errors
    )
    time = math.nan if _is_overflow(solution.log_time) else math.exp(solution.log_time)
    time_error = 0.0 if time == math.inf else time * solution.log_time_error

    actions = [find_deterministic_actions(chain, face) for face in faces.reachable]
    values = _build_statistics(game, actions, solution.probabilities, time, solution.log_time, moments)
    errors = _build_statistics(
        game, actions, solution.probability_errors, time_error, solution.log_time_error, moment_errors
    )
    if values.trap_edges:
        values = replace(values, lock_in_time=math.inf, log_lock_in_time=math.inf)
        errors = replace(errors, lock_in_time=0.0, log_lock_in_time=0.0)
    return LongRun(
        **vars(values),
        error=errors,
        log_time_floor=solution.log_time_floor,
        nodes=solution.node_counts,
        reason=_explain_infinite_time(chain, game, faces, has_trap_edge=bool(values.trap_edges)),
        notes=_explain_missing_values(solution, classify_settling_time(chain, faces), moments),
        game=game,
    )


def build_ergodic_result(chain: Chain, game: Game, distribution: StationaryDistribution) -> LongRun:
    moments, moment_errors = _compute_mixture_moments(chain, [distribution], np.ones(1), np.zeros(1))
    values, errors = _build_non_absorbing_statistics(moments, moment_errors)
    values = replace(values, stationary_mean=tuple(distribution.mean), stationary_covariance=distribution.covariance)
    errors = replace(
        errors, stationary_mean=tuple(distribution.mean_error), stationary_covariance=distribution.covariance_error
    )
    note = "No grid resolves the stationary law: the steps are too small, or play switches too rarely."
    return LongRun(
        **vars(values),
        error=errors,
        nodes=distribution.node_counts,
        reason="Runs never lock in: play has one stationary law.",
        notes=(note,) if np.isnan(distribution.mean).any() else (),
        game=game,
        law=distribution,
    )


def build_non_ergodic_result(chain: Chain, game: Game, faces: FaceClassification, slow_faces: list[Face]) -> LongRun:
    """The result if no face absorbs, but the mean waiting time at `slow_faces` is or may be infinite."""
    unknown = (np.full(2, math.nan),) * 2
    values, errors = _build_non_absorbing_statistics(PolicyMoments(unknown, unknown), PolicyMoments(unknown, unknown))
    labels = _format_faces(chain, game, slow_faces)
    claim = "The pauses' mean is infinite, so play has no" if faces.infinite_wait else "Play may have no"
    return LongRun(
        **vars(values),
        error=errors,
        reason=f"Runs never lock in. A stimulus of zero makes them pause near {labels}.",
        notes=(f"{claim} stationary law, and the mean policy is not given.",),
        game=game,
    )


def _build_statistics(
    game: Game, actions: list[Face], probabilities: np.ndarray, time: float, log_time: float, moments: PolicyMoments
) -> LongRunStatistics:
    """Label each face's probability by its deterministic `actions`: as an outcome if both players have one."""
    absorption: dict[tuple[str, ...], float] = {}
    trap_edges = {}
    for face_actions, probability in zip(actions, probabilities.tolist()):
        labels = {
            player: game.actions[player][action] for player, action in enumerate(face_actions) if action is not None
        }
        if len(labels) == 2:
            absorption[tuple(labels.values())] = probability
        else:
            trap_edges[labels.popitem()] = probability
    return LongRunStatistics(absorption, trap_edges, time, log_time, time, *moments)


def _build_non_absorbing_statistics(
    moments: PolicyMoments, moment_errors: PolicyMoments
) -> tuple[LongRunStatistics, LongRunStatistics]:
    """The values and the errors if every time is infinite."""
    return (
        LongRunStatistics({}, {}, math.inf, math.inf, math.inf, *moments),
        LongRunStatistics({}, {}, 0.0, 0.0, 0.0, *moment_errors),
    )


def _build_frozen_distribution(
    chain: Chain, face: Face, player: int, solution: AbsorptionSolution, face_index: int, edge_index: int
) -> StationaryDistribution:
    """The moments of the final state, conditional on absorption on an edge where `player` stops learning."""
    mean = get_center(face)
    covariance, mean_error, covariance_error = np.zeros((3, 2, 2))
    if probability := solution.probabilities[face_index]:
        first, second = (solution.frozen_moments[edge_index] / probability).clip(0, 1)
        errors = solution.frozen_moment_errors[edge_index] + solution.probability_errors[face_index]
        first_error, second_error = errors / probability
        mean[player] = first, 1 - first
        mean_error[player] = first_error
        covariance[player, player] = max(second - first**2, 0)
        covariance_error[player, player] = second_error + 2 * first_error
    return StationaryDistribution(chain, mean, covariance, mean_error, covariance_error)


def _compute_mixture_moments(
    chain: Chain, components: Sequence[StationaryDistribution], weights: np.ndarray, weight_errors: np.ndarray
) -> tuple[PolicyMoments, PolicyMoments]:
    """The policy's moments under a mixture, by the law of total variance, and their first-order errors."""
    means = np.array([component.chain.compute_policies(component.mean) for component in components])
    mean_errors = np.array([component.mean_error for component in components])
    mean = np.tensordot(weights, means, 1)
    mean_error = np.tensordot(weight_errors, means, 1) + np.tensordot(weights, mean_errors, 1)

    variances = np.array([component.covariance.diagonal() for component in components])
    variance_errors = np.array([component.covariance_error.diagonal() for component in components])
    policy_slopes = chain.policies[:, 0, 0] - chain.policies[:, 1, 0]  # d(policy) / d(state), below 1 under trembles.
    distances = np.abs(means - mean)[..., 0]
    second_moments = policy_slopes**2 * variances + distances**2
    second_moment_errors = variance_errors + 2 * distances * mean_errors[..., 0]
    std = np.sqrt(weights @ second_moments)
    std_error = np.sqrt((weights + weight_errors) @ second_moments + weights @ second_moment_errors) - std
    return (
        PolicyMoments(tuple(mean), tuple(np.stack([std, std], 1))),
        PolicyMoments(tuple(mean_error), tuple(np.stack([std_error, std_error], 1))),
    )


def _is_overflow(log_time: float) -> bool:
    return LOG_MAX_FLOAT <= log_time < math.inf


def _format_faces(chain: Chain, game: Game, faces: list[Face]) -> str:
    def format_face(face: Face) -> str:
        pairs = zip(game.actions, find_deterministic_actions(chain, face))
        return f"({', '.join('any' if action is None else labels[action] for labels, action in pairs)})"

    return " or ".join(map(format_face, faces))


def _explain_infinite_time(chain: Chain, game: Game, faces: FaceClassification, has_trap_edge: bool) -> str:
    """`LongRun.reason`, which is empty if the lock-in time is not known to be infinite."""
    if faces.asymptotically_absorbing:
        return (
            f"Runs that tend to {_format_faces(chain, game, faces.asymptotically_absorbing)} never lock in. A stimulus "
            "of zero does not reinforce it, so they go on deviating, though ever more rarely."
        )
    if has_trap_edge:
        return "On a trap edge, one player never locks in."
    if faces.infinite_wait:
        return (
            f"Every run locks in, but some first pause near {_format_faces(chain, game, faces.infinite_wait)}. A "
            "stimulus of zero leaves one player's state unchanged there until that player deviates, and the mean "
            "waiting time is infinite."
        )
    return ""


def _explain_missing_values(
    solution: AbsorptionSolution, time_finiteness: Finiteness, moments: PolicyMoments
) -> tuple[str, ...]:
    """`LongRun.notes`."""
    notes = []
    if time_finiteness == Finiteness.UNKNOWN:
        notes.append(
            "The time to settle is not given: runs pause so long at a stimulus of zero that it may be infinite."
        )
    elif math.isnan(solution.log_time):
        note = "No grid resolves the time: it is too long, or the steps are too small."
        if solution.log_time_floor > math.log(MIN_REPORTED_TIME_FLOOR):
            exponent = math.floor(solution.log_time_floor / math.log(10))
            note += f" The finest grids all put it above 1e{exponent} rounds."
        notes.append(note)
    elif _is_overflow(solution.log_time):
        notes.append("The time is too large for a float. Its logarithm is in log_lock_in_time.")
    if np.isnan(solution.probabilities).any():
        notes.append("Each of these ends can be reached, but no grid resolves their probabilities. Try higher rates.")
    elif np.isnan(moments.mean).any():
        notes.append("No grid resolves how a player fluctuates on a trap edge, so the mean policy is unknown.")
    return tuple(notes)
