"""Constant strategies that depend on the last round of a two-player game with two actions."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp

from jaxlearn.core.domains import UNIT
from jaxlearn.core.errors import InputError, make_unknown_name_error, truncate_repr
from jaxlearn.core.rule import Observation, Rule, Seat, param
from jaxlearn.core.types import ActionVector

NAMED_STRATEGIES: dict[str, tuple[float, ...]] = {
    "always-cooperate": (1, 1, 1, 1, 1),
    "always-defect": (0, 0, 0, 0, 0),
    "tit-for-tat": (1, 0, 1, 0, 1),
    "suspicious-tit-for-tat": (1, 0, 1, 0, 0),
    "generous-tit-for-tat": (1, 1 / 3, 1, 1 / 3, 1),
    "win-stay-lose-shift": (1, 0, 0, 1, 1),
    "grim-trigger": (1, 0, 0, 0, 1),
    "alternator": (0, 0, 1, 1, 1),
}
"""The probability of the first action after the profiles 00, 01, 10 and 11, and then in the first round."""

PROFILE_PARAMETERS = ("p00", "p01", "p10", "p11")


class MemoryOne(Rule):
    """Play the first action with a probability that depends on the last round's (own action, other's action).

    The state is an empty array, so there is no update. The named strategies take the first action as cooperation.

    Args:
        probabilities: The probability of the first action after the profiles 00, 01, 10 and 11, which become the
            parameters `p00` to `p11`. Or a name: `"tit-for-tat"`, `"win-stay-lose-shift"`, `"grim-trigger"`,
            `"generous-tit-for-tat"`, `"suspicious-tit-for-tat"`, `"alternator"`, `"always-cooperate"` or
            `"always-defect"`.
        first: The probability of the first action in the first round. By default 1, or that of the named strategy.
        error: The probability that the executed action differs from the intended one.
        **overrides: Values for `p00` to `p11`, which replace those of `probabilities`.

    Example:
        >>> MemoryOne("win-stay-lose-shift", error=0.01).p11
        1.0
    """

    p00: float = param(UNIT, 1.0)
    p01: float = param(UNIT, 0.0)
    p10: float = param(UNIT, 1.0)
    p11: float = param(UNIT, 0.0)
    first: float = param(UNIT, 1.0)
    error: float = param(UNIT, 0.0, free=False)

    def __init__(
        self,
        probabilities: Sequence[float] | str = "tit-for-tat",
        first: float | None = None,
        error: float = 0.0,
        **overrides: float,
    ) -> None:
        default_first = 1.0
        if isinstance(probabilities, str):
            if probabilities not in NAMED_STRATEGIES:
                raise make_unknown_name_error("strategy", probabilities, NAMED_STRATEGIES)
            *probabilities, default_first = NAMED_STRATEGIES[probabilities]
        elif not hasattr(probabilities, "__len__") or len(probabilities) != len(PROFILE_PARAMETERS):
            raise InputError(
                f"MemoryOne takes a strategy's name or 4 probabilities, not {truncate_repr(probabilities)}."
            )
        for name in overrides.keys() - set(PROFILE_PARAMETERS):
            raise make_unknown_name_error("parameter of MemoryOne", name, PROFILE_PARAMETERS)
        for name, probability in zip(PROFILE_PARAMETERS, probabilities):
            setattr(self, name, overrides.get(name, probability))
        self.first = default_first if first is None else first
        self.error = error

    def depends_on_action_order(self) -> bool:
        return True

    def get_memory_length(self) -> int:
        return 1

    def observes_first_round(self) -> bool:
        return True

    def init(self, seat: Seat) -> jax.Array:
        seat.require_memory(self)
        return jnp.zeros(0)

    def policy(self, state: jax.Array, seat: Seat) -> ActionVector:
        intended = self._get_intended_probability(seat)
        probabilities = jnp.stack([intended, 1 - intended])
        return (1 - self.error) * probabilities + self.error * probabilities[::-1]

    def get_greedy_action(self, state: jax.Array, seat: Seat) -> jax.Array:
        return (self._get_intended_probability(seat) < 0.5).astype(jnp.int32)

    def increment(self, state: jax.Array, obs: Observation, seat: Seat) -> jax.Array:
        return state

    def check(self, seat: Seat) -> None:
        shape = seat.payoffs.shape if seat.view is None else seat.view.environment.action_counts
        if shape != (2, 2):
            raise InputError(f"MemoryOne needs two players with two actions each, not {shape} actions.")

    def _get_intended_probability(self, seat: Seat) -> jax.Array:
        ((own_action, other_action),) = seat.last_actions
        after_first = jnp.where(other_action == 0, self.p00, self.p01)
        after_second = jnp.where(other_action == 0, self.p10, self.p11)
        return jnp.where(seat.is_first_round, self.first, jnp.where(own_action == 0, after_first, after_second))
