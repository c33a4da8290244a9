"""Convert the arguments `rounds`, `at` and `every` to the rounds that a result records."""

import numpy as np

from jaxlearn.core.domains import to_float_array
from jaxlearn.core.errors import InputError, validate_integer

MAX_ROUNDS = 2**32 - 1
MAX_RECORDED_ROUNDS = 2**27
DEFAULT_INTERVAL_COUNT = 100


def get_recorded_rounds(rounds: object, at: object = None, every: object = None, limit: int = MAX_ROUNDS) -> np.ndarray:
    """The rounds to record, in increasing order. By default they divide `[0, rounds]` into 100 equal intervals.

    Args:
        rounds: The last round.
        at: The rounds to record.
        every: The interval between recorded rounds. The last round is recorded too.
        limit: The maximum value of `rounds` and `every`.
    """
    round_count = validate_integer("rounds", rounds, 0, limit)
    if at is not None and every is not None:
        raise InputError("Pass either at or every, not both.")
    if at is not None:
        return _validate_listed_rounds(at, round_count)
    if every is None:
        return np.unique(np.linspace(0, round_count, DEFAULT_INTERVAL_COUNT + 1).round().astype(np.int64))
    interval = validate_integer("every", every, 1, limit)
    if round_count // interval > MAX_RECORDED_ROUNDS:
        raise InputError(
            f"every={interval} would record {round_count // interval:,} rounds, too many for memory; the limit is "
            f"{MAX_RECORDED_ROUNDS:,}. Increase every, or list the rounds with at."
        )
    return np.append(np.arange(0, round_count, interval), round_count)


def _validate_listed_rounds(at: object, round_count: int) -> np.ndarray:
    times = np.atleast_1d(to_float_array("at", at))
    if times.ndim != 1 or not times.size:
        raise InputError(f"at must be a flat list of at least one round, not an array of shape {times.shape}.")
    is_invalid = ~((times >= 0) & (times <= round_count) & (times == np.round(times)))
    if is_invalid.any():
        raise InputError(f"at must hold integers from 0 to rounds={round_count:,}, not {times[is_invalid][0]:.15g}.")
    is_out_of_order = np.diff(times) <= 0
    if is_out_of_order.any():
        index = int(np.argmax(is_out_of_order))
        raise InputError(
            f"at must be strictly increasing, but {times[index + 1]:.15g} follows {times[index]:.15g}. "
            "numpy.unique sorts the rounds and removes duplicates."
        )
    return times.astype(np.int64)
