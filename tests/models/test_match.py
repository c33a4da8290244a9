"""A match's round, parameter names and validation."""

import pickle

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxlearn as jl
from jaxlearn.models.branches import evaluate_branch
from jaxlearn.rules import BushMosteller, Cross, Fixed, Tremble
from tests.examples import make_dilemma, make_random_game

GAME = jl.games.prisoners_dilemma()


@pytest.mark.slow
def test_make_observation_with_three_players_uses_the_players_own_axes():
    game = make_random_game(0, (2, 3, 4))
    model = jl.Match(game, Cross()).cast()
    event, probability = evaluate_branch(model, model.init(), jnp.array([1, 0, 3]))
    observation = model.make_observation(1, event)
    assert probability == pytest.approx(1 / 24)
    assert observation.chosen.tolist() == [1, 0, 0]
    assert [other.tolist() for other in observation.others] == [[0, 1], [0, 0, 0, 1]]
    np.testing.assert_allclose(observation.payoff, game.payoffs[1][1, 0, 3], rtol=1e-6)
    np.testing.assert_allclose(observation.foregone, game.payoffs[1][1, :, 3], rtol=1e-6)
    assert model.get_seat(2).payoffs[3, 1, 0] == pytest.approx(game.payoffs[2][1, 0, 3])


def test_replace_with_short_player_and_game_names_sets_each_parameter():
    model = jl.Match(GAME, [Tremble(BushMosteller()), Cross()])
    changed = model.replace({"1.rate": 0.125, "game.reward": 3.5, "0.start": 0.9}, rate=0.25, epsilon=0.2)
    assert (changed.rules[0].rule.rate, changed.rules[0].epsilon, changed.rules[1].rate) == (0.25, 0.2, 0.125)
    assert changed.game.payoffs[1][0, 0] == 3.5
    np.testing.assert_allclose(changed.start, [[0.9, 0.1], [0.5, 0.5]])
    assert model.rules[1].rate == 0.1


def test_increment_under_jit_vmap_and_grad_gives_exact_gradients():
    def compute_increment(rate, reward):
        model = jl.Match(jl.games.prisoners_dilemma(reward=reward), BushMosteller(rate, 2)).cast()
        return model.increment(model.init(), evaluate_branch(model, model.init(), jnp.array([0, 0]))[0])[0][0]

    gradients = jax.jit(jax.vmap(jax.grad(compute_increment, (0, 1)), (0, None)))(jnp.array([0.5, 1.0]), 3.0)
    np.testing.assert_allclose(gradients, [[0.25, 0.25], [0.125, 0.25]])


def test_match_after_pickle_round_trip_is_equal():
    model = jl.Match(jl.games.public_goods(3), Tremble(Cross()))
    assert eqx.tree_equal(pickle.loads(pickle.dumps(model)), model)


@pytest.mark.parametrize(
    ("make_model", "message"),
    [
        (lambda: make_dilemma(start=[[0, 0], None]), r"Player 0's start must be .* sum to 1, not \[0.0, 0.0\]"),
        (lambda: make_dilemma(start=[None, [0.7, 0.7]]), "Player 1's start"),
        (lambda: make_dilemma(start=[[1.2, -0.2], None]), "non-negative"),
        (lambda: make_dilemma(start=[[np.nan, 1], None]), "non-negative"),
        (lambda: make_dilemma(start=[0.5, 0.5]), "for each of 2 players"),
        (lambda: make_dilemma(start=[[0.2, 0.3, 0.5], None]), "3 probabilities for 2 actions"),
        (lambda: jl.Match(GAME, Cross(0.5)), "at most 1/4, or rescale by dividing the payoffs by 4"),
        (lambda: jl.Match(jl.games.matching_pennies(), Cross()), r"Rescale the payoffs to \(payoff \+ 1\) / 2"),
        (lambda: jl.Match(GAME, BushMosteller(1, 0, 1)), "scale of at least 4"),
        (lambda: jl.Match(GAME, [Cross(), Fixed([1])]), "Player 1: Fixed has 1 probabilities for 2 actions"),
        (lambda: jl.Match(GAME, [Cross()] * 3), r"3 rule\(s\) for 2 players"),
        (lambda: jl.Match(GAME, Cross), r"Cross\(\)"),
        (lambda: jl.Match("chicken", Cross()), "must be a Game"),
        (lambda: BushMosteller(rate=1.5), r"rate must be a finite number in \[0, 1\], not 1.5"),
        (lambda: BushMosteller(rate=[0.1, 0.2]), "use sweep"),
        (lambda: BushMosteller(aspiration="2"), "aspiration must be numeric"),
        (lambda: BushMosteller(rate=None), "rate must be numeric"),
        (lambda: BushMosteller(scale=0), r"\(0, inf\)"),
        (lambda: BushMosteller(redistribution="even"), "Unknown redistribution"),
        (lambda: Tremble(0.1), "wraps a rule"),
        (lambda: make_dilemma().replace(rates=0.1), "Did you mean 'rate'"),
        (lambda: make_dilemma().replace({"2.rate": 0.1}), "Unknown parameter '2.rate'"),
    ],
)
def test_match_with_invalid_arguments_raises_a_specific_error(make_model, message):
    with pytest.raises(ValueError, match=message):
        make_model()
