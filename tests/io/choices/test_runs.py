import numpy as np
import pytest

import jaxlearn as jl
from tests.examples import make_dilemma
from tests.io.examples import DILEMMA, assert_same_table


@pytest.mark.slow
@pytest.mark.parametrize("options", [{"payoff": None}, {"subject": "id"}, {"missed": "late"}, {"sheet": 0}])
def test_read_choices_with_paths_and_column_argument_raises(options):
    paths = jl.simulate(jl.Match(DILEMMA, jl.rules.Cross()), 2, 2, every=1, record="actions")
    with pytest.raises(jl.InputError, match=f"leave out {next(iter(options))}"):
        jl.read_choices(paths, **options)


@pytest.mark.slow
def test_read_choices_with_paths_returns_recorded_actions_and_payoffs():
    paths = jl.simulate(make_dilemma(), rounds=5, runs=3, every=1, record=["actions", "payoffs"])
    data = jl.read_choices(paths)
    np.testing.assert_array_equal(data.payoff.reshape(3, 2, 5), np.stack(paths.payoffs, 1)[..., 1:])
    np.testing.assert_array_equal(data.others.reshape(3, 2, 5)[:, 1], paths.actions[0][:, 1:])
    with pytest.raises(jl.InputError, match="every=1"):
        jl.read_choices(type(paths)(model=paths.model, rounds=paths.rounds, policy=paths.policy))


@pytest.mark.slow
def test_read_choices_with_paths_and_other_game_or_block_raises():
    paths = jl.simulate(make_dilemma(), rounds=5, runs=3, every=1, record="actions")
    assert_same_table(jl.read_choices(paths, game=jl.games.prisoners_dilemma()), jl.read_choices(paths))
    for name, value in {"game": jl.games.prisoners_dilemma(temptation=5), "block": "session"}.items():
        with pytest.raises(jl.InputError, match=f"leave out {name}"):
            jl.read_choices(paths, **{name: value})
