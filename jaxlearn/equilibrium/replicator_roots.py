"""All rest points of the two-player replicator dynamics, in exact arithmetic.

A pair of policies is at rest if each player's actions in use pay equally. That is the condition for a Nash equilibrium
without its inequalities, so the same matching of vertices finds both.
"""

import itertools

import numpy as np

from jaxlearn.core.game import PayoffTables
from jaxlearn.equilibrium.game_argument import is_repeated_game
from jaxlearn.equilibrium.polytopes import compute_product, represent_continuum
from jaxlearn.equilibrium.regret import compute_relative_regret
from jaxlearn.equilibrium.root import Root
from jaxlearn.equilibrium.vertex_pairs import match_vertices
from jaxlearn.equilibrium.vertices import (
    can_enumerate,
    convert_to_integers,
    enumerate_best_response_vertices,
    enumerate_equalizing_vertices,
)
from jaxlearn.models.linear_rules import compute_rule_steps, has_fixed_payoffs, is_linear
from jaxlearn.models.model import Model
from jaxlearn.rules import BushMosteller, Cross, Fixed

MAX_SQUARE_SIZE = 12
MAX_POINTS = 100_000
MAX_CONTINUA = 20_000
TOTAL_CONTINUUM_SAMPLES = 2**14
"""Many continua share this number of samples, but each keeps its vertices."""
MIN_REPRESENTATIVE_REGRET = 1e-6


def is_replicator(model: Model) -> bool:
    """Whether each of at most two players is `Fixed`, or has a drift proportional to the replicator equation's."""

    def is_supported(player: int) -> bool:
        rule = model.rules[player]
        if type(rule) is BushMosteller and is_linear(rule) and has_fixed_payoffs(model.game):
            return bool((compute_rule_steps(rule, model, player) >= 0).all())
        return type(rule) in (Cross, Fixed)

    return is_repeated_game(model) and model.game.n_players <= 2 and all(map(is_supported, range(model.game.n_players)))


def find_replicator_roots(model: Model, payoffs: PayoffTables) -> list[Root] | None:
    """Each extreme rest point, and a representative of each maximal convex continuum; `None` past the size limits.

    The extreme Nash equilibria are among the points. Their continua are listed too, also within a larger continuum.

    Args:
        model: A model for which `is_replicator` holds.
        payoffs: Its payoffs, or a positive affine image of them that has no rounding error.
    """
    is_symmetric = model.population_indices == (0, 0)
    learners = [player for player, rule in enumerate(model.rules) if type(rule) is not Fixed]
    tables = _build_bimatrix(model, payoffs)
    if not can_enumerate(tables[0].shape, MAX_SQUARE_SIZE):
        return None
    integer_tables = list(map(convert_to_integers, tables))
    nash_pairs = match_vertices(integer_tables, enumerate_best_response_vertices, is_symmetric)
    for player in learners:
        if not model.parameters[f"{player}.rate"]:
            integer_tables[player] = np.ones_like(integer_tables[player])
    rest_pairs = match_vertices(integer_tables, enumerate_equalizing_vertices, is_symmetric)
    if rest_pairs.solution_mask.sum() > MAX_POINTS:
        return None
    all_continua = itertools.chain(rest_pairs.iterate_continua(), nash_pairs.iterate_continua())
    continua = list(itertools.islice(all_continua, MAX_CONTINUA + 1))
    if len(continua) > MAX_CONTINUA:
        return None

    state_players = learners[:1] if is_symmetric else learners
    nash_vectors = np.hstack([nash_pairs.get_points()[player] for player in state_players])
    nash_keys = set(map(bytes, nash_vectors))
    # The Nash condition includes the `Fixed` players, whose choice the bimatrix omits.
    has_exact_flags = len(learners) == model.game.n_players
    dimensions = dict.fromkeys(
        [*map(bytes, np.hstack([rest_pairs.get_points()[player] for player in state_players])), *nash_keys], 0
    )
    sample_count = TOTAL_CONTINUUM_SAMPLES // max(len(continua), 1)
    roots = {}
    for continuum in continua:
        polytopes = tuple(continuum[player] for player in state_players)
        root = represent_continuum(polytopes, sample_count)
        vertices = compute_product(polytopes)
        keys = list(map(bytes, vertices))
        for key in keys:
            dimensions[key] = max(dimensions[key], root.dimension)
        is_nash = [key in nash_keys for key in keys]
        if has_exact_flags and not all(is_nash):
            root = root._replace(vector=_leave_nash_set(model, root.vector, vertices[is_nash.index(False)]))
        roots[frozenset(keys)] = root._replace(is_nash=all(is_nash) if has_exact_flags else None)
    return [
        *roots.values(),
        *(
            Root(np.frombuffer(key), dimension, is_nash=key in nash_keys if has_exact_flags else None)
            for key, dimension in dimensions.items()
        ),
    ]


def _build_bimatrix(model: Model, payoffs: PayoffTables) -> list[np.ndarray]:
    """Two payoff matrices, in which a `Fixed` or absent player has one action."""
    tables = [np.asarray(table, float).reshape(len(table), -1) for table in payoffs]
    for player, rule in enumerate(model.rules):
        if type(rule) is Fixed:
            policy = model.start[player] if rule.probabilities is None else rule.probabilities
            means = [np.expand_dims(np.tensordot(policy, table, (0, player)), player) for table in tables]
            tables = [_round_to_scale(mean, np.abs(table).max()) for mean, table in zip(means, tables)]
    return tables if len(tables) == 2 else [tables[0], np.zeros_like(tables[0])]


def _round_to_scale(values: np.ndarray, scale: float) -> np.ndarray:
    """Remove the rounding error of a mean of numbers up to `scale`, which would break a tie."""
    return (values / (scale or 1)).round(13)


def _leave_nash_set(model: Model, vector: np.ndarray, non_nash_vector: np.ndarray) -> np.ndarray:
    """Move `vector` towards `non_nash_vector` until it is no Nash equilibrium, so that it represents its continuum."""
    for _ in range(np.finfo(float).nmant // 2):
        parts = np.split(vector, [model.game.shape[0]])
        policies = [parts[population] for population in model.population_indices]
        if compute_relative_regret(model.game.payoffs, policies) > MIN_REPRESENTATIVE_REGRET:
            break
        vector = (vector + non_nash_vector) / 2
    return vector
