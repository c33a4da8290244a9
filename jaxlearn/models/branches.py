"""Evaluate a round on a given branch. A branch has one index for each draw that the round makes through `pick`."""

import functools
from collections.abc import Sequence
from typing import Protocol

import jax
import jax.numpy as jnp

from jaxlearn.core.distributions import select_branch
from jaxlearn.core.rule import State
from jaxlearn.core.types import AnyArray
from jaxlearn.models.model import AnyDistribution, Event, Pick

type Branch = AnyArray | Sequence[jax.Array]


class EventSource(Protocol):
    """The methods of `Model` that determine its branches."""

    def cast(self) -> "EventSource": ...

    def init(self) -> State: ...

    def event(self, state: State, pick: Pick) -> Event: ...


def pick_first_branch(distributions: Sequence[AnyDistribution]) -> tuple[jax.Array, ...]:
    """A `Pick` for abstract evaluation, where only shapes and dtypes matter."""
    return tuple(select_branch(distribution, jnp.int32(0))[0] for distribution in distributions)


def make_size_recording_pick(draw_sizes: list[int]) -> Pick:
    """A `Pick` that returns the first branch, and appends each distribution's branch count to `draw_sizes`."""

    def record_sizes(distributions: Sequence[AnyDistribution]) -> tuple[jax.Array, ...]:
        draw_sizes.extend(distribution.size for distribution in distributions)
        return pick_first_branch(distributions)

    return record_sizes


def get_draw_sizes(model: EventSource) -> tuple[int, ...]:
    """The branch count of each draw in a round: the players' actions, then any payoff noise and private draws."""
    draw_sizes: list[int] = []

    def trace_round() -> Event:
        cast_model = model.cast()
        return cast_model.event(cast_model.init(), make_size_recording_pick(draw_sizes))

    jax.eval_shape(trace_round)
    return tuple(draw_sizes)


def evaluate_branch(model: EventSource, state: State, branch: Branch) -> tuple[Event, jax.Array]:
    """The event in which draw `i` takes index `branch[i]`, and its probability."""
    probabilities: list[jax.Array] = []

    def pick_from_branch(distributions: Sequence[AnyDistribution]) -> tuple[jax.Array, ...]:
        values = []
        for distribution in distributions:
            value, probability = select_branch(distribution, branch[len(probabilities)])
            values.append(value)
            probabilities.append(probability)
        return tuple(values)

    event = model.event(state, pick_from_branch)
    return event, functools.reduce(jnp.multiply, probabilities)
