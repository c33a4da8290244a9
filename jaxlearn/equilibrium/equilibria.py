"""Find the rest points of a model's expected motion, and classify them."""

import math
from collections.abc import Iterable
from dataclasses import replace
from typing import NamedTuple, cast

import numpy as np

from jaxlearn.core.errors import InputError, validate_integer
from jaxlearn.core.game import Game, PayoffTables
from jaxlearn.core.rule import State
from jaxlearn.equilibrium.autonomous_model import compute_payoff_spread, make_autonomous
from jaxlearn.equilibrium.game_argument import SquareMatrix, build_one_population, is_matrix, resolve_game
from jaxlearn.equilibrium.linearization import DriftEvaluator
from jaxlearn.equilibrium.nash_roots import add_nash_parts, list_nash_starts
from jaxlearn.equilibrium.planar import find_planar_roots, is_planar
from jaxlearn.equilibrium.regret import NASH_TOLERANCE, compute_relative_regret
from jaxlearn.equilibrium.replicator_roots import find_replicator_roots, is_replicator
from jaxlearn.equilibrium.result import Equilibria, Equilibrium, Location
from jaxlearn.equilibrium.root import Root
from jaxlearn.equilibrium.search import search_roots
from jaxlearn.equilibrium.stability import classify_root, compute_spectra
from jaxlearn.models.labels import strip_labels
from jaxlearn.models.model import Model
from jaxlearn.models.population import Population
from jaxlearn.ode.system import build_system
from jaxlearn.runtime.fingerprint import cache_fingerprints
from jaxlearn.theory.sign_pattern import SignPattern, has_sign_pattern

DEFAULT_START_COUNT = 1024
MAX_START_COUNT = 2**16
MAX_STATE_SIZE = 40
MAX_OUTCOMES = 1024


def equilibria(
    model: Model | Game | SquareMatrix,
    *,
    round: int | float | None = None,
    tries: int = DEFAULT_START_COUNT,
    seed: int = 0,
) -> Equilibria:
    """Find the rest points of the expected motion: in the interior, on faces and at corners.

    The list is complete for the replicator dynamics and `Cross` learners of two players with up to 12 x 12 actions. It
    is also complete for two players with two actions each who follow `BushMosteller` with a fixed aspiration or
    `Cross`, with or without trembles. One player may be `Fixed`. Otherwise the list comes from a search that starts
    from every corner and from random states, and its `complete` is false.

    Args:
        model: A `Match`; a well-mixed `Population`, for the states in which each population's agents are identical; a
            `Game`, for its replicator dynamics with a population a player; or a square matrix, for one population's.
        round: The round whose payoffs to use, in a game whose payoffs change; by default the last phase.
        tries: The number of random starts of the search. It has no effect if the list is complete.
        seed: The seed of those starts.

    Returns:
        A list of `Equilibrium`, sorted by policy, which prints as a table.

    Example:
        >>> import jaxlearn as jl
        >>> list(equilibria(jl.Match(jl.games.prisoners_dilemma(), jl.rules.BushMosteller(aspiration=2))))
        [Equilibrium((0.366, 0.634) (0.366, 0.634); sink; SCE), Equilibrium((1, 0) (1, 0); saddle; SRE)]
    """
    tries = validate_integer("tries", tries, 1, MAX_START_COUNT)
    seed = validate_integer("seed", seed, 0, 2**64 - 1)
    is_one_population = is_matrix(model)
    subject = resolve_game(model, round) if is_one_population else cast("Model | Game", model)
    match = make_autonomous(subject, round)
    if isinstance(subject, Game):
        game = subject
        phase = resolve_game(game, round)
        match = build_one_population(phase) if is_one_population else match
        ((points, is_complete),) = find_grid_equilibria(strip_labels(match), {}, tries, seed, payoffs=phase.payoffs)
        spread = compute_payoff_spread(game, round)
        points = [replace(point, eigenvalues=spread * point.eigenvalues) for point in points]
        title_suffix = f" of the {'one-population ' * is_one_population}replicator dynamics"
    else:
        game = subject.game
        ((points, is_complete),) = find_grid_equilibria(strip_labels(match), {}, tries, seed)
        title_suffix = " with like agents" if isinstance(subject, Population) else ""
    if game.change_rounds:
        title_suffix += f" under the payoffs of round {round or game.change_rounds[-1]:,.0f}"
    return Equilibria(points, game, is_complete, title_suffix)


class RestPoints(NamedTuple):
    """The rest points at one grid point, and whether they are all of them."""

    points: list[Equilibrium]
    is_complete: bool


