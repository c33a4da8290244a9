import jax
import numpy as np
import pytest

from jaxlearn.runtime import prng

MAX_WORD = 0xFFFFFFFF


@pytest.mark.parametrize(
    ("key", "counter", "expected"),
    [
        ((0, 0), (0, 0), (0x6B200159, 0x99BA4EFE)),
        ((MAX_WORD, MAX_WORD), (MAX_WORD, MAX_WORD), (0x1CB996FC, 0xBB002BE7)),
        ((0x13198A2E, 0x03707344), (0x243F6A88, 0x85A308D3), (0xC4923A9C, 0x483DF7A0)),
    ],
)
def test_threefry_matches_published_test_vectors(key, counter, expected):
    arguments = (prng.compute_key_schedule(key), *np.array(counter, np.uint32)[:, None])
    for function in (prng.hash_threefry, jax.jit(prng.hash_threefry)):
        assert tuple(word.item() for word in function(*arguments)) == expected


def test_key_schedules_differ_between_seeds_draws_and_words():
    keys = np.array([prng.derive_key_schedules(seed, 6, 2)[:, :, 0] for seed in (0, 1, 2, 2**32, 2**64 - 1)]).reshape(
        -1, 2
    )
    assert len(np.unique(keys, axis=0)) == len(keys)
