"""The result type of `long_run`."""

import math
from dataclasses import dataclass, fields
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from jaxlearn.core.display import Displayable, Table
from jaxlearn.core.errors import InputError, validate_integer
from jaxlearn.core.game import Game
from jaxlearn.markov.histogram import compute_joint_histogram
from jaxlearn.markov.stationary import StationaryDistribution

if TYPE_CHECKING:
    import pandas as pd

MAX_BINS = 200
MAX_BIN_ERROR = 0.03  # Steps near 1 give fractal distributions, whose bins have errors of up to about 0.02.
MAX_DIGITS = 7
COLUMNS = ["quantity", "value", "error"]


class Histogram(NamedTuple):
    """The stationary distribution of the players' probabilities of their first actions.

    Attributes:
        edges: The bin edges, from 0 to 1.
        joint: The probability of each pair of bins, indexed [player 0's bin, player 1's bin].
        error: The largest estimated error of an entry of `marginals`.
    """

    edges: np.ndarray
    joint: np.ndarray
    error: float

    @property
    def marginals(self) -> np.ndarray:
        """The probability of each bin, indexed [player, bin]."""
        return np.stack([self.joint.sum(1), self.joint.sum(0)])


@dataclass(frozen=True, eq=False)
class LongRunStatistics:
    """The values of a `LongRun`, or their errors. A value that no grid resolves is NaN.

    Attributes:
        absorption: For each reachable outcome, the probability that the policies converge to it.
        trap_edges: For each (player, action), the probability that this player locks in and the other never does.
        lock_in_time: The expected number of rounds before the final unbroken run of one outcome. If it is infinite,
            `reason` says why.
        log_lock_in_time: Its natural logarithm, which is also available if the time overflows a float.
        settling_time: Like `lock_in_time`, but a final unbroken run of a trap edge's action also counts.
        mean: The limit of each player's policy averaged over runs, as `simulate` reports it. If steps of 1 make runs
            cycle, it is also averaged over the cycle.
        std: The limit of the policy's standard deviation over runs.
        stationary_mean: For an ergodic process, each player's mean state. Under `Tremble` that is the intended policy.
        stationary_covariance: For an ergodic process, the covariance of the first entries of the two states.
    """

    absorption: dict[tuple[str, ...], float]
    trap_edges: dict[tuple[int, str], float]
    lock_in_time: float
    log_lock_in_time: float
    settling_time: float
    mean: tuple[np.ndarray, ...]
    std: tuple[np.ndarray, ...]
    stationary_mean: tuple[np.ndarray, ...] | None = None
    stationary_covariance: np.ndarray | None = None

    def to_dict(self) -> dict[str, Any]:
        """The values as built-in types, for JSON."""
        values = {field.name: np.asarray(getattr(self, field.name)).tolist() for field in fields(LongRunStatistics)}
        return values | {
            "absorption": [{"outcome": list(key), "probability": value} for key, value in self.absorption.items()],
            "trap_edges": [
                {"player": player, "action": action, "probability": value}
                for (player, action), value in self.trap_edges.items()
            ],
        }


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class LongRun(Displayable, LongRunStatistics):
    """The limiting behavior of a match, and the time to reach it. It prints as a table.

    Attributes:
        error: The estimated absolute error of each value, under the same name.
        log_time_floor: If `settling_time` is unresolved, the logarithm of a heuristic lower bound on it, or NaN.
        nodes: The number of grid nodes along each axis.
        reason: Why the lock-in time is infinite, if it is.
        notes: Why values are missing, if any are.
        game: The model's game.
        law: The stationary distribution, from which `histogram` is computed.
    """

    error: LongRunStatistics
    log_time_floor: float = math.nan
    nodes: tuple[int, ...] = ()
    reason: str = ""
    notes: tuple[str, ...] = ()
    game: Game
    law: StationaryDistribution | None = None

    @property
    def ergodic(self) -> bool:
        """Whether no state absorbs and play has a unique stationary distribution."""
        return self.stationary_mean is not None

    @property
    def resolved(self) -> bool:
        """Whether no value is missing."""
        return not self.notes

    def histogram(self, bins: int = 20) -> Histogram:
        """The stationary distribution of an ergodic process, in `bins` bins of equal width for each player."""
        bins = validate_integer("bins", bins, 1, MAX_BINS)
        if self.law is None:
            raise InputError("This process has no stationary law. See absorption and trap_edges.")
        if not self.resolved:
            raise InputError(f"There is no histogram. {self.notes[0]}")
        joint, error = compute_joint_histogram(self.law, bins)
        if not error <= MAX_BIN_ERROR:
            raise InputError(
                f"No grid resolves this law with bins={bins}: a bin's probability has an error of {error:.2g}, above "
                f"{MAX_BIN_ERROR}. Use fewer bins, or stationary_mean and stationary_covariance."
            )
        return Histogram(np.linspace(0, 1, bins + 1), joint, error)

    def to_dict(self) -> dict[str, Any]:
        """The result as built-in types, with each player's 20-bin histogram if there is one."""
        return super().to_dict() | {
            "ergodic": self.ergodic,
            "resolved": self.resolved,
            "nodes": list(self.nodes),
            "histogram": self._serialize_histogram(),
            "reason": self.reason,
            "notes": list(self.notes),
            "log_time_floor": self.log_time_floor,
            "error": self.error.to_dict(),
        }

    def to_pandas(self) -> "pd.DataFrame":
        """One row for each printed quantity, with its value and error."""
        import pandas as pd

        return pd.DataFrame(self._build_rows(), columns=COLUMNS)

    def report(self) -> list[str | Table]:
        rows = [(name, *_format_estimate(value, error)) for name, value, error in self._build_rows()]
        return [Table(COLUMNS, rows), *filter(None, [self.reason]), *self.notes]

    def _serialize_histogram(self) -> dict[str, Any] | None:
        try:
            histogram = self.histogram()
        except InputError:
            return None
        return {"edges": histogram.edges.tolist(), "marginals": histogram.marginals.tolist(), "error": histogram.error}

    def _build_rows(self) -> list[tuple[str, float, float]]:
        error = self.error
        players = [f"player {name}" if name.isdigit() else name for name in self.game.players]
        rows = [
            (f"probability of ending at ({', '.join(outcome)})", value, error.absorption[outcome])
            for outcome, value in self.absorption.items()
        ] + [
            (f"probability that {players[player]} alone locks in, at {action}", value, error.trap_edges[player, action])
            for (player, action), value in self.trap_edges.items()
        ]
        if law := self.law:
            for player, actions in enumerate(self.game.actions):
                name = f"{players[player]}'s {law.get_state_label(player)} of {actions[0]}"
                diagonal = player, player
                rows.append((f"mean of {name}", law.mean[player, 0], law.mean_error[player, 0]))
                rows.append((f"variance of {name}", law.covariance[diagonal], law.covariance_error[diagonal]))
        if math.isnan(self.lock_in_time) and math.isfinite(self.log_lock_in_time):
            return [*rows, ("logarithm of the expected lock-in time", self.log_lock_in_time, error.log_lock_in_time)]
        rows.append(("expected lock-in time, in rounds", self.lock_in_time, error.lock_in_time))
        if self.trap_edges:
            rows.append(("expected rounds until a player locks in", self.settling_time, error.settling_time))
        return rows


def _format_estimate(value: float, error: float) -> tuple[str, str]:
    """`value` rounded to the significant digits that `error` supports, and the error including that rounding."""
    if not math.isfinite(value):
        return "unresolved" if math.isnan(value) else "infinite", ""
    if not (value and error):
        return f"{value:.{MAX_DIGITS}g}", f"{error:.0e}" if error else ""
    magnitude = math.floor(math.log10(value)) + 1
    digits = min(max(magnitude - math.floor(math.log10(error)), 2), MAX_DIGITS)
    return f"{value:.{digits}g}", f"{max(error, 10.0 ** (magnitude - digits)):.0e}"
