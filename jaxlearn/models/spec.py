"""The data of a model without its dynamics: all that parameter names and provenance depend on."""

from collections.abc import Collection
from typing import Any

import equinox as eqx

from jaxlearn.core.game import Game
from jaxlearn.core.rule import Rule
from jaxlearn.core.types import AnyArray


class ModelSpec(eqx.Module):
    """A game, and each player's rule and initial probabilities. `Model` adds the round of play."""

    game: eqx.AbstractVar[Game]
    rules: eqx.AbstractVar[tuple[Rule, ...]]
    start: eqx.AbstractVar[tuple[AnyArray, ...]]

    @property
    def per_agent_names(self) -> Collection[str]:
        """The full names of the parameters that have a value for each agent of a population."""
        return ()

    def get_extra_provenance(self) -> dict[str, Any]:
        """JSON data on what the model has beyond its game, rules and starts."""
        return {}
