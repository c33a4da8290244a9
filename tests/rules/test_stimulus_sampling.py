import numpy as np
import pytest
from scipy import stats

import jaxlearn as jl
from jaxlearn.rules import Cross, StimulusSampling
from tests.examples import make_random_game
from tests.reference import assert_mean


@pytest.mark.slow
@pytest.mark.parametrize(("stimuli", "rate"), [(2, 0.5), (20, 0.02), (100, 0.97), (10_000, 0.3), (20, 1), (20, 0)])
def test_relabelled_count_after_one_round_is_binomial(stimuli, rate):
    model = jl.Match(jl.Game([[1, 1]]), StimulusSampling(rate, stimuli))
    policies = jl.simulate(model, 1, 100_000, at=[1]).policy[0][:, 0]
    relabelled_counts = stimuli * (0.5 - policies.min(1))
    np.testing.assert_allclose(relabelled_counts, relabelled_counts.round(), atol=1e-3)
    counts = np.arange(stimuli // 2 + 1)
    empirical_cdf = np.searchsorted(np.sort(relabelled_counts.round()), counts, "right") / len(policies)
    assert np.abs(empirical_cdf - stats.binom.cdf(counts, stimuli // 2, rate)).max() < 0.006


@pytest.mark.slow
def test_policy_distribution_matches_numpy_loop_over_individual_stimuli():
    game = make_random_game(1, (3, 2))
    run_count = 30_000
    generator = np.random.default_rng(0)
    labels = [np.tile(np.arange(12) % count, (run_count, 1)) for count in game.shape]
    for _ in range(6):
        actions = tuple(
            player_labels[np.arange(run_count), generator.integers(12, size=run_count)] for player_labels in labels
        )
        for player_labels, action, payoffs in zip(labels, actions, game.payoffs):
            is_relabelled = generator.random(player_labels.shape) < 0.4 * payoffs[actions][:, None]
            np.copyto(player_labels, action[:, None], where=is_relabelled)
    paths = jl.simulate(jl.Match(game, StimulusSampling(0.4, 12)), 6, run_count, at=[6])
    for policy, player_labels in zip(paths.policy, labels):
        actual = policy[:, 0, 0]
        expected = (player_labels == 0).mean(1)
        differences = [actual - expected, actual**2 - expected**2, 1.0 * (actual == 0) - (expected == 0)]
        assert_mean(np.stack(differences, 1), 0)


@pytest.mark.slow
def test_stimulus_sampling_with_many_stimuli_converges_to_cross_with_equal_drift():
    def build_model(rule):
        return jl.Match(jl.games.borgers_sarin_1(), rule, [[0.8, 0.2], None])

    def compute_deviation(stimuli):
        rules = (StimulusSampling(0.5, stimuli), Cross(0.5))
        paths = [jl.simulate(build_model(rule), 1, 20_000, at=[1]) for rule in rules]
        return np.std(paths[0].policy[0] - paths[1].policy[0])

    assert compute_deviation(100) / compute_deviation(10_000) == pytest.approx(10, rel=0.05)
    finite_model = build_model(StimulusSampling(0.5, 10))
    np.testing.assert_allclose(jl.drift(finite_model), jl.drift(build_model(Cross(0.5))), atol=1e-15)
    probabilities = jl.simulate(finite_model, 1, 400_000, at=[1]).policy[0][:, 0, 0]
    assert_mean((probabilities - probabilities.mean()) ** 2, jl.covariance(finite_model)[0, 0])
