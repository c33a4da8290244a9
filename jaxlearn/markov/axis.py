"""Interpolation nodes for one player's state, and piecewise Lagrange interpolation on them."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
from jaxtyping import Float

if TYPE_CHECKING:
    from scipy.sparse import csr_array

# The clustering weight falls as `1 / sqrt(interval_count)`, because large meshes are needed for the interior.
CLUSTERING_SCALE = 1.2
MAX_CLUSTERING_WEIGHT = 0.25
NEWTON_STEP_COUNT = 4
MAX_LINEAR_DISTANCE = 1e-14
"""Closer than this to a pure state, positions lose their digits, and functions are interpolated linearly."""
MAX_INTEGRATED_DISPLACEMENT = 0.1
"""A displacement of fewer node spacings than this is computed by quadrature."""
QUADRATURE_NODES, QUADRATURE_WEIGHTS = np.polynomial.legendre.leggauss(6)


class Axis:
    """Nodes from the state `(1, 0)` to the state `(0, 1)`, evenly spaced in a stretched coordinate `s`.

    A state is `(cos² θ, sin² θ)`, and with boundary layer widths `w0` and `w1` and a clustering weight `c`,

        ds/dθ = 1 + c / sqrt(sin² θ + w0) + c / sqrt(cos² θ + w1).

    Without boundary layers these are the Chebyshev-Lobatto nodes. A smooth function of the state is even in `s` about
    both endpoints, so a centered stencil can be reflected there. Local interpolation keeps the relative accuracy of a
    function that spans hundreds of orders of magnitude, whereas one global polynomial has an absolute error.

    Args:
        interval_count: The number of nodes minus 1.
        stencil_size: The odd number of nodes in a stencil.
        layer_widths: `w0` and `w1`. Nodes cluster geometrically down to this distance from each endpoint.
    """

    def __init__(
        self, interval_count: int, stencil_size: int, layer_widths: Sequence[float] = (math.inf, math.inf)
    ) -> None:
        self.interval_count = interval_count
        self._stencil_size = stencil_size
        self._layer_widths = layer_widths
        self._clustering_weight = min(MAX_CLUSTERING_WEIGHT, CLUSTERING_SCALE / math.sqrt(interval_count))
        self._length = float(self._compute_coordinate(np.array(np.pi / 2)))
        # Invert s(θ) by Newton's method, starting from a table.
        coordinates = np.linspace(0, self._length, interval_count + 1)
        table_angles = np.pi / 4 * (1 + np.tanh(np.linspace(-10, 10, 513)))
        angles = np.interp(coordinates, self._compute_coordinate(table_angles), table_angles)
        for _ in range(NEWTON_STEP_COUNT):
            angles -= (self._compute_coordinate(angles) - coordinates) / self._compute_density(angles)
        self.nodes = np.stack([np.cos(angles), np.sin(angles)], -1) ** 2
        self.nodes[[0, -1]] = np.eye(2)

    def build_interpolation_matrix(self, states: Float[np.ndarray, "point action"]) -> "csr_array":
        """The matrix that maps a function's values at the nodes to its values at `states`."""
        from scipy.sparse import csr_array

        distances = states.min(1)
        is_linear = (distances > 0) & (distances < MAX_LINEAR_DISTANCE)
        if is_linear.any():
            pure_states = np.eye(2)[states.argmax(1)]
            inner_states = np.where(is_linear[:, None], np.maximum(pure_states, MAX_LINEAR_DISTANCE), states)
            fractions = np.where(is_linear, distances / MAX_LINEAR_DISTANCE, 1)[:, None]
            return csr_array(
                self.build_interpolation_matrix(inner_states) * fractions
                + self.build_interpolation_matrix(pure_states) * (1 - fractions)
            )
        positions = self._compute_positions(states)
        return self._build_lagrange_matrix(np.rint(positions), positions - np.rint(positions))

    def build_transition_matrix(self, offsets: np.ndarray) -> "csr_array":
        """The interpolation matrix at the images of the nodes under `z -> (1 - sum(offsets)) z + offsets`."""
        images = max(1 - offsets.sum(), 0) * self.nodes + offsets
        positions = self._compute_positions(images)
        # The rounding error of a difference of positions would act as a drift. So a small displacement is the integral
        # of ds/dθ over the change of angle, which is computed without cancellation.
        cos, sin = np.sqrt(self.nodes.T)
        image_cos, image_sin = np.sqrt(images.T)
        state_changes = offsets[1] * self.nodes[:, 0] - offsets[0] * self.nodes[:, 1]
        sine_of_sum = np.maximum(image_sin * cos + image_cos * sin, np.finfo(float).tiny)
        angle_changes = np.arcsin((state_changes / sine_of_sum).clip(-1, 1))
        quadrature_angles = np.arctan2(sin, cos)[:, None] + angle_changes[:, None] * (1 + QUADRATURE_NODES) / 2
        integrals = self._compute_density(quadrature_angles) @ QUADRATURE_WEIGHTS * angle_changes / 2

        indices = np.arange(self.interval_count + 1)
        is_small = np.abs(positions - indices) < MAX_INTEGRATED_DISPLACEMENT
        centers = np.where(is_small, indices, np.rint(positions))
        displacements = np.where(is_small, integrals / self._length * self.interval_count, positions - centers)
        return self._build_lagrange_matrix(centers, displacements)

    def _compute_positions(self, states: np.ndarray) -> np.ndarray:
        """The fractional node index of each state."""
        angles = np.arctan2(np.sqrt(states[:, 1]), np.sqrt(states[:, 0]))
        return self._compute_coordinate(angles) / self._length * self.interval_count

    def _build_lagrange_matrix(self, centers: np.ndarray, displacements: np.ndarray) -> "csr_array":
        """The Lagrange weights at positions `centers + displacements`, on stencils around the nodes `centers`."""
        from scipy.sparse import csr_array

        point_count = len(displacements)
        radius = self._stencil_size // 2
        stencil = np.arange(-radius, radius + 1)
        # The numerator for stencil node k is the product of the distances to the nodes before k and after k.
        distances = displacements[:, None] - stencil
        numerators = np.ones((point_count, self._stencil_size))
        numerators[:, 1:] = distances[:, :-1].cumprod(1)
        numerators[:, :-1] *= distances[:, :0:-1].cumprod(1)[:, ::-1]
        barycentric_weights = [
            (-1) ** (radius - k) / (math.factorial(radius + k) * math.factorial(radius - k)) for k in stencil.tolist()
        ]
        columns = (centers.astype(int)[:, None] + stencil) % (2 * self.interval_count)
        reflected_columns = np.minimum(columns, 2 * self.interval_count - columns)
        row_starts = np.arange(point_count + 1) * self._stencil_size
        return csr_array(
            ((numerators * barycentric_weights).ravel(), reflected_columns.ravel(), row_starts),
            (point_count, self.interval_count + 1),
        )

    def _compute_density(self, angles: np.ndarray) -> np.ndarray:
        """`ds/dθ`."""
        first_width, last_width = self._layer_widths
        first_term = (np.sin(angles) ** 2 + first_width) ** -0.5
        last_term = (np.cos(angles) ** 2 + last_width) ** -0.5
        return 1 + self._clustering_weight * (first_term + last_term)

    def _compute_coordinate(self, angles: np.ndarray) -> np.ndarray:
        """`s(θ)`. Each boundary layer contributes an incomplete elliptic integral of the first kind."""
        from scipy.special import ellipkinc

        def integrate_layer(angle: np.ndarray | float, width: float) -> np.ndarray:
            return ellipkinc(angle, -1 / width) / math.sqrt(width)

        first_width, last_width = self._layer_widths
        last_term = integrate_layer(np.pi / 2, last_width) - integrate_layer(np.pi / 2 - angles, last_width)
        return angles + self._clustering_weight * (integrate_layer(angles, first_width) + last_term)
