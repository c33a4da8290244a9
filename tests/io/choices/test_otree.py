"""oTree exports with dropouts, timeouts and roles."""

import itertools

import numpy as np
import pandas as pd
import pytest

import jaxlearn as jl
from tests.io.examples import (
    DILEMMA,
    build_otree_export,
    with_and_without_game,
)

MARKET_GAME = jl.Game([[[3, 0], [4, 1]], [[5, 7], [2, 6]]], [("C", "D"), ("C", "D")], ["Buyer", "Seller"])


def convert_to_wide(export):
    wide = export.set_index(["participant.code", "session.code", "subsession.round_number"]).unstack()
    return wide.set_axis([f"app.{number}.{name}" for name, number in wide.columns], axis=1).reset_index()


@pytest.mark.parametrize("name", ["otree_app.csv", "otree_wide.csv"])
@pytest.mark.parametrize("options", [{}, {"format": "otree", "app": "prisoner", "action": "decision"}])
def test_otree_export_in_either_layout_matches_expected_table(data_directory, name, options):
    expected = jl.read_choices(data_directory / "otree_expected.csv").to_pandas()
    pd.testing.assert_frame_equal(
        jl.read_choices(data_directory / name, **options).to_pandas()[list(expected)], expected
    )


@with_and_without_game
def test_default_payoff_after_partner_dropout_is_missing(game):
    export = build_otree_export(
        ["CCC", "D__", "DCC", "DCC", "CDC", "___"], [[0] * 3, [4, 0, 0], *[[1, 3, 3]] * 2] + [[0] * 3] * 2
    )
    payoffs = jl.read_choices(export, game=game).payoff.reshape(5, 3)
    np.testing.assert_array_equal(payoffs[[0, 1, 4]], [[0, np.nan, np.nan], [4, np.nan, np.nan], [np.nan] * 3])


def test_zero_payoff_against_computer_is_kept():
    export = build_otree_export(["CD", "CC"], [[0, 4], [3, 0]], group_size=1)
    assert jl.read_choices(export, game=DILEMMA).payoff.tolist() == [0, 4, 3, 0]


@with_and_without_game
def test_timeout_is_missed_and_partner_observes_submitted_action(game):
    export = build_otree_export(["111", "100"], [[3, 0, 0], [3, 4, 4]], timeout=[[0, 0, 0], [0, 1, 0]])
    data = jl.read_choices(export, action="decision", missed="timeout", recode={1: "C", 0: "D"}, game=game)
    assert (data.action.tolist(), data.n_missed) == ([0, 0, 0, 0, -1, 1], 1)
    assert (data.others[:3].tolist(), data.payoff[:3].tolist()) == ([0, 1, 1], [3, 0, 0])


@with_and_without_game
def test_timeout_with_unknown_action_leaves_partner_without_outcome(game):
    export = build_otree_export(["CD", "D0"], [[0, 0], [4, 0]], timeout=[[False, False], [False, True]])
    data = jl.read_choices(export, action="decision", missed="timeout", game=game)
    assert (data.actions, data.action.tolist()) == (("C", "D"), [0, 1, 1, -1])
    np.testing.assert_array_equal(data.payoff, [0, np.nan, 4, np.nan])


def test_round_voided_by_timeout_has_no_outcome():
    export = build_otree_export(["CD", "DD"], [[0, 0], [4, 0]], timeout=[[0, 0], [0, 1]])
    data = jl.read_choices(export, action="decision", missed="timeout", game=DILEMMA)
    assert data.others[1] == -1 and np.isnan(data.payoff[1])


@with_and_without_game
def test_otree_group_ignores_treatment_and_block(game):
    export = build_otree_export(["CD", "DD"], treatment=["aa", "bb"], part=[[1, 1], [1, 2]])
    export = pd.concat(
        [export, build_otree_export(["CC", "CC"], session="s2", treatment=["aa", "bb"], part=[[1, 1]] * 2)]
    )
    data = jl.read_choices(export, action="decision", block="part", session=None, game=game)
    assert data.others.tolist() == [1, 1, 0, 1, 0, 0, 0, 0]


@pytest.mark.parametrize("role", ["role", "player.role"])
def test_otree_role_names_select_players(role):
    export = build_otree_export(["CD", "DD"], role=[["Seller"] * 2, ["Buyer"] * 2])
    assert jl.read_choices(export, game=MARKET_GAME, role=role).payoff.tolist() == [2, 6, 4, 1]


def test_otree_unknown_role_names_use_id_in_group_only_if_one_to_one():
    for names in ([["", ""], ["", ""]], [["Row"] * 2, ["Column"] * 2]):
        assert jl.read_choices(build_otree_export(["CD", "DD"], role=names), game=MARKET_GAME).payoff.tolist() == [
            0,
            1,
            7,
            6,
        ]
    with pytest.raises(jl.InputError, match="not one of the game's players"):
        jl.read_choices(build_otree_export(["CD", "DD"], role=[["Row", "Column"], ["Column", "Row"]]), game=MARKET_GAME)


@pytest.mark.parametrize("seed", range(3))
def test_shuffled_export_with_rematching_and_dropouts_gives_expected_payoffs(seed):
    generator = np.random.default_rng(seed)
    rows = []
    expected = {}
    for session, round_number in itertools.product("abc", range(1, 7)):
        for group, members in enumerate(generator.permutation(8).reshape(4, 2), 1):
            actions = generator.integers(2, size=2)
            is_blank = (generator.random(2) < 0.2) & (group > 1)
            for role, member in enumerate(members):
                payoff = np.nan if is_blank.any() else MARKET_GAME.payoffs[role][tuple(actions)]
                expected[f"{session}{member}", round_number] = payoff
                decision = "" if is_blank[role] else "CD"[actions[role]]
                player = [2 - role, MARKET_GAME.players[role], decision, np.nan_to_num(payoff)]
                rows.append([f"{session}{member}", *player, group, round_number, session])
    columns = list(build_otree_export(["C"]))
    export = pd.DataFrame(rows, columns=[*columns[:2], "player.role", *columns[2:]]).sample(frac=1, random_state=seed)
    table = jl.read_choices(export, game=MARKET_GAME).to_pandas()
    assert len(table) == len(expected)
    np.testing.assert_array_equal(table["payoff"], [expected[key] for key in zip(table["subject"], table["round"])])


@pytest.mark.parametrize("layout", [lambda export: export, convert_to_wide], ids=["per app", "wide"])
def test_unplayed_rounds_are_dropped(layout, tmp_path):
    export = pd.concat([build_otree_export(["CDC_", "DD__"]), build_otree_export(["CC", "CD"], session="s2")])
    layout(export).to_csv(tmp_path / "export.csv", index=False)
    data = jl.read_choices(tmp_path / "export.csv", game=DILEMMA)
    assert (data.length.tolist(), data.n_missed) == ([3, 3, 2, 2], 1)
