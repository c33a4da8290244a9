"""The condition on which a run stops, and the recorder that tracks it."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np

from jaxlearn.core.errors import InputError, truncate_repr, validate_integer
from jaxlearn.core.times import MAX_ROUNDS
from jaxlearn.models.model import Model
from jaxlearn.simulation.recorders import Recorder, RunSnapshot, StepInfo

STOP_RECORD = "stop_round"
"""The name of the `StopRecorder` among a job's recorders."""


@dataclass(frozen=True)
class Stable:
    """Stop a run once no player's greedy action, in any state, has changed for `rounds` consecutive rounds.

    A rule's greedy action is its most probable one, unless it defines `get_greedy_action`.

    Example:
        >>> Stable(1e5)
        Stable(rounds=100000)
    """

    rounds: int

    def __init__(self, rounds: int | float) -> None:
        object.__setattr__(self, "rounds", validate_integer("Stable's rounds", rounds, 1, MAX_ROUNDS))


class StopRecorder(Recorder):
    """The round after which a run stopped, or NaN before it.

    The accumulator is the last round that changed a greedy action, or 0.

    Attributes:
        stable_round_count: `Stable.rounds`, as an array so that its value causes no compilation.
    """

    stable_round_count: np.ndarray
    steps_per_round: int

    def init_accumulator(self, snapshot: RunSnapshot) -> jax.Array:
        return jnp.uint32(0)

    def update_accumulator(self, accumulator: jax.Array, step: StepInfo) -> jax.Array:
        current_round = step.completed_rounds + jnp.logical_not(step.ends_round).astype(np.uint32)
        return jnp.where(step.has_greedy_change(), current_round, accumulator)

    def read_value(self, accumulator: jax.Array, snapshot: RunSnapshot) -> jax.Array:
        round_count = snapshot.step_count // self.steps_per_round
        return jnp.where(round_count - accumulator >= self.stable_round_count, round_count.astype(np.float64), np.nan)

    def get_stop_step(self, accumulator: jax.Array) -> jax.Array:
        """The step after which the run stops if no greedy action changes again. It saturates instead of overflowing."""
        max_round = np.uint32(MAX_ROUNDS // self.steps_per_round)
        stop_round = jnp.minimum(accumulator, max_round - self.stable_round_count) + self.stable_round_count
        return stop_round * np.uint32(self.steps_per_round)


def make_stop_recorders(until: Stable | None, model: Model, round_count: int) -> dict[str, Recorder]:
    """Validate the argument `until` for runs of `round_count` rounds, and return the recorders that it adds."""
    if until is None:
        return {}
    if not isinstance(until, Stable):
        raise InputError(f"until must be a condition such as Stable(100_000), not {truncate_repr(until)}.")
    if until.rounds > round_count:
        raise InputError(
            f"until=Stable({until.rounds:,}) cannot hold by the last recorded round, {round_count:,}. "
            "Set rounds to the most that a run may take, such as 10**8."
        )
    return {STOP_RECORD: StopRecorder(np.array(until.rounds, np.uint32), model.steps_per_round)}
