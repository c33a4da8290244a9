"""Classify the faces of a chain as absorbing or transient, without solving on a mesh."""

import itertools
from typing import NamedTuple

import numpy as np

from jaxlearn.core.errors import InputError
from jaxlearn.markov import zero_stimulus
from jaxlearn.markov.chain import Chain, JointState, JointStates
from jaxlearn.markov.faces import (
    INTERIOR,
    Face,
    find_deterministic_actions,
    find_possible_outcomes,
    find_waiting_players,
    find_zero_step_players,
    get_center,
    get_face,
    is_closed,
    is_closed_for_player,
    is_subface,
    make_edge,
)
from jaxlearn.markov.zero_stimulus import Finiteness

MIN_INITIAL_GAP = 1e-9
"""The smallest supported distance between a start and a zero-stimulus face."""


class FaceClassification(NamedTuple):
    """The faces at which runs stay, forever or for a long time.

    Attributes:
        absorbing: The faces to which some runs converge, corners first. An ergodic chain has none.
        reachable: The absorbing faces that can be reached from the start.
        zero_stimulus: The faces that are closed only because a stimulus is 0. Some lie on an absorbing face.
        transient: The other zero-stimulus faces, which nearby runs leave, and whether the mean waiting time is finite.
    """

    absorbing: list[Face]
    reachable: list[Face]
    zero_stimulus: list[Face]
    transient: dict[Face, Finiteness]

    @property
    def asymptotically_absorbing(self) -> list[Face]:
        """The reachable faces to which runs converge while deviating infinitely often, so that they never lock in."""
        return [face for face in self.reachable if face in self.zero_stimulus]

    @property
    def infinite_wait(self) -> list[Face]:
        """The transient faces whose mean waiting time is infinite."""
        return [face for face, finiteness in self.transient.items() if finiteness == Finiteness.INFINITE]


NO_FACES = FaceClassification([], [], [], {})


class UnsupportedChainError(InputError):
    """The model's type is supported, but its parameter values give a chain that the solver cannot treat."""


def restrict_chain(chain: Chain, start: JointState) -> Chain:
    """The chain in which every player whose state cannot change from `start` is fixed."""
    face = get_face(start)
    for player in (0, 1, 0):  # Fixing player 1 can remove the outcomes that move player 0.
        action = face[player]
        is_trapped = action is not None and is_closed_for_player(chain, make_edge(player, action), player)
        if player not in chain.learning_players or is_trapped:
            chain = chain.fix_player(player, start[player])
    if len(chain.learning_players) == 2 and None not in face and is_closed(chain, face):
        return chain.fix_player(0, start[0]).fix_player(1, start[1])
    return chain


