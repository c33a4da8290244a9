"""Subtract the pole of an expected time at a transient zero-stimulus face, which no mesh can resolve.

With `x` the waiting player's gap and `y` the opponent's state, `T = P + S`, where `P = R(y) / x` and `S` is smooth.
The residue `R` is solved on the edge `x = 0`. If `T = c + K T` for a cost `c` per round, the mesh then solves

    S = c + (K P - P) + K S.
"""

import numpy as np

from jaxlearn.markov.chain import OUTCOMES, JointStates
from jaxlearn.markov.faces import Face, find_waiting_players
from jaxlearn.markov.mesh import Mesh, NodeValues
from jaxlearn.markov.zero_stimulus import BOTH, OPPONENT_GAP, WAITER, WAITER_GAP, CornerDynamics

DERIVATIVE_STENCIL_SIZE = 8


class Pole:
    """The singular term `P` at one face of `mesh.spec.pole_faces`."""

    def __init__(self, mesh: Mesh, face: Face) -> None:
        (self._player,) = find_waiting_players(mesh.chain, face)
        opponent = 1 - self._player
        self.face_mask = mesh.get_face_mask(face)
        self._mesh = mesh
        self._corner = CornerDynamics.from_face(mesh.chain, face, self._player)
        self._axis_index = mesh.spec.players.index(self._player)
        self._deviating_action = 1 - self._corner.actions[WAITER_GAP]
        self._gaps = mesh.states[self._player][..., self._deviating_action]
        self._opponent_policies = mesh.states[opponent] @ mesh.chain.policies[opponent]
        # R = 1[y is at the corner] + G R, for the growth operator G. `_next_residues` is R after each outcome.
        if mesh.is_2d:
            transitions = [mesh.transitions[1 - self._axis_index][outcome] for outcome in self._corner.outcomes]
            corner_action_first = slice(None, None, -1 if self._corner.actions[OPPONENT_GAP] else 1)
            policies = self._opponent_policies.reshape(-1, 2)[:, corner_action_first]
            growth_operator = self._corner.build_growth_operator(policies, transitions)
            self._residues = np.linalg.solve(np.eye(len(growth_operator)) - growth_operator, policies[:, 1] == 0)
            self._next_residues = np.array([matrix @ self._residues for matrix in transitions])
        else:
            self._residues = np.full(1, 1 / (1 - self._corner.compute_mean_growth(self._opponent_policies.ravel())))
            self._next_residues = np.tile(self._residues, (len(OUTCOMES), 1))

    def evaluate_at(self, states: JointStates) -> np.ndarray:
        """`P` at each state, taken as 0 where the gap is 0."""
        gaps = states[:, self._player, self._deviating_action]
        residues = self._residues
        if self._mesh.is_2d:
            opponent_axis = self._mesh.axes[1 - self._axis_index]
            residues = opponent_axis.build_interpolation_matrix(states[:, 1 - self._player]) @ residues
        return residues / np.where(gaps > 0, gaps, np.inf)

    def compute_expected_change(self) -> NodeValues:
        """`K P - P`. Its terms of order `1 / x` cancel by the equation for `R`, so they are omitted."""
        edge_shape = self._opponent_policies.shape[:2]
        probabilities = self._mesh.chain.compute_outcome_probabilities(*self._mesh.states)
        change = np.zeros(self._mesh.shape) - self._residues.reshape(edge_shape)
        for deviator, (outcome, outward) in enumerate(zip(self._corner.outcomes, self._corner.outward[WAITER_GAP])):
            next_residues = self._next_residues[deviator].reshape(edge_shape)
            if outward:
                change += probabilities[outcome] * next_residues / (self._gaps + outward * (1 - self._gaps))
            elif deviator in (WAITER, BOTH):
                reply_probabilities = self._opponent_policies[..., OUTCOMES[outcome, 1 - self._player]]
                change += reply_probabilities * self._corner.growth_factors[deviator] * next_residues
        return change

    def compute_derivative_weights(self) -> NodeValues:
        """Finite-difference weights for `dc/dx` at the face.

        A cost `c` per round that vanishes at the face totals `c / x` over one wait, and this derivative is its limit.
        """
        gaps = self._gaps.ravel()
        stencil = gaps.argsort()[:DERIVATIVE_STENCIL_SIZE]
        nodes = gaps[stencil[1:]]
        weights = np.zeros(len(gaps))
        # Lagrange extrapolation of the difference quotient (c(x) - c(0)) / x to x = 0.
        weights[stencil[1:]] = (nodes / (nodes - nodes[:, None] + np.diag(nodes))).prod(1) / nodes
        weights[stencil[0]] = -weights.sum()
        return weights.reshape(self._gaps.shape) * self.face_mask.any(self._axis_index, keepdims=True)


def build_poles(mesh: Mesh) -> list[Pole]:
    return [Pole(mesh, face) for face in mesh.spec.pole_faces]
