"""A change to any value that user code reads gives the new result, and unchanged code compiles once."""

import functools
import types

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit

import jaxlearn as jl
from jaxlearn.runtime import fingerprint
from jaxlearn.runtime.static_tree import StaticTree
from tests.examples import make_dilemma

GAME = jl.Game([[1, 0]])
SETTINGS = {"factor": 1.0}
FACTOR_LIST = [1.0]
FACTOR_ARRAY = np.ones(2000)
NESTED_TUPLE = ((1.0,),)
CONFIG_MODULE = types.ModuleType("config")
CONFIG_MODULE.factor = 1.0


def scale_by_keyword(value, *, factor=1.0):
    return factor * value


def scale_by_setting(value):
    return SETTINGS["factor"] * value


PARTIAL = functools.partial(scale_by_keyword, factor=1.0)
JITTED = jax.jit(scale_by_setting)
READERS = {
    "dict": lambda rule, x: scale_by_setting(x),
    "list": lambda rule, x: FACTOR_LIST[0] * x,
    "array": lambda rule, x: (FACTOR_ARRAY * x)[1000],
    "nested_tuple": lambda rule, x: NESTED_TUPLE[0][0] * x,
    "module_attribute": lambda rule, x: CONFIG_MODULE.factor * x,
    "class_attribute": lambda rule, x: rule.FACTOR * x,
    "partial": lambda rule, x: PARTIAL(x),
    "keyword_default": lambda rule, x: scale_by_keyword(x),
    "jitted_helper": lambda rule, x: JITTED(x),
    "cond_branch": lambda rule, x: jax.lax.cond(x > 0, scale_by_setting, jnp.zeros_like, x),
}


class ScaledCross(jl.Rule):
    """Cross learning on payoffs multiplied by a factor, which is read from `source`."""

    FACTOR = 1.0
    rate: float = jl.param(jl.UNIT, 0.1)
    source: str = "dict"

    def init(self, seat):
        return seat.start

    def policy(self, p, seat):
        return p

    def increment(self, p, obs, seat):
        return self.rate * READERS[self.source](self, obs.payoff) * (obs.chosen - p)


@pytest.fixture
def set_factor(monkeypatch):
    def set_all_sources(factor):
        monkeypatch.setitem(SETTINGS, "factor", factor)
        monkeypatch.setitem(globals(), "NESTED_TUPLE", ((factor,),))
        monkeypatch.setattr(CONFIG_MODULE, "factor", factor)
        monkeypatch.setattr(ScaledCross, "FACTOR", factor)
        monkeypatch.setitem(PARTIAL.keywords, "factor", factor)
        monkeypatch.setitem(scale_by_keyword.__kwdefaults__, "factor", factor)
        FACTOR_LIST[0] = FACTOR_ARRAY[1000] = factor

    return set_all_sources


@pytest.mark.parametrize("source", READERS)
def test_drift_uses_the_current_value_of_every_source(source, set_factor):
    model = jl.Match(GAME, ScaledCross(source=source))
    for factor in (1.0, 2.0):
        set_factor(factor)
        assert_allclose(jl.drift(model)[0][0], 0.1 * factor / 4)


@functools.cache
def read_two_round_choices():
    """Four subjects choose a and receive 1. Three of them then repeat it."""
    table = pd.DataFrame({"subject": np.repeat(range(4), 2), "round": [1, 2] * 4, "action": list("aaaaaaab")})
    return jl.read_choices(table.assign(payoff=1))


