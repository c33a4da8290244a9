"""Random games whose seed and payoff correlation are parameters, and so can be swept."""

import math
from dataclasses import dataclass

import numpy as np

from jaxlearn.core.arrays import get_array_namespace
from jaxlearn.core.domains import Interval
from jaxlearn.core.errors import validate_integer
from jaxlearn.core.game import Game
from jaxlearn.core.game_validation import validate_payoff_count
from jaxlearn.core.types import AnyArray, Scalar

CORRELATIONS = Interval(-1, 1)
MAX_SEED = 2**24
"""A parameter is a float, and float32 represents every integer up to this one."""
MAX_ACTION_COUNT = 2**15


class RandomEnsemble(Game):
    """A two-player game with standard normal payoffs, which are independent between action profiles.

    With independent standard normal matrices `X` and `Y`, which depend only on `seed` and `action_count`:

        payoffs[0] = X
        payoffs[1] = correlation * X + sqrt(1 - correlation**2) * Y

    Source: T. Galla and J. D. Farmer (2013), "Complex dynamics in learning complicated games", PNAS 110.

    Args:
        action_count: Each player's number of actions.
        correlation: That of the two payoffs of an action profile: -1 is zero-sum, and 1 gives equal payoffs.
        seed: An integer from 0 to 2**24. A sweep can vary `"game.seed"` and `"game.correlation"`.

    Example:
        >>> game = RandomEnsemble(action_count=3, correlation=-1)
        >>> bool((game.payoffs[0] == -game.payoffs[1]).all())
        True
    """

    def __init__(self, action_count: int = 50, correlation: float = 0, seed: int = 0) -> None:
        action_count = validate_integer("action_count", action_count, 1, MAX_ACTION_COUNT)
        validate_payoff_count([action_count] * 2)
        self.parameters = {
            "correlation": CORRELATIONS.validate_value("correlation", correlation),
            "seed": float(validate_integer("seed", seed, 0, MAX_SEED)),
        }
        self.tables = None
        self.formula = _GaussianFormula(action_count)
        self.actions = (tuple(map(str, range(action_count))),) * 2
        self.players = ("0", "1")
        self.name = "Random game"

    def check(self) -> None:
        if self.formula is not None:
            CORRELATIONS.validate_value("game.correlation", self.parameters["correlation"])
            validate_integer("game.seed", float(self.parameters["seed"]), 0, MAX_SEED)


@dataclass(frozen=True)
class _GaussianFormula:
    """The Box-Muller transform of hashed counters, which gives the same payoffs in NumPy and in compiled code."""

    action_count: int

    def __call__(self, correlation: Scalar, seed: Scalar) -> list[AnyArray]:
        xp = get_array_namespace((correlation, seed))
        shape = (2, self.action_count, self.action_count)
        counters = xp.arange(math.prod(shape), dtype=np.uint32).reshape(shape)
        key = _mix_bits(xp.asarray(seed).astype(np.uint32).reshape(1, 1, 1) + np.uint32(0x9E3779B9))
        words = _mix_bits(_mix_bits(_mix_bits(counters) + key) ^ _mix_bits(~key))
        uniforms = (words.astype(float) + 0.5) * 2.0**-32
        radius = xp.sqrt(-2 * xp.log(uniforms[0]))
        angle = 2 * np.pi * uniforms[1]
        first = radius * xp.cos(angle)
        return [first, correlation * first + xp.sqrt(1 - correlation**2) * radius * xp.sin(angle)]


def _mix_bits(words: AnyArray) -> AnyArray:
    """The 32-bit finalizer of MurmurHash3: a bijection in which each input bit affects every output bit."""
    words = (words ^ (words >> np.uint32(16))) * np.uint32(0x85EBCA6B)
    words = (words ^ (words >> np.uint32(13))) * np.uint32(0xC2B2AE35)
    return words ^ (words >> np.uint32(16))