@cache_fingerprints()
def find_grid_equilibria(
    model: Model,
    values: dict[str, np.ndarray],
    start_count: int,
    seed: int = 0,
    grid_strides: Iterable[int] = (),
    threads: int | None = None,
    payoffs: PayoffTables | None = None,
) -> list[RestPoints]:
    """An autonomous model's equilibria at each row of `values`. See `DriftEvaluator` and `search_roots`.

    If the model stands for a game's replicator dynamics, `payoffs` are the game's own, whose ties have no rounding
    error from rescaling. No point is then an SRE.
    """
    state_size = build_system(model).vectorizer.size
    outcome_count = math.prod(model.game.shape)
    if state_size > MAX_STATE_SIZE or outcome_count > MAX_OUTCOMES:
        raise InputError(
            f"This model has {state_size:,} state entries and {outcome_count:,} outcomes; equilibria is limited to "
            f"{MAX_STATE_SIZE} and {MAX_OUTCOMES:,}. Use solve from many starts to find where orbits converge."
        )
    if not state_size:
        raise InputError("No player in this model learns, so there is no expected motion to analyze.")
    evaluator = DriftEvaluator(model, values, threads)
    point_evaluators = evaluator.split_grid_points()
    grid_payoffs = [payoffs or point_evaluator.model.game.payoffs for point_evaluator in point_evaluators]
    exact_roots = list(map(_find_exact_roots, point_evaluators, grid_payoffs))
    grid_roots = [roots or [] for roots in exact_roots]
    if None in exact_roots:
        nash_starts = list(map(list_nash_starts, point_evaluators, grid_payoffs))
        for index, roots in enumerate(search_roots(evaluator, start_count, seed, grid_strides, nash_starts)):
            if exact_roots[index] is None:
                grid_roots[index] = add_nash_parts(point_evaluators[index], roots, grid_payoffs[index])
    return [
        RestPoints(_classify_roots(point_evaluator, roots, can_lock_in=payoffs is None), exact is not None)
        for point_evaluator, roots, exact in zip(point_evaluators, grid_roots, exact_roots)
    ]


def _find_exact_roots(evaluator: DriftEvaluator, payoffs: PayoffTables) -> list[Root] | None:
    model = evaluator.model
    if is_replicator(model):
        return find_replicator_roots(model, payoffs)
    return add_nash_parts(evaluator, find_planar_roots(model), payoffs) if is_planar(model) else None


def _classify_roots(evaluator: DriftEvaluator, roots: list[Root], can_lock_in: bool) -> list[Equilibrium]:
    if not roots:
        return []
    model = evaluator.model
    split_indices = np.cumsum(model.game.shape)[:-1]
    vectors = np.array([root.vector for root in roots])
    policies = np.split(evaluator.compute_policies(vectors), split_indices, 1)
    is_nash = compute_relative_regret(model.game.payoffs, policies) <= NASH_TOLERANCE
    is_nash &= model.game.state_count == 1
    sres = SignPattern.from_model(model).sres if has_sign_pattern(model) else None
    points = []
    for index, (root, spectrum) in enumerate(zip(roots, compute_spectra(evaluator, vectors))):
        policy = tuple(player_policies[index] for player_policies in policies)
        states = evaluator.vectorizer.unflatten_state(vectors[index])
        kind, is_stable = classify_root(evaluator, root, spectrum, vectors)
        location = _get_location(policy, states)
        if location != "corner" or not can_lock_in:
            is_sre = False
        elif sres is not None:
            is_sre = tuple(map(np.argmax, policy)) in sres
        else:
            is_sre = evaluator.is_self_reinforcing(root.vector)
        extent = None if root.extent is None else np.split(evaluator.compute_policies(root.extent), split_indices, 1)
        points.append(
            Equilibrium(
                policy=policy,
                state=states,
                eigenvalues=spectrum.eigenvalues,
                kind=kind,
                stable=is_stable,
                sre=is_sre,
                nash=bool(is_nash[index]) if root.is_nash is None else root.is_nash,
                place=location,
                extent=None if extent is None else tuple(extent),
            )
        )
    return sorted(points, key=lambda point: np.concatenate(point.policy).round(9).tolist())


def _get_location(policies: tuple[np.ndarray, ...], states: tuple[State, ...]) -> Location:
    # A player whose state is an empty array does not learn.
    learner_policies = [policy for policy, state in zip(policies, states) if getattr(state, "size", 1)]
    if all(np.count_nonzero(policy) == 1 for policy in learner_policies):
        return "corner"
    return "interior" if all(policy.all() for policy in learner_policies) else "face"
