"""Read and write Gambit's .nfg format for strategic games.

A file starts with a title, the players, their strategies (as counts or as names) and an optional comment:

    NFG 1 R "title" { "A" "B" } { 2 2 } "comment"

The body lists the strategy profiles with the first player's strategy varying fastest. In the payoff version it has
every player's payoff for each profile. In the outcome version it has a list of outcomes, `{ { "name" 3, 0 } ... }`, and
then a one-based outcome number for each profile, where 0 means that every payoff is zero.
"""

import math
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
from jaxtyping import Float

from jaxlearn.core.errors import InputError
from jaxlearn.core.game import Game
from jaxlearn.core.game_validation import validate_payoff_count

MAX_PLAYERS = 32
READ_CHUNK_CHARACTERS = 2**20
WRITE_CHUNK_PROFILES = 2**14
PAYOFF_DESCRIPTION = "a payoff such as 3, -0.5 or 3/2"

STRING_REGEX = r'"(?:[^"\\]++|\\.)*+"'
WORD_REGEX = r'[^\s,{}"]++'
TOKEN_PATTERN = re.compile(rf'[\s,]*+({STRING_REGEX}|{WORD_REGEX}|[{{}}"]|\Z)', re.DOTALL)
SEPARATOR_PATTERN = re.compile(r"[\s,]")
DELETE_NUMERIC_CHARACTERS = str.maketrans("", "", "0123456789+-./eE")

type Numbers = Float[np.ndarray, " numbers"]


def read_nfg(path: Path, encoding: str) -> Game:
    try:
        text = path.read_bytes().decode(encoding)
    except (UnicodeError, LookupError):
        raise InputError(
            f"{path} is not text in the encoding {encoding}. Save it as UTF-8, or set encoding, such as 'cp1252'."
        ) from None
    scanner = _Scanner(text, path)
    scanner.consume_token("NFG", "NFG, with which a strategic game's file begins")
    scanner.consume_token("1", "the version number 1")
    scanner.consume_token("[RD]", "the letter R or D")
    title = scanner.consume_string("the title in double quotes")
    players = scanner.consume_names("player")
    if len(players) > MAX_PLAYERS:
        raise scanner.make_error(f"this game has {len(players):,} players; the limit is {MAX_PLAYERS}")
    shape, strategy_names = _parse_strategies(scanner, len(players))
    try:
        validate_payoff_count(shape)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    if scanner.token.startswith('"'):
        scanner.consume_string("a comment")
    if scanner.token == "{":
        profile_payoffs = _parse_outcome_version(scanner, shape)
    else:
        profile_payoffs = _parse_body(scanner, shape, len(shape) * math.prod(shape), "payoffs", PAYOFF_DESCRIPTION)
    payoffs = profile_payoffs.reshape(*shape[::-1], len(shape)).T
    if strategy_names:
        actions = [_deduplicate_names(names) for names in strategy_names]
    else:
        actions = [[str(number) for number in range(1, count + 1)] for count in shape]
    return Game(np.ascontiguousarray(payoffs), actions, _deduplicate_names(players), title)


