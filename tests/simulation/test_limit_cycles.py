"""Limit cycles against NumPy, and their statistics in sweeps against the values of each run."""

import itertools
import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import xarray as xr

import jaxlearn as jl
from jaxlearn.rules.tabular_q import TabularState

MODEL = jl.Match(jl.games.LogitBertrand(price_count=4), jl.rules.TabularQ(rate=0.3, discount=0.8, decay=0.01))
ARGUMENTS = {"rounds": 10**8, "runs": 5, "until": jl.Stable(50)}


def describe_cycle(payoffs, tables, first_state, discounts):
    """For a memory of one round: the cycle's length, mean payoffs, symmetry, and the two checks by value iteration."""
    shape = payoffs.shape[1:]
    profiles = list(itertools.product(*map(range, shape)))

    def get_greedy_action(player, profile):
        order = [player, *(other for other in range(len(shape)) if other != player)]
        return tables[player][np.ravel_multi_index([profile[i] for i in order], [shape[i] for i in order])].argmax()

    play = {profile: tuple(get_greedy_action(player, profile) for player in range(len(shape))) for profile in profiles}
    path = [profiles[first_state]]
    while play[path[-1]] not in path:
        path.append(play[path[-1]])
    cycle = path[path.index(play[path[-1]]) :]
    states = [profiles.index(profile) for profile in cycle]
    is_nash = is_one_shot_optimal = True
    for player, discount in enumerate(discounts):
        options = [[(*p[:player], a, *p[player + 1 :]) for a in range(shape[player])] for p in play.values()]
        successors = np.array([[profiles.index(option) for option in row] for row in options])
        rewards = payoffs[player].ravel()[successors]
        greedy = (np.arange(len(profiles)), [profile[player] for profile in play.values()])
        values = np.linalg.solve(
            np.eye(len(profiles)) - discount * np.eye(len(profiles))[successors[greedy]], rewards[greedy]
        )
        optimal_values = (rewards + discount * values[successors]).max(1)
        is_one_shot_optimal &= (optimal_values - values)[states].max() < 1e-9
        for _ in range(300):
            optimal_values = (rewards + discount * optimal_values[successors]).max(1)
        is_nash &= (optimal_values - values)[states].max() < 1e-9
    mean_payoffs = np.mean([payoffs[:, *profile] for profile in cycle], 0)
    return len(cycle), *mean_payoffs, all(len(set(profile)) == 1 for profile in cycle), is_nash, is_one_shot_optimal


@pytest.mark.slow
def test_find_limit_cycles_matches_numpy_for_three_unequal_players():
    generator = np.random.default_rng(0)
    shape = (2, 3, 2)
    run_count = 300
    discounts = (0.9, 0.5, 0.8)
    payoffs = generator.random((3, *shape)) + 0.5 * generator.random(shape)
    model = jl.Match(jl.Game(list(payoffs)), [jl.rules.TabularQ(discount=discount) for discount in discounts])
    tables = [
        generator.random((run_count, 1, 12, count)) + generator.random((run_count, 1, 1, count)) for count in shape
    ]
    first_states = generator.integers(12, size=(run_count, 1), dtype=np.int32)
    paths = jl.Paths(
        model=model,
        rounds=np.zeros(1, int),
        policy=tuple(table[:, :, 0] for table in tables),
        state=tuple(TabularState(table, None) for table in tables),
        environment_state=first_states,
    )
    expected = np.array(
        [
            describe_cycle(payoffs, [table[run, 0] for table in tables], first_states[run, 0], discounts)
            for run in range(run_count)
        ]
    )
    assert expected[:, 0].max() > 3 and 0 < expected[:, -2].sum() < expected[:, -1].sum()
    np.testing.assert_allclose(jl.find_limit_cycles(paths).to_pandas().drop(columns="run").astype(float), expected)


