import json
import random

import numpy as np
import openpyxl
import pytest

import jaxlearn as jl

PAYOFFS = [[[3, 0], [1.5, 1], [-2, 5]], [[3, 4], [-1, 1], [0, 6]]]
ACTIONS = (("T", "M", "B"), ("L", "R"))
TABLE_CSV = ',L,R\nT,"3, 3","0, 4"\nM,"3/2, -1","1, 1"\nB,"-2, 0","5, 6"\n'


@pytest.fixture
def read_game_text(tmp_path):
    """A function that writes its argument to a file and reads that as a game."""

    def write_and_read(text, **options):
        path = tmp_path / "game.csv"
        path.write_bytes(text.encode())
        return jl.read_game(path, **options)

    return write_and_read


@pytest.mark.parametrize(
    "text",
    [
        TABLE_CSV,
        "\ufeff" + TABLE_CSV.replace("\n", "\r\n\r\n"),
        "sep=,\n" + TABLE_CSV,
        TABLE_CSV + "\nSee the appendix\n",
        TABLE_CSV + "Source: the appendix\n",
        "".join(f",,{line},,\n" for line in TABLE_CSV.splitlines()),
        ",L,R\nT,(3;3),(0;4)\nM,(1.5;-1),(1;1)\nB,(-2;0),(5;6)",
        ",L,R\nT,(3,3),(0, 4)\nM,(1.5,-1),(1,1)\nB,[-2,0],(5,6)",
        ";L;R\nT;3,3;0,4\nM;1.5,-1;1,1\nB;−2,0;5,6",
        ";L;R\nT;(3;3);(0;4)\nM;(1,5;-1);(1;1)\nB;(-2;0);(5;6)",
        ";L;R\nT;3, 3;0, 4\nM;1,5, -1;1, 1\nB;-2, 0;5, 6",
        "\tL \t R\n T\t$3 | $3\t0 4\nM\t3 / 2 ; –1\t1 , 1\nB\t-$2, 0\t+5, 6e0",
        "     L        R\nT    3, 3     0, 4\nM    3/2, -1  1, 1\nB    -2, 0    (5, 6)",
        "|   | L | R |\n|---|:-:|---|\n| T | 3, 3 | 0, 4 |\n| M | 1.5, -1 | 1, 1 |\n| B | -2, 0 | 5, 6 |",
        ",L,,R,\nT,3,3,0,4\nM,1.5,-1,1,1\nB,-2,0,5,6",
    ],
)
def test_table_in_any_notation_gives_same_game(read_game_text, text):
    game = read_game_text(text)
    np.testing.assert_array_equal(game.payoffs, PAYOFFS)
    assert (game.actions, game.players, game.name) == (ACTIONS, ("0", "1"), "")


@pytest.mark.parametrize(
    "text",
    [
        "Entry game\n\nAnn \\ Bob" + TABLE_CSV,
        "Entry game,,\n,Bob,\nAnn" + TABLE_CSV,
        'Entry game\n2024\n,,Bob,Bob\n,,L,R\n,T,"3,3","0,4"\nAnn,M,"1.5,-1","1,1"\n,B,"-2,0","5,6"',
    ],
)
def test_table_with_headings_gives_title_and_players(read_game_text, text):
    game = read_game_text(text)
    np.testing.assert_array_equal(game.payoffs, PAYOFFS)
    assert (game.actions, game.players, game.name) == (ACTIONS, ("Ann", "Bob"), "Entry game")


def test_workbook_with_merged_cells_and_numeric_labels_gives_game(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["Notes"])
    sheet = book.create_sheet("Prices")
    for row in [["Pricing"], [], [None, None, "Bob"], [None, None, 1, 2.5], ["Ann", 1, "3, 3", "(0;4)"]]:
        sheet.append(row)
    sheet.append([None, 2, "3/2, -1", "1,1"])
    sheet.merge_cells("C3:D3")
    sheet.merge_cells("A5:A6")
    book.save(tmp_path / "game.xlsx")
    game = jl.read_game(tmp_path / "game.xlsx", sheet="Prices")
    np.testing.assert_array_equal(game.payoffs, np.array(PAYOFFS)[:, :2])
    assert (game.actions, game.players, game.name) == ((("1", "2"), ("1", "2.5")), ("Ann", "Bob"), "Pricing")


@pytest.mark.parametrize(
    ("text", "options", "column_payoffs"),
    [
        (",C,D\nC,3,0\nD,4.5,1", {"single": "symmetric"}, [[3, 4.5], [0, 1]]),
        ("3,0\n4.5,1", {"single": "common"}, [[3, 0], [4.5, 1]]),
        (";C;D\nC;3;0\nD;4,5;1", {"single": "zero-sum"}, [[-3, 0], [-4.5, -1]]),
        ("A zero-sum game\n;C;D\nC;3;0\nD;4,5;1", {"decimal": ","}, [[-3, 0], [-4.5, -1]]),
        ("A symmetric dilemma\n,1,2\n1,3,0\n2,9/2,1", {}, [[3, 4.5], [0, 1]]),
        ("Zero sum\n,1,2\nC,3,0\nD,9/2,1", {}, [[-3, 0], [-4.5, -1]]),
        ("Common interest\n,C,D\n1,3,0\n2,9/2,1", {}, [[3, 0], [4.5, 1]]),
    ],
)
def test_single_numbers_with_game_type_derive_column_payoffs(read_game_text, text, options, column_payoffs):
    np.testing.assert_array_equal(read_game_text(text, **options).payoffs, [[[3, 0], [4.5, 1]], column_payoffs])


