"""The user's definition of a first-passage time."""

from collections.abc import Sequence
from dataclasses import dataclass

from jaxlearn.core.domains import Interval
from jaxlearn.core.errors import InputError
from jaxlearn.core.game import Game
from jaxlearn.models.model import Model
from jaxlearn.models.population import Population
from jaxlearn.simulation.recorders import PassageTimeRecorder


@dataclass(frozen=True)
class FirstPassage:
    """The first round after which every player gives its action a probability of at least `level`.

    In a population, every agent must do so. A passage is not a lock-in: the probabilities may fall again later.

    Args:
        actions: An action's label or index for each player, or `None` to ignore that player.
        level: The probability to reach, above 0 and below 1.
    """

    actions: Sequence[str | int | None]
    level: float = 0.99


def make_passage_recorder(passage: FirstPassage, model: Model) -> PassageTimeRecorder:
    """Validate `passage` for `model`, and return the recorder that times it."""
    game = model.game
    actions = passage.actions
    level = Interval(0, 1, open_lower=True, open_upper=True).validate_value("A first passage's level", passage.level)
    if isinstance(actions, str) or not isinstance(actions, Sequence) or len(actions) != game.n_players:
        example = tuple(labels[0] for labels in game.actions)
        raise InputError(f"A first passage needs an action for each player, such as {example}, not {actions!r}.")
    if all(action is None for action in actions):
        raise InputError(f"A first passage needs an action for at least one player, not {actions!r}.")
    indices = _get_action_indices(passage, game)
    if model.has_shared_population and len(set(indices)) > 1:
        raise InputError(f"One population fills every role, so a first passage needs one action, not {actions}.")
    has_idle_agents = isinstance(model, Population)
    if level <= 0.5:
        return PassageTimeRecorder(indices, has_idle_agents, tests_complement=False, threshold=level)
    # The margin lets a probability of exactly `level` pass, whichever way `1 - level` rounds.
    margin = min(2.0**-52, (1 - level) / 2)
    return PassageTimeRecorder(indices, has_idle_agents, tests_complement=True, threshold=(1 - level) + margin)


def describe_passage(passage: FirstPassage, game: Game) -> dict[str, object]:
    """`passage` as JSON data for provenance, with each action given by its label."""
    indices = _get_action_indices(passage, game)
    actions = [None if index is None else labels[index] for labels, index in zip(game.actions, indices)]
    return {"actions": actions, "level": float(passage.level)}


def _get_action_indices(passage: FirstPassage, game: Game) -> tuple[int | None, ...]:
    return tuple(
        None if action is None else game.action_index(player, action) for player, action in enumerate(passage.actions)
    )
