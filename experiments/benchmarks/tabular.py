"""Rounds a second on Calvano et al.'s model against a numba loop, for a user's rule, and by the size of the table.

All figures are for one thread, in CPU time, and include the test of greedy actions that `Stable` needs. With the
argument `threads`, the first comparison uses every core and wall time.
"""

import os
import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import jax
import jax.numpy as jnp
from tabular_baselines import run_cached_loop
from timing import print_machine

import jaxlearn as jl

ROUND_COUNT = 2_000_000
RATE = 0.15
DISCOUNT = 0.95
DECAY = 4e-6
IS_THREADED = "threads" in sys.argv
THREAD_COUNT = os.process_cpu_count() if IS_THREADED else 1
RUN_COUNT = 4 * THREAD_COUNT


class UserQ(jl.Rule):
    """The rule as a user would write it, with no cache and no `get_greedy_action`."""

    rate: float = jl.param(jl.UNIT, RATE)

    def get_memory_length(self) -> int:
        return 1

    def init(self, seat: jl.Seat) -> dict:
        return {"q": jnp.tile(seat.payoffs.mean(1) / (1 - DISCOUNT), (seat.observed_state_count, 1)), "round": 0.0}

    def policy(self, state: dict, seat: jl.Seat) -> jax.Array:
        epsilon = jnp.exp(-DECAY * state["round"])
        greedy = jax.nn.one_hot(state["q"][seat.observed_state].argmax(), seat.n_actions)
        return epsilon / seat.n_actions + (1 - epsilon) * greedy

    def increment(self, state: dict, obs: jl.Observation, seat: jl.Seat) -> dict:
        q = state["q"]
        target = obs.payoff + DISCOUNT * q[obs.next_observed_state].max()
        change = self.rate * obs.chosen * (target - q[seat.observed_state])
        return {"q": jnp.zeros_like(q).at[seat.observed_state].add(change), "round": 1.0}


def measure_rate(function: Callable[[], object]) -> float:
    """Millions of rounds a second, at best in three calls after a warm-up."""
    clock = time.perf_counter if IS_THREADED else time.process_time
    seconds = []
    for _ in range(4):
        start_time = clock()
        function()
        seconds.append(clock() - start_time)
    return RUN_COUNT * ROUND_COUNT / min(seconds[1:]) / 1e6


def measure_model(rule: jl.Rule, price_count: int = 15) -> float:
    model = jl.Match(jl.games.LogitBertrand(price_count=price_count), rule)
    options = {"at": [ROUND_COUNT], "until": jl.Stable(ROUND_COUNT), "threads": THREAD_COUNT}
    return measure_rate(lambda: jl.simulate(model, ROUND_COUNT, RUN_COUNT, **options))


def measure_numba() -> float:
    payoffs = jl.games.LogitBertrand().payoffs[0].copy()

    def run_seed(seed: int) -> int:
        return run_cached_loop(payoffs, RATE, DISCOUNT, DECAY, ROUND_COUNT, seed)

    with ThreadPoolExecutor(THREAD_COUNT) as executor:
        return measure_rate(lambda: list(executor.map(run_seed, range(RUN_COUNT))))


def create_rule(memory: int = 1) -> jl.Rule:
    return jl.rules.TabularQ(RATE, DISCOUNT, memory, exploration=1.0, decay=DECAY)


if __name__ == "__main__":
    print_machine()
    print(f"numba, cached greedy action: {measure_numba():.1f} million rounds a second")
    print(f"TabularQ: {measure_model(create_rule()):.1f}")
    print(f"a user's rule: {measure_model(UserQ()):.1f}")
    for price_count, memory in [] if IS_THREADED else [(4, 1), (4, 2), (4, 3), (4, 4), (15, 2), (60, 1)]:
        entry_count = price_count ** (2 * memory + 1)
        rate = measure_model(create_rule(memory), price_count)
        print(f"{price_count} prices, memory {memory}, {entry_count:,} entries a table: {rate:.1f}")
