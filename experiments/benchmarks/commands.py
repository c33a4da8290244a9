"""Time each command in a new process: first with no stored compilation, then repeated, at three sizes."""

import tempfile
from functools import partial
from pathlib import Path

from features import write_choice_file, write_game_file
from timing import measure_best_times, measure_seconds, print_machine, run_python

GAME = write_game_file(4)
RULE = "--set rate=0.1 --set aspiration=2.3"
FIVE_RULES = "--rule bush-mosteller --rule q-learning --rule ewa --rule erev-roth --rule fictitious-play"

# For each command: the unit of its size, a small and a typical size, and its arguments at size n.
COMMANDS = {
    "simulate": ("runs", 30, 7000, lambda n: f"--game {GAME} {RULE} --rounds 900 --runs {n}"),
    "sweep": ("points", 14, 700, lambda n: f"--game {GAME} --vary rate=0.1:0.9:7 --vary aspiration=0.3:4.7:{n // 7}"),
    "analyze": ("1 / rate", 2, 5, lambda n: f"--game {GAME} --set aspiration=2.3 --set rate=0.9/{n}"),
    "fit": ("subjects", 20, 600, lambda n: f"{write_choice_file(n)} --game {GAME} --rule q-learning --by subject"),
    "compare": ("subjects", 20, 100, lambda n: f"{write_choice_file(n)} --game {GAME} {FIVE_RULES}"),
}

if __name__ == "__main__":
    print_machine()
    print(f"import jax: {measure_best_times({'jax': partial(run_python, ['-c', 'import jax'])})['jax']:.2f} s")
    for name, (unit, small, typical, format_arguments) in COMMANDS.items():
        sizes = (small, typical, 10 * typical)
        cells = []
        for size in sizes:
            with tempfile.TemporaryDirectory() as cache_directory:
                run_command = partial(
                    run_python, ["-m", "jaxlearn", name, *format_arguments(size).split()], cache_directory
                )
                cold_seconds = measure_seconds(run_command)
                cache_entries = set(Path(cache_directory).rglob("*"))
                cells.append(f"{cold_seconds:.1f} s; {measure_seconds(run_command):.1f} s")
                assert set(Path(cache_directory).rglob("*")) == cache_entries, "the repeated command compiled something"
        print(f"| {name} | {', '.join(f'{size:,}' for size in sizes)} {unit} | {' | '.join(cells)} |", flush=True)
