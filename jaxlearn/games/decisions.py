"""Decision problems: one learner against nature or a multi-armed bandit."""

from collections.abc import Sequence

import numpy as np

from jaxlearn.core.domains import to_float_array
from jaxlearn.core.errors import InputError, truncate_repr
from jaxlearn.core.game import Game, Labels
from jaxlearn.core.game_validation import validate_payoff_table
from jaxlearn.core.types import Scalar
from jaxlearn.core.variable_game import as_lotteries, with_noise


def against_nature(payoffs: object, actions: Labels | None = None, states: Labels | None = None) -> Game:
    """A player with `payoffs[action, state]` against nature, whose payoffs are 0. Use the rule `Fixed` for nature."""
    table = validate_payoff_table("payoffs", payoffs)
    if table.ndim != 2:
        raise InputError(f"payoffs must have one row per action and one column per state, not shape {table.shape}.")
    return Game([table, np.zeros(table.shape)], [actions, states], ("player", "nature"), "Decision problem")


def bernoulli_bandit(arms: Sequence[float] = (0.7, 0.3), actions: Labels | None = None) -> Game:
    """A one-player game in which arm `i` pays 1 with probability `arms[i]`, the parameter `game.arm<i>`, or else 0."""
    return as_lotteries(_build_bandit(arms, actions, "Bernoulli bandit"))


def gaussian_bandit(arms: Sequence[float] = (1, 0), noise: float = 1, actions: Labels | None = None) -> Game:
    """A one-player game in which arm `i` has a normal payoff with mean `arms[i]` and standard deviation `noise`."""
    return with_noise(_build_bandit(arms, actions, "Gaussian bandit"), noise)


def _build_bandit(arms: Sequence[float], actions: Labels | None, name: str) -> Game:
    """The noise-free game whose payoffs are the means `arms`."""
    means = to_float_array("arms", arms)
    if means.ndim != 1 or not means.size:
        raise InputError(f"arms must list a number for each arm, not {truncate_repr(arms)}.")
    parameters = {f"arm{index}": mean for index, mean in enumerate(means)}
    return Game.parametric(_compute_bandit_payoffs, parameters, None if actions is None else [actions], name=name)


def _compute_bandit_payoffs(**arms: Scalar) -> list[list[Scalar]]:
    # JAX sorts dictionary keys, which puts "arm10" before "arm2", so the arms are looked up by name.
    return [[arms[f"arm{index}"] for index in range(len(arms))]]
