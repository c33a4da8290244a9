"""The transfer operator on a tensor-product mesh: `K = Σ_e diag(Pr(e | z)) (X_e ⊗ Y_e)`.

`X_e` and `Y_e` are the two axes' transition matrices for outcome `e`. The rows of `K` sum to 1, so it is solved like
a finite Markov chain, although some interpolation weights are negative.
"""

import functools
import itertools
import math
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from jaxlearn.markov.axis import Axis
from jaxlearn.markov.chain import OUTCOMES, PURE_STATES, Chain, JointState, JointStates
from jaxlearn.markov.classification import FaceClassification
from jaxlearn.markov.faces import Face, find_waiting_players
from jaxlearn.markov.gth_solver import BlockRow, GTHFactorization
from jaxlearn.markov.zero_stimulus import has_simple_pole, is_rarely_approached

type NodeValues = Float[np.ndarray, "row column"]
"""A function on a mesh. A 1-D mesh has one column."""

type NodeMask = Bool[np.ndarray, "row column"]

# (interval count, stencil size). Wider stencils are more accurate, but their oscillations hide the smallest escape
# probabilities, which the large 2-D meshes are needed for.
RESOLUTIONS_2D = [(n, 17) for n in (12, 16, 24, 32, 40, 48, 64, 80)] + [(n, 13) for n in (96, 112, 128, 144, 160)]
RESOLUTIONS_1D = [
    (n, 17) for n in (16, 24, 32, 48, 64, 96, 128, 192, 256, 384, 512, 768, 1024, 1536, 2048, 3072, 4096, 6144, 8192)
]
MAX_FACTOR_ENTRIES = 1e8
MAX_MULTIPLICATIONS = 1.5e11
MAX_AXIS_SCALE = 2.0
"""The axis with the smaller steps gets up to this many times the intervals, and the other correspondingly fewer."""
TARGET_BLOCK_SIZE = 48
MIN_LAYER_WIDTH = 1e-9
MIN_SINGULAR_LAYER_WIDTH = 1e-12
LAYER_DECAY_RATE = 0.15
MIN_LAYER_TO_GAP_RATIO = 0.01
SYMMETRY_TOLERANCE = 1e-14
EDGE_PERTURBATION = 1e-9


class BoundaryLayer(NamedTuple):
    """A pure state at which the solution is singular.

    Attributes:
        player: The waiting player.
        action: The action of the pure state.
        initial_gap: The distance of the nearest start.
        decay_rate: The layer's width is proportional to `exp(-decay_rate * interval_count)`.
    """

    player: int
    action: int | None
    initial_gap: float
    decay_rate: float


class MeshSpec(NamedTuple):
    """The properties of a mesh that do not depend on its resolution.

    Attributes:
        players: The player along each axis.
        symmetry: 1 if player 1's state equals player 0's in every round, -1 if it does with the actions swapped, and
            otherwise `None`. A symmetric chain needs only one axis.
        transient_faces: The transient zero-stimulus faces. Their nodes represent the limit of nearby states.
        pole_faces: The transient faces at which `singularity_subtraction` removes the waiting time.
        boundary_layers: The other singularities, at which nodes cluster.
    """

    players: tuple[int, ...]
    symmetry: int | None = None
    transient_faces: tuple[Face, ...] = ()
    pole_faces: tuple[Face, ...] = ()
    boundary_layers: tuple[BoundaryLayer, ...] = ()

    @classmethod
    def from_chain(cls, chain: Chain, starts: JointStates | None) -> "MeshSpec":
        """The axes for runs from `starts`, or with `None` for a stationary distribution, which depends on no start."""
        vectors = chain.offsets if starts is None else np.concatenate([chain.offsets, starts.swapaxes(0, 1)], 1)
        for symmetry in (1, -1):
            differences = np.abs(vectors[0] - vectors[1, :, ::symmetry])
            if chain.learning_players and (differences <= SYMMETRY_TOLERANCE * vectors[0]).all():
                return cls((0,), symmetry)
        # The bandwidth is smallest when the first axis has the smaller steps.
        return cls(tuple(sorted(chain.learning_players, key=lambda player: chain.step_sizes[player].max())))

    def with_singularities(
        self, chain: Chain, faces: FaceClassification, starts: JointStates, needs_time: bool
    ) -> "MeshSpec":
        """Add the zero-stimulus faces. Times are singular at transient ones, and probabilities where both wait."""
        pole_faces = tuple(face for face in faces.transient if needs_time and has_simple_pole(chain, face))
        layers = []
        for face in faces.zero_stimulus:
            waiting_players = find_waiting_players(chain, face)
            if len(waiting_players) == 2 or (needs_time and face in faces.transient and face not in pole_faces):
                decay_rate = 0 if is_rarely_approached(chain, face) else LAYER_DECAY_RATE
                for player in waiting_players:
                    initial_gap = 1 - starts[:, player, face[player]].max()
                    layers.append(BoundaryLayer(player, face[player], initial_gap, decay_rate))
        return self._replace(
            transient_faces=tuple(faces.transient), pole_faces=pole_faces, boundary_layers=tuple(layers)
        )


