"""Q-learning with a table over the observed environment states."""

from typing import Literal, NamedTuple, get_args

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxlearn.core.domains import NONNEGATIVE, REAL, UNIT, Interval
from jaxlearn.core.errors import InputError, make_unknown_name_error, validate_integer
from jaxlearn.core.rule import MAX_MEMORY, Observation, Rule, Seat, param
from jaxlearn.core.types import ActionVector
from jaxlearn.rules.logit import compute_softmax

DEFAULT_EXPLORATION = 0.1

Target = Literal["q-learning", "sarsa"]


class TabularState(NamedTuple):
    """The learned state of `TabularQ`. `exploration` is the current epsilon, or `None` if `decay` is not set."""

    values: Float[Array, "observed_states actions"]
    exploration: Float[Array, ""] | None


class TabularQ(Rule):
    """Discounted Q-learning over the game's state and the last `memory` action profiles.

    After action `a` in observed state `s` gives payoff `u` and leads to `s'`:

        Q[s, a] += rate * (u + discount * V(s') - Q[s, a])
        V(s') = max(Q[s'])                  for target="q-learning"
        V(s') = sum(policy(s') * Q[s'])     for target="sarsa"

    In round `t`, counted from 0, the action is uniform with probability `exploration * exp(-decay * t)`. Otherwise it
    is the greedy action of lowest index or, if `beta` is set, drawn from `softmax(beta * Q[s])`.

    Sources: C. J. C. H. Watkins and P. Dayan (1992), "Q-learning", Machine Learning 8. The default initial values and
    the tie-breaking are those of E. Calvano, G. Calzolari, V. Denicolò and S. Pastorello (2020), "Artificial
    intelligence, algorithmic pricing, and collusion", American Economic Review 110.

    Args:
        rate: The learning rate.
        discount: The discount factor, below 1.
        memory: The number of past rounds whose action profiles the player observes.
        exploration: The initial probability of a uniform action. By default it is 0 with `beta`, 1 with `decay` and
            no `beta`, and otherwise 0.1.
        decay: If set, the exponential decay rate of the exploration probability, per round.
        beta: If set, the inverse temperature of softmax choice, in inverse payoff units.
        initial: The initial value of every entry. By default, each action's mean payoff against uniformly random
            opponents, divided by `1 - discount`.
        target: `"q-learning"`, or `"sarsa"` for the on-policy target in its expected form.

    Example:
        >>> TabularQ(rate=0.15, discount=0.95, memory=1, exploration=1.0, decay=4e-6).get_memory_length()
        1
    """

    rate: float = param(UNIT, 0.15)
    discount: float = param(Interval(0, 1, open_upper=True), 0.95)
    memory: int = eqx.field(static=True, default=1)
    exploration: float | None = param(UNIT, None)
    decay: float | None = param(NONNEGATIVE, None, payoff_power=0)
    beta: float | None = param(NONNEGATIVE, None, payoff_power=-1)
    initial: float | None = param(REAL, None, payoff_power=1, free=False)
    target: Target = eqx.field(static=True, default="q-learning")

    def __check_init__(self) -> None:
        object.__setattr__(self, "memory", validate_integer("TabularQ's memory", self.memory, 0, MAX_MEMORY))
        if self.target not in get_args(Target):
            raise make_unknown_name_error("target", self.target, get_args(Target))

    def depends_on_action_order(self) -> bool:
        return self.beta is None

    def get_memory_length(self) -> int:
        return self.memory

    def init(self, seat: Seat) -> TabularState:
        seat.require_memory(self)
        shape = (seat.observed_state_count, seat.n_actions)
        if self.initial is None:
            payoffs = jnp.asarray(seat.state_payoffs)
            mean_payoffs = payoffs.reshape(*payoffs.shape[:2], -1).mean(-1)
            values = jnp.repeat(mean_payoffs / (1 - self.discount), shape[0] // len(payoffs), 0)
        else:
            values = jnp.full(shape, self.initial, float)
        return TabularState(values, None if self.decay is None else jnp.asarray(self._get_exploration(), float))

    def get_greedy_action(self, state: TabularState, seat: Seat) -> jax.Array:
        return jnp.argmax(state.values[seat.observed_state])

    def logits(self, state: TabularState, seat: Seat) -> ActionVector | None:
        if self.beta is None or self.exploration is not None:
            return None
        return self.beta * state.values[seat.observed_state]

    def policy(self, state: TabularState, seat: Seat) -> ActionVector:
        return self._compute_policy(state.values[seat.observed_state], state)

    def increment(self, state: TabularState, obs: Observation, seat: Seat) -> TabularState:
        next_values = state.values[obs.next_observed_state]
        if self.target == "q-learning":
            next_value = next_values.max()
        else:
            next_value = (self._compute_policy(next_values, state) * next_values).sum()
        entry = (seat.observed_state, obs.action)
        error = obs.payoff + self.discount * next_value - state.values[entry]
        return TabularState(
            jnp.zeros_like(state.values).at[entry].add(self.rate * error),
            None if self.decay is None or state.exploration is None else state.exploration * jnp.expm1(-self.decay),
        )

    def state_domain(self) -> TabularState:
        return TabularState(REAL, None if self.decay is None else UNIT)  # type: ignore[arg-type]

    def check(self, seat: Seat) -> None:
        if self.decay is not None and self.beta is not None and self.exploration is None:
            raise InputError("TabularQ's decay applies to exploration, which is 0 with beta. Set exploration too.")
        if self.memory == 0 and np.ptp(seat.start) > 0:
            raise InputError("TabularQ uses start only to draw its first memory, so with memory=0 it must be uniform.")

    def _get_exploration(self) -> float:
        if self.exploration is not None:
            return self.exploration
        return DEFAULT_EXPLORATION if self.decay is None else 1.0

    def _compute_policy(self, values: ActionVector, state: TabularState) -> ActionVector:
        if self.beta is None:
            intended = (jnp.arange(values.size) == jnp.argmax(values)).astype(values.dtype)
        else:
            intended = compute_softmax(self.beta * values)
            if self.exploration is None:
                return intended
        exploration = self._get_exploration() if state.exploration is None else state.exploration
        return (1 - exploration) * intended + exploration / values.size
