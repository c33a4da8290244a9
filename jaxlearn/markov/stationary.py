"""The stationary distribution of an ergodic chain, and its first two moments."""

import itertools
import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from jaxlearn.markov.chain import PURE_STATES, Chain, JointState
from jaxlearn.markov.classification import FaceClassification
from jaxlearn.markov.faces import INTERIOR, get_center
from jaxlearn.markov.mesh import Mesh, MeshSpec, NodeMask, NodeValues, iterate_meshes
from jaxlearn.markov.refinement import MAX_RELATIVE_ERROR, Quantities, refine_solution
from jaxlearn.markov.singularity_subtraction import build_poles

# Below these values, tolerances are absolute.
MIN_MEAN_SCALE = 1e-3
MIN_VARIANCE_SCALE = 1e-6

RELAXATION_TOLERANCE_FACTOR = 1000
"""The relaxation time only serves as a convergence check, so it may have this multiple of the tolerance."""
SAMPLE_STATES = np.array([[[x, 1 - x], [y, 1 - y]] for x, y in itertools.product(np.linspace(0, 1, 5), repeat=2)])
INITIAL_INTERVAL_COUNT = 8
INITIAL_ITERATION_COUNT = 16


class MeshDistribution(NamedTuple):
    """Quadrature weights that give the expectations of smooth functions. Some are negative."""

    mesh: Mesh
    weights: NodeValues


@dataclass(frozen=True)
class StationaryDistribution:
    """The limiting distribution of the states. Unresolved moments are NaN.

    Attributes:
        chain: The chain, whose `policies` map states to play.
        mean: The mean state.
        covariance: The covariance of the players' probabilities of their first actions.
        mean_error: The estimated absolute error of `mean`.
        covariance_error: The estimated absolute error of `covariance`.
        discretizations: The weights on the best mesh's predecessor and on the best mesh, if any was solved.
    """

    chain: Chain
    mean: JointState
    covariance: Float[np.ndarray, "player player"]
    mean_error: JointState
    covariance_error: Float[np.ndarray, "player player"]
    discretizations: tuple[MeshDistribution, ...] = ()

    @property
    def node_counts(self) -> tuple[int, ...]:
        return self.discretizations[-1].mesh.node_counts if self.discretizations else ()

    def get_state_label(self, player: int) -> str:
        """The name of the player's state in tables and plots. Under trembles the state is not the policy."""
        states = PURE_STATES if player in self.chain.learning_players else self.chain.fixed_states[player]
        return "probability" if (self.chain.policies[player] == states).all() else "intended probability"


def solve_stationary(chain: Chain, faces: FaceClassification, tolerance: float) -> StationaryDistribution:
    """Solve a chain that has no absorbing face and no infinite mean waiting time.

    Meshes that underestimate how long runs stay near a metastable state can agree on wrong moments, so these are
    accepted only if the relaxation time has converged too.
    """
    if not chain.learning_players:
        return StationaryDistribution(chain, chain.fixed_states, *np.zeros((3, 2, 2)))
    spec = MeshSpec.from_chain(chain, None)
    spec = spec.with_singularities(chain, faces, get_center(INTERIOR)[None], needs_time=True)
    solutions: list[MeshDistribution] = []

    def solve_mesh(mesh: Mesh) -> Quantities:
        finite_solutions = [solution for solution in solutions if np.isfinite(solution.weights).all()]
        previous = finite_solutions[-1] if finite_solutions else _compute_initial_guess(chain, spec)
        mode_index = (previous.weights * previous.mesh.compute_taper(spec.transient_faces)).argmax()
        is_regeneration = mesh.find_nearest_node(previous.mesh.node_states[mode_index])
        weights, quantities = _solve_by_regeneration(mesh, is_regeneration)
        solutions.append(MeshDistribution(mesh, weights))
        return quantities[None]

    refined = refine_solution(solve_mesh, iterate_meshes(chain, spec), _compute_error_scales, tolerance)
    relaxation_time, mean, covariance = _unpack_quantities(refined.values)
    relaxation_error, mean_error, covariance_error = _unpack_quantities(refined.errors)
    is_resolved = (
        relaxation_error <= MAX_RELATIVE_ERROR * relaxation_time < math.inf
        and (refined.errors <= MAX_RELATIVE_ERROR * _compute_error_scales(refined.values)).all()
    )
    if not is_resolved:
        return StationaryDistribution(chain, *np.full((4, 2, 2), math.nan))
    np.fill_diagonal(covariance, covariance.diagonal().clip(0))
    best_index = [solution.mesh.node_counts for solution in solutions].index(tuple(refined.node_counts[0]))
    discretizations = tuple(solutions[best_index - 1 : best_index + 1])
    return StationaryDistribution(chain, mean.clip(0, 1), covariance, mean_error, covariance_error, discretizations)


