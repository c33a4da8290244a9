"""Each rule's equations in log space or extended precision, in NumPy, sharing no code with the library.

A reference is a generator for one player in many runs. It yields log-probabilities of shape (runs, actions), and
receives the arrays `(action, opponent_action)`. `table` is indexed `[action, opponent_action]`.
"""

import numpy as np

logsumexp = np.logaddexp.reduce


def normalize_logs(log_weights):
    return log_weights - logsumexp(log_weights, 1, keepdims=True)


def reinforce_logs(logs, action, step):
    """Börgers and Sarin's update for a signed `step`, with proportional redistribution."""
    is_chosen = np.arange(logs.shape[1]) == action[:, None]
    step_size = np.minimum(np.abs(step), 1)[:, None]
    decayed = logs + np.log1p(-step_size)
    others = np.where(is_chosen, -np.inf, logs)
    others = np.where(np.isneginf(others).all(1, keepdims=True) & ~is_chosen, 0, others)
    released = np.log(step_size) + logs[is_chosen][:, None] + normalize_logs(others)
    rewarded = np.where(is_chosen, np.logaddexp(decayed, np.log(step_size)), decayed)
    punished = np.where(is_chosen, decayed, np.logaddexp(logs, released))
    return normalize_logs(np.where(step[:, None] >= 0, rewarded, punished))


def iterate_cross(table, logs, rate):
    while True:
        action, opponent_action = yield logs
        logs = reinforce_logs(logs, action, rate * table[action, opponent_action])


def iterate_bush_mosteller(table, logs, rate, aspiration, habituation=0.0):
    # Offsets from the last payoff keep their relative accuracy as the aspiration converges to it.
    last_payoff = np.zeros(len(logs))
    offset = np.full(len(logs), aspiration, np.longdouble)
    while True:
        action, opponent_action = yield logs
        offset = offset + (last_payoff - table[action, opponent_action])
        last_payoff = table[action, opponent_action]
        scale = np.maximum(table.max() - last_payoff - offset, last_payoff - table.min() + offset)
        logs = reinforce_logs(logs, action, (-rate * offset / np.where(scale > 0, scale, 1)).astype(float))
        offset = offset * (1 - habituation)


def iterate_arthur(table, logs, strength, growth):
    for round_number in range(1, 2**32):
        action, opponent_action = yield logs
        reward = table[action, opponent_action] - table.min()
        logs = reinforce_logs(logs, action, reward / (strength * round_number**growth + reward))


def iterate_erev_roth(table, logs, strength=1.0, forgetting=0.0, experimentation=0.0):
    logs = logs + np.log(strength)
    while True:
        action, opponent_action = yield normalize_logs(logs)
        is_chosen = np.arange(len(table)) == action[:, None]
        shares = np.where(is_chosen, 1 - experimentation, experimentation / (len(table) - 1))
        reward = table[action, opponent_action] - table.min()
        logs = np.logaddexp(logs + np.log1p(-forgetting), np.log(reward[:, None] * shares))


def iterate_q_learning(table, logs, rate, beta):
    values = np.zeros(logs.shape, np.longdouble)
    run_indices = np.arange(len(logs))
    while True:
        action, opponent_action = yield normalize_logs(beta * values)
        values[run_indices, action] += rate * (table[action, opponent_action] - values[run_indices, action])


def iterate_ewa(table, logs, phi, delta, rho, beta):
    attractions = np.zeros(logs.shape, np.longdouble)
    experience = np.longdouble(1)
    while True:
        action, opponent_action = yield normalize_logs(beta * attractions)
        weights = np.where(np.arange(len(table)) == action[:, None], 1, delta)
        attractions = (phi * experience * attractions + weights * table.T[opponent_action]) / (rho * experience + 1)
        experience = rho * experience + 1


def iterate_logit_fictitious_play(table, logs, beta, rate=None):
    beliefs = np.full((len(logs), table.shape[1]), 1 / table.shape[1], np.longdouble)
    for round_number in range(1, 2**32):
        _, opponent_action = yield normalize_logs(beta * beliefs @ table.T)
        beliefs += (rate or 1 / (round_number + 1)) * (np.eye(table.shape[1])[opponent_action] - beliefs)


def replay_logs(reference, table, actions, opponent_actions, start=None, **parameters):
    """The log-probabilities before each round and after the last, for actions of shape (runs, rounds)."""
    table = np.asarray(table, float)
    start = np.full(len(table), 1 / len(table)) if start is None else start
    with np.errstate(divide="ignore"):
        learner = reference(table, np.tile(np.log(start), (len(actions), 1)), **parameters)
        history = [next(learner), *map(learner.send, zip(actions.T, opponent_actions.T))]
    return np.stack(history, 1).astype(float)


def replay_best_responses(table, opponent_actions, rate=None):
    """Fictitious play's policy before each round and after the last, in Python's integers. `rate` is a `Fraction`."""
    table = np.array(table, object)
    profile_count = table.shape[1]
    weights = np.ones(profile_count, object)
    total = profile_count
    masks = []
    for opponent_action in [*opponent_actions, 0]:
        expected = table @ weights
        masks.append(expected == expected.max())
        if rate is None:
            weights[opponent_action] += profile_count
        else:
            weights *= rate.denominator - rate.numerator
            weights[opponent_action] += rate.numerator * total
            total *= rate.denominator
    return masks / np.sum(masks, 1, keepdims=True)
