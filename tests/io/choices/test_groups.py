import numpy as np
import pandas as pd
import pytest

import jaxlearn as jl
from tests.examples import make_random_game
from tests.io.examples import ASYMMETRIC_GAME, DILEMMA, PAIR, build_otree_export, write_ztree


def test_treatment_splits_groups_only_if_group_labels_recur():
    within = PAIR.assign(treatment=["informed", "informed", "blind", "blind"])
    across = pd.concat([PAIR.assign(treatment="a"), PAIR.assign(subject=[3, 3, 4, 4], action="C", treatment="b")])
    for game in (None, DILEMMA):
        assert jl.read_choices(within, group="pair", game=game).others.tolist() == [1, 1, 0, 1]
        assert jl.read_choices(across, group="pair", game=game).others.tolist() == [1, 1, 0, 1, 0, 0, 0, 0]


def test_group_index_is_shared_only_by_trials_played_together():
    group = jl.read_choices(PAIR.assign(opponent_action=list("DDCD")), group="pair", game=DILEMMA).group
    assert group[0] == group[2] != group[1] == group[3]


@pytest.mark.parametrize(
    ("frame", "game", "message"),
    [
        (PAIR.assign(opponent_action="C"), DILEMMA, "not what the rest of the group chose"),
        (PAIR.assign(action=list("UDDD")), ASYMMETRIC_GAME, "both player 1"),
        (PAIR.assign(pair=["1", "NA", "1", "NA"]), DILEMMA, "every choice needs a group"),
    ],
)
def test_read_choices_with_inconsistent_group_raises(frame, game, message):
    with pytest.raises(jl.InputError, match=message):
        jl.read_choices(frame, game=game, group="pair")


def test_groups_and_roles_determine_opponent_actions_and_payoffs():
    game = make_random_game(0, (3, 2))
    columns = {"subject": [1, 2, 3, 4, 5], "round": 1, "pair": [7, 8, 8, 7, 9], "role": [1, 2, 1, 2, 1]}
    data = jl.read_choices(pd.DataFrame(columns | {"action": [2, 1, 0, 0, 1]}), game=game, group="pair")
    a, b = game.payoffs
    table = data.to_pandas()
    assert table["opponent_action"].fillna("").tolist() == ["0", "0", "1", "2", ""]
    np.testing.assert_array_equal(table["payoff"], [a[2, 0], b[0, 1], a[0, 1], b[2, 0], np.nan])


def test_roles_in_noisy_asymmetric_game_have_separate_settings():
    frame = pd.DataFrame({"subject": [1, 2], "round": 1, "action": "H", "payoff": [0.9, -1.1], "role": [0, 1]})
    data = jl.read_choices(frame, game=jl.games.with_noise(jl.games.matching_pennies(), 0.1))
    assert [data.settings[i].role for i in data.setting] == [0, 1]


@pytest.mark.parametrize("game", [None, jl.games.bernoulli_bandit(), jl.Game([[[1, 0], [0, 1]], [[0, 0], [0, 0]]])])
def test_builtin_group_in_individual_task_is_ignored(game, tmp_path):
    payoffs = [[1, 0], [0, 0], [1, 1]]
    export = build_otree_export(["01", "11", "00"], payoffs, group_size=3)
    path = write_ztree(tmp_path / "s.xls", [[(1, 0, 1), (1, 1, 0), (1, 0, 1)], [(1, 1, 0), (1, 1, 0), (1, 0, 1)]])
    for data in (jl.read_choices(export, game=game), jl.read_choices(path, action="Choice", game=game)):
        assert data.group is None and data.payoff.reshape(3, 2).tolist() == payoffs
        assert not data.settings[0].others or (data.others == -1).all()


def test_session_of_two_is_not_a_pair_if_actions_do_not_determine_payoffs():
    export = build_otree_export(["aab", "aab"], [[1, 0, 1], [0, 0, 1]])
    assert jl.read_choices(export).settings[0].others == ()


def test_sessions_of_two_with_different_payoff_tables_are_pairs():
    export = pd.concat(build_otree_export(["ab", "aa"], [[x, 0], [x, 9]], session=f"s{x}") for x in (1, 2, 3))
    assert jl.read_choices(export).others.tolist() == [0, 0, 0, 1] * 3


def test_group_argument_overrides_builtin_column():
    assert (jl.read_choices(build_otree_export(["CD", "DD", "CC", "DC"]), group=None).others == -1).all()
    export = build_otree_export(["C", "D", "D"], group_size=3)
    assert jl.read_choices(export, group="id_in_subsession").others.tolist() == [3, 1, 1]
