"""The game, the rules and the data that the tests of fitting share."""

import jaxlearn as jl

GAME = jl.games.prisoners_dilemma()
Q_LEARNING = jl.rules.QLearning(rate=0.3, beta=1.0)
BUSH_MOSTELLER = jl.rules.BushMosteller(rate=0.3, aspiration=1.5)
SUPERGAMES = {
    f"D{continuation}R{reward}": jl.games.prisoners_dilemma(50, reward, 25, 12)
    for continuation in (5, 75)
    for reward in (32, 40, 48)
}
"""The game of each treatment in dilemma_supergames.csv."""


def simulate_data(rule, subjects=400, rounds=100, **options):
    """Return simulated choices in `GAME`, read back from a DataFrame as real data would be."""
    data = jl.simulate_choices(jl.Match(GAME, rule), rounds, subjects, **options)
    return jl.read_choices(data.to_pandas(), game=GAME)


def to_indexed_frame(data):
    """Return choices in `GAME` in the form that `reference.compute_log_likelihoods` takes."""
    return data.to_pandas().replace({"C": "0", "D": "1"}).astype({"action": int, "opponent_action": int})
