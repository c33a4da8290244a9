"""Trembling-hand noise on another rule's actions."""

import jax
import numpy as np

from jaxlearn.core.domains import UNIT
from jaxlearn.core.errors import InputError
from jaxlearn.core.rule import Observation, Rule, Seat, State, param
from jaxlearn.core.types import ActionVector, PyTree


class Tremble(Rule):
    """Follow `rule`, but with probability `epsilon` play a uniformly drawn other action (Izquierdo et al. 2007).

    The state is that of `rule`, which learns from the executed action and not from the intended one. With `p` the
    policy of `rule` and `n` the number of actions, the distribution of the executed action is:

        policy = (1 - epsilon) * p + epsilon * (1 - p) / (n - 1)

    Source: L. R. Izquierdo, S. S. Izquierdo, N. M. Gotts and J. G. Polhill (2007), "Transient and asymptotic dynamics
    of reinforcement learning in games", Games and Economic Behavior 61.

    Args:
        rule: The rule that selects the intended action.
        epsilon: The probability that the executed action differs from the intended one.

    Example:
        >>> from jaxlearn.rules import Cross
        >>> Tremble(Cross(rate=0.5), epsilon=0.05)
        Tremble(rule=Cross(rate=0.5), epsilon=0.05)
    """

    rule: Rule
    epsilon: float = param(UNIT, 0.01)

    def __check_init__(self) -> None:
        if not isinstance(self.rule, Rule):
            raise InputError(f"Tremble wraps a rule such as BushMosteller(), not {self.rule!r}.")

    def init(self, seat: Seat) -> State:
        return self.rule.init(seat)

    def policy(self, state: State, seat: Seat) -> ActionVector:
        intended = self.rule.policy(state, seat)
        if seat.n_actions == 1:
            return intended
        deviations = intended[::-1] if seat.n_actions == 2 else (intended.sum() - intended) / (seat.n_actions - 1)
        return (1 - self.epsilon) * intended + self.epsilon * deviations

    def chance(self, state: State, obs: Observation, seat: Seat) -> jax.Array | None:
        return self.rule.chance(state, obs, seat)

    def increment(self, state: State, obs: Observation, seat: Seat) -> State:
        return self.rule.increment(state, obs, seat)

    def depends_on_action_order(self) -> bool:
        return self.rule.depends_on_action_order()

    def get_memory_length(self) -> int:
        return self.rule.get_memory_length()

    def observes_first_round(self) -> bool:
        return self.rule.observes_first_round()

    def get_greedy_action(self, state: State, seat: Seat) -> jax.Array:
        return self.rule.get_greedy_action(state, seat)

    def state_domain(self) -> PyTree:
        return self.rule.state_domain()

    def kinks(self, seat: Seat) -> dict[str, np.ndarray]:
        return self.rule.kinks(seat)

    def check(self, seat: Seat) -> None:
        self.rule.check(seat)
