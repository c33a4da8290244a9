"""A counter-based generator: random words as a function of (seed, run, step, draw number) alone.

The hash is Threefry-2x32-20 (Salmon, Moraes, Dror and Shaw 2011, "Parallel random numbers: as easy as 1, 2, 3"),
unrolled. One hash of the counter (run, step) gives one 32-bit word for each of two draws. Further draws and words use
further keys, which are hashes under the seed.
"""

import itertools

import jax
import numpy as np
from jaxtyping import UInt32

from jaxlearn.core.types import AnyArray

MAX_SEED = 2**64 - 1
ROTATIONS = (13, 15, 26, 6, 17, 29, 16, 24)
KEY_SCHEDULE_PARITY = 0x1BD11BDA
WORD_MODULUS = 2**32


def compute_key_schedule(key: tuple[int, int]) -> UInt32[np.ndarray, "6 2"]:
    """The six subkeys that Threefry injects. Computing them in advance saves additions in every hash."""
    words = [key[0], key[1], key[0] ^ key[1] ^ KEY_SCHEDULE_PARITY]
    return np.array([[words[i % 3], (words[(i + 1) % 3] + i) % WORD_MODULUS] for i in range(6)], np.uint32)


def hash_threefry[Words: (jax.Array, np.ndarray)](key_schedule: AnyArray, x: Words, y: Words) -> tuple[Words, Words]:
    """The two words of the hash of the uint32 counter `(x, y)`, elementwise."""
    x = x + key_schedule[0, 0]
    y = y + key_schedule[0, 1]
    rotations = itertools.cycle(ROTATIONS)
    for injection in range(1, 6):
        for rotation in itertools.islice(rotations, 4):
            x = x + y
            y = ((y << np.uint32(rotation)) | (y >> np.uint32(32 - rotation))) ^ x
        x = x + key_schedule[injection, 0]
        y = y + key_schedule[injection, 1]
    return x, y


def derive_key_schedules(seed: int, draw_count: int, word_count: int) -> UInt32[np.ndarray, "draw_pairs words 6 2"]:
    """The key schedules for `draw_count` draws per step, of `word_count` words each.

    The first word of a draw does not depend on `word_count`, so a 52-bit draw refines the 32-bit one.
    """
    pair_indices, word_indices = np.indices(((draw_count + 1) // 2, word_count), np.uint32)
    seed_schedule = compute_key_schedule((seed % WORD_MODULUS, seed // WORD_MODULUS))
    keys = np.stack(hash_threefry(seed_schedule, pair_indices, word_indices), -1)
    schedules = [[compute_key_schedule((int(x), int(y))) for x, y in pair_keys] for pair_keys in keys]
    return np.array(schedules, np.uint32).reshape(get_schedule_shape(draw_count, word_count).shape)


def get_schedule_shape(draw_count: int, word_count: int) -> jax.ShapeDtypeStruct:
    """The shape and dtype of the result of `derive_key_schedules`."""
    return jax.ShapeDtypeStruct(((draw_count + 1) // 2, word_count, 6, 2), np.uint32)


def draw_words(key_schedules: AnyArray, run_index: jax.Array, step_index: jax.Array) -> list[list[jax.Array]]:
    """For each draw of a step, its words, with the most significant first."""
    hashes = [[hash_threefry(schedule, run_index, step_index) for schedule in pair] for pair in key_schedules]
    return [[words[half] for words in pair_hashes] for pair_hashes in hashes for half in (0, 1)]
