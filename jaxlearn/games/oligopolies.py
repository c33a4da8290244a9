"""Symmetric oligopolies on a grid of prices or quantities that spans the Nash and the monopoly outcome."""

import abc
import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import numpy as np

from jaxlearn.core.arrays import get_array_namespace, is_traced
from jaxlearn.core.domains import NONNEGATIVE, POSITIVE, REAL, Interval
from jaxlearn.core.errors import InputError, validate_integer
from jaxlearn.core.game import Game
from jaxlearn.core.game_validation import MAX_PAYOFFS, validate_labels, validate_payoff_count
from jaxlearn.core.parameters import replace_fields
from jaxlearn.core.types import AnyArray, Scalar

MAX_FIRMS = 1000
NEWTON_ITERATIONS = 7

type MarketParameters = Mapping[str, Scalar]


class MarketOutcome(NamedTuple):
    """The price or quantity that every firm sets in a symmetric outcome, and each firm's profit."""

    action: Scalar
    profit: Scalar


class Oligopoly(Game):
    """Identical firms whose actions are evenly spaced between the Nash and the monopoly outcome, in increasing order.

    The grid extends beyond each of the two by `margin` times their distance, and follows them when a parameter is
    swept. Both are outcomes of the continuous game, so they need not be points of the grid.
    """

    domains: ClassVar[dict[str, Interval]]

    def __init__(self, name: str, firm_count: int, action_count: int, parameters: MarketParameters) -> None:
        firm_count = validate_integer("firm_count", firm_count, 2, MAX_FIRMS)
        validate_payoff_count([action_count] * firm_count)
        self.tables = None
        self.parameters = {key: self.domains[key].validate_value(key, value) for key, value in parameters.items()}
        self.formula = _OligopolyFormula(type(self), firm_count, action_count)
        self.actions = (validate_labels("actions", None, action_count),) * firm_count
        self.players = validate_labels("players", None, firm_count)
        self.name = name
        if not is_traced(self):
            self.check()

    @staticmethod
    @abc.abstractmethod
    def solve_market(parameters: MarketParameters, firm_count: int, cartel_size: int) -> MarketOutcome:
        """The symmetric equilibrium if each firm maximizes the joint profit of `cartel_size` firms, itself included."""

    @staticmethod
    @abc.abstractmethod
    def compute_profits(parameters: MarketParameters, profiles: AnyArray) -> AnyArray:
        """The profits `[firm, ...]` when the firms set the prices or quantities `profiles[firm, ...]`."""

    @classmethod
    def compute_grid(cls, parameters: MarketParameters, firm_count: int, action_count: int) -> AnyArray:
        """The price or quantity of each action."""
        nash = cls.solve_market(parameters, firm_count, 1).action
        monopoly = cls.solve_market(parameters, firm_count, firm_count).action
        half_width = (0.5 + parameters["margin"]) * get_array_namespace(parameters).abs(monopoly - nash)
        return (nash + monopoly) / 2 + half_width * np.linspace(-1, 1, action_count)

    @property
    def nash_profit(self) -> Scalar:
        """Each firm's profit in the Nash equilibrium of one round."""
        return self.solve_market(self.parameters, self.n_players, 1).profit

    @property
    def monopoly_profit(self) -> Scalar:
        """Each firm's share of the maximum joint profit."""
        return self.solve_market(self.parameters, self.n_players, self.n_players).profit

    def evaluate_formula(self) -> Game:
        # The parameters are kept, so that `nash_profit` and `monopoly_profit` work in a cast model.
        return replace_fields(super().evaluate_formula(), parameters=self.parameters)

    def check(self) -> None:
        for name, value in self.parameters.items():
            self.domains[name].validate_value(name, value)
        super().check()


@dataclass(frozen=True)
class _OligopolyFormula:
    """A payoff formula. Unlike closures, instances with equal fields are equal, and so share a compilation."""

    game_class: type[Oligopoly]
    firm_count: int
    action_count: int

    def __call__(self, **parameters: Scalar) -> list[AnyArray]:
        grid = self.game_class.compute_grid(parameters, self.firm_count, self.action_count)
        xp = get_array_namespace(grid)
        profiles = xp.stack(xp.meshgrid(*[grid] * self.firm_count, indexing="ij"))
        return list(self.game_class.compute_profits(parameters, profiles))


