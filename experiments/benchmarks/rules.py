"""Time each built-in rule, and a user's rule with exp and tanh, beside NumPy and numba, in a dilemma.

Each baseline is the rule's equations for two actions, written once on scalars: numba compiles them, and NumPy
applies them to rows of runs. Arguments select rules.
"""

import os
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numba
import numpy as np
from timing import measure_best_times, print_machine

import jaxlearn as jl

RUNS = 100_003
ROUNDS = 500
BLOCK_COUNT = 6

type Value = float | np.ndarray  # A scalar under numba, and one value per player and run under NumPy.
type State = tuple[Value, Value, Value]


class Saturating(jl.Rule):
    """Logit choice on values that move by a bounded function of the prediction error."""

    rate: float = jl.param(jl.UNIT, 0.1)
    beta: float = jl.param(jl.POSITIVE, 3.0)

    def init(self, seat: jl.Seat) -> jax.Array:
        return jnp.zeros(seat.n_actions)

    def policy(self, values: jax.Array, seat: jl.Seat) -> jax.Array:
        return jax.nn.softmax(self.beta * values)

    def increment(self, values: jax.Array, obs: jl.Observation, seat: jl.Seat) -> jax.Array:
        return self.rate * obs.chosen * jnp.tanh(obs.payoff - values @ obs.chosen)


# A state is (x, y, z). `c` and `o` are 1 if the player and the other cooperated, `u` is the payoff and `n` the round.
def direct_policy(x: Value, y: Value) -> Value:
    return x


def proportional_policy(x: Value, y: Value) -> Value:
    return x / (x + y)


def logit_policy(x: Value, y: Value) -> Value:
    return 1 / (1 + np.exp(3 * (y - x)))


def tremble_policy(x: Value, y: Value) -> Value:
    return 0.01 + 0.98 * x


def update_cross(x: Value, y: Value, z: Value, c: Value, o: Value, u: Value, n: int, binomial: Callable) -> State:
    return x + 0.1 * u * (c - x), y, z


def update_bush_mosteller(
    x: Value, y: Value, z: Value, c: Value, o: Value, u: Value, n: int, binomial: Callable
) -> State:
    return x + 0.05 * np.abs(u - 2) * (((u >= 2) == (c > 0)) - x), y, z


def update_habituation(x: Value, y: Value, z: Value, c: Value, o: Value, u: Value, n: int, binomial: Callable) -> State:
    step = 0.1 * np.abs(u - y) / np.maximum(4 - y, y)
    return x + step * (((u >= y) == (c > 0)) - x), y + 0.1 * (u - y), z


def update_q_learning(x: Value, y: Value, z: Value, c: Value, o: Value, u: Value, n: int, binomial: Callable) -> State:
    return x + 0.1 * c * (u - x), y + 0.1 * (1 - c) * (u - y), z


def update_saturating(x: Value, y: Value, z: Value, c: Value, o: Value, u: Value, n: int, binomial: Callable) -> State:
    change = 0.1 * np.tanh(u - y - c * (x - y))
    return x + c * change, y + (1 - c) * change, z


def update_ewa(x: Value, y: Value, z: Value, c: Value, o: Value, u: Value, n: int, binomial: Callable) -> State:
    weight = 1 / (0.8 * z + 1)
    return (
        (0.9 * z * x + (1 + c) * o) * weight,
        (0.9 * z * y + (1 - 0.5 * c) * (1 + 3 * o)) * weight,
        0.8 * z + 1,
    )


def update_erev_roth(x: Value, y: Value, z: Value, c: Value, o: Value, u: Value, n: int, binomial: Callable) -> State:
    return 0.9 * x + u * (0.2 + 0.6 * c), 0.9 * y + u * (0.8 - 0.6 * c), z


def update_arthur(x: Value, y: Value, z: Value, c: Value, o: Value, u: Value, n: int, binomial: Callable) -> State:
    return x + u * (c - x) / (10 * (n + 1) + u), y, z


def update_fictitious_play(
    x: Value, y: Value, z: Value, c: Value, o: Value, u: Value, n: int, binomial: Callable
) -> State:
    belief = z + (o - z) * (1 / (n + 2))
    return 2 * belief, 1 + 3 * belief, belief


def update_stimulus_sampling(
    x: Value, y: Value, z: Value, c: Value, o: Value, u: Value, n: int, binomial: Callable
) -> State:
    others = np.int64(100 * (x + c * (1 - 2 * x)) + 0.5)
    return x + (0.02 * c - 0.01) * binomial(others, 0.01 * u), y, z


@numba.njit
def numba_binomial(trials: int, probability: float) -> int:
    return np.random.binomial(trials, probability)


