"""Reference implementations of the rules and their likelihoods, as NumPy loops that share no code with the library.

Each rule is a generator that yields its policy and receives `(action, opponent_action)`.
"""

import numpy as np
import pandas as pd


def compute_softmax(logits):
    weights = np.exp(logits - logits.max())
    return weights / weights.sum()


def iterate_cross(table, rate):
    policy = np.full(len(table), 1 / len(table))
    while True:
        action, opponent_action = yield policy
        step = rate * table[action, opponent_action]
        policy = (1 - step) * policy + step * np.eye(len(policy))[action]


def iterate_bush_mosteller(table, rate, aspiration, habituation=0.0):
    policy = np.full(len(table), 1 / len(table))
    while True:
        action, opponent_action = yield policy
        chosen = np.eye(len(policy))[action]
        step = rate * (table[action, opponent_action] - aspiration) / np.abs(table - aspiration).max()
        if step >= 0:
            policy = (1 - step) * policy + step * chosen
        else:
            unchosen = policy * (1 - chosen)
            policy = policy + step * policy[action] * (chosen - unchosen / unchosen.sum())
        aspiration += habituation * (table[action, opponent_action] - aspiration)


def iterate_q_learning(table, rate, beta, loss_rate=None, initial=0.0):
    q_values = np.full(len(table), initial)
    while True:
        action, opponent_action = yield compute_softmax(beta * q_values)
        error = table[action, opponent_action] - q_values[action]
        q_values[action] += (loss_rate if error < 0 and loss_rate is not None else rate) * error


def iterate_ewa(table, phi, delta, rho, beta, experience=1.0):
    attractions = np.zeros(len(table))
    while True:
        action, opponent_action = yield compute_softmax(beta * attractions)
        weights = delta + (1 - delta) * np.eye(len(table))[action]
        attractions = (phi * experience * attractions + weights * table[:, opponent_action]) / (rho * experience + 1)
        experience = rho * experience + 1


def iterate_erev_roth(table, strength, forgetting, experimentation):
    propensities = np.full(len(table), strength / len(table))
    while True:
        action, opponent_action = yield propensities / propensities.sum()
        weights = np.full(len(table), experimentation / (len(table) - 1))
        weights[action] = 1 - experimentation
        propensities = (1 - forgetting) * propensities + (table[action, opponent_action] - table.min()) * weights


def iterate_arthur(table, strength, growth):
    propensities = np.full(len(table), strength / len(table))
    round_count = 0
    while True:
        action, opponent_action = yield propensities / propensities.sum()
        propensities[action] += table[action, opponent_action] - table.min()
        round_count += 1
        propensities *= strength * (round_count + 1) ** growth / propensities.sum()


def iterate_fictitious_play(table, beta, rate=None):
    beliefs = np.full(table.shape[1], 1 / table.shape[1])
    round_count = 0
    while True:
        _, opponent_action = yield compute_softmax(beta * table @ beliefs)
        beliefs += (rate or 1 / (round_count + 2)) * (np.eye(len(beliefs))[opponent_action] - beliefs)
        round_count += 1


def compute_log_likelihoods(iterate_rule, table, frame, **parameters):
    """Return each subject's log-likelihood, from a DataFrame whose actions are indices."""
    totals = []
    for _, trials in frame.dropna(subset="action").sort_values("round").groupby("subject"):
        policies = iterate_rule(np.asarray(table), **parameters)
        policy = next(policies)
        total = 0.0
        for action, opponent_action in trials[["action", "opponent_action"]].to_numpy(int):
            total += np.log(policy[action])
            policy = policies.send((action, opponent_action))
        totals.append(total)
    return np.array(totals)


def make_random_trials(game_shape, lengths, seed=0, miss_probability=0.1):
    """Return a shuffled DataFrame of uniformly random actions, with `lengths[i]` trials for subject `i`."""
    rng = np.random.default_rng(seed)
    rounds = np.concatenate([np.arange(1, length + 1) for length in lengths])
    actions, opponent_actions = (rng.integers(action_count, size=len(rounds)) for action_count in game_shape)
    columns = {
        "subject": np.repeat(np.arange(len(lengths)), lengths),
        "round": rounds,
        "opponent_action": opponent_actions,
        "action": np.where(rng.random(len(rounds)) < miss_probability, np.nan, actions),
    }
    return pd.DataFrame(columns).sample(frac=1, random_state=seed)
