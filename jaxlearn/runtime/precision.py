"""Choose between float32 with 32-bit draws and float64 with 52-bit draws, by evaluating the model's first round.

For catalogue rules, `jaxlearn.rules.rounding` adds bounds on the error of later rounds. The choice does not depend on
the number of runs, so that run `i` is the same in every job.

A model with an environment gets float64. Its first round shows one state of many, and in float32 the entries of a
discounted table round to ties, which change greedy actions.
"""

import math
from contextlib import AbstractContextManager
from typing import Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from jaxlearn.core.domains import REAL
from jaxlearn.core.errors import InputError, make_unknown_name_error
from jaxlearn.core.types import AnyArray, ParameterValues, PyTree
from jaxlearn.models import parameter_names
from jaxlearn.models.branches import evaluate_branch, get_draw_sizes
from jaxlearn.models.grid import Grid
from jaxlearn.models.model import Model, apply_increment
from jaxlearn.models.validation.rule_outputs import compute_initial_state, explain_tracing_errors, format_rule_prefix
from jaxlearn.rules.rounding import requires_float64
from jaxlearn.runtime.compilation import build_once, compile_function
from jaxlearn.runtime.resources import get_core_count, require_memory
from jaxlearn.runtime.static_tree import StaticTree

MIN_FLOAT32_INCREMENT = 1e-4
"""The smallest increment, relative to the state. Float32 rounds one of this size by up to 0.06%."""
NEGLIGIBLE_TOTAL_CHANGE = 1e-7
"""Increments are ignored if their sum over all rounds, relative to the state, is below this."""
MAX_UNDAMPED_ROUNDS = 2**14
"""The most rounds in float32 for a state in which rounding errors accumulate without decay."""
MAX_FLOAT32_ROUNDS = 2**20
"""A 32-bit draw has an error of up to 2**-33 in probability, which over this many rounds sums to 1e-4."""
MIN_FLOAT32_PROBABILITY = 1e-6
"""The smallest nonzero probability or bounded parameter."""
MAX_FLOAT32_MAGNITUDE = 1e9
MAX_PAYOFF_OFFSET_RATIO = 100
"""Payoffs whose magnitude is this many times their range lose two of float32's seven digits."""

MAX_BRANCH_COUNT = 256
"""A round with more branches is checked on a random sample of this size."""
BRANCH_BATCH_SIZE = 2**13
"""The (grid point, branch) pairs that one call checks."""
MAX_CHECKED_ENTRY_COUNT = 2**20
"""With an environment, the entries of the state over all those pairs."""
MAX_POINT_ENTRY_COUNT = 2**14
"""The same, over the branches of one point."""
POLICY_TOLERANCE = 1e-6
STATE_COPY_COUNT = 8
"""The copies of a run's state that a thread holds in a call: its initial value, inputs, outputs and temporaries."""

PrecisionOption = Literal["auto", "single", "double"]


class Precision(NamedTuple):
    """A floating-point `dtype`, and the number of 32-bit random words in a draw."""

    name: str
    dtype: type
    word_count: int

    def use_as_default(self) -> AbstractContextManager[object]:
        """A context in which `dtype` is JAX's default floating-point dtype."""
        return jax.enable_x64(self.dtype is np.float64)


SINGLE = Precision("single", np.float32, 1)
DOUBLE = Precision("double", np.float64, 2)


def choose_precision(option: PrecisionOption, model: Model, grid: Grid, round_count: int) -> Precision:
    """The one precision for `round_count` rounds at all points of `grid`.

    Raises:
        InputError: If a rule gives an invalid state or policy in its first round, whatever the `option`, or if
            the tables of a model with an environment do not fit in memory.
    """
    precisions = {"auto": None, "single": SINGLE, "double": DOUBLE}
    if option not in precisions:
        raise make_unknown_name_error("precision", option, precisions)
    update_count = math.ceil(round_count * model.max_play_probability)
    # A list, not a generator, so that every sample is validated.
    needs_float64 = [_needs_float64(sample, grid, update_count) for sample in model.get_extreme_matches()]
    return precisions[option] or (DOUBLE if any(needs_float64) or update_count > MAX_FLOAT32_ROUNDS else SINGLE)


