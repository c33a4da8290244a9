"""Identify the players of a `Match` that act as subjects when its runs are treated as choice data."""

from jaxlearn.core.errors import InputError
from jaxlearn.models.match import Match
from jaxlearn.models.model import Model, require_model
from jaxlearn.rules.fixed import Fixed


def get_learner_indices(model: Model) -> list[int]:
    """The indices of the players whose rule is not `Fixed`, or of all players if every rule is."""
    learner_indices = [player for player, rule in enumerate(model.rules) if not isinstance(rule, Fixed)]
    return learner_indices or list(range(len(model.rules)))


def validate_match(model: object, *, supports_environment: bool = False) -> Match:
    """Return `model`, or raise `InputError` if it is not a `Match`."""
    require_model(model, supports_environment=supports_environment)
    if not isinstance(model, Match):
        raise InputError(f"Expected a Match, not a {type(model).__name__}.")
    return model
