import jax
import numpy as np
import pytest

from jaxlearn.runtime.sampling import sample_categorical


def count_words_per_action(probabilities):
    """How many of the 2**32 words select each action, by bisecting the monotone map from word to action."""
    sample_actions = jax.jit(jax.vmap(lambda word: sample_categorical(np.asarray(probabilities, np.float32), [word])))
    actions = np.arange(len(probabilities))
    low = np.full(len(actions), -1)
    high = np.full(len(actions), 2**32)
    while (is_open := high - low > 1).any():
        middle = (low + high) // 2
        is_above = np.asarray(sample_actions(middle.clip(0).astype(np.uint32))) > actions
        low = np.where(is_above, low, middle)
        high = np.where(is_above & is_open, middle, high)
    return np.diff(high, prepend=0)


@pytest.mark.parametrize("action_count", [2, 3, 4, 40])
@pytest.mark.parametrize("probability", [0, 1e-8])
def test_sample_categorical_gives_rare_action_its_probability_at_any_index(action_count, probability):
    for index in {0, action_count // 2, action_count - 1}:
        probabilities = np.full(action_count, 1 / (action_count - 1))
        probabilities[index] = probability
        expected = pytest.approx(probability * 2**32, abs=1 if probability else 0)
        assert count_words_per_action(probabilities)[index] == expected
