"""Use the game's Nash equilibria in a model whose roots are not enumerated by `replicator_roots`."""

import numpy as np

from jaxlearn.core.game import Game, PayoffTables
from jaxlearn.equilibrium.game_argument import is_repeated_game
from jaxlearn.equilibrium.linearization import DriftEvaluator
from jaxlearn.equilibrium.nash import find_nash
from jaxlearn.equilibrium.nash_result import NashEquilibria
from jaxlearn.equilibrium.polytopes import represent_continuum
from jaxlearn.equilibrium.root import Root, Vectors

MAX_NASH_POINTS = 4096
MAX_SUBSET_ACTIONS = 12
"""The Nash continua of a game with more actions in all can be too many to test."""
TOLERANCE = 1e-10


def list_nash_starts(evaluator: DriftEvaluator, payoffs: PayoffTables) -> Vectors:
    """The state at each equilibrium from `find_nash`; none unless two players' states are probability vectors."""
    points = _find_nash_in_state_space(evaluator, payoffs) or ()
    size = evaluator.vectorizer.size
    return np.reshape([np.concatenate(point.policy)[:size] for point in points[:MAX_NASH_POINTS]], (-1, size))


def add_nash_parts(evaluator: DriftEvaluator, roots: list[Root], payoffs: PayoffTables) -> list[Root]:
    """`roots`, and the Nash equilibria and convex Nash sets that their continua contain but do not list."""
    if not any(root.dimension for root in roots) or sum(evaluator.model.game.shape) > MAX_SUBSET_ACTIONS:
        return roots
    if not (points := _find_nash_in_state_space(evaluator, payoffs)):
        return roots
    population_count = len(evaluator.vectorizer.simplex_slices)
    candidates = [Root(np.concatenate(point.policy[:population_count]), dimension=1) for point in points]
    candidates += [represent_continuum(polytopes[:population_count]) for polytopes in points.subsets]
    for candidate in candidates:
        is_listed = any(
            np.abs(root.vector - candidate.vector).max() < TOLERANCE**0.5
            and (candidate.extent is None or root.extent is not None)
            for root in roots
        )
        if not is_listed and _is_rest_policy(evaluator, candidate):
            roots = [*roots, candidate]
    return roots


def _find_nash_in_state_space(evaluator: DriftEvaluator, payoffs: PayoffTables) -> NashEquilibria | None:
    model = evaluator.model
    if not is_repeated_game(model):
        return None
    population_count = len(set(model.population_indices))
    sizes = tuple(simplex.stop - simplex.start for simplex in evaluator.vectorizer.simplex_slices)
    if (
        model.game.n_players != 2
        or sizes != model.game.shape[:population_count]
        or sum(sizes) != evaluator.vectorizer.size
    ):
        return None
    return find_nash(payoffs[0] if population_count == 1 else Game(payoffs))


def _is_rest_policy(evaluator: DriftEvaluator, root: Root) -> bool:
    """Whether the drift vanishes throughout `root`, and the policies played there equal the state."""
    vectors = root.vector[None] if root.extent is None else root.extent
    drift, jacobian, mean_step, policies = evaluator(vectors)
    is_at_rest = np.abs(drift) <= TOLERANCE * (mean_step + np.abs(jacobian).sum(2))
    return bool(is_at_rest.all()) and np.allclose(policies[:, : vectors.shape[1]], vectors, rtol=0, atol=TOLERANCE)
