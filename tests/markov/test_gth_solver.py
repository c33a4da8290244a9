import numpy as np
import pytest

from jaxlearn.markov.gth_solver import BlockRow, GTHFactorization


def factor_block_tridiagonal(weights, exit_probabilities, block_size):
    block_rows = []
    for start in range(0, len(weights), block_size):
        rows = slice(start, start + block_size)
        band = slice(max(start - block_size, 0), start + 2 * block_size)
        block_rows.append(BlockRow(weights[rows, band], band.start, exit_probabilities[rows]))
    return GTHFactorization(block_rows)


def test_factorization_of_random_banded_chain_matches_dense_inverse():
    rng = np.random.default_rng(0)
    weights = np.triu(np.tril(rng.uniform(size=(23, 23)), 5), -5) / 12
    factorization = factor_block_tridiagonal(weights, 1 - weights.sum(1), 5)
    inverse = np.linalg.inv(np.eye(23) - weights)
    rewards = rng.normal(size=(23, 3))
    assert factorization.solve_rewards(rewards) == pytest.approx(inverse @ rewards)
    assert factorization.solve_visits(rewards[:, 0]) == pytest.approx(rewards[:, 0] @ inverse)


def test_solve_rewards_for_biased_random_walk_matches_exact_hitting_time():
    weights = np.diag(np.full(199, 0.25), 1) + np.diag(np.full(199, 0.75), -1)
    weights[0, 0] = 0.75
    time = factor_block_tridiagonal(weights, np.eye(200)[-1] / 4, 16).solve_rewards(np.ones((200, 1)))[0, 0]
    assert time == pytest.approx(sum(6 * 3**state - 2 for state in range(200)), rel=1e-12)
