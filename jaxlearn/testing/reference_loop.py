"""Run a batch of cases in a plain Python loop over a rule's methods, in float64, and record every round.

The loop does not use the simulator's scalarizer or random numbers, so it is an independent reference for them.
"""

import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from jaxlearn.core.arrays import cast_floats, is_floating
from jaxlearn.core.distributions import Distribution
from jaxlearn.core.parameters import replace_fields, replace_rule_parameters
from jaxlearn.core.rule import Observation, Rule, Seat, State
from jaxlearn.core.types import AnyArray, ParameterValues, PyTree
from jaxlearn.models.model import apply_increment
from jaxlearn.runtime.compilation import UNOPTIMIZED_OPTIONS, compile_function
from jaxlearn.testing.cases import RunCase
from jaxlearn.testing.tracing import RuleSignature
from jaxlearn.testing.violations import ViolationCollector

STATE_GRADIENT_KEY = "the state"


class RoundSnapshot(NamedTuple):
    """The rule's outputs after one round, or before the first. `ReferenceLoop` adds a leading axis of cases.

    Attributes:
        state: The state after the round.
        policy: The policy in that state.
        logits: The logits in that state, or `None`.
        chance: The probabilities of the round's private draws, of shape (draws, branches), or `None`.
        branch_values: What each branch contributes to `obs.coin`, of shape (draws, branches, values), or `None`.
        gradients: The gradient of a weighted sum of the outputs, summed over the elements of each parameter, by name,
            and over those of the previous state, under `STATE_GRADIENT_KEY`. Only its finiteness matters.
    """

    state: State
    policy: AnyArray
    logits: AnyArray | None
    chance: AnyArray | None
    branch_values: AnyArray | None
    gradients: dict[str, AnyArray]


class RunHistory(NamedTuple):
    """The record of a batch of runs. `snapshots` has the leading axes (rounds + 1, cases), and begins at round 0."""

    snapshots: RoundSnapshot
    actions: Int[np.ndarray, "rounds cases players"]
    coins: Float[np.ndarray, "rounds cases values"] | None


class CaseInputs(NamedTuple):
    """The inputs of a run. Only the environment state in `seat` changes between rounds."""

    parameters: ParameterValues
    seat: Seat

    def advance(self, actions: Int[np.ndarray, "cases players"]) -> "CaseInputs":
        """The inputs of the round after one in which `actions` were played."""
        return self._replace(seat=_advance_seat(self.seat, tuple(actions.T)))


