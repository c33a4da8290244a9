"""The entry points: classify a model's chain, and dispatch to the absorbing or the stationary solver."""

import functools
import math
from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np

from jaxlearn.core.domains import Interval
from jaxlearn.core.game import Game
from jaxlearn.markov.absorption import make_certain_absorption, solve_absorption
from jaxlearn.markov.assembly import build_absorbing_result, build_ergodic_result, build_non_ergodic_result
from jaxlearn.markov.blas import limit_blas_threads
from jaxlearn.markov.chain import Chain, JointStates, validate_supported_model
from jaxlearn.markov.classification import NO_FACES, UnsupportedChainError, classify_faces, restrict_chain
from jaxlearn.markov.faces import INTERIOR, Face, find_deterministic_actions, get_center, get_face
from jaxlearn.markov.mesh import MeshSpec
from jaxlearn.markov.refinement import MAX_RELATIVE_ERROR
from jaxlearn.markov.result import LongRun
from jaxlearn.markov.stationary import StationaryDistribution, solve_stationary
from jaxlearn.markov.zero_stimulus import Finiteness
from jaxlearn.models.model import Model, require_model

DEFAULT_TOLERANCE = 1e-6
TOLERANCE_DOMAIN = Interval(1e-9, MAX_RELATIVE_ERROR)
MIN_ACTION_PROBABILITY = 1e-150
"""The product of two smaller probabilities would underflow."""


class _ModelGroup(NamedTuple):
    """The models that share one solution on the mesh."""

    original_chain: Chain
    restricted_chain: Chain
    indices: list[int]


def long_run(model: Model, *, tolerance: float = DEFAULT_TOLERANCE) -> LongRun:
    """Compute the limit of a 2x2 match of Cross or Bush-Mosteller learners, and the time to it, without simulation.

    The players may have different parameters and starts and may tremble, and one may be `Fixed`. Each value has an
    error estimate. A value that no grid resolves to 1% is NaN, and the result's `notes` give the reason.

    Args:
        model: The match.
        tolerance: The target relative error. On the largest grids, 100 times this error is accepted.

    Returns:
        The absorption probabilities, the expected lock-in time, and the policies' limiting mean and standard deviation.

    Example:
        >>> import jaxlearn as jl
        >>> model = jl.Match(jl.games.prisoners_dilemma(), jl.rules.BushMosteller(rate=1 / 32, aspiration=2))
        >>> result = long_run(model)
        >>> result.absorption, f"{result.lock_in_time:.4g}"
        ({('C', 'C'): 1.0}, '2.908e+26')
    """
    (result,) = solve_long_runs([require_model(model)], TOLERANCE_DOMAIN.validate_value("tolerance", tolerance))
    if isinstance(result, UnsupportedChainError):
        raise result
    return result


@limit_blas_threads()
def solve_long_runs(
    models: Sequence[Model], tolerance: float = DEFAULT_TOLERANCE
) -> list[LongRun | UnsupportedChainError]:
    """Each model's result, or the error that rejects its parameter values.

    Models that differ only in their starts are solved together.
    """
    for model in models:
        validate_supported_model(model)
    starts = np.array([model.start for model in models])
    groups: dict[Hashable, _ModelGroup] = {}
    for index, (model, start) in enumerate(zip(models, starts)):
        chain = Chain.from_model(model)
        restricted = restrict_chain(chain, start)
        key = chain.to_bytes(), restricted.to_bytes(), get_face(start), MeshSpec.from_chain(restricted, start[None])
        groups.setdefault(key, _ModelGroup(chain, restricted, [])).indices.append(index)
    results: dict[int, LongRun | UnsupportedChainError] = {}
    for group in groups.values():
        game = models[group.indices[0]].game
        try:
            results |= zip(group.indices, _solve_group(group, game, starts[group.indices], tolerance))
        except UnsupportedChainError as error:
            results |= dict.fromkeys(group.indices, error)
    return [results[index] for index in range(len(models))]


@limit_blas_threads()
def compute_absorption_map(model: Model, starts: JointStates) -> dict[tuple[str, ...], np.ndarray]:
    """For each outcome to which runs can converge, its probability from each of `starts`, which are fully mixed."""
    validate_supported_model(model)
    chain = Chain.from_model(model)
    if len(chain.learning_players) < 2:
        return {}  # A player who does not learn stays mixed.
    faces = classify_faces(chain, starts)
    if not faces.reachable and len(faces.infinite_wait) == 1:
        faces = faces._replace(reachable=faces.infinite_wait)  # As in `_solve_group`.
    actions = [find_deterministic_actions(chain, face) for face in faces.reachable]
    if all(None in face_actions for face_actions in actions):
        return {}
    if len(actions) == 1:
        probabilities = np.ones((1, len(starts)))
    else:
        solutions = solve_absorption(chain, faces, starts, DEFAULT_TOLERANCE)
        probabilities = np.transpose([solution.probabilities for solution in solutions])
    return {
        (model.game.actions[0][row], model.game.actions[1][column]): face_probabilities
        for (row, column), face_probabilities in zip(actions, probabilities)
        if row is not None and column is not None
    }


def _solve_group(group: _ModelGroup, game: Game, starts: JointStates, tolerance: float) -> list[LongRun]:
    chain = group.restricted_chain
    if chain.learning_players and (probability := chain.policies[chain.policies > 0].min()) < MIN_ACTION_PROBABILITY:
        raise UnsupportedChainError(
            f"long_run does not support a nonzero tremble or constant probability below {MIN_ACTION_PROBABILITY:g}, "
            f"but this model has one of {probability:g}."
        )
    faces = classify_faces(chain, starts) if chain.learning_players else NO_FACES

    @functools.cache
    def solve_face(face: Face) -> StationaryDistribution:
        """The stationary distribution of the chain restricted to `face`."""
        center = get_center(face)
        face_chain = chain
        for player in (0, 1):
            if face[player] is not None:
                face_chain = face_chain.fix_player(player, center[player])
        return solve_stationary(restrict_chain(face_chain, center), faces if face == INTERIOR else NO_FACES, tolerance)

    # The state of a player who trembles can converge, but that locks in no action.
    absorbing_actions = [find_deterministic_actions(chain, face) for face in faces.absorbing]
    if any(actions[player] is not None for actions in absorbing_actions for player in chain.learning_players):
        solutions = solve_absorption(chain, faces, starts, tolerance)
        return [build_absorbing_result(chain, game, faces, solution, solve_face) for solution in solutions]

    # In the remaining cases the result does not depend on the start.
    slow_faces = [face for face, finiteness in faces.transient.items() if finiteness != Finiteness.FINITE]
    support = faces.absorbing[0] if faces.absorbing else INTERIOR
    support_actions = find_deterministic_actions(chain, support)
    fixed_players = set(group.original_chain.learning_players) - set(chain.learning_players)
    if len(slow_faces) == 1 and faces.infinite_wait:
        # Runs always leave the face, but the fraction of rounds that they spend near it tends to 1.
        solution = make_certain_absorption(log_time=math.inf)
        result = build_absorbing_result(chain, game, faces._replace(reachable=slow_faces), solution, solve_face)
    elif slow_faces:
        result = build_non_ergodic_result(chain, game, faces, slow_faces)
    elif None not in support_actions or any(support_actions[player] is not None for player in fixed_players):
        # An outcome, or a learner's action, is locked in from the first round.
        solution = make_certain_absorption(log_time=-math.inf)
        result = build_absorbing_result(chain, game, NO_FACES._replace(reachable=[support]), solution, solve_face)
    else:
        result = build_ergodic_result(chain, game, solve_face(support))
    return [result] * len(starts)