def classify_faces(chain: Chain, starts: JointStates) -> FaceClassification:
    """Classify a restricted chain that has a learning player. All `starts` lie on the same face.

    The absorbing faces are the minimal closed faces, except that a zero-stimulus face absorbs only if runs converge to
    it. A *frozen edge*, on which the mixed player's step is 0, absorbs too: each of its points is closed.
    """
    coordinates = [(0, 1, None) if player in chain.learning_players else (None,) for player in (0, 1)]
    faces: list[Face] = sorted(itertools.product(*coordinates), key=lambda face: face.count(None))
    successors = _compute_transitive_closure(chain, faces)
    start_face = tuple(action if action in valid else None for action, valid in zip(get_face(starts[0]), coordinates))
    visited = successors[start_face]

    closed = [face for face in faces if face != INTERIOR and is_closed(chain, face)]
    minimal = [face for face in closed if not any(other != face and is_subface(other, face) for other in closed)]
    with_waiter = [face for face in closed if find_waiting_players(chain, face)]
    pointwise_closed = [
        face for face in closed if any(face[player] is None for player in find_zero_step_players(chain, face))
    ]
    frozen_edges = [face for face in pointwise_closed if face not in with_waiter]
    zero_stimulus_edges = [
        face
        for face in with_waiter
        if None in face and (face in pointwise_closed or not zero_stimulus.has_inward_step(chain, face))
    ]
    zero_stimulus_faces = zero_stimulus_edges + [
        face for face in minimal if face in with_waiter and not _is_subface_of_any(face, zero_stimulus_edges)
    ]
    for face in zero_stimulus_faces:
        _validate_zero_stimulus_face(chain, face, visited, starts)
    attracting = [
        face
        for face in zero_stimulus_faces
        if zero_stimulus.converges_to_face(chain, face, _is_subface_of_any(face, frozen_edges))
    ]
    absorbing = [face for face in minimal if face in attracting or face not in with_waiter] + frozen_edges
    transient = {
        face: zero_stimulus.classify_waiting_time(chain, face, starts)
        for face in zero_stimulus_faces
        if not _is_subface_of_any(face, absorbing)
    }

    outcomes = {face: set(find_possible_outcomes(chain, face)) for face in faces}

    def find_reachable(origins: set[Face]) -> list[Face]:
        """A run converges to an absorbing face by repeating its outcomes, so one of them must be possible."""
        return [target for target in absorbing if any(outcomes[target] & outcomes[face] for face in origins)]

    # The equations have a unique solution if all runs can be absorbed, or else if all can reach a common face.
    open_faces = visited - set(closed) if zero_stimulus_faces else set(faces) - set(minimal)
    if absorbing:
        has_unique_solution = all(find_reachable(successors[face]) for face in open_faces)
    else:
        has_unique_solution = bool(set.intersection(*(successors[face] for face in open_faces)))
    if not has_unique_solution:
        raise UnsupportedChainError(
            "long_run does not support this model: a step of 1 moves a player to a pure state, and some runs then "
            "enter a cycle that others never reach. Use a lower rate, or simulate."
        )
    return FaceClassification(absorbing, find_reachable(visited), zero_stimulus_faces, transient)


def _is_subface_of_any(face: Face, containers: list[Face]) -> bool:
    return any(is_subface(face, container) for container in containers)


def _compute_transitive_closure(chain: Chain, faces: list[Face]) -> dict[Face, set[Face]]:
    """The faces that can be reached from each face in any finite number of rounds, by Warshall's algorithm."""

    def get_next_face(face: Face, outcome: int) -> Face:
        center = get_center(face)
        return get_face(np.array([chain.apply_outcome(player, outcome, center[player]) for player in (0, 1)]))

    successors = {
        face: {face} | {get_next_face(face, outcome) for outcome in find_possible_outcomes(chain, face)}
        for face in faces
    }
    for intermediate, face in itertools.product(faces, faces):
        if intermediate in successors[face]:
            successors[face] |= successors[intermediate]
    return successors


def _validate_zero_stimulus_face(chain: Chain, face: Face, visited: set[Face], starts: JointStates) -> None:
    """Raise `UnsupportedChainError` for the cases that `zero_stimulus` does not analyze."""
    waiting_players = find_waiting_players(chain, face)
    outcomes = set(find_possible_outcomes(chain, face))
    # A player whose gap is exactly 0 never deviates, and a mesh cannot distinguish that from a very small gap.
    zero_gap_faces = [other for other in visited if all(other[player] == face[player] for player in waiting_players)]
    initial_gaps = 1 - np.min([starts[:, player, face[player]] for player in waiting_players], 0)
    has_zero_gap = (
        any(chain.offsets[player, :, face[player]].max() >= 1 for player in waiting_players)
        or initial_gaps.min() < MIN_INITIAL_GAP
        or any(outcomes.intersection(find_possible_outcomes(chain, other)) for other in zero_gap_faces)
    )
    has_mixed_learning_opponent = len(chain.learning_players) == 2 and len(outcomes) > 1
    if has_zero_gap:
        cause = "the start or a step of 1 gives that action probability 1"
        remedy = "Move the start, lower the rate"
    elif any(find_deterministic_actions(chain, face)[player] is None for player in waiting_players):
        cause = "only that player trembles"
        remedy = "Let both players tremble"
    elif zero_stimulus.has_inward_step(chain, face) and (
        has_mixed_learning_opponent or zero_stimulus.alternates_between_corners(chain, face)
    ):
        cause = "that player moves towards the action although its stimulus is zero against every reply"
        remedy = "Move the aspiration, add a Tremble"
    else:
        return
    raise UnsupportedChainError(
        f"long_run does not support this model: an action can give player {waiting_players[0]} a stimulus of zero, "
        f"and {cause}. {remedy}, or simulate."
    )
