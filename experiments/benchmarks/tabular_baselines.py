"""Calvano et al.'s model as a numba loop that caches each state's greedy action."""

import numba
import numpy as np


@numba.njit(nogil=True)
def run_cached_loop(
    payoffs: np.ndarray,
    rate: float,
    discount: float,
    decay: float,
    round_count: int,
    seed: int,
    stable_round_count: int = 2**62,
) -> int:
    """One run of two Q-learners. Returns the last round in which a greedy action changed."""
    np.random.seed(seed)
    action_count = len(payoffs)
    values = np.empty((2, action_count**2, action_count))
    values[:] = payoffs.sum(1) / action_count / (1 - discount)
    greedy = np.full((2, action_count**2), values[0, 0].argmax())
    state = np.random.randint(action_count**2)
    actions = np.empty(2, np.int64)
    exploration = 1.0
    factor = np.exp(-decay)
    last_change = 0
    for round_index in range(round_count):
        for player in range(2):
            explores = np.random.random() < exploration
            actions[player] = np.random.randint(action_count) if explores else greedy[player, state]
        next_state = actions[0] * action_count + actions[1]
        for player in range(2):
            action = actions[player]
            best = greedy[player, state]
            target = payoffs[action, actions[1 - player]]
            target += discount * values[player, next_state, greedy[player, next_state]]
            old_value = values[player, state, action]
            new_value = old_value + rate * (target - old_value)
            values[player, state, action] = new_value
            if (new_value < old_value) if action == best else (new_value >= values[player, state, best]):
                new_best = 0
                for other in range(1, action_count):
                    if values[player, state, other] > values[player, state, new_best]:
                        new_best = other
                if new_best != best:
                    greedy[player, state] = new_best
                    last_change = round_index
        state = next_state
        exploration *= factor
        if round_index - last_change >= stable_round_count:
            break
    return last_change
