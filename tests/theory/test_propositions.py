"""Each proposition of both papers, against simulation or a formula written here."""

import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import jaxlearn as jl
from jaxlearn.rules import BushMosteller
from tests.examples import make_dilemma, make_random_game
from tests.ode.closed_forms import SCE, build_example_1, compute_stimuli, get_first_probabilities, make_starts

RUNS = 2048


def simulate_final_states(model, rounds):
    """Each run's probabilities of the first actions. `RUNS` is fixed, so tests share a compilation."""
    return get_first_probabilities(jl.simulate(model, rounds, RUNS, at=[rounds], precision="double").policy)[:, 0]


def find_locked_in_outcomes(states):
    """The outcomes at which runs have locked in, and the fraction of runs that have."""
    is_locked_in = np.abs(states - states.round()).max(1) < 1e-9
    return {tuple(str(1 - int(x)) for x in state) for state in states[is_locked_in].round()}, is_locked_in.mean()


def build_match_from_stimuli(first, second):
    return jl.Match(jl.Game(np.reshape([first, second], (2, 2, 2))), BushMosteller(0.7))


def test_borgers_sarin_1_births_and_deaths_give_the_discrete_replicator():
    game = make_random_game(0, (3, 2))
    share = 0.4
    p = np.array([0.2, 0.3, 0.5])
    q = np.array([0.9, 0.1])
    births = share * (np.outer(p, q) * game.payoffs[0]).sum(1)
    flow = jl.replicator(game, 1, form="discrete", share=share, start=[p, q])
    assert_allclose(flow.policy[0][0, 1], p + births - births.sum() * p)


@pytest.mark.parametrize("form", ["discrete", "denominator"])
def test_borgers_sarin_2_discrete_steps_converge_at_order_one(form):
    def compute_error(steps):
        flow = jl.replicator(build_example_1().game, steps, form=form, share=5 / steps, start=make_starts(0.8, 0.5))
        return np.linalg.norm(get_first_probabilities(flow.policy)[0, -1] - [0.5741690466, 0.7939389683])

    assert compute_error(1000) / compute_error(10_000) == pytest.approx(10, rel=0.01)


def test_borgers_sarin_3_cross_drift_equals_replicator_step():
    game = make_random_game(1, (3, 2))
    p = np.array([0.2, 0.3, 0.5])
    q = np.array([0.9, 0.1])
    u = game.payoffs[0] @ q
    v = p @ game.payoffs[1]
    drift = jl.drift(jl.Match(game, jl.rules.Cross(0.5), [p, q]))
    assert_allclose(np.concatenate(drift), 0.5 * np.r_[p * (u - p @ u), q * (v - q @ v)])


@pytest.mark.slow
def test_borgers_sarin_4_slow_learners_approach_the_replicator():
    target = [0.5741690466, 0.7939389683]
    far, near = (
        np.linalg.norm(simulate_final_states(build_example_1(5 / n), n) - target, axis=1).mean() for n in (250, 4000)
    )
    assert far / near == pytest.approx(4, rel=0.1) and near < 0.03


@pytest.mark.slow
def test_borgers_sarin_5_cross_learners_converge_to_every_corner():
    states = simulate_final_states(build_example_1(0.5), 2000)
    assert find_locked_in_outcomes(states) == (set(itertools.product("01", repeat=2)), 1)
    assert (states > 0.5).all(1).mean() == pytest.approx(0.45647135, abs=4 * 0.5 / RUNS**0.5)


@pytest.mark.slow
def test_izquierdo_1_i_paths_converge_uniformly_to_ode():
    def compute_excursion_frequency(rate):
        model = make_dilemma(rate, start=make_starts(1, 0))
        rounds = round(4 / rate)
        differences = jl.simulate(model, rounds, 256).policy[0] - jl.solve(model, rounds).policy[0]
        return (np.abs(differences).max((1, 2)) > 0.05).mean()

    assert compute_excursion_frequency(1 / 25) > 0.8 and compute_excursion_frequency(1 / 2500) == 0


@pytest.mark.slow
def test_izquierdo_1_ii_deviations_are_gaussian():
    model = make_dilemma(1 / 2048, start=make_starts(1, 0))
    flow = jl.solve(model, 2048, band=True)
    deviations = simulate_final_states(model, 2048) - get_first_probabilities(flow.policy)[0, -1]
    assert stats.kstest(deviations[:, 0] / flow.std[0][0, -1, 0], "norm").pvalue > 0.01
    assert_allclose(np.cov(deviations.T), flow.covariance[0, -1, ::2, ::2], rtol=0.1)


def test_izquierdo_1_iii_concentration_at_sce_holds_only_before_lock_in():
    def compute_fraction_near_sce(rate, rounds):
        return (np.abs(jl.simulate(make_dilemma(rate), rounds, 256).policy[0][..., 0] - SCE) < 0.1).mean()

    assert compute_fraction_near_sce(1 / 128, 20_000) > 0.97
    assert compute_fraction_near_sce(1 / 2, 20_000) < 0.02


