"""The biological model: replicator dynamics in infinite populations (Börgers and Sarin 1997, section 2)."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Literal

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxlearn.core.arrays import is_traced
from jaxlearn.core.domains import NONNEGATIVE
from jaxlearn.core.errors import InputError, make_unknown_name_error
from jaxlearn.core.game import Game
from jaxlearn.core.rule import Observation, Rule, Seat, State, param
from jaxlearn.core.times import get_recorded_rounds
from jaxlearn.core.types import PyTree
from jaxlearn.models.labels import strip_labels
from jaxlearn.models.linear_rules import compute_expected_payoffs
from jaxlearn.models.match import Match
from jaxlearn.models.model import Model
from jaxlearn.models.validation.arguments import validate_game
from jaxlearn.ode.arguments import call_with_model, validate_starts
from jaxlearn.ode.flow import Flow
from jaxlearn.ode.solve import solve
from jaxlearn.rules.linear import STEP_TOLERANCE
from jaxlearn.runtime.resources import require_memory

Form = Literal["continuous", "discrete", "denominator"]
FORMS = ("continuous", "discrete", "denominator")
MAX_ITERATIONS = 10**9


class Selection(Rule):
    """A population whose state is the logarithm of each action's growth so far. Its drift is the replicator's.

    In these coordinates no share can underflow or leave the simplex, whatever the payoffs' sign.
    """

    share: float = param(NONNEGATIVE, 1.0)

    def init(self, seat: Seat) -> jax.Array:
        return jnp.zeros(seat.n_actions)

    def policy(self, growth: jax.Array, seat: Seat) -> jax.Array:
        is_present = seat.start > 0
        excess = growth - lax.stop_gradient(jnp.where(is_present, growth, -jnp.inf).max())
        weights = seat.start * jnp.exp(jnp.where(is_present, excess, jnp.minimum(excess, 80)))
        return weights / weights.sum()

    def increment(self, growth: jax.Array, obs: Observation, seat: Seat) -> jax.Array:
        return self.share * (obs.foregone - obs.payoff)


class OnePopulation(Match):
    """Every seat is filled from the first player's population. Copies would diverge through rounding."""

    def policy(self, state: tuple[State, ...]) -> tuple[jax.Array, ...]:
        return super().policy(state)[:1] * len(state)


def replicator(
    game: Game | np.ndarray | jax.Array | list[list[float]],
    rounds: int | float = 1000,
    *,
    form: Form = "continuous",
    share: float = 1.0,
    one_population: bool = False,
    start: PyTree = None,
    starts: PyTree = None,
    at: Sequence[int] | np.ndarray | None = None,
    every: int | float | None = None,
) -> Flow:
    """Each population's shares of its actions over time, as the `policy` of a `Flow`.

    With `u` each action's mean payoff, `m` the population's and `a` the share, a round changes the shares `p` by
    `a p (u - m)`. The `"continuous"` form takes that as a rate of change, and `"discrete"` as a step. In the
    `"denominator"` form newborns may die too, which divides the step by `1 + a m`.

    Args:
        game: A `Game`, with a population a player; or a square matrix, for one population.
        rounds: The last round. In the continuous form, time is `rounds * share`.
        form: `"continuous"`, `"discrete"` or `"denominator"`.
        share: The share of each population that plays in a round.
        one_population: Draw all players of a symmetric game from one population.
        start: Each population's initial shares; by default uniform. One population takes a single list.
        starts: Many starts, as one array of shape (runs, actions) a population. One population takes a single array.
        at: The rounds to record, increasing. By default about 100, evenly spaced.
        every: Record round 0, each multiple of this, and the last round.

    Returns:
        A `Flow`, with a run for each start.

    Example:
        >>> replicator([[0, 3], [1, 2]], rounds=50, start=[0.9, 0.1]).policy[0][0, -1].round(6)
        array([0.5, 0.5])
    """
    if form not in FORMS:
        raise make_unknown_name_error("form", form, FORMS)
    if start is not None and starts is not None:
        raise InputError("Give either start or starts, not both.")
    if isinstance(game, list | tuple | np.ndarray | jax.Array):
        game = Game.symmetric(game)
        one_population = True
    if validate_game(game).state_count > 1:
        raise InputError("The replicator needs a game with one state. Use game.get_stage_game(state), or solve.")
    if one_population:
        start, starts = (
            None if value is None else [value] * validate_game(game).n_players for value in (start, starts)
        )
        _require_symmetry(Match(game, Selection()))
    match_type: type[Match] = OnePopulation if one_population else Match
    model = match_type(game, Selection(share), start)
    if game.change_rounds:
        raise InputError("The replicator needs payoffs that do not change. Call it for each phase, with start=.")
    if form == "continuous":
        return replace(solve(model, rounds, at=at, every=every, starts=starts), method="continuous replicator")
    _require_positive_shares(model, form)
    times = get_recorded_rounds(rounds, at, every, MAX_ITERATIONS)
    values = validate_starts(model, [None] * game.n_players if starts is None else starts)
    runs = len(values["0.start"])
    description = f"Recording {runs:,} orbits at {len(times):,} rounds"
    require_memory(
        24 * runs * len(times) * sum(game.shape), description, "Record fewer rounds (at, every) or fewer orbits."
    )
    initial_shares = tuple(values[f"{player}.start"] for player in range(game.n_players))
    save_intervals = np.diff(times, prepend=0)
    policy = call_with_model(
        _iterate_generations,
        strip_labels(model),
        initial_shares,
        tuple(save_intervals.tolist()) if is_traced((model, initial_shares)) else save_intervals,
        form,
    )
    return Flow(model=model, rounds=times, policy=policy, method=f"{form} replicator")