ENTRY_POINTS = {
    "simulate": (lambda model: jl.simulate(model, 1, 64).policy[0].max(), lambda k: 0.5 + 0.05 * k),
    "solve": (lambda model: jl.solve(model, 10).policy[0][0, -1, 0], expit),
    "traced_drift": (lambda model: jax.grad(lambda r: jl.drift(model.replace(rate=r))[0][0])(0.1), lambda k: k / 4),
    "equilibria": (lambda model: jl.equilibria(model, tries=4)[0].growth, lambda k: 0.1 * k),
    "log_likelihood": (
        lambda model: jl.log_likelihood(model.rules[0], read_two_round_choices())[0],
        lambda k: np.log(0.5 * (0.5 + 0.05 * k)),
    ),
    "fit": (
        lambda model: jl.fit(model.rules[0], read_two_round_choices(), bounds={"rate": (0, 0.6)}).parameters["rate"],
        lambda k: 0.5 / k,
    ),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", ENTRY_POINTS)
def test_entry_point_recompiles_only_after_user_state_changes(name, set_factor, compilations):
    compute, compute_expected = ENTRY_POINTS[name]
    model = jl.Match(GAME, ScaledCross())
    for factor in (1.0, 1.5):
        set_factor(factor)
        assert_allclose(compute(model), compute_expected(factor), rtol=1e-4)
    compilations.clear()
    compute(model)
    assert compilations == []


@pytest.mark.slow
def test_sweep_traces_the_branch_of_a_swept_optional_parameter(set_factor):
    class WithBonus(ScaledCross):
        bonus: float | None = jl.param(jl.UNIT, None)

        def increment(self, p, obs, seat):
            return (0 if self.bonus is None else scale_by_setting(self.bonus)) * (jnp.array([1, 0]) - p)

    for factor in (1.0, 2.0):
        set_factor(factor)
        result = jl.sweep(jl.Match(GAME, WithBonus()), {"bonus": [0.25]}, rounds=1, runs=1)
        assert_allclose(result["mean"].values.flat[0], 0.5 + 0.125 * factor)


def test_formula_is_traced_and_validated_again_after_a_change(set_factor):
    game = jl.Game.parametric(lambda prize: [[[scale_by_setting(prize)] * 2, [0.5] * 2], [[0] * 2] * 2], {"prize": 1})
    model = jl.Match(game, [jl.rules.Cross(0.5), jl.rules.Fixed()])
    keys = set()
    for factor in (0.5, 0.0):
        set_factor(factor)
        keys.add(StaticTree.split_leaves(model)[0])
        # With equal payoffs the policy is a martingale. With a payoff of 0 the first action is never reinforced.
        assert jl.long_run(model).mean[0][0] == pytest.approx(factor, abs=1e-5)
    assert len(keys) == 2
    set_factor(3.0)
    with pytest.raises(jl.InputError, match="Use a rate of at most 1/3"):
        jl.drift(model)


@jax.custom_jvp
def pass_through(value):
    return value


pass_through.defjvp(lambda primals, tangents: (primals[0], scale_by_setting(tangents[0])))


class CustomDerivative(ScaledCross):
    def increment(self, p, obs, seat):
        return pass_through(self.rate) * (obs.chosen - p)


class WithLogits(CustomDerivative):
    def increment(self, p, obs, seat):
        return 0 * p

    def logits(self, p, seat):
        return scale_by_setting(p)


class WithChance(ScaledCross):
    def chance(self, p, obs, seat):
        return jax.nn.softmax(scale_by_setting(p))

    def increment(self, p, obs, seat):
        return obs.coin - p


class ScaledGame(jl.Game):
    def sample_payoffs(self, means, pick):
        return tuple(map(scale_by_setting, means))


@pytest.mark.parametrize(
    "model",
    [
        jl.Match(GAME, CustomDerivative()),
        jl.Match(GAME, WithLogits()),
        jl.Match(GAME, WithChance()),
        jl.Match(GAME, jl.rules.Tremble(ScaledCross())),
        jl.Population(jl.games.chicken(), ScaledCross(), size=4),
        jl.Match(ScaledGame([[1, 0]]), jl.rules.Cross()),
        jl.Match(
            jl.games.changing(GAME, {5: jl.Game.parametric(lambda a: [[scale_by_setting(a), 0]], {"a": 1})}),
            jl.rules.Cross(),
        ),
        jl.Match(jl.Game.parametric(eqx.Partial(lambda a: [[scale_by_setting(a), 0]]), {"a": 1}), jl.rules.Cross()),
    ],
)
def test_key_changes_with_the_traced_program_and_not_with_parameters(model, set_factor):
    key = StaticTree.split_leaves(model)[0]
    assert StaticTree.split_leaves(model.replace(rate=0.2))[0] == key
    set_factor(2.0)
    assert StaticTree.split_leaves(model)[0] != key


def test_key_of_code_that_cannot_be_traced_is_never_reused():
    for tree in (ScaledCross(), (GAME, scale_by_setting)):
        assert StaticTree.split_leaves(tree)[0] != StaticTree.split_leaves(tree)[0]


def test_untraceable_rule_raises_and_untraceable_formula_uses_numpy():
    class Branching(ScaledCross):
        def increment(self, p, obs, seat):
            return p if obs.payoff > 0 else -p

    for analyze in (jl.drift, jl.solve, jl.equilibria):
        with pytest.raises(jl.InputError, match=r"Branching\.increment, at line \d+, cannot be compiled"):
            analyze(jl.Match(GAME, Branching()))
    game = jl.Game.parametric(lambda a: np.array([[[a, a], [0, 0]], [[a, 0], [a, 0]]]), {"a": 1})
    assert jl.long_run(jl.Match(game, jl.rules.Cross(0.5))).absorption["0", "0"] == pytest.approx(1)


def test_built_in_models_are_not_traced(monkeypatch):
    traces = []
    monkeypatch.setattr(fingerprint, "_fingerprint_call", lambda *arguments: traces.append(arguments))
    noisy_game = jl.games.with_noise(jl.games.public_goods(3), 1)
    for tree in (make_dilemma(), jl.Population(noisy_game, jl.rules.Tremble(jl.rules.EWA())), jl.rules.QLearning()):
        assert StaticTree.split_leaves(tree)[0] == StaticTree.split_leaves(tree)[0]
    assert traces == []


@pytest.mark.slow
def test_fit_with_rule_changed_after_fitting_raises_input_error(monkeypatch):
    class Scaled(jl.rules.QLearning):
        def increment(self, state, obs, seat):
            return SETTINGS["factor"] * super().increment(state, obs, seat)

    data = jl.simulate_choices(jl.Match(GAME, jl.rules.QLearning(0.3, 2)), 30, 4)
    fit = jl.fit(Scaled(beta=2), data, "rate")
    with monkeypatch.context() as patch:
        patch.setitem(SETTINGS, "factor", 0.5)
        calls = lambda: fit.table, fit.predict, lambda: fit.profile("rate"), fit.bootstrap
        for call in (*calls, lambda: jl.simulate_fitted(fit)):
            with pytest.raises(jl.InputError, match="has changed since it was fitted"):
                call()
    assert fit.table["rate_lower"].item() < fit.parameters["rate"]
