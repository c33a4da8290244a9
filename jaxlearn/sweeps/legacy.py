"""Interpret the manifests of version 0.1.0, which have `code` and `behaviour` in place of `program` and `revisions`."""

import hashlib

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxlearn.core.rule import State
from jaxlearn.core.types import AnyArray, ParameterValues
from jaxlearn.models import parameter_names
from jaxlearn.models.branches import evaluate_branch, get_draw_sizes
from jaxlearn.models.model import Model, apply_increment
from jaxlearn.models.validation.rule_outputs import compute_initial_state, explain_tracing_errors
from jaxlearn.runtime.compilation import compile_function
from jaxlearn.sweeps.manifest import Manifest
from jaxlearn.sweeps.shards import SweepMethod

SCRIPT_COUNT = 4
SCRIPT_ROUND_COUNT = 12


def is_legacy(manifest: Manifest) -> bool:
    return "code" in manifest


def upgrade_manifest(manifest: Manifest) -> Manifest:
    """Add the entries that are missing. `code` holds a bytecode digest, which is "" without user code."""
    if not is_legacy(manifest):
        return manifest
    program = {"digest": None if any(manifest["code"].values()) else "", "constants": None, "environment": None}
    return {"program": program, "revisions": {}} | manifest


def matches_output_fingerprint(method: SweepMethod, manifest: Manifest) -> bool:
    """Whether scripted rounds at the grid's first and last points give the numbers in the manifest's `behaviour`.

    This detects an edit whose effect on stored shards is too small to distinguish from that of rounding.
    """
    match = method.model.get_extreme_matches()[0]
    first_values = method.grid.get_point_values(0, 1)
    last_values = method.grid.get_point_values(method.grid.size - 1, 1)
    point_values = {name: np.concatenate([values, last_values[name]]) for name, values in first_values.items()}
    with explain_tracing_errors():
        outputs = compile_function(_play_scripts_at_two_points, (match,), point_values)(point_values)
    actual = np.nan_to_num(outputs).ravel()
    expected = manifest.get("behaviour", ())
    return np.shape(expected) == actual.shape and np.allclose(expected, actual, rtol=1e-9, atol=1e-12)


def _play_scripts_at_two_points(match: Model, point_values: ParameterValues) -> jax.Array:
    return jax.vmap(lambda values: _play_scripts(parameter_names.assign_parameters(match, values).cast()), axis_size=2)(
        point_values
    )


def _play_scripts(match: Model) -> jax.Array:
    """The fingerprint that version 0.1.0 stored. A script is a fixed pseudorandom sequence of branches."""
    draw_sizes = np.array(get_draw_sizes(match), np.int32)
    random_bytes = hashlib.shake_128(b"jaxlearn").digest(SCRIPT_COUNT * SCRIPT_ROUND_COUNT * len(draw_sizes))
    scripts = np.frombuffer(random_bytes, np.uint8).reshape(SCRIPT_COUNT, SCRIPT_ROUND_COUNT, -1) % draw_sizes

    def play_round(state: State, branch: AnyArray) -> tuple[State, jax.Array]:
        event, probability = evaluate_branch(match, state, branch)
        return apply_increment(state, match.increment(state, event)), jnp.stack([probability, sum(event.payoffs)])

    def play_script(script: AnyArray) -> jax.Array:
        state, history = lax.scan(play_round, compute_initial_state(match), script)
        return jnp.concatenate([history.sum(0), *(policy[:2] for policy in match.policy(state)[:2])])

    return jax.vmap(play_script)(scripts)