class ReferenceLoop:
    """A rule's initialization and round, compiled for a batch of `len(cases)` cases with one shape of game.

    With `check_gradients` the snapshots have gradients, unless differentiation fails, which is a violation.
    """

    def __init__(
        self,
        rule: Rule,
        signature: RuleSignature,
        cases: Sequence[RunCase],
        violations: ViolationCollector,
        check_gradients: bool,
    ) -> None:
        self.rule = rule
        self.signature = signature
        self._batch_size = len(cases)
        self._game_shape = cases[0].fixture.payoffs.shape
        if check_gradients:
            with violations.catch_exceptions("grad", "It cannot be differentiated, which fit and equilibria require"):
                self._compile_steps(cases, with_gradients=True)
                return
        self._compile_steps(cases, with_gradients=False)

    def _compile_steps(self, cases: Sequence[RunCase], with_gradients: bool) -> None:
        state, coin = self._make_zero_batch((self.signature.state, self.signature.coin))
        inputs = self.stack_inputs(cases)
        actions = np.zeros((self._batch_size, len(self._game_shape)), int)
        fixed_arguments = (self.rule, with_gradients)
        self._initialize = compile_function(
            _initialize_batch, fixed_arguments, state, inputs, options=UNOPTIMIZED_OPTIONS
        )
        self._play_round = compile_function(
            _play_batch_round, fixed_arguments, state, inputs, actions, coin, options=UNOPTIMIZED_OPTIONS
        )

    def _make_zero_batch(self, template: PyTree) -> PyTree:
        """A batch of 64-bit zeros for each leaf of `template`."""
        return jax.tree.map(
            lambda leaf: np.zeros((self._batch_size, *leaf.shape), float if leaf.dtype.kind == "f" else int), template
        )

    def pad_batch(self, tree: PyTree) -> PyTree:
        """Repeat the leading axis of each leaf cyclically up to the compiled batch size."""
        return jax.tree.map(lambda leaf: leaf[np.arange(self._batch_size) % len(leaf)], tree)

    def stack_inputs(self, cases: Sequence[RunCase]) -> CaseInputs:
        """The inputs of `cases`, stacked and padded to the compiled batch size."""
        return CaseInputs(*self.pad_batch(_stack_trees([(case.parameters, case.seat) for case in cases])))

    def initialize_runs(self, inputs: CaseInputs) -> RoundSnapshot:
        return self._initialize(self._make_zero_batch(self.signature.state), inputs)

    def play_round(
        self, state: State, inputs: CaseInputs, actions: Int[np.ndarray, "cases players"], coin: np.ndarray | None
    ) -> RoundSnapshot:
        return self._play_round(state, inputs, actions, coin)

    def sample_runs(self, cases: Sequence[RunCase], round_count: int) -> RunHistory:
        """Run each case, with player 0's actions and coins drawn from the rule's own probabilities."""
        generator = np.random.default_rng(0)
        inputs = self.stack_inputs(cases)
        actions = generator.integers(self._game_shape, size=(round_count, self._batch_size, len(self._game_shape)))
        has_constant_opponents = [not case.has_mixing_opponents for case in cases]
        actions[:, has_constant_opponents] = actions[0, has_constant_opponents]
        snapshots = [self.initialize_runs(inputs)]
        coins = []
        for round_actions in actions:
            round_actions[:, 0] = _sample_categorical(snapshots[-1].policy, generator)
            coins.append(self._sample_coin(snapshots[-1].state, inputs, round_actions, generator))
            snapshots.append(self.play_round(snapshots[-1].state, inputs, round_actions, coins[-1]))
            inputs = inputs.advance(round_actions)
        # Round 0 has no draw, so it gets uniform probabilities, which give all snapshots one structure.
        uniform_chance = jax.tree.map(lambda leaf: np.full_like(leaf, 1 / leaf.shape[-1]), snapshots[1].chance)
        snapshots[0] = snapshots[0]._replace(chance=uniform_chance, branch_values=snapshots[1].branch_values)
        return RunHistory(_stack_trees(snapshots), actions, _stack_trees(coins))

    def _sample_coin(
        self, state: State, inputs: CaseInputs, actions: np.ndarray, generator: np.random.Generator
    ) -> np.ndarray | None:
        """Draw `obs.coin`. Its distribution does not depend on the coin, so a round with a zero coin computes it."""
        if self.signature.coin is None:
            return None
        zero_coin = self._make_zero_batch(self.signature.coin)
        snapshot = self.play_round(state, inputs, actions, zero_coin)
        assert snapshot.chance is not None and snapshot.branch_values is not None
        branch_indices = _sample_categorical(snapshot.chance, generator)[..., None, None]
        return np.take_along_axis(np.asarray(snapshot.branch_values), branch_indices, 2).reshape(zero_coin.shape)

    def replay_policies(
        self, cases: Sequence[RunCase], actions: np.ndarray, coins: np.ndarray | None
    ) -> Float[np.ndarray, "rounds+1 cases actions"]:
        """The policies in runs of `cases` with the `actions` and `coins` of a `RunHistory`."""
        inputs = self.stack_inputs(cases)
        snapshots = [self.initialize_runs(inputs)]
        for round_index, round_actions in enumerate(actions):
            coin = None if coins is None else coins[round_index]
            snapshots.append(self.play_round(snapshots[-1].state, inputs, *self.pad_batch((round_actions, coin))))
            inputs = inputs.advance(self.pad_batch(round_actions))
        return np.stack([snapshot.policy for snapshot in snapshots])[:, : len(cases)]


def _initialize_run(rule: Rule, zero_state: State, seat: Seat) -> RoundSnapshot:
    """The snapshot of round 0, with the state cast to the dtypes of `zero_state`."""
    state = jax.tree.map(lambda leaf, zeros: jnp.asarray(leaf, zeros.dtype), rule.init(seat), zero_state)
    return RoundSnapshot(state, rule.policy(state, seat), rule.logits(state, seat), None, None, {})


