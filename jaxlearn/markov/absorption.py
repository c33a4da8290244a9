"""The absorption probabilities and the expected settling time of a chain with absorbing faces."""

import math
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from jaxlearn.markov.chain import OUTCOMES, Chain, JointState, JointStates
from jaxlearn.markov.classification import FaceClassification
from jaxlearn.markov.faces import INTERIOR, Face, find_possible_outcomes, find_zero_step_players, get_center
from jaxlearn.markov.mesh import Mesh, MeshSpec, NodeValues, iterate_meshes
from jaxlearn.markov.refinement import MAX_RELATIVE_ERROR, Quantities, RefinedSolution, refine_solution
from jaxlearn.markov.repetition import compute_log_repeat_probability
from jaxlearn.markov.singularity_subtraction import Pole, build_poles
from jaxlearn.markov.zero_stimulus import Finiteness, has_mutual_contraction

TIME_UNIT = 2.0**830
"""Times are computed in units of this many rounds, so that they can exceed the largest float."""

# Below these values, tolerances are absolute.
MIN_PROBABILITY_SCALE = 1e-3
MIN_TIME_SCALE = 1e-40 / TIME_UNIT

CONTROL_TOLERANCE_FACTOR = 100
"""A time that only serves as a convergence check may have this multiple of the tolerance."""
LOWER_BOUND_SAFETY_FACTOR = 1000


class AbsorptionSolution(NamedTuple):
    """The solution for one start. Unresolved values are NaN.

    Attributes:
        probabilities: The probability of each of `FaceClassification.reachable`.
        probability_errors: Their absolute errors.
        log_time: The logarithm of the expected number of rounds before the final unbroken run of one face's outcomes.
        log_time_error: Its absolute error.
        log_time_floor: A heuristic lower bound on `log_time`, if that is unresolved.
        node_counts: The size of the mesh.
        frozen_moments: `E[x^k; absorbed on the edge]` for k = 1 and 2 and each of `find_frozen_edges`, where `x` is the
            mixed player's final probability of its first action.
        frozen_moment_errors: Their absolute errors.
    """

    probabilities: np.ndarray
    probability_errors: np.ndarray
    log_time: float
    log_time_error: float = 0.0
    log_time_floor: float = math.nan
    node_counts: tuple[int, ...] = ()
    frozen_moments: Float[np.ndarray, "edge 2"] = np.zeros((0, 2))
    frozen_moment_errors: Float[np.ndarray, "edge 2"] = np.zeros((0, 2))


def make_certain_absorption(log_time: float) -> AbsorptionSolution:
    """The solution for a single reachable face and a time that is known without a mesh."""
    return AbsorptionSolution(np.ones(1), np.zeros(1), log_time)


def find_frozen_edges(chain: Chain, faces: FaceClassification) -> dict[Face, int]:
    """The reachable edges on which the mixed player's step is 0, each with that player."""
    return {
        face: player
        for face in faces.reachable
        for player in find_zero_step_players(chain, face)
        if face[player] is None
    }


def classify_settling_time(chain: Chain, faces: FaceClassification) -> Finiteness:
    if faces.asymptotically_absorbing or faces.infinite_wait:
        return Finiteness.INFINITE
    if any(has_mutual_contraction(chain, face) for face in faces.zero_stimulus if face not in faces.transient):
        return Finiteness.UNKNOWN
    return max(faces.transient.values(), default=Finiteness.FINITE)


def solve_absorption(
    chain: Chain, faces: FaceClassification, starts: JointStates, tolerance: float
) -> list[AbsorptionSolution]:
    """The solution for each start.

    Meshes that underestimate how long runs stay near a metastable state can agree on wrong probabilities, so these are
    accepted only if a time has converged too. If the settling time may be infinite, a finite control time replaces it.
    """
    finiteness = classify_settling_time(chain, faces)
    needs_time = finiteness == Finiteness.FINITE
    nonfinite_log_time = math.inf if finiteness == Finiteness.INFINITE else math.nan
    if not needs_time and len(faces.reachable) == 1 and not find_frozen_edges(chain, faces):
        return [make_certain_absorption(nonfinite_log_time)] * len(starts)
    regeneration_state = get_center(INTERIOR)

    def solve_mesh(mesh: Mesh) -> Quantities:
        nonlocal regeneration_state
        poles = build_poles(mesh)
        cost = _compute_time_cost(mesh, faces, poles) if needs_time else _compute_control_cost(mesh, faces)
        node_values, regeneration_state = _solve_by_regeneration(mesh, faces, regeneration_state, cost)
        values = mesh.interpolate_values(node_values, starts)
        # Adding one round makes the tolerance absolute for a control time far below one round.
        values[:, 0] += (sum(pole.evaluate_at(starts) for pole in poles) if needs_time else 1) / TIME_UNIT
        return values

    def compute_error_scales(values: Quantities) -> Quantities:
        times, probabilities = np.split(values, [1], axis=1)
        time_scales = times.clip(MIN_TIME_SCALE) * (1 if needs_time else CONTROL_TOLERANCE_FACTOR)
        return np.hstack([time_scales, probabilities.clip(MIN_PROBABILITY_SCALE, 1)])

    spec = MeshSpec.from_chain(chain, starts).with_singularities(chain, faces, starts, needs_time)
    refined = refine_solution(solve_mesh, iterate_meshes(chain, spec), compute_error_scales, tolerance)
    solutions = [_extract_solution(refined, index, len(faces.reachable)) for index in range(len(starts))]
    if needs_time:
        return solutions
    return [
        solution._replace(log_time=nonfinite_log_time, log_time_error=0.0, log_time_floor=math.nan)
        for solution in solutions
    ]


