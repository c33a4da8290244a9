"""Populations against a NumPy loop that uses the same draws."""

import itertools
import re

import jax
import networkx
import numpy as np
import pytest

import jaxlearn as jl
from jaxlearn.models.expectation import compute_increments, sum_over_branches
from jaxlearn.rules import BushMosteller, Cross
from jaxlearn.runtime import batch_planning, xla_engine
from tests import reference
from tests.examples import Optimist, make_random_game
from tests.reference import assert_mean

DILEMMA = jl.games.prisoners_dilemma()
ASYMMETRIC_GAME = make_random_game(3, (3, 2), 0, 4)
RULE = BushMosteller(0.5, 2)
RING = networkx.to_numpy_array(networkx.cycle_graph(40))
RUNS = 7


def make_uniform_sampler(sizes, role_count):
    def draw_agents(draws, step):
        groups = []
        for ranks in np.transpose([next(draws) for _ in range(role_count)]):
            pools = [list(range(size)) for size in sizes] * (role_count // len(sizes))
            groups.append([pool.pop(int(rank * len(pool))) for pool, rank in zip(pools, ranks)])
        return np.transpose(groups)

    return draw_agents


def make_shuffle_sampler(sizes, groups_per_round):
    orders = [[list(range(size)) for size in sizes] for _ in range(RUNS)]

    def draw_agents(draws, step):
        k = (step - 1) % groups_per_round
        agents = []
        for population, index in [(0, 2 * k), (0, 2 * k + 1)] if len(sizes) == 1 else [(0, k), (1, k)]:
            for run_orders, uniform in zip(orders, next(draws)):
                order = run_orders[population]
                other = index + int(uniform * (sizes[population] - index))
                order[index], order[other] = order[other], order[index]
            agents.append([run_orders[population][index] for run_orders in orders])
        return np.array(agents)

    return draw_agents


def make_edge_sampler(endpoints):
    return lambda draws, step: endpoints[(next(draws) * len(endpoints)).astype(int)].T


def simulate_with_numpy(game, sizes, draw_agents, steps, rates, starts):
    states = [np.tile(start, (RUNS, 1, 1)) for start in starts]
    runs = np.arange(RUNS)
    for step in range(1, steps + 1):
        draws = (reference.generate_uniforms(0, RUNS, step, draw) for draw in itertools.count())
        seats = [(role % len(sizes), agent) for role, agent in enumerate(draw_agents(draws, step))]
        actions = tuple(reference.invert_cdf(states[p][runs, agent], next(draws)) for p, agent in seats)
        for (p, agent), action, payoffs in zip(seats, actions, game.payoffs):
            signed_steps = rates[p][agent] * reference.compute_signed_steps(payoffs, 1, 2)[actions]
            states[p][runs, agent] = reference.update_policy(states[p][runs, agent], action, signed_steps)
    return states


@pytest.mark.slow
@pytest.mark.parametrize(
    ("game", "size", "matching", "draw_agents"),
    [
        (DILEMMA, 5, "pair", make_uniform_sampler([5], 2)),
        (DILEMMA, 60, "pair", make_uniform_sampler([60], 2)),
        (jl.games.public_goods(3, endowment=2), 4, "pair", make_uniform_sampler([4], 3)),
        (ASYMMETRIC_GAME, (20, 3), "pair", make_uniform_sampler([20, 3], 2)),
        (DILEMMA, 41, "everyone", make_shuffle_sampler([41], 20)),
        (ASYMMETRIC_GAME, (3, 5), "everyone", make_shuffle_sampler([3, 5], 3)),
        (DILEMMA, None, networkx.cycle_graph(40), make_edge_sampler(np.argwhere(np.triu(RING)))),
        (ASYMMETRIC_GAME, None, RING[:39], make_edge_sampler(np.argwhere(RING[:39]))),
    ],
)
def test_simulate_with_each_matching_equals_numpy_reference_for_every_agent(game, size, matching, draw_agents):
    sizes = jl.Population(game, RULE, size, matching=matching).sizes
    rng = np.random.default_rng(0)
    rates = [rng.uniform(0.1, 0.9, count) for count in sizes]
    starts = [rng.dirichlet(np.ones(game.shape[p]), count) for p, count in enumerate(sizes)]
    prefixes = [""] if len(sizes) == 1 else ["0.", "1."]
    agents = {
        f"{prefix}{name}": values
        for name, arrays in [("rate", rates), ("start", starts)]
        for prefix, values in zip(prefixes, arrays)
    }
    model = jl.Population(game, RULE, size, matching=matching, agents=agents)

    rounds = 120 // model.steps_per_round
    paths = jl.simulate(model, rounds, RUNS, at=[1, rounds], record="agents")
    for player, expected in enumerate(simulate_with_numpy(game, sizes, draw_agents, 120, rates, starts)):
        np.testing.assert_allclose(paths.agents[player][:, -1], expected, atol=2e-6)
        np.testing.assert_allclose(paths.policy[player][:, -1], expected.mean(1), atol=2e-6)
    np.testing.assert_array_equal(paths.to_xarray()["agents"][:, :, : sizes[0], 0, : game.shape[0]], paths.agents[0])
    assert paths.to_pandas()["agent_1"].iloc[0] == paths.agents[0][0, 0, 1, 0]


@pytest.mark.slow
def test_population_of_two_agents_has_the_moments_of_a_match():
    final = jl.simulate(jl.Population(DILEMMA, RULE, 2), 8, 200_000, at=[8]).policy[0][:, 0, 0]
    assert_mean(np.stack([final, (final - 0.4373281829) ** 2], 1), [0.4373281829, 0.05547721966])


@pytest.mark.slow
def test_graph_matching_with_weights_draws_edges_proportionally():
    weights = np.array([[0, 1, 2, 0], [1, 0, 0, 10], [2, 0, 0, 0.5], [0, 10, 0.5, 0]])
    model = jl.Population(jl.Game(np.ones((2, 2, 2))), Cross(1), matching=weights)
    has_played = jl.simulate(model, 1, 100_000, at=[1], record="agents").agents[0][:, 0, :, 0] != 0.5
    assert_mean(has_played, 2 * weights.sum(1) / weights.sum())


@pytest.mark.slow
@pytest.mark.parametrize(("size", "matching"), [(4, "pair"), (4, "everyone"), (20, "everyone")])
def test_passage_in_a_population_requires_every_agent_and_agrees_with_simulate(size, matching):
    model = jl.Population(DILEMMA, BushMosteller(0.9, 1.5), size, [[0.01, 0.99]] * 2, matching)
    rounds = 300
    level = 0.9 if size == 4 else 0.015
    passage = jl.FirstPassage(("C", "C"), level)
    result = jl.sweep(model, {"rate": [0.5, 0.9]}, rounds, 100, passage=passage, statistics="outcomes")
    paths = jl.simulate(model, rounds, 100, every=1, record="agents")
    has_passed = (paths.agents[0][..., 0] >= level).all(2)
    point = result.sel(rate=0.9, round=rounds)
    assert point["censored"] == pytest.approx(1 - has_passed.any(1).mean())
    assert point["passage_at_least"] == pytest.approx(np.where(has_passed.any(1), has_passed.argmax(1), rounds).mean())
    assert point["frequency"].sum() == pytest.approx(1)
    np.testing.assert_allclose(point["mean"][0], paths.policy[0][:, -1].mean(0), atol=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize(
    "model",
    [
        jl.Population(DILEMMA, RULE, agents={"start": [0.1, 0.5, 0.7], "aspiration": [0.5, 2, 3.5]}),
        jl.Population(ASYMMETRIC_GAME, [RULE, Optimist()], (2, 3), agents={"0.start": [0.2, 0.9]}),
        jl.Population(DILEMMA, RULE, matching=[[0, 1, 3], [1, 0, 0], [3, 0, 0]], agents={"start": [0.1, 0.5, 0.7]}),
        jl.Population(ASYMMETRIC_GAME, RULE, matching=[[1, 0, 2], [0, 1, 1]], agents={"1.start": [0.1, 0.5, 0.7]}),
        jl.Population(jl.games.public_goods(3), RULE, 4),
    ],
)
def test_compute_drift_with_mean_opponents_equals_enumeration_of_groups(model):
    def compute_both_drifts(cast_model):
        state = cast_model.init()

        def sum_weighted_increments(events, probabilities):
            return jax.tree.map(
                lambda leaf: jax.numpy.tensordot(probabilities, leaf, 1),
                compute_increments(cast_model, state, events, probabilities),
            )

        return cast_model.compute_drift(state), sum_over_branches(cast_model, state, sum_weighted_increments)

    fast, enumerated = jax.jit(lambda: compute_both_drifts(model.cast()))()
    jax.tree.map(lambda x, y: np.testing.assert_allclose(x, y, atol=1e-7), fast, enumerated)
    assert np.abs(fast[0]).max() > 1e-3


@pytest.mark.slow
@pytest.mark.parametrize("matching", ["pair", "everyone"])
@pytest.mark.parametrize("game", [DILEMMA, jl.games.public_goods(3)], ids=["pairs", "triples"])
def test_drift_of_a_population_equals_mean_simulated_increment(game, matching):
    model = jl.Population(game, RULE, matching=matching, agents={"start": np.linspace(0.1, 0.9, 7)})
    agents = jl.simulate(model, 1, 50_000, record="agents").agents[0]
    assert_mean(agents[:, 1] - agents[:, 0], jl.drift(model)[0])


MANY_ACTION_GAME = jl.Game.symmetric(np.random.default_rng(0).uniform(0, 4, (31, 31)))


@pytest.mark.slow
def test_simulate_with_many_actions_is_unchanged_under_plain_vmap(monkeypatch):
    def run_simulation():
        model = jl.Population(MANY_ACTION_GAME, jl.rules.BushMosteller(0.3, 2, habituation=0.1), 9)
        return jl.simulate(model, 50, 3, at=[50], record=["actions", "agents"], precision="double")

    expected = run_simulation()
    monkeypatch.setenv("JAXLEARN_ENGINE", "xla")
    monkeypatch.setattr(batch_planning, "CPU", batch_planning.GPU)
    actual = run_simulation()
    np.testing.assert_array_equal(expected.actions, actual.actions)
    np.testing.assert_allclose(expected.agents, actual.agents, atol=1e-13)
    np.testing.assert_allclose(expected.policy[0], expected.agents[0].mean(2), atol=1e-13)


@pytest.mark.slow
@pytest.mark.parametrize(("game", "matching"), [(DILEMMA, "pair"), (DILEMMA, "everyone"), (MANY_ACTION_GAME, "pair")])
def test_compiled_step_with_many_agents_does_not_copy_the_population(game, matching, monkeypatch):
    monkeypatch.setenv("JAXLEARN_ENGINE", "xla")
    programs = []
    compiled = xla_engine.compile_executable
    monkeypatch.setattr(xla_engine, "compile_executable", lambda *key: programs.append(compiled(*key)) or programs[-1])
    jl.simulate(jl.Population(game, RULE, 12_345, matching=matching), 1, 1, at=[1])
    bodies = [body for body in programs[0].as_text().split("\n}") if "dynamic-update-slice_fusion" in body]
    innermost = [body for body in bodies if "12345" in body and not re.search(r" (while|call)\(", body)]
    assert innermost
    assert not re.search(r"12345.* copy\(", "\n".join(innermost))


def test_population_with_scalar_size_is_shared_only_for_interchangeable_roles():
    assert jl.Population(DILEMMA, RULE, 9).sizes == (9,)
    assert jl.Population(jl.games.battle_of_the_sexes(), RULE, 9).sizes == (9, 9)
    assert jl.Population(DILEMMA, [RULE, Cross()], 9).sizes == (9, 9)


@pytest.mark.parametrize(
    ("make_model", "message"),
    [
        (lambda: jl.Population(DILEMMA, RULE, 1), "size must be between 2 and"),
        (lambda: jl.Population(DILEMMA, RULE, (2, 2, 2)), "one for each of 2 roles"),
        (lambda: jl.Population(DILEMMA, RULE, matching="all"), "Unknown matching"),
        (lambda: jl.Population(DILEMMA, RULE, matching=[[0, 1], [0, 0]]), "undirected"),
        (lambda: jl.Population(DILEMMA, RULE, matching=np.ones((2, 2))), "agent 0 to itself"),
        (lambda: jl.Population(DILEMMA, RULE, matching=[[0, -1], [-1, 0]]), r"-1.0 at \[0, 1\]"),
        (lambda: jl.Population(DILEMMA, RULE, matching=np.pad(RING, (0, 1))), "Agent 40 has no edge"),
        (lambda: jl.Population(DILEMMA, RULE, 41, matching=RING), r"shape \(40, 40\)"),
        (lambda: jl.Population(ASYMMETRIC_GAME, RULE, matching=RING), r"size=\(40, 40\)"),
        (lambda: jl.Population(DILEMMA, RULE, 3, agents={"rate": [0.1]}), "1 values of rate for 3 agents"),
        (lambda: jl.Population(DILEMMA, Cross(), agents={"rate": [0.1, 0.3, 0.2]}), "rate 0.3 × payoff 4"),
        (lambda: jl.Population(DILEMMA, RULE, agents={"game.reward": [1, 2]}), "belongs to the game"),
        (lambda: jl.sweep(jl.Population(DILEMMA, RULE), {"0.rate": [0.1]}), "rules differ. Give size as a list"),
        (lambda: jl.sweep(jl.Population(DILEMMA, RULE, agents={"rate": [0, 1]}), {"rate": [0.1]}), "for each agent"),
        (lambda: jl.sweep(jl.Population(DILEMMA, RULE), passage=("C", "D")), "needs one action"),
        (
            lambda: jl.simulate(jl.Population(DILEMMA, RULE, matching="everyone"), record="actions"),
            "a round has several games",
        ),
        (lambda: jl.simulate(jl.Population(DILEMMA, RULE, matching="everyone"), 1e9), "games; the limit"),
    ],
)
def test_population_with_invalid_arguments_raises_a_specific_error(make_model, message):
    with pytest.raises(ValueError, match=message):
        make_model()
