"""The test cases of `check_rule`: games, initial policies and parameter values."""

import contextlib
import math
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from jaxlearn.core.domains import Domain, Simplex
from jaxlearn.core.environment import Environment, EnvironmentState
from jaxlearn.core.errors import InputError
from jaxlearn.core.game import Game
from jaxlearn.core.parameters import get_field_metadata, get_rule_parameters, replace_fields, replace_rule_parameters
from jaxlearn.core.rule import EnvironmentView, Rule, Seat
from jaxlearn.models.match import Match
from jaxlearn.models.validation.arguments import validate_game
from jaxlearn.rules import Fixed
from jaxlearn.testing.violations import format_values

DEFAULT_SHAPES = ((2, 2), (3, 2), (2, 3, 2))
DEFAULT_PAYOFF_RANGES = {"in [0, 1]": (0, 1), "of both signs": (-4, 4), "all 0": (0, 0)}
UNBOUNDED_OFFSET = 1e3
"""The magnitude that is tested in place of an infinite bound. Its exponential overflows even in float64."""
OPEN_BOUND_OFFSET = 1e-6
"""The distance from an open bound of the value that is tested in its place."""
RANDOM_CORNER_COUNT = 6

type ParameterValue = float | np.ndarray


class GameFixture(NamedTuple):
    """One player's position in a game.

    Attributes:
        name: Its description in messages.
        payoffs: The player's payoffs, with its own action on the first axis.
        start: The player's initial policy.
        remembered_action: For a rule with memory, the action of every player before the first round.
    """

    name: str
    payoffs: np.ndarray
    start: np.ndarray
    remembered_action: int = 0

    def build_game(self) -> Game:
        """A game in which player 0 has `payoffs`."""
        return Game([self.payoffs] * self.payoffs.ndim)

    def build_match(self, rule: Rule) -> Match:
        """A match of `rule`, as player 0, against players who mix uniformly."""
        opponent_count = self.payoffs.ndim - 1
        return Match(self.build_game(), [rule] + [Fixed()] * opponent_count, [self.start] + [None] * opponent_count)

    def build_seat(self, rule: Rule) -> Seat:
        """The seat of `rule` in the first round."""
        seat = self.build_match(Fixed()).get_seat(0)
        if not (rule.get_memory_length() or rule.observes_first_round()):
            return seat
        environment = Environment(self.payoffs.shape, rule.get_memory_length())
        profile = tuple(np.array(self.remembered_action % action_count) for action_count in self.payoffs.shape)
        state = EnvironmentState(
            np.array(int(rule.observes_first_round())), np.array(0), (profile,) * environment.memory
        )
        return replace_fields(seat, view=EnvironmentView(environment, state))

    def get_validation_error(self, rule: Rule) -> str | None:
        """The message of the `ValueError` that `rule.check` raises for this fixture, or `None`."""
        seat = self.build_seat(rule)
        try:
            rule.check(seat)
        except ValueError as error:
            return str(error)
        return None


class RunCase(NamedTuple):
    """The inputs of one run.

    Attributes:
        fixture: The game and the initial policy.
        seat: The result of `fixture.build_seat`, which the cases of a fixture share.
        parameters: The value of each of the rule's parameters that is set.
        boundary_names: The parameters that were moved to a bound of their domains.
        has_mixing_opponents: Whether the other players mix uniformly. Otherwise each repeats one action.
    """

    fixture: GameFixture
    seat: Seat
    parameters: dict[str, ParameterValue]
    boundary_names: tuple[str, ...]
    has_mixing_opponents: bool

    def __str__(self) -> str:
        text = f"as {self.fixture.name}, from the start {format_values(self.fixture.start)}"
        assignments = ", ".join(f"{name}={format_values(self.parameters[name])}" for name in self.boundary_names)
        return f"{text}, with {assignments}" if assignments else text


def build_fixtures(games: Game | Iterable[Game] | None) -> list[GameFixture]:
    """A fixture with a uniform start for each player and phase of `games`, or the default fixtures."""
    tables = list(_generate_default_tables() if games is None else _iterate_player_tables(games))
    if not tables:
        raise InputError("games is empty. Omit it to use the default games.")
    return [GameFixture(name, table, np.full(len(table), 1 / len(table))) for name, table in tables]


def _generate_default_tables() -> Iterator[tuple[str, np.ndarray]]:
    """Named payoff tables for each default shape and range. They are random, so that no payoffs tie by accident."""
    generator = np.random.default_rng(0)
    for shape in DEFAULT_SHAPES:
        for range_name, (lowest, highest) in DEFAULT_PAYOFF_RANGES.items():
            table = generator.random(shape)
            name = f"player 0 of {_describe_shape(shape)} with payoffs {range_name}"
            yield name, lowest + (highest - lowest) * (table - table.min()) / np.ptp(table)


