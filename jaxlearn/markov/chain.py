"""A 2x2 match of linear learners as a Markov chain: four affine maps of the unit square, and their probabilities."""

import itertools
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from jaxlearn.core.errors import InputError
from jaxlearn.core.game import Game
from jaxlearn.core.rule import Rule
from jaxlearn.models.branches import evaluate_branch
from jaxlearn.models.labels import strip_labels
from jaxlearn.models.linear_rules import is_linear, unwrap_tremble
from jaxlearn.models.match import Match
from jaxlearn.models.model import Model
from jaxlearn.rules import BushMosteller, Fixed
from jaxlearn.runtime.compilation import compile_function

type JointState = Float[np.ndarray, "player action"]
"""Both players' states. Both probabilities are stored, so that the smaller keeps its relative accuracy."""

type JointStates = Float[np.ndarray, "point player action"]

OUTCOMES = np.array(list(itertools.product(range(2), repeat=2)))
"""The actions of the four outcomes, indexed [outcome, player]."""

PURE_STATES = np.eye(2)


@dataclass(frozen=True)
class Chain:
    """After an outcome, a player's state `z` becomes `(1 - sum(b)) z + b`, where `b = offsets[player, outcome]`.

    Attributes:
        offsets: The fraction of the distance to each pure state that the state moves. At most one of the two is not 0.
        policies: The policy at each pure state. The policy at state `z` is `z @ policies[player]`, which differs from
            `z` under trembles.
        fixed_states: The constant state of each player who does not learn. For a stateless rule, its policy.
    """

    offsets: Float[np.ndarray, "player outcome action"]
    policies: Float[np.ndarray, "player pure_state action"]
    fixed_states: JointState

    @classmethod
    def from_model(cls, model: Model) -> "Chain":
        """The chain of a model that passes `validate_supported_model`."""
        offsets, policies = compile_function(_evaluate_pure_states, (strip_labels(model),))()
        return cls(offsets, policies, policies[:, 0])

    @property
    def step_sizes(self) -> Float[np.ndarray, "player outcome"]:
        return self.offsets.sum(-1)

    @property
    def learning_players(self) -> list[int]:
        """The players whose state some outcome changes."""
        return np.flatnonzero(self.step_sizes.any(1)).tolist()

    def to_bytes(self) -> bytes:
        """A hashable key that is equal for equal chains."""
        return self.offsets.tobytes() + self.policies.tobytes() + self.fixed_states.tobytes()

    def compute_outcome_probabilities(
        self, row_states: Float[np.ndarray, "... action"], column_states: Float[np.ndarray, "... action"]
    ) -> Float[np.ndarray, "outcome ..."]:
        row_policy = row_states @ self.policies[0]
        column_policy = column_states @ self.policies[1]
        return np.stack([row_policy[..., row] * column_policy[..., column] for row, column in OUTCOMES])

    def apply_outcome(self, player: int, outcome: int, states: Float[np.ndarray, "... action"]) -> np.ndarray:
        """The player's states after `outcome`."""
        return max(1 - self.step_sizes[player, outcome], 0) * states + self.offsets[player, outcome]

    def compute_policies(self, state: JointState) -> Float[np.ndarray, "player action"]:
        return np.einsum("ps,psa->pa", state, self.policies)

    def fix_player(self, player: int, state: np.ndarray) -> "Chain":
        """The chain in which `player` stays at `state`. Outcomes that become impossible get offsets of 0."""
        offsets = self.offsets.copy()
        policies = self.policies.copy()
        fixed_states = self.fixed_states.copy()
        if player in self.learning_players or (policies[player, 0] != policies[player, 1]).any():
            policies[player] = state @ policies[player]
            fixed_states[player] = state
        offsets[player] = 0
        offsets[:, policies[player, 0, OUTCOMES[:, player]] == 0] = 0
        return Chain(offsets, policies, fixed_states)


def validate_supported_model(model: Model) -> None:
    """Raise `InputError` unless a round of `model` is one of four affine maps."""
    if type(model) is not Match:
        cause = f"this model is a {type(model).__name__}"
    elif type(model.game) is not Game:
        cause = "this game's payoffs are noisy or change over time"
    elif model.game.shape != (2, 2):
        cause = f"this game is {'x'.join(map(str, model.game.shape))}"
    elif any(descriptions := [_describe_unsupported_rule(rule) for rule in model.rules]):
        cause = next(f"player {player} uses {text}" for player, text in enumerate(descriptions) if text)
    else:
        return
    raise InputError(
        "long_run supports a Match in a 2x2 game with constant payoffs, under Cross, BushMosteller or Fixed, with or "
        f"without Tremble, but {cause}. Use simulate or sweep instead."
    )


def _describe_unsupported_rule(rule: Rule) -> str | None:
    rule_type = type(unwrap_tremble(rule).rule)
    if is_linear(rule) or rule_type is Fixed:
        return None
    return "a moving aspiration" if rule_type is BushMosteller else rule_type.__name__


def _evaluate_pure_states(model: Model) -> tuple[jax.Array, jax.Array]:
    """`Chain.offsets` and `Chain.policies`. An affine map is determined by its values at the two pure states."""
    model = model.cast()

    def evaluate_state(pure_state: jax.Array) -> tuple[jax.Array, jax.Array]:
        state = tuple(pure_state[: initial.size] for initial in model.init())  # The state of Fixed is empty.
        increments = jax.vmap(lambda branch: model.increment(state, evaluate_branch(model, state, branch)[0]))(OUTCOMES)
        # At a pure state, the increase of the other action's probability is that action's offset.
        increases = [jnp.maximum(increment, 0) if increment.size else jnp.zeros((4, 2)) for increment in increments]
        return jnp.stack(increases), jnp.stack(model.policy(state))

    increases, policies = jax.vmap(evaluate_state)(jnp.asarray(PURE_STATES))
    return increases.sum(0), policies.swapaxes(0, 1)
