"""A rewritten step against the same function evaluated as written."""

from collections.abc import Callable

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxlearn as jl
from jaxlearn.compiler.row_cache import build_row_cache
from jaxlearn.compiler.tables import Samplers, TableStep
from jaxlearn.models.branches import pick_first_branch
from jaxlearn.models.greedy_changes import _is_update_local
from jaxlearn.runtime.fingerprint import compute_fingerprint
from jaxlearn.runtime.sampling import sample_categorical, sample_peaked

SHAPE = (6, 5)

# Each increment, and the number of indexed axes in each of its windows. `None` is a dense update.
INCREMENTS = {
    "entry": (lambda q, i, j, x: jnp.zeros_like(q).at[i, j].add(x), [2]),
    "set": (lambda q, i, j, x: q.at[i, j].set(x) - q, [2]),
    "row": (lambda q, i, j, x: jnp.zeros_like(q).at[i].set(x - q[i]), [1]),
    "column": (lambda q, i, j, x: jnp.zeros_like(q).at[:, j].add(x), [1]),
    "one-hot row": (lambda q, i, j, x: jnp.zeros_like(q).at[i].add(jax.nn.one_hot(j, 5) * (x - q[i])), [2]),
    "outer": (lambda q, i, j, x: 0.5 * jnp.outer(jax.nn.one_hot(i, 6), jax.nn.one_hot(j, 5)) * (x - q), [2]),
    "where": (lambda q, i, j, x: jnp.where((jnp.arange(6) == i)[:, None] & (np.arange(5) == j)[None], x, 0), [2]),
    "two entries": (lambda q, i, j, x: jnp.zeros_like(q).at[i, j].add(x).at[j, i].add(1), [2, 2]),
    "constant selector": (lambda q, i, j, x: jnp.zeros_like(q).at[i, j].add(jax.lax.select_n(1, x, -x)), [2]),
    "decay": (lambda q, i, j, x: (-q).at[i, j].add(x), None),
}


def make_step(increment):
    def step(carry, i, j, x):
        table = carry[0] + increment(carry[0], i, j, x)
        return table, jnp.stack([carry[0][i].argmax(), table[i].argmax(), carry[0][j].max(), (2 * table)[j, i]])

    return step


@pytest.mark.slow
@pytest.mark.parametrize("name", INCREMENTS)
def test_table_step_matches_plain_step_with_ties_nan_and_invalid_indices(name):
    increment, expected_windows = INCREMENTS[name]
    step = make_step(increment)
    generator = np.random.default_rng(0)
    inputs = (*generator.integers(-7, 8, (2, 300)), generator.integers(-2, 3, 300).astype(float))
    if name == "entry":
        inputs[2][250::10] = np.nan
    with jax.enable_x64(True):
        carry = (np.zeros(SHAPE), np.zeros(4))
        rewritten = TableStep(step, 30, carry, *(column[0] for column in inputs))

        def compare_step(state, row):
            caches, actual, expected = state
            actual, caches = rewritten(Samplers(sample_categorical, sample_peaked), caches, actual, *row)
            expected = step(expected, *row)
            return (caches, actual, expected), (actual, expected)

        caches = {index: build_row_cache(carry[index]) for index in rewritten.cached_leaves}
        _, (actual, expected) = jax.lax.scan(compare_step, (caches, carry, carry), inputs)
    jax.tree.map(np.testing.assert_array_equal, actual, expected)
    update = rewritten.updates.get(0)
    assert (update and [sum(map(bool, window)) for window in update.windows]) == expected_windows
    assert rewritten.cached_leaves == (() if name in ("column", "decay") else (0,))


