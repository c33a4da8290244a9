import numpy as np
import pytest

import jaxlearn as jl
from experiments.long_run_check import CLASSES, run_study
from jaxlearn.rules import BushMosteller, Fixed
from tests.examples import make_dilemma

RUNS = 100_000


@pytest.mark.slow
def test_long_run_on_random_games_of_every_class_matches_simulation():
    table = run_study(list(CLASSES), 7)
    assert len(table) > 175 and set(table["class"]) == set(CLASSES)
    assert (table["z"].abs() < 4.5).all()
    assert 0.8 < table["z"].std() < 1.15


@pytest.mark.slow
@pytest.mark.parametrize(
    "model",
    [
        make_dilemma(0.5, 3.5),
        make_dilemma(0.5, 3),
        jl.Match(jl.games.battle_of_the_sexes(), BushMosteller(0.5, 2)),
        jl.Match(jl.Game([[[0, 0], [1, -0.5]], np.zeros((2, 2))]), [BushMosteller(0.3), Fixed([0.4, 0.6])]),
        jl.Match(jl.games.borgers_sarin_3(), [BushMosteller(0.9), BushMosteller(0.15)]),
        jl.Match(jl.games.borgers_sarin_2(), [BushMosteller(0.3), Fixed([0.71, 0.29])]),
    ],
)
def test_histogram_of_ergodic_model_matches_simulation(model):
    histogram = jl.long_run(model).histogram(8)
    row, column = (policy[:, 0, 0] for policy in jl.simulate(model, 200, RUNS, at=[200]).policy)
    frequencies = np.histogram2d(row, column, histogram.edges)[0] / RUNS
    assert histogram.joint.min() >= 0 and histogram.joint.sum() == pytest.approx(1) and histogram.error < 3e-3
    assert (np.abs(frequencies - histogram.joint) <= 4 * np.sqrt(histogram.joint / RUNS) + histogram.error).all()
