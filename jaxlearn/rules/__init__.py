"""The built-in learning rules. `NAMED_RULES` maps each command-line name to its class."""

from jaxlearn.core.rule import Rule
from jaxlearn.rules.arthur import Arthur
from jaxlearn.rules.bush_mosteller import BushMosteller
from jaxlearn.rules.cross import Cross
from jaxlearn.rules.erev_roth import ErevRoth
from jaxlearn.rules.ewa import EWA
from jaxlearn.rules.fictitious_play import FictitiousPlay
from jaxlearn.rules.fixed import Fixed
from jaxlearn.rules.greedy import Greedy
from jaxlearn.rules.memory_one import MemoryOne
from jaxlearn.rules.q_learning import QLearning
from jaxlearn.rules.stimulus_sampling import StimulusSampling
from jaxlearn.rules.tabular_q import TabularQ
from jaxlearn.rules.tremble import Tremble

CATALOGUE: dict[str, type[Rule]] = {
    "bush-mosteller": BushMosteller,
    "cross": Cross,
    "stimulus-sampling": StimulusSampling,
    "q-learning": QLearning,
    "ewa": EWA,
    "erev-roth": ErevRoth,
    "arthur": Arthur,
    "fictitious-play": FictitiousPlay,
    "fixed": Fixed,
    "tabular-q": TabularQ,
}
"""The rules that can play any game."""

NAMED_RULES: dict[str, type[Rule]] = CATALOGUE | {"memory-one": MemoryOne}

__all__ = [
    "CATALOGUE",
    "EWA",
    "Arthur",
    "BushMosteller",
    "Cross",
    "ErevRoth",
    "FictitiousPlay",
    "Fixed",
    "Greedy",
    "MemoryOne",
    "QLearning",
    "StimulusSampling",
    "TabularQ",
    "Tremble",
]