class _Scanner:
    """A tokenizer with one token of lookahead. Each `description` says what was expected, for error messages.

    Attributes:
        text: The whole file.
        token: The next token, or `""` at the end of the file.
        offset: The index in `text` at which `token` starts.
    """

    def __init__(self, text: str, path: Path) -> None:
        self.text = text
        self._path = path
        self.advance_to(0)

    def advance_to(self, offset: int) -> None:
        """Move to the first token at or after `offset`."""
        match = TOKEN_PATTERN.match(self.text, offset)
        assert match is not None
        self.token = match[1]
        self.offset = match.start(1)

    def make_error(self, problem: str) -> InputError:
        line_number = self.text.count("\n", 0, self.offset) + 1
        return InputError(f"{self._path}, line {line_number}: {problem}.")

    def consume_token(self, regex: str, description: str) -> str:
        """Return the next token, which must match `regex`, and move past it."""
        token = self.token
        if not re.fullmatch(regex, token, re.DOTALL):
            actual = {"": "the end of the file", '"': "a quote that is never closed"}.get(token, repr(token[:40]))
            raise self.make_error(f"expected {description}, but found {actual}")
        self.advance_to(self.offset + len(token))
        return token

    def consume_string(self, description: str) -> str:
        """Consume a quoted string, and return its unescaped content."""
        return re.sub(r'\\(["\\])', r"\1", self.consume_token(STRING_REGEX, description)[1:-1])

    def consume_names(self, noun: str) -> list[str]:
        """Consume a non-empty list of quoted strings in braces."""
        self.consume_token("{", f"{{ to open a list of {noun} names")
        names = [self.consume_string(f"a {noun} name in double quotes")]
        while self.token != "}":
            names.append(self.consume_string(f"a {noun} name in double quotes, or }}"))
        self.consume_token("}", "}")
        return names

    def parse_numbers(self, text: str, description: str) -> Numbers:
        """Parse `text` in chunks, which bounds memory. Its words must occur after `offset`, to locate an error."""
        chunks = [np.zeros(0)]
        start = 0
        while start < len(text):
            separator = SEPARATOR_PATTERN.search(text, start + READ_CHUNK_CHARACTERS)
            end = separator.start() if separator else len(text)
            words = text[start:end].replace(",", " ").split()
            if (values := _parse_words(words)) is None:
                invalid_word = next(word for word in words if _parse_words([word]) is None)[:40]
                if match := re.compile(rf'(?<![^\s,"}}]){re.escape(invalid_word)}').search(self.text, self.offset):
                    self.offset = match.start()
                raise self.make_error(f"expected {description}, but found {invalid_word!r}")
            chunks.append(values)
            start = end
        return np.concatenate(chunks)


def _parse_words(words: list[str]) -> Numbers | None:
    """The words as floats, or `None` unless each is a finite integer, decimal or ratio of integers."""
    characters = "".join(words)
    if characters.translate(DELETE_NUMERIC_CHARACTERS):
        return None
    try:
        values = np.fromiter(map(_parse_rational if "/" in characters else float, words), float, len(words))
    except (ValueError, ArithmeticError):
        return None
    return values if np.isfinite(values).all() else None


def _parse_rational(word: str) -> float:
    numerator, slash, denominator = word.partition("/")
    return int(numerator) / int(denominator) if slash else float(word)


def _parse_strategies(scanner: _Scanner, player_count: int) -> tuple[list[int], list[list[str]]]:
    """Each player's number of strategies, and their names, or `[]` if the file has only the numbers."""
    scanner.consume_token("{", "{ to open the players' strategies")
    has_names = scanner.token == "{"
    shape: list[int] = []
    strategy_names = []
    while scanner.token != "}" and len(shape) <= player_count:
        if has_names:
            strategy_names.append(scanner.consume_names("strategy"))
            shape.append(len(strategy_names[-1]))
        else:
            shape.append(int(scanner.consume_token(r"[1-9][0-9]{0,17}", "a number of strategies")))
    if len(shape) != player_count:
        actual = "more" if len(shape) > player_count else len(shape)
        raise scanner.make_error(f"the file names {player_count} players but gives strategies for {actual}")
    scanner.consume_token("}", "}")
    return shape, strategy_names