@pytest.mark.slow
def test_find_limit_cycles_checks_nash_play_only_with_a_discount():
    """Grim trigger sustains cooperation if and only if discount >= (4 - 3) / (4 - 1)."""
    paths = jl.simulate(
        jl.Match(jl.games.prisoners_dilemma(), jl.rules.MemoryOne("grim-trigger")), 0, 2, record="state"
    )
    cycles = jl.find_limit_cycles(paths)
    assert cycles.is_nash is None and cycles.profit_gain is None and cycles.payoffs.tolist() == [[3, 3]] * 2
    assert [jl.find_limit_cycles(paths, discount=value).is_nash[0] for value in (0.33, 1 / 3, 0.999)] == [0, 1, 1]


@pytest.fixture(scope="module")
def cycles():
    return jl.find_limit_cycles(jl.simulate(MODEL, **ARGUMENTS, record="state"))


def check_sweep(cycles, **options):
    grid = {"game.differentiation": [0.5, 0.25]}
    result = jl.sweep(MODEL, grid, **ARGUMENTS, statistics="limit_cycle", **options)
    game = MODEL.game
    expected = {
        "profit_gain": (cycles.payoffs.mean(1) - game.nash_profit) / (game.monopoly_profit - game.nash_profit),
        "cycle_length": cycles.length,
        "cycle_payoff": cycles.payoffs,
        "nash": cycles.is_nash,
        "one_shot_optimal": cycles.is_one_shot_optimal,
        "symmetric": cycles.is_symmetric,
        "stop_round": cycles.stop_round,
    }
    for name, values in expected.items():
        np.testing.assert_allclose(result[name][1, 0], values.mean(0), atol=1e-12, err_msg=name)
        np.testing.assert_allclose(result[f"{name}_std"][1, 0], values.std(0, ddof=1), atol=1e-7, err_msg=name)
    assert (result["stopped"] == 1).all()
    return result


@pytest.mark.slow
def test_sweep_statistics_match_runs_with_executor_and_store(cycles, tmp_path):
    with ThreadPoolExecutor(2) as pool:
        result = check_sweep(cycles, out=tmp_path, executor=pool)
    xr.testing.assert_identical(check_sweep(cycles, out=tmp_path), result)
    with pytest.raises(jl.InputError, match="until"):
        arguments = ARGUMENTS | {"until": jl.Stable(51), "statistics": "limit_cycle", "out": tmp_path}
        jl.sweep(MODEL, {"game.differentiation": [0.5, 0.25]}, **arguments)


@pytest.mark.slow
def test_sweep_statistics_match_runs_in_generated_kernel(cycles, kernel_engine, monkeypatch):
    monkeypatch.setenv("JAXLEARN_ENGINE", kernel_engine)
    check_sweep(cycles)


@pytest.mark.slow
def test_command_resumes_saved_runs_and_finds_their_cycles(cycles, command):
    simulate = (
        "simulate --game logit-bertrand --rule tabular-q --set game.price_count=4 --set rate=0.3 --set discount=0.8 "
        "--set decay=0.01"
    )
    assert command(f"{simulate} --rounds 1e8 --runs 5 --until-stable 50 --record state --out runs.nc")[0] == 0
    _, output, _ = command(f"{simulate} --resume runs.nc --greedy --rounds 7 --limit-cycles --json")
    np.testing.assert_allclose(json.loads(output)["payoffs"], cycles.payoffs)
    status, _, errors = command(f"{simulate} --resume missing.nc")
    assert status == 2 and "--resume needs a .nc file" in errors


def test_sweep_with_unsupported_until_or_limit_cycle_raises():
    population = jl.Population(jl.games.stag_hunt(), jl.rules.Cross(), size=4)
    with pytest.raises(jl.InputError, match="matches are random"):
        jl.sweep(population, statistics="limit_cycle")
    with pytest.raises(jl.InputError, match="has no effect with method='ode'"):
        jl.sweep(population, method="ode", until=jl.Stable(5))
