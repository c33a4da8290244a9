import itertools
from collections import Counter

import numpy as np
import pytest
import scipy.linalg

import jaxlearn as jl
from jaxlearn.rules import BushMosteller
from jaxlearn.theory.sign_pattern import SignPattern
from tests.examples import Optimist, make_dilemma


def test_sign_patterns_have_known_class_counts():
    patterns = [SignPattern(np.reshape(signs, (2, 2, 2))) for signs in itertools.product([-0.5, 0.5], repeat=8)]
    assert Counter((pattern.proposition or "-")[0] for pattern in patterns) == {"2": 49, "3": 81, "-": 126}
    uncovered_counts = Counter(
        (pattern.fate, len(pattern.trap_edges)) for pattern in patterns if pattern.proposition is None
    )
    assert uncovered_counts == {("sre", 0): 64, ("sre or trap edge", 1): 28, ("trap edge", 1): 32, ("trap edge", 2): 2}


@pytest.mark.parametrize(
    ("aspiration", "fate", "proposition", "sres", "expected_text"),
    [
        (0.5, "sre", "2", {("C", "C"): False, ("D", "D"): True}, "each has positive probability"),
        (2, "sre", "3(i)", {("C", "C"): False}, "ends at the SRE (C, C)"),
        (3.5, "ergodic", "3(ii)", {}, "social dilemma"),
        (1, "open", None, {("C", "C"): False}, "(C, C) (an SRE), (D, D)"),
        (3, "open", None, {}, "need not attract: (C, C)"),
    ],
)
def test_verdict_in_dilemma_matches_propositions_at_each_aspiration(aspiration, fate, proposition, sres, expected_text):
    result = jl.verdict(make_dilemma(aspiration=aspiration))
    assert (result.fate, result.proposition, result.sres) == (fate, proposition, sres)
    assert expected_text in " ".join(str(result).split())


def test_verdict_with_sre_and_trap_edge_reports_both():
    result = jl.verdict(jl.Match(jl.Game([[[1, 1], [1, -1]], [[-1, -1], [1, -1]]]), jl.rules.BushMosteller(0.5)))
    assert (result.fate, list(result.sres), result.trap_edges) == ("sre or trap edge", [("1", "0")], [(0, "0")])


def test_verdict_with_trembles_depends_on_who_trembles():
    rule = jl.rules.BushMosteller(aspiration=0.5)
    game = jl.games.prisoners_dilemma()
    trembling_rule = jl.rules.Tremble(rule)
    assert jl.verdict(jl.Match(game, trembling_rule)).fate == "ergodic"
    assert jl.verdict(jl.Match(game, [trembling_rule, rule])).trap_edges == [(1, "D")]
    assert jl.verdict(jl.Match(game, jl.rules.Tremble(rule, 0))).proposition == "2"


@pytest.mark.parametrize("rule", [Optimist(), jl.rules.BushMosteller(habituation=0.1)])
def test_verdict_with_unsupported_rule_raises(rule):
    with pytest.raises(jl.InputError, match="use equilibria and simulate"):
        jl.verdict(jl.Match(jl.games.chicken(), rule))


def build_cycle_graph(agent_count):
    cycle = np.roll(np.eye(agent_count), 1, 1)
    return cycle + cycle.T


def simulate_final_agents(population, rounds=3000):
    """Each agent's probability of the first action, over (runs, agents)."""
    paths = jl.simulate(population, rounds, 128, at=[rounds], record="agents")
    return paths.agents[0][:, 0, :, 0]


@pytest.mark.slow
def test_verdict_for_cross_in_3x3_game_lists_every_pure_profile():
    model = jl.Match(jl.Game.symmetric([[0.9, 0.2, 0.5], [0.3, 0.6, 0.5], [0.4, 0.7, 0.5]]), jl.rules.Cross(0.8))
    result = jl.verdict(model)
    assert (result.fate, result.proposition) == ("sre", "Börgers-Sarin 5")
    final_policies = np.array(jl.simulate(model, 300, 2000, at=[300]).policy)[:, :, 0]
    assert (final_policies.max(2) == 1).all()
    assert {tuple(map(str, outcome)) for outcome in final_policies.argmax(2).T} == set(result.sres)
    expected = dict.fromkeys(itertools.product("012", repeat=2), False)
    assert result.sres == expected | {("0", "0"): True, ("2", "2"): None, ("1", "2"): None, ("2", "1"): None}


def test_verdict_text_for_large_game_lists_only_stable_sres():
    result = jl.verdict(jl.Match(jl.games.public_goods(players=5), jl.rules.Cross(0.1)))
    assert len(result.sres) == 32 and [sre for sre, is_stable in result.sres.items() if is_stable] == [("D",) * 5]
    assert "and 20 more" in result.text and "strict Nash ones: (D, D, D, D, D)." in result.text