def _parse_outcome_version(scanner: _Scanner, shape: list[int]) -> Float[np.ndarray, "profiles players"]:
    player_count = len(shape)
    scanner.consume_token("{", "{")
    # One match per outcome is much faster than one per token. Group 1 is the text of the outcome's payoffs.
    outcome_regex = rf"[\s,]*+\{{\s*+{STRING_REGEX}((?:[\s,]*+{WORD_REGEX}){{{player_count}}})[\s,]*+\}}"
    match_outcome = re.compile(outcome_regex, re.DOTALL).match
    payoff_texts = []
    offset = scanner.offset
    while match := match_outcome(scanner.text, offset):
        payoff_texts.append(match[1])
        offset = match.end()
    outcome_count = len(payoff_texts)
    outcome_payoffs = scanner.parse_numbers(" ".join(payoff_texts), PAYOFF_DESCRIPTION).reshape(-1, player_count)
    scanner.advance_to(offset)
    if scanner.token == "{":
        raise _diagnose_malformed_outcome(scanner, outcome_count + 1, player_count)
    scanner.consume_token("}", "{ to open an outcome, or } to close their list")
    numbers = _parse_body(scanner, shape, math.prod(shape), "outcome numbers", "an outcome's number")
    if len(invalid_numbers := numbers[(numbers < 0) | (numbers > outcome_count) | (numbers % 1 != 0)]):
        raise scanner.make_error(
            f"there is no outcome {invalid_numbers[0]:g}; the file lists {outcome_count:,}, and 0 means zero payoffs"
        )
    return np.concatenate([np.zeros((1, player_count)), outcome_payoffs])[numbers.astype(np.intp)]


def _diagnose_malformed_outcome(scanner: _Scanner, outcome_number: int, player_count: int) -> InputError:
    """Reparse an outcome token by token. Raises at an invalid token, and otherwise returns the error for its length."""
    scanner.consume_token("{", "{")
    scanner.consume_string(f"the name of outcome {outcome_number} in double quotes")
    payoff_count = 0
    while scanner.token != "}":
        scanner.consume_token(WORD_REGEX, f"a payoff, or }} to close outcome {outcome_number}")
        payoff_count += 1
    return scanner.make_error(f"outcome {outcome_number} has {payoff_count} payoffs for {player_count} players")


def _parse_body(scanner: _Scanner, shape: list[int], expected_count: int, noun: str, description: str) -> Numbers:
    """Parse the rest of the file as `expected_count` numbers. In errors, `noun` names all and `description` one."""
    numbers = scanner.parse_numbers(scanner.text[scanner.offset :], description)
    if len(numbers) != expected_count:
        raise scanner.make_error(
            f"a {'×'.join(map(str, shape))} game needs {expected_count:,} {noun}, but the file has {len(numbers):,}"
        )
    return numbers


def _deduplicate_names(names: list[str]) -> list[str]:
    """Gambit allows blank and repeated names. Append its one-based index to each duplicate, until all differ."""
    while len(counts := Counter(names)) < len(names):
        names = [name if counts[name] == 1 else f"{name}_{i}" if name else str(i) for i, name in enumerate(names, 1)]
    return names


def format_nfg(game: Game) -> Iterator[str]:
    """Yield the payoff version in chunks, with one line per profile and the shortest decimals that round-trip."""
    yield f"NFG 1 R {_quote_string(game.name)} {_format_names(game.players)}\n\n"
    yield "{ " + "\n".join(map(_format_names, game.actions)) + '\n}\n""\n\n'
    profile_payoffs = np.array(game.payoffs, float).T.reshape(-1, game.n_players)
    line_template = " ".join(["%r"] * game.n_players) + "\n"
    for start in range(0, len(profile_payoffs), WRITE_CHUNK_PROFILES):
        chunk = profile_payoffs[start : start + WRITE_CHUNK_PROFILES]
        text = (line_template * len(chunk)) % tuple(chunk.ravel().tolist())
        yield text.replace(".0 ", " ").replace(".0\n", "\n").replace("e+", "e")


def _quote_string(text: str) -> str:
    # A backslash is doubled only where it would parse as an escape, so that LaTeX in labels is unchanged.
    return '"' + re.sub(r'"|\\(?=["\\]|\Z)', r"\\\g<0>", text) + '"'


def _format_names(names: Iterable[str]) -> str:
    return "{ " + " ".join(map(_quote_string, names)) + " }"
