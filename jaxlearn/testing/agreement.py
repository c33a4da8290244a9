"""Compare the reference loop with a replay under permuted actions, and with the simulator."""

from collections.abc import Sequence

import jax
import numpy as np

from jaxlearn.core.rule import Rule, State
from jaxlearn.simulation.simulate import simulate
from jaxlearn.testing.cases import RunCase
from jaxlearn.testing.reference_loop import ReferenceLoop, RunHistory
from jaxlearn.testing.violations import ViolationCollector, format_values

COMPARED_ROUND_COUNT = 20
"""Small enough that accumulated rounding errors stay far below `TOLERANCE`."""
TOLERANCE = 1e-6


def check_permutation_equivariance(
    loop: ReferenceLoop,
    cases: Sequence[RunCase],
    history: RunHistory,
    is_valid: np.ndarray,
    violations: ViolationCollector,
) -> None:
    """Replay the valid runs with every player's action indices shifted cyclically by 1. The policies must shift too."""
    case_indices = [index for index, case in enumerate(cases) if is_valid[index] and not case.boundary_names]
    if not case_indices:
        return
    game_shape = cases[0].fixture.payoffs.shape
    shifted_cases = [_shift_actions(loop.rule, cases[index]) for index in case_indices]
    shifted_actions = (history.actions[:COMPARED_ROUND_COUNT, case_indices] + 1) % np.array(game_shape)
    expected_policies = history.snapshots.policy[: COMPARED_ROUND_COUNT + 1, case_indices]

    # A coin with one entry per action may or may not be indexed by action, so either interpretation may pass.
    coins = None if history.coins is None else history.coins[:COMPARED_ROUND_COUNT, case_indices]
    coin_variants = [coins] if coins is None or coins.shape[-1] not in game_shape else [coins, np.roll(coins, 1, -1)]
    replays = [np.roll(loop.replay_policies(shifted_cases, shifted_actions, coin), -1, -1) for coin in coin_variants]

    def find_mismatches(policies: np.ndarray) -> np.ndarray:
        return ~(np.abs(policies - expected_policies) <= TOLERANCE).all(-1)

    policies = min(replays, key=lambda replay: int(find_mismatches(replay).sum()))
    if (is_mismatch := find_mismatches(policies)).any():
        column, round_index = np.argwhere(is_mismatch.T)[0]
        violations.add_violation(
            "labels",
            f"It depends on the order of the actions. At round {round_index}, {cases[case_indices[column]]}, its "
            f"policy is {format_values(expected_policies[round_index, column])}, but with the actions listed in "
            f"another order the same actions get {format_values(policies[round_index, column])}. Look for a fixed "
            "index, or an argmax that breaks ties by index. If that is intended, pass skip='labels'.",
        )


def _shift_actions(rule: Rule, case: RunCase) -> RunCase:
    """Shift the payoffs, the start, the memory and each parameter with one entry per action cyclically by 1."""
    payoffs = case.fixture.payoffs
    start = case.fixture.start
    fixture = case.fixture._replace(
        payoffs=np.roll(payoffs, 1, range(payoffs.ndim)), start=np.roll(start, 1), remembered_action=1
    )
    parameters = {
        name: np.roll(value, 1) if np.shape(value) == start.shape else value for name, value in case.parameters.items()
    }
    return case._replace(fixture=fixture, seat=fixture.build_seat(rule), parameters=parameters)


def check_simulator_agreement(loop: ReferenceLoop, case: RunCase, violations: ViolationCollector) -> None:
    """Each round of a simulated run must equal a round of the reference loop, for some value of the unrecorded coin."""
    with violations.catch_exceptions("simulate", "simulate fails on it"):
        model = case.fixture.build_match(loop.rule)
        paths = simulate(
            model, COMPARED_ROUND_COUNT, 1, every=1, record=["actions", "state"], precision="double", progress=False
        )
        if loop.signature.has_distribution_coin:
            return  # Such a coin has too many values to enumerate.
        assert paths.actions is not None and paths.state is not None
        states = paths.state[0]
        policies = paths.policy[0]
        actions = np.stack(paths.actions, -1).astype(int)
        inputs = loop.stack_inputs([case])
        coins = [None] if loop.signature.coin is None else list(np.eye(loop.signature.coin.size)[:, None])
        for round_index in range(1, COMPARED_ROUND_COUNT + 1):
            round_inputs = inputs
            inputs = inputs.advance(loop.pad_batch(actions[:, round_index]))
            if round_index <= loop.rule.get_memory_length():
                continue  # The memory still holds actions that the simulator drew before round 1.
            previous_state = loop.pad_batch(_select_round(states, round_index - 1))
            simulated_leaves = jax.tree.leaves(_select_round((states, policies), round_index))
            for coin in coins:
                snapshot = loop.play_round(
                    previous_state, round_inputs, *loop.pad_batch((actions[:, round_index], coin))
                )
                pairs = zip(jax.tree.leaves((snapshot.state, snapshot.policy)), simulated_leaves)
                if all(np.allclose(expected[0], actual[0], TOLERANCE, TOLERANCE) for expected, actual in pairs):
                    break
            else:
                violations.add_violation(
                    "simulate",
                    f"The simulator and a plain loop over its methods diverge in round {round_index}, {case}: the "
                    f"policies are {format_values(policies[0, round_index])} and {format_values(snapshot.policy[0])}. "
                    "If the rule is pure and not sensitive to rounding errors, this is a bug in jaxlearn: please "
                    "report it.",
                )
                return


def _select_round(recorded: State, round_index: int) -> State:
    """Index the second axis of arrays whose leading axes are (runs, rounds + 1)."""
    return jax.tree.map(lambda leaf: leaf[:, round_index], recorded)