def _unpack_quantities(quantities: Quantities) -> tuple[float, np.ndarray, np.ndarray]:
    """The relaxation time, the mean and the covariance."""
    mean, covariance = quantities[0, 1:].reshape(2, 2, 2)
    return quantities[0, 0], mean, covariance


def _compute_error_scales(quantities: Quantities) -> Quantities:
    relaxation_time, mean, covariance = _unpack_quantities(quantities)
    std = np.sqrt(covariance.diagonal().clip(MIN_VARIANCE_SCALE))
    scales = [RELAXATION_TOLERANCE_FACTOR * relaxation_time, *mean.clip(MIN_MEAN_SCALE, 1), *np.outer(std, std)]
    return np.hstack(scales)[None]


def _solve_by_regeneration(mesh: Mesh, is_regeneration: NodeMask) -> tuple[NodeValues, np.ndarray]:
    """The stationary weights, and the relaxation time, mean and covariance as one vector.

    The weights are proportional to the expected visits between two visits to the regeneration node. The relaxation
    time is the range, over starts, of the solution of Poisson's equation `u = (x - E[x]) + K u` for each player's
    probability `x`. It is roughly the number of rounds for which the distribution depends on the start.
    """
    factorization = mesh.factor_operator(mesh.outcome_probabilities * ~is_regeneration, is_regeneration)
    visits = factorization.solve_visits(mesh.propagate_distribution(is_regeneration).ravel()).reshape(mesh.shape)
    # Restore the waiting times that the mesh skips: the adjoint of `absorption._compute_time_cost`.
    poles = build_poles(mesh)
    for pole in poles:
        visits += visits[pole.face_mask] * (pole.compute_derivative_weights() - pole.face_mask)
    visits += sum((visits * pole.compute_expected_change()).sum() * pole.face_mask for pole in poles)
    weights = visits.ravel() / visits.sum()

    origin = mesh.node_states[is_regeneration.argmax()]  # Shifting gives a constant state a variance of exactly 0.
    mean = origin + np.tensordot(weights, mesh.node_states - origin, 1)
    deviations = mesh.node_states[..., 0] - mean[:, 0]
    covariance = (deviations.T * weights) @ deviations

    taper = mesh.compute_taper(mesh.spec.transient_faces).ravel()
    zero_mean_rewards = taper[:, None] * (deviations - (weights * taper) @ deviations / (weights @ taper))
    poisson_solution = mesh.interpolate_values(factorization.solve_rewards(zero_mean_rewards), SAMPLE_STATES)
    relaxation_time = np.ptp(poisson_solution, axis=0).max()
    return weights.reshape(mesh.shape), np.hstack([relaxation_time, *mean, *covariance])


def _compute_initial_guess(chain: Chain, spec: MeshSpec) -> MeshDistribution:
    """Damped power iteration with nearest-node interpolation, whose weights cannot be negative."""
    mesh = Mesh(chain, spec, INITIAL_INTERVAL_COUNT, stencil_size=1)
    weights = np.full(mesh.shape, 1 / math.prod(mesh.shape))
    for _ in range(INITIAL_ITERATION_COUNT):
        weights = (weights + mesh.propagate_distribution(weights)) / 2
    return MeshDistribution(mesh, weights)