def test_single_numbers_in_skew_symmetric_matrix_need_no_game_type(read_game_text):
    game = read_game_text(",R,P,S\nR,0,-1,1\nP,1,0,-1\nS,-1,1,0")
    np.testing.assert_array_equal(game.payoffs[1], [[0, 1, -1], [-1, 0, 1], [1, -1, 0]])


@pytest.mark.parametrize(
    "text",
    [
        "3,3;0,4\n4,0;1,1",
        "3,3 0,4\n4,0 1,1",
        "```text\n3,3 0,4\n4,0 1,1\n```",
        "3 3,0 4\n4 0,1 1",
        "3, 3  0, 4\n4, 0  1, 1",
    ],
)
def test_table_without_labels_gets_default_labels(read_game_text, text):
    game = read_game_text(text)
    np.testing.assert_array_equal(game.payoffs, [[[3, 0], [4, 1]], [[3, 4], [0, 1]]])
    assert game.actions == (("0", "1"), ("0", "1"))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (",H,T\nH,1,-1\nT,-1,1", "one number a cell"),
        ("A non-zero-sum, asymmetric game\n,H,T\nH,1,-1\nT,-1,1", "one number a cell"),
        ("Zero-sum\n,H,T\nH,1,-1\nT,-1,1\nTotal,0,0", "called 'Total'"),
        ("Symmetric\n,D,C\nC,0,3\nD,1,4", "in the same order"),
        ("Symmetric\n,L,R\nT,0,3\nM,1,4\nB,1,1", "as many rows as columns"),
        ("Zero-sum\n;L;R\nT;1,5;2,5\nB;0,5;3,5", "two payoffs or one with a decimal comma"),
        (";L;R\nT;1,5;2\nB;0,5;3,5", "row 2, column 3: '2' is not two payoffs.*decimal"),
        (";L;R\nT;1,000, 2;2, 2\nB;0, 5;3, 5", "row 2, column 2: .*decimal comma or a thousands separator"),
        (",C,D\nC,3, 3,0, 4\nD,4, 0,1, 1", "in double quotes"),
        (TABLE_CSV.replace('"1, 1"', ""), "row 3, column 3: the cell is empty"),
        (TABLE_CSV.replace(',"1, 1"', ""), "row 3, column 3: the cell is empty"),
        (TABLE_CSV.replace("1, 1", "1, nan"), "row 3, column 3: '1, nan' is not two payoffs"),
        (TABLE_CSV.replace("1, 1", "1, 1/0"), "'1, 1/0' is not a finite number"),
        (TABLE_CSV.replace("1, 1", "1, 1, 1"), "'1, 1, 1' is not two payoffs"),
        (TABLE_CSV.replace("M,", "T,"), "'T' labels two rows"),
        (TABLE_CSV.replace("M,", ","), "each row of payoffs needs a label"),
        (TABLE_CSV.replace(",L,R", ",L,R,X"), "'X' is to the right of the payoffs"),
        (TABLE_CSV.replace(",L,R\n", ""), "has no label above it"),
        (TABLE_CSV.replace('"3, 3","0, 4"', "a,b"), "looks like part of the table"),
        (TABLE_CSV + "X,1,2", "row 5, column 3: '2' is below the payoffs"),
        (TABLE_CSV + "X,,", "'X' is below the payoffs"),
        (TABLE_CSV + "\n" + TABLE_CSV, "row 6, column 1"),
        (";L;R\nT;x;0, 4\nB;y;1, 1", "'x' is not a payoff"),
        (";L;R\nT;1, 2, 3;1, 2, 3", "Use .nfg for more players"),
        ("L;R\n3,3;0,4\n4,0;1,1", "the rows have no labels"),
        (",C,D\nC,n/a,0\nD,4,1", "row 2, column 2: 'n/a' is not a number"),
        ("a,b\nc,d", "no cell with payoffs"),
        ("\n", "is empty"),
    ],
)
def test_ambiguous_or_malformed_table_raises_with_cause(read_game_text, text, message):
    with pytest.raises(jl.InputError, match=message):
        read_game_text(text)


@pytest.mark.slow
def test_randomly_mutated_table_returns_game_or_raises_input_error(read_game_text):
    generator = random.Random(0)
    error_count = 0
    for _ in range(100):
        text = generator.choice([TABLE_CSV, "Zero-sum\n,1,2\n1,3,0\n2,4,1"])
        for _ in range(generator.randint(1, 3)):
            start = generator.randrange(len(text))
            text = text[:start] + generator.choice('",;(\n 1x/') + text[start + generator.choice([0, 1, 5]) :]
        try:
            assert read_game_text(text).n_players == 2
        except jl.InputError:
            error_count += 1
    assert 50 < error_count < 100


@pytest.mark.slow
def test_command_with_game_file_reads_it_or_reports_cause(command, tmp_path):
    (tmp_path / "pennies.csv").write_text(",H,T\nH,1,-1\nT,-1,1")
    line = "simulate --game pennies.csv --rule fixed --rounds 1 --runs 1 --json"
    status, output, _ = command(f"{line} --set game.single=zero-sum")
    assert status == 0 and '"H"' in json.dumps(json.loads(output))
    for arguments, message in [
        (line, "one number a cell"),
        (f"{line} --set game.reward=3", "game.single"),
        ("simulate --game missing.nfg", "There is no file missing.nfg"),
        ("simulate --game chiken", "Did you mean 'chicken'?"),
    ]:
        status, _, errors = command(arguments)
        assert status == 2 and message in " ".join(errors.split())
