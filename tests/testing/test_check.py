import itertools
import math
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import jaxlearn as jl
from jaxlearn.compiler import scalar_rules
from jaxlearn.rules import CATALOGUE, BushMosteller, Cross, FictitiousPlay, Fixed, QLearning, Tremble
from tests.examples import Optimist, make_random_game

# Both players have seats of one shape, so a check in this game compiles once.
GAME_3X3 = make_random_game(0, (3, 3))
GAME_2X2 = make_random_game(0, (2, 2))


@pytest.mark.slow
@pytest.mark.parametrize("name", CATALOGUE)
def test_check_rule_on_built_in_rule_passes(name):
    assert "keeps the contract" in str(jl.check_rule(CATALOGUE[name]()))


@pytest.mark.slow
@pytest.mark.parametrize(
    "rule",
    [
        BushMosteller(rate=0.5, aspiration=0.5, scale=1, redistribution="random"),
        Tremble(BushMosteller(aspiration=0.5, habituation=0.1), epsilon=0.05),
        QLearning(loss_rate=0.3),
        FictitiousPlay(rate=0.2, beta=2),
    ],
    ids=["random redistribution", "trembles and habituation", "two rates", "smooth fictitious play"],
)
def test_check_rule_with_optional_parameters_passes(rule):
    assert "keeps the contract" in str(jl.check_rule(rule, GAME_3X3))


@pytest.mark.slow
def test_check_rule_on_rule_that_ignores_start_passes_with_note():
    report = jl.check_rule(Optimist())
    assert report.notes == ("It never reads seat.start, so a model's start has no effect on it.",)
    assert len(str(report).splitlines()) == 8


def make_subclass(base=Optimist, **methods):
    """A subclass of `base` that overrides `methods`."""
    return type("Broken", (base,), methods)


def get_violations(rule, games=GAME_2X2, **options):
    """The numbered messages in the error of `check_rule`, each on one line."""
    with pytest.raises(jl.InputError, match=r"has \d faults?:") as error:
        jl.check_rule(rule, games, **options)
    return [" ".join(message.split()) for message in re.split(r"\n\d\. ", str(error.value))[1:]]


def assert_violations(messages, patterns):
    assert len(messages) == len(patterns), messages
    for pattern in patterns:
        assert any(re.search(pattern, message) for message in messages), (pattern, messages)


CALL_COUNTER = itertools.count()
LEAKED_VALUES = []


def assign_array_entry(self, q, obs, seat):
    q[0] = obs.payoff
    return q


def assign_rule_field(self, q, obs, seat):
    self.gain = 0.5
    return q


def mutate_state(self, state, obs, seat):
    state["q"] += obs.chosen
    return state


@pytest.mark.slow
@pytest.mark.parametrize(
    ("methods", "patterns"),
    [
        (
            {
                "policy": lambda self, q, seat: np.exp(q) / np.exp(q).sum(),
                "increment": lambda self, q, obs, seat: q if obs.payoff > 0 else -q,
                "kinks": lambda self, seat: {"gian": np.zeros(1)},
                "check": lambda self, seat: seat.missing,
            },
            [
                r"policy .* to NumPy.* test_check\.py, line \d+: .*np\.exp",
                "increment .* branches in Python",
                "kinks names 'gian'",
                "check may raise only ValueError.*AttributeError",
            ],
        ),
        ({"init": lambda self, seat: jnp.zeros(2) * math.exp(self.beta)}, ["init .* into a Python number"]),
        ({"init": lambda self, seat: jnp.zeros(2, complex)}, ["init must return real numbers"]),
        ({"policy": lambda self, q, seat: q[0]}, [r"policy must return .* shape \(2,\), not \(\)"]),
        ({"policy": lambda self, q, seat: q == q.max()}, ["policy must return floats, not bool"]),
        ({"policy": lambda self, q, seat: None}, ["policy must return .* not None"]),
        ({"increment": lambda self, q, obs, seat: obs.payoff}, [r"shape of the state, \(2,\), not \(\)"]),
        ({"increment": lambda self, q, obs, seat: q * next(CALL_COUNTER)}, ["increment differs between two calls"]),
        ({"increment": lambda self, q, obs, seat: q * np.random.default_rng().random(2)}, ["own random numbers"]),
        ({"increment": lambda self, q, obs, seat: jax.random.normal(jax.random.key(0), (2,))}, ["uses jax.random"]),
        (
            {"increment": lambda self, q, obs, seat: LEAKED_VALUES.append(obs.payoff) or q},
            ["keeps a value outside the state"],
        ),
        ({"increment": assign_array_entry}, ["assigns to an entry"]),
        ({"increment": assign_rule_field}, ["assigns to the rule"]),
        (
            {"init": lambda self, seat: {"q": seat.start}, "increment": mutate_state},
            ["increment changes the rule or its arguments in place", "policy fails under jit: TypeError"],
        ),
        ({"chance": lambda self, q, obs, seat: self.gain}, ["chance must return one flat array"]),
        ({"state_domain": lambda self: (jl.SIMPLEX, jl.REAL)}, ["state_domain does not match the state"]),
    ],
)
def test_check_rule_with_invalid_method_reports_tracing_violation(methods, patterns):
    assert_violations(get_violations(make_subclass(**methods)()), patterns)


