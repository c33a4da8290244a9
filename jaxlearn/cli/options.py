"""Typer annotations for the options that several commands share."""

from pathlib import Path
from typing import Annotated

from typer import Option

from jaxlearn import games, rules

DEFAULT_GAME = "prisoners-dilemma"
DEFAULT_RULE = "bush-mosteller"
RULE_HELP = f"One of {', '.join(rules.NAMED_RULES)}; or FILE.py:CLASS for a rule of your own."

# The model.
GameName = Annotated[
    str, Option("--game", metavar="NAME", help=f"One of {', '.join(games.CATALOGUE)}; or the path of a game file.")
]
RuleNames = Annotated[
    list[str] | None,
    Option(
        "--rule",
        metavar="NAME",
        help=f"{RULE_HELP} Give it once for all players, or once per player. The default is {DEFAULT_RULE}.",
    ),
]
Settings = Annotated[
    list[str] | None,
    Option(
        "--set",
        metavar="NAME=VALUE",
        help="Set a parameter for all players (rate=0.1, epsilon=0.01), for one player (0.rate=0.5, 0.start=0.8,0.2) "
        "or for the game (game.reward=3). Repeatable.",
    ),
]
PopulationSizes = Annotated[
    str | None,
    Option("--population", metavar="N[,N...]", help="Draw the players from one population of N, or from one per role."),
]
Matching = Annotated[
    str | None,
    Option(
        "--matching",
        metavar="NAME",
        help="How a population's agents are matched: pair, everyone, or the path of an adjacency matrix.",
    ),
]
PayoffChanges = Annotated[
    list[str] | None,
    Option(
        "--change", metavar="ROUND=GAME", help="From ROUND on, use the payoffs of GAME, a name or file. Repeatable."
    ),
]

# The simulation. Counts are floats, so that 1e6 is accepted.
Rounds = Annotated[float, Option("--rounds", metavar="N", help="The number of rounds in a run.")]
Runs = Annotated[float, Option("--runs", metavar="N", help="The number of independent runs.")]
Seed = Annotated[int, Option("--seed", metavar="N", help="The random seed.")]
RecordedRounds = Annotated[str | None, Option("--at", metavar="N,N,...", help="The rounds to record.")]
RecordInterval = Annotated[float | None, Option("--every", metavar="N", help="Record every Nth round.")]
Precision = Annotated[
    str, Option("--precision", metavar="NAME", help="The floating-point precision: auto, single or double.")
]
Threads = Annotated[
    int | None, Option("--threads", metavar="N", help="The number of CPU cores to use; by default all.")
]

# The output.
ResultPaths = Annotated[
    list[Path] | None, Option("--out", metavar="FILE", help="Save the result as .csv, .xlsx, .tex or .nc. Repeatable.")
]
FigurePath = Annotated[Path | None, Option("--plot", metavar="FILE", help="Save a figure as .png, .pdf or .svg.")]
JsonFlag = Annotated[bool, Option("--json", help="Print only the result, as JSON, on standard output.")]
