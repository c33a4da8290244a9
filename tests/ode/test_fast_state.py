"""The ODE is refused for state that holds the last actions, and not for large learning rates."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxlearn as jl
from jaxlearn.ode.system import build_system
from tests.examples import Optimist, make_random_game

GAME = jl.games.prisoners_dilemma()
MESSAGE = "state holds the last actions"


class WinStayLoseShift(jl.Rule):
    """The state is the one-hot last outcome."""

    error: float = jl.param(jl.UNIT, 0.01)

    def init(self, seat):
        return jnp.array([1.0, 0, 0, 0])

    def policy(self, outcome, seat):
        cooperation = self.error + (1 - 2 * self.error) * (outcome[0] + outcome[3])
        return jnp.stack([cooperation, 1 - cooperation])

    def increment(self, outcome, obs, seat):
        return jnp.outer(obs.chosen, obs.others[0]).ravel() - outcome


class SwitchAfterLoss(jl.Rule):
    """The state is the intended action, which is never overwritten: it switches."""

    aspiration: float = 2.0

    def init(self, seat):
        return jnp.array([1.0, 0])

    def policy(self, intention, seat):
        return 0.01 + 0.98 * intention

    def increment(self, intention, obs, seat):
        return (obs.payoff < self.aspiration) * (intention[::-1] - intention)


class StickyValues(Optimist):
    """Slowly learned values, and the last payoff."""

    def init(self, seat):
        return {"values": super().init(seat), "payoff": jnp.zeros(())}

    def policy(self, state, seat):
        return super().policy(state["values"] * state["payoff"], seat)

    def increment(self, state, obs, seat):
        return {"values": super().increment(state["values"], obs, seat), "payoff": obs.payoff - state["payoff"]}


class LastPayoffByAction(Optimist):
    """The state is the payoff that each action last earned, however long ago."""

    def increment(self, payoffs, obs, seat):
        return obs.chosen * (obs.payoff - payoffs)


class SubclassedCross(jl.rules.Cross):
    pass


class SubclassedFictitiousPlay(jl.rules.FictitiousPlay):
    pass


class ProjectedGradient(jl.Rule):
    step: float = jl.param(jl.POSITIVE, 5.0)

    def init(self, seat):
        return seat.start[0]

    def policy(self, p, seat):
        return jnp.stack([p, 1 - p])

    def increment(self, p, obs, seat):
        return jnp.clip(p + self.step * (obs.foregone[0] - obs.foregone[1]), 0, 1) - p


class SampleAverage(jl.Rule):
    """It has no parameters, a first step of 1, and its policy as part of its state."""

    def init(self, seat):
        return jnp.zeros(seat.n_actions), jnp.zeros(seat.n_actions), seat.start

    def policy(self, state, seat):
        return state[2]

    def increment(self, state, obs, seat):
        means, counts, policy = state
        change = obs.chosen * (obs.payoff - means) / (counts + 1)
        return change, obs.chosen, jax.nn.softmax(means + change) - policy


@pytest.mark.parametrize(
    "analyze",
    [
        jl.solve,
        jl.equilibria,
        lambda model: jl.sweep(model, {"error": [0.01, 0.1]}, method="ode"),
        lambda model: jl.sweep(model, {"error": [0.01, 0.1]}, method="equilibria"),
        lambda model: jax.grad(lambda error: jl.solve(model.replace(error=error)).policy[0].sum())(0.01),
        lambda model: jl.solve(jl.Population(model.game, model.rules, size=4)),
    ],
)
def test_ode_of_win_stay_lose_shift_is_refused(analyze):
    with pytest.raises(jl.InputError, match=f"Player 0: WinStayLoseShift's {MESSAGE}"):
        analyze(jl.Match(GAME, WinStayLoseShift()))


@pytest.mark.slow
def test_simulation_and_drift_of_win_stay_lose_shift_are_correct():
    model = jl.Match(GAME, WinStayLoseShift())
    assert jl.simulate(model, 50, 20_000, at=[50]).policy[0][..., 0].mean() == pytest.approx(0.9706, abs=0.004)
    np.testing.assert_allclose(jl.drift(model)[0], [0.99**2 - 1, 0.0099, 0.0099, 0.0001])


@pytest.mark.parametrize("rule", [SwitchAfterLoss(), jl.rules.Tremble(StickyValues(gain=0.001, loss=0.001))])
def test_other_forms_of_memory_are_refused(rule):
    with pytest.raises(jl.InputError, match=f"Player 1: .*{MESSAGE}"):
        jl.solve(jl.Match(GAME, [jl.rules.QLearning(rate=1), rule]))


def test_memory_of_each_actions_last_payoff_is_refused():
    with pytest.raises(jl.InputError, match=f"Player 0: LastPayoffByAction's {MESSAGE}"):
        jl.solve(jl.Match(make_random_game(0, (4, 4)), LastPayoffByAction()))


@pytest.mark.parametrize(
    ("game", "rules"),
    [
        (jl.Game.symmetric([[1, 0], [0, 1]]), [SubclassedCross(rate=1), SubclassedFictitiousPlay(rate=1)]),
        (jl.games.matching_pennies(), [ProjectedGradient(), SampleAverage()]),
        (make_random_game(0, (100, 2)), Optimist(gain=1, loss=1)),
    ],
)
def test_rules_with_large_steps_are_accepted(game, rules):
    assert build_system(jl.Match(game, rules)).action_counts == game.shape
