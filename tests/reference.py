"""The papers' equations in plain NumPy, sharing no code with the library. The leading axis of an array is the run."""

import itertools

import jax
import numpy as np
from jax.extend.random import threefry2x32_p


@jax.jit
def _bind_threefry(*words):
    return threefry2x32_p.bind(*words)


def _hash_counter(key, first_word, second_word):
    """JAX's Threefry-2x32 of a two-word counter under a two-word `key`."""
    words = np.broadcast_arrays(*(np.asarray(word, np.uint32) for word in (*key, first_word, second_word)))
    return [np.asarray(word) for word in _bind_threefry(*words)]


def generate_uniforms(seed, run_count, round_number, draw_index):
    """The documented uniform draw of each run for `(seed, round_number, draw_index)`, with 52 random bits."""
    keys = (_hash_counter((seed % 2**32, seed >> 32), draw_index // 2, word_index) for word_index in (0, 1))
    high, low = (_hash_counter(key, np.arange(run_count), round_number)[draw_index % 2] for key in keys)
    return (high * 2.0**20 + (low >> 12) + 0.5) / 2.0**52


def invert_cdf(policy, uniform):
    """The action that inverse transform sampling selects for each run's `uniform`."""
    return (uniform[:, None] >= np.cumsum(policy, 1)[:, :-1]).sum(1)


def normalize_unchosen(policy, action):
    """`policy` conditional on not playing `action`, or uniform over the other actions if they have probability 0."""
    is_unchosen = np.arange(policy.shape[1]) != action[:, None]
    weights = np.where(is_unchosen, policy, 0)
    weights = np.where(weights.sum(1, keepdims=True) > 0, weights, is_unchosen)
    return weights / weights.sum(1, keepdims=True)


def update_policy(policy, action, signed_step, recipient=None):
    """The update of Börgers and Sarin (1997, sections 3 and 6).

    After a negative step, the action `recipient` gains probability, or by default all other actions in proportion.
    """
    one_hot = np.eye(policy.shape[1])
    step = np.abs(signed_step)[:, None]
    chosen_probability = policy[np.arange(len(policy)), action][:, None]
    recipient_weights = normalize_unchosen(policy, action) if recipient is None else one_hot[recipient]
    rewarded = (1 - step) * policy + step * one_hot[action]
    punished = policy + step * chosen_probability * (recipient_weights - one_hot[action])
    return np.where(signed_step[:, None] >= 0, rewarded, punished)


def compute_signed_steps(payoffs, rate, aspiration):
    """The learning rate times the stimulus of Izquierdo et al. (2007), for each action profile."""
    return rate * (payoffs - aspiration) / np.abs(payoffs - aspiration).max()


def apply_tremble(policy, epsilon):
    return (1 - epsilon) * policy + epsilon * (1 - policy) / (policy.shape[1] - 1)


def simulate_runs(step_tables, start, round_count, run_count, seed, epsilon=0.0, redistribute_randomly=False):
    """The final policies and every round's actions, for one table of signed steps per player."""
    policies = [np.tile(policy, (run_count, 1)) for policy in start]
    action_history = []
    for round_number in range(1, round_count + 1):
        draws = (generate_uniforms(seed, run_count, round_number, draw_index) for draw_index in itertools.count())
        actions = tuple(invert_cdf(apply_tremble(policy, epsilon), next(draws)) for policy in policies)
        recipients = [
            invert_cdf(normalize_unchosen(policy, action), next(draws))
            if redistribute_randomly and policy.shape[1] > 2
            else None
            for policy, action in zip(policies, actions)
        ]
        policies = [
            update_policy(policy, action, table[actions], recipient)
            for policy, action, table, recipient in zip(policies, actions, step_tables, recipients)
        ]
        action_history.append(actions)
    return [apply_tremble(policy, epsilon) for policy in policies], np.array(action_history)


def enumerate_histories(step_tables, start, round_count, epsilon=0.0):
    """The final intended policies and the probability of every sequence of `round_count` action profiles."""
    policies = [np.array([policy], float) for policy in start]
    weights = np.ones(1)
    for _ in range(round_count):
        branches = []
        for profile in np.ndindex(step_tables[0].shape):
            marginals = [apply_tremble(policy, epsilon)[:, action] for policy, action in zip(policies, profile)]
            actions = tuple(np.full(len(weights), action) for action in profile)
            next_policies = [
                update_policy(policy, action, table[actions])
                for policy, action, table in zip(policies, actions, step_tables)
            ]
            branches.append([*next_policies, weights * np.prod(marginals, 0)])
        *policies, weights = map(np.concatenate, zip(*branches))
    return policies, weights


def assert_mean(samples, expected, sigmas=4.5):
    """Assert that the mean of `samples` is within `sigmas` standard errors of `expected`."""
    samples = np.asarray(samples, float)
    standard_error = samples.std(0) / np.sqrt(len(samples))
    np.testing.assert_array_less(np.abs(samples.mean(0) - expected), sigmas * standard_error + 1e-7)
