"""Random orders that are functions, and so take no memory. Saved states rely on them."""

from functools import lru_cache
from random import Random

import numpy as np

from tokenpipe.engines.numba.running_text import permute

_ROUNDS = 6


def random_for(*key: object) -> Random:
    return Random(repr(key))


def permuted(numbers: np.ndarray, count: int, *key: object) -> np.ndarray:
    """Their images under the permutation of `range(count)` that follows from the key."""
    numbers = numbers.astype(np.int64)
    with np.errstate(over="ignore"):
        permute(numbers, count, max((count.bit_length() + 1) // 2, 4), _round_keys(key))
    return numbers


@lru_cache(maxsize=1024)
def _round_keys(key: tuple[object, ...]) -> np.ndarray:
    random = random_for(*key)
    return np.array([random.getrandbits(64) for _ in range(_ROUNDS)], np.uint64)
