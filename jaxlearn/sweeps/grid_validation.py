"""Validate a model at the corners of a grid, without enumerating combinations of axes that are checked independently.

A corner is a combination of candidate values, one from each axis. An axis's candidates are normally its two extremes.
"""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxlearn.core.display import get_evenly_spaced_indices
from jaxlearn.core.errors import InputError
from jaxlearn.core.parameters import replace_fields, replace_rule_parameters
from jaxlearn.core.rule import Rule
from jaxlearn.core.types import AnyArray, ParameterValues, PyTree
from jaxlearn.core.user_code import has_user_code, is_user_defined
from jaxlearn.models import parameter_names
from jaxlearn.models.grid import Grid, GridColumn
from jaxlearn.models.model import Model, convert_to_numpy
from jaxlearn.models.validation.population_arguments import find_role_asymmetry
from jaxlearn.models.validation.rule_outputs import explain_tracing_errors
from jaxlearn.runtime.compilation import compile_function

MAX_FORMULA_POINTS = 1024
"""The budget of corners over the axes of a user-defined payoff formula, whose extremes may lie inside the grid."""
MAX_ENUMERATED_GAME_CORNERS = 1024
CORNERS_PER_CALL = 2**16
CORNER_BATCH_SIZE = 64

type Columns = Mapping[str, GridColumn]
type Candidates = Sequence[Sequence[int]]
"""For each axis, the indices of its candidate values."""
type Corner = dict[int, int]
"""The index of a value, keyed by axis index. It may cover only some of the axes."""


class _RuleVariant(NamedTuple):
    """A player's rule at a corner of that player's axes, and its start if that is one of them."""

    corner: Corner
    rule: Rule
    start: AnyArray | None


def validate_grid_corners(model: Model, grid: Grid) -> None:
    """Raise `InputError`, naming the point, if `model.check()` fails at any corner of `grid`."""
    for corner in _select_corners(model, grid.columns, _select_candidates(model, grid)):
        point = int(np.ravel_multi_index(tuple(corner.values()), grid.shape)) if corner else 0
        try:
            grid.assign_point(model, point).check()
        except InputError as error:
            raise InputError(f"{grid.format_point_prefix(point)}{error}") from None


def _select_candidates(model: Model, grid: Grid) -> Candidates:
    """Each axis's extremes, or for an axis of a user-defined formula, values of evenly spaced rank."""
    formula_axes = [name for name in grid.axes if name.startswith("game.") and has_user_code(model.game)]
    candidates = []
    for name, values in grid.axes.items():
        order = np.argsort(values.reshape(len(values), -1)[:, 0])
        count = max(2, int(MAX_FORMULA_POINTS ** (1 / len(formula_axes)))) if name in formula_axes else 2
        candidates.append(np.unique(order[get_evenly_spaced_indices(len(order), count)]).tolist())
    return candidates


def _select_corners(model: Model, columns: Columns, candidates: Candidates) -> Iterator[Corner]:
    """Corners such that `model.check()` fails at one of them if it fails at any corner.

    A game's check depends only on the game's axes, and a rule's on those and its player's. Each is run here over its
    own axes, and a corner at which it fails is yielded.
    """
    first_corner = {axis: indices[0] for axis, indices in enumerate(candidates)}
    yield first_corner
    if not columns:
        return
    # Roles that share a population must have equal rules and starts, which one differing axis already violates.
    yield from (first_corner | {axis: indices[-1]} for axis, indices in enumerate(candidates))

    model = parameter_names.assign_parameters(model, _get_corner_values(columns, first_corner))
    matches = [convert_to_numpy(match) for match in model.get_extreme_matches()]
    checked_rules = [
        (match, player, _list_rule_variants(rule, parameter_names.select_by_owner(columns, player), candidates))
        for match in matches
        for player, rule in enumerate(match.rules)
        if type(rule).check is not Rule.check
    ]

    game_columns = parameter_names.select_by_owner(columns, "game")
    for game_corner in _select_game_corners(matches[0], game_columns, candidates):
        try:
            game = _assign_game_parameters(matches[0], _get_corner_values(game_columns, game_corner)).game
            game.check()
        except ValueError:
            yield first_corner | game_corner
            continue
        if model.has_shared_population and find_role_asymmetry(replace_fields(model, game=game)):
            yield first_corner | game_corner
        for match, player, variants in checked_rules:
            seat = replace_fields(match, game=game).get_seat(player)
            for variant in variants:
                try:
                    variant.rule.check(seat if variant.start is None else replace_fields(seat, start=variant.start))
                except ValueError:
                    yield first_corner | game_corner | variant.corner