class Mesh:
    """The discretized chain, with about `interval_count` intervals along each axis. Nodes are numbered row by row.

    Attributes:
        axes: One `Axis` for each of `spec.players`.
        shape: That of `NodeValues`.
        states: Each player's state at the nodes, broadcastable to `(*shape, 2)`.
        outcome_probabilities: Indexed [outcome, row, column]. On transient faces the waiting time is skipped.
        transitions: The sparse matrices `X_e` and `Y_e`, indexed [axis][outcome].
    """

    def __init__(self, chain: Chain, spec: MeshSpec, interval_count: int, stencil_size: int) -> None:
        self.chain = chain
        self.spec = spec
        mean_steps = chain.step_sizes.mean(1)[list(spec.players)]
        scale = np.clip((mean_steps[-1] / mean_steps[0]) ** 0.25, 1 / MAX_AXIS_SCALE, MAX_AXIS_SCALE)
        self.axes = [
            Axis(count, stencil_size, self._compute_layer_widths(player, interval_count))
            for player, count in zip(spec.players, [round(interval_count * scale), round(interval_count / scale)])
        ]
        self.node_counts = tuple(axis.interval_count + 1 for axis in self.axes)
        self.is_2d = len(self.axes) == 2
        self.shape = (*self.node_counts, 1)[:2]

        self.states = list(chain.fixed_states[:, None, None])
        for axis_index, (player, axis) in enumerate(zip(spec.players, self.axes)):
            self.states[player] = np.expand_dims(axis.nodes, 1 - axis_index)
        if spec.symmetry is not None:
            self.states[1] = self.states[0][..., :: spec.symmetry]
        self.outcome_probabilities = chain.compute_outcome_probabilities(*self.states)
        for face in spec.transient_faces:
            self.outcome_probabilities = np.where(
                self.get_face_mask(face), self._compute_deviation_probabilities(face), self.outcome_probabilities
            )
        self.transitions = [
            [axis.build_transition_matrix(offsets) for offsets in chain.offsets[player]]
            for player, axis in zip(spec.players, self.axes)
        ]

    @functools.cached_property
    def node_states(self) -> JointStates:
        return np.stack(np.broadcast_arrays(*self.states), 2).reshape(-1, 2, 2)

    def is_within_limits(self) -> bool:
        """Whether `factor_operator` stays within `MAX_FACTOR_ENTRIES` and `MAX_MULTIPLICATIONS`."""
        bounds = [(rows.start, rows.stop, band.start, band.stop) for rows, band in self._block_structure]
        starts, stops, band_starts, band_stops = np.transpose(bounds) * self.shape[1]
        sizes = stops - starts
        lower_widths = starts - band_starts
        upper_widths = np.maximum.accumulate(band_stops) - starts
        entry_count = sizes @ (lower_widths + upper_widths)
        multiplication_count = sizes @ ((lower_widths + sizes) * upper_widths)
        return entry_count <= MAX_FACTOR_ENTRIES and multiplication_count <= MAX_MULTIPLICATIONS

    def get_face_mask(self, face: Face) -> NodeMask:
        """The nodes in the closure of `face`."""
        mask = np.ones(self.shape, bool)
        for states, action in zip(self.states, face):
            mask &= action is None or (states == PURE_STATES[action]).all(-1)
        return mask

    def compute_taper(self, zero_stimulus_faces: Iterable[Face]) -> NodeValues:
        """The product of `(2 gap)²` over the faces' waiting players: a weight that cancels waits of order `1 / gap`."""
        pure_states = {
            (player, face[player]) for face in zero_stimulus_faces for player in find_waiting_players(self.chain, face)
        }
        factors = ((2 - 2 * self.states[player][..., action]) ** 2 for player, action in pure_states)
        return math.prod(factors, start=np.ones(self.shape))

    def find_nearest_node(self, state: JointState, candidates: NodeMask | bool = True) -> NodeMask:
        """A one-hot mask of the candidate node that is nearest to `state`."""
        distances = np.where(candidates, np.abs(self.node_states - state).sum((1, 2)).reshape(self.shape), math.inf)
        return (np.arange(distances.size) == distances.argmin()).reshape(self.shape)

    def interpolate_values(
        self, values: Float[np.ndarray, "node function"], states: JointStates
    ) -> Float[np.ndarray, "point function"]:
        matrices = [
            axis.build_interpolation_matrix(states[:, player]) for player, axis in zip(self.spec.players, self.axes)
        ]
        rows = (matrices[0] @ values.reshape(self.shape[0], -1)).reshape(len(states), self.shape[1], -1)
        return np.einsum("sj,sjk->sk", matrices[1].toarray(), rows) if self.is_2d else rows[:, 0]

    def propagate_distribution(self, weights: np.ndarray) -> NodeValues:
        """`weights K`: the distribution over the nodes one round later."""
        next_weights = np.zeros(self.shape)
        for outcome, probabilities in enumerate(self.outcome_probabilities):
            term = self.transitions[0][outcome].T @ (probabilities * weights)
            next_weights += term @ self.transitions[1][outcome] if self.is_2d else term
        return next_weights

    def factor_operator(self, outcome_probabilities: np.ndarray, exit_probabilities: np.ndarray) -> GTHFactorization:
        """Factor `I - K` for these outcome probabilities, which sum to `1 - exit_probabilities` at each node."""
        if self.is_2d:
            row_transitions = [matrix.toarray() for matrix in self.transitions[0]]
            column_transitions = np.stack([matrix.toarray() for matrix in self.transitions[1]], 1)
        else:
            row_transitions = self.transitions[0]  # These have up to 8193 rows, so they stay sparse.
            column_transitions = np.ones((1, len(OUTCOMES), 1))

        def build_block_row(rows: slice, band: slice) -> BlockRow:
            row_weights = np.stack(
                [matrix[rows, band] if self.is_2d else matrix[rows, band].toarray() for matrix in row_transitions], -1
            )
            # [row, 1, next row, outcome] @ [row, column, outcome, next column]
            probabilities = np.moveaxis(outcome_probabilities[:, rows], 0, -1)
            weights = row_weights[:, None] @ (probabilities[..., None] * column_transitions)
            exits = exit_probabilities[rows].ravel()
            return BlockRow(weights.reshape(exits.size, -1), band.start * self.shape[1], exits)

        return GTHFactorization(build_block_row(rows, band) for rows, band in self._block_structure)

    @functools.cached_property
    def _block_structure(self) -> list[tuple[slice, slice]]:
        """For each block, its rows of the mesh, and the rows of all blocks that it reaches in one round."""
        row_count = self.shape[0]
        block_height = max(TARGET_BLOCK_SIZE // self.shape[1], 1)
        blocks = []
        for start, stop in itertools.pairwise([*range(0, row_count, block_height), row_count]):
            targets = [matrix.indices[matrix.indptr[start] : matrix.indptr[stop]] for matrix in self.transitions[0]]
            target_blocks = np.concatenate([[start], *targets]) // block_height
            band_start = int(target_blocks.min()) * block_height
            band_stop = min((int(target_blocks.max()) + 1) * block_height, row_count)
            blocks.append((slice(start, stop), slice(band_start, band_stop)))
        return blocks

    def _compute_deviation_probabilities(self, face: Face) -> np.ndarray:
        """The outcome probabilities next to a transient face, conditional on a deviation by a waiting player."""
        probabilities = self.chain.compute_outcome_probabilities(*self.states)
        by_actions = probabilities.reshape(2, 2, *self.shape)
        flipped = [np.flip(by_actions, player) for player in find_waiting_players(self.chain, face)]
        deviation_probabilities = np.mean(flipped, 0).reshape(probabilities.shape)
        if None in face and len(self.chain.learning_players) == 2:
            # On an edge the opponent keeps learning during the wait, so the deviation is only a rare perturbation.
            return probabilities + EDGE_PERTURBATION * (deviation_probabilities + EDGE_PERTURBATION)
        return deviation_probabilities

    def _compute_layer_widths(self, player: int, interval_count: int) -> list[float]:
        """The boundary layer's width at each pure state, which scales with the smallest step taken there.

        At a singularity the width shrinks under refinement, so that the error estimate includes the unresolved part.
        """
        steps = np.where(self.chain.step_sizes[player] > 0, self.chain.step_sizes[player], math.inf)
        widths = [max(2 * steps[OUTCOMES[:, player] == action].min(), MIN_LAYER_WIDTH) for action in (0, 1)]
        for layer in self.spec.boundary_layers:
            if layer.player == player and layer.action is not None:
                base_width = min(steps.min(), layer.initial_gap * max(layer.initial_gap, MIN_LAYER_TO_GAP_RATIO))
                width = max(base_width * math.exp(-layer.decay_rate * interval_count), MIN_SINGULAR_LAYER_WIDTH)
                widths[layer.action] = min(widths[layer.action], width)
        return widths


def iterate_meshes(chain: Chain, spec: MeshSpec) -> Iterator[Mesh]:
    """Meshes of increasing resolution, up to the limits on memory and arithmetic."""
    resolutions = RESOLUTIONS_2D if len(spec.players) == 2 else RESOLUTIONS_1D
    return itertools.takewhile(Mesh.is_within_limits, (Mesh(chain, spec, *resolution) for resolution in resolutions))
