"""Solve orbits through each phase of a game whose payoffs change. Other games have one phase."""

import itertools
import math

import numpy as np

from jaxlearn.core.errors import InputError
from jaxlearn.core.types import ParameterValues
from jaxlearn.models import parameter_names
from jaxlearn.models.model import Model
from jaxlearn.ode.arguments import count_orbits
from jaxlearn.ode.flow import FAILURE_MESSAGES
from jaxlearn.ode.options import SolverOptions
from jaxlearn.ode.orbits import solve_orbits
from jaxlearn.ode.system import OdeSystem
from jaxlearn.runtime.resources import require_memory


def solve_phases(
    system: OdeSystem,
    model: Model,
    values: ParameterValues,
    times: np.ndarray,
    options: SolverOptions,
    threads: int | None = None,
    progress: bool | None = None,
) -> tuple[np.ndarray, dict[int, str]]:
    """Records of shape (orbits, times, entries), and the cause of each failure by orbit index."""
    change_rounds = {f"game.{phase}.round": round for phase, round in enumerate(model.game.change_rounds, 1)}
    if swept := change_rounds.keys() & values.keys():
        raise InputError(f"The ODE cannot be swept over {min(swept)}. Solve once for each value, or simulate.")
    orbit_count = count_orbits(values)
    # Round n carries a state from time n - 1 to time n.
    begin_times = [0, *(int(round) - 1 for round in change_rounds.values() if round - 1 <= times[-1])]
    require_memory(
        8 * (orbit_count * min(len(begin_times), 2) + 2) * len(times) * sum(system.record_sizes),
        f"Recording {orbit_count:,} orbits at {len(times):,} rounds",
        "Record fewer rounds (at, every) or fewer orbits.",
    )
    phase_records: list[np.ndarray] = []
    failures: dict[int, str] = {}
    phase_values = values
    for begin, end in itertools.pairwise([*begin_times, math.inf]):
        phase_times = times[(begin <= times) & (times < end)]
        save_times = phase_times if math.isinf(end) else np.append(phase_times, end)
        shifted_rounds = {name: round - begin for name, round in change_rounds.items()}
        phase_model = parameter_names.assign_parameters(model, shifted_rounds) if begin else model
        orbits = solve_orbits(system, phase_model, phase_values, save_times - begin, options, threads, progress)
        phase_records.append(orbits.records[:, : len(phase_times)])
        phase_records[-1][list(failures)] = np.nan
        for orbit, (status, time) in orbits.failures.items():
            failures.setdefault(orbit, f"{FAILURE_MESSAGES[status]} at round {begin + time:,.6g}")
        phase_values = values | orbits.final_values
    records = np.concatenate(phase_records, 1) if len(phase_records) > 1 else phase_records[0]
    if system.has_band and failures:
        # The band can fail where the orbit does not.
        failed = sorted(failures)
        failed_values = {name: array[failed] for name, array in values.items()}
        means, causes = solve_phases(system.without_band(), model, failed_values, times, options, threads, False)
        records[failed, :, : means.shape[-1]] = means
        failures = {failed[index]: cause for index, cause in causes.items()}
    return records, dict(sorted(failures.items()))
