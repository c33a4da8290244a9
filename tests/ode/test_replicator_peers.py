"""Cross learning's ODE and the replicator, against Nashpy's and OpenSpiel's replicator dynamics."""

import functools

import numpy as np
import pytest
from scipy.integrate import solve_ivp

import jaxlearn as jl

RATE = 0.125
TIMES = np.linspace(0, 10, 21)
MODELS = {
    "3x2": ([[[4, 0], [1, 3], [2, 2.5]], [[0, 2], [3, 1], [2.5, 1.5]]], [[0.2, 0.5, 0.3], [0.6, 0.4]]),
    "2x3x2": (
        [
            [[[3, 1], [0, 2], [1, 4]], [[1, 2], [3, 3], [2, 0]]],
            [[[0, 2], [3, 1], [1, 2]], [[4, 1], [0, 2], [2, 3]]],
            [[[2, 1], [0, 3], [1, 2]], [[0, 3], [4, 1], [3, 1]]],
        ],
        [[0.3, 0.7], [0.2, 0.5, 0.3], [0.6, 0.4]],
    ),
}

# The concatenated shares at times 2 and 10, from `solve_with_nashpy` and `solve_with_open_spiel`
# with Nashpy 0.0.43,
# OpenSpiel 2.0.2 and SciPy 1.18.1.
STORED = {
    ("solve_with_nashpy", "3x2"): [
        [0.613070363, 0.137879722, 0.249049914, 0.673852442, 0.326147558],
        [0.596643473, 0.017340896, 0.386015631, 0.499606274, 0.500393726],
    ],
    ("solve_with_open_spiel", "3x2"): [
        [0.613070337, 0.13787974, 0.249049923, 0.673852457, 0.326147543],
        [0.596643486, 0.017340898, 0.386015616, 0.499606271, 0.500393729],
    ],
    ("solve_with_open_spiel", "2x3x2"): [
        [0.296113189, 0.703886811, 0.523389846, 0.089370653, 0.387239501, 0.664124969, 0.335875031],
        [0.999988408, 1.1592e-05, 0.19487025, 0.008977075, 0.796152675, 0.052650978, 0.947349022],
    ],
}


def solve_with_nashpy(name):
    payoffs, start = MODELS[name]
    game = pytest.importorskip("nashpy").Game(*np.array(payoffs, float))
    return np.hstack(game.asymmetric_replicator_dynamics(*map(np.array, start), timepoints=TIMES))


def solve_with_open_spiel(name):
    dynamics = pytest.importorskip("open_spiel.python.egt.dynamics")
    payoffs, start = MODELS[name]
    vector_field = dynamics.MultiPopulationDynamics(np.array(payoffs, float), dynamics.replicator)
    span, first = TIMES[[0, -1]], np.concatenate(start)
    return solve_ivp(lambda _, shares: vector_field(shares), span, first, "DOP853", TIMES, rtol=1e-13, atol=1e-15).y.T


@functools.cache
def solve_with_jaxlearn(name):
    """The paths of Cross learning and of the replicator, whose time is `RATE` times the round."""
    payoffs, start = MODELS[name]
    game, at = jl.Game(payoffs), (TIMES / RATE).astype(int)
    cross = jl.solve(jl.Match(game, jl.rules.Cross(RATE), start), at[-1], at=at)
    replicator = jl.replicator(game, at[-1], share=RATE, start=start, at=at)
    return [np.concatenate(flow.policy, -1)[0] for flow in (cross, replicator)]


CASES = [(solve_with_nashpy, "3x2"), (solve_with_open_spiel, "3x2"), (solve_with_open_spiel, "2x3x2")]
TOLERANCE = 1e-6


@pytest.mark.slow
@pytest.mark.parametrize(("peer", "name"), CASES)
def test_replicator_matches_stored_peer_values(peer, name):
    for path in solve_with_jaxlearn(name):
        np.testing.assert_allclose(path[[4, 20]], STORED[peer.__name__, name], rtol=0, atol=TOLERANCE)


@pytest.mark.parametrize(("peer", "name"), CASES)
def test_replicator_matches_installed_peer(peer, name):
    theirs = peer(name)
    for path in solve_with_jaxlearn(name):
        np.testing.assert_allclose(path, theirs, rtol=0, atol=TOLERANCE)
