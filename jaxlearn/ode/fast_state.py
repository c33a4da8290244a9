"""Detect fast state: entries of a rule's state that jump in every round, however slowly the rule learns.

The ODE evaluates the drift at the mean state. That is valid for state that takes small steps, and wrong for a memory
of the last actions, whose distribution matters. A large learning rate also gives large steps, so each test below must
hold with the rule's parameters scaled down and up, and with perturbed payoffs.

An environment state is fast too, and `models.averaging` averages over it. This module refuses the cases in which that
average is not valid.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxlearn.core.arrays import is_floating, is_traced
from jaxlearn.core.errors import InputError
from jaxlearn.core.parameters import replace_fields
from jaxlearn.core.types import PyTree
from jaxlearn.core.user_code import has_user_code
from jaxlearn.models.averaging import AveragedMatch
from jaxlearn.models.branches import evaluate_branch, get_draw_sizes
from jaxlearn.models.labels import strip_labels
from jaxlearn.models.markov_chain import compute_limiting_distribution
from jaxlearn.models.model import Model, apply_increment
from jaxlearn.models.validation.rule_outputs import compute_initial_state, format_rule_prefix
from jaxlearn.runtime.compilation import compile_function

PARAMETER_SCALES = (1, 1, 1e-3, 1e3)
PERTURBATION_SIZES = (0, 0.1, 0.1, 0.1)
"""One test case for each pair of scale and size. The first is the model itself."""
RUN_COUNT = 32
ROUND_COUNT = 16
SHARED_ROUND_COUNT = 3
"""Runs `2 i` and `2 i + 1` have the same events in this many final rounds, and independent events before."""
TOLERANCE = 1e-12


def require_slow_state(model: Model, has_band: bool = False) -> None:
    """Refuse a model whose fast state the ODE, or with `has_band` the Gaussian band, does not account for."""
    if model.environment is not None and has_band:
        raise InputError(
            "The Gaussian band does not support a StochasticGame or a rule with memory: it assumes independent rounds, "
            "but the environment state correlates them. Simulate to measure the spread."
        )
    if model.environment is None and not has_user_code(model.rules):
        return
    generator = np.random.default_rng(0)

    def replace_tracer(leaf: PyTree) -> PyTree:
        return generator.uniform(0.25, 0.75, leaf.shape) if is_traced(leaf) else leaf

    match = strip_labels(jax.tree.map(replace_tracer, model).get_extreme_matches()[0])
    if isinstance(match, AveragedMatch):
        _require_one_closed_class(match)
    if has_user_code(match.rules):
        _require_slow_rules(match, generator)


def _require_one_closed_class(match: AveragedMatch) -> None:
    """Refuse learners whose runs can enter different closed classes, since each class has an ODE of its own."""
    from scipy.sparse.csgraph import connected_components

    with jax.core.eval_context():
        state, transitions, limit = compile_function(_compute_initial_chain, (match,))()
    if not any(leaf.size for leaf in jax.tree.leaves(state)):
        return
    _, classes = connected_components(transitions > 0, connection="strong")
    is_leaving = ((transitions > 0) & (classes[:, None] != classes)).any(1)
    if (class_count := len(np.setdiff1d(classes[limit > 0], classes[is_leaving]))) > 1:
        raise InputError(
            f"Under the initial policies, the environment state can enter {class_count} closed classes (sets of states "
            "that are never left). Runs in different classes learn differently, so no one ODE describes them. Add "
            "exploration or errors, start in one class, or simulate."
        )


def _compute_initial_chain(match: AveragedMatch) -> tuple[PyTree, jax.Array, jax.Array]:
    """The initial learned state, and under it the environment's transition matrix and limiting distribution."""
    match = match.cast().at_round(1)
    state = compute_initial_state(match)
    chain = match.compute_chain(state)
    return state, chain.transitions, compute_limiting_distribution(*chain)


