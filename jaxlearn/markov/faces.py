"""The faces of the state space (corners, edges and interior of the unit square), and which of them are closed."""

import numpy as np

from jaxlearn.markov.chain import PURE_STATES, Chain, JointState

type Face = tuple[int | None, ...]
"""For each player, the action on which its state is pure, or `None` if its state is mixed."""

INTERIOR: Face = (None, None)
UNIFORM_STATE = np.full(2, 0.5)


def get_face(state: JointState) -> Face:
    """The smallest face that contains `state`."""
    return tuple(None if probabilities.all() else int(probabilities.argmax()) for probabilities in state)


def get_center(face: Face) -> JointState:
    return np.array([UNIFORM_STATE if action is None else PURE_STATES[action] for action in face])


def make_edge(player: int, action: int) -> Face:
    """The edge on which `player` is pure on `action`."""
    return (action, None) if player == 0 else (None, action)


def is_subface(face: Face, container: Face) -> bool:
    """Whether `face` lies in the closure of `container`. A face is its own subface."""
    return all(required is None or required == action for action, required in zip(face, container))


def find_possible_outcomes(chain: Chain, face: Face) -> np.ndarray:
    """The indices of the outcomes that have positive probability on `face`."""
    return np.flatnonzero(chain.compute_outcome_probabilities(*get_center(face)))


def find_deterministic_actions(chain: Chain, face: Face) -> Face:
    """The action that each player plays with probability 1 on `face`, or `None`. A player who trembles has none."""
    return get_face(chain.compute_policies(get_center(face)))


def is_closed_for_player(chain: Chain, face: Face, player: int) -> bool:
    """Whether no outcome on `face` moves the state of `player` off it."""
    action = face[player]
    return action is None or not chain.offsets[player, find_possible_outcomes(chain, face), 1 - action].any()


def is_closed(chain: Chain, face: Face) -> bool:
    """Whether the chain never leaves `face`."""
    return all(is_closed_for_player(chain, face, player) for player in (0, 1))


def find_zero_step_players(chain: Chain, face: Face) -> list[int]:
    """The learning players whose step is 0 after every outcome that is possible on `face`."""
    outcomes = find_possible_outcomes(chain, face)
    return [player for player in chain.learning_players if not chain.step_sizes[player, outcomes].any()]


def find_waiting_players(chain: Chain, face: Face) -> list[int]:
    """The players who are pure on a closed `face` but whose stimulus there is 0. See `zero_stimulus`."""
    return [player for player in find_zero_step_players(chain, face) if face[player] is not None]
