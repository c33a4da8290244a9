"""Convert the arguments `resume` and `deviation` to a checkpoint for each run."""

from collections.abc import Mapping

import jax
import jax.numpy as jnp
import numpy as np
from jax.interpreters import partial_eval

from jaxlearn.core.errors import InputError, truncate_repr, validate_integer
from jaxlearn.core.rule import State
from jaxlearn.core.times import MAX_ROUNDS
from jaxlearn.core.types import ParameterValues, PyTree
from jaxlearn.models import parameter_names
from jaxlearn.models.branches import pick_first_branch
from jaxlearn.models.match import Match
from jaxlearn.models.model import Model
from jaxlearn.models.paths import Paths, format_leaf_path
from jaxlearn.models.validation.rule_outputs import compute_initial_state, explain_tracing_errors, format_rule_prefix
from jaxlearn.runtime.batch import Checkpoint
from jaxlearn.simulation.run import BEST_RESPONSE, ResumedState

type Deviation = Mapping[int, object]
"""For some players, the action to play: a label or an index, an index for each run, or `"best_response"`."""


def require_recorded_state(name: str, paths: object) -> Paths:
    """Return the argument `name`, or raise `InputError` unless it holds simulated runs with their states."""
    if type(paths) is not Paths:
        raise InputError(f"{name} must be the result of simulate, not {truncate_repr(paths)}.")
    if paths.state is None:
        raise InputError(f"{name} needs each run's last state. Simulate with record='state'.")
    return paths


def make_checkpoints(model: Model, paths: Paths, deviation: Deviation | None, round_count: int) -> Checkpoint:
    """The checkpoints from which `model` continues `paths` for `round_count` rounds. Arrays lead with the runs."""
    layouts = [(m.game.shape, m.population_indices, m.steps_per_round, m.environment) for m in (paths.model, model)]
    if layouts[0] != layouts[1]:
        raise InputError(
            "resume needs a model with the same players, actions, populations, game states and memory as that of the "
            "runs. Derive it with paths.model.replace."
        )
    played_rounds = paths.count_played_rounds()
    if (int(played_rounds.max()) + round_count) * model.steps_per_round > MAX_ROUNDS:
        raise InputError(
            f"A resumed run has played {played_rounds.max():,} rounds, so rounds={round_count:,} would take it past "
            f"the limit of {MAX_ROUNDS:,} games."
        )
    with jax.enable_x64(True), explain_tracing_errors():
        state_shapes = jax.eval_shape(lambda: compute_initial_state(model.cast()))
        _require_effective_changes(model, paths.model, state_shapes)
    inputs = ResumedState(
        tuple(_select_last_state(model, paths, population, shapes) for population, shapes in enumerate(state_shapes)),
        None if paths.environment_state is None else paths.environment_state[:, -1],
        _validate_deviation(model, deviation, paths.runs),
    )
    return Checkpoint((played_rounds * model.steps_per_round).astype(np.uint32), inputs)


def _select_last_state(model: Model, paths: Paths, population: int, shapes: PyTree) -> State:
    """The recorded arrays that the state `shapes` of `population` needs, matched by their paths in the pytree."""
    assert paths.state is not None
    player = model.population_indices.index(population)
    arrays = {format_leaf_path(path): array for path, array in jax.tree.leaves_with_path(paths.state[player])}

    def select_array(path: jax.tree_util.KeyPath, aval: jax.ShapeDtypeStruct) -> np.ndarray:
        if not aval.size:
            return np.zeros((paths.runs, *aval.shape), aval.dtype)
        array = arrays.get(name := format_leaf_path(path))
        if array is None or array.shape[2:] != aval.shape:
            raise InputError(
                f"{format_rule_prefix(model, player)} needs a state array {name and name + ' '}of shape {aval.shape}, "
                "which the runs in resume do not have."
            )
        return array[:, -1]

    return jax.tree.map_with_path(select_array, shapes)


def _require_effective_changes(model: Model, previous_model: Model, state_shapes: PyTree) -> None:
    """Raise `InputError` for a parameter that differs from `previous_model`, but that no round reads."""
    previous_values = previous_model.parameters
    changed_values = {
        name: value
        for name, value in sorted(model.parameters.items())
        if value is not None and name in previous_values and not np.array_equal(value, previous_values[name])
    }
    if not changed_values:
        return

    def play_step(values: ParameterValues, state: State, index: jax.Array) -> PyTree:
        held = parameter_names.assign_parameters(model, values).cast()
        held = held.at_environment_state(None if model.environment is None else index)
        return held.play_step(state, held.init_matching_state(), index.astype(np.uint32), pick_first_branch)

    jaxpr = jax.make_jaxpr(play_step)(changed_values, state_shapes, jnp.int32(1)).jaxpr
    for name, is_used in zip(changed_values, partial_eval.dce_jaxpr(jaxpr, True)[1]):
        if not is_used:
            raise InputError(
                f"{name} differs from its value in resume, but it sets only the initial state or is unused, so the "
                "change would have no effect. For play without exploration or learning, wrap the rule in Greedy."
            )


def _validate_deviation(model: Model, deviation: Deviation | None, run_count: int) -> dict[int, np.ndarray]:
    """Each deviating player's action in each run: an index, or `BEST_RESPONSE`."""
    if deviation is None:
        return {}
    if not isinstance(deviation, Mapping):
        raise InputError(f"deviation must map players to actions, such as {{0: 3}}, not {truncate_repr(deviation)}.")
    if not isinstance(model, Match):
        raise InputError(f"deviation needs a Match, not a {type(model).__name__}.")
    game = model.game
    actions = {}
    for key, action in deviation.items():
        player = validate_integer("A player in deviation", key, 0, game.n_players - 1)
        if isinstance(action, str | int | np.integer):
            action = action if isinstance(action, str) else int(action)
            is_best_response = action == "best_response" and action not in game.actions[player]
            indices = np.full(run_count, BEST_RESPONSE if is_best_response else game.action_index(player, action))
        else:
            indices = np.asarray(action)
            action_count = game.shape[player]
            if indices.shape != (run_count,) or not np.isin(indices, np.arange(action_count)).all():
                raise InputError(
                    f"deviation[{player}] must be an action, 'best_response', or an index from 0 to {action_count - 1} "
                    f"for each of the {run_count:,} runs, not {truncate_repr(action)}."
                )
        actions[player] = indices.astype(np.int32)
    return actions