def _require_slow_rules(match: Model, generator: np.random.Generator) -> None:
    """Refuse a user-defined rule that has fast state. Built-in rules have none."""
    with jax.core.eval_context():
        simulate_states = compile_function(_simulate_states, (match,), *_make_case_inputs(match, 1, 0, generator))
        cases = [
            simulate_states(*_make_case_inputs(match, scale, size, generator))
            for scale, size in zip(PARAMETER_SCALES, PERTURBATION_SIZES)
        ]
    for player, (rule, *player_cases) in enumerate(zip(match.rules, *cases)):
        for leaf_cases in zip(*map(jax.tree.leaves, player_cases)):
            if has_user_code(rule) and _is_fast(np.array(leaf_cases, float)).any():
                raise InputError(
                    f"{format_rule_prefix(match, player)}'s state holds the last actions or payoffs: an entry jumps "
                    "from round to round at any learning rate. The ODE and its rest points would replace that entry "
                    "by its mean, which gives wrong results. Define get_memory_length and read seat.last_actions or "
                    "seat.observed_state, which the ODE averages over, or use simulate."
                )


def _make_case_inputs(match: Model, scale: float, size: float, generator: np.random.Generator) -> tuple[PyTree, PyTree]:
    """The floats of the game and the rules, each moved by up to `size` of the way to 0.5; the rules' then scaled."""

    def perturb_floats(tree: PyTree, factor: float) -> list[np.ndarray]:
        leaves = [np.asarray(leaf, np.float64) for leaf in jax.tree.leaves(tree) if is_floating(leaf)]
        return [np.asarray(factor * (x + size * generator.uniform(0.5, 1, x.shape) * (0.5 - x))) for x in leaves]

    return perturb_floats(match.game, 1), perturb_floats(match.rules, scale)


def _simulate_states(match: Model, game_floats: list[jax.Array], rule_floats: list[jax.Array]) -> PyTree:
    """The state after each round, over (round, run, ...), when every branch of a round is equally likely."""
    floats = iter(game_floats + rule_floats)
    game, rules = jax.tree.map(lambda leaf: next(floats) if is_floating(leaf) else leaf, (match.game, match.rules))
    match = replace_fields(match, game=game, rules=rules).cast()
    sizes = get_draw_sizes(match)
    branches = np.random.default_rng(0).integers(sizes, size=(ROUND_COUNT, RUN_COUNT, len(sizes)), dtype=np.int32)
    branches[-SHARED_ROUND_COUNT:, 1::2] = branches[-SHARED_ROUND_COUNT:, ::2]

    def play_round(state: PyTree, branch: jax.Array) -> tuple[PyTree, PyTree]:
        next_state = apply_increment(state, match.increment(state, evaluate_branch(match, state, branch)[0]))
        return next_state, next_state

    return jax.vmap(lambda run: lax.scan(play_round, compute_initial_state(match), run)[1], 1, 1)(jnp.asarray(branches))


def _is_fast(states: np.ndarray) -> np.ndarray:
    """Which entries are fast, given their values over (case, round, run, ...)."""
    axes = (0, 1, 2)
    with np.errstate(invalid="ignore"):
        lowest, highest = (reduce(states, axis=(1, 2), keepdims=True) for reduce in (np.min, np.max))
        tolerance = TOLERANCE * np.maximum(np.abs(lowest), np.abs(highest))
        steps = np.diff(states, axis=1)
        pair_gaps = np.abs(states[:, :, ::2] - states[:, :, 1::2])
        moves_both_ways = ((steps > tolerance).any(axis=1) & (steps < -tolerance).any(axis=1)).any(axis=(0, 1))

        # An update erases earlier differences, as in the last actions, or the payoff that each action last earned.
        is_updated = (np.abs(steps[:, -SHARED_ROUND_COUNT:]) > tolerance).any(axis=1, keepdims=True)
        is_pair_updated = is_updated[:, :, ::2] | is_updated[:, :, 1::2]
        was_unequal = pair_gaps[:, [-SHARED_ROUND_COUNT - 1]] > tolerance
        is_equal = pair_gaps[:, -1:] <= tolerance
        is_overwritten = (is_equal | ~is_pair_updated).all(axes) & (was_unequal & is_equal).any(axes)
        # Or the entry has only two values, as has an intended action that switches after a loss.
        is_binary = (np.minimum(states - lowest, highest - states) <= tolerance).all(axes)
    return moves_both_ways & (is_overwritten | is_binary)
