"""Read the runs that `jaxlearn simulate --record state --out FILE.nc` saved, for `--resume`."""

import re
from pathlib import Path

import numpy as np

from jaxlearn.core.errors import InputError
from jaxlearn.io.datasets import decode_provenance
from jaxlearn.models.model import Model
from jaxlearn.models.paths import Paths

STATE_VARIABLE = re.compile(r"state_(\d+)_?(.*)")
"""The player, and the path of an array in its state."""


def read_last_round(path: Path, model: Model) -> Paths:
    """The last recorded round in `path`, as runs of `model` with the file's parameter values."""
    import xarray as xr

    try:
        with xr.open_dataset(path.expanduser(), engine="h5netcdf") as dataset:
            last = dataset.isel(round=[-1]).load()
        provenance = decode_provenance(last)
        policy = last["policy"].values
        shape = tuple(map(len, provenance["game"]["actions"]))
    except (OSError, ValueError, KeyError) as error:
        raise InputError(f"--resume needs a .nc file that jaxlearn simulate wrote, but {path} gave: {error}") from None
    state: tuple[dict[str, np.ndarray], ...] = tuple({} for _ in shape)
    for name, variable in last.data_vars.items():
        if match := STATE_VARIABLE.fullmatch(str(name)):
            state[int(match[1])][match[2]] = variable.values
    if not (any(state) or "environment_state" in last):
        raise InputError(f"{path} holds no states to resume from. Write it with --record state.")
    if shape != model.game.shape or ("environment_state" in last) != (model.environment is not None):
        raise InputError(f"{path} holds runs of another model. Repeat the --game, --rule and --set that wrote it.")
    names = {name for name, value in model.parameters.items() if value is not None}
    arrays = {name: variable.values for name, variable in last.data_vars.items()}
    return Paths(
        model=model.replace({name: value for name, value in provenance["parameters"].items() if name in names}),
        rounds=last["round"].values,
        policy=tuple(policy[:, :, player, :action_count] for player, action_count in enumerate(shape)),
        state=state,
        seed=provenance["seed"],
        precision=provenance["precision"],
        engine=provenance["engine"],
        settings={name: provenance[name] for name in ("until", "resume", "deviation") if name in provenance},
        environment_state=arrays.get("environment_state"),
        stop_round=arrays.get("stop_round"),
        start_round=arrays.get("start_round"),
    )
