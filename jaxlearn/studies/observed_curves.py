"""Validate the average choice frequencies that `fit_ode` fits."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from jaxlearn.core.domains import UNIT, Interval, to_float_array
from jaxlearn.core.errors import InputError, validate_integer
from jaxlearn.models.model import Model


class Series(NamedTuple):
    """The frequency of `action`, averaged over `players`."""

    players: tuple[int, ...]
    action: int


class ObservedCurves(NamedTuple):
    """Frequencies averaged over blocks of rounds.

    Attributes:
        series: What each column of `frequencies` measures.
        blocks: The first and last round of each block, of shape (blocks, 2).
        frequencies: The observations, of shape (blocks, series), with NaN where missing.
        residual_weights: For each observation, the square root of its least-squares weight, or 0 where missing.
    """

    series: tuple[Series, ...]
    blocks: np.ndarray
    frequencies: np.ndarray
    residual_weights: np.ndarray

    def compute_weighted_residuals(self, predictions: np.ndarray) -> np.ndarray:
        """The last axes of `predictions` and of the result are (blocks, series)."""
        return (np.nan_to_num(self.frequencies) - predictions) * self.residual_weights


def parse_observed_curves(
    model: Model,
    learners: tuple[int, ...],
    frequencies: ArrayLike | Mapping[int, ArrayLike],
    rounds: ArrayLike | None,
    weights: ArrayLike | None,
) -> ObservedCurves:
    """`frequencies`, `rounds` and `weights` are as in `fit_ode`."""
    series, observed = _parse_frequencies(model, learners, frequencies)
    blocks = _parse_blocks(rounds, len(observed))
    block_weights = np.ones(len(blocks)) if weights is None else Interval(0).validate_array("weights", weights)
    if block_weights.shape != (len(blocks),) or not block_weights.any():
        raise InputError(f"weights must hold a number for each of {len(blocks)} times, and not only zeros.")
    residual_weights = np.sqrt(block_weights / block_weights.mean())[:, None] * ~np.isnan(observed)
    return ObservedCurves(series, blocks, observed, residual_weights)


def _parse_frequencies(
    model: Model, learners: tuple[int, ...], frequencies: ArrayLike | Mapping[int, ArrayLike]
) -> tuple[tuple[Series, ...], np.ndarray]:
    frequencies_by_players: dict[tuple[int, ...], ArrayLike]
    if isinstance(frequencies, Mapping):
        frequencies_by_players = {
            (validate_integer("A player in frequencies", player, 0, model.game.n_players - 1),): values
            for player, values in frequencies.items()
        }
    elif len({model.game.actions[player] for player in learners}) > 1:
        raise InputError("The players have different actions, so frequencies must be a dict by player.")
    else:
        frequencies_by_players = {learners: frequencies}
    series = []
    columns = []
    for players, values in frequencies_by_players.items():
        array = to_float_array("frequencies", values)
        action_count = model.game.shape[players[0]]
        UNIT.validate_array("frequencies", array[~np.isnan(array)])
        if not array.ndim or array.shape[1:] not in ((), (action_count,)) or np.isnan(array).all():
            raise InputError(
                f"frequencies must be numbers of shape (times,) or (times, {action_count}), not {array.shape}."
            )
        columns += list(array.reshape(len(array), -1).T)
        series += [Series(players, action) for action in range(array[0].size)]
    if len({len(column) for column in columns}) != 1:
        raise InputError("frequencies must have the same number of times for each player. Use NaN for a missing value.")
    return tuple(series), np.transpose(columns)


def _parse_blocks(rounds: ArrayLike | None, block_count: int) -> np.ndarray:
    array = Interval(1).validate_array("rounds", np.arange(1, block_count + 1) if rounds is None else rounds)
    blocks = np.stack([array, array], 1) if array.ndim == 1 else array
    if blocks.shape != (block_count, 2) or (blocks[:, 0] > blocks[:, 1]).any():
        raise InputError(f"rounds must hold a round, or a pair (first, last), for each of {block_count} times.")
    return blocks
