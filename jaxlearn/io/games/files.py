"""`read_game` and `write_game`: validate the path and the options, and dispatch on the file's format."""

import os
from pathlib import Path

from jaxlearn.core.errors import InputError, truncate_repr
from jaxlearn.core.game import Game
from jaxlearn.core.variable_game import VariableGame
from jaxlearn.io.cells import DEFAULT_ENCODING
from jaxlearn.io.files import validate_output_path, write_atomically
from jaxlearn.io.games.nfg import format_nfg, read_nfg
from jaxlearn.io.games.table import GameType, read_payoff_table
from jaxlearn.models.validation.arguments import validate_game

MAX_NFG_BYTES = 2**29
MAX_TABLE_BYTES = 2**24
UNSUPPORTED_FORMATS = {
    ".efg": "an extensive game. Export its strategic form from Gambit as .nfg",
    ".gbt": "a Gambit workbook. Export its strategic form as .nfg",
    ".xls": "a workbook in Excel's old format. Save it as xlsx or CSV",
    ".ods": "an OpenDocument workbook. Save it as xlsx or CSV",
}


def read_game(
    path: str | os.PathLike,
    *,
    single: GameType | None = None,
    sheet: str | int | None = None,
    delimiter: str | None = None,
    decimal: str | None = None,
    encoding: str = DEFAULT_ENCODING,
) -> Game:
    """Read a Gambit `.nfg` file, or a two-player payoff table from delimited text or an xlsx workbook.

    In a table, the first player chooses the row, and a cell such as `3, 0` lists that player's payoff first.

    Args:
        path: The file. Its suffix selects the format: `.nfg`, `.xlsx`, or anything else for delimited text.
        single: How to derive the column player's payoffs if each cell holds only the row player's: `"symmetric"`,
            `"zero-sum"` or `"common"`.
        sheet: A workbook's sheet, by name or index; by default the first.
        delimiter: The cell delimiter of a text file. By default it is detected among tab, `;`, `,`, `|` and space.
        decimal: A table's decimal mark, `"."` or `","`. It is needed only if the numbers are ambiguous.
        encoding: The encoding of a text file.

    Returns:
        The game, with the file's title, players and labels.
    """
    if not isinstance(path, str | os.PathLike):
        raise InputError(f"path must be the path of a file, not {truncate_repr(path)}. For arrays, use Game([A, B]).")
    path = Path(path).expanduser()
    if not (path.is_file() and os.access(path, os.R_OK)):
        raise InputError(f"There is no file {path}, or it is not readable.")
    suffix = path.suffix.lower()
    if suffix in UNSUPPORTED_FORMATS:
        raise InputError(f"{path} is {UNSUPPORTED_FORMATS[suffix]}.")
    if suffix != ".nfg":
        _validate_file_size(path, MAX_TABLE_BYTES, "a payoff table")
        return read_payoff_table(path, single, sheet, delimiter, decimal, encoding)
    _validate_file_size(path, MAX_NFG_BYTES, "an .nfg file")
    for name, value in {"single": single, "sheet": sheet, "delimiter": delimiter, "decimal": decimal}.items():
        if value is not None:
            raise InputError(f"{name}={value!r} applies only to payoff tables, but {path} is an .nfg file.")
    return read_nfg(path, encoding)


def write_game(game: Game, path: str | os.PathLike) -> None:
    """Write `game` as a Gambit `.nfg` file, from which `read_game` restores the same payoffs, labels and name.

    Args:
        game: A game with no noise or changes. A game with parameters is written with its current payoffs.
        path: The output file, whose name ends in `.nfg`.
    """
    if isinstance(validate_game(game), VariableGame):
        raise InputError(
            "An .nfg file cannot hold noise or changing payoffs. To keep only the first mean payoffs, write "
            "Game(game.payoffs, game.actions, game.players)."
        )
    with (
        write_atomically(validate_output_path(path, (".nfg",))) as temporary_path,
        temporary_path.open("w", encoding="utf-8", newline="") as file,
    ):
        file.writelines(format_nfg(game))


def _validate_file_size(path: Path, max_bytes: int, format_name: str) -> None:
    if (size := path.stat().st_size) > max_bytes:
        raise InputError(f"{path} has {size / 2**20:,.1f} MiB; the limit for {format_name} is {max_bytes >> 20} MiB.")