@pytest.mark.parametrize(
    ("peak", "base"), [(0.6, 0.1), (1, 0), (0, 0.25), (0.2, 0.2), (1, 1e-300), (1, -0.0), (1, -1e-18)]
)
def test_sample_peaked_matches_inverse_transform(peak, base):
    words = np.random.default_rng(0).integers(2**32, size=(2, 2000), dtype=np.uint32)
    words[:, :2] = [0, 2**32 - 1]
    uniforms = words[0] * 2.0**-32 + (words[1] >> 12) * 2.0**-52 + 2.0**-53
    for index in (0, 2, 4):
        cumulative = np.cumsum(np.where(np.arange(5) == index, peak, base))
        with jax.enable_x64(True):
            samples = jax.vmap(sample_peaked, (None, None, None, None, 1))(5, index, peak, base, words)
        np.testing.assert_array_equal(samples, np.searchsorted(cumulative, uniforms * cumulative[-1], "right"))


class NextStateLearner(jl.Rule):
    """Changes the row of the next state, which a comparison in the visited state would miss."""

    def get_memory_length(self):
        return 1

    def init(self, seat):
        return jnp.zeros((seat.observed_state_count, seat.n_actions))

    def policy(self, values, seat):
        return jax.nn.softmax(values[seat.observed_state])

    def increment(self, values, obs, seat):
        return jnp.zeros_like(values).at[obs.next_observed_state, 1].add(1.0)


@pytest.mark.slow
def test_has_greedy_change_with_update_of_another_state_is_true():
    model = jl.Match(jl.games.chicken(), NextStateLearner()).cast().at_environment_state(jnp.int32(0))
    state = model.init()
    assert model.has_greedy_change(state, (state[0].at[3, 1].add(1), state[1]))
    assert not model.has_greedy_change(state, (state[0].at[3, 0].add(1), state[1]))


class RowReader(NextStateLearner):
    """Writes the visited state's row, and is greedy in `read_values(values, seat)`."""

    read_values: Callable = eqx.field(static=True)

    def policy(self, values, seat):
        return 0.9 * jax.nn.one_hot(self.read_values(values, seat).argmax(), 2) + 0.05

    def increment(self, values, obs, seat):
        return jnp.zeros_like(values).at[seat.observed_state, obs.action].add(obs.payoff)


@pytest.mark.parametrize(
    "read_values",
    [
        lambda values, seat: values[seat.observed_state] + values.mean(0),
        lambda values, seat: values[seat.observed_state] + values[0],
        lambda values, seat: values[seat.observed_state] + values[seat.observed_state // 2],
    ],
)
def test_has_greedy_change_with_read_of_another_state_is_true(read_values):
    model = jl.Match(jl.games.chicken(), RowReader(read_values)).cast().at_environment_state(jnp.int32(0))
    table = jnp.array([[2.0, 0], [0, 3], [0, 0], [0, 0]])
    next_table = table.at[0, 0].set(99)
    assert model.has_greedy_change((table, table), (next_table, table))


@pytest.mark.parametrize(
    "rule",
    [
        jl.rules.TabularQ(decay=0.01),
        jl.rules.TabularQ(memory=2, beta=1.0),
        RowReader(lambda values, seat: values[seat.observed_state]),
        RowReader(lambda values, seat: (-2 * values)[seat.observed_state]),
    ],
)
def test_rule_that_reads_and_writes_visited_row_is_local(rule):
    model = jl.Match(jl.games.chicken(), rule).cast().at_environment_state(jnp.int32(0))
    state = model.init()
    observation = model.make_observation(0, model.event(state, pick_first_branch))
    assert _is_update_local(rule, model.get_seat(0), observation, state[0])


def test_fingerprint_of_rule_with_memory_is_stable_and_follows_its_code(monkeypatch):
    model = jl.Match(jl.games.chicken(), NextStateLearner())
    fingerprint = compute_fingerprint(model)
    assert not fingerprint.opaque
    assert compute_fingerprint(model) == fingerprint
    monkeypatch.setattr(NextStateLearner, "policy", lambda self, values, seat: jax.nn.softmax(values[0]))
    assert compute_fingerprint(model) != fingerprint
