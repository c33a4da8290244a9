"""Average a model over its environment state, which changes much faster than the learned state.

With the learned state `x` held fixed, the environment state `s` is a Markov chain. If `pi(x)` is its limiting
distribution, the expected motion at small learning rates is `dx/dt = sum_s pi(x)[s] * E[increment | x, s]`.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxlearn.core.errors import InputError
from jaxlearn.core.parameters import replace_fields
from jaxlearn.core.rule import State
from jaxlearn.core.stochastic_game import StochasticGame
from jaxlearn.models.branches import pick_first_branch
from jaxlearn.models.expectation import sum_over_branches
from jaxlearn.models.markov_chain import compute_limiting_distribution
from jaxlearn.models.match import Match
from jaxlearn.models.model import Event, Model, Pick, require_model

MAX_AVERAGED_STATES = 512


class AveragedEvent(NamedTuple):
    """An `Event`, and the environment state in which it was drawn."""

    actions: tuple[jax.Array, ...]
    payoffs: tuple[jax.Array, ...]
    coins: tuple[jax.Array | None, ...]
    game_state: jax.Array | None
    environment_state: jax.Array


class EnvironmentChain(NamedTuple):
    """The Markov chain of the environment states, without those that occur only in the first round."""

    transitions: Float[Array, "states states"]
    initial: Float[Array, " states"]


class AveragedMatch(Match):
    """A match whose round first draws the environment state from its limiting distribution.

    Construct it with `average_environment`.
    """

    def policy(self, state: tuple[State, ...]) -> tuple[jax.Array, ...]:
        weights = self._compute_weights(state)
        policies = jax.vmap(lambda index: self._get_match(index).policy(state))(
            jnp.arange(len(weights), dtype=np.int32)
        )
        means = [(weights[:, None] * policy).sum(0) for policy in policies]
        return tuple(mean / mean.sum() for mean in means)  # Keeps a pure policy exact.

    def event(self, state: tuple[State, ...], pick: Pick) -> AveragedEvent:  # type: ignore[override]
        (index,) = pick([self._compute_weights(state)])
        return AveragedEvent(*self._get_match(index).event(state, pick), index)

    def increment(self, state: tuple[State, ...], event: AveragedEvent) -> tuple[State, ...]:  # type: ignore[override]
        return self._get_match(event.environment_state).increment(state, Event(*event[:-1]))

    def compute_chain(self, state: tuple[State, ...]) -> EnvironmentChain:
        """The chain of the environment states while the learned state is held at `state`."""
        environment = self.environment
        assert environment is not None
        state_count = environment.size // environment.shape[0]
        indices = np.arange(environment.size, dtype=np.int32)

        def compute_row(index: jax.Array) -> jax.Array:
            match = self._get_match(index)

            def sum_by_next_state(events: Event, probabilities: jax.Array) -> jax.Array:
                next_indices = jax.vmap(match.advance_environment)(events)
                assert next_indices is not None
                return jnp.where(indices[None, :state_count] == next_indices[:, None], probabilities[:, None], 0).sum(0)

            return sum_over_branches(_TransitionSource(match), state, sum_by_next_state)

        transitions = jax.vmap(compute_row)(jnp.asarray(indices))
        second_round = (self.compute_initial_distribution()[:, None] * transitions).sum(0)
        return EnvironmentChain(transitions[:state_count], second_round)

    def _compute_weights(self, state: tuple[State, ...]) -> Float[Array, " states"]:
        return compute_limiting_distribution(*self.compute_chain(state))

    def _get_match(self, index: jax.Array) -> Match:
        return _copy_match(self, Match).at_environment_state(index)


class _TransitionSource(NamedTuple):
    """The draws of a round that determine the next environment state: the actions and a stochastic game's state."""

    match: Match

    def cast(self) -> "_TransitionSource":
        return self

    def init(self) -> State:
        return self.match.init()

    def event(self, state: State, pick: Pick) -> Event:
        pick_outcome = pick if isinstance(self.match.game, StochasticGame) else pick_first_branch
        return self.match.resolve_actions(pick(self.match.policy(state)), pick_outcome)


def average_environment(model: Model) -> Model:
    """`model` as an `AveragedMatch` if it has an environment, and otherwise `model` itself."""
    if (environment := model.environment) is None or isinstance(model, AveragedMatch):
        return model
    if type(model) is not Match:
        raise InputError(f"Averaging over the environment state needs a Match, not a {type(model).__name__}.")
    if (state_count := environment.size // environment.shape[0]) > MAX_AVERAGED_STATES:
        raise InputError(
            f"This model has {state_count:,} environment states; expected motion averages over at most "
            f"{MAX_AVERAGED_STATES}. Use a shorter memory or fewer actions, or simulate."
        )
    averaged = _copy_match(model, AveragedMatch)
    # The solvers scale their tolerances by `game.payoffs`, which a stochastic game has only after `at_state`.
    return (
        replace_fields(averaged, game=model.game.at_state(None)) if isinstance(model.game, StochasticGame) else averaged
    )


def require_averaged_model(model: object) -> Model:
    """`require_model` for a computation of expected motion."""
    return average_environment(require_model(model, supports_environment=True))


def _copy_match(model: Model, match_class: type[Match]) -> Match:
    return replace_fields(object.__new__(match_class), **vars(model))
