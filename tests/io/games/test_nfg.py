import random
import re

import numpy as np
import pytest

import jaxlearn as jl
from jaxlearn.core.variable_game import with_noise
from jaxlearn.io.games import files, nfg
from tests.examples import make_random_game

PROLOGUE = 'NFG 1 R "t" { "A" "B" } '
PAYOFF_VERSION = PROLOGUE + "{ 3 2 }\n\n1 1 0 2 0 2 1 1 0 3 2 0\n"
OUTCOME_VERSION = (
    'NFG 1 R "The \\"big\\" game" { "A" "B" }\n{ { "U" "D" }\n{ "L" "R" } }\n"a { comment }"\n'
    '{\n{ "x }" 3/2, -1 }\n{ "" .5 2e1 }\n{"z" -7/4,+3}\n}\n2 0 1 3'
)


@pytest.fixture
def read_game_text(tmp_path):
    """A function that writes its argument to a file and reads that as a game."""

    def write_and_read(text, **options):
        path = tmp_path / "game.nfg"
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return jl.read_game(path, **options)

    return write_and_read


def test_payoff_version_varies_first_player_fastest(read_game_text):
    game = read_game_text(PAYOFF_VERSION)
    np.testing.assert_array_equal(game.payoffs, [[[1, 1], [0, 0], [0, 2]], [[1, 1], [2, 3], [2, 0]]])
    assert (game.actions, game.players, game.name) == ((("1", "2", "3"), ("1", "2")), ("A", "B"), "t")


@pytest.mark.parametrize("reformat", [str, lambda text: "\ufeff" + text.replace("\n", "\r\n")])
def test_outcome_version_accepts_outcome_zero_rationals_commas_and_no_final_newline(read_game_text, reformat):
    game = read_game_text(reformat(OUTCOME_VERSION))
    np.testing.assert_array_equal(game.payoffs, [[[0.5, 1.5], [0, -1.75]], [[20, -1], [0, 3]]])
    assert (game.actions, game.name) == ((("U", "D"), ("L", "R")), 'The "big" game')


def test_three_player_file_with_unequal_action_counts_keeps_axis_order(read_game_text):
    profiles = [(a, b, c) for c in range(4) for b in range(3) for a in range(2)]
    game = read_game_text('NFG 1 D "" {"1" "2" "3"} {2 3 4} ' + ", ".join(f"{a} {b} {c}" for a, b, c in profiles))
    np.testing.assert_array_equal(game.payoffs, np.indices((2, 3, 4)))


def test_blank_and_repeated_names_are_deduplicated(read_game_text):
    game = read_game_text('NFG 1 R "" { "" "" } { { "x" "x" "x_1" } { "" "" } } { } 0 0 0 0 0 0')
    assert (game.players, game.actions[1], len(set(game.actions[0]))) == (("1", "2"), ("1", "2"), 3)
    assert not np.any(game.payoffs)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (PROLOGUE + "{ 2 2 } 1 2 3 4 5 6 7", "needs 8 payoffs, but the file has 7"),
        (PROLOGUE + "{ 2 2 } 1 2 3 4 5 6 7 8 9", "needs 8 payoffs, but the file has 9"),
        (PROLOGUE + "{ 1 1 }\n1\nnan", "line 3: expected a payoff .* found 'nan'"),
        (PROLOGUE + "{ 1 1 } 1 1e999", "found '1e999'"),
        (PROLOGUE + "{ 1 1 } 1 1/0", "found '1/0'"),
        (PROLOGUE + "{ 1 1 } 1 1_0", "found '1_0'"),
        (PROLOGUE + "{ 2 0 }", "expected a number of strategies, but found '0'"),
        (PROLOGUE + "{ 2 } 1 2 3 4", "names 2 players but gives strategies for 1"),
        (PROLOGUE + "{ 1 1 1 } 1 2", "names 2 players but gives strategies for more"),
        (PROLOGUE + "{ 99999 99999 } 1", "the limit is 16,777,216"),
        (PROLOGUE + '{ 1 1 } { { "" 1 2 3 } } 1', "outcome 1 has 3 payoffs for 2 players"),
        (PROLOGUE + '{ 1 1 } { { "" 1 2 }\n{ "" 1 x } } 1', "line 2: expected a payoff .* found 'x'"),
        (PROLOGUE + '{ 1 1 } { { "" 1 2 } } 2', "no outcome 2; the file lists 1"),
        (PROLOGUE + '{ 1 1 } { { "" 1 2 } } -1', "no outcome -1"),
        (PROLOGUE + '{ 1 2 } { { "" 1 2 } } 1', "needs 2 outcome numbers, but the file has 1"),
        ('NFG 1 R "t { 1 }', "a quote that is never closed"),
        ('NFG 1 R "" {' + ' "p"' * 33 + " }", "33 players; the limit is 32"),
        ('EFG 2 R "t"', "expected NFG"),
        ("", "the end of the file"),
        (b'NFG 1 R "caf\xe9"', "not text in the encoding"),
    ],
)
def test_malformed_file_raises_with_cause(read_game_text, text, message):
    with pytest.raises(jl.InputError, match=message):
        read_game_text(text)