def compute_unstable_softmax(self, q, seat):
    return jnp.exp(self.beta * q) / jnp.exp(self.beta * q).sum()


def halve_in_while_loop(self, q, obs, seat):
    return obs.chosen * lax.while_loop(lambda x: x > 0.1, lambda x: x / 2, self.gain)


@pytest.fixture
def skip_simulator(monkeypatch):
    """Skip the comparison with the simulator, which takes most of the time."""
    monkeypatch.setattr("jaxlearn.testing.check.check_simulator_agreement", lambda *arguments: None)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("base", "methods", "patterns"),
    [
        (Optimist, {"policy": lambda self, q, seat: jnp.exp(q)}, [r"policy gives \[1, 1\] before the first round"]),
        (Optimist, {"increment": lambda self, q, obs, seat: q + obs.chosen}, ["has grown to .* not the next state"]),
        (Optimist, {"state_domain": lambda self: jl.Interval(0, 0.1)}, [r"leaves its domain.* \[0, 0\.1\]"]),
        (Optimist, {"logits": lambda self, q, seat: q}, ["softmax is not the policy"]),
        (Optimist, {"chance": lambda self, q, obs, seat: jnp.array([0.5, 0.6])}, [r"chance gives \[0\.5, 0\.6\]"]),
        (
            Optimist,
            {"policy": lambda self, q, seat: jax.nn.one_hot(q.argmax(), 2), "increment": halve_in_while_loop},
            ["depends on the order of the actions", "cannot be differentiated.* loop of unknown length"],
        ),
        (
            Optimist,
            {"increment": lambda self, q, obs, seat: obs.chosen * jnp.where(q > 0, jnp.sqrt(q) - q, 0.1)},
            ["gradient with respect to the state is nan after round 1"],
        ),
        (
            Cross,
            {"increment": lambda self, p, obs, seat: 0 * jnp.log(p)},
            [r"state is .*nan.* from the start \[1, 0\]"],
        ),
    ],
)
def test_check_rule_with_invalid_values_reports_run_violation(skip_simulator, base, methods, patterns):
    assert_violations(get_violations(make_subclass(base, **methods)()), patterns)


@pytest.mark.slow
def test_check_rule_with_violation_at_bound_names_parameter_unless_skipped(skip_simulator):
    rule = make_subclass(policy=compute_unstable_softmax)()
    assert_violations(
        get_violations(rule, skip="gradients"), ["policy gives .*nan.* with beta=1003.* narrow their domains"]
    )
    assert "edges" not in str(jl.check_rule(rule, GAME_2X2, skip=["edges", "gradients"]))


@pytest.mark.slow
def test_check_rule_with_wrong_lowering_rule_reports_divergence(monkeypatch):
    monkeypatch.setitem(scalar_rules.SCALAR_RULES, "rev", lambda result, params, operand: operand)
    rule = make_subclass(increment=lambda self, q, obs, seat: self.gain * obs.chosen[::-1])()
    assert_violations(get_violations(rule, skip="gradients"), ["simulator and a plain loop .* diverge in round 1"])


def test_check_rule_with_integer_state_notes_rejected_seat_and_slow_operation(skip_simulator):
    rule = make_subclass(
        Fixed,
        init=lambda self, seat: {"rounds": 0, "sorted": jnp.zeros(2)},
        increment=lambda self, state, obs, seat: {"rounds": 1, "sorted": jnp.sort(obs.foregone)},
    )([0.7, 0.3])
    notes = " ".join(jl.check_rule(rule, make_random_game(0, (3, 2))).notes)
    assert "no scalar form for sort" in notes and "rejected 1 of the seats. For player 0 of a 3×2 game" in notes


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"rule": Optimist}, "is a class"),
        ({"rule": Fixed([0.25] * 4)}, "rejects every game.*4 probabilities"),
        ({"rule": Optimist(), "games": "chicken"}, "must be a Game"),
        ({"rule": Optimist(), "games": []}, "games is empty"),
        ({"rule": Optimist(), "skip": "label"}, "Did you mean 'labels'"),
    ],
)
def test_check_rule_with_invalid_arguments_raises_error_naming_cause(arguments, cause):
    with pytest.raises(jl.InputError, match=cause):
        jl.check_rule(**arguments)


@pytest.mark.slow
def test_check_rule_after_edit_of_captured_value_uses_new_value(skip_simulator):
    total = [1.0]
    rule = make_subclass(policy=lambda self, q, seat: total[0] * jax.nn.softmax(q))()
    skip = ["edges", "gradients", "labels"]
    assert "keeps the contract" in str(jl.check_rule(rule, GAME_2X2, skip=skip))
    total[0] = 2.0
    assert_violations(get_violations(rule, skip=skip), [r"policy gives \[1, 1\]"])