def _needs_float64(model: Model, grid: Grid, round_count: int) -> bool:
    """Whether float32 is too coarse at any point of `grid`. This also validates the first round at each point."""
    static_model, dynamic_leaves = StaticTree.split_leaves(model)
    needs_float64 = model.environment is not None or _has_extreme_parameter(model, grid)
    with jax.enable_x64(True), explain_tracing_errors():
        entry_count = build_once(_count_table_entries, static_model)
        require_memory(
            8 * entry_count * STATE_COPY_COUNT * get_core_count(),
            f"Simulating a learned state of {entry_count:,} numbers on {get_core_count()} core(s)",
            "Use a shorter memory, or fewer actions or players.",
        )
        branch_count = len(build_once(_select_branches, static_model))
        pair_count = min(BRANCH_BATCH_SIZE, MAX_CHECKED_ENTRY_COUNT // entry_count)
        point_count = max(pair_count // max(branch_count, 8), 1) if grid.axes else 1
        check_points = None
        for first_point in range(0, grid.size, point_count):
            arguments = (dynamic_leaves, grid.get_point_values(first_point, point_count), np.float64(round_count))
            check_points = check_points or compile_function(_check_points, (static_model, point_count), *arguments)
            is_too_coarse, is_valid = check_points(*arguments)
            if not is_valid.all():
                point, player = np.argwhere(~is_valid)[0]
                raise InputError(
                    f"{grid.format_point_prefix(first_point + point)}{format_rule_prefix(model, player)} "
                    "gives an invalid state or policy in "
                    "its first round: its state must be finite, and its policy must be non-negative and sum to 1."
                )
            needs_float64 |= bool(is_too_coarse.any())
    return needs_float64


def _has_extreme_parameter(model: Model, grid: Grid) -> bool:
    for full_name, (domain, value) in parameter_names.get_parameters(model).items():
        values = grid.columns[full_name][1] if full_name in grid.columns else value
        if values is None:
            continue
        magnitudes = np.abs(values)
        is_tiny = (magnitudes > 0) & (magnitudes < MIN_FLOAT32_PROBABILITY)
        if np.any(magnitudes > MAX_FLOAT32_MAGNITUDE) or (domain != REAL and np.any(is_tiny)):
            return True
    return False


def _count_table_entries(static_model: StaticTree) -> int:
    """The entries of the learned state of a model with an environment, and otherwise 1. Nothing is allocated."""
    if static_model.join_leaves(static_model.dynamic_shapes).environment is None:
        return 1
    state = jax.eval_shape(lambda leaves: static_model.join_leaves(leaves).cast().init(), static_model.dynamic_shapes)
    return max(sum(leaf.size for leaf in jax.tree.leaves(state)), 1)


def _select_branches(static_model: StaticTree) -> Int[np.ndarray, "branches draws"]:
    """The value of each random draw, on all branches of a round or on a fixed sample of them."""
    draw_sizes: list[int] = []
    jax.eval_shape(
        lambda leaves: draw_sizes.extend(get_draw_sizes(static_model.join_leaves(leaves))), static_model.dynamic_shapes
    )
    entry_count = build_once(_count_table_entries, static_model)
    max_count = min(MAX_BRANCH_COUNT, math.ceil(MAX_POINT_ENTRY_COUNT / entry_count))
    if math.prod(draw_sizes) <= max_count:
        return np.array(list(np.ndindex(*draw_sizes)), np.int32)
    return np.random.default_rng(0).integers(draw_sizes, size=(max_count, len(draw_sizes)), dtype=np.int32)


def _check_points(
    static_model: StaticTree,
    point_count: int,
    dynamic_leaves: list[jax.Array],
    point_values: ParameterValues,
    round_count: jax.Array,
) -> tuple[Bool[Array, " points"], Bool[Array, "points players"]]:
    """`_check_first_round` at each of `point_count` grid points."""
    branches = build_once(_select_branches, static_model)

    def check_point(values: ParameterValues) -> tuple[jax.Array, jax.Array]:
        model = parameter_names.assign_parameters(static_model.join_leaves(dynamic_leaves), values).cast()
        return _check_first_round(model, branches, round_count)

    return jax.vmap(check_point, axis_size=point_count)(point_values)


def _check_first_round(
    model: Model, branches: np.ndarray, round_count: jax.Array
) -> tuple[Bool[Array, ""], Bool[Array, " players"]]:
    """Whether float32 is too coarse, and whether each player's state and policy are valid on all `branches`."""
    initial_state = compute_initial_state(model)

    def apply_event_twice(branch: AnyArray) -> tuple[jax.Array, jax.Array, jax.Array]:
        event, probability = evaluate_branch(model, initial_state, branch)
        increment = model.increment(initial_state, event)
        next_state = apply_increment(initial_state, increment)
        is_valid = [
            _is_valid_policy(initial_policy)
            & (~(probability > 0) | (_is_valid_policy(next_policy) & jnp.isfinite(_ravel_floats(state)).all()))
            for initial_policy, next_policy, state in zip(
                model.policy(initial_state), model.policy(next_state), next_state
            )
        ]
        first_increment = _ravel_floats(increment, initial_state)
        second_increment = _ravel_floats(model.increment(next_state, event), initial_state)
        return first_increment, second_increment, jnp.stack(is_valid)

    first_increments, second_increments, is_valid = jax.vmap(apply_event_twice)(branches)
    state_magnitudes = jnp.abs(_ravel_floats(initial_state))[None]
    increment_magnitudes = jnp.abs(first_increments)
    is_changing = increment_magnitudes * round_count > NEGLIGIBLE_TOTAL_CHANGE * state_magnitudes
    has_small_increment = is_changing.any(0) & (increment_magnitudes < MIN_FLOAT32_INCREMENT * state_magnitudes).all(0)
    # If the same event gives the same increment again, the update does not contract, so rounding errors do not decay.
    is_undamped = jnp.abs(second_increments - first_increments) < MIN_FLOAT32_INCREMENT * increment_magnitudes
    accumulates_error = (is_changing & is_undamped).any() & (round_count > MAX_UNDAMPED_ROUNDS)
    probabilities = jnp.concatenate(model.policy(initial_state))
    has_rare_action = ((probabilities > 0) & (probabilities < MIN_FLOAT32_PROBABILITY)).any()
    payoffs = jnp.array(model.game.all_payoffs)
    is_too_coarse = has_small_increment.any() | accumulates_error | has_rare_action | _is_ill_scaled(payoffs)
    for player, rule in enumerate(model.rules):
        is_too_coarse |= requires_float64(rule, model.get_seat(player), payoffs[:, player], round_count)
    return is_too_coarse, is_valid.all(0)


def _ravel_floats(tree: PyTree, template: PyTree = None) -> jax.Array:
    """Concatenate the leaves of `tree` whose counterparts in `template`, by default `tree`, are floating-point."""
    pairs = zip(jax.tree.leaves(tree), jax.tree.leaves(tree if template is None else template))
    vectors = [jnp.ravel(leaf).astype(float) for leaf, template_leaf in pairs if template_leaf.dtype.kind == "f"]
    return jnp.concatenate([jnp.zeros(0), *vectors])


def _is_valid_policy(policy: Float[Array, " actions"]) -> jax.Array:
    return (policy >= -POLICY_TOLERANCE).all() & (jnp.abs(policy.sum() - 1) <= POLICY_TOLERANCE)


def _is_ill_scaled(payoffs: Float[Array, "tables players *actions"]) -> jax.Array:
    """Whether any player's payoffs in any table are very large, very small, or far from 0 relative to their range."""
    rows = payoffs.reshape(math.prod(payoffs.shape[:2]), -1)
    minima = rows.min(1)
    maxima = rows.max(1)
    magnitudes = jnp.maximum(maxima, -minima)
    has_large_offset = magnitudes > MAX_PAYOFF_OFFSET_RATIO * (maxima - minima)
    is_extreme = (magnitudes > MAX_FLOAT32_MAGNITUDE) | (magnitudes < 1 / MAX_FLOAT32_MAGNITUDE)
    return ((magnitudes > 0) & (has_large_offset | is_extreme)).any()