def simulate_with_numba(policy: Callable, update: Callable, start: tuple[float, ...]) -> Callable[[], float]:
    policy, update = (numba.njit(function, fastmath=True, error_model="numpy") for function in (policy, update))

    @numba.njit(parallel=True, fastmath=True, error_model="numpy")
    def simulate_runs() -> float:
        total = 0.0
        for _run in numba.prange(RUNS):
            x, y, z = start
            p, q, r = start
            for n in range(ROUNDS):
                c = 1.0 * (np.random.random() < policy(x, y))
                o = 1.0 * (np.random.random() < policy(p, q))
                x, y, z = update(x, y, z, c, o, 1 - c + (3 - c) * o, n, numba_binomial)
                p, q, r = update(p, q, r, o, c, 1 - o + (3 - o) * c, n, numba_binomial)
            total += policy(x, y)
        return total / RUNS

    return simulate_runs


def simulate_with_numpy(policy: Callable, update: Callable, start: tuple[float, ...]) -> float:
    def simulate_block(block: np.ndarray) -> float:
        rng = np.random.Generator(np.random.SFC64(block[0]))
        state: Any = np.broadcast_to(np.float32(start)[:, None, None], (3, 2, len(block)))
        for n in range(ROUNDS):
            c = (rng.random((2, len(block)), np.float32) < policy(*state[:2])).astype(np.float32)
            state = update(*state, c, c[::-1], 1 - c + (3 - c) * c[::-1], n, rng.binomial)
        return float(policy(*state[:2])[0].sum())

    with ThreadPoolExecutor(os.cpu_count()) as pool:
        return sum(pool.map(simulate_block, np.array_split(np.arange(RUNS), BLOCK_COUNT))) / RUNS


def simulate_with_jaxlearn(rule: jl.Rule) -> float:
    game = jl.games.prisoners_dilemma(reward=2)
    return float(jl.simulate(jl.Match(game, rule), ROUNDS, RUNS, at=[ROUNDS]).policy[0][:, 0, 0].mean())


rules = jl.rules
CASES = {
    "own": (Saturating(), logit_policy, update_saturating, (0.0, 0.0, 0.0)),
    "cross": (rules.Cross(0.1), direct_policy, update_cross, (0.5, 0.0, 0.0)),
    "bush-mosteller": (rules.BushMosteller(0.1, 2), direct_policy, update_bush_mosteller, (0.5, 0.0, 0.0)),
    "tremble": (
        rules.Tremble(rules.BushMosteller(0.1, 2), 0.01),
        tremble_policy,
        update_bush_mosteller,
        (0.5, 0.0, 0.0),
    ),
    "habituation": (rules.BushMosteller(0.1, 2, habituation=0.1), direct_policy, update_habituation, (0.5, 2.0, 0.0)),
    "q-learning": (rules.QLearning(0.1, 3), logit_policy, update_q_learning, (0.0, 0.0, 0.0)),
    "ewa": (rules.EWA(phi=0.9, delta=0.5, rho=0.8, beta=3), logit_policy, update_ewa, (0.0, 0.0, 1.0)),
    "erev-roth": (
        rules.ErevRoth(forgetting=0.1, experimentation=0.2, strength=10),
        proportional_policy,
        update_erev_roth,
        (5.0, 5.0, 0.0),
    ),
    "arthur": (rules.Arthur(strength=10, growth=1), direct_policy, update_arthur, (0.5, 0.0, 0.0)),
    "fictitious-play": (rules.FictitiousPlay(beta=3), logit_policy, update_fictitious_play, (1.0, 2.5, 0.5)),
    "stimulus-sampling": (rules.StimulusSampling(0.01, 100), direct_policy, update_stimulus_sampling, (0.5, 0.0, 0.0)),
}

if __name__ == "__main__":
    print_machine()
    print("Millions of rounds a second")
    for name in sys.argv[1:] or CASES:
        rule, *equations = CASES[name]
        implementations = {
            "jaxlearn": partial(simulate_with_jaxlearn, rule),
            "NumPy": partial(simulate_with_numpy, *equations),
            "numba": simulate_with_numba(*equations),
        }
        means = [function() for function in implementations.values()]
        assert np.ptp(means) < 0.01, f"{name}: the implementations disagree: {means}"
        speed = {
            label: RUNS * ROUNDS / duration / 1e6 for label, duration in measure_best_times(implementations, 2).items()
        }
        figures = ", ".join(f"{label} {value:,.0f}" for label, value in speed.items())
        print(f"  {name}: {figures}: {speed.pop('jaxlearn') / max(speed.values()):.1f}x")
