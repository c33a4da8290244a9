"""The discounted values of stationary policies in a stochastic game."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Float
from numpy.typing import ArrayLike

from jaxlearn.core.arrays import get_array_namespace, is_traced
from jaxlearn.core.domains import SIMPLEX, Interval
from jaxlearn.core.errors import InputError, truncate_repr
from jaxlearn.core.game import Game
from jaxlearn.core.stochastic_game import StochasticGame
from jaxlearn.core.types import AnyArray
from jaxlearn.models.validation.arguments import validate_game

DISCOUNTS = Interval(0, 1, open_upper=True)


def evaluate_policy(
    game: Game, policies: Sequence[ArrayLike], discount: float | Sequence[float]
) -> Float[AnyArray, "players states"]:
    """Each player's expected discounted sum of payoffs from each state, if all players follow `policies`.

    It solves the Bellman equation `V = r + discount * P V`, where `r` holds the expected payoffs of a round and `P` the
    transition probabilities. Multiply by `1 - discount` for values in the units of one round's payoff. It works inside
    `jit`, `vmap` and `grad`.

    Args:
        game: A `StochasticGame`. Any other game with constant mean payoffs has one state.
        policies: For each player, probabilities of shape (states, actions), or (actions,) for the same in all states.
        discount: The discount factor, below 1, or a list with one for each player.

    Returns:
        An array of shape (players, states).

    Example:
        >>> import jaxlearn as jl
        >>> evaluate_policy(jl.games.ecological_public_good(), [[0.5, 0.5]] * 2, discount=0.9)[0].round(4)
        array([-32.1968, -14.8564])
    """
    if validate_game(game).change_rounds:
        raise InputError("evaluate_policy needs payoffs that do not depend on the round, but this game's change.")
    if not hasattr(policies, "__len__") or len(policies) != game.n_players:
        raise InputError(
            f"policies must hold an array for each of {game.n_players} players, not {truncate_repr(policies)}."
        )
    xp = get_array_namespace((game, policies, discount))
    discounts = xp.asarray(discount) if is_traced(discount) else DISCOUNTS.validate_array("discount", discount)
    if discounts.shape not in ((), (game.n_players,)):
        raise InputError(f"discount must be one number or one for each player, not of shape {discounts.shape}.")

    state_count = game.state_count
    profile_probabilities = xp.ones((state_count, 1))
    for player, policy in enumerate(policies):
        probabilities = _validate_policy(f"policies[{player}]", policy, state_count, game.shape[player])
        profile_probabilities = (profile_probabilities[:, :, None] * probabilities[:, None]).reshape(state_count, -1)
    if isinstance(game, StochasticGame):
        payoffs = game.state_payoffs
        transitions = game.transitions
    else:
        payoffs = xp.stack(game.payoffs)
        transitions = np.ones(game.shape)
    mean_payoffs = (payoffs.reshape(game.n_players, state_count, -1) * profile_probabilities[None]).sum(-1)
    chain = (transitions.reshape(state_count, -1, state_count) * profile_probabilities[..., None]).sum(1)
    player_discounts = xp.broadcast_to(discounts, (game.n_players,))[:, None, None]
    return xp.linalg.solve(xp.eye(state_count)[None] - player_discounts * chain[None], mean_payoffs[..., None])[..., 0]


def _validate_policy(name: str, policy: ArrayLike, state_count: int, action_count: int) -> AnyArray:
    xp = get_array_namespace(policy)
    probabilities = xp.asarray(policy) if is_traced(policy) else SIMPLEX.validate_array(name, policy)
    shape = (state_count, action_count)
    if probabilities.shape not in (shape, shape[1:]):
        raise InputError(f"{name} must have shape {shape} or {shape[1:]}, not {probabilities.shape}.")
    return xp.broadcast_to(probabilities, shape)