def test_file_above_size_limit_raises_before_parsing(tmp_path):
    with (tmp_path / "huge.nfg").open("wb") as file:
        file.truncate(files.MAX_NFG_BYTES + 2**20)
    with pytest.raises(jl.InputError, match=r"513\.0 MiB; the limit for an \.nfg file is 512 MiB"):
        jl.read_game(tmp_path / "huge.nfg")


@pytest.mark.slow
def test_randomly_mutated_file_returns_game_or_raises_input_error(read_game_text):
    generator = random.Random(0)
    fragments = [*'{}",\\/-.e0 \n\0é', "9" * 30, "9" * 5000, "1e400", "nan", "inf", "1/0", "-1", "0.5", "{ }", "٣", ""]
    error_count = 0
    for _ in range(3000):
        text = generator.choice([PAYOFF_VERSION, OUTCOME_VERSION])
        for _ in range(generator.randint(1, 3)):
            start = generator.randrange(len(text) + 1)
            end = start + generator.choice([0, 1, 1, 2, 8, 1000])
            text = text[:start] + generator.choice([*fragments, text[start:end] * 2]) + text[end:]
        try:
            game = read_game_text(text)
        except jl.InputError as error:
            assert re.fullmatch(r".*game\.nfg(, line \d+)?: .{10,250}\.", str(error)), text
            error_count += 1
        else:
            assert np.isfinite(game.payoffs).all()
    assert 2000 < error_count < 2950


@pytest.mark.parametrize("shape", [(3,), (3, 2), (2, 3, 4)])
def test_write_game_round_trip_is_exact(tmp_path, monkeypatch, shape):
    monkeypatch.setattr(nfg, "READ_CHUNK_CHARACTERS", 50)
    monkeypatch.setattr(nfg, "WRITE_CHUNK_PROFILES", 5)
    payoffs = np.array(make_random_game(0, shape).payoffs)
    payoffs.flat[:3] = 5e-324, -1.7e308, 10.0
    labels = ['say "hi"', "back\\", '\\"', "{ é,\r\n}", r"$\alpha$", "", "\\\\"]
    game = jl.Game(payoffs, [labels[i : i + n] for i, n in enumerate(shape)], labels[-len(shape) :], labels[0])
    jl.write_game(game, tmp_path / "game.nfg")
    restored = jl.read_game(tmp_path / "game.nfg")
    np.testing.assert_array_equal(restored.payoffs, payoffs)
    assert (restored.actions, restored.players, restored.name) == (game.actions, game.players, game.name)


def test_write_game_with_invalid_game_or_suffix_raises(tmp_path):
    with pytest.raises(jl.InputError, match=r"must end in .*\.nfg"):
        jl.write_game(jl.games.chicken(), tmp_path / "game.csv")
    with pytest.raises(jl.InputError, match="cannot hold noise"):
        jl.write_game(with_noise(jl.games.chicken(), 0.1), tmp_path / "game.nfg")
    with pytest.raises(jl.InputError, match="must be a Game"):
        jl.write_game(tmp_path / "game.nfg", jl.games.chicken())


@pytest.mark.parametrize(
    ("name", "shape", "profile", "payoffs"),
    [
        ("2x2x2", (2, 2, 2), (1, 1, 0), [9, 8, 2]),
        ("e04", (3, 2), (2, 1), [3, -1]),
        ("g1", (2, 2, 2), (0, 1, 1), [-5, -6, -8]),
        ("oneill", (4, 4), (2, 1), [1, -1]),
        ("pd", (2, 2), (1, 0), [10, 0]),
        ("perfect1", (3, 3), (1, 0), [1.5, 1]),
        ("winkels", (6, 2), (4, 1), [2.5, 6]),
    ],
)
def test_gambit_sample_file_has_expected_payoffs(data_directory, name, shape, profile, payoffs):
    game = jl.read_game(data_directory / "nfg" / f"{name}.nfg")
    assert (game.shape, [table[profile] for table in game.payoffs]) == (shape, payoffs)


def test_round_trip_through_pygambit_is_exact(tmp_path):
    gambit = pytest.importorskip("pygambit")
    payoffs = np.array(make_random_game(1, (2, 3, 2), -5, 5).payoffs)
    payoffs.flat[:3] = 1e-7, -2.5e20, 3
    game = jl.Game(payoffs, [['a "b"', r"$\alpha$"], ["L", "M", "R"], ["x", "y"]], ["A", "B", "C"], 'A "test"')
    jl.write_game(game, tmp_path / "jaxlearn.nfg")
    gambit_game = gambit.read_nfg(str(tmp_path / "jaxlearn.nfg"))
    np.testing.assert_array_equal(np.array(gambit_game.to_arrays(), float), payoffs)
    (tmp_path / "gambit.nfg").write_text(gambit_game.to_nfg())
    restored = jl.read_game(tmp_path / "gambit.nfg")
    np.testing.assert_array_equal(restored.payoffs, payoffs)
    assert (restored.actions, restored.players, restored.name) == (game.actions, game.players, game.name)