def _list_rule_variants(rule: Rule, columns: Columns, candidates: Candidates) -> list[_RuleVariant]:
    variants = []
    for corner in _iterate_corners(columns, candidates):
        values = _get_corner_values(columns, corner)
        variants.append(_RuleVariant(corner, replace_rule_parameters(rule, values), values.get("start")))
    return variants


def _select_game_corners(match: Model, columns: Columns, candidates: Candidates) -> Iterator[Corner]:
    """Every corner of the game's axes; or, of many, those at which a quantity that built-in checks bound is extreme."""
    axes = _list_axes(columns)
    shape = [len(candidates[axis]) for axis in axes]
    corner_count = math.prod(shape)
    if corner_count <= MAX_ENUMERATED_GAME_CORNERS or _has_user_check((match.game, match.rules)):
        yield from _iterate_corners(columns, candidates)
        return
    for start in range(0, corner_count, CORNERS_PER_CALL):
        candidate_indices = np.unravel_index(np.arange(start, min(start + CORNERS_PER_CALL, corner_count)), shape)
        corners = {axis: np.array(candidates[axis])[indices] for axis, indices in zip(axes, candidate_indices)}
        values = _get_corner_values(columns, corners)
        with explain_tracing_errors():
            quantities = compile_function(_map_bounded_quantities, (match,), values)(values)
        for row in np.union1d(quantities.argmin(0), quantities.argmax(0)):  # A NaN counts as both extremes.
            yield {axis: int(indices[row]) for axis, indices in corners.items()}


def _map_bounded_quantities(match: Model, game_values: ParameterValues) -> jax.Array:
    """`_compute_bounded_quantities` for each row of `game_values`."""
    return lax.map(
        lambda row: _compute_bounded_quantities(_assign_game_parameters(match, row)),
        game_values,
        batch_size=CORNER_BATCH_SIZE,
    )


def _compute_bounded_quantities(match: Model) -> jax.Array:
    """The functions of the game on which the `check` methods of built-in games, rules and models place bounds."""
    game = match.game
    tables = jnp.array(game.all_payoffs)
    quantities = [tables.min(), tables.max(), *game.parameters.values()]
    quantities += [change_round % 1 for change_round in game.change_rounds]
    quantities += [later - earlier for earlier, later in itertools.pairwise(game.change_rounds)]
    for seat in map(match.get_seat, range(game.n_players)):
        quantities += [seat.lowest, seat.highest, seat.highest - seat.lowest]
    if len(set(game.shape)) == 1:  # The size of the asymmetry that `find_role_asymmetry` detects.
        permuted = [jnp.moveaxis(tables[:, player], player + 1, 1) for player in range(game.n_players)]
        permuted += [jnp.swapaxes(permuted[0], axis, axis + 1) for axis in range(2, game.n_players)]
        quantities.append(jnp.abs(jnp.stack(permuted) - permuted[0][None]).max())
    return jnp.array(quantities)


def _has_user_check(tree: PyTree) -> bool:
    """Whether any game or rule in `tree`, wrapped ones included, has a user-defined `check` method."""
    nodes = jax.tree.leaves(tree, is_leaf=lambda node: hasattr(node, "check"))
    return any(
        is_user_defined(type(node).check) or _has_user_check(vars(node)) for node in nodes if hasattr(node, "check")
    )


def _assign_game_parameters(match: Model, values: ParameterValues) -> Model:
    return replace_fields(
        match, game=replace_fields(match.game, parameters=match.game.parameters | values).evaluate_formula()
    )


def _list_axes(columns: Columns) -> list[int]:
    return sorted({column.axis for column in columns.values()})


def _iterate_corners(columns: Columns, candidates: Candidates) -> Iterator[Corner]:
    axes = _list_axes(columns)
    return (dict(zip(axes, indices)) for indices in itertools.product(*(candidates[axis] for axis in axes)))


def _get_corner_values(columns: Columns, corner: Mapping[int, int | np.ndarray]) -> ParameterValues:
    """The parameter values at `corner`. With arrays of indices, they have a leading axis of corners."""
    return {name: values[corner[axis]] for name, (axis, values) in columns.items()}
