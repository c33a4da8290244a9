"""Zero-stimulus faces: faces that are closed only because some player's stimulus on them is 0.

That player is the *waiting player*, and its *gap* is its probability of deviating from its action on the face. Near
the face the gap stays constant until the player deviates, which takes `1 / gap` rounds on average: the *waiting time*.
What the deviations do to the gap determines whether runs converge to the face or leave it again, and whether the total
waiting time has a finite mean.

A deviation that closes the fraction `c` of the gap multiplies the next waiting time by the *growth factor*
`1 / (1 - c)`. The total is a geometric series, which converges if the mean growth factor is below 1. If the opponent
learns too, that mean is the spectral radius of its transition operator weighted by the growth factors.
"""

import enum
import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from jaxtyping import Float

from jaxlearn.markov.axis import Axis
from jaxlearn.markov.chain import OUTCOMES, Chain, JointStates
from jaxlearn.markov.faces import Face, find_possible_outcomes, find_waiting_players

if TYPE_CHECKING:
    from scipy.sparse import csr_array

EQUALITY_TOLERANCE = 1e-9
"""The relative tolerance for comparing steps and growth factors."""
REQUIRED_MOMENT = 1.5
"""Without singularity subtraction, meshes converge only if this moment of the waiting time is finite."""
EDGE_INTERVAL_COUNT = 128
EDGE_STENCIL_SIZE = 13

# Indices along the `deviator` axis: the four outcomes, by who deviates from the corner.
NEITHER, OPPONENT, WAITER, BOTH = range(4)
# Indices along the `gap` axis: whose gap changes.
WAITER_GAP, OPPONENT_GAP = range(2)


class Finiteness(enum.IntEnum):
    """Whether an expected time is finite. That of a sum of times is the `max` of those of its terms."""

    FINITE = 0
    INFINITE = 1
    UNKNOWN = 2


class CornerDynamics(NamedTuple):
    """The chain near a corner, reindexed with the waiting player first and outcomes ordered by who deviates.

    Attributes:
        actions: The waiting player's action at the corner, then the opponent's, which is 0 if that player is mixed.
        outcomes: The chain's outcome indices for deviations by `NEITHER`, the `OPPONENT`, the `WAITER` and `BOTH`.
        inward: The fraction of a player's gap that the outcome closes.
        outward: The fraction of the distance to the opposite action that the outcome moves a player's state.
    """

    actions: list[int]
    outcomes: np.ndarray
    inward: Float[np.ndarray, "gap deviator"]
    outward: Float[np.ndarray, "gap deviator"]

    @classmethod
    def from_face(cls, chain: Chain, face: Face, waiting_player: int) -> "CornerDynamics":
        players = [waiting_player, 1 - waiting_player]
        actions = np.array([action or 0 for action in face])
        outcomes = np.argsort((actions ^ OUTCOMES)[:, players] @ [2, 1])
        inward = np.array([chain.offsets[player, outcomes, actions[player]] for player in players])
        outward = np.array([chain.offsets[player, outcomes, 1 - actions[player]] for player in players])
        return cls(actions[players].tolist(), outcomes, inward, outward)

    def is_contracting(self, deviator: int) -> bool:
        """Whether the outcome widens neither gap."""
        return not self.outward[:, deviator].any()

    @property
    def waits_at_adjacent_corner(self) -> bool:
        """Whether the opponent's deviations lead to the adjacent corner, and the waiting player waits there too."""
        return bool(self.growth_factors[OPPONENT] == 1 and self.outward[OPPONENT_GAP, OPPONENT])

    @property
    def growth_factors(self) -> np.ndarray:
        """The factor by which each outcome multiplies the waiting time as the gap tends to 0; 0 if it opens the gap."""
        return np.where(self.outward[WAITER_GAP] > 0, 0, 1 / (1 - self.inward[WAITER_GAP]))

    def compute_mean_growth(self, opponent_policy: np.ndarray) -> float:
        """The mean growth factor of the waiting player's deviation, against an opponent who does not learn."""
        return float(opponent_policy @ self.growth_factors[[WAITER, BOTH]])

    def build_growth_operator(self, nodes: np.ndarray, transitions: Sequence["csr_array"]) -> np.ndarray:
        """The opponent's transition matrix on the edge where the gap is 0, weighted by the growth factors.

        Where the opponent is pure and stays so, the waiting time is skipped: the waiting player deviates at once.

        Args:
            nodes: The opponent's probabilities of its corner action and of deviating, indexed [node, action].
            transitions: The opponent's `Axis.build_transition_matrix` for each of `outcomes`.
        """
        probabilities = np.pad(nodes.T, [(0, 2), (0, 0)])
        probabilities[:, nodes[:, 1] == 0] = np.eye(4)[WAITER, :, None]
        if not self.inward[OPPONENT_GAP, OPPONENT]:
            probabilities[:, nodes[:, 0] == 0] = np.eye(4)[BOTH, :, None] * self.waits_at_adjacent_corner
        weights = probabilities * self.growth_factors[:, None]
        return np.sum([weight[:, None] * matrix.toarray() for weight, matrix in zip(weights, transitions)], 0)


