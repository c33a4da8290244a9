"""Multistart search for the rest points of any model, with starts on every face of the simplices."""

import math
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from jaxlearn.equilibrium.levenberg_marquardt import ZERO_TOLERANCE, solve_roots
from jaxlearn.equilibrium.linearization import DriftEvaluator
from jaxlearn.equilibrium.root import Root, Vector, Vectors
from jaxlearn.equilibrium.simplices import mix_with_uniform, normalize_probabilities
from jaxlearn.equilibrium.stability import compute_spectra

DUPLICATE_TOLERANCE = 1e-5
CONTINUATION_STEP = 1e-2
MAX_CORNERS = 2**14
MAX_MULTIPLE_ROOT_RADIUS = 0.02
"""Copies of a root of multiplicity `m` are about `RESIDUAL_TOLERANCE**(1 / m)` from it."""
MAX_PASSES = 16
MAX_SHARED_ROOTS = 256
"""A grid point with more roots stops passing them on: a continuum of roots yields new ones in every pass."""


def search_roots(
    evaluator: DriftEvaluator,
    start_count: int,
    seed: int,
    grid_strides: Iterable[int] = (),
    known_starts: Sequence[Vectors] = (),
) -> list[list[Root]]:
    """The roots at each grid point, from the model's start, every corner and `start_count` random starts.

    Grid points whose indices differ by one of `grid_strides` are adjacent. The new roots of each pass are the next
    pass's starts at the adjacent grid points (natural-parameter continuation). `known_starts` holds further starts
    for each grid point.
    """
    evaluators = evaluator.split_grid_points()
    generator = np.random.default_rng(seed)
    scales = np.array([point_evaluator.entry_scales for point_evaluator in evaluators])
    starts = [_sample_starts(point_evaluator, start_count, generator) for point_evaluator in evaluators]
    for index, vectors in enumerate(known_starts):
        starts[index] = np.vstack([vectors, starts[index]])
    no_vectors = np.zeros((0, evaluator.vectorizer.size))
    roots = [no_vectors] * len(evaluators)
    neighbor_offsets = {sign * stride for stride in grid_strides for sign in (1, -1)}
    for _ in range(MAX_PASSES):
        start_counts = list(map(len, starts))
        if not any(start_counts):
            break
        grid_indices = np.repeat(np.arange(len(evaluators)), start_counts)
        solutions = solve_roots(evaluator, np.vstack(starts), scales[grid_indices], grid_indices)
        starts = [no_vectors] * len(evaluators)
        for index, candidates in enumerate(np.split(solutions, np.cumsum(start_counts)[:-1])):
            new_roots = _select_new_roots(candidates, roots[index], scales[index])
            roots[index] = np.vstack([roots[index], new_roots])
            if len(roots[index]) <= MAX_SHARED_ROOTS:
                for neighbor in (index + offset for offset in neighbor_offsets):
                    if 0 <= neighbor < len(evaluators):
                        starts[neighbor] = np.vstack([starts[neighbor], new_roots])
    return [
        _group_continua(point_evaluator, _drop_zero_step_roots(point_evaluator, vectors))
        for point_evaluator, vectors in zip(evaluators, roots)
    ]