@pytest.mark.parametrize(("tie", "rate", "reason"), [(0, 0.1, "stimulus of zero"), (1, 0.25, "all the way")])
def test_verdict_with_step_of_zero_or_one_is_open(tie, rate, reason):
    result = jl.verdict(jl.Match(jl.games.rock_paper_scissors(4, tie, 0.5), jl.rules.Cross(rate)))
    assert (result.fate, result.proposition, len(result.absorbing)) == ("open", None, 9) and reason in result.text


@pytest.mark.parametrize("rule", [BushMosteller(), jl.rules.Tremble(BushMosteller(aspiration=-2))])
def test_verdict_beyond_2x2_with_negative_stimulus_or_tremble_raises(rule):
    with pytest.raises(jl.InputError, match="Beyond 2x2 games"):
        jl.verdict(jl.Match(jl.games.rock_paper_scissors(), rule))


@pytest.mark.parametrize("aspiration", [0.5, 1, 2, 3.5])
@pytest.mark.parametrize(
    "options", [{"size": 10}, {"size": (3, 4), "matching": "everyone"}, {"matching": build_cycle_graph(5)}]
)
def test_verdict_for_population_in_dilemma_equals_that_of_pair(aspiration, options):
    pair = make_dilemma(aspiration=aspiration)
    result = jl.verdict(jl.Population(pair.game, pair.rules, **options))
    expected = jl.verdict(pair)
    assert vars(result) | {"text": ""} == vars(expected) | {"text": ""}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("options", "fate"),
    [
        ({"size": 2}, "sre"),
        ({"size": 3}, "ergodic"),
        ({"matching": build_cycle_graph(4)}, "sre"),
        ({"matching": build_cycle_graph(5)}, "ergodic"),
    ],
)
def test_verdict_has_asymmetric_sres_only_on_bipartite_graph(options, fate):
    population = jl.Population(jl.Game.symmetric([[-1, 1], [1, -1]]), BushMosteller(0.7), **options)
    result = jl.verdict(population)
    assert (result.fate, set(result.sres)) == (fate, {("0", "1"), ("1", "0")} if fate == "sre" else set())
    final = simulate_final_agents(population)
    assert (np.minimum(final, 1 - final).max(1) < 1e-12).mean() == (fate == "sre")


@pytest.mark.slow
def test_verdict_on_bipartite_graph_uses_aspirations_of_each_side():
    game = jl.Game.symmetric([[-1, 2], [3, -1]])
    aspirations = [-0.5, 2.1, -0.9, 2.2]
    population = jl.Population(
        game, BushMosteller(0.9), matching=build_cycle_graph(4), agents={"aspiration": aspirations}
    )
    assert list(jl.verdict(population).sres) == [("0", "1")]
    final = simulate_final_agents(population, 50_000)
    np.testing.assert_allclose(final, np.tile([1, 0, 1, 0], (128, 1)), atol=1e-12)


@pytest.mark.parametrize(
    ("agents", "fate", "reason"),
    [
        ({"aspiration": [1.5, 2, 2.5], "rate": [0.1, 0.9, 0.5], "start": [0, 0.5, 1]}, "sre", "Proposition 3(i)"),
        ({"aspiration": [1.5, 2, 3.5]}, "ergodic", "Proposition 3(ii)"),
        ({"aspiration": [0.5, 2, 2.5]}, "open", "below maximin and others above"),
        ({"aspiration": [2, 3, 3.5]}, "open", "stimulus of zero"),
        ({"rate": [0.1, 0, 0.5]}, "open", "never learns"),
        ({"epsilon": [0.1, 0.2, 0.3]}, "ergodic", "Every agent trembles"),
        ({"epsilon": [0.1, 0, 0.3]}, "open", "only some agents tremble"),
    ],
)
def test_verdict_with_per_agent_parameters_considers_every_agent(agents, fate, reason):
    rule = jl.rules.Tremble(BushMosteller(0.5, 2), 0)
    result = jl.verdict(jl.Population(jl.games.prisoners_dilemma(), rule, agents=agents))
    assert result.fate == fate and reason in result.text


@pytest.mark.parametrize(("aspirations", "expected"), [([-0.5, 0.1], True), ([0.6, 0.7], False), ([-0.5, 0.7], None)])
def test_verdict_stability_in_population_follows_extreme_aspirations(aspirations, expected):
    # At (0, 0) each agent's Jacobian row is proportional to (aspiration - 1, aspiration + 0.6).
    game = jl.Game.symmetric([[1, -0.6], [-1, -2]])
    population = jl.Population(game, BushMosteller(), agents={"aspiration": [*aspirations, aspirations[0]]})
    assert jl.verdict(population).sres == {("0", "0"): expected}


def test_verdict_on_disconnected_graph_without_common_sre_is_open():
    graph = scipy.linalg.block_diag(build_cycle_graph(3), build_cycle_graph(4))
    result = jl.verdict(jl.Population(jl.Game.symmetric([[-1, 1], [1, -1]]), BushMosteller(), matching=graph))
    assert result.fate == "open" and "not connected" in result.text
    assert jl.verdict(jl.Population(make_dilemma().game, make_dilemma().rules, matching=graph)).fate == "sre"
