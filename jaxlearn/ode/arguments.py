"""Validate the arguments that the functions of expected motion share, and call their pure forms."""

from collections.abc import Callable, Sequence

from jaxlearn.core.arrays import cast_floats, get_array_namespace, is_traced
from jaxlearn.core.domains import SIMPLEX
from jaxlearn.core.errors import InputError, truncate_repr
from jaxlearn.core.game import Game
from jaxlearn.core.types import ParameterValues, PyTree
from jaxlearn.models.match import Match
from jaxlearn.models.model import Model
from jaxlearn.models.validation.rule_outputs import explain_tracing_errors
from jaxlearn.runtime.compilation import call_compiled

type Starts = Sequence[PyTree]
"""For each player, initial probabilities of shape (runs, actions) or (actions,), or `None` for the model's."""


def call_with_model(function: Callable[..., PyTree], *arguments: PyTree) -> PyTree:
    """`call_compiled` for a function that runs a model's rules. A rule's tracing errors become `InputError`s."""
    with explain_tracing_errors():
        return call_compiled(function, *(cast_floats(arguments) if is_traced(arguments) else arguments))


def require_changing_payoffs(game: Game, round: int | float) -> None:
    """Refuse the argument `round` for a game in which it has no effect."""
    if not game.change_rounds:
        raise InputError(
            f"round={round:.0f} selects the payoffs of a changing game, but this game's payoffs are constant. "
            "It does not advance the players' state: use solve for that."
        )


def validate_starts(model: Model, starts: Starts) -> ParameterValues:
    """The starts as arrays of shape (runs, actions), by full parameter name."""
    game = model.game
    if not isinstance(model, Match):
        raise InputError("starts needs a Match. To vary a population's start, use sweep with a grid over start.")
    if not hasattr(starts, "__len__") or len(starts) != game.n_players:
        raise InputError(
            f"starts must hold one array of shape (runs, actions) for each of {game.n_players} players, "
            f"not {truncate_repr(starts)}."
        )
    arrays = []
    for player, (start, action_count) in enumerate(zip(starts, game.shape)):
        start = model.start[player] if start is None else start
        array = (
            get_array_namespace(start).asarray(start)
            if is_traced(start)
            else SIMPLEX.validate_array(f"starts[{player}]", start)
        )
        if array.ndim not in (1, 2) or array.shape[-1] != action_count:
            raise InputError(f"starts[{player}] must have shape (runs, {action_count}), not {array.shape}.")
        arrays.append(array.reshape(-1, action_count))
    run_counts = [len(array) for array in arrays]
    if set(run_counts) - {1, max(run_counts)}:
        raise InputError(f"starts must give every player the same number of runs, not {run_counts}.")
    return {
        f"{player}.start": get_array_namespace(array).broadcast_to(array, (max(run_counts), array.shape[1]))
        for player, array in enumerate(arrays)
    }


def count_orbits(values: ParameterValues) -> int:
    """Each array of `values` leads with the orbits. With no arrays there is one orbit, from the model's start."""
    return max(map(len, values.values()), default=1)
