"""`jaxlearn simulate`."""

from pathlib import Path
from typing import Annotated, Any

from typer import Option

import jaxlearn as jl
from jaxlearn.cli import options, outputs, printing, scenario
from jaxlearn.cli.parsing import parse_assignments, parse_names, parse_number, parse_numbers, parse_settings
from jaxlearn.cli.saved_runs import read_last_round
from jaxlearn.core.errors import InputError
from jaxlearn.core.parameters import replace_fields
from jaxlearn.simulation.greedy_play import require_deterministic_play

UntilStable = Annotated[
    float | None,
    Option(metavar="N", help="Stop each run once no greedy action has changed for N rounds. --rounds is the limit."),
]


def simulate(
    game: options.GameName = options.DEFAULT_GAME,
    rule: options.RuleNames = None,
    settings: options.Settings = None,
    population: options.PopulationSizes = None,
    matching: options.Matching = None,
    change: options.PayoffChanges = None,
    rounds: options.Rounds = 1000,
    runs: Annotated[float | None, Option(metavar="N", help="The number of independent runs; by default 1000.")] = None,
    seed: options.Seed = 0,
    at: options.RecordedRounds = None,
    every: options.RecordInterval = None,
    record: Annotated[
        list[str] | None,
        Option(metavar="NAME,...", help="What to save in --out besides the policies: actions, payoffs, state, agents."),
    ] = None,
    until_stable: UntilStable = None,
    limit_cycles: Annotated[
        bool, Option("--limit-cycles", help="Show and save the limit cycles of greedy play, in place of the policies.")
    ] = False,
    resume: Annotated[
        Path | None, Option(metavar="FILE.nc", help="Continue the runs that were saved with --record state.")
    ] = None,
    deviation: Annotated[
        list[str] | None,
        Option(
            metavar="PLAYER=ACTION", help="With --resume, force an action, or best_response, in round 1. Repeatable."
        ),
    ] = None,
    greedy: Annotated[
        bool, Option("--greedy", help="With --resume, play the greedy actions without exploring or learning.")
    ] = False,
    precision: options.Precision = "auto",
    threads: options.Threads = None,
    out: options.ResultPaths = None,
    plot: options.FigurePath = None,
    as_json: options.JsonFlag = False,
) -> None:
    """Simulate many runs of learners in a game, and show their policies over time."""
    model = scenario.build_scenario(game, rule, parse_settings(settings), population, matching, change)
    outputs.validate_outputs(
        [*scenario.list_input_paths(game, rule, matching, change), *filter(None, [resume])], out, plot
    )
    if record and not out:
        raise InputError("--record adds to the saved file, so it needs --out.")
    arguments: dict[str, Any] = {"at": at and parse_numbers("--at", at), "every": every, "precision": precision}
    arguments["record"] = parse_names(record)
    arguments["until"] = None if until_stable is None else jl.Stable(until_stable)
    if limit_cycles:
        if record:
            raise InputError("--limit-cycles saves the cycles in place of the runs, so --record has no effect.")
        require_deterministic_play(model)
        arguments["record"] = "state"
    if resume is not None:
        arguments["resume"] = read_last_round(resume, model)
    elif greedy or deviation:
        raise InputError("--greedy and --deviation apply to saved runs, so they need --resume.")
    if greedy:
        model = replace_fields(model, rules=tuple(map(jl.rules.Greedy, model.rules)))
    if deviation:
        actions = parse_assignments("--deviation", deviation)
        arguments["deviation"] = {parse_number("--deviation's PLAYER", key): action for key, action in actions.items()}
    paths = jl.simulate(model, rounds, runs, seed, threads=threads, **arguments)
    cycles = jl.find_limit_cycles(paths, threads=threads) if limit_cycles else None
    written_paths = outputs.write_result(cycles or paths, out)
    written_paths += outputs.write_figure(plot, lambda ax: jl.plot.paths(paths, ax=ax))
    if not as_json:
        print(cycles or paths)
        printing.print_written_paths(written_paths)
    elif cycles is not None:
        printing.print_json(vars(cycles))
    else:
        means, stds = paths.statistics()
        report = {"rounds": paths.rounds, "mean": means, "std": stds, "provenance": paths.provenance}
        printing.print_json(report | ({} if paths.stop_round is None else {"stop_round": paths.stop_round}))