def _iterate_generations(
    model: Match, initial_shares: tuple[jax.Array, ...], save_intervals: jax.Array | tuple[int, ...], form: Form
) -> tuple[jax.Array, ...]:
    model = model.cast()
    share = model.parameters["0.share"]
    copy_count = model.game.n_players if isinstance(model, OnePopulation) else 1

    def advance_generation(_: jax.Array | int, log_shares: tuple[jax.Array, ...]) -> tuple[jax.Array, ...]:
        shares = [jnp.exp(log_share) for log_share in log_shares] * copy_count
        next_log_shares = []
        for player, log_share in enumerate(log_shares):
            offspring = share * compute_expected_payoffs(model.game.payoffs[player], shares, player)
            deaths = (shares[player] * offspring).sum(-1, keepdims=True) if form == "discrete" else 0
            # Normalising supplies the denominator, and in the other form only removes rounding.
            next_log_shares.append(jax.nn.log_softmax(log_share + jnp.log1p(jnp.maximum(offspring - deaths, -1))))
        return tuple(next_log_shares)

    def advance_to_save(log_shares: tuple[jax.Array, ...], interval: jax.Array) -> PyTree:
        return (lax.fori_loop(0, interval, advance_generation, log_shares),) * 2

    log_shares = tuple(jnp.log(shares) for shares in initial_shares[: len(initial_shares) // copy_count])
    if isinstance(save_intervals, tuple):
        # Inside the caller's trace the number of rounds is known, and a plain scan lets `grad` through.
        history = lax.scan(
            lambda carry, _: (advance_generation(0, carry), carry), log_shares, length=sum(save_intervals) + 1
        )[1]
        records = tuple(leaf[np.cumsum(save_intervals)] for leaf in history)
    else:
        records = lax.scan(advance_to_save, log_shares, save_intervals)[1]
    return tuple(jnp.exp(record).swapaxes(0, 1) for record in records) * copy_count


def _require_symmetry(model: Match) -> None:
    if is_traced(model):
        return
    first_table = model.get_seat(0).payoffs
    tables = [model.get_seat(player).payoffs for player in range(1, first_table.ndim)]
    tables += [first_table.swapaxes(1, axis) for axis in range(2, first_table.ndim)]
    if not all(
        table.shape == first_table.shape and np.allclose(table, first_table, rtol=1e-12, atol=0) for table in tables
    ):
        raise InputError("One population needs a symmetric game, in which every player has the same payoffs.")


def _require_positive_shares(model: Model, form: Form) -> None:
    if is_traced(model):
        return
    share = model.parameters["0.share"]
    for player, table in enumerate(model.game.payoffs):
        if form == "discrete" and share * (spread := np.ptp(table, axis=player).max()) > 1 + STEP_TOLERANCE:
            raise InputError(
                f"The discrete replicator would give negative shares: two of player {player}'s actions differ by "
                f"{spread:g}, so share must be at most 1/{spread:g}, not {share:g}."
            )
        if form == "denominator" and share * table.min() <= -1:
            raise InputError(
                f"The denominator form needs 1 + share × payoff above 0, but player {player} has a payoff of "
                f"{table.min():g}. Use a share below 1/{-table.min():g}."
            )
