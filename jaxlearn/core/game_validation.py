"""Validate the payoffs and labels that a user passes to `Game`. `name` is what an error message calls the value."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import cast

import jax.numpy as jnp
import numpy as np
from numpy.typing import ArrayLike

from jaxlearn.core.arrays import copy_read_only, is_traced
from jaxlearn.core.errors import InputError, truncate_repr
from jaxlearn.core.types import AnyArray

MAX_PAYOFFS = 2**24


def validate_payoff_count(shape: Sequence[int], phase_count: int = 1) -> None:
    """Raise `InputError` if a game with the action counts `shape` would store more than `MAX_PAYOFFS` payoffs."""
    payoff_count = phase_count * len(shape) * math.prod(shape)
    if payoff_count > MAX_PAYOFFS:
        raise InputError(f"This game has {payoff_count:,} payoffs; the limit is {MAX_PAYOFFS:,}.")


def validate_payoff_tables(payoffs: object) -> tuple[AnyArray, ...]:
    """Return `payoffs` as one finite array per player, all of the same shape, with one axis per player."""
    if isinstance(payoffs, str | dict) or not isinstance(payoffs, Iterable):
        raise InputError(f"payoffs must be a list with one array per player, not {truncate_repr(payoffs)}.")
    tables = tuple(validate_payoff_table(f"payoffs[{player}]", table) for player, table in enumerate(payoffs))
    if not tables:
        raise InputError("payoffs is empty: a game needs one array per player.")
    shape = tables[0].shape
    for player, table in enumerate(tables):
        if table.shape != shape:
            raise InputError(
                f"payoffs[{player}] has shape {table.shape} but payoffs[0] has shape {shape}. "
                "Index every player's array the same way: by the first player's action, then the second's."
            )
    if len(shape) != len(tables):
        raise InputError(
            f"payoffs has {len(tables)} array(s) of shape {shape}, but a game needs one array per player, each with "
            "one axis per player. For one matrix shared by two players, use Game.symmetric."
        )
    if 0 in shape:
        raise InputError(f"Player {shape.index(0)} has no actions: the payoffs have shape {shape}.")
    validate_payoff_count(shape)
    return tables


def validate_payoff_table(name: str, table: object) -> AnyArray:
    """Return one player's payoffs as a finite, read-only array. A traced table is stacked without validation."""
    if is_traced(table):
        return jnp.asarray(table)
    array_like = cast(ArrayLike, table)
    try:
        if np.iscomplexobj(array_like):
            raise TypeError
        array = copy_read_only(array_like)
    except (TypeError, ValueError):
        _validate_nested_rows(name, table)  # Raises a more specific error if it can locate the invalid entry.
        raise InputError(f"{name} is not an array of real numbers.") from None
    if not np.isfinite(array).all():
        index = np.argwhere(~np.isfinite(array))[0].tolist()
        raise InputError(f"{name}{index} is {array[tuple(index)]}; every payoff must be a finite number.")
    return array


def _validate_nested_rows(name: str, entry: object) -> tuple[int, ...]:
    """Return the shape of nested sequences, or raise `InputError` at the first ragged row or non-numeric entry."""
    if isinstance(entry, str) or not isinstance(entry, Iterable):
        try:
            float(str(entry))
        except ValueError:
            raise InputError(f"{name} is {entry!r}; every payoff must be a finite number.") from None
        return ()
    shapes = [_validate_nested_rows(f"{name}[{index}]", row) for index, row in enumerate(entry)]
    for index, shape in enumerate(shapes):
        if shape != shapes[0]:
            raise InputError(f"The rows are ragged: {name}[{index}] has shape {shape} but {name}[0] has {shapes[0]}.")
    return (len(shapes), *(shapes[0] if shapes else ()))


def validate_labels(name: str, labels: object, label_count: int) -> tuple[str, ...]:
    """Return `labels` as `label_count` distinct strings. `None` gives "0", "1" and so on."""
    if labels is None:
        labels = range(label_count)
    if isinstance(labels, str) or not isinstance(labels, Iterable):
        raise InputError(f"{name} must be a list of {label_count} labels, not {labels!r}.")
    strings = tuple(map(str, labels))
    if len(strings) != label_count:
        raise InputError(f"{name} has {len(strings)} labels, {strings}, but the payoffs need {label_count}.")
    label, occurrence_count = Counter(strings).most_common(1)[0]
    if occurrence_count > 1:
        raise InputError(f"{name} has the label {label!r} {occurrence_count} times; labels must be unique.")
    return strings
