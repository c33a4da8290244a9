"""The models of the GPU benchmarks."""

from typing import NamedTuple

import numpy as np

import jaxlearn as jl
from jaxlearn.models.grid import Grid
from jaxlearn.models.model import Model
from jaxlearn.runtime.batch import Batch
from jaxlearn.simulation.job import Job
from jaxlearn.simulation.recorders import PolicyRecorder

GAME = jl.games.prisoners_dilemma()
RULE = jl.rules.BushMosteller(rate=1 / 16, aspiration=2)
DILEMMA = jl.Match(GAME, RULE)
GRID = {"rate": np.linspace(0.05, 0.5, 8), "aspiration": np.linspace(0.25, 3.75, 8)}


class Case(NamedTuple):
    """A model, the run count of its large job, and the rounds of that job."""

    model: Model
    large_run_count: int
    round_count: int


def create_random_match(action_count: int) -> jl.Match:
    payoffs = np.random.default_rng(action_count).uniform(0, 5, (action_count, action_count))
    return jl.Match(jl.Game.symmetric(payoffs), RULE)


CASES = {
    "Bush-Mosteller": Case(DILEMMA, 2**22, 4096),
    "Q-learning": Case(jl.Match(GAME, jl.rules.QLearning()), 2**22, 4096),
    "10 actions": Case(create_random_match(10), 2**21, 4096),
    "100 actions": Case(create_random_match(100), 2**20, 1024),
    "10 agents": Case(jl.Population(GAME, RULE, 10), 2**21, 4096),
    "1,000 agents": Case(jl.Population(GAME, RULE, 1000), 2**20, 4096),
    "two 225 × 15 Q tables": Case(jl.Match(jl.games.LogitBertrand(), jl.rules.TabularQ(decay=4e-6)), 2**17, 2**16),
}


def create_batch(model: Model, grid: dict[str, np.ndarray] | None = None) -> Batch:
    """The batch that `simulate` or `sweep` would run, in single precision."""
    points = Grid.from_axes(model, grid or {})
    return Job.from_arguments(model, points, {"policy": PolicyRecorder()}, 1, np.array([1]), 1, 0, "single").batch