def _iterate_player_tables(games: Game | Iterable[Game]) -> Iterator[tuple[str, np.ndarray]]:
    for game in map(validate_game, games if isinstance(games, Iterable) and not isinstance(games, str) else [games]):
        for tables in game.all_payoffs:
            for player, table in enumerate(map(np.asarray, tables)):
                yield f"player {player} of {game.name or _describe_shape(game.shape)}", np.moveaxis(table, player, 0)


def _describe_shape(shape: Iterable[int]) -> str:
    return f"a {'×'.join(map(str, shape))} game"


def generate_cases(rule: Rule, fixture: GameFixture, include_boundaries: bool) -> Iterator[RunCase]:
    """The cases of one fixture that the rule accepts.

    They combine each parameter setting, a uniform, a non-uniform and a pure start, and both kinds of opponents. The
    first case has the rule's own parameters and `fixture` itself.
    """
    action_count = len(fixture.start)
    non_uniform_start = np.arange(1, action_count + 1) / math.comb(action_count + 1, 2)
    variants = [fixture, fixture._replace(start=non_uniform_start), fixture._replace(start=np.eye(action_count)[0])]
    seats = [variant.build_seat(rule) for variant in variants]
    parameters = {name: value for name, (_, value) in get_rule_parameters(rule).items() if value is not None}
    for overrides in [{}, *(_list_boundary_settings(rule) if include_boundaries else [])]:
        for variant, seat in zip(variants, seats):
            is_base_case = not overrides and variant is fixture
            if _passes_validation(replace_rule_parameters(rule, overrides), seat) or is_base_case:
                for has_mixing_opponents in (True, False):
                    yield RunCase(variant, seat, parameters | overrides, tuple(overrides), has_mixing_opponents)


def _passes_validation(rule: Rule, seat: Seat) -> bool:
    """Whether neither the rule's constructor nor its `check` would raise `ValueError`."""
    with contextlib.suppress(Exception):  # `check_rule` reports other exceptions for the unmodified rule.
        try:
            _run_init_checks(rule)
            rule.check(seat)
        except ValueError:
            return False
    return True


def _run_init_checks(rule: Rule) -> None:
    """Call each subclass's `__check_init__`, which `replace_rule_parameters` bypasses, on `rule` and wrapped rules."""
    for rule_class in type(rule).__mro__:
        if "__check_init__" in vars(rule_class) and rule_class is not Rule:
            vars(rule_class)["__check_init__"](rule)
    for value in vars(rule).values():
        if isinstance(value, Rule):
            _run_init_checks(value)


def _list_boundary_settings(rule: Rule) -> list[dict[str, ParameterValue]]:
    """Each declared parameter alone at each bound of its domain, then all of them at some corners of the box."""
    declared_names = {name for name, metadata in get_field_metadata(rule).items() if "domain" in metadata}
    bounds = {
        name: _get_boundary_values(domain, value)
        for name, (domain, value) in get_rule_parameters(rule).items()
        if value is not None and name in declared_names
    }
    settings = [{name: bound} for name, pair in bounds.items() for bound in pair]
    if len(bounds) < 2:
        return settings
    # A corner has a 0 for each parameter at its lower bound, and a 1 for each at its upper bound.
    random_corners = np.random.default_rng(0).integers(2, size=(RANDOM_CORNER_COUNT, len(bounds)))
    for corner in sorted({(0,) * len(bounds), (1,) * len(bounds), *map(tuple, random_corners)}):
        settings.append({name: pair[side] for (name, pair), side in zip(bounds.items(), corner)})
    return settings


def _get_boundary_values(domain: Domain, value: ParameterValue) -> tuple[ParameterValue, ParameterValue]:
    """Two extreme elements of `domain`, on either side of the parameter's current `value`."""
    if isinstance(domain, Simplex):
        vertices = np.eye(np.size(value))
        return vertices[0], vertices[-1]
    offset = OPEN_BOUND_OFFSET * min(1, domain.upper - domain.lower)
    lower = domain.lower + offset * domain.open_lower
    upper = domain.upper - offset * domain.open_upper
    return (
        float(lower) if math.isfinite(lower) else min(float(value), 0) - UNBOUNDED_OFFSET,
        float(upper) if math.isfinite(upper) else max(float(value), 0) + UNBOUNDED_OFFSET,
    )