def _sample_starts(evaluator: DriftEvaluator, count: int, generator: np.random.Generator) -> Vectors:
    """The model's start, a random vector at each corner, then `count` more, of which three quarters are on faces."""
    vectorizer = evaluator.vectorizer
    sizes = [simplex.stop - simplex.start for simplex in vectorizer.simplex_slices]
    corner_count = min(math.prod(sizes), MAX_CORNERS) if sizes else 0
    all_supports = _sample_supports(sizes, corner_count, 3 * count // 4, generator)
    count += corner_count
    payoff_range = np.min(evaluator.model.game.payoffs), np.max(evaluator.model.game.payoffs)
    # Entries other than probabilities are typically action values. They are nearly equal at a mixed rest point, and
    # they may be sums of payoffs instead of averages, or have to be positive.
    values = generator.uniform(*payoff_range, (count, vectorizer.size))
    centers = generator.uniform(*payoff_range, (count, 1))
    values = centers + (values - centers) * generator.choice([1, 0.1, 0.01], (count, 1))
    values *= generator.choice([1, 1, 1, 10], (count, 1))
    values = np.where(generator.random((count, 1)) < 0.25, np.abs(values) + np.abs(evaluator.initial_vector), values)
    # Normalized exponential variates are uniform on a simplex.
    vectors = np.where(vectorizer.in_simplex, generator.exponential(size=values.shape), values)
    for simplex, supports in zip(vectorizer.simplex_slices, all_supports):
        vectors[: len(supports), simplex] *= supports
    return normalize_probabilities(vectorizer, np.vstack([evaluator.initial_vector, vectors]))


def _sample_supports(
    sizes: list[int], corner_count: int, face_count: int, generator: np.random.Generator
) -> Iterator[np.ndarray]:
    """For each simplex, masks of supports: first `corner_count` corners, then `face_count` faces.

    The faces are enumerated cyclically if there are at most `face_count`, and are otherwise random.
    """
    corner_indices = np.arange(corner_count)
    face_indices = np.arange(face_count)
    can_enumerate = math.prod(2**size - 1 for size in sizes) <= face_count
    for size in sizes:  # Each simplex takes one digit of the mixed-radix indices.
        corner_indices, corners = np.divmod(corner_indices, size)
        if can_enumerate:
            face_indices, faces = np.divmod(face_indices, 2**size - 1)
            supports = (faces[:, None] + 1) >> np.arange(size) & 1
        else:
            supports = generator.random((face_count, size)).argsort(1) <= generator.integers(size, size=(face_count, 1))
        yield np.vstack([np.eye(size)[corners], supports])


def _select_new_roots(candidates: Vectors, known_roots: Vectors, scales: Vector) -> Vectors:
    """Deduplicate the finite candidates that are not in `known_roots`, preferring those with the most zero entries."""

    def remove_duplicates(vectors: Vectors, root: Vector) -> Vectors:
        return vectors[(np.abs(vectors - root) > DUPLICATE_TOLERANCE * (scales + np.abs(vectors))).any(1)]

    candidates = candidates[np.isfinite(candidates).all(1)]
    candidates = candidates[np.argsort(np.count_nonzero(candidates, 1), kind="stable")]
    for root in known_roots:
        candidates = remove_duplicates(candidates, root)
    new_roots = []
    while len(candidates):
        new_roots.append(candidates[0])
        candidates = remove_duplicates(candidates, candidates[0])
    return np.reshape(new_roots, (-1, len(scales)))


def _drop_zero_step_roots(evaluator: DriftEvaluator, roots: Vectors) -> Vectors:
    """Drop the states in which a step size has decayed to 0, as in fictitious play. There every policy is a root."""
    vectorizer = evaluator.vectorizer
    if not (len(roots) and vectorizer.simplex_slices) or vectorizer.in_simplex.all():
        return roots
    uniform_vectors = np.array([mix_with_uniform(vectorizer, vector) for vector in [evaluator.initial_vector, *roots]])
    mean_steps = evaluator(uniform_vectors).mean_step
    has_step = np.array([mean_steps[:, simplex].any(1) for simplex in vectorizer.simplex_slices]).T
    return roots[(has_step[1:] >= has_step[0]).all(1)]


def _group_continua(evaluator: DriftEvaluator, vectors: Vectors) -> list[Root]:
    """Merge the non-isolated roots with the same dimension and support, into the one nearest their median."""
    if not len(vectors):
        return []
    continua: dict[tuple[int, ...], list[Vector]] = {}
    dimensions = _estimate_dimensions(evaluator, vectors)
    for vector, dimension, policies in zip(vectors, dimensions, evaluator.compute_policies(vectors)):
        if dimension:
            continua.setdefault((dimension, *(policies > 0)), []).append(vector)
    roots = list(map(Root, _merge_multiple_roots(evaluator, vectors[dimensions == 0])))
    for (dimension, *_), members in continua.items():
        extent = np.array(members)
        distances = np.abs((extent - np.median(extent, 0)) / evaluator.entry_scales).sum(1)
        roots.append(Root(extent[distances.argmin()], dimension, extent if len(extent) > 1 else None))
    return roots


def _merge_multiple_roots(evaluator: DriftEvaluator, roots: Vectors) -> Vectors:
    """Keep one of each cluster of isolated roots between which the drift vanishes within rounding error.

    The drift is flat near a multiple root, so starts converge to scattered copies of it. Two adjacent roots are copies
    if their midpoint is corrected to a root that is still between them.
    """
    if len(roots) < 2:
        return roots
    from scipy.sparse import csgraph
    from scipy.spatial import KDTree

    scales = evaluator.entry_scales
    tree = KDTree(roots / scales)
    edges = csgraph.minimum_spanning_tree(tree.sparse_distance_matrix(tree, MAX_MULTIPLE_ROOT_RADIUS)).tocoo()
    if not edges.nnz:
        return roots
    midpoints = (roots[edges.row] + roots[edges.col]) / 2
    corrected = _correct_starts(evaluator, midpoints)
    edges.data *= np.linalg.norm((corrected - midpoints) / scales, axis=1) < edges.data / 4
    if not edges.data.any():
        return roots
    edges.eliminate_zeros()
    labels = csgraph.connected_components(edges, directed=False)[1]
    # Prefer the copy with the most zero entries, and then the smallest drift.
    order = np.lexsort([np.abs(evaluator(roots).drift / scales).max(1), np.count_nonzero(roots, 1)])
    return roots[order[np.unique(labels[order], return_index=True)[1]]]


def _correct_starts(evaluator: DriftEvaluator, starts: Vectors) -> Vectors:
    """`solve_roots` for an evaluator with one grid point."""
    scales = np.broadcast_to(evaluator.entry_scales, starts.shape)
    return solve_roots(evaluator, starts, scales, np.zeros(len(starts), int))


def _estimate_dimensions(evaluator: DriftEvaluator, roots: Vectors) -> np.ndarray:
    """The Jacobian's nullity at each root that lies on a continuum, and 0 at each isolated root.

    A root lies on a continuum if a predictor step along its null space is corrected to a root about one step away.
    """
    null_spaces = [spectrum.null_directions for spectrum in compute_spectra(evaluator, roots)]
    scales = evaluator.entry_scales
    root_indices = []
    predictions = []
    for index, (root, null_space) in enumerate(zip(roots, null_spaces)):
        # On a boundary, a combination of null directions may point inwards although no single one does.
        inward = null_space @ np.linalg.lstsq(null_space, mix_with_uniform(evaluator.vectorizer, root) - root)[0]
        for direction in [*null_space.T, *-null_space.T, inward]:
            if (length := np.abs(direction / scales).max()) > ZERO_TOLERANCE:
                root_indices.append(index)
                predictions.append(root + CONTINUATION_STEP * direction / length)
    dimensions = np.zeros(len(roots), int)
    if root_indices:
        starts = normalize_probabilities(evaluator.vectorizer, np.array(predictions))
        corrected = _correct_starts(evaluator, starts)
        distances = np.abs((corrected - roots[root_indices]) / scales).max(1)
        is_one_step_away = (distances > CONTINUATION_STEP / 2) & (distances < 2 * CONTINUATION_STEP)
        for index in np.array(root_indices)[is_one_step_away]:
            dimensions[index] = null_spaces[index].shape[1]
    return dimensions
