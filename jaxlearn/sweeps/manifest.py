"""The manifest entries that must match before a sweep can use a store's shards."""

import hashlib
import json
from typing import Any

import numpy as np

from jaxlearn.compiler.jaxpr_digest import hash_array, hash_values
from jaxlearn.core.errors import InputError
from jaxlearn.core.user_code import has_user_code
from jaxlearn.models.labels import strip_labels
from jaxlearn.runtime.fingerprint import compute_fingerprint
from jaxlearn.runtime.static_tree import StaticTree
from jaxlearn.runtime.worker_devices import describe_hardware
from jaxlearn.sweeps.dataset import build_sweep_provenance
from jaxlearn.sweeps.shards import SweepMethod

type Manifest = dict[str, Any]
"""The JSON data of a store's `sweep.json`."""

type ProgramDescription = dict[str, Any]
"""The manifest's entry `program`."""

ENVIRONMENT_KEYS = ("versions", "engine")
"""Provenance entries that change only rounding."""


def describe_sweep(method: SweepMethod) -> dict[str, Any]:
    """The manifest's entry `sweep`: the model, grid and settings as JSON data. Mismatch errors quote its keys."""
    record = {name: value for name, value in build_sweep_provenance(method).items() if name not in ENVIRONMENT_KEYS}
    record["grid"] = {name: _hash_floats([values]) for name, values in method.grid.axes.items()}
    record["recorded rounds"] = _hash_floats([method.times])
    _, dynamic_leaves = StaticTree.split_leaves(method.grid.assign_point(method.model, 0))
    record["model's numbers"] = _hash_floats(dynamic_leaves)
    record["order of the grid's axes"] = record.pop("swept")
    return json.loads(json.dumps(record))


def describe_program(method: SweepMethod) -> ProgramDescription:
    """Digests of the user's traced code and of its constants, and the environment that traced it.

    `digest` is "" without user code, and `None` if a jaxpr does not determine the code's behavior.
    """
    digest: str | None = ""
    constants = ""
    if has_user_code(method.model):
        model = strip_labels(method.model, method.grid.columns)
        fingerprint = compute_fingerprint(model)
        # Provenance omits large payoff tables, and a formula with no swept parameter is evaluated and not traced.
        payoff_hash = None if method.grid.varies_game else hash_array(model.game.all_payoffs)
        digest = None if fingerprint.opaque else hash_values(fingerprint.digest, payoff_hash)
        constants = hash_values(fingerprint.constants, payoff_hash)
    environment = build_sweep_provenance(method)["versions"] | describe_hardware()
    return {"digest": digest, "constants": constants, "environment": environment}


def require_same_program(method: SweepMethod, caller_program: ProgramDescription) -> None:
    """Raise `InputError` on a worker whose copy of the user's code differs from the caller's.

    Code from an importable module is pickled by reference, so a worker misses later changes to that module.
    """
    program = describe_program(method)
    if program["environment"] == caller_program["environment"] and program["digest"] != caller_program["digest"]:
        raise InputError(
            "A worker's copy of a rule or formula differs from this process's: its module was edited, or a value in "
            "it was assigned, after the import. Make that value a parameter, or save the module and restart workers."
        )


def _hash_floats(arrays: list[np.ndarray]) -> str:
    return hashlib.sha256(b"".join(np.asarray(array, "<f8").tobytes() for array in arrays)).hexdigest()