def _build_corners(chain: Chain, face: Face) -> list[CornerDynamics]:
    """The dynamics near `face` for each waiting player."""
    return [CornerDynamics.from_face(chain, face, player) for player in find_waiting_players(chain, face)]


def has_inward_step(chain: Chain, face: Face) -> bool:
    """Whether any outcome shrinks the gap of a waiting player."""
    return any(chain.offsets[player, :, face[player]].any() for player in find_waiting_players(chain, face))


def is_rarely_approached(chain: Chain, face: Face) -> bool:
    """Whether a gap becomes small only by sequences of increasingly improbable deviations, or not at all."""
    if not has_inward_step(chain, face):
        return True
    if None in face:
        return False
    corner, *other_corners = _build_corners(chain, face)
    if other_corners:
        return not any(
            corner.is_contracting(deviator) and corner.inward[:, deviator].any() for deviator in (OPPONENT, WAITER)
        )
    deviators = [OPPONENT, WAITER, BOTH] if corner.waits_at_adjacent_corner else [OPPONENT, WAITER]
    return not corner.inward[WAITER_GAP, deviators].any()


def converges_to_face(chain: Chain, face: Face, is_on_frozen_edge: bool) -> bool:
    """Whether some runs converge to a zero-stimulus face, although they deviate from it infinitely often."""
    if not has_inward_step(chain, face):
        return False
    corners = _build_corners(chain, face)
    if len(chain.learning_players) == 1:
        return not corners[0].outward[WAITER_GAP].any()
    return any(_converges_to_corner(corner, is_on_frozen_edge) for corner in corners)


def alternates_between_corners(chain: Chain, face: Face) -> bool:
    """Whether runs alternate forever between the corner `face` and an adjacent zero-stimulus corner."""
    return any(
        corner.waits_at_adjacent_corner
        and not corner.outward[WAITER_GAP].any()
        and corner.inward[OPPONENT_GAP, NEITHER]
        and corner.outward[OPPONENT_GAP, WAITER]
        and corner.inward[OPPONENT_GAP, BOTH]
        for corner in _build_corners(chain, face)
    )


def has_mutual_contraction(chain: Chain, face: Face) -> bool:
    """Whether both players wait at a corner, and each one's deviation shrinks the other's gap and widens neither."""
    corners = _build_corners(chain, face)
    return len(corners) == 2 and all(
        corner.inward[WAITER_GAP, OPPONENT] and corner.is_contracting(OPPONENT) for corner in corners
    )


def has_simple_pole(chain: Chain, face: Face) -> bool:
    """Whether `singularity_subtraction` applies: one player waits, and only at `face` on the edge of zero gap."""
    if len(chain.learning_players) == 1:
        return True
    corner, *other_corners = _build_corners(chain, face)
    if other_corners or len(find_possible_outcomes(chain, face)) > 1 or corner.waits_at_adjacent_corner:
        return False
    return bool(corner.outward[:, OPPONENT].any() or corner.inward[OPPONENT_GAP, OPPONENT])


def classify_waiting_time(chain: Chain, face: Face, starts: JointStates) -> Finiteness:
    """Whether the total waiting time at a transient zero-stimulus face has a finite mean."""
    if is_rarely_approached(chain, face):
        return Finiteness.FINITE
    corners = _build_corners(chain, face)
    if len(corners) == 2:
        return max(map(_classify_joint_waiting_time, corners))
    (corner,) = corners
    opponent = 1 - find_waiting_players(chain, face)[0]
    if len(chain.learning_players) == 1:
        return _classify_geometric_series(corner.compute_mean_growth(chain.policies[opponent, 0]))
    opponent_gaps = starts[:, opponent, 1 - corner.actions[OPPONENT_GAP]]
    finiteness = _classify_single_waiting_time(corner, opponent_gaps)
    if finiteness != Finiteness.FINITE or has_simple_pole(chain, face):
        return finiteness
    # Raising the growth factors to a power tests that moment of the waiting time.
    inward = np.stack([1 - (1 - corner.inward[WAITER_GAP]) ** REQUIRED_MOMENT, corner.inward[OPPONENT_GAP]])
    has_moment = _classify_single_waiting_time(corner._replace(inward=inward), opponent_gaps) == Finiteness.FINITE
    return Finiteness.FINITE if has_moment else Finiteness.UNKNOWN


