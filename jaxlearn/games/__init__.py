"""Standard games with named payoff parameters. `CATALOGUE` maps each command-line name to its constructor."""

import re
from collections.abc import Callable

from jaxlearn.core.game import Game
from jaxlearn.core.variable_game import as_lotteries, changing, with_noise
from jaxlearn.games.borgers_sarin import borgers_sarin_1, borgers_sarin_2, borgers_sarin_3, borgers_sarin_4
from jaxlearn.games.classics import battle_of_the_sexes, matching_pennies, rock_paper_scissors
from jaxlearn.games.decisions import against_nature, bernoulli_bandit, gaussian_bandit
from jaxlearn.games.dilemmas import chicken, prisoners_dilemma, public_goods, stag_hunt
from jaxlearn.games.ecological import ecological_public_good
from jaxlearn.games.ensembles import RandomEnsemble
from jaxlearn.games.oligopolies import Cournot, LogitBertrand

__all__ = [
    "Cournot",
    "LogitBertrand",
    "RandomEnsemble",
    "against_nature",
    "as_lotteries",
    "battle_of_the_sexes",
    "bernoulli_bandit",
    "borgers_sarin_1",
    "borgers_sarin_2",
    "borgers_sarin_3",
    "borgers_sarin_4",
    "changing",
    "chicken",
    "ecological_public_good",
    "gaussian_bandit",
    "matching_pennies",
    "prisoners_dilemma",
    "public_goods",
    "rock_paper_scissors",
    "stag_hunt",
    "with_noise",
]

_NAMES_WITH_REQUIRED_ARGUMENTS = ("against_nature", "as_lotteries", "changing", "with_noise")
CATALOGUE: dict[str, Callable[..., Game]] = {
    re.sub(r"_|(?<=[a-z])(?=[A-Z])", "-", name).lower(): globals()[name]
    for name in sorted(__all__, key=str.lower)
    if name not in _NAMES_WITH_REQUIRED_ARGUMENTS
}
