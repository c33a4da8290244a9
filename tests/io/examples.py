"""Games, trial tables and file builders that the tests of the readers share."""

import io

import openpyxl
import pandas as pd
import pytest

import jaxlearn as jl

HEADER = ["subject", "round", "action", "payoff", "note"]
DILEMMA = jl.games.prisoners_dilemma()
ASYMMETRIC_GAME = jl.Game([[[3, 0], [4, 1]], [[5, 7], [2, 6]]], [("U", "D"), ("L", "R")], ["1", "2"])
GAMBLES = pd.DataFrame(
    {
        "subject": 1001,
        "round": [1, 2, 3],
        "action": ["safe", "risky", "risky"],
        "payoff": [3, 10, 0],
        "pay_safe": 3,
        "pay_risky": [0, 10, 0],
    }
)
PAIR = pd.DataFrame({"subject": [1, 1, 2, 2], "round": [1, 2, 1, 2], "action": list("CDDD"), "pair": 1})
FRACTIONAL_DILEMMA = jl.Game.symmetric([[3.5, 0], [4, 1]], ["C", "D"])
TRIALS_CSV = "subject,round,action,opponent_action,payoff\n2,1,C,C,3.5\n2,2,D,C,4\n10,1,C,D,0\n10,2,,D,\n"
TRIALS = pd.read_csv(io.StringIO(TRIALS_CSV))
with_and_without_game = pytest.mark.parametrize("game", [None, DILEMMA], ids=["no game", "game"])


def write_workbook(path, rows):
    book = openpyxl.Workbook()
    sheet = book.create_sheet("data")
    for row in rows:
        sheet.append(row)
    book.save(path)
    return path


def assert_same_table(first, second):
    pd.testing.assert_frame_equal(first.to_pandas(), second.to_pandas())


def build_otree_export(decisions, payoffs=None, group_size=2, session="s1", **fields):
    """`decisions` has a string for each participant, with a character for each round and `_` for a blank."""
    rows = [
        {
            "participant.code": f"{session}p{index}",
            "player.id_in_group": index % group_size + 1,
            "player.decision": decision.replace("_", ""),
            "player.payoff": payoffs[index][round_index] if payoffs else 0,
            **{f"player.{name}": values[index][round_index] for name, values in fields.items()},
            "group.id_in_subsession": index // group_size + 1,
            "subsession.round_number": round_index + 1,
            "session.code": session,
        }
        for index, sequence in enumerate(decisions)
        for round_index, decision in enumerate(sequence)
    ]
    return pd.DataFrame(rows)


def write_ztree(path, rounds, chat=b"hello"):
    """`rounds` has a list of (group, choice, profit) for each period."""
    lines = [b"globals\tPeriod\tN", b"globals\t1\t2"]
    for period, rows in enumerate(rounds, 1):
        lines.append(b"subjects\tPeriod\tSubject\tGroup\tChoice\tProfit")
        lines += ["\t".join(map(str, ["subjects", period, index, *row])).encode() for index, row in enumerate(rows, 1)]
        lines += [b"chat\tPeriod\tText", b"chat\t%d\t%s" % (period, chat if period % 2 else b"ok")]
    path.write_bytes(b"".join(b"%s\t1\t%s\t\r\n" % (path.stem.encode(), line) for line in lines))
    return path