def _converges_to_corner(corner: CornerDynamics, is_on_frozen_edge: bool) -> bool:
    waiter_inward, opponent_inward = corner.inward
    waiter_outward = corner.outward[WAITER_GAP]
    if not opponent_inward[NEITHER]:
        # Both players wait, and the one with the larger gap deviates first. If that shrinks the smaller gap faster,
        # the player with the smaller gap may never deviate.
        is_faster = waiter_inward[OPPONENT] > opponent_inward[OPPONENT] > 0
        if corner.is_contracting(OPPONENT) and is_faster and not _is_close(*corner.inward[:, OPPONENT]):
            return True
    elif corner.is_contracting(WAITER):
        return bool(waiter_inward[WAITER])
    # Otherwise the gap must shrink, and the opponent must return whenever a deviation moves it away.
    opponent_returns = corner.is_contracting(OPPONENT) and opponent_inward[[NEITHER, OPPONENT]].any()
    gap_shrinks = not waiter_outward[WAITER] and (waiter_inward[[WAITER, OPPONENT]].any() or not waiter_outward[BOTH])
    return bool(opponent_returns and gap_shrinks and not is_on_frozen_edge)


def _classify_joint_waiting_time(corner: CornerDynamics) -> Finiteness:
    """Both players wait. Deviations that shrink both gaps continue until the deviator's gap is the smaller.

    The waiting time then depends on the ratio of the gaps. It is unknown if both gaps shrink at the same rate, or if an
    outcome widens only the deviator's gap.
    """
    if not (corner.is_contracting(WAITER) and corner.inward[OPPONENT_GAP, WAITER]):
        return Finiteness.FINITE
    widens_one_gap = ((corner.outward[WAITER_GAP] > 0) & (corner.outward[OPPONENT_GAP] == 0)).any()
    return Finiteness.UNKNOWN if widens_one_gap or _is_close(*corner.inward[:, WAITER]) else Finiteness.FINITE


def _classify_single_waiting_time(corner: CornerDynamics, initial_opponent_gaps: np.ndarray) -> Finiteness:
    """One player waits while the opponent learns: test the spectral radius of `build_growth_operator`."""
    growth_factors = corner.growth_factors
    inward = corner.inward[OPPONENT_GAP]
    outward = corner.outward[OPPONENT_GAP]
    if growth_factors[OPPONENT] > 1 and not inward[OPPONENT]:
        # Runs can spend n rounds at the adjacent corner and still leave it, with a waiting time of growth ** n.
        if outward[OPPONENT]:
            # They leave by the opponent's deviation, or by the waiting player's, whose probability cancels the growth.
            is_divergent = (1 - outward[OPPONENT]) * growth_factors[OPPONENT] >= 1 - EQUALITY_TOLERANCE
            if is_divergent or (growth_factors[BOTH] and inward[BOTH]):
                return Finiteness.INFINITE
        else:
            repeat_probabilities = np.ones(1) if outward.any() else initial_opponent_gaps
            results = set(map(_classify_geometric_series, repeat_probabilities * growth_factors[OPPONENT]))
            return results.pop() if len(results) == 1 else Finiteness.UNKNOWN

    step_sizes = inward + outward
    axis = Axis(EDGE_INTERVAL_COUNT, EDGE_STENCIL_SIZE, [2 * step_sizes[step_sizes > 0].min()] * 2)
    transitions = [axis.build_transition_matrix(offsets) for offsets in np.stack([inward, outward], 1)]
    spectral_radius = np.linalg.eigvals(corner.build_growth_operator(axis.nodes, transitions)).real.max()
    return _classify_geometric_series(spectral_radius)


def _classify_geometric_series(ratio: float) -> Finiteness:
    return Finiteness.INFINITE if ratio >= 1 - EQUALITY_TOLERANCE else Finiteness.FINITE


def _is_close(first: float, second: float) -> bool:
    return math.isclose(first, second, rel_tol=EQUALITY_TOLERANCE)
