"""`drift` against each rule's expected map written by hand in JAX, in float64.

Each cell is the time of `drift` divided by that of the hand-written map, whose results it must equal.
"""

import argparse
import functools
import time
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from timing import print_machine

import jaxlearn as jl
from jaxlearn.core.types import PyTree

RATE = 0.002
BETA = 2.0
ASPIRATION = 0.4
STEP_COUNT = 2000
BATCH_SIZE = 4096


class Optimist(jl.Rule):
    """A user's rule: Q-learning with a lower rate for negative prediction errors."""

    def init(self, seat: jl.Seat) -> Array:
        return jnp.log(seat.start) / BETA

    def policy(self, values: Array, seat: jl.Seat) -> Array:
        return jax.nn.softmax(BETA * values)

    def increment(self, values: Array, obs: jl.Observation, seat: jl.Seat) -> Array:
        error = obs.chosen * (obs.payoff - values)
        return jnp.where(error > 0, RATE, RATE / 2) * error


def map_cross(payoffs: Array, state: PyTree, policy: Array, other_policy: Array) -> PyTree:
    fitness = payoffs @ other_policy
    return RATE * policy * (fitness - policy @ fitness)


def map_bush_mosteller(payoffs: Array, state: PyTree, policy: Array, other_policy: Array) -> PyTree:
    steps = RATE * (payoffs - ASPIRATION) / jnp.abs(payoffs - ASPIRATION).max()
    gains = policy * (jnp.maximum(steps, 0) @ other_policy)
    losses = policy**2 * (jnp.maximum(-steps, 0) @ other_policy)
    shares = losses / jnp.maximum(policy.sum() - policy, 1e-6)
    return gains - losses + policy * (shares.sum() - shares - gains.sum())


def map_q_learning(payoffs: Array, values: PyTree, policy: Array, other_policy: Array) -> PyTree:
    return RATE * policy * (payoffs @ other_policy - values)


def map_ewa(payoffs: Array, state: PyTree, policy: Array, other_policy: Array) -> PyTree:
    attractions, experience = state
    next_experience = 0.8 * experience + 1
    next_attractions = (
        0.9 * experience * attractions + (0.5 + 0.5 * policy) * (payoffs @ other_policy)
    ) / next_experience
    return type(state)(next_attractions - attractions, next_experience - experience)


def map_optimist(payoffs: Array, values: PyTree, policy: Array, other_policy: Array) -> PyTree:
    errors = payoffs - values[:, None]
    return policy * ((jnp.where(errors > 0, RATE, RATE / 2) * errors) @ other_policy)


class Case(NamedTuple):
    rule: jl.Rule
    compute_policy: Callable[[PyTree], Array]
    compute_change: Callable[..., PyTree]


CASES = {
    "Cross": Case(jl.rules.Cross(RATE), lambda state: state, map_cross),
    "BushMosteller": Case(jl.rules.BushMosteller(RATE, ASPIRATION), lambda state: state, map_bush_mosteller),
    "QLearning": Case(jl.rules.QLearning(RATE, BETA), lambda state: jax.nn.softmax(BETA * state), map_q_learning),
    "EWA": Case(jl.rules.EWA(beta=BETA), lambda state: jax.nn.softmax(BETA * state[0]), map_ewa),
    "Optimist": Case(Optimist(), lambda state: jax.nn.softmax(BETA * state), map_optimist),
}


def compute_by_hand(case: Case, payoffs: tuple[np.ndarray, ...], state: PyTree) -> PyTree:
    first, second = map(case.compute_policy, state)
    return (
        case.compute_change(jnp.asarray(payoffs[0]), state[0], first, second),
        case.compute_change(jnp.asarray(payoffs[1].T), state[1], second, first),
    )


def iterate_map(compute_drift: Callable[[PyTree], PyTree], step_count: int, state: PyTree) -> PyTree:
    def take_step(state: PyTree, _: None) -> tuple[PyTree, None]:
        return jax.tree.map(jnp.add, state, compute_drift(state)), None

    return jax.lax.scan(take_step, state, length=step_count)[0]


def compare_calls(library: Callable[[], PyTree], by_hand: Callable[[], PyTree], clock: Callable[[], float]) -> str:
    for actual, expected in zip(*(jax.tree.leaves(function()) for function in (library, by_hand)), strict=True):
        np.testing.assert_allclose(actual, expected, rtol=1e-6, atol=1e-9)
    seconds = np.empty((7, 2))
    for repetition, index in np.ndindex(seconds.shape):
        start_time = clock()
        jax.block_until_ready((library, by_hand)[index]())
        seconds[repetition, index] = clock() - start_time
    library_seconds, hand_seconds = seconds.min(0)
    return f"{library_seconds / hand_seconds:5.1f} ({1e3 * library_seconds:6.2f} ms)"


def measure_case(case: Case, action_count: int, forms: list[str], clock: Callable[[], float]) -> list[str]:
    generator = np.random.default_rng(0)
    model = jl.Match(jl.Game(generator.random((2, action_count, action_count))), case.rule)
    starts = list(generator.dirichlet(np.full(action_count, 3), (2, BATCH_SIZE)))
    by_hand = functools.partial(compute_by_hand, case, model.game.payoffs)

    def make_state(starts: list[Array]) -> PyTree:
        state = model.replace({"0.start": starts[0], "1.start": starts[1]}).cast().init()
        return jax.tree.map(lambda leaf: jnp.asarray(leaf, float), state)

    states = jax.jit(jax.vmap(make_state))(starts)
    state = jax.tree.map(lambda leaf: leaf[0], states)

    def make_gradient(drift: Callable[[PyTree], PyTree]) -> Callable[[PyTree], PyTree]:
        return jax.grad(lambda state: case.compute_policy(iterate_map(drift, STEP_COUNT // 4, state)[0])[0])

    transformations = {
        "scan": lambda drift: functools.partial(jax.jit(functools.partial(iterate_map, drift, STEP_COUNT)), state),
        "vmap": lambda drift: functools.partial(jax.jit(jax.vmap(drift)), states),
        "grad": lambda drift: functools.partial(jax.jit(make_gradient(drift)), state),
    }
    cells = []
    for form in forms:
        if form == "starts":
            library = functools.partial(jl.drift, model, starts=starts)
            hand = functools.partial(jax.jit(jax.vmap(lambda starts: by_hand(make_state(starts)))), starts)
        elif form == "call":
            numpy_state = jax.tree.map(np.asarray, state)
            library = functools.partial(jl.drift, model, numpy_state)
            hand = functools.partial(jax.jit(by_hand), numpy_state)
        else:
            library, hand = map(transformations[form], (functools.partial(jl.drift, model), by_hand))
        cells.append(compare_calls(library, hand, clock))
    return cells


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rules", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--actions", nargs="+", type=int, default=[2, 3, 10, 50, 100])
    parser.add_argument("--forms", nargs="+", default=["scan", "vmap", "grad", "starts", "call"])
    parser.add_argument("--cpu-time", action="store_true", help="Measure processor time, for a machine under load.")
    arguments = parser.parse_args()
    jax.config.update("jax_enable_x64", True)
    clock = time.process_time if arguments.cpu_time else time.perf_counter
    print_machine()
    print(f"{'rule':14}actions", *(f"{form:>17}" for form in arguments.forms))
    for name in arguments.rules:
        for action_count in arguments.actions:
            cells = measure_case(CASES[name], action_count, arguments.forms, clock)
            print(f"{name:14}{action_count:7}", *cells, flush=True)


if __name__ == "__main__":
    main()