class LogitBertrand(Oligopoly):
    """Price competition with logit demand (Calvano, Calzolari, Denicolò and Pastorello 2020), with their defaults.

    Firm i earns `(p_i - cost) q_i`, where `q_i = e_i / (1 + sum_j e_j)` and
    `e_i = exp((quality - outside_quality - p_i) / differentiation)`.

    Args:
        firm_count: The number of players.
        price_count: The number of actions. `prices` lists them.
        quality: The value of each firm's product.
        outside_quality: The value of buying nothing.
        cost: The marginal cost.
        differentiation: The scale of consumers' taste shocks. The products are perfect substitutes in the limit of 0.
        margin: How far the prices extend beyond the Nash and the monopoly price, as a fraction of their difference.

    Example:
        >>> game = LogitBertrand()
        >>> print(f"{game.nash_profit:.5f} {game.monopoly_profit:.5f}")
        0.22293 0.33749
    """

    domains: ClassVar[dict[str, Interval]] = {
        "quality": REAL,
        "outside_quality": REAL,
        "cost": REAL,
        "differentiation": POSITIVE,
        "margin": NONNEGATIVE,
    }

    def __init__(
        self,
        firm_count: int = 2,
        price_count: int = 15,
        quality: float = 2,
        outside_quality: float = 0,
        cost: float = 1,
        differentiation: float = 0.25,
        margin: float = 0.1,
    ) -> None:
        price_count = validate_integer("price_count", price_count, 2, MAX_PAYOFFS)
        parameters = dict(zip(self.domains, (quality, outside_quality, cost, differentiation, margin)))
        super().__init__("Logit Bertrand", firm_count, price_count, parameters)

    @property
    def prices(self) -> AnyArray:
        """The price of each action."""
        return self.compute_grid(self.parameters, self.n_players, self.shape[0])

    @staticmethod
    def solve_market(parameters: MarketParameters, firm_count: int, cartel_size: int) -> MarketOutcome:
        """Solve the first-order condition for `x = (p - cost) / differentiation - 1`.

        With `k = (quality - outside_quality - cost) / differentiation`, it is
        `log(x) + log(exp(1 + x - k) + firm_count - cartel_size) = log(cartel_size)`. The left side is increasing and
        convex in `log(x)`, so Newton's method converges monotonically from an upper bound.
        """
        xp = get_array_namespace(parameters)
        scale = parameters["differentiation"]
        surplus = (parameters["quality"] - parameters["outside_quality"] - parameters["cost"]) / scale
        rival_count = firm_count - cartel_size
        upper_bound = cartel_size / rival_count if rival_count else xp.maximum(surplus + math.log(cartel_size), 1)
        log_markup = xp.log(upper_bound)
        for _ in range(NEWTON_ITERATIONS):
            markup = xp.exp(log_markup)
            exponent = 1 + markup - surplus
            log_sum = xp.logaddexp(exponent, math.log(rival_count)) if rival_count else exponent
            slope = 1 + markup * xp.exp(exponent - log_sum)
            log_markup = log_markup - (log_markup + log_sum - math.log(cartel_size)) / slope
        markup = xp.exp(log_markup)
        return MarketOutcome(parameters["cost"] + scale * (1 + markup), scale * markup / cartel_size)

    @staticmethod
    def compute_profits(parameters: MarketParameters, profiles: AnyArray) -> AnyArray:
        xp = get_array_namespace(profiles)
        utilities = (parameters["quality"] - parameters["outside_quality"] - profiles) / parameters["differentiation"]
        shift = xp.maximum(utilities.max(0, keepdims=True), 0)  # Prevents overflow.
        weights = xp.exp(utilities - shift)
        return (profiles - parameters["cost"]) * weights / (xp.exp(-shift) + weights.sum(0, keepdims=True))


class Cournot(Oligopoly):
    """Quantity competition with linear demand. Firm i earns `(max(intercept - slope sum_j q_j, 0) - cost) q_i`.

    With the default `quantity_count` and `margin`, action 1 is the monopoly quantity and action 11 the Nash quantity.

    Args:
        firm_count: The number of players.
        quantity_count: The number of actions. `quantities` lists them.
        intercept: The price at a total quantity of 0. It must exceed `cost`.
        slope: The decrease in price per unit of total quantity.
        cost: The marginal cost.
        margin: How far the quantities extend beyond the monopoly and the Nash quantity, as a fraction of their
            difference.
    """

    domains: ClassVar[dict[str, Interval]] = {
        "intercept": POSITIVE,
        "slope": POSITIVE,
        "cost": NONNEGATIVE,
        "margin": NONNEGATIVE,
    }

    def __init__(
        self,
        firm_count: int = 2,
        quantity_count: int = 13,
        intercept: float = 40,
        slope: float = 1,
        cost: float = 4,
        margin: float = 0.1,
    ) -> None:
        quantity_count = validate_integer("quantity_count", quantity_count, 2, MAX_PAYOFFS)
        parameters = dict(zip(self.domains, (intercept, slope, cost, margin)))
        super().__init__("Cournot", firm_count, quantity_count, parameters)

    @property
    def quantities(self) -> AnyArray:
        """The quantity of each action."""
        return self.compute_grid(self.parameters, self.n_players, self.shape[0])

    @staticmethod
    def solve_market(parameters: MarketParameters, firm_count: int, cartel_size: int) -> MarketOutcome:
        quantity = (parameters["intercept"] - parameters["cost"]) / (parameters["slope"] * (firm_count + cartel_size))
        return MarketOutcome(quantity, cartel_size * parameters["slope"] * quantity**2)

    @staticmethod
    def compute_profits(parameters: MarketParameters, profiles: AnyArray) -> AnyArray:
        total = profiles.sum(0, keepdims=True)
        price = (parameters["intercept"] - parameters["slope"] * total).clip(min=0)
        return (price - parameters["cost"]) * profiles

    def check(self) -> None:
        super().check()
        intercept = self.parameters["intercept"]
        cost = self.parameters["cost"]
        if intercept <= cost:
            raise InputError(f"intercept ({intercept:g}) must exceed cost ({cost:g}), or no firm produces.")
        max_margin = (self.n_players + 1) / (self.n_players - 1)
        if self.parameters["margin"] > max_margin:
            raise InputError(
                f"margin={self.parameters['margin']:g} makes the lowest quantity negative. "
                f"With {self.n_players} firms it can be at most {max_margin:g}."
            )
