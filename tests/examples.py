"""Models and rules that many tests share."""

import jax
import jax.numpy as jnp
import numpy as np

import jaxlearn as jl


class Optimist(jl.Rule):
    """Q-learning with separate learning rates for positive and negative prediction errors."""

    gain: float = jl.param(jl.UNIT, 0.3)
    loss: float = jl.param(jl.UNIT, 0.1)
    beta: float = jl.param(jl.POSITIVE, 3.0)

    def init(self, seat):
        return jnp.zeros(seat.n_actions)

    def policy(self, values, seat):
        return jax.nn.softmax(self.beta * values)

    def increment(self, values, obs, seat):
        prediction_error = obs.chosen * (obs.payoff - values)
        return jnp.where(prediction_error > 0, self.gain, self.loss) * prediction_error


def make_dilemma(rate=0.5, aspiration=2.0, start=None):
    """Two Bush-Mosteller learners in the prisoner's dilemma: the reference system of Izquierdo et al. (2007)."""
    return jl.Match(jl.games.prisoners_dilemma(), jl.rules.BushMosteller(rate, aspiration), start)


def make_random_game(seed, shape, low=0.0, high=1.0):
    """A game with the action counts `shape` and independent payoffs that are uniform on `[low, high)`."""
    return jl.Game(np.random.default_rng(seed).uniform(low, high, (len(shape), *shape)))