def _extract_solution(refined: RefinedSolution, start_index: int, face_count: int) -> AbsorptionSolution:
    """Unpack the quantities of `_solve_by_regeneration` for one start, with NaN for the unresolved ones."""
    (time,), values = np.split(refined.values[start_index], [1])
    (time_error,), errors = np.split(refined.errors[start_index], [1])
    is_time_resolved = time_error < MAX_RELATIVE_ERROR * max(time, MIN_TIME_SCALE) < math.inf
    if not (is_time_resolved and errors.max() <= MAX_RELATIVE_ERROR):
        values = errors = np.full_like(values, math.nan)
    probabilities, moments = np.split(values, [face_count])
    probability_errors, moment_errors = np.split(errors, [face_count])
    if face_count == 1:
        probabilities = np.ones(1)
        probability_errors = np.zeros(1)
    else:
        significant = probabilities * (probabilities > 2 * probability_errors)
        normalized = significant / significant.sum()
        probability_errors = probability_errors + np.abs(normalized - probabilities)
        probabilities = normalized + 0.0  # Turns -0.0 into 0.0.

    log_time = log_time_error = log_time_floor = math.nan
    if not is_time_resolved:
        log_time_floor = _bound_log_time(refined.history[:, start_index, 0])
    elif time < MIN_TIME_SCALE:
        log_time = -math.inf
        log_time_error = 0.0
    else:
        log_time = math.log(time) + math.log(TIME_UNIT)
        log_time_error = float(time_error / time)
    return AbsorptionSolution(
        probabilities,
        probability_errors,
        log_time,
        log_time_error,
        log_time_floor,
        tuple(refined.node_counts[start_index].tolist()),
        moments.reshape(-1, 2),
        moment_errors.reshape(-1, 2),
    )


def _bound_log_time(time_history: np.ndarray) -> float:
    """A lower bound from the last three meshes, or NaN. Numerical diffusion makes an unresolved time too short."""
    times = np.abs(time_history[np.isfinite(time_history) & (time_history != 0)])
    if len(times) < 3:
        return math.nan
    return math.log(times[-3:].min()) + math.log(TIME_UNIT / LOWER_BOUND_SAFETY_FACTOR)


