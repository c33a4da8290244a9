"""Every catalogue rule and model type, for the tests of generated kernels."""

import jax
import jax.numpy as jnp
import networkx
import numpy as np

import jaxlearn as jl
from tests.examples import Optimist, make_random_game

DILEMMA = jl.games.prisoners_dilemma()
PRIOR_KEY = jax.random.key(0)
RULE = jl.rules.BushMosteller(0.3, 1.7)


class TabularLearner(jl.Rule):
    """Q-learning on the last round's outcome, with a table too large for registers and an integer in its state."""

    rate: float = jl.param(jl.UNIT, 0.2)

    def init(self, seat):
        return jnp.zeros((seat.payoffs.size, seat.n_actions)), 0

    def policy(self, state, seat):
        return jax.nn.softmax(3 * state[0][state[1]])

    def increment(self, state, obs, seat):
        table, row = state
        action = obs.chosen.argmax()
        next_row = action * seat.n_actions + obs.others[0].argmax()
        error = obs.payoff + 0.9 * table[next_row].max() - table[row, action]
        return jnp.zeros_like(table).at[row, action].set(self.rate * error), next_row - row


class RandomPrior(jl.Rule):
    """Counts in int32, on a prior that is drawn from a captured key."""

    def init(self, seat):
        return jax.random.randint(PRIOR_KEY, (seat.n_actions,), 1, 9, np.int32)

    def policy(self, counts, seat):
        return counts / counts.sum()

    def increment(self, counts, obs, seat):
        return obs.chosen.astype(np.int32)


class LinearSolver(Optimist):
    """A rule whose policy uses a primitive that has no lowering rule."""

    def policy(self, q, seat):
        return jax.nn.softmax(jnp.linalg.solve(jnp.diag(1 + q * q), q))


MODELS = {
    **{name: jl.Match(make_random_game(0, (3, 2)), create_rule()) for name, create_rule in jl.rules.CATALOGUE.items()},
    "tremble": jl.Match(DILEMMA, jl.rules.Tremble(RULE, 0.1)),
    "habituation": jl.Match(make_random_game(1, (3, 3)), jl.rules.BushMosteller(0.3, 0.5, None, "random", 0.1)),
    "user's rule": jl.Match(DILEMMA, Optimist()),
    "user's table": jl.Match(make_random_game(2, (4, 4)), TabularLearner()),
    "three players": jl.Match(jl.games.public_goods(3), jl.rules.FictitiousPlay(beta=2)),
    "10 actions": jl.Match(make_random_game(3, (10, 10)), jl.rules.BushMosteller(0.3, 0.5)),
    "100 actions": jl.Match(make_random_game(4, (100, 70)), [jl.rules.BushMosteller(0.3, 0.5), jl.rules.QLearning()]),
    "noise": jl.Match(jl.games.with_noise(DILEMMA, 0.5), jl.rules.QLearning()),
    "lotteries": jl.Match(jl.games.as_lotteries(make_random_game(5, (2, 2))), jl.rules.Cross()),
    "changing game": jl.Match(jl.games.changing(DILEMMA, {9: np.array(DILEMMA.payoffs)[:, ::-1]}), RULE),
    "10 agents": jl.Population(DILEMMA, RULE, 10),
    "integer state": jl.Population(DILEMMA, RandomPrior(), 5),
    "1,000 agents": jl.Population(DILEMMA, RULE, agents={"aspiration": np.linspace(0.5, 3.5, 1000)}),
    "everyone plays": jl.Population(make_random_game(6, (3, 2)), jl.rules.Cross(), (20, 35), matching="everyone"),
    "weighted graph": jl.Population(DILEMMA, RULE, matching=networkx.to_numpy_array(networkx.karate_club_graph())),
}
