"""`jaxlearn analyze`."""

from collections.abc import Callable
from pathlib import Path
from typing import Annotated

from typer import Option

import jaxlearn as jl
from jaxlearn.cli import options, outputs, printing, scenario
from jaxlearn.cli.model_factory import build_game
from jaxlearn.cli.parsing import parse_grid_axis, parse_settings
from jaxlearn.core.errors import InputError
from jaxlearn.models.model import Model
from jaxlearn.models.provenance import build_provenance


def analyze(
    game: options.GameName = options.DEFAULT_GAME,
    rule: options.RuleNames = None,
    settings: options.Settings = None,
    population: options.PopulationSizes = None,
    nash: Annotated[bool, Option("--nash", help="List only the game's Nash equilibria.")] = False,
    qre: Annotated[
        str | None,
        Option(
            "--qre", metavar="BETAS", help="List only the game's logit equilibria, at A,B,C or FROM:TO:COUNT[:log]."
        ),
    ] = None,
    out: options.ResultPaths = None,
    plot: options.FigurePath = None,
    as_json: options.JsonFlag = False,
) -> None:
    """Compute a model's rest points and long-run behavior, and draw its phase portrait."""
    if nash or qre is not None:
        other_options = {"--rule": rule, "--population": population, "--plot": plot, "--qre": nash and qre is not None}
        if conflicts := [name for name, value in other_options.items() if value]:
            raise InputError(
                f"{'--nash' if nash else '--qre'} analyzes the game alone, and cannot be used with {conflicts[0]}."
            )
        _analyze_game(game, settings, qre, out, as_json)
        return
    model = scenario.build_scenario(game, rule, parse_settings(settings), population)
    outputs.validate_outputs(scenario.list_input_paths(game, rule), out, plot)
    rest_points = jl.equilibria(model)
    written_paths = outputs.write_result(rest_points, out)
    written_paths += outputs.write_figure(plot, lambda ax: jl.plot.portrait(model, ax=ax))
    verdict = _run_if_supported(jl.verdict, model)
    lock_in = _run_if_supported(jl.lock_in_probability, model)
    long_run = _run_if_supported(jl.long_run, model)
    if as_json:
        printing.print_json(
            {
                "equilibria": rest_points.to_dict(),
                "verdict": verdict and verdict.to_dict(),
                "lock_in": [{"outcome": outcome, **entry._asdict()} for outcome, entry in (lock_in or {}).items()],
                "long_run": long_run and long_run.to_dict(),
                "provenance": build_provenance(model),
            }
        )
    else:
        print(model, rest_points, *filter(None, [verdict, lock_in, long_run]), sep="\n\n")
        printing.print_written_paths(written_paths)


def _analyze_game(
    game_name: str, settings: list[str] | None, betas: str | None, out: list[Path] | None, as_json: bool
) -> None:
    """Print the logit equilibria at `betas`, or the Nash equilibria if that is `None`."""
    values = parse_settings(settings)
    if rule_settings := [name for name in values if not name.startswith("game.")]:
        raise InputError(f"--nash and --qre take only settings of the game, as game.NAME, not {rule_settings[0]}.")
    game = build_game(game_name, values)
    outputs.validate_outputs(scenario.list_input_paths(game_name, None), out)
    result = jl.find_nash(game) if betas is None else jl.trace_qre(game, parse_grid_axis("--qre", betas))
    written_paths = outputs.write_result(result, out)
    if as_json:
        printing.print_json(result.to_dict())
    else:
        print(result)
        printing.print_written_paths(written_paths)


def _run_if_supported[Result](analysis: Callable[[Model], Result], model: Model) -> Result | None:
    """Return `analysis(model)`, or `None` if the analysis rejects the model."""
    try:
        return analysis(model)
    except InputError:
        return None