def _solve_by_regeneration(
    mesh: Mesh, faces: FaceClassification, regeneration_state: JointState, cost: NodeValues
) -> tuple[Float[np.ndarray, "node quantity"], JointState]:
    """Solve `v = c + K v` for the time, each reachable face's probability and the frozen moments, in that order.

    Runs are stopped at absorption or at the node `r` nearest to `regeneration_state`. If `a` is the expected reward
    until the stop, and `g` the probability that absorption comes first, then

        v(r) = (c(r) + (K a)(r)) / (K g)(r),    v = a + (1 - g) v(r).

    With `r` at the metastable state, very large and very small numbers meet only in that one division.

    Returns:
        The values at the nodes, and the most visited state, which is the regeneration state for the next mesh.
    """
    is_absorbing = np.zeros(mesh.shape, bool)
    face_masks = {}
    for face in faces.absorbing:  # A node on two faces belongs to the first.
        face_masks[face] = mesh.get_face_mask(face) & ~is_absorbing
        is_absorbing |= face_masks[face]
    terminal_rewards = [face_masks[face] for face in faces.reachable] + [
        face_masks[face] * mesh.states[player][..., 0] ** power
        for face, player in find_frozen_edges(mesh.chain, faces).items()
        for power in (1, 2)
    ]
    is_regular = ~np.any([is_absorbing, *map(mesh.get_face_mask, faces.transient)], axis=0)
    is_regeneration = mesh.find_nearest_node(regeneration_state, is_regular)
    is_stopped = is_absorbing | is_regeneration
    factorization = mesh.factor_operator(mesh.outcome_probabilities * ~is_stopped, is_stopped)

    # The columns of `totals` are 1 - g, g and each a. Scaling by TIME_UNIT keeps g from underflowing.
    rewards = [is_regeneration, is_absorbing * TIME_UNIT, cost * ~is_regeneration]
    rewards += [reward * TIME_UNIT for reward in terminal_rewards]
    totals = factorization.solve_rewards(np.stack(rewards, -1).reshape(is_stopped.size, -1))
    first_step = mesh.propagate_distribution(is_regeneration).ravel()
    escape_probability, *excursion_rewards = first_step @ totals[:, 1:]
    excursion_rewards[0] += cost[is_regeneration].item()
    values = totals[:, 2:] / TIME_UNIT + totals[:, :1] * (np.array(excursion_rewards) / escape_probability)

    # Proportional to the visits of one run from every node. A run that reaches r leaves it 1 / (K g)(r) times.
    visits = factorization.solve_visits(totals[:, 0].sum() * first_step + escape_probability / TIME_UNIT)
    visits = np.abs(visits) * is_regular.ravel() * mesh.compute_taper(faces.zero_stimulus).ravel()
    return values, mesh.node_states[visits.argmax()] if np.isfinite(visits).all() else regeneration_state


def _compute_time_cost(mesh: Mesh, faces: FaceClassification, poles: list[Pole]) -> NodeValues:
    """The cost `1 - L + (K P - P)` for the smooth part of the time. On absorbing faces, its boundary value `-P`."""
    lock_in_probability = np.sum([_compute_lock_in_probability(mesh, face) for face in faces.absorbing], 0)
    cost = 1 - lock_in_probability + sum(pole.compute_expected_change() for pole in poles)
    for pole in poles:
        cost[pole.face_mask] = (pole.compute_derivative_weights() * cost).sum()
    for face in faces.transient:
        if None in face and mesh.is_2d:
            cost[mesh.get_face_mask(face)] = 0  # No run reaches such an edge.
    is_absorbing = np.any([mesh.get_face_mask(face) for face in faces.absorbing], 0)
    cost[is_absorbing] = -sum(pole.evaluate_at(mesh.node_states[is_absorbing.ravel()]) for pole in poles)
    return cost


def _compute_control_cost(mesh: Mesh, faces: FaceClassification) -> NodeValues:
    """A cost that vanishes at all absorbing and zero-stimulus faces, so that its expected total is finite."""
    probabilities = mesh.chain.compute_outcome_probabilities(*mesh.states)
    return mesh.compute_taper(faces.zero_stimulus) * math.prod(
        1 - probabilities[find_possible_outcomes(mesh.chain, face)].sum(0) for face in faces.absorbing
    )


def _compute_lock_in_probability(mesh: Mesh, face: Face) -> NodeValues:
    """The term of `L` for one face: the probability that only outcomes of `face` are played from now on."""
    chain = mesh.chain
    outcomes = find_possible_outcomes(chain, face)
    if len(outcomes) == 1:
        return _compute_repeat_probability(mesh, 0, outcomes[0]) * _compute_repeat_probability(mesh, 1, outcomes[0])
    # With several outcomes there is no closed form. Solve the chain that stops at the first other outcome.
    is_on_face = mesh.get_face_mask(face)
    is_face_outcome = np.isin(range(len(OUTCOMES)), outcomes)
    probabilities = chain.compute_outcome_probabilities(*mesh.states)
    factorization = mesh.factor_operator(
        probabilities * is_face_outcome[:, None, None] * ~is_on_face,
        is_on_face + probabilities[~is_face_outcome].sum(0),
    )
    return factorization.solve_rewards(is_on_face.reshape(-1, 1)).reshape(mesh.shape)


def _compute_repeat_probability(mesh: Mesh, player: int, outcome: int) -> np.ndarray:
    """The probability that `player` plays its action of `outcome` forever, if the opponent does so too."""
    policies = mesh.states[player] @ mesh.chain.policies[player]
    action = OUTCOMES[outcome, player]
    step = mesh.chain.step_sizes[player, outcome]
    if not step:
        return policies[..., action]
    return np.exp(compute_log_repeat_probability(policies[..., action], policies[..., 1 - action], step))