def _play_round(
    rule: Rule, state: State, seat: Seat, actions: Int[Array, " players"], coin: jax.Array | None
) -> RoundSnapshot:
    """The snapshot after a round in which the rule is player 0."""
    chosen, *others = (jax.nn.one_hot(action, count) for action, count in zip(actions, seat.payoffs.shape))
    foregone = seat.payoffs[:, *actions[1:]]
    next_seat = _advance_seat(seat, tuple(actions))
    build_observation = functools.partial(
        Observation, chosen, foregone[actions[0]], foregone, tuple(others), next_observed_state=next_seat.observed_state
    )
    chance = rule.chance(state, build_observation(None), seat)
    state = apply_increment(state, rule.increment(state, build_observation(coin), seat))
    policy = rule.policy(state, next_seat)
    return RoundSnapshot(state, policy, rule.logits(state, next_seat), *_tabulate_branches(chance), {})


def _advance_seat(seat: Seat, actions: Sequence[AnyArray]) -> Seat:
    if seat.view is None:
        return seat
    zero = 0 * actions[0]
    state = seat.view.state.advance(actions, zero)._replace(is_first_round=zero)
    return replace_fields(seat, view=replace_fields(seat.view, state=state))


def _tabulate_branches(
    chance: jax.Array | tuple[Distribution, ...] | None,
) -> tuple[jax.Array | None, jax.Array | None]:
    """Convert the result of `Rule.chance` to the fields `chance` and `branch_values` of a snapshot."""
    if chance is None:
        return None, None
    if not isinstance(chance, tuple):
        return chance[None], jnp.eye(chance.size)[None]
    values, probabilities = zip(*(jax.vmap(draw.get_branch)(jnp.arange(draw.size)) for draw in chance))
    return jnp.stack(probabilities), jnp.stack(values)[..., None]


def _map_over_cases(
    step: Callable[..., RoundSnapshot],
    rule: Rule,
    with_gradients: bool,
    states: State,
    inputs: CaseInputs,
    *round_inputs: jax.Array | None,
) -> RoundSnapshot:
    """Evaluate `step(rule, state, seat, *round_inputs)` for each case, with that case's parameters in `rule`."""

    def evaluate_case(state: State, inputs: CaseInputs, *round_inputs: jax.Array | None) -> RoundSnapshot:
        def compute_snapshot(state: State, parameters: ParameterValues) -> RoundSnapshot:
            return step(cast_floats(replace_rule_parameters(rule, parameters)), state, inputs.seat, *round_inputs)

        if with_gradients:
            return _differentiate_snapshot(compute_snapshot, state, inputs.parameters)
        return compute_snapshot(state, inputs.parameters)

    return jax.vmap(evaluate_case)(states, inputs, *round_inputs)


_initialize_batch = functools.partial(_map_over_cases, _initialize_run)
_play_batch_round = functools.partial(_map_over_cases, _play_round)


def _differentiate_snapshot(
    compute_snapshot: Callable[[State, ParameterValues], RoundSnapshot], state: State, parameters: ParameterValues
) -> RoundSnapshot:
    """`compute_snapshot(state, parameters)` with its `gradients` filled in.

    Only reverse mode propagates a NaN from the unselected branch of a `jnp.where`, so forward mode would miss it.
    """

    def compute_weighted_sum(state: State, parameters: ParameterValues) -> tuple[jax.Array | int, RoundSnapshot]:
        snapshot = compute_snapshot(state, parameters)
        leaves = jax.tree.leaves((snapshot.state, snapshot.policy, snapshot.chance))
        vectors = [leaf.ravel() for leaf in leaves if is_floating(leaf)]
        # The weights are unequal, because the plain sum of a probability vector is constant.
        return sum((vector * np.sqrt(np.arange(2, vector.size + 2))).sum() for vector in vectors), snapshot

    compute_gradients = jax.grad(compute_weighted_sum, (0, 1), has_aux=True, allow_int=True)
    (state_gradient, parameter_gradients), snapshot = compute_gradients(state, parameters)
    state_total = sum((leaf.sum() for leaf in jax.tree.leaves(state_gradient) if is_floating(leaf)), jnp.zeros(()))
    return snapshot._replace(gradients={STATE_GRADIENT_KEY: state_total, **jax.tree.map(jnp.sum, parameter_gradients)})


def _stack_trees(trees: Sequence[PyTree]) -> PyTree:
    return jax.tree.map(lambda *leaves: np.array(leaves), *trees)


def _sample_categorical(probabilities: AnyArray, generator: np.random.Generator) -> np.ndarray:
    """Draw an index along the last axis by the Gumbel-max trick, which gives one even for invalid probabilities."""
    return np.argmax(np.nan_to_num(probabilities).clip(0, 1) / generator.exponential(size=probabilities.shape), -1)