@pytest.mark.parametrize(
    ("model", "proposition"),
    [
        (build_match_from_stimuli([1, 0.6, -1, 0.5], [0.7, -1, 1, 0.9]), "2"),
        (build_match_from_stimuli([1, -1, -0.5, 1], [0.8, -1, -1, 1]), "3(i)"),
        (build_match_from_stimuli([1, 1, 1, -1], [1, -1, -1, 1]), None),
    ],
)
def test_izquierdo_2_and_3_i_all_runs_converge_and_every_sre_is_reached(model, proposition):
    verdict = jl.verdict(model)
    assert (verdict.fate, verdict.proposition) == ("sre", proposition)
    assert find_locked_in_outcomes(simulate_final_states(model, 2000)) == (set(verdict.sres), 1)


@pytest.mark.slow
def test_izquierdo_3_ii_limit_without_sre_is_independent_of_start():
    model = make_dilemma(0.5, 3.5)
    assert jl.verdict(model).fate == "ergodic"
    one = simulate_final_states(model.replace(start=1), 300)
    other = simulate_final_states(model.replace(start=0), 600)
    assert stats.ks_2samp(one[:, 0], other[:, 0]).pvalue > 0.01 and find_locked_in_outcomes(one)[1] == 0


@pytest.mark.parametrize("make_game", [jl.games.prisoners_dilemma, jl.games.chicken, jl.games.stag_hunt])
def test_izquierdo_corollary_dilemmas_lock_in_iff_cooperation_satisfies(make_game):
    game = make_game()
    for aspiration, expected in ((2, ({("0", "0")}, 1)), (game.parameters["reward"] + 0.5, (set(), 0))):
        model = jl.Match(jl.Game(game.payoffs), BushMosteller(0.7, aspiration))
        assert "social dilemma" in str(jl.verdict(model)) and bool(jl.verdict(model).sres) == bool(expected[1])
        assert find_locked_in_outcomes(simulate_final_states(model, 2000)) == expected


@pytest.mark.slow
@pytest.mark.parametrize("aspiration", [2, 3.5])
def test_izquierdo_corollary_i_a_dilemma_has_one_limiting_distribution(aspiration):
    model = make_dilemma(0.5, aspiration)
    from_defection = simulate_final_states(model.replace(start=0), 3000)
    from_mixed = simulate_final_states(model.replace(start=0.9), 4000)
    assert stats.ks_2samp(from_defection[:, 0], from_mixed[:, 0]).pvalue > 0.01


def test_izquierdo_2_reaches_each_sre_only_from_a_mixed_start():
    model = jl.Match(jl.Game(make_dilemma().game.payoffs), BushMosteller(0.5, 0.5), make_starts(0, 0))
    assert len(jl.verdict(model).sres) == 2 and find_locked_in_outcomes(simulate_final_states(model, 2000)) == (
        {("1", "1")},
        1,
    )


def test_borgers_sarin_5_fails_where_a_payoff_is_zero():
    model = jl.Match(jl.Game([[[0.5, 0.5], [0, 0]], [[0, 0], [0.5, 0.5]]]), jl.rules.Cross(0.5))
    assert jl.verdict(model).fate == "open" and find_locked_in_outcomes(simulate_final_states(model, 2000))[1] < 0.01


def test_simulation_with_trap_edge_reaches_sre_with_reference_probability():
    states = simulate_final_states(
        jl.Match(jl.Game([[[1, 1], [1, -1]], [[-1, -1], [1, -1]]]), BushMosteller(0.5)), 2000
    )
    reached, fraction = find_locked_in_outcomes(states)
    assert reached == {("1", "0")} and fraction == pytest.approx(0.1836242061, abs=4 * 0.39 / RUNS**0.5)
    assert (states[:, 0] == 1).mean() == pytest.approx(1 - fraction)


@pytest.mark.slow
def test_izquierdo_4_and_5_hold_on_random_games():
    observed_cases = set()
    for seed in range(150):
        game = make_random_game(seed, (2, 2), -1, 1)
        model = jl.Match(game, BushMosteller())
        signs = compute_stimuli(game.payoffs, 0)
        points = jl.equilibria(model)
        assert points, "Proposition 5"
        for point in (point for point in points if point.sre):
            a, b = (policy.argmax() for policy in point.policy)
            has_harmless_deviation = signs[1, 1 - a, b] > 0 or signs[0, a, 1 - b] > 0
            observed_cases.add((point.nash, bool(point.nash and has_harmless_deviation), point.sce))
            assert jl.verdict(model).sres[str(a), str(b)] == point.stable
    assert observed_cases == {(False, False, False), (True, True, True), (True, False, True), (True, False, False)}
