"""Another rule's greedy play, without exploration or learning."""

import jax
import jax.numpy as jnp
import numpy as np

from jaxlearn.core.errors import InputError
from jaxlearn.core.rule import Observation, Rule, Seat, State
from jaxlearn.core.types import ActionVector, PyTree


class Greedy(Rule):
    """Always play the greedy action of `rule`, and never update its state. Use it to resume runs of `rule`.

    Args:
        rule: The rule whose state determines the action.

    Example:
        >>> from jaxlearn.rules import TabularQ
        >>> Greedy(TabularQ(memory=2)).get_memory_length()
        2
    """

    rule: Rule

    def __check_init__(self) -> None:
        if not isinstance(self.rule, Rule):
            raise InputError(f"Greedy wraps a rule such as TabularQ(), not {self.rule!r}.")

    def init(self, seat: Seat) -> State:
        return self.rule.init(seat)

    def policy(self, state: State, seat: Seat) -> ActionVector:
        return (np.arange(seat.n_actions) == self.get_greedy_action(state, seat)).astype(float)

    def increment(self, state: State, obs: Observation, seat: Seat) -> State:
        return jax.tree.map(jnp.zeros_like, state)

    def depends_on_action_order(self) -> bool:
        return True

    def get_memory_length(self) -> int:
        return self.rule.get_memory_length()

    def observes_first_round(self) -> bool:
        return self.rule.observes_first_round()

    def get_greedy_action(self, state: State, seat: Seat) -> jax.Array:
        return self.rule.get_greedy_action(state, seat)

    def state_domain(self) -> PyTree:
        return self.rule.state_domain()

    def check(self, seat: Seat) -> None:
        self.rule.check(seat)
