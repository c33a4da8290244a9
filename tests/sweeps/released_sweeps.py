"""The sweeps in `released_stores`. To write them, run this file with jaxlearn 0.1.0 on the import path."""

from pathlib import Path

import jax
import jax.numpy as jnp

import jaxlearn as jl

DIRECTORY = Path(__file__).with_name("released_stores")
RATES = [0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8]


class Annealed(jl.Rule):
    """Q-learning whose rate is multiplied by `LATE_FACTOR` from round 20 on."""

    LATE_FACTOR = 0.5
    rate: float = jl.param(jl.UNIT, 0.3)

    def init(self, seat):
        return jnp.zeros(seat.n_actions), jnp.zeros(())

    def policy(self, state, seat):
        return jax.nn.softmax(state[0])

    def increment(self, state, obs, seat):
        values, round_count = state
        rate = self.rate * jnp.where(round_count >= 19, self.LATE_FACTOR, 1)
        return rate * obs.chosen * (obs.payoff - values), jnp.ones_like(round_count)


def run_sweep(name, **options):
    """The simulated sweeps over `RATES` are stored as 4 shards, of 4 points and 64 runs each."""
    game = jl.games.prisoners_dilemma()
    rule, grid, settings = {
        "built_in": (jl.rules.BushMosteller(aspiration=2), {"rate": RATES}, {"rounds": 40, "runs": 128}),
        "user_rule": (Annealed(), {"rate": RATES}, {"rounds": 40, "runs": 128}),
        "revised_rule": (jl.rules.ErevRoth(), {"forgetting": RATES}, {"rounds": 400, "runs": 128}),
        "revised_and_user_rules": ([jl.rules.ErevRoth(forgetting=0.1), Annealed()], {"rate": [0.1]}, {"runs": 2}),
        "user_rule_ode": (Annealed(), {"rate": [0.1, 0.2]}, {"rounds": 40, "method": "ode"}),
        "equilibria": (jl.rules.BushMosteller(aspiration=2), {"rate": [0.5]}, {"method": "equilibria"}),
    }[name]
    return jl.sweep(jl.Match(game, rule), grid, **settings | options)


if __name__ == "__main__":
    from jaxlearn.sweeps import sampled  # The module and the constant as named in 0.1.0.

    sampled.MOST_PIECE_STEPS = 1
    for name in ("built_in", "user_rule", "revised_rule", "revised_and_user_rules", "user_rule_ode", "equilibria"):
        run_sweep(name, out=DIRECTORY / name, **({"rounds": 7} if name == "equilibria" else {}))
        (DIRECTORY / name / "result.nc").unlink()
    for name in ("built_in", "user_rule"):
        for shard_number in (1, 3):
            (DIRECTORY / name / "pieces" / f"{shard_number:06d}.zip").unlink()
