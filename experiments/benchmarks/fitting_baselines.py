"""Five rules' negative log-likelihoods in the prisoner's dilemma, written for numba, and SciPy's fits of them.

Usage: python experiments/benchmarks/fitting_baselines.py FILE TRIALS, which fits all five to the pooled file.
"""

import sys
from collections.abc import Callable

import numba
import numpy as np
from scipy.optimize import minimize

START_COUNT = 8
PAYOFFS = np.array([[3.0, 0.0], [4.0, 1.0]])


@numba.njit(inline="always")
def compute_logit_loss(logit_difference: float) -> float:
    """The negative log-probability of an action whose logit is `logit_difference` below the other action's."""
    return max(logit_difference, 0.0) + np.log1p(np.exp(-abs(logit_difference)))


@numba.njit
def q_learning_loss(parameters: np.ndarray, actions: np.ndarray, other_actions: np.ndarray) -> float:
    rate = parameters[0]
    beta = parameters[1]
    values = np.zeros(2)
    loss = 0.0
    for subject in range(len(actions)):
        values[0] = values[1] = 0.0
        for action, other_action in zip(actions[subject], other_actions[subject]):
            loss += compute_logit_loss(beta * (values[1 - action] - values[action]))
            values[action] += rate * (PAYOFFS[action, other_action] - values[action])
    return loss


@numba.njit
def bush_mosteller_loss(parameters: np.ndarray, actions: np.ndarray, other_actions: np.ndarray) -> float:
    rate = parameters[0]
    aspiration = parameters[1]
    probabilities = np.zeros(2)
    loss = 0.0
    scale = max(4 - aspiration, aspiration)
    for subject in range(len(actions)):
        probabilities[0] = probabilities[1] = 0.5
        for action, other_action in zip(actions[subject], other_actions[subject]):
            loss -= np.log(max(probabilities[action], 1e-300))
            step = rate * (PAYOFFS[action, other_action] - aspiration) / scale
            decreased_action = 1 - action if step >= 0 else action
            transfer = abs(step) * probabilities[decreased_action]
            probabilities[decreased_action] -= transfer
            probabilities[1 - decreased_action] += transfer
    return loss


@numba.njit
def erev_roth_loss(parameters: np.ndarray, actions: np.ndarray, other_actions: np.ndarray) -> float:
    strength = parameters[0]
    forgetting = parameters[1]
    experimentation = parameters[2]
    weights = np.zeros(2)
    loss = 0.0
    for subject in range(len(actions)):
        weights[0] = weights[1] = strength / 2
        for action, other_action in zip(actions[subject], other_actions[subject]):
            loss -= np.log(max(weights[action] / (weights[0] + weights[1] + 1e-300), 1e-300))
            weights[action] = (1 - forgetting) * weights[action] + PAYOFFS[action, other_action] * (1 - experimentation)
            weights[1 - action] = (1 - forgetting) * weights[1 - action] + PAYOFFS[
                action, other_action
            ] * experimentation
    return loss


@numba.njit
def ewa_loss(parameters: np.ndarray, actions: np.ndarray, other_actions: np.ndarray) -> float:
    phi = parameters[0]
    delta = parameters[1]
    rho = parameters[2]
    beta = parameters[3]
    values = np.zeros(2)
    loss = 0.0
    for subject in range(len(actions)):
        values[0] = 0.0
        values[1] = 0.0
        experience = 1.0
        for action, other_action in zip(actions[subject], other_actions[subject]):
            loss += compute_logit_loss(beta * (values[1 - action] - values[action]))
            decayed_experience = phi * experience
            experience = rho * experience + 1
            values[action] = (decayed_experience * values[action] + PAYOFFS[action, other_action]) / experience
            values[1 - action] = (
                decayed_experience * values[1 - action] + delta * PAYOFFS[1 - action, other_action]
            ) / experience
    return loss


@numba.njit
def fictitious_play_loss(parameters: np.ndarray, actions: np.ndarray, _: np.ndarray) -> float:
    """Defecting earns 1 more whatever the belief."""
    return (actions == 0).sum() * compute_logit_loss(parameters[0]) + (actions == 1).sum() * compute_logit_loss(
        -parameters[0]
    )


# These bounds keep the searches off the corners where nothing is learned, whose zero gradient would end them early.
CASES = {
    "Q-learning": (q_learning_loss, [(1e-3, 1), (1e-2, 10)]),
    "Bush-Mosteller": (bush_mosteller_loss, [(0, 0.999), (-2, 6)]),
    "Erev-Roth": (erev_roth_loss, [(1e-2, 100), (0, 0.999), (1e-4, 1)]),
    "EWA": (ewa_loss, [(0, 1), (0, 1), (0, 1), (1e-2, 10)]),
    "Fictitious play": (fictitious_play_loss, [(0, 10)]),
}


def maximize_likelihood(loss: Callable, bounds: list, actions: np.ndarray, other_actions: np.ndarray) -> float:
    """Return the best log-likelihood from multistart L-BFGS-B. The arrays have the shape (subjects, trials)."""
    starts = np.random.default_rng(0).uniform(*np.transpose(bounds), (START_COUNT, len(bounds)))
    return -min(minimize(loss, start, (actions, other_actions), "L-BFGS-B", bounds=bounds).fun for start in starts)


if __name__ == "__main__":
    import pandas as pd

    table = pd.read_csv(sys.argv[1])
    trials = int(sys.argv[2])
    action_arrays = [
        (table[name] == "D").to_numpy(np.int32).reshape(-1, trials) for name in ("action", "opponent_action")
    ]
    for name, case in CASES.items():
        print(name, maximize_likelihood(*case, *action_arrays))
