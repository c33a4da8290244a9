"""`find_limit_cycles`, which follows each run's greedy play to its cycle, and its result type."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import jax
import numpy as np

from jaxlearn.core.display import Displayable, Table
from jaxlearn.core.domains import Interval
from jaxlearn.core.rule import State
from jaxlearn.models.labels import strip_labels
from jaxlearn.models.match import Match
from jaxlearn.models.paths import Paths
from jaxlearn.models.provenance import Provenance, format_model_lines
from jaxlearn.runtime.engines import Placement, get_host_device
from jaxlearn.runtime.function_batching import BatchedFunction
from jaxlearn.simulation.greedy_play import CycleSummary, require_deterministic_play, summarize_cycle
from jaxlearn.simulation.resuming import require_recorded_state

if TYPE_CHECKING:
    import pandas as pd

SUMMARY_COLUMNS = {"profit_gain": "profit gain", "is_nash": "Nash", "is_one_shot_optimal": "one-shot optimal"}


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class LimitCycles(Displayable):
    """The cycle that each run's greedy play reaches. Each array leads with the runs.

    Attributes:
        length: The number of rounds in the cycle.
        payoffs: Each player's mean payoff over the cycle, of shape (runs, players).
        is_symmetric: Whether all players play the action of the same index in every round of the cycle.
        profit_gain: `(mean payoff - nash_profit) / (monopoly_profit - nash_profit)`, with the mean over the players, or
            `None` if the game does not define those profits.
        is_nash: Whether, from every state of the cycle, each player's greedy strategy is a best response to the
            others' among all strategies. `None` if a player has no discount factor.
        is_one_shot_optimal: Whether no player gains by deviating in one round of the cycle and then returning to its
            greedy strategy. `is_nash` implies it.
        stop_round: As in `Paths`.
        provenance: That of the runs.
    """

    length: np.ndarray
    payoffs: np.ndarray
    is_symmetric: np.ndarray
    profit_gain: np.ndarray | None
    is_nash: np.ndarray | None
    is_one_shot_optimal: np.ndarray | None
    stop_round: np.ndarray | None
    provenance: Provenance

    def to_pandas(self) -> "pd.DataFrame":
        """A row for each run, with a column `payoff_<player>` for each player."""
        import pandas as pd

        columns = {"run": np.arange(len(self.length)), "length": self.length}
        columns |= {f"payoff_{player}": payoffs for player, payoffs in enumerate(self.payoffs.T)}
        columns |= self._get_defined("is_symmetric", *SUMMARY_COLUMNS, "stop_round")
        table = pd.DataFrame(columns)
        table.attrs = self.provenance
        return table

    def group_by_type(self) -> dict[str, np.ndarray]:
        """For each type of cycle and for `"all"`, whether each run is of that type."""
        return {
            "1, symmetric": (self.length == 1) & self.is_symmetric,
            "1, asymmetric": (self.length == 1) & ~self.is_symmetric,
            "2": self.length == 2,
            "3 or more": self.length > 2,
            "all": self.length > 0,
        }

    def report(self) -> list[str | Table]:
        columns = {"payoff": self.payoffs.mean(1)}
        columns |= {SUMMARY_COLUMNS[name]: array for name, array in self._get_defined(*SUMMARY_COLUMNS).items()}
        rows = [
            [name, *(f"{mean:.3f}" for mean in (mask.mean(), *(array[mask].mean() for array in columns.values())))]
            for name, mask in self.group_by_type().items()
            if mask.any()
        ]
        stopped = "" if self.stop_round is None else f", of which {np.isfinite(self.stop_round).sum():,} stopped"
        caption = f"Limit cycles of greedy play in {len(self.length):,} runs{stopped}. Means by the cycle's length:"
        return [*format_model_lines(self.provenance), caption, Table(["length", "share", *columns], rows)]

    def _get_defined(self, *names: str) -> dict[str, np.ndarray]:
        return {name: array for name in names if (array := getattr(self, name)) is not None}


def find_limit_cycles(paths: Paths, *, discount: float | None = None, threads: int | None = None) -> LimitCycles:
    """Follow greedy play, without learning, from each run's last state until it repeats.

    Args:
        paths: Runs of a `Match`, simulated with `record="state"`.
        discount: Every player's discount factor in the checks for Nash play; by default each rule's `discount`.
        threads: The number of threads; by default one for each core.

    Example:
        >>> import jaxlearn as jl
        >>> rules = [jl.rules.MemoryOne("tit-for-tat"), jl.rules.MemoryOne("suspicious-tit-for-tat")]
        >>> paths = jl.simulate(jl.Match(jl.games.prisoners_dilemma(), rules), rounds=3, runs=2, record="state")
        >>> find_limit_cycles(paths).length
        array([2, 2])
    """
    paths = require_recorded_state("paths", paths)
    require_deterministic_play(paths.model)
    provenance = paths.provenance
    if discount is not None:
        provenance["discount"] = discount = Interval(0, 1, open_upper=True).validate_value("discount", discount)
    last_states = jax.tree.map(lambda array: array[:, -1], (paths.state, paths.environment_state))
    elements = (*last_states, paths.count_played_rounds())
    summary: CycleSummary = BatchedFunction(
        _summarize_run,
        (strip_labels(paths.model, ()), discount),
        elements,
        element_count=paths.runs,
        output_bytes=sum(array[:1].nbytes for array in jax.tree.leaves(elements)),
        max_lane_count=1,
        placement=Placement("xla", [get_host_device()]),
    )(elements, threads=threads)
    flags = {name: array for name, array in summary._asdict().items() if name.startswith("is_")}
    summary = summary._replace(length=summary.length.astype(int), **jax.tree.map(lambda array: array > 0, flags))
    return LimitCycles(**summary._asdict(), stop_round=paths.stop_round, provenance=provenance)


def _summarize_run(
    model: Match, discount: float | None, element: tuple[State, jax.Array | None, jax.Array]
) -> CycleSummary:
    state, environment_state, played_rounds = element
    return summarize_cycle(model.cast().at_round(played_rounds + 1), state, environment_state, discount)
