"""The parameter space of a model's learners, for studies that start from a model and not from choice data."""

from collections.abc import Iterable, Mapping, Sequence

from jaxlearn.fitting.parameters.coordinates import RoleSpec
from jaxlearn.fitting.parameters.space import ParameterSpace, build_space, list_default_free
from jaxlearn.models.model import Model


def build_learner_space(
    model: Model,
    learners: Sequence[int],
    free: str | Iterable[str] | None = None,
    bounds: Mapping[str, tuple[float | None, float | None]] | None = None,
) -> ParameterSpace:
    """Return the space of the players in `learners`. `free` and `bounds` are as in `fit`."""
    roles = {
        player: RoleSpec(model.rules[player], model.game.actions[player], [model.get_seat(player)])
        for player in learners
    }
    if free is None:
        free = list_default_free(model.rules[player] for player in learners)
    return build_space(roles, free, bounds)
